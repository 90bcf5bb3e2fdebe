"""Each result table against reference formulas, on synthetic draws."""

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
from scipy import special, stats

import bambi_circmix as cm
from bambi_circmix._utils import memory

FORMULA = bmb.Formula("y ~ light + (1|animal)", "kappa ~ x", "weight ~ light + (1|animal)")
COMPONENT_NAMES = ["1", "2", "uniform"]
QUANTILES = [0.1, 0.9]


def compute_reference_parameters(posterior, rows, include_groups=True):
    """Return mu, kappa and weight as (draws, rows, components)."""
    draws = posterior.to_dataset().stack(sample=["chain", "draw"]).transpose("sample", ...)

    def compute_predictor(prefix):
        eta = draws[f"{prefix}Intercept"].values[:, None]
        if prefix.startswith("kappa"):
            return eta + np.outer(draws[f"{prefix}x"], rows.x)
        eta = eta + np.outer(draws[f"{prefix}light"], rows.light == "lit")
        if include_groups:
            eta += draws[f"{prefix}1|animal"].sel(animal__factor_dim=list(rows.animal)).values
        return eta

    def stack_predictors(*prefixes):
        return np.stack(
            [*map(compute_predictor, prefixes), 0 * compute_predictor(prefixes[0])], axis=-1
        )

    kappa = softplus(stack_predictors("kappa1_", "kappa2_")) * [1, 1, 0]
    return (
        stack_predictors("", "mu2_"),
        kappa,
        special.softmax(stack_predictors("weight1_", "weight2_"), axis=-1),
    )


def compute_joint_density(posterior, rows, angles):
    mu, kappa, weight = compute_reference_parameters(posterior, rows)
    return weight * compute_von_mises_density(np.reshape(angles, (-1, 1)), mu, kappa, 360)


def compute_mean_and_interval(draws):
    return np.stack([draws.mean(axis=0), *np.quantile(draws, QUANTILES, axis=0)], axis=-1)


@pytest.fixture(scope="module")
def case():
    data = build_design_data().assign(y=lambda d: np.degrees(d.target))
    data.index = [f"trial {i}" for i in data.index[::-1]]
    family = cm.vonmises_mixtureK(2, uniform=True, units="degrees")
    model = cm.Model(FORMULA, data, family)
    centers = {"Intercept": 0.05, "light": 25, "mu2_Intercept": 200, "mu2_light": -170}
    centers |= {"kappa1_Intercept": 6, "kappa2_Intercept": 2, "1|animal_sigma": 30}
    idata = build_synthetic_posterior(
        model, centers | {"1|animal": np.linspace(-40, 40, 6)[:, None]}, sd=0.1
    )
    before = idata.copy(deep=True)
    responsibilities = compute_joint_density(idata.posterior, data, data.y)
    responsibilities /= responsibilities.sum(axis=-1, keepdims=True)
    yield SimpleNamespace(
        fit=(model, idata), data=data, posterior=idata.posterior, responsibilities=responsibilities
    )
    assert idata.identical(before)


@pytest.fixture(params=["single_block", "multiple_blocks"])
def _block_size(request, monkeypatch):
    if request.param == "multiple_blocks":
        monkeypatch.setattr(memory, "_BLOCK_SIZE", 1700)


def get_probability_columns(table):
    suffixes = ("", "_lower", "_upper")
    return np.stack(
        [table[[f"p_{name}{suffix}" for suffix in suffixes]] for name in COMPONENT_NAMES], axis=1
    )


@pytest.mark.usefixtures("_block_size")
def test_responsibilities_match_reference(case):
    actual = cm.responsibilities(*case.fit)
    assert actual.dims == ("chain", "draw", "__obs__", "component")
    assert list(actual.component.values) == COMPONENT_NAMES
    np.testing.assert_allclose(
        actual.values.reshape(case.responsibilities.shape), case.responsibilities
    )
    new_row_result = cm.responsibilities(*case.fit, data=case.data.iloc[[9, 2]])
    np.testing.assert_allclose(new_row_result, actual[:, :, [9, 2]])


@pytest.mark.usefixtures("_block_size")
def test_membership_matches_reference(case):
    table = cm.membership(*case.fit, prob=0.8)
    mean = case.responsibilities.mean(axis=0)
    assert table.index.equals(case.data.index)
    np.testing.assert_allclose(
        get_probability_columns(table), compute_mean_and_interval(case.responsibilities)
    )
    np.testing.assert_allclose(table["entropy"], stats.entropy(mean, axis=1))
    assert list(table["component"]) == [COMPONENT_NAMES[k] for k in mean.argmax(axis=1)]


@pytest.mark.usefixtures("_block_size")
@pytest.mark.parametrize("by", ["animal", "day", ["site", "light"]])
@pytest.mark.parametrize("rows", [None, slice(50, 10, -1)])
def test_membership_by_group_averages_within_each_draw(case, by, rows):
    data = case.data[rows or slice(None)]
    responsibilities = case.responsibilities[:, rows or slice(None)]
    table = cm.membership(*case.fit, by=by, data=rows and data, prob=0.8)
    groups = data.groupby(by).indices
    assert list(table.index) == sorted(groups)
    expected = [
        compute_mean_and_interval(responsibilities[:, groups[key]].mean(axis=1))
        for key in table.index
    ]
    np.testing.assert_allclose(get_probability_columns(table), expected)
    assert list(table["n"]) == [len(groups[key]) for key in table.index]


def test_membership_groups_missing_values_together(case):
    data = case.data.assign(note=["wet", None, None] * 24)
    table = cm.membership(*case.fit, by="note", data=data)
    assert list(table["n"]) == [24, 48]
    assert table["p_1"].iloc[1] == pytest.approx(
        case.responsibilities[:, data.note.isna(), 0].mean()
    )


def test_interval_probability_defaults_to_arviz_setting(case):
    with az.rc_context({"stats.ci_prob": 0.8}):
        np.testing.assert_allclose(
            get_probability_columns(cm.membership(*case.fit)),
            compute_mean_and_interval(case.responsibilities),
        )


@pytest.mark.usefixtures("_block_size")
def test_density_matches_reference(case):
    angles = [350.0, 10.0, -170.0]
    component_densities = np.stack(
        [compute_joint_density(case.posterior, case.data, angle) for angle in angles], axis=-1
    )
    table = cm.density(*case.fit, at=angles, prob=0.8)
    assert list(table) == ["angle", "mean", "lower", "upper"]
    np.testing.assert_allclose(
        table.iloc[:, 1:], compute_mean_and_interval(component_densities.sum(axis=2).mean(axis=1))
    )

    table = cm.density(*case.fit, at=angles, by="light", components=True, prob=0.8)
    for (light, name), actual in table.groupby(["light", "component"]):
        expected = component_densities[
            :, case.data.light == light, COMPONENT_NAMES.index(name)
        ].mean(axis=1)
        assert list(actual["angle"]) == angles
        np.testing.assert_allclose(
            actual[["mean", "lower", "upper"]], compute_mean_and_interval(expected)
        )

    new_row_result = cm.density(*case.fit, at=10, data=case.data.drop(columns="y")[4:5])
    assert new_row_result["mean"].item() == pytest.approx(
        component_densities[:, 4, :, 1].sum(axis=1).mean()
    )


def test_density_integrates_to_one(case):
    table = cm.density(*case.fit)
    assert table["angle"].iloc[[0, -1]].tolist() == [0, 360]
    assert np.trapezoid(table["mean"], table["angle"]) == pytest.approx(1)


@pytest.mark.parametrize("by", [None, "animal"])
def test_components_match_reference(case, by):
    table = cm.components(*case.fit, by=by, prob=0.8)
    assert len(table) == 7 * 2 * (6 if by else 1)
    assert set(table["x"]) == {min(case.data.x, key=lambda x: abs(x - case.data.x.mean()))}
    for (name, parameter), actual in table.groupby(["component", "parameter"]):
        values = compute_reference_parameters(case.posterior, actual, include_groups=bool(by))
        expected = compute_mean_and_interval(values[["mu", "kappa", "weight"].index(parameter)])
        expected = expected[:, COMPONENT_NAMES.index(name)]
        expected = expected % 360 if parameter == "mu" else expected
        np.testing.assert_allclose(actual[["mean", "lower", "upper"]], expected)


def test_summary_matches_arviz(case):
    table = cm.summary(*case.fit, prob=0.8)
    assert list(table) == ["mean", "sd", "lower", "upper", "ess_bulk", "ess_tail", "r_hat"]
    expected = az.summary(case.fit[1], ci_prob=0.8, round_to="none")
    assert set(expected.index) < set(table.index)
    for column in ("mean", "sd", "ess_bulk", "r_hat"):
        np.testing.assert_allclose(
            table.loc[expected.index, column], expected[column], err_msg=column
        )
    lower, upper = np.quantile(case.posterior["Intercept"], QUANTILES)
    assert lower < 0 < upper
    assert list(table.loc["Intercept", ["lower", "upper"]]) == pytest.approx([360 + lower, upper])
    resultant = np.exp(-(np.radians(case.posterior["1|animal_sigma"]) ** 2) / 2).mean()
    assert table.loc["1|animal_resultant", "mean"] == pytest.approx(float(resultant))


def test_results_are_invariant_to_adding_periods_to_draws(case):
    model, idata = case.fit
    rng = np.random.default_rng(0)
    shifted = idata.copy(deep=True)
    for name in ("Intercept", "light", "1|animal", "mu2_Intercept", "mu2_light"):
        shifted.posterior[name].values += 360 * rng.integers(-2, 3, shifted.posterior[name].shape)
    for function in (cm.summary, cm.components, cm.membership):
        pd.testing.assert_frame_equal(function(model, shifted), function(model, idata))


def test_results_are_invariant_to_row_order(case):
    model, idata = case.fit
    shuffled = cm.Model(FORMULA, case.data.sample(frac=1, random_state=0), model.family)
    actual = cm.membership(shuffled, idata).loc[case.data.index]
    pd.testing.assert_frame_equal(actual, cm.membership(model, idata))
    pd.testing.assert_frame_equal(cm.components(shuffled, idata), cm.components(model, idata))


@pytest.mark.parametrize(("period", "rotation"), [(2 * np.pi, 0), (24, 117), (1, 33)])
def test_results_are_equivariant_to_units_and_rotation(case, period, rotation):
    scale = period / 360
    posterior = case.posterior.to_dataset().copy()
    for name in [name for name in posterior if not name.startswith(("kappa", "weight"))]:
        if name.endswith("Intercept"):
            posterior[name] = posterior[name] + rotation
        posterior[name] = posterior[name] * scale
    data = case.data.assign(y=(case.data.y + rotation) % 360 * scale)
    model = cm.Model(FORMULA, data, cm.vonmises_mixtureK(2, uniform=True, units=period))
    fit = model, xr.DataTree.from_dict({"posterior": posterior})
    pd.testing.assert_frame_equal(cm.membership(*fit), cm.membership(*case.fit))
    actual = cm.density(*fit, at=(40 + rotation) * scale)
    expected = cm.density(*case.fit, at=40)
    np.testing.assert_allclose(actual.iloc[:, 1:] * scale, expected.iloc[:, 1:])


def test_predicted_directions_lie_in_data_range(case):
    model, idata = case.fit
    for data, start in ((case.data, 0), (case.data.assign(y=case.data.y - 180), -180)):
        actual = cm.Model(FORMULA, data, model.family).predict(
            idata, kind="response", inplace=False, random_seed=0
        )
        response = actual.posterior_predictive["y"]
        assert start <= response.min() < start + 5 < start + 355 < response.max() < start + 360
        for k, name in enumerate(["mu1", "mu2"]):
            expected = compute_reference_parameters(case.posterior, data)[0][..., k].mean(axis=0)
            mean = actual.posterior[name].mean(["chain", "draw"])
            np.testing.assert_allclose(mean, (expected - start) % 360 + start)


def test_predicted_responses_match_density(case):
    model, idata = case.fit
    row = case.data[7:8]
    grid = np.linspace(0, 360, 721)
    actual = model.predict(idata, "response", row.iloc[[0] * 50], inplace=False, random_seed=0)
    density = compute_joint_density(case.posterior, row, grid).sum(axis=-1).mean(axis=0)
    ranks = np.interp(actual.posterior_predictive["y"], grid, np.cumsum(density) * grid[1])
    assert stats.kstest(ranks.ravel(), "uniform").pvalue > 1e-3


def test_new_groups_are_independent_population_draws():
    data = build_design_data()
    model = cm.Model(bmb.Formula("y ~ 1", "weight ~ (1|animal)"), data, "vonmises_mixtureK", k=3)
    centers = {f"weight{j}_1|animal_sigma": 2 for j in (1, 2)}
    idata = build_synthetic_posterior(model, centers, sd=0, draws=1500)
    new_rows = pd.DataFrame({"animal": ["new", "other", "new", "a"]})
    posterior = model.predict(idata, data=new_rows, inplace=False, random_seed=0).posterior
    first_effects, second_effects = (
        (posterior[f"weight{j}"] - posterior[f"weight{j}_Intercept"]).values.reshape(-1, 4).T
        for j in (1, 2)
    )
    assert (first_effects[0] == first_effects[2]).all()
    assert first_effects[3] == pytest.approx(posterior["weight1_1|animal"][0, 0, 0].item())
    assert stats.kstest(first_effects[0] / 2, "norm").pvalue > 1e-3
    assert np.corrcoef(first_effects[0], first_effects[1])[0, 1] == pytest.approx(0, abs=0.06)
    # Both log-odds include the effect of the reference component.
    assert np.corrcoef(first_effects[0], second_effects[0])[0, 1] == pytest.approx(0.5, abs=0.06)


def test_single_component_models_give_exact_results():
    data = build_design_data()
    uniform_model = cm.Model("y ~ 1", data, cm.vonmises_mixtureK(0, uniform=True))
    idata = uniform_model.fit(draws=5, idata_kwargs={"log_likelihood": True})
    np.testing.assert_allclose(idata.log_likelihood["y"], -np.log(2 * np.pi))
    np.testing.assert_allclose(cm.density(uniform_model, idata)["mean"], 1 / (2 * np.pi))
    assert (cm.membership(uniform_model, idata)["p_uniform"] == 1).all()
    assert cm.components(uniform_model, idata)["mean"].tolist() == [1]
    assert cm.prior_table(uniform_model)["median"].tolist() == [1]
    assert cm.summary(uniform_model, idata).empty
    assert set(cm.simulate(uniform_model, {})["component"]) == {"uniform"}

    von_mises_model = cm.Model("y ~ 1", data, "vonmises_mixtureK", k=1)
    idata = build_synthetic_posterior(
        von_mises_model, {"Intercept": 2, "kappa1_Intercept": 3}, sd=0, draws=1
    )
    table = cm.density(von_mises_model, idata)
    np.testing.assert_allclose(
        table["mean"], compute_von_mises_density(table["angle"], 2, softplus(3))
    )
    assert (cm.membership(von_mises_model, idata)["p_1"] == 1).all()


def test_invalid_arguments_raise_with_cause(case):
    model, idata = case.fit
    with pytest.raises(ValueError, match="no column 'anmial'"):
        cm.membership(model, idata, by="anmial")
    with pytest.raises(ValueError, match="prob=95"):
        cm.membership(model, idata, prob=95)
    with pytest.raises(ValueError, match=r"'at' .*999"):
        cm.density(model, idata, at=[999])
    with pytest.raises(ValueError, match="at= holds no angles"):
        cm.density(model, idata, at=[])
    with pytest.raises(TypeError, match="first argument"):
        cm.membership(idata, model)
    with pytest.raises(ValueError, match="this model's fit"):
        cm.membership(cm.Model("y ~ dose", case.data, units="degrees"), idata)


TRUTH = {
    "Intercept": 350,
    "dose": [30, -100],
    "kappa_Intercept": 5,
    "weight_Intercept": 0.5,
    "weight_dose|site": [[1, 0, -1], [0, 2, 0], [-2, 0, 0]],  # by dose, then by site
}


def build_simulation_model(row_count=72):
    formula = bmb.Formula("y ~ dose", "weight ~ (0 + dose|site)")
    return cm.Model(
        formula, build_design_data(row_count).set_axis(np.arange(row_count)[::-1]), units="degrees"
    )


def test_simulate_matches_coefficients():
    model = build_simulation_model(18_000)
    before = model.data.copy()
    data = cm.simulate(model, TRUTH, random_seed=0)
    pd.testing.assert_frame_equal(model.data, before)
    pd.testing.assert_frame_equal(data.drop(columns=["y", "component"]), before.drop(columns="y"))
    pd.testing.assert_frame_equal(data, cm.simulate(model, TRUTH, random_seed=0))
    assert data.y.between(0, 360).all()
    is_directed = data.component == "directed"
    directed_proportion = is_directed.groupby([data.dose, data.site]).mean().unstack()
    expected = special.expit(0.5 + np.array(TRUTH["weight_dose|site"]))
    np.testing.assert_allclose(directed_proportion, expected, atol=0.04)
    error = np.radians(
        compute_angular_difference(data.y, np.take([350, 20, 250], data.dose.cat.codes), 360)
    )
    assert stats.kstest(error[is_directed], stats.vonmises(softplus(5)).cdf).pvalue > 1e-3
    assert stats.kstest(data.y[~is_directed] / 360, "uniform").pvalue > 1e-3


def test_simulate_matches_group_sd():
    data = pd.DataFrame({"y": 0.0, "animal": np.arange(1000) // 2})
    model = cm.Model("y ~ (1|animal)", data, "vonmises_mixtureK", k=1, units="degrees")
    truth = {"Intercept": 180, "1|animal_sigma": 20, "kappa1_Intercept": 1e7}
    pairs = cm.simulate(model, truth, random_seed=0).y.to_numpy().reshape(-1, 2)
    assert np.ptp(pairs, axis=1).max() < 0.2
    assert stats.kstest((pairs[:, 0] - 180) / 20, "norm").pvalue > 1e-3


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"kappa": 3}, "no coefficient 'kappa'.*'kappa_Intercept'"),
        ({"dose": None}, "has no value for 'dose'"),
        ({"weight_dose|site": None}, r"'weight_dose\|site' or 'weight_dose\|site_sigma'"),
        ({"dose": [1, 2, 3]}, r"'dose' needs .* shape \(2,\)"),
        ({"dose": {"low": 1}}, r"'dose' needs .* shape \(2,\)"),
        ({"Intercept": np.nan}, "'Intercept' cannot be nan"),
        ({"weight_dose|site": None, "weight_dose|site_sigma": -1}, "sigma' cannot be -1"),
    ],
)
def test_simulate_invalid_coefficients_raise_with_cause(overrides, message):
    coefficients = {name: value for name, value in (TRUTH | overrides).items() if value is not None}
    with pytest.raises(ValueError, match=message):
        cm.simulate(build_simulation_model(), coefficients)
