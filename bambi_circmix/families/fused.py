"""The Op that lets numba replace the exact von Mises mixture's graph with the compiled kernel.

Import this module only to build a graph: PyTensor's numba backend is slow to load, and fails
where the home directory is read-only.
"""

from collections.abc import Callable, Sequence

import numpy as np
from pytensor.compile.builders import SymbolicOp
from pytensor.gradient import DisconnectedType, grad
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_and_cache_key

from bambi_circmix._utils import jit
from bambi_circmix._utils.simd import LANE_COUNT
from bambi_circmix._utils.simd_math import compute_cos_sin
from bambi_circmix._utils.typing import FloatArray, Tensor
from bambi_circmix.distributions.von_mises import EXACT_KERNEL, VonMises
from bambi_circmix.families.reference import ComponentTensors
from bambi_circmix.latent.independent import ANY_COUNTS, build_kernel
from bambi_circmix.likelihood.steps import KernelConfig
from bambi_circmix.likelihood.tiles import Tiles
from bambi_circmix.links import KAPPA_LINK_CODES

_evaluate_kernel = build_kernel(EXACT_KERNEL, ANY_COUNTS)
_IDENTITY_CODE = KAPPA_LINK_CODES["identity"]


class FusedLogp(SymbolicOp):
    """Each row's log density, and its gradient in mu, kappa and the logits.

    The inner graph is the reference, so JAX and second derivatives need nothing more.
    """

    def build_inner_graph(self, *inputs: Tensor) -> list[Tensor]:
        """Define the outputs symbolically."""
        radians, mu, kappa, logits = inputs
        components = ComponentTensors(VonMises(), mu, {"kappa": kappa}, logits)
        logp = components.build_mixture_log_density(radians)
        return [logp, *grad(logp.sum(), [mu, kappa, logits])]

    def pullback(
        self, inputs: Sequence[Tensor], outputs: Sequence[Tensor], output_grads: Sequence[Tensor]
    ) -> list[Tensor]:
        """Reuse the gradient that was computed with the value."""
        upstream, *second_order = output_grads
        if not all(isinstance(gradient.type, DisconnectedType) for gradient in second_order):
            return super().pullback(inputs, outputs, output_grads)
        gradients = [upstream * gradient for gradient in outputs[1:]]
        return [-gradients[0].sum(axis=0), *gradients]  # the angle acts as −mu


@jit.compile_cached
def _evaluate_rows(radians: FloatArray, predictors: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return each row's log-likelihood, and its gradient in the (predictor, row) ``predictors``."""
    predictor_count, row_count = predictors.shape
    tile_count = -(-row_count // LANE_COUNT)
    rows = np.zeros((tile_count, 3, LANE_COUNT))
    tiled = np.zeros((tile_count, predictor_count, LANE_COUNT))
    for row in range(row_count):
        tile, lane = divmod(row, LANE_COUNT)
        rows[tile, 0, lane] = 1.0
        rows[tile, 1, lane], rows[tile, 2, lane] = compute_cos_sin(radians[row])
        for predictor in range(predictor_count):
            tiled[tile, predictor, lane] = predictors[predictor, row]

    zeros = np.zeros(predictor_count // 3, np.int64)  # one for each non-uniform component
    is_merged = np.zeros(tile_count, np.bool_)
    tiles = Tiles(rows, np.arange(tile_count + 1), is_merged, rows[:0], zeros[:0])
    values = np.empty((tile_count, LANE_COUNT))
    _evaluate_kernel(tiles, KernelConfig(zeros + _IDENTITY_CODE, zeros, 0.0), tiled, values)

    gradient = np.empty((predictor_count, row_count))
    for row in range(row_count):
        for predictor in range(predictor_count):
            gradient[predictor, row] = tiled[row // LANE_COUNT, predictor, row % LANE_COUNT]
    return values.reshape(-1)[:row_count], gradient


@register_funcify_and_cache_key(FusedLogp)
def _build_numba_function(_op: FusedLogp, **_kwargs: object) -> tuple[Callable[..., object], str]:
    evaluate_rows = _evaluate_rows

    @numba_njit
    def evaluate_fused(
        radians: FloatArray, mu: FloatArray, kappa: FloatArray, logits: FloatArray
    ) -> tuple[FloatArray, FloatArray, FloatArray, FloatArray]:
        k = len(mu)
        predictors = np.ascontiguousarray(np.concatenate((mu, kappa, logits)))
        values, gradient = evaluate_rows(radians.copy(), predictors)
        return values, gradient[:k], gradient[k : 2 * k], gradient[2 * k :]

    # PyTensor's cache outlives upgrades, so its key follows the source.
    return evaluate_fused, jit.SOURCE_HASH
