"""The signature of a likelihood kernel, which each latent process builds for a distribution.

A kernel is ``evaluate(tiles, config, predictors, values)``. It writes each lane's log-likelihood to
the (tile, lane) ``values``, and overwrites the (tile, predictor, lane) ``predictors`` with the
gradient. The posterior calls it by address, so it is compiled only when a model first needs it.
"""

from collections.abc import Callable

import numba
import numpy as np

from bambi_circmix._utils import jit
from bambi_circmix._utils.typing import FloatArray
from bambi_circmix.distributions.compiled import DistributionKernel
from bambi_circmix.likelihood.steps import KernelConfig
from bambi_circmix.likelihood.tiles import Tiles

type Kernel = Callable[[Tiles, KernelConfig, FloatArray, FloatArray], None]

_FLOATS_3D = np.empty((0, 0, 0))
_INTEGERS = np.empty(0, np.int64)
# Empty arguments that have the right types.
EMPTY_TILES = Tiles(_FLOATS_3D, _INTEGERS, _INTEGERS > 0, _FLOATS_3D, _INTEGERS)
EMPTY_CONFIG = KernelConfig(_INTEGERS, _INTEGERS, 0.0)
SIGNATURE = numba.none(
    *map(numba.typeof, (EMPTY_TILES, EMPTY_CONFIG, _FLOATS_3D, np.empty((0, 0))))
)
call_kernel = jit.build_indirect_call(SIGNATURE)


def name_variant[F: Callable[..., None]](
    function: F, distribution: DistributionKernel, *constants: int
) -> F:
    """Name a closure after what it inlines, as numba caches and links compiled code by name."""
    density = distribution.compute_log_density
    parts = [function.__name__, density.__module__.rpartition(".")[2], density.__name__, *constants]
    function.__qualname__ = "_".join(map(str, parts))
    return function
