"""The marginal likelihood of a model without group effects, by bridge sampling.

The posterior repeats under each of the K! labelings, and with the period of each direction. So the
integral is taken over one copy, in which the components are sorted and each direction lies within
one period, and multiplied by K!, or by K if the means are tied. Whether the chains switched labels
then does not matter.
"""

import math
from itertools import islice

import numpy as np
from scipy import stats
from scipy.interpolate import PPoly
from scipy.special import logsumexp

from bambi_circmix._utils.typing import BoolArray, FloatArray, IntArray
from bambi_circmix.circle import TWO_PI
from bambi_circmix.comparison.bridge_sampling import (
    UNDEFINED_EVIDENCE,
    LogEvidence,
    estimate_log_normalizer,
)
from bambi_circmix.design.builder import build_design
from bambi_circmix.design.layout import CoefficientLayout
from bambi_circmix.inference import approximate
from bambi_circmix.inference.log_density import compute_log_density
from bambi_circmix.inference.parameterization import Parameterization, build_parameterization
from bambi_circmix.inference.posterior import Posterior
from bambi_circmix.posterior.exchangeability import find_exchangeable_components
from bambi_circmix.posterior.relabel import (
    iterate_label_permutations,
    permute_components,
)
from bambi_circmix.posterior.result import FitResult
from bambi_circmix.priors.distributions import DirichletLogOdds

_BRANCH_CUT_BIN_COUNT = 24
_MAX_ASINH_KAPPA = 30
_PERIOD_GRID_SIZE = 2**15


def estimate_log_evidence(fit: FitResult, rng: np.random.Generator) -> LogEvidence:
    """Return the log marginal likelihood and its Monte Carlo error; NaN if it does not apply."""
    layout = fit.layout
    if not layout.size:
        latent = build_design(layout).latent
        (log_likelihood,) = latent.compute_total_log_likelihood(fit.coefficient_draws[:, :1])
        return LogEvidence(float(log_likelihood), 0.0)
    parameterization = build_parameterization(layout)
    exchangeable_sets = find_exchangeable_components(layout)
    if not _is_estimable(fit, parameterization, exchangeable_sets):
        return UNDEFINED_EVIDENCE

    posterior = Posterior(parameterization)
    sorted_count = layout.mixture.direction_count if exchangeable_sets else 1
    domain = _FundamentalDomain(fit, sorted_count)
    # Kappas have long tails, so the proposal is fitted to their asinh.
    is_kappa = np.concatenate(
        [np.full(term.indices.size, term.role == "kappa") for term in layout.variables]
    )
    transformed_draws = domain.coefficient_draws.copy()
    transformed_draws[is_kappa] = np.arcsinh(transformed_draws[is_kappa])

    def compute_log_posterior(points: FloatArray) -> FloatArray:
        coefficients = points.copy()
        asinh_kappa = np.clip(points[is_kappa], -_MAX_ASINH_KAPPA, _MAX_ASINH_KAPPA)
        coefficients[is_kappa] = np.sinh(asinh_kappa)
        log_jacobian = np.log(np.hypot(1, coefficients[is_kappa])).sum(axis=0)
        log_posterior = _compute_log_joint(posterior, coefficients) + log_jacobian
        return np.where(domain.contains_points(coefficients), log_posterior, -np.inf)

    estimate = estimate_log_normalizer(
        compute_log_posterior, transformed_draws, fit.chain_count, rng
    )
    return estimate._replace(value=estimate.value + domain.log_copy_count)


def _is_estimable(
    fit: FitResult, parameterization: Parameterization, exchangeable_sets: list[list[int]]
) -> bool:
    """Tell whether the draws represent a posterior whose density can be integrated."""
    layout = fit.layout
    if any(term.groups for term in layout.terms) or not parameterization.has_complete_prior:
        return False
    if fit.idata["posterior"].attrs.get("inference_method") in approximate.METHODS:
        return False
    # Every periodic coefficient needs a wrapped prior.
    if _build_periodic_mask(layout).sum() != (parameterization.periods > 0).sum():
        return False
    # Non-exchangeable components have modes under other labelings, which the chains do not visit.
    direction_count = layout.mixture.direction_count
    if layout.symmetry_order > 1 or direction_count == 1:
        return True
    if exchangeable_sets == [list(range(direction_count))]:
        return True
    has_one_labeling = len(list(islice(iterate_label_permutations(layout), 2))) == 1
    return has_one_labeling and not layout.observations.labelled_components


def _build_periodic_mask(layout: CoefficientLayout) -> BoolArray:
    """Return the (coefficient) mask of those that are periodic."""
    return np.concatenate(
        [np.resize(term.is_periodic, term.indices.size) for term in layout.variables]
    )


class _FundamentalDomain:
    """One copy of the posterior: sorted components, and periodic coefficients within one period.

    Parameters
    ----------
    fit : FitResult
    sorted_count : int
        The number of leading components that are exchangeable, and so are sorted.

    Attributes
    ----------
    coefficient_draws : array of float
        The fit's (coefficient, draw) matrix, mapped into the domain.
    """

    def __init__(self, fit: FitResult, sorted_count: int) -> None:
        layout = fit.layout
        self._sorted_count = sorted_count
        self._has_mean_offsets = layout.mixture.has_mean_offsets
        self._circle = layout.mean_circle
        self._is_periodic = _build_periodic_mask(layout)
        self._first_row = build_design(layout, subset=np.array([0]))
        self._branch_cut = self._choose_branch_cut(fit.coefficient_draws)

        permutations = self._compute_permutations(fit.coefficient_draws)
        draws = permute_components(layout, fit.coefficient_draws, permutations).copy()
        draws[self._is_periodic] = self._circle.unwrap_around_mean(draws[self._is_periodic], axis=1)
        self._center = self._circle.compute_mean(draws[self._is_periodic], axis=1)[:, None]
        self.coefficient_draws = draws

    @property
    def log_copy_count(self) -> float:
        """The log of the number of labelings under which the domain repeats."""
        if self._has_mean_offsets:
            return math.log(self._sorted_count)
        return math.lgamma(self._sorted_count + 1)

    def contains_points(self, coefficients: FloatArray) -> BoolArray:
        """Tell which of the (coefficient, point) ``coefficients`` lie in the domain."""
        distances = np.abs(coefficients[self._is_periodic] - self._center)
        is_within_period = (distances <= self._circle.period / 2).all(axis=0)
        is_sorted = (np.diff(self._compute_permutations(coefficients), axis=1) > 0).all(axis=1)
        return is_within_period & is_sorted

    def _choose_branch_cut(self, coefficient_draws: FloatArray) -> float:
        """Return the direction, in radians, near which the fewest draws of the means lie."""
        mu = self._first_row.evaluate_components(coefficient_draws).mu[: self._sorted_count, 0]
        bin_counts, _ = np.histogram(mu % TWO_PI, _BRANCH_CUT_BIN_COUNT, (0, TWO_PI))
        return float((bin_counts.argmin() + 0.5) * TWO_PI / _BRANCH_CUT_BIN_COUNT)

    def _compute_permutations(self, coefficients: FloatArray) -> IntArray:
        """Return the (point, component) orders by direction from the branch cut, then by kappa."""
        count = self._sorted_count
        components = self._first_row.evaluate_components(coefficients)[:, 0]
        directions = (components.mu[:count] - self._branch_cut) % TWO_PI
        permutations = np.tile(np.arange(len(components.mu)), (coefficients.shape[1], 1))
        permutations[:, :count] = np.lexsort([components.kappa[:count], directions], axis=0).T
        if self._has_mean_offsets:  # tied means keep their cyclic order
            permutations[:, :count] = (permutations[:, :1] + np.arange(count)) % count
        return permutations


def _compute_log_joint(posterior: Posterior, coefficients: FloatArray) -> FloatArray:
    """Return the sampler's log(prior × likelihood) of (coefficient, point), with all constants."""
    prior = posterior.parameterization.population_prior
    parameters, log_constant = _convert_to_parameters(posterior.parameterization, coefficients)
    preconditioner = posterior.build_preconditioner(
        parameters[:, 0], posterior.compute_information()
    )
    lower = prior.supports[:, :1]
    upper = prior.supports[:, 1:2]
    is_in_support = ((lower < parameters) & (parameters < upper)).all(axis=0)

    origin = np.zeros(len(parameters))
    gradient = np.empty(len(parameters))
    log_joint = np.full(coefficients.shape[1], -np.inf)
    for index in np.flatnonzero(is_in_support):
        unconstrained = prior.unconstrain(parameters[:, index])
        centered = preconditioner._replace(center=unconstrained)
        log_density = compute_log_density(posterior.arrays, centered, origin, gradient)
        log_jacobian = np.log(np.diag(prior.compute_jacobian(unconstrained))).sum()
        log_joint[index] = log_density - log_jacobian
    return np.nan_to_num(log_joint, nan=-np.inf, neginf=-np.inf) + log_constant


def _convert_to_parameters(
    parameterization: Parameterization, coefficients: FloatArray
) -> tuple[FloatArray, float]:
    """Return the (free parameter, point) values of the (coefficient, point) ``coefficients``.

    Also return the constant that makes their compiled log density a normalized one of the
    coefficients and the responses.
    """
    layout = parameterization.layout
    parameters = parameterization.from_coefficients @ coefficients
    matrix = parameterization.to_coefficients.toarray()
    log_constant = layout.observations.total_count * np.log(layout.mixture.circle.radians_per_unit)
    log_constant -= np.linalg.slogdet(matrix @ matrix.T)[1] / 2
    for term in layout.terms:
        if isinstance(term.prior.dist, DirichletLogOdds) and term.prior.dist.position == 0:
            # The gamma variables' sum is independent of the weights: set it to 1, and divide out.
            log_sum_density = stats.gamma.logpdf(1, term.prior.args["a"].sum())
            for indices in parameterization.indices[term][0]:
                parameters[indices] -= logsumexp(parameters[indices], axis=0)
                log_constant += np.log(len(indices)) / 2 - log_sum_density
    for spline in parameterization.population_prior.splines:
        if spline.period:
            # A density that is already periodic was summed over many periods.
            grid, step = np.linspace(
                0, spline.period, _PERIOD_GRID_SIZE, endpoint=False, retstep=True
            )
            log_constant -= logsumexp(PPoly(spline.cubics[:-1].T, spline.knots)(grid), b=step)
    return parameters, log_constant
