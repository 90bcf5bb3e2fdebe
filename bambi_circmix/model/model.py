"""The model that users build."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import bambi as bmb
import numpy as np
import pandas as pd

from bambi_circmix import _bambi
from bambi_circmix._utils.typing import Tensor
from bambi_circmix.circle import Units
from bambi_circmix.design.layout import CoefficientLayout
from bambi_circmix.families.family import MixtureFamily
from bambi_circmix.inference.parameterization import PYTENSOR_LOCK
from bambi_circmix.model import formulas
from bambi_circmix.model.base import MixtureModel
from bambi_circmix.model.data import prepare_data
from bambi_circmix.model.family import resolve_family
from bambi_circmix.model.user_priors import UserPriors, assign_term_priors, resolve_priors
from bambi_circmix.model.validation import validate_model


class Model(MixtureModel):
    """A mixture of directions, with a formula for every mean, concentration and weight.

    It is a ``bambi.Model`` that shares formulas among components, validates the data, has priors
    that suit a circle, finds its initial values and gives every draw the same labels.

    Parameters
    ----------
    formula : str or bambi.Formula
        The main formula's right side goes to every mean without a formula of its own, and
        ``kappa ~ ...`` and ``weight ~ ...`` to every component without one. With
        ``shape="skewed"``, so does ``skew ~ ...``; the skews are numbered and shared as the kappas
        are. No formula means ``~ 1``.
    data : pandas.DataFrame
        It is not changed, and results keep its index.
    family : str or bambi.Family
        ``"vonmises_uniform"``, ``"vonmises_mixture2"`` or ``"vonmises_mixtureK"``, or the result
        of the function of that name.
    priors : dict, optional
        By term of the main formula (``"Intercept"``), by term of a parameter
        (``"kappa": {"Intercept": ...}``), or a prior or number for a parameter itself.
    link : dict, optional
        ``{"kappa": "log"}`` replaces the softplus link of every kappa.
    categorical, potentials, noncentered, extra_namespace
        As in ``bambi.Model``. The default sampler chooses its own centering of group effects.
    center_predictors : bool
        Whether group intercepts, and a prior that you give an intercept, refer to the mean of
        each covariate rather than to its zero.
    dropna : bool
        Whether to leave out rows with a missing value in any formula, rather than raise
        ValueError.
    auto_scale : bool
        Must be true: otherwise Bambi's priors are improper.
    units : {"radians", "degrees", "hours"} or float
        The units of every direction, in and out, or the period. By default, radians.
    k, uniform
        For ``"vonmises_mixtureK"``: the number of von Mises components, and whether to add a
        uniform one.
    **options
        For a family given by name, the other keywords of its function, such as ``per``,
        ``labels``, ``resolution``, ``shape`` and ``shared_kappa``.

    Examples
    --------
    >>> formula = bmb.Formula("heading ~ treatment + (1|animal)", "weight ~ treatment")
    >>> model = cm.Model(formula, data, family="vonmises_uniform", units="degrees")
    >>> idata = model.fit()
    """

    def __init__(  # Bambi's signature
        self,
        formula: str | bmb.Formula,
        data: pd.DataFrame,
        family: str | bmb.Family = "vonmises_uniform",
        priors: Mapping[str, Any] | None = None,
        link: Mapping[str, str] | None = None,
        categorical: str | list[str] | None = None,
        potentials: Sequence[tuple[str | Sequence[str], Callable[..., Tensor]]] | None = None,
        dropna: bool = False,
        auto_scale: bool = True,
        noncentered: bool | dict[str, bool] = True,
        center_predictors: bool = True,
        extra_namespace: dict[str, Any] | None = None,
        *,
        units: Units | None = None,
        k: int | None = None,
        uniform: bool = False,
        **options: Any,
    ) -> None:
        if not auto_scale:
            raise ValueError(
                "auto_scale=False asks for flat priors, under which a mixture is improper."
            )
        if not isinstance(formula, str | bmb.Formula):
            raise TypeError("formula must be a string, or several in bmb.Formula(main, ...).")
        family = resolve_family(family, units, k, uniform, link, options)
        if isinstance(formula, str):
            formula = bmb.Formula(formula)
        mixture = family.mixture
        namespace = formulas.collect_namespace(formula, data, extra_namespace)
        self._user_formula = formula
        self._namespace = namespace
        self._response = formulas.split_formula(formula.main)[0]
        self._right_sides = formulas.resolve_right_sides(formula, mixture)  # by parameter
        has_formula = mixture.expand_roles(dict.fromkeys(formula.additionals_lhs), "A formula")
        self._main_formula_means = [
            name for name in mixture.get_parameters("mu") if name not in has_formula
        ]
        self._priors: dict[str, Any] = {}  # as the user gave them
        self._resolved_priors: UserPriors | None = None

        data = prepare_data(
            data,
            formula.main,
            self._right_sides,
            mixture,
            categorical=[categorical] if isinstance(categorical, str) else list(categorical or ()),
            dropna=dropna,
            namespace=namespace,
        )
        # Bambi reads only the response, as it would build dense matrices for group terms.
        response = data[sorted(_bambi.find_formula_columns(formula.main).response & set(data))]
        super().__init__(f"{self._response} ~ 1", response, family, extra_namespace=namespace)
        self.data = data
        self.dropna = dropna
        self.potentials = potentials
        self.noncentered = noncentered
        self.center_predictors = center_predictors
        self._design_data = data.reset_index(drop=True)
        self._design_matrices = {
            right_side: _bambi.build_design_matrices(right_side, self._design_data, namespace)
            for right_side in set(self._right_sides.values())
        }
        self._installed_sides: dict[str, str] = {}  # of the predictors that Bambi now holds
        self.set_priors(priors)
        validate_model(CoefficientLayout(self))

    def set_priors(
        self,
        priors: Mapping[str, Any] | None = None,
        common: bmb.Prior | None = None,
        group_specific: bmb.Prior | None = None,
    ) -> None:
        """Add to the model's priors, or replace some.

        Parameters
        ----------
        priors : dict, optional
            As in the constructor.
        common, group_specific : bambi.Prior, optional
            For all such terms of the means that take the main formula.
        """
        class_priors = {"common": common, "group_specific": group_specific}
        new_priors = {key: prior for key, prior in class_priors.items() if prior}
        merged_priors = _merge_priors(self._priors, new_priors | dict(priors or {}))
        term_keys = {
            name: _bambi.get_term_keys(self._design_matrices[right_side])
            for name, right_side in self._right_sides.items()
        }
        previous_priors = self._resolved_priors
        with PYTENSOR_LOCK:
            self._resolved_priors = resolve_priors(
                merged_priors, self.mixture, term_keys, self._main_formula_means
            )
        try:
            self.assign_priors()
        except ValueError:  # roll back, so that no invalid prior remains
            self._resolved_priors = previous_priors
            self.assign_priors()
            raise
        self._priors = merged_priors
        self.built = False

    def assign_priors(self) -> None:
        """Give every parameter its predictor or its prior, and every term its prior."""
        user_priors = self._resolved_priors
        if user_priors is None:  # called by Bambi's constructor
            return
        aliases = {name: parameter.alias for name, parameter in self.parameters.items()}
        right_sides = {}
        for name in self.family.likelihood.params:
            right_side = self._right_sides.get(name, "0")
            prior = user_priors.parameters.get(name)
            if prior is not None and self.mixture.roles[name] != "mu":
                _bambi.set_constant(self, name, prior)
                self._installed_sides.pop(name, None)
                continue
            # A mean's response scale is its link scale, and Bambi needs it to have a predictor.
            if isinstance(prior, float):
                angle = np.format_float_positional(prior % self.mixture.circle.period, trim="0")
                right_side = f"0 + offset({angle})"
            elif prior is not None:
                user_priors.terms[name]["Intercept"] = prior
            self._install_predictor(name, right_side)
            right_sides[name] = right_side
        for name, alias in aliases.items():
            self.parameters[name].alias = alias
        parent, *others = right_sides
        self.formula = bmb.Formula(
            f"{self._response} ~ {right_sides[parent]}",
            *(f"{name} ~ {right_sides[name]}" for name in others),
        )
        _bambi.rename_conflicting_terms(self)
        assign_term_priors(CoefficientLayout(self), user_priors)

    def _install_predictor(self, parameter: str, right_side: str) -> None:
        """Give ``parameter`` the predictor of ``right_side``, unless it already has it."""
        if self._installed_sides.get(parameter) == right_side:
            return
        matrices = self._design_matrices.get(right_side)
        if matrices is None:  # a constant
            matrices = _bambi.build_design_matrices(right_side, self._design_data, {})
        _bambi.set_predictor(self, parameter, matrices)
        self._installed_sides[parameter] = right_side

    def set_alias(self, aliases: dict[str, Any]) -> None:
        """Rename parameters, terms or the response.

        Parameters
        ----------
        aliases : dict
            New names for the response, for parameters and for terms of the first mean, or for
            any parameter's terms, as in ``{"kappa": {"Intercept": "base"}}``.
        """
        if not isinstance(aliases, dict):
            raise ValueError(f"aliases must be a dict, not {aliases!r}.")
        for name, alias in aliases.items():
            if isinstance(alias, dict) and name not in self.conditional_parameters:
                raise ValueError(f"'{name}' is not one of {list(self.conditional_parameters)}.")
            new_names = alias if isinstance(alias, dict) else {name: alias}
            # Bambi expects names nested by parameter only if several parameters have formulas.
            if (
                len(self.conditional_parameters) > 1
                and name != self.response_term.name
                and name not in self.marginal_parameters
            ):
                parameter = name if name in self.parameters else self.family.likelihood.parent
                new_names = {parameter: new_names}
            super().set_alias(new_names)

    def build_factory(self) -> Callable[[pd.DataFrame], Model]:
        """Return a function that builds this model, with its current priors, on other rows."""
        links = {name: self.family.link[name] for name in self.mixture.roles}
        return partial(
            Model,
            self._user_formula,
            family=MixtureFamily(self.mixture, links),
            priors=self._priors,
            extra_namespace=self._namespace,
            potentials=self.potentials,
            noncentered=self.noncentered,
            center_predictors=self.center_predictors,
        )


def _merge_priors(priors: Mapping[str, Any], new_priors: Mapping[str, Any]) -> dict[str, Any]:
    """Return ``priors`` updated with ``new_priors``; those of a parameter's terms are merged."""
    merged = dict(priors)
    for key, value in new_priors.items():
        if isinstance(value, Mapping) and isinstance(merged.get(key), Mapping):
            merged[key] = {**merged[key], **value}
        else:
            merged[key] = value
    return merged
