"""Every registered distribution against quadrature, and its forms against each other."""

import numpy as np
import pytensor.tensor as pt
import pytest
from oracles import compile_python_function
from scipy import integrate, optimize, special, stats
from structures import invert_skew_warp

from bambi_circmix import links
from bambi_circmix._utils.simd import LANE_COUNT
from bambi_circmix.distributions import DISTRIBUTIONS
from bambi_circmix.distributions.base import KAPPA, ComponentDistribution, Role
from bambi_circmix.latent.independent import ANY_COUNTS, build_kernel
from bambi_circmix.likelihood.steps import KernelConfig
from bambi_circmix.likelihood.tiles import gather_lanes, pack_one_row_per_lane
from bambi_circmix.links import KAPPA_LINK_CODES

GRID = np.linspace(-np.pi, np.pi, 2**17, endpoint=False)


@pytest.fixture(params=DISTRIBUTIONS)
def distribution(request):
    return DISTRIBUTIONS[request.param]


def build_parameters(distribution, kappa, predictor=0.7):
    """Return ``kappa``, and every further parameter at ``predictor`` on its link's scale."""
    kappa = np.array(kappa, float)
    predictor = np.broadcast_to(predictor, kappa.shape)
    further = {role.name: role.links[0].inverse(predictor) for role in distribution.roles[1:]}
    return {"kappa": kappa, **further}


def evaluate_kernel(distribution, x, kappa, predictor, step):
    """Return the compiled log density of one component, and its (role, row) gradient."""
    row_indices = np.arange(len(x))
    tiles, lane_rows = pack_one_row_per_lane(x[None], np.ones(len(x)), row_indices)
    further = [predictor] * (len(distribution.roles) - 1)
    predictors = gather_lanes(np.array([0 * x, kappa, *further, 0 * x]), lane_rows)
    config = KernelConfig(np.array([KAPPA_LINK_CODES["identity"]]), np.array([0]), step / 2)
    values = np.empty((len(predictors), LANE_COUNT))
    build_kernel(distribution.get_kernel(step > 0), ANY_COUNTS)(tiles, config, predictors, values)
    gradient = predictors.transpose(1, 0, 2).reshape(predictors.shape[1], -1)
    return values.ravel()[: len(x)], gradient[:-1, : len(x)]


def integrate_log_mean(distribution, x, parameters, step):
    """Return the log of the density's mean over x ± step / 2, on intervals that shrink to peaks."""
    lower = x - step / 2
    upper = x + step / 2
    offsets = np.r_[0, np.geomspace(1e-7, 1, 15), np.linspace(0, 3, 61)]
    points = np.add.outer([0, lower, upper], np.r_[offsets, -offsets])
    edges = np.unique(points.clip(lower, upper))
    nodes, weights = special.roots_legendre(40)
    widths = np.diff(edges)[:, None]
    angles = edges[:-1, None] + widths * (nodes + 1) / 2
    log_density = distribution.compute_log_density(np, angles, parameters)
    return special.logsumexp(log_density, b=widths * weights / 2 / step)


@pytest.mark.parametrize("step", [0.0, np.pi / 180, np.pi / 8, np.pi / 2, np.pi])
def test_log_density_agrees_across_backends_and_with_quadrature(distribution, step):
    kappas = [0, 1e-3, 2, 30, 400, 1e4, 1e6]
    angles = [0, 0.004, -0.19, 0.2, 1.3, -3, np.pi]
    kappa, x, predictor = (axis.ravel() for axis in np.meshgrid(kappas, angles, [-2.0, 0.0, 0.7]))
    parameters = build_parameters(distribution, kappa, predictor)
    expected = distribution.compute_log_density(np, x, parameters, step)
    if step:
        integrals = [
            integrate_log_mean(distribution, x[i], {k: v[i] for k, v in parameters.items()}, step)
            for i in range(len(x))
        ]
        np.testing.assert_allclose(expected, integrals, rtol=1e-9, atol=1e-6)

    further_roles = distribution.roles[1:]
    inputs = pt.dvectors("x", "kappa", *(role.name for role in further_roles))
    symbolic = {"kappa": inputs[1]}
    for role, variable in zip(further_roles, inputs[2:], strict=True):
        symbolic[role.name] = role.links[0].inverse_graph(variable)
    graph = distribution.compute_log_density(pt, inputs[0], symbolic, step)
    evaluate_graph = compile_python_function(inputs, [graph, *pt.grad(graph.sum(), inputs)])
    value, *graph_gradient = evaluate_graph(x, kappa, *[predictor] * len(further_roles))
    np.testing.assert_allclose(value, expected, rtol=1e-9, atol=1e-6)

    value, kernel_gradient = evaluate_kernel(distribution, x, kappa, predictor, step)
    np.testing.assert_allclose(value, expected, rtol=1e-9, atol=1e-6)
    kernel_gradient[0] *= -1  # the derivative in x, not in mu
    scales = np.ones_like(kernel_gradient) + kappa
    scales[1] = 1  # only the derivative in kappa does not grow with kappa
    np.testing.assert_allclose(kernel_gradient / scales, graph_gradient / scales, atol=1e-6)


@pytest.mark.parametrize("kappa", [0, 1e-4, 0.049, 0.051, 1, 12, 30, 1e3])
@pytest.mark.parametrize("predictor", [-1.5, 0.4])
def test_normalizer_moments_and_cdf_match_quadrature(distribution, kappa, predictor):
    parameters = build_parameters(distribution, kappa, predictor)
    density = np.exp(distribution.compute_log_density(np, GRID, parameters))
    probabilities = density * 2 * np.pi / len(GRID)
    assert probabilities.sum() == pytest.approx(1, abs=1e-9)
    assert density[len(GRID) // 2] == pytest.approx(density.max())

    expected = [probabilities @ np.exp(1j * order * GRID) for order in range(6)]
    assert distribution.compute_moments(parameters, 5) == pytest.approx(expected, abs=1e-7)
    solved = distribution.solve_kappa(np.abs(expected[1]), parameters)
    assert solved == pytest.approx(kappa, rel=1e-4, abs=1e-7)

    cdf = distribution.compute_cdf(np.r_[GRID[::4096], np.pi], parameters)
    integrals = integrate.cumulative_simpson(density, x=GRID, initial=0)[::4096]
    np.testing.assert_allclose(cdf - cdf[0], np.r_[integrals, 1], atol=1e-5)


@pytest.mark.parametrize("kappa", [0.3, 4.0, 200.0])
def test_samples_follow_cdf(distribution, kappa):
    rng = np.random.default_rng(0)
    parameters = build_parameters(distribution, np.full(20_000, kappa), -1.2)
    draws = distribution.sample_deviation(np, lambda k: rng.vonmises(0, k), parameters)
    assert stats.kstest(distribution.compute_cdf(draws, parameters) % 1, "uniform").pvalue > 0.001


@pytest.mark.parametrize("kappa", [0.3, 4.0, 200.0])
def test_wrapped_cauchy_matches_scipy(kappa):
    x = np.linspace(0.01, 6.2, 40)
    expected = stats.wrapcauchy((np.hypot(1, kappa) - 1) / kappa).logpdf(x)
    actual = DISTRIBUTIONS["wrapped_cauchy"].compute_log_density(np, x, {"kappa": kappa})
    np.testing.assert_allclose(actual, expected, atol=1e-9)


@pytest.mark.parametrize("skew", [0, 1e-5, 0.4, -0.9, 0.9999])
def test_skewed_density_matches_scipy_root(skew):
    x = np.linspace(-7, 7, 2001)
    expected = stats.vonmises.logpdf(invert_skew_warp(x, skew), 9.0)
    actual = DISTRIBUTIONS["skewed"].compute_log_density(np, x, {"kappa": 9.0, "skew": skew})
    np.testing.assert_allclose(actual, expected, atol=1e-9)


def test_incomplete_distribution_cannot_be_instantiated():
    class Unfinished(ComponentDistribution):
        name = "unfinished"

    with pytest.raises(TypeError, match="get_kernel"):
        Unfinished()


@pytest.mark.parametrize(
    ("roles", "message"),
    [
        ((KAPPA, Role("tail", (links.LOG, links.SOFTPLUS))), "'tail' must have exactly one link"),
        ((Role("tail", (links.LOG,)),), "must be KAPPA"),
        ((KAPPA, *[Role("tail", (links.LOG,))] * 3), "at most 2"),
    ],
)
def test_roles_that_kernels_would_misread_raise_type_error(roles, message):
    with pytest.raises(TypeError, match=message):
        type("Extended", (type(DISTRIBUTIONS["skewed"]),), {"roles": roles})()


def test_kappa_threshold_gives_the_stated_bias_within_a_factor_of_two(distribution):
    step = np.radians(5)
    kappa = distribution.compute_kappa_threshold(step, 0.02)
    # One interval is centered on the peak, where rounding matters most.
    angles = step * np.arange(-36, 36)
    parameters = build_parameters(distribution, np.full(len(angles), kappa), 0.0)
    probabilities = step * np.exp(distribution.compute_log_density(np, angles, parameters, step))

    def compute_loss(ratio):
        candidate = build_parameters(distribution, ratio * kappa, 0.0)
        return -probabilities @ distribution.compute_log_density(np, angles, candidate)

    ratio = optimize.minimize_scalar(compute_loss, bounds=(0.5, 2)).x
    assert 0.01 < abs(ratio - 1) < 0.04
