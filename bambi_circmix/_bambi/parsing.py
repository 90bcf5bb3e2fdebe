"""The names and terms in a formula, before any data."""

import math
import re
from collections.abc import Container, Iterable
from functools import wraps
from itertools import pairwise
from typing import Any, NamedTuple

import formulae as fm
from formulae.categorical import ENCODINGS
from formulae.parser import Parser
from formulae.scanner import Scanner
from formulae.terms import Variable
from formulae.terms.call_resolver import LazyOperator, LazyValue, LazyVariable
from formulae.token import Token
from formulae.transforms import TRANSFORMS

from bambi_circmix._bambi.aliases import ExpressionNode, FormulaPart, FormulaTerm, ParsedFormula

_BRMS_ADVICE = {
    "gr": "Write the group term as (1|animal).",
    "mm": "Multi-membership terms have no equivalent.",
    "mo": "Use the predictor as a factor, as in C(dose).",
    "me": "Measurement error has no equivalent; use the predictor itself.",
    "mi": "Leave incomplete rows out with dropna=True.",
    "gp": "Use a spline, such as bs(x, df=5).",
    "hsgp": "Use a spline, such as bs(x, df=5).",
    "s": "Use a spline, such as bs(x, df=5).",
    "t2": "Use splines, such as bs(x, df=4):bs(z, df=4).",
    "factor": "Write C(x).",
}


def _accept_double_bar() -> None:
    """Make formulae scan brms' ``||`` as ``|``, whose effects are uncorrelated in Bambi.

    ``bmb.Formula`` parses its additional formulas before any model sees them, so they cannot be
    rewritten later. ``||`` is otherwise a syntax error, so no valid formula changes.
    """
    scan = Scanner.scan

    @wraps(scan)
    def scan_with_double_bar(self: Scanner, *args: Any, **kwargs: Any) -> list[Token]:
        tokens = scan(self, *args, **kwargs)
        return tokens[:1] + [
            token
            for previous, token in pairwise(tokens)
            if not previous.kind == token.kind == "PIPE"
        ]

    Scanner.scan = scan_with_double_bar


_accept_double_bar()


class FormulaColumns(NamedTuple):
    """The names that a formula reads, by what it does with them."""

    response: set[str]
    predictors: set[str]
    factors: set[str]  # whatever their type: groups, and what is inside C()
    required: set[str]  # outside any call, and so never read from the caller's namespace


def parse_formula(formula: str) -> ParsedFormula:
    """Parse a formula or a right side, and raise ValueError for text that formulae would ignore."""
    if formula.count("`") % 2:  # formulae's scanner would not terminate
        raise ValueError(f"The formula {formula!r} has an unmatched backtick.")
    try:
        two_sided = formula if _has_tilde(formula) else f"y ~ {formula}"
        parser = Parser(Scanner(two_sided).scan())
        parser.parse()
        if not parser.at_end():
            raise ValueError(f"unexpected {parser.peek().lexeme!r}")
        _validate_bars(parser.tokens)
        return fm.model_description(formula)
    except Exception as error:  # its errors have no common base
        raise ValueError(
            f"The formula {formula!r} cannot be read ({error}). Write group terms as (1|animal), "
            "counts as weighted(y, n), and names with spaces or signs in backticks, as `body mass`."
        ) from None


def _validate_bars(tokens: list[Token]) -> None:
    """Raise ValueError for brms' ``(x|p|animal)``, which formulae drops without an error."""
    bar_counts = [0]  # in each open pair of parentheses
    for token in tokens:
        if token.kind == "LEFT_PAREN":
            bar_counts.append(0)
        elif token.kind == "RIGHT_PAREN":
            bar_counts.pop()
        elif token.kind == "PIPE":
            bar_counts[-1] += 1
            if bar_counts[-1] > 1:
                raise ValueError("a group term has one bar, and its effects are uncorrelated")


def _has_tilde(formula: str) -> bool:
    return any(token.kind == "TILDE" for token in Scanner(formula).scan())


def find_formula_columns(formula: str) -> FormulaColumns:
    """Return the names that ``formula`` reads."""
    parsed = parse_formula(formula)
    response_terms = [parsed.response.term] if parsed.response else []
    predictor_parts = [part for term in parsed.terms for part in list_parts(term)]
    group_parts = [part for term in parsed.group_terms for part in list_parts(term.factor)]
    response_parts = [part for term in response_terms for part in split_response(term)]
    required = {
        part.name
        for part in predictor_parts + group_parts + response_parts
        if isinstance(part, Variable | LazyVariable)
    }
    if reserved := [name for name in required if name == "Intercept" or "|" in str(name)]:
        raise ValueError(f"A formula cannot use a column called '{reserved[0]}'. Rename it.")
    factor_parts = [part for part in predictor_parts if _declares_factor(part)]
    other_parts = [part for part in predictor_parts if not _declares_factor(part)]
    return FormulaColumns(
        response=collect_variable_names(response_terms),
        predictors=collect_variable_names(other_parts),
        factors=collect_variable_names(group_parts + factor_parts),
        required=required,
    )


def validate_functions(formula: str, defined_names: Container[str]) -> None:
    """Raise ValueError for a term of brms that has no meaning here, and name its equivalent."""
    parsed = parse_formula(formula)
    terms = [*parsed.terms, *(term.factor for term in parsed.group_terms)]
    for part in (part for term in terms for part in list_parts(term)):
        callee = getattr(getattr(part, "call", None), "callee", None)
        if callee in _BRMS_ADVICE and callee not in defined_names:
            raise ValueError(f"The term '{part.name}' is not supported. {_BRMS_ADVICE[callee]}")


def get_polynomial_degree(part: FormulaPart) -> int:
    """Return the degree of a variable or of a call such as ``I(x ** 2)``; 0 for any other call."""
    if isinstance(part, Variable):
        return 1
    if part.call.callee != "I":
        return 0
    degree = _compute_degree(part.call.args[0])
    return int(degree) if degree < math.inf else 0


def _compute_degree(node: ExpressionNode) -> float:
    """Return the degree of an expression, or infinity if it is not a polynomial."""
    if isinstance(node, LazyValue):
        return 0
    if isinstance(node, LazyVariable):
        return 1
    if not isinstance(node, LazyOperator):
        return math.inf
    degrees = [_compute_degree(argument) for argument in node.args]
    exponent = getattr(node.args[-1], "value", None)
    match node.symbol:
        case "+" | "-":
            return max(degrees)
        case "*":
            return sum(degrees)
        case "/" if degrees[1] == 0:
            return degrees[0]
        case "**" if isinstance(exponent, int) and exponent > 0:
            return degrees[0] * exponent
    return math.inf


def _declares_factor(part: FormulaPart) -> bool:
    """Tell whether ``part`` codes a column as a factor, as in ``C(dose)``."""
    call = getattr(part, "call", None)
    if call is None or call.callee not in ("C", "S", "T"):
        return False
    return bool(call.args) and isinstance(call.args[0], LazyVariable)


def list_parts(term: FormulaTerm) -> list[FormulaPart]:
    """List the variables and calls of a term, or of a group term's left side."""
    return getattr(getattr(term, "expr", term), "components", [])


def is_builtin(name: str) -> bool:
    """Tell whether formulae itself defines ``name``, such as ``Sum`` in ``C(x, Sum)``."""
    return name in ENCODINGS or name in TRANSFORMS


def collect_variable_names(terms: Iterable[FormulaTerm | FormulaPart]) -> set[str]:
    """Return the names of the variables that any of ``terms`` reads."""
    return {name for term in terms for name in term.var_names if name}


def split_response(response: FormulaTerm) -> list[FormulaPart | ExpressionNode]:
    """Return the variable or call of a response's angles, and that of its counts if any."""
    part = response.components[0]
    if re.match(r"(censored|constrained|truncated)\(", str(part.name)):
        raise ValueError(
            f"The response '{response.name}' is not supported: give one of angles. "
            "For rounded angles, pass resolution=."
        )
    call = getattr(part, "call", None)
    if call is not None and call.callee in ("c", "cbind", "mvbind", "counts"):
        raise ValueError(
            f"The response '{response.name}' has several columns, but must be one column of "
            "angles. For counts, write weighted(angles, counts); for a target, put offset(target) "
            "on the right side."
        )
    if call is None or call.callee != "weighted":
        return [part]
    # In reverse alphabetical order, the keyword x= precedes weights=.
    parts = [*call.args, *(call.kwargs[key] for key in sorted(call.kwargs, reverse=True))]
    if len(parts) != 2:
        raise ValueError(f"Write the response '{response.name}' as weighted(angles, counts).")
    return parts
