"""Difficult designs with known parameters, fitted with default settings. Warnings are errors."""

import os
import subprocess
import sys
import warnings

import bambi as bmb
import numpy as np
import pandas as pd
import pytest
from numba.core.event import install_recorder
from oracles import compute_angular_difference, sample_headings
from scipy import stats
from scipy.special import softmax

import bambi_circmix as cm


def build_trial_data(animal_count, rows_per_animal):
    row_index = np.arange(animal_count * rows_per_animal)
    x = np.random.default_rng(0).uniform(-1, 1, len(row_index))
    return pd.DataFrame(
        {"animal": row_index // rows_per_animal, "treatment": row_index % 2, "x": x}
    )


def fit_and_summarize(formulas, data, family="vonmises_uniform", **options):
    model = cm.Model(bmb.Formula(*formulas), data, family, **options)
    idata = model.fit(random_seed=1, progressbar=False)
    return model, idata, cm.summary(model, idata)


def assert_recovered(table, true_values):
    for name, value in true_values.items():
        error = abs(compute_angular_difference(table["mean"][name], value))
        assert error < 3.5 * table["sd"][name] < 1, name


def test_fit_recovers_four_components_with_weight_effects():
    rng = np.random.default_rng(1)
    data = build_trial_data(40, 60)
    means = np.array([-2.4, -0.8, 0.8, 2.4])
    effects = np.array([0.8, 0, -0.5, 0])
    logits = rng.normal(0, 0.6, (40, 4))[data.animal] + np.outer(data.treatment, effects)
    label = (softmax(logits, axis=1).cumsum(axis=1) < rng.random((len(data), 1))).sum(axis=1)
    data["y"] = rng.vonmises(means[label], 10)
    formulas = "y ~ 1", "weight ~ treatment + (1|animal)"
    model, idata, table = fit_and_summarize(formulas, data, "vonmises_mixtureK", k=4)
    names = ["Intercept", "mu2_Intercept", "mu3_Intercept", "mu4_Intercept"]
    assert_recovered(table, dict(zip(names, means, strict=True)))
    assert_recovered(table, {f"weight{j + 1}_treatment": effects[j] for j in range(3)})
    assert_recovered(table, {"weight1_1|animal_sigma": 0.6 * 2**0.5, "weight2_Intercept": 0})
    np.testing.assert_allclose(table["mean"].filter(like="kappa"), 10, rtol=0.25)
    assert (cm.membership(model, idata).component.astype(int) == label + 1).mean() > 0.95


def test_fit_recovers_150_degree_treatment_effect():
    rng = np.random.default_rng(2)
    data = build_trial_data(1, 600)
    is_first_component = rng.random(600) < 0.7
    rotation = np.radians(150)
    data["y"] = rng.vonmises(
        np.where(is_first_component, -2, 1) + rotation * data.treatment,
        np.where(is_first_component, 12, 5),
    )
    table = fit_and_summarize(["y ~ treatment"], data, "vonmises_mixture2")[2]
    true_values = {
        "Intercept": -2,
        "mu2_Intercept": 1,
        "treatment": rotation,
        "mu2_treatment": rotation,
    }
    assert_recovered(table, true_values)


@pytest.mark.parametrize("period_count", [1, -1.5])
def test_fit_recovers_slope_spanning_full_period(period_count):
    data = build_trial_data(1, 300)
    data["y"] = sample_headings(
        np.random.default_rng(3), 300, 1 + period_count * np.pi * data.x, 8, 0.6
    )
    table = fit_and_summarize(["y ~ x"], data)[2]
    assert_recovered(table, {"Intercept": 1})
    assert table["mean"]["x"] == pytest.approx(period_count * np.pi, abs=0.2)


def test_fit_recovers_group_means_spread_over_circle():
    rng = np.random.default_rng(4)
    data = build_trial_data(36, 25)
    group_means = rng.permutation(36) * 2 * np.pi / 36
    data["y"] = sample_headings(rng, len(data), group_means[data.animal], 10, 0.8)
    model, idata, table = fit_and_summarize(["y ~ 1 + (1|animal)"], data)
    assert table["mean"]["1|animal_resultant"] < 0.25
    assert table.r_hat.max() < 1.02
    actual = cm.components(model, idata, by="animal").query("parameter == 'mu'")
    assert np.abs(compute_angular_difference(actual["mean"], group_means)).max() < 0.35
    assert ((actual.upper - actual.lower) % (2 * np.pi) < 0.6).all()


def test_fit_recovers_group_opposite_population_mean():
    rng = np.random.default_rng(5)
    data = build_trial_data(20, 30)
    group_effects = np.r_[np.pi, rng.normal(0, 0.4, 19)]
    data["y"] = sample_headings(rng, len(data), 0.5 + group_effects[data.animal], 10, 0.8)
    table = fit_and_summarize(["y ~ 1 + (1|animal)"], data)[2]
    assert_recovered(table, {"1|animal[0]": np.pi, "Intercept": 0.5})
    assert_recovered(table, {"1|animal_resultant": np.exp(-np.mean(group_effects**2) / 2)})
    assert table.r_hat.max() < 1.02


def test_seeded_fit_is_reproducible_across_processes():
    program = """
import hashlib, bambi as bmb, numpy as np, pandas as pd, bambi_circmix as cm
y = np.random.default_rng(0).vonmises(np.tile([0, 2.5], 60), 8)
data = pd.DataFrame({"y": y, "a": np.repeat(list("uvwxyz"), 20), "b": np.tile(list("pqr"), 40)})
formula = bmb.Formula("y ~ (1|a) + (1|b)", "kappa ~ b", "weight ~ (1|a)")
idata = cm.Model(formula, data, "vonmises_mixture2").fit(150, random_seed=3, progressbar=False)
print({name: hashlib.md5(v.values.tobytes()).hexdigest() for name, v in idata.posterior.items()})
"""
    first_output, second_output = (
        subprocess.check_output(
            [sys.executable, "-c", program], env=os.environ | {"PYTHONHASHSEED": hash_seed}
        )
        for hash_seed in "12"
    )
    assert b"Intercept" in first_output
    assert first_output == second_output


@pytest.mark.parametrize("scale", [1e-6, 1e3, 1e12])
def test_fit_is_invariant_to_covariate_scale(scale):
    data = build_trial_data(1, 300)
    data["y"] = sample_headings(np.random.default_rng(6), 300, 1 + 0.8 * data.x, 8, 0.7)
    formulas = "y ~ x", "kappa ~ x", "weight ~ x"
    unscaled_summary, scaled_summary = (
        fit_and_summarize(formulas, data.assign(x=data.x * factor))[2] for factor in (1, scale)
    )
    slope_names = ["x", "kappa_x", "weight_x"]
    assert (
        abs(scaled_summary["mean"] * scale - unscaled_summary["mean"])
        < 0.2 * unscaled_summary["sd"]
    )[slope_names].all()


def test_fit_recovers_cell_means_of_many_levels():
    rng = np.random.default_rng(7)
    data = build_trial_data(25, 30)
    level_means = rng.uniform(-np.pi, np.pi, 25)
    data["y"] = sample_headings(rng, len(data), level_means[data.animal], 15, 0.7)
    table = fit_and_summarize(["y ~ 0 + C(animal)"], data)[2]
    assert np.abs(compute_angular_difference(table["mean"][:25], level_means)).max() < 0.3


def test_fit_recovers_kappa_from_rounded_angles():
    rng = np.random.default_rng(8)
    y = np.degrees(rng.vonmises(np.where(rng.random(800) < 0.6, 1, 3.5), 3)) % 360
    data = pd.DataFrame({"y": (y / 22.5).round() * 22.5})
    table = fit_and_summarize(["y ~ 1"], data, "vonmises_mixture2", units="degrees")[2]
    np.testing.assert_allclose(table["mean"].filter(like="kappa"), 3, atol=1)


def test_fit_of_identical_angles_recovers_mean_and_warns():
    with pytest.warns(cm.MixtureWarning) as caught_warnings:
        table = fit_and_summarize(["y ~ 1"], pd.DataFrame({"y": [1.0] * 240}))[2]
    assert any("spike" in str(warning.message) for warning in caught_warnings)
    assert table["mean"]["Intercept"] == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("kappa", [0.5, 400])
def test_fit_recovers_extreme_kappa_from_150_rows(kappa):
    y = stats.vonmises(kappa).ppf((np.arange(150) + 0.5) / 150)
    model, idata, _ = fit_and_summarize(["y ~ 1"], pd.DataFrame({"y": y}), "vonmises_mixtureK", k=1)
    actual = cm.components(model, idata).set_index("parameter")["mean"]
    assert actual["kappa"] == pytest.approx(kappa, rel=0.2)


def test_group_effects_identify_component_pairing():
    """Rotating three equal components by 120° leaves the pooled density unchanged."""
    rng = np.random.default_rng(9)
    data = build_trial_data(30, 48)
    label = rng.integers(3, size=len(data))
    group_effects = rng.normal(0, 0.2, (30, 3))[data.animal, label]
    data["y"] = rng.vonmises(0.5 + group_effects + (label + data.treatment) * 2 * np.pi / 3, 30)
    table = fit_and_summarize(["y ~ treatment + (1|animal)"], data, "vonmises_mixtureK", k=3)[2]
    np.testing.assert_allclose(table["mean"].filter(like="treatment"), 2 * np.pi / 3, atol=0.1)


def test_refit_with_same_formula_does_not_recompile():
    def run_analysis(animal_count, rows_per_animal, group_sd):
        rng = np.random.default_rng(rows_per_animal)
        animal = np.arange(animal_count * rows_per_animal) // rows_per_animal
        mu = (
            np.where(rng.random(len(animal)) < 0.5, 1, 4)
            + rng.normal(0, group_sd, animal_count)[animal]
        )
        data = pd.DataFrame({"y": rng.vonmises(mu, 6), "animal": animal})
        model = cm.Model("y ~ (1|animal)", data, "vonmises_mixture2")
        idata = model.fit(draws=rows_per_animal + 7, random_seed=0, progressbar=False)
        cm.membership(model, idata, by="animal")
        return idata

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", cm.MixtureWarning)
        run_analysis(5, 40, 0.1)
        with install_recorder("numba:compile") as compile_events:
            idata = run_analysis(12, 100, 1.5)
    assert "depth" not in idata["sample_stats"]  # sampled by HMC within Gibbs, not NUTS
    assert not compile_events.buffer


def test_default_fit_does_not_import_jax():
    """ArviZ registers it lazily, and some SciPy calls then spend a second on loading it."""
    pytest.importorskip("jax")
    script = (
        "import sys, numpy as np, pandas as pd, bambi_circmix as cm;"
        "y = np.random.default_rng(0).vonmises(np.tile([0, 2.5], 200), 9);"
        "data = pd.DataFrame({'y': y, 'animal': np.arange(400) // 20});"
        "cm.Model('y ~ (1|animal)', data, 'vonmises_mixture2').fit(random_seed=0);"
        "print('jaxlib' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).endswith("False\n")
