"""The latent component labels, and whether each group's rows come from one component."""

import bambi as bmb
import numpy as np
import pandas as pd
import xarray as xr

from bambi_circmix._utils.indices import subsample_draws
from bambi_circmix._utils.memory import iterate_blocks, validate_memory_size
from bambi_circmix._utils.typing import FloatArray, IntArray, RandomSeed
from bambi_circmix.design.builder import build_design
from bambi_circmix.design.columns import get_predictor_columns
from bambi_circmix.design.layout import CoefficientLayout
from bambi_circmix.design.matrices import Design
from bambi_circmix.posterior.result import FitResult
from bambi_circmix.summaries.intervals import summarize_draws
from bambi_circmix.summaries.tables import SUMMARY_COLUMNS, compute_group_index

_MAX_DRAW_COUNT = 1000
_MAX_UNITS_FOR_BLOCK_SIZE = 2000  # keeps enough draws in a block for an efficient matrix product
_MEMORY_ADVICE = "Pass fewer rows as data=."


def latent_labels(
    model: bmb.Model,
    idata: xr.DataTree,
    *,
    data: pd.DataFrame | None = None,
    random_seed: RandomSeed = None,
) -> xr.DataArray:
    """Draw each row's component, once for every draw of the posterior.

    Parameters
    ----------
    model : bambi.Model
    idata : xarray.DataTree
        The result of ``model.fit()``.
    data : pandas.DataFrame, optional
        New rows, with their responses.
    random_seed : int or numpy.random.Generator, optional

    Returns
    -------
    xarray.DataArray
        With dimensions ``(chain, draw, __obs__)``: indices into ``attrs["components"]``, the list
        of the components' names. With ``per=``, the last dimension is the groups.
    """
    fit = FitResult.load_with_diagnostics(model, idata)
    rng = np.random.default_rng(random_seed)
    design = build_design(fit.layout, data)
    latent = design.latent
    draw_count = fit.coefficient_draws.shape[1]
    unit_count = len(latent.unit_counts)
    # A label takes an eighth of a float's memory.
    validate_memory_size(draw_count * unit_count / 8, "The labels", _MEMORY_ADVICE)

    labels = np.empty((draw_count, unit_count), np.int8)
    coefficient_draws = fit.extend_to_new_groups(design)
    for unit_indices, responsibilities in latent.iterate_responsibilities(coefficient_draws):
        cumulative = responsibilities[:-1].cumsum(axis=0)
        uniforms = rng.random(responsibilities.shape[1:])
        labels[:, unit_indices] = (cumulative <= uniforms).sum(axis=0).T
    coords = fit.sample_coords | latent.unit_coords
    return xr.DataArray(
        labels.reshape(fit.chain_count, -1, unit_count),
        coords=coords,
        dims=list(coords),
        name="label",
        attrs={"components": fit.layout.mixture.names},
    )


def co_membership(
    model: bmb.Model, idata: xr.DataTree, *, data: pd.DataFrame | None = None
) -> pd.DataFrame:
    """Give, for every two rows, the probability that they came from the same component.

    Parameters
    ----------
    model : bambi.Model
    idata : xarray.DataTree
        The result of ``model.fit()``. At most 1,000 of its draws are used.
    data : pandas.DataFrame, optional
        The rows to use instead, with their responses.

    Returns
    -------
    pandas.DataFrame
        A square table, with the data's index on both sides, or with ``per=`` the groups.
    """
    fit = FitResult.load_with_diagnostics(model, idata)
    design = build_design(fit.layout, data)
    latent = design.latent
    index = latent.unit_labels
    unit_count = len(index)
    name_count = len(fit.layout.mixture.names)
    coefficient_draws = subsample_draws(fit.extend_to_new_groups(design), _MAX_DRAW_COUNT)
    draw_count = coefficient_draws.shape[1]
    validate_memory_size(2 * unit_count**2, "A table of every pair of rows", _MEMORY_ADVICE)

    probabilities = np.zeros((unit_count, unit_count))
    for block in iterate_blocks(draw_count, min(unit_count, _MAX_UNITS_FOR_BLOCK_SIZE)):
        block_draws = coefficient_draws[:, block]
        responsibilities = np.empty((unit_count, name_count, block_draws.shape[1]))
        for unit_indices, values in latent.iterate_responsibilities(block_draws):
            responsibilities[unit_indices] = values.transpose(1, 0, 2)
        matrix = responsibilities.reshape(unit_count, -1)
        probabilities += matrix @ matrix.T
    probabilities /= draw_count
    np.fill_diagonal(probabilities, 1)
    return pd.DataFrame(probabilities, index=index, columns=index, copy=False)


def fidelity(
    model: bmb.Model,
    idata: xr.DataTree,
    by: str,
    *,
    threshold: float = 0.9,
    data: pd.DataFrame | None = None,
    prob: float | None = None,
) -> pd.DataFrame:
    """Give the proportion of groups that keep to each component, and the proportion that mix.

    Parameters
    ----------
    model : bambi.Model
    idata : xarray.DataTree
        The result of ``model.fit()``.
    by : str
        The column that identifies the groups. The weights must have a group term for it.
    threshold : float
        A group keeps to a component whose weight, averaged over its rows, is at least this.
    data : pandas.DataFrame, optional
        The rows to use instead, such as those of one treatment.
    prob : float, optional
        The mass of the central interval; by default ArviZ's ``rcParams["stats.ci_prob"]``.

    Returns
    -------
    pandas.DataFrame
        ``mean``, ``lower`` and ``upper``, indexed by the components' names and ``"mixes"``.
    """
    if not 0.5 < threshold < 1:
        raise ValueError(f"threshold={threshold!r} must lie between 0.5 and 1.")
    fit = FitResult.load_with_diagnostics(model, idata)
    design = build_design(fit.layout, data)
    group_index, group_sizes = compute_group_index(model.data if data is None else data, by, design)
    _validate_group_weights(fit.layout, by)

    coefficient_draws = subsample_draws(fit.extend_to_new_groups(design), _MAX_DRAW_COUNT)
    dominated_counts = _count_dominated_groups(design, coefficient_draws, group_index, threshold)
    group_count = np.count_nonzero(group_sizes)
    mixed_counts = group_count - dominated_counts.sum(axis=0)
    proportions = np.vstack([dominated_counts, mixed_counts]) / group_count
    index = pd.Index([*fit.layout.mixture.names, "mixes"], name="keeps_to")
    return pd.DataFrame(summarize_draws(proportions, prob).T, index=index, columns=SUMMARY_COLUMNS)


def _validate_group_weights(layout: CoefficientLayout, by: str) -> None:
    """Raise ValueError unless rows have independent labels, with weights that vary by ``by``."""
    latent = layout.mixture.latent
    if not latent.process.has_row_labels:
        options = ", ".join(f"{keyword}='{column}'" for keyword, column in latent.options)
        raise ValueError(f"With {options} each group keeps to one component. See cm.membership.")
    grouping = get_predictor_columns(layout.model).grouping
    weight_terms = [term for term in layout.terms if term.role == "weight"]
    if not any(term.groups and by in grouping[term.factor] for term in weight_terms):
        raise ValueError(
            f"The weights have no group term for '{by}', so the model cannot tell which groups "
            f"keep to one component. Fit it with 'weight ~ (1|{by})'."
        )


def _count_dominated_groups(
    design: Design, coefficient_draws: FloatArray, group_index: IntArray, threshold: float
) -> FloatArray:
    """Return the (component name, draw) numbers of groups with a mean weight ≥ ``threshold``.

    ``group_index`` is the (row) of groups. A group without observations is never counted.
    """
    mixture = design.layout.mixture
    draw_count = coefficient_draws.shape[1]
    row_counts = design.counts
    group_starts = np.cumsum(np.bincount(group_index))[:-1]
    dominated_counts = np.zeros((len(mixture.names), draw_count))
    for row_indices in np.split(np.argsort(group_index), group_starts):
        patterns, pattern_index = np.unique(design.pattern_index[row_indices], return_inverse=True)
        pattern_counts = np.bincount(pattern_index, row_counts[row_indices])
        weight_sums = np.zeros_like(dominated_counts)
        for block in iterate_blocks(len(patterns), draw_count):
            components = design.evaluate_components(coefficient_draws, patterns[block])
            weights = np.exp(components.merge_by_name(mixture).log_weight)
            weight_sums += pattern_counts[block] @ weights
        dominated_counts += weight_sums >= threshold * max(pattern_counts.sum(), 1)
    return dominated_counts
