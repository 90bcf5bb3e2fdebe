"""Sample the compiled posterior from one of its modes."""

import sys
from typing import Any

import numpy as np
import xarray as xr

from bambi_circmix._utils.resources import get_core_count
from bambi_circmix._utils.typing import FloatArray
from bambi_circmix.coefficients.base import Preconditioner
from bambi_circmix.inference import group_modes, hmc_within_gibbs, nutpie_backend
from bambi_circmix.inference.hmc_within_gibbs import ChainDraws, TransitionStatistics
from bambi_circmix.inference.posterior import Posterior
from bambi_circmix.posterior import convergence
from bambi_circmix.posterior.relabel import align_draws

_MIN_DRAWS_FOR_DIAGNOSTICS = 100  # per chain
_MAX_THINNING = 32
_MAX_NUTS_THINNING = 5

# These bound the run time of an overfitted model, whose coefficients may never mix.
_MAX_TREE_DEPTH = 6
_MAX_STEPS_PER_DRAW = 400  # leapfrog steps for each draw that is kept
_MAX_ROW_STEPS_PER_DRAW = 3e6  # the same, times `_get_row_cost`

# Costs are in units of the gradient of one component on one row with an exact angle.
_ROUNDED_ROW_COST = 4
_PARAMETER_COST = 20
_THINNING_COST_BUDGET = 1500  # a gradient that takes about as long as nutpie's overhead per step
_STEPS_PER_GROUP_UPDATE = 8  # leapfrog steps that cost as much as one update of the groups

# The leapfrog's step size shrinks with more parameters, even on a normal posterior; that of the
# exact-normal integrator does not. With few parameters its long steps get stuck in the tails, and
# on small data the time that it saves is not worth its fewer effective draws.
_MIN_SIZE_FOR_EXACT_NORMAL = 150
_MIN_COST_FOR_EXACT_NORMAL = 10_000

_NUTS_TARGET_ACCEPT = 0.8
_THINNED_NUTS_TARGET_ACCEPT = 0.9
_HMC_TARGET_ACCEPT = 0.85
_HMC_TARGET_ACCEPT_AFTER_DIVERGENCES = 0.95
_MAX_ENERGY_ERROR = 1000  # a larger one is a divergence, as in nutpie


def sample_posterior(
    posterior: Posterior, mode: FloatArray, rng: np.random.Generator, **settings: Any
) -> tuple[FloatArray, xr.Dataset]:
    """Run NUTS. If it mixes poorly, continue with HMC-within-Gibbs.

    Parameters
    ----------
    posterior : Posterior
    mode : array
        The free parameters around which the chains start.
    rng : numpy.random.Generator
    **settings
        ``max_thinning``, and those of ``nutpie.sample``. ``draws`` and ``chains`` are required.

    Returns
    -------
    coefficient_draws : array
        The aligned (coefficient, chain × draw) draws.
    sample_stats : xarray.Dataset
    """
    max_thinning = settings.pop("max_thinning", _MAX_THINNING)
    settings.setdefault("cores", min(get_core_count(), settings["chains"]))
    preconditioner = posterior.build_preconditioner(mode, posterior.compute_information(mode))
    nuts_draws, nuts_stats = _run_nuts(posterior, preconditioner, rng, max_thinning, **settings)
    coefficient_draws = _compute_aligned_coefficients(posterior, nuts_draws)
    chain_count, draw_count, _ = nuts_draws.shape

    factors = posterior.periodic_factors if draw_count > 1 else []
    if factors:
        hmc_within_gibbs.compile_sampler(posterior, preconditioner)
    is_diverging = (
        draw_count >= _MIN_DRAWS_FOR_DIAGNOSTICS
        and nuts_stats["diverging"].mean() > convergence.MAX_DIVERGENCE_RATE
    )
    mixes_poorly = bool(
        is_diverging or _compute_ess_deficit_ratio(posterior, coefficient_draws, chain_count)
    )
    if mixes_poorly:
        preconditioner = hmc_within_gibbs.estimate_preconditioner(posterior, nuts_draws)
    proposals = []
    for factor in factors:
        proposal, has_unvisited_mode = group_modes.build_mode_jump_proposal(
            posterior, preconditioner, mode, nuts_draws, factor, rng
        )
        proposals.append(proposal)
        mixes_poorly = mixes_poorly or has_unvisited_mode
    if not mixes_poorly:
        return coefficient_draws, nuts_stats

    target_accept = _HMC_TARGET_ACCEPT_AFTER_DIVERGENCES if is_diverging else _HMC_TARGET_ACCEPT
    target_accept = max(target_accept, settings.get("target_accept", 0))
    sampler = hmc_within_gibbs.HMCWithinGibbsSampler(
        posterior, preconditioner, nuts_draws, proposals, rng, target_accept, settings["cores"]
    )
    del nuts_draws, coefficient_draws  # frees their memory for the new draws
    return _sample_until_converged(
        sampler,
        nuts_stats,
        max_thinning,
        updates_groups=bool(proposals),
        show_progress=bool(settings.get("progress_bar")),
    )


def _run_nuts(
    posterior: Posterior,
    preconditioner: Preconditioner,
    rng: np.random.Generator,
    max_thinning: int,
    draws: int,
    **settings: Any,
) -> tuple[FloatArray, xr.Dataset]:
    """Return the (chain, draw, free parameter) draws of NUTS, and their statistics.

    Thin where the gradient is so cheap that more draws cost less than starting the sampler.
    """
    cost = _get_row_cost(posterior) * len(posterior.layout.mixture.components)
    cost += _PARAMETER_COST * posterior.size
    thinning = int(np.clip(_THINNING_COST_BUDGET // cost, 1, min(_MAX_NUTS_THINNING, max_thinning)))
    defaults = {
        "maxdepth": _MAX_TREE_DEPTH,
        "target_accept": _THINNED_NUTS_TARGET_ACCEPT if thinning > 1 else _NUTS_TARGET_ACCEPT,
        "exact_normal_trajectory": (
            posterior.size >= _MIN_SIZE_FOR_EXACT_NORMAL and cost >= _MIN_COST_FOR_EXACT_NORMAL
        ),
        "seed": int(rng.integers(2**62)),
    }
    trace = nutpie_backend.sample_nuts(
        posterior.arrays, preconditioner, draws=draws * thinning, **(defaults | settings)
    )

    def thin_group(name: str) -> xr.Dataset:
        return trace[name].to_dataset().thin(draw=thinning).assign_coords(draw=np.arange(draws))

    parameter_draws = thin_group("posterior")["values"].to_numpy()
    return parameter_draws, thin_group("sample_stats").assign_attrs(thinning=thinning)


def _sample_until_converged(
    sampler: hmc_within_gibbs.HMCWithinGibbsSampler,
    nuts_stats: xr.Dataset,
    max_thinning: float,
    *,
    updates_groups: bool,
    show_progress: bool,
) -> tuple[FloatArray, xr.Dataset]:
    """Double the run and its thinning until it converges, or ``max_thinning`` or its cost stops it.

    ``nuts_stats`` gives the number of draws and the initial thinning. The result is as that of
    `sample_posterior`.
    """
    posterior = sampler.posterior
    draw_count = nuts_stats.sizes["draw"]
    thinning = nuts_stats.attrs["thinning"]
    max_steps = min(_MAX_STEPS_PER_DRAW, _MAX_ROW_STEPS_PER_DRAW / _get_row_cost(posterior))

    def sample_draws(count: int) -> ChainDraws:
        if show_progress:
            message = f"Mixing is poor; continuing with HMC-within-Gibbs and thinning={thinning}."
            print(message, file=sys.stderr)
        return sampler.sample_draws(count, thinning)

    draws = sample_draws(draw_count)
    while True:
        coefficient_draws = _compute_aligned_coefficients(posterior, draws.parameters)
        steps_per_transition = draws.statistics.n_steps.mean()
        if updates_groups:
            steps_per_transition += _STEPS_PER_GROUP_UPDATE
        max_thinning = min(max_thinning, max(2, max_steps / steps_per_transition))
        deficit_ratio = _compute_ess_deficit_ratio(
            posterior, coefficient_draws, sampler.chain_count
        )
        # Stop also where even the longest run would have far too few effective draws.
        is_unattainable = thinning * deficit_ratio > 3 * max_thinning
        if not deficit_ratio or 2 * thinning > max_thinning or is_unattainable:
            break
        thinning *= 2
        draws = _thin_and_append(draws, sample_draws(draw_count // 2))

    statistics = draws.statistics._asdict()
    statistics["diverging"] = draws.statistics.energy_error > _MAX_ENERGY_ERROR
    variables = {name: (("chain", "draw"), values) for name, values in statistics.items()}
    return coefficient_draws, xr.Dataset(variables, nuts_stats.coords, {"thinning": thinning})


def _thin_and_append(earlier: ChainDraws, later: ChainDraws) -> ChainDraws:
    """Return every second of the ``earlier`` draws, ending with the last; then all ``later``."""

    def join_arrays(earlier_values: FloatArray, later_values: FloatArray) -> FloatArray:
        return np.concatenate([earlier_values[:, ::-2][:, ::-1], later_values], axis=1)

    parameters = join_arrays(earlier.parameters, later.parameters)
    statistics = map(join_arrays, earlier.statistics, later.statistics, strict=True)
    return ChainDraws(parameters, TransitionStatistics(*statistics))


def _get_row_cost(posterior: Posterior) -> int:
    """Return the cost of one component's gradient on all rows."""
    if posterior.layout.mixture.resolution > 0:
        return len(posterior.radians) * _ROUNDED_ROW_COST
    return len(posterior.radians)


def _compute_aligned_coefficients(posterior: Posterior, draws: FloatArray) -> FloatArray:
    """Convert (chain, draw, free parameter) draws to aligned (coefficient, chain × draw) ones."""
    coefficient_draws = posterior.to_coefficients @ draws.reshape(-1, posterior.size).T
    return align_draws(posterior.layout, coefficient_draws)


def _compute_ess_deficit_ratio(
    posterior: Posterior, coefficient_draws: FloatArray, chain_count: int
) -> float:
    """Return the required ESS over the lowest one; or 0 if the draws converged or are too few."""
    draws = convergence.select_monitored_draws(posterior.layout, coefficient_draws, chain_count)[1]
    if draws.shape[2] < _MIN_DRAWS_FOR_DIAGNOSTICS:
        return 0
    ess = convergence.compute_ess(draws).min()
    required_ess = convergence.compute_required_ess(coefficient_draws.shape[1])
    if ess >= required_ess and convergence.compute_r_hat(draws).max() <= convergence.MAX_R_HAT:
        return 0
    return float(required_ess / np.nan_to_num(ess, nan=1))
