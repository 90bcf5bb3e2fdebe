"""The wrapped Cauchy distribution, which has heavier tails than the von Mises."""

from typing import override

import numpy as np

from bambi_circmix._utils import jit
from bambi_circmix._utils.simd import LaneArray, Lanes
from bambi_circmix._utils.simd_math import arctan2, compute_cos_sin, log, sqrt
from bambi_circmix._utils.typing import ArrayModule, ArrayOrTensor, FloatArray
from bambi_circmix.circle import TWO_PI
from bambi_circmix.distributions.base import (
    Parameters,
    SymmetricDistribution,
    VonMisesSampler,
    compute_versine,
)
from bambi_circmix.distributions.compiled import (
    KAPPA_VALUE,
    LOG_CONSTANT,
    SCORE,
    DistributionKernel,
    compute_residual,
)


class WrappedCauchy(SymmetricDistribution):
    """The density is 1 / 2π(√(1 + kappa²) − kappa cos x). The usual rho is its first moment."""

    name = "wrapped_cauchy"

    @override
    def get_kernel(self, is_rounded: bool) -> DistributionKernel:
        if is_rounded:
            return DistributionKernel(2, _compute_rounded_log_density)
        return DistributionKernel(2, _compute_exact_log_density)

    @override
    def compute_unnormalized_log_density(
        self, xp: ArrayModule, versine: ArrayOrTensor, kappa: ArrayOrTensor
    ) -> ArrayOrTensor:
        return -xp.log(1 / _compute_peak_ratio(xp, kappa) + kappa * versine)

    @override
    def compute_log_normalizer(self, xp: ArrayModule, kappa: ArrayOrTensor) -> ArrayOrTensor:
        return np.log(TWO_PI)

    @override
    def compute_log_interval_mean(
        self, xp: ArrayModule, x: ArrayOrTensor, kappa: ArrayOrTensor, half_width: float
    ) -> ArrayOrTensor:
        versine_excess = compute_versine(xp, x) - compute_versine(np, half_width)
        denominator = np.cos(half_width) / _compute_peak_ratio(xp, kappa) + kappa * versine_excess
        return xp.log(xp.arctan2(np.sin(half_width), denominator) / half_width)

    @override
    def compute_cdf(self, x: FloatArray, parameters: Parameters) -> FloatArray:
        rho = self.compute_moment(parameters)
        return 0.5 + x / TWO_PI + np.arctan2(rho * np.sin(x), 1 - rho * np.cos(x)) / np.pi

    @override
    def compute_moment(self, parameters: Parameters, order: int = 1) -> FloatArray:
        kappa = parameters["kappa"]
        return (kappa / (1 + np.hypot(1, kappa))) ** order

    @override
    def sample_deviation(
        self, xp: ArrayModule, sample_von_mises: VonMisesSampler, parameters: Parameters
    ) -> ArrayOrTensor:
        # A Möbius transformation of a uniform angle.
        kappa = parameters["kappa"]
        uniform_angle = sample_von_mises(xp.zeros_like(kappa))
        return 2 * xp.arctan(xp.tan(uniform_angle / 2) / _compute_peak_ratio(xp, kappa))

    @override
    def compute_kappa_threshold(self, resolution: float, relative_bias: ArrayOrTensor) -> float:
        # The peak moves to the repeated value, which biases kappa by (kappa × resolution / 2)⁴.
        return 2 * relative_bias**0.25 / resolution


def _compute_peak_ratio(xp: ArrayModule, kappa: ArrayOrTensor) -> ArrayOrTensor:
    """Return the highest density, divided by that of the uniform distribution."""
    return xp.sqrt(1 + kappa**2) + kappa


@jit.register_member
def _compute_exact_log_density(
    workspace: LaneArray, k: int, cos: Lanes, sin: Lanes, half_width: float
) -> Lanes:
    versine, sin_residual = compute_residual(workspace, k, cos, sin)
    kappa = workspace[k, KAPPA_VALUE]
    root = sqrt(kappa * kappa + 1)
    inverse_peak = 1 / (root + kappa)
    density = 1 / (inverse_peak + kappa * versine)
    workspace[k, SCORE] = kappa * sin_residual * density
    workspace[k, SCORE + 1] = (inverse_peak / root - versine) * density
    return workspace[k, LOG_CONSTANT] + log(density)


@jit.register_member
def _compute_rounded_log_density(
    workspace: LaneArray, k: int, cos: Lanes, sin: Lanes, half_width: float
) -> Lanes:
    versine, sin_residual = compute_residual(workspace, k, cos, sin)
    kappa = workspace[k, KAPPA_VALUE]
    cos_half, sin_half = compute_cos_sin(half_width)
    root = sqrt(kappa * kappa + 1)
    versine_excess = versine - (1 - cos_half)
    min_denominator = cos_half / (root + kappa)
    denominator = min_denominator + kappa * versine_excess
    angle = arctan2(sin_half, denominator)
    derivative = sin_half / ((sin_half * sin_half + denominator * denominator) * angle)
    workspace[k, SCORE] = kappa * sin_residual * derivative
    workspace[k, SCORE + 1] = (min_denominator / root - versine_excess) * derivative
    return workspace[k, LOG_CONSTANT] + log(angle / half_width)
