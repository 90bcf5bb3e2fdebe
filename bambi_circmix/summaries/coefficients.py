"""The table of a fit's coefficients."""

import numpy as np
import pandas as pd

from bambi_circmix._utils.typing import FloatArray
from bambi_circmix.design.terms import Term
from bambi_circmix.posterior import convergence
from bambi_circmix.posterior.result import FitResult
from bambi_circmix.summaries.intervals import summarize_draws

_COLUMNS = ["mean", "sd", "lower", "upper", "ess_bulk", "ess_tail", "r_hat"]


def build_coefficient_table(fit: FitResult, *, prob: float | None, groups: bool) -> pd.DataFrame:
    """Return the table of `summary`, whose keywords these are."""
    layout = fit.layout
    tables = []
    for term in sorted(layout.variables, key=lambda term: bool(term.groups)):
        if groups or not term.groups:
            tables.append(_summarize_term(fit, term, prob))
        for group_term in layout.terms:
            if group_term.hyperparameters.get("sigma") is term and group_term.is_periodic.all():
                tables.append(_summarize_resultant(fit, group_term, prob))
    if not tables:
        return pd.DataFrame(columns=_COLUMNS)
    return pd.concat(tables)


def _summarize_term(fit: FitResult, term: Term, prob: float | None) -> pd.DataFrame:
    """Return the rows of the coefficients of ``term``, on the scale of the posterior."""
    circle = fit.layout.mean_circle
    if not fit.layout.is_direction(term):
        circle = circle.signed
    draws = term.storage_link.inverse(fit.coefficient_draws[term.indices.ravel()])
    statistics = summarize_draws(draws, prob)
    is_periodic = np.resize(term.is_periodic, term.indices.size)
    statistics = np.where(is_periodic, circle.wrap(statistics), statistics)
    return _build_rows(term.coefficient_names, draws, statistics, fit.chain_count)


def _summarize_resultant(fit: FitResult, group_term: Term, prob: float | None) -> pd.DataFrame:
    """Return the rows that give the sd of a periodic ``group_term`` as a resultant length."""
    sd_term = group_term.hyperparameters["sigma"]
    names = [
        f"{group_term.name}_resultant{name.removeprefix(sd_term.name)}"
        for name in sd_term.coefficient_names
    ]
    sd = fit.coefficient_draws[sd_term.indices[0]] * fit.layout.mean_circle.radians_per_unit
    lengths = np.exp(-0.5 * sd**2)  # of a wrapped normal
    return _build_rows(names, lengths, summarize_draws(lengths, prob), fit.chain_count)


def _build_rows(
    names: list[str], draws: FloatArray, statistics: FloatArray, chain_count: int
) -> pd.DataFrame:
    """Tabulate (statistic, name) ``statistics``, with the diagnostics of (name, draw) ``draws``."""
    mean, lower, upper = statistics
    chains = draws.reshape(len(draws), chain_count, -1)
    columns = {
        "mean": mean,
        "sd": draws.std(axis=1, ddof=1) if draws.shape[1] > 1 else np.nan,  # a mode has none
        "lower": lower,
        "upper": upper,
        "ess_bulk": convergence.compute_ess(chains, "bulk"),
        "ess_tail": convergence.compute_ess(chains, "tail"),
        "r_hat": convergence.compute_r_hat(chains),
    }
    return pd.DataFrame(columns, index=names)
