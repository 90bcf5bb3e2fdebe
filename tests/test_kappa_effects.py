"""Effects on kappa are recovered at any size of kappa."""

import numpy as np
import pytest
from oracles import fit_model, sample_headings, select_rows

import bambi_circmix as cm


@pytest.mark.parametrize(
    ("terms", "link", "control_kappa", "treated_kappa"),
    [
        ("treatment", "softplus", 2, 10),
        ("treatment", "softplus", 50, 150),
        ("treatment", "softplus", 600, 3000),
        ("treatment", "log", 600, 3000),
        ("0 + treatment", "softplus", 600, 3000),
    ],
)
def test_kappa_contrast_interval_covers_true_value(terms, link, control_kappa, treated_kappa):
    """At the nominal rate, fewer than 8 of 12 are covered with probability 0.007."""
    is_treated = np.arange(120) % 2 == 1
    covered_count = 0
    for seed in range(12):
        y = sample_headings(
            np.random.default_rng([7, seed]),
            120,
            200,
            np.where(is_treated, treated_kappa, control_kappa),
            period=360,
        )
        data = {"y": y, "treatment": np.where(is_treated, "on", "off")}
        options = {"family": "vonmises_mixtureK", "k": 1, "link": {"kappa": link}}
        fit = fit_model(["y ~ 1", f"kappa ~ {terms}"], data, seed, **options)
        row = select_rows(cm.contrast(*fit, "treatment"), "kappa").iloc[0]
        if row.lower < treated_kappa - control_kappa < row.upper:
            covered_count += 1
    assert covered_count >= 8


@pytest.mark.parametrize("terms", ["x", "0 + x + site"])
def test_slope_of_large_kappa_is_recovered(terms):
    rng = np.random.default_rng(1)
    x = rng.uniform(2000, 2020, 1500)
    y = sample_headings(rng, 1500, 10, 800 + 50 * (x - 2010), period=360)
    data = {"y": y, "x": x, "site": np.resize(["a", "b"], 1500)}
    row = cm.summary(*fit_model(["y ~ 1", f"kappa ~ {terms}"], data)).loc["kappa_x"]
    assert abs(row["mean"] - 50) < 3 * row["sd"] < 20


def test_group_sd_of_large_cell_means_is_recovered():
    rng = np.random.default_rng(2)
    animal = np.arange(4000) // 200
    is_lit = np.arange(4000) % 2
    kappa = np.where(is_lit, rng.normal(1000, 250, 20)[animal], 10)
    data = {"y": sample_headings(rng, 4000, 10, kappa, period=360), "animal": animal}
    data["light"] = np.where(is_lit, "lit", "dark")
    fit = fit_model(["y ~ 1", "kappa ~ 0 + light + (0 + light|animal)"], data)
    row = cm.summary(*fit).loc["kappa_light|animal_sigma[lit]"]
    assert abs(row["mean"] - 250) < 3 * row["sd"] < 250
