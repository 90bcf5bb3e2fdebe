"""Assignment of priors to terms, and the distributions that the default priors imply."""

import bambi as bmb
import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from oracles import (
    QUICK_FIT_OPTIONS,
    build_design_data,
    build_synthetic_posterior,
    compile_python_function,
    compute_angular_difference,
    compute_kappa_prior,
    compute_von_mises_density,
    softplus,
)
from scipy import integrate, special, stats

import bambi_circmix as cm
from bambi_circmix.design import default_priors
from bambi_circmix.design.layout import CoefficientLayout
from bambi_circmix.priors import distributions

DATA = build_design_data()
TWO_COMPONENTS = {"family": "vonmises_mixture2"}
THREE_COMPONENTS = {"family": "vonmises_mixtureK", "k": 3}


@pytest.fixture(autouse=True)
def _fast_compile_mode():
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        yield


def build_model(*formulas, data=DATA, **options):
    return cm.Model(bmb.Formula(*formulas), data, **options)


def build_normal_prior(mu):
    return bmb.Prior("Normal", mu=mu, sigma=1)


def build_group_prior(sd):
    return bmb.Prior("Normal", mu=0, sigma=bmb.Prior("HalfNormal", sigma=sd))


def get_user_priors(model):
    """Return the priors that are not defaults, by the names of their terms."""
    terms = [
        term
        for term in CoefficientLayout(model).terms
        if not isinstance(term.prior, distributions.DefaultPrior)
    ]
    return {term.name: str(term.prior) for term in terms}


def sample_prior(model, *names, draws=3000, seed=0):
    model.build()
    return pm.draw([model.backend.model[name] for name in names], draws, random_seed=seed)


def compute_log_prior(model, name, value):
    model.build()
    return compile_python_function([], pm.logp(model.backend.model[name], value))()


def have_same_distribution(first, second):
    return stats.ks_2samp(first, second).pvalue > 1e-3


@pytest.mark.parametrize(
    ("priors", "expected"),
    [
        ({"Intercept": build_normal_prior(1)}, {"Intercept": 1, "mu2_Intercept": 1}),
        ({"light": build_normal_prior(1)}, {"light": 1, "mu2_light": 1}),
        ({"mu": {"light": build_normal_prior(1)}}, {"light": 1, "mu2_light": 1, "mu3_light": 1}),
        (
            {"mu2": {"light": build_normal_prior(2)}, "light": build_normal_prior(1)},
            {"light": 1, "mu2_light": 2},
        ),
        (
            {
                "kappa2": {"Intercept": build_normal_prior(2)},
                "kappa": {"Intercept": build_normal_prior(1)},
            },
            {"kappa1_Intercept": 1, "kappa2_Intercept": 2, "kappa3_Intercept": 1},
        ),
        (
            {"kappa3": {"common": build_normal_prior(1), "x": build_normal_prior(2)}},
            {"kappa3_Intercept": 1, "kappa3_x": 2},
        ),
        (
            {"weight": {"Intercept": build_normal_prior(1)}},
            {"weight1_Intercept": 1, "weight2_Intercept": 1},
        ),
    ],
)
def test_role_priors_expand_to_component_parameters(priors, expected):
    before = repr(priors)
    model = build_model(
        "y ~ light + (1|animal)", "mu3 ~ light", "kappa ~ x", priors=priors, **THREE_COMPONENTS
    )
    assert get_user_priors(model) == {
        name: str(build_normal_prior(mu)) for name, mu in expected.items()
    }
    assert repr(priors) == before


def test_user_prior_is_unscaled_in_graph():
    priors = {
        "x": build_normal_prior(3),
        "1|animal": build_group_prior(0.2),
        "kappa": bmb.Prior("Gamma", alpha=4, beta=2),
    }
    model = build_model("y ~ x + (1|animal)", priors=priors, **TWO_COMPONENTS)
    for name, expected in {
        "mu2_x": stats.norm(3),
        "1|animal_sigma": stats.halfnorm(scale=0.2),
        "mu2_1|animal_sigma": stats.halfnorm(scale=0.2),
        "kappa2": stats.gamma(4, scale=0.5),
    }.items():
        assert compute_log_prior(model, name, 0.4) == pytest.approx(expected.logpdf(0.4))


def test_set_priors_accumulates_and_is_atomic():
    model = build_model(
        "y ~ light + (1|animal)", "kappa ~ x", priors={"kappa": {"x": build_normal_prior(1)}}
    )
    model.set_priors(
        {"kappa": {"Intercept": build_normal_prior(2)}}, group_specific=build_group_prior(3)
    )
    expected = {
        "kappa_x": build_normal_prior(1),
        "kappa_Intercept": build_normal_prior(2),
        "1|animal": build_group_prior(3),
    }
    expected = {name: str(prior) for name, prior in expected.items()}
    assert get_user_priors(model) == expected
    for invalid_priors in (
        {"light": bmb.Prior("Flat")},
        {"light": build_normal_prior(5), "1|animal": build_normal_prior(0)},
    ):
        with pytest.raises(ValueError, match="prior of"):
            model.set_priors(invalid_priors)
        assert get_user_priors(model) == expected


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        ({"x": bmb.Prior("Flat")}, "Flat prior of 'x' is improper"),
        ({"kappa": bmb.Prior("HalfFlat")}, "'kappa' is improper"),
        (
            {"1|animal": bmb.Prior("Normal", mu=0, sigma=bmb.Prior("HalfFlat"))},
            "sigma' is improper",
        ),
        ({"x": bmb.Prior("Normal", mu=0, sigma=np.inf)}, "'x' is improper"),
        ({"x": bmb.Prior("Uniform", lower=0, upper=np.inf)}, "'x'.*improper"),
        ({"x": bmb.Prior("Normal", mu=0, sigma=-1)}, "'x'.*sigma > 0"),
        ({"x": bmb.Prior("Normal", mu=0, sd=1)}, "'x'.*sd"),
        ({"x": bmb.Prior("Gaussian", mu=0, sigma=1)}, "'x'.*Gaussian"),
        ({"dose": build_normal_prior([1, 2, 3])}, "'dose'.*2 coefficients"),
        ({"z": build_normal_prior(0)}, r"term 'z'.*'x', 'dose', '1\|animal'"),
        ({"kappa2": build_normal_prior(0)}, "'kappa2'.*'mu', 'kappa', 'weight'"),
        ({"kappa": {"x": build_normal_prior(0)}}, "term 'x'"),
        ({"weight": 0.5}, "'weight' has a formula"),
        ({"mu": build_normal_prior(0)}, "'mu' has a formula"),
        ({"kappa": -1}, "'kappa' cannot be -1"),
        ({"kappa": np.nan}, "'kappa' cannot be nan"),
        ({"1|animal": build_normal_prior(0)}, "hyperprior"),
        ({"x": build_group_prior(1)}, "hyperprior"),
        ({"kappa": build_group_prior(1)}, "hyperprior"),
        ({"weight": bmb.Prior("Dirichlet", a=1)}, "has a formula"),
        ({"kappa": bmb.Prior("Dirichlet", a=1)}, "belongs under 'weight'"),
    ],
)
def test_invalid_prior_raises_with_cause(priors, message):
    with pytest.raises(ValueError, match=message):
        build_model("y ~ x + dose + (1|animal)", "weight ~ light", priors=priors)


@pytest.mark.parametrize(
    "prior",
    [
        bmb.Prior("TruncatedNormal", mu=1, sigma=1, lower=0, upper=np.inf),
        bmb.Prior("Cauchy", alpha=0, beta=1e6),
        bmb.Prior("Uniform", lower=-1, upper=1),
        bmb.Prior("Horseshoe"),
        build_normal_prior([1, 2]),
    ],
    ids=str,
)
def test_proper_priors_are_accepted(prior):
    assert get_user_priors(build_model("y ~ dose", priors={"dose": prior})) == {"dose": str(prior)}


def test_invalid_prior_type_or_value_raises():
    with pytest.raises(TypeError, match=r"'x' must be a bmb\.Prior"):
        build_model("y ~ x", priors={"x": 0.5})
    with pytest.raises(ValueError, match="improper"):
        build_model("y ~ x", auto_scale=False)
    with pytest.raises(ValueError, match=r"'weight' cannot be 1\.2"):
        build_model("y ~ 1", priors={"weight": 1.2})
    for concentration in ([1, 1], [1, 0, 1]):
        with pytest.raises(ValueError, match="one positive number for each"):
            build_model(
                "y ~ 1",
                priors={"weight": bmb.Prior("Dirichlet", a=concentration)},
                **THREE_COMPONENTS,
            )


def test_omitted_formula_equals_intercept_only():
    implicit = build_model("y ~ 1")
    explicit = build_model("y ~ 1", "kappa ~ 1", "weight ~ 1")
    assert str(implicit) == str(explicit)
    first, second = (
        model.fit(**QUICK_FIT_OPTIONS).posterior.to_dataset() for model in (implicit, explicit)
    )
    assert set(first) == {"Intercept", "kappa_Intercept", "weight_Intercept"}
    assert first.equals(second)


@pytest.mark.parametrize("fixed", [{"mu": -90}, {"kappa": 4}, {"weight": 0.6}, {"kappa": 0}])
def test_fixed_parameter_enters_predictions_and_membership(fixed):
    data = DATA.assign(y=np.degrees(DATA.y))
    model = build_model("y ~ 1", data=data, priors=fixed, units="degrees")
    centers = {"Intercept": 50, "kappa_Intercept": 3, "weight_Intercept": 1}
    idata = build_synthetic_posterior(model, centers, sd=0, draws=2)
    assert len(idata.posterior.data_vars) == 2
    true_values = {"mu": 50, "kappa": softplus(3), "weight": special.expit(1)} | fixed
    directed_density = true_values["weight"] * compute_von_mises_density(
        data.y, true_values["mu"], true_values["kappa"], 360
    )
    total_density = directed_density + (1 - true_values["weight"]) / 360
    np.testing.assert_allclose(
        cm.membership(model, idata)["p_directed"], directed_density / total_density
    )
    model.compute_log_likelihood(idata)
    np.testing.assert_allclose(idata.log_likelihood["y"][0, 0], np.log(total_density))
    model.predict(idata, kind="response", data=data[:5])
    assert idata.posterior_predictive["y"].shape == (2, 2, 5)


def test_default_mean_prior_is_circular_uniform():
    model = build_model("y ~ light + x + (1|animal)", units="hours", **TWO_COMPONENTS)
    prior = model.prior_predictive(2000, random_seed=0)
    for draws in (prior.prior["mu1"], prior.prior["mu2"], prior.prior_predictive["y"]):
        assert stats.kstest(draws[0, :, 7] % 24 / 24, "uniform").pvalue > 1e-3
    assert 0 <= prior.prior_predictive["y"].min() < prior.prior_predictive["y"].max() < 24


def test_default_priors_cover_extreme_values():
    model = build_model("y ~ light + x")
    kappa, rotation, slope = sample_prior(model, "kappa_Intercept", "light", "x")
    assert (softplus(kappa) < 0.5).mean() > 0.01
    assert (softplus(kappa) > 100).mean() > 0.005
    assert (np.abs(compute_angular_difference(rotation, 0)) > np.radians(150)).mean() > 0.03
    period_counts = np.abs(slope) * np.ptp(DATA.x) / (2 * np.pi)
    assert (period_counts > 1).mean() > 0.05
    assert 0.005 < (period_counts > 3).mean() < 0.03


@pytest.mark.parametrize("link", ["softplus", "log"])
def test_default_kappa_prior_is_invariant_to_link(link):
    model = build_model("y ~ 1", link={"kappa": link})
    inverse_link = softplus if link == "softplus" else np.exp
    (draws,) = sample_prior(model, "kappa_Intercept")
    assert stats.kstest(compute_kappa_prior(inverse_link(draws), "cdf"), "uniform").pvalue > 1e-3
    eta = np.array([-30, -3, 0.5, 6])
    derivative = (inverse_link(eta + 1e-6) - inverse_link(eta - 1e-6)) / 2e-6
    expected = np.log(compute_kappa_prior(inverse_link(eta)) * derivative)
    assert compute_log_prior(model, "kappa_Intercept", eta) == pytest.approx(expected)


def test_default_priors_are_equivariant_to_units_rotation_and_covariate_scale():
    right_side = "light + x + (x|animal)"
    mean_names = ["Intercept", "light", "x", "1|animal", "x|animal"]
    other_names = [
        f"{parameter}_{name}" for parameter in ("kappa", "weight") for name in mean_names
    ]

    def sample_coefficients(data, units):
        formulas = (f"{parameter} ~ {right_side}" for parameter in ("y", "kappa", "weight"))
        return sample_prior(
            build_model(*formulas, data=data, units=units), *mean_names, *other_names, draws=20
        )

    transformed_data = DATA.assign(y=(np.degrees(DATA.y) + 117) % 360, x=1000 * DATA.x + 5)
    for name, original, transformed in zip(
        mean_names + other_names,
        sample_coefficients(DATA, "radians"),
        sample_coefficients(transformed_data, 360),
        strict=True,
    ):
        scale = (180 / np.pi if name in mean_names else 1) / (1000 if "x" in name else 1)
        np.testing.assert_allclose(transformed, original * scale, err_msg=name)


def sample_log_weights(model, rows):
    names = model.mixture.get_parameters("weight")
    logits = [draws[:, rows] for draws in sample_prior(model, *names)]
    logits.insert(model.mixture.reference, np.zeros_like(logits[0]))
    return special.log_softmax(logits, axis=0)


@pytest.mark.parametrize("right_side", ["x + (1|animal)", "0 + dose + (0 + dose|animal)"])
def test_weight_priors_are_exchangeable_for_any_reference(right_side):
    samples = []
    for reference in (1, 4):
        family = cm.vonmises_mixtureK(4, reference=reference)
        log_weights = sample_log_weights(
            build_model("y ~ 1", f"weight ~ {right_side}", family=family), [0, 25]
        )
        # The intercept cancels in the contrast between rows, which isolates the other terms.
        samples += [(draws[:, 0], draws[:, 0] - draws[:, 1]) for draws in log_weights]
    expected_log_weight, expected_contrast = samples[0]
    for log_weight, contrast in samples[1:]:
        assert have_same_distribution(log_weight, expected_log_weight)
        assert have_same_distribution(contrast, expected_contrast)


def test_components_have_the_same_default_priors():
    model = build_model("y ~ x + (1|animal)", "kappa ~ light + (1|animal)", **THREE_COMPONENTS)
    for role in ("mu", "kappa"):
        component_terms = [model.parameters[f"{role}{j}"].terms.values() for j in (1, 2, 3)]
        assert len({tuple(str(term.prior) for term in terms) for terms in component_terms}) == 1


@pytest.mark.parametrize(
    ("family", "concentration"),
    [
        (cm.vonmises_mixtureK(3), None),
        (cm.vonmises_mixtureK(2, uniform=True, reference=1), [2, 5, 0.5]),
        (cm.vonmises_mixtureK(2, reference=1), [2, 5]),
    ],
)
def test_dirichlet_weights_have_beta_marginals(family, concentration):
    priors = concentration and {"weight": bmb.Prior("Dirichlet", a=concentration)}
    weights = np.exp(sample_log_weights(build_model("y ~ 1", family=family, priors=priors), 0))
    concentration = concentration or [1, 1, 1]
    for weight, alpha in zip(weights, concentration, strict=True):
        assert stats.kstest(weight, stats.beta(alpha, sum(concentration) - alpha).cdf).pvalue > 1e-3


def test_dirichlet_prior_on_two_weights_equals_beta():
    model = build_model("y ~ 1", priors={"weight": bmb.Prior("Dirichlet", a=[6, 2])})
    (weight,) = sample_prior(model, "weight")
    assert stats.kstest(weight[:, 0], stats.beta(6, 2).cdf).pvalue > 1e-3


def test_von_mises_prior_uses_response_units():
    prior = bmb.Prior("VonMises", mu=350, kappa=8)
    model = build_model("y ~ 1", priors={"Intercept": prior}, units="degrees")
    angles = np.array([-20.0, 10, 170, 340, 730])
    assert np.exp(compute_log_prior(model, "Intercept", angles)) == pytest.approx(
        compute_von_mises_density(angles, 350, 8, 360)
    )
    radians = compute_angular_difference(
        np.radians(sample_prior(model, "Intercept")[0]), np.radians(350)
    )
    assert stats.kstest(radians, stats.vonmises(8).cdf).pvalue > 1e-3


def test_softplus_kappa_prior_has_finite_gradient():
    x = pt.dvector()
    with pm.Model():
        logp = pm.logp(
            distributions.LogNormalMixture("softplus")("kappa", **default_priors.LOG_KAPPA), x
        )
    assert np.isfinite(
        compile_python_function([x], pytensor.grad(logp.sum(), x))([-1e3, -30, 0, 1e6])
    ).all()


def get_quantiles(table, **conditions):
    (row,) = table[(table[list(conditions)] == pd.Series(conditions)).all(axis=1)].itertuples()
    return np.array([row.lower, row.median, row.upper])


def test_prior_helpers_give_requested_intervals():
    priors = {
        "Intercept": cm.direction_prior(350, within=30, prob=0.8),
        "weight": {"Intercept": cm.weight_prior(0.6, 0.95, prob=0.8)},
    }
    model = build_model("y ~ 1", priors=priors, units="degrees")
    table = cm.prior_table(model, prob=0.8, random_seed=0)
    assert get_quantiles(table, parameter="mu") == pytest.approx([320, 350, 20], abs=2)
    weight = get_quantiles(table, component="directed", parameter="weight")
    assert weight[[0, 2]] == pytest.approx([0.6, 0.95], abs=0.02)


@pytest.mark.parametrize(
    "call",
    [
        lambda: cm.direction_prior(0, within=0),
        lambda: cm.direction_prior(np.nan, within=1),
        lambda: cm.direction_prior(0, within=1, prob=95),
        lambda: cm.weight_prior(0.9, 0.2),
        lambda: cm.weight_prior(0, 0.5),
    ],
)
def test_prior_helpers_reject_invalid_arguments(call):
    with pytest.raises(ValueError, match="not"):
        call()


def test_prior_table_gives_typical_and_group_weights():
    weight = {
        "Intercept": build_normal_prior(1),
        "x": build_normal_prior(5),
        "1|animal": build_group_prior(2),
    }
    model = build_model("y ~ 1", "weight ~ x + (1|animal)", priors={"weight": weight})
    table = cm.prior_table(model, prob=0.8, random_seed=0)
    typical, group = (
        special.logit(get_quantiles(table, level=level, component="directed", parameter="weight"))
        for level in ("typical", "group")
    )
    # At the mean of x its slope drops out, as the intercept's prior is for centred predictors.
    assert stats.norm.cdf(typical, 1) == pytest.approx([0.1, 0.5, 0.9], abs=0.025)

    def compute_cdf(x):
        def compute_integrand(sd):
            return stats.norm.cdf(x, 1, np.hypot(1, sd)) * stats.halfnorm.pdf(sd, scale=2)

        return integrate.quad(compute_integrand, 0, np.inf)[0]

    assert [compute_cdf(x) for x in group] == pytest.approx([0.1, 0.5, 0.9], abs=0.025)


def test_uncentered_intercept_prior_applies_at_covariate_zero():
    priors = {
        "weight": {"Intercept": build_normal_prior(1), "x": bmb.Prior("Normal", mu=-2, sigma=0.01)}
    }
    model = build_model("y ~ 1", "weight ~ x", priors=priors, center_predictors=False)
    weight = get_quantiles(
        cm.prior_table(model, random_seed=0), component="directed", parameter="weight"
    )
    assert special.logit(weight[1]) == pytest.approx(1 - 2 * DATA.x.mean(), abs=0.08)
