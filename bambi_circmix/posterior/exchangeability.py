"""Which components have equal formulas and priors, and so can switch labels."""

from collections import defaultdict
from collections.abc import Hashable

import bambi as bmb
import numpy as np

from bambi_circmix.design.layout import CoefficientLayout
from bambi_circmix.design.terms import Term
from bambi_circmix.priors.distributions import DirichletLogOdds, is_user_specified

_SYMMETRIC_DISTRIBUTIONS = {"Normal", "StudentT", "Logistic", "Laplace", "Cauchy"}


def find_exchangeable_components(layout: CoefficientLayout) -> list[list[int]]:
    """List the sets of two or more components that the model does not distinguish, by index."""
    mixture = layout.mixture
    roles = list(mixture.role_specs)
    if _are_weights_exchangeable(layout):
        roles = [role for role in roles if role != "weight"]
    sets_by_signature = defaultdict(list)
    for k, component in enumerate(mixture.components[: mixture.direction_count]):
        if component.name not in layout.observations.labelled_components:
            names = map(component.get_parameter, roles)
            sets_by_signature[tuple(_build_signature(layout, name) for name in names)].append(k)
    # Tied components can only be permuted cyclically, all together.
    can_rotate = (
        len(sets_by_signature) == 1
        and layout.is_rotation_invariant
        and layout.symmetry_order == 1
        and layout.get_intercept_term(mixture.components[0].mu) is not None
    )
    if mixture.has_mean_offsets and not can_rotate:
        return []
    return [members for members in sets_by_signature.values() if len(members) > 1]


def _build_signature(layout: CoefficientLayout, parameter: str | None) -> Hashable:
    """Return a key that is equal for parameters that the user specified identically."""
    if parameter is None:
        return None
    if _is_parameter_in_potential(layout, parameter):
        return parameter
    terms = tuple(
        (term.key, _build_prior_signature(term.prior, parameter))
        for term in layout.get_terms(parameter)
    )
    return (
        layout.links[parameter].name,
        layout.fixed_values.get(parameter),
        *layout.get_offset_terms(parameter),
        terms,
    )


def _build_prior_signature(prior: bmb.Prior, parameter: str) -> Hashable:
    """Return a key that is equal for equal priors, and None for a default prior."""
    if not is_user_specified(prior):
        return None
    if isinstance(prior.dist, DirichletLogOdds):
        return "Dirichlet", float(prior.dist.mixing @ prior.args["a"])
    if prior.name == "Horseshoe":  # it has auxiliary variables, which `permute_components` ignores
        return parameter
    return str(prior)


def _is_parameter_in_potential(layout: CoefficientLayout, parameter: str) -> bool:
    variable_names = (term.name for term in layout.variables if term.parameter == parameter)
    return layout.is_in_potential(parameter, *variable_names)


def _are_weights_exchangeable(layout: CoefficientLayout) -> bool:
    """Tell whether the weights have one specification, which any reference component would give."""
    names = layout.mixture.get_parameters("weight")
    if len({_build_signature(layout, name) for name in names}) != 1:
        return False
    name = names[0]
    if (
        layout.fixed_values.get(name)
        or layout.get_offset_terms(name)
        or _is_parameter_in_potential(layout, name)
    ):
        return False
    user_terms = [term for term in layout.get_terms(name) if is_user_specified(term.prior)]
    return all(_has_symmetric_prior(layout, term) for term in user_terms)


def _has_symmetric_prior(layout: CoefficientLayout, term: Term) -> bool:
    """Tell whether the prior of a weight's ``term`` is invariant to the choice of reference."""
    name = term.prior.name
    args = term.prior.args
    if name == "Dirichlet":
        return np.ptp(args["a"]) == 0
    if name == "Beta":
        return "alpha" in args and args["alpha"] == args.get("beta")
    has_two_weights = len(layout.mixture.weight_names) == 2
    is_log_odds = term.source is not None or not layout.mixture.weight_is_probability
    is_zero_centered = not np.any(args.get("mu", args.get("alpha", 0)))
    return has_two_weights and is_log_odds and name in _SYMMETRIC_DISTRIBUTIONS and is_zero_centered
