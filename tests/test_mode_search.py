"""The search finds steep slopes and many components."""

import numpy as np
import pytest
from oracles import compute_angular_difference, sample_headings, select_rows
from pandas import DataFrame

import bambi_circmix as cm

pytestmark = pytest.mark.filterwarnings("ignore::bambi_circmix.MixtureWarning")


def find_mode(formula, data, **options):
    model = cm.Model(formula, DataFrame(data), units="degrees", **options)
    return model, model.fit(inference_method="map", random_seed=0)


def get_slopes(fit, name="x"):
    return cm.summary(*fit, groups=False)["mean"].filter(regex=rf"^(mu\d+_)?{name}$").to_numpy()


@pytest.mark.parametrize("period_count", [2.7, -6, 10])
@pytest.mark.parametrize(
    ("offsets", "weight", "options"),
    [
        ([0], 0.5, {}),
        ([0], 0.8, {"shape": "wrapped_cauchy"}),
        ([0, 180], 1, {"family": "vonmises_mixture2"}),
        ([0, 180], 1, {"family": "vonmises_mixture2", "axial": True}),
        ([0, 120, 240], 1, {"family": "vonmises_mixtureK", "k": 3}),
    ],
)
def test_steep_slope_is_found(period_count, offsets, weight, options):
    rng = np.random.default_rng(4)
    x = rng.uniform(1990, 2020, 300)
    slope = 12 * period_count
    y = sample_headings(rng, 300, slope * x + np.resize(offsets, 300), 20, weight, 360)
    np.testing.assert_allclose(
        get_slopes(find_mode("y ~ x", {"y": y, "x": x}, **options)), slope, atol=1
    )


def test_components_with_different_steep_slopes_are_found():
    rng = np.random.default_rng(5)
    x = rng.uniform(0, 10, 400)
    y = sample_headings(rng, 400, np.where(rng.random(400) < 0.7, 180, -290) * x, 15, period=360)
    fit = find_mode("y ~ x", {"y": y, "x": x}, family="vonmises_mixture2")
    np.testing.assert_allclose(np.sort(get_slopes(fit)), [-290, 180], atol=2)


def test_two_steep_covariates_are_found():
    rng = np.random.default_rng(6)
    x, z = rng.uniform(0, 10, (2, 300))
    data = {"y": sample_headings(rng, 300, 150 * x - 220 * z, 10, 0.8, 360), "x": x, "z": z}
    fit = find_mode("y ~ x + z", data)
    np.testing.assert_allclose([*get_slopes(fit), *get_slopes(fit, "z")], [150, -220], atol=2)


def test_steep_slope_within_each_level_is_found():
    rng = np.random.default_rng(7)
    x = rng.uniform(0, 10, 450)
    level = np.arange(450) % 3
    y = sample_headings(rng, 450, np.take([200, -130, 20], level) * x + 100 * level, 10, 0.8, 360)
    fit = find_mode("y ~ site / x", {"y": y, "x": x, "site": np.take(list("abc"), level)})
    np.testing.assert_allclose(get_slopes(fit, r"site:x\[.\]"), [200, -130, 20], atol=3)


def test_steep_slope_is_found_with_group_means_spread_over_circle():
    rng = np.random.default_rng(8)
    x = rng.uniform(0, 10, 600)
    animal = np.arange(600) // 20
    y = sample_headings(rng, 600, 200 * x + 12 * animal, 10, 0.85, 360)
    fit = find_mode("y ~ x + (1|animal)", {"y": y, "x": x, "animal": animal})
    np.testing.assert_allclose(get_slopes(fit), 200, atol=2)


@pytest.mark.parametrize("slope", [10, -70])
def test_smallest_alias_of_slope_is_selected(slope):
    x = np.arange(200) % 4
    y = sample_headings(np.random.default_rng(9), 200, slope * x, 10, 0.8, 360)
    np.testing.assert_allclose(get_slopes(find_mode("y ~ x", {"y": y, "x": x})), slope, atol=4)


@pytest.mark.parametrize(
    ("k", "arc", "uniform"), [(9, 360, False), (14, 150, False), (16, 360, True), (20, 360, False)]
)
def test_many_components_are_found(k, arc, uniform):
    rng = np.random.default_rng(k)
    means = 31 + (np.arange(k) + rng.uniform(-0.1, 0.1, k)) * arc / k
    row_means = np.repeat(means, rng.integers(25, 100, k))
    weight = 0.9 if uniform else 1.0
    y = sample_headings(rng, len(row_means), row_means, np.degrees(7 * k / arc) ** 2, weight, 360)
    fit = find_mode("y ~ 1", {"y": y}, family="vonmises_mixtureK", k=k, uniform=uniform)
    actual = select_rows(cm.components(*fit), "mu")["mean"].to_numpy()
    distances = np.abs(compute_angular_difference(actual[:, None], means, 360))
    assert distances.min(axis=0).max() < 0.12 * arc / k
