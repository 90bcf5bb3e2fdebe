"""Derived quantities of synthetic posteriors, for which the exact values are known."""

import bambi as bmb
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from oracles import build_design_data, build_synthetic_posterior
from scipy import integrate, stats
from scipy.special import expit, logit

import bambi_circmix as cm
from bambi_circmix.design.layout import CoefficientLayout

LOG_LINK = {"kappa": "log"}


def sample_normal_posterior(model, means, sds=None):
    """Draw independent normals on the link scales; `means` default to 0, and `sds` to 1e-8."""
    layout = CoefficientLayout(model)
    rng = np.random.default_rng(1)
    assert set(means) <= {term.name for term in layout.variables}
    coefficient_draws = np.empty((layout.size, 1000))
    for term in layout.variables:
        mean = np.reshape(means.get(term.name, 0), (-1, 1))
        sd = (sds or {}).get(term.name, 1e-8)
        coefficient_draws[term.indices.ravel()] = rng.normal(mean, sd, (term.indices.size, 1000))
    draws = layout.unpack_draws(coefficient_draws, {"chain": [0, 1], "draw": np.arange(500)})
    return xr.DataTree.from_dict({"posterior": draws})


def compute_mixture_density(degrees, mu, kappa, weight):
    von_mises_density = stats.vonmises.pdf(np.radians(degrees - mu), kappa) * np.pi / 180
    return weight * von_mises_density + (1 - weight) / 360


def get_estimate(table, parameter, column="mean"):
    return table[table.parameter == parameter][column].iloc[0]


@pytest.fixture(scope="module")
def data():
    row_index = np.arange(120)
    columns = {
        "y": np.random.default_rng(0).uniform(0, 360, 120),
        "treatment": np.where(row_index % 2, "shifted", "control"),
        "x": row_index % 7,
        "animal": row_index // 12,
        "sex": np.where(row_index < 60, "f", "m"),
    }
    return pd.DataFrame(columns, index=row_index[::-1] + 1000)


def build_model(data, *formulas, **options):
    return cm.Model(bmb.Formula(*formulas), data, units="degrees", link=LOG_LINK, **options)


TREATMENT_COEFFICIENTS = {
    "Intercept": 350,
    "treatment": 20,
    "kappa_Intercept": np.log(4),
    "kappa_treatment": np.log(2),
    "weight_Intercept": logit(0.9),
    "weight_treatment": logit(0.6) - logit(0.9),
}


@pytest.fixture(scope="module")
def treatment_fit(data):
    model = build_model(data, "y ~ treatment", "kappa ~ treatment", "weight ~ treatment")
    return model, sample_normal_posterior(model, TREATMENT_COEFFICIENTS)


@pytest.fixture(scope="module")
def hierarchical_fit(data):
    model = build_model(data, "y ~ (1|animal)", "weight ~ treatment + (1|animal)")
    means = {"Intercept": 359, "kappa_Intercept": np.log(10), "weight_Intercept": 2}
    means |= {"weight_treatment": -1, "1|animal_sigma": 30, "weight_1|animal_sigma": 2}
    effects = {"weight_1|animal": [3] * 3 + [-1.5] * 5 + [-6] * 2}
    return model, sample_normal_posterior(model, means | effects)


def integrate_group_effect(function, sd):
    return stats.norm(scale=sd).expect(function, lb=-8 * sd, ub=8 * sd)


def test_contrast_wraps_difference_across_branch_cut(treatment_fit):
    table = cm.contrast(*treatment_fit, "treatment")
    assert table["mean"].tolist() == pytest.approx([20, 4, -0.3, 0.3])
    assert table.p_positive.tolist() == [1, 1, 0, 1]
    assert set(zip(table.treatment, table.versus, strict=True)) == {("shifted", "control")}
    reversed_table = cm.contrast(*treatment_fit, "treatment", levels=["shifted", "control"])
    assert reversed_table["mean"].tolist() == pytest.approx([-20, -4, 0.3, -0.3])


def test_contrast_interval_and_sign_match_draws(treatment_fit):
    idata = sample_normal_posterior(
        treatment_fit[0],
        TREATMENT_COEFFICIENTS | {"treatment": 10},
        {"treatment": 10, "Intercept": 20},
    )
    effect_draws = idata["posterior"]["treatment"].values
    actual = cm.contrast(treatment_fit[0], idata, "treatment", prob=0.8).iloc[0]
    assert [actual.lower, actual.upper] == pytest.approx(np.quantile(effect_draws, [0.1, 0.9]))
    assert actual.p_positive == pytest.approx((effect_draws > 0).mean())


def test_contrast_of_half_period_has_uncertain_sign(treatment_fit):
    idata = sample_normal_posterior(
        treatment_fit[0], TREATMENT_COEFFICIENTS | {"treatment": 180}, {"treatment": 5}
    )
    actual = cm.contrast(treatment_fit[0], idata, "treatment").iloc[0]
    assert abs(actual["mean"]) > 179
    assert actual.lower > 165 > -165 > actual.upper
    assert actual.p_positive == pytest.approx(0.5, abs=0.06)


def test_contrast_of_covariate_is_computed_per_level(data):
    model = build_model(data, "y ~ x * sex")
    idata = sample_normal_posterior(model, {"Intercept": 355, "x": 3, "x:sex": -5})
    table = cm.contrast(model, idata, "x", levels=[1, 5])
    mean_differences = table[table.parameter == "mu"].set_index("sex")["mean"]
    assert mean_differences.to_dict() == pytest.approx({"f": 12, "m": -8})
    assert table[table.parameter != "mu"].p_positive.isna().all()
    with pytest.raises(ValueError, match=r"'x' is numeric.*levels=\[0, 6\]"):
        cm.contrast(model, idata, "x")
    model = build_model(data, "y ~ sex + (1|animal)")
    idata = build_synthetic_posterior(model)
    with pytest.raises(ValueError, match="No other level of 'sex'"):
        cm.contrast(model, idata, "sex", by="animal")


@pytest.mark.parametrize(
    ("variable", "levels", "message"),
    [
        ("treatmnt", None, "Did you mean 'treatment'"),
        ("sex", None, "'sex' is not a predictor"),
        ("treatment", ["control", "sham"], "no level 'sham'"),
        ("treatment", ["control"], "two or more"),
    ],
)
def test_contrast_rejects_invalid_arguments(treatment_fit, variable, levels, message):
    with pytest.raises(ValueError, match=message):
        cm.contrast(*treatment_fit, variable, levels=levels)


def test_components_spread_matches_scipy(treatment_fit):
    assert set(cm.components(*treatment_fit).parameter) == {"mu", "kappa", "weight"}
    table = cm.components(*treatment_fit, spread=True)
    resultant_length = stats.vonmises(4).expect(np.cos)
    assert get_estimate(table, "resultant") == pytest.approx(resultant_length)
    assert get_estimate(table, "sd") == pytest.approx(
        np.degrees(np.sqrt(-2 * np.log(resultant_length)))
    )


def test_population_average_matches_quadrature(hierarchical_fit):
    assert get_estimate(cm.components(*hierarchical_fit), "weight") == pytest.approx(expit(2))
    table = cm.components(*hierarchical_fit, population=True, spread=True)
    weight = integrate_group_effect(lambda effect: expit(2 + effect), 2)
    # The posterior is a point mass, so any interval width is integration error.
    for column in ("lower", "upper"):
        assert get_estimate(table, "weight", column) == pytest.approx(weight, abs=0.002)
    resultant_length = stats.vonmises(10).expect(np.cos) * np.exp(-(np.radians(30) ** 2) / 2)
    assert get_estimate(table, "resultant") == pytest.approx(resultant_length, abs=0.003)
    assert get_estimate(table, "mu") == pytest.approx(359, abs=0.3)
    weight_difference = get_estimate(
        cm.contrast(*hierarchical_fit, "treatment", population=True), "weight"
    )
    assert weight_difference == pytest.approx(
        integrate_group_effect(lambda effect: expit(1 + effect), 2) - weight, abs=0.002
    )


def test_population_average_of_three_weights_matches_simulation(data):
    model = build_model(data, "y ~ 1", "weight ~ (1|animal)", family="vonmises_mixtureK", k=3)
    means = {"Intercept": 20, "mu2_Intercept": 140, "mu3_Intercept": 260, "weight1_Intercept": 2}
    means |= {f"weight{j}_1|animal_sigma": 2 for j in (1, 2)}
    means |= {f"kappa{j}_Intercept": 2 for j in (1, 2, 3)}
    actual = cm.components(model, sample_normal_posterior(model, means), population=True)
    odds = np.exp(np.random.default_rng(0).normal([2, 0, 0], 2 / 2**0.5, (10**5, 3)))
    expected = (odds / odds.sum(axis=1, keepdims=True)).mean(axis=0)
    assert actual[actual.parameter == "weight"]["mean"].values == pytest.approx(expected, abs=0.005)


@pytest.mark.parametrize(
    ("start", "end", "arc"),
    [(340, 25, (-20, 25)), (25, 340, (25, 340)), (-20, 25, (-20, 25)), (0, 360, (0, 360))],
)
def test_sector_probability_matches_quadrature(treatment_fit, start, end, arc):
    expected = [
        integrate.quad(compute_mixture_density, *arc, args)[0]
        for args in [(350, 4, 0.9), (10, 8, 0.6)]
    ]
    assert cm.sector_probability(*treatment_fit, start, end)["mean"].tolist() == pytest.approx(
        expected
    )


def test_sector_probability_averages_over_population(hierarchical_fit):
    von_mises_probability = integrate_group_effect(
        lambda effect: np.ptp(stats.vonmises.cdf(np.radians([-30 - effect, 30 - effect]), 10)), 30
    )
    weight = integrate_group_effect(lambda effect: expit(2 + effect), 2)
    actual = cm.sector_probability(*hierarchical_fit, 329, 29, population=True)["mean"][0]
    assert actual == pytest.approx(weight * von_mises_probability + (1 - weight) / 6, abs=0.004)
    with pytest.raises(ValueError, match=r"'end'.*999"):
        cm.sector_probability(*hierarchical_fit, 0, 999)


def test_overlap_matches_quadrature(treatment_fit):
    grid = np.arange(0, 360, 0.01)
    expected = (
        np.minimum(
            compute_mixture_density(grid, 350, 4, 0.9), compute_mixture_density(grid, 10, 8, 0.6)
        ).sum()
        * 0.01
    )
    assert cm.overlap(*treatment_fit, "treatment")["mean"][0] == pytest.approx(expected, abs=1e-3)


def test_overlap_resolves_narrow_components(treatment_fit):
    sd = np.degrees(20_000**-0.5)
    means = {"Intercept": 359.9, "treatment": sd, "kappa_Intercept": np.log(20_000)}
    idata = sample_normal_posterior(treatment_fit[0], means | {"weight_Intercept": 20})
    actual = cm.overlap(treatment_fit[0], idata, "treatment")["mean"][0]
    assert actual == pytest.approx(2 * stats.norm.cdf(-0.5), abs=0.005)


def test_mean_direction_is_undefined_only_where_components_cancel(data):
    model = build_model(data, "y ~ 1", "weight ~ treatment", family="vonmises_mixture2")
    means = {"Intercept": 179, "mu2_Intercept": 359, "weight_treatment": logit(0.2)}
    means |= {"kappa1_Intercept": np.log(5), "kappa2_Intercept": np.log(5)}
    sds = {"Intercept": 3, "mu2_Intercept": 3, "weight_Intercept": 0.1}
    equal_weights, unequal_weights = cm.mean_direction(
        model, sample_normal_posterior(model, means, sds)
    ).itertuples()
    assert not equal_weights.defined
    assert np.isnan([equal_weights.mean, equal_weights.lower, equal_weights.upper]).all()
    assert unequal_weights.defined
    assert unequal_weights.mean == pytest.approx(359, abs=0.5)
    assert unequal_weights.lower > 340 > 20 > unequal_weights.upper
    assert unequal_weights.resultant == pytest.approx(
        0.6 * stats.vonmises(5).expect(np.cos), abs=0.01
    )


def test_fidelity_returns_group_proportions(hierarchical_fit, data):
    actual = cm.fidelity(*hierarchical_fit, "animal")["mean"]
    assert actual.to_dict() == pytest.approx({"directed": 0.3, "uniform": 0.2, "mixes": 0.5})
    control = cm.fidelity(
        *hierarchical_fit, "animal", threshold=0.6, data=data[data.treatment == "control"]
    )
    assert control["mean"].tolist() == pytest.approx([0.8, 0.2, 0])
    with pytest.raises(ValueError, match=r"weight ~ \(1\|sex\)"):
        cm.fidelity(*hierarchical_fit, "sex")
    with pytest.raises(ValueError, match="threshold=90"):
        cm.fidelity(*hierarchical_fit, "animal", threshold=90)


def test_latent_labels_and_co_membership_follow_bayes_rule(treatment_fit):
    rows = pd.DataFrame({"y": [350, 80, 170], "treatment": "control"}, index=list("abc"))
    p_directed = 1 - 0.1 / 360 / compute_mixture_density(rows.y.to_numpy(), 350, 4, 0.9)
    labels = cm.latent_labels(*treatment_fit, data=rows, random_seed=0)
    assert labels.attrs["components"] == ["directed", "uniform"]
    assert (labels == 0).mean(["chain", "draw"]).values == pytest.approx(p_directed, abs=0.05)
    co_membership = cm.co_membership(*treatment_fit, data=rows)
    assert co_membership.loc["a", "b"] == pytest.approx(
        p_directed[0] * p_directed[1] + (1 - p_directed[0]) * (1 - p_directed[1])
    )
    assert co_membership.loc["c", "c"] == 1


def test_co_membership_averages_products_over_draws(treatment_fit):
    rows = pd.DataFrame({"y": [80, 80], "treatment": "control"})
    idata = sample_normal_posterior(
        treatment_fit[0], TREATMENT_COEFFICIENTS, {"weight_Intercept": 3}
    )
    responsibilities = cm.responsibilities(treatment_fit[0], idata, data=rows)
    expected = float(responsibilities.prod("__obs__").sum("component").mean())
    assert cm.co_membership(treatment_fit[0], idata, data=rows).loc[0, 1] == pytest.approx(expected)
    assert expected > 0.65  # the product of the averages is about 0.5


def test_residuals_equal_cdf_from_antimode(treatment_fit, data):
    actual = cm.residuals(*treatment_fit)
    assert actual.index.equals(data.index)
    for i, row in data[:6].iterrows():
        args = (350, 4, 0.9) if row.treatment == "control" else (10, 8, 0.6)
        start = args[0] - 180
        expected = integrate.quad(
            compute_mixture_density, start, start + (row.y - start) % 360, args
        )[0]
        assert actual[i] == pytest.approx(expected, abs=1e-6)


def test_components_by_group_uses_group_level_covariate():
    data = build_design_data().assign(mass=lambda d: d.animal.map(ord) - 97.0)
    model = cm.Model("y ~ mass + (1|animal)", data)
    idata = build_synthetic_posterior(model, {"Intercept": 1, "mass": 0.5, "1|animal": 0}, sd=0.001)
    actual = cm.components(model, idata, by="animal").query("parameter == 'mu'")["mean"]
    np.testing.assert_allclose(actual, 1 + 0.5 * np.arange(6), atol=0.01)


def test_components_rejects_by_column_that_is_not_predictor():
    model = cm.Model("y ~ x", build_design_data())
    with pytest.raises(ValueError, match="'light' is not a predictor"):
        cm.components(model, build_synthetic_posterior(model), by="light")
