"""Population-level parameters, common coefficients and group sds, with scalar priors.

The sampler's coordinates give their unconstrained values through one dense linear map. A common
coefficient with a `KappaScaled` prior is then multiplied by that prior's factor. An sd with such a
prior is not, as it mixes better on its own scale; its prior is shifted instead.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self, override

import bambi as bmb
import numpy as np
import pymc as pm
from scipy import sparse
from scipy.special import expit

from bambi_circmix import _bambi, links
from bambi_circmix._utils import jit
from bambi_circmix._utils.csr import CSRArrays, compute_row_product, convert_to_csr_arrays
from bambi_circmix._utils.simd_math import softplus
from bambi_circmix._utils.typing import FloatArray, IntArray
from bambi_circmix.coefficients.base import (
    CoefficientBlock,
    GradientState,
    ParameterIndices,
    Preconditioner,
    UnsupportedPriorError,
)
from bambi_circmix.coefficients.constraints import (
    constrain_scalar,
    constrain_values,
    unconstrain_values,
)
from bambi_circmix.coefficients.periodic import evaluate_log_window
from bambi_circmix.coefficients.prior_splines import LogPriorSpline, fit_log_prior_spline
from bambi_circmix.design.terms import Term
from bambi_circmix.priors.distributions import (
    DirichletLogOdds,
    KappaScaled,
    SharedSd,
    SharedWeightPrior,
    SumToZero,
    add_circular_variable,
)

_KAPPA_SINH_SCALE = 2.0


class FixedEffectsArrays(NamedTuple):
    """The compiled prior. Each array but the last two has one entry for each parameter."""

    periods: FloatArray  # 0 unless the prior is wrapped
    supports: FloatArray  # (parameter, 3)
    scale_growth: FloatArray  # that of a `KappaScaled` prior, or 0
    scale_weights: CSRArrays  # (parameter, parameter): gives the predictor of the scaling kappa
    knot_indptr: IntArray  # the spline of parameter i has the knots from [i] to [i + 1]
    knots: FloatArray  # (knot)
    cubics: FloatArray  # (knot, 4)


@dataclass(frozen=True)
class PopulationPrior:
    """The prior of all population-level parameters. A shorter argument means the first of them."""

    splines: list[LogPriorSpline]
    supports: FloatArray  # (parameter, 3)
    scale_growth: FloatArray  # (parameter)
    coefficient_growth: FloatArray  # the same, but 0 for sds
    scale_weights: FloatArray  # (parameter, parameter)

    @property
    def periods(self) -> FloatArray:
        """Each parameter's period, or 0."""
        return np.array([spline.period for spline in self.splines])

    @property
    def modes(self) -> FloatArray:
        """The mode of each parameter's prior, on its unconstrained scale."""
        return np.array([spline.peak for spline in self.splines])

    def constrain(self, t: FloatArray) -> FloatArray:
        """Return the parameters at their unconstrained values ``t``."""
        values = constrain_values(t, self.supports[: len(t)])[0]
        return values * self._compute_scales(values)

    def unconstrain(self, values: FloatArray) -> FloatArray:
        """Invert `constrain` on the last axis."""
        unscaled = values / self._compute_scales(values)
        return unconstrain_values(unscaled, self.supports[: values.shape[-1]])

    def compute_jacobian(self, t: FloatArray) -> FloatArray:
        """Return the lower triangular Jacobian of `constrain`."""
        count = len(t)
        values, derivatives = constrain_values(t, self.supports[:count])
        weights = self.scale_weights[:count, :count]
        by_predictor = values * self.coefficient_growth[:count] * expit(weights @ values)
        jacobian = by_predictor[:, None] * weights + np.diag(self._compute_scales(values))
        return jacobian * derivatives

    def _compute_scales(self, values: FloatArray) -> FloatArray:
        """Return each parameter's `KappaScaled` factor, which depends on unscaled ones alone."""
        count = values.shape[-1]
        kappa = links.SOFTPLUS.inverse(values @ self.scale_weights[:count, :count].T)
        return 1 + self.coefficient_growth[:count] * kappa

    def build_arrays(self, count: int) -> FixedEffectsArrays:
        """Return the compiled prior of the first ``count`` parameters."""
        splines = self.splines[:count]
        cubics = np.vstack([np.zeros((0, 4)), *(spline.cubics for spline in splines)])
        return FixedEffectsArrays(
            periods=self.periods[:count],
            supports=self.supports[:count],
            scale_growth=self.scale_growth[:count],
            scale_weights=convert_to_csr_arrays(sparse.csr_array(self.scale_weights[:count])),
            knot_indptr=np.cumsum([0, *(len(spline.knots) for spline in splines)]),
            knots=np.concatenate([np.zeros(0), *(spline.knots for spline in splines)]),
            cubics=np.ascontiguousarray(cubics),
        )


class FixedEffects(CoefficientBlock[PopulationPrior]):
    """Parameters that have independent scalar priors, of any smooth distribution in PyMC."""

    @property
    def _is_hyperparameter(self) -> bool:
        return self.first_term not in self.layout.terms

    @staticmethod
    @override
    def accepts_term(term: Term) -> bool:
        return not term.groups

    @override
    def get_hyperpriors(self) -> dict[Term, bmb.Prior]:
        return {}

    @classmethod
    @override
    def compile_prior(cls, blocks: Sequence[Self], indices: ParameterIndices) -> PopulationPrior:
        priors = {term: prior for block in blocks for term, prior in block.priors.items()}
        splines = [
            block._fit_spline(column, variable, priors)
            for block in blocks
            for column, variable in np.ndindex(block.shape[1:])
        ]
        count = len(splines)
        scale_growth = np.zeros(count)
        coefficient_growth = np.zeros(count)
        scale_weights = np.zeros((count, count))
        for block in blocks:
            distribution = block.first_prior.dist
            if isinstance(distribution, KappaScaled):
                intercept = block.layout.get_intercept_term(block.first_term.parameter)
                assert intercept is not None
                scaled = indices[block.first_term].ravel()
                scale_growth[scaled] = distribution.growth
                coefficient_growth[scaled] = (
                    0.0 if block._is_hyperparameter else distribution.growth
                )
                entries = np.ix_(scaled, indices[intercept].ravel())
                scale_weights[entries] = distribution.intercept_weights
        supports = np.reshape([spline.support for spline in splines], (-1, 3))
        return PopulationPrior(splines, supports, scale_growth, coefficient_growth, scale_weights)

    def _fit_spline(
        self, column: int, variable: int, all_priors: Mapping[Term, bmb.Prior]
    ) -> LogPriorSpline:
        """Return the prior of one free parameter."""
        layout = self.layout
        term = self.first_term
        prior = self.first_prior
        if isinstance(prior.dist, DirichletLogOdds):
            shape_and_rate = ("alpha", float(prior.args["a"][variable])), ("beta", 1.0)
            return fit_log_prior_spline(pm.Gamma, shape_and_rate, links.LOG)
        marginals = {SumToZero: pm.Normal, SharedSd: pm.HalfStudentT}
        distribution = marginals.get(type(prior.dist)) or _bambi.get_prior_distribution(prior)
        if isinstance(distribution, KappaScaled):
            distribution = distribution.distribution
        try:
            arguments = tuple(
                (name, float(np.broadcast_to(value, term.is_periodic.shape)[column]))
                for name, value in prior.args.items()
            )
        except TypeError, ValueError:
            raise UnsupportedPriorError("its arguments are not one number a coefficient") from None

        # A prior on the circle is improper on the line, so it is always wrapped.
        is_circular = prior.dist is add_circular_variable
        is_wrapped = (term.is_periodic if is_circular else layout.get_wrapped_columns(term))[column]
        period = layout.mean_circle.period if is_wrapped else 0.0
        # Beside unscaled coefficients, a sinh scale for the intercept would bend correlations.
        unscaled_terms = [
            other
            for other in layout.get_terms(term.parameter)
            if other in all_priors and not isinstance(all_priors[other].dist, KappaScaled)
        ]
        is_softplus_kappa = term.role == "kappa" and layout.links[term.parameter] is links.SOFTPLUS
        has_sinh_scale = is_softplus_kappa and unscaled_terms == [term]
        sinh_scale = _KAPPA_SINH_SCALE if has_sinh_scale else 0.0
        spline = fit_log_prior_spline(
            distribution, arguments, term.storage_link, period, sinh_scale
        )
        if self._is_hyperparameter and spline.support[0] < 0:
            raise ValueError(f"The {prior.name} prior of '{term.name}' allows a negative sd.")
        return spline

    @override
    def compute_initial_values(
        self, parameters: FloatArray, indices: ParameterIndices
    ) -> dict[str, FloatArray]:
        term = self.first_term
        values = parameters[indices[term]]
        distribution = term.prior.dist
        if isinstance(distribution, DirichletLogOdds):
            return {distribution.source: np.exp(values)}
        if isinstance(distribution, SumToZero):
            return {distribution.source: values / np.reshape(term.prior.args["sigma"], (-1, 1))}
        if isinstance(distribution, SharedWeightPrior):
            return {distribution.source: values}
        return {term.name: term.storage_link.inverse(values)}

    @override
    def sample_new_groups(
        self, coefficient_draws: FloatArray, group_count: int, rng: np.random.Generator
    ) -> dict[Term, FloatArray]:
        return {}

    @staticmethod
    @override
    def transform_hyperparameters(
        term: Term, added: Mapping[str, FloatArray], subtracted: Mapping[str, FloatArray]
    ) -> dict[str, FloatArray]:
        return {}


@jit.compile_inlined
def transform_coordinates(
    arrays: FixedEffectsArrays,
    preconditioner: Preconditioner,
    z: FloatArray,
    parameters: FloatArray,
) -> None:
    """Write the population-level parameters."""
    count = len(arrays.periods)
    for index in range(count):
        t = preconditioner.center[index]
        for other in range(count):
            t += preconditioner.scale[index, other] * z[other]
        parameters[index] = constrain_scalar(t, arrays.supports[index])[0]
        if arrays.scale_growth[index] and not _is_sd(arrays, index):
            parameters[index] *= _compute_scale(arrays, index, parameters)[0]


@jit.compile_inlined
def add_log_prior(
    arrays: FixedEffectsArrays,
    preconditioner: Preconditioner,
    state: GradientState,
    log_density: float,
) -> float:
    """Return ``log_density`` plus the log prior of the unconstrained values."""
    count = len(arrays.periods)
    gradient = state.parameter_gradient
    weights = arrays.scale_weights
    for index in range(count):
        state.z_gradient[index] = 0.0
    # In reverse, as a scaled parameter follows those that its scale depends on.
    for index in range(count - 1, -1, -1):
        displacement = 0.0
        for other in range(count):
            displacement += preconditioner.scale[index, other] * state.z[other]
        t = preconditioner.center[index] + displacement
        scale = 1.0
        scale_derivative = 0.0
        if arrays.scale_growth[index]:
            scale, scale_derivative = _compute_scale(arrays, index, state.parameters)
        if _is_sd(arrays, index):  # t is its logarithm
            log_prior, prior_derivative = _evaluate_spline(arrays, index, t - math.log(scale))
            log_scale_derivative = -prior_derivative
        else:
            log_prior, prior_derivative = _evaluate_spline(arrays, index, t)
            log_scale_derivative = gradient[index] * state.parameters[index]
            gradient[index] *= scale
        for entry in range(weights.indptr[index], weights.indptr[index + 1]):
            predictor_derivative = log_scale_derivative * scale_derivative / scale
            gradient[weights.columns[entry]] += predictor_derivative * weights.values[entry]

        log_window, window_derivative = evaluate_log_window(
            displacement, arrays.periods[index], state.window_sharpness
        )
        log_density += log_prior + log_window
        jacobian = constrain_scalar(t, arrays.supports[index])[1]
        t_derivative = gradient[index] * jacobian + prior_derivative + window_derivative
        for other in range(count):
            state.z_gradient[other] += preconditioner.scale[index, other] * t_derivative
    return log_density


@jit.compile_inlined
def _evaluate_spline(arrays: FixedEffectsArrays, index: int, t: float) -> tuple[float, float]:
    """Return the log prior of one parameter's unconstrained value, and its derivative."""
    if arrays.periods[index]:
        t %= arrays.periods[index]
    low = arrays.knot_indptr[index]
    high = arrays.knot_indptr[index + 1]
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if arrays.knots[middle] <= t else (low, middle)
    x = t - arrays.knots[low]
    cubic = arrays.cubics[low]
    # Below the first knot, the spline continues as a straight line.
    a, b = (cubic[0], cubic[1]) if x > 0 else (0.0, 0.0)
    return ((a * x + b) * x + cubic[2]) * x + cubic[3], (3 * a * x + 2 * b) * x + cubic[2]


@jit.compile_inlined
def _is_sd(arrays: FixedEffectsArrays, index: int) -> bool:
    return arrays.supports[index, 0] == 0


@jit.compile_inlined
def _compute_scale(
    arrays: FixedEffectsArrays, index: int, parameters: FloatArray
) -> tuple[float, float]:
    """Return the factor of a `KappaScaled` prior, and its derivative in kappa's predictor."""
    kappa, derivative = softplus(compute_row_product(arrays.scale_weights, index, parameters))
    return 1 + arrays.scale_growth[index] * kappa, arrays.scale_growth[index] * derivative
