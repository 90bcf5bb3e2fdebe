"""Published results, reproduced with default settings. A warning fails these tests."""

import bambi as bmb
import numpy as np
import pytest
from oracles import compute_angular_difference

import bambi_circmix as cm

FIT_OPTIONS = {"random_seed": 1, "progressbar": False}


def fit_and_assert_converged(model):
    idata = model.fit(**FIT_OPTIONS)
    assert cm.summary(model, idata, groups=False).r_hat.max() <= 1.01
    return idata


@pytest.mark.parametrize(
    ("file_name", "family", "units", "maximum_likelihood"),
    [
        (
            "turtles_fisherB3.csv",
            "vonmises_mixture2",
            "degrees",
            [63.47, 2.619, 0.84, 241.20, 8.447, 0.16],
        ),
        (
            "wind_col_de_la_roa.csv",
            "vonmises_uniform",
            "radians",
            [np.radians(7.9), 8.315, 0.653, 0.347],
        ),
        (
            "wind_col_de_la_roa.csv",
            "vonmises_mixture2",
            "radians",
            [np.radians(4.74), 20.84, 0.449, np.radians(38.63), 0.993, 0.551],
        ),
    ],
)
def test_intervals_contain_maximum_likelihood_estimates(
    real_data, file_name, family, units, maximum_likelihood
):
    data = real_data(file_name)
    model = cm.Model(f"{data.columns[-1]} ~ 1", data, family, units=units)
    table = cm.components(model, fit_and_assert_converged(model), prob=0.9)
    assert ((table.lower < maximum_likelihood) & (maximum_likelihood < table.upper)).all()


def test_skewed_wind_matches_maximum_likelihood(real_data):
    data = real_data("wind_col_de_la_roa.csv")
    estimates = {"mu": 0.0984, "kappa": 8.912, "skew": 0.404, "weight": 0.645}
    fixed = cm.Model("direction_rad ~ 1", data, shape="skewed", priors=estimates)
    idata = fixed.fit(draws=1, chains=1, idata_kwargs={"log_likelihood": True})
    assert idata["log_likelihood"]["direction_rad"].sum() == pytest.approx(-384.653, abs=1e-3)

    model = cm.Model("direction_rad ~ 1", data, shape="skewed")
    table = cm.components(model, fit_and_assert_converged(model), prob=0.9)[:4]
    expected = table.parameter.map(estimates)
    assert ((table.lower < expected) & (expected < table.upper)).all()


def test_working_memory_matches_bmm(real_data):
    data = real_data("bays_2009.csv")
    data = data.assign(
        error=compute_angular_difference(data.response, data.target),
        set_size=data.set_size.astype(str),
    )
    terms = "0 + set_size + (0 + set_size|id)"
    subject_prior = bmb.Prior("Normal", mu=0, sigma=bmb.Prior("HalfStudentT", nu=3, sigma=2.5))
    priors = {
        "kappa": {"set_size": bmb.Prior("Normal", mu=2, sigma=1), "set_size|id": subject_prior},
        "weight": {"set_size": bmb.Prior("Logistic", mu=0, s=1), "set_size|id": subject_prior},
    }
    formula = bmb.Formula("error ~ 0", f"kappa ~ {terms}", f"weight ~ {terms}")
    model = cm.Model(formula, data, priors=priors, link={"kappa": "log"})
    actual = cm.summary(model, fit_and_assert_converged(model))["mean"][:8]
    expected_mean = np.array([2.889, 2.404, 2.077, 1.943, 4.534, 2.555, 1.079, 0.318])
    expected_sd = np.array([0.119, 0.077, 0.119, 0.150, 0.395, 0.310, 0.288, 0.213])
    assert (np.abs(actual - expected_mean) < expected_sd / 2).all()


def test_locust_fit_recovers_two_means_and_group_membership(real_data):
    data = real_data("locust_sayin2025.csv")
    formulas = [f"{name} ~ 1 + (1|animal_id)" for name in ("direction_rad", "kappa", "weight")]
    model = cm.Model(bmb.Formula(*formulas), data, "vonmises_mixture2")
    idata = fit_and_assert_converged(model)
    means = cm.components(model, idata).query("parameter == 'mu'")["mean"]
    np.testing.assert_allclose(means, [-1.4, 1.4], atol=0.12)

    left_fraction = (
        (data.direction_rad < 0).groupby(data.animal_id).agg(["mean", "size"]).query("size >= 20")
    )
    membership = cm.membership(model, idata, by="animal_id").p_1[left_fraction.index]
    for is_one_sided, probability in (
        (left_fraction["mean"] > 0.95, membership),
        (left_fraction["mean"] < 0.05, 1 - membership),
    ):
        assert is_one_sided.sum() >= 2
        assert (probability[is_one_sided] > 0.85).all()


@pytest.mark.parametrize("rotation", [117, 299])
def test_turtle_rotation_changes_only_means(real_data, rotation):
    component_means = []
    memberships = []
    for offset in (0, rotation):
        data = (real_data("turtles_fisherB3.csv") + offset) % 360
        model = cm.Model("direction_deg ~ 1", data, "vonmises_mixture2", units="degrees")
        idata = cm.relabel(model, fit_and_assert_converged(model), order="weight")
        component_means.append(cm.components(model, idata)["mean"].values)
        memberships.append(cm.membership(model, idata).p_1)
    before, after = component_means
    membership, rotated_membership = memberships
    np.testing.assert_allclose(
        compute_angular_difference(after[::3] - rotation, before[::3], 360), 0, atol=3
    )
    np.testing.assert_allclose(after[1::3], before[1::3], rtol=0.15)
    np.testing.assert_allclose(after[2::3], before[2::3], atol=0.02)
    np.testing.assert_allclose(membership, rotated_membership, atol=0.04)
