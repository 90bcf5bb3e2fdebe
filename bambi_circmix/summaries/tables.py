"""Column names, grouping and joins that the result tables share."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from bambi_circmix._utils.typing import IntArray
from bambi_circmix.design.columns import validate_columns
from bambi_circmix.design.matrices import Design
from bambi_circmix.design.observations import validate_row_count

type By = str | Sequence[str] | None

# The *statistic* axis of `summarize_draws`.
SUMMARY_COLUMNS = ["mean", "lower", "upper"]


def convert_to_list(by: By) -> list[str]:
    """Return the column names in ``by`` as a list, which is empty for None."""
    if isinstance(by, str):
        return [by]
    return list(by or ())


def join_predictor_columns(predictors: pd.DataFrame, table: pd.DataFrame) -> pd.DataFrame:
    """Prepend ``predictors`` to ``table``; a predictor with a duplicate name gains a "_" suffix."""
    predictors = predictors.rename(columns={name: f"{name}_" for name in table})
    return pd.concat([predictors.reset_index(drop=True), table.reset_index(drop=True)], axis=1)


def compute_group_index(data: pd.DataFrame, by: By, design: Design) -> tuple[IntArray, pd.Series]:
    """Group ``data``, whose rows are those of ``design``, by the columns ``by``.

    Return the (row) of groups, and each group's number of observations, indexed by its values.
    """
    columns = convert_to_list(by)
    validate_columns(data, columns)
    validate_row_count(data, len(design.pattern_index))
    groups = data.reset_index(drop=True).groupby(columns, observed=True, dropna=False)
    group_index = groups.ngroup().to_numpy()
    group_sizes = np.bincount(group_index, design.counts).astype(int)
    return group_index, pd.Series(group_sizes, groups.size().index)


def compute_group_keys(
    design: Design, data: pd.DataFrame | None, by: By
) -> tuple[IntArray, pd.DataFrame]:
    """Return the (row) of groups, and a table of each group's values of ``by``.

    ``data`` holds the rows of ``design``, or is None for the model's data. If ``by`` is None, all
    rows form one group.
    """
    if by is None:
        return np.zeros_like(design.pattern_index), pd.DataFrame(index=[0])
    if data is None:
        data = design.layout.model.data
    group_index, group_sizes = compute_group_index(data, by, design)
    return group_index, group_sizes.index.to_frame(index=False)
