"""The von Mises distribution."""

from typing import override

import numpy as np
from scipy import special, stats

from bambi_circmix._utils import jit
from bambi_circmix._utils.array_math import compute_log_i0e
from bambi_circmix._utils.simd import LaneArray, Lanes
from bambi_circmix._utils.simd_math import compute_bessel_terms, log
from bambi_circmix._utils.typing import ArrayModule, ArrayOrTensor, ComplexArray, FloatArray
from bambi_circmix.circle import TWO_PI
from bambi_circmix.distributions.base import Parameters, SymmetricDistribution, VonMisesSampler
from bambi_circmix.distributions.compiled import (
    COS_MU,
    FIRST_PRIVATE_SLOT,
    KAPPA_VALUE,
    LOG_CONSTANT,
    RESPONSIBILITY_SUM,
    SCORE,
    SCORE_SUM,
    SIN_MU,
    DistributionKernel,
    compute_residual,
)
from bambi_circmix.distributions.quadrature import average_over_interval, integrate_von_mises

_BESSEL_RATIO = FIRST_PRIVATE_SLOT  # I1(kappa) / I0(kappa)
_KAPPA_COS_MU = FIRST_PRIVATE_SLOT + 1
_KAPPA_SIN_MU = FIRST_PRIVATE_SLOT + 2
_MIN_RECURRENCE_KAPPA = 0.05


class VonMises(SymmetricDistribution):
    """The density is proportional to exp(kappa cos x)."""

    name = "vonmises"

    @override
    def get_kernel(self, is_rounded: bool) -> DistributionKernel:
        return _ROUNDED_KERNEL if is_rounded else EXACT_KERNEL

    @override
    def compute_unnormalized_log_density(
        self, xp: ArrayModule, versine: ArrayOrTensor, kappa: ArrayOrTensor
    ) -> ArrayOrTensor:
        return -kappa * versine

    @override
    def compute_log_normalizer(self, xp: ArrayModule, kappa: ArrayOrTensor) -> ArrayOrTensor:
        return compute_log_i0e(xp, kappa) + np.log(TWO_PI)

    @override
    def compute_log_interval_mean(
        self, xp: ArrayModule, x: ArrayOrTensor, kappa: ArrayOrTensor, half_width: float
    ) -> ArrayOrTensor:
        integral, min_versine = integrate_von_mises(xp, x, half_width, kappa)
        return xp.log(integral / (2 * half_width)) - kappa * min_versine

    @override
    def compute_cdf(self, x: FloatArray, parameters: Parameters) -> FloatArray:
        return stats.vonmises.cdf(x, parameters["kappa"])

    @override
    def compute_moment(self, parameters: Parameters, order: int = 1) -> FloatArray:
        kappa = parameters["kappa"]
        scaled_bessel = special.i1e(kappa) if order == 1 else special.ive(order, kappa)
        return scaled_bessel / special.i0e(kappa)

    @override
    def compute_moments(
        self, parameters: Parameters, max_order: int
    ) -> list[FloatArray | ComplexArray]:
        # The Bessel functions' recurrence is fast, but unstable near 0, where their series serves.
        kappa = parameters["kappa"]
        moments: list[FloatArray | ComplexArray] = [np.ones_like(kappa)]
        moments.append(self.compute_moment(parameters))
        is_stable = kappa > _MIN_RECURRENCE_KAPPA
        factor = 2 / np.maximum(kappa, _MIN_RECURRENCE_KAPPA)
        for order in range(1, max_order):
            series = moments[order] * kappa / (2 * order + 2)
            recurrence = moments[order - 1] - order * factor * moments[order]
            moments.append(np.where(is_stable, recurrence, series))
        return moments

    @override
    def sample_deviation(
        self, xp: ArrayModule, sample_von_mises: VonMisesSampler, parameters: Parameters
    ) -> ArrayOrTensor:
        return sample_von_mises(parameters["kappa"])

    @override
    def compute_kappa_threshold(self, resolution: float, relative_bias: ArrayOrTensor) -> float:
        # Rounding adds resolution² / 12 to a variance near 1 / kappa.
        return 12 * relative_bias / resolution**2


@jit.register_member
def subtract_log_normalizer(workspace: LaneArray, k: int) -> None:
    """Normalize exp(−kappa × (1 − cos x)). This uses the first private slot."""
    log_i0e, bessel_ratio = compute_bessel_terms(workspace[k, KAPPA_VALUE])
    workspace[k, LOG_CONSTANT] -= log_i0e
    workspace[k, _BESSEL_RATIO] = bessel_ratio


@jit.register_member
def add_normalizer_score(workspace: LaneArray, k: int) -> None:
    """Add the derivative of what `subtract_log_normalizer` added to the log density."""
    derivative = 1 - workspace[k, _BESSEL_RATIO]
    workspace[k, SCORE_SUM + 1] += derivative * workspace[k, RESPONSIBILITY_SUM]


# For an exact angle y the log density is a cos y + b sin y + c. So a row needs no trigonometric
# function, and the gradient follows from the responsibility-weighted sums of cos y and sin y.


@jit.register_member
def _compute_linear_coefficients(workspace: LaneArray, k: int) -> None:
    subtract_log_normalizer(workspace, k)
    kappa = workspace[k, KAPPA_VALUE]
    workspace[k, _KAPPA_COS_MU] = kappa * workspace[k, COS_MU]
    workspace[k, _KAPPA_SIN_MU] = kappa * workspace[k, SIN_MU]
    workspace[k, LOG_CONSTANT] -= kappa


@jit.register_member
def _compute_exact_log_density(
    workspace: LaneArray, k: int, cos: Lanes, sin: Lanes, half_width: float
) -> Lanes:
    log_density = workspace[k, LOG_CONSTANT] + workspace[k, _KAPPA_COS_MU] * cos
    return log_density + workspace[k, _KAPPA_SIN_MU] * sin


@jit.register_member
def _get_unit_vector(workspace: LaneArray, k: int, role: int, cos: Lanes, sin: Lanes) -> Lanes:
    return cos if role == 0 else sin


@jit.register_member
def _convert_vector_sums(workspace: LaneArray, k: int) -> None:
    cos_sum = workspace[k, SCORE_SUM]
    sin_sum = workspace[k, SCORE_SUM + 1]
    mu_score = workspace[k, _KAPPA_COS_MU] * sin_sum - workspace[k, _KAPPA_SIN_MU] * cos_sum
    projection = workspace[k, COS_MU] * cos_sum + workspace[k, SIN_MU] * sin_sum
    workspace[k, SCORE_SUM] = mu_score
    workspace[k, SCORE_SUM + 1] = projection - workspace[k, RESPONSIBILITY_SUM]
    add_normalizer_score(workspace, k)


@jit.register_member
def _compute_rounded_log_density(
    workspace: LaneArray, k: int, cos: Lanes, sin: Lanes, half_width: float
) -> Lanes:
    versine, sin_residual = compute_residual(workspace, k, cos, sin)
    kappa = workspace[k, KAPPA_VALUE]
    means = average_over_interval(versine, sin_residual, half_width, kappa)
    workspace[k, SCORE] = kappa * means.sin
    workspace[k, SCORE + 1] = 0 - means.versine
    return workspace[k, LOG_CONSTANT] + (log(means.density) - kappa * means.reference_versine)


EXACT_KERNEL = DistributionKernel(
    role_count=2,
    compute_log_density=_compute_exact_log_density,
    compute_constants=_compute_linear_coefficients,
    finish_scores=_convert_vector_sums,
    get_score=_get_unit_vector,
    is_linear=True,
)
_ROUNDED_KERNEL = DistributionKernel(
    role_count=2,
    compute_log_density=_compute_rounded_log_density,
    compute_constants=subtract_log_normalizer,
    finish_scores=add_normalizer_score,
)
