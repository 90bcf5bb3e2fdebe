"""The von Mises distribution warped for skew: an inverse Batschelet distribution.

The density at x is VM(u; 0, kappa), where u + skew × (1 − cos u) = x and |skew| < 1. As
dx = (1 + skew × sin u) du and the sine is odd, it keeps the von Mises normalizer.

With E = u + π/2, the equation for u is Kepler's, E − skew × sin E = x − skew + π/2. It is solved by
Halley's method, starting from the root of its cubic approximation, which is exact at the cusp.
"""

import math
from collections.abc import Iterator
from typing import override

import numpy as np
import pytensor.tensor as pt
from scipy import special

from bambi_circmix._utils import jit
from bambi_circmix._utils.array_math import reduce_to_period
from bambi_circmix._utils.simd import LaneArray, Lanes
from bambi_circmix._utils.simd_math import arctan2, exp, log, minimum, select_if_greater, sqrt
from bambi_circmix._utils.typing import ArrayModule, ArrayOrTensor, ComplexArray, FloatArray
from bambi_circmix.circle import TWO_PI
from bambi_circmix.distributions.base import (
    KAPPA,
    ComponentDistribution,
    Parameters,
    Role,
    VonMisesSampler,
    compute_versine,
)
from bambi_circmix.distributions.compiled import (
    FIRST_PRIVATE_SLOT,
    KAPPA_VALUE,
    LOG_CONSTANT,
    PREDICTOR,
    SCORE,
    SCORE_SUM,
    DistributionKernel,
    compute_residual,
    compute_versine_sin,
)
from bambi_circmix.distributions.quadrature import average_over_pieces, integrate_von_mises
from bambi_circmix.distributions.von_mises import (
    VonMises,
    add_normalizer_score,
    subtract_log_normalizer,
)
from bambi_circmix.links import Link

TANH = Link(
    name="tanh",
    link=np.arctanh,
    inverse=np.tanh,
    log_derivative=lambda x: 2 * (math.log(2) - np.logaddexp(x, -x)),
    inverse_graph=pt.tanh,
    effect_scale=0.5,
    group_sd_scale=0.25,
    nominal_information=0.3,
)

_VON_MISES = VonMises()
_MAX_SKEW = 1 - 1e-6  # at 1, the density has an infinite derivative
_MIN_STARTING_SKEW = 1e-3  # the cubic approximation divides by the skew
_HALLEY_STEP_COUNT = 3
_MOMENT_NODE_COUNT = 16
_MOMENT_LOG_CUTOFF = 25.0
_KAPPA_STEP_COUNT = 10

_SKEW_ROLE = 2
_SKEW_VALUE = FIRST_PRIVATE_SLOT + 1  # the von Mises normalizer has the first


class SkewedVonMises(ComponentDistribution):
    """One asymmetric peak at ``mu``. A positive skew lengthens the tail at increasing angles."""

    name = "skewed"
    roles = KAPPA, Role("skew", (TANH,), lower=-1.0, upper=1.0)

    @override
    def get_kernel(self, is_rounded: bool) -> DistributionKernel:
        return DistributionKernel(
            role_count=3,
            compute_log_density=(
                _compute_rounded_log_density if is_rounded else _compute_exact_log_density
            ),
            compute_constants=_compute_constants,
            finish_scores=_finish_scores,
        )

    @override
    def compute_log_density(
        self, xp: ArrayModule, x: ArrayOrTensor, parameters: Parameters, resolution: float = 0.0
    ) -> ArrayOrTensor:
        skew = xp.clip(parameters["skew"], -_MAX_SKEW, _MAX_SKEW)
        if not resolution:
            return _VON_MISES.compute_log_density(xp, _invert_warp(xp, x, skew), parameters)
        kappa = parameters["kappa"]
        lower = _invert_warp(xp, x - resolution / 2, skew)
        upper = _invert_warp(xp, x + resolution / 2, skew)
        integral, min_versine = integrate_von_mises(
            xp,
            (lower + upper) / 2,
            (upper - lower) / 2,
            kappa,
            lambda u: 1 + skew[..., None] * xp.sin(u),
        )
        log_mean = xp.log(integral / resolution) - kappa * min_versine
        return log_mean - _VON_MISES.compute_log_normalizer(xp, kappa)

    @override
    def compute_cdf(self, x: FloatArray, parameters: Parameters) -> FloatArray:
        skew = np.clip(parameters["skew"], -_MAX_SKEW, _MAX_SKEW)
        kappa = parameters["kappa"]
        u = _invert_warp(np, x, skew)
        versine = compute_versine(np, u)
        # The integral of VM(t) sin t from 0 to u.
        sine_integral = versine * special.exprel(-kappa * versine) / (TWO_PI * special.i0e(kappa))
        return _VON_MISES.compute_cdf(u, parameters) + skew * sine_integral

    @override
    def compute_moment(self, parameters: Parameters, order: int = 1) -> ComplexArray:
        # The nodes ±u both have the deviation ±u + skew × (1 − cos u), so they are taken together.
        skew = parameters["skew"]
        moment: ArrayOrTensor = 0.0
        total: ArrayOrTensor = 0.0
        for u, versine, density in _iterate_moment_nodes(parameters["kappa"]):
            pair_mean = np.cos(order * u) + 1j * skew * np.sin(u) * np.sin(order * u)
            moment = moment + density * pair_mean * np.exp(1j * order * skew * versine)
            total = total + density
        return moment / total

    @override
    def solve_kappa(self, resultant_length: FloatArray, parameters: Parameters) -> FloatArray:
        # Skew changes the length little, so the von Mises inverse gives a fixed-point iteration.
        kappa = target = _VON_MISES.solve_kappa(resultant_length, {})
        for _ in range(_KAPPA_STEP_COUNT):
            length = np.abs(self.compute_moment({**parameters, "kappa": kappa}))
            kappa = kappa * target / np.maximum(_VON_MISES.solve_kappa(length, {}), 1e-12)
        return kappa

    @override
    def sample_deviation(
        self, xp: ArrayModule, sample_von_mises: VonMisesSampler, parameters: Parameters
    ) -> ArrayOrTensor:
        # u has the density VM(u) × (1 + skew × sin u): reflect a von Mises draw accordingly.
        kappa = parameters["kappa"]
        skew = parameters["skew"]
        u = sample_von_mises(kappa)
        uniform = sample_von_mises(xp.zeros_like(kappa)) / np.pi
        u = xp.where(uniform < skew * xp.sin(u), u, -u)
        return u + skew * compute_versine(xp, u)

    @override
    def compute_kappa_threshold(self, resolution: float, relative_bias: ArrayOrTensor) -> float:
        return _VON_MISES.compute_kappa_threshold(resolution, relative_bias)


def _iterate_moment_nodes(kappa: FloatArray) -> Iterator[tuple[FloatArray, FloatArray, FloatArray]]:
    """Yield u, 1 − cos u and the unnormalized density, for the midpoint rule on u > 0.

    The rule converges geometrically, as the integrand is periodic or else vanishes at the limit.
    """
    haversine = _MOMENT_LOG_CUTOFF / np.maximum(2 * kappa, _MOMENT_LOG_CUTOFF)
    spacing = 2 * np.arcsin(np.sqrt(haversine)) / _MOMENT_NODE_COUNT
    for node in range(_MOMENT_NODE_COUNT):
        u = (node + 0.5) * spacing
        versine = compute_versine(np, u)
        yield u, versine, np.exp(-kappa * versine)


def _invert_warp(xp: ArrayModule, x: ArrayOrTensor, skew: ArrayOrTensor) -> ArrayOrTensor:
    """Return the u at which u + ``skew`` × (1 − cos u) equals ``x``."""
    sign = xp.where(skew < 0, -1.0, 1.0)
    eccentricity = xp.maximum(skew * sign, _MIN_STARTING_SKEW)
    anomaly = reduce_to_period(xp, sign * x - eccentricity + np.pi / 2, TWO_PI)
    p = 2 * (1 - eccentricity) / eccentricity
    q = 3 * anomaly / eccentricity
    w = (xp.abs(q) + xp.sqrt(q * q + p * p * p)) ** (2 / 3)
    u = x + sign * (2 * q / (w + p + p * p / w) - anomaly - eccentricity)
    for _ in range(_HALLEY_STEP_COUNT):
        versine = compute_versine(xp, u)
        residual = u + skew * versine - x
        derivative = 1 + skew * xp.sin(u)
        u = u - residual / (derivative - 0.5 * residual * skew * (1 - versine) / derivative)
    return u


@jit.compile_inlined
def _invert_warp_on_lanes(x: Lanes, skew: Lanes) -> Lanes:
    """Do as `_invert_warp`, for an ``x`` within 3π/2 of 0."""
    sign = select_if_greater(0.0, skew, -1.0, 1.0)
    eccentricity = 0 - minimum(0 - skew * sign, -_MIN_STARTING_SKEW)
    anomaly = sign * x - eccentricity + math.pi / 2
    anomaly -= select_if_greater(anomaly, math.pi, TWO_PI, 0.0)
    anomaly += select_if_greater(-math.pi, anomaly, TWO_PI, 0.0)
    p = 2 * (1 - eccentricity) / eccentricity
    q = 3 * anomaly / eccentricity
    w = exp(log(select_if_greater(q, 0.0, q, 0 - q) + sqrt(q * q + p * p * p)) * (2 / 3))
    u = x + sign * (2 * q / (w + p + p * p / w) - anomaly - eccentricity)
    for _ in range(_HALLEY_STEP_COUNT):
        versine, sin = compute_versine_sin(u)
        residual = u + skew * versine - x
        derivative = 1 + skew * sin
        u -= residual / (derivative - 0.5 * residual * skew * (1 - versine) / derivative)
    return u


@jit.compile_inlined
def _compute_deviation(workspace: LaneArray, k: int, cos: Lanes, sin: Lanes) -> Lanes:
    """Return the signed angle from the ``mu`` of component ``k``."""
    versine, sin_residual = compute_residual(workspace, k, cos, sin)
    sign = select_if_greater(sin_residual, 0.0, 1.0, -1.0)
    return sign * arctan2(sin_residual * sign, 1 - versine)


@jit.register_member
def _compute_constants(workspace: LaneArray, k: int) -> None:
    subtract_log_normalizer(workspace, k)
    skew = 1 - 2 / (exp(2 * workspace[k, PREDICTOR + _SKEW_ROLE]) + 1)
    workspace[k, _SKEW_VALUE] = 0 - minimum(0 - minimum(skew, _MAX_SKEW), _MAX_SKEW)


@jit.register_member
def _compute_exact_log_density(
    workspace: LaneArray, k: int, cos: Lanes, sin: Lanes, half_width: float
) -> Lanes:
    kappa = workspace[k, KAPPA_VALUE]
    skew = workspace[k, _SKEW_VALUE]
    u = _invert_warp_on_lanes(_compute_deviation(workspace, k, cos, sin), skew)
    versine, sin_u = compute_versine_sin(u)
    mu_score = kappa * sin_u / (1 + skew * sin_u)
    workspace[k, SCORE] = mu_score
    workspace[k, SCORE + 1] = 0 - versine
    workspace[k, SCORE + _SKEW_ROLE] = mu_score * versine
    return workspace[k, LOG_CONSTANT] - kappa * versine


@jit.register_member
def _compute_rounded_log_density(
    workspace: LaneArray, k: int, cos: Lanes, sin: Lanes, half_width: float
) -> Lanes:
    # Integrate in u. The Jacobian 1 + skew × sin u cancels in the scores of mu and of skew.
    kappa = workspace[k, KAPPA_VALUE]
    skew = workspace[k, _SKEW_VALUE]
    x = _compute_deviation(workspace, k, cos, sin)
    lower = _invert_warp_on_lanes(x - half_width, skew)
    upper = _invert_warp_on_lanes(x + half_width, skew)
    center_versine, center_sin = compute_versine_sin(0.5 * (lower + upper))
    u_half_width = 0.5 * (upper - lower)
    means, mean_versine_sin = average_over_pieces(center_versine, center_sin, u_half_width, kappa)
    mean_jacobian = 1 + skew * means.sin
    workspace[k, SCORE] = kappa * means.sin / mean_jacobian
    workspace[k, SCORE + 1] = (0 - means.versine - skew * mean_versine_sin) / mean_jacobian
    workspace[k, SCORE + _SKEW_ROLE] = kappa * mean_versine_sin / mean_jacobian
    log_mean = log(means.density * mean_jacobian * u_half_width / half_width)
    return workspace[k, LOG_CONSTANT] + log_mean - kappa * means.reference_versine


@jit.register_member
def _finish_scores(workspace: LaneArray, k: int) -> None:
    add_normalizer_score(workspace, k)
    squared_skew = workspace[k, _SKEW_VALUE] * workspace[k, _SKEW_VALUE]
    link_derivative = select_if_greater(_MAX_SKEW * _MAX_SKEW, squared_skew, 1 - squared_skew, 0.0)
    workspace[k, SCORE_SUM + _SKEW_ROLE] *= link_derivative
