"""The interface of a latent process: how observations get their component labels.

A *unit* is what has one label: an observation, or a group of rows. ``coefficient_draws`` is always
(coefficient, draw), with the effects of the design's new groups appended.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property
from typing import ClassVar, NamedTuple, Protocol

import numpy as np
import pandas as pd

from bambi_circmix._utils.typing import (
    BoolArray,
    FloatArray,
    IntArray,
    Selection,
    Tensor,
)
from bambi_circmix.design.components import ComponentParameters
from bambi_circmix.design.latent_covariates import RowGroups
from bambi_circmix.design.matrices import ALL, Design
from bambi_circmix.design.observations import Observations
from bambi_circmix.likelihood.kernel import Kernel
from bambi_circmix.likelihood.pointwise import IndexedBlocks, PointwiseLikelihood
from bambi_circmix.likelihood.tiles import PackedRows


class ComponentGraph(Protocol):
    """The components in PyMC's graph. Densities are per unit, and include known labels."""

    def build_log_weights(self) -> Tensor:
        """Return the normalized (component, row)."""

    def build_log_densities(self) -> Tensor:
        """Return the (component, row)."""

    def build_mixture_log_density(self) -> Tensor:
        """Return the (row), with each row's label summed out."""


class WeightUpdate(Protocol):
    """Conditions the weights on what the fitted rows say of the labels."""

    def __call__(
        self, components: ComponentParameters, patterns: Selection, draws: Selection = ALL
    ) -> ComponentParameters:
        """Update the (component, pattern, draw) parameters of some ``patterns`` and ``draws``."""


class UnitSample(NamedTuple):
    """Observations that represent a set of rows, for diagnostics that cannot afford them all."""

    row_indices: IntArray  # one for each observation
    replicate_positions: IntArray  # positions in ``row_indices`` at which to simulate responses
    unit_count: int  # in the whole set


class LatentProcess(ABC):
    """The labels of one design's rows. ``design.latent`` returns an instance."""

    unit_name: ClassVar[str]  # plural, for messages
    has_row_labels: ClassVar[bool]  # whether every observation draws its label independently

    def __init__(self, design: Design) -> None:
        self.design = design
        self.mixture = design.layout.mixture

    @cached_property
    def pointwise(self) -> PointwiseLikelihood:
        """The densities of the design's single rows."""
        return PointwiseLikelihood(self.design)

    # Units.

    @abstractmethod
    def validate(self) -> None:
        """Raise ValueError if the formulas or the known labels contradict the process."""

    @property
    @abstractmethod
    def unit_index(self) -> IntArray:
        """The (row) of units."""

    @property
    @abstractmethod
    def unit_counts(self) -> FloatArray:
        """The (unit) of multiplicities: a row with a count stands for that many equal units."""

    @property
    @abstractmethod
    def unit_labels(self) -> pd.Index:
        """The user's names of the units, for tables."""

    @property
    @abstractmethod
    def unit_coords(self) -> dict[str, IntArray | list[str]]:
        """The dimension of the units in draws, named as Bambi would."""

    @classmethod
    @abstractmethod
    def select_units(cls, observations: Observations, row_indices: IntArray) -> UnitSample:
        """Subsample some of a model's own rows, in a way that keeps their dependence."""

    # The compiled form.

    @abstractmethod
    def build_kernel(self) -> Kernel:
        """Return the compiled log-likelihood and gradient, for the mixture's distribution."""

    @abstractmethod
    def pack_rows(
        self, centered_responses: FloatArray, counts: FloatArray, pattern_index: IntArray
    ) -> PackedRows:
        """Lay the (offset, row) ``centered_responses`` out for that kernel."""

    @abstractmethod
    def get_lane_units(self, lane_patterns: IntArray) -> IntArray:
        """Return `Tiles.lane_units`, given the design's pattern in each lane."""

    # The PyMC form.

    @staticmethod
    @abstractmethod
    def build_logp_graph(
        components: ComponentGraph, counts: FloatArray | float, groups: Mapping[str, RowGroups]
    ) -> Tensor:
        """Return a (row) of terms whose sum is the log-likelihood."""

    @staticmethod
    @abstractmethod
    def tie_label_graph(labels: Tensor, groups: Mapping[str, RowGroups]) -> Tensor:
        """Turn ``labels`` that were drawn independently, as (..., row), into the process's."""

    # The array form.

    @abstractmethod
    def iterate_log_likelihood(self, coefficient_draws: FloatArray) -> IndexedBlocks:
        """Yield unit indices and their (unit, draw) log densities, without `unit_counts`."""

    @abstractmethod
    def compute_total_log_likelihood(self, coefficient_draws: FloatArray) -> FloatArray:
        """Return the (draw) of log densities of all the rows together."""

    @abstractmethod
    def iterate_conditional_log_densities(
        self, coefficient_draws: FloatArray, is_fitted: BoolArray
    ) -> IndexedBlocks:
        """Yield row indices and their (row, draw) log densities, given the other fitted rows."""

    @abstractmethod
    def iterate_responsibilities(self, coefficient_draws: FloatArray) -> IndexedBlocks:
        """Yield unit indices, and P(component name | responses) as (name, unit, draw)."""

    @abstractmethod
    def average_responsibilities(
        self, coefficient_draws: FloatArray, group_index: IntArray
    ) -> tuple[IntArray, IndexedBlocks]:
        """Return the number of units in each group of rows, and their mean responsibilities."""

    @abstractmethod
    def build_weight_update(self, coefficient_draws: FloatArray) -> WeightUpdate:
        """Return the function that conditions this design's weights on the fitted rows."""

    @abstractmethod
    def marginalize_labels(
        self, log_densities: FloatArray, log_weights: FloatArray, row_indices: IntArray
    ) -> FloatArray:
        """Return the (unit, draw) log-likelihood of some rows' (component, row, draw) arrays."""

    @abstractmethod
    def sample_labels(
        self,
        components: ComponentParameters,
        rng: np.random.Generator,
        row_indices: Selection = ALL,
    ) -> IntArray:
        """Draw the (row, ...) labels of some rows, given their (component, row, ...) weights."""

    @abstractmethod
    def sample_shared_labels(
        self, components: ComponentParameters, rng: np.random.Generator
    ) -> ComponentParameters:
        """Draw the labels that rows share; given the result, the rows are independent.

        ``components`` and the result are (component, pattern, draw).
        """
