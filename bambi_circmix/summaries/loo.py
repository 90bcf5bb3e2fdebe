"""How well each row, or group, is predicted from the others."""

import bambi as bmb
import numpy as np
import pandas as pd
import xarray as xr
from arviz_stats.base import array_stats

from bambi_circmix._utils.array_math import logsumexp
from bambi_circmix._utils.typing import FloatArray
from bambi_circmix.design.builder import build_design
from bambi_circmix.design.observations import validate_row_count
from bambi_circmix.posterior.result import FitResult

# The two functions use different leave-one-out estimators. `loo` must agree with ``az.loo`` and
# report Pareto k, so it uses Pareto-smoothed importance sampling, which fits a tail for each unit.
# `surprise` reports neither, so truncated importance sampling suffices: it fits no tail, and is
# defined for any number of draws. Their results differ where the weights are heavy-tailed.

# Importance weights whose maximum is at most this multiple of their mean need no smoothing.
_MAX_UNSMOOTHED_WEIGHT_RATIO = 5.0


def surprise(
    model: bmb.Model, idata: xr.DataTree, *, data: pd.DataFrame | None = None
) -> pd.Series:
    """Score how unexpected each row's angle is, to find outliers.

    The score is the log ratio of the uniform density to the row's density given the other rows, so
    it does not depend on the units. If the model is right, a row scores above s with probability
    under exp(−s): among n rows, one above log(20 n) is an outlier at the 5% level.

    Parameters
    ----------
    model : bambi.Model
    idata : xarray.DataTree
        The result of ``model.fit()``.
    data : pandas.DataFrame, optional
        New rows, with their responses. Each is predicted from all the fitted ones.

    Returns
    -------
    pandas.Series
        On the data's index. A known label is part of what a row's density predicts.
    """
    fit = FitResult.load_with_diagnostics(model, idata)
    design = build_design(fit.layout, data)
    index = design.table_index
    validate_row_count(index, len(design.pattern_index))
    coefficient_draws = fit.extend_to_new_groups(design)
    is_fitted = (design.counts > 0) & (data is None)

    log_predictive = np.empty(len(index))
    blocks = design.latent.iterate_conditional_log_densities(coefficient_draws, is_fitted)
    for row_indices, log_densities in blocks:
        is_left_out = is_fitted[row_indices]
        left_out = _compute_truncated_is_loo(log_densities[is_left_out])
        log_predictive[row_indices[is_left_out]] = left_out
        # The posterior does not depend on the other rows, so their draws have equal weights.
        log_sums = logsumexp(np, log_densities[~is_left_out].T)
        log_predictive[row_indices[~is_left_out]] = log_sums - np.log(log_densities.shape[1])
    scores = -log_predictive - np.log(fit.layout.mixture.circle.period)
    return pd.Series(scores, index, name="surprise")


def _compute_truncated_is_loo(log_densities: FloatArray) -> FloatArray:
    """Return the (row) of leave-one-out log densities, from (row, draw) ``log_densities``.

    The importance weights are the inverse densities, truncated at √draws times their mean.
    """
    min_log_density = log_densities.min(axis=1)
    weights = np.exp(min_log_density[:, None] - log_densities)
    max_weight = weights.sum(axis=1, keepdims=True) / np.sqrt(log_densities.shape[1])
    # Each truncated weight times its density, divided by the smallest density.
    weighted_densities = max_weight / np.maximum(weights, max_weight)
    weight_sums = np.minimum(weights, max_weight).sum(axis=1)
    return min_log_density + np.log(weighted_densities.sum(axis=1) / weight_sums)


def loo(model: bmb.Model, idata: xr.DataTree) -> pd.DataFrame:
    """Give each observation's log density given the others, without storing all its draws.

    This is the pointwise result of ``az.loo``, for data of any size. A row with a count stands
    for one of its observations, and with ``per=`` whole groups are left out.

    Parameters
    ----------
    model : bambi.Model
    idata : xarray.DataTree
        The result of ``model.fit()``.

    Returns
    -------
    pandas.DataFrame
        On the data's index, or that of the groups: ``elpd``, its ``pareto_k``, and the number of
        times ``n`` that it counts in the total. As in ArviZ, a ``pareto_k`` above 0.7, or above
        1 − 1 / log10(draws), marks it as unreliable.
        ``pareto_k`` is missing where the importance weights are too uniform to have a tail.
    """
    return compute_loo_table(FitResult.load_with_diagnostics(model, idata))


def compute_pareto_k_threshold(draw_count: int) -> float:
    """Return ArviZ's largest reliable Pareto k for ``draw_count`` draws."""
    return min(1 - 1 / np.log10(draw_count), 0.7)


def compute_loo_table(fit: FitResult) -> pd.DataFrame:
    """Return the table of `loo`."""
    latent = build_design(fit.layout).latent
    unit_counts = latent.unit_counts
    elpd = np.full(len(unit_counts), np.nan)
    pareto_k = np.full(len(unit_counts), np.nan)
    for unit_indices, log_likelihood in latent.iterate_log_likelihood(fit.coefficient_draws):
        min_log_likelihood = log_likelihood.min(axis=1)
        # The importance weights are scaled to a maximum of 1.
        mean_weight = np.exp(min_log_likelihood[:, None] - log_likelihood).mean(axis=1)
        elpd[unit_indices] = min_log_likelihood - np.log(mean_weight)
        needs_smoothing = mean_weight < 1 / _MAX_UNSMOOTHED_WEIGHT_RATIO
        if needs_smoothing.any():
            indices = unit_indices[needs_smoothing]
            one_chain = log_likelihood[needs_smoothing, None]
            elpd[indices], pareto_k[indices] = array_stats.loo(one_chain)[:2]
    columns = {"elpd": elpd, "pareto_k": pareto_k, "n": unit_counts.astype(int)}
    return pd.DataFrame(columns, latent.unit_labels)
