"""Resolve the user's priors to parameters and terms, and give the other terms their defaults."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import bambi as bmb
import numpy as np

from bambi_circmix.design.default_priors import (
    SharedWeightSpec,
    build_shared_weight_spec,
    build_term_prior,
)
from bambi_circmix.design.layout import CoefficientLayout
from bambi_circmix.design.terms import Term
from bambi_circmix.model.prior_validation import (
    validate_fixed_value,
    validate_parameter_prior,
    validate_prior,
)
from bambi_circmix.priors.distributions import (
    DirichletLogOdds,
    SharedWeightPrior,
    add_circular_variable,
)
from bambi_circmix.spec import MixtureSpec

type TermKeys = Mapping[str, list[str]]  # by parameter: the text of each term of its formula

_TERM_CLASSES = ("common", "group_specific")


@dataclass
class UserPriors:
    """The user-specified priors, by parameter."""

    # The prior or fixed value of a parameter itself, on its response scale.
    parameters: dict[str, bmb.Prior | float] = field(default_factory=dict)
    terms: dict[str, dict[str, bmb.Prior]] = field(default_factory=dict)  # by term or class of term


def resolve_priors(
    priors: Mapping[str, Any],
    mixture: MixtureSpec,
    term_keys: TermKeys,
    main_formula_means: list[str],
) -> UserPriors:
    """Validate the argument ``priors`` of `Model`, and key it by parameter.

    A key is a term of the ``main_formula_means``, a role or a parameter. In that order, the later
    overrides the earlier.
    """
    user_priors = UserPriors(terms={name: {} for name in term_keys})
    roles = mixture.roles

    def get_precedence(key: str) -> tuple[bool, bool]:
        return key in roles, key in roles.values()

    for key in sorted(priors, key=get_precedence):
        value = deepcopy(priors[key])
        if key in roles or key in roles.values():
            parameter_names = list(mixture.expand_roles({key: None}, "priors="))
        else:
            parameter_names = main_formula_means
            value = {key: value}

        if getattr(value, "name", None) == "Dirichlet":
            _validate_no_formula(key, parameter_names, term_keys)
            if key != "weight":
                raise ValueError(f"A Dirichlet prior belongs under 'weight', not '{key}'.")
            value = {"Intercept": value}

        if isinstance(value, Mapping):
            keys = [term_key for name in parameter_names for term_key in term_keys[name]]
            _validate_term_priors(value, keys, mixture)
            for name in parameter_names:
                user_priors.parameters.pop(name, None)
                user_priors.terms[name] |= value
        else:
            _validate_no_formula(key, parameter_names, term_keys)
            for name in parameter_names:
                user_priors.parameters[name] = _read_parameter_prior(value, name, mixture)
    return user_priors


def _validate_no_formula(key: str, parameter_names: list[str], term_keys: TermKeys) -> None:
    """Raise ValueError unless each parameter to which ``key`` applies has only an intercept."""
    for name in parameter_names:
        if term_keys[name] != ["Intercept"]:
            raise ValueError(
                f"priors= gives '{key}' a prior or value of its own, but '{name}' has a formula. "
                f"Give priors to its terms instead, as in {{'{key}': {{'Intercept': ...}}}}."
            )


def _validate_term_priors(
    priors: Mapping[str, bmb.Prior], keys: list[str], mixture: MixtureSpec
) -> None:
    """Raise an error unless each prior is valid, and is for one of ``keys`` or a class of terms."""
    valid_keys = [*dict.fromkeys(keys), *_TERM_CLASSES]
    for key, prior in priors.items():
        if key not in valid_keys:
            raise ValueError(
                f"priors= names the term '{key}', which is not in the formula. "
                f"Its terms are {valid_keys}, and the parameters {list(mixture.roles)}."
            )
        validate_prior(prior, key, is_group_term="|" in key or key == "group_specific")


def _read_parameter_prior(
    value: bmb.Prior | Real, parameter: str, mixture: MixtureSpec
) -> bmb.Prior | float:
    """Return the validated prior or fixed ``value`` of ``parameter`` itself."""
    if isinstance(value, Real):
        validate_fixed_value(value, parameter, mixture)
        return float(value)
    validate_parameter_prior(value, parameter, mixture)
    value.auto_scale = False  # marks it as user-specified, which can make labels non-exchangeable
    return value


def read_plain_priors(priors: Mapping[str, Any], mixture: MixtureSpec) -> UserPriors:
    """Validate the priors of a plain model, which are keyed by parameter."""
    user_priors = UserPriors(terms={name: {} for name in mixture.roles})
    for name, role in mixture.roles.items():
        value = priors[name]
        if isinstance(value, Mapping):
            for key, prior in value.items():
                validate_prior(prior, key, is_group_term="|" in key)
            user_priors.terms[name] = dict(value)
        elif value is not None:
            prior = _read_parameter_prior(deepcopy(value), name, mixture)
            if isinstance(prior, bmb.Prior):
                prior = _convert_von_mises(prior, role, mixture)
            user_priors.parameters[name] = prior
    return user_priors


def assign_term_priors(layout: CoefficientLayout, user_priors: UserPriors) -> None:
    """Give each Bambi term the user's prior, or else the default.

    The terms of ``layout`` keep their previous priors, so it must not be used afterwards.
    """
    for term in layout.terms:
        if term.source is not None:
            prior = _choose_prior(layout, term, user_priors)
            # Bambi's non-centered form ignores mu, and supports only the Normal.
            if term.groups and (prior.name != "Normal" or np.any(prior.args.get("mu", 0))):
                prior.noncentered = False
            term.source.prior = prior


def _convert_von_mises(prior: bmb.Prior, role: str, mixture: MixtureSpec) -> bmb.Prior:
    """Convert a von Mises prior of a mean to the user's units; PyMC's is in radians in [−π, π]."""
    if role != "mu" or prior.name != "VonMises" or prior.dist is not None:
        return prior
    period = mixture.circle.period
    return bmb.Prior(
        "VonMises", auto_scale=False, dist=add_circular_variable, period=period, **prior.args
    )


def _choose_prior(layout: CoefficientLayout, term: Term, user_priors: UserPriors) -> bmb.Prior:
    """Return a term's prior: the user's if there is one, else the default."""
    mixture = layout.mixture
    term_class = "group_specific" if term.groups else "common"

    def get_user_prior(parameter: str) -> bmb.Prior | None:
        priors = user_priors.terms[parameter]
        return priors.get(term.key, priors.get(term_class))

    prior = get_user_prior(term.parameter)
    if prior is None:
        has_weight_prior = any(map(get_user_prior, mixture.get_parameters("weight")))
        return build_term_prior(layout, term, shared=not has_weight_prior)
    if isinstance(prior.dist, SharedWeightPrior):
        return prior
    if prior.name == "Dirichlet":
        return _build_dirichlet_prior(layout, term, prior)
    sizes = {np.shape(value)[-1] for value in prior.args.values() if np.ndim(value)}
    has_invalid_size = not sizes <= {1, len(term.is_periodic)}
    if has_invalid_size and not term.groups and "Mixture" not in prior.name:
        raise ValueError(
            f"The prior of '{term.name}', {prior}, does not fit its {term.indices.size} "
            "coefficients."
        )
    prior = _convert_von_mises(deepcopy(prior), term.role, mixture)
    prior.auto_scale = False
    return prior


def _build_dirichlet_prior(layout: CoefficientLayout, term: Term, prior: bmb.Prior) -> bmb.Prior:
    """Return the prior of the log-odds ``term`` that the user's Dirichlet ``prior`` implies."""
    mixture = layout.mixture
    concentrations = np.asarray(prior.args.get("a"), dtype=float)
    weight_count = len(mixture.weight_names)
    if weight_count > 2:
        shared_spec = build_shared_weight_spec(layout, term)
    else:
        shared_spec = SharedWeightSpec("weight_Intercept_offset", position=0, component_count=2)
    if term.role != "weight" or not term.is_intercept_like or shared_spec is None:
        raise ValueError(
            f"'{term.name}' cannot take a Dirichlet prior, which is for all the weights."
        )
    if concentrations.shape not in ((), (weight_count,)) or not (concentrations > 0).all():
        names = mixture.names
        if weight_count != len(names):
            names = ["the directions", "the uniform"]
        raise ValueError(f"The Dirichlet prior needs a= one positive number for each of {names}.")
    log_odds = DirichletLogOdds(*shared_spec, reference=mixture.weight_names.index(None))
    return bmb.Prior(
        "Dirichlet", auto_scale=False, dist=log_odds, a=concentrations * np.ones(weight_count)
    )
