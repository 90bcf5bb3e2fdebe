"""Each predictive check flags only the misspecification that it tests."""

import runpy
from pathlib import Path

import bambi as bmb
import numpy as np
import pytest

import bambi_circmix as cm

BENCHMARK_PATH = Path(__file__).parents[1] / "benchmarks/predictive_checks.py"
simulate_headings = runpy.run_path(str(BENCHMARK_PATH))["simulate_headings"]


def fit_model(data, *formulas, family="vonmises_uniform"):
    model = cm.Model(bmb.Formula(*formulas or ["heading ~ 1"]), data, family, units="degrees")
    return model, model.fit(random_seed=0, cores=1, progressbar=False)


def get_flags(model, idata, **options):
    table = cm.predictive_check(model, idata, random_seed=0, **options)
    assert table.flagged.equals(table.advice != "")
    return {(row.level, row.statistic) for row in table[table.flagged].itertuples()}


def test_predictive_check_passes_correct_model():
    assert not get_flags(*fit_model(simulate_headings(np.random.default_rng(0))), by="animal")


def test_predictive_check_flags_missing_component():
    flags = get_flags(
        *fit_model(simulate_headings(np.random.default_rng(0), second_proportion=0.4)), by="animal"
    )
    assert {("population", "residuals"), ("population", "moment 2")} <= flags
    assert {level for level, _ in flags} == {"population"}


def test_predictive_check_flags_only_unmodeled_group_effects():
    data = simulate_headings(np.random.default_rng(0), weight_sd=1.5, mu_sd=15)
    flags = get_flags(*fit_model(data), by="animal")
    assert {("group", "weight"), ("group", "mu")} <= flags
    assert {level for level, _ in flags} == {"group"}
    model, idata = fit_model(data, "heading ~ (1|animal)", "weight ~ (1|animal)")
    assert "group" in set(cm.predictive_check(model, idata).level)
    assert not get_flags(model, idata)


@pytest.mark.parametrize(
    ("misspecification", "statistic"),
    [
        ({"repeat_probability": 0.7}, "weight"),
        ({"autocorrelation": 0.7}, "mu"),
        ({"autocorrelation": -0.7}, "mu"),
    ],
)
def test_predictive_check_flags_serial_dependence_in_interleaved_groups(
    misspecification, statistic
):
    data = simulate_headings(np.random.default_rng(0), **misspecification)
    data = data.iloc[np.argsort(data.groupby("animal").cumcount(), kind="stable")]
    model, idata = fit_model(data)
    assert ("serial", statistic) in get_flags(model, idata, by="animal")
    assert ("serial", statistic) not in get_flags(model, idata)


def test_predictive_check_subsample_preserves_row_order():
    data = simulate_headings(np.random.default_rng(0), autocorrelation=0.7)
    data = data.loc[np.tile(data.index, 24)]
    table = cm.predictive_check(*fit_model(data), random_seed=0).set_index(["level", "statistic"])
    assert table.observed["serial", "mu"] > 0.25
