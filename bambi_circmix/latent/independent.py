"""The ordinary mixture, in which every observation draws its own label from the weights."""

from collections.abc import Mapping
from functools import cache
from typing import override

import numpy as np
import pandas as pd

from bambi_circmix._utils import jit, simd
from bambi_circmix._utils.array_math import logsumexp
from bambi_circmix._utils.indices import select_stratified_indices
from bambi_circmix._utils.simd_math import log
from bambi_circmix._utils.typing import BoolArray, FloatArray, IntArray, Selection, Tensor
from bambi_circmix.design.components import ComponentParameters
from bambi_circmix.design.latent_covariates import RowGroups
from bambi_circmix.design.matrices import ALL
from bambi_circmix.design.observations import Observations, validate_row_count
from bambi_circmix.distributions.compiled import (
    LOG_CONSTANT,
    LOG_WEIGHT,
    RESPONSIBILITY_SUM,
    WEIGHT,
    DistributionKernel,
    allocate_workspace,
)
from bambi_circmix.latent.base import ComponentGraph, LatentProcess, UnitSample, WeightUpdate
from bambi_circmix.latent.subsample import select_observations
from bambi_circmix.likelihood import steps
from bambi_circmix.likelihood.across_draws import LOG_DENSITY, RESPONSIBILITIES
from bambi_circmix.likelihood.kernel import Kernel, name_variant
from bambi_circmix.likelihood.pointwise import IndexedBlocks
from bambi_circmix.likelihood.steps import ComponentCounts, KernelConfig
from bambi_circmix.likelihood.tiles import PackedRows, Tiles, pack_tiles

_MAX_SAMPLE_SIZE = 3000
_REPLICATE_COUNT = 300


class IndependentLabels(LatentProcess):
    """Each observation is a unit."""

    unit_name = "rows"
    has_row_labels = True

    @override
    def validate(self) -> None:
        pass

    @property
    @override
    def unit_index(self) -> IntArray:
        return np.arange(len(self.design.row_indices))

    @property
    @override
    def unit_counts(self) -> FloatArray:
        return self.design.counts

    @property
    @override
    def unit_labels(self) -> pd.Index:
        validate_row_count(self.design.table_index, len(self.design.row_indices))
        return self.design.table_index

    @property
    @override
    def unit_coords(self) -> dict[str, IntArray | list[str]]:
        return {"__obs__": self.unit_index}

    @classmethod
    @override
    def select_units(cls, observations: Observations, row_indices: IntArray) -> UnitSample:
        selected, total_count = select_observations(observations, row_indices, _MAX_SAMPLE_SIZE)
        positions = select_stratified_indices(len(selected), _REPLICATE_COUNT)
        return UnitSample(selected, np.resize(positions, _REPLICATE_COUNT), total_count)

    @override
    def build_kernel(self) -> Kernel:
        # The usual two components run a seventh faster when the loops over them are unrolled.
        if len(self.mixture.components) == 2:
            counts = ComponentCounts(self.mixture.nonuniform_count, 2)
            return build_kernel(self.mixture.distribution_kernel, counts)
        return build_kernel(self.mixture.distribution_kernel, ANY_COUNTS)

    @override
    def pack_rows(
        self, centered_responses: FloatArray, counts: FloatArray, pattern_index: IntArray
    ) -> PackedRows:
        return pack_tiles(centered_responses, counts, pattern_index)

    @override
    def get_lane_units(self, lane_patterns: IntArray) -> IntArray:
        return np.zeros(0, np.int64)

    @staticmethod
    @override
    def build_logp_graph(
        components: ComponentGraph, counts: FloatArray | float, groups: Mapping[str, RowGroups]
    ) -> Tensor:
        return counts * components.build_mixture_log_density()

    @staticmethod
    @override
    def tie_label_graph(labels: Tensor, groups: Mapping[str, RowGroups]) -> Tensor:
        return labels

    @override
    def iterate_log_likelihood(self, coefficient_draws: FloatArray) -> IndexedBlocks:
        for row_indices, sums in self.pointwise.iterate_sums(coefficient_draws, LOG_DENSITY):
            yield row_indices, sums[0]

    @override
    def compute_total_log_likelihood(self, coefficient_draws: FloatArray) -> FloatArray:
        one_group = np.zeros(len(self.design.row_indices), np.int64)
        ((_, sums),) = self.pointwise.iterate_sums(
            coefficient_draws, LOG_DENSITY, one_group, self.design.counts
        )
        return sums[0, 0]

    @override
    def iterate_conditional_log_densities(
        self, coefficient_draws: FloatArray, is_fitted: BoolArray
    ) -> IndexedBlocks:
        return self.iterate_log_likelihood(coefficient_draws)

    @override
    def iterate_responsibilities(self, coefficient_draws: FloatArray) -> IndexedBlocks:
        return self.pointwise.iterate_sums(coefficient_draws, RESPONSIBILITIES)

    @override
    def average_responsibilities(
        self, coefficient_draws: FloatArray, group_index: IntArray
    ) -> tuple[IntArray, IndexedBlocks]:
        counts = self.design.counts
        sizes = np.bincount(group_index, counts).astype(int)
        proportions = counts / np.maximum(sizes, 1)[group_index]
        return sizes, self.pointwise.iterate_sums(
            coefficient_draws, RESPONSIBILITIES, group_index, proportions
        )

    @override
    def build_weight_update(self, coefficient_draws: FloatArray) -> WeightUpdate:
        return keep_weights

    @override
    def marginalize_labels(
        self, log_densities: FloatArray, log_weights: FloatArray, row_indices: IntArray
    ) -> FloatArray:
        return logsumexp(np, log_densities + log_weights)

    @override
    def sample_labels(
        self,
        components: ComponentParameters,
        rng: np.random.Generator,
        row_indices: Selection = ALL,
    ) -> IntArray:
        return components.select_labels(rng.random(components.mu.shape[1:]))

    @override
    def sample_shared_labels(
        self, components: ComponentParameters, rng: np.random.Generator
    ) -> ComponentParameters:
        return components


def keep_weights(
    components: ComponentParameters, patterns: Selection, draws: Selection = ALL
) -> ComponentParameters:
    """Return ``components``: the `WeightUpdate` of labels that no fitted row shares."""
    return components


ANY_COUNTS = ComponentCounts(0, 0)


@cache
def build_kernel(distribution: DistributionKernel, fixed_counts: ComponentCounts) -> Kernel:
    """Return the kernel that normalizes each row as it reads it, in one pass."""
    has_fixed_counts = fixed_counts != ANY_COUNTS

    def evaluate_independent(
        tiles: Tiles, config: KernelConfig, predictor_array: FloatArray, value_array: FloatArray
    ) -> None:
        predictors = simd.view_as_vectors(predictor_array)
        values = simd.view_as_vectors(value_array)
        rows = simd.view_as_vectors(tiles.rows)
        label_log_mask = simd.view_as_vectors(tiles.label_log_mask)
        workspace = allocate_workspace()
        if has_fixed_counts:  # numba compiles only one of the branches
            counts = fixed_counts
        else:
            counts = steps.count_components(distribution, config, predictors.shape[1])

        for tile in range(len(predictors)):
            steps.compute_component_constants(
                distribution, config, counts, workspace, predictors, tile
            )
            steps.reset_score_sums(distribution, counts, workspace)
            for k in range(counts.total):
                if len(label_log_mask):
                    workspace[k, LOG_CONSTANT] += label_log_mask[tile, k]
                workspace[k, LOG_CONSTANT] += workspace[k, LOG_WEIGHT]

            total_count = log_likelihood = simd.broadcast_scalar(0.0)
            product = simd.broadcast_scalar(1.0)
            for row in range(tiles.indptr[tile], tiles.indptr[tile + 1]):
                count = rows[row, 0]
                steps.compute_log_joints(distribution, config, counts, workspace, rows, row)
                max_log_joint, total = steps.apply_softmax(workspace, counts.total, count)
                total_count += count
                log_likelihood += count * max_log_joint
                if tiles.is_merged[row]:
                    log_likelihood += count * log(total)
                else:  # with counts of 0 and 1, one logarithm serves all rows
                    product *= 1 + count * (total - 1)
                steps.accumulate_scores(distribution, config, counts, workspace, rows, row)

            values[tile] = log_likelihood + log(product)
            for k in range(counts.total):
                derivative = workspace[k, RESPONSIBILITY_SUM] - total_count * workspace[k, WEIGHT]
                predictors[tile, steps.get_weight_index(distribution, counts, k)] = derivative
            steps.write_component_gradient(distribution, counts, workspace, predictors, tile)

    return jit.compile_cached(name_variant(evaluate_independent, distribution, *fixed_counts))
