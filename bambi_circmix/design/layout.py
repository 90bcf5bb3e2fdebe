"""A model's terms, and the vector that holds all their coefficients."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import bambi as bmb
import numpy as np
import pandas as pd
import xarray as xr

from bambi_circmix import _bambi
from bambi_circmix._utils.indices import factorize_columns
from bambi_circmix._utils.typing import BoolArray, DrawGroup, FloatArray, IntArray
from bambi_circmix.circle import Circle
from bambi_circmix.design.centering import CovariateCentering
from bambi_circmix.design.observations import Observations
from bambi_circmix.design.terms import Term, read_terms
from bambi_circmix.links import Link
from bambi_circmix.priors.distributions import is_circular_uniform, is_user_specified
from bambi_circmix.spec import MixtureSpec

# From this inferred step, in periods, rounding is modelled whatever kappa is: at 2.5°, a kappa of
# 126 is biased by 2%. Finer steps wait for the fit, as the rounded likelihood is slower.
_MIN_COARSE_STEP = 2.5 / 360


class Interpretation(NamedTuple):
    """The choices that a fit records, and that decide how its draws are read."""

    resolution: float
    centers_group_slopes: bool


def get_mixture(model: bmb.Model) -> MixtureSpec:
    """Return the description of a model's family, or raise TypeError if it has none."""
    if not hasattr(getattr(model, "family", None), "mixture"):
        raise TypeError(
            "The first argument must be a model with a bambi_circmix family, such as "
            "cm.Model(formula, data, family='vonmises_uniform')."
        )
    return model.family.mixture


class CoefficientLayout:
    """The terms of a model, and their indices in one vector of coefficients on the link scales.

    Parameters
    ----------
    model : bambi.Model
        A model with one of this package's families.
    interpretation : Interpretation, optional
        That of a fit. By default, the one with which a new fit starts.

    Attributes
    ----------
    links : dict
        Each parameter's link.
    fixed_values : dict
        The predictor of each parameter that the user fixed.
    terms : list of Term
        The common and group terms.
    variables : list of Term
        The ``terms``, and then their hyperparameters.
    size : int
        The number of coefficients.
    """

    def __init__(self, model: bmb.Model, interpretation: Interpretation | None = None) -> None:
        mixture = get_mixture(model)
        if not _bambi.are_rows_aligned(model):
            raise ValueError(
                "Bambi dropped different incomplete rows from each formula, so they no longer "
                "match. Drop them beforehand, or use cm.Model(..., dropna=True)."
            )
        self.model = model
        self.observations = Observations(model)
        if interpretation is None:
            resolution = self.observations.inferred_resolution
            if resolution < _MIN_COARSE_STEP * mixture.circle.period:
                resolution = mixture.resolution
            interpretation = Interpretation(resolution, model.center_predictors)
        self.interpretation = interpretation
        self.mixture = replace(mixture, resolution=interpretation.resolution)
        self.centering = CovariateCentering(_bambi.get_design_data(model), self.observations.counts)
        self.links = {name: self._get_link(name, role) for name, role in mixture.roles.items()}
        self.fixed_values: dict[str, float] = {}
        self.terms = [
            term for name, role in mixture.roles.items() for term in self._read_terms(name, role)
        ]
        hyperparameters = [h for term in self.terms for h in term.hyperparameters.values()]
        self.variables = self.terms + hyperparameters
        self.size = 0
        for term in self.variables:
            term.start = self.size
            self.size += term.indices.size

    def _get_link(self, parameter: str, role: str) -> Link:
        name = self.model.family.link[parameter].name
        return next(link for link in self.mixture.role_specs[role].links if link.name == name)

    def _read_terms(self, parameter: str, role: str) -> list[Term]:
        if parameter not in self.model.marginal_parameters:
            self.evaluate_offsets(parameter)  # which validates them
            centering = self.centering if self.interpretation.centers_group_slopes else None
            return read_terms(self.model, parameter, role, centering)
        prior = self.model.parameters[parameter].prior
        if not isinstance(prior, bmb.Prior):
            self.fixed_values[parameter] = float(self.links[parameter].apply_finite(prior))
            return []
        term = Term(
            parameter=parameter,
            role=role,
            key="Intercept",
            name=_bambi.get_parameter_name(self.model, parameter),
            prior=prior,
            is_periodic=np.array([role == "mu"]),
            is_intercept_like=True,
            storage_link=self.links[parameter],
        )
        return [term]

    def get_terms(self, parameter: str | None) -> list[Term]:
        """Return the terms of ``parameter``."""
        return [term for term in self.terms if term.parameter == parameter]

    def get_intercept_term(self, parameter: str | None) -> Term | None:
        """Return the intercept or cell means of ``parameter``, if it has either."""
        return next((term for term in self.get_terms(parameter) if term.is_intercept_like), None)

    def get_offset_terms(self, parameter: str) -> dict[str, Any]:
        """Return Bambi's offset terms of ``parameter``, by their text."""
        return _bambi.get_offset_terms(self.model, parameter)

    def evaluate_offsets(
        self, parameter: str, data: pd.DataFrame | None = None
    ) -> list[FloatArray]:
        """Return the (row) of each offset. A column that offsets a mean must hold angles."""
        offsets = []
        for key, term in self.get_offset_terms(parameter).items():
            offsets.append(_bambi.evaluate_term(term, data)[:, 0])
            column = key.removeprefix("offset(").removesuffix(")")
            if self.mixture.roles[parameter] == "mu" and column in self.model.data:
                self.mixture.circle.validate_angles(offsets[-1], column)
        return offsets

    @cached_property
    def level_row_indices(self) -> list[IntArray]:
        """The rows in each level of each factor that acts on a mean."""
        distinct: dict[bytes, IntArray] = {}
        row_count = len(self.observations.angles)
        for term in self.terms:
            if term.is_periodic.any() and not term.groups:
                columns = term.evaluate_columns(row_count)[:, term.is_periodic]
                level_index = factorize_columns(list(columns.T), row_count)
                for level in range(level_index.max() + 1):
                    row_indices = np.flatnonzero(level_index == level)
                    if len(row_indices) < row_count:
                        distinct[row_indices.tobytes()] = row_indices
        return list(distinct.values())

    def is_in_potential(self, *names: str) -> bool:
        """Tell whether one of the model's potentials takes any of the variables ``names``."""
        potentials = self.model.potentials or ()
        arguments = {name for variables, _ in potentials for name in np.atleast_1d(variables)}
        return not arguments.isdisjoint(names)

    @cached_property
    def is_rotation_invariant(self) -> bool:
        """Whether the means are evenly spaced, and nothing constrains the first one's direction."""
        if not self.mixture.is_evenly_spaced or self.observations.labelled_components - {"uniform"}:
            return False
        mean = self.mixture.get_parameters("mu")[0]
        terms = self.get_terms(mean)
        if self.is_in_potential(mean, *(term.name for term in terms)):
            return False
        return not any(is_user_specified(term.prior) for term in terms if term.is_intercept_like)

    @cached_property
    def symmetry_order(self) -> int:
        """How often every row's density repeats in one period, whatever the coefficients."""
        mixture = self.mixture
        components = mixture.components[: mixture.direction_count]
        are_identical = len({(component.kappa, component.weight) for component in components}) == 1
        if are_identical and mixture.latent.process.has_row_labels and self.is_rotation_invariant:
            return mixture.direction_count
        return 1

    @property
    def mean_circle(self) -> Circle:
        """The circle of the means' coefficients, whose period is divided by `symmetry_order`."""
        circle = self.mixture.circle
        return Circle(circle.period / self.symmetry_order, circle.start)

    def get_wrapped_columns(self, term: Term) -> BoolArray:
        """Tell for each column whether adding a period leaves the other priors unchanged too.

        It moves a centered intercept by part of a period, which only a uniform prior ignores.
        """
        intercepts = [t for t in self.get_terms(term.parameter) if t.key == "Intercept"]
        is_informative = any(not is_circular_uniform(t.prior) for t in intercepts)
        is_centered = self.model.center_predictors and not (term.groups or term.is_intercept_like)
        return term.is_periodic & (not (is_informative and is_centered))

    def is_direction(self, term: Term) -> bool:
        """Tell whether ``term`` holds directions, rather than differences from a direction."""
        is_mean = term.role == "mu" and term.is_intercept_like
        return is_mean and not self.get_offset_terms(term.parameter)

    def pack_draws(
        self, draws: DrawGroup, sample_dims: tuple[str, ...] = ("chain", "draw")
    ) -> FloatArray:
        """Return the variables of ``draws`` as (coefficient, draw)."""
        draw_count = int(np.prod([draws.sizes[dim] for dim in sample_dims]))
        coefficient_draws = np.empty((self.size, draw_count))
        for term in self.variables:
            if not _has_term(draws, term, sample_dims):
                raise ValueError(
                    f"The draws do not hold '{term.name}' as this model defines it. "
                    "Pass the result of this model's fit()."
                )
            values = draws[term.name].transpose(*term.coords, *sample_dims).values
            values = term.storage_link.apply_finite(values.reshape(-1, draw_count))
            coefficient_draws[term.indices.ravel()] = values
        return coefficient_draws

    def unpack_draws(
        self, coefficient_draws: FloatArray, sample_coords: Mapping[str, Any]
    ) -> xr.Dataset:
        """Invert `pack_draws`, with Bambi's names and order of dimensions."""
        variables = {}
        coords = dict(sample_coords)
        for term in self.variables:
            dims = {**term.coords, **sample_coords}
            values = coefficient_draws[term.start : term.start + term.indices.size]
            values = term.storage_link.inverse(values).reshape([len(v) for v in dims.values()])
            variable = xr.Variable(list(dims), values)
            variables[term.name] = variable.transpose(*sample_coords, *reversed(term.coords))
            coords |= {dim: list(levels) for dim, levels in term.coords.items()}
        return xr.Dataset(variables, coords)


def _has_term(draws: DrawGroup, term: Term, sample_dims: tuple[str, ...]) -> bool:
    """Tell whether ``draws`` has the variable of ``term``, with its dimensions and levels."""
    if term.name not in draws or set(draws[term.name].dims) != {*sample_dims, *term.coords}:
        return False
    return all(
        list(map(str, draws.coords[dim].values)) == list(map(str, levels))
        for dim, levels in term.coords.items()
    )
