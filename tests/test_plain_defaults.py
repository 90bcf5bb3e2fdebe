"""``bmb.Model(...).fit()`` with default arguments gives correct results or raises."""

import arviz as az
import bambi as bmb
import numpy as np
import pandas as pd
import pytest
from oracles import (
    build_design_data,
    build_synthetic_posterior,
    compute_angular_difference,
    sample_headings,
    select_rows,
)

import bambi_circmix as cm

FIT_OPTIONS = {"random_seed": 0, "progressbar": False}
DATA = build_design_data()[["y", "x", "day"]]


@pytest.mark.parametrize(
    ("family", "means", "weight"),
    [
        (cm.vonmises_uniform(units="hours"), [17], 0.7),
        (cm.vonmises_mixture2(units="degrees"), [130, 350], 1),
        (cm.vonmises_mixtureK(3, units=365), [20, 150, 280], 1),
    ],
)
def test_default_fit_recovers_every_mean(family, means, weight):
    period = family.mixture.circle.period
    y = sample_headings(np.random.default_rng(0), 450, np.resize(means, 450), 15, weight, period)
    mean_formulas = [f"{name} ~ (1|animal)" for name in family.mixture.get_parameters("mu")[1:]]
    data = pd.DataFrame({"y": y, "animal": np.arange(450) // 45})
    model = bmb.Model(bmb.Formula("y ~ (1|animal)", *mean_formulas), data, family)
    idata = model.fit(**FIT_OPTIONS)
    actual = select_rows(cm.components(model, idata), "mu")["mean"].to_numpy()
    assert (
        np.abs(compute_angular_difference(actual[:, None], means, period)).min(axis=0).max()
        < period / 60
    )
    assert max(float(value.max()) for value in az.rhat(idata).values()) <= 1.01


def test_unconverged_group_effect_is_reported():
    model = bmb.Model("y ~ (1|day)", DATA, cm.vonmises_uniform())
    idata = build_synthetic_posterior(model, draws=1000)
    idata["posterior"]["1|day"].values[0, :, 2] += 0.02
    assert "'1|day[2]' has R-hat" in cm.check(model, idata).finding[0]


def get_priors(model):
    return {key: str(term.prior) for key, term in model.parameters["mu"].terms.items()}


def test_user_priors_override_only_their_terms():
    slope_prior = bmb.Prior("Normal", mu=0, sigma=1)
    day_prior = bmb.Prior("Laplace", mu=0, b=2)
    model = bmb.Model("y ~ x + day", DATA, cm.vonmises_uniform(), priors={"x": slope_prior})
    assert get_priors(model) == get_priors(cm.Model("y ~ x + day", DATA, priors={"x": slope_prior}))
    model.set_priors({"day": day_prior})
    model.set_priors({"kappa": 3})
    expected = cm.Model("y ~ x + day", DATA, priors={"x": slope_prior, "day": day_prior})
    assert get_priors(model) == get_priors(expected)
    assert model.parameters["kappa"].prior == 3


def test_von_mises_prior_is_in_units_of_response():
    y = sample_headings(np.random.default_rng(1), 200, np.resize([60, 240], 200), 15, period=360)
    priors = {"mu2": bmb.Prior("VonMises", mu=60, kappa=20)}
    family = cm.vonmises_mixture2(units="degrees")
    idata = bmb.Model("y ~ 1", pd.DataFrame({"y": y}), family, priors).fit(**FIT_OPTIONS)
    assert float(idata["posterior"]["mu2"].mean()) == pytest.approx(60, abs=5)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x", {"priors": {"x": bmb.Prior("Flat")}}, "improper"),
        ("y ~ 1", {"priors": {"kappa": bmb.Prior("HalfFlat")}}, "improper"),
        (bmb.Formula("y ~ 1", "kappa ~ incomplete"), {"dropna": True}, "Drop them beforehand"),
    ],
)
def test_invalid_model_raises_at_build_and_fit(formula, options, message):
    data = DATA.assign(incomplete=DATA.x.where(DATA.day > 0))
    model = bmb.Model(formula, data, cm.vonmises_uniform(), **options)
    for call in (model.build, model.fit):
        with pytest.raises(ValueError, match=message):
            call()


def test_dropna_with_one_formula_fits_complete_rows():
    data = DATA.assign(x=DATA.x.where(DATA.day > 0))
    dropped, complete = (
        bmb.Model("y ~ x", rows, cm.vonmises_uniform(), dropna=True).fit(**FIT_OPTIONS)
        for rows in (data, data.dropna())
    )
    np.testing.assert_allclose(dropped["posterior"]["x"], complete["posterior"]["x"])


def test_subclass_keeps_methods_and_other_families_keep_model_class():
    class Subclass(bmb.Model):
        def describe(self):
            return self.family.name

    model = Subclass("y ~ 1", DATA, cm.vonmises_uniform())
    assert (model.describe(), isinstance(model, Subclass)) == ("vonmises_uniform", True)
    assert "CircularUniform" in str(model)
    assert type(bmb.Model("y ~ 1", DATA)) is bmb.Model
