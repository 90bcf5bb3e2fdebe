"""A formula's design matrices, with sparse group terms."""

import math
from collections.abc import Mapping
from contextlib import suppress
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from bambi.transformations import transformations_namespace
from formulae.environment import Environment
from formulae.matrices import DesignMatrices
from formulae.terms import GroupSpecificTerm
from scipy import sparse

from bambi_circmix._bambi.aliases import FormulaTerm
from bambi_circmix._bambi.parsing import list_parts, parse_formula
from bambi_circmix._bambi.terms import evaluate_categories, factorize_groups
from bambi_circmix._utils.typing import FloatArray, IntArray

MAX_COLUMNS = 1000  # of one term, whose (row, column) matrix is dense
MAX_ENTRIES = 200_000_000


class _GroupIndex(NamedTuple):
    """A substitute for the dense (row, group) matrix, of which Bambi only takes the argmax."""

    group_index: IntArray  # (row)

    def argmax(self, _axis: int) -> IntArray:
        return self.group_index


class _IndexedGroupTerm(GroupSpecificTerm):
    """A group term whose size is that of the data, and whose groups are those observed."""

    def set_type(self, data: pd.DataFrame, env: Environment) -> None:
        super().set_type(data, env)
        self.index, self.groups = factorize_groups(self.factor, data)

    def set_data(self, spans_intercept: bool) -> None:
        self.expr.set_data(spans_intercept)
        self.kind = self.expr.kind
        self.factor.data = _GroupIndex(self.index)
        values = np.reshape(self.expr.data, (len(self.index), -1))
        if values.shape[1] == 1 and not getattr(self.expr, "levels", None):
            self.expr.data = values[:, 0]  # as a column, Bambi would broadcast it to (row, row)
        self.data = expand_group_columns(values, self.index, len(self.groups))


def expand_group_columns(
    values: FloatArray, group_index: IntArray, group_count: int
) -> sparse.csr_matrix:
    """Return the (row, group × column) with each row's ``values`` in the columns of its group.

    ``values`` is (row, column), and ``group_index`` is (row).
    """
    row_count, column_count = values.shape
    column_indices = group_index[:, None] * column_count + np.arange(column_count)
    indptr = np.arange(row_count + 1) * column_count
    matrix = sparse.csr_matrix(
        (values.ravel(), column_indices.ravel(), indptr),
        shape=(row_count, group_count * column_count),
        dtype=float,
        copy=True,
    )
    matrix.eliminate_zeros()
    return matrix


def build_design_matrices(
    right_side: str, data: pd.DataFrame, namespace: Mapping[str, Any]
) -> DesignMatrices:
    """Evaluate a formula's ``right_side`` on ``data``; ``namespace`` defines its other names."""
    formula = parse_formula(right_side)
    environment = build_environment(namespace)
    if not formula.terms:  # Bambi cannot build a predictor without terms
        formula = parse_formula("0 + offset(0)")
    # Terms such as a and a:b share their parts, and the last one's coding would serve new rows.
    formula.common_terms = [deepcopy(term) for term in formula.common_terms]
    formula.group_terms = [
        _IndexedGroupTerm(deepcopy(term.expr), term.factor) for term in formula.group_terms
    ]
    expressions = formula.common_terms + [term.expr for term in formula.group_terms]
    with np.errstate(all="ignore"):
        for term in formula.group_terms:
            evaluate_term_type(term.factor, data, environment)
        for expression in expressions:
            _validate_basis_sizes(expression, data, environment)
            evaluate_term_type(expression, data, environment)
            _validate_level_count(expression, data)
        for term in formula.terms:
            if term.kind != "offset" and any(part.kind == "offset" for part in list_parts(term)):
                raise ValueError(f"The offset in '{term.name}' must be a term of its own.")
        matrices = DesignMatrices(formula, data, environment)
    for expression in expressions:
        _validate_values(expression, len(data))
    return matrices


def build_environment(namespace: Mapping[str, Any]) -> Environment:
    """Return the scope of a formula: ``namespace``, and then Bambi's transformations."""
    return Environment([namespace, transformations_namespace])


def evaluate_term_type(term: FormulaTerm, data: pd.DataFrame, environment: Environment) -> None:
    """Set the types of a term's parts, or raise ValueError if they cannot be evaluated."""
    try:
        term.set_type(data, environment)
    except (KeyError, AttributeError, TypeError, ValueError) as error:
        reason = f"{error} is not defined." if isinstance(error, KeyError) else error
        raise ValueError(f"The term '{term.name}' cannot be evaluated: {reason}") from error


def _get_max_column_count(data: pd.DataFrame) -> int:
    return min(MAX_COLUMNS, MAX_ENTRIES // len(data))


def _validate_basis_sizes(term: FormulaTerm, data: pd.DataFrame, environment: Environment) -> None:
    """Raise ValueError for splines and polynomials with too many columns, before building them."""
    column_count = 1
    for part in list_parts(term):
        call = getattr(part, "call", None)
        if call is None or call.callee not in ("bs", "poly"):
            continue
        sizes = [1]
        keywords = [call.kwargs[key] for key in call.kwargs.keys() & {"df", "degree", "knots"}]
        for argument in [*call.args[1:], *keywords]:
            with suppress(KeyError, ValueError):  # `evaluate_term_type` reports an invalid argument
                value = argument.eval(data, environment)
                if np.ndim(value) or value is None:  # knots
                    sizes.append(np.size(value))
                else:
                    sizes.append(int(value))
        column_count *= max(sizes)
    if column_count > _get_max_column_count(data):
        raise ValueError(
            f"'{term.name}' has {column_count:,} columns, and the limit with these rows is "
            f"{_get_max_column_count(data):,}. Use fewer degrees of freedom."
        )


def _validate_level_count(term: FormulaTerm, data: pd.DataFrame) -> None:
    """Raise ValueError if a term's factors have too many combinations of levels."""
    factors = [part for part in list_parts(term) if part.kind == "categoric"]
    level_count = math.prod(evaluate_categories(part, data).nunique() for part in factors)
    max_level_count = _get_max_column_count(data)
    if level_count > max_level_count:
        raise ValueError(
            f"'{term.name}' has {level_count:,} levels, and the limit with these rows is "
            f"{max_level_count:,}. Make it numeric, or a group term: (1|{term.name})."
        )


def _validate_values(term: FormulaTerm, row_count: int) -> None:
    """Raise ValueError if an evaluated term has no columns, or values that are not finite."""
    if not term.data.size:
        raise ValueError(f"'{term.name}' has a factor with one level. Take it out.")
    invalid_row_count = (~np.isfinite(term.data)).reshape(row_count, -1).any(axis=1).sum()
    if invalid_row_count:
        raise ValueError(f"'{term.name}' is not finite in {invalid_row_count} rows.")


def get_term_keys(matrices: DesignMatrices) -> list[str]:
    """Return the text of each term in a result of `build_design_matrices`."""
    return [term.name for term in matrices.model.terms]
