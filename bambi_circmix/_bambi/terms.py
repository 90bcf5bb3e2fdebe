"""Reading the terms and parameters of a model."""

from typing import Any

import bambi as bmb
import numpy as np
import pandas as pd
from bambi.backend import terms as backend_terms
from formulae.categorical import CategoricalBox
from formulae.terms import Variable
from formulae.terms.call_resolver import LazyCall, LazyOperator, LazyVariable

from bambi_circmix._bambi.aliases import BambiTerm, ExpressionNode, FormulaPart, FormulaTerm
from bambi_circmix._bambi.parsing import collect_variable_names, list_parts
from bambi_circmix._utils.typing import FloatArray, IntArray


def are_rows_aligned(model: bmb.Model) -> bool:
    """Tell whether all formulas kept the same rows; Bambi's ``dropna`` treats each separately."""
    parameters = model.conditional_parameters.values()
    first_index, *other_indices = (parameter.design.data.index for parameter in parameters)
    return all(first_index.equals(index) for index in other_indices)


def evaluate_raw_values(part: FormulaPart, data: pd.DataFrame) -> Any:
    """Return the column of a variable or the result of a call, before any coding of factors."""
    if isinstance(part, Variable):
        return data[part.name]
    return part.call.eval(data, part.env)


def is_group_term(term: BambiTerm) -> bool:
    """Tell whether a term is group-specific, as ``(1|animal)`` is."""
    return hasattr(term, "groups")


def get_parameter_name(model: bmb.Model, parameter: str) -> str:
    """Return the name under which a parameter is stored."""
    return model.parameters[parameter].alias or parameter


def get_term_name(term: BambiTerm) -> str:
    """Return the name under which a term's draws are stored."""
    return term.alias or term.name


def get_term_coords(term: BambiTerm) -> dict[str, Any]:
    """Return a term's dimensions: its groups, if any, and then its columns, if several."""
    if is_group_term(term):
        return backend_terms.GroupSpecificTerm(term, True).coords
    return backend_terms.CommonTerm(term).coords


def evaluate_term(term: BambiTerm, data: pd.DataFrame | None = None) -> FloatArray:
    """Return the (row, column) that multiplies a term's coefficients, or an offset's values."""
    expression = getattr(term.term, "expr", term.term)
    if data is None:
        values = expression.data
    elif term.kind == "offset":  # formulae cannot evaluate offset(-1) on new rows
        offset = evaluate_raw_values(expression.components[0], data)
        offset.set_size(len(data))
        values = offset.eval()
    else:
        values = expression.eval_new_data(data)
    return np.asarray(values, dtype=float).reshape(len(values), -1)


def get_term_factors(term: BambiTerm) -> set[str]:
    """Return the columns that a term treats as categories."""
    return collect_variable_names(
        part for part in list_parts(term.term) if part.kind == "categoric"
    )


def get_parts(term: BambiTerm) -> list[FormulaPart]:
    """List the variables and calls that a term multiplies; for a group term, its left side's."""
    return list_parts(term.term)


def evaluate_part(part: FormulaPart, data: pd.DataFrame | None = None) -> FloatArray:
    """Return the (row, column) of one of `get_parts`, in the model's rows or in ``data``."""
    values = part.value if data is None else part.eval_new_data(data)
    return np.asarray(values, dtype=float).reshape(len(values), -1)


def is_covariate(part: FormulaPart) -> bool:
    """Tell whether a part is one numeric column, and not a factor or a spline basis."""
    return part.kind == "numeric" and np.size(part.value) == len(part.value)


def list_trigonometric_arguments(term: BambiTerm) -> list[tuple[str, str]]:
    """List the (function, variable) pairs in which a term takes a variable to be in radians."""
    pairs = []

    def visit_node(node: ExpressionNode, function: str | None) -> None:
        """Search ``node``, which is an argument of the trigonometric ``function``, if any."""
        if isinstance(node, LazyVariable) and function:
            pairs.append((function, node.name))
        elif isinstance(node, LazyCall):
            is_trigonometric = node.callee.rpartition(".")[2] in ("sin", "cos", "tan")
            for argument in node.args:
                visit_node(argument, node.callee if is_trigonometric else None)
        elif isinstance(node, LazyOperator):
            # Sums and harmonics keep the units; any other arithmetic may convert them.
            is_harmonic = node.symbol == "*" and any(
                isinstance(getattr(argument, "value", None), int) for argument in node.args
            )
            for argument in node.args:
                visit_node(argument, function if is_harmonic or node.symbol in "+-" else None)

    for part in list_parts(term.term):
        visit_node(getattr(part, "call", None), None)
    return pairs


def get_design_data(model: bmb.Model) -> pd.DataFrame:
    """Return the model's rows, without those that Bambi dropped."""
    if len(model.data) == len(model.response_term.term.data):
        return model.data
    tables = [parameter.design.data for parameter in model.conditional_parameters.values()]
    return pd.DataFrame({name: table[name].array for table in tables for name in table})


def is_categorical_term(term: BambiTerm) -> bool:
    """Tell whether a term is an intercept, or made of factors alone."""
    return all(part.kind == "categoric" for part in list_parts(term.term))


def factorize_groups(factor: FormulaTerm, data: pd.DataFrame) -> tuple[IntArray, list[str]]:
    """Return the (row) of group indices and the groups' names, in Bambi's order and spelling."""
    columns = [evaluate_categories(part, data) for part in factor.components]
    frame = pd.DataFrame(dict(enumerate(map(_sort_categories, columns))))
    grouped = frame.groupby(list(frame), observed=True)
    keys = grouped.size().index.to_frame().itertuples(index=False)
    return grouped.ngroup().to_numpy(), [":".join(map(str, key)) for key in keys]


def evaluate_categories(part: FormulaPart, data: pd.DataFrame) -> pd.Series:
    """Return the (row) of levels of a categorical ``part``."""
    values = evaluate_raw_values(part, data)
    return pd.Series(values.data if isinstance(values, CategoricalBox) else values)


def _sort_categories(column: pd.Series) -> pd.api.extensions.ExtensionArray:
    """Return the values of ``column``, with the levels of an unordered categorical sorted."""
    if isinstance(column.dtype, pd.CategoricalDtype) and not column.cat.ordered:
        column = column.cat.reorder_categories(sorted(column.cat.categories))
    return column.array


def get_offset_terms(model: bmb.Model, parameter: str) -> dict[str, BambiTerm]:
    """Return the offset terms of ``parameter``, by their text."""
    return getattr(model.parameters[parameter], "offset_terms", {})
