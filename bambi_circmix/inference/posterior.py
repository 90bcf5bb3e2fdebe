"""A model's posterior on some of its rows: its density, information and local modes."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from bambi_circmix._utils.indices import factorize_columns
from bambi_circmix._utils.optimize import maximize_log_density
from bambi_circmix._utils.simd import LANE_COUNT
from bambi_circmix._utils.typing import FloatArray, IntArray, Selection
from bambi_circmix.coefficients.base import Preconditioner
from bambi_circmix.coefficients.group_effects import GroupEffects
from bambi_circmix.coefficients.periodic import compute_window_sharpness
from bambi_circmix.design.builder import build_design
from bambi_circmix.design.matrices import ALL
from bambi_circmix.inference.log_density import (
    PosteriorArrays,
    compute_log_density,
    transform_to_parameters,
)
from bambi_circmix.inference.parameterization import Parameterization
from bambi_circmix.inference.preconditioner import build_preconditioner
from bambi_circmix.likelihood.blocked_design import BlockedDesign, build_blocked_design
from bambi_circmix.likelihood.stacked import StackedDesign
from bambi_circmix.likelihood.tiles import Tiles, gather_lanes, pack_one_row_per_lane
from bambi_circmix.links import MAX_KAPPA

_NORMAL_WIDTH = (math.tau * math.e) ** 0.5  # of a uniform with the entropy of a standard normal
_GRADIENT_TOLERANCE = 0.02


class Mode(NamedTuple):
    """A local maximum, and the Laplace approximation of the log posterior mass around it."""

    values: FloatArray  # the free parameters
    log_mass: float


class Posterior:
    """The posterior of a model's free parameters.

    Parameters
    ----------
    parameterization : Parameterization
    subset : array of int, optional
        The rows to condition on; by default all.
    groups : bool
        Whether to include the group terms. If not, the parameters are the common coefficients.

    Attributes
    ----------
    arrays : PosteriorArrays
        The argument of `compute_log_density`.
    predictor_matrix : scipy.sparse.csr_array
        The (predictor × pattern, free parameter).
    lane_patterns : array of int
        The design's pattern in each lane of the tiles.
    """

    def __init__(
        self,
        parameterization: Parameterization,
        subset: IntArray | None = None,
        *,
        groups: bool = True,
    ) -> None:
        self.parameterization = parameterization
        self.layout = parameterization.layout
        self.design = build_design(self.layout, groups=groups, subset=subset)
        self.radians = self.design.radians
        self.counts = self.design.counts
        self.size = self.population_count = parameterization.common_count
        group_prior = GroupEffects.compile_prior([], {})
        if groups:
            self.size = parameterization.size
            self.population_count = parameterization.population_count
            group_prior = parameterization.group_prior
        self.periods = parameterization.periods[: self.size]
        self.to_coefficients = parameterization.to_coefficients[:, : self.size]
        self._stacked = StackedDesign(self.design)
        self.predictor_matrix = (self._stacked.matrix @ self.to_coefficients).tocsr()
        self._latent = self.design.latent
        self._kernel = self._latent.build_kernel()
        likelihood, self.lane_patterns = self._build_likelihood()
        self.arrays = PosteriorArrays(
            likelihood=likelihood,
            fixed_effects=parameterization.population_prior.build_arrays(self.population_count),
            group_effects=group_prior,
            window_sharpness=compute_window_sharpness(len(group_prior.periods)),
        )

    def _build_likelihood(self) -> tuple[BlockedDesign, IntArray]:
        stacked = self._stacked
        pattern_count = len(stacked.design_patterns)
        # With a group's patterns side by side, its effects fill whole tiles.
        groups = (index[stacked.design_patterns] for index in self.design.group_indices.values())
        order = np.lexsort([np.arange(pattern_count), *groups])
        tiles, lane_ranks = self._latent.pack_rows(
            stacked.center_responses(self.radians),
            self.counts,
            np.argsort(order)[stacked.pattern_index],
        )
        lane_patterns = order[lane_ranks]
        matrix_rows = np.arange(stacked.offset.size).reshape(-1, pattern_count)
        likelihood = build_blocked_design(
            self._kernel,
            self._add_labels(tiles, lane_patterns),
            stacked.config,
            gather_lanes(stacked.offset, lane_patterns),
            self.predictor_matrix[gather_lanes(matrix_rows, lane_patterns).ravel()],
        )
        return likelihood, stacked.design_patterns[lane_patterns]

    def _add_labels(self, tiles: Tiles, lane_patterns: IntArray) -> Tiles:
        """Tell the kernel each lane's known label and latent unit."""
        patterns = self._stacked.design_patterns
        mask = self._stacked.label_log_mask
        if mask.any():
            mask = np.broadcast_to(mask, (len(mask), len(patterns)))
            tiles = tiles._replace(label_log_mask=gather_lanes(mask, lane_patterns))
        return tiles._replace(lane_units=self._latent.get_lane_units(patterns[lane_patterns]))

    @cached_property
    def periodic_factors(self) -> list[str]:
        """The grouping factors with periodic effects whose groups are conditionally independent."""
        terms = [term for term in self.layout.terms if term.groups and term.is_periodic.any()]
        unit_index = self._latent.unit_index
        factors = []
        for factor in dict.fromkeys(term.factor for term in terms):
            # Groups that share a latent unit depend on each other through its label.
            group_index = self.design.group_indices[factor][self.design.pattern_index]
            pairs = factorize_columns([unit_index, group_index], len(unit_index))
            if pairs.max() == unit_index.max():
                factors.append(factor)
        return factors

    @cached_property
    def _tie_spacing(self) -> float:
        """The usual distance between angles that repeat and are taken as exact; otherwise 0."""
        distinct = np.unique(self.radians[self.counts > 0])
        if self.layout.mixture.resolution or not 1 < len(distinct) < 0.95 * self.counts.sum():
            return 0.0
        return float(np.quantile(np.diff(distinct), 0.1))

    def compute_information(self, parameters: FloatArray | None = None) -> sparse.csr_array:
        """Return the empirical Fisher information at ``parameters``, or else a nominal one."""
        if parameters is None:
            scores = self._compute_nominal_scores()
        else:
            scores = self._compute_row_scores(parameters)
        scores = scores @ self.predictor_matrix
        return (scores.T @ scores).tocsr()

    def _compute_nominal_scores(self) -> sparse.dia_array:
        """Return a square root of the nominal information in each (predictor × pattern)."""
        mixture = self.layout.mixture
        names = mixture.predictor_parameters
        per_row = np.array([self.layout.links[n].nominal_information if n else 0.0 for n in names])
        # Each latent unit informs the weights once.
        units_per_observation = self._latent.unit_counts.sum() / self.counts.sum()
        per_row[mixture.get_predictor_indices("weight")] *= units_per_observation
        information = np.outer(per_row, np.bincount(self._stacked.pattern_index, self.counts))
        return sparse.diags_array(np.sqrt(information).ravel())

    def _compute_row_scores(self, parameters: FloatArray) -> sparse.csr_array:
        """Return the (row, predictor × pattern) of derivatives, each over the root of its count."""
        stacked = self._stacked
        predictor_count, pattern_count = stacked.offset.shape
        row_count = len(self.radians)
        radians = self.radians
        if self._tie_spacing:
            # Angles at the very tip of a spike have no derivative, and would hide its width.
            radians = radians + MAX_KAPPA**-0.5 * (-1) ** np.arange(row_count)
        tiles, lane_patterns = pack_one_row_per_lane(
            stacked.center_responses(radians), self.counts, stacked.pattern_index
        )
        predictors = (self.predictor_matrix @ parameters).reshape(stacked.offset.shape)
        gradient = gather_lanes(stacked.offset + predictors, lane_patterns)
        values = np.empty((len(gradient), LANE_COUNT))
        self._kernel(self._add_labels(tiles, lane_patterns), stacked.config, gradient, values)

        scores = gradient.transpose(0, 2, 1).reshape(-1, predictor_count)[:row_count]
        weight_start = self.layout.mixture.get_predictor_indices("weight")[0]
        label_counts = self._latent.unit_counts[self._latent.unit_index]
        scores[:, :weight_start] /= np.sqrt(np.maximum(self.counts, 1))[:, None]
        scores[:, weight_start:] /= np.sqrt(np.maximum(label_counts, 1))[:, None]
        columns = stacked.pattern_index[:, None] + pattern_count * np.arange(predictor_count)
        indptr = predictor_count * np.arange(row_count + 1)
        shape = row_count, predictor_count * pattern_count
        return sparse.csr_array((scores.ravel(), columns.ravel(), indptr), shape=shape)

    def build_preconditioner(
        self, parameters: FloatArray, information: sparse.csr_array, *, coupled: bool = True
    ) -> Preconditioner:
        """Return coordinates centered on ``parameters``; if not ``coupled``, only rescale them."""
        if not coupled:
            information = sparse.diags_array(information.diagonal(), format="csr")
        prior = self.parameterization.population_prior
        sd_indices = self.arrays.group_effects.sd_indices
        return build_preconditioner(prior, sd_indices, parameters[: self.size], information)

    def transform_to_parameters(self, preconditioner: Preconditioner, z: FloatArray) -> FloatArray:
        """Return the free parameters at the coordinates ``z``."""
        parameters = np.empty(self.size)
        transform_to_parameters(self.arrays, preconditioner, z, parameters)
        return parameters

    def optimize_coordinates(
        self,
        preconditioner: Preconditioner,
        z: FloatArray,
        free: Selection = ALL,
        iterations: int = 60,
        antithetic_offset: FloatArray | None = None,
    ) -> Mode:
        """Maximize the log density over the ``free`` coordinates, starting from ``z``.

        With an ``antithetic_offset``, maximize the mean of the log densities at z ± that offset.
        """
        offsets: list[FloatArray | float] = [0.0]
        if antithetic_offset is not None:
            offsets = [antithetic_offset, -antithetic_offset]
        z = z.copy()
        gradients = np.empty((len(offsets), self.size))

        def compute_objective(x: FloatArray) -> tuple[float, FloatArray]:
            z[free] = x
            total = sum(
                compute_log_density(self.arrays, preconditioner, z + offset, gradient)
                for offset, gradient in zip(offsets, gradients, strict=True)
            )
            return total / len(offsets), gradients.sum(axis=0)[free] / len(offsets)

        log_peak, z[free] = maximize_log_density(
            compute_objective, z[free].copy(), iterations, _GRADIENT_TOLERANCE
        )
        parameters = self.transform_to_parameters(preconditioner, z)
        log_volume = np.linalg.slogdet(preconditioner.scale)[1]
        if antithetic_offset is not None:
            # Offset by half a period, both points would have one angle and hide a poor center.
            log_center = compute_log_density(self.arrays, preconditioner, z, gradients[0])
            log_peak = min(log_peak, log_center)
            compute_objective(z[free])
            curvature = (gradients[1] - gradients[0]) * antithetic_offset / 2
            log_volume += self._correct_log_volume(preconditioner, parameters, curvature)
        return Mode(parameters, log_volume + log_peak - self._compute_rounding_gain(parameters))

    def _correct_log_volume(
        self, preconditioner: Preconditioner, parameters: FloatArray, curvature: FloatArray
    ) -> float:
        """Return the log mass that the effects gain with the sds that their ``curvature`` gives."""
        curvature = curvature[self.population_count :].clip(0.3, 10)
        gain = (curvature - 1 - np.log(curvature)) / 2
        # No direction is less certain than a uniform one.
        _, periods, sd_indices = self.arrays.group_effects
        with np.errstate(all="ignore"):
            precision = parameters[sd_indices] ** -2.0 + preconditioner.information
            max_gain = np.log(periods / _NORMAL_WIDTH * np.sqrt(precision))
        return np.where(periods > 0, np.fmin(gain, max_gain), gain).sum()

    def _compute_rounding_gain(self, parameters: FloatArray) -> float:
        """Return the log-likelihood that components gain by being narrower than the data's step.

        Unless it is subtracted, a spike on one value is the best mode of most rounded data.
        """
        if not self._tie_spacing:
            return 0.0
        components = self.design.evaluate_components((self.to_coefficients @ parameters)[:, None])
        log_excess = components.compute_peak_log_densities(MAX_KAPPA) + np.log(self._tie_spacing)
        gain = (np.exp(components.log_weight) * np.maximum(log_excess, 0)).sum(axis=0)
        return float(gain[:, 0] @ np.bincount(self.design.pattern_index, self.counts))

    def find_local_mode(self, parameters: FloatArray, rounds: int = 3) -> Mode:
        """Find the mode near ``parameters``, with the group effects integrated out approximately.

        Each effect is offset by ± its sd. At their joint maximum, small groups would be overfitted,
        with kappas and sds that grow without bound. Each round has a new preconditioner.
        """
        mode = Mode(parameters, -np.inf)
        offset = None
        if self.size > self.population_count:
            signs = np.random.default_rng(0).choice([-1.0, 1.0], self.size - self.population_count)
            offset = np.r_[np.zeros(self.population_count), signs]
        for _ in range(rounds):
            parameters = self.wrap_periodic_coefficients(mode.values)
            information = self.compute_information(parameters)
            preconditioner = self.build_preconditioner(parameters, information)
            previous_log_mass = mode.log_mass
            mode = self.optimize_coordinates(
                preconditioner, np.zeros(self.size), iterations=30, antithetic_offset=offset
            )
            if not np.isfinite(mode.log_mass) or abs(mode.log_mass - previous_log_mass) < 0.5:
                break
        return mode._replace(values=self.wrap_periodic_coefficients(mode.values))

    def wrap_periodic_coefficients(self, parameters: FloatArray) -> FloatArray:
        """Reduce periodic contrasts and effects to ± half a period, which changes no direction."""
        layout = self.layout
        shift = np.zeros(layout.size)
        for term in layout.terms:
            is_included = not term.groups or self.size > self.population_count
            if is_included and term.is_periodic.any() and not term.is_intercept_like:
                columns = layout.get_wrapped_columns(term)
                values = parameters[self.parameterization.indices[term][:, columns, 0]]
                shift[term.indices[:, columns]] = layout.mean_circle.signed.wrap(values) - values
        return parameters + (self.parameterization.from_coefficients @ shift)[: self.size]
