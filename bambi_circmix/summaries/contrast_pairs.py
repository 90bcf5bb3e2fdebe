"""Pairs of conditions that differ in one predictor, for `contrast` and `overlap`."""

from collections.abc import Hashable, Iterator, Sequence

import numpy as np
import pandas as pd

from bambi_circmix.circle import format_sample_values
from bambi_circmix.design.columns import get_predictor_columns
from bambi_circmix.design.components import ComponentParameters
from bambi_circmix.design.layout import CoefficientLayout
from bambi_circmix.posterior.result import FitResult
from bambi_circmix.summaries.conditions import (
    Conditions,
    build_condition_rows,
    build_context_rows,
    compute_context_index,
    get_context_columns,
    validate_predictor,
)

_MAX_LISTED_LEVEL_COUNT = 20


def build_contrast_pairs(
    fit: FitResult,
    variable: str,
    levels: Sequence[Hashable] | None,
    by: list[str],
    population: bool,
) -> tuple[pd.DataFrame, Iterator[ComponentParameters]]:
    """Pair each level of ``variable`` with the first. The arguments are those of `contrast`.

    Return a table with one row for each pair, and an iterator over the pairs' parameters. Each is
    (component, condition, group, draw), with two conditions, of which the first is the reference.
    """
    layout = fit.layout
    validate_predictor(layout, variable)
    by = [name for name in by if name != variable]
    is_numeric = variable in get_predictor_columns(layout.model).numeric
    levels = _resolve_levels(layout.model.data, variable, levels, is_numeric)
    if is_numeric:
        rows = _build_numeric_rows(layout, variable, levels, by)
    else:
        rows = build_condition_rows(layout, [*by, variable], shares_covariates=True)
        rows = rows[rows[variable].isin(levels)].reset_index(drop=True)

    reference_level = levels[0]
    pairs = _find_row_pairs(layout, rows, variable, reference_level)
    conditions = Conditions(
        layout, fit.coefficient_draws, by, rows, population=population, has_typical_rows=True
    )
    table = conditions.table.iloc[[row for _, row in pairs]].rename(columns={"versus": "versus_"})
    return table.assign(versus=reference_level), (conditions[pair] for pair in pairs)


def _resolve_levels(
    data: pd.DataFrame, variable: str, levels: Sequence[Hashable] | None, is_numeric: bool
) -> list[Hashable]:
    """Validate and return the distinct ``levels``; by default those of ``variable`` in ``data``."""
    observed_levels = data[variable].drop_duplicates().sort_values().tolist()
    if levels is not None:
        distinct_levels = pd.Series(levels).drop_duplicates().tolist()
    elif is_numeric and len(observed_levels) > 2:
        raise ValueError(
            f"'{variable}' is numeric. Name the values to compare, as in "
            f"levels=[{observed_levels[0]:g}, {observed_levels[-1]:g}]."
        )
    else:
        distinct_levels = observed_levels

    if len(distinct_levels) < 2:
        raise ValueError(f"levels={levels!r} must list two or more different values.")
    if not is_numeric:
        for level in distinct_levels:
            if level not in observed_levels:
                listed = format_sample_values(observed_levels, _MAX_LISTED_LEVEL_COUNT)
                raise ValueError(f"'{variable}' has no level {level!r}, only {listed}.")
    return distinct_levels


def _build_numeric_rows(
    layout: CoefficientLayout, variable: str, values: Sequence[Hashable], by: list[str]
) -> pd.DataFrame:
    """Repeat `build_context_rows` for each of the ``values`` of a numeric ``variable``."""
    contexts = build_context_rows(layout, by, variable)
    rows = pd.concat([contexts.assign(**{variable: value}) for value in values], ignore_index=True)
    non_target_columns = layout.mixture.non_target_columns
    if non_target_columns:
        # A value that occurs in the data keeps the non-targets that it has there.
        for value, observed_rows in build_condition_rows(layout, [variable]).groupby(variable):
            for name in non_target_columns:
                rows.loc[rows[variable] == value, name] = observed_rows[name].max()
    return rows


def _find_row_pairs(
    layout: CoefficientLayout, rows: pd.DataFrame, variable: str, reference_level: Hashable
) -> list[list[int]]:
    """Return the indices [reference row, other row] of ``rows`` that differ in ``variable``."""
    context_columns = get_context_columns(layout, rows, variable)
    context_index = compute_context_index(rows, context_columns)
    is_reference = (rows[variable] == reference_level).to_numpy()
    reference_rows = {context_index[row]: int(row) for row in np.flatnonzero(is_reference)}
    pairs = [
        [reference_rows[context], row]
        for row, context in enumerate(context_index)
        if context in reference_rows and not is_reference[row]
    ]
    if not pairs:
        raise ValueError(
            f"No other level of '{variable}' was observed with the same {context_columns} as "
            f"{reference_level!r}. Choose other levels=, or leave out by=."
        )
    return pairs
