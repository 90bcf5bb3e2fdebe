"""Infer the step to which angles were rounded, and round simulated angles in the same way."""

from typing import NamedTuple

import numpy as np

from bambi_circmix._utils.indices import select_stratified_indices
from bambi_circmix._utils.typing import FloatArray, IntArray
from bambi_circmix.circle import TWO_PI, Circle, format_sample_values
from bambi_circmix.spec import MixtureSpec


class _Tolerance(NamedTuple):
    """How far values may be from a grid, and the factor on the score of a grid that needs it."""

    width: float  # as a fraction of the step
    score_factor: float


MAX_KAPPA_BIAS = 0.02

_MAX_ANGLE_COUNT = 5000
_MIN_ANGLE_COUNT = 10
_MIN_RESULTANT = 0.8  # of angles modulo their step; 22.5° typed as 23° still has 0.99
_MIN_SINGLE_GRID_RESULTANT = 0.97
_MAX_OUTLIER_FRACTION = 0.05  # of observations on no grid
_MAX_SUBDIVISION_FRACTION = 0.01  # of observations that lie on a finer grid only
_SUBDIVISION_COUNT = 6  # of a step; it covers halves and thirds
_MAX_GRID_COUNT = 6  # grids with one step and different offsets, such as sites' declinations
_MIN_LOG_EVIDENCE = 15.0
_MAX_DISTINCT_FRACTION = 0.75  # of observations, if their values count as repeated
_MAX_VALUES_PER_POINT = 1.25
_MIN_PEAK_RATIO = 1.5  # of the largest grid's frequency to the smallest's
# The error of a few decimals, and that of 22.5° typed as 23°. The factor makes an exact grid score
# higher than a slightly coarser inexact one.
_DECIMAL_TOLERANCE = _Tolerance(width=0.004, score_factor=1.0)
_INTEGER_TOLERANCE = _Tolerance(width=0.05, score_factor=0.8)
_DIVISION_COUNTS = np.r_[4:73, 90, 96, 100, 120, 128, 144, 180, 240, 256, 288, 360, 720, 1440]
_DECIMAL_STEPS = np.outer([1, 2, 2.5, 5], 10.0 ** np.arange(-6, 6)).ravel()


def infer_resolution(angles: FloatArray, counts: FloatArray | None, circle: Circle) -> float:
    """Return the step to which ``angles`` were rounded, or 0 if they were not.

    The result belongs to the sparsest lattice that holds nearly all the observations. ``counts``
    is the number of observations of each angle, or None for one each.
    """
    values, value_index = np.unique(angles.round(9), return_inverse=True)
    frequencies = np.bincount(value_index, counts).astype(float)
    values = values[frequencies > 0]
    frequencies = frequencies[frequencies > 0]
    if frequencies.sum() < _MIN_ANGLE_COUNT or len(values) < 2:
        return 0.0
    if len(values) > _MAX_ANGLE_COUNT:
        kept_indices = select_stratified_indices(len(values), _MAX_ANGLE_COUNT)
        values = values[kept_indices]
        frequencies = frequencies[kept_indices]

    has_ties = len(values) < _MAX_DISTINCT_FRACTION * frequencies.sum()
    dividing_steps = circle.period / _DIVISION_COUNTS
    best_step = 0.0
    best_score = 0.0
    for step in _list_candidate_steps(values, dividing_steps, circle.period):
        if step <= best_score:  # no score exceeds its step
            break
        # Shifted grids are distinguished from one finer grid only by their repeated values.
        allows_shifts = has_ties and circle.period / 72 <= step <= circle.period / 8
        if (
            not allows_shifts
            and abs(compute_grid_phase(values, step, frequencies)) < _MIN_RESULTANT
        ):
            continue
        tolerances = [_DECIMAL_TOLERANCE]
        if step in dividing_steps:
            tolerances.append(_INTEGER_TOLERANCE)
        for tolerance in tolerances:
            grid_count = _count_grids(values / step, frequencies, tolerance.width)
            if grid_count == 0 or (grid_count > 1 and not allows_shifts):
                continue
            score = tolerance.score_factor * step
            if grid_count > 1:
                # Shifted grids must be over twice as sparse as a single one to be preferred.
                score /= 2 * grid_count**1.01
            if score > best_score * (1 + 1e-6):
                best_step = float(step)
                best_score = score
    return best_step


def _list_candidate_steps(
    values: FloatArray, dividing_steps: FloatArray, period: float
) -> FloatArray:
    """List the steps to test for the sorted distinct ``values``, in decreasing order."""
    steps = np.r_[dividing_steps, _DECIMAL_STEPS]
    if len(values) > 4:
        # The typical difference finds any other step, such as weeks among days of the year.
        typical_difference = np.quantile(np.diff(values), 0.25, method="lower").round(9)
        steps = np.append(steps, typical_difference)
    steps = np.unique(steps)
    return steps[(period / 1e5 <= steps) & (steps <= period / 4)][::-1]


def _count_grids(positions: FloatArray, frequencies: FloatArray, tolerance: float) -> int:
    """Return how many shifted unit grids hold nearly all observations, or 0 if a few do not.

    Parameters
    ----------
    positions : array
        The (value) of distinct angles, in steps.
    frequencies : array
        The (value) of numbers of observations.
    tolerance : float
        The width of a grid point, in steps.
    """
    grid_index = _cluster_phases(positions % 1, tolerance)
    grid_sizes = np.bincount(grid_index, frequencies)
    total = frequencies.sum()
    order = np.argsort(-grid_sizes, kind="stable")
    outlier_counts = total - grid_sizes[order].cumsum()
    grid_count = 1 + int(np.argmax(outlier_counts <= max(1, _MAX_OUTLIER_FRACTION * total)))
    if grid_count > _MAX_GRID_COUNT:
        return 0
    # An angle that was not rounded is on a grid with probability tolerance × grid_count.
    log_evidence = -(total - 2 * grid_count) * np.log(tolerance * grid_count)
    if log_evidence < _MIN_LOG_EVIDENCE:
        return 0

    grids = order[:grid_count]
    phases = []
    for grid in grids:
        phase = _fit_grid_phase(positions[grid_index == grid], grid_count, tolerance)
        if phase is None:
            return 0
        phases.append(phase)

    # Values that subdivide the step belong to a finer grid, and are not outliers.
    is_outlier = ~np.isin(grid_index, grids)
    fine_positions = _SUBDIVISION_COUNT * (positions - phases[0])[is_outlier]
    fine_errors = np.abs(fine_positions - np.round(fine_positions))
    is_on_fine_grid = fine_errors < _SUBDIVISION_COUNT * tolerance
    if frequencies[is_outlier][is_on_fine_grid].sum() > _MAX_SUBDIVISION_FRACTION * total:
        return 0
    # Evenly spaced narrow components on a fine grid occupy consecutive offsets of a coarse one,
    # the outer ones less often.
    is_peaked = grid_sizes[grids[0]] > _MIN_PEAK_RATIO * grid_sizes[grids[-1]]
    if grid_count > 2 and is_peaked and _has_consecutive_phases(phases):
        return 0
    return grid_count


def _fit_grid_phase(positions: FloatArray, grid_count: int, tolerance: float) -> float | None:
    """Return the offset of the unit grid of ``positions``, or None if they do not look rounded.

    The grid is one of ``grid_count``, and its points have the width ``tolerance``.
    """
    phase = np.angle(np.exp(1j * TWO_PI * positions).sum()) / TWO_PI
    points = np.round(positions - phase)
    distinct_points = np.unique(points)
    # A grid point is recorded as one value; several values near it are a narrow component.
    if len(positions) > _MAX_VALUES_PER_POINT * len(distinct_points):
        return None
    if len(distinct_points) < min(1 + grid_count, 3):
        return None
    if np.ptp(positions - phase - points) > tolerance:
        return None
    # Rounding fills neighboring points, which narrow components far apart do not.
    if grid_count > 1 and np.mean(np.diff(distinct_points) == 1) < 0.5:
        return None
    return phase


def _has_consecutive_phases(phases: list[float]) -> bool:
    """Tell whether three of the ``phases`` are consecutive points of a grid that divides 1."""
    sorted_phases = np.sort(phases)
    differences = np.diff(sorted_phases, append=sorted_phases[0] + 1)
    equals_previous = np.isclose(differences, np.roll(differences, 1), rtol=0.01)
    divides_step = np.isclose(1 / differences, np.round(1 / differences), atol=0.01)
    return bool((equals_previous & divides_step).any())


def _cluster_phases(phases: FloatArray, tolerance: float) -> IntArray:
    """Return each phase's cluster; clusters in [0, 1) are over half the ``tolerance`` apart."""
    order = np.argsort(phases)
    differences = np.diff(phases[order], append=phases[order[0]] + 1)
    is_last = differences > tolerance / 2  # of its cluster
    cluster_count = max(int(is_last.sum()), 1)
    previous_cluster_counts = is_last.cumsum() - is_last
    cluster_index = np.empty(len(phases), np.int64)
    cluster_index[order] = previous_cluster_counts % cluster_count  # a cluster may wrap around
    return cluster_index


def compute_kappa_threshold(
    step: float, mixture: MixtureSpec, relative_bias: FloatArray | float = MAX_KAPPA_BIAS
) -> float:
    """Return the kappa above which ignoring the rounding ``step`` exceeds ``relative_bias``."""
    radians = step * mixture.circle.radians_per_unit
    return mixture.distribution.compute_kappa_threshold(radians, relative_bias)


def compute_grid_phase(
    angles: FloatArray, step: float, weights: FloatArray | None = None
) -> complex:
    """Return the mean vector of ``angles`` modulo ``step``; its length is 1 on one grid."""
    return np.average(np.exp(1j * TWO_PI * angles / step), weights=weights)


def validate_resolution(angles: FloatArray, name: str, mixture: MixtureSpec) -> None:
    """Raise ValueError unless ``angles`` are in steps of the user's ``mixture.resolution``."""
    step = mixture.resolution
    if not step or abs(compute_grid_phase(angles, step)) >= _MIN_RESULTANT:
        return
    if not np.isclose(infer_resolution(angles, None, mixture.circle), step, rtol=1e-3):
        raise ValueError(
            f"resolution={step:g}, but '{name}' is not in steps of that size: "
            f"{format_sample_values(np.unique(angles))}. Give the step in the response's units "
            f"({mixture.circle.period / 16:.4g} for 16 compass points), and the angles as they "
            "were recorded, with any target as an offset()."
        )


def round_to_grid(drawn: FloatArray, observed: FloatArray, mixture: MixtureSpec) -> FloatArray:
    """Round ``drawn`` angles to the grid of the ``observed`` ones, which broadcast against them."""
    circle = mixture.circle
    step = mixture.resolution
    if not step:
        return circle.wrap(drawn)
    phase = compute_grid_phase(observed, step)
    is_single_grid = abs(phase) > _MIN_SINGLE_GRID_RESULTANT
    # With shifted grids, each row keeps the grid of its observation.
    origin = np.round(np.angle(phase) / TWO_PI, 1) * step if is_single_grid else observed
    return circle.wrap(origin + step * np.round((circle.wrap(drawn) - origin) / step))
