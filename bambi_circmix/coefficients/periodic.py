"""The prior of a periodic coefficient, in array form and in compiled form.

The prior is wrapped: its density is summed over the *aliases* x + n × period. It is then multiplied
by a soft window, one period wide, whose copies sum to 1. A sampler therefore stays within one
period, and the wrapped draws have exactly the right distribution.
"""

import math
from collections.abc import Callable

import numpy as np

from bambi_circmix._utils import jit
from bambi_circmix._utils.array_math import logsumexp
from bambi_circmix._utils.simd_math import exp, log
from bambi_circmix._utils.typing import ArrayModule, ArrayOrTensor

WINDOW_SHARPNESS = 24.0  # the derivative of the log window beyond its edges, per period


def compute_window_sharpness(group_effect_count: int) -> float:
    """Return the sharpness for a model with ``group_effect_count`` group effects.

    A soft edge suits the sampler, but a transition fails while any effect lies a whole period away,
    as each does with probability 2 exp(−sharpness / 2). This keeps that to one in about 1,000.
    """
    return WINDOW_SHARPNESS + 2 * math.log(max(1.0, group_effect_count / 100))


def sum_aliases(
    xp: ArrayModule,
    compute_log_density: Callable[[ArrayOrTensor], ArrayOrTensor],
    x: ArrayOrTensor,
    period: float,
    alias_count: int,
) -> ArrayOrTensor:
    """Return the log of the density's sum over the ``alias_count`` aliases nearest to ``x``."""
    shifts = period * (np.arange(alias_count) - alias_count // 2)
    return logsumexp(xp, compute_log_density(x + shifts.reshape(-1, *[1] * x.ndim)))


def compute_log_window(
    xp: ArrayModule, x: ArrayOrTensor, period: float, sharpness: float
) -> ArrayOrTensor:
    """Return the log of the window: the product of two logistic steps at ± ``period`` / 2."""
    upper_step = xp.logaddexp(0.0, sharpness * (x / period - 0.5))
    lower_step = xp.logaddexp(0.0, -sharpness * (x / period + 0.5))
    return -upper_step - lower_step


@jit.compile_inlined
def evaluate_log_window(x: float, period: float, sharpness: float) -> tuple[float, float]:
    """Return `compute_log_window` and its derivative; both are 0 if ``period`` is 0."""
    if not period:
        return 0.0, 0.0
    rate = sharpness / period
    edge = exp(sharpness / 2)
    decay = exp(-abs(x) * rate)
    denominator = 1 + decay * (edge + 1 / edge + decay)
    value = sharpness / 2 - abs(x) * rate - log(denominator)
    return value, math.copysign(rate, -x) * (1 - decay * decay) / denominator


@jit.compile_inlined
def reduce_scalar(x: float, period: float, offset: float) -> float:
    """Do as `reduce_to_period`, with the branch cut moved down by ``offset`` periods."""
    frequency = 1 / period if period else 0.0
    return x - period * np.floor(x * frequency + offset + 0.5)


@jit.compile_inlined
def evaluate_wrapped_normal(x: float, sd: float, period: float) -> tuple[float, float, float]:
    """Return the log of sd √2π × a wrapped normal density, and its derivatives in ``x`` and ``sd``.

    The mean is 0. With a ``period`` of 0, the density is not wrapped.
    """
    if period:
        x = reduce_scalar(x, period, 0.0)
    precision = 1 / (sd * sd)
    value = -0.5 * x * x * precision
    first_moment = x
    second_moment = x * x
    if period and period * (0.5 * period - abs(x)) * precision < 36:  # another alias matters
        if sd > 1.5 * period:  # uniform, to rounding error
            return math.log(math.sqrt(2 * math.pi) * sd / period), 0.0, 1 / sd
        total = first_moment = second_moment = 0.0
        max_shift = 1 + int(8.5 * sd / period)
        for shift in range(-max_shift, max_shift + 1):
            alias = x + shift * period
            ratio = exp(-0.5 * alias * alias * precision - value)
            total += ratio
            first_moment += ratio * alias
            second_moment += ratio * alias * alias
        value += log(total)
        first_moment /= total
        second_moment /= total
    return value, -first_moment * precision, second_moment * precision / sd
