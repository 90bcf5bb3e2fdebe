"""Tables of coefficients, of the components' parameters, and of their differences."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

import bambi as bmb
import numpy as np
import pandas as pd
import xarray as xr

from bambi_circmix._utils.typing import FloatArray
from bambi_circmix.circle import Circle
from bambi_circmix.design.components import ComponentParameters
from bambi_circmix.posterior.result import FitResult
from bambi_circmix.spec import MixtureSpec
from bambi_circmix.summaries.coefficients import build_coefficient_table
from bambi_circmix.summaries.conditions import Conditions, pool_groups
from bambi_circmix.summaries.contrast_pairs import build_contrast_pairs
from bambi_circmix.summaries.intervals import summarize_draws
from bambi_circmix.summaries.tables import (
    SUMMARY_COLUMNS,
    By,
    convert_to_list,
    join_predictor_columns,
)

_MIN_KAPPA = 1e-300  # keeps the logarithm of the resultant length finite
_CONSTANT_TOLERANCE = 1e-9  # draws with no larger range than this are of a fixed quantity


def summary(
    model: bmb.Model, idata: xr.DataTree, *, prob: float | None = None, groups: bool = True
) -> pd.DataFrame:
    """Summarize every coefficient, with circular statistics for the periodic ones.

    Parameters
    ----------
    model : bambi.Model
    idata : xarray.DataTree
        The result of ``model.fit()``.
    prob : float, optional
        The mass of the central interval; by default ArviZ's ``rcParams["stats.ci_prob"]``.
    groups : bool
        Whether to list each group's effects, after the population-level coefficients.

    Returns
    -------
    pandas.DataFrame
        ``mean``, ``sd``, ``lower``, ``upper``, ``ess_bulk``, ``ess_tail`` and ``r_hat``, by
        Bambi's names. An interval that crosses the branch cut has ``lower > upper``. The sd of
        groups' directions is also given as a resultant length, in a row that ends in
        ``_resultant``.
    """
    fit = FitResult.load_with_diagnostics(model, idata)
    return build_coefficient_table(fit, prob=prob, groups=groups)


def components(
    model: bmb.Model,
    idata: xr.DataTree,
    *,
    by: By = None,
    data: pd.DataFrame | None = None,
    population: bool = False,
    spread: bool = False,
    prob: float | None = None,
) -> pd.DataFrame:
    """Give each component's direction, concentration and weight, on the response scale.

    By default the rows are each observed combination of the factors and of the numeric predictors
    with up to 8 values, for a typical group: one whose effects are 0. Any other covariate takes the
    observed value nearest to its mean.

    Parameters
    ----------
    model : bambi.Model
    idata : xarray.DataTree
        The result of ``model.fit()``.
    by : str or list of str, optional
        Columns whose every value gets rows too. A grouping factor gives each group's values.
    data : pandas.DataFrame, optional
        The rows to use instead. Group effects apply if their columns are present.
    population : bool
        Whether to average over the population of groups, instead of taking a typical one. A
        component's ``mu`` and ``kappa`` then describe its angles pooled across groups, so that
        differences in direction between groups lower kappa. With ``shape="skewed"``, ``skew`` is
        the weighted average over groups.
    spread : bool
        Whether to give kappa also as a circular ``sd``, in the response's units, and as a mean
        ``resultant`` length.
    prob : float, optional
        The mass of the central interval; by default ArviZ's ``rcParams["stats.ci_prob"]``.

    Returns
    -------
    pandas.DataFrame
        The predictors, ``component``, ``parameter`` (``mu``, ``kappa``, ``weight`` and, with
        ``shape="skewed"``, ``skew``), ``mean``, ``lower`` and ``upper``. An interval that crosses
        the branch cut has ``lower > upper``.
    """
    fit = FitResult.load_with_diagnostics(model, idata)
    return compute_component_table(
        fit, by=by, data=data, population=population, spread=spread, prob=prob
    )


def compute_component_table(
    fit: FitResult,
    *,
    by: By,
    data: pd.DataFrame | None,
    population: bool,
    spread: bool,
    prob: float | None,
) -> pd.DataFrame:
    """Return the table of `components`, whose keywords these are."""
    mixture = fit.layout.mixture
    conditions = Conditions(
        fit.layout, fit.coefficient_draws, convert_to_list(by), data, population=population
    )
    blocks = []
    for parameters in conditions:
        parameter_draws = _convert_to_response_scale(parameters, mixture, spread=spread)
        blocks.append(_summarize_parameters(parameter_draws, mixture.circle, prob))
    return _build_long_table(conditions.table, mixture, blocks, SUMMARY_COLUMNS)


def contrast(
    model: bmb.Model,
    idata: xr.DataTree,
    variable: str,
    *,
    levels: Sequence[Hashable] | None = None,
    by: By = None,
    population: bool = False,
    prob: float | None = None,
) -> pd.DataFrame:
    """Give each level of a predictor minus the first, in direction, kappa and weight.

    Levels are compared within each combination of the other factors in which both were observed.
    With ``shape="skewed"``, the table also has the difference in ``skew``.

    Parameters
    ----------
    model : bambi.Model
    idata : xarray.DataTree
        The result of ``model.fit()``.
    variable : str
        The predictor.
    levels : list, optional
        The levels, or a numeric predictor's values, to compare with the first of them.
    by, population, prob
        As in `components`.

    Returns
    -------
    pandas.DataFrame
        The columns of `components`, the first level (``versus``), and the probability that the
        difference is positive (``p_positive``; missing if the model fixes it). Directions
        have a signed angular difference: from 350° to 10° is +20°.

    Examples
    --------
    >>> cm.contrast(model, idata, "treatment")
    >>> cm.contrast(model, idata, "temperature", levels=[15, 25])
    """
    fit = FitResult.load_with_diagnostics(model, idata)
    mixture = fit.layout.mixture
    signed_circle = fit.layout.mean_circle.signed
    predictors, pairs = build_contrast_pairs(fit, variable, levels, convert_to_list(by), population)
    blocks = []
    for pair in pairs:
        parameter_draws = _convert_to_response_scale(pair, mixture, spread=False)
        differences = {name: draws[:, 1:] - draws[:, :1] for name, draws in parameter_draws.items()}
        differences["mu"] = signed_circle.wrap(differences["mu"])
        statistics = _summarize_parameters(differences, signed_circle, prob)
        for name, draws in differences.items():
            is_estimated = np.ptp(draws, axis=2) > _CONSTANT_TOLERANCE
            p_positive = np.where(is_estimated, (draws > 0).mean(axis=2), np.nan)
            statistics[name] = np.concatenate([statistics[name], p_positive[None]])
        blocks.append(statistics)
    return _build_long_table(predictors, mixture, blocks, [*SUMMARY_COLUMNS, "p_positive"])


def _convert_to_response_scale(
    parameters: ComponentParameters, mixture: MixtureSpec, *, spread: bool
) -> dict[str, FloatArray]:
    """Return each parameter as (component name, condition, draw), in the units of the tables.

    ``parameters`` is (component, condition, group, draw). ``spread`` adds sd and resultant.
    """
    pooled = pool_groups(parameters.merge_by_name(mixture))
    radians_per_unit = mixture.circle.radians_per_unit
    parameter_draws = {"mu": pooled.mu / radians_per_unit, **pooled.shape_parameters}
    if spread:
        length = replace(pooled, kappa=np.maximum(pooled.kappa, _MIN_KAPPA)).resultant_length
        parameter_draws["sd"] = np.sqrt(-2 * np.log(length)) / radians_per_unit
        parameter_draws["resultant"] = length
    parameter_draws["weight"] = np.exp(pooled.log_weight)
    return parameter_draws


def summarize_angles(draws: FloatArray, circle: Circle, prob: float | None) -> FloatArray:
    """Apply `summarize_draws` to (..., draw) angles, unwrapped around their circular mean."""
    return circle.wrap(summarize_draws(circle.unwrap_around_mean(draws, axis=-1), prob))


def _summarize_parameters(
    parameter_draws: dict[str, FloatArray], circle: Circle, prob: float | None
) -> dict[str, FloatArray]:
    """Reduce each parameter's (..., draw) to (statistic, ...), with ``mu`` on ``circle``."""
    statistics = {}
    for name, draws in parameter_draws.items():
        if name == "mu":
            statistics[name] = summarize_angles(draws, circle, prob)
        else:
            statistics[name] = summarize_draws(draws, prob)
    return statistics


def _build_long_table(
    predictors: pd.DataFrame,
    mixture: MixtureSpec,
    blocks: list[dict[str, FloatArray]],
    columns: list[str],
) -> pd.DataFrame:
    """Return one row for each condition in ``predictors``, component name and parameter.

    Each of the ``blocks`` holds every parameter's (statistic, component name, condition), for
    consecutive conditions. ``columns`` names the statistics.
    """
    # (parameter, statistic, component name, condition)
    values = np.concatenate([list(block.values()) for block in blocks], axis=3)
    index = pd.MultiIndex.from_product([range(len(predictors)), mixture.names, list(blocks[0])])
    table = index.to_frame(index=False, name=["condition", "component", "parameter"])
    table[columns] = values.transpose(3, 2, 0, 1).reshape(-1, len(columns))
    has_direction = table["component"].isin(mixture.names[: mixture.direction_count])
    table = table[has_direction | (table["parameter"] == "weight")]
    condition_index = table.pop("condition")
    return join_predictor_columns(predictors.iloc[condition_index], table)
