"""The reference, the fused kernel and the array version, against known values and SciPy."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from oracles import compile_python_function, compute_angular_difference
from scipy import special, stats

import bambi_circmix as cm
from bambi_circmix.design.components import ComponentParameters
from bambi_circmix.distributions.von_mises import VonMises
from bambi_circmix.families.fused import FusedLogp
from bambi_circmix.families.reference import ComponentTensors

PI = np.pi
KAPPAS = [0, 1e-12, 1e-6, 0.01, 0.5, 2, 7.9, 8.1, 20, 300, 499.9, 500, 1e3, 1e5, 1e6]
FAMILIES = {
    "uniform": (cm.vonmises_uniform, {}),
    "two": (cm.vonmises_mixture2, {}),
    "skewed": (cm.vonmises_mixture2, {"shape": "skewed"}),
    "one": (cm.vonmises_mixtureK, {"k": 1}),
    "four": (cm.vonmises_mixtureK, {"k": 4, "reference": 2}),
    "two and uniform": (cm.vonmises_mixtureK, {"k": 2, "uniform": True}),
    "uniform with a weight": (cm.vonmises_mixtureK, {"k": 2, "uniform": True, "reference": 1}),
}


def broadcast_over_rows(function):
    """Let a function of (components, rows) matrices take one value per component."""

    def call_with_matrices(y, *parameters):
        y = np.atleast_1d(np.asarray(y, float))
        return function(y, *(np.array([v * np.ones(len(y)) for v in p]) for p in parameters))

    return call_with_matrices


@pytest.fixture(scope="module")
def graphs():
    """Give functions that return logp and its gradient in y, mu, kappa and the logits."""
    inputs = pt.dvector(), pt.dmatrix(), pt.dmatrix(), pt.dmatrix()
    y, mu, kappa, logits = inputs
    components = ComponentTensors(VonMises(), mu, {"kappa": kappa}, logits)
    reference, fused = (
        [logp, *pytensor.grad(logp.sum(), list(inputs))]
        for logp in (components.build_mixture_log_density(y), FusedLogp()(*inputs)[0])
    )
    compiled = pytensor.function(inputs, fused, mode="NUMBA")
    assert any(isinstance(node.op, FusedLogp) for node in compiled.maker.fgraph.apply_nodes)
    return {
        "reference": broadcast_over_rows(compile_python_function(inputs, reference)),
        "fused": broadcast_over_rows(compiled),
    }


@pytest.fixture(params=["reference", "fused"])
def logp_and_gradient(request, graphs):
    return graphs[request.param]


@broadcast_over_rows
def compute_array_logp(y, mu, kappa, logits):
    mu, kappa = (np.pad(x, [(0, len(logits) - len(x)), (0, 0)]) for x in (mu, kappa))
    return ComponentParameters(
        mu, kappa, special.log_softmax(logits, axis=0)
    ).compute_mixture_log_density(y)


@pytest.fixture(params=["reference", "fused", "arrays"])
def logp(request, graphs):
    return (
        compute_array_logp if request.param == "arrays" else lambda *a: graphs[request.param](*a)[0]
    )


@broadcast_over_rows
def compute_scipy_log_joint(y, mu, kappa, logits):
    parts = [stats.vonmises.logpdf(y, k, loc=m) for m, k in zip(mu, kappa, strict=True)]
    parts += [np.full(len(y), -np.log(2 * PI))] * (len(logits) - len(mu))
    return np.array(parts) + special.log_softmax(logits, axis=0)


def compute_scipy_logp(*args):
    return special.logsumexp(compute_scipy_log_joint(*args), axis=0)


@pytest.mark.parametrize(
    ("y", "kappa", "expected"), [(0, 1e3, 2.314820), (0, 1e5, 4.614695), (PI, 1e5, -3.447315)]
)
def test_known_values(logp, y, kappa, expected):
    assert logp(y, [0], [kappa], np.log([0.8, 0.2])) == pytest.approx(expected, abs=1e-6)


def test_logp_marginalizes_each_row_label(logp):
    assert logp([0.1, -0.1, 0.2], [0, PI], [2, 2], [0, 0]).sum() == pytest.approx(-4.068236)


def test_known_responsibilities(logp_and_gradient):
    y = np.array([0, PI / 2, PI])
    expected = [0.918514, 0.171125, 0.003767]
    parameters = {"mu": np.zeros(3), "kappa": 4.0, "weight": 0.7}
    components = ComponentParameters.from_named(cm.vonmises_uniform().mixture, parameters)
    assert np.exp(
        components.condition_on_log_likelihood(components.compute_log_densities(y)).log_weight[0]
    ) == pytest.approx(expected, abs=1e-6)
    # The gradient in a logit is the responsibility minus the weight.
    by_logit = logp_and_gradient(y, [0], [4], np.log([0.7, 0.3]))[4]
    assert by_logit[0] + 0.7 == pytest.approx(expected, abs=1e-6)


def test_zero_kappa_component_is_uniform_with_its_weight(logp):
    y = np.linspace(-PI, PI, 9)
    expected = np.log(0.3 / (2 * PI) + 0.7 * stats.vonmises.pdf(y, 5, loc=2))
    assert logp(y, [1, 2], [0, 5], np.log([0.3, 0.7])) == pytest.approx(expected)


@pytest.mark.parametrize("logit", [-800, 800])
def test_extreme_weight_predictors(logp, logp_and_gradient, logit):
    args = [0.0, 1.0, PI], [0, 2], [4, 1e5], [logit, 0, -logit]
    assert logp(*args) == pytest.approx(compute_scipy_logp(*args))
    assert all(np.isfinite(part).all() for part in logp_and_gradient(*args))


def build_test_angles(kappa):
    near = np.linspace(-4, 4, 17) / np.sqrt(max(kappa, 1))
    return np.r_[0.7 + near, np.linspace(-2 * PI, 2 * PI, 20), 0.7 + PI]


@pytest.mark.parametrize("logits", [[0.3, -0.4], [0.3, -0.4, 0.1]])
def test_value_agrees_with_scipy(logp, logits):
    for kappa in KAPPAS:
        args = build_test_angles(kappa), [0.7, -2], [kappa, 3], logits
        # Rounding in kappa × cos grows with kappa.
        assert logp(*args) == pytest.approx(compute_scipy_logp(*args), abs=1e-10 + 1e-15 * kappa), (
            kappa
        )


@pytest.mark.parametrize("logits", [[0.3, -0.4], [0.3, -0.4, 0.1]])
def test_gradient_agrees_with_scipy(logp_and_gradient, logits):
    for first in KAPPAS:
        y = build_test_angles(first)
        mu = np.c_[[0.7, -2]]
        kappa = np.c_[[first, 3]]
        responsibilities = special.softmax(compute_scipy_log_joint(y, mu, kappa, logits), axis=0)
        by_mu = responsibilities[:2] * kappa * np.sin(y - mu)
        by_kappa = responsibilities[:2] * (np.cos(y - mu) - special.i1e(kappa) / special.i0e(kappa))
        gradients = (
            -by_mu.sum(axis=0),
            by_mu,
            by_kappa,
            responsibilities - np.c_[special.softmax(logits)],
        )
        for actual, expected in zip(
            logp_and_gradient(y, mu, kappa, logits)[1:], gradients, strict=True
        ):
            np.testing.assert_allclose(actual, expected, rtol=1e-7, atol=1e-9, err_msg=f"{first}")


def test_gradient_agrees_with_finite_differences(logp_and_gradient):
    rng = np.random.default_rng(0)
    y = rng.normal(size=50)
    mu = rng.normal(size=(3, 50))
    logits = rng.normal(size=(4, 50))
    args = [y, mu, rng.lognormal(size=(3, 50)), logits]
    steps = [1e-6 * rng.normal(size=arg.shape) for arg in args]
    up, down = (
        compute_scipy_logp(*(a + sign * s for a, s in zip(args, steps, strict=True)))
        for sign in (1, -1)
    )
    gradients = logp_and_gradient(*args)[1:]
    change = sum(np.atleast_2d(g * s).sum(axis=0) for g, s in zip(gradients, steps, strict=True))
    assert change == pytest.approx((up - down) / 2, abs=1e-13)


def test_second_derivatives_pass_through_the_fused_op():
    y = np.array([0.2, 1.5])
    mu = pt.dscalar()
    logp = FusedLogp()(pt.as_tensor(y), mu * pt.ones((1, 2)), 3 * pt.ones((1, 2)), pt.ones((2, 2)))
    second = compile_python_function([mu], pytensor.grad(pytensor.grad(logp[0].sum(), mu), mu))(0.5)
    values = [compute_scipy_logp(y, [0.5 + step], [3], [0, 0]).sum() for step in (-1e-4, 0, 1e-4)]
    assert second == pytest.approx(np.diff(values, 2)[0] / 1e-8, rel=1e-5)


def sample_family_parameters(name, period):
    factory, options = FAMILIES[name]
    family = factory(units=period, **options)
    rng = np.random.default_rng(1)
    ranges = {
        "mu": (-period, period),
        "kappa": (0.5, 30),
        "weight": (0.2, 0.9),
        "skew": (-0.9, 0.9),
    }
    return family, {p: rng.uniform(*ranges[role]) for p, role in family.mixture.roles.items()}


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize("period", [2 * PI, 360, 24, 1])
def test_density_integrates_to_one(name, period):
    family, parameters = sample_family_parameters(name, period)
    y = np.linspace(0, period, 400, endpoint=False)[:, None]  # the sum is exact to rounding
    logp = compile_python_function([], pm.logp(family.likelihood.dist.dist(**parameters), y))()
    assert np.exp(logp).mean() * period == pytest.approx(1, abs=1e-10)
    components = ComponentParameters.from_named(
        family.mixture, {p: [[v]] for p, v in parameters.items()}
    )
    assert components.compute_mixture_log_density(y * 2 * PI / period) + np.log(
        2 * PI / period
    ) == pytest.approx(logp)


def iterate_backend_draws(family, parameters, size):
    variable = family.likelihood.dist.dist(**parameters, size=size)
    yield (
        pm.draw(variable, random_seed=1, mode="FAST_COMPILE")
        * family.mixture.circle.radians_per_unit
    )
    rows = {name: np.full(size, value) for name, value in parameters.items()}
    components = ComponentParameters.from_named(family.mixture, rows)
    rng = np.random.default_rng(1)
    yield components.sample_angles(components.select_labels(rng.random(size)), rng)


@pytest.mark.parametrize("name", FAMILIES)
def test_random_draws_follow_the_density(name):
    family, parameters = sample_family_parameters(name, 360)
    grid = np.linspace(0, 2 * PI, 4001)
    components = ComponentParameters.from_named(
        family.mixture, {p: [v] for p, v in parameters.items()}
    )
    cdf = np.cumsum(np.exp(components.compute_mixture_log_density(grid))) * grid[1]
    for draws in iterate_backend_draws(family, parameters, 5000):
        assert stats.kstest(np.interp(draws % (2 * PI), grid, cdf), "uniform").pvalue > 1e-3


def test_random_draws_at_extreme_kappas():
    family = cm.vonmises_uniform()
    kappa = np.repeat([0, 1e-8, 1e6], 4000)
    parameters = {"mu": PI, "kappa": kappa, "weight": 1.0}
    # By default PyMC draws with numba, whose generator is not NumPy's.
    compiled = pm.draw(family.likelihood.dist.dist(**parameters), random_seed=2)
    for draws in (compiled, *iterate_backend_draws(family, parameters, len(kappa))):
        zero, tiny, huge = compute_angular_difference(draws, PI).reshape(3, -1)
        assert stats.kstest(zero, "uniform", (-PI, 2 * PI)).pvalue > 1e-3
        assert stats.kstest(tiny, "uniform", (-PI, 2 * PI)).pvalue > 1e-3
        assert stats.kstest(huge / 1e-3, "norm").pvalue > 1e-3


@pytest.mark.parametrize("eta", [-800.0, 800.0])
def test_extreme_logit_weight_has_finite_gradient(eta):
    x = pt.dscalar()
    y = np.array([[0.0, 3.0]])
    variable = cm.vonmises_uniform().likelihood.dist.dist(mu=0.0, kappa=4.0, weight=pt.sigmoid(x))
    logp = pm.logp(variable, y)
    value, gradient = compile_python_function([x], [logp, pytensor.grad(logp.sum(), x)])(eta)
    assert value[0] == pytest.approx(compute_scipy_logp(y[0], [0], [4], [eta, 0]))
    assert gradient == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("invalid", [{"kappa": -1.0}, {"weight": 1.5}, {"weight": -0.1}])
def test_logp_rejects_parameters_out_of_bounds(invalid):
    parameters = {"mu": 0.0, "kappa": 1.0, "weight": 0.5} | invalid
    logp = pm.logp(cm.vonmises_uniform().likelihood.dist.dist(**parameters), 0.0)
    with pytest.raises(pm.logprob.utils.ParameterValueError):
        compile_python_function([], logp)()
