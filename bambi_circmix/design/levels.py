"""The conditions within which a component may have separate parameters."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from bambi_circmix import _bambi
from bambi_circmix._utils.typing import IntArray
from bambi_circmix.design.conditions import get_discrete_predictors
from bambi_circmix.design.layout import CoefficientLayout

_MAX_LISTED_COUNT = 5


class FactorLevels(NamedTuple):
    """The levels of one factor or interaction."""

    roles: set[str]  # of the parameters on which it acts
    descriptions: list[str]  # such as "season = autumn"
    row_indices: list[IntArray]  # of each level


def join_descriptions(descriptions: list[str]) -> str:
    """Join the first `_MAX_LISTED_COUNT` descriptions of levels, for a message."""
    listed = " or ".join(descriptions[:_MAX_LISTED_COUNT])
    if len(descriptions) > _MAX_LISTED_COUNT:
        listed += f", and in {len(descriptions) - _MAX_LISTED_COUNT} more conditions"
    return listed


def iterate_factor_levels(layout: CoefficientLayout) -> Iterator[FactorLevels]:
    """Yield the levels of each common term that is made of factors and binary covariates."""
    data = _bambi.get_design_data(layout.model).reset_index(drop=True)
    counts = layout.observations.counts
    for columns, roles in _find_factor_roles(layout, data).items():
        groups = data.groupby(list(columns), observed=True)
        row_indices = [group.index.to_numpy() for _, group in groups[[]]]
        if counts is not None:
            row_indices = [indices for indices in row_indices if np.any(counts[indices])]
        descriptions = [
            ", ".join(f"{name} = {data[name].iloc[indices[0]]}" for name in columns)
            for indices in row_indices
        ]
        yield FactorLevels(roles, descriptions, row_indices)


def _find_factor_roles(
    layout: CoefficientLayout, data: pd.DataFrame
) -> dict[tuple[str, ...], set[str]]:
    """Return the roles on which each factor or interaction acts, by its columns in ``data``."""
    discrete = set(get_discrete_predictors(layout.model))
    roles: dict[tuple[str, ...], set[str]] = {}
    for term in layout.terms:
        if term.source is None or term.groups:
            continue
        names = {name for part in _bambi.get_parts(term.source) for name in part.var_names}
        names &= set(data)
        covariates = names - _bambi.get_term_factors(term.source)
        is_factor = _bambi.is_categorical_term(term.source) or all(
            data[name].nunique() == 2 for name in covariates
        )
        if names and names <= discrete and is_factor:
            roles.setdefault(tuple(sorted(names)), set()).add(term.role)
    return roles
