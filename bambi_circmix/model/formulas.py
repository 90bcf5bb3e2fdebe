"""Read formulas, and share them among components as brms does."""

import re
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from operator import attrgetter
from typing import Any

import bambi as bmb
import pandas as pd

from bambi_circmix import _bambi
from bambi_circmix.spec import MixtureSpec

# Splits at the first tilde outside backticks.
_TWO_SIDED_FORMULA = re.compile(r"((?:`[^`]*`|[^~`])*)~(.*)", re.DOTALL)


def split_formula(formula: str) -> tuple[str, str]:
    """Return the two sides of a formula."""
    match = _TWO_SIDED_FORMULA.fullmatch(formula)
    if not match or not all(side.strip() for side in match.groups()):
        raise ValueError(f"The formula {formula!r} needs two sides, as in 'heading ~ 1'.")
    return match[1].strip(), match[2].strip()


def resolve_right_sides(formula: bmb.Formula, mixture: MixtureSpec) -> dict[str, str]:
    """Return the right side of every parameter's formula."""
    response, main_side = split_formula(formula.main)
    for name, count in Counter(formula.additionals_lhs).items():
        if count > 1:
            raise ValueError(f"There are {count} formulas for '{name}'. Keep one.")
    additional_sides = {
        name: split_formula(text)[1]
        for name, text in zip(formula.additionals_lhs, formula.additionals, strict=True)
    }
    explicit_sides = mixture.expand_roles(additional_sides, "A formula")
    means = mixture.get_parameters("mu")
    if main_side not in ("0", "1") and all(name in explicit_sides for name in means):
        raise ValueError(
            f"The main formula's terms '{main_side}' are unused: every mean has a separate "
            f"formula. Write '{response} ~ 1'."
        )
    default_sides = {name: main_side if name in means else "1" for name in mixture.roles}
    return default_sides | explicit_sides


def collect_namespace(
    formula: bmb.Formula, data: object, extra_namespace: Mapping[str, Any] | None
) -> dict[str, Any]:
    """Look up a formula's names in ``extra_namespace`` and in the scope of the caller's caller.

    Other names are omitted, to keep the model small, as are values hidden by a column of ``data``.
    """
    scope = _bambi.get_caller_scope(2) | dict(extra_namespace or {})
    text = " ".join(formula.get_all_formulas())
    names = set(re.findall(r"\w+", text)) & set(scope)
    columns = set(data.columns) if isinstance(data, pd.DataFrame) else set()
    namespace = {
        name: scope[name] for name in names if name not in columns or callable(scope[name])
    }
    # formulae looks a constant such as np.pi up as one name.
    for name in re.findall(r"(?<![\w.])[A-Za-z_]\w*(?:\.\w+)+", text):
        module, _, attribute = name.partition(".")
        with suppress(KeyError, AttributeError):
            namespace[name] = attrgetter(attribute)(namespace[module])
    return namespace
