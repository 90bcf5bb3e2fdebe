"""The kernel of the results, whose lanes are draws: responsibilities and log densities of rows."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from bambi_circmix._utils import jit, simd
from bambi_circmix._utils.csr import CSRArrays
from bambi_circmix._utils.simd import LaneArray
from bambi_circmix._utils.simd_math import log
from bambi_circmix._utils.typing import FloatArray, IntArray
from bambi_circmix.distributions.compiled import (
    LOG_CONSTANT,
    LOG_JOINT,
    LOG_WEIGHT,
    MAX_K,
    MAX_ROLE_COUNT,
    DistributionKernel,
    allocate_workspace,
)
from bambi_circmix.likelihood import steps
from bambi_circmix.likelihood.kernel import name_variant
from bambi_circmix.likelihood.steps import KernelConfig

# The kinds of output.
RESPONSIBILITIES, LOG_DENSITY, COMPONENT_LOG_DENSITIES = range(3)

_allocate_predictors = simd.build_stack_allocator(1, (MAX_ROLE_COUNT + 1) * MAX_K + 1)


class PatternArrays(NamedTuple):
    """The arrays of a `StackedDesign`."""

    matrix: CSRArrays  # (predictor × pattern, coefficient)
    offset: FloatArray  # (predictor, pattern)
    label_log_mask: FloatArray  # (component, pattern or 1)
    config: KernelConfig


class RowBlock(NamedTuple):
    """Some rows, sorted so that those of one covariate pattern are adjacent."""

    values: FloatArray  # (row, column): a multiplier, then the unit vectors as in `Tiles`
    pattern_index: IntArray  # (row)
    output_index: IntArray  # (row): the group to whose total the row is added


@cache
def build_accumulator(distribution: DistributionKernel) -> Callable[..., None]:
    """Return the kernel for one distribution."""

    def accumulate_pointwise(
        patterns: PatternArrays,
        block: RowBlock,
        coefficient_draws: FloatArray,
        output_kind: int,
        output_component_index: IntArray,
        totals: FloatArray,
    ) -> None:
        """Add each row's output, times its multiplier, to the (component, group, ...) ``totals``.

        The last two axes of ``coefficient_draws`` and of ``totals`` are (tile of draws, lane).
        """
        draw_vectors = simd.view_as_vectors(coefficient_draws)
        total_vectors = simd.view_as_vectors(totals)
        workspace = allocate_workspace()
        predictors = _allocate_predictors()
        rows, pattern_index, output_index = block
        config = patterns.config
        mask = patterns.label_log_mask
        counts = steps.count_components(distribution, config, len(patterns.offset))
        start = 0
        while start < len(rows):
            pattern = pattern_index[start]
            end = start
            while end < len(rows) and pattern_index[end] == pattern:
                end += 1
            for tile in range(draw_vectors.shape[1]):
                _compute_predictors(patterns, pattern, draw_vectors, tile, predictors)
                steps.compute_component_constants(
                    distribution, config, counts, workspace, predictors, np.intp(0)
                )
                for k in range(counts.total):
                    workspace[k, LOG_CONSTANT] += mask[k, min(pattern, mask.shape[1] - 1)]
                    if output_kind != COMPONENT_LOG_DENSITIES:
                        workspace[k, LOG_CONSTANT] += workspace[k, LOG_WEIGHT]
                log_density = simd.broadcast_scalar(0.0)
                for row in range(start, end):
                    # A linear log density costs less than the comparison.
                    if distribution.is_linear or row == start or _has_new_angle(rows, row):
                        steps.compute_log_joints(distribution, config, counts, workspace, rows, row)
                        if output_kind != COMPONENT_LOG_DENSITIES:
                            max_log_joint, total = steps.apply_softmax(
                                workspace, counts.total, simd.broadcast_scalar(1.0)
                            )
                            if output_kind == LOG_DENSITY:
                                log_density = max_log_joint + log(total)
                    group = output_index[row]
                    if output_kind == LOG_DENSITY:
                        total_vectors[0, group, tile] += rows[row, 0] * log_density
                        continue
                    for k in range(counts.total):
                        output = rows[row, 0] * workspace[k, LOG_JOINT]
                        total_vectors[output_component_index[k], group, tile] += output
            start = end

    return jit.compile_without_nrt(name_variant(accumulate_pointwise, distribution))


@jit.compile_inlined
def _compute_predictors(
    patterns: PatternArrays, pattern: int, draw_vectors: LaneArray, tile: int, output: LaneArray
) -> None:
    """Write the predictors of one ``pattern``, in one ``tile`` of draws, to ``output[0]``."""
    matrix = patterns.matrix
    predictor_count, pattern_count = patterns.offset.shape
    for predictor in range(predictor_count):
        value = simd.broadcast_scalar(patterns.offset[predictor, pattern])
        matrix_row = predictor * pattern_count + pattern
        for entry in range(matrix.indptr[matrix_row], matrix.indptr[matrix_row + 1]):
            value += matrix.values[entry] * draw_vectors[matrix.columns[entry], tile]
        output[0, predictor] = value


@jit.compile_inlined
def _has_new_angle(rows: FloatArray, row: int) -> bool:
    """Tell whether any unit vector of ``row`` differs from that of the previous row."""
    differs = False
    for column in range(1, rows.shape[1]):
        differs |= rows[row, column] != rows[row - 1, column]
    return differs
