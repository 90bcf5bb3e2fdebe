"""The conditions that a table has rows for, in a typical group or across the population.

A *condition* is one row of predictors. Its parameters have a *group* axis, which holds either one
group (a typical or a named one) or many simulated groups that represent the population.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

import numpy as np
import pandas as pd
from scipy.special import ndtri

from bambi_circmix._utils.indices import factorize_columns, subsample_draws
from bambi_circmix._utils.memory import iterate_blocks
from bambi_circmix._utils.typing import FloatArray, IntArray, Selection
from bambi_circmix.coefficients.blocks import append_new_group_effects
from bambi_circmix.design.builder import build_design
from bambi_circmix.design.columns import get_predictor_columns, validate_columns
from bambi_circmix.design.components import ComponentParameters
from bambi_circmix.design.conditions import build_typical_rows
from bambi_circmix.design.layout import CoefficientLayout

_SIMULATED_GROUP_COUNT = 64  # new groups that represent the population, in each draw
_FIRST_SIMULATED_GROUP_NAME = -(2**40)  # far from the name of any fitted group
_MAX_POPULATION_DRAW_COUNT = 1000


class Conditions:
    """The components' parameters in each condition.

    Parameters
    ----------
    layout : CoefficientLayout
    coefficient_draws : FloatArray
        (coefficient, draw).
    by : list of str
        Columns whose every value gets rows.
    data : DataFrame or None
        The conditions; by default those of `build_condition_rows`.
    population : bool
        Whether to average over the groups that the rows do not name, or set their effects to 0.
    has_typical_rows : bool
        Whether ``data`` came from `build_condition_rows`. The directions of its non-targets are
        then arbitrary, so those components are treated as uniform.

    Attributes
    ----------
    table : DataFrame
        The columns that identify each condition.
    """

    def __init__(
        self,
        layout: CoefficientLayout,
        coefficient_draws: FloatArray,
        by: list[str],
        data: pd.DataFrame | None,
        *,
        population: bool,
        has_typical_rows: bool = False,
    ) -> None:
        if data is None:
            data = build_condition_rows(layout, by)
            has_typical_rows = True
        validate_columns(data, by)
        components = layout.mixture.components
        self._has_arbitrary_direction = np.array(
            [has_typical_rows and bool(component.column) for component in components]
        )

        categorical, numeric, grouping = get_predictor_columns(layout.model)
        factors = {factor for factor, columns in grouping.items() if set(columns) <= set(data)}
        table_columns = {*by, *categorical, *numeric, *layout.mixture.latent.columns}
        for factor in factors:
            table_columns.update(grouping[factor])
        if not has_typical_rows:
            table_columns.update(layout.mixture.non_target_columns)
        self.table = data[[name for name in data if name in table_columns]].reset_index(drop=True)

        absent_columns = {name for name in chain(*grouping.values()) if name not in data}
        self._group_count = 1
        rng = np.random.Generator(np.random.PCG64(0))
        if population and absent_columns:
            self._group_count = _SIMULATED_GROUP_COUNT
            rng = _StratifiedGenerator(rng.bit_generator)
            data = _repeat_for_simulated_groups(data, absent_columns)
            factors = set(grouping)
            coefficient_draws = subsample_draws(coefficient_draws, _MAX_POPULATION_DRAW_COUNT)
        self._design = build_design(layout, data, groups=factors)
        self._coefficient_draws = append_new_group_effects(self._design, coefficient_draws, rng)
        self._update_weights = self._design.latent.build_weight_update(self._coefficient_draws)

    def __getitem__(self, conditions: Selection | list[int]) -> ComponentParameters:
        """Return the parameters of ``conditions``, as (component, condition, group, draw)."""
        patterns = self._design.pattern_index.reshape(-1, self._group_count)[conditions]
        components = self._design.evaluate_components(self._coefficient_draws, patterns.ravel())
        components = self._update_weights(components, patterns.ravel())
        components.kappa[self._has_arbitrary_direction] = 0
        return components.map(lambda values: values.reshape(len(values), *patterns.shape, -1))

    def __iter__(self) -> Iterator[ComponentParameters]:
        """Yield the parameters of all conditions, in blocks."""
        condition_size = self._group_count * self._coefficient_draws.shape[1]
        return (self[block] for block in iterate_blocks(len(self.table), condition_size))


def _repeat_for_simulated_groups(data: pd.DataFrame, columns: set[str]) -> pd.DataFrame:
    """Repeat each row once for each simulated group, whose name goes in the new ``columns``."""
    group_names = _FIRST_SIMULATED_GROUP_NAME - np.arange(_SIMULATED_GROUP_COUNT)
    repeated = data.iloc[np.arange(len(data)).repeat(_SIMULATED_GROUP_COUNT)]
    return repeated.assign(**dict.fromkeys(columns, np.tile(group_names, len(data))))


class _StratifiedGenerator(np.random.Generator):
    """Stratifies the effects of new groups, so that Monte Carlo error does not widen intervals."""

    def normal(self, size: tuple[int, ...]) -> FloatArray:  # type: ignore[override]
        """Return (group, ...) normal quantiles, permuted independently along the group axis."""
        group_count = size[0]
        quantiles = ndtri((np.arange(group_count) + 0.5) / group_count)
        standardized = np.broadcast_to(quantiles / quantiles.std(), size[::-1])
        return self.permuted(standardized, axis=-1).T


def build_condition_rows(
    layout: CoefficientLayout, by: list[str], *, shares_covariates: bool = False
) -> pd.DataFrame:
    """Return `build_typical_rows`, in which a group that ``by`` names keeps its predictors."""
    model = layout.model
    for name in by:
        validate_predictor(layout, name)
    _, numeric, grouping = get_predictor_columns(model)
    grouping_columns = list(chain(*grouping.values(), layout.mixture.latent.columns))
    if set(by) & set(grouping_columns):
        # A group keeps the columns that are constant in it: an animal's body mass, or its site.
        groups = model.data.groupby(by, observed=True)
        by = by + [name for name in grouping_columns + numeric if groups[name].nunique().max() == 1]
    return build_typical_rows(model, by, shares_covariates=shares_covariates)


def build_context_rows(layout: CoefficientLayout, by: list[str], variable: str) -> pd.DataFrame:
    """Return the `build_condition_rows` that still differ once a numeric ``variable`` is set."""
    rows = build_condition_rows(layout, by, shares_covariates=True)
    context_index = compute_context_index(rows, get_context_columns(layout, rows, variable))
    first_indices = np.unique(context_index, return_index=True)[1]
    return rows.iloc[first_indices].reset_index(drop=True)


def get_context_columns(layout: CoefficientLayout, rows: pd.DataFrame, variable: str) -> list[str]:
    """Name the columns of ``rows`` that are held fixed while ``variable`` changes."""
    return [name for name in rows if name not in (variable, *layout.mixture.non_target_columns)]


def compute_context_index(rows: pd.DataFrame, columns: list[str]) -> IntArray:
    """Return a (row) index that is equal for ``rows`` with equal values in ``columns``."""
    return factorize_columns([rows[name] for name in columns], len(rows))


def validate_predictor(layout: CoefficientLayout, name: str) -> None:
    """Raise ValueError unless a formula or the latent process uses the column ``name``."""
    validate_columns(layout.model.data, [name])
    categorical, numeric, grouping = get_predictor_columns(layout.model)
    predictors = list(dict.fromkeys(chain(categorical, numeric, *grouping.values())))
    if name not in (*predictors, *layout.mixture.latent.columns):
        raise ValueError(
            f"'{name}' is not a predictor of this model, which has {predictors or 'none'}. Put it "
            "in a formula; cm.membership and cm.density can also average rows by any column."
        )


def pool_groups(components: ComponentParameters) -> ComponentParameters:
    """Reduce (component, condition, group, draw) parameters over the groups, by moment matching.

    Each component gets its mean weight, and the mean resultant vector of its pooled angles.
    """
    group_count = components.mu.shape[2]
    if group_count == 1:
        return components[:, :, 0]
    pooled = components.match_moments(axis=2)
    return replace(pooled, log_weight=pooled.log_weight - np.log(group_count))
