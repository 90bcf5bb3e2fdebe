"""Recovery of known parameters from simulated data, and invariance of the fits."""

import bambi as bmb
import numpy as np
import pandas as pd
import pytest
from oracles import (
    QUICK_FIT_OPTIONS,
    build_design_data,
    compute_angular_difference,
    sample_headings,
)

import bambi_circmix as cm


def fit_short_chains(formula, data, **options):
    model = cm.Model(formula, data, **options)
    return model, model.fit(**QUICK_FIT_OPTIONS | {"draws": 500})


def get_mean_directions(fit, **options):
    return cm.components(*fit, **options).query("parameter == 'mu'")


@pytest.mark.parametrize(
    ("period", "start", "mean"), [(2 * np.pi, -np.pi, np.pi), (360, 0, 0), (24, 0, 0)]
)
def test_fit_recovers_mean_on_branch_cut(period, start, mean):
    deviations = sample_headings(np.random.default_rng(0), 100, 0, 8, 0.85, period)
    y = (mean + np.r_[deviations, -deviations] - start) % period + start  # symmetric about the mean
    fit = fit_short_chains("y ~ 1", pd.DataFrame({"y": y}), units=period)
    for row in (cm.summary(*fit).loc["Intercept"], get_mean_directions(fit).iloc[0]):
        assert abs(compute_angular_difference(row["mean"], mean, period)) < period / 720
        assert start <= row["upper"] < row["lower"] < start + period
        assert (row["upper"] - row["lower"]) % period < period / 30
    assert fit[1].posterior["Intercept"].std() < period / 120


def test_fit_recovers_component_spanning_midnight():
    rng = np.random.default_rng(0)
    hours = np.r_[
        sample_headings(rng, 200, 0, 6, period=24), sample_headings(rng, 100, 13, 10, period=24)
    ]
    fit = fit_short_chains(
        "y ~ 1", pd.DataFrame({"y": hours}), family="vonmises_mixture2", units="hours"
    )
    assert sorted(
        compute_angular_difference(get_mean_directions(fit)["mean"], 6, 24)
    ) == pytest.approx([-6, 7], abs=0.4)


@pytest.fixture(scope="module")
def turtles(real_data):
    def fit_transformed(rotation, period):
        y = (real_data("turtles_fisherB3.csv").direction_deg + rotation) % 360 * period / 360
        model = cm.Model("y ~ 1", pd.DataFrame({"y": y}), "vonmises_mixture2", units=period)
        idata = cm.relabel(model, model.fit(**QUICK_FIT_OPTIONS | {"draws": 2000}), "weight")
        return cm.summary(model, idata), cm.membership(model, idata)

    return fit_transformed, fit_transformed(0, 360)


@pytest.mark.parametrize(("rotation", "period"), [(117, 360), (299, 360), (0, 24), (0, 2 * np.pi)])
def test_turtle_fit_is_invariant_to_rotation_and_units(turtles, rotation, period):
    fit_transformed, (expected, expected_membership) = turtles
    table, actual_membership = fit_transformed(rotation, period)
    mean_names = ["Intercept", "mu2_Intercept"]
    table.loc[mean_names, ["mean", "sd"]] *= 360 / period
    error = table["mean"] - expected["mean"]
    error[mean_names] = compute_angular_difference(error[mean_names], rotation, 360)
    monte_carlo_error = np.hypot(
        *(summary["sd"] / np.sqrt(summary["ess_bulk"]) for summary in (table, expected))
    )
    assert (error.abs() < 4 * monte_carlo_error).all()
    np.testing.assert_allclose(actual_membership["p_1"], expected_membership["p_1"], atol=0.03)


@pytest.mark.parametrize(
    ("formulas", "true_values"),
    [
        (["y ~ light * dose"], {"light": 150, "dose": [-60, 100], "light:dose": [30, -170]}),
        (["y ~ x + (x|animal)"], {"x": 25, "1|animal_sigma": 15, "x|animal_sigma": 8}),
        (["y ~ (1|animal) + (1|day)"], {"1|animal_sigma": 25, "1|day_sigma": 15}),
        (["y ~ (1|site/animal)"], {"1|site_sigma": 25, "1|site:animal_sigma": 15}),
        (["y ~ bs(x, df=4)"], {"bs(x, df=4)": [60, -40, 80, 20]}),
        (["y ~ offset(target)", "kappa ~ light"], {"kappa_light": 15}),
        (["y ~ 0 + offset(target)", "weight ~ x"], {"Intercept": None, "weight_x": -0.6}),
        (["y ~ 0", "weight ~ (1|animal)"], {"Intercept": None, "weight_1|animal_sigma": 1}),
        (["y ~ sex"], {"sex": 170}),
        (["y ~ year"], {"year": 8}),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_fit_recovers_coefficients_of_each_formula_type(formulas, true_values):
    row_index = np.arange(600)
    data = build_design_data(600).assign(
        animal=row_index % 15, site=row_index % 5, day=row_index // 75, sex=1 + row_index % 2
    )
    data = data.assign(target=np.degrees(data.target), year=2000 + row_index // 30)
    true_values = {"Intercept": 300, "kappa_Intercept": 10, "weight_Intercept": 1.5} | true_values
    true_values = {name: value for name, value in true_values.items() if value is not None}
    formula = bmb.Formula(*formulas)
    data = cm.simulate(cm.Model(formula, data, units="degrees"), true_values, random_seed=0)
    fit = fit_short_chains(formula, data, units="degrees")
    table = cm.summary(*fit)
    for name, value in true_values.items():
        rows = table[table.index.str.split("[").str[0] == name]
        error = compute_angular_difference(rows["mean"], value, 360)
        assert (np.abs(error) < 3.5 * rows["sd"]).all(), name
    membership = cm.membership(*fit)
    assert (membership["component"] == data["component"]).mean() > 0.85


@pytest.mark.parametrize(
    "fixed_parameters", [{"mu": 1.0}, {"kappa": 6}, {"weight": 0.8}, {"weight": 1}]
)
def test_fit_recovers_free_parameters_with_one_fixed(fixed_parameters):
    weight = fixed_parameters.get("weight", 0.8)
    data = pd.DataFrame({"y": sample_headings(np.random.default_rng(0), 1000, 1, 6, weight)})
    table = cm.components(*fit_short_chains("y ~ 1", data, priors=fixed_parameters), prob=0.999)
    table = table[table.component == "directed"].set_index("parameter")
    for name, value in {"mu": 1, "kappa": 6, "weight": weight}.items():
        if name in fixed_parameters:
            assert list(table.loc[name, ["lower", "upper"]]) == pytest.approx([value, value])
        else:
            assert 0.6 * value < table.lower[name] < value < table.upper[name] < 1.6 * value


@pytest.mark.parametrize(
    ("terms", "options"),
    [("light * t", {}), ("0 + light + t", {}), ("t", {"center_predictors": False})],
)
@pytest.mark.parametrize("scale", [1, 1000])
def test_slopes_are_invariant_to_covariate_origin(terms, options, scale):
    data = build_design_data(1200).assign(t=lambda data: data.index // 60 - 9.5)
    t = data.t
    if "*" in terms:
        t = t.where(data.light == "lit", 0)
    weight = 1 / (1 + np.exp(-1 - 0.15 * t))
    data["y"] = sample_headings(np.random.default_rng(0), 1200, 90 + 5 * t, 12 + t / 2, weight, 360)
    formula = bmb.Formula(*(f"{left_side} ~ {terms}" for left_side in ("y", "kappa", "weight")))
    centred, shifted = (
        cm.summary(*fit_short_chains(formula, rows, units="degrees", **options)).filter(
            regex=r"\bt\b|_t$", axis=0
        )
        for rows in (data, data.assign(t=scale * (data.t + 2010)))
    )
    assert len(centred) == (6 if "*" in terms else 3)
    assert ((scale * shifted["mean"] - centred["mean"]).abs() < 0.4 * centred["sd"]).all()
    np.testing.assert_allclose(scale * shifted["sd"], centred["sd"], rtol=0.2)


def test_initial_values_fit_data_with_covariate_far_from_zero():
    data = build_design_data(400).assign(t=lambda data: 2000 + data.index // 20)
    is_lit = data.light == "lit"
    mu = 90 + 5 * (data.t - 2010).where(is_lit, 0)
    data["y"] = sample_headings(np.random.default_rng(0), 400, mu, 50, period=360)
    model = cm.Model("y ~ light * t", data, units="degrees")
    initial_values = cm.starts(model, random_seed=0)["initvals"]
    columns = {"light": is_lit, "t": data.t, "light:t": is_lit * (data.t - data.t.mean())}
    initial_means = initial_values["Intercept"] + sum(
        initial_values[name] * (x - x.mean()) for name, x in columns.items()
    )
    assert np.abs(compute_angular_difference(initial_means, mu, 360)).max() < 5
