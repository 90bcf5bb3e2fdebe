"""R-hat and effective sample sizes of coefficients."""

import numpy as np
from arviz_stats.base import array_stats

from bambi_circmix._utils.typing import FloatArray
from bambi_circmix.design.layout import CoefficientLayout

MAX_R_HAT = 1.01
MAX_DIVERGENCE_RATE = 0.005

_MAX_REQUIRED_ESS = 400
_MIN_DRAWS_PER_CHAIN = 8


def compute_required_ess(draw_count: int) -> float:
    """Return the effective sample size that is required of ``draw_count`` draws in all chains."""
    return min(_MAX_REQUIRED_ESS, draw_count / 4)


def compute_r_hat(draws: FloatArray) -> FloatArray:
    """Return the rank-normalized split R-hat of (coefficient, chain, draw)."""
    if _has_too_few_draws(draws):
        return np.full(len(draws), np.nan)
    coefficient_count, chain_count, draw_count = draws.shape
    if chain_count == 1:  # compare its halves
        draws = draws[..., : draw_count // 2 * 2].reshape(coefficient_count, 2, -1)
    return array_stats.rhat(draws)


def compute_ess(draws: FloatArray, method: str = "bulk") -> FloatArray:
    """Return the effective sample size of (coefficient, chain, draw), by ArviZ's ``method``."""
    if _has_too_few_draws(draws):
        return np.full(len(draws), np.nan)
    probabilities = (0.05, 0.95) if method == "tail" else None
    return array_stats.ess(draws, method=method, prob=probabilities)


def _has_too_few_draws(draws: FloatArray) -> bool:
    return not len(draws) or draws.shape[2] < _MIN_DRAWS_PER_CHAIN


def select_monitored_draws(
    layout: CoefficientLayout, coefficient_draws: FloatArray, chain_count: int
) -> tuple[list[str], FloatArray]:
    """Return the names and the (coefficient, chain, draw) on which convergence is tested."""
    includes_groups = layout.model.checks_group_convergence
    terms = [term for term in layout.variables if includes_groups or not term.groups]
    indices = [index for term in terms for index in term.indices.ravel()]
    names = [name for term in terms for name in term.coefficient_names]
    draws_per_chain = coefficient_draws.shape[1] // chain_count
    return names, coefficient_draws[indices].reshape(len(indices), chain_count, draws_per_chain)
