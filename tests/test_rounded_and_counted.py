"""Rounded angles, counts, heavier tails, and pointwise scores."""

from functools import partial

import arviz as az
import bambi as bmb
import numpy as np
import pandas as pd
import pytest
from oracles import QUICK_FIT_OPTIONS, build_synthetic_posterior, sample_headings
from scipy import stats
from structures import STRUCTURES, build_structure_data, compute_joint_log_density

import bambi_circmix as cm
from bambi_circmix.circle import Circle
from bambi_circmix.design.rounding import infer_resolution
from bambi_circmix.summaries.intervals import summarize_draws

FIT_OPTIONS = {"random_seed": 1, "progressbar": False}


def round_to_compass_points(y):
    return (y / 22.5).round() * 22.5 % 360


@pytest.fixture(scope="module")
def rounded_data():
    rng = np.random.default_rng(0)
    lit = np.arange(6000) % 2
    y = round_to_compass_points(sample_headings(rng, 6000, 100 + 30 * lit, 30, 0.8, 360))
    return pd.DataFrame({"y": y, "light": np.take(["dark", "lit"], lit)})


def get_kappa_row(model, idata):
    return cm.components(model, idata, prob=0.99).query("parameter == 'kappa'").iloc[0]


def test_rounding_biases_kappa_only_with_resolution_zero(rounded_data):
    model = cm.Model("y ~ light", rounded_data, units="degrees", resolution=0)
    with pytest.warns(cm.MixtureWarning, match=r"resolution=22\.5"):
        assert get_kappa_row(model, model.fit(**FIT_OPTIONS)).upper < 25
    model = cm.Model("y ~ light", rounded_data, units="degrees")
    assert "Resolution: 22.5 (inferred)" in str(model)
    idata = model.fit(**FIT_OPTIONS)
    actual = get_kappa_row(model, idata)
    assert actual.lower < 30 < actual.upper
    assert not cm.predictive_check(model, idata).flagged.any()
    assert stats.kstest(cm.residuals(model, idata), "uniform").pvalue > 0.01


def test_redundant_component_does_not_collapse_onto_rounded_value(rounded_data):
    model = cm.Model(
        "y ~ 1",
        rounded_data[::2][:300],
        "vonmises_mixtureK",
        k=2,
        uniform=True,
        units=360,
        resolution=22.5,
    )
    with pytest.warns(cm.MixtureWarning):
        idata = model.fit(**FIT_OPTIONS)
    assert max(idata["posterior"][f"kappa{j}_Intercept"].median() for j in (1, 2)) < 60


@pytest.mark.parametrize("rotation", [0, 90, 355])
@pytest.mark.parametrize(
    ("values", "step"), [([-10, 0, 10], 10), ([-10, 0], 10), ([-45, 0, 90], 45)]
)
def test_infer_resolution_is_rotation_invariant(values, step, rotation):
    assert infer_resolution(np.repeat(values, 5) + rotation, None, Circle(360.0)) == step


def test_rounding_bias_in_wrapped_cauchy_warns():
    y = np.degrees(stats.wrapcauchy.rvs(0.905, size=600, random_state=0)).round(-1)
    family = cm.vonmises_mixtureK(1, shape="wrapped_cauchy", units="degrees", resolution=0)
    with pytest.warns(cm.MixtureWarning, match="resolution=10,"):
        cm.Model("y ~ 1", pd.DataFrame({"y": y}), family).fit(**FIT_OPTIONS)


def test_zero_count_rows_do_not_affect_results():
    data = build_structure_data()
    data = data.assign(n=data.n.where((data.animal != "a") & data.known.isna(), 0))
    options = {"units": 360, "per": "animal", "labels": "known"}
    models = [
        cm.Model("weighted(y, n) ~ x", rows, "vonmises_mixture2", **options)
        for rows in (data, data[data.n > 0])
    ]
    idata = build_synthetic_posterior(models[0], {"Intercept": 200, "mu2_Intercept": 50, "x": 10})
    for function in (cm.components, partial(cm.membership, by="sex")):
        pd.testing.assert_frame_equal(*(function(model, idata) for model in models))
    assert np.isfinite(cm.surprise(models[0], idata, data=data[data.n == 0])).all()
    mean = np.average(data.x, weights=data.n)
    expected = min(data.x[data.n > 0], key=lambda x: abs(x - mean))
    assert cm.components(models[0], idata).x[0] == expected


def test_simulate_rounds_to_data_grid():
    model = cm.Model(
        "y ~ 1", pd.DataFrame({"y": np.arange(240) % 24 + 0.5}), units=24, resolution=1
    )
    simulated = cm.simulate(model, {"Intercept": 0, "kappa_Intercept": 3, "weight_Intercept": 1}).y
    assert set(simulated % 1) == {0.5}


def test_resolution_accepts_integer_compass_points_and_rejects_wrong_step(rounded_data):
    cm.Model("y ~ 1", rounded_data.round(), units="degrees", resolution=22.5)
    with pytest.raises(ValueError, match=r"not in steps of that size.*22\.5 for 16 compass"):
        cm.Model("y ~ 1", rounded_data, units="degrees", resolution=16)


@pytest.fixture(scope="module")
def row_and_count_models(rounded_data):
    rows = rounded_data[:400]
    counts = pd.crosstab(rows.y, rows.light).stack().reset_index(name="n")
    assert (counts.n == 0).any()
    options = {"units": "degrees", "resolution": 22.5}
    return (
        cm.Model(bmb.Formula(f"{response} ~ light", "weight ~ light"), data, **options)
        for response, data in (("y", rows), ("weighted(y, n)", counts))
    )


def test_counts_match_expanded_rows(row_and_count_models):
    row_model, count_model = row_and_count_models
    expected, actual = (
        cm.summary(model, model.fit(**FIT_OPTIONS)) for model in (row_model, count_model)
    )
    assert (abs(actual["mean"] - expected["mean"]) < 0.1 * expected.sd).all()
    assert actual.sd.tolist() == pytest.approx(expected.sd.tolist(), rel=0.1)

    idata = build_synthetic_posterior(
        row_model, {"Intercept": 100, "light": 30, "kappa_Intercept": 30}
    )
    for function, options in ((cm.membership, {"by": "light"}), (cm.density, {"by": "light"})):
        pd.testing.assert_frame_equal(
            *(function(model, idata, **options) for model in (row_model, count_model))
        )
    assert (
        stats.ks_2samp(
            *(cm.residuals(model, idata) for model in (row_model, count_model))
        ).statistic
        < 0.08
    )
    assert len(cm.residuals(count_model, idata)) == 400
    totals = [
        model.compute_log_likelihood(idata, inplace=False)["log_likelihood"]
        .to_dataset()
        .to_dataarray()
        .sum("__obs__")
        .values
        for model in (row_model, count_model)
    ]
    np.testing.assert_allclose(*totals)
    assert (
        len(cm.simulate(count_model, dict(idata["posterior"].to_dataset().mean(["chain", "draw"]))))
        == 400
    )

    tables = [
        cm.compare_k(
            model.formula.main, model.data, [0, 1], units=360, resolution=22.5, **FIT_OPTIONS
        ).table
        for model in (row_model, count_model)
    ]
    for column in ("elpd", "se", "dse", "log_evidence"):
        assert tables[1][column].tolist() == pytest.approx(
            tables[0][column].tolist(), abs=0.4, rel=0.01
        )


@pytest.mark.parametrize(
    ("n", "message"),
    [(0.25, "must count"), (0, "must count"), (-1, "positive"), (np.nan, "missing")],
)
def test_invalid_counts_raise(n, message):
    with pytest.raises(ValueError, match=message):
        cm.Model("weighted(y, n) ~ 1", build_structure_data().assign(n=n), units="degrees")


def test_compare_families_selects_wrapped_cauchy_for_heavy_tails():
    y = stats.wrapcauchy.rvs(0.8, size=400, random_state=0)
    families = {
        shape: cm.vonmises_mixtureK(1, shape=shape) for shape in ("vonmises", "wrapped_cauchy")
    }
    comparison = cm.compare_families("y ~ 1", pd.DataFrame({"y": y}), families, **QUICK_FIT_OPTIONS)
    assert comparison.table.index[0] == "wrapped_cauchy"
    resultant_length = cm.components(*comparison.recommended, spread=True).query(
        "parameter == 'resultant'"
    )
    assert resultant_length["mean"].item() == pytest.approx(0.8, abs=0.03)
    assert not cm.predictive_check(*comparison.recommended).flagged.any()
    assert cm.predictive_check(*comparison.fits["vonmises"]).flagged.any()


def test_surprise_flags_outlier_in_any_units():
    y = sample_headings(np.random.default_rng(0), 200, 1, 15)
    y[17] = 3.0
    scores = []
    for period in (2 * np.pi, 24):
        data = pd.DataFrame({"y": y * period / (2 * np.pi)}, index=1000 + np.arange(200))
        model = cm.Model("y ~ 1", data, cm.vonmises_mixtureK(1, units=period))
        idata = model.fit(**FIT_OPTIONS)
        scores.append(cm.surprise(model, idata))
    assert scores[0].index[scores[0] > np.log(20 * 200)].tolist() == [1017]
    np.testing.assert_allclose(*scores, rtol=0.03, atol=0.01)

    # Compare with a fit that excludes the row.
    held_out_model = cm.Model("y ~ 1", data.drop(1017), model.family)
    held_out_score = cm.surprise(
        held_out_model, held_out_model.fit(**FIT_OPTIONS), data=data.loc[[1017]]
    )
    assert scores[1][1017] == pytest.approx(held_out_score.item(), abs=0.4)

    expected = az.loo(model.compute_log_likelihood(idata, inplace=False), pointwise=True, reff=1)
    np.testing.assert_allclose(cm.loo(model, idata).elpd, expected.elpd_i, atol=1e-3)


def test_surprise_conditions_on_other_rows_of_group():
    structure = STRUCTURES["per"]
    data = build_structure_data()
    model = structure.build_model(data)
    idata = build_synthetic_posterior(model, {"mu2_Intercept": 90, "kappa1_Intercept": 2}, sd=1e-9)
    draw = idata["posterior"].to_dataset().isel(chain=0, draw=0)
    group_log_likelihood, others_log_likelihood = (
        np.logaddexp.reduce(compute_joint_log_density(structure, model, rows, draw).loc["a"])
        for rows in (data, data[1:])
    )
    assert cm.surprise(model, idata).iloc[0] == pytest.approx(
        others_log_likelihood - group_log_likelihood - np.log(360), abs=1e-5
    )


@pytest.mark.parametrize("draw_count", [2, 3, 17, 400, 4001])
@pytest.mark.parametrize("prob", [0.01, 0.5, 0.89, 0.999])
def test_summarize_draws_matches_numpy_quantiles(draw_count, prob):
    rng = np.random.default_rng(draw_count)
    x = rng.normal(size=(40, draw_count))
    draws = np.array([x, np.sort(x), x.round(), x > 1, 0 * x, np.exp(20 * x)])
    expected = np.quantile(draws, [(1 - prob) / 2, (1 + prob) / 2], axis=-1)
    np.testing.assert_allclose(summarize_draws(draws, prob)[1:], expected, rtol=1e-9, atol=1e-12)
