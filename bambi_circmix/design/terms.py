"""The terms of a parameter's formula, read from Bambi's."""

from dataclasses import dataclass, field
from itertools import product
from typing import Any

import bambi as bmb
import numpy as np
import pandas as pd

from bambi_circmix import _bambi, links
from bambi_circmix._utils.typing import BoolArray, FloatArray, IntArray
from bambi_circmix.design.centering import CovariateCentering, has_covariate


@dataclass(eq=False)
class Term:
    """One variable of the posterior: common coefficients, group effects or a hyperparameter."""

    parameter: str
    role: str
    key: str  # as in the formula: "Intercept", "x", "1|animal"
    name: str  # as in the draws
    prior: bmb.Prior
    is_periodic: BoolArray  # (column): whether adding a period to the coefficient changes nothing
    source: Any = None  # Bambi's term; None for a hyperparameter, or a parameter without a formula
    coords: dict[str, Any] = field(default_factory=dict)  # groups first
    groups: list[str] = field(default_factory=list)
    hyperparameters: dict[str, Term] = field(default_factory=dict)  # by the prior's argument
    is_intercept_like: bool = False  # an intercept or cell means, rather than a contrast
    storage_link: links.Link = links.IDENTITY  # from the scale of the draws to the predictor's
    start: int = 0  # the first index in the vector of coefficients
    centering: CovariateCentering | None = None  # of a group slope's covariates

    @property
    def indices(self) -> IntArray:
        """The (group, column) of indices among the coefficients; a common term has one row."""
        group_count = max(len(self.groups), 1)
        column_count = len(self.is_periodic)
        return self.start + np.arange(group_count * column_count).reshape(group_count, column_count)

    @property
    def factor(self) -> str:
        """The grouping factor of a group term."""
        return self.key.rpartition("|")[2]

    @property
    def coefficient_names(self) -> list[str]:
        """A name for each coefficient, as ArviZ writes it."""
        if not self.coords:
            return [self.name]
        combinations = product(*self.coords.values())
        return [f"{self.name}[{', '.join(map(str, levels[::-1]))}]" for levels in combinations]

    def evaluate_columns(self, row_count: int, data: pd.DataFrame | None = None) -> FloatArray:
        """Return the (row, column) that multiplies the coefficients; ``data`` holds new rows."""
        if self.source is None:
            return np.ones((row_count, 1))
        if self.centering is not None:
            return self.centering.evaluate_term(self.source, data)
        return _bambi.evaluate_term(self.source, data)


def read_terms(
    model: bmb.Model, parameter: str, role: str, centering: CovariateCentering | None
) -> list[Term]:
    """Return the terms of a ``parameter`` that has a formula, without its offsets."""
    component = model.parameters[parameter]
    if component.hsgp_terms:
        raise ValueError("hsgp() terms are not supported. Use a spline, such as bs(x, df=5).")
    terms = [
        _read_term(parameter, role, key, source, centering)
        for key, source in component.terms.items()
        if source.kind != "offset"
    ]
    factors = [t for t in terms if not t.groups and _bambi.is_categorical_term(t.source)]
    if factors:
        intercept = next((term for term in factors if term.key == "Intercept"), factors[0])
        intercept.is_intercept_like = True
    return terms


def _read_term(
    parameter: str, role: str, key: str, source: Any, centering: CovariateCentering | None
) -> Term:
    if not (hasattr(source, "groups") and has_covariate(source)):
        centering = None
    values = centering.evaluate_term(source) if centering else _bambi.evaluate_term(source)
    # A numeric column of 0 and 1, or of 1 and 2, acts as a factor.
    is_indicator = (np.ptp(values, axis=0) <= 1) | _bambi.is_categorical_term(source)
    term = Term(
        parameter=parameter,
        role=role,
        key=key,
        name=_bambi.get_term_name(source),
        prior=source.prior,
        is_periodic=is_indicator & (values % 1 == 0).all(axis=0) & (role == "mu"),
        source=source,
        coords=_bambi.get_term_coords(source),
        groups=getattr(source, "groups", []),
        centering=centering,
    )
    for argument, prior in source.prior.args.items() if source.prior else ():
        if isinstance(prior, bmb.Prior):
            term.hyperparameters[argument] = Term(
                parameter=parameter,
                role=role,
                key=f"{key}_{argument}",
                name=f"{term.name}_{source.hyperprior_alias.get(argument, argument)}",
                prior=prior,
                is_periodic=np.zeros_like(term.is_periodic),
                coords=dict(list(term.coords.items())[1:]),
            )
    return term
