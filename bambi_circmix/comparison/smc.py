"""The predictive density of a new group, by tempered sequential Monte Carlo over its effects."""

import numpy as np
from scipy.special import logsumexp, softmax

from bambi_circmix._utils.typing import FloatArray, IntArray
from bambi_circmix.coefficients.blocks import append_new_group_effects
from bambi_circmix.design.matrices import Design

_MAX_ESS_REDUCTION = 1.6  # the number of particles ÷ their ESS, after one temperature increment
_INCREMENT_DECAY = 0.8
_METROPOLIS_STEP_COUNT = 6  # at each temperature
_INITIAL_STEP_SIZE = 0.7
_TARGET_ACCEPTANCE_RATE = 0.3


def estimate_log_predictive_smc(
    design: Design, coefficient_draws: FloatArray, rng: np.random.Generator
) -> float:
    """Return the log of new rows' joint density, averaged over draws and over unseen effects.

    Few effects drawn from the population suit a group with many rows. So its likelihood is
    tempered, and Metropolis steps update the effects at each temperature.

    Parameters
    ----------
    design : Design
        The new rows.
    coefficient_draws : array of float
        The (coefficient, draw) matrix of the fit. Each draw starts one particle.
    rng : numpy.random.Generator
    """
    fitted_count, particle_count = coefficient_draws.shape
    compute_log_likelihood = design.latent.compute_total_log_likelihood
    particles = append_new_group_effects(design, coefficient_draws, rng)
    has_new_effects = len(particles) > fitted_count
    log_likelihood = compute_log_likelihood(particles)
    log_predictive = 0.0
    remaining_temperature = 1.0
    step_size = _INITIAL_STEP_SIZE
    while True:
        increment = remaining_temperature
        if has_new_effects:
            increment = _choose_temperature_increment(log_likelihood, remaining_temperature)
        log_weights = increment * log_likelihood
        log_predictive += logsumexp(log_weights, b=1 / particle_count)
        remaining_temperature -= increment
        if not remaining_temperature:
            return float(log_predictive)

        ancestor_indices = _resample_systematically(log_weights, rng)
        particles = particles[:, ancestor_indices]
        log_likelihood = log_likelihood[ancestor_indices]
        temperature = 1 - remaining_temperature
        for _ in range(_METROPOLIS_STEP_COUNT):
            proposals = _propose_effects(design, particles, fitted_count, step_size, rng)
            proposal_log_likelihood = compute_log_likelihood(proposals)
            log_acceptance_ratio = temperature * (proposal_log_likelihood - log_likelihood)
            is_accepted = log_acceptance_ratio > -rng.exponential(size=particle_count)
            particles[:, is_accepted] = proposals[:, is_accepted]
            log_likelihood[is_accepted] = proposal_log_likelihood[is_accepted]
            step_size = min(step_size * np.exp(is_accepted.mean() - _TARGET_ACCEPTANCE_RATE), 1)


def _choose_temperature_increment(log_likelihood: FloatArray, max_increment: float) -> float:
    """Reduce ``max_increment`` until the weights from the (particle) log-likelihoods are even."""
    particle_count = len(log_likelihood)
    increment = max_increment
    while (softmax(increment * log_likelihood) ** 2).sum() * particle_count > _MAX_ESS_REDUCTION:
        increment *= _INCREMENT_DECAY
    return increment


def _resample_systematically(log_weights: FloatArray, rng: np.random.Generator) -> IntArray:
    """Return the (particle) of ancestors, drawn in proportion to the unnormalized weights."""
    particle_count = len(log_weights)
    cumulative_weights = softmax(log_weights).cumsum()[:-1]
    quantiles = (np.arange(particle_count) + rng.random()) / particle_count
    return np.searchsorted(cumulative_weights, quantiles)


def _propose_effects(
    design: Design,
    particles: FloatArray,
    fitted_count: int,
    step_size: float,
    rng: np.random.Generator,
) -> FloatArray:
    """Return (coefficient, particle) proposals that change only the new groups' effects.

    Those follow the first ``fitted_count`` coefficients. Each is a weighted sum of its current
    value and two draws from its prior; a larger ``step_size`` gives the draws more weight.
    """
    step_sizes = np.minimum(step_size * rng.lognormal(0, 0.5, particles.shape[1]), 1)
    # These three weights sum to 1, as do their squares: any normal prior is preserved.
    current_weight = np.sqrt(1 - step_sizes**2)
    mean_noise_weight = (1 - current_weight) / 2
    half_difference = np.sqrt((1 - current_weight) * (1 + 3 * current_weight)) / 2
    first_weight = mean_noise_weight + half_difference
    second_weight = mean_noise_weight - half_difference

    proposals = append_new_group_effects(design, particles[:fitted_count], rng)
    second_draws = append_new_group_effects(design, particles[:fitted_count], rng)
    effects = slice(fitted_count, None)
    proposals[effects] *= first_weight
    proposals[effects] += (
        second_weight * second_draws[effects] + current_weight * particles[effects]
    )
    return proposals
