"""Each finding of `cm.check`, on data that have the problem."""

import warnings

import bambi as bmb
import numpy as np
import pandas as pd
import pytest
from oracles import compute_angular_difference, sample_headings

import bambi_circmix as cm


def fit_and_check(data, formulas=("y ~ 1",), family="vonmises_uniform", mode=0, **options):
    """Return the model, draws and serious findings; assert that `fit` warned of exactly those."""
    data = data if isinstance(data, pd.DataFrame) else pd.DataFrame({"y": data})
    model = cm.Model(bmb.Formula(*formulas), data, family, **options)
    with warnings.catch_warnings(record=True) as caught_warnings:
        warnings.simplefilter("always")
        idata = model.fit(random_seed=1, progressbar=False, mode=mode)
    serious_findings = cm.check(model, idata).query("serious")
    assert [str(w.message) for w in caught_warnings] == list(
        serious_findings.finding + " " + serious_findings.advice
    )
    return model, idata, serious_findings


@pytest.fixture(scope="module")
def well_specified_fit():
    return fit_and_check(sample_headings(np.random.default_rng(0), 200, np.pi, 8, 0.7))


def test_check_passes_well_specified_fit(well_specified_fit):
    assert cm.check(*well_specified_fit[:2]).empty


@pytest.mark.parametrize("row_count", [40, 300, 3000])
def test_check_reports_unidentified_weight_and_kappa_for_uniform_data(row_count):
    serious_findings = fit_and_check(
        np.random.default_rng(row_count).uniform(-np.pi, np.pi, row_count)
    )[2]
    assert serious_findings.finding.str.contains("not identified").any()


@pytest.mark.parametrize(("row_count", "kappa"), [(50, 2), (300, 8), (1500, 30), (500, 1)])
def test_check_reports_redundant_second_component(row_count, kappa):
    y = np.random.default_rng(row_count).vonmises(1, kappa, row_count)
    assert {"empty", "duplicate"} & set(fit_and_check(y, family="vonmises_mixture2")[2].check)


def test_check_accepts_zero_uniform_weight():
    assert fit_and_check(np.random.default_rng(1).vonmises(1, 8, 200))[2].empty


def test_check_reports_spike_at_repeated_value():
    y = np.r_[np.zeros(30), sample_headings(np.random.default_rng(2), 200, 180, 3, period=360)]
    serious_findings = fit_and_check(y.round(), family="vonmises_mixture2", units="degrees")[2]
    assert serious_findings.query("check == 'spike'").finding.str.contains("value 0,").any()


def test_check_reports_radians_declared_as_degrees():
    y = sample_headings(np.random.default_rng(3), 100, 1, 4, 0.7)
    assert "units" in set(fit_and_check(y, units="degrees")[2].check)


def test_check_reports_competing_mode_that_fit_can_select():
    deviations = np.linspace(-0.25, 0.25, 60)
    y = np.r_[deviations - 1.5, deviations + 1.5]
    first_result, second_result = (fit_and_check(y, mode=mode) for mode in (0, 1))
    assert first_result[2].query("check == 'modes'").advice.str.contains("mode=1").any()
    mean_directions = [
        idata["posterior"]["Intercept"].mean() for _, idata, _ in (first_result, second_result)
    ]
    assert abs(compute_angular_difference(*mean_directions)) == pytest.approx(3, abs=0.05)


def test_check_reports_nonconvergence(well_specified_fit):
    model = well_specified_fit[0]
    idata = well_specified_fit[1].copy(deep=True)
    idata["posterior"]["Intercept"].values[0] += 0.3
    assert list(cm.check(model, idata).query("serious").check) == ["convergence"]
    with pytest.warns(cm.MixtureWarning, match="chains disagree"):
        cm.components(model, idata)


def test_check_accepts_chains_offset_by_one_period(well_specified_fit):
    model = well_specified_fit[0]
    idata = well_specified_fit[1].copy(deep=True)
    idata["posterior"]["Intercept"].values[0] += 2 * np.pi
    assert cm.check(model, idata).empty


@pytest.mark.parametrize(("divergence_count", "is_serious"), [(2, False), (200, True)])
def test_check_grades_divergences_by_count(well_specified_fit, divergence_count, is_serious):
    model = well_specified_fit[0]
    idata = well_specified_fit[1].copy(deep=True)
    idata["sample_stats"]["diverging"].values[0, :divergence_count] = True
    assert cm.check(model, idata)[["check", "serious"]].values.tolist() == [
        ["divergences", is_serious]
    ]


def test_check_reports_ambiguous_component_pairing_in_small_groups():
    """The treatment rotates each mean by half the spacing, so the pairing is not identified."""
    rng = np.random.default_rng(4)
    row_index = np.arange(180)
    data = pd.DataFrame({"animal": row_index // 6, "treatment": row_index % 2})
    data["y"] = rng.vonmises((row_index // 2 % 3 + data.treatment / 2) * 2 * np.pi / 3, 25)
    formulas = "y ~ treatment + (1|animal)", "kappa ~ (1|animal)", "weight ~ treatment"
    assert "modes" in set(fit_and_check(data, formulas, "vonmises_mixtureK", k=3)[2].check)
