"""Convert columns of clock times, dates and compass points to angles."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bambi_circmix._utils.typing import FloatArray
from bambi_circmix.circle import Circle, convert_to_numbers, format_sample_values

_COMPASS_POINTS = "N NNE NE ENE E ESE SE SSE S SSW SW WSW W WNW NW NNW".split()  # noqa: SIM905
_COMPASS_DEGREES = {name: 22.5 * index for index, name in enumerate(_COMPASS_POINTS)}
_DATE = r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}"
_CLOCK = (
    rf"^(?:{_DATE}[ T]+|0 DAYS )?(?P<hour>\d{{1,2}}):(?P<minute>[0-5]\d)"
    r"(?::(?P<second>[0-5]\d(?:\.\d+)?))? ?(?:(?P<meridiem>[AP])\.?M\.?)?"
    r"(?:Z|[-+]\d\d:?\d\d)?$"
)
_MISSING_CODES = [-1, -7, -8, -9, -9.9, -9.99, -77, -88, -99, -99.9, -99.99]


def convert_to_angles(column: pd.Series, name: str, circle: Circle) -> pd.Series:
    """Convert numbers, clock times, dates or compass points to floats; missing values stay.

    Raises
    ------
    ValueError
        If a value is none of those, or does not suit the units of ``circle``.
    """
    if column.dtype.kind in "iuf":
        return column.astype(float)
    value_index, values = pd.factorize(column)
    text = pd.Series(values).astype(object).map(str).astype(str).str.strip().str.upper()
    compass_text = text.str.replace(r"(?<=[NSEW])(ORTH|OUTH|AST|EST)|[- ]", "", regex=True)
    clock = text.str.extract(_CLOCK)
    has_date = text.str.match(_DATE + r"(?:[ T]|$)")
    if has_date.any() and circle.is_year:
        angles = _convert_dates(text, name) * circle.period
    elif clock["hour"].notna().any() or has_date.any():
        angles = _convert_clock_times(text, clock, has_date, name, circle)
    elif compass_text.isin(_COMPASS_POINTS).any():
        angles = _convert_compass_points(text, compass_text, name, circle)
    else:
        return convert_to_numbers(column, name)
    # A missing value has the index −1, which selects the appended NaN.
    return pd.Series(np.append(angles, np.nan)[value_index], column.index, name=column.name)


def read_angles(values: ArrayLike, name: str, circle: Circle) -> FloatArray:
    """Return a complete column as validated angles in the units of ``circle``."""
    return circle.validate_angles(convert_to_angles(pd.Series(values), name, circle), name)


def validate_no_missing_code(angles: FloatArray, name: str, circle: Circle) -> None:
    """Raise ValueError if the only negative ``angles`` are usual codes for a missing value."""
    negative = angles[angles < 0]
    if not 0 < len(negative) < len(angles) or not np.isin(negative.round(4), _MISSING_CODES).all():
        return
    # Signed angles end at half a period, and have values near 0 where they have −1.
    is_unsigned = angles.max() > 0.505 * circle.period
    neighbor_count = np.count_nonzero((angles >= 0) & (angles <= -negative.max()))
    is_isolated = len(negative) > 2 + 3 * neighbor_count / (1 - negative.max())
    if is_unsigned or is_isolated:
        raise ValueError(
            f"'{name}' is {format_sample_values(negative)} in {len(negative)} rows, and otherwise "
            f"lies from 0 to {angles.max():.5g}. If that is a code for missing, replace it with "
            "NaN and pass dropna=True. If it is an angle, wrap the column with "
            f"% {circle.period:.7g}."
        )


def _convert_dates(text: pd.Series, name: str) -> FloatArray:
    """Return each date as a fraction of its year, in local time."""
    local_text = text.str.replace(r"(?<=:\d\d)(\.\d+)?(Z|[-+]\d\d:?\d\d)$", "", regex=True)
    dates = pd.to_datetime(local_text, format="ISO8601", errors="coerce")
    if dates.isna().any():
        raise ValueError(
            f"'{name}' holds {format_sample_values(text[dates.isna()])}, which is not a date in "
            "the order year-month-day. Convert it with pd.to_datetime(..., format=...)."
        )
    days = dates.dt.day_of_year - 1 + (dates - dates.dt.normalize()) / pd.Timedelta(days=1)
    return (days / (365 + dates.dt.is_leap_year)).to_numpy()


def _convert_clock_times(
    text: pd.Series, clock: pd.DataFrame, has_date: pd.Series, name: str, circle: Circle
) -> FloatArray:
    """Return hours of the day, in local time.

    ``clock`` holds the groups of `_CLOCK` in ``text``, and ``has_date`` marks values with a date.
    """
    if circle.period != 24:
        raise ValueError(
            f"'{name}' holds times or dates ({format_sample_values(text, 2)}), but the model is "
            f"in {circle.units}. Pass units='hours' for the time of day, or units=365 for dates."
        )
    hour = clock["hour"].astype(float)
    minute = clock["minute"].astype(float)
    second = clock["second"].astype(float)
    is_12_hour = clock["meridiem"].notna()
    is_invalid = hour.isna() | (is_12_hour & (hour > 12))
    if is_invalid.any():
        raise ValueError(
            f"'{name}' holds {format_sample_values(text[is_invalid])}, which is not a time of "
            "day such as 06:30. Correct it, or make it missing and pass dropna=True."
        )
    hour = hour.mask(is_12_hour, hour % 12)
    hour = hour.mask(clock["meridiem"] == "P", hour + 12)
    hours = (hour + minute / 60 + second.fillna(0) / 3600).to_numpy()
    if has_date.all() and len(text) > 1 and not hours.any():
        raise ValueError(f"'{name}' holds dates without a time of day. For dates, pass units=365.")
    return hours


def _convert_compass_points(
    text: pd.Series, compass_text: pd.Series, name: str, circle: Circle
) -> FloatArray:
    """Return the angles clockwise from north; ``compass_text`` is ``text`` abbreviated."""
    degrees = compass_text.map(_COMPASS_DEGREES)
    if degrees.isna().any():
        raise ValueError(
            f"'{name}' mixes compass points with {format_sample_values(text[degrees.isna()])}. "
            "Use one notation, and make values without a direction missing, with dropna=True."
        )
    if circle.period == 180:
        return degrees.to_numpy() % 180
    if circle.units not in ("degrees", "radians"):
        raise ValueError(
            f"'{name}' holds compass points, but the model is in {circle.units}. "
            "Pass units='degrees'."
        )
    return degrees.to_numpy() * (circle.period / 360)
