"""Read the angles and counts of a model's response."""

import numpy as np
import pandas as pd
from formulae.terms import Variable
from formulae.terms.call_resolver import LazyVariable

from bambi_circmix._bambi.aliases import ExpressionNode, FormulaPart, ResponseTerm
from bambi_circmix._bambi.parsing import split_response
from bambi_circmix._bambi.terms import evaluate_raw_values
from bambi_circmix._utils.typing import FloatArray
from bambi_circmix.angles import read_angles
from bambi_circmix.circle import Circle, convert_to_numbers, format_sample_values


def read_response_angles(
    response: ResponseTerm, circle: Circle, data: pd.DataFrame | None = None
) -> FloatArray:
    """Return the (row) of validated angles, in the model's rows or in the new rows ``data``."""
    angle_part = split_response(response.term)[0]
    outer_part = response.term.components[0]
    is_weighted = angle_part is not outer_part
    if data is None:
        values = outer_part._intermediate_data
        if is_weighted:
            values = values[:, 0]
    elif isinstance(angle_part, Variable | LazyVariable):
        if angle_part.name not in data:
            raise ValueError(f"The new data do not contain the response, '{angle_part.name}'.")
        values = data[angle_part.name]
    elif is_weighted:
        values = angle_part.eval(data, outer_part.env)
    else:
        values = evaluate_raw_values(angle_part, data)
    return read_angles(values, _get_part_name(angle_part), circle)


def read_response_counts(
    response: ResponseTerm, data: pd.DataFrame | None = None
) -> FloatArray | None:
    """Return the (row) of validated counts, in the model's rows or in the new rows ``data``.

    The result is None if the response is not ``weighted()``, or ``data`` has no column of counts.
    """
    parts = split_response(response.term)
    if len(parts) == 1:
        return None
    count_part = parts[1]
    outer_part = response.term.components[0]
    if data is None:
        values = outer_part._intermediate_data[:, 1]
    else:
        count_column = get_response_columns(response)[1]
        if count_column not in (None, *data):
            return None
        values = count_part.eval(data, outer_part.env)

    name = _get_part_name(count_part)
    counts = convert_to_numbers(pd.Series(values), name).to_numpy()
    with np.errstate(invalid="ignore"):
        is_invalid = ~((counts >= 0) & (counts % 1 == 0))
    has_no_observations = data is None and not counts.any()
    if is_invalid.any() or has_no_observations:
        invalid_counts = counts[is_invalid] if is_invalid.any() else counts
        raise ValueError(
            f"'{name}' must count observations, but holds {format_sample_values(invalid_counts)}. "
            "Proportions or survey weights would make the intervals wrong: give the counts."
        )
    return counts


def get_response_columns(response: ResponseTerm) -> list[str | None]:
    """Return the column of the angles and that of any counts; None stands for an expression."""
    parts = split_response(response.term)
    return [part.name if isinstance(part, Variable | LazyVariable) else None for part in parts]


def disable_bambi_weights(response: ResponseTerm) -> None:
    """Keep Bambi from wrapping the distribution of a ``weighted()`` response in its own."""
    response.is_weighted = False


def _get_part_name(part: FormulaPart | ExpressionNode) -> str:
    return str(getattr(part, "name", part))
