"""What the priors imply on the response scale."""

from itertools import chain

import bambi as bmb
import numpy as np
import pandas as pd
import xarray as xr

from bambi_circmix._utils.typing import FloatArray, RandomSeed
from bambi_circmix.coefficients.blocks import append_new_group_effects
from bambi_circmix.design.basis import build_centered_basis
from bambi_circmix.design.builder import build_design
from bambi_circmix.design.columns import get_predictor_columns
from bambi_circmix.design.conditions import build_typical_rows
from bambi_circmix.design.layout import CoefficientLayout
from bambi_circmix.design.matrices import Design
from bambi_circmix.summaries.intervals import compute_eti_quantiles
from bambi_circmix.summaries.tables import join_predictor_columns


def prior_table(
    model: bmb.Model,
    *,
    draws: int = 4000,
    prob: float | None = None,
    random_seed: RandomSeed = None,
) -> pd.DataFrame:
    """Show what the priors imply for directions, kappas and weights.

    With ``shape="skewed"``, the table also has ``skew``.

    Parameters
    ----------
    model : bambi.Model
    draws : int
        The number of draws from the priors.
    prob : float, optional
        The mass of the central interval; by default ArviZ's ``rcParams["stats.ci_prob"]``.
    random_seed : int, optional

    Returns
    -------
    pandas.DataFrame
        The rows of `components` with ``median``, ``lower`` and ``upper``, for each ``level``:
        a ``typical`` group, whose effects are 0, and any one ``group``.
    """
    layout = CoefficientLayout(model)
    mixture = layout.mixture
    prior_draws = sample_prior(layout, draws, random_seed)
    typical_rows = build_typical_rows(model, [])
    designs = _build_level_designs(layout, typical_rows)
    quantiles = [0.5, *compute_eti_quantiles(prob)]

    records = []
    for level, design in designs.items():
        rng = np.random.default_rng(random_seed)
        coefficient_draws = append_new_group_effects(design, prior_draws, rng)
        statistics = _compute_parameter_quantiles(design, coefficient_draws, quantiles)
        for row, pattern in enumerate(design.pattern_index):
            for k, name in enumerate(mixture.names):
                for parameter, values in statistics.items():
                    if k < mixture.direction_count or parameter == "weight":
                        records.append((row, level, name, parameter, *values[:, k, pattern]))
    columns = ["row", "level", "component", "parameter", "median", "lower", "upper"]
    table = pd.DataFrame(records, columns=columns)
    row_indices = table.pop("row")
    predictors = typical_rows.drop(columns=mixture.non_target_columns)
    return join_predictor_columns(predictors.iloc[row_indices], table)


def _build_level_designs(
    layout: CoefficientLayout, typical_rows: pd.DataFrame
) -> dict[str, Design]:
    """Return the design of ``typical_rows`` for each ``level`` of `prior_table`."""
    designs = {"typical": build_design(layout, typical_rows, groups=False)}
    grouping = get_predictor_columns(layout.model).grouping
    if grouping:
        first_group = {
            name: layout.model.data[name].iloc[0]
            for name in chain(*grouping.values())
            if name not in typical_rows
        }
        designs["group"] = build_design(layout, typical_rows.assign(**first_group))
    return designs


def _compute_parameter_quantiles(
    design: Design, coefficient_draws: FloatArray, quantiles: list[float]
) -> dict[str, FloatArray]:
    """Return each parameter's (quantile, component name, pattern), on the response scale."""
    mixture = design.layout.mixture
    circle = mixture.circle
    components = design.evaluate_components(coefficient_draws).merge_by_name(mixture)
    parameter_draws = {
        "mu": circle.unwrap_around_mean(components.mu / circle.radians_per_unit, axis=2),
        **components.shape_parameters,
        "weight": np.exp(components.log_weight),
    }
    statistics = {
        role: np.quantile(draws, quantiles, axis=2) for role, draws in parameter_draws.items()
    }
    statistics["mu"] = circle.wrap(statistics["mu"])
    return statistics


def sample_prior(layout: CoefficientLayout, draw_count: int, random_seed: RandomSeed) -> FloatArray:
    """Return (coefficient, draw) draws from the priors in the PyMC graph."""
    model = layout.model
    names = [term.name for term in layout.variables]
    if not names:
        return np.zeros((0, draw_count))
    if not model.built:
        model.build()
    prior: xr.DataTree = model.prior_predictive(
        draw_count, names, omit_offsets=False, random_seed=random_seed
    )
    return build_centered_basis(layout).from_centered @ layout.pack_draws(prior["prior"])
