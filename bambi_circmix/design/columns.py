"""Validate the columns of a table, and convert them to the dtypes that formulas need."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import NamedTuple
from unicodedata import normalize

import bambi as bmb
import numpy as np
import pandas as pd

from bambi_circmix import _bambi
from bambi_circmix.angles import convert_to_angles
from bambi_circmix.circle import convert_to_numbers, format_sample_values

_MAX_LISTED_COUNT = 20  # of the columns or levels in a message


class PredictorColumns(NamedTuple):
    """The columns that the right sides of a model's formulas read, in the order of the data."""

    categorical: list[str]
    numeric: list[str]
    grouping: dict[str, list[str]]  # by grouping factor


def validate_columns(data: object, names: Iterable[str]) -> None:
    """Raise an error unless ``data`` is a table with rows, and each name is one of its columns."""
    if not isinstance(data, pd.DataFrame):
        type_name = f"{type(data).__module__.partition('.')[0]}.{type(data).__name__}"
        hint = " Pass data.to_pandas()." if hasattr(data, "to_pandas") else ""
        raise TypeError(
            f"data must be a pandas DataFrame, not {type_name.removeprefix('builtins.')}.{hint}"
        )
    if len(data) == 0:
        raise ValueError("The data have no rows.")
    for name in sorted(names, key=str):
        match_count = list(data.columns).count(name)
        if match_count > 1:
            raise ValueError(f"The data have {match_count} columns called '{name}'. Keep one.")
        if match_count == 0:
            close_matches = get_close_matches(str(name), list(map(str, data.columns)), n=1)
            hint = f" Did you mean {close_matches[0]!r}?" if close_matches else ""
            available = format_sample_values(data.columns, _MAX_LISTED_COUNT)
            raise ValueError(f"The data have no column '{name}', only {available}.{hint}")


def normalize_text(column: pd.Series) -> pd.Series:
    """Strip spaces from text, normalize its Unicode form, and make blank text missing."""
    # A missing value has the code −1, and so selects the entry that is appended below.
    if isinstance(column.dtype, pd.CategoricalDtype):
        levels = normalize_text(column.cat.categories.to_series())
        codes, distinct_levels = pd.factorize(levels)
        dtype = pd.CategoricalDtype(distinct_levels.tolist(), column.cat.ordered)
        merged = pd.Categorical.from_codes(np.append(codes, -1)[column.cat.codes], dtype=dtype)
        return pd.Series(merged, column.index)
    if column.dtype.kind in "iufb":
        return column
    codes, distinct_values = pd.factorize(column)
    normalized = np.array([*map(_normalize_value, distinct_values), None], dtype=object)
    return pd.Series(normalized[codes], column.index, dtype=object)


def _normalize_value(value: object) -> object:
    if not isinstance(value, str):
        return value
    return normalize("NFC", value.strip()) or None


def validate_no_missing(data: pd.DataFrame, advice: str) -> None:
    """Raise an error that names the columns with missing values, if there are any."""
    missing_counts = data.isna().sum()
    if missing_counts.any():
        columns = ", ".join(
            f"'{name}' ({count} rows)" for name, count in missing_counts.items() if count
        )
        raise ValueError(f"There are missing values in {columns}. {advice}")


def coerce_column(column: pd.Series, name: str, *, as_factor: bool) -> pd.Series:
    """Convert a complete column to NumPy numbers, or to a categorical without unused levels.

    ``name`` is for messages, and ``as_factor`` tells whether the values only identify levels.
    """
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.cat.remove_unused_categories()
    kind = pd.api.types.infer_dtype(column)
    if kind in ("integer", "boolean", "floating", "mixed-integer-float", "decimal"):
        numbers = column.astype({"integer": np.int64, "boolean": bool}.get(kind, float))
        if np.isinf(numbers).any():
            raise ValueError(f"'{name}' has infinite values. Correct or remove those rows.")
        # One missing value converts integer ids to floats, which would name group 7 "7.0".
        if as_factor and numbers.dtype == float and _fits_int64(numbers):
            return numbers.astype(np.int64)
        return numbers
    if not as_factor and kind.startswith(("date", "time", "period")):
        raise ValueError(
            f"'{name}' holds dates or times. Convert it to numbers, such as days since the "
            f"start, or pass categorical=['{name}']."
        )
    return column.astype(str).astype("category")


def _fits_int64(numbers: pd.Series) -> bool:
    return bool(((numbers % 1 == 0) & (numbers.abs() < 2**63)).all())


def get_predictor_columns(model: bmb.Model) -> PredictorColumns:
    """Return a model's categorical columns, its numeric ones, and those of each grouping factor."""
    factor_names: set[str] = set()
    used_names: set[str] = set()
    grouping = {}
    for parameter in model.conditional_parameters.values():
        for key, term in parameter.terms.items():
            factor_names |= _bambi.get_term_factors(term)
            used_names |= getattr(term.term, "expr", term.term).var_names
            if _bambi.is_group_term(term):
                factor = key.rpartition("|")[2]
                group_names = term.term.factor.var_names
                grouping[factor] = [name for name in model.data if name in group_names]
    columns = [name for name in model.data if name in used_names]
    categorical = [
        name for name in columns if name in factor_names or model.data[name].dtype == bool
    ]
    numeric = [name for name in columns if name not in categorical]
    return PredictorColumns(categorical, numeric, grouping)


def get_offset_columns(model: bmb.Model) -> list[str]:
    """Return the columns that are offsets of a mean, and so hold directions."""
    means = model.family.mixture.get_parameters("mu")
    offset_keys = {key for mean in means for key in _bambi.get_offset_terms(model, mean)}
    return [name for name in model.data if f"offset({name})" in offset_keys]


def clean_new_rows(data: pd.DataFrame, model: bmb.Model, groups: bool | set[str]) -> pd.DataFrame:
    """Validate and convert the predictors in ``data``, as those of the fitted rows were.

    ``groups`` names the grouping factors whose columns are required: True for all, False for none.
    """
    predictors = get_predictor_columns(model)
    names = predictors.categorical + predictors.numeric
    for factor, columns in predictors.grouping.items():
        if groups is True or factor in (groups or ()):
            names += columns
    names = list(dict.fromkeys(names))
    validate_columns(data, names)
    data = data.reset_index(drop=True)
    for name in names:
        data[name] = normalize_text(data[name])
    validate_no_missing(data[names], "Fill or drop those rows.")
    for name in names:
        fitted_column = model.data[name]
        if name in get_offset_columns(model):
            data[name] = convert_to_angles(data[name], name, model.family.mixture.circle)
        if name in predictors.numeric or fitted_column.dtype == float:
            data[name] = coerce_column(convert_to_numbers(data[name], name), name, as_factor=False)
        else:
            data[name] = coerce_column(data[name], name, as_factor=True)
        if name in predictors.categorical and fitted_column.dtype != bool:
            _validate_levels(data[name], fitted_column, name)
    return data


def _validate_levels(column: pd.Series, fitted_column: pd.Series, name: str) -> None:
    """Raise ValueError if the new ``column`` has a level that ``fitted_column`` does not."""
    unknown_levels = column[~column.isin(fitted_column.unique())]
    if len(unknown_levels):
        raise ValueError(
            f"'{name}' has levels that the model has not seen: "
            f"{format_sample_values(unknown_levels)}. "
            f"It knows {format_sample_values(fitted_column, _MAX_LISTED_COUNT)}."
        )
