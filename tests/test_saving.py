"""A fit round-trips through NetCDF and Zarr, and is rejected by any other model."""

import inspect
import json
import subprocess
import sys
from pathlib import Path

import arviz as az
import bambi as bmb
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from stored_fits import cases

import bambi_circmix as cm

FIT_OPTIONS = {"random_seed": 0, "progressbar": False}
MAIN_FORMULA = "y ~ light + I(x / 2) + (1|animal)"
WEIGHT_FORMULA = "weight ~ (1|animal)"


def simulate_data():
    rng = np.random.default_rng(0)
    animal = np.repeat(np.arange(8), 40)
    x = rng.normal(size=320)
    mu = np.where(rng.random(320) < 0.35, 0, 130) + 4 * x + np.linspace(-15, 15, 8)[animal]
    y = np.degrees(rng.vonmises(np.radians(mu), 20)) % 360
    return pd.DataFrame({"y": y, "light": np.tile(["dim", "écru"], 160), "x": x, "animal": animal})


def build_model(data=None, main=MAIN_FORMULA, weight=WEIGHT_FORMULA, **overrides):
    arguments = {"family": "vonmises_mixture2", "units": "degrees"} | overrides
    return cm.Model(
        bmb.Formula(main, weight), simulate_data() if data is None else data, **arguments
    )


def call_public_functions(model, idata):
    """Call every public function of a model and its fit, and return the results as text."""
    arguments = {"x": "x", "variable": "light", "by": "animal", "start": 350, "end": 10}
    results = {}
    plt.switch_backend("agg")
    for name in cm.__all__:
        function = getattr(cm, name)
        parameters = inspect.signature(function).parameters if inspect.isfunction(function) else {}
        if "idata" in parameters:
            required = [
                key
                for key, parameter in parameters.items()
                if parameter.default is parameter.empty and parameter.kind != parameter.VAR_KEYWORD
            ]
            seed_option = {"random_seed": 0} if "random_seed" in parameters else {}
            result = function(
                model, idata, **{key: arguments[key] for key in required[2:]}, **seed_option
            )
            result = result["posterior"]["Intercept"] if name == "relabel" else result
            is_table = isinstance(result, pd.DataFrame)
            results[name] = result.round(6).to_csv() if is_table else ""
            if isinstance(result, xr.DataArray):
                results[name] = str(result.values[0, :3].tolist())
            plt.close("all")
    new_rows = model.data[:3].assign(animal=99)
    model.predict(idata, "response", new_rows, random_seed=0)
    results["predict"] = str(idata["posterior_predictive"]["y"].values[0, :3].round(6))
    model.compute_log_likelihood(idata)
    return results | {"loo": f"{az.loo(idata).elpd:.6f}"}


@pytest.fixture(scope="module")
def fit():
    model = build_model()
    return model, cm.relabel(model, model.fit(500, **FIT_OPTIONS), "weight")


def test_public_functions_give_same_results_in_new_process(fit, tmp_path):
    model, idata = fit
    idata.to_netcdf(tmp_path / "fit.nc")
    script = f"""
import json, arviz as az, test_saving as module
idata = az.from_netcdf({str(tmp_path / "fit.nc")!r})
print(json.dumps(module.call_public_functions(module.build_model(), idata)))"""
    process = subprocess.run(
        [sys.executable, "-c", script], cwd=Path(__file__).parent, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    expected = call_public_functions(model, idata.copy(deep=True))
    assert {"summary", "check", "contrast", "plot_fit"} < set(expected)
    assert json.loads(process.stdout) == expected


@pytest.mark.parametrize("method", ["nutpie", "laplace", "map"])
@pytest.mark.parametrize("file_format", ["netcdf", "zarr"])
def test_fit_round_trips_through_file(fit, tmp_path, file_format, method):
    model = fit[0]
    idata = fit[1] if method == "nutpie" else model.fit(inference_method=method, **FIT_OPTIONS)
    options = {"zarr_format": 2} if file_format == "zarr" else {}  # Zarr warns that 3 is unstable
    getattr(idata, f"to_{file_format}")(tmp_path / "fit", **options)
    with getattr(az, f"from_{file_format}")(tmp_path / "fit") as loaded:
        xr.testing.assert_equal(loaded, idata)
        assert loaded["posterior"].attrs["circmix_format"] == 1
        pd.testing.assert_frame_equal(cm.summary(model, loaded), cm.summary(model, idata))


def test_format_1_stays_readable():
    """Users have such files. Never edit this fit; add another for a new format."""
    metadata = {
        "the period": [360.0],
        "the components": "directed, uniform",
        "the parameters": "kappa, mu, weight",
        "the link of mu": "circular",
        "the terms of mu": "Intercept + x",
        "the means and sds of x in mu": [2.0, 1.0],
        "the link of kappa": "softplus",
        "the terms of kappa": "",
        "the fixed value of kappa": [50.0],
        "the link of weight": "logit",
        "the terms of weight": "Intercept",
    }
    attrs = {
        "circmix_format": 1,
        "circmix_order": "direction",
        "circmix_model": json.dumps(metadata),
    }
    noise = np.tile([-1.0, 1.0], (2, 10))
    draws = {"Intercept": 350 + noise, "x": 10 + noise, "weight_Intercept": 0 * noise}
    posterior = az.from_dict({"posterior": draws})["posterior"].to_dataset().assign_attrs(attrs)
    data = pd.DataFrame({"y": [0, 20.0], "x": [1, 3.0]})
    model = cm.Model("y ~ x", data, priors={"kappa": 50}, units="degrees")
    predicted = model.predict(xr.DataTree.from_dict({"posterior": posterior}), inplace=False)
    assert predicted["posterior"]["mu"].mean(["chain", "draw"]).values[1] == pytest.approx(20)


@pytest.mark.filterwarnings("ignore:The chains disagree")  # the stored chains are short
@pytest.mark.parametrize("name", cases.MODELS)
def test_fit_stored_by_version_0_3_gives_same_values(name):
    model = cases.MODELS[name](pd.read_csv(cases.DIRECTORY / "data.csv"))
    expected = json.loads((cases.DIRECTORY / "expected.json").read_text())[name]
    with az.from_netcdf(cases.DIRECTORY / f"{name}.nc") as idata:
        for key, actual in cases.compute_results(model, idata).items():
            np.testing.assert_allclose(actual, expected[key], rtol=1e-6, atol=1e-9, err_msg=key)


@pytest.mark.filterwarnings("ignore::bambi_circmix.MixtureWarning")
@pytest.mark.parametrize("name", ["rounded", "random_slope", "plain"])
def test_new_fit_records_rounding_and_centering(name, tmp_path):
    data = pd.read_csv(cases.DIRECTORY / "data.csv")
    model = cases.MODELS[name](data)
    idata = model.fit(inference_method="laplace", draws=50, **FIT_OPTIONS)
    recorded = json.loads(idata["posterior"].attrs["circmix_model"])
    assert ("resolution=" in recorded) == (name != "random_slope")
    assert ("the origins of group slopes" in recorded) == (name != "rounded")
    idata.to_netcdf(tmp_path / "fit.nc")
    with az.from_netcdf(tmp_path / "fit.nc") as loaded:
        actual = cases.compute_results(cases.MODELS[name](data), loaded)
    assert actual == cases.compute_results(model, idata)


def test_newer_format_raises(fit):
    model = fit[0]
    idata = fit[1].copy(deep=True)
    idata["posterior"].attrs["circmix_format"] = 2
    for function in (cm.summary, cm.Model.predict):
        with pytest.raises(ValueError, match=r"format 2.*Upgrade"):
            function(model, idata)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"units": 365}, r"the period: \[360.0\]"),
        ({"family": "vonmises_uniform"}, "the components"),
        ({"link": {"kappa": "log"}}, "the link of kappa1: softplus"),
        ({"main": "y ~ light + (1|animal)"}, "the terms of mu1"),
        ({"main": f"{MAIN_FORMULA} + offset(x)"}, "the terms of mu1"),
        ({"weight": "weight ~ 1"}, "the terms of weight"),
        ({"priors": {"kappa2": 5}}, "the terms of kappa2"),
        ({"data": simulate_data().eval("x = x * 2")}, "the means and sds of I"),
        ({"data": simulate_data().eval("y = 360 - y")}, "other values of 'y'"),
        ({"data": simulate_data().eval("animal = animal + 1")}, r"do not hold '1\|animal'"),
    ],
)
def test_draws_of_different_model_raise(fit, overrides, message):
    model = build_model(**overrides)
    for function in (cm.components, cm.Model.predict, cm.Model.compute_log_likelihood):
        with pytest.raises(ValueError, match=message):
            function(model, fit[1])


def test_reordered_and_rounded_data_are_accepted(fit):
    model = build_model(simulate_data()[::-1].round(3))
    pd.testing.assert_frame_equal(cm.summary(model, fit[1]), cm.summary(*fit))
