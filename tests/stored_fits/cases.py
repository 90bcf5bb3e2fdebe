"""The models of the stored fits, and the script that wrote them at commit e424262 (0.3.0).

The NetCDF files and ``expected.json`` represent files that users have. Never regenerate them.
"""

import json
from pathlib import Path

import bambi as bmb
import numpy as np
import pandas as pd

import bambi_circmix as cm

DIRECTORY = Path(__file__).parent
MODELS = {
    "rounded": lambda data: cm.Model("compass ~ 1", data, units="degrees"),
    "stated_resolution": lambda data: cm.Model(
        "compass ~ 1", data, units="degrees", resolution=22.5
    ),
    "random_slope": lambda data: cm.Model(
        bmb.Formula("heading ~ year + (year|animal)", "kappa ~ treated"), data, units="degrees"
    ),
    "binary_predictor": lambda data: cm.Model(
        "bimodal ~ treated", data, "vonmises_mixture2", units="degrees"
    ),
    "plain": lambda data: bmb.Model(
        "compass ~ year + (year|animal)", data, cm.vonmises_uniform(units="degrees")
    ),
}


def simulate_data():
    rng = np.random.default_rng(0)
    animal = np.arange(120) // 20
    year = 2010 + np.arange(120) % 11
    treated = np.arange(120) // 2 % 2
    mean = 100 + (2 + rng.normal(0, 2, 6))[animal] * (year - 2015)
    heading = np.degrees(rng.vonmises(np.radians(mean), 25)) % 360
    # The first component crosses 0 between the two treatments.
    mean = np.where(np.arange(120) % 3, 10 - 60 * treated, 150)
    bimodal = np.degrees(rng.vonmises(np.radians(mean), 25)) % 360
    columns = {"heading": heading, "compass": np.round(heading / 22.5) * 22.5, "bimodal": bimodal}
    return pd.DataFrame(columns | {"animal": animal, "year": year, "treated": treated}).round(3)


def compute_results(model, idata):
    rows = model.data.iloc[[0, 27, 54]]
    likelihood = model.compute_log_likelihood(idata, inplace=False)["log_likelihood"]
    predicted = model.predict(idata, data=rows, inplace=False)["posterior"]
    tables = {
        "summary": cm.summary(model, idata)[["mean", "sd", "lower", "upper"]],
        "components": cm.components(model, idata, data=rows)[["mean", "lower", "upper"]],
        "membership": cm.membership(model, idata).select_dtypes("number")[:10],
        "density": cm.density(model, idata, at=[20, 100, 130]),
        "surprise": cm.surprise(model, idata)[:10],
        "log_likelihood": likelihood.to_dataset().to_dataarray().mean(["chain", "draw"]),
        "predict": predicted[model.family.likelihood.parent].mean(["chain", "draw"]),
    }
    return {name: np.ravel(table).tolist() for name, table in tables.items()}


if __name__ == "__main__":
    data = simulate_data()
    data.to_csv(DIRECTORY / "data.csv", index=False)
    expected = {}
    for name, build_model in MODELS.items():
        model = build_model(data)
        options = {}
        if name == "plain":
            model.set_priors(cm.default_priors(model))
            options = cm.starts(model, random_seed=0)
        idata = model.fit(50, chains=2, random_seed=0, progressbar=False, **options)
        idata = idata.drop_nodes(["warmup_posterior", "warmup_sample_stats"], errors="ignore")
        idata.to_netcdf(DIRECTORY / f"{name}.nc")
        expected[name] = compute_results(model, idata)
    (DIRECTORY / "expected.json").write_text(json.dumps(expected))
