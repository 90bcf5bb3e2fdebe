"""Adding a constant to a covariate changes no fitted quantity."""

import bambi as bmb
import numpy as np
import pandas as pd
import pytest
from oracles import compute_angular_difference, fit_model, sample_headings

import bambi_circmix as cm


def simulate_data():
    rng = np.random.default_rng(3)
    animal = np.arange(480) // 40
    x = rng.uniform(-4, 4, 480)
    z = rng.normal(size=480)
    light = np.resize(["dark", "lit"], 480)
    slope = 3 + rng.normal(0, 2, 12)[animal] + np.where(light == "lit", 2, 0)
    mean = 300 + rng.normal(0, 10, 12)[animal] + slope * x + 0.5 * x**2
    y = sample_headings(rng, 480, mean, 30, 0.85, 360)
    columns = {"y": y, "x": x, "z": z, "flag": rng.integers(0, 2, 480)}
    return pd.DataFrame(columns | {"light": light, "animal": animal})


DATA = simulate_data()
SHIFTED_DATA = DATA.assign(x=DATA.x + 2015, z=DATA.z - 300, flag=DATA.flag + 7)


@pytest.mark.filterwarnings("ignore::bambi_circmix.MixtureWarning")
@pytest.mark.parametrize(
    "terms",
    [
        "x + (x|animal)",
        "x + (0 + x|animal)",
        "x + (x + I(x ** 2)|animal)",
        "flag + (flag|animal)",
        "light * x + (light:x|animal)",
        "light / x",
        "0 + light + x",
        "x * z",
        "flag * light",
        "x + I(x ** 2) + I(x ** 3)",
        "light * x * z",
    ],
)
def test_posterior_mode_does_not_depend_on_origin(terms):
    formula = bmb.Formula(*(f"{left_side} ~ {terms}" for left_side in ("y", "kappa", "weight")))
    predictions = []
    for data in (DATA, SHIFTED_DATA):
        model = cm.Model(formula, data, units="degrees")
        idata = model.fit(inference_method="map", random_seed=0)
        predictions.append(model.predict(idata, inplace=False)["posterior"])
    expected, actual = predictions
    assert np.abs(compute_angular_difference(actual["mu"], expected["mu"], 360)).max() < 0.2
    np.testing.assert_allclose(actual["kappa"], expected["kappa"], rtol=0.02, atol=0.1)
    np.testing.assert_allclose(actual["weight"], expected["weight"], atol=0.005)


def test_group_slope_sd_is_recovered_far_from_zero():
    model, idata = fit_model("y ~ light * x + I(x ** 2) + (x|animal)", SHIFTED_DATA)
    row = cm.summary(model, idata).loc["x|animal_sigma"]
    assert abs(row["mean"] - 2) < 3 * row["sd"] < 2.5

    # Common coefficients refer to x = 0, and group slopes to the mean, in new rows too.
    rows = SHIFTED_DATA[:3].assign(light="dark", animal=5)
    draw = idata["posterior"].to_dataset().isel(chain=0, draw=0).sel(animal__factor_dim="5")
    common_predictor = float(draw["Intercept"]) + float(draw["x"]) * rows.x
    common_predictor += float(draw["I(x ** 2)"]) * rows.x**2
    group_predictor = float(draw["1|animal"]) + float(draw["x|animal"]) * (
        rows.x - SHIFTED_DATA.x.mean()
    )
    actual = model.predict(idata, data=rows, inplace=False)["posterior"]["mu"][0, 0]
    np.testing.assert_allclose(
        compute_angular_difference(actual, common_predictor + group_predictor, 360), 0, atol=1e-6
    )


def test_user_prior_refers_to_zero_of_covariate():
    priors = {"light": bmb.Prior("Normal", mu=40, sigma=0.01)}
    fit = fit_model("y ~ light * x", DATA.assign(x=DATA.x + 10), priors=priors)
    assert cm.summary(*fit).loc["light[lit]", "mean"] == pytest.approx(40, abs=0.05)


@pytest.mark.filterwarnings("ignore:The chains have not converged")  # short chains
def test_pymc_backend_returns_bambi_coefficients():
    model, idata = fit_model("y ~ light * x + (x|animal)", SHIFTED_DATA)
    pymc_idata = model.fit(600, 400, random_seed=0, progressbar=False, discard_tuned_samples=True)
    expected, actual = (
        cm.components(model, draws, by="animal").query("parameter == 'mu'")["mean"]
        for draws in (idata, pymc_idata)
    )
    assert np.abs(compute_angular_difference(actual, expected, 360)).max() < 0.5
