"""The columns that a family names: known labels, non-targets, and the latent process's groups."""

from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from bambi_circmix._utils.typing import FloatArray, IntArray
from bambi_circmix.angles import convert_to_angles
from bambi_circmix.circle import format_sample_values
from bambi_circmix.design.columns import (
    coerce_column,
    normalize_text,
    validate_columns,
    validate_no_missing,
)
from bambi_circmix.design.offsets import LOG_ZERO, ComponentOffsets
from bambi_circmix.spec import MixtureSpec


class RowGroups(NamedTuple):
    """A partition of the rows by the values of one column."""

    group_index: IntArray  # (row)
    names: pd.Index  # (group)

    def select_rows(self, row_indices: IntArray) -> Self:
        """Return the partition of some rows, without the groups that have none of them."""
        present, group_index = np.unique(self.group_index[row_indices], return_inverse=True)
        return type(self)(group_index, self.names[present])


class LatentCovariates(NamedTuple):
    """What some rows say of their components, apart from the formulas."""

    offsets: ComponentOffsets
    known_labels: IntArray  # (row) of indices in ``mixture.names`` or −1; (1) without a column
    groups: dict[str, RowGroups]  # for each column of the latent process that the rows have


def read_latent_covariates(
    mixture: MixtureSpec, data: pd.DataFrame, counts: FloatArray | None = None
) -> LatentCovariates:
    """Read and validate the columns. New rows need not have labels or groups."""
    if missing := [name for name in mixture.non_target_columns if name not in data]:
        raise ValueError(
            f"The rows have no column '{missing[0]}', which non_targets= names. Give it a "
            "direction where a row has that non-target, and NaN where not."
        )
    optional = [name for name in (mixture.labels, *mixture.latent.columns) if name and name in data]
    validate_columns(data, [*mixture.non_target_columns, *optional])
    non_targets = {
        name: read_non_targets(data, name, mixture) for name in mixture.non_target_columns
    }
    known_labels = np.full(1, -1)
    if mixture.labels in data:
        known_labels = _read_labels(data[mixture.labels], mixture)
    if counts is not None and len(known_labels) > 1:
        known_labels = np.where(counts > 0, known_labels, -1)
    offsets = ComponentOffsets.from_columns(mixture, non_targets, known_labels)
    is_impossible = (offsets.log_weight + offsets.label_log_mask).max(axis=0) <= LOG_ZERO
    if is_impossible.any():
        raise ValueError(
            f"'{mixture.labels}' says 'swap' in {is_impossible.sum()} rows that have no non-target."
        )
    groups = {name: _read_groups(data, name) for name in mixture.latent.columns if name in data}
    return LatentCovariates(offsets, known_labels, groups)


def read_non_targets(data: pd.DataFrame, name: str, mixture: MixtureSpec) -> FloatArray:
    """Return the column ``name`` as directions, which may be missing."""
    values = convert_to_angles(normalize_text(data[name]), name, mixture.circle).to_numpy()
    present = mixture.circle.validate_angles(values[~np.isnan(values)], name)
    zero_count = (present == 0).sum()
    if zero_count > 0.1 * len(present) and len(np.unique(present)) > 30:
        raise ValueError(
            f"'{name}' is exactly 0 in {zero_count} rows, which looks like a code for no "
            "non-target. Make those values missing."
        )
    return values


def _read_groups(data: pd.DataFrame, name: str) -> RowGroups:
    column = normalize_text(data[name])
    validate_no_missing(column.to_frame(name), "Every row must belong to a group.")
    group_index, names = pd.factorize(coerce_column(column, name, as_factor=True), sort=True)
    return RowGroups(group_index, names.rename(name))


def _read_labels(column: pd.Series, mixture: MixtureSpec) -> IntArray:
    codes, distinct = pd.factorize(normalize_text(column))
    # Missing values convert 1 to 1.0.
    names = [str(value).removesuffix(".0") for value in distinct]
    if unknown := [name for name in names if name not in mixture.names]:
        raise ValueError(
            f"'{mixture.labels}' holds {format_sample_values(unknown)}, but the components are "
            f"{mixture.names}. Map the labels to those names, and leave unknown ones missing."
        )
    return np.array([*map(mixture.names.index, names), -1])[codes]
