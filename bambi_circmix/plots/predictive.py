"""Plots of the predictive checks."""

import bambi as bmb
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.stats import binom

from bambi_circmix._utils.typing import BoolArray, FloatArray, RandomSeed
from bambi_circmix.plots import axes_utils
from bambi_circmix.posterior.result import FitResult
from bambi_circmix.summaries.discrepancies import compute_discrepancies
from bambi_circmix.summaries.intervals import compute_eti_quantiles
from bambi_circmix.summaries.predictive_checks import build_check_table
from bambi_circmix.summaries.residuals import compute_residuals
from bambi_circmix.summaries.tables import By

_RESIDUALS_PER_BIN = 15
_MIN_BIN_COUNT = 5
_MAX_BIN_COUNT = 25


def plot_predictive_check(
    model: bmb.Model,
    idata: xr.DataTree,
    *,
    by: By = None,
    random_seed: RandomSeed = 0,
    ax: Axes | None = None,
) -> Figure:
    """Draw each statistic of `predictive_check`, for the data and for replicates.

    Each is in standard deviations of the replicates, with its central 98% interval over the draws.

    Parameters
    ----------
    model : bambi.Model
    idata : xarray.DataTree
        The result of ``model.fit()``.
    by, random_seed
        As in `predictive_check`.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.figure.Figure
    """
    fit = FitResult.load_with_diagnostics(model, idata)
    discrepancies = compute_discrepancies(fit, by, random_seed)
    table = build_check_table(fit.layout, by, discrepancies)
    standardized = np.array([_standardize_discrepancy(draws) for draws in discrepancies.values()])
    # Each is (quantile, statistic).
    observed, replicated = np.quantile(standardized, [0.01, 0.5, 0.99], axis=2).transpose(2, 0, 1)

    figure, (panel,) = axes_utils.create_axes(1, ax)
    panel.use_sticky_edges = False
    y = -np.arange(len(table))
    lower, _, upper = replicated
    panel.barh(y, upper - lower, height=0.7, left=lower, color="0.82", label="replicates")

    def draw_observed(is_selected: BoolArray, label: str, marker: str, color: str) -> None:
        if is_selected.any():
            lower, median, upper = observed[:, is_selected]
            panel.hlines(y[is_selected], lower, upper, color=color)
            panel.plot(median, y[is_selected], marker, color=color, ms=5, label=label)

    is_flagged = table["flagged"].to_numpy()
    draw_observed(~is_flagged, "data", "o", axes_utils.get_color(0))
    draw_observed(is_flagged, "flagged", "D", axes_utils.get_color(1))
    panel.set_yticks(y, table["level"] + ": " + table["statistic"])
    panel.set_xlabel("standard deviations from the replicates' mean")
    panel.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False)
    return figure


def _standardize_discrepancy(draws: FloatArray) -> FloatArray:
    """Standardize (data set, draw) ``draws`` by the mean and sd of the replicates."""
    replicated = draws[1]
    return (draws - replicated.mean()) / (replicated.std() or 1)


def plot_residuals(
    model: bmb.Model, idata: xr.DataTree, *, prob: float | None = None, ax: Axes | None = None
) -> Figure:
    """Draw the histogram of the circular PIT `residuals`, which is flat if the model is right.

    Parameters
    ----------
    model : bambi.Model
    idata : xarray.DataTree
        The result of ``model.fit()``.
    prob : float, optional
        The probability that a bar of uniform residuals ends within the band; by default ArviZ's
        ``rcParams["stats.ci_prob"]``.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.figure.Figure
    """
    quantiles = compute_eti_quantiles(prob)
    residuals = compute_residuals(FitResult.load_with_diagnostics(model, idata))
    bin_count = int(np.clip(len(residuals) // _RESIDUALS_PER_BIN, _MIN_BIN_COUNT, _MAX_BIN_COUNT))
    counts, edges = np.histogram(residuals, bin_count, range=(0, 1))
    lower, upper = binom.ppf(quantiles, len(residuals), 1 / bin_count)

    figure, (panel,) = axes_utils.create_axes(1, ax)
    panel.axhspan(lower, upper, color="0.88", lw=0)
    panel.stairs(counts, edges, color=axes_utils.get_color(0), lw=1.5, zorder=2)
    panel.set(xlim=(0, 1), xlabel="residual (0.5 is near the first component)", ylabel="rows")
    return figure
