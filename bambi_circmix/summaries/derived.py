"""Quantities of the whole mixture, which are invariant to the components' labels."""

from collections.abc import Hashable, Sequence

import bambi as bmb
import numpy as np
import pandas as pd
import xarray as xr

from bambi_circmix._utils.indices import select_stratified_indices
from bambi_circmix._utils.typing import ComplexArray, FloatArray
from bambi_circmix.circle import TWO_PI
from bambi_circmix.design.components import ComponentParameters
from bambi_circmix.posterior.result import FitResult
from bambi_circmix.summaries.conditions import Conditions
from bambi_circmix.summaries.contrast_pairs import build_contrast_pairs
from bambi_circmix.summaries.intervals import summarize_draws
from bambi_circmix.summaries.parameters import summarize_angles
from bambi_circmix.summaries.tables import (
    SUMMARY_COLUMNS,
    By,
    convert_to_list,
    join_predictor_columns,
)

_MAHALANOBIS_THRESHOLD = 9.21  # the 99% quantile of a squared Mahalanobis distance in the plane

# The grid on which `overlap` integrates.
_MAX_EVALUATION_COUNT = 3e7
_MIN_DRAW_COUNT = 400
_MIN_GRID_SIZE = 180
_MAX_GRID_SIZE = 2e4
_POINTS_PER_PEAK = 7.5  # in an arc of 1 / peak density, which is 3 points per standard deviation


def sector_probability(
    model: bmb.Model,
    idata: xr.DataTree,
    start: float,
    end: float,
    *,
    by: By = None,
    data: pd.DataFrame | None = None,
    population: bool = False,
    prob: float | None = None,
) -> pd.DataFrame:
    """Give the probability that an angle lies in a sector.

    Parameters
    ----------
    model : bambi.Model
    idata : xarray.DataTree
        The result of ``model.fit()``.
    start, end : float
        The sector runs from ``start`` through increasing angles to ``end``, and may cross the
        branch cut: 350° to 10° is 20° wide, and 10° to 350° is 340° wide.
    by, data, population, prob
        As in `components`.

    Returns
    -------
    pandas.DataFrame
        The predictors, ``mean``, ``lower`` and ``upper``.
    """
    fit = FitResult.load_with_diagnostics(model, idata)
    circle = fit.layout.mixture.circle
    start = circle.validate_angles([start], "start")[0]
    end = circle.validate_angles([end], "end")[0]
    width = circle.period if end - start >= circle.period else (end - start) % circle.period
    conditions = Conditions(
        fit.layout, fit.coefficient_draws, convert_to_list(by), data, population=population
    )
    summaries = []
    for components in conditions:
        probabilities = components.compute_interval_probability(
            start * circle.radians_per_unit, width * circle.radians_per_unit
        )  # (condition, group, draw)
        summaries.append(summarize_draws(probabilities.mean(axis=1), prob))
    table = pd.DataFrame(np.hstack(summaries).T, columns=SUMMARY_COLUMNS)
    return join_predictor_columns(conditions.table, table)


def overlap(
    model: bmb.Model,
    idata: xr.DataTree,
    variable: str,
    *,
    levels: Sequence[Hashable] | None = None,
    by: By = None,
    population: bool = False,
    prob: float | None = None,
) -> pd.DataFrame:
    """Give the area under both each level's density and the first level's, from 0 to 1.

    Parameters
    ----------
    model : bambi.Model
    idata : xarray.DataTree
        The result of ``model.fit()``. Many comparisons use fewer of its draws, but at least 400.
    variable, levels, by, population, prob
        As in `contrast`.

    Returns
    -------
    pandas.DataFrame
        The predictors, the first level (``versus``), ``mean``, ``lower`` and ``upper``.

    Examples
    --------
    >>> cm.overlap(model, idata, "species", levels=["tiger", "macaque"])
    """
    fit = FitResult.load_with_diagnostics(model, idata)
    predictors, pairs = build_contrast_pairs(fit, variable, levels, convert_to_list(by), population)
    evaluations_per_pair = _MAX_EVALUATION_COUNT / len(predictors)
    summaries = [
        summarize_draws(_compute_overlap(pair, evaluations_per_pair), prob) for pair in pairs
    ]
    return join_predictor_columns(predictors, pd.DataFrame(summaries, columns=SUMMARY_COLUMNS))


def _compute_overlap(pair: ComponentParameters, max_evaluation_count: float) -> FloatArray:
    """Return the (draw) of areas under both densities of a (component, 2, group, draw) ``pair``."""
    log_peak = np.quantile(pair.compute_peak_log_densities().max(axis=(0, 1)), 0.99)
    required_size = _POINTS_PER_PEAK * TWO_PI * np.exp(log_peak)
    grid_size = int(np.clip(required_size, _MIN_GRID_SIZE, _MAX_GRID_SIZE))
    evaluations_per_draw = grid_size * pair.mu[..., 0].size
    max_draw_count = max(_MIN_DRAW_COUNT, int(max_evaluation_count / evaluations_per_draw))
    draw_indices = select_stratified_indices(pair.mu.shape[-1], max_draw_count)
    pair = pair[..., draw_indices]

    shared_area = np.zeros(len(draw_indices))
    total_areas = np.zeros((2, len(draw_indices)))
    grid = np.arange(grid_size) * TWO_PI / grid_size
    for weighted_densities in pair.iterate_grid_densities(grid):
        densities = weighted_densities.sum(axis=(0, 2))
        shared_area += densities.min(axis=0)
        total_areas += densities
    return shared_area / total_areas.mean(axis=0)


def mean_direction(
    model: bmb.Model,
    idata: xr.DataTree,
    *,
    by: By = None,
    data: pd.DataFrame | None = None,
    population: bool = False,
    prob: float | None = None,
) -> pd.DataFrame:
    """Give the mean direction of the whole mixture, where it has one.

    Parameters
    ----------
    model : bambi.Model
    idata : xarray.DataTree
        The result of ``model.fit()``.
    by, data, population, prob
        As in `components`.

    Returns
    -------
    pandas.DataFrame
        The predictors; the direction's ``mean``, ``lower`` and ``upper``; whether it is
        ``defined``; and the mean ``resultant`` length with its interval. The direction is missing
        where the components may cancel: where the 99% ellipse of the mean vector contains the
        origin.
    """
    fit = FitResult.load_with_diagnostics(model, idata)
    circle = fit.layout.mixture.circle
    conditions = Conditions(
        fit.layout, fit.coefficient_draws, convert_to_list(by), data, population=population
    )
    tables = []
    for components in conditions:
        weighted = components.first_moment * np.exp(components.log_weight + 1j * components.mu)
        mean_vectors = weighted.sum(axis=0).mean(axis=1)  # (condition, draw)
        direction = summarize_angles(np.angle(mean_vectors) / circle.radians_per_unit, circle, prob)
        length = summarize_draws(np.abs(mean_vectors), prob)
        distances = np.array([_compute_squared_mahalanobis(draws) for draws in mean_vectors])
        is_defined = distances > _MAHALANOBIS_THRESHOLD

        table = pd.DataFrame(np.where(is_defined, direction, np.nan).T, columns=SUMMARY_COLUMNS)
        table["defined"] = is_defined
        table[["resultant", "resultant_lower", "resultant_upper"]] = length.T
        tables.append(table)
    return join_predictor_columns(conditions.table, pd.concat(tables))


def _compute_squared_mahalanobis(vectors: ComplexArray) -> float:
    """Return the squared Mahalanobis distance of the origin from a (draw) of ``vectors``."""
    points = np.stack([vectors.real, vectors.imag])
    mean = points.mean(axis=1)
    # A fixed mu puts all the draws on one line, which makes their covariance singular.
    covariance = np.cov(points, ddof=0) + 1e-12 * np.eye(2)
    return float(mean @ np.linalg.solve(covariance, mean))
