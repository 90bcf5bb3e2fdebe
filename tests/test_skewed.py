"""Fits with skewed components: recovery, labels, priors, tables and plots."""

import bambi as bmb
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from oracles import build_synthetic_posterior, compute_angular_difference, fit_model, select_rows
from scipy import stats
from structures import invert_skew_warp

import bambi_circmix as cm

GRID = np.linspace(-np.pi, np.pi, 4001)


def sample_degrees(rng, size, mu, kappa, skew):
    """Draw by inverting the distribution function on a grid."""
    cdf = np.cumsum(stats.vonmises.pdf(invert_skew_warp(GRID, skew), kappa))
    return (mu + np.degrees(np.interp(rng.random(size), cdf / cdf[-1], GRID))) % 360


@pytest.fixture(scope="module")
def treatment_data():
    rng = np.random.default_rng(0)
    angles = [sample_degrees(rng, 800, 355, 4.0, skew) for skew in (0.6, -0.3)]
    return pd.DataFrame({"y": np.concatenate(angles), "light": np.repeat(["dark", "lit"], 800)})


@pytest.fixture(scope="module")
def treatment_fit(treatment_data):
    options = {"family": "vonmises_mixtureK", "k": 1, "shape": "skewed"}
    return fit_model(["y ~ 1", "skew ~ light"], treatment_data, **options)


def test_fit_recovers_mode_and_treatment_effect(treatment_fit):
    table = cm.components(*treatment_fit, prob=0.999)
    for parameter, expected in {"kappa": 4.0, "skew": np.array([0.6, -0.3])}.items():
        rows = select_rows(table, parameter)
        assert ((rows.lower < expected) & (expected < rows.upper)).all()
    mode = select_rows(table, "mu")["mean"]
    assert np.abs(compute_angular_difference(mode, 355, 360)).max() < 3
    contrast = select_rows(cm.contrast(*treatment_fit, "light"), "skew")
    assert contrast["mean"].item() == pytest.approx(-0.9, abs=0.2)
    assert not cm.predictive_check(*treatment_fit).flagged.any()


def test_mean_direction_is_that_of_the_data_and_not_the_mode(treatment_fit, treatment_data):
    expected = treatment_data.groupby("light").y.apply(stats.circmean, high=360)
    actual = cm.mean_direction(*treatment_fit)["mean"].to_numpy()
    assert np.abs(compute_angular_difference(actual, expected, 360)).max() < 2.5
    assert compute_angular_difference(actual[0], 355, 360) > 4


def test_reflection_negates_skew(treatment_fit, treatment_data):
    reflected = treatment_data.assign(y=360 - treatment_data.y)
    options = {"family": "vonmises_mixtureK", "k": 1, "shape": "skewed"}
    fits = treatment_fit, fit_model(["y ~ 1", "skew ~ light"], reflected, **options)
    original, negated = (select_rows(cm.components(*fit), "skew")["mean"] for fit in fits)
    np.testing.assert_allclose(negated, -original, atol=0.01)


def test_predictive_check_suggests_skew_to_symmetric_model(treatment_data):
    fit = fit_model("y ~ 1", treatment_data[:800], family="vonmises_mixtureK", k=1)
    assert cm.predictive_check(*fit).advice.str.contains("shape='skewed'").any()


def test_saved_fit_opens_only_with_the_same_shape(treatment_fit, treatment_data, tmp_path):
    model, idata = treatment_fit
    idata.to_netcdf(tmp_path / "fit.nc")
    loaded = xr.load_datatree(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(cm.components(model, loaded), cm.components(model, idata))
    symmetric = cm.Model("y ~ 1", treatment_data, "vonmises_mixtureK", k=1, units=360)
    with pytest.raises(ValueError, match="another model"):
        cm.components(symmetric, loaded)


def test_plots_have_a_skew_panel(treatment_fit):
    figure = cm.plot_components(*treatment_fit, "light")
    assert [axes.get_ylabel() for axes in figure.axes] == ["mu", "kappa", "skew"]
    assert figure.axes[2].get_ylim()[0] == -1
    assert cm.plot_prior(treatment_fit[0], parameter="skew").axes[0].get_xlim() == (-1, 1)
    plt.close("all")


def test_relabel_moves_skew_with_its_component(treatment_data):
    model = cm.Model("y ~ 1", treatment_data[::20], "vonmises_mixture2", units=360, shape="skewed")
    centers = {"Intercept": 200, "mu2_Intercept": 40, "skew1_Intercept": 1, "skew2_Intercept": -1}
    centers |= {"kappa1_Intercept": 9, "kappa2_Intercept": 9}
    table = cm.components(model, build_synthetic_posterior(model, centers, sd=0.01))
    assert select_rows(table, "mu")["mean"].tolist() == pytest.approx([40, 200], abs=0.1)
    assert select_rows(table, "skew")["mean"].tolist() == pytest.approx([-0.76, 0.76], abs=0.01)


def test_population_of_identical_groups_equals_typical_group(treatment_data):
    data = treatment_data[::20].assign(animal=np.arange(80) % 4)
    model = cm.Model("y ~ (1|animal)", data, units=360, shape="skewed")
    centers = {"Intercept": 50, "kappa_Intercept": 2, "skew_Intercept": 1.2, "1|animal_sigma": 0}
    idata = build_synthetic_posterior(model, centers, sd=1e-6)
    typical, population = (cm.components(model, idata, population=x) for x in (False, True))
    np.testing.assert_allclose(population["mean"], typical["mean"], rtol=1e-4)


def test_plain_model_has_the_same_default_prior(treatment_data):
    data = treatment_data[["y"]][::40]
    family = cm.vonmises_uniform(units=360, shape="skewed")
    means = []
    for model in (cm.Model("y ~ 1", data, family), bmb.Model("y ~ 1", data, family=family)):
        prior = select_rows(cm.prior_table(model, prob=0.9, random_seed=0), "skew")
        assert prior.upper.item() == pytest.approx(np.tanh(0.5 * 1.645), abs=0.03)
        idata = model.fit(random_seed=0, progressbar=False)
        means.append(select_rows(cm.components(model, idata), "skew")["mean"].item())
    assert means[0] == pytest.approx(means[1], abs=0.03)


def test_invalid_skew_raises_error_that_names_it(treatment_data):
    with pytest.raises(ValueError, match=r"'skew' cannot be 1\.5.*between -1 and 1"):
        cm.Model("y ~ 1", treatment_data, units=360, shape="skewed", priors={"skew": 1.5})
    with pytest.raises(ValueError, match="'skew'"):
        cm.Model(bmb.Formula("y ~ 1", "skew ~ light"), treatment_data, units=360)
