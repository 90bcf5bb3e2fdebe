"""Choose the branch of each row's direction for ``bmb.interpret``, which works on a line."""

import numpy as np
import pandas as pd

from bambi_circmix import _bambi
from bambi_circmix._utils.indices import factorize_columns
from bambi_circmix._utils.typing import FloatArray, IntArray
from bambi_circmix.circle import Circle
from bambi_circmix.design.columns import get_predictor_columns
from bambi_circmix.design.layout import CoefficientLayout


def choose_branches(
    layout: CoefficientLayout,
    request: _bambi.InterpretRequest,
    data: pd.DataFrame,
    directions: FloatArray,
    first_predictor: FloatArray,
) -> FloatArray:
    """Shift directions by whole periods, so that their differences and averages are right.

    Parameters
    ----------
    layout : CoefficientLayout
        That of the fit.
    request : InterpretRequest
        The arguments of the ``bmb.interpret`` call.
    data : pandas.DataFrame
        The rows that ``bmb.interpret`` predicts.
    directions : array
        The (row, draw) of its target, with each row unwrapped around its circular mean.
    first_predictor : array
        The (row) of linear predictors in the first draw, which are continuous in the covariates.

    Raises
    ------
    ValueError
        If no choice of branches gives the right result.
    """
    circle = layout.mean_circle
    if request.operation in ("ratio", "lift", "eyex", "eydx"):
        raise ValueError(
            f"{request.operation!r} divides by a direction, whose zero is arbitrary. Use 'diff' or "
            "'dydx', or cm.contrast."
        )
    if request.focal_values is not None:
        return _align_differences(circle, request, data, directions)
    if request.average_by is not None:
        names = [] if request.average_by == "all" else list(np.atleast_1d(request.average_by))
        group_index = factorize_columns([data[name] for name in names], len(data))
        return _align_averages(circle, group_index, directions)
    return _align_curves(layout, data, directions, first_predictor)


def _align_curves(
    layout: CoefficientLayout,
    data: pd.DataFrame,
    directions: FloatArray,
    first_predictor: FloatArray,
) -> FloatArray:
    """Make each curve along the covariates continuous, with its average in the data's range.

    The arguments are those of `choose_branches`.
    """
    circle = layout.mean_circle
    predictors = get_predictor_columns(layout.model)
    group_columns = [name for columns in predictors.grouping.values() for name in columns]
    names = predictors.categorical + group_columns
    curve_index = factorize_columns([data[name] for name in names], len(data))
    curves = directions + (first_predictor - directions[:, 0])[:, None]
    means = np.bincount(curve_index, curves.mean(axis=1)) / np.bincount(curve_index)
    return curves + (circle.wrap(means) - means)[curve_index, None]


def _align_differences(
    circle: Circle, request: _bambi.InterpretRequest, data: pd.DataFrame, directions: FloatArray
) -> FloatArray:
    """Shift the (row, draw) of each focal value to within half a period of the first value's."""
    focal_values = request.focal_values
    assert focal_values is not None
    focal_column = data[focal_values.name]
    # (focal value, condition)
    row_indices = np.array([np.flatnonzero(focal_column == value) for value in focal_values])
    reference = directions[row_indices[0]]
    differences = circle.signed.unwrap_around_mean(directions[row_indices] - reference, axis=2)
    means = differences.mean(axis=2)
    max_range = np.ptp(means, axis=0).max()
    if request.average_by is not None:
        max_range = max(max_range, np.ptp(means, axis=1).max())
    if max_range > circle.period / 2:
        raise ValueError(
            f"The directions at these values of '{focal_values.name}' span more than half the "
            "circle, so bmb.interpret would measure some differences along the longer arc. "
            f"Use cm.contrast(model, idata, '{focal_values.name}')."
        )
    aligned = directions.copy()
    aligned[row_indices] = reference + differences
    return aligned


def _align_averages(circle: Circle, group_index: IntArray, directions: FloatArray) -> FloatArray:
    """Unwrap the (row, draw) of each group around its mean, which lies in the data's range."""
    means = directions.mean(axis=1)
    shifts = np.zeros(len(means))
    for group in range(group_index.max() + 1):
        is_member = group_index == group
        unwrapped = circle.unwrap_around_mean(means[is_member])
        if np.ptp(unwrapped) > circle.period / 2:
            raise ValueError(
                "The directions that average_by= would average span more than half the circle, "
                "so they have no average on a line. Use cm.components, cm.contrast or cm.density."
            )
        average = unwrapped.mean()
        shifts[is_member] = unwrapped - means[is_member] + circle.wrap(average) - average
    return directions + shifts[:, None]
