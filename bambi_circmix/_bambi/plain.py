"""Give a plain ``bmb.Model`` this package's priors and ``fit``.

A family has no hook for the priors of terms, the initial values or the draws, and Bambi's own are
wrong on a circle. So the family changes the class of the model while it is being constructed.
"""

from typing import Any

import bambi as bmb

from bambi_circmix._bambi.aliases import BambiParameter, BambiTerm
from bambi_circmix._bambi.frames import get_model_under_construction
from bambi_circmix._bambi.model import Model

_plain_model_class: type[Model]


def register_plain_model[T: Model](model_class: type[T]) -> type[T]:
    """Register the class of plain models, which is defined in a layer above the families."""
    global _plain_model_class
    _plain_model_class = model_class
    return model_class


def extend_model_under_construction(family: bmb.Family) -> None:
    """Give the registered class to the ``bmb.Model`` that is being constructed with ``family``."""
    model = get_model_under_construction()
    if model is None or model.family is not family or isinstance(model, Model):
        return
    if type(model) is bmb.Model:
        model.__class__ = _plain_model_class
    else:  # the user's own subclass keeps its methods
        model.__class__ = type(type(model).__name__, (type(model), _plain_model_class), {})


def collect_user_priors(model: bmb.Model, previous: dict[str, Any] | None) -> dict[str, Any]:
    """Return what the user gave a plain model: by parameter, a prior, a value, or priors by term.

    ``previous`` is the last result, or None during construction. Afterwards the model holds only
    these priors, and None in place of the others.
    """
    if previous is not None:
        for name, parameter in model.marginal_parameters.items():
            parameter.prior = previous.get(name)
        for name, parameter in model.conditional_parameters.items():
            for key, term in _get_free_terms(parameter).items():
                term.prior = previous[name].get(key)
    model._set_priors(**model._added_priors)
    priors = {name: parameter.prior for name, parameter in model.marginal_parameters.items()}
    for name, parameter in model.conditional_parameters.items():
        terms = _get_free_terms(parameter).items()
        priors[name] = {key: term.prior for key, term in terms if term.prior is not None}
    return priors


def fill_missing_priors(model: bmb.Model) -> None:
    """Give Bambi's default to each term that still has no prior."""
    for parameter in model.conditional_parameters.values():
        parameter.build_priors()


def _get_free_terms(parameter: BambiParameter) -> dict[str, BambiTerm]:
    """Return the terms that have coefficients, by their text."""
    return {key: term for key, term in parameter.terms.items() if term.kind != "offset"}
