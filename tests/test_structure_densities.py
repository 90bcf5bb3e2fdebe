"""Each structure's likelihood, in the kernel, the graph and the results, against SciPy."""

import bambi as bmb
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from oracles import build_synthetic_posterior
from pytensor.compile.mode import Mode
from scipy import special
from structures import (
    STRUCTURES,
    build_structure_data,
    compute_joint_log_density,
    compute_log_likelihood,
)

import bambi_circmix as cm
from bambi_circmix.design.layout import CoefficientLayout
from bambi_circmix.inference.log_density import compute_log_density
from bambi_circmix.inference.parameterization import Parameterization
from bambi_circmix.inference.posterior import Posterior
from bambi_circmix.likelihood import blocked_design

DATA = build_structure_data()
CENTERS = {"Intercept": 40, "mu2_Intercept": 200, "x": 15} | {
    f"kappa{j}_Intercept": kappa for j, kappa in {"": 6, 1: 3, 2: 25, 3: 9}.items()
}


@pytest.fixture(scope="module", params=STRUCTURES)
def case(request):
    structure = STRUCTURES[request.param]
    model = structure.build_model(DATA)
    idata = build_synthetic_posterior(model, CENTERS, sd=0.02)
    return structure, model, idata, idata["posterior"].to_dataset().isel(chain=1, draw=3)


def test_pointwise_log_likelihood_matches_scipy(case):
    structure, model, idata, draw = case
    for data in (None, DATA[::-1][:30]):
        (actual,) = model.compute_log_likelihood(idata, data, False)["log_likelihood"].values()
        expected = compute_log_likelihood(structure, model, DATA if data is None else data, draw)
        if data is not None and "per" in structure.options:  # given each animal's other rows
            all_rows, other_rows = (
                compute_log_likelihood(structure, model, x, draw) for x in (DATA, DATA[:-30])
            )
            expected = all_rows - other_rows
        np.testing.assert_allclose(actual[1, 3], expected, rtol=1e-7)


def test_responsibilities_match_scipy(case):
    structure, model, idata, draw = case
    expected = compute_joint_log_density(structure, model, DATA, draw)
    actual = cm.responsibilities(model, idata)
    assert list(actual.component) == list(expected)
    np.testing.assert_allclose(actual[1, 3], special.softmax(expected, axis=1), atol=1e-7)
    memberships = cm.membership(model, idata)
    assert list(memberships.index) == list(expected.index)
    np.testing.assert_allclose(
        memberships.iloc[:, : expected.shape[1]], actual.mean(["chain", "draw"])
    )


@pytest.mark.parametrize("tiles_per_block", [1, 100])
def test_kernel_matches_scipy_and_finite_differences(case, tiles_per_block, monkeypatch):
    monkeypatch.setattr(blocked_design, "_TILES_PER_BLOCK", tiles_per_block)
    structure, model, idata, draw = case
    layout = CoefficientLayout(model)
    parameterization = Parameterization(layout)
    posterior = Posterior(parameterization)
    values = parameterization.from_coefficients @ layout.pack_draws(idata["posterior"])[:, 43]
    expected = compute_log_likelihood(structure, model, DATA, draw).sum()
    lane_values, _ = blocked_design.compute_log_likelihood(posterior.arrays.likelihood, values)
    assert lane_values.sum() == pytest.approx(
        expected + np.log(180 / np.pi) * layout.observations.total_count, rel=1e-7
    )

    preconditioner = posterior.build_preconditioner(values, posterior.compute_information(values))
    z, gradient = 0.3 * np.random.default_rng(0).normal(size=(2, len(values)))

    def evaluate_log_density(z):
        return compute_log_density(posterior.arrays, preconditioner, z, gradient)

    differences = [
        (evaluate_log_density(z + h) - evaluate_log_density(z - h)) / 2e-5
        for h in 1e-5 * np.eye(len(z))
    ]
    evaluate_log_density(z)
    np.testing.assert_allclose(gradient, differences, rtol=1e-4, atol=1e-4)


def test_pymc_graph_matches_scipy(case):
    structure, model, _, draw = case
    model.center_predictors = False
    model.build()
    model.center_predictors = True
    graph = model.backend.model
    (observed,) = graph.observed_RVs
    graph = pm.do(graph, {name: draw[name].values for name in draw}, prune_vars=True)
    actual = graph.compile_logp(graph[observed.name], mode=Mode("py", "fast_compile"))({})
    assert actual == pytest.approx(
        compute_log_likelihood(structure, model, DATA, draw).sum(), rel=1e-7
    )


def test_results_and_plots_support_structure(case):
    structure, model, idata, _ = case
    names = model.mixture.names
    idata = idata.copy(deep=True)
    weights = cm.components(model, idata).query("parameter == 'weight'")
    assert weights["mean"].to_numpy().reshape(-1, len(names)).sum(1) == pytest.approx(1)
    by_sex = cm.membership(model, idata, by="sex")
    assert by_sex[[f"p_{name}" for name in names]].sum(axis=1).to_numpy() == pytest.approx(1)
    curves = cm.density(model, idata, at=np.arange(360), components=True, by="sex")
    assert curves.groupby("sex")["mean"].sum().to_numpy() == pytest.approx(1)
    assert cm.sector_probability(model, idata, 10, 350)["mean"].between(0.5, 1).all()
    variable = next(c for c in ("sex", "x", "target") if c in "".join(structure.formulas))
    levels = None if variable == "sex" else [0, 1]
    assert cm.overlap(model, idata, variable, levels=levels)["mean"].between(0.3, 1).all()
    assert cm.contrast(model, idata, variable, levels=levels)["mean"].notna().all()
    assert cm.mean_direction(model, idata, population=True)["resultant"].between(0, 1).all()
    assert cm.residuals(model, idata).between(0, 1).all()
    assert cm.predictive_check(model, idata)["p"].between(0, 1).all()
    assert np.isfinite(cm.surprise(model, idata)).all()
    unit_count = 6 if "per" in structure.options else len(DATA)
    assert cm.latent_labels(model, idata).shape == (2, 40, unit_count)
    assert cm.co_membership(model, idata).shape == (unit_count, unit_count)
    assert list(cm.check(model, idata)) == ["check", "serious", "finding", "advice"]
    model.predict(idata, "response")
    (predicted,) = idata["posterior_predictive"].values()
    assert ((predicted >= 0) & (predicted < 360)).all()
    cm.plot_fit(model, idata, by="sex")
    cm.plot_membership(model, idata)
    cm.plot_components(model, idata, variable)
    assert len(plt.get_fignums()) == 3
    plt.close("all")


@pytest.mark.parametrize("name", ["labelled swap", "labelled per", "everything"])
def test_plain_model_reads_latent_covariates(name):
    structure = STRUCTURES[name]
    family = getattr(cm, structure.family)(units=360, **{"resolution": 0} | structure.options)
    extended = cm.Model(structure.formulas[0].replace("+ (1|animal)", ""), DATA, family)
    text = dict.fromkeys(["animal", "sex", "report"], "category")  # or Bambi makes pandas warn
    plain = bmb.Model(extended.formula, DATA.astype(text), family=family)
    plain.set_priors(cm.default_priors(plain))
    idata = build_synthetic_posterior(extended, CENTERS)
    logps = []
    draw = idata["posterior"].to_dataset().isel(chain=0, draw=0)
    for model in (extended, plain):
        model.center_predictors = False
        model.build()
        (observed,) = model.backend.model.observed_RVs
        graph = pm.do(model.backend.model, {v: draw[v].values for v in draw}, prune_vars=True)
        logps += [graph.compile_logp(graph[observed.name], mode=Mode("py", "fast_compile"))({})]
        (actual,) = model.compute_log_likelihood(idata, inplace=False)["log_likelihood"].values()
        logps += [actual[0, 0].sum().item()]
    assert np.ptp(logps) < 1e-6


@pytest.mark.parametrize(("per", "expected"), [(None, -4.068236), ("animal", -2.738602)])
def test_row_and_group_labels_give_known_log_likelihoods(per, expected):
    data = pd.DataFrame({"y": [0.1, -0.1, 0.2], "animal": "a"})
    family = cm.vonmises_mixture2(equal_weights=True, per=per)
    model = cm.Model("y ~ 1", data, family, priors={"mu1": 0, "mu2": np.pi, "kappa": 2})
    idata = model.fit(draws=2, chains=1, idata_kwargs={"log_likelihood": True})
    assert idata["log_likelihood"]["y"][0, 0].sum() == pytest.approx(expected, abs=1e-6)
