"""Raise errors for columns whose values contradict the way in which the model reads them."""

import numpy as np

from bambi_circmix import _bambi
from bambi_circmix._utils.typing import FloatArray
from bambi_circmix.angles import validate_no_missing_code
from bambi_circmix.circle import TWO_PI, Circle
from bambi_circmix.design.builder import build_design
from bambi_circmix.design.columns import get_offset_columns
from bambi_circmix.design.latent_covariates import read_non_targets
from bambi_circmix.design.layout import CoefficientLayout

_USUAL_PERIODS = 12, 24, 360
_RADIAN_TOLERANCE = 0.02  # for multiples of 2π that were rounded up


def validate_model(layout: CoefficientLayout) -> None:
    """Raise ValueError for input that would give a wrong fit without any other sign."""
    if layout.mixture.structure:
        build_design(layout).latent.validate()
    _validate_missing_codes(layout)
    _validate_trigonometric_terms(layout)


def _validate_missing_codes(layout: CoefficientLayout) -> None:
    """Raise ValueError if a column of angles holds a code for missing values."""
    mixture = layout.mixture
    response = _bambi.get_response_columns(layout.model.response_term)[0]
    columns = {
        name: read_non_targets(layout.model.data, name, mixture)
        for name in mixture.non_target_columns
    }
    if response is not None:
        columns[response] = layout.observations.angles
    for name in get_offset_columns(layout.model):
        columns[name] = layout.model.data[name].to_numpy(float)
    for name, angles in columns.items():
        validate_no_missing_code(angles[~np.isnan(angles)], name, mixture.circle)


def _validate_trigonometric_terms(layout: CoefficientLayout) -> None:
    """Raise ValueError if a term takes the sine or cosine of a column that is not in radians."""
    data = layout.model.data
    for parameter in layout.model.conditional_parameters.values():
        for key, term in parameter.terms.items():
            for function, name in _bambi.list_trigonometric_arguments(term):
                if name not in data:
                    continue
                values = data[name].to_numpy(float)
                if not _may_be_radians(values):
                    period = _guess_period(values, layout.mixture.circle)
                    raise ValueError(
                        f"'{key}' takes '{name}' to be in radians, but it reaches "
                        f"{np.nanmax(np.abs(values)):.5g}. If its period is {period:g}, write "
                        f"{function}(2 * np.pi * {name} / {period:g}). If it is in radians, "
                        f"write {function}(1.0 * {name})."
                    )


def _may_be_radians(values: FloatArray) -> bool:
    """Tell whether ``values`` span at most two periods, or one if all are integers."""
    values = values[~np.isnan(values)]
    period_count = 1 if (values % 1 == 0).all() else 2
    return bool(np.abs(values).max() <= period_count * TWO_PI + _RADIAN_TOLERANCE)


def _guess_period(values: FloatArray, circle: Circle) -> float:
    """Return the smallest of the usual periods and the response's that holds ``values``."""
    max_value = np.nanmax(np.abs(values))
    periods = sorted([*_USUAL_PERIODS, circle.period])
    if 361 < max_value <= 366:  # days of the year
        return 365
    return next((period for period in periods if max_value <= period), 360)
