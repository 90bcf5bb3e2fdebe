"""The normalizing constant of a density, by bridge sampling with the optimal bridge function."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, optimize, stats
from scipy.special import expit, logsumexp, softmax

from bambi_circmix._utils.indices import select_stratified_indices
from bambi_circmix._utils.typing import FloatArray
from bambi_circmix.posterior import convergence

type _Normal = Any  # a frozen `scipy.stats.multivariate_normal`, whose class is private

_MAX_CLUSTER_COUNT = 10
_MIN_DRAWS_PER_DIMENSION = 15  # of each initial cluster
_EM_ITERATION_COUNT = 20
_BRACKET_HALF_WIDTH = 100  # nats


class LogEvidence(NamedTuple):
    """An estimate of a log normalizing constant, and its Monte Carlo standard error."""

    value: float
    mcse: float


UNDEFINED_EVIDENCE = LogEvidence(np.nan, np.nan)


class _NormalMixture(NamedTuple):
    """The proposal distribution."""

    weights: FloatArray
    normals: list[_Normal]

    def sample_points(self, count: int, rng: np.random.Generator) -> FloatArray:
        """Return ``count`` draws, as (point, dimension)."""
        cluster_sizes = rng.multinomial(count, self.weights)
        return np.vstack(
            [
                normal.rvs(size, rng).reshape(size, normal.dim)
                for normal, size in zip(self.normals, cluster_sizes, strict=True)
            ]
        )

    def compute_log_density(self, points: FloatArray) -> FloatArray:
        """Return the log density at each of the (point, dimension) ``points``."""
        log_densities = [normal.logpdf(points) for normal in self.normals]
        return logsumexp(log_densities, axis=0, b=self.weights[:, None])


def estimate_log_normalizer(
    compute_log_density: Callable[[FloatArray], FloatArray],
    draws: FloatArray,
    chain_count: int,
    rng: np.random.Generator,
) -> LogEvidence:
    """Estimate the log integral of an unnormalized density from its draws.

    Parameters
    ----------
    compute_log_density : callable
        Maps (dimension, point) to the (point) of unnormalized log densities.
    draws : array of float
        The (dimension, chain × draw) matrix.
    chain_count : int
    rng : numpy.random.Generator
    """
    draw_count = draws.shape[1]
    # The first half of each chain fits the proposal, and the second enters the estimate.
    is_first_half = np.arange(draw_count) * 2 * chain_count // draw_count % 2 == 0
    proposal = _fit_normal_mixture(draws[:, is_first_half].T)
    proposal_points = proposal.sample_points(draw_count, rng)

    def compute_log_ratios(points: FloatArray) -> FloatArray:
        return compute_log_density(points.T) - proposal.compute_log_density(points)

    posterior_log_ratios = compute_log_ratios(draws[:, ~is_first_half].T)
    return _solve_bridge_equation(posterior_log_ratios, compute_log_ratios(proposal_points))


def _solve_bridge_equation(
    posterior_log_ratios: FloatArray, proposal_log_ratios: FloatArray
) -> LogEvidence:
    """Solve the optimal bridge's equation, given log(posterior / proposal) at draws of each."""
    log_size_ratio = np.log(len(posterior_log_ratios) / len(proposal_log_ratios))

    def compute_terms(log_normalizer: float) -> tuple[FloatArray, FloatArray]:
        posterior_terms = expit(log_normalizer - log_size_ratio - posterior_log_ratios)
        proposal_terms = expit(proposal_log_ratios + log_size_ratio - log_normalizer)
        return posterior_terms, proposal_terms

    def compute_residual(log_normalizer: float) -> float:
        posterior_terms, proposal_terms = compute_terms(log_normalizer)
        return proposal_terms.sum() - posterior_terms.sum()

    median_log_ratio = np.median(posterior_log_ratios)
    lower = median_log_ratio - _BRACKET_HALF_WIDTH
    upper = median_log_ratio + _BRACKET_HALF_WIDTH
    if not compute_residual(lower) > 0 > compute_residual(upper):
        return UNDEFINED_EVIDENCE
    log_normalizer = optimize.brentq(compute_residual, lower, upper)

    posterior_terms, proposal_terms = compute_terms(log_normalizer)
    ess = convergence.compute_ess(posterior_terms[None, None], "mean")[0]
    posterior_variance = stats.variation(posterior_terms) ** 2 / ess
    proposal_variance = stats.variation(proposal_terms) ** 2 / len(proposal_terms)
    return LogEvidence(log_normalizer, np.sqrt(posterior_variance + proposal_variance))


def _fit_normal_mixture(points: FloatArray) -> _NormalMixture:
    """Fit a mixture of normals to the (point, dimension) ``points`` by EM.

    One normal would not do: the posterior of a redundant component has many shapes.
    """
    point_count, dimension = points.shape
    variances = points.var(axis=0)
    supported_count = point_count // (_MIN_DRAWS_PER_DIMENSION * dimension)
    cluster_count = int(np.clip(supported_count, 1, _MAX_CLUSTER_COUNT))
    centers = points[select_stratified_indices(point_count, cluster_count)]
    responsibilities = softmax(-((points - centers[:, None]) ** 2 / variances).sum(axis=2), axis=0)
    for _ in range(_EM_ITERATION_COUNT):
        # Drop the clusters that are too small for a covariance, but never the largest.
        cluster_sizes = responsibilities.sum(axis=1)
        min_size = min(2 * dimension, cluster_sizes.max())
        responsibilities = responsibilities[cluster_sizes >= min_size]
        normals = [
            _fit_weighted_normal(points, point_weights, variances)
            for point_weights in responsibilities + 1e-12
        ]
        weights = responsibilities.sum(axis=1) / responsibilities.sum()
        log_densities = np.array([normal.logpdf(points) for normal in normals])
        responsibilities = softmax(log_densities + np.log(weights)[:, None], axis=0)
    return _NormalMixture(weights, normals)


def _fit_weighted_normal(
    points: FloatArray, point_weights: FloatArray, variances: FloatArray
) -> _Normal:
    """Fit a normal to (point, dimension) ``points``, whose overall ``variances`` regularize it."""
    total_weight = point_weights.sum()
    covariance = np.atleast_2d(np.cov(points.T, aweights=point_weights, bias=True))
    covariance += np.diag(np.diag(covariance) * points.shape[1] / total_weight + 1e-8 * variances)
    factorized = stats.Covariance.from_cholesky(linalg.cholesky(covariance, lower=True))
    return stats.multivariate_normal(point_weights @ points / total_weight, factorized)
