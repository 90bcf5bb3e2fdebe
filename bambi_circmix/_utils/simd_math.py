"""Branch-free polynomial approximations of elementary functions, on floats or SIMD vectors.

They can be called only from compiled code. Each is accurate to about 1e-13.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial, chebyshev
from scipy.special import exprel, i0e, i1e

from bambi_circmix._utils.simd import Lanes, register_lanewise

_LN2 = math.log(2)
_BESSEL_SCALE = 6.0  # the kappa that maps to the center of the interpolation interval
_ROUNDER = 1.5 * 2.0**52  # adding it rounds a number, and leaves the integer in the low bits

# The format of a double.
_MANTISSA_BITS = 52
_EXPONENT_BIAS = 1023
_EXPONENT_MASK = 2047
_SIGN_BIT = 1 << 63
_BITS_OF_2_POW_52 = (_EXPONENT_BIAS + 52) << _MANTISSA_BITS


def _evaluate_polynomial(x: Lanes, coefficients: Sequence[float]) -> Lanes:
    """Apply Horner's rule; ``coefficients`` starts with the constant."""
    return reduce(lambda total, c: total * x + c, map(float, coefficients[::-1]))


def _fit_kappa_polynomial(function: Callable[[Any], Any]) -> list[float]:
    """Interpolate an elementwise ``function`` of kappa in (0, ∞), mapped onto t in (−1, 1)."""
    series = chebyshev.chebinterpolate(lambda t: function(_BESSEL_SCALE * (1 + t) / (1 - t)), 40)
    return list(chebyshev.cheb2poly(series))


_REDUCED_EXP_RANGE = [-_LN2 / 2, _LN2 / 2]
# Interpolate (exp(x) − 1) / x, so that exp(0) is exactly 1.
_EXP = [1, *Chebyshev.interpolate(exprel, 8, _REDUCED_EXP_RANGE).convert(kind=Polynomial).coef]
# Taylor series in x², after an odd function is divided by x.
_ATANH = [1 / (2 * n + 1) for n in range(10)]
_SIN = [(-1) ** n / math.factorial(2 * n + 1) for n in range(11)]
_COS = [(-1) ** n / math.factorial(2 * n) for n in range(11)]
_ATAN = [(-1) ** n / (2 * n + 1) for n in range(17)]

_LOG_I0E = _fit_kappa_polynomial(lambda kappa: np.log(i0e(kappa) * np.sqrt(kappa + 1)))
_BESSEL_RATIO = _fit_kappa_polynomial(lambda kappa: i1e(kappa) / i0e(kappa))


@register_lanewise
def exp(x: Lanes) -> Lanes:
    """Return exp(min(x, 700))."""
    return _compute_unclipped_exp(minimum(x, 700.0))


def _compute_unclipped_exp(x: Lanes) -> Lanes:
    """Return exp(x) as exp(remainder) × 2**power, where ``x`` cannot overflow."""
    x = x.clip_below(-709.0)  # where the exponent's bits are 0, and so is the result
    biased_power = x * (1 / _LN2) + (_ROUNDER + _EXPONENT_BIAS)
    power = biased_power - (_ROUNDER + _EXPONENT_BIAS)
    exp_remainder = _evaluate_polynomial(x - power * _LN2, _EXP)
    return exp_remainder * biased_power.apply_to_bits("shl", _MANTISSA_BITS)


@register_lanewise
def log(x: Lanes) -> Lanes:
    """Return the logarithm of a positive, normal number."""
    # Factor x as mantissa × 2**power, with the mantissa between 1/√2 and √2.
    exponent_bits = (x * 2**0.5).apply_to_bits("lshr", _MANTISSA_BITS)
    negated_bits = exponent_bits.apply_to_bits("xor", _EXPONENT_MASK).apply_to_bits("sub", 1)
    mantissa = x * negated_bits.apply_to_bits("shl", _MANTISSA_BITS)
    power = exponent_bits.apply_to_bits("or_", _BITS_OF_2_POW_52) - (2.0**52 + _EXPONENT_BIAS)
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    return power * _LN2 + 2.0 * ratio * _evaluate_polynomial(ratio * ratio, _ATANH)


@partial(register_lanewise, result_count=2)
def compute_cos_sin(x: Lanes) -> tuple[Lanes, Lanes]:
    """Return the cosine and sine, from those of the half angle."""
    half_angle = 0.5 * x - math.pi * (x * (0.5 / math.pi) + _ROUNDER - _ROUNDER)
    cos_half = _evaluate_polynomial(half_angle * half_angle, _COS)
    sin_half = half_angle * _evaluate_polynomial(half_angle * half_angle, _SIN)
    return 1.0 - 2.0 * sin_half * sin_half, 2.0 * sin_half * cos_half


@register_lanewise
def sqrt(x: Lanes) -> Lanes:
    """Return the square root."""
    return x.compute_sqrt()


@register_lanewise
def select_if_greater(x: Lanes, limit: Lanes, then: Lanes, otherwise: Lanes) -> Lanes:
    """Return ``then`` where ``x`` exceeds ``limit``, and ``otherwise`` elsewhere."""
    return x.select_if_greater(limit, then, otherwise)


@register_lanewise
def minimum(a: Lanes, b: Lanes) -> Lanes:
    """Return the smaller of two numbers."""
    return select_if_greater(a, b, b, a)


@register_lanewise
def arctan2(y: Lanes, x: Lanes) -> Lanes:
    """Return the angle of (x, y) for y ≥ 0, from the tangent of the quarter angle."""
    tan_half = y / (sqrt(x * x + y * y) + select_if_greater(x, 0.0, x, 0.0 - x))
    tan_quarter = tan_half / (sqrt(tan_half * tan_half + 1.0) + 1.0)
    angle = 4.0 * tan_quarter * _evaluate_polynomial(tan_quarter * tan_quarter, _ATAN)
    return select_if_greater(x, 0.0, angle, math.pi - angle)


@partial(register_lanewise, result_count=2)
def compute_bessel_terms(kappa: Lanes) -> tuple[Lanes, Lanes]:
    """Return log I0(kappa) − kappa and I1(kappa) / I0(kappa)."""
    t = (kappa - _BESSEL_SCALE) / (kappa + _BESSEL_SCALE)
    log_i0e = _evaluate_polynomial(t, _LOG_I0E) - 0.5 * log(kappa + 1.0)
    return log_i0e, _evaluate_polynomial(t, _BESSEL_RATIO)


@partial(register_lanewise, result_count=2)
def clip_with_derivative(value: Lanes, derivative: Lanes, limit: Lanes) -> tuple[Lanes, Lanes]:
    """Return min(value, limit) and its derivative, given the ``derivative`` of ``value``."""
    return minimum(value, limit), select_if_greater(value, limit, 0.0, derivative)


@partial(register_lanewise, result_count=3)
def update_online_softmax(a: Lanes, b: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """Return m = max(a, b), exp(a − m) and exp(b − m), with one exponential."""
    exp_smaller = _compute_unclipped_exp((a - b).apply_to_bits("or_", _SIGN_BIT))  # of −|a − b|
    maximum = select_if_greater(a, b, a, b)
    exp_a = select_if_greater(a, b, 1.0, exp_smaller)
    exp_b = select_if_greater(a, b, exp_smaller, 1.0)
    return maximum, exp_a, exp_b


@partial(register_lanewise, result_count=2)
def softplus(x: Lanes) -> tuple[Lanes, Lanes]:
    """Return log(1 + exp(x)) and its derivative."""
    maximum, exp_x, exp_zero = update_online_softmax(x, x - x)
    return maximum + log(exp_x + exp_zero), exp_x / (exp_x + exp_zero)
