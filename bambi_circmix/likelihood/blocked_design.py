"""From coefficients to the log-likelihood and its gradient, one cache block of tiles at a time.

A block's predictors stay in the cache from the design matrix's product, through the kernel, to the
transposed product. Done whole, those two products cost six times as much a row on large data.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from bambi_circmix._utils import jit, simd
from bambi_circmix._utils.csr import CSRArrays, compute_row_product, convert_to_csr_arrays
from bambi_circmix._utils.simd import LANE_COUNT
from bambi_circmix._utils.typing import FloatArray, IntArray
from bambi_circmix.likelihood.kernel import SIGNATURE, Kernel, call_kernel
from bambi_circmix.likelihood.steps import KernelConfig
from bambi_circmix.likelihood.tiles import Tiles

_TILES_PER_BLOCK = 16
_MIN_DENSE_COUNT = LANE_COUNT // 5  # entries in a vector, from which it is stored whole


class BlockedDesign(NamedTuple):
    """Observations and their design. A *segment* is one coefficient's column within one block."""

    kernel_address: int
    tiles: Tiles
    config: KernelConfig
    tiles_per_block: int
    predictor_count: int
    segment_indptr: IntArray  # (block + 1): block b has the segments from [b] to [b + 1]
    segment_coefficients: IntArray  # (segment): its coefficient, or −1 for the offset
    dense: CSRArrays  # (segment, tile × predictor); each value is a vector of lanes
    remainder: CSRArrays  # (segment, tile × predictor × lane): the other entries


def build_blocked_design(
    kernel: Kernel, tiles: Tiles, config: KernelConfig, offset: FloatArray, matrix: sparse.csr_array
) -> BlockedDesign:
    """Divide ``offset + matrix @ coefficients``, which is (tile, predictor, lane), into blocks."""
    tile_count, predictor_count, _ = offset.shape
    # A unit that spans lanes needs all the tiles at once.
    tiles_per_block = tile_count if len(tiles.lane_units) else min(_TILES_PER_BLOCK, tile_count)
    block_count = -(-tile_count // tiles_per_block)
    block_size = tiles_per_block * offset[0].size
    entries = sparse.hstack([sparse.csr_array(offset.reshape(-1, 1)), matrix], format="coo")
    column_count = entries.shape[1]
    block_index, index_in_block = np.divmod(entries.coords[0], block_size)
    keys, segment_index = np.unique(
        block_index.astype(np.int64) * column_count + entries.coords[1], return_inverse=True
    )
    segments = sparse.csr_array(
        (entries.data, (segment_index, index_in_block)), (len(keys), block_size)
    )
    dense, remainder = _split_by_density(segments)
    return BlockedDesign(
        kernel_address=jit.get_address(kernel, SIGNATURE),
        tiles=tiles,
        config=config,
        tiles_per_block=tiles_per_block,
        predictor_count=predictor_count,
        segment_indptr=np.searchsorted(keys // column_count, np.arange(block_count + 1)),
        segment_coefficients=keys % column_count - 1,
        dense=dense,
        remainder=remainder,
    )


def _split_by_density(matrix: sparse.csr_array) -> tuple[CSRArrays, CSRArrays]:
    """Return the runs of `LANE_COUNT` columns that have many entries, and the other entries."""
    entries = matrix.sorted_indices().tocoo()
    row, column = entries.coords
    starts_run = (np.diff(row, prepend=-1) != 0) | (np.diff(column // LANE_COUNT, prepend=-1) != 0)
    run_index = np.cumsum(starts_run)
    is_dense = np.bincount(run_index)[run_index] >= _MIN_DENSE_COUNT
    dense, remainder = (
        sparse.csr_array((entries.data[mask], (row[mask], column[mask])), matrix.shape)
        for mask in (is_dense, ~is_dense)
    )
    vectors = convert_to_csr_arrays(dense.tobsr((1, LANE_COUNT)))
    vectors = vectors._replace(values=vectors.values.reshape(-1, LANE_COUNT))
    return vectors, convert_to_csr_arrays(remainder)


@jit.compile_inlined
def _compute_predictors(
    design: BlockedDesign, block: int, coefficients: FloatArray, predictors: FloatArray
) -> None:
    """Write the (tile, predictor, lane) ``predictors`` of one ``block``."""
    dense = design.dense
    remainder = design.remainder
    predictor_vectors = simd.view_as_vectors(predictors)
    dense_vectors = simd.view_as_vectors(dense.values)
    for index in range(predictor_vectors.size):
        predictor_vectors.flat[index] = simd.broadcast_scalar(0.0)
    for segment in range(design.segment_indptr[block], design.segment_indptr[block + 1]):
        coefficient = design.segment_coefficients[segment]
        factor = 1.0 if coefficient < 0 else coefficients[coefficient]
        for entry in range(dense.indptr[segment], dense.indptr[segment + 1]):
            predictor_vectors.flat[dense.columns[entry]] += dense_vectors[entry] * factor
        for entry in range(remainder.indptr[segment], remainder.indptr[segment + 1]):
            predictors.flat[remainder.columns[entry]] += remainder.values[entry] * factor


@jit.compile_inlined
def _add_pullback(
    design: BlockedDesign, block: int, predictor_gradient: FloatArray, gradient: FloatArray
) -> None:
    """Add one ``block``'s part of the ``gradient`` in the coefficients."""
    dense = design.dense
    gradient_vectors = simd.view_as_vectors(predictor_gradient)
    dense_vectors = simd.view_as_vectors(dense.values)
    for segment in range(design.segment_indptr[block], design.segment_indptr[block + 1]):
        coefficient = design.segment_coefficients[segment]
        if coefficient < 0:
            continue
        derivative = compute_row_product(design.remainder, segment, predictor_gradient.flat)
        if dense.indptr[segment] < dense.indptr[segment + 1]:
            total = simd.broadcast_scalar(0.0)
            for entry in range(dense.indptr[segment], dense.indptr[segment + 1]):
                total += dense_vectors[entry] * gradient_vectors.flat[dense.columns[entry]]
            derivative += simd.sum_lanes(total)
        gradient[coefficient] += derivative


@jit.compile_cached
def compute_log_likelihood(
    design: BlockedDesign, coefficients: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the (tile, lane) of log-likelihoods, and the gradient of their sum."""
    rows, indptr, is_merged, label_log_mask, lane_units = design.tiles
    values = np.empty((len(indptr) - 1, LANE_COUNT))
    gradient = np.zeros(len(coefficients))
    buffer = np.empty((design.tiles_per_block, design.predictor_count, LANE_COUNT))
    for block in range(len(design.segment_indptr) - 1):
        start = block * design.tiles_per_block
        end = min(start + design.tiles_per_block, len(values))
        predictors = buffer[: end - start]
        _compute_predictors(design, block, coefficients, predictors)
        tiles = Tiles(
            rows, indptr[start : end + 1], is_merged, label_log_mask[start:end], lane_units
        )
        call_kernel(design.kernel_address, (tiles, design.config, predictors, values[start:end]))
        _add_pullback(design, block, predictors, gradient)
    return values, gradient
