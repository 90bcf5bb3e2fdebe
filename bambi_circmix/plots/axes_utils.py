"""Panels, colors, labels and angular axes."""

import math
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.projections.polar import PolarAxes
from matplotlib.ticker import FuncFormatter, MultipleLocator

from bambi_circmix.circle import TWO_PI, Circle

MAX_PANEL_COUNT = 64
# Okabe and Ito's palette, which is distinguishable with color blindness.
COLORS = "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#882255", "#999933"
_UNIFORM_COLOR = "0.45"

_MAX_TICK_COUNT = 60
_MAX_FULL_SIZE_TICK_COUNT = 24
_MAX_HORIZONTAL_LABEL_WIDTH = 36  # characters, of all tick labels together
_LEGEND_WIDTH = 130  # characters
_LEGEND_HANDLE_WIDTH = 6  # characters
_MAX_LEGEND_COLUMN_COUNT = 6
_MAX_INSIDE_LEGEND_ENTRY_COUNT = 5


def create_axes(
    panel_count: int, ax: Axes | None, advice: str = "", *, polar: bool = False
) -> tuple[Figure, list[Axes]]:
    """Return a figure and its axes: the user's ``ax``, or else a new grid.

    ``advice`` ends the error message if ``panel_count`` is too large.
    """
    if ax is not None:
        if panel_count > 1:
            raise ValueError(f"ax= holds one panel, but this plot has {panel_count}. {advice}")
        return cast(Figure, ax.figure), [ax]
    if panel_count > MAX_PANEL_COUNT:
        raise ValueError(
            f"This plot would have {panel_count} panels; the limit is {MAX_PANEL_COUNT}. {advice}"
        )
    from matplotlib import pyplot

    column_count = panel_count if panel_count < 4 else math.ceil(math.sqrt(panel_count))
    row_count = math.ceil(panel_count / column_count)
    size = _compute_figure_size(row_count, column_count, polar)
    figure = pyplot.figure(figsize=size, layout="constrained")
    cast(ConstrainedLayoutEngine, figure.get_layout_engine()).set(wspace=0.06, h_pad=0.08)
    axes = [
        figure.add_subplot(row_count, column_count, i + 1, polar=polar) for i in range(panel_count)
    ]
    if not polar:
        for panel in axes:
            panel.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _compute_figure_size(row_count: int, column_count: int, polar: bool) -> tuple[float, float]:
    """Return the width and height of a grid of panels, in inches."""
    base_size = max(2.1, min(4.2, 11 / column_count))
    if polar:
        panel_width = base_size
        panel_height = base_size * 1.05
    else:
        panel_width = base_size * (1.4 if row_count * column_count == 1 else 1.1)
        panel_height = base_size * 0.85
    return panel_width * column_count, panel_height * row_count + 0.3


def add_legend(axes: list[Axes]) -> None:
    """Add one legend for all ``axes``: under a grid, or next to a single panel."""
    handles = {
        label: handle
        for ax in axes
        for handle, label in zip(*ax.get_legend_handles_labels(), strict=True)
    }
    if len(handles) < 2:
        return
    options: dict[str, Any] = {
        "handles": list(handles.values()),
        "labels": list(handles),
        "frameon": False,
        "fontsize": "small",
        "handlelength": 2,
        "columnspacing": 1.2,
    }
    if len(axes) > 1:
        entry_width = max(map(len, handles)) + _LEGEND_HANDLE_WIDTH
        column_count = max(1, min(_MAX_LEGEND_COLUMN_COUNT, _LEGEND_WIDTH // entry_width))
        axes[0].figure.legend(loc="outside lower center", ncols=column_count, **options)
    elif axes[0].name == "polar":
        axes[0].legend(loc="upper center", bbox_to_anchor=(0.5, -0.08), ncols=5, **options)
    elif len(handles) > _MAX_INSIDE_LEGEND_ENTRY_COUNT:
        axes[0].legend(loc="upper left", bbox_to_anchor=(1, 1), **options)
    else:
        axes[0].legend(**options)


def get_color(index: int, component_name: str = "") -> str:
    """Return the color of the component or series at ``index``. The uniform is always gray."""
    if component_name == "uniform":
        return _UNIFORM_COLOR
    return COLORS[index % len(COLORS)]


def escape_text(value: object) -> str:
    """Return a user's name or level in a form that Matplotlib does not parse as mathtext."""
    text = f"{value:.4g}" if isinstance(value, float) else str(value)
    return text.replace("$", r"\$")


def format_title(keys: pd.DataFrame, row: int) -> str:
    """Format one ``row`` of ``keys`` as "column = value" pairs."""
    return ", ".join(f"{escape_text(name)} = {escape_text(keys[name].iloc[row])}" for name in keys)


def set_level_ticks(ax: Axes, levels: Sequence[object] | pd.Index) -> None:
    """Label the x positions 0, 1, … with ``levels``, skipping some where they would overlap."""
    positions = np.arange(len(levels))[:: math.ceil(len(levels) / _MAX_TICK_COUNT)]
    labels = [escape_text(levels[i]) for i in positions]
    total_width = sum(map(len, labels)) + len(labels)
    rotation = 90 if total_width > _MAX_HORIZONTAL_LABEL_WIDTH else 0
    font_size = "xx-small" if len(labels) > _MAX_FULL_SIZE_TICK_COUNT else None
    ax.set_xticks(positions, labels, rotation=rotation, size=font_size)
    ax.set_xlim(-0.6, len(levels) - 0.4)


def format_angle(circle: Circle, angle: float) -> str:
    """Format ``angle`` with its unit, or in radians as a multiple of π/4 if it is one."""
    quarters = 4 * angle / math.pi
    if circle.units == "radians" and abs(quarters - round(quarters)) < 1e-9:
        return _format_pi_quarters(round(quarters))
    unit = {"degrees": "°", "hours": " h"}.get(circle.units, "")
    rounded = round(angle, 9) + 0.0  # adding 0.0 turns −0.0 into 0.0
    return f"{rounded:.5g}{unit}".replace("-", "−")


def _format_pi_quarters(quarters: int) -> str:
    """Format ``quarters`` × π/4 as a reduced fraction."""
    if quarters == 0:
        return "0"
    divisor = math.gcd(quarters, 4)
    numerator = abs(quarters) // divisor
    denominator = 4 // divisor
    text = "π" if numerator == 1 else f"{numerator}π"
    if denominator > 1:
        text += f"/{denominator}"
    return f"−{text}" if quarters < 0 else text


def format_angle_axis(axis: Axis, circle: Circle, span: float | None = None) -> None:
    """Label a linear ``axis`` of one period, or of directions unwrapped over a range ``span``."""
    if span is None:
        axis.set_major_locator(MultipleLocator(circle.period / 4))
    elif span > circle.period / 2:
        quarters_per_tick = math.ceil(span / circle.period / 2)
        axis.set_major_locator(MultipleLocator(circle.period / 4 * quarters_per_tick))

    def format_tick(angle: float, _position: int | None) -> str:
        if span is not None:
            # The shift labels a tick at the branch cut with the start of the range.
            angle = float(circle.wrap(angle + 1e-11) - 1e-11)
        return format_angle(circle, angle)

    axis.set_major_formatter(FuncFormatter(format_tick))


def format_polar_axes(ax: PolarAxes, circle: Circle, view: str, *, is_small: bool) -> None:
    """Orient ``ax`` for a ``view`` of `plot_fit`, and label its angles (inside if ``is_small``)."""
    if view != "math":
        ax.set_theta_zero_location("N")
        ax.set_theta_direction(-1)
    tick_radians = np.arange(4) * TWO_PI / 4
    if view == "compass":
        labels = list("NESW")
    else:
        tick_angles = circle.wrap(tick_radians / circle.radians_per_unit)
        labels = [format_angle(circle, angle) for angle in tick_angles]
    ax.set_xticks(tick_radians, labels)
    if is_small:
        ax.tick_params(pad=-14, labelsize="x-small", labelcolor="0.4")
    ax.set_yticks([])
    ax.grid(color="0.88")
    ax.set_axisbelow(True)
    ax.spines["polar"].set_color("0.7")
