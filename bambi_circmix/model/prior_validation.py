"""Raise errors for user-specified priors and fixed values that cannot work."""

import inspect
from collections.abc import Iterable
from numbers import Real

import bambi as bmb
import numpy as np
import pymc as pm
import pytensor
from pymc.distributions.distribution import support_point
from pytensor.compile.mode import Mode

from bambi_circmix import _bambi
from bambi_circmix.spec import MixtureSpec

_VARIABLE_OPTIONS = ("default_transform", "initval", "shape", "transform")


def validate_fixed_value(value: Real, parameter: str, mixture: MixtureSpec) -> None:
    """Raise ValueError unless ``value`` is finite and within the bounds of ``parameter``."""
    role = mixture.role_specs[mixture.roles[parameter]]
    if not (np.isfinite(float(value)) and role.lower <= float(value) <= role.upper):
        raise ValueError(
            f"'{parameter}' cannot be {value}: it lies between {role.lower:g} and {role.upper:g}."
        )


def validate_parameter_prior(prior: bmb.Prior, parameter: str, mixture: MixtureSpec) -> None:
    """Raise an error unless ``prior`` suits ``parameter`` on its response scale."""
    validate_prior(prior, parameter)
    is_log_odds = parameter != "weight" and mixture.roles[parameter] == "weight"
    if is_log_odds and _is_probability_prior(prior):
        raise ValueError(
            f"'{parameter}' is log-odds, which a {prior.name} prior for a probability does not "
            "suit. For the mixture weights, give {'weight': bmb.Prior('Dirichlet', a=...)}."
        )


def validate_prior(prior: object, name: str, *, is_group_term: bool = False) -> None:
    """Raise an error unless ``prior`` is proper, and has a hyperprior just if ``is_group_term``.

    ``name`` is the term or parameter, for messages.
    """
    if not isinstance(prior, bmb.Prior):
        raise TypeError(f"The prior of '{name}' must be a bmb.Prior, not {prior!r}.")
    hyperpriors = {
        argument: value for argument, value in prior.args.items() if isinstance(value, bmb.Prior)
    }
    if bool(hyperpriors) != is_group_term:
        raise ValueError(
            f"The prior of '{name}' is {prior}, but group terms, and they alone, take a "
            "hyperprior, as in Prior('Normal', mu=0, sigma=Prior('HalfNormal', sigma=1))."
        )
    for argument, hyperprior in hyperpriors.items():
        validate_prior(hyperprior, f"{name}_{argument}")
    if prior.dist is not None or prior.name == "Dirichlet":
        return
    try:
        is_proper = prior.name not in ("Flat", "HalfFlat") and _has_density(prior, hyperpriors)
    except (TypeError, ValueError) as error:
        reason = str(error).splitlines()[0]
        raise ValueError(f"The prior of '{name}', {prior}, is not valid: {reason}") from None
    if not is_proper:
        raise ValueError(
            f"The {prior.name} prior of '{name}' is improper. Any component may be empty, so the "
            "posterior would be improper too. Give a wide proper prior, or none."
        )


def _is_probability_prior(prior: bmb.Prior) -> bool:
    """Tell whether the support of ``prior`` lies in [0, 1]."""
    if prior.name == "Uniform":
        bounds = prior.args.get("lower", 0), prior.args.get("upper", 1)
        return bool(np.min(bounds) >= 0 and np.max(bounds) <= 1)
    return prior.name in ("Beta", "Kumaraswamy", "LogitNormal")


def _has_density(prior: bmb.Prior, hyperparameters: Iterable[str]) -> bool:
    """Tell whether ``prior`` has a positive density at its center; one of infinite width has not.

    The arguments named in ``hyperparameters`` are set to 1.
    """
    distribution = _bambi.get_prior_distribution(prior)
    keywords = inspect.signature(getattr(distribution, "dist", distribution)).parameters
    if unknown := set(prior.args) - {*keywords, *_VARIABLE_OPTIONS}:  # PyMC would ignore sd=
        raise TypeError(f"{prior.name} has no argument '{min(unknown)}'.")
    with pm.Model(model=None) as model:
        distribution("prior", **prior.args | dict.fromkeys(hyperparameters, 1.0))
    if prior.name == "VonMises":  # its mean is in the user's units, and so may exceed π
        return True
    graphs = [pm.logp(variable, support_point(variable)) for variable in model.free_RVs]
    with np.errstate(all="ignore"):
        log_densities = pytensor.function([], graphs, mode=Mode("py", None))()
    return all((log_density > -np.inf).all() for log_density in log_densities)
