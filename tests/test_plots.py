"""Contents of the figures, read from their Matplotlib artists."""

import bambi as bmb
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import bambi_circmix as cm

# Matplotlib cannot parse these as mathematics, and so would fail to draw them.
SITE = "site"
LEVELS = [r"$\nope$", "$5_ to _$9"]


@pytest.fixture(autouse=True)
def _agg_backend():
    plt.switch_backend("agg")
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def fit():
    rng = np.random.default_rng(0)
    row_index = np.arange(400)
    data = pd.DataFrame(
        {"x": row_index % 10, SITE: np.repeat(LEVELS, 200), "$a^^b$": row_index // 40}
    )
    is_directed = rng.random(400) < np.repeat([0.9, 0.6], 200)
    heading = np.degrees(rng.vonmises(np.radians(333 + 6 * data.x), 12))
    data["y"] = np.where(is_directed, heading, rng.uniform(0, 360, 400)) % 360
    model = cm.Model(bmb.Formula("y ~ x", f"weight ~ {SITE}"), data, units="degrees")
    return model, model.fit(random_seed=0, cores=1, progressbar=False)


def get_line_data(ax, label):
    return next(line for line in ax.lines if line.get_label() == label).get_data()


def compute_area(collection, is_polar):
    x, y = collection.get_paths()[0].vertices.T
    return abs(np.trapezoid(y**2 if is_polar else y, x))


@pytest.mark.parametrize("view", ["compass", "linear"])
def test_plot_fit_areas_equal_one_and_component_weights(fit, view):
    figure = cm.plot_fit(*fit, by=SITE, view=view)
    is_polar = view != "linear"
    figure.canvas.draw()
    table = cm.components(*fit).query("component == 'uniform'")
    unit_scale = 180 / np.pi if is_polar else 1
    exponent = 2 if is_polar else 1
    for ax, level, uniform_weight in zip(figure.axes, table[SITE], table["mean"], strict=True):
        assert ax.get_title().replace(r"\$", "$") == f"{SITE} = {level}"
        assert compute_area(ax.collections[0], is_polar) * unit_scale == pytest.approx(1)
        for label, expected in {"fit": 1, "uniform": uniform_weight}.items():
            x, y = get_line_data(ax, label)
            assert np.trapezoid(y**exponent, x) * unit_scale == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(
    ("view", "peak_direction", "right_angle_direction", "label"),
    [
        ("compass", (0, 1), (1, 0), "E"),
        (None, (0, 1), (1, 0), "90°"),
        ("math", (1, 0), (0, 1), "90°"),
    ],
)
def test_plot_fit_view_sets_orientation(fit, view, peak_direction, right_angle_direction, label):
    (ax,) = cm.plot_fit(*fit, view=view).axes
    x, y = get_line_data(ax, "fit")
    center, *endpoints = ax.transData.transform([(0, 0), (x[y.argmax()], 0.1), (np.pi / 2, 0.1)])
    for endpoint, expected in zip(endpoints, (peak_direction, right_angle_direction), strict=True):
        assert (endpoint - center) / np.linalg.norm(endpoint - center) == pytest.approx(
            expected, abs=0.15
        )
    assert ax.get_xticklabels()[1].get_text() == label


def test_plot_fit_bins_rounded_angles_evenly(fit):
    data = pd.DataFrame({"y": np.arange(0, 360, 5.0), "x": 0, SITE: LEVELS[0]})
    (ax,) = cm.plot_fit(*fit, data=data, view="linear").axes
    heights = ax.collections[0].get_paths()[0].vertices[:, 1]
    assert heights[heights > 0] == pytest.approx(1 / 360)


def test_plot_components_is_continuous_across_branch_cut(fit):
    figure = cm.plot_components(*fit, "x", parameter="mu")
    figure.canvas.draw()
    (ax,) = figure.axes
    mean = ax.lines[0].get_ydata()
    assert 0 < np.diff(mean).min() <= np.diff(mean).max() < 2
    assert mean[[0, -1]] % 360 == pytest.approx([333, 27], abs=6)
    assert np.ptp(ax.collections[0].get_paths()[0].vertices[:, 1]) < 75
    assert {"340°", "0°", "20°"} <= {label.get_text() for label in ax.get_yticklabels()}


def test_plot_components_weights_match_table(fit):
    figure = cm.plot_components(*fit, SITE)
    figure.canvas.draw()
    table = cm.components(*fit).query("component == 'directed' and parameter == 'weight'")
    assert figure.axes[2].lines[0].get_ydata() == pytest.approx(table["mean"].to_numpy())


def test_plot_membership_bars_are_sorted_and_labeled(fit):
    figure = cm.plot_membership(*fit, by="$a^^b$")
    figure.canvas.draw()
    probabilities = cm.membership(*fit, by="$a^^b$").p_directed.sort_values(ascending=False)
    (ax,) = figure.axes
    assert [bar.get_height() for bar in ax.containers[0]] == pytest.approx(probabilities.tolist())
    assert [int(label.get_text()) for label in ax.get_xticklabels()] == probabilities.index.tolist()


def test_plot_prior_matches_user_direction_prior(fit):
    priors = {"Intercept": cm.direction_prior(355, within=20)}
    model = cm.Model("y ~ 1", fit[0].data, priors=priors, units="degrees")
    proportions, edges, _ = cm.plot_prior(model, random_seed=0).axes[0].patches[0].get_data()
    assert proportions[(edges[:-1] >= 330) | (edges[:-1] < 20)].sum() > 0.95


@pytest.mark.parametrize(
    ("plot", "options"),
    [
        (cm.plot_fit, {}),
        (cm.plot_components, {"x": "x", "parameter": "sd"}),
        (cm.plot_membership, {}),
        (cm.plot_predictive_check, {"by": "$a^^b$"}),
        (cm.plot_residuals, {}),
    ],
)
def test_plots_draw_only_on_given_axes(fit, plot, options):
    figure, (other_ax, ax) = plt.subplots(1, 2)
    assert plot(*fit, ax=ax, **options) is figure
    figure.canvas.draw()
    assert ax.has_data()
    assert not other_ax.has_data()
    assert plt.get_fignums() == [figure.number]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": SITE}, "holds one panel"),
        ({"view": "polar"}, "must be one of"),
        ({"view": "compass"}, "polar=True"),
        ({"bins": 0}, "bins=0"),
        ({"by": "sight"}, "no column 'sight'"),
    ],
)
def test_plot_fit_invalid_option_raises(fit, options, message):
    with pytest.raises(ValueError, match=message):
        cm.plot_fit(*fit, ax=plt.subplots()[1], **options)


def test_map_estimate_is_plotted_and_summarized_without_intervals(fit):
    model = fit[0]
    idata = model.fit(inference_method="map", random_seed=0)
    (ax,) = cm.plot_fit(model, idata, view="linear").axes
    assert ax.get_ylim()[1] > get_line_data(ax, "fit")[1].max()
    (ax,) = cm.plot_components(model, idata, "x", parameter="mu").axes
    assert ax.lines[0].get_ydata()[[0, -1]] % 360 == pytest.approx([333, 27], abs=6)
    assert cm.summary(model, idata)["sd"].isna().all()
    assert cm.contrast(model, idata, SITE)[["lower", "p_positive"]].isna().all(axis=None)
    assert not cm.predictive_check(model, idata, random_seed=0).flagged.any()


def test_plot_fit_with_too_many_panels_raises(fit):
    with pytest.raises(ValueError, match="400 panels"):
        cm.plot_fit(*fit, by="y")
