"""The compiled log posterior, against PyMC's graph, SciPy and finite differences."""

import bambi as bmb
import numba
import numpy as np
import pymc as pm
import pytest
from oracles import build_design_data
from pytensor.compile.mode import Mode
from scipy import special, stats

import bambi_circmix as cm
from bambi_circmix._utils import simd_math
from bambi_circmix._utils.optimize import maximize_log_density
from bambi_circmix.coefficients.base import UnsupportedPriorError
from bambi_circmix.coefficients.constraints import constrain_values, unconstrain_values
from bambi_circmix.coefficients.prior_splines import fit_log_prior_spline
from bambi_circmix.design.basis import build_centered_basis
from bambi_circmix.design.builder import build_design
from bambi_circmix.design.layout import CoefficientLayout
from bambi_circmix.inference import group_proposals
from bambi_circmix.inference.log_density import compute_log_density
from bambi_circmix.inference.parameterization import Parameterization
from bambi_circmix.inference.posterior import Posterior
from bambi_circmix.likelihood import blocked_design

MODELS = {
    "slopes": (["y ~ x + (x|animal)", "kappa ~ light", "weight ~ x"], "vonmises_uniform", {}),
    "crossed": (
        ["y ~ light + (1|animal) + (1|day)", "kappa ~ (1|site)", "weight ~ (1|animal)"],
        "vonmises_mixture2",
        {"link": {"kappa": "log"}},
    ),
    "kappas": (["y ~ 1", "kappa ~ x + (x|animal)"], "vonmises_mixture2", {}),
    "skewed": (["y ~ 1", "skew ~ x + (1|animal)"], "vonmises_mixture2", {"shape": "skewed"}),
    "softmax": (["y ~ 1", "weight ~ dose + (1|animal)"], "vonmises_mixtureK", {"k": 4}),
}


def build_posterior(formulas, family, options, data):
    model = cm.Model(bmb.Formula(*formulas), data, family, **options)
    posterior = Posterior(Parameterization(CoefficientLayout(model)))
    values = np.random.default_rng(0).uniform(0.3, 0.9, posterior.size)
    return posterior, posterior.build_preconditioner(values, posterior.compute_information(values))


@pytest.fixture(scope="module", params=MODELS)
def preconditioned(request):
    data = build_design_data(600)
    data.loc[:200, "y"] = data.y.round(1)  # some rows repeat, and are merged
    return build_posterior(*MODELS[request.param], data)


def evaluate_log_density(posterior, preconditioner, z):
    gradient = np.empty(len(z))
    return compute_log_density(posterior.arrays, preconditioner, z, gradient), gradient


def test_elementary_functions_match_scipy():
    @numba.njit
    def evaluate_functions(x):
        return (
            simd_math.exp(-x),
            simd_math.log(x),
            *simd_math.compute_cos_sin(x),
            *simd_math.compute_bessel_terms(x),
        )

    x = np.geomspace(1e-12, 600, 2000)
    actual = np.array([evaluate_functions(value) for value in x]).T
    i0e = special.i0e(x)
    np.testing.assert_allclose(actual[0], np.exp(-x), rtol=1e-12)
    expected = np.log(x), np.cos(x), np.sin(x), np.log(i0e), special.i1e(x) / i0e
    np.testing.assert_allclose(actual[1:], expected, rtol=0, atol=1e-12)


def test_compiled_likelihood_matches_array_form(preconditioned):
    posterior, preconditioner = preconditioned
    values = posterior.transform_to_parameters(
        preconditioner, np.random.default_rng(1).normal(size=posterior.size)
    )
    design = build_design(posterior.layout)
    components = design.evaluate_components((posterior.to_coefficients @ values)[:, None])
    expected = (
        components[:, design.pattern_index, 0].compute_mixture_log_density(design.radians).sum()
    )
    lane_values, _ = blocked_design.compute_log_likelihood(posterior.arrays.likelihood, values)
    assert lane_values.sum() == pytest.approx(expected, rel=1e-11)


def test_gradient_matches_finite_differences(preconditioned):
    z = np.random.default_rng(2).normal(size=preconditioned[0].size)
    differences = [
        (
            evaluate_log_density(*preconditioned, z + step)[0]
            - evaluate_log_density(*preconditioned, z - step)[0]
        )
        / 2e-5
        for step in 1e-5 * np.eye(len(z))
    ]
    np.testing.assert_allclose(
        evaluate_log_density(*preconditioned, z)[1], differences, rtol=1e-5, atol=1e-5
    )


def test_effect_coordinates_invert_the_transformation(preconditioned):
    posterior, preconditioner = preconditioned
    rng = np.random.default_rng(3)
    z = 0.3 * rng.normal(size=posterior.size)
    actual = np.r_[
        z[: posterior.population_count], np.zeros(posterior.size - posterior.population_count)
    ]
    group_proposals.transform_effects_to_coordinates(
        posterior.arrays,
        preconditioner,
        posterior.transform_to_parameters(preconditioner, z),
        actual,
        rng,
        False,
    )
    np.testing.assert_allclose(actual, z, atol=1e-9)


@pytest.mark.parametrize(
    ("kappa_terms", "center_predictors"),
    [
        ("light + (1|animal)", False),
        ("light * x + I(x ** 2) + (x|animal)", True),
        ("0 + x + dose + (0 + dose|animal)", True),
    ],
)
def test_log_posterior_matches_the_pymc_graph(kappa_terms, center_predictors):
    """Up to a constant, given the Jacobian of z. No prior here is periodic."""
    formulas = ["y ~ 0 + x", f"kappa ~ {kappa_terms}", "weight ~ x + (x|site)"]
    options = {"noncentered": False, "center_predictors": center_predictors}
    posterior, preconditioner = build_posterior(
        formulas, "vonmises_mixture2", options, build_design_data()
    )
    layout = posterior.layout
    layout.model.build()
    graph = pm.model.transform.conditioning.remove_value_transforms(layout.model.backend.model)
    graph_logp = graph.compile_logp(mode=Mode("py", "fast_compile"))

    differences = []
    for z in np.random.default_rng(4).normal(size=(5, posterior.size)):
        coefficients = posterior.to_coefficients @ posterior.transform_to_parameters(
            preconditioner, z
        )
        coefficients = build_centered_basis(layout).to_centered @ coefficients
        point = layout.unpack_draws(coefficients[:, None], {"draw": [0]}).isel(draw=0)
        jacobian = [
            (
                posterior.transform_to_parameters(preconditioner, z + h)
                - posterior.transform_to_parameters(preconditioner, z - h)
            )
            / 2e-6
            for h in 1e-6 * np.eye(len(z))
        ]
        expected = graph_logp(
            {
                v.name: point[v.name].transpose(*graph.named_vars_to_dims.get(v.name, ())).values
                for v in graph.value_vars
            }
        )
        differences.append(
            evaluate_log_density(posterior, preconditioner, z)[0]
            - expected
            - np.linalg.slogdet(jacobian)[1]
        )
    assert np.ptp(differences) < 1e-4  # the prior splines are coarser in their tails


@pytest.mark.parametrize(
    ("distribution", "args", "reference"),
    [
        (pm.Normal, {"mu": 300.0, "sigma": 0.01}, stats.norm(300, 0.01)),
        (pm.StudentT, {"nu": 3.0, "sigma": 50.0}, stats.t(3, scale=50)),
        (pm.Gamma, {"alpha": 2.0, "beta": 0.1}, stats.gamma(2, scale=10)),
        (pm.HalfNormal, {"sigma": 1e-3}, stats.halfnorm(scale=1e-3)),
        (pm.Beta, {"alpha": 0.5, "beta": 3.0}, stats.beta(0.5, 3)),
        (pm.Uniform, {"lower": -2.0, "upper": 7.0}, stats.uniform(-2, 9)),
    ],
)
def test_prior_splines_match_scipy(distribution, args, reference):
    spline = fit_log_prior_spline(distribution, tuple(args.items()))
    values = reference.ppf(np.linspace(0.001, 0.999, 101))
    support = np.tile(spline.support, (len(values), 1))
    t = unconstrain_values(values, support)
    knot = np.searchsorted(spline.knots, t, "right") - 1
    actual = np.polyval(spline.cubics[knot].T, t - spline.knots[knot])
    expected = reference.logpdf(values) + np.log(constrain_values(t, support)[1])
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_prior_spline_rejects_discrete_prior():
    with pytest.raises(UnsupportedPriorError, match="continuous"):
        fit_log_prior_spline(pm.Poisson, (("mu", 3.0),))


def test_maximize_returns_best_point_after_overflow():
    def compute_overflowing_density(x):
        return (x[0], np.ones(1)) if x[0] < 3 else (-1e300, np.full(1, -1e300))

    value, point = maximize_log_density(compute_overflowing_density, np.zeros(1), 50, 1e-3)
    assert 1 <= value == point[0] < 3
