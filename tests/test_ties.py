"""Tied means, shared kappas and equal weights: relabelling, fitting and model comparison."""

from contextlib import nullcontext

import bambi as bmb
import numpy as np
import pandas as pd
import pytest
from oracles import (
    QUICK_FIT_OPTIONS,
    build_synthetic_posterior,
    compute_angular_difference,
    compute_kappa_prior,
)
from scipy import special, stats

import bambi_circmix as cm
from bambi_circmix.design.layout import CoefficientLayout


def sample_axial_angles(rng, size, mu, kappas=(8, 8), weight=0.5):
    is_second = rng.random(size) > weight
    return (
        np.degrees(
            rng.vonmises(np.radians(mu) + np.where(is_second, np.pi, 0), np.take(kappas, is_second))
        )
        % 360
    )


@pytest.mark.parametrize("k", [2, 3, 5])
def test_relabel_undoes_cyclic_permutation(k):
    data = pd.DataFrame({"y": np.linspace(0, 360, 60), "light": ["dark", "lit"] * 30})
    formula = bmb.Formula("y ~ 0 + light", "weight ~ light")
    model = cm.Model(formula, data, "vonmises_mixtureK", k=k, spacing="equal", units="degrees")
    kappas = {f"kappa{j + 1}_Intercept": 10 + 5 * j for j in range(k)}
    idata = build_synthetic_posterior(model, {"light": [20, 35], **kappas})
    expected = cm.components(model, idata)
    draws = idata["posterior"].to_dataset()

    permuted = draws.copy(deep=True)
    permuted["light"][1] += 360 / k
    for j in range(1, k + 1):
        permuted[f"kappa{j}_Intercept"][1] = draws[f"kappa{j % k + 1}_Intercept"][1]
        for term in ("Intercept", "light") if j < k else ():
            log_odds = (
                np.asarray(draws.get(f"weight{j + 1}_{term}", 0)) - draws[f"weight1_{term}"].values
            )
            permuted[f"weight{j}_{term}"][1] = log_odds[1]
    idata["posterior"] = permuted
    pd.testing.assert_frame_equal(cm.components(model, idata), expected)

    by_weight = cm.components(model, cm.relabel(model, idata, "weight"))
    means = by_weight.query("parameter == 'mu' and light == 'dark'")["mean"]
    assert compute_angular_difference(np.diff(means), 360 / k, 360) == pytest.approx(0, abs=1e-6)
    weights = by_weight.query("parameter == 'weight'").groupby("component")["mean"].mean()
    assert weights.idxmax() == "1"


@pytest.mark.parametrize("rotation", [0, 117, 299])
def test_axial_fit_recovers_parameters_at_any_rotation(rotation):
    y = (sample_axial_angles(np.random.default_rng(0), 600, 40, (20, 5), 0.7) + rotation) % 360
    model = cm.Model("y ~ 1", pd.DataFrame({"y": y}), "vonmises_mixture2", axial=True, units=360)
    table = cm.components(model, model.fit(**QUICK_FIT_OPTIONS | {"draws": 1000})).pivot(
        index="component", columns="parameter", values="mean"
    )
    assert table.mu["1"] < 180
    major = table.loc[table.weight.idxmax()]
    assert abs(compute_angular_difference(major.mu, 40 + rotation, 360)) < 2
    assert (major.kappa, major.weight) == pytest.approx((20, 0.7), rel=0.15)


@pytest.mark.parametrize("right_side", ["light", "0 + light"])
def test_symmetric_axial_contrast_wraps_at_half_period(right_side):
    rng = np.random.default_rng(1)
    lit = np.arange(800) % 2
    data = pd.DataFrame(
        {"y": sample_axial_angles(rng, 800, 175 + 10 * lit), "light": np.take(["a", "b"], lit)}
    )
    family = cm.vonmises_mixture2(axial=True, shared_kappa=True, equal_weights=True, units=360)
    model = cm.Model(f"y ~ {right_side}", data, family)
    idata = model.fit(random_seed=0, progressbar=False)
    contrast = cm.contrast(model, idata, "light").query("parameter == 'mu'")
    assert contrast["mean"].tolist() == pytest.approx([10, 10], abs=4)
    assert cm.check(model, idata).empty


@pytest.mark.parametrize(
    ("weight", "rotation", "mode_count"), [(0.5, 30, 2), (0.8, 30, 1), (0.8, 170, 1)]
)
def test_axial_fit_reports_both_rotations_when_symmetric(weight, rotation, mode_count):
    """The angles are quantiles, so that sampling noise does not distinguish the components."""
    quantile_levels = [np.linspace(0, 1, round(100 * w) + 2)[1:-1] for w in (weight, 1 - weight)]
    y = np.degrees(
        np.r_[
            stats.vonmises.ppf(quantile_levels[0], 8),
            stats.vonmises.ppf(quantile_levels[1], 8) + np.pi,
        ]
    )
    data = pd.DataFrame({"y": np.r_[y, y + rotation] % 360, "lit": np.repeat([0, 1], 100)})
    model = cm.Model("y ~ lit", data, "vonmises_mixture2", axial=True, units="degrees")
    with (
        pytest.warns(cm.MixtureWarning, match="ends exchanged") if mode_count > 1 else nullcontext()
    ):
        actual = model.fit(random_seed=0, progressbar=False)["modes"]["lit"]
    assert compute_angular_difference(
        actual.values, [rotation, rotation - 180][:mode_count], 360
    ) == pytest.approx(0, abs=1)


def test_direction_prior_selects_first_axial_component():
    data = pd.DataFrame({"y": sample_axial_angles(np.random.default_rng(2), 200, 170)})
    family = cm.vonmises_mixture2(axial=True, shared_kappa=True, equal_weights=True, units=360)
    model = cm.Model("y ~ 1", data, family, {"Intercept": cm.direction_prior(340, within=40)})
    assert cm.summary(model, model.fit(**QUICK_FIT_OPTIONS))["mean"]["Intercept"] == pytest.approx(
        350, abs=4
    )


@pytest.mark.parametrize(("kappas", "competing_mode_count"), [((10, 10), 1), ((10, 60), 0)])
@pytest.mark.filterwarnings("ignore::bambi_circmix.MixtureWarning")
def test_fixed_kappa_matching_both_components_gives_competing_mode(kappas, competing_mode_count):
    data = pd.DataFrame({"y": sample_axial_angles(np.random.default_rng(2), 300, 170, kappas)})
    model = cm.Model("y ~ 1", data, "vonmises_mixture2", {"kappa1": 10}, units=360)
    assert (
        cm.check(model, model.fit(**QUICK_FIT_OPTIONS)).check == "modes"
    ).sum() == competing_mode_count


def test_axial_data_on_half_circle_are_flagged():
    data = pd.DataFrame({"y": sample_axial_angles(np.random.default_rng(2), 50, 170) % 180})
    model = cm.Model("y ~ 1", data, "vonmises_mixture2", axial=True, units="degrees")
    assert (
        "units=180"
        in cm.check(model, build_synthetic_posterior(model)).query("check == 'units'").advice.item()
    )


@pytest.mark.parametrize("seed", range(3))
def test_zero_spacing_recovers_both_kappas(seed):
    y = np.random.default_rng(0).vonmises(1, np.tile([3, 60], 400))
    model = cm.Model("y ~ 1", pd.DataFrame({"y": y}), "vonmises_mixture2", spacing=0)
    table = cm.components(model, model.fit(random_seed=seed, progressbar=False))
    assert table.query("parameter == 'kappa'")["mean"].tolist() == pytest.approx([3, 60], rel=0.3)


@pytest.mark.parametrize(
    ("spacing", "known_label", "symmetry_order"),
    [(90, None, 4), (-90, "uniform", 4), (90, "2", 1), (180, None, 1), (0, None, 1)],
)
def test_mean_period_shrinks_only_under_equal_spacing(spacing, known_label, symmetry_order):
    data = pd.DataFrame({"y": [10, -170, 100], "known": [known_label, None, None]})
    options = {"spacing": spacing, "shared_kappa": True, "equal_weights": True, "labels": "known"}
    model = cm.Model("y ~ 1", data, cm.vonmises_mixtureK(4, uniform=True, units=360, **options))
    circle = CoefficientLayout(model).mean_circle
    assert (circle.start, circle.period) == (-180, 360 / symmetry_order)


def test_spacing_rounded_to_four_decimals_equals_axial():
    assert cm.vonmises_mixture2(spacing=3.1416).mixture == cm.vonmises_mixture2(axial=True).mixture


def test_compare_families_on_turtles_matches_grid_evidence(real_data):
    turtles = real_data("turtles_fisherB3.csv")
    comparison = cm.compare_families(
        "direction_deg ~ 1", turtles, units="degrees", random_seed=1, progressbar=False
    )
    assert set(comparison.table.index[:2]) == {"M4A", "M4B"}
    assert comparison.table.index[-1] == "M1"
    assert comparison.table.parameters.sort_index().tolist() == [0, 2, 2, 3, 2, 3, 3, 4, 4, 5]

    # The evidence of three tied models, by summing over a grid of their priors' quantiles.
    y = np.radians(turtles.direction_deg.to_numpy())
    weight_grid = (np.arange(60) + 0.5) / 60
    grid = np.geomspace(1e-3, 1e6, 10_000)
    kappa = np.interp((np.arange(300) + 0.5) / 300, compute_kappa_prior(grid, "cdf"), grid)
    kappa = kappa[:, None, None]
    cosine = np.cos(y - 2 * np.pi * np.arange(120)[:, None] / 120)
    first_density, opposite_density = (
        np.exp(kappa * (sign * cosine - 1)) / special.i0e(kappa) / 360 for sign in (1, -1)
    )

    def compute_log_evidence(second_density, weights):
        log_likelihoods = [
            np.log(w * first_density + (1 - w) * second_density + 1e-300).sum(axis=-1)
            for w in weights
        ]
        return special.logsumexp(log_likelihoods) - np.log(np.size(log_likelihoods))

    expected = (
        compute_log_evidence(1 / 360, [0.5]),
        compute_log_evidence(opposite_density, [0.5]),
        compute_log_evidence(opposite_density, weight_grid),
    )
    assert comparison.table.log_evidence[["M2B", "M3A", "M4A"]].tolist() == pytest.approx(
        expected, abs=0.05
    )


def test_compare_families_accepts_predictors_and_group_effects():
    rng = np.random.default_rng(3)
    row_index = np.arange(480)
    data = pd.DataFrame(
        {"animal": row_index // 40, "lit": row_index % 2, "x": rng.normal(size=480)}
    )
    data["y"] = sample_axial_angles(
        rng, 480, 60 + 30 * data.lit + rng.normal(0, 8, 12)[data.animal], weight=0.75
    )
    data.loc[:4, "x"] = np.nan
    formula = bmb.Formula("y ~ lit + (1|animal)", "weight ~ x")
    comparison = cm.compare_families(formula, data, units=360, dropna=True, **QUICK_FIT_OPTIONS)
    assert comparison.table.index[0] in ("M4A", "M4B")
    assert {len(model.data) for model, _ in comparison.fits.values()} == {475}
    assert [term.key for term in CoefficientLayout(comparison.fits["M3A"][0]).terms] == [
        "Intercept",
        "lit",
        "1|animal",
        "Intercept",
    ]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: cm.vonmises_mixture2(axial=True, spacing=1), "one or the other"),
        (lambda: cm.vonmises_mixture2(spacing=180), "'spacing' has 1 values beyond"),
        (lambda: cm.vonmises_mixtureK(4, spacing=[1, 2]), "list of 3"),
        (lambda: cm.vonmises_mixtureK(3, equal_weights=True, reference=1), "no reference="),
        (lambda: cm.vonmises_uniform(shared_kappa=True), "requires family=.vonmises_mixture2"),
        (lambda: cm.vonmises_uniform(shape="cauchy"), "wrapped_cauchy"),
        (lambda: cm.vonmises_uniform(resolution=22.5), "in radians"),
        (lambda: cm.vonmises_uniform(per=["animal", "day"]), "one column"),
        (lambda: cm.vonmises_uniform(non_targets=["a", "a"]), "different columns"),
        (lambda: cm.Model("y ~ 1", None, cm.vonmises_uniform(), per="id"), "Give per= to cm.von"),
        (
            lambda: cm.compare_families(
                "y ~ 1", None, {"a": cm.vonmises_uniform(), "b": cm.vonmises_uniform(labels="z")}
            ),
            "one labels=",
        ),
        (lambda: cm.compare_families("y ~ 1", None, [cm.vonmises_uniform()]), "a name"),
    ],
)
def test_invalid_family_option_raises_with_cause(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
