"""Lay rows out for the kernels.

The rows of a covariate pattern share their parameters, so links and Bessel functions are computed
once for each pattern. A *tile* holds `LANE_COUNT` patterns side by side, each with its rows below
one another. Every operation then runs across a tile, whether patterns hold one row or thousands.
"""

from typing import NamedTuple

import numpy as np

from bambi_circmix._utils.simd import LANE_COUNT
from bambi_circmix._utils.typing import BoolArray, FloatArray, IntArray

_MAX_DEPTHS = 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128  # (MAX_K + 1) ** 128 is still finite
_PATTERN_COST = 15  # the number of rows that cost as much as one pattern's links and predictors


class Tiles(NamedTuple):
    """Observations in the kernels' layout."""

    # (depth, column, lane). The columns are the count, which is 0 for padding, and then the cosine
    # and the sine of each centered response.
    rows: FloatArray
    indptr: IntArray  # (tile + 1): tile t has the depths from indptr[t] to indptr[t + 1]
    is_merged: BoolArray  # (depth): whether any lane's count exceeds 1
    label_log_mask: FloatArray  # (tile, component, lane), or empty
    lane_units: IntArray  # (tile × lane): the unit that a lane's rows share; empty if there is none


class PackedRows(NamedTuple):
    """Tiles, and the covariate pattern in each of their lanes."""

    tiles: Tiles
    lane_patterns: IntArray  # (tile × lane)


def pack_tiles(angles: FloatArray, counts: FloatArray, pattern_index: IntArray) -> PackedRows:
    """Pack the (offset, row) ``angles``, with the equal rows of a pattern merged into a count."""
    order = np.lexsort((*angles, pattern_index))
    differs = (np.diff(pattern_index[order]) != 0) | np.diff(angles[:, order]).any(axis=0)
    is_first = np.r_[True, differs]
    distinct = order[is_first]
    merged_counts = np.bincount(np.cumsum(is_first) - 1, counts[order])
    values = np.column_stack([merged_counts, compute_unit_vectors(angles[:, distinct])])
    return _assign_lanes(values, pattern_index[distinct])


def pack_sufficient_statistics(
    angles: FloatArray, counts: FloatArray, pattern_index: IntArray
) -> PackedRows:
    """Pack one row for each pattern: its total count and its mean unit vectors."""
    totals = np.bincount(pattern_index, counts)
    means = [
        np.bincount(pattern_index, counts * column) / np.maximum(totals, 1)
        for column in compute_unit_vectors(angles).T
    ]
    return _assign_lanes(np.column_stack([totals, *means]), np.arange(len(totals)))


def pack_one_row_per_lane(
    angles: FloatArray, counts: FloatArray, pattern_index: IntArray
) -> PackedRows:
    """Give each row a lane of its own, in order."""
    values = np.column_stack([counts, compute_unit_vectors(angles)])
    tile_count = -(-len(counts) // LANE_COUNT)
    return _fill_tiles(values, pattern_index, np.arange(len(counts)), 0, np.arange(tile_count + 1))


def compute_unit_vectors(angles: FloatArray) -> FloatArray:
    """Return the (row, 2 × offset) of cosines and sines of the (offset, row) ``angles``."""
    return np.column_stack([function(x) for x in angles for function in (np.cos, np.sin)])


def gather_lanes[T: np.ndarray](values: T, lane_patterns: IntArray) -> T:
    """Rearrange (predictor, pattern) ``values`` as (tile, predictor, lane)."""
    gathered = values[:, lane_patterns.reshape(-1, LANE_COUNT)]
    return np.ascontiguousarray(gathered.transpose(1, 0, 2))  # type: ignore[return-value]


def _assign_lanes(values: FloatArray, pattern_index: IntArray) -> PackedRows:
    """Split long patterns over several lanes, and put lanes of similar length in one tile."""
    sizes = np.bincount(pattern_index)
    candidates = (-(-sizes // depth) for depth in _MAX_DEPTHS)
    lane_counts = min(candidates, key=lambda candidate: _estimate_cost(sizes, candidate))
    rank_in_pattern = np.arange(len(pattern_index)) - (np.cumsum(sizes) - sizes)[pattern_index]
    depth, lane_index = np.divmod(rank_in_pattern, lane_counts[pattern_index])
    lane_index += (np.cumsum(lane_counts) - lane_counts)[pattern_index]
    lengths = np.bincount(lane_index)
    longest_first = np.argsort(-lengths, kind="stable")
    indptr = np.r_[0, np.cumsum(lengths[longest_first][::LANE_COUNT])]
    return _fill_tiles(values, pattern_index, np.argsort(longest_first)[lane_index], depth, indptr)


def _estimate_cost(sizes: IntArray, lane_counts: IntArray) -> int:
    """Return the kernel's work, in rows, if each pattern is split over its ``lane_counts``."""
    lengths = np.sort(np.repeat(-(-sizes // lane_counts), lane_counts))[::-1]
    return (lengths[::LANE_COUNT] + _PATTERN_COST).sum()


def _fill_tiles(
    values: FloatArray,
    pattern_index: IntArray,
    lane_index: IntArray,
    depth: IntArray | int,
    indptr: IntArray,
) -> PackedRows:
    """Put each row of ``values`` at its ``depth`` in its lane."""
    rows = np.zeros((indptr[-1], values.shape[1], LANE_COUNT))
    rows[:, 1::2] = 1  # padding has a direction too, so that its density is finite
    rows[indptr[lane_index // LANE_COUNT] + depth, :, lane_index % LANE_COUNT] = values
    lane_patterns = np.full((len(indptr) - 1) * LANE_COUNT, pattern_index[0])
    lane_patterns[lane_index] = pattern_index
    tiles = Tiles(
        rows=rows,
        indptr=indptr,
        is_merged=(rows[:, 0] > 1).any(axis=1),
        label_log_mask=np.zeros((0, 0, LANE_COUNT)),
        lane_units=np.zeros(0, np.int64),
    )
    return PackedRows(tiles, lane_patterns)
