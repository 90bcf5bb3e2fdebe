"""The default priors. ``docs/priors.md`` gives the reasons for the numbers."""

import math
from typing import Any, NamedTuple

import bambi as bmb
import numpy as np
import pymc as pm

from bambi_circmix import _bambi, links
from bambi_circmix._utils.typing import FloatArray
from bambi_circmix.design.centering import is_binary
from bambi_circmix.design.layout import CoefficientLayout
from bambi_circmix.design.terms import Term
from bambi_circmix.priors.distributions import (
    DefaultPrior,
    DirichletLogOdds,
    KappaScaled,
    LinkNormal,
    LogNormalMixture,
    SharedSd,
    SumToZero,
    add_circular_variable,
)
from bambi_circmix.spec import MixtureSpec

# Of log kappa. The tail keeps the prior from pulling a kappa in the thousands downwards.
LOG_KAPPA = {"mu": 2.0, "sigma": 1.3, "tail_mu": 6.0, "tail_weight": 0.15}

_PERIODS_ACROSS_RANGE = 0.6  # the scale of a mean's change over the range of a covariate
# Under softplus, the scales of effects and of group sds are multiplied by 1 + growth × kappa.
_EFFECT_GROWTH = 0.5
_GROUP_SD_GROWTH = 0.15


class SharedWeightSpec(NamedTuple):
    """The arguments of a `SharedWeightPrior`."""

    source: str  # the name of the variable that is common to all the weights
    position: int  # the parameter's index among the weight parameters
    component_count: int  # the weight parameters and the reference


def build_natural_prior(mixture: MixtureSpec, parameter: str) -> bmb.Prior:
    """Return the prior of a parameter that has no formula, and so no link."""
    role = mixture.roles[parameter]
    if role == "mu":
        return DefaultPrior(
            "CircularUniform", dist=add_circular_variable, period=mixture.circle.period
        )
    if role == "kappa":
        return _build_kappa_prior(mixture, "identity")
    if role != "weight":
        role_spec = mixture.role_specs[role]
        link = role_spec.links[0]
        distribution = LinkNormal(link, role_spec.lower, role_spec.upper)
        name = f"{link.name.capitalize()}Normal"
        return DefaultPrior(name, dist=distribution, sigma=link.effect_scale)
    if mixture.weight_is_probability:
        return DefaultPrior("Beta", alpha=1, beta=1)
    return DefaultPrior("Logistic", mu=0, s=1)


def _build_kappa_prior(mixture: MixtureSpec, link: str) -> bmb.Prior:
    """Return the prior of a kappa, or of its intercept or cell means under ``link``."""
    names = {"identity": "LogNormal", "log": "Normal", "softplus": "SoftplusLogNormal"}
    arguments = dict(LOG_KAPPA)
    if mixture.resolution:
        # Rounded angles cannot rule out an sd far below their step, so the tail must not lie there.
        max_log_kappa = 2 * math.log(2 / (mixture.resolution * mixture.circle.radians_per_unit))
        arguments["tail_mu"] = min(max(max_log_kappa, LOG_KAPPA["mu"]), LOG_KAPPA["tail_mu"])
    return DefaultPrior(f"{names[link]}Mixture", dist=LogNormalMixture(link), **arguments)


def default_priors(model: bmb.Model) -> dict[str, Any]:
    """Return a model's default priors.

    Parameters
    ----------
    model : bambi.Model
        A model with one of this package's families.

    Returns
    -------
    dict
        The argument of ``model.set_priors``. It covers every term, so set your own afterwards.

    Examples
    --------
    >>> model.set_priors(cm.default_priors(model))  # doctest: +SKIP
    """
    layout = CoefficientLayout(model)
    priors: dict[str, Any] = {}
    for term in layout.terms:
        if term.source is None:
            priors[term.parameter] = build_natural_prior(layout.mixture, term.parameter)
        else:
            priors.setdefault(term.parameter, {})[term.key] = build_term_prior(layout, term)
    return priors


def build_term_prior(layout: CoefficientLayout, term: Term, *, shared: bool = True) -> bmb.Prior:
    """Return a term's prior. With ``shared``, weights that have one formula are exchangeable."""
    shared_spec = build_shared_weight_spec(layout, term) if shared else None
    if term.groups:
        return _build_group_prior(layout, term, shared_spec)
    if term.is_intercept_like:
        return _build_intercept_prior(layout, term, shared_spec)
    return _build_effect_prior(layout, term, shared_spec)


def _build_group_prior(
    layout: CoefficientLayout, term: Term, shared_spec: SharedWeightSpec | None
) -> bmb.Prior:
    """Return the prior of group effects, with the hyperprior of their sd."""
    link = layout.links[term.parameter]
    unit = 1.0
    if term.role == "mu":
        # The means divide the circle; a group effect that reaches another mean confounds labels.
        unit = layout.mixture.circle.period / layout.mixture.direction_count
    sd_arguments = {"nu": 4, "sigma": link.group_sd_scale * unit / _compute_span(layout, term)}
    if term.role == "kappa" and link is links.SOFTPLUS:
        sd = _build_kappa_scaled_prior(layout, term, "HalfStudentT", _GROUP_SD_GROWTH, sd_arguments)
        return DefaultPrior("Normal", mu=0, sigma=sd)
    if shared_spec is None:
        return DefaultPrior("Normal", mu=0, sigma=DefaultPrior("HalfStudentT", **sd_arguments))
    sd_spec = shared_spec._replace(source=shared_spec.source.replace("_offset", "_sigma_offset"))
    sd = DefaultPrior("HalfStudentT", dist=SharedSd(*sd_spec), **sd_arguments)
    return DefaultPrior(
        "SumToZeroNormal", dist=SumToZero(*shared_spec), noncentered=False, sigma=sd
    )


def _build_intercept_prior(
    layout: CoefficientLayout, term: Term, shared_spec: SharedWeightSpec | None
) -> bmb.Prior:
    """Return the prior of an intercept or of cell means."""
    mixture = layout.mixture
    link = layout.links[term.parameter]
    if term.role == "kappa":
        return _build_kappa_prior(mixture, link.name)
    if term.role == "mu":
        return build_natural_prior(mixture, term.parameter)
    if term.role != "weight":
        return DefaultPrior("Normal", mu=0, sigma=link.effect_scale)
    if shared_spec is None:
        return DefaultPrior("Logistic", mu=0, s=1)
    log_odds = DirichletLogOdds(*shared_spec, reference=mixture.weight_names.index(None))
    return DefaultPrior("Dirichlet", dist=log_odds, a=np.ones(len(mixture.weight_names)))


def _build_effect_prior(
    layout: CoefficientLayout, term: Term, shared_spec: SharedWeightSpec | None
) -> bmb.Prior:
    """Return the prior of common contrasts or slopes."""
    link = layout.links[term.parameter]
    unit = layout.mixture.circle.period if term.role == "mu" else 1.0
    if term.role == "mu" and not term.is_periodic.all():
        # The heavy tail admits slopes of many periods.
        sigma = _PERIODS_ACROSS_RANGE * unit / _compute_span(layout, term, is_full_range=True)
        return DefaultPrior("StudentT", nu=3, mu=0, sigma=sigma)
    sigma = link.effect_scale * unit / _compute_span(layout, term)
    if shared_spec is not None:
        return DefaultPrior("SumToZeroNormal", dist=SumToZero(*shared_spec), sigma=sigma)
    if term.role == "kappa" and link is links.SOFTPLUS:
        arguments = {"nu": 3, "mu": 0, "sigma": sigma}
        return _build_kappa_scaled_prior(layout, term, "StudentT", _EFFECT_GROWTH, arguments)
    return DefaultPrior("Normal", mu=0, sigma=sigma)


def _build_kappa_scaled_prior(
    layout: CoefficientLayout, term: Term, name: str, growth: float, arguments: dict[str, Any]
) -> bmb.Prior:
    """Return PyMC's prior ``name``, with the sigma of ``arguments`` times 1 + growth × kappa.

    For each column of ``term``, kappa is that of the intercept in the rows on which it acts.
    """
    intercept = layout.get_intercept_term(term.parameter)
    if intercept is None:  # a typical kappa is used instead
        sigma = arguments["sigma"] * (1 + growth * math.exp(LOG_KAPPA["mu"]))
        return DefaultPrior(name, **arguments | {"sigma": sigma})
    is_active = _bambi.evaluate_term(term.source) != 0  # (row, column)
    active_counts = np.maximum(is_active.sum(axis=0), 1)
    intercept_weights = is_active.T @ intercept.evaluate_columns(0) / active_counts[:, None]
    distribution = KappaScaled(getattr(pm, name), growth, intercept.source, intercept_weights)
    return DefaultPrior(f"KappaScaled{name}", dist=distribution, **arguments)


def build_shared_weight_spec(layout: CoefficientLayout, term: Term) -> SharedWeightSpec | None:
    """Return the spec of a weight's ``term``, if several weights all have the same formula."""
    weights = layout.mixture.get_parameters("weight")
    if term.role != "weight" or len(weights) < 2:
        return None
    if len({_list_term_keys(layout, name) for name in weights}) > 1:
        return None
    return SharedWeightSpec(
        source=_bambi.sanitize_variable_name(f"weight_{term.key}_offset"),
        position=weights.index(term.parameter),
        component_count=len(weights) + 1,
    )


def _list_term_keys(layout: CoefficientLayout, parameter: str) -> tuple[str | None, ...]:
    """List the text of a parameter's terms and offsets; None stands for having no formula."""
    keys = [term.key if term.source else None for term in layout.get_terms(parameter)]
    return *keys, *layout.get_offset_terms(parameter)


def _compute_span(
    layout: CoefficientLayout, term: Term, *, is_full_range: bool = False
) -> FloatArray:
    """Return the (column) of spans of a term's covariates. An interaction multiplies them.

    A span is two sds, or the range if that is smaller, the covariate is binary or
    ``is_full_range`` is true.
    """
    parts = [part for part in _bambi.get_parts(term.source) if part.kind == "numeric"]
    if all(map(_bambi.is_covariate, parts)):
        covariates = [layout.centering.evaluate_part(part) for part in parts]
    else:  # a spline
        covariates = [layout.centering.evaluate_term(term.source)]
    span = np.ones(len(term.is_periodic))
    for values in covariates:
        extent = np.ptp(values, axis=0)
        # A change of two sds is comparable to the contrast of a balanced binary factor.
        spread = np.minimum(2 * values.std(axis=0), extent)
        spread = np.where(is_full_range | is_binary(values), extent, spread)
        span *= np.where(extent > 0, spread, 1.0)
    return span
