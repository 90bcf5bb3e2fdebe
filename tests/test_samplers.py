"""Every inference method matches the default sampler, with a mean at the branch cut."""

import arviz as az
import bambi as bmb
import numpy as np
import pandas as pd
import pytensor.tensor as pt
import pytest

import bambi_circmix as cm
from bambi_circmix.inference import sampling

FIT_OPTIONS = {"random_seed": 0, "progressbar": False}
SHORT_FIT_OPTIONS = {"draws": 800, "tune": 300, "chains": 2, "cores": 1, **FIT_OPTIONS}

# Such short runs may miss an R-hat of 1.01; `assert_posteriors_agree` requires 1.05.
pytestmark = pytest.mark.filterwarnings("ignore:The chains have not converged")


def wrap_degrees(angles):
    return (angles + 180) % 360 - 180


def sample_headings(rng, mu, kappa=15):
    return np.degrees(rng.vonmises(np.radians(mu), kappa)) % 360


def assert_posteriors_agree(model, idata, reference):
    """Compare means, in posterior sds, and the widths of intervals, up to Monte Carlo error."""
    actual, expected = (cm.summary(model, draws) for draws in (idata, reference))
    assert list(actual.index) == list(expected.index)
    assert actual["r_hat"].max() < 1.05
    assert (wrap_degrees(actual["mean"] - expected["mean"]).abs() / expected["sd"]).max() < 0.3
    log_width_ratio = np.log(
        wrap_degrees(actual.upper - actual.lower) / wrap_degrees(expected.upper - expected.lower)
    ).abs()
    assert log_width_ratio.median() < 0.06
    assert log_width_ratio.max() < 0.3


@pytest.fixture(scope="module")
def three_component_fit():
    """Three components, one at the branch cut, with group effects on the means and weights."""
    rng = np.random.default_rng(0)
    animal = np.repeat(np.arange(8), 45)
    treated = np.tile([0, 1], 180)
    label = (rng.normal(0, 0.6, (8, 3))[animal] + rng.gumbel(size=(360, 3))).argmax(axis=1)
    mu = 120 * label + np.where(label == 0, rng.normal(0, 10, 8)[animal], 0)
    data = pd.DataFrame({"y": sample_headings(rng, mu), "animal": animal, "treated": treated})
    formula = bmb.Formula("y ~ 1 + (1|animal)", "weight ~ treated + (1|animal)")
    model = cm.Model(formula, data, "vonmises_mixtureK", k=3, units="degrees")
    return model, model.fit(**FIT_OPTIONS)


@pytest.mark.parametrize("method", ["pymc", "nutpie", "numpyro"])
def test_pymc_backend_samplers_match_default(three_component_fit, method, tmp_path):
    model, reference = three_component_fit
    if method == "numpyro":
        pytest.importorskip("numpyro")
    # `quiet` is a PyMC-only option, so nutpie uses the PyMC backend.
    sampler_options = {"nuts": {"chain_method": "sequential"}} if method == "numpyro" else {}
    idata = model.fit(inference_method=method, quiet=True, **SHORT_FIT_OPTIONS, **sampler_options)
    assert "sampling_time" in {*idata["posterior"].attrs, *idata["sample_stats"].attrs}
    assert set(idata["posterior"].data_vars) == set(reference["posterior"].data_vars)
    assert not model.backend.model.potentials
    idata.to_netcdf(tmp_path / "fit.nc")
    assert_posteriors_agree(model, az.from_netcdf(tmp_path / "fit.nc"), reference)


@pytest.mark.parametrize("method", ["laplace", "vi"])
def test_approximations_match_default_sampler(three_component_fit, method):
    model, reference = three_component_fit
    idata = model.fit(inference_method=method, **FIT_OPTIONS)
    actual, expected = (cm.components(model, draws) for draws in (idata, reference))
    expected_width, actual_width = (
        wrap_degrees(table.upper - table.lower) for table in (expected, actual)
    )
    assert (wrap_degrees(actual["mean"] - expected["mean"]).abs() / expected_width).max() < 0.2
    assert (actual_width / expected_width).between(0.6, 1.5).all()
    assert idata["posterior"].attrs["inference_method"] == method
    assert idata["posterior"].sizes["draw"] == 1000


def test_exact_normal_trajectory_matches_leapfrog_in_fewer_steps():
    """Compare nutpie's ``exact_normal_trajectory`` with its leapfrog integrator."""
    rng = np.random.default_rng(0)
    animal = np.repeat(np.arange(150), 40)
    is_directed = rng.random(6000) < rng.beta(6, 2, 150)[animal]
    y = sample_headings(rng, rng.normal(0, 15, 150)[animal], np.where(is_directed, 8, 0))
    formula = bmb.Formula("y ~ (1|animal)", "weight ~ (1|animal)")
    model = cm.Model(formula, pd.DataFrame({"y": y, "animal": animal}), units="degrees")
    default, leapfrog = (
        model.fit(nuts=nuts, **FIT_OPTIONS) for nuts in ({}, {"exact_normal_trajectory": False})
    )
    assert_posteriors_agree(model, default, leapfrog)
    assert default.sample_stats.n_steps.mean() < 0.7 * leapfrog.sample_stats.n_steps.mean()


def test_map_returns_one_draw_without_intervals(three_component_fit):
    model, reference = three_component_fit
    mode = model.fit(inference_method="map", **FIT_OPTIONS)
    actual, expected = (cm.components(model, draws) for draws in (mode, reference))
    assert (
        wrap_degrees(actual["mean"] - expected["mean"]).abs()
        < wrap_degrees(expected.upper - expected.lower) / 4
    ).all()
    assert actual[["lower", "upper"]].isna().all(axis=None)
    assert cm.summary(model, mode)[["sd", "lower", "r_hat"]].isna().all(axis=None)
    labels = [cm.membership(model, draws).component for draws in (mode, reference)]
    assert (labels[0] == labels[1]).mean() > 0.99
    assert cm.check(model, mode).empty


def test_pymc_backend_wraps_priors():
    """The wrapped prior is symmetric about an effect of 180°, so it does not shift the mean."""
    offsets = np.array([-40, -15, 15, 40.0])
    data = pd.DataFrame({"y": np.r_[offsets, offsets + 180] % 360, "g": np.repeat(["a", "b"], 4)})
    priors = {"g": bmb.Prior("Normal", mu=0, sigma=60), "kappa": 4}
    model = cm.Model("y ~ g", data, "vonmises_mixtureK", priors, k=1, units="degrees")
    draws = model.fit(inference_method="pymc", **SHORT_FIT_OPTIONS)["posterior"]["g"].values
    # An unwrapped prior would shift the mean by about 20°.
    assert abs(wrap_degrees(draws - 180).mean()) < 5


@pytest.fixture(scope="module")
def two_component_data():
    rng = np.random.default_rng(1)
    animal = np.repeat(np.arange(6), 30)
    mu = np.where(rng.random(180) < 0.7, 0, 150)
    return pd.DataFrame({"y": sample_headings(rng, mu), "animal": animal})


@pytest.mark.parametrize("name", ["Intercept", "mu2_Intercept"])
def test_potential_matches_equivalent_prior(two_component_data, name):
    def compute_potential(x):
        return 3000 * pt.cos((x - 155) * np.pi / 180)

    model = cm.Model(
        "y ~ 1",
        two_component_data,
        "vonmises_mixture2",
        potentials=[(name, compute_potential)],
        units=360,
    )
    idata = model.fit(inference_method="pymc", **SHORT_FIT_OPTIONS)
    parameter = "mu1" if name == "Intercept" else "mu2"
    equivalent_priors = {parameter: {"Intercept": bmb.Prior("VonMises", mu=155, kappa=3000)}}
    equivalent_model = cm.Model(
        "y ~ 1", two_component_data, "vonmises_mixture2", equivalent_priors, units=360
    )
    assert_posteriors_agree(equivalent_model, idata, equivalent_model.fit(**FIT_OPTIONS))
    assert abs(cm.summary(model, idata).loc[name, "mean"] - 155) < 2


def test_pymc_backend_supports_other_priors(two_component_data):
    """Supported priors still set the initial point, and the non-centred form keeps ``mu``."""
    sd_prior = bmb.Prior("Gamma", mu=0.3, sigma=0.05)
    priors = {
        "mu1": {"Intercept": cm.direction_prior(150, 20)},
        "weight": {
            "Intercept": bmb.Prior("Normal", mu=0, sigma=0.01),
            "1|animal": bmb.Prior("Normal", mu=-2, sigma=sd_prior),
        },
        "kappa": {"1|animal": bmb.Prior("Laplace", mu=0, b=sd_prior)},
    }
    formula = bmb.Formula("y ~ 1", "weight ~ (1|animal)", "kappa ~ (1|animal)")
    model = cm.Model(formula, two_component_data, "vonmises_mixture2", priors, units="degrees")
    means = cm.summary(model, model.fit(inference_method="pymc", **SHORT_FIT_OPTIONS))["mean"]
    assert abs(means["Intercept"] - 150) < 8
    assert abs(wrap_degrees(means["mu2_Intercept"])) < 8
    assert means.filter(like="weight_1|animal[").mean() < -1.2
    with pytest.raises(ValueError, match="only PyMC"):
        model.fit(inference_method="laplace")


def test_laplace_raises_for_unidentified_mean(two_component_data):
    """A weight of 0 leaves the mean unidentified."""
    with pytest.raises(ValueError, match="no Laplace approximation"):
        cm.Model("y ~ 1", two_component_data, priors={"weight": 0}, units=360).fit(
            inference_method="laplace"
        )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"inference_method": "smc"}, "'smc' is not one of"),
        ({"inference_method": "vi", "n": 1000}, "takes no n="),
        ({"draws": 0}, "draws=0"),
        ({"chains": 1.5}, "chains=1.5"),
        ({"mode": 7}, "mode=7"),
    ],
)
def test_invalid_fit_option_raises(two_component_data, options, message):
    with pytest.raises(ValueError, match=message):
        cm.Model("y ~ 1", two_component_data, "vonmises_mixture2", units="degrees").fit(**options)


def test_starts_raises_for_approximate_methods(two_component_data):
    model = bmb.Model("y ~ 1", two_component_data, family=cm.vonmises_mixture2(units="degrees"))
    with pytest.raises(ValueError, match=r"call fit\(\) alone"):
        cm.starts(model, inference_method="laplace")


@pytest.mark.parametrize("method", ["nutpie", "numpyro"])
def test_pymc_backend_matches_default_on_rounded_counts_with_group_labels(method):
    if method == "numpyro":
        pytest.importorskip("numpyro")
    rng = np.random.default_rng(0)
    animal = np.repeat(np.arange(10), 12)
    y = (sample_headings(rng, np.where(animal < 3, 220, 40)) / 22.5).round() * 22.5
    data = pd.DataFrame({"y": y, "animal": animal}).value_counts().reset_index(name="n")
    family = cm.vonmises_mixture2(axial=True, per="animal", resolution=22.5, units="degrees")
    model = cm.Model("weighted(y, n) ~ 1", data, family)
    sampler_options = {"nuts": {"chain_method": "sequential"}} if method == "numpyro" else {}
    idata = model.fit(inference_method=method, quiet=True, **SHORT_FIT_OPTIONS, **sampler_options)
    assert_posteriors_agree(model, idata, model.fit(**FIT_OPTIONS))


def test_hmc_within_gibbs_mixes_with_many_similar_groups(monkeypatch):
    """Without bounds on the 2,000 effects, one would often be a full period from the rest."""
    rng = np.random.default_rng(0)
    row_index = np.arange(8000)
    data = pd.DataFrame({"animal": row_index // 4})
    data["y"] = rng.vonmises(1, 50, len(row_index))
    model = cm.Model("y ~ 1 + (1|animal)", data, "vonmises_uniform")
    ess_deficit_ratios = iter([2, 0])  # NUTS has too low an ESS; HMC-within-Gibbs does not
    monkeypatch.setattr(sampling, "_compute_ess_deficit_ratio", lambda *_: next(ess_deficit_ratios))
    idata = model.fit(draws=500, chains=2, random_seed=0, progressbar=False)
    assert idata["sample_stats"]["diverging"].mean() < 0.005
    assert idata["sample_stats"]["n_steps"].mean() < 33
    assert cm.summary(model, idata, groups=False).ess_bulk.min() > 100
