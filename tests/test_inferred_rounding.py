"""The rounding step is inferred, and applied where it would bias kappa."""

import json

import numpy as np
import pandas as pd
import pytest
from oracles import fit_model, sample_headings, select_rows

import bambi_circmix as cm
from bambi_circmix.circle import Circle
from bambi_circmix.design.rounding import infer_resolution

DEGREES = Circle(360.0)


def sample_rounded(step, kappa=30, row_count=400, weight=0.8, mean=77, seed=0):
    angles = sample_headings(np.random.default_rng(seed), row_count, mean, kappa, weight, 360)
    return np.round(angles / step) * step % 360


def get_recorded_resolution(idata):
    return json.loads(idata["posterior"].attrs["circmix_model"]).get("resolution=")


@pytest.mark.parametrize("step", [0.1, 1, 5, 10, 15, 22.5, 30, 45])
@pytest.mark.parametrize("row_count", [25, 3000])
def test_step_is_inferred_in_any_units_and_rotation(step, row_count):
    angles = sample_rounded(step, 3, row_count)
    for period, offset in ((360.0, 0), (360.0, 13.7), (24.0, 0), (2 * np.pi, -180)):
        scaled = (angles + offset) * period / 360
        if period == 360 or step >= 1:
            actual = infer_resolution(scaled, None, Circle(period))
            assert actual == pytest.approx(step * period / 360)


@pytest.mark.parametrize(
    "corrupt",
    [
        np.round,
        lambda angles: (angles + np.resize([1.5, 3, 4.5], len(angles))) % 360,
        lambda angles: np.r_[angles, 101.3],
        lambda angles: np.r_[angles, 11.25],
        lambda angles: np.r_[angles, np.linspace(1.1, 350.3, 9)],
        lambda angles: (angles - np.resize([2.2, 8.9], len(angles))) % 360,
        lambda angles: (angles + np.resize([0, 1.5, 4, 11.8], len(angles))) % 360,
        lambda angles: (angles + np.resize([3, 3.5], len(angles))) % 360,
    ],
)
def test_infer_resolution_tolerates_outliers_and_shifted_grids(corrupt):
    assert infer_resolution(corrupt(sample_rounded(22.5)), None, DEGREES) == 22.5


@pytest.mark.parametrize("k", [1, 4, 8, 12])
@pytest.mark.parametrize("kappa", [5, 400, 10_000])
def test_infer_resolution_ignores_evenly_spaced_components(k, kappa):
    means = np.resize(np.arange(k) * 360 / k, 600)
    unrounded_angles = sample_headings(np.random.default_rng(k), 600, means, kappa, period=360)
    assert infer_resolution(unrounded_angles, None, DEGREES) == 0
    assert infer_resolution(unrounded_angles.round(), None, DEGREES) == 1


def test_step_that_does_not_divide_period_is_inferred():
    days = 7 * np.round(np.random.default_rng(0).normal(20, 2, 200)) + 1
    assert infer_resolution(days, None, Circle(365.0)) == 7


def test_decimal_step_of_radians_is_inferred():
    angles = np.radians(sample_rounded(1e-9)).round(1)
    assert infer_resolution(angles, None, Circle()) == pytest.approx(0.1)


@pytest.mark.parametrize(("step", "kappa", "weight"), [(45, 8, 1), (30, 20, 0.7), (1, 8000, 0.9)])
def test_kappa_is_recovered_without_resolution(step, kappa, weight):
    fit = fit_model("y ~ 1", {"y": sample_rounded(step, kappa, 5000, weight)})
    assert get_recorded_resolution(fit[1]) == [step]
    assert select_rows(cm.components(*fit), "kappa")["mean"].item() == pytest.approx(
        kappa, rel=0.08
    )


def test_prior_tail_does_not_inflate_kappa_on_boundary_of_two_intervals():
    """Two intervals hold nearly all directed rows, so large kappas fit almost as well."""
    fits = (
        fit_model("y ~ 1", {"y": sample_rounded(22.5, 30, 100, mean=101.25, seed=seed)})
        for seed in range(6)
    )
    assert max(select_rows(cm.components(*fit), "kappa")["mean"].item() for fit in fits) < 100


def test_negligible_resolution_is_not_applied():
    model, idata = fit_model("y ~ 1", {"y": sample_rounded(1, 8)})
    assert "Resolution: 1 (inferred; applied if a kappa may exceed 788)" in str(model)
    assert get_recorded_resolution(idata) is None


def test_shifted_grids_pass_predictive_check():
    y = (sample_rounded(22.5, row_count=1000) - np.resize([2.2, 8.9], 1000)) % 360
    assert not cm.predictive_check(*fit_model("y ~ 1", {"y": y})).flagged.any()


def test_resolution_of_computed_response_comes_from_first_column():
    target = np.random.default_rng(1).uniform(0, 360, 400)
    data = pd.DataFrame({"y": sample_rounded(22.5, mean=target), "target": target})
    assert "Resolution: 22.5" in str(cm.Model("I(y - target) ~ 1", data, units="degrees"))
