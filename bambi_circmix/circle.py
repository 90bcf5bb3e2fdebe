"""Angles in the user's units: reading, wrapping and averaging them."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from numbers import Real
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bambi_circmix._utils.array_math import reduce_to_period
from bambi_circmix._utils.typing import FloatArray

type Units = str | float

TWO_PI = 2 * math.pi
PERIODS = {"radians": TWO_PI, "degrees": 360.0, "hours": 24.0}


@dataclass(frozen=True)
class Circle:
    """The range ``[start, start + period)`` in which directions are reported."""

    period: float = TWO_PI
    start: float = 0.0

    @classmethod
    def from_units(cls, units: Units) -> Self:
        """Return the circle of a unit's name or of a period."""
        if isinstance(units, str) and units in PERIODS:
            return cls(PERIODS[units])
        if isinstance(units, Real) and not isinstance(units, bool) and 0 < units < math.inf:
            return cls(float(units))
        raise ValueError(
            f"units={units!r} is not understood. Use 'radians', 'degrees', 'hours', or the "
            "period as a positive number (180 for axes, 365 for days)."
        )

    @property
    def units(self) -> str:
        """The units, in words."""
        names = {period: name for name, period in PERIODS.items()}
        return names.get(self.period, f"period {self.period:g}")

    @property
    def is_year(self) -> bool:
        """Whether the units are days of the year."""
        return 365 <= self.period <= 366

    @property
    def radians_per_unit(self) -> float:
        """Radians per unit."""
        return TWO_PI / self.period

    @property
    def signed(self) -> Self:
        """The same circle centered on 0: the range of signed angular differences."""
        return replace(self, start=-self.period / 2)

    def infer_range(self, angles: FloatArray) -> Self:
        """Return the circle in the range of ``angles``: signed if any of them is negative."""
        if (angles < 0).any():
            return self.signed
        return replace(self, start=0.0)

    def wrap(self, angles: ArrayLike) -> FloatArray:
        """Shift ``angles`` by whole periods into the range."""
        offset = (np.asarray(angles) - self.start) % self.period
        # Rounding error must not carry an angle across the branch cut.
        return np.where(offset > self.period * (1 - 1e-13), 0.0, offset) + self.start

    def compute_mean(
        self, angles: FloatArray, axis: int | tuple[int, ...] = 0, weights: FloatArray | None = None
    ) -> FloatArray:
        """Return the circular mean of ``angles`` over ``axis``, in the range."""
        radians = angles * self.radians_per_unit
        multiplier = 1.0 if weights is None else weights
        sin_sum = (multiplier * np.sin(radians)).sum(axis)
        cos_sum = (multiplier * np.cos(radians)).sum(axis)
        return self.wrap(np.arctan2(sin_sum, cos_sum) / self.radians_per_unit)

    def unwrap_around_mean(self, draws: FloatArray, axis: int | tuple[int, ...] = 0) -> FloatArray:
        """Shift ``draws`` by whole periods to lie around their `compute_mean` over ``axis``."""
        center = np.expand_dims(self.compute_mean(draws, axis), axis)
        return reduce_to_period(np, draws, self.period, center)

    def validate_angles(self, values: ArrayLike, name: str) -> FloatArray:
        """Return the column ``name`` as floats; raise ValueError unless all are within ±period."""
        angles = convert_to_numbers(pd.Series(values), name).to_numpy()
        nonfinite = angles[~np.isfinite(angles)]
        if nonfinite.size:
            raise ValueError(
                f"'{name}' is not finite in {nonfinite.size} rows "
                f"({format_sample_values(nonfinite)}). Correct or remove them."
            )
        # 2π is typed as 6.2832 or 6.3, but 361 is no rounding of 360.
        limit = min(math.ceil(self.period * 10) / 10, self.period * 1.005) * (1 + 1e-6)
        if self.is_year:
            limit = np.nextafter(367, 0)  # the last day of a leap year is day 366
        out_of_range = angles[np.abs(angles) > limit]
        if out_of_range.size:
            raise ValueError(
                f"'{name}' has {out_of_range.size} values beyond ±{self.period:.5g}, one period in "
                f"{self.units}: {format_sample_values(out_of_range)}. Either units= is wrong (it "
                "takes 'radians', 'degrees', 'hours' or a period), or they are a code for missing "
                "such as 999 (replace it with NaN and pass dropna=True), or they need wrapping "
                "first."
            )
        return angles


def convert_to_numbers(column: pd.Series, name: str) -> pd.Series:
    """Convert ``column`` to floats, keeping missing values; raise ValueError for other text."""
    if column.dtype.kind in "iuf":
        return column.astype(float)
    text = column.astype(object).map(str, na_action="ignore")
    numbers = pd.to_numeric(text.replace("−", "-", regex=True), errors="coerce")
    invalid = text[numbers.isna() & column.notna()]
    if len(invalid):
        raise ValueError(
            f"'{name}' must be numeric, but holds {format_sample_values(invalid)}. Remove unit "
            "signs and words; read decimal commas with pd.read_csv(..., decimal=',') and codes for "
            "missing with na_values=."
        )
    return numbers.astype(float)


def format_sample_values(values: Iterable[object], max_count: int = 5) -> str:
    """List up to ``max_count`` distinct ``values`` for an error message."""
    distinct = pd.Series(values).drop_duplicates().tolist()
    items = [f"{v:g}" if isinstance(v, float) else repr(v) for v in distinct[:max_count]]
    if len(distinct) > max_count:
        items.append("…")
    return ", ".join(items)
