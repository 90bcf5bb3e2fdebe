"""Means and equal-tailed intervals of many sets of draws."""

import numpy as np
from arviz_base import rcParams

from bambi_circmix._utils import jit
from bambi_circmix._utils.typing import FloatArray

_MAX_PIVOT_SAMPLE_SIZE = 24
_VALUES_PER_PIVOT_SAMPLE = 16
_PIVOT_MARGIN = 2  # in ranks of the sample
_MIN_SAMPLE_SIZE_FOR_MARGIN = 7


def compute_eti_quantiles(prob: float | None) -> list[float]:
    """Return the quantiles that bound the equal-tailed interval of mass ``prob``."""
    if prob is None:
        prob = rcParams["stats.ci_prob"]
    if not 0 < prob < 1:
        raise ValueError(f"prob={prob!r} must lie between 0 and 1.")
    return [(1 - prob) / 2, (1 + prob) / 2]


def summarize_draws(draws: FloatArray, prob: float | None) -> FloatArray:
    """Reduce (..., draw) to (statistic, ...): the mean, the lower bound and the upper bound."""
    draw_count = draws.shape[-1]
    statistics = np.empty((3, *draws.shape[:-1]))
    statistics[0] = draws.mean(axis=-1, dtype=float)
    tail_rank = compute_eti_quantiles(prob)[0] * (draw_count - 1)
    _write_bounds(
        np.require(draws, float, ["C", "W"]).reshape(-1, draw_count),
        tail_rank,
        np.empty(draw_count),
        np.empty(_MAX_PIVOT_SAMPLE_SIZE),
        statistics.reshape(3, -1),
    )

    mean, lower, upper = statistics
    # The sum of equal draws has rounding error.
    is_constant = (lower == upper) & np.isclose(mean, lower, rtol=1e-12, atol=0)
    statistics[0] = np.where(is_constant, lower, mean)
    # A single draw is a posterior mode, which has no interval. Adding 0.0 turns −0.0 into 0.0.
    has_no_interval = np.isnan(mean) | (draw_count == 1)
    statistics[1:] = np.where(has_no_interval, np.nan, statistics[1:] + 0.0)
    return statistics


@jit.compile_without_nrt
def _write_bounds(
    draws: FloatArray,
    tail_rank: float,
    buffer: FloatArray,
    pivot_sample: FloatArray,
    statistics: FloatArray,
) -> None:
    """Write what ``np.quantile`` would give at ``tail_rank`` from each end, without sorting.

    ``draws`` is (set, draw), and the bounds go to rows 1 and 2 of the (statistic, set)
    ``statistics``. ``buffer``, which is (draw), and ``pivot_sample`` are scratch arrays.
    """
    fraction = tail_rank % 1
    for i in range(len(draws)):
        # The upper bound is the lower bound of the negated draws, negated.
        for statistic, sign in ((1, 1.0), (2, -1.0)):
            bound, next_value = _select_ranks(draws[i], sign, int(tail_rank), buffer, pivot_sample)
            if fraction:
                bound = bound + (next_value - bound) * fraction
            statistics[statistic, i] = sign * bound


@jit.compile_inlined
def _select_ranks(
    values: FloatArray, sign: float, rank: int, buffer: FloatArray, pivot_sample: FloatArray
) -> tuple[float, float]:
    """Return the order statistics ``rank`` and ``rank + 1`` of ``sign × values``.

    This is quickselect with branchless inner loops. Each pass copies the remaining candidates to
    the start of ``buffer``.
    """
    candidates = values
    size = len(values)
    next_value = np.inf  # the smallest value known to be above all candidates
    while True:
        pivot = _select_pivot(candidates, size, sign, rank, pivot_sample)
        below_count = 0
        above_count = 0
        for i in range(size):
            below_count += sign * candidates[i] < pivot
            above_count += sign * candidates[i] > pivot
        first_rank_above = size - above_count

        if below_count <= rank < first_rank_above:
            if rank + 1 < first_rank_above:
                return pivot, pivot
            for i in range(size):
                value = sign * candidates[i]
                next_value = min(next_value, value if value > pivot else np.inf)
            return pivot, next_value

        side = 1.0 if rank < below_count else -1.0
        kept_count = np.uint64(0)
        for i in range(size):
            value = sign * candidates[i]
            buffer[kept_count] = value
            kept_count += np.uint64(side * value < side * pivot)
        if rank < below_count:
            next_value = pivot
            size = below_count
        else:
            rank -= first_rank_above
            size = above_count
        candidates = buffer
        sign = 1.0  # the buffer holds signed values


@jit.compile_inlined
def _select_pivot(
    values: FloatArray, size: int, sign: float, rank: int, sample: FloatArray
) -> float:
    """Return one of ``sign × values[:size]`` near ``rank``, using the scratch array ``sample``."""
    sample_size = min(len(sample), 1 + size // _VALUES_PER_PIVOT_SAMPLE)
    for i in range(sample_size):  # insertion sort of evenly spaced values
        value = sign * values[i * size // sample_size]
        j = i
        while j and sample[j - 1] > value:
            sample[j] = sample[j - 1]
            j -= 1
        sample[j] = value

    index = rank * sample_size // size
    if sample_size >= _MIN_SAMPLE_SIZE_FOR_MARGIN:
        # A pivot just beyond the rank, toward the median, discards the most values.
        index += _PIVOT_MARGIN if 2 * rank < size else -_PIVOT_MARGIN
    return sample[min(max(index, 0), sample_size - 1)]
