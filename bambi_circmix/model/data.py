"""Validate the user's data, and make the copy that a model keeps."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from bambi_circmix import _bambi
from bambi_circmix.angles import convert_to_angles
from bambi_circmix.circle import convert_to_numbers, format_sample_values
from bambi_circmix.design.columns import (
    coerce_column,
    normalize_text,
    validate_columns,
    validate_no_missing,
)
from bambi_circmix.spec import MixtureSpec

MAX_ROWS = 5_000_000

_NUMBER_PATTERN = r"\W?[\d.,]*\d(?:[eE][-+]?\d+)?\D{0,4}"  # allows a prefix and a unit
_DECIMAL_COMMA_PATTERN = r"-?\d+,\d+"
# A text column with more numeric levels than both limits, or with rarer words, is a covariate.
_MAX_NUMERIC_LEVEL_COUNT = 10
_MAX_NUMERIC_LEVEL_FRACTION = 0.8
_MIN_NON_NUMERIC_ROW_FRACTION = 0.05


def prepare_data(
    data: pd.DataFrame,
    main_formula: str,
    right_sides: Mapping[str, str],
    mixture: MixtureSpec,
    *,
    categorical: list[str],
    dropna: bool,
    namespace: Mapping[str, Any],
) -> pd.DataFrame:
    """Return the complete rows, on the user's index, with the formulas' columns converted.

    ``right_sides`` holds each parameter's formula, and ``namespace`` the names that are not
    columns. ``categorical`` and ``dropna`` are the arguments of `Model`.
    """
    validate_columns(data, ())
    columns = _collect_columns([main_formula, *right_sides.values()], mixture, namespace)
    # A name inside a call may be a variable of the caller rather than a column.
    optional = (columns.response | columns.predictors | columns.factors) - columns.required
    used = columns.required | {
        name for name in optional if name in data or not _is_defined(name, namespace)
    }
    validate_columns(data, used | set(categorical))
    if len(data) > MAX_ROWS:
        raise ValueError(f"The data have {len(data):,} rows, and the limit is {MAX_ROWS:,}.")

    names = [name for name in data if name in used]
    mean_formulas = " ".join(right_sides[name] for name in mixture.get_parameters("mu"))
    offset_columns = {name for name in names if f"offset({name})" in mean_formulas}
    angle_columns = columns.response | offset_columns
    user_index = data.index
    data = data.reset_index(drop=True)
    for name in names:
        data[name] = normalize_text(data[name])
        # Before rows are dropped: one of them may be why a column is text.
        if data[name].dtype == object and name not in (*angle_columns, *categorical):
            _validate_text_column(data[name], name, is_predictor=name in columns.predictors)
    if dropna:
        data = data.dropna(subset=names)
        if data.empty:
            raise ValueError(f"No rows are left: each has a missing value in one of {names}.")
    validate_no_missing(data[names], "Pass dropna=True to leave those rows out.")

    for name in names:
        if name in angle_columns:
            data[name] = convert_to_angles(data[name], name, mixture.circle)
            continue
        is_predictor = name in columns.predictors
        column = coerce_column(data[name], name, as_factor=name in categorical or not is_predictor)
        if is_predictor and name in columns.required and column.nunique() == 1:
            raise ValueError(
                f"'{name}' is {column.iloc[0]} in every row. Take it out of the formulas."
            )
        data[name] = column.astype("category") if name in categorical else column
    return data.set_axis(user_index[np.asarray(data.index)])


def _collect_columns(
    formulas: list[str], mixture: MixtureSpec, namespace: Mapping[str, Any]
) -> _bambi.FormulaColumns:
    """Validate ``formulas``, and return the names that they and the latent process read."""
    for formula in formulas:
        _bambi.validate_functions(formula, namespace)
    response: set[str] = set()
    predictors: set[str] = set()
    factors = set(mixture.latent.columns)
    required = set(mixture.latent.columns)
    for columns in map(_bambi.find_formula_columns, formulas):
        response |= columns.response
        predictors |= columns.predictors
        factors |= columns.factors
        required |= columns.required
    if conflicts := response & predictors & required:
        raise ValueError(f"'{min(conflicts)}' is both the response and a predictor.")
    return _bambi.FormulaColumns(response, predictors, factors, required)


def _validate_text_column(column: pd.Series, name: str, *, is_predictor: bool) -> None:
    """Raise ValueError for a covariate that was read as text, or a level with two spellings."""
    if pd.api.types.infer_dtype(column) not in ("string", "mixed", "mixed-integer"):
        return
    level_counts = column.dropna().astype(str).value_counts()
    levels = pd.Series(level_counts.index)
    advice = f"pass categorical=['{name}']."
    if is_predictor and _is_numeric_text(levels, level_counts):
        try:
            convert_to_numbers(levels, name)
        except ValueError as error:
            raise ValueError(f"{error} If it is a factor, {advice}") from None
        raise ValueError(f"'{name}' holds numbers as text. Use pd.to_numeric, or {advice}")
    normalized_levels = (
        levels.str.normalize("NFKC").str.casefold().str.replace(r"[\s\0]|\.$", "", regex=True)
    )
    similar_levels = levels[normalized_levels.duplicated(keep=False)]
    if len(similar_levels):
        raise ValueError(
            f"'{name}' has levels that look alike: {format_sample_values(similar_levels)}. "
            f"Give each one spelling, or if they do differ, {advice}"
        )


def _is_numeric_text(levels: pd.Series, level_counts: pd.Series) -> bool:
    """Tell whether text with these ``levels``, each in ``level_counts`` rows, is a covariate."""
    is_numeric = levels.str.fullmatch(_NUMBER_PATTERN).to_numpy()
    # Doses of 5, 10 and "control" are a factor: there are few levels, and the word is not rare.
    has_many_numbers = (
        is_numeric.sum() > _MAX_NUMERIC_LEVEL_COUNT
        and is_numeric.mean() > _MAX_NUMERIC_LEVEL_FRACTION
    )
    non_numeric_row_count = level_counts[~is_numeric].sum()
    has_rare_non_numeric = (
        0 < non_numeric_row_count < _MIN_NON_NUMERIC_ROW_FRACTION * level_counts.sum()
    )
    has_decimal_comma = levels.str.fullmatch(_DECIMAL_COMMA_PATTERN).any()
    return bool(has_many_numbers or has_rare_non_numeric or has_decimal_comma)


def _is_defined(name: str, namespace: Mapping[str, Any]) -> bool:
    return name in namespace or _bambi.is_builtin(name)
