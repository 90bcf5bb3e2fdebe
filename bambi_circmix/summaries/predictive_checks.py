"""Predictive checks: ways in which the data may differ from the model's replicates."""

import bambi as bmb
import pandas as pd
import xarray as xr

from bambi_circmix._utils.typing import RandomSeed
from bambi_circmix.design.columns import get_predictor_columns
from bambi_circmix.design.layout import CoefficientLayout
from bambi_circmix.distributions import DISTRIBUTIONS
from bambi_circmix.posterior.result import FitResult
from bambi_circmix.spec import MixtureSpec
from bambi_circmix.summaries.discrepancies import (
    Discrepancies,
    Statistic,
    compute_discrepancies,
    select_group_columns,
)
from bambi_circmix.summaries.residuals import compute_residuals
from bambi_circmix.summaries.tables import By

_P_VALUE_THRESHOLD = 0.01


def predictive_check(
    model: bmb.Model, idata: xr.DataTree, *, by: By = None, random_seed: RandomSeed = 0
) -> pd.DataFrame:
    """Compare the data with replicates from the fit, in ways that a mixture can fail.

    Parameters
    ----------
    model : bambi.Model
    idata : xarray.DataTree
        The result of ``model.fit()``.
    by : str or list of str, optional
        The column that identifies the groups, which need not be in the model; by default the
        model's finest grouping factor. Each group's rows are assumed to be in order of time.
    random_seed : int or numpy.random.Generator
        Fixed by default, so that the table and the plot agree.

    Returns
    -------
    pandas.DataFrame
        A row per ``level`` and ``statistic``: its ``observed`` and ``replicated`` means, the
        proportion ``p`` of draws whose replicate is as extreme as the data, whether it is
        ``flagged`` (p < 0.01), and if so, ``advice``.
    """
    fit = FitResult.load_with_diagnostics(model, idata)
    return build_check_table(fit.layout, by, compute_discrepancies(fit, by, random_seed))


def build_check_table(
    layout: CoefficientLayout, by: By, discrepancies: Discrepancies
) -> pd.DataFrame:
    """Return the table of `predictive_check`, from the ``discrepancies`` computed with ``by``."""
    records = []
    for statistic, (observed, replicated) in discrepancies.items():
        p_value = (replicated >= observed).mean()
        if statistic.level == "serial":  # two-sided: negative autocorrelation is dependence too
            p_value = min(1, 2 * p_value, 2 * (replicated <= observed).mean())
        is_flagged = p_value < _P_VALUE_THRESHOLD
        records.append(
            {
                "level": statistic.level,
                "statistic": statistic.name,
                "observed": observed.mean(),
                "replicated": replicated.mean(),
                "p": p_value,
                "flagged": is_flagged,
                "advice": _build_advice(layout, by, statistic) if is_flagged else "",
            }
        )
    return pd.DataFrame(records)


def _build_advice(layout: CoefficientLayout, by: By, statistic: Statistic) -> str:
    """Say what to try for a flagged ``statistic``, leaving out what the model already has."""
    if statistic.level == "population":
        return _build_population_advice(layout.mixture)
    if statistic.level == "group":
        return _build_group_advice(layout, select_group_columns(layout, by), statistic.name)
    return (
        "If the rows are in order of time, they are not independent, and intervals are too "
        "narrow. Thin the rows, or model what changes slowly."
    )


def _build_population_advice(mixture: MixtureSpec) -> str:
    options = ["another component"]
    if "uniform" not in mixture.names:
        options.append("a uniform one")
    if mixture.nonuniform_count:
        for name, distribution in DISTRIBUTIONS.items():
            if distribution != mixture.distribution:
                options.append(f"shape={name!r}")
    return f"The shape is wrong. Try {', or '.join(options)}."


def _build_group_advice(layout: CoefficientLayout, group_columns: list[str], role: str) -> str:
    """Advise on the groups of ``group_columns``, which differ in the parameters of ``role``."""
    grouping = get_predictor_columns(layout.model).grouping

    def has_group_term(parameter: str) -> bool:
        return any(
            term.groups and set(grouping[term.factor]) == set(group_columns)
            for term in layout.get_terms(parameter)
        )

    roles = layout.mixture.roles
    parameters = [name for name in roles if roles[name] == role]
    ungrouped_parameters = [name for name in parameters if not has_group_term(name)]
    if not ungrouped_parameters:
        return (
            "Groups differ in a way that the model's terms miss. Look for a missing predictor or "
            "group slope, another component, or rows that depend on the previous one."
        )
    names = role if ungrouped_parameters == parameters else ", ".join(ungrouped_parameters)
    return (
        f"Groups differ more than the model allows. Add a group term to the formula of {names}: "
        f"(1|{':'.join(group_columns)})."
    )


def residuals(model: bmb.Model, idata: xr.DataTree) -> pd.Series:
    """Give each row's circular PIT residual, which is uniform on (0, 1) if the model is right.

    It is the fitted probability of the arc that ends at the row's angle, and starts opposite the
    row's first component. So 0 and 1 are the same angle. A rounded angle gets a random position
    within its interval, the same in every call.

    Parameters
    ----------
    model : bambi.Model
    idata : xarray.DataTree
        The result of ``model.fit()``. From 20 to 400 of its draws are used, fewer for more rows.

    Returns
    -------
    pandas.Series
        On the data's index, in which a row with a count appears that many times.
    """
    return compute_residuals(FitResult.load_with_diagnostics(model, idata))
