"""Histograms of angles, with bins that are aligned to the grid of rounded angles."""

from typing import NamedTuple

import numpy as np

from bambi_circmix._utils.typing import FloatArray
from bambi_circmix.circle import Circle

_DEFAULT_BIN_COUNT = 36
_DEFAULT_HOUR_BIN_COUNT = 24
_MIN_ALIGNED_BIN_COUNT = 8  # unless the grid itself is coarser
_MAX_BIN_COUNT = 3600
_EDGE_TOLERANCE = 1e-4  # in bins
_POINTS_PER_BIN = 5  # so that a bar ends in an arc on polar axes


class Bins(NamedTuple):
    """Equal bins that cover one period, in the response's units."""

    circle: Circle
    start: float  # at or just below ``circle.start``
    bin_count: int

    @property
    def width(self) -> float:
        """The width of one bin."""
        return self.circle.period / self.bin_count


def build_bins(circle: Circle, bin_count: int | None, resolution: float, grid_angle: float) -> Bins:
    """Return ``bin_count`` bins, or a default number, for angles rounded to ``resolution``.

    ``grid_angle`` is any one of those angles. ``resolution`` is 0 if they are exact.
    """
    if bin_count is None:
        bin_count = _select_bin_count(circle, resolution)
    if not isinstance(bin_count, int | np.integer) or not 1 <= bin_count <= _MAX_BIN_COUNT:
        raise ValueError(f"bins={bin_count!r} must be an integer from 1 to {_MAX_BIN_COUNT:,}.")
    start = circle.start
    if resolution:
        steps_per_bin = circle.period / bin_count / resolution
        if abs(steps_per_bin - round(steps_per_bin)) < 1e-6:
            # Put the edges halfway between the points of the grid.
            start += (grid_angle - resolution / 2 - start) % resolution - resolution
    return Bins(circle, start, bin_count)


def _select_bin_count(circle: Circle, resolution: float) -> int:
    """Return the default count, or the nearest at which a bin is a multiple of ``resolution``."""
    default = _DEFAULT_HOUR_BIN_COUNT if circle.units == "hours" else _DEFAULT_BIN_COUNT
    if not resolution:
        return default
    step_count = round(circle.period / resolution)
    candidates = range(min(_MIN_ALIGNED_BIN_COUNT, step_count), min(step_count, 2 * default) + 1)
    divisors = [count for count in candidates if count > 3 and step_count % count == 0]
    return min(divisors, key=lambda count: abs(count - default), default=default)


def compute_histogram_outline(
    bins: Bins, angles: FloatArray, counts: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the (point) of angles and of densities that outline the histogram's bars.

    ``angles`` and their observation ``counts`` are (row).
    """
    # Rounded angles often lie on an edge. Each adjacent bin gets half, despite rounding error.
    positions = (angles - bins.start) / bins.width
    half_positions = positions[:, None] + [-_EDGE_TOLERANCE, _EDGE_TOLERANCE]
    bin_index = np.floor(half_positions).astype(int) % bins.bin_count
    bin_totals = np.bincount(bin_index.ravel(), counts.repeat(2), bins.bin_count)
    densities = bin_totals / max(bin_totals.sum(), 1) / bins.width

    bar_count = bins.bin_count
    if bins.start < bins.circle.start:  # a bin across the branch cut appears at both ends
        bar_count += 1
    bars = np.arange(bar_count)
    outline_positions = np.linspace(bars, bars + 1, _POINTS_PER_BIN).T.ravel()
    outline_densities = densities[bars % bins.bin_count].repeat(_POINTS_PER_BIN)
    return bins.start + bins.width * outline_positions, outline_densities
