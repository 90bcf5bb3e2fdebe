"""Default rows of tables, ``bmb.interpret`` results, and diagnostic findings."""

import bambi as bmb
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from oracles import (
    build_synthetic_posterior,
    compute_angular_difference,
    fit_model,
    sample_headings,
    select_rows,
)

import bambi_circmix as cm

pytestmark = pytest.mark.filterwarnings("ignore::bambi_circmix.MixtureWarning")
TWO_COMPONENTS = {"family": "vonmises_mixture2"}
FAMILIES = [{}, TWO_COMPONENTS, {"family": "vonmises_mixtureK", "k": 1}]


def get_findings(formulas, data, **options):
    """Return the text of the serious findings, by check."""
    serious = cm.check(*fit_model(formulas, data, **options)).query("serious")
    return (serious.finding + " " + serious.advice).groupby(serious.check).agg(" ".join).to_dict()


def build_fit(formula, data, coefficients):
    model = cm.Model(formula, pd.DataFrame(data).assign(y=10.0), units="degrees")
    return model, build_synthetic_posterior(model, coefficients)


class TestDefaultRows:
    @pytest.mark.parametrize("values", [[0, 1], [-0.5, 0.5], [0, 2, 5, 10]])
    def test_numeric_predictor_with_few_values_has_row_for_each(self, values):
        fit = build_fit("y ~ x", {"x": np.resize(values, 40)}, {"Intercept": 100, "x": 20})
        actual = select_rows(cm.components(*fit), "mu")
        assert actual["x"].tolist() == values
        np.testing.assert_allclose(actual["mean"], 100 + 20 * np.array(values), atol=0.5)
        assert len(select_rows(cm.contrast(*fit, "x", levels=values[:2]), "mu")) == 1

    def test_covariate_takes_observed_value(self):
        hours = np.random.default_rng(0).uniform(20, 28, 100) % 24
        assert cm.components(*build_fit("y ~ hour", {"hour": hours}, {}))["hour"].isin(hours).all()

    def test_covariate_stays_within_each_level_range(self):
        temperature = np.r_[np.linspace(-5, 3, 20), np.linspace(18, 30, 20)]
        data = {"t": temperature, "season": np.repeat(["winter", "summer"], 20)}
        fit = build_fit("y ~ season + t", data, {"season": 30, "t": 2})
        actual = select_rows(cm.components(*fit), "mu").set_index("season")["t"]
        assert actual.to_dict() == {"summer": 18, "winter": 3}
        change = select_rows(cm.contrast(*fit, "season"), "mu")["mean"].item()
        assert change == pytest.approx(30, abs=0.1)

    @pytest.mark.parametrize("direction", [0, 90, 180, 360])
    @pytest.mark.parametrize("offset", [0, -180])
    def test_fixed_mean_equals_its_bounds(self, direction, offset):
        data = pd.DataFrame({"y": np.array([3.0, 100, 250]) + offset})
        model = cm.Model("y ~ 1", data, priors={"mu": direction}, units="degrees")
        table = cm.components(model, build_synthetic_posterior(model, draws=1000))
        actual = table.iloc[0][["mean", "lower", "upper"]].to_numpy(float)
        assert np.ptp(actual) == 0
        assert compute_angular_difference(actual[0], direction, 360) == pytest.approx(0, abs=1e-9)


class TestInterpret:
    @pytest.fixture
    def fit(self):
        data = {"t": np.resize(list("abc"), 60), "year": np.linspace(2000, 2020, 60)}
        model, idata = build_fit("y ~ t + year", data, {"t": [160, -170], "year": 1})
        # Each draw has mean 0 in 2010; the intercepts are wrapped by different multiples of 360.
        idata["posterior"]["Intercept"] = (-2010 * idata["posterior"]["year"]) % 360
        idata["observed_data"] = xr.Dataset({"y": model.data.y.rename_axis("__obs__")})
        return model, idata

    def test_comparison_is_signed_angular_difference(self, fit):
        actual = bmb.interpret.comparisons(*fit, {"t": ["b", "c"]}, average_by="all").summary
        assert actual.estimate.item() == pytest.approx(30, abs=0.5)

    def test_slope_is_invariant_to_intercept_wrapping(self, fit):
        actual = bmb.interpret.slopes(*fit, "year", "t").summary
        assert actual.estimate.to_numpy() == pytest.approx(1, abs=0.05)

    def test_predictions_lie_in_range(self, fit):
        actual = bmb.interpret.predictions(*fit, {"t": ["b", "c"], "year": [2010.0]}).summary
        assert actual.estimate.tolist() == pytest.approx([160, 190], abs=0.5)
        conditional = {"t": ["b", "c"], "year": [2010.0]}
        average = bmb.interpret.predictions(*fit, conditional, average_by="all").summary
        assert average.estimate.item() == pytest.approx(175, abs=0.5)

    def test_levels_spanning_circle_raise(self, fit):
        with pytest.raises(ValueError, match=r"cm\.contrast\(model, idata, 't'\)"):
            bmb.interpret.comparisons(*fit, "t", "year")
        with pytest.raises(ValueError, match="no average on a line"):
            bmb.interpret.predictions(*fit, average_by="all")


class TestComponents:
    @pytest.mark.parametrize("row_count", [10, 18])
    def test_two_small_clusters_are_rarely_flagged(self, row_count):
        means = np.where(np.arange(row_count) < 0.35 * row_count, 100, 240)
        samples = (
            sample_headings(np.random.default_rng(s), row_count, means, 9, period=360)
            for s in range(8)
        )
        assert sum(bool(get_findings("y ~ 1", {"y": y}, **TWO_COMPONENTS)) for y in samples) <= 1

    @pytest.mark.parametrize(("k", "weight"), [(1, 0), (2, 0.3)])
    def test_near_uniform_component_is_flagged_without_uniform(self, k, weight):
        y = sample_headings(np.random.default_rng(1), 500, 40, 15, weight, 360)
        assert "identification" in get_findings("y ~ 1", {"y": y}, family="vonmises_mixtureK", k=k)

    def test_redundant_component_is_flagged_within_level(self):
        rng = np.random.default_rng(2)
        is_winter = np.arange(600) % 2 == 1
        means = np.where(is_winter | (rng.random(600) < 0.5), 270, 90)
        data = {"y": sample_headings(rng, 600, means, 8, period=360)}
        data["season"] = np.where(is_winter, "winter", "summer")
        findings = get_findings(
            ["y ~ season", "kappa ~ season", "weight ~ season"], data, **TWO_COMPONENTS
        )
        text = findings.get("duplicate", "") + findings.get("empty", "")
        assert "Where season = winter" in text
        assert "summer" not in text

    def test_near_uniform_level_is_flagged(self):
        is_dark = np.arange(300) % 2
        y = sample_headings(np.random.default_rng(3), 300, 40, 8, 0.9 * (1 - is_dark), 360)
        findings = get_findings(["y ~ dark", "weight ~ dark"], {"y": y, "dark": is_dark})
        assert "Where dark = 1" in findings["identification"]

    def test_exchanged_components_are_flagged(self):
        """The weights swap while the means are constant; the formula can only fit a rotation."""
        rng = np.random.default_rng(4)
        treated = np.arange(600) % 2
        means = np.where(rng.random(600) < np.where(treated, 0.2, 0.8), 60, 200)
        data = {"y": sample_headings(rng, 600, means, 12, period=360), "treated": treated}
        assert (
            "Where treated = 1" in get_findings("y ~ treated", data, **TWO_COMPONENTS)["exchanged"]
        )

    def test_kappa_above_limit_is_flagged(self):
        y = np.random.default_rng(5).normal(100, 1e-4, 60)
        assert "1e+08" in get_findings("y ~ 1", {"y": y})["kappa_limit"]


class TestRecording:
    @pytest.mark.parametrize("options", FAMILIES)
    @pytest.mark.parametrize("step", [1e-9, 1, 22.5])
    def test_sentinel_value_is_flagged_as_spike(self, options, step):
        rng = np.random.default_rng(6)
        y = np.round(sample_headings(rng, 600, 200, 3, 0.8, 360) / step) * step
        y[:70] = 0
        assert "value 0" in get_findings("y ~ 1", {"y": y}, **options)["spike"]

    def test_heaped_angles_are_not_flagged_as_spike(self):
        rng = np.random.default_rng(7)
        y = sample_headings(rng, 1500, 200, 10, 0.8, 360)
        y = np.where(rng.random(1500) < 0.6, y.round(-1), y.round())
        assert "spike" not in get_findings("y ~ 1", {"y": y})

    @pytest.mark.parametrize("options", FAMILIES)
    @pytest.mark.parametrize(
        ("units", "period", "start"),
        [("degrees", 180, 0), ("degrees", 180, -90), ("radians", np.pi, 0), ("hours", 1, 0)],
    )
    def test_shorter_period_is_flagged(self, options, units, period, start):
        y = start + sample_headings(np.random.default_rng(8), 400, 0.4 * period, 3, 0.6, period)
        findings = get_findings("y ~ 1", {"y": y}, units=units, **options)
        assert f"units={period:.6g}" in findings["units"]

    @pytest.mark.parametrize("kappa", [4, 5, 6])
    def test_peak_within_half_circle_is_not_flagged_as_axial(self, kappa):
        for seed in range(4):
            y = np.degrees(np.random.default_rng(seed).vonmises(0, kappa, 200))
            assert "units" not in get_findings("y ~ 0", {"y": y})

    @pytest.mark.parametrize("spread", [25, 180])
    @pytest.mark.parametrize("sign", [0, 1, -1])
    def test_errors_passed_as_non_targets_are_flagged(self, spread, sign):
        rng = np.random.default_rng(9)
        non_targets = rng.uniform(-spread, spread, (900, 2))
        if spread < 180:
            non_targets += np.array([60, -60])
        component = rng.choice(3, 900, p=[0.6, 0.25, 0.15])
        y = sample_headings(
            rng, 900, np.where(component == 1, non_targets[:, 0], 0), 12, component < 2, 360
        )
        columns = sign * (y[:, None] - non_targets) if sign else non_targets
        data = pd.DataFrame(columns % 360, columns=["a", "b"]).assign(y=y)
        assert ("non_targets" in get_findings("y ~ 0", data, non_targets=["a", "b"])) == bool(sign)


class TestAdvice:
    def test_shape_advice_omits_present_uniform(self):
        rng = np.random.default_rng(10)
        data = {"y": sample_headings(rng, 600, np.resize([0, 0, 130], 600), 20, 0.9, 360)}
        for options, mentions_uniform in (({}, False), (FAMILIES[2], True)):
            advice = cm.predictive_check(*fit_model("y ~ 1", data, **options)).advice[0]
            assert "another component" in advice
            assert ("uniform" in advice) == mentions_uniform

    @pytest.mark.parametrize("has_term", [False, True])
    def test_group_advice_omits_present_term(self, has_term):
        rng = np.random.default_rng(11)
        animal = np.arange(400) // 40
        data = {"y": sample_headings(rng, 400, 8 * animal, 20, 0.9, 360), "animal": animal}
        priors = {"1|animal": bmb.Prior("Normal", mu=0, sigma=bmb.Prior("HalfNormal", sigma=0.05))}
        fit = (
            fit_model("y ~ (1|animal)", data, priors=priors)
            if has_term
            else fit_model("y ~ 1", data)
        )
        table = cm.predictive_check(*fit, by="animal").set_index(["level", "statistic"])
        assert table.flagged["group", "mu"]
        assert ("Add a group term" in table.advice["group", "mu"]) != has_term
