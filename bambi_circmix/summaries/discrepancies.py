"""The statistics of the predictive checks.

Each statistic is a discrepancy between angles and parameters, computed in every draw for the data
and for a replicate, as in Gelman, Meng and Stern (1996), "Posterior predictive assessment of model
fitness via realized discrepancies". The *data set* axis holds those two, with the data first.
"""

from typing import NamedTuple

import numpy as np

from bambi_circmix._utils.indices import select_stratified_indices
from bambi_circmix._utils.memory import iterate_blocks
from bambi_circmix._utils.threads import map_with_rngs
from bambi_circmix._utils.typing import BoolArray, ComplexArray, FloatArray, IntArray, RandomSeed
from bambi_circmix.design.builder import build_design
from bambi_circmix.design.columns import get_predictor_columns
from bambi_circmix.design.components import ComponentParameters
from bambi_circmix.design.layout import CoefficientLayout
from bambi_circmix.design.matrices import ALL
from bambi_circmix.design.rounding import round_to_grid
from bambi_circmix.posterior.result import FitResult
from bambi_circmix.spec import MixtureSpec
from bambi_circmix.summaries.residuals import compute_pit_probabilities
from bambi_circmix.summaries.tables import By, compute_group_index, convert_to_list

_LEVELS = "population", "group", "serial"
_MOMENT_ORDERS = 2, 3, 4, 5

# Large data are subsampled in runs of consecutive rows, which keep their serial dependence.
_RUN_LENGTH = 50
_MAX_SAMPLE_SIZE = 8000  # rows × component names

_EVALUATION_BUDGET = 2e5  # rows × replicates
_MIN_REPLICATE_COUNT = 200
_MAX_REPLICATE_COUNT = 1000
_ROWS_PER_PIT_THINNING = 1000
_MAX_PIT_THINNING = 4
_MIN_SUM_OF_SQUARES = 1e-300  # avoids 0 / 0


class Statistic(NamedTuple):
    """Identifies a discrepancy."""

    level: str  # one of `_LEVELS`
    name: str


type Discrepancies = dict[Statistic, FloatArray]  # each is (data set, draw)


class _RowSample(NamedTuple):
    """The observations that are checked, sorted by group and then in the data's order."""

    row_indices: IntArray  # (row): positions in the model's data
    group_index: IntArray  # (row), numbered without gaps
    is_consecutive: BoolArray  # (row − 1): whether the next row directly follows in the same group


def select_group_columns(layout: CoefficientLayout, by: By) -> list[str]:
    """Return ``by``, or by default the columns of the model's finest grouping factor."""
    if columns := convert_to_list(by):
        return columns
    data = layout.model.data
    factors = list(get_predictor_columns(layout.model).grouping.values())
    factors += [[column] for column in layout.mixture.latent.columns]
    return max(factors, key=lambda columns: len(data[columns].drop_duplicates()), default=[])


def compute_discrepancies(fit: FitResult, by: By, random_seed: RandomSeed) -> Discrepancies:
    """Return every statistic that applies. The arguments are those of `predictive_check`."""
    layout = fit.layout
    mixture = layout.mixture
    radians_per_unit = mixture.circle.radians_per_unit
    resolution = mixture.resolution * radians_per_unit
    rng = np.random.default_rng(random_seed)

    sample = _select_rows(layout, select_group_columns(layout, by), rng)
    row_count = len(sample.row_indices)
    design = build_design(layout, subset=sample.row_indices)
    pattern_index = design.pattern_index
    observed = design.radians[:, None]
    latent = design.latent
    coefficient_draws = _select_replicate_draws(fit.coefficient_draws, row_count)
    update_weights = latent.build_weight_update(coefficient_draws)
    components = update_weights(design.evaluate_components(coefficient_draws), ALL)

    def compute_block(draws: slice, rng: np.random.Generator) -> Discrepancies:
        # The data and their replicate are evaluated under one draw of the labels that rows share.
        by_pattern = latent.sample_shared_labels(components[..., draws], rng)
        by_row = by_pattern[:, pattern_index]
        labels = by_row.select_labels(rng.random(by_row.mu.shape[1:]))
        unrounded = by_row.sample_angles(labels, rng) / radians_per_unit
        replicated = round_to_grid(unrounded, observed / radians_per_unit, mixture)
        angles = np.stack(np.broadcast_arrays(observed, radians_per_unit * replicated))

        discrepancies = _compute_moment_errors(by_pattern, pattern_index, angles - by_row.mu[0])
        watson = _compute_watson_statistic(by_row, angles[0], resolution, rng)
        discrepancies[Statistic("population", "residuals")] = watson
        scores = _compute_scores(by_row, by_pattern.first_moment[:, pattern_index], angles, mixture)
        return discrepancies | _compute_dependence(scores, sample)

    draw_blocks = iterate_blocks(coefficient_draws.shape[1], 16 * row_count)
    blocks = list(map_with_rngs(compute_block, draw_blocks, rng))
    statistics = sorted(blocks[0], key=lambda statistic: _LEVELS.index(statistic.level))
    return {
        statistic: np.hstack([block[statistic] for block in blocks]) for statistic in statistics
    }


def _select_rows(
    layout: CoefficientLayout, group_columns: list[str], rng: np.random.Generator
) -> _RowSample:
    """Subsample the model's observations, and sort them by the groups of ``group_columns``."""
    observations = layout.observations
    row_count = len(observations.angles)
    if group_columns:
        group_index, _ = compute_group_index(layout.model.data, group_columns, build_design(layout))
    else:
        group_index = np.zeros(row_count, np.int64)
    sorted_rows = np.argsort(group_index, kind="stable")
    max_count = _MAX_SAMPLE_SIZE // max(2, len(layout.mixture.names))

    # ``positions`` index ``sorted_rows``.
    is_time_ordered = observations.counts is None
    if is_time_ordered:
        run_index = np.arange(row_count) // _RUN_LENGTH
        selected_runs = select_stratified_indices(run_index[-1] + 1, max_count // _RUN_LENGTH)
        positions = np.flatnonzero(np.isin(run_index, selected_runs))
    else:  # stratified sampling would remove the sampling noise of counted rows
        total_count = observations.total_count
        selected = rng.choice(total_count, min(total_count, max_count), replace=False)
        positions = np.sort(np.argsort(sorted_rows)[observations.get_row_indices(selected)])

    row_indices = sorted_rows[positions]
    group_index = np.unique(group_index[row_indices], return_inverse=True)[1]
    is_consecutive = (np.diff(positions) == 1) & (np.diff(group_index) == 0) & is_time_ordered
    return _RowSample(row_indices, group_index, is_consecutive)


def _select_replicate_draws(coefficient_draws: FloatArray, row_count: int) -> FloatArray:
    """Return (coefficient, replicate). A fit with few draws, such as a mode, repeats them."""
    count = int(np.clip(_EVALUATION_BUDGET / row_count, _MIN_REPLICATE_COUNT, _MAX_REPLICATE_COUNT))
    draw_indices = select_stratified_indices(coefficient_draws.shape[1], count)
    return coefficient_draws[:, np.resize(draw_indices, count)]


def _compute_moment_errors(
    components: ComponentParameters, pattern_index: IntArray, deviations: FloatArray
) -> Discrepancies:
    """Return the distances between the sample's higher trigonometric moments and the model's.

    ``components`` is (component, pattern, draw). The (data set, row, draw) ``deviations`` are
    measured from the first component, so that errors do not cancel between rows whose directions
    differ.
    """
    unit_vectors = np.exp(1j * deviations)
    moments = components.distribution.compute_moments(
        components.shape_parameters, max(_MOMENT_ORDERS)
    )
    weights = np.exp(components.log_weight)
    rotations = np.exp(1j * (components.mu - components.mu[0]))
    discrepancies = {}
    for order in _MOMENT_ORDERS:
        expected = (moments[order] * weights * rotations**order).sum(axis=0)
        error = (unit_vectors**order - expected[pattern_index]).mean(axis=1)
        discrepancies[Statistic("population", f"moment {order}")] = np.abs(error)
    return discrepancies


def _compute_watson_statistic(
    components: ComponentParameters,
    observed: FloatArray,
    resolution: float,
    rng: np.random.Generator,
) -> FloatArray:
    """Return the (data set, draw) of Watson's U², the PIT residuals' distance from uniformity.

    ``components`` is (component, row, draw) and ``observed`` is (row, draw). It and ``resolution``
    are in radians.
    """
    row_count, draw_count = observed.shape
    # A replicate's residuals are uniform by construction.
    replicated_pit = rng.random(observed.shape)

    # Distribution functions are slow, and with many rows the draws differ little.
    thinning = min(_MAX_PIT_THINNING, 1 + row_count // _ROWS_PER_PIT_THINNING)
    thinned = components[..., ::thinning]
    below, within = (
        probabilities.repeat(thinning, axis=1)[:, :draw_count]
        for probabilities in compute_pit_probabilities(
            thinned, thinned.mu[0], observed[:, ::thinning], resolution
        )
    )
    observed_pit = below
    if resolution:
        observed_pit = below + within * rng.random(observed.shape)

    pit = np.stack([observed_pit % 1, replicated_pit])
    differences = np.sort(pit, axis=1) - np.arange(row_count)[:, None] / row_count
    return row_count * differences.var(axis=1) + 1 / (12 * row_count)


def _compute_scores(
    components: ComponentParameters,
    first_moment: FloatArray | ComplexArray,
    angles: FloatArray,
    mixture: MixtureSpec,
) -> dict[str, FloatArray]:
    """Return each row's centered score for each role, as (component, data set, row, draw).

    For a von Mises, a score is proportional to the derivative of the row's log-likelihood.
    ``components`` and their ``first_moment`` are (component, row, draw), and ``angles`` is
    (data set, row, draw).
    """
    nonuniform_count = mixture.nonuniform_count
    if not nonuniform_count:
        return {"mu": np.stack([np.cos(angles), np.sin(angles)])}
    components = components[:, None]
    conditioned = components.condition_on_log_likelihood(components.compute_log_densities(angles))
    responsibilities = np.exp(conditioned.log_weight)

    scores = {}
    if len(responsibilities) > 1 and mixture.latent.process.has_row_labels:
        scores["weight"] = responsibilities - np.exp(components.log_weight)
    responsibilities = responsibilities[:nonuniform_count]
    deviations = angles - components.mu[:nonuniform_count]
    expected = first_moment[:nonuniform_count, None]
    scores["mu"] = responsibilities * (np.sin(deviations) - expected.imag)
    scores["kappa"] = responsibilities * (np.cos(deviations) - expected.real)
    return scores


def _compute_dependence(scores: dict[str, FloatArray], sample: _RowSample) -> Discrepancies:
    """Return the ``scores``' proportion of variance between groups, and lag-1 autocorrelation."""
    group_index = sample.group_index
    group_sizes = np.bincount(group_index)[:, None]
    group_starts = np.flatnonzero(np.diff(group_index, prepend=-1))
    has_groups = 1 < len(group_sizes) < len(group_index)
    has_sequences = group_sizes.max() > 2 and sample.is_consecutive.any()

    discrepancies = {}
    for role, score in scores.items():
        group_means = np.add.reduceat(score, group_starts, axis=2) / group_sizes
        # Without centering, differences between groups would appear as serial dependence.
        centered = score - group_means[:, :, group_index]
        within_squares = (centered**2).sum(axis=(0, 2))
        if has_groups:
            group_deviations = group_means - score.mean(axis=2, keepdims=True)
            between_squares = (group_sizes * group_deviations**2).sum(axis=(0, 2))
            total_squares = np.maximum(between_squares + within_squares, _MIN_SUM_OF_SQUARES)
            discrepancies[Statistic("group", role)] = between_squares / total_squares
        if has_sequences and role != "kappa":
            products = centered[:, :, 1:] * centered[:, :, :-1]
            lagged_sum = products[:, :, sample.is_consecutive].sum(axis=(0, 2))
            autocorrelation = lagged_sum / np.maximum(within_squares, _MIN_SUM_OF_SQUARES)
            discrepancies[Statistic("serial", role)] = autocorrelation
    return discrepancies
