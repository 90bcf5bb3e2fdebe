"""Build the models of several families from one formula, on the same rows."""

from collections.abc import Mapping
from typing import Any

import bambi as bmb
import pandas as pd

from bambi_circmix.families.family import MixtureFamily
from bambi_circmix.model.formulas import split_formula
from bambi_circmix.model.model import Model


def build_candidate_models(
    families: Mapping[str, MixtureFamily],
    formula: bmb.Formula,
    data: pd.DataFrame,
    model_options: dict[str, Any],
) -> dict[str, Model]:
    """Build each candidate with what applies to it, on the rows that all of them can use.

    ``model_options`` are keyword arguments of `Model`.
    """
    all_names = {name for family in families.values() for name in _get_parameter_names(family)}

    def build_model(family: MixtureFamily, rows: pd.DataFrame) -> Model:
        absent_names = all_names - _get_parameter_names(family)
        family_formula = _restrict_formula(formula, family, absent_names)
        family_options = _restrict_options(model_options, family, absent_names)
        return Model(family_formula, rows, family, **family_options)

    # Each model may drop incomplete rows, and those built before it must then be rebuilt.
    models = {}
    for name in reversed(list(families)):
        models[name] = build_model(families[name], data)
        data = models[name].data
    for name, family in families.items():
        if len(models[name].data) != len(data):
            models[name] = build_model(family, data)
    return {name: models[name] for name in families}


def _get_parameter_names(family: MixtureFamily) -> set[str]:
    """Return the names of a family's parameters and of their roles."""
    return {*family.mixture.roles, *family.mixture.roles.values()}


def _restrict_formula(
    formula: bmb.Formula, family: MixtureFamily, absent_names: set[str]
) -> bmb.Formula:
    """Drop the formulas of ``absent_names``, and the main terms if ``family`` has no direction."""
    main = formula.main
    if not family.mixture.nonuniform_count:
        response = split_formula(main)[0]
        main = f"{response} ~ 1"
    additionals = zip(formula.additionals_lhs, formula.additionals, strict=True)
    return bmb.Formula(main, *(text for name, text in additionals if name not in absent_names))


def _restrict_options(
    model_options: dict[str, Any], family: MixtureFamily, absent_names: set[str]
) -> dict[str, Any]:
    """Drop the priors and links of ``absent_names``, or all if ``family`` has no direction."""
    options = dict(model_options)
    for keyword in ("priors", "link"):
        entries = options.get(keyword)
        if not isinstance(entries, Mapping):
            continue
        if family.mixture.nonuniform_count:
            options[keyword] = {name: entries[name] for name in entries if name not in absent_names}
        else:
            options[keyword] = {}
    return options
