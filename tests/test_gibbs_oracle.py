"""Both samplers against a plain latent-indicator Gibbs sampler, which shares no code with them."""

import bambi as bmb
import numpy as np
import pandas as pd
import pytest
from oracles import compute_angular_difference, compute_kappa_prior
from scipy.special import expit, i0e

import bambi_circmix as cm
from bambi_circmix.inference import sampling

TWO_PI = 2 * np.pi
KAPPA_GRID = np.geomspace(0.01, 500, 300)
SD_GRID = np.geomspace(0.01, 30, 160)
EFFECT_GRID = np.linspace(-np.pi, np.pi, 400, endpoint=False)


def sample_from_grid(rng, grid, log_density):
    return grid[(log_density + rng.gumbel(size=log_density.shape)).argmax(axis=-1)]


def run_gibbs_sampler(y, animal, iteration_count, rng):
    """Sample ``y ~ 1 + (1|animal)`` under `vonmises_uniform` and the documented priors."""
    wrapped_normal_terms = np.exp(
        -0.5 * ((EFFECT_GRID + TWO_PI * np.arange(-30, 31)[:, None, None]) / SD_GRID[:, None]) ** 2
    )
    # Shape (sds, effects).
    effect_log_prior = np.log(wrapped_normal_terms.sum(axis=0) / SD_GRID[:, None] + 1e-300)
    sd_log_prior = np.log(SD_GRID) - 2.5 * np.log1p((SD_GRID / (0.08 * TWO_PI)) ** 2 / 4)
    kappa_log_prior = np.log(KAPPA_GRID * compute_kappa_prior(KAPPA_GRID))
    animal_count = animal.max() + 1
    log_i0 = np.log(i0e(KAPPA_GRID)) + KAPPA_GRID
    mu = 0.0
    kappa = 5.0
    weight = 0.5
    sd_index = 100
    effect_indices = np.full(animal_count, 200)
    for _ in range(iteration_count):
        row_means = mu + EFFECT_GRID[effect_indices][animal]
        weighted_density = weight * np.exp(kappa * (np.cos(y - row_means) - 1)) / i0e(kappa)
        responsibilities = weighted_density / (weighted_density + 1 - weight)
        is_directed = rng.random(len(y)) < responsibilities
        weight = rng.beta(1 + is_directed.sum(), 1 + (~is_directed).sum())
        log_likelihood = (
            KAPPA_GRID * np.cos(y - row_means)[is_directed].sum() - is_directed.sum() * log_i0
        )
        kappa = sample_from_grid(rng, KAPPA_GRID, kappa_log_prior + log_likelihood)
        # Sample each animal's effect with its labels marginalized, so that it can change mode.
        grid_density = (
            weight * np.exp(kappa * (np.cos(y[:, None] - mu - EFFECT_GRID) - 1)) / i0e(kappa)
        )
        row_log_likelihood = np.log(grid_density + 1 - weight)
        log_likelihood = row_log_likelihood.reshape(animal_count, -1, len(EFFECT_GRID)).sum(axis=1)
        effect_indices = sample_from_grid(
            rng, np.arange(len(EFFECT_GRID)), effect_log_prior[sd_index] + log_likelihood
        )
        sd_index = sample_from_grid(
            rng,
            np.arange(len(SD_GRID)),
            sd_log_prior + effect_log_prior[:, effect_indices].sum(axis=1),
        )
        # Sample the population mean, conditional on each animal's mean direction.
        shifted_indices = (effect_indices - np.arange(len(EFFECT_GRID))[:, None]) % len(EFFECT_GRID)
        shift_index = sample_from_grid(
            rng,
            np.arange(len(EFFECT_GRID)),
            effect_log_prior[sd_index, shifted_indices].sum(axis=1),
        )
        mu = mu + shift_index * TWO_PI / len(EFFECT_GRID)
        effect_indices = shifted_indices[shift_index]
        yield (
            mu,
            kappa,
            weight,
            SD_GRID[sd_index],
            mu + EFFECT_GRID[effect_indices[0]],
            *responsibilities,
        )


@pytest.fixture(scope="module")
def bimodal_reference():
    """Six animals, of which the first has two tight clusters, and so two modes."""
    rng = np.random.default_rng(5)
    animal = np.repeat(np.arange(6), 14)
    y = rng.vonmises(3 + np.array([0, -0.9, -0.4, 0.1, 0.5, 0.9])[animal], 25)
    y = np.where(rng.random(len(y)) < 0.75, y, rng.uniform(-np.pi, np.pi, len(y)))
    y[:14] = compute_angular_difference(
        np.repeat([2.1, 3.9], 7) + np.tile(np.linspace(-0.2, 0.2, 7), 2), 0
    )
    draws = np.array(list(run_gibbs_sampler(y, animal, 8000, rng)))[500:]
    return pd.DataFrame({"y": y, "animal": animal}), draws


def compute_statistics(mu, kappa, weight, sd, first_group_mean):
    return np.array(
        [
            np.cos(mu),
            np.sin(mu),
            np.log(kappa),
            weight,
            np.exp(-(sd**2) / 2),
            np.sin(first_group_mean - 3),
        ]
    )


def assert_moments_match(actual, expected):
    for power in (1, 2):
        actual_powers = actual**power
        expected_powers = expected**power
        # Standard errors from 20 batches of each.
        squared_errors = [
            np.var([batch.mean(1) for batch in np.array_split(values, 20, 1)], axis=0) / 19
            for values in (actual_powers, expected_powers)
        ]
        difference = actual_powers.mean(1) - expected_powers.mean(1)
        assert (np.abs(difference) < 4 * np.sqrt(sum(squared_errors))).all()


def fit_and_summarize(data):
    model = cm.Model(bmb.Formula("y ~ 1 + (1|animal)"), data)
    idata = model.fit(2500, random_seed=1, progressbar=False)
    draws = idata["posterior"].to_dataset().stack(sample=("chain", "draw"))
    mu = draws["Intercept"]
    kappa = np.logaddexp(0, draws["kappa_Intercept"])
    weight = expit(draws["weight_Intercept"])
    sd = draws["1|animal_sigma"]
    return model, idata, compute_statistics(mu, kappa, weight, sd, mu + draws["1|animal"][0])


def test_fit_matches_gibbs_with_bimodal_group(bimodal_reference):
    data, gibbs_draws = bimodal_reference
    model, idata, actual = fit_and_summarize(data)
    expected = compute_statistics(*gibbs_draws.T[:5])
    assert 0.2 < (expected[-1] > 0).mean() < 0.8
    assert_moments_match(actual, expected)
    responsibilities = cm.membership(model, idata).p_directed
    np.testing.assert_allclose(responsibilities, gibbs_draws[:, 5:].mean(axis=0), atol=0.03)


def test_nuts_matches_gibbs_with_unimodal_groups(bimodal_reference):
    data = bimodal_reference[0].copy()
    data.loc[:13, "y"] = np.linspace(2.7, 3.14, 14)
    gibbs_draws = np.array(
        list(run_gibbs_sampler(data.y.values, data.animal.values, 6000, np.random.default_rng(6)))
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(sampling.hmc_within_gibbs, "HMCWithinGibbsSampler")
        model, idata, actual = fit_and_summarize(data)
    assert_moments_match(actual, compute_statistics(*gibbs_draws[500:].T[:5]))
    responsibilities = cm.membership(model, idata).p_directed
    np.testing.assert_allclose(responsibilities, gibbs_draws[500:, 5:].mean(axis=0), atol=0.02)
