"""Build the `Design` of a table, or of a subsample of a model's observations."""

from collections.abc import Container
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from bambi_circmix import _bambi
from bambi_circmix._utils.indices import (
    factorize_columns,
    find_group_indices,
    select_stratified_indices,
)
from bambi_circmix._utils.memory import validate_memory_size
from bambi_circmix._utils.typing import FloatArray, IntArray, Selection
from bambi_circmix.design.columns import clean_new_rows
from bambi_circmix.design.latent_covariates import read_latent_covariates
from bambi_circmix.design.layout import CoefficientLayout
from bambi_circmix.design.matrices import ALL, Design
from bambi_circmix.design.terms import Term


class _TermColumns(NamedTuple):
    """One term, evaluated on some rows."""

    values: FloatArray  # (row, column)
    group_index: IntArray | None  # (row); groups that the fit has not seen come last
    new_group_count: int


def build_design(
    layout: CoefficientLayout,
    data: pd.DataFrame | None = None,
    *,
    groups: bool | set[str] = True,
    subset: IntArray | None = None,
) -> Design:
    """Evaluate a model's formulas on its own rows, or on new ones.

    Parameters
    ----------
    layout : CoefficientLayout
    data : pandas.DataFrame, optional
        New rows.
    groups : bool or set of str
        The grouping factors whose effects to include: all, none, or those named.
    subset : array of int, optional
        The indices of the rows to keep.
    """
    new_data = None if data is None else clean_new_rows(data, layout.model, groups)
    table_length = len(layout.observations.angles if data is None else data)
    selection = ALL if subset is None else subset
    row_indices = np.arange(table_length)[selection]

    factors: Container[str] = {term.factor for term in layout.terms}
    if groups is not True:
        factors = groups or set()
    columns = {
        term: _evaluate_term(term, new_data, table_length, selection)
        for term in layout.terms
        if not term.groups or term.factor in factors
    }
    row_offsets = {
        name: np.sum(layout.evaluate_offsets(name, new_data), axis=0)[selection]
        for name in layout.links
        if layout.get_offset_terms(name)
    }
    if new_data is None:
        covariates = layout.observations.latent_covariates
    else:
        covariates = read_latent_covariates(layout.mixture, new_data)
    component_offsets = covariates.offsets.select_rows(selection)
    latent_groups = {
        name: partition.select_rows(row_indices) for name, partition in covariates.groups.items()
    }

    keys: list[FloatArray | IntArray] = [key for c in columns.values() for key in c.values.T]
    keys += [c.group_index for c in columns.values() if c.group_index is not None]
    keys += [partition.group_index for partition in latent_groups.values()]
    mean_keys: list[FloatArray | IntArray] = [x for x in component_offsets.mean if len(x) > 1]
    for name, offset in row_offsets.items():
        (mean_keys if layout.mixture.roles[name] == "mu" else keys).append(offset)
    keys += [x for x in component_offsets.log_weight if len(x) > 1]
    keys += [x for x in component_offsets.label_log_mask if len(x) > 1]
    offset_free_index = pattern_index = factorize_columns(keys, len(row_indices))
    if mean_keys:
        pattern_index = factorize_columns([offset_free_index, *mean_keys], len(row_indices))
    first_rows = np.unique(pattern_index, return_index=True)[1]

    new_group_counts = {term: c.new_group_count for term, c in columns.items() if c.new_group_count}
    coefficient_count = layout.size
    coefficient_count += sum(len(t.is_periodic) * count for t, count in new_group_counts.items())
    matrices = _build_matrices(layout, columns, first_rows, coefficient_count)
    offsets = {}
    for name, matrix in matrices.items():
        offset = row_offsets.get(name, np.array(layout.fixed_values.get(name, 0.0)))
        offsets[name] = np.broadcast_to(offset, pattern_index.shape)[first_rows]
        if not (np.isfinite(matrix.data).all() and np.isfinite(offsets[name]).all()):
            raise ValueError(f"The formula of '{name}' gives values that are not finite.")

    return Design(
        layout=layout,
        new_data=new_data,
        table_index=(layout.model.data if data is None else data).index,
        row_indices=row_indices,
        pattern_index=pattern_index,
        pattern_sizes=np.bincount(pattern_index),
        offset_free_index=offset_free_index[first_rows],
        matrices=matrices,
        offsets=offsets,
        component_offsets=component_offsets.select_rows(first_rows),
        group_indices={
            term.factor: c.group_index[first_rows]
            for term, c in columns.items()
            if c.group_index is not None
        },
        latent_groups=latent_groups,
        new_group_counts=new_group_counts,
        coefficient_count=coefficient_count,
    )


def _evaluate_term(
    term: Term, new_data: pd.DataFrame | None, table_length: int, selection: Selection
) -> _TermColumns:
    values = term.evaluate_columns(table_length, new_data)[selection]
    if not term.groups:
        return _TermColumns(values, None, 0)
    if new_data is None:
        return _TermColumns(values, np.asarray(term.source.group_index)[selection], 0)
    group_index, names = _bambi.factorize_groups(term.source.term.factor, new_data)
    fitted_indices = find_group_indices(names, term.groups)
    is_new = fitted_indices < 0
    fitted_indices[is_new] = len(term.groups) + np.arange(is_new.sum())
    return _TermColumns(values, fitted_indices[group_index][selection], int(is_new.sum()))


def _build_matrices(
    layout: CoefficientLayout,
    columns: dict[Term, _TermColumns],
    first_rows: IntArray,
    coefficient_count: int,
) -> dict[str, sparse.csr_array]:
    """Return each parameter's (pattern, coefficient), given the first row of each pattern."""
    shape = len(first_rows), coefficient_count
    matrices = {name: sparse.csr_array(shape) for name in layout.links}
    next_index = layout.size
    for term, (values, group_index, new_group_count) in columns.items():
        new_indices = next_index + np.arange(new_group_count * values.shape[1])
        next_index += len(new_indices)
        indices = np.vstack([term.indices, new_indices.reshape(-1, values.shape[1])])
        pattern_values = values[first_rows]
        pattern, column = np.nonzero(pattern_values)
        group = 0 if group_index is None else group_index[first_rows][pattern]
        entries = pattern_values[pattern, column], (pattern, indices[group, column])
        matrices[term.parameter] += sparse.csr_array(entries, shape=shape)
    return matrices


def subsample_observations(layout: CoefficientLayout, max_count: int) -> Design:
    """Return the design of up to ``max_count`` observations, each as a row of its own."""
    observations = layout.observations
    indices = select_stratified_indices(observations.total_count, max_count)
    return build_design(layout, subset=observations.get_row_indices(indices))


def expand_counted_rows(layout: CoefficientLayout) -> IntArray:
    """Return each row's index, as many times as its count."""
    total_count = layout.observations.total_count
    validate_memory_size(20 * total_count, "A row for every counted angle", "Use fewer.")
    return layout.observations.get_row_indices(np.arange(total_count))
