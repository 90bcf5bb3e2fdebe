"""Bambi's and ArviZ's APIs, applied to a fit whose mean direction lies on the branch cut."""

import arviz as az
import bambi as bmb
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit

import bambi_circmix as cm

FIT_OPTIONS = {"random_seed": 0, "progressbar": False}
FORMULA = bmb.Formula("y ~ light + x + (1|animal)", "weight ~ light")
NEW_DATA = pd.DataFrame({"light": ["a", "b"], "x": 0.0, "animal": 0})


def wrap_degrees(angles):
    return (angles + 180) % 360 - 180


def compute_circular_mean(degrees, axis=None):
    return stats.circmean(degrees, high=180, low=-180, axis=axis)


@pytest.fixture(autouse=True)
def headless_figures():
    plt.switch_backend("agg")
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def data():
    """Return data with mean 0° at level a and −20° at level b, and a slope of 8° per unit of x."""
    rng = np.random.default_rng(0)
    animal = np.repeat(np.arange(8), 40)
    is_level_b = np.tile([0, 1], 160)
    x = rng.normal(size=320)
    mu = -20 * is_level_b + 8 * x + np.linspace(-15, 15, 8)[animal]
    kappa = np.where(rng.random(320) < 0.85, 25, 0)
    y = np.degrees(rng.vonmises(np.radians(mu), kappa)) % 360
    return pd.DataFrame({"y": y, "light": np.where(is_level_b, "b", "a"), "x": x, "animal": animal})


@pytest.fixture(scope="module")
def fitted(data):
    model = cm.Model(FORMULA, data, units="degrees")
    idata = model.fit(**FIT_OPTIONS)
    wrapped = idata["posterior"]["Intercept"] % 360
    assert 0.1 < (wrapped < 180).mean() < 0.9  # the draws straddle the branch cut
    return model, idata


def get_draws(idata, name):
    return idata["posterior"][name].values


class TestPredict:
    def test_predicted_means_are_unwrapped_around_their_mean(self, fitted):
        model, idata = fitted
        actual = model.predict(idata, data=NEW_DATA, include_group_specific=False, inplace=False)
        expected = get_draws(idata, "Intercept")[..., None] + get_draws(idata, "light") * [0, 1]
        assert np.abs(wrap_degrees(get_draws(actual, "mu") - expected)).max() < 1e-9
        assert get_draws(actual, "mu").mean(axis=(0, 1)) == pytest.approx(
            expected.mean(axis=(0, 1)) % 360
        )
        assert "mu" not in idata["posterior"]

    def test_known_group_uses_fitted_effect(self, fitted):
        model, idata = fitted
        actual = get_draws(model.predict(idata, data=NEW_DATA, inplace=False), "mu")[..., 0]
        expected = get_draws(idata, "Intercept") + get_draws(idata, "1|animal")[..., 0]
        assert np.abs(wrap_degrees(actual - expected)).max() < 1e-9

    def test_new_groups_get_independent_population_draws(self, fitted):
        model, idata = fitted
        rows = pd.DataFrame({"light": "a", "x": 0.0, "animal": [98, 99, 98]})
        actual = get_draws(model.predict(idata, data=rows, inplace=False, random_seed=0), "mu")
        effects = wrap_degrees(actual - get_draws(idata, "Intercept")[..., None])
        standardized_effects = (effects / get_draws(idata, "1|animal_sigma")[..., None]).reshape(
            -1, 3
        )
        assert standardized_effects.std(axis=0) == pytest.approx(1, abs=0.06)
        assert np.corrcoef(standardized_effects.T)[0, 1:] == pytest.approx([0, 1], abs=0.06)

    def test_predicted_responses_lie_in_data_range(self, fitted):
        model, idata = fitted
        actual = model.predict(idata, "response", NEW_DATA, False, False, random_seed=0)
        y = actual["posterior_predictive"]["y"].values.reshape(-1, 2)
        assert 0 <= y.min() < 1 < 359 < y.max() < 360
        assert compute_circular_mean(y, axis=0) == pytest.approx([0, -20], abs=4)


class TestInterpret:
    def test_predictions_are_continuous_across_branch_cut(self, fitted):
        conditional = {"x": [-2.0, 0.0, 2.0], "light": ["a"], "animal": [4]}
        actual = bmb.interpret.predictions(*fitted, conditional).summary
        estimate, lower, upper = actual.filter(regex="estimate|lower|upper").to_numpy().T
        assert wrap_degrees(estimate) == pytest.approx([-14, 2, 18], abs=5)
        assert np.diff(estimate) == pytest.approx(2 * get_draws(fitted[1], "x").mean())
        assert ((lower < estimate) & (estimate < upper) & (upper - lower < 15)).all()

    def test_predictions_average_across_branch_cut(self, fitted):
        actual = bmb.interpret.predictions(*fitted, average_by="light").summary
        assert wrap_degrees(actual.estimate).tolist() == pytest.approx([0, -20], abs=4)

    def test_comparisons_match_coefficient(self, fitted):
        actual = bmb.interpret.comparisons(*fitted, "light", {"x": [-2.0, 1.0, 4.0]}).summary
        assert actual.estimate.to_numpy() == pytest.approx(get_draws(fitted[1], "light").mean())
        assert actual.estimate[0] == pytest.approx(-20, abs=4)

    def test_cell_means_are_compared_across_branch_cut(self, data):
        model = cm.Model("y ~ 0 + light", data.assign(y=(data.y + 10) % 360), units="degrees")
        idata = model.fit(**FIT_OPTIONS)
        assert get_draws(idata, "light").mean(axis=(0, 1)) == pytest.approx([10, 350], abs=4)
        actual = bmb.interpret.comparisons(model, idata, "light").summary
        assert actual.estimate.to_numpy() == pytest.approx(-20, abs=5)
        actual = bmb.interpret.predictions(model, idata, average_by="all").summary
        assert wrap_degrees(actual.estimate[0]) == pytest.approx(0, abs=4)

    def test_slopes_match_coefficient(self, fitted):
        actual = bmb.interpret.slopes(*fitted, "x", "light").summary
        assert actual.estimate.to_numpy() == pytest.approx(get_draws(fitted[1], "x").mean())

    def test_comparisons_support_weight_ratio(self, fitted):
        actual = bmb.interpret.comparisons(
            *fitted, "light", "x", target="weight", comparison="ratio"
        )
        log_odds = get_draws(fitted[1], "weight_Intercept")
        expected = expit(log_odds + get_draws(fitted[1], "weight_light")[..., 0]) / expit(log_odds)
        assert actual.summary.estimate.to_numpy() == pytest.approx(expected.mean())

    @pytest.mark.filterwarnings("ignore::bambi.PlottingFutureWarning", "ignore:The copy keyword")
    @pytest.mark.parametrize(
        ("name", "arguments"),
        [("predictions", ["x"]), ("comparisons", ["light", "x"]), ("slopes", ["x", "light"])],
    )
    def test_plots_are_continuous_across_branch_cut(self, fitted, name, arguments):
        figure = plt.figure()
        getattr(bmb.interpret, f"plot_{name}")(*fitted, *arguments).on(figure).plot()
        assert 0 < np.ptp(figure.axes[0].get_ylim()) < 90

    def test_interpret_rejects_operations_undefined_for_angles(self, fitted):
        with pytest.raises(ValueError, match=r"cm\.density"):
            bmb.interpret.predictions(*fitted, "light", target="y")
        with pytest.raises(ValueError, match=r"cm\.contrast"):
            bmb.interpret.comparisons(*fitted, "light", "x", comparison="ratio")
        with pytest.raises(ValueError, match=r"cm\.contrast"):
            bmb.interpret.slopes(*fitted, "x", "light", slope="eyex")


class TestArviZ:
    def test_summary_matches_circular_summary(self, fitted):
        actual = az.summary(fitted[1], round_to="none")
        expected = cm.summary(*fitted)
        expected = expected.loc[actual.index]
        assert wrap_degrees(actual["mean"] - expected["mean"]).abs().max() < 1e-9
        assert actual["sd"].to_numpy() == pytest.approx(expected["sd"].to_numpy(), rel=1e-3)
        assert actual.loc["Intercept", "sd"] < 8
        assert actual["r_hat"].max() < 1.02

    def test_trace_plot_is_continuous_across_branch_cut(self, fitted):
        az.plot_trace(fitted[1], var_names=["Intercept"], backend="matplotlib")
        assert 0 < np.ptp(plt.gcf().axes[0].get_ylim()) < 90

    def test_log_likelihood_matches_scipy(self, fitted, data):
        actual = fitted[0].compute_log_likelihood(fitted[1], inplace=False)
        assert "mu" not in actual["posterior"]
        fitted[0].predict(actual)
        mu, kappa, weight = (get_draws(actual, name)[0, :20] for name in ("mu", "kappa", "weight"))
        von_mises_density = stats.vonmises.pdf(np.radians(data.y.values - mu), kappa) * np.pi / 180
        expected = np.log(weight * von_mises_density + (1 - weight) / 360)
        assert actual["log_likelihood"]["y"].values[0, :20] == pytest.approx(expected)

    def test_loo_and_compare_are_rotation_invariant(self, fitted, data):
        options = {"idata_kwargs": {"log_likelihood": True}, **FIT_OPTIONS}
        fits = {
            "original": fitted[0].compute_log_likelihood(fitted[1], inplace=False),
            "rotated": cm.Model(FORMULA, data.assign(y=(data.y + 180) % 360), units=360).fit(
                **options
            ),
            "intercept_only": cm.Model("y ~ 1", data, units="degrees").fit(**options),
        }
        # ArviZ warns because one model's responses are rotated.
        with pytest.warns(UserWarning, match="same observed data"):
            table = az.compare(fits, round_to="none")
        assert table.elpd["original"] == pytest.approx(table.elpd["rotated"], abs=1)
        assert table.elpd["original"] == pytest.approx(az.loo(fits["original"]).elpd)
        assert table.elpd["intercept_only"] < table.elpd["original"] - 50


class TestPriors:
    @pytest.fixture
    def model(self, data):
        model = cm.Model("y ~ (1|animal)", data, units="degrees")
        narrow_prior = bmb.Prior("Normal", mu=0, sigma=bmb.Prior("HalfNormal", sigma=1))
        model.set_priors(
            {"Intercept": cm.direction_prior(358, within=10), "1|animal": narrow_prior}
        )
        model.set_priors({"kappa": 50, "weight": bmb.Prior("Beta", alpha=90, beta=10)})
        return model

    def test_prior_predictive_follows_user_priors(self, model):
        prior = model.prior_predictive(400, random_seed=0)
        y = prior["prior_predictive"]["y"].values
        assert 0 <= y.min() < 1 < 359 < y.max() < 360
        assert compute_circular_mean(y) == pytest.approx(-2, abs=1)
        assert np.mean(np.abs(wrap_degrees(y)) > 90) == pytest.approx(0.05, abs=0.005)
        assert prior["prior"]["Intercept"].std() == pytest.approx(10 / 1.96, rel=0.15)

    def test_plot_priors_is_continuous_across_branch_cut(self, model):
        model.plot_priors(400, ["Intercept"], random_seed=0)
        low, high = plt.gcf().axes[0].get_xlim()
        assert 320 < low < 358 < high < 400

    def test_set_priors_changes_next_fit(self, data):
        model = cm.Model("y ~ 1", data, units="degrees")
        assert cm.summary(model, model.fit(**FIT_OPTIONS)).loc["Intercept", "mean"] < 355
        model.set_priors({"Intercept": cm.direction_prior(3, within=0.2)})
        assert cm.summary(model, model.fit(**FIT_OPTIONS)).loc[
            "Intercept", "mean"
        ] == pytest.approx(3, abs=0.3)

    def test_set_priors_leaves_model_unchanged_on_error(self, data):
        model = cm.Model(FORMULA, data, units="degrees")
        original_description = str(model)
        with pytest.raises(ValueError, match="does not fit"):
            model.set_priors(
                {
                    "light": bmb.Prior("Normal", mu=5, sigma=1),
                    "x": bmb.Prior("Normal", mu=[1, 2, 3]),
                }
            )
        assert str(model) == original_description

    def test_graph_names_likelihood_and_terms(self, data):
        source = cm.Model(FORMULA, data, units="degrees").graph().source
        assert all(name in source for name in ("VonMisesMixture", "1|animal_sigma", "weight_light"))


class TestAliases:
    def test_set_alias_changes_only_names(self, fitted, data):
        model = cm.Model(FORMULA, data, units="degrees")
        model.set_alias({"y": "heading", "x": "wind", "kappa": "k", "weight": {"light": "lit"}})
        model.set_alias({"mu": {"1|animal": "deviation", "sigma": "sd"}})
        model.set_priors({})
        idata = model.fit(**FIT_OPTIONS)
        actual = cm.summary(model, idata)
        expected = cm.summary(*fitted)
        assert {"wind", "lit[b]", "deviation[3]", "deviation_sd"} < set(actual.index)
        assert actual.to_numpy() == pytest.approx(expected.to_numpy())
        model.predict(idata, "response")
        assert "k" in idata["posterior"]
        assert "heading" in idata["posterior_predictive"]

    @pytest.mark.filterwarnings("ignore:The chains have not converged")
    def test_set_alias_applies_to_pymc_backend(self, data):
        model = cm.Model(
            "y ~ 1", data, priors={"weight": bmb.Prior("Beta", alpha=2, beta=2)}, units=360
        )
        model.set_alias({"Intercept": "home", "kappa": "k", "weight": "w"})
        idata = model.fit(300, 200, chains=1, quiet=True, **FIT_OPTIONS)
        assert set(idata["posterior"].data_vars) == {"home", "kappa_Intercept", "w"}
        assert cm.summary(model, idata).loc["home", "mean"] == pytest.approx(350, abs=4)

    def test_set_alias_rejects_unknown_parameter(self, data):
        with pytest.raises(ValueError, match="'kapa' is not one of"):
            cm.Model(FORMULA, data, units="degrees").set_alias({"kapa": {"Intercept": "k"}})


def test_unsupported_methods_name_alternatives(fitted):
    model, idata = fitted
    with pytest.raises(NotImplementedError, match=r"cm\.compare_k"):
        model.r2_score(idata)
    with pytest.raises(NotImplementedError, match=r"cm\.prior_table"):
        model.compute_log_prior(idata)
