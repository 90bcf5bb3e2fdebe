"""Changing a model's parameters, and the private steps of Bambi's model."""

from collections.abc import Callable, Mapping
from copy import copy
from typing import Any, Self

import bambi as bmb
import numpy as np
import pandas as pd
import pytensor.tensor as pt
import xarray as xr
from bambi.backend import PyMCModel
from bambi.backend.utils import get_distribution_from_prior, get_linkinv
from bambi.model_components import ConstantComponent, DistributionalComponent
from formulae.matrices import DesignMatrices

from bambi_circmix._bambi.aliases import BambiTerm
from bambi_circmix._bambi.matrices import (
    build_environment,
    evaluate_term_type,
    expand_group_columns,
)
from bambi_circmix._bambi.parsing import parse_formula
from bambi_circmix._bambi.terms import get_term_coords, get_term_name, is_group_term
from bambi_circmix._utils.typing import FloatArray, RandomSeed, Tensor

get_prior_distribution = get_distribution_from_prior

_RESERVED_NAMES = {"chain", "draw", "mode", "log_mass"}  # the coordinates of a fit


def sanitize_variable_name(name: str) -> str:
    """Replace the slashes in a variable's name, which a DataTree reads as a path."""
    return name.replace("/", "÷")


def rename_conflicting_terms(model: bmb.Model) -> None:
    """Give an alias to each term whose name or dimensions the draws could not hold."""
    _rename_duplicate_names(model)
    terms = [
        term
        for parameter in model.conditional_parameters.values()
        for term in parameter.terms.values()
    ]
    for term in (model.response_term, *terms):
        name = get_term_name(term)
        if sanitize_variable_name(name) != name:
            term.alias = sanitize_variable_name(name)
    _rename_conflicting_dimensions([term for term in terms if is_group_term(term)])


def _rename_duplicate_names(model: bmb.Model) -> None:
    """Rename the response and the parent's terms, which have no prefix, if their name is used."""
    parent = model.family.likelihood.parent
    used_names = {*_RESERVED_NAMES, *model.parameters}
    for name, parameter in model.conditional_parameters.items():
        if name != parent:
            used_names |= {term.name for term in parameter.terms.values()}
    response = model.response_term
    if get_term_name(response) in used_names:
        response.alias = f"{response.name}_"
    for term in model.parameters[parent].common_terms.values():
        if get_term_name(term) in used_names:  # such as a predictor called "weight"
            term.alias = f"{parent}_{term.name}"


def _rename_conflicting_dimensions(group_terms: list[BambiTerm]) -> None:
    """Give an alias, and so separate dimensions, to a term that would redefine a dimension.

    For example, (x|a) + (0 + x|b) code the factor x in two ways.
    """
    levels_by_dim: dict[str, list[Any]] = {}
    for term in group_terms:
        for dim, levels in get_term_coords(term).items():
            if levels_by_dim.setdefault(dim, list(levels)) != list(levels):
                term.alias = term.name
                break


def set_predictor(model: bmb.Model, parameter: str, matrices: DesignMatrices) -> None:
    """Give ``parameter`` the linear predictor of ``matrices``, from `build_design_matrices`."""
    is_parent = parameter == model.family.likelihood.parent
    model.parameters[parameter] = DistributionalComponent(parameter, matrices, {}, model, is_parent)


def set_constant(model: bmb.Model, parameter: str, prior: bmb.Prior | float) -> None:
    """Give ``parameter`` no predictor, but a prior or a value on its response scale."""
    model.parameters[parameter] = ConstantComponent(parameter, prior, model)


def _replace_columns(
    model: bmb.Model, columns: Mapping[str, Mapping[str, FloatArray]]
) -> bmb.Model:
    """Return a copy of ``model`` whose terms have the values and the order of ``columns``.

    ``columns`` holds a (row, column) by parameter and term.
    """
    model_copy = copy(model)
    model_copy._components = dict(model.parameters)
    for name, values_by_key in columns.items():
        parameter = copy(model.parameters[name])
        terms = {
            key: _copy_term_with_values(parameter.terms[key], values)
            for key, values in values_by_key.items()
        }
        parameter.terms = terms | parameter.offset_terms
        model_copy._components[name] = parameter
    return model_copy


def _copy_term_with_values(term: BambiTerm, values: FloatArray) -> BambiTerm:
    """Return a copy of ``term`` whose coefficients multiply the (row, column) of ``values``."""
    term = copy(term)
    if is_group_term(term):
        term.term = copy(term.term)
        term.term.expr = copy(term.term.expr)
        term.term.expr.data = values.reshape(term.predictor.shape)
        term.data = expand_group_columns(values, np.ravel(term.group_index), len(term.groups))
    else:
        term.data = values.reshape(term.data.shape)
    return term


class Model(bmb.Model):
    """Bambi's model, with public names for the private steps that a subclass replaces.

    The PyMC graph is built when it is first needed, as the default sampler does without it.
    """

    built: bool
    _backend: PyMCModel | None = None

    def __init__(
        self, formula: str, data: pd.DataFrame, family: bmb.Family, extra_namespace: dict[str, Any]
    ) -> None:
        response = parse_formula(formula).response.term
        evaluate_term_type(response, data, build_environment(extra_namespace))
        super().__init__(formula, data, family, extra_namespace=extra_namespace)

    def assign_priors(self) -> None:
        """Give every term its prior."""
        raise NotImplementedError

    def store_parameters(
        self,
        idata: xr.DataTree,
        data: pd.DataFrame | None,
        include_group_effects: bool,
        random_seed: RandomSeed,
    ) -> xr.DataTree:
        """Add each row's parameters to the posterior."""
        raise NotImplementedError

    def get_graph_columns(self) -> Mapping[str, Mapping[str, FloatArray]]:
        """Return, by parameter and term, the (row, column) that the PyMC graph multiplies by."""
        raise NotImplementedError

    def __copy__(self) -> Self:
        """Return a model that shares this one's terms and data."""
        model_copy = object.__new__(type(self))
        model_copy.__dict__.update(self.__dict__)
        return model_copy

    @property
    def backend(self) -> PyMCModel | None:
        """Bambi's PyMC backend."""
        if self.built and self._backend is None:
            self.build()
        return self._backend

    @backend.setter
    def backend(self, backend: PyMCModel | None) -> None:
        self._backend = backend

    def build(self) -> None:
        """Build the PyMC graph, with a value in every row even for a parameter that is ``~ 1``."""
        backend = PyMCModel()
        response_shape = self.response_term.shape

        def broadcast_to_rows(inverse: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
            return lambda predictor: pt.broadcast_to(inverse(predictor), response_shape)

        backend.INVLINKS = {
            link.name: broadcast_to_rows(get_linkinv(link, backend.INVLINKS))
            for link in self.family.link.values()
        }
        backend.build(_replace_columns(self, self.get_graph_columns()))
        self._backend = backend
        self.built = True

    def defer_build(self) -> None:
        """Set ``built=True`` and defer graph construction until ``backend`` is accessed."""
        if not self.built:
            self._backend = None
            self.built = True

    def _check_built(self) -> None:
        self.defer_build()

    def _build_priors(self) -> None:
        self.assign_priors()

    def _compute_likelihood_params(
        self,
        idata: xr.DataTree,
        data: pd.DataFrame | None = None,
        include_group_specific: bool = True,
        sample_new_groups: bool = False,  # new groups are always drawn
        random_seed: RandomSeed = None,
    ) -> xr.DataTree:
        return self.store_parameters(idata, data, include_group_specific, random_seed)
