"""Functions of NumPy arrays or PyTensor variables; ``xp`` is the module of either."""

import math

import numpy as np
from scipy import special

from bambi_circmix._utils.typing import ArrayModule, ArrayOrTensor, FloatArray


def logsumexp(xp: ArrayModule, log_values: ArrayOrTensor) -> ArrayOrTensor:
    """Return the log of the sum of exponentials over the first axis.

    SciPy's is several times slower, and imports JAX if nutpie has detected it. PyTensor's is stable
    only after rewrites, which come too late for its gradient.
    """
    max_log_value = xp.max(log_values, axis=0)
    return max_log_value + xp.log(xp.exp(log_values - max_log_value).sum(axis=0))


def reduce_to_period(
    xp: ArrayModule, x: ArrayOrTensor, period: FloatArray | float, center: ArrayOrTensor = 0.0
) -> ArrayOrTensor:
    """Shift ``x`` by whole periods to lie nearest to ``center``; a ``period`` of 0 leaves it."""
    return x - period * xp.round((x - center) / np.where(period > 0, period, 1.0))


def compute_log_i0e(xp: ArrayModule, kappa: ArrayOrTensor) -> ArrayOrTensor:
    """Return log I0(kappa) − kappa. JAX has no PyTensor ``ive``, which also has a kink at 0."""
    if xp is np:
        return np.log(special.i0e(kappa))
    is_small = kappa < 500
    small_kappa = xp.where(is_small, kappa, 0.0)
    x = 1 / (8 * xp.where(is_small, 500.0, kappa))
    asymptotic = xp.log1p(x * (1 + x * (4.5 + x * (37.5 + x * 459.375))))
    asymptotic += xp.log(8 * x / math.tau) / 2
    return xp.where(is_small, xp.log(xp.i0(small_kappa)) - small_kappa, asymptotic)
