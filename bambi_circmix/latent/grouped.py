"""Group-level membership (``per=``): all the rows of a group have one label."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache, cached_property
from typing import override

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from scipy import sparse

from bambi_circmix import _bambi
from bambi_circmix._utils import jit, simd
from bambi_circmix._utils.array_math import logsumexp
from bambi_circmix._utils.indices import find_group_indices, select_stratified_indices
from bambi_circmix._utils.simd import LANE_COUNT
from bambi_circmix._utils.simd_math import exp, log
from bambi_circmix._utils.typing import BoolArray, FloatArray, IntArray, Selection, Tensor
from bambi_circmix.circle import format_sample_values
from bambi_circmix.design.builder import build_design
from bambi_circmix.design.components import ComponentParameters
from bambi_circmix.design.latent_covariates import RowGroups
from bambi_circmix.design.matrices import ALL
from bambi_circmix.design.observations import Observations
from bambi_circmix.design.offsets import LOG_ZERO
from bambi_circmix.distributions.compiled import (
    LOG_CONSTANT,
    LOG_DENSITY_SUM,
    LOG_JOINT,
    LOG_WEIGHT,
    DistributionKernel,
    allocate_workspace,
)
from bambi_circmix.latent.base import ComponentGraph, LatentProcess, UnitSample, WeightUpdate
from bambi_circmix.latent.independent import keep_weights
from bambi_circmix.latent.repeated_rows import find_repeated_rows
from bambi_circmix.latent.subsample import select_observations
from bambi_circmix.likelihood import steps
from bambi_circmix.likelihood.across_draws import COMPONENT_LOG_DENSITIES
from bambi_circmix.likelihood.kernel import Kernel, name_variant
from bambi_circmix.likelihood.pointwise import IndexedBlocks
from bambi_circmix.likelihood.steps import KernelConfig
from bambi_circmix.likelihood.tiles import (
    PackedRows,
    Tiles,
    pack_sufficient_statistics,
    pack_tiles,
)

_MAX_SAMPLE_GROUP_COUNT = 40
_MAX_SAMPLE_GROUP_SIZE = 100


class GroupedLabels(LatentProcess):
    """Each value of one column is a unit. A group's fitted rows also inform its new rows."""

    unit_name = "groups"
    has_row_labels = False

    @property
    def _column(self) -> str:
        return self.mixture.latent.columns[0]

    @property
    def _groups(self) -> RowGroups:
        if not self.design.latent_groups:
            raise ValueError(f"The new data have no column '{self._column}', which per= names.")
        return self.design.latent_groups[self._column]

    @cached_property
    def _pattern_groups(self) -> IntArray:
        """The (pattern) of groups; no pattern spans two groups."""
        pattern_groups = np.empty(len(self.design.pattern_sizes), np.int64)
        pattern_groups[self.design.pattern_index] = self.unit_index
        return pattern_groups

    @property
    def _is_excluded(self) -> BoolArray:
        """The (component, group) that known labels exclude."""
        mask = self.design.component_offsets.label_log_mask
        mask = np.broadcast_to(mask, (len(mask), len(self._pattern_groups)))
        return np.array([np.bincount(self._pattern_groups, row < 0) > 0 for row in mask])

    @override
    def validate(self) -> None:
        design = self.design
        pattern_groups = self._pattern_groups
        first_patterns = np.unique(pattern_groups, return_index=True)[1][pattern_groups]
        for name in self.mixture.get_parameters("weight"):
            terms = design.layout.get_terms(name)
            columns = {term.key: design.matrices[name][:, term.indices.ravel()] for term in terms}
            for key in design.layout.get_offset_terms(name):
                columns[key] = design.offsets[name][:, None]
            for key, values in columns.items():
                varies = abs(values - values[first_patterns]).sum(axis=1) > 1e-9
                if varies.any():
                    examples = format_sample_values(self.unit_labels[pattern_groups[varies]])
                    raise ValueError(
                        f"'{key}' varies within '{self._column}' ({examples}), which has one "
                        f"component and so one weight. Take it out of the formula of '{name}', or "
                        "give per= a column that names each combination."
                    )
        has_conflict = self._is_excluded.all(axis=0)
        if has_conflict.any():
            raise ValueError(
                f"'{self.mixture.labels}' gives several components to one '{self._column}': "
                f"{format_sample_values(self.unit_labels[has_conflict])}. Correct the labels, or "
                "leave per= out."
            )

    @property
    @override
    def unit_index(self) -> IntArray:
        return self._groups.group_index

    @property
    @override
    def unit_counts(self) -> FloatArray:
        return np.ones(len(self.unit_labels))

    @property
    @override
    def unit_labels(self) -> pd.Index:
        return self._groups.names

    @property
    @override
    def unit_coords(self) -> dict[str, IntArray | list[str]]:
        dimension = _bambi.sanitize_variable_name(f"{self._column}__factor_dim")
        return {dimension: self.unit_labels.astype(str).tolist()}

    @classmethod
    @override
    def select_units(cls, observations: Observations, row_indices: IntArray) -> UnitSample:
        (partition,) = observations.latent_covariates.groups.values()
        candidates, _ = select_observations(observations, row_indices, 10**6)
        group_index = partition.group_index[candidates]
        groups = np.unique(group_index)
        selections = []
        for group in groups[select_stratified_indices(len(groups), _MAX_SAMPLE_GROUP_COUNT)]:
            members = candidates[group_index == group]
            selections.append(
                members[select_stratified_indices(len(members), _MAX_SAMPLE_GROUP_SIZE)]
            )
        selected = np.concatenate(selections)
        return UnitSample(selected, np.arange(len(selected)), len(groups))

    @override
    def build_kernel(self) -> Kernel:
        return _build_kernel(self.mixture.distribution_kernel)

    @override
    def pack_rows(
        self, centered_responses: FloatArray, counts: FloatArray, pattern_index: IntArray
    ) -> PackedRows:
        if self.mixture.distribution_kernel.is_linear:
            return pack_sufficient_statistics(centered_responses, counts, pattern_index)
        return pack_tiles(centered_responses, counts, pattern_index)

    @override
    def get_lane_units(self, lane_patterns: IntArray) -> IntArray:
        return self._pattern_groups[lane_patterns]

    @staticmethod
    @override
    def build_logp_graph(
        components: ComponentGraph, counts: FloatArray | float, groups: Mapping[str, RowGroups]
    ) -> Tensor:
        # A group's first row gets its whole log-likelihood.
        (partition,) = groups.values()
        first_rows = np.unique(partition.group_index, return_index=True)[1]
        log_densities = counts * components.build_log_densities()
        log_weights = components.build_log_weights().T[first_rows].copy()
        log_joint = pt.inc_subtensor(log_weights[partition.group_index], log_densities.T).T
        zeros = pt.zeros_like(log_densities[0])
        return pt.set_subtensor(zeros[first_rows], logsumexp(pt, log_joint))

    @staticmethod
    @override
    def tie_label_graph(labels: Tensor, groups: Mapping[str, RowGroups]) -> Tensor:
        (partition,) = groups.values()
        first_rows = np.unique(partition.group_index, return_index=True)[1]
        return labels[..., first_rows[partition.group_index]]

    @override
    def iterate_log_likelihood(self, coefficient_draws: FloatArray) -> IndexedBlocks:
        for group_indices, log_joint in self._iterate_log_joints(coefficient_draws):
            yield group_indices, logsumexp(np, log_joint)

    @override
    def compute_total_log_likelihood(self, coefficient_draws: FloatArray) -> FloatArray:
        blocks = self.iterate_log_likelihood(coefficient_draws)
        return np.sum([values.sum(axis=0) for _, values in blocks], axis=0)

    @override
    def iterate_conditional_log_densities(
        self, coefficient_draws: FloatArray, is_fitted: BoolArray
    ) -> IndexedBlocks:
        design = self.design
        group_log_likelihood = _FittedRows(self).compute_log_likelihood(coefficient_draws)
        blocks = self.pointwise.iterate_sums(coefficient_draws, COMPONENT_LOG_DENSITIES)
        for row_indices, log_densities in blocks:
            is_counted = is_fitted[row_indices, None] & (log_densities > LOG_ZERO / 2)
            patterns, index = np.unique(design.pattern_index[row_indices], return_inverse=True)
            log_weights = design.evaluate_components(coefficient_draws, patterns).log_weight
            log_joint = (
                log_weights[:, index] + group_log_likelihood[:, self.unit_index[row_indices]]
            )
            log_joint -= np.where(is_counted, log_densities, 0.0)
            yield row_indices, logsumexp(np, log_joint + log_densities) - logsumexp(np, log_joint)

    @override
    def iterate_responsibilities(self, coefficient_draws: FloatArray) -> IndexedBlocks:
        for group_indices, log_joint in self._iterate_log_joints(coefficient_draws):
            yield group_indices, np.exp(log_joint - logsumexp(np, log_joint))

    @override
    def average_responsibilities(
        self, coefficient_draws: FloatArray, group_index: IntArray
    ) -> tuple[IntArray, IndexedBlocks]:
        pairs = np.array([group_index, self.unit_index])[:, self.design.counts > 0]
        groups, units = np.unique(pairs, axis=1)
        sizes = np.bincount(groups, minlength=group_index.max() + 1)
        shape = len(sizes), len(self.unit_labels)
        averaging_matrix = sparse.csc_array((1 / sizes[groups], (groups, units)), shape)
        totals = np.zeros((len(self.mixture.names), len(sizes), coefficient_draws.shape[1]))
        for unit_indices, responsibilities in self.iterate_responsibilities(coefficient_draws):
            block = averaging_matrix[:, unit_indices]
            present = np.unique(block.indices)
            totals[:, present] += [block[present] @ values for values in responsibilities]
        return sizes, iter([(np.arange(len(sizes)), totals)])

    @override
    def build_weight_update(self, coefficient_draws: FloatArray) -> WeightUpdate:
        if not self.design.latent_groups:  # each such row stands for a new group
            return keep_weights
        log_likelihood = _FittedRows(self).compute_log_likelihood(coefficient_draws)

        def update_weights(
            components: ComponentParameters, patterns: Selection, draws: Selection = ALL
        ) -> ComponentParameters:
            groups = self._pattern_groups[patterns]
            return components.condition_on_log_likelihood(log_likelihood[..., draws][:, groups])

        return update_weights

    @override
    def marginalize_labels(
        self, log_densities: FloatArray, log_weights: FloatArray, row_indices: IntArray
    ) -> FloatArray:
        # `select_units` keeps the rows of a group adjacent.
        starts = np.flatnonzero(np.diff(self.unit_index[row_indices], prepend=-1))
        return logsumexp(
            np, np.add.reduceat(log_densities, starts, axis=1) + log_weights[:, starts]
        )

    @override
    def sample_labels(
        self,
        components: ComponentParameters,
        rng: np.random.Generator,
        row_indices: Selection = ALL,
    ) -> IntArray:
        uniforms = rng.random(components.mu.shape[1:])
        if self.design.latent_groups:
            uniforms = uniforms[np.unique(self.unit_index[row_indices], return_inverse=True)[1]]
        return components.select_labels(uniforms)

    @override
    def sample_shared_labels(
        self, components: ComponentParameters, rng: np.random.Generator
    ) -> ComponentParameters:
        first_rows = np.unique(self.design.pattern_index, return_index=True)[1]
        labels = self.sample_labels(components, rng, first_rows)
        is_label = np.arange(len(components.mu))[:, None, None] == labels
        return replace(components, log_weight=np.where(is_label, 0.0, -np.inf))

    def _iterate_log_joints(self, coefficient_draws: FloatArray) -> IndexedBlocks:
        """Yield group indices, and log P(component, responses) as (component, group, draw)."""
        design = self.design
        group_patterns = design.pattern_index[np.unique(self.unit_index, return_index=True)[1]]
        earlier = None
        if design.new_data is not None:
            earlier = self._other_fitted_rows.compute_log_likelihood(coefficient_draws)
        for group_indices, log_likelihood in self.pointwise.iterate_sums(
            coefficient_draws, COMPONENT_LOG_DENSITIES, self.unit_index, design.counts
        ):
            components = design.evaluate_components(
                coefficient_draws, group_patterns[group_indices]
            )
            if earlier is not None:
                components = components.condition_on_log_likelihood(earlier[:, group_indices])
            yield group_indices, log_likelihood + components.log_weight

    @cached_property
    def _other_fitted_rows(self) -> _FittedRows:
        return _FittedRows(self, excludes_repeated=True)


class _FittedRows:
    """The fitted rows of the groups in ``requested``, optionally without those that it repeats."""

    def __init__(self, requested: GroupedLabels, *, excludes_repeated: bool = False) -> None:
        layout = requested.design.layout
        names = requested.unit_labels
        self._label_log_mask = np.zeros((len(layout.mixture.components), len(names), 1))
        self._fitted = None
        (partition,) = layout.observations.latent_covariates.groups.values()
        is_requested = find_group_indices(partition.names, names) >= 0
        subset = np.flatnonzero(is_requested[partition.group_index])
        if not len(subset):
            return
        self._fitted = fitted = GroupedLabels(build_design(layout, subset=subset))
        requested_indices = find_group_indices(fitted.unit_labels, names)
        self._group_index = requested_indices[fitted.unit_index]
        self._counts = fitted.design.counts
        if not excludes_repeated:
            return
        self._counts = self._counts * ~find_repeated_rows(fitted, requested)
        is_excluded_before = fitted._is_excluded
        is_excluded_now = requested._is_excluded[:, requested_indices]
        has_conflict = (is_excluded_before | is_excluded_now).all(axis=0)
        if has_conflict.any():
            raise ValueError(
                f"'{layout.mixture.labels}' contradicts the labels that were fitted for "
                f"{format_sample_values(fitted.unit_labels[has_conflict])}. Correct it, or leave "
                "it out."
            )
        # A repeated row may have lost its label.
        is_lost = is_excluded_before & ~is_excluded_now
        self._label_log_mask[:, requested_indices, 0] = LOG_ZERO * is_lost

    def compute_log_likelihood(self, coefficient_draws: FloatArray) -> FloatArray:
        """Return the (component, requested group, draw), which is 0 for a new group."""
        log_likelihood = self._label_log_mask.repeat(coefficient_draws.shape[1], axis=2)
        if self._fitted is not None:
            fitted_draws = coefficient_draws[: self._fitted.design.coefficient_count]
            for group_indices, sums in self._fitted.pointwise.iterate_sums(
                fitted_draws, COMPONENT_LOG_DENSITIES, self._group_index, self._counts
            ):
                log_likelihood[:, group_indices] += sums
        return log_likelihood


@cache
def _build_kernel(distribution: DistributionKernel) -> Kernel:
    """Return the kernel that sums each lane under every component, and then weighs the sums."""

    def evaluate_grouped(
        tiles: Tiles, config: KernelConfig, predictor_array: FloatArray, value_array: FloatArray
    ) -> None:
        predictors = simd.view_as_vectors(predictor_array)
        rows = simd.view_as_vectors(tiles.rows)
        label_log_mask = simd.view_as_vectors(tiles.label_log_mask)
        workspace = allocate_workspace()
        counts = steps.count_components(distribution, config, predictors.shape[1])
        log_weights = np.empty((len(predictors), counts.total, LANE_COUNT))

        for tile in range(len(predictors)):
            steps.compute_component_constants(
                distribution, config, counts, workspace, predictors, tile
            )
            steps.reset_score_sums(distribution, counts, workspace)
            for k in range(counts.total):
                workspace[k, LOG_DENSITY_SUM] = simd.broadcast_scalar(0.0)
                if len(label_log_mask):
                    workspace[k, LOG_CONSTANT] += label_log_mask[tile, k]

            for row in range(tiles.indptr[tile], tiles.indptr[tile + 1]):
                steps.compute_log_joints(distribution, config, counts, workspace, rows, row)
                for k in range(counts.total):
                    workspace[k, LOG_DENSITY_SUM] += rows[row, 0] * workspace[k, LOG_JOINT]
                    workspace[k, LOG_JOINT] = rows[row, 0]  # responsibility 1, for now
                steps.accumulate_scores(distribution, config, counts, workspace, rows, row)

            for k in range(counts.total):
                weight_index = steps.get_weight_index(distribution, counts, k)
                predictors[tile, weight_index] = workspace[k, LOG_DENSITY_SUM]
                simd.view_as_vectors(log_weights)[tile, k] = workspace[k, LOG_WEIGHT]
            steps.write_component_gradient(distribution, counts, workspace, predictors, tile)
        _marginalize_group_labels(
            tiles.lane_units, counts.nonuniform, log_weights, predictor_array, value_array
        )

    return jit.compile_cached(name_variant(evaluate_grouped, distribution))


@jit.compile_cached
def _marginalize_group_labels(
    lane_groups: IntArray,
    nonuniform_count: int,
    log_weights: FloatArray,
    gradient: FloatArray,
    values: FloatArray,
) -> None:
    """Sum each group's label out.

    On entry ``gradient`` holds each lane's derivatives given each component, and in the entries of
    the weights its log-likelihoods. A group's first lane gets the group's whole log-likelihood in
    ``values``, and the whole gradient of its weights.
    """
    component_count = log_weights.shape[1]
    weight_start = gradient.shape[1] - component_count
    group_count = lane_groups.max() + 1
    log_joints = np.zeros((group_count, component_count))
    responsibilities = np.empty((group_count, component_count))
    first_lanes = np.full(group_count, -1)
    for index, group in enumerate(lane_groups):
        tile, lane = divmod(index, LANE_COUNT)
        if first_lanes[group] < 0:
            first_lanes[group] = index
        for k in range(component_count):
            log_weight = log_weights[tile, k, lane] if first_lanes[group] == index else 0.0
            log_joints[group, k] += gradient[tile, weight_start + k, lane] + log_weight

    for index, group in enumerate(lane_groups):
        tile, lane = divmod(index, LANE_COUNT)
        values[tile, lane] = 0.0
        for k in range(component_count):
            gradient[tile, weight_start + k, lane] = 0.0
        if first_lanes[group] == index:
            max_log_joint = -np.inf
            total = 0.0
            for k in range(component_count):
                max_log_joint = max(max_log_joint, log_joints[group, k])
            for k in range(component_count):
                responsibilities[group, k] = exp(log_joints[group, k] - max_log_joint)
                total += responsibilities[group, k]
            for k in range(component_count):
                responsibilities[group, k] /= total
                weight = exp(log_weights[tile, k, lane])
                gradient[tile, weight_start + k, lane] = responsibilities[group, k] - weight
            values[tile, lane] = max_log_joint + log(total)
        for k in range(nonuniform_count):
            for predictor in range(k, weight_start, nonuniform_count):
                gradient[tile, predictor, lane] *= responsibilities[group, k]
