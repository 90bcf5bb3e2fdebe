"""Map the real line onto a parameter's support.

A support is (lower, upper, sinh_scale). An unbounded parameter with a ``sinh_scale`` is sampled on
a scale that is linear near 0, and logarithmic beyond that value.
"""

import math

import numpy as np

from bambi_circmix._utils import jit
from bambi_circmix._utils.typing import FloatArray


@jit.compile_inlined
def constrain_scalar(t: float, support: FloatArray) -> tuple[float, float]:
    """Return the value at the unconstrained ``t``, and its derivative."""
    lower = support[0]
    upper = support[1]
    sinh_scale = support[2]
    if lower > -np.inf and upper < np.inf:
        fraction = 1 / (1 + math.exp(-t))
        return lower + (upper - lower) * fraction, (upper - lower) * fraction * (1 - fraction)
    if lower > -np.inf:
        return lower + math.exp(t), math.exp(t)
    if upper < np.inf:
        return upper - math.exp(-t), math.exp(-t)
    if sinh_scale:
        return sinh_scale * math.sinh(t), sinh_scale * math.cosh(t)
    return t, 1.0


@jit.compile_cached
def constrain_values(t: FloatArray, supports: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Apply `constrain_scalar` to each of ``t``, with the (value, 3) ``supports``."""
    values = np.empty(len(t))
    derivatives = np.empty(len(t))
    for index in range(len(t)):
        values[index], derivatives[index] = constrain_scalar(t[index], supports[index])
    return values, derivatives


def unconstrain_values(values: FloatArray, supports: FloatArray) -> FloatArray:
    """Invert `constrain_values` on the last axis. A value outside its support moves just inside."""
    lower, upper, sinh_scale = supports.T
    with np.errstate(all="ignore"):
        margin = 1e-3 * np.minimum(upper - lower, 1)
        log_above = np.log(np.where(values > lower, values - lower, margin))
        log_below = np.log(np.where(values < upper, upper - values, margin))
        unbounded = np.where(sinh_scale > 0, np.arcsinh(values / sinh_scale), values)
    bounded = np.where(lower > -np.inf, log_above, 0) - np.where(upper < np.inf, log_below, 0)
    return np.where((lower > -np.inf) | (upper < np.inf), bounded, unbounded)
