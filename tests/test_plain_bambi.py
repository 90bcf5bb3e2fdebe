"""The families in ``bmb.Model``, and the result functions on its draws."""

from itertools import permutations
from types import SimpleNamespace

import arviz as az
import bambi as bmb
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from oracles import (
    build_design_data,
    build_synthetic_posterior,
    compute_angular_difference,
    compute_von_mises_density,
    softplus,
)
from scipy import special

import bambi_circmix as cm
from bambi_circmix.priors.distributions import DefaultPrior

pytestmark = [
    # Raised by Bambi, for text columns and for a parameter that is ~ 1.
    pytest.mark.filterwarnings("ignore:For backward compatibility, 'str' dtypes"),
    pytest.mark.filterwarnings("ignore:Incompatible coordinate length"),
]

# The formulas, the family, the truth, and whether to sample the graph from `cm.starts`.
CASES = {
    "uniform": (
        ["y ~ x", "weight ~ light"],
        lambda: cm.vonmises_uniform(units="degrees"),
        {"Intercept": 340, "x": 10, "kappa": 8, "weight_Intercept": 1, "weight_light": -0.5},
        True,
    ),
    "two": (
        ["y ~ 1", "kappa1 ~ 1", "kappa2 ~ 1", "mu2 ~ 1"],
        cm.vonmises_mixture2,
        {"Intercept": 1, "mu2_Intercept": 3.5, "weight": 0.65}
        | {"kappa1_Intercept": 3, "kappa2_Intercept": 3},
        False,
    ),
    "three": (
        ["y ~ 1", "mu2 ~ 1", "mu3 ~ 1", "weight1 ~ (1|animal)", "weight2 ~ (1|animal)"],
        lambda: cm.vonmises_mixtureK(3, units="hours"),
        {"Intercept": 3, "mu2_Intercept": 11, "mu3_Intercept": 19}
        | {"kappa1": 10, "kappa2": 20, "kappa3": 15}
        | {"weight1_Intercept": 0.5, "weight2_Intercept": -0.3}
        | {"weight1_1|animal_sigma": 0.5, "weight2_1|animal_sigma": 0.5},
        False,
    ),
}


@pytest.fixture(scope="module", params=CASES)
def case(request):
    formulas, family, truth, uses_graph = CASES[request.param]
    formula = bmb.Formula(*formulas)
    data = cm.simulate(bmb.Model(formula, build_design_data(240), family()), truth, random_seed=0)
    model = bmb.Model(formula, data, family())
    options = {}
    if uses_graph:
        model.set_priors(cm.default_priors(model))
        options = cm.starts(model, random_seed=0)
    idata = model.fit(400, 400, chains=2, cores=1, random_seed=0, progressbar=False, **options)
    period = model.family.mixture.circle.period
    return SimpleNamespace(model=model, idata=idata, data=data, truth=truth, period=period)


def compute_reference_density(case, rows):
    draws = case.idata.posterior
    y, x, is_lit = (
        xr.DataArray(v.values, dims="row") for v in (rows.y, rows.x, rows.light == "lit")
    )
    if "weight_light" in draws:
        weight = special.expit(draws["weight_Intercept"] + draws["weight_light"][..., 0] * is_lit)
        mu = draws["Intercept"] + draws["x"] * x
        components = [(mu, draws["kappa"], weight), (0, 0, 1 - weight)]
    elif "weight" in draws:
        components = [
            (draws["Intercept"], softplus(draws["kappa1_Intercept"]), draws["weight"]),
            (draws["mu2_Intercept"], softplus(draws["kappa2_Intercept"]), 1 - draws["weight"]),
        ]
    else:
        row_draws = draws.to_dataset().sel(
            animal__factor_dim=xr.DataArray(list(rows.animal), dims="row")
        )
        odds = [
            np.exp(row_draws[f"weight{j}_Intercept"] + row_draws[f"weight{j}_1|animal"])
            for j in (1, 2)
        ]
        components = [
            (draws[f"{prefix}Intercept"], draws[f"kappa{j}"], component_odds / (1 + sum(odds)))
            for j, prefix, component_odds in zip(
                "123", ("", "mu2_", "mu3_"), [*odds, 1], strict=True
            )
        ]
    total = sum(
        w * xr.apply_ufunc(compute_von_mises_density, y, mu, kappa, case.period)
        for mu, kappa, w in components
    )
    return total.transpose("chain", "draw", "row").values


def test_fit_recovers_true_parameters(case):
    table = cm.summary(case.model, case.idata).rename({"weight_light[lit]": "weight_light"})
    for name, value in case.truth.items():
        error = table.loc[name, "mean"] - value
        if name == "Intercept" or name.startswith("mu"):
            error = compute_angular_difference(error, 0, case.period)
            assert table.loc[name, "sd"] < case.period / 40
        assert abs(error) < 3.5 * table.loc[name, "sd"], name
    assert (cm.membership(case.model, case.idata).component == case.data.component).mean() > 0.8


def test_log_likelihood_and_loo_match_reference_density(case):
    new_rows = case.data.iloc[[5, 200, 5]].assign(y=[0.0, 1.0, case.period])
    for data, rows in ((new_rows, new_rows), (None, case.data)):
        actual = case.model.compute_log_likelihood(case.idata, data, inplace=False)
        expected = np.log(compute_reference_density(case, rows))
        np.testing.assert_allclose(actual.log_likelihood["y"], expected)
    in_sample_lpd = np.log(np.exp(expected).mean(axis=(0, 1))).sum()
    assert 1 < in_sample_lpd - az.loo(actual).elpd < 20


@pytest.mark.parametrize("rows", [None, slice(100, 220)])
def test_predict_matches_observed_trigonometric_moments(case, rows):
    data = rows and case.data[rows].drop(columns="y")
    actual = case.model.predict(case.idata, "response", data, inplace=False, random_seed=0)
    observed = case.data.y.values[rows or slice(None)]
    predicted = actual.posterior_predictive["y"]
    assert predicted.shape == (2, 400, len(observed))
    assert 0 <= predicted.min() < predicted.max() < case.period
    for harmonic in (1, 2, 3):
        observed_moment, predicted_moment = (
            np.exp(2j * np.pi * harmonic * y / case.period).mean() for y in (observed, predicted)
        )
        assert abs(observed_moment - predicted_moment) < 2.5 / np.sqrt(len(observed))
    mean = actual.posterior[case.model.family.likelihood.parent].mean(["chain", "draw"])
    assert 0 <= mean.min() <= mean.max() < case.period


def test_prior_predictive_spans_period_and_str_names_family(case):
    predicted = case.model.prior_predictive(100, random_seed=0).prior_predictive["y"]
    assert predicted.shape == (1, 100, 240)
    assert (
        0
        <= predicted.min()
        < 0.01 * case.period
        < 0.99 * case.period
        < predicted.max()
        < case.period
    )
    assert f"Family: {case.model.family.name}" in str(case.model)
    assert "= circular" in str(case.model)


def test_family_is_new_per_call_and_reusable_across_models():
    family = cm.vonmises_uniform(units="degrees")
    data = pd.DataFrame({"y": [10.0, 170.0]})
    first = bmb.Model("y ~ 1", data, family)
    second = bmb.Model("y ~ 1", -data, family)
    idata = build_synthetic_posterior(first, {"Intercept": 270}, sd=0)
    for model, expected in ((first, 270), (second, -90), (first, 270)):
        assert model.predict(idata, inplace=False).posterior["mu"].mean() == pytest.approx(expected)
    bmb.Model("y ~ 1", data, family, link={"kappa": "log"})
    assert [link.name for link in family.link.values()] == ["circular", "log", "logit"]
    assert cm.vonmises_uniform().link["kappa"].name == "softplus"


def test_fixed_parameters_enter_membership_and_log_likelihood():
    data = build_design_data()
    model = bmb.Model("y ~ 1", data, cm.vonmises_mixture2(), priors={"mu2": 4, "weight": 0.3})
    idata = build_synthetic_posterior(
        model, {"Intercept": 5, "kappa1": 2, "kappa2": 2}, sd=0, draws=2
    )
    first, second = (compute_von_mises_density(data.y, mu, softplus(2)) for mu in (5, 4))
    expected = 0.3 * first / (0.3 * first + 0.7 * second)
    np.testing.assert_allclose(cm.membership(model, idata)["p_1"], expected)
    model.compute_log_likelihood(idata)
    np.testing.assert_allclose(idata.log_likelihood["y"][0, 0], np.log(0.3 * first + 0.7 * second))


def test_dropna_in_plain_model_raises_value_error():
    data = build_design_data()
    data.loc[3, "x"] = data.loc[9, "y"] = np.nan
    formula = bmb.Formula("y ~ 1", "kappa ~ x")
    model = bmb.Model(formula, data, cm.vonmises_uniform(), dropna=True)
    with pytest.raises(ValueError, match="Drop them beforehand"):
        cm.default_priors(model)
    model = bmb.Model("y ~ x", data, cm.vonmises_uniform(), dropna=True)
    with pytest.raises(ValueError, match="Drop them beforehand"):
        cm.membership(model, build_synthetic_posterior(model))


# Label switching, on draws that are constructed per component.


def build_hierarchical_model(model_class, k, **options):
    right_side = "light + (1|animal)"
    parameter_names = [f"mu{j}" for j in range(2, k + 1)] + [f"kappa{j}" for j in range(1, k + 1)]
    family = cm.vonmises_mixtureK(k, **options)
    parameter_names += family.mixture.get_parameters("weight")
    data = build_design_data().assign(y=lambda d: d.target)
    return model_class(
        bmb.Formula(*(f"{name} ~ {right_side}" for name in ["y", *parameter_names])), data, family
    )


def build_permuted_posterior(model, labels):
    """Return draws in which component j is true component ``labels[chain, draw, j]``."""
    mixture = model.family.mixture
    rng = np.random.default_rng(0)
    k = mixture.nonuniform_count
    component_count = len(mixture.components)
    template = build_synthetic_posterior(model, draws=labels.shape[1]).posterior.to_dataset()
    centers = {
        "mu": 0.5 + 6 * np.arange(component_count) / k,
        "kappa": 6 + np.arange(component_count),
    }
    centers["weight"] = 0.7 * np.arange(component_count)
    labels = np.concatenate([labels, np.full((*labels.shape[:2], component_count - k), k)], axis=2)
    for role, center in centers.items():
        for key, size in {"Intercept": 1, "light": 1, "1|animal": 6, "1|animal_sigma": 1}.items():
            true_values = rng.normal(0, 0.1, (component_count, size)) + rng.normal(
                0, 0.02, (*labels.shape, size)
            )
            if key == "Intercept":
                true_values += center[:, None]
            elif key.endswith("sigma"):
                true_values += 0.6
            values = np.take_along_axis(true_values, labels[..., None], axis=2)
            if role == "weight":
                if key.endswith("sigma"):  # the weights have one common sd
                    values = true_values[:, :, [0] * component_count]
                else:
                    values = values - values[:, :, [mixture.reference]]
            for j, component in enumerate(mixture.components):
                if parameter := getattr(component, role):
                    name = key if parameter == "mu1" else f"{parameter}_{key}"
                    template[name].values = values[:, :, j].reshape(template[name].shape)
    return xr.DataTree.from_dict({"posterior": template})


def tile_permutation(permutation):
    return np.tile(permutation, (2, 60, 1))


@pytest.mark.parametrize("switching", ["between chains", "within chains"])
@pytest.mark.parametrize(
    ("model_class", "k", "options"),
    [
        (bmb.Model, 2, {}),
        (cm.Model, 3, {}),
        (bmb.Model, 3, {"uniform": True}),
        (cm.Model, 4, {"reference": 2}),
        (cm.Model, 2, {"uniform": True, "reference": 1}),
    ],
)
def test_results_are_invariant_to_label_switching(model_class, k, options, switching):
    model = build_hierarchical_model(model_class, k, **options)
    rng = np.random.default_rng(1)
    all_permutations = np.array(list(permutations(range(k))))
    if switching == "between chains":
        labels = np.repeat(all_permutations[[-1, 0], None], 60, axis=1)
    else:
        labels = all_permutations[rng.integers(len(all_permutations), size=(2, 60))]
    unswitched = build_permuted_posterior(model, tile_permutation(range(k)))
    switched = build_permuted_posterior(model, labels)
    before = switched.copy(deep=True)
    for function in (cm.components, cm.membership):
        pd.testing.assert_frame_equal(function(model, switched), function(model, unswitched))
    actual = cm.relabel(model, switched).posterior
    for name, expected in unswitched.posterior.items():
        np.testing.assert_allclose(actual[name], expected, atol=1e-12, err_msg=name)
    assert switched.identical(before)


def test_relabel_keeps_reference_component_with_independent_sds():
    # Such sds have no exact form under another reference, so only the numbering may differ.
    model = build_hierarchical_model(bmb.Model, 3)
    prior = bmb.Prior("Normal", mu=0, sigma=DefaultPrior("HalfNormal", sigma=1))
    for name in ("weight1", "weight2"):
        model.parameters[name].terms["1|animal"].prior = DefaultPrior("Normal", **prior.args)
    labels = np.random.default_rng(1).permuted(tile_permutation(range(3)), axis=2)
    labels[:, ::2] = 1, 2, 0
    actual, expected = (
        cm.components(model, build_permuted_posterior(model, permutation_draws), by="animal")
        for permutation_draws in (labels, tile_permutation([1, 2, 0]))
    )
    pd.testing.assert_frame_equal(actual, expected)
    assert actual.query("component == '3' and parameter == 'mu'")["mean"].max() < 1


@pytest.mark.parametrize(("order", "labels"), [("weight", [2, 1, 0]), (2.0, [1, 2, 0])])
def test_relabel_permutes_all_component_parameters(order, labels):
    model = build_hierarchical_model(cm.Model, 3)
    actual = cm.relabel(model, build_permuted_posterior(model, tile_permutation([0, 1, 2])), order)
    for name, expected in build_permuted_posterior(
        model, tile_permutation(labels)
    ).posterior.items():
        np.testing.assert_allclose(actual.posterior[name], expected, atol=1e-12, err_msg=name)
    # Other functions keep that order.
    first_mean = cm.summary(model, actual).loc["Intercept", "mean"]
    assert first_mean == pytest.approx(0.5 + 2 * labels[0], abs=0.3)


@pytest.mark.parametrize(
    "options",
    [
        {"priors": {"mu1": {"Intercept": cm.direction_prior(4, 1)}}},
        {"priors": {"kappa1": 5}},
        {"priors": {"weight": {"Intercept": cm.weight_prior(0.6, 0.9)}}},
        {"formula": bmb.Formula("y ~ 1", "kappa2 ~ x")},
        {"link": {"kappa1": "log"}},
    ],
)
def test_relabel_keeps_order_of_non_exchangeable_components(options):
    model = cm.Model(
        **{"formula": "y ~ 1"} | options, data=build_design_data(), family="vonmises_mixture2"
    )
    idata = build_synthetic_posterior(model, {"Intercept": 4, "mu2_Intercept": 1})
    assert cm.relabel(model, idata).posterior["Intercept"].mean() == pytest.approx(4, abs=0.1)


def test_membership_warns_when_chains_are_in_different_modes():
    model = bmb.Model("y ~ 1", build_design_data(), cm.vonmises_uniform())
    idata = build_synthetic_posterior(model)
    idata.posterior["Intercept"].values[1] += 2
    with pytest.warns(cm.MixtureWarning, match="chains disagree.*'Intercept'"):
        cm.membership(model, idata)
