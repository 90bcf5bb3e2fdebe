"""What each formula means: sharing, terms, links and families."""

import bambi as bmb
import formulae as fm
import numpy as np
import pandas as pd
import pytest
from oracles import (
    build_design_data,
    build_synthetic_posterior,
    compile_python_function,
    compute_angular_difference,
    compute_von_mises_density,
    softplus,
)
from scipy import special

import bambi_circmix as cm

DATA = build_design_data()
RIGHT_HAND_SIDES = [
    "1",
    "x",
    "light",
    "0 + dose",
    "light * dose",
    "0 + light * dose",
    "light:dose",
    "light / dose",
    "light / x",
    "0 + dose * x",
    "C(day)",
    "C(dose, Sum)",
    "T(dose, 'none')",
    "bs(x, df=4)",
    "poly(x, 2) + scale(target)",
    "np.sin(target) + I(x ** 2)",
    "I(x / 10)",
    "I(x > 2)",
    "x + offset(target)",
    "offset(target) + x + offset(x)",
    "(1|animal)",
    "(1|day)",
    "(1|C(day))",
    "0 + (1|animal)",
    "x + (x|animal)",
    "(light|animal)",
    "0 + dose + (0 + dose|animal)",
    "(light * x|animal)",
    "(0 + light * dose|site)",
    "(0 + bs(x, df=3)|site)",
    "(1|animal) + (1|day)",
    "(x|animal) + (x|day)",
    "(1|light/day)",
    "(dose|light/day)",
    "(0 + x:target|animal)",
    "(dose|animal) + (0 + dose|day)",
    "day + (1|day)",
]


def build_model(*formulas, data=DATA, **options):
    return cm.Model(bmb.Formula(*formulas), data, **options)


def predict_parameters(model, idata, **options):
    return model.predict(idata, inplace=False, **options).posterior


def compute_reference_predictor(terms, posterior, prefix=""):
    """Return the linear predictor computed from formulae's design matrices."""
    design = fm.design_matrices(terms, DATA)
    eta = 0
    for matrix in filter(None, (design.common, design.group)):
        for name, term in matrix.terms.items():
            columns = matrix[name]
            if hasattr(columns, "toarray"):
                columns = columns.toarray()
            if term.kind == "offset":
                eta = eta + columns[:, 0]
                continue
            draws = posterior[(prefix + name).replace("/", "÷")]
            draws = draws.transpose("chain", "draw", *draws.dims[:1:-1]).values
            eta = eta + draws.reshape(*draws.shape[:2], -1) @ columns.T
    return eta


@pytest.mark.parametrize("terms", RIGHT_HAND_SIDES)
def test_predict_matches_formulae_on_fitted_and_new_rows(terms):
    model = build_model(f"y ~ {terms}", f"kappa ~ {terms}", f"weight ~ {terms}")
    idata = build_synthetic_posterior(model, draws=3)
    mu, kappa, weight = (
        compute_reference_predictor(terms, idata.posterior, prefix)
        for prefix in ("", "kappa_", "weight_")
    )
    subset_indices = [40, 3, 3, 17, 70]
    for data, row_indices in (
        (None, slice(None)),
        (DATA.iloc[subset_indices], subset_indices),
        (DATA[5:6], [5]),
    ):
        actual = predict_parameters(model, idata, data=data)
        np.testing.assert_allclose(
            compute_angular_difference(actual["mu"], mu[..., row_indices]), 0, atol=1e-10
        )
        np.testing.assert_allclose(actual["kappa"], softplus(kappa[..., row_indices]))
        np.testing.assert_allclose(actual["weight"], special.expit(weight[..., row_indices]))


@pytest.mark.parametrize("terms", [*RIGHT_HAND_SIDES, "0", "0 + offset(target)", "(1|site/animal)"])
def test_pymc_graph_matches_predict(terms):
    model = build_model(f"y ~ {terms}", center_predictors=False, noncentered=False)
    model.build()
    graph = model.backend.model
    idata = build_synthetic_posterior(model, draws=1)
    draw = idata.posterior.isel(chain=0, draw=0)
    values = [
        draw[rv.name].transpose(*graph.named_vars_to_dims.get(rv.name, ())).values
        for rv in graph.free_RVs
    ]
    actual = compile_python_function(graph.free_RVs, graph["mu"])(*values)
    np.testing.assert_allclose(
        compute_angular_difference(actual, predict_parameters(model, idata)["mu"][0, 0]),
        0,
        atol=1e-10,
    )


@pytest.mark.parametrize("row_count", [1, 5])
def test_pymc_log_density_of_uniform_only_model(row_count):
    model = build_model(
        "y ~ 1", data=DATA[:row_count], family=cm.vonmises_mixtureK(0, uniform=True)
    )
    model.build()
    assert compile_python_function([], model.backend.model.logp())() == pytest.approx(
        -row_count * np.log(2 * np.pi)
    )


def test_role_formulas_are_shared_and_overridden():
    formulas = "y ~ light", "mu2 ~ x", "kappa ~ dose", "kappa3 ~ 1", "weight ~ (1|animal)"
    model = build_model(*formulas, "weight2 ~ x", family="vonmises_mixtureK", k=3)
    assert {name: list(parameter.terms) for name, parameter in model.parameters.items()} == {
        "mu1": ["Intercept", "light"],
        "mu2": ["Intercept", "x"],
        "mu3": ["Intercept", "light"],
        "kappa1": ["Intercept", "dose"],
        "kappa2": ["Intercept", "dose"],
        "kappa3": ["Intercept"],
        "weight1": ["Intercept", "1|animal"],
        "weight2": ["Intercept", "x"],
    }
    assert {"light", "mu3_light", "kappa1_dose", "kappa2_dose"} < set(
        build_synthetic_posterior(model).posterior
    )


def test_first_mean_accepts_separate_formula():
    model = build_model("y ~ light", "mu1 ~ x", family="vonmises_mixture2")
    assert list(model.parameters["mu1"].terms) == ["Intercept", "x"]
    assert list(model.parameters["mu2"].terms) == ["Intercept", "light"]


def test_mean_without_coefficients_equals_zero_or_offset():
    for terms, expected in (("0", 0), ("0 + offset(target)", DATA.target.values)):
        model = build_model(f"y ~ {terms}")
        idata = build_synthetic_posterior(model)
        assert set(idata.posterior) == {"kappa_Intercept", "weight_Intercept"}
        for data in (None, DATA):
            actual = predict_parameters(model, idata, data=data)["mu"]
            np.testing.assert_allclose(compute_angular_difference(actual, expected), 0, atol=1e-12)


def test_formula_resolves_names_in_caller_namespace():
    def double_values(x):
        return 2 * x

    shift = 3  # noqa: F841
    model = cm.Model("y ~ 0 + double_values(x + shift)", DATA)
    idata = build_synthetic_posterior(model, {"double_values(x + shift)": 0.1}, sd=0)
    actual = predict_parameters(model, idata, data=pd.DataFrame({"x": [1, 2]}))["mu"]
    assert actual[0, 0].values == pytest.approx([0.8, 1.0])


def test_nested_factor_has_only_observed_levels():
    posterior = build_synthetic_posterior(build_model("y ~ (1|site/animal)")).posterior
    assert posterior["1|site"].shape[-1] == 3
    assert list(posterior["site:animal__factor_dim"].values) == sorted(
        set(DATA.site + ":" + DATA.animal)
    )


@pytest.mark.parametrize("reference", ["1", 2, "uniform", None])
def test_weights_are_softmax_relative_to_reference(reference):
    family = cm.vonmises_mixtureK(2, uniform=True, reference=reference, units="degrees")
    data = DATA.assign(y=np.degrees(DATA.y))
    model = build_model("y ~ 1", family=family, data=data)
    weights = np.array([0.5, 0.3, 0.2])
    reference_index = {"1": 0, 2: 1}.get(reference, 2)
    log_odds = {
        f"weight{j + 1}_Intercept": np.log(weights[j] / weights[reference_index])
        for j in range(3)
        if j != reference_index
    }
    other_coefficients = {
        "Intercept": 40,
        "mu2_Intercept": 200,
        "kappa1_Intercept": 3,
        "kappa2_Intercept": 9,
    }
    idata = build_synthetic_posterior(model, log_odds | other_coefficients, sd=0, draws=1)
    assert set(idata.posterior) == {*log_odds, *other_coefficients}
    model.compute_log_likelihood(idata)
    densities = [
        compute_von_mises_density(data.y, mu, softplus(eta), 360) for mu, eta in ((40, 3), (200, 9))
    ]
    expected = np.log(0.5 * densities[0] + 0.3 * densities[1] + 0.2 / 360)
    np.testing.assert_allclose(idata.log_likelihood["y"][0, 0], expected)


def test_link_override_preserves_other_links_and_family():
    family = cm.vonmises_mixture2()
    model = build_model("y ~ 1", family=family, link={"kappa2": "log"})
    coefficients = {"kappa1_Intercept": 2, "kappa2_Intercept": 2, "weight_Intercept": 1}
    actual = predict_parameters(model, build_synthetic_posterior(model, coefficients, sd=0)).isel(
        chain=0, draw=0, __obs__=0
    )
    assert float(actual["kappa1"]) == pytest.approx(softplus(2))
    assert float(actual["kappa2"]) == pytest.approx(np.exp(2))
    assert float(actual["weight"]) == pytest.approx(special.expit(1))
    assert family.link["kappa2"].name == "softplus"
    shared_link_family = build_model(
        "y ~ 1", family=cm.vonmises_mixture2(link={"kappa": "log"})
    ).family
    assert shared_link_family.link["kappa1"].name == shared_link_family.link["kappa2"].name == "log"


def test_model_str_shows_units_formulas_and_links():
    text = str(build_model("y ~ light + (1|animal)", "kappa ~ x", units="hours"))
    for substring in ("Units: hours", "kappa ~ x", "weight ~ 1", "kappa = softplus", "1|animal ~"):
        assert substring in text


@pytest.mark.parametrize(
    ("formulas", "options", "message"),
    [
        (["y ~ 1", "sigma ~ x"], {}, "'sigma'.*mu, kappa, weight"),
        (["y ~ 1", "kappa2 ~ x"], {}, "'kappa2'.*mu, kappa, weight"),
        (["y ~ 1", "weight3 ~ x"], {"family": "vonmises_mixtureK", "k": 3}, "weight1, weight2"),
        (["y ~ 1", "kappa ~ x", "kappa ~ light"], {}, "2 formulas for 'kappa'"),
        (["y ~ x", "mu ~ light"], {}, "are unused"),
        (["y"], {}, "two sides"),
        (["y ~ `x"], {}, "backtick"),
        (["y ~ x +"], {}, r"'y ~ x \+' cannot be read"),
        (["y ~ x light"], {}, "'y ~ x light' cannot be read"),
        (["y ~ x $ light"], {}, "cannot be read"),
        (["y ~ (x|p|animal)"], {}, "cannot be read"),
        (["y ~ (1|animal"], {}, "cannot be read"),
        (["y ~ x + 1|animal"], {}, "cannot be read"),
        (["y + x ~ 1"], {}, "cannot be read"),
        (["y ~ ligth"], {}, "no column 'ligth'.*Did you mean 'light'"),
        (["y ~ 1", "weight ~ np.log(z)"], {}, "no column 'z'"),
        (["y ~ f(x)"], {}, r"'f\(x\)'.*'f' is not defined"),
        (["y ~ s(x)"], {}, r"'s\(x\)' is not supported.*bs\("),
        (["y ~ gp(x)"], {}, r"'gp\(x\)' is not supported.*bs\("),
        (["y ~ mo(day)"], {}, r"'mo\(day\)' is not supported.*C\("),
        (["y ~ 1", "kappa ~ me(x, day)"], {}, "Measurement error has no equivalent"),
        (["y ~ (1|gr(animal, by=site))"], {}, r"not supported.*\(1\|animal\)"),
        (["c(y, day) ~ 1"], {}, r"several columns.*weighted\("),
        (["y ~ bs(x, df=20000)"], {}, "20,000 columns, and the limit"),
        (["y ~ poly(x, 5000)"], {}, "5,000 columns, and the limit"),
        (["y ~ np.log(day)"], {}, r"'np.log\(day\)' is not finite in 18 rows"),
        (["y ~ offset(light)"], {}, "'light' must be numeric"),
        (["y ~ hsgp(x, m=5, c=2)"], {}, "hsgp.*spline"),
        (["y ~ (1|f(x))"], {}, "'f' is not defined"),
        (["s(y) ~ 1"], {}, "'s' is not defined"),
        (["y ~ offset(x):light"], {}, "a term of its own"),
        (["y ~ (offset(x)|animal)"], {}, "a term of its own"),
        (["y ~ C(x > 99)"], {}, "one level"),
        (["y ~ Intercept"], {}, "called 'Intercept'. Rename"),
        (["y ~ (1|`a|b`)"], {}, r"called 'a\|b'. Rename"),
        (["y ~ y"], {}, "'y' is both the response and a predictor"),
        (["censored(y, light) ~ 1"], {}, "not supported"),
        (["truncated(y, 0) ~ 1"], {}, "not supported"),
        (["y ~ 1"], {"family": "vonmises"}, "vonmises_uniform"),
        (["y ~ 1"], {"family": "vonmises_mixtureK"}, "k="),
        (["y ~ 1"], {"family": "vonmises_mixture2", "k": 3}, "k="),
        (["y ~ 1"], {"link": {"kappa": "probit"}}, "softplus.*log"),
        (["y ~ 1"], {"link": {"mu": "tan_2"}}, "circular"),
        (["y ~ 1"], {"link": "log"}, "must name its parameter"),
        (["y ~ 1"], {"family": cm.vonmises_uniform(), "units": "degrees"}, "is in radians"),
    ],
)
def test_model_rejects_invalid_specification(formulas, options, message):
    with pytest.raises(ValueError, match=message):
        build_model(*formulas, **options)


@pytest.mark.parametrize("k", [0, -1, 2.5, "3", True, 21, 10**9])
def test_family_rejects_invalid_k(k):
    with pytest.raises(ValueError, match=f"k={k!r} is invalid"):
        build_model("y ~ 1", family="vonmises_mixtureK", k=k)


@pytest.mark.parametrize("reference", [0, 4, "uniform", "last"])
def test_family_rejects_unknown_reference(reference):
    with pytest.raises(ValueError, match=r"\['1', '2', '3'\]"):
        cm.vonmises_mixtureK(3, reference=reference)


@pytest.mark.parametrize("units", ["deg", 0, -360, np.nan, np.inf, True, None])
def test_family_rejects_invalid_units(units):
    with pytest.raises(ValueError, match="'radians', 'degrees', 'hours'"):
        cm.vonmises_uniform(units=units)
