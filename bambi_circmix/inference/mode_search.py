"""Multistart optimization and local search for the modes of the posterior."""

from collections.abc import Callable, Iterable
from functools import partial

import numpy as np

from bambi_circmix._utils.indices import select_stratified_indices
from bambi_circmix._utils.typing import FloatArray, IntArray
from bambi_circmix.inference import group_modes
from bambi_circmix.inference.mode_features import ModeFeatures, compute_direction_consistency
from bambi_circmix.inference.posterior import Mode, Posterior
from bambi_circmix.inference.residual_points import ResidualPointGenerator

type Optimizer = Callable[[FloatArray], Mode]  # from an initial vector of coefficients

# Differences in log mass.
_MAX_COMPETING_DIFFERENCE = 5.0  # from the best mode, of a mode that is reported
_MAX_CANDIDATE_DIFFERENCE = 2 * _MAX_COMPETING_DIFFERENCE  # of one that is optimized further
_MIN_IMPROVEMENT = 1.0  # for an iteration to count as progress

_POOLED_SAMPLE_SIZE = 1500
_GROUPED_SAMPLE_SIZE = 4000
_MIN_SAMPLED_GROUP_COUNT = 40
_MIN_ROWS_PER_COMPONENT = 30  # to locate it by its known label, or within one level

_RANDOM_POINTS_PER_MEAN = 12
_MAX_RANDOM_POINT_COUNT = 100
_SLOPE_PEAK_COUNT = 4  # peaks of the periodogram that give initial points
_BASE_NEIGHBOR_COUNT = 80
_NEIGHBORS_PER_LEVEL = 10
_MAX_MODE_COUNT = 12

_MODE_TOLERANCE = 0.1  # the largest distance between two feature vectors of one mode
_CONSISTENCY_WEIGHT = 0.3  # in the ranking of modes
_DISPERSED_SD = 0.16  # in periods, about 1 radian: a group sd that allows any direction


def find_modes(posterior: Posterior, rng: np.random.Generator) -> list[Mode]:
    """Return the best mode and the distinct modes that compete with it, best first."""
    return _ModeSearch(posterior, rng).find_modes()


def _select_candidate_modes(modes: list[Mode], min_count: int) -> list[Mode]:
    """Keep the first ``min_count`` modes, and all that more rows or effects might rank first."""
    min_log_mass = modes[0].log_mass - _MAX_CANDIDATE_DIFFERENCE
    return [m for rank, m in enumerate(modes) if rank < min_count or m.log_mass > min_log_mass]


class _ModeSearch:
    """Optimizes on a subsample with the groups pooled, then with their effects, then on all rows.

    Initial points are vectors of the layout's coefficients, and modes hold free parameters. Every
    list of modes is ranked, best first.
    """

    def __init__(self, posterior: Posterior, rng: np.random.Generator) -> None:
        self.full_posterior = posterior
        self.rng = rng
        self.parameterization = posterior.parameterization
        self.layout = self.parameterization.layout
        self.direction_count = self.layout.mixture.direction_count
        self.row_count = len(self.layout.observations.angles)
        subset = self._subsample_rows(np.flatnonzero(posterior.counts), _POOLED_SAMPLE_SIZE)
        self.pooled_posterior = Posterior(self.parameterization, subset, groups=False)
        self.generator = ResidualPointGenerator(self.pooled_posterior, rng)
        self.mode_features = ModeFeatures(
            self.layout, has_complete_prior=self.parameterization.has_complete_prior
        )

    def find_modes(self) -> list[Mode]:
        """Run the stages that the model needs, and return the competing modes."""
        parameterization = self.parameterization
        posterior = self.pooled_posterior
        modes = [Mode(np.zeros(0), 0.0)]
        if parameterization.common_count:
            modes = self._find_pooled_modes()
        if parameterization.size > parameterization.common_count:
            posterior = self._subsample_groups()
            modes = self._find_grouped_modes(posterior, modes)
        if len(posterior.radians) < self.row_count:
            candidates = _select_candidate_modes(modes, min_count=1)[:4]
            modes = self._rank_modes(self._refine_mode(self.full_posterior, m) for m in candidates)

        best, *others = modes
        min_log_mass = best.log_mass - _MAX_COMPETING_DIFFERENCE
        competing = [mode for mode in others if mode.log_mass >= min_log_mass]
        return [best, *(mode for mode in competing if not self._is_saddle_point(mode))]

    def _subsample_rows(self, row_indices: IntArray, sample_size: int) -> IntArray:
        """Sample from ``row_indices``, and add rows to each known label and level with too few."""
        selected = self.rng.permutation(row_indices)[:sample_size]
        known_labels = self.layout.observations.latent_covariates.known_labels
        strata = [
            (np.flatnonzero(known_labels == label), _MIN_ROWS_PER_COMPONENT)
            for label in np.unique(known_labels[known_labels >= 0])
        ]
        min_level_size = _MIN_ROWS_PER_COMPONENT * len(self.layout.mixture.components)
        strata += [(level_rows, min_level_size) for level_rows in self.layout.level_row_indices]
        for stratum_rows, min_count in strata:
            if np.isin(selected, stratum_rows).sum() < min_count:
                added = stratum_rows[select_stratified_indices(len(stratum_rows), min_count)]
                selected = np.union1d(selected, added)
        return np.sort(selected)

    def _subsample_groups(self) -> Posterior:
        """Subsample large data by whole groups, as a group's direction needs many of its rows."""
        if self.row_count <= _GROUPED_SAMPLE_SIZE:
            return self.full_posterior
        design = self.full_posterior.design
        group_index = max(design.group_indices.values(), key=np.max)[design.pattern_index]
        group_count = group_index.max() + 1
        selected_count = max(
            _MIN_SAMPLED_GROUP_COUNT, group_count * _GROUPED_SAMPLE_SIZE // self.row_count
        )
        selected_groups = self.rng.permutation(group_count)[:selected_count]
        row_indices = np.flatnonzero(np.isin(group_index, selected_groups))
        subset = self._subsample_rows(row_indices, _GROUPED_SAMPLE_SIZE)
        return Posterior(self.parameterization, subset)

    def _find_pooled_modes(self) -> list[Mode]:
        """Find the modes of the common coefficients, without group effects."""
        posterior = self.pooled_posterior
        prior = self.parameterization.population_prior
        prior_mode = prior.constrain(prior.modes[: posterior.size])
        preconditioner = posterior.build_preconditioner(prior_mode, posterior.compute_information())

        def optimize_point(coefficients: FloatArray) -> Mode:
            center = prior.unconstrain(self._convert_to_common_parameters(coefficients))
            return posterior.optimize_coordinates(
                preconditioner._replace(center=center), np.zeros(posterior.size), iterations=40
            )

        points = [posterior.to_coefficients @ prior_mode, *self._sample_initial_points()]
        modes = self._rank_modes(map(optimize_point, points))
        modes = self._run_residual_search(modes, optimize_point)

        previous_log_mass = modes[0].log_mass
        level_count = len(self.generator.level_masks)
        max_neighbors = max(_BASE_NEIGHBOR_COUNT, _NEIGHBORS_PER_LEVEL * level_count)
        modes = self._run_local_search(modes, optimize_point, max_neighbors, max_passes=6)
        if modes[0].log_mass > previous_log_mass + _MIN_IMPROVEMENT:
            modes = self._run_residual_search(modes, optimize_point)

        candidates = _select_candidate_modes(modes, min_count=6)
        return self._rank_modes(posterior.find_local_mode(mode.values) for mode in candidates)

    def _sample_initial_points(self) -> list[FloatArray]:
        """Return random points, and then random points with the slopes of periodogram peaks."""
        generator = self.generator
        random_count = _RANDOM_POINTS_PER_MEAN * max(1, len(generator.free_components))
        if self.pooled_posterior.size > 3 * self.direction_count:  # more than the intercepts
            random_count *= 2
        random_count = min(random_count, _MAX_RANDOM_POINT_COUNT)
        points = [generator.sample_initial_point() for _ in range(random_count)]

        peaks = generator.find_initial_slopes(self.pooled_posterior, _SLOPE_PEAK_COUNT)
        for rank, slopes in enumerate(peaks):
            point_count = 3 + 3 * self.direction_count if rank == 0 else 2
            points += [generator.sample_initial_point(slopes) for _ in range(point_count)]
        return points

    def _find_grouped_modes(self, posterior: Posterior, pooled_modes: list[Mode]) -> list[Mode]:
        """Find the modes of a ``posterior`` with group effects, starting from ``pooled_modes``."""
        generator = self.generator
        optimize_concentrated = partial(self._optimize_with_groups, posterior, is_dispersed=False)
        optimize_dispersed = partial(self._optimize_with_groups, posterior, is_dispersed=True)

        candidates = _select_candidate_modes(pooled_modes, min_count=4)
        pooled_points = [self._convert_to_coefficients(mode) for mode in candidates]
        modes = self._rank_modes(map(optimize_concentrated, pooled_points))
        # Group effects may pair components across levels where the pooled data cannot.
        if len(_select_candidate_modes(pooled_modes, min_count=0)) > 2:
            modes = self._run_local_search(
                modes, optimize_concentrated, max_neighbors=30, max_passes=2
            )
        if not posterior.periodic_factors:
            return modes

        modes = self._rank_modes([*modes, optimize_dispersed(pooled_points[0])])
        # Dispersed group directions hide a slope in the pooled data.
        for slopes in generator.find_initial_slopes(posterior, max_count=1):
            point = generator.sample_initial_point(slopes)
            modes = self._rank_modes([*modes, optimize_dispersed(point)])
        # They also leave the pooled data with little information about the components.
        if self._compute_max_direction_sd(modes[0]) > _DISPERSED_SD / 2:
            points = pooled_points[1:4] + [generator.sample_initial_point() for _ in range(4)]
            modes = self._rank_modes([*modes, *map(optimize_dispersed, points)])
            modes = self._run_local_search(modes, optimize_dispersed, max_neighbors=8, max_passes=2)
            modes = self._rank_modes(self._refine_mode(posterior, mode) for mode in modes[:3])
        return modes

    def _optimize_with_groups(
        self, posterior: Posterior, coefficients: FloatArray, *, is_dispersed: bool
    ) -> Mode:
        """Optimize from common ``coefficients``.

        If ``is_dispersed``, the groups start at their best modes under a large sd of directions;
        otherwise they start at 0, with a quarter of that sd.
        """
        parameterization = self.parameterization
        prior = parameterization.population_prior
        unconstrained = np.r_[
            prior.unconstrain(self._convert_to_common_parameters(coefficients)),
            prior.modes[parameterization.common_count :],
        ]
        parameters = np.zeros(parameterization.size)
        parameters[: parameterization.population_count] = prior.constrain(unconstrained)
        sd_indices, periods = self._get_periodic_effect_sds()
        if is_dispersed:
            parameters[sd_indices] = periods * _DISPERSED_SD
            parameters = group_modes.select_best_group_modes(posterior, parameters, self.rng)
        else:
            parameters[sd_indices] = periods * _DISPERSED_SD / 4
        return posterior.find_local_mode(parameters, rounds=4)

    def _refine_mode(self, posterior: Posterior, mode: Mode) -> Mode:
        """Optimize from ``mode``, set each group to its best mode, and optimize again."""
        mode = posterior.find_local_mode(mode.values)
        if not posterior.periodic_factors:
            return mode
        parameters = group_modes.select_best_group_modes(posterior, mode.values, self.rng)
        return posterior.find_local_mode(parameters)

    def _run_residual_search(self, modes: list[Mode], optimize_point: Optimizer) -> list[Mode]:
        """Optimize from points that the best mode's residuals suggest, until none improves it."""
        for _ in range(2 + self.direction_count):
            best = modes[0]
            points = self.generator.propose_from_residuals(self._convert_to_coefficients(best))
            modes = self._rank_modes([*modes, *map(optimize_point, points)])
            if modes[0].log_mass < best.log_mass + _MIN_IMPROVEMENT:
                break
        return modes

    def _run_local_search(
        self, modes: list[Mode], optimize_point: Optimizer, max_neighbors: int, max_passes: int
    ) -> list[Mode]:
        """Optimize from perturbations of the best mode, until a pass does not improve it.

        Each pass tries up to ``max_neighbors`` perturbations, in random order.
        """
        perturbations = list(self.generator.generate_perturbations())
        for _ in range(max_passes):
            best = modes[0]
            required_log_mass = best.log_mass + _MIN_IMPROVEMENT
            visited = modes[:8]
            for index in self.rng.permutation(len(perturbations))[:max_neighbors]:
                mode = optimize_point(perturbations[index](self._convert_to_coefficients(best)))
                visited.append(mode)
                if mode.log_mass > best.log_mass + _MIN_IMPROVEMENT:
                    best = mode
            modes = self._rank_modes(visited)
            if modes[0].log_mass < required_log_mass:
                break
        return modes

    def _rank_modes(self, modes: Iterable[Mode]) -> list[Mode]:
        """Sort ``modes``, best first, and drop duplicates and those without a finite log mass."""
        modes = [mode for mode in modes if np.isfinite(mode.log_mass)]
        features = self._compute_features(modes)
        # Where the data cannot pair components across levels, smaller rotations break the tie.
        scores = np.array([mode.log_mass for mode in modes])
        scores = scores + _CONSISTENCY_WEIGHT * compute_direction_consistency(features)
        remaining = np.argsort(-scores, kind="stable")
        ranked: list[Mode] = []
        while len(remaining) and len(ranked) < _MAX_MODE_COUNT:
            best_index = remaining[0]
            ranked.append(modes[best_index])
            distances = self.mode_features.compute_distances(
                features[remaining], features[best_index]
            )
            remaining = remaining[distances > _MODE_TOLERANCE]
        return ranked

    def _is_saddle_point(self, mode: Mode) -> bool:
        """Tell whether two components coincide, where symmetry makes the gradient vanish."""
        features = self._compute_features([mode])[0, : self.direction_count]
        distances = np.abs(features[:, None] - features).max(axis=2)
        return bool(np.count_nonzero(distances < _MODE_TOLERANCE / 10) > self.direction_count)

    def _compute_features(self, modes: list[Mode]) -> FloatArray:
        """Return the (mode, component, feature) array."""
        coefficients = [self._convert_to_coefficients(mode) for mode in modes]
        return self.mode_features(np.column_stack(coefficients))

    def _compute_max_direction_sd(self, mode: Mode) -> float:
        """Return the largest sd of periodic group effects, in periods."""
        sd_indices, periods = self._get_periodic_effect_sds()
        return float(np.max(mode.values[sd_indices] / periods))

    def _get_periodic_effect_sds(self) -> tuple[IntArray, FloatArray]:
        """Return the index of each periodic group effect's sd, and the effect's period."""
        parameterization = self.parameterization
        periods = parameterization.periods[parameterization.population_count :]
        is_periodic = periods > 0
        return parameterization.group_prior.sd_indices[is_periodic], periods[is_periodic]

    def _convert_to_coefficients(self, mode: Mode) -> FloatArray:
        """Return the layout's coefficients at ``mode``, with 0 for all but the common ones."""
        return self.pooled_posterior.to_coefficients @ mode.values[: self.pooled_posterior.size]

    def _convert_to_common_parameters(self, coefficients: FloatArray) -> FloatArray:
        parameters = self.parameterization.from_coefficients @ coefficients
        return parameters[: self.pooled_posterior.size]
