"""Clock times, dates and compass points convert to angles, or raise an error with the cause."""

import bambi as bmb
import numpy as np
import pandas as pd
import pytest
from oracles import build_design_data, build_synthetic_posterior, sample_headings

import bambi_circmix as cm

HOURS = [0.0, 6.5, 12.25, 23.75]
DELTAS = pd.Series(pd.to_timedelta(HOURS, unit="h"))
TIMESTAMPS = pd.Timestamp("2021-07-04") + DELTAS + pd.to_timedelta([0, 1, 2, 3], unit="D")


def read_response(column, **options):
    return cm.Model("y ~ 1", pd.DataFrame({"y": column}), **options).data["y"].tolist()


@pytest.mark.parametrize(
    "column",
    [
        ["0:00", "6:30", " 12:15", "23:45"],
        ["00:00:00", "06:30", "12:15:00.0", "23:45:00"],
        ["12:00 AM", "6:30 am", "12:15 p.m.", "11:45PM"],
        ["4/7/2021 0:00", "5/7/2021 6:30", "13/7/2021 12:15", "14/7/2021 23:45"],
        pd.Categorical(["0:00", "6:30", "12:15", "23:45"]),
        DELTAS,
        TIMESTAMPS,
        TIMESTAMPS.dt.time,
        TIMESTAMPS.dt.tz_localize("Asia/Tokyo"),
        TIMESTAMPS.dt.strftime("%Y-%m-%dT%H:%M:%S+02:00"),
        TIMESTAMPS.astype("timestamp[us][pyarrow]"),
    ],
)
def test_clock_times_are_hours_of_day(column):
    assert read_response(column, units="hours") == pytest.approx(HOURS)


@pytest.mark.parametrize("convert", [list, pd.to_datetime, lambda x: pd.to_datetime(x).date])
def test_dates_are_fractions_of_calendar_year(convert):
    dates = convert(["2021-01-01", "2021-07-02", "2020-07-02", "2020-12-31"])
    expected = 365 * np.array([0, 182 / 365, 183 / 366, 365 / 366])
    assert read_response(dates, units=365) == pytest.approx(expected)


def test_day_366_is_accepted_and_day_367_is_not():
    assert read_response([1, 200, 366], units=365)[-1] == 366
    with pytest.raises(ValueError, match="367"):
        read_response([1, 200, 367], units=365)


@pytest.mark.parametrize(("units", "scale"), [("degrees", 1), ("radians", np.pi / 180)])
def test_compass_points_are_clockwise_from_north(units, scale):
    points = ["N", "nne", " Se", "south-west", "West", "North northwest", None]
    actual = read_response(points, units=units, dropna=True)
    assert actual == pytest.approx(scale * np.array([0, 22.5, 135, 225, 270, 337.5]))


@pytest.mark.parametrize(
    ("column", "units", "message"),
    [
        (["6:30", "noon"], "hours", "'NOON'.*not a time of day"),
        (["6:30", "6:75"], "hours", "'6:75'"),
        (["6:30", "25:00"], "hours", "beyond"),
        (["6:30", "7:15"], "radians", "units='hours'"),
        (TIMESTAMPS.dt.normalize(), "hours", "units=365"),
        (["01/02/2021", "03/04/2021"], 365, "year-month-day"),
        (["N", "calm"], "degrees", "'CALM'"),
        (["N", "SW"], "hours", "units='degrees'"),
    ],
)
def test_ambiguous_text_raises_with_cause(column, units, message):
    with pytest.raises(ValueError, match=message):
        read_response(column, units=units)


def test_offsets_and_new_rows_accept_clock_times():
    text = pd.DataFrame({"y": ["7:00", "8:30", "6:15"], "sunrise": ["6:00", "6:30", "5:45"]})
    numbers = pd.DataFrame({"y": [7, 8.5, 6.25], "sunrise": [6, 6.5, 5.75]})
    model = cm.Model("y ~ offset(sunrise)", text, units="hours")
    idata = build_synthetic_posterior(model)
    for data in (None, text):
        pd.testing.assert_frame_equal(
            cm.membership(model, idata, data=data), cm.membership(model, idata, data=numbers)
        )


@pytest.mark.parametrize("code", [-1, -9, -99])
@pytest.mark.parametrize(("mean", "kappa", "weight"), [(300, 5, 0.7), (60, 30, 1)])
def test_missing_value_code_raises(code, mean, kappa, weight):
    y = sample_headings(np.random.default_rng(0), 200, mean, kappa, weight, 360).round()
    y[::20] = code
    with pytest.raises(ValueError, match=f"'y' is {code} in 10 rows.*NaN"):
        read_response(y, units="degrees")
    with pytest.raises(ValueError, match=f"'y' is {code} in 10 rows"):
        bmb.Model("y ~ 1", pd.DataFrame({"y": y}), cm.vonmises_uniform(units="degrees")).build()


def test_signed_angles_with_minimum_minus_one_are_accepted():
    y = np.repeat([-1, 0, 1, 2, 3, 4, 5], [2, 4, 9, 14, 9, 4, 2])
    assert min(read_response(y, units="degrees")) == -1


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("np.sin(degrees)", r"np\.sin\(2 \* np\.pi \* degrees / 360\)"),
        ("light:np.cos(2 * degrees)", r"np\.cos\(2 \* np\.pi \* degrees / 360\)"),
        ("np.cos(hour)", r"hour / 24\)"),
        ("(np.sin(month - 1)|animal)", r"month / 12\)"),
    ],
)
def test_trigonometric_term_in_non_radian_units_raises(term, message):
    data = build_design_data().assign(degrees=lambda rows: np.degrees(rows.target))
    data = data.assign(hour=data.degrees / 15, month=1 + data.index % 12)
    with pytest.raises(ValueError, match=message):
        cm.Model(bmb.Formula("y ~ 1", f"kappa ~ {term}"), data)
    accepted = "np.sin(target) + np.cos(np.radians(degrees)) + np.sin(2 * np.pi * hour / 24)"
    cm.Model(f"y ~ {accepted} + np.sin(1.0 * month)", data)


def test_double_bar_equals_single_bar():
    single, double = (
        cm.Model(
            bmb.Formula(f"y ~ (x {bar} animal)", f"kappa ~ (0 + x{bar}site)"), build_design_data()
        )
        for bar in ("|", "||")
    )
    idata = build_synthetic_posterior(single)
    pd.testing.assert_frame_equal(cm.summary(double, idata), cm.summary(single, idata))


def test_non_pandas_table_raises_with_conversion_hint():
    import pyarrow

    with pytest.raises(TypeError, match=r"pyarrow\.Table.*\.to_pandas\(\)"):
        cm.Model("y ~ 1", pyarrow.table({"y": [1.0, 2.0]}))
