"""The rows of predictors that tables report by default."""

import bambi as bmb
import numpy as np
import pandas as pd

from bambi_circmix import _bambi
from bambi_circmix._utils.typing import FloatArray
from bambi_circmix.angles import convert_to_angles
from bambi_circmix.circle import Circle
from bambi_circmix.design.columns import get_offset_columns, get_predictor_columns, normalize_text

_MAX_DISCRETE_VALUE_COUNT = 8


def get_discrete_predictors(model: bmb.Model) -> list[str]:
    """Return the factors, and the numeric predictors with few values, in the data's order."""
    predictors = get_predictor_columns(model)
    discrete_numeric = [
        name
        for name in predictors.numeric
        if model.data[name].nunique() <= _MAX_DISCRETE_VALUE_COUNT
    ]
    return [name for name in model.data if name in predictors.categorical + discrete_numeric]


def build_typical_rows(
    model: bmb.Model, by: list[str], *, shares_covariates: bool = False
) -> pd.DataFrame:
    """List each observed combination of ``by`` and the discrete predictors.

    Any other covariate takes the observed value nearest to its mean. Unless ``shares_covariates``
    is true, that value is clipped to the range in which each combination of the discrete predictors
    was observed.
    """
    data = model.data.reset_index(drop=True)
    counts = _bambi.read_response_counts(model.response_term)
    if counts is not None:
        is_observed = counts > 0
        data = data[is_observed].reset_index(drop=True)
        counts = counts[is_observed]
    discrete = get_discrete_predictors(model)
    keys = list(dict.fromkeys(by + discrete))
    rows = data[keys].drop_duplicates().sort_values(keys) if keys else pd.DataFrame(index=[0])
    first_indices = rows.index  # in data, of each combination
    rows = rows.reset_index(drop=True)

    def aggregate_column(column: pd.Series, names: list[str], statistic: str) -> np.ndarray:
        """Return, for each of ``rows``, the statistic of the data that match it in ``names``."""
        groups = column.groupby([data[name].to_numpy() for name in names] or np.zeros(len(data)))
        return groups.transform(statistic).to_numpy()[first_indices]

    circle = model.family.mixture.circle
    for name in get_predictor_columns(model).numeric:
        if name in keys:
            continue
        is_direction = name in get_offset_columns(model)
        rows[name] = _find_typical_value(data[name], counts, circle if is_direction else None)
        if discrete and not (shares_covariates or is_direction):
            lower = aggregate_column(data[name], discrete, "min")
            upper = aggregate_column(data[name], discrete, "max")
            rows[name] = np.clip(rows[name].to_numpy(), lower, upper)
    # A condition has the non-targets that any of its rows has.
    for name in model.family.mixture.non_target_columns:
        angles = convert_to_angles(normalize_text(data[name]), name, circle)
        rows[name] = aggregate_column(angles, keys, "first")
    return rows


def _find_typical_value(
    column: pd.Series, counts: FloatArray | None, circle: Circle | None
) -> float:
    """Return the value nearest to the mean weighted by ``counts``; angles need their ``circle``."""
    values = column.to_numpy(float)
    if circle is None:
        differences = values - np.average(values, weights=counts)
    else:
        differences = circle.signed.wrap(values - circle.compute_mean(values, weights=counts))
    distances = np.abs(differences)
    # A tie goes to the smaller value, so that the order of the rows has no effect.
    is_nearest = np.isclose(distances, distances.min(), rtol=1e-9, atol=0)
    return column[is_nearest].min()
