"""The array and compiled forms of the periodic prior and of the links, against each other."""

import bambi as bmb
import numba
import numpy as np
import pandas as pd
import pytensor.tensor as pt
import pytest
from oracles import compile_python_function
from scipy import stats

import bambi_circmix as cm
from bambi_circmix import links
from bambi_circmix._utils import simd
from bambi_circmix._utils.array_math import reduce_to_period
from bambi_circmix.coefficients import periodic
from bambi_circmix.design.layout import CoefficientLayout
from bambi_circmix.distributions.skewed import TANH
from bambi_circmix.inference.pymc_backend import build_wrapping_potentials

PERIOD = 24.0
X = np.linspace(-30.1, 30.1, 201)


def compute_wrapped_normal(x, sd):
    """Return the log density from its Fourier series, which involves no aliases."""
    orders = np.arange(1, 400)[:, None]
    frequencies = 2 * np.pi * orders / PERIOD
    terms = np.exp(-0.5 * (frequencies * sd) ** 2) * np.cos(frequencies * x)
    return np.log((1 + 2 * terms.sum(axis=0)) / PERIOD)


@pytest.mark.parametrize("sd", [3.0, 8.0, 20.0, 40.0])
def test_wrapped_normal_forms_match_fourier_series(sd):
    expected = compute_wrapped_normal(X, sd)
    summed = periodic.sum_aliases(np, stats.norm(0, sd).logpdf, X, PERIOD, 60)
    np.testing.assert_allclose(summed, expected, atol=1e-10)
    compiled = np.array([periodic.evaluate_wrapped_normal(x, sd, PERIOD)[0] for x in X])
    np.testing.assert_allclose(compiled - np.log(sd * np.sqrt(2 * np.pi)), expected, atol=1e-10)


@pytest.mark.parametrize("sharpness", [periodic.WINDOW_SHARPNESS, 33.0])
def test_window_forms_agree_and_copies_sum_to_one(sharpness):
    def compute_log_window(x):
        return periodic.compute_log_window(np, x, PERIOD, sharpness)

    compiled = [periodic.evaluate_log_window(x, PERIOD, sharpness)[0] for x in X]
    np.testing.assert_allclose(compiled, compute_log_window(X), atol=1e-10)
    log_total = periodic.sum_aliases(np, compute_log_window, X, PERIOD, 9)
    np.testing.assert_allclose(log_total, 0, atol=1e-9)


@pytest.mark.parametrize("sd", [3.0, 10.0])
def test_graph_potential_gives_the_compiled_group_prior(sd):
    data = pd.DataFrame({"y": [1.3, 2.9, 4.4, 7.1], "animal": list("abab")})
    model = cm.Model(bmb.Formula("y ~ 0 + (1|animal)"), data, units="hours")
    ((names, build_potential),) = build_wrapping_potentials(CoefficientLayout(model), {})
    assert names == ["1|animal", "1|animal_sigma"]
    effect = pt.dscalar()
    potential = compile_python_function([effect], build_potential(effect[None], sd))
    for x in np.linspace(-15, 15, 13):
        log_window = periodic.evaluate_log_window(x, PERIOD, periodic.WINDOW_SHARPNESS)[0]
        expected = periodic.evaluate_wrapped_normal(x, sd, PERIOD)[0] + log_window
        assert potential(x) - 0.5 * (x / sd) ** 2 == pytest.approx(expected, abs=1e-10)


@pytest.mark.parametrize("period", [0.0, PERIOD])
def test_period_reduction_forms_agree(period):
    expected = (X + period / 2) % period - period / 2 if period else X
    np.testing.assert_allclose([periodic.reduce_scalar(x, period, 0.0) for x in X], expected)
    if period:
        np.testing.assert_allclose(reduce_to_period(np, X, period), expected)
    else:
        np.testing.assert_array_equal(reduce_to_period(np, X, period), X)


@numba.njit
def invert_compiled_link(predictor, link_code):
    kappa, derivative = links.invert_kappa_link(simd.broadcast_scalar(predictor), link_code)
    return simd.sum_lanes(kappa) / simd.LANE_COUNT, simd.sum_lanes(derivative) / simd.LANE_COUNT


@pytest.mark.parametrize(
    "link", [links.IDENTITY, links.LOG, links.LOGIT, links.SOFTPLUS, TANH], ids=lambda x: x.name
)
def test_link_forms_agree(link):
    x = np.linspace(-5, 5, 21)
    variable = pt.dvector()
    graph = link.inverse_graph(variable) + 0
    value, derivative = compile_python_function(
        [variable], [graph, pt.grad(graph.sum(), variable)]
    )(x)
    np.testing.assert_allclose(link.inverse(x), value, rtol=1e-12)
    np.testing.assert_allclose(link.link(value), x, atol=1e-9)
    np.testing.assert_allclose(np.exp(link.log_derivative(x)), derivative, rtol=1e-9)
    if link.name in links.KAPPA_LINK_CODES:
        compiled = [invert_compiled_link(t, links.KAPPA_LINK_CODES[link.name]) for t in x]
        np.testing.assert_allclose(np.transpose(compiled), [value, derivative], rtol=1e-10)
