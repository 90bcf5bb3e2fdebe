"""The fitted density."""

from collections.abc import Sequence
from typing import NamedTuple

import bambi as bmb
import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from bambi_circmix._utils.typing import FloatArray
from bambi_circmix.circle import Circle
from bambi_circmix.design.builder import build_design
from bambi_circmix.posterior.result import FitResult
from bambi_circmix.summaries.averaging import DensityAverager
from bambi_circmix.summaries.intervals import summarize_draws
from bambi_circmix.summaries.tables import (
    SUMMARY_COLUMNS,
    By,
    compute_group_keys,
    join_predictor_columns,
)

_DEFAULT_ANGLE_COUNT = 181
_COUNT_EPSILON = 1e-300  # avoids 0 / 0 in a group whose counts are all 0


class DensityCurves(NamedTuple):
    """Densities per unit, averaged within groups of rows. The statistics are `SUMMARY_COLUMNS`."""

    angles: FloatArray  # (angle), in the response's units
    group_keys: pd.DataFrame  # each group's values of ``by``
    mixture: FloatArray  # (statistic, group, angle)
    components: FloatArray  # (statistic, group, component name, angle): weight × density


def density(
    model: bmb.Model,
    idata: xr.DataTree,
    *,
    at: ArrayLike | None = None,
    by: By = None,
    components: bool = False,
    relative: bool = False,
    data: pd.DataFrame | None = None,
    prob: float | None = None,
) -> pd.DataFrame:
    """Give the fitted density per unit, averaged over rows, for comparison with their histogram.

    Where many rows differ in their parameters, it uses fewer draws, but at least 200.

    Parameters
    ----------
    model : bambi.Model
    idata : xarray.DataTree
        The result of ``model.fit()``.
    at : array_like, optional
        Angles; by default 181, from one end of the data's range to the other.
    by : str or list of str, optional
        Columns within whose values to average.
    components : bool
        Whether to give each component's density times its weight, instead of their sum.
    relative : bool
        Whether angles are measured from each row's target: the offset of the first mean.
    data : pandas.DataFrame, optional
        The rows to average over, instead of the model's data.
    prob : float, optional
        The mass of the central interval; by default ArviZ's ``rcParams["stats.ci_prob"]``.

    Returns
    -------
    pandas.DataFrame
        The columns ``by``, ``component`` (with ``components=True``), ``angle``, ``mean``, ``lower``
        and ``upper``.
    """
    fit = FitResult.load_with_diagnostics(model, idata)
    curves = compute_density_curves(fit, at=at, by=by, relative=relative, data=data, prob=prob)
    levels: dict[str, Sequence[int | str]] = {"group": range(len(curves.group_keys))}
    statistics = curves.mixture
    if components:
        levels["component"] = fit.layout.mixture.names
        statistics = curves.components
    index = pd.MultiIndex.from_product([*levels.values(), curves.angles], names=[*levels, "angle"])
    table = index.to_frame(index=False)
    table[SUMMARY_COLUMNS] = statistics.reshape(len(SUMMARY_COLUMNS), -1).T
    group_index = table.pop("group")
    return join_predictor_columns(curves.group_keys.iloc[group_index], table)


def compute_density_curves(
    fit: FitResult,
    *,
    at: ArrayLike | None,
    by: By,
    relative: bool,
    data: pd.DataFrame | None,
    prob: float | None,
) -> DensityCurves:
    """Return the curves of `density`, whose keywords these are."""
    mixture = fit.layout.mixture
    circle = mixture.circle
    angles = _resolve_angles(circle, at, relative)
    design = build_design(fit.layout, data)
    group_index, group_keys = compute_group_keys(design, data, by)

    # The distinct pairs of a group and a pattern, sorted by group.
    pattern_count = len(design.pattern_sizes)
    pair_codes, pair_index = np.unique(
        group_index * pattern_count + design.pattern_index, return_inverse=True
    )
    pair_groups, pair_patterns = np.divmod(pair_codes, pattern_count)
    pair_counts = np.bincount(pair_index, design.counts) + _COUNT_EPSILON

    averager = DensityAverager(
        design,
        fit.extend_to_new_groups(design),
        pair_groups,
        pair_patterns,
        origins=design.first_mean_offset if relative else np.zeros(pattern_count),
        radians=angles * circle.radians_per_unit,
    )
    group_starts = np.flatnonzero(np.diff(pair_groups)) + 1
    summaries = []
    for pairs in np.split(np.arange(len(pair_codes)), group_starts):
        densities = averager.average_densities(pair_patterns[pairs], pair_counts[pairs])
        densities = np.add.reduceat(densities, mixture.first_index_by_name)
        curve_draws = np.vstack([densities.sum(axis=0)[None], densities])
        summaries.append(summarize_draws(curve_draws * circle.radians_per_unit, prob))
    statistics = np.stack(summaries, axis=1)
    return DensityCurves(angles, group_keys, statistics[:, :, 0], statistics[:, :, 1:])


def _resolve_angles(circle: Circle, at: ArrayLike | None, relative: bool) -> FloatArray:
    """Return the angles ``at``, or by default a grid, which is centered on 0 if ``relative``."""
    if at is None:
        start = circle.signed.start if relative else circle.start
        return start + np.linspace(0, circle.period, _DEFAULT_ANGLE_COUNT)
    angles = circle.validate_angles(np.ravel(at), "at")
    if not len(angles):
        raise ValueError("at= holds no angles. Leave it out to get a grid.")
    return angles
