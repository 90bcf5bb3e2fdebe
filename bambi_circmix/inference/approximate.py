"""Fast alternatives to sampling: the mode, a Laplace approximation and a variational one.

All work in the sampler's coordinates, in which each group effect is standardized by its conditional
mean and sd. A mode there does not collapse to a group sd of 0, and a normal distribution fits well.
"""

import numpy as np
from scipy import linalg

from bambi_circmix._utils.optimize import LogDensity, maximize_log_density
from bambi_circmix._utils.typing import FloatArray
from bambi_circmix.inference.log_density import compute_log_density
from bambi_circmix.inference.posterior import Posterior

METHODS = ("map", "laplace", "vi")

_MAX_ITERATIONS = 300
_GRADIENT_TOLERANCE = 1e-3
_LOG_DENSITY_AFTER_OVERFLOW = -1e12

_MAX_LAPLACE_SIZE = 4000  # free parameters; the covariance is dense
_FINITE_DIFFERENCE_STEP = 1e-3
_MIN_CURVATURE = 0.01  # an sd of 10, on a scale where 1 is expected

_ANTITHETIC_PAIR_COUNT = 64
_INITIAL_LOG_SD = -0.5


def sample_approximation(
    posterior: Posterior, mode: FloatArray, method: str, draw_count: int, rng: np.random.Generator
) -> FloatArray:
    """Return (coefficient, draw) draws from an approximation around the free parameters ``mode``.

    ``method`` is one of `METHODS`. For ``"map"``, the only draw is the maximum itself.
    """
    if method == "laplace" and posterior.size > _MAX_LAPLACE_SIZE:
        raise ValueError(f"{posterior.size} coefficients are too many for 'laplace'. Use 'vi'.")
    preconditioner = posterior.build_preconditioner(mode, posterior.compute_information(mode))

    def evaluate_log_density(z: FloatArray) -> tuple[float, FloatArray]:
        gradient = np.empty(posterior.size)
        value = compute_log_density(posterior.arrays, preconditioner, z, gradient)
        if np.isfinite(value) and np.isfinite(gradient).all():
            return value, gradient
        return _LOG_DENSITY_AFTER_OVERFLOW, 0 * z

    z_mode = _find_maximum(evaluate_log_density, np.zeros(posterior.size))
    noise = rng.normal(size=(draw_count, posterior.size))
    if method == "map":
        z_draws = z_mode[None]
    elif method == "laplace":
        z_draws = z_mode + noise @ _compute_laplace_scale(evaluate_log_density, z_mode).T
    else:
        mean, sd = _fit_mean_field(evaluate_log_density, z_mode, rng)
        z_draws = mean + noise * sd
    parameter_draws = [posterior.transform_to_parameters(preconditioner, z) for z in z_draws]
    return posterior.to_coefficients @ np.column_stack(parameter_draws)


def _find_maximum(log_density: LogDensity, initial_point: FloatArray) -> FloatArray:
    """Return the point that maximizes ``log_density``."""
    return maximize_log_density(log_density, initial_point, _MAX_ITERATIONS, _GRADIENT_TOLERANCE)[1]


def _compute_laplace_scale(log_density: LogDensity, z_mode: FloatArray) -> FloatArray:
    """Return a square root of the inverse of the negative Hessian at ``z_mode``."""
    gradient_differences = [
        log_density(z_mode - step)[1] - log_density(z_mode + step)[1]
        for step in _FINITE_DIFFERENCE_STEP * np.eye(len(z_mode))
    ]
    precision = np.array(gradient_differences) / (2 * _FINITE_DIFFERENCE_STEP)
    eigenvalues, eigenvectors = linalg.eigh((precision + precision.T) / 2)
    if eigenvalues[0] < _MIN_CURVATURE:
        raise ValueError(
            "The posterior is flat in some direction, as it is around an empty component, so it "
            "has no Laplace approximation. Sample it with fit(), or use fewer components."
        )
    return eigenvectors / np.sqrt(eigenvalues)


def _fit_mean_field(
    log_density: LogDensity, z_mode: FloatArray, rng: np.random.Generator
) -> tuple[FloatArray, FloatArray]:
    """Return the (coordinate) mean and sd of the independent normals that maximize the ELBO.

    The ELBO is estimated on fixed draws, so its optimization needs no step size and terminates.
    """
    noise = rng.normal(size=(_ANTITHETIC_PAIR_COUNT, len(z_mode)))
    noise = np.vstack([noise, -noise]) / np.sqrt((noise**2).mean(axis=0))

    def compute_elbo(variational_parameters: FloatArray) -> tuple[float, FloatArray]:
        mean, log_sd = np.split(variational_parameters, 2)
        deviations = noise * np.exp(log_sd)
        evaluations = [log_density(z) for z in mean + deviations]
        log_densities = np.array([value for value, _ in evaluations])
        gradients = np.array([gradient for _, gradient in evaluations])
        elbo_gradient = np.r_[gradients.mean(axis=0), (gradients * deviations).mean(axis=0) + 1]
        return log_densities.mean() + log_sd.sum(), elbo_gradient

    initial_point = np.r_[z_mode, np.full(len(z_mode), _INITIAL_LOG_SD)]
    mean, log_sd = np.split(_find_maximum(compute_elbo, initial_point), 2)
    return mean, np.exp(log_sd)
