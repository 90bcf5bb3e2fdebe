"""The likelihood of single rows under many draws, in blocks of bounded memory."""

from collections.abc import Iterator

import numpy as np

from bambi_circmix._utils.csr import convert_to_csr_arrays
from bambi_circmix._utils.memory import iterate_blocks
from bambi_circmix._utils.simd import LANE_COUNT
from bambi_circmix._utils.typing import FloatArray, IntArray
from bambi_circmix.design.matrices import Design
from bambi_circmix.likelihood.across_draws import (
    LOG_DENSITY,
    RESPONSIBILITIES,
    PatternArrays,
    RowBlock,
    build_accumulator,
)
from bambi_circmix.likelihood.stacked import StackedDesign
from bambi_circmix.likelihood.tiles import compute_unit_vectors

# Some indices of rows or groups, and values whose last two axes are (those indices, draw).
type IndexedBlocks = Iterator[tuple[IntArray, FloatArray]]


class PointwiseLikelihood:
    """The mixture density of each row of ``design``, as if every row had a label of its own."""

    def __init__(self, design: Design) -> None:
        self._mixture = design.layout.mixture
        self._stacked = stacked = StackedDesign(design)
        self._radians = design.radians
        self._patterns = PatternArrays(
            matrix=convert_to_csr_arrays(stacked.matrix),
            offset=stacked.offset,
            label_log_mask=np.ascontiguousarray(stacked.label_log_mask),
            config=stacked.config,
        )

    def iterate_sums(
        self,
        coefficient_draws: FloatArray,
        output_kind: int,
        group_index: IntArray | None = None,
        multipliers: FloatArray | None = None,
    ) -> IndexedBlocks:
        """Yield group indices, and the (component name, group, draw) sums over their rows.

        Parameters
        ----------
        coefficient_draws : array
            The (coefficient, draw).
        output_kind : int
            `RESPONSIBILITIES`, `COMPONENT_LOG_DENSITIES`, or `LOG_DENSITY`, for which the first
            axis has length 1. Densities are per unit of the response.
        group_index : array of int, optional
            Each row's group. By default each row is a group.
        multipliers : array, optional
            Each row's factor in the sum; by default 1.
        """
        mixture = self._mixture
        pattern_index = self._stacked.pattern_index
        draw_count = coefficient_draws.shape[1]
        tiled_draws = _split_into_tiles(coefficient_draws)
        if multipliers is None:
            multipliers = np.ones(len(pattern_index))
        # Adjacent rows of a pattern share the work on its parameters, and adjacent equal angles
        # share their quadrature.
        sort_keys = [self._radians, pattern_index] if mixture.resolution else [pattern_index]
        if group_index is None:
            order = groups = np.lexsort(sort_keys)
            group_rank = np.arange(len(order))
        else:
            order = np.lexsort([*sort_keys, group_index])
            groups, group_rank = np.unique(group_index[order], return_inverse=True)
        component_index = mixture.name_index
        if output_kind == LOG_DENSITY:
            component_index = np.zeros_like(component_index)
        accumulate = build_accumulator(mixture.distribution_kernel)

        for block in iterate_blocks(len(groups), 4 * min(draw_count, 4096)):
            positions = slice(*np.searchsorted(group_rank, [block.start, block.stop]))
            row_indices = order[positions]
            output_index = group_rank[positions] - block.start
            angles = self._stacked.center_responses(self._radians, row_indices)
            values = np.column_stack([multipliers[row_indices], compute_unit_vectors(angles)])
            rows = RowBlock(values, pattern_index[row_indices], output_index)
            shape = component_index.max() + 1, output_index[-1] + 1
            totals = np.zeros((*shape, *tiled_draws.shape[1:]))
            accumulate(self._patterns, rows, tiled_draws, output_kind, component_index, totals)
            totals = totals.reshape(*shape, -1)[..., :draw_count]
            if output_kind != RESPONSIBILITIES:
                group_sizes = np.bincount(output_index, multipliers[row_indices])
                totals += np.log(mixture.circle.radians_per_unit) * group_sizes[:, None]
            yield groups[block], totals


def _split_into_tiles(coefficient_draws: FloatArray) -> FloatArray:
    """Reshape (coefficient, draw) to (coefficient, tile, lane), repeating the last draw."""
    coefficient_count, draw_count = coefficient_draws.shape
    padding = -draw_count % LANE_COUNT
    if padding:
        coefficient_draws = np.pad(coefficient_draws, ((0, 0), (0, padding)), "edge")
    shape = coefficient_count, (draw_count + padding) // LANE_COUNT, LANE_COUNT
    return np.require(coefficient_draws, float, ["C", "W"]).reshape(shape)
