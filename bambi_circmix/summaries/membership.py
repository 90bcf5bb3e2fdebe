"""Which component each row came from."""

import bambi as bmb
import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike
from scipy.special import entr

from bambi_circmix._utils.memory import validate_memory_size
from bambi_circmix._utils.typing import IntArray
from bambi_circmix.design.builder import build_design
from bambi_circmix.likelihood.pointwise import IndexedBlocks
from bambi_circmix.posterior.result import FitResult
from bambi_circmix.summaries.intervals import summarize_draws
from bambi_circmix.summaries.tables import SUMMARY_COLUMNS, By, compute_group_index


def responsibilities(
    model: bmb.Model, idata: xr.DataTree, *, data: pd.DataFrame | None = None
) -> xr.DataArray:
    """Give the probability of each component, for every row and draw.

    Parameters
    ----------
    model : bambi.Model
    idata : xarray.DataTree
        The result of ``model.fit()``.
    data : pandas.DataFrame, optional
        New rows, with their responses.

    Returns
    -------
    xarray.DataArray
        With dimensions ``(chain, draw, __obs__, component)``; with ``per=``, the third dimension
        is the groups.
    """
    fit = FitResult.load_with_diagnostics(model, idata)
    design = build_design(fit.layout, data)
    names = fit.layout.mixture.names
    latent = design.latent
    unit_count = len(latent.unit_counts)
    shape = len(names), unit_count, fit.coefficient_draws.shape[1]
    validate_memory_size(np.prod(shape), "The responsibilities", "cm.membership summarises them.")

    values = np.empty(shape)
    for unit_indices, block in latent.iterate_responsibilities(fit.extend_to_new_groups(design)):
        values[:, unit_indices] = block
    by_chain = values.reshape(len(names), unit_count, fit.chain_count, -1).transpose(2, 3, 1, 0)
    coords = fit.sample_coords | latent.unit_coords | {"component": names}
    return xr.DataArray(by_chain, coords=coords, dims=list(coords), name="responsibility")


def membership(
    model: bmb.Model,
    idata: xr.DataTree,
    *,
    by: By = None,
    data: pd.DataFrame | None = None,
    prob: float | None = None,
) -> pd.DataFrame:
    """Give each component's probability for each row, or its proportion of each group's rows.

    Parameters
    ----------
    model : bambi.Model
    idata : xarray.DataTree
        The result of ``model.fit()``.
    by : str or list of str, optional
        Columns within whose values to average, in each draw.
    data : pandas.DataFrame, optional
        Other rows, with their responses. With ``per=``, a group's fitted rows count too, once.
    prob : float, optional
        The mass of the central interval; by default ArviZ's ``rcParams["stats.ci_prob"]``.

    Returns
    -------
    pandas.DataFrame
        On the data's index, or that of ``by``: each component's probability (``p_1``), its
        interval (``p_1_lower``, ``p_1_upper``), the most probable ``component`` and the
        ``entropy`` of the probabilities, in nats. With ``by``, also the number of observations,
        ``n``. With ``per=``, the table has groups instead of rows, and each group counts once.
    """
    fit = FitResult.load_with_diagnostics(model, idata)
    return compute_membership_table(fit, by=by, data=data, prob=prob)


def compute_membership_table(
    fit: FitResult, *, by: By, data: pd.DataFrame | None, prob: float | None
) -> pd.DataFrame:
    """Return the table of `membership`, whose keywords these are."""
    design = build_design(fit.layout, data)
    names = fit.layout.mixture.names
    coefficient_draws = fit.extend_to_new_groups(design)
    latent = design.latent
    if by is None:
        index = latent.unit_labels
        blocks = latent.iterate_responsibilities(coefficient_draws)
        return _summarize_responsibilities(blocks, names, index, prob)

    if data is None:
        data = fit.layout.model.data
    group_index, group_sizes = compute_group_index(data, by, design)
    unit_counts, blocks = latent.average_responsibilities(coefficient_draws, group_index)
    return _summarize_responsibilities(blocks, names, group_sizes.index, prob, unit_counts)


def _summarize_responsibilities(
    blocks: IndexedBlocks,
    names: list[str],
    index: pd.Index,
    prob: float | None,
    unit_counts: IntArray | None = None,
) -> pd.DataFrame:
    """Tabulate ``blocks`` of (component name, table row, draw) responsibilities, on ``index``.

    If the table's rows are averages, ``unit_counts`` holds the number of units in each.
    """
    statistics = np.empty((len(SUMMARY_COLUMNS), len(names), len(index)))
    for row_indices, draws in blocks:
        statistics[..., row_indices] = summarize_draws(draws, prob)
    if unit_counts is not None:
        statistics[..., unit_counts == 0] = np.nan
    mean, lower, upper = statistics

    columns: dict[str, ArrayLike] = {f"p_{name}": mean[k] for k, name in enumerate(names)}
    for k, name in enumerate(names):
        columns[f"p_{name}_lower"] = lower[k]
        columns[f"p_{name}_upper"] = upper[k]
    columns["component"] = np.take(names, mean.argmax(axis=0))
    columns["entropy"] = entr(mean).sum(axis=0)
    if unit_counts is not None:
        columns["n"] = unit_counts
    return pd.DataFrame(columns, index)
