"""Initial values and wrapped priors for the samplers that use Bambi's PyMC graph."""

from itertools import islice
from typing import Any

import bambi as bmb
import numpy as np
from pymc.model.transform.conditioning import remove_value_transforms
from pytensor.compile.mode import Mode

from bambi_circmix._utils.typing import FloatArray, RandomSeed, Tensor
from bambi_circmix.coefficients.base import Potential
from bambi_circmix.coefficients.blocks import build_blocks
from bambi_circmix.design.layout import CoefficientLayout
from bambi_circmix.inference.mode_search import find_modes
from bambi_circmix.inference.parameterization import Parameterization, build_parameterization
from bambi_circmix.inference.posterior import Posterior
from bambi_circmix.posterior.relabel import iterate_label_permutations, permute_components

# Each sampler's arguments that disable a jitter of ±1, which would move the chains off the mode.
# PyMC's chains run in this process: child processes would re-run an unguarded script, and Dask's
# workers allow none.
_NO_JITTER: dict[str, dict[str, Any]] = {
    "pymc": {"init": "adapt_diag", "cores": 1},
    "nutpie": {"compile_kwargs": {"jitter_rvs": set()}},
    "numpyro": {"nuts": {"jitter": False}},
    "blackjax": {"nuts": {"jitter": False}},
}
_MAX_PERMUTATION_COUNT = 720  # all those of 6 components
_JITTER_SD = 1e-4
_LOG_ZERO = -1e99  # finite, so that sums with fewer such terms rank higher


def starts(
    model: bmb.Model, *, inference_method: str = "nutpie", random_seed: RandomSeed = None
) -> dict[str, Any]:
    """Find the best mode, and return the arguments that sample PyMC's graph from it.

    Parameters
    ----------
    model : bambi.Model
        A model with one of this package's families.
    inference_method : {"nutpie", "pymc", "numpyro", "blackjax"}
        The sampler that receives the arguments.
    random_seed : int, optional
        The seed of the mode search.

    Returns
    -------
    dict
        Keyword arguments for ``model.fit``.

    Examples
    --------
    >>> idata = model.fit(**cm.starts(model))  # doctest: +SKIP
    """
    if inference_method not in _NO_JITTER:
        raise ValueError(
            f"inference_method={inference_method!r} is not supported by starts(). Choose from "
            f"{list(_NO_JITTER)}, or call fit() alone, which also has 'laplace', 'vi' and 'map'."
        )
    if not model.built:
        model.build()
    parameterization = build_parameterization(CoefficientLayout(model))
    rng = np.random.default_rng(random_seed)
    mode = find_modes(Posterior(parameterization), rng)[0]
    return build_sampler_arguments(parameterization, mode.values, inference_method, rng)


def build_sampler_arguments(
    parameterization: Parameterization, mode: FloatArray, method: str, rng: np.random.Generator
) -> dict[str, Any]:
    """Return the arguments of Bambi's ``fit`` that start the sampler ``method`` near ``mode``.

    ``mode`` is a vector of free parameters.
    """
    model = parameterization.layout.model
    if not model.built:
        model.build()
    # nutpie rejects an initial point at which any derivative is exactly 0.
    jitter = _JITTER_SD * rng.normal(size=len(mode))
    parameters = mode + jitter
    prior = parameterization.population_prior
    population = slice(parameterization.population_count)
    unconstrained = prior.unconstrain(mode[population]) + jitter[population]
    parameters[population] = prior.constrain(unconstrained)
    if parameterization.has_complete_prior:
        initial_values = _build_initial_values(parameterization, parameters)
    else:
        initial_values = _select_best_permutation(parameterization, parameters)
    return {"inference_method": method, "initvals": initial_values, **_NO_JITTER[method]}


def _build_initial_values(
    parameterization: Parameterization, parameters: FloatArray
) -> dict[str, FloatArray]:
    """Convert the free ``parameters`` to values of the graph's free variables, by name."""
    parameters = _wrap_mean_intercepts(parameterization, parameters)
    values: dict[str, FloatArray] = {}
    for block in parameterization.blocks:
        values |= block.compute_initial_values(parameters, parameterization.indices)
    graph = parameterization.layout.model.backend.model
    return {
        variable.name: values[variable.name].reshape(_get_shape(variable))
        for variable in graph.free_RVs
        if variable.name in values
    }


def _wrap_mean_intercepts(parameterization: Parameterization, parameters: FloatArray) -> FloatArray:
    """Return a copy with each mean's intercept within half a period of its prior's ``mu``.

    The graph's variables are on the real line. Without a ``mu``, a direction is wrapped to the
    data's range, and a difference around 0.
    """
    layout = parameterization.layout
    circle = layout.mixture.circle
    parameters = parameters.copy()
    for term in layout.terms:
        if term.role == "mu" and term.is_intercept_like:
            indices = parameterization.indices[term][0, :, 0]
            default_center = circle.start + circle.period / 2 if layout.is_direction(term) else 0.0
            center = term.prior.args.get("mu", default_center)
            wrapped = center + circle.signed.wrap(parameters[indices] - center)
            is_periodic = parameterization.periods[indices] > 0
            parameters[indices] = np.where(is_periodic, wrapped, parameters[indices])
    return parameters


def _get_shape(variable: Tensor) -> tuple[int, ...]:
    if None not in variable.type.shape:
        return variable.type.shape
    return tuple(variable.shape.eval(mode="FAST_COMPILE"))


def _select_best_permutation(
    parameterization: Parameterization, parameters: FloatArray
) -> dict[str, FloatArray]:
    """Return initial values, permuted to suit the priors and potentials that the search ignored.

    A variable whose value has no finite prior density is omitted.
    """
    layout = parameterization.layout
    graph = remove_value_transforms(layout.model.backend.model)
    variables = graph.free_RVs + graph.potentials
    evaluate_logps = graph.compile_logp(variables, sum=False, mode=Mode("py", "fast_compile"))
    default_values = graph.initial_point()

    def compute_log_priors(values: dict[str, FloatArray]) -> FloatArray:
        with np.errstate(all="ignore"):
            return np.array([np.sum(logp) for logp in evaluate_logps(default_values | values)])

    def compute_total_log_prior(values: dict[str, FloatArray]) -> float:
        return np.nan_to_num(compute_log_priors(values), nan=_LOG_ZERO, neginf=_LOG_ZERO).sum()

    max_count = _MAX_PERMUTATION_COUNT if _has_one_formula_per_role(layout) else 1
    coefficients = (parameterization.to_coefficients @ parameters)[:, None]
    candidates = []
    for permutation in islice(iterate_label_permutations(layout), max_count):
        permuted = permute_components(layout, coefficients, np.array([permutation]))
        change = parameterization.from_coefficients @ (permuted - coefficients)[:, 0]
        candidates.append(_build_initial_values(parameterization, parameters + change))

    best = max(candidates, key=compute_total_log_prior)
    log_priors = zip(variables, compute_log_priors(best), strict=True)
    valid_names = {variable.name for variable, log_prior in log_priors if np.isfinite(log_prior)}
    return {name: value for name, value in best.items() if name in valid_names}


def _has_one_formula_per_role(layout: CoefficientLayout) -> bool:
    """Tell whether all parameters of a role have the same variables, offsets and fixed value."""
    roles = layout.mixture.roles
    formulas = set()
    for name, role in roles.items():
        keys = [term.key for term in layout.variables if term.parameter == name]
        formulas.add((role, layout.fixed_values.get(name), *layout.get_offset_terms(name), *keys))
    return len(formulas) == len(set(roles.values()))


def build_wrapping_potentials(
    layout: CoefficientLayout, initial_values: dict[str, FloatArray]
) -> list[Potential]:
    """Return potentials that keep periodic coefficients within a period of ``initial_values``."""
    blocks = build_blocks(layout, {term: term.prior for term in layout.terms})
    return [p for block in blocks for p in block.build_wrapping_potentials(initial_values)]
