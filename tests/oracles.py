"""Reference formulas, synthetic data and synthetic posteriors shared by the tests."""

import bambi as bmb
import numpy as np
import pandas as pd
import pytensor
import xarray as xr
from pytensor.compile.mode import Mode
from scipy import stats

import bambi_circmix as cm
from bambi_circmix.design.layout import CoefficientLayout

QUICK_FIT_OPTIONS = {"draws": 300, "chains": 2, "cores": 1, "random_seed": 1, "progressbar": False}


def compute_angular_difference(a, b, period=2 * np.pi):
    """Return the signed difference a − b, wrapped to [−period/2, period/2)."""
    return (np.asarray(a) - np.asarray(b) + period / 2) % period - period / 2


def softplus(x):
    return np.logaddexp(0, x)


def compute_von_mises_density(angle, mu, kappa, period=2 * np.pi):
    """Return SciPy's von Mises density, per unit of ``angle``."""
    scale = 2 * np.pi / period
    return stats.vonmises.pdf(np.asarray(angle) * scale, kappa, loc=np.asarray(mu) * scale) * scale


def compute_kappa_prior(kappa, function="pdf"):
    """Return the density, or the ``"cdf"``, of kappa's prior as docs/priors.md states it."""
    body_value, tail_value = (
        getattr(stats.lognorm(1.3, scale=np.exp(mu)), function)(kappa) for mu in (2, 6)
    )
    return 0.85 * body_value + 0.15 * tail_value


def fit_model(formulas, data, seed=1, **options):
    """Return a model in degrees, unless ``options`` say otherwise, and its default fit."""
    formula = bmb.Formula(*formulas) if isinstance(formulas, list) else formulas
    model = cm.Model(formula, pd.DataFrame(data), **{"units": "degrees"} | options)
    return model, model.fit(random_seed=seed, progressbar=False)


def select_rows(table, parameter):
    return table[(table.parameter == parameter) & (table.component != "uniform")]


def sample_headings(rng, size, mu, kappa, weight=1.0, period=2 * np.pi):
    """Draw from a von Mises and uniform mixture, in [0, period)."""
    scale = 2 * np.pi / period
    von_mises_draws = rng.vonmises(np.asarray(mu) * scale, kappa, size) / scale
    return (
        np.where(rng.random(size) < weight, von_mises_draws, rng.uniform(0, period, size)) % period
    )


def build_design_data(rows=72, seed=0):
    """Return a design with every kind of column; six animals are nested in three sites."""
    rng = np.random.default_rng(seed)
    row_index = np.arange(rows)
    return pd.DataFrame(
        {
            "y": sample_headings(rng, rows, 1.0, 6.0, 0.8),
            "x": rng.normal(2, 1, rows),
            "target": rng.uniform(0, 2 * np.pi, rows),
            "light": np.take(["dark", "lit"], row_index // 6 % 2),
            "dose": np.take(["high", "low", "none"], row_index // 12 % 3),
            "animal": np.take(list("abcdef"), row_index % 6),
            "site": np.take(["east", "north", "west"], row_index % 6 // 2),
            "day": rng.permutation(row_index % 4),
        }
    )


def build_synthetic_posterior(model, centres=None, *, sd=0.05, draws=40, seed=0):
    """Return two chains of normal draws with standard deviation ``sd``.

    ``centres`` maps variable names to means. Other coefficients get random means, and other group
    sds a mean of 0.5.
    """
    layout = CoefficientLayout(model)
    rng = np.random.default_rng(seed)
    coefficient_draws = rng.normal(0, 0.3, (layout.size, 1))
    for term in layout.variables:
        if term not in layout.terms:
            coefficient_draws[term.indices] = 0.5
        if term.name in (centres or {}):
            coefficient_draws[term.indices, 0] = centres[term.name]
    coefficient_draws = coefficient_draws + rng.normal(0, sd, (layout.size, 2 * draws))
    posterior = layout.unpack_draws(coefficient_draws, {"chain": [0, 1], "draw": np.arange(draws)})
    return xr.DataTree.from_dict({"posterior": posterior})


def compile_python_function(inputs, outputs):
    """Return a PyTensor function in Python mode, which skips rewrites and native compilation."""
    return pytensor.function(inputs, outputs, mode=Mode("py", None), on_unused_input="ignore")
