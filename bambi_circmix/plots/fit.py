"""Plots of the data together with the fit."""

from collections.abc import Sequence
from typing import cast

import bambi as bmb
import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.projections.polar import PolarAxes

from bambi_circmix import _bambi
from bambi_circmix._utils.indices import select_stratified_indices
from bambi_circmix._utils.typing import FloatArray
from bambi_circmix.circle import Circle
from bambi_circmix.design.builder import build_design
from bambi_circmix.design.layout import CoefficientLayout
from bambi_circmix.design.matrices import Design
from bambi_circmix.design.rounding import infer_resolution
from bambi_circmix.plots import axes_utils
from bambi_circmix.plots.histogram import build_bins, compute_histogram_outline
from bambi_circmix.posterior.result import FitResult
from bambi_circmix.spec import MixtureSpec
from bambi_circmix.summaries.density import DensityCurves, compute_density_curves
from bambi_circmix.summaries.membership import compute_membership_table
from bambi_circmix.summaries.tables import By, compute_group_keys, convert_to_list

VIEWS = "compass", "clock", "math", "linear"
_MAX_LARGE_PANEL_COUNT = 9
_MAX_POINT_COUNT = 3000


def plot_fit(
    model: bmb.Model,
    idata: xr.DataTree,
    *,
    by: By = None,
    data: pd.DataFrame | None = None,
    relative: bool | None = None,
    view: str | None = None,
    bins: int | None = None,
    prob: float | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Draw the data's histogram with the fitted density, its band and its components.

    On polar axes the radius is the square root of the density, so that areas are probabilities.

    Parameters
    ----------
    model : bambi.Model
    idata : xarray.DataTree
        The result of ``model.fit()``.
    by : str or list of str, optional
        Columns whose every value gets a panel, such as a treatment or a grouping factor.
    data : pandas.DataFrame, optional
        The rows to draw instead, with their responses.
    relative : bool, optional
        Whether to measure angles from each row's target, the offset of the first mean. By default,
        if that varies and no other component has a separate mean parameter.
    view : {"compass", "clock", "math", "linear"}, optional
        A compass and a clock run clockwise from the top, labelled N, E, S, W or in the data's
        units; ``"math"`` runs counterclockwise from the right. By default ``"math"`` for radians,
        ``"clock"`` for other units, and ``"linear"`` if ``ax`` is not polar.
    bins : int, optional
        By default 24 for hours, and otherwise 36, or the nearest that suits rounded angles.
    prob : float, optional
        The mass of the band; by default ArviZ's ``rcParams["stats.ci_prob"]``.
    ax : matplotlib.axes.Axes, optional
        Where to draw a single panel.

    Returns
    -------
    matplotlib.figure.Figure
    """
    fit = FitResult.load_with_diagnostics(model, idata)
    design = build_design(fit.layout, data)
    if relative is None:
        relative = _has_varying_target(design)
    circle, angles = _compute_plotted_angles(design, relative)
    view = _resolve_view(view, circle.units, ax)
    is_polar = view != "linear"
    resolution = fit.layout.mixture.resolution or infer_resolution(angles, None, circle)
    if relative and np.ptp(design.first_mean_offset):  # the angles then lie on no common grid
        resolution = 0.0
    histogram_bins = build_bins(circle, bins, resolution, angles[0])
    by = convert_to_list(by) or None
    group_index, group_keys = compute_group_keys(design, data, by)
    figure, axes = axes_utils.create_axes(
        len(group_keys), ax, "Choose rows with data=, or another by=.", polar=is_polar
    )
    has_small_panels = len(axes) > _MAX_LARGE_PANEL_COUNT

    curves = compute_density_curves(fit, at=None, by=by, relative=relative, data=data, prob=prob)
    counts = design.counts
    max_height = 0.0
    for group, panel in enumerate(axes):
        in_group = group_index == group
        outline = compute_histogram_outline(histogram_bins, angles[in_group], counts[in_group])
        height = _draw_densities(panel, fit.layout.mixture, outline, curves, group)
        max_height = max(max_height, height)
        if by:
            title = axes_utils.format_title(group_keys, group)
            panel.set_title(title, size="small" if has_small_panels else "medium")
        if is_polar:
            polar_panel = cast(PolarAxes, panel)
            axes_utils.format_polar_axes(polar_panel, circle, view, is_small=has_small_panels)
        else:
            _format_response_axis(panel, fit.layout, circle, relative)
            panel.set_ylabel("density")
    # Many groups share no scale, as one with a narrow peak would flatten the others.
    for panel in axes:
        panel.set_ylim(0, None if has_small_panels else 1.04 * max_height)
    axes_utils.add_legend(axes)
    return figure


def _draw_densities(
    panel: Axes,
    mixture: MixtureSpec,
    outline: tuple[FloatArray, FloatArray],
    curves: DensityCurves,
    group: int,
) -> float:
    """Draw a histogram's ``outline`` and the ``curves`` of ``group``; return the largest height."""
    bar_angles, bar_heights = outline
    curve_angles = curves.angles
    mixture_heights = curves.mixture[:, group]
    component_heights = curves.components[0, group]
    if panel.name == "polar":
        bar_angles = mixture.circle.radians_per_unit * bar_angles
        curve_angles = mixture.circle.radians_per_unit * curve_angles
        # Square roots make areas proportional to probabilities.
        bar_heights = np.sqrt(bar_heights)
        mixture_heights = np.sqrt(mixture_heights)
        component_heights = np.sqrt(component_heights)

    mean, lower, upper = mixture_heights
    panel.fill_between(bar_angles, bar_heights, color="0.82", lw=0, label="data")
    panel.fill_between(
        curve_angles, lower, upper, color="#F2B134", alpha=0.55, lw=0, label="interval"
    )
    panel.plot(curve_angles, mean, color="black", lw=1.1, label="fit")
    if len(mixture.names) > 1:
        for k, name in enumerate(mixture.names):
            color = axes_utils.get_color(k, name)
            panel.plot(curve_angles, component_heights[k], "--", color=color, lw=1.3, label=name)
    return np.nanmax(np.concatenate([bar_heights, mean, upper]))


def _resolve_view(view: str | None, units: str, ax: Axes | None) -> str:
    """Validate ``view`` against ``ax``, or return the default for ``ax`` and ``units``."""
    is_cartesian = ax is not None and ax.name != "polar"
    if view is None:
        if is_cartesian:
            return "linear"
        return "math" if units == "radians" else "clock"
    if view not in VIEWS:
        raise ValueError(f"view={view!r} must be one of {list(VIEWS)}.")
    if ax is not None and is_cartesian != (view == "linear"):
        raise ValueError(f"view={view!r} needs an ax made with polar={is_cartesian}.")
    return view


def _has_varying_target(design: Design) -> bool:
    """Tell whether the model has a single mean parameter, whose offset differs between rows."""
    has_one_mean = len(design.layout.mixture.get_parameters("mu")) == 1
    return has_one_mean and bool(np.ptp(design.first_mean_offset))


def _compute_plotted_angles(design: Design, relative: bool) -> tuple[Circle, FloatArray]:
    """Return the circle to draw, and the (row) of responses on it; ``relative`` to the targets."""
    circle = design.layout.mixture.circle
    radians = design.radians
    if relative:
        circle = circle.signed
        radians = radians - design.first_mean_offset[design.pattern_index]
    return circle, circle.wrap(radians / circle.radians_per_unit)


def _format_response_axis(
    panel: Axes, layout: CoefficientLayout, circle: Circle, relative: bool
) -> None:
    """Show one period of ``circle`` on the x axis, under the response's name."""
    response = layout.model.response_term
    label = axes_utils.escape_text(_bambi.get_response_columns(response)[0] or response.name)
    if relative:
        label += ", from the target"
    panel.set_xlim(circle.start, circle.start + circle.period)
    panel.set_xlabel(label)
    axes_utils.format_angle_axis(panel.xaxis, circle)


def plot_membership(
    model: bmb.Model,
    idata: xr.DataTree,
    *,
    by: By = None,
    prob: float | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Draw each component's probability against the rows' angles, or its proportion in groups.

    Parameters
    ----------
    model : bambi.Model
    idata : xarray.DataTree
        The result of ``model.fit()``.
    by : str or list of str, optional
        Columns whose every value gets a stacked bar, sorted by the first component's proportion,
        which has an interval. Without it, up to 3,000 rows are drawn, or with ``per=`` its groups.
    prob : float, optional
        The mass of the intervals; by default ArviZ's ``rcParams["stats.ci_prob"]``.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.figure.Figure
    """
    fit = FitResult.load_with_diagnostics(model, idata)
    layout = fit.layout
    group_columns = convert_to_list(by) or layout.mixture.latent.columns
    if group_columns:
        table = compute_membership_table(fit, by=group_columns, data=None, prob=prob)
        figure, (panel,) = axes_utils.create_axes(1, ax)
        _draw_group_membership(panel, table, layout.mixture.names, group_columns)
    else:
        row_count = len(layout.observations.angles)
        row_indices = select_stratified_indices(row_count, _MAX_POINT_COUNT)
        data = model.data.iloc[row_indices] if len(row_indices) < row_count else None
        table = compute_membership_table(fit, by=None, data=data, prob=prob)
        figure, (panel,) = axes_utils.create_axes(1, ax)
        _draw_row_membership(panel, table, build_design(layout, subset=row_indices))
    panel.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=6, frameon=False)
    return figure


def _draw_group_membership(
    panel: Axes, table: pd.DataFrame, names: list[str], group_columns: Sequence[str]
) -> None:
    """Draw a stacked bar of the components ``names`` for each group in a `membership` ``table``."""
    first_column = f"p_{names[0]}"
    table = table.sort_values(first_column, ascending=False)
    x = np.arange(len(table), dtype=float)
    bottom = np.zeros(len(table))
    for k, name in enumerate(names):
        proportions = table[f"p_{name}"].to_numpy()
        color = axes_utils.get_color(k, name)
        panel.bar(x, proportions, width=0.85, bottom=bottom, color=color, alpha=0.6, label=name)
        bottom = bottom + proportions
    lower = table[f"{first_column}_lower"]
    upper = table[f"{first_column}_upper"]
    panel.vlines(x, lower, upper, color="black", lw=1)

    group_keys = table.index.to_frame().to_numpy(object)
    axes_utils.set_level_ticks(panel, [", ".join(map(str, key)) for key in group_keys])
    x_label = ", ".join(map(axes_utils.escape_text, group_columns))
    panel.set(xlabel=x_label, ylabel="proportion", ylim=(0, 1))


def _draw_row_membership(panel: Axes, table: pd.DataFrame, design: Design) -> None:
    """Draw a `membership` ``table`` against the angles of its rows, which are in ``design``."""
    relative = _has_varying_target(design)
    circle, angles = _compute_plotted_angles(design, relative)
    for k, name in enumerate(design.layout.mixture.names):
        color = axes_utils.get_color(k, name)
        lower, upper = table[[f"p_{name}_lower", f"p_{name}_upper"]].to_numpy().T
        panel.vlines(angles, lower, upper, color=color, alpha=0.12, lw=1)
        panel.plot(angles, table[f"p_{name}"].to_numpy(), ".", color=color, ms=4, label=name)
    _format_response_axis(panel, design.layout, circle, relative)
    panel.set(ylabel="probability of the component", ylim=(-0.03, 1.03))
