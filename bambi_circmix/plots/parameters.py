"""Plots of the components' parameters: as fitted, and as the priors imply."""

import bambi as bmb
import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bambi_circmix._utils.typing import FloatArray, RandomSeed
from bambi_circmix.design.columns import get_predictor_columns
from bambi_circmix.design.components import ComponentParameters
from bambi_circmix.design.conditions import get_discrete_predictors
from bambi_circmix.design.layout import CoefficientLayout
from bambi_circmix.plots import axes_utils
from bambi_circmix.plots.series import draw_series
from bambi_circmix.posterior.result import FitResult
from bambi_circmix.spec import MixtureSpec
from bambi_circmix.summaries.conditions import (
    Conditions,
    build_condition_rows,
    build_context_rows,
    compute_context_index,
    validate_predictor,
)
from bambi_circmix.summaries.parameters import compute_component_table
from bambi_circmix.summaries.prior_table import sample_prior
from bambi_circmix.summaries.tables import SUMMARY_COLUMNS

_GRID_SIZE = 50  # values of a numeric predictor
_DERIVED_BOUNDS = {"weight": (0.0, 1.0), "resultant": (0.0, 1.0), "sd": (0.0, np.inf)}
_PANEL_ADVICE = "Choose one with parameter=."

_PRIOR_DRAW_COUNT = 4000
_MAX_PRIOR_CONDITION_COUNT = 100
_KAPPA_RANGE = 1e-2, 1e4
_FINE_BIN_COUNT = 36  # for mu and kappa
_COARSE_BIN_COUNT = 20


def plot_components(
    model: bmb.Model,
    idata: xr.DataTree,
    x: str,
    *,
    parameter: str | None = None,
    population: bool = False,
    prob: float | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Draw the components' parameters against a predictor, with their intervals.

    A direction that crosses the branch cut is drawn without a jump; the axis labels wrap instead.

    Parameters
    ----------
    model : bambi.Model
    idata : xarray.DataTree
        The result of ``model.fit()``.
    x : str
        A covariate, a factor or a grouping column. Other factors get a series per combination.
    parameter : {"mu", "kappa", "skew", "weight", "sd", "resultant"}, optional
        By default, a panel for each of the first four that the model estimates. ``"skew"``
        requires ``shape="skewed"``.
    population, prob
        As in `components`.
    ax : matplotlib.axes.Axes, optional
        Where to draw one ``parameter``.

    Returns
    -------
    matplotlib.figure.Figure
    """
    fit = FitResult.load_with_diagnostics(model, idata)
    layout = fit.layout
    mixture = layout.mixture
    validate_predictor(layout, x)
    parameters = _select_parameters(layout, parameter, [*mixture.role_specs, "sd", "resultant"])
    is_numeric = x in get_predictor_columns(model).numeric
    if is_numeric:
        rows = _build_grid_rows(layout, x)
    else:
        rows = build_condition_rows(layout, [x], shares_covariates=True)
    table = compute_component_table(
        fit, by=None, data=rows, population=population, spread=True, prob=prob
    )
    factors = [name for name in get_discrete_predictors(model) if name != x]

    figure, axes = axes_utils.create_axes(len(parameters), ax, _PANEL_ADVICE)
    for panel, name in zip(axes, parameters, strict=True):
        component_names = _select_component_names(mixture, name)
        selected = table[(table["parameter"] == name) & table["component"].isin(component_names)]
        statistics = selected[SUMMARY_COLUMNS].to_numpy()
        statistics = statistics.reshape(len(rows), len(component_names), len(SUMMARY_COLUMNS))
        columns = [x, *_select_series_columns(rows, statistics, x, factors)]
        is_distinct = ~rows.duplicated(columns).to_numpy()
        circle = mixture.circle if name == "mu" else None
        draw_series(
            panel,
            rows[columns][is_distinct],
            statistics[is_distinct],
            component_names,
            circle,
            is_numeric=is_numeric,
        )
        panel.set(xlabel=axes_utils.escape_text(x), ylabel=name)
        if circle is None:
            _set_limits(panel, mixture, name)
        else:
            axes_utils.format_angle_axis(panel.yaxis, circle, float(np.ptp(panel.get_ylim())))
    axes_utils.add_legend(axes)
    return figure


def _select_parameters(
    layout: CoefficientLayout, parameter: str | None, choices: list[str]
) -> list[str]:
    """Return ``parameter``, which must be among ``choices``, or else all estimated roles."""
    term_roles = {term.role for term in layout.terms}
    estimated_roles = [role for role in layout.mixture.role_specs if role in term_roles]
    if not estimated_roles:
        raise ValueError("The model has no parameters to draw.")
    if parameter is None:
        return estimated_roles
    if parameter not in choices:
        raise ValueError(f"parameter={parameter!r} must be one of {choices}.")
    return [parameter]


def _build_grid_rows(layout: CoefficientLayout, x: str) -> pd.DataFrame:
    """Repeat each of the `build_context_rows` for a grid over the range of the covariate ``x``."""
    contexts = build_context_rows(layout, [], x)
    values = layout.model.data[x]
    grid = np.linspace(values.min(), values.max(), _GRID_SIZE)
    rows = contexts.loc[contexts.index.repeat(_GRID_SIZE)]
    return rows.assign(**{x: np.tile(grid, len(contexts))})


def _select_component_names(mixture: MixtureSpec, parameter: str) -> list[str]:
    """Name the components to draw in the panel of ``parameter``."""
    # The uniform has only a weight, which is redundant if there is just one other component.
    if parameter == "weight" and len(mixture.names) > 2:
        return mixture.names
    return mixture.names[: max(mixture.direction_count, 1)]


def _select_series_columns(
    rows: pd.DataFrame, statistics: FloatArray, x: str, factors: list[str]
) -> list[str]:
    """Return the ``factors`` that affect the (row, ...) ``statistics``, given the predictor ``x``.

    Any other factor would only duplicate each series.
    """
    series_columns = factors.copy()
    for factor in factors:
        other_columns = [name for name in [x, *series_columns] if name != factor]
        context_index = compute_context_index(rows, other_columns)
        first_indices = np.unique(context_index, return_index=True)[1]
        if np.allclose(statistics, statistics[first_indices[context_index]]):
            series_columns.remove(factor)
    return series_columns


def _set_limits(panel: Axes, mixture: MixtureSpec, parameter: str) -> None:
    """Show the whole range of a bounded ``parameter``, and a positive one from 0."""
    if parameter in _DERIVED_BOUNDS:
        lower, upper = _DERIVED_BOUNDS[parameter]
    else:
        lower = mixture.role_specs[parameter].lower
        upper = mixture.role_specs[parameter].upper
    panel.set_ylim(
        bottom=lower if np.isfinite(lower) else None,
        top=1.02 * upper if np.isfinite(upper) else None,
    )


def plot_prior(
    model: bmb.Model,
    *,
    parameter: str | None = None,
    random_seed: RandomSeed = None,
    ax: Axes | None = None,
) -> Figure:
    """Draw what the priors imply for each component's direction, kappa and weight.

    The histograms pool the rows of `components`, which are for a typical group.

    Parameters
    ----------
    model : bambi.Model
    parameter : {"mu", "kappa", "skew", "weight"}, optional
        By default, a panel for each that the model estimates. ``"skew"`` requires
        ``shape="skewed"``.
    random_seed : int, optional
    ax : matplotlib.axes.Axes, optional
        Where to draw one ``parameter``.

    Returns
    -------
    matplotlib.figure.Figure
    """
    layout = CoefficientLayout(model)
    mixture = layout.mixture
    parameters = _select_parameters(layout, parameter, list(mixture.role_specs))
    figure, axes = axes_utils.create_axes(len(parameters), ax, _PANEL_ADVICE)
    coefficient_draws = sample_prior(layout, _PRIOR_DRAW_COUNT, random_seed)
    conditions = Conditions(layout, coefficient_draws, by=[], data=None, population=False)
    prior = conditions[:_MAX_PRIOR_CONDITION_COUNT].merge_by_name(mixture)

    for panel, name in zip(axes, parameters, strict=True):
        draws, edges = _build_histogram_inputs(prior, mixture, name)
        for k, (component, values) in enumerate(zip(mixture.names, draws, strict=False)):
            proportions = np.histogram(values, edges)[0] / values.size
            color = axes_utils.get_color(k, component)
            panel.stairs(proportions, edges, baseline=None, color=color, lw=1.5, label=component)
        panel.set(xlabel=name, ylabel="prior probability", xlim=edges[[0, -1]])
        panel.set_ylim(0, 1.1 * panel.get_ylim()[1])
        if name == "mu":
            axes_utils.format_angle_axis(panel.xaxis, mixture.circle)
        elif name == "kappa":
            panel.set_xscale("log")
    axes_utils.add_legend(axes)
    return figure


def _build_histogram_inputs(
    prior: ComponentParameters, mixture: MixtureSpec, parameter: str
) -> tuple[FloatArray, FloatArray]:
    """Return the (component name, ...) ``prior`` draws of ``parameter``, and the bins' edges."""
    if parameter == "weight":
        return np.exp(prior.log_weight), np.linspace(0, 1, _COARSE_BIN_COUNT + 1)
    directed = prior[: mixture.direction_count]
    if parameter == "mu":
        circle = mixture.circle
        edges = circle.start + np.linspace(0, circle.period, _FINE_BIN_COUNT + 1)
        return circle.wrap(directed.mu / circle.radians_per_unit), edges
    if parameter == "kappa":
        return directed.kappa.clip(*_KAPPA_RANGE), np.geomspace(*_KAPPA_RANGE, _FINE_BIN_COUNT + 1)
    draws = directed.further[parameter]
    role = mixture.role_specs[parameter]
    lower = role.lower if np.isfinite(role.lower) else draws.min()
    upper = role.upper if np.isfinite(role.upper) else draws.max()
    return draws, np.linspace(lower, upper, _COARSE_BIN_COUNT + 1)
