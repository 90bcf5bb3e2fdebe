"""Center covariates, so that no fitted quantity depends on their origin.

Group slopes multiply centered covariates. Common coefficients keep Bambi's meaning, but their
default priors and the samplers refer to the coefficients of centered covariates.
"""

from functools import reduce

import numpy as np
import pandas as pd

from bambi_circmix import _bambi
from bambi_circmix._utils.typing import BoolArray, FloatArray


class CovariateCentering:
    """Evaluate terms with each covariate measured from its origin in the fitted rows.

    Parameters
    ----------
    fitted_data : pandas.DataFrame
        The rows that define the origins.
    counts : array or None
        The number of observations in each of those rows.
    """

    def __init__(self, fitted_data: pd.DataFrame, counts: FloatArray | None) -> None:
        self._fitted_data = fitted_data
        self._counts = counts

    def compute_origin(self, values: FloatArray) -> float:
        """Return the mean, or the smaller value of a binary covariate, which acts as a factor."""
        if is_binary(values):
            return float(values.min())
        return float(np.average(values, weights=self._counts))

    def compute_origins(self, term: _bambi.BambiTerm) -> list[float]:
        """Return the origin of each covariate of a Bambi term."""
        parts = filter(_bambi.is_covariate, _bambi.get_parts(term))
        return [self.compute_origin(_bambi.evaluate_part(part)[:, 0]) for part in parts]

    def evaluate_part(
        self, part: _bambi.FormulaPart, data: pd.DataFrame | None = None
    ) -> FloatArray:
        """Return the (row, column) of one variable or call; ``data`` holds new rows."""
        if not _bambi.is_covariate(part):
            return _bambi.evaluate_part(part, data)
        if _bambi.get_polynomial_degree(part) > 1:
            # Subtracting the mean of x ** 2 would leave a multiple of x that grows with its origin.
            rows = self._fitted_data if data is None else data
            centered_columns = {
                name: rows[name] - self.compute_origin(self._fitted_data[name].to_numpy(float))
                for name in part.var_names & set(self._fitted_data)
            }
            return _bambi.evaluate_part(part, rows.assign(**centered_columns))
        origin = self.compute_origin(_bambi.evaluate_part(part)[:, 0])
        return _bambi.evaluate_part(part, data) - origin

    def evaluate_term(self, term: _bambi.BambiTerm, data: pd.DataFrame | None = None) -> FloatArray:
        """Return the (row, column) of a Bambi term; ``data`` holds new rows."""
        if not has_covariate(term):
            return _bambi.evaluate_term(term, data)
        parts = [self.evaluate_part(part, data) for part in _bambi.get_parts(term)]
        return reduce(_multiply_columns, parts)


def has_covariate(term: _bambi.BambiTerm) -> bool:
    """Tell whether a Bambi term has a part that centering can change."""
    return any(map(_bambi.is_covariate, _bambi.get_parts(term)))


def is_binary(values: FloatArray) -> BoolArray | np.bool_:
    """Tell for each column of a (row, column), or for a (row), if it has at most two values."""
    return ((values == values.min(axis=0)) | (values == values.max(axis=0))).all(axis=0)


def _multiply_columns(first: FloatArray, second: FloatArray) -> FloatArray:
    """Return every product of two columns, in the order of formulae's interactions."""
    return (first[:, :, None] * second[:, None, :]).reshape(len(first), -1)
