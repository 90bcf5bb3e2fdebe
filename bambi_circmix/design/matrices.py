"""Rows of data as sparse design matrices.

A *covariate pattern* is a set of rows that have equal predictors, and so equal parameters. The
matrices have one row for each pattern.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import sparse

from bambi_circmix import _bambi
from bambi_circmix._utils.typing import FloatArray, IntArray, Selection
from bambi_circmix.design.components import ComponentParameters
from bambi_circmix.design.latent_covariates import RowGroups
from bambi_circmix.design.layout import CoefficientLayout
from bambi_circmix.design.offsets import ComponentOffsets
from bambi_circmix.design.terms import Term

if TYPE_CHECKING:  # for annotations only, as that package imports this one
    from bambi_circmix.latent.base import LatentProcess

ALL = slice(None)


@dataclass(frozen=True, eq=False)
class Design:
    """Some of a model's own rows, or new ones. `build_design` creates it."""

    layout: CoefficientLayout
    new_data: pd.DataFrame | None  # the cleaned table, unless the rows are the model's own
    table_index: pd.Index  # the user's index of the whole table
    row_indices: IntArray  # (row): positions in the table
    pattern_index: IntArray  # (row)
    pattern_sizes: IntArray  # (pattern): numbers of rows
    # (pattern): equal for patterns that differ only in the offsets of their means
    offset_free_index: IntArray
    matrices: dict[str, sparse.csr_array]  # by parameter: (pattern, coefficient)
    offsets: dict[str, FloatArray]  # by parameter: (pattern), added to the predictor
    component_offsets: ComponentOffsets  # (component, pattern)
    group_indices: dict[str, IntArray]  # by grouping factor of a formula: (pattern)
    latent_groups: dict[str, RowGroups]  # by column of the latent process
    # Groups that the fit has not seen. Their effects follow the layout's coefficients.
    new_group_counts: dict[Term, int]
    coefficient_count: int

    @property
    def latent(self) -> LatentProcess:
        """A new instance of the latent process on these rows. Keep it for repeated calls."""
        return self.layout.mixture.latent.process(self)

    @property
    def row_labels(self) -> pd.Index:
        """The user's labels of the rows."""
        return self.table_index[self.row_indices]

    @property
    def radians(self) -> FloatArray:
        """The (row) of responses."""
        circle = self.layout.mixture.circle
        angles = self.layout.observations.angles
        if self.new_data is not None:
            response = self.layout.model.response_term
            angles = _bambi.read_response_angles(response, circle, self.new_data)
        return angles[self.row_indices] * circle.radians_per_unit

    @property
    def counts(self) -> FloatArray:
        """The (row) of numbers of observations."""
        counts = self.layout.observations.counts
        if counts is not None and self.new_data is not None:
            counts = _bambi.read_response_counts(self.layout.model.response_term, self.new_data)
        return np.ones(len(self.row_indices)) if counts is None else counts[self.row_indices]

    @property
    def first_offset_free_patterns(self) -> IntArray:
        """The first pattern of each value of `offset_free_index`."""
        return np.unique(self.offset_free_index, return_index=True)[1]

    @property
    def first_mean_offset(self) -> FloatArray:
        """The (pattern) of offsets of the first mean, in radians."""
        mixture = self.layout.mixture
        if mixture.components[0].mu is None:
            return np.zeros(len(self.pattern_sizes))
        return self.offsets[mixture.components[0].mu] * mixture.circle.radians_per_unit

    def compute_predictors(
        self, coefficient_draws: FloatArray, patterns: Selection = ALL
    ) -> dict[str, FloatArray]:
        """Return each parameter's linear predictor, as (pattern, draw)."""
        predictors = {}
        for name, matrix in self.matrices.items():
            selected = matrix if patterns is ALL else matrix[patterns]
            predictors[name] = selected @ coefficient_draws + self.offsets[name][patterns, None]
        return predictors

    def evaluate_components(
        self, coefficient_draws: FloatArray, patterns: Selection = ALL
    ) -> ComponentParameters:
        """Return the components' parameters, as (component, pattern, draw)."""
        parameters = {
            name: self.layout.links[name].inverse(predictor)
            for name, predictor in self.compute_predictors(coefficient_draws, patterns).items()
        }
        if not parameters:  # the uniform alone still needs arrays of the right shape
            shape = len(self.pattern_sizes[patterns]), coefficient_draws.shape[1]
            parameters = {"placeholder": np.zeros(shape)}
        offsets = self.component_offsets.select_rows(patterns)
        return ComponentParameters.from_named(self.layout.mixture, parameters, offsets)
