"""Fits under priors that make components non-exchangeable, or that constrain a direction."""

import bambi as bmb
import numpy as np
import pandas as pd
import pytest
from oracles import compute_angular_difference

import bambi_circmix as cm


def simulate_clusters(sizes, directions, kappas):
    rng = np.random.default_rng(0)
    y = rng.vonmises(np.radians(directions).repeat(sizes), np.repeat(kappas, sizes))
    return pd.DataFrame({"y": np.degrees(y) % 360})


def fit_components(model):
    return cm.components(model, model.fit(random_seed=1, progressbar=False))


@pytest.mark.parametrize(
    "priors",
    [
        {
            "kappa1": bmb.Prior("Gamma", alpha=50, beta=1),
            "kappa2": bmb.Prior("Gamma", alpha=5, beta=1),
        },
        {"weight": bmb.Prior("Beta", alpha=80, beta=20)},
        {"weight": bmb.Prior("Dirichlet", a=[80, 20])},
    ],
)
def test_natural_scale_prior_identifies_labels(priors):
    data = simulate_clusters([80, 20], [250, 70], [50, 5])
    table = fit_components(cm.Model("y ~ 1", data, "vonmises_mixture2", priors, units="degrees"))
    np.testing.assert_allclose(table.query("parameter == 'mu'")["mean"], [250, 70], atol=15)


def test_unequal_dirichlet_prior_identifies_labels():
    data = simulate_clusters([120, 40, 10], [200, 80, 320], [30, 30, 30])
    priors = {"weight": bmb.Prior("Dirichlet", a=[60, 20, 5])}
    table = fit_components(
        cm.Model("y ~ 1", data, "vonmises_mixtureK", priors, k=3, units="degrees")
    )
    np.testing.assert_allclose(table.query("parameter == 'mu'")["mean"], [200, 80, 320], atol=8)


@pytest.mark.parametrize("directions", [(90, 270), (100, 260), (270, 90)])
def test_intercept_prior_with_large_rotation_matches_grid_integration(directions):
    data = simulate_clusters([15, 15], directions, [4, 4]).assign(t=np.repeat(["a", "b"], 15))
    priors = {"Intercept": cm.direction_prior(0, 30), "kappa": 4}
    table = fit_components(
        cm.Model("y ~ t", data, "vonmises_mixtureK", priors, k=1, units="degrees")
    )

    center, rotation = np.meshgrid(np.arange(-90, 90.0), np.arange(-400, 400.0))
    level_means = np.stack([center - rotation / 2, center + rotation / 2])
    log_density = -0.5 * (center / (30 / 1.96)) ** 2 - 0.5 * (rotation / 90) ** 2
    for y, mean in zip(data.y, level_means.repeat(15, axis=0), strict=True):
        log_density += 4 * np.cos(np.radians(y - mean))
    vectors = np.exp(log_density - log_density.max() + 1j * np.radians(level_means)).sum(
        axis=(1, 2)
    )
    actual = table.query("parameter == 'mu'")["mean"]
    np.testing.assert_allclose(
        compute_angular_difference(actual, np.angle(vectors, deg=True), 360), 0, atol=0.7
    )


@pytest.mark.parametrize("prior", [bmb.Prior("Beta", alpha=1, beta=1), bmb.Prior("Uniform")])
def test_probability_prior_on_log_odds_raises(prior):
    data = simulate_clusters([10], [0], [3])
    with pytest.raises(ValueError, match=r"'weight1' is log-odds.*Dirichlet"):
        cm.Model("y ~ 1", data, "vonmises_mixtureK", {"weight": prior}, k=2, units="degrees")
