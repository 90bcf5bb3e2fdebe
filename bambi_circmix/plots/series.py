"""Draw one parameter's means and intervals against a predictor.

A *series* is one combination of the other predictors. The statistics are `SUMMARY_COLUMNS`.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from bambi_circmix._utils.indices import factorize_columns
from bambi_circmix._utils.typing import FloatArray, IntArray
from bambi_circmix.circle import Circle
from bambi_circmix.plots import axes_utils

_LINE_STYLES = "-", "--", "-.", ":"
_MARKERS = "os^vD*"
_SINGLE_SERIES_COLOR = "0.2"
_MAX_DARK_BAND_COUNT = 6
_MAX_LARGE_MARKER_LEVEL_COUNT = 19
_DODGE_WIDTH = 0.5  # over which the markers of one level are spread


class _Style(NamedTuple):
    """How one component of one series is drawn."""

    color: str
    variant: int  # selects the line style or the marker


def draw_series(
    panel: Axes,
    rows: pd.DataFrame,
    statistics: FloatArray,
    names: list[str],
    circle: Circle | None,
    *,
    is_numeric: bool,
) -> None:
    """Draw every component of every series.

    Parameters
    ----------
    panel : Axes
    rows : DataFrame
        The predictor on the x axis, followed by the columns that define the series.
    statistics : FloatArray
        (row, component, statistic).
    names : list of str
        The components' names.
    circle : Circle or None
        The circle of the values, if they are directions.
    is_numeric : bool
        Whether to draw lines with bands, rather than markers with error bars.
    """
    x = rows.iloc[:, 0]
    keys = rows.iloc[:, 1:]
    series_index = factorize_columns([keys[name] for name in keys], len(rows))
    series_count = int(series_index.max()) + 1
    level_index, levels = pd.factorize(x)
    band_alpha = 0.2 if series_count * len(names) <= _MAX_DARK_BAND_COUNT else 0.06
    marker_size = 5 if len(levels) <= _MAX_LARGE_MARKER_LEVEL_COUNT else 3

    for k, name in enumerate(names):
        values = statistics[:, k]
        if circle is not None:
            values = _unwrap_statistics(values, series_index, circle, is_numeric=is_numeric)
        for series in range(series_count):
            row_indices = np.flatnonzero(series_index == series)
            mean, lower, upper = values[row_indices].T
            color, variant = _select_style(names, k, series, series_count)
            label_parts = []
            if len(names) > 1:
                label_parts.append(f"component {name}")
            if series_count > 1:
                label_parts.append(axes_utils.format_title(keys, row_indices[0]))
            label = ", ".join(label_parts)

            if is_numeric:
                positions = x.iloc[row_indices]
                line_style = _LINE_STYLES[variant % len(_LINE_STYLES)]
                panel.fill_between(positions, lower, upper, alpha=band_alpha, lw=0, color=color)
                panel.plot(positions, mean, ls=line_style, color=color, label=label)
            else:
                fraction = (k * series_count + series + 0.5) / series_count / len(names)
                positions = level_index[row_indices] + _DODGE_WIDTH * (fraction - 0.5)
                marker = _MARKERS[variant % len(_MARKERS)]
                panel.vlines(positions, lower, upper, color=color)
                panel.plot(positions, mean, marker, ms=marker_size, color=color, label=label)
    if not is_numeric:
        axes_utils.set_level_ticks(panel, levels)


def _select_style(names: list[str], component: int, series: int, series_count: int) -> _Style:
    """Return the style of one ``component`` among ``names``, in one ``series``.

    Color distinguishes the components, or the series if there is one component. The variant
    distinguishes series that have the same color.
    """
    if len(names) > 1:
        return _Style(axes_utils.get_color(component, names[component]), series)
    if series_count > 1:
        return _Style(axes_utils.get_color(series), series // len(axes_utils.COLORS))
    return _Style(_SINGLE_SERIES_COLOR, 0)


def _unwrap_statistics(
    statistics: FloatArray, series_index: IntArray, circle: Circle, *, is_numeric: bool
) -> FloatArray:
    """Shift (row, statistic) directions by periods, so that lines and intervals are continuous."""
    mean = circle.unwrap_around_mean(statistics[:, 0])
    if is_numeric:
        for series in range(series_index.max() + 1):
            in_series = series_index == series
            line = np.unwrap(mean[in_series], period=circle.period)
            middle = len(line) // 2
            mean[in_series] = line - line[middle] + mean[in_series][middle]
    # The tolerance keeps a length of 0, with rounding error, from wrapping to a period.
    lower_length = (statistics[:, 0] - statistics[:, 1] + 1e-9) % circle.period
    upper_length = (statistics[:, 2] - statistics[:, 0] + 1e-9) % circle.period
    return np.column_stack([mean, mean - lower_length, mean + upper_length])
