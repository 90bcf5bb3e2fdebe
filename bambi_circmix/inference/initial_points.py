"""Random initial points for the mode search, and perturbations that may lead to another mode."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import combinations

import numpy as np

from bambi_circmix._utils.typing import BoolArray, FloatArray, IntArray
from bambi_circmix.inference.posterior import Posterior
from bambi_circmix.spec import ComponentSpec

type Perturbation = Callable[[FloatArray], FloatArray]  # returns a changed copy of coefficients

_MIN_INITIAL_KAPPA = 3.0


class InitialPointGenerator:
    """Sets the common coefficients by specifying the predictors in some covariate patterns.

    Least squares finds the coefficients, so this works for any formula. In all methods,
    ``coefficients`` is one vector of the layout's coefficients, and ``pattern_mask`` is the
    (pattern) in which a change applies. Methods that return None change ``coefficients`` in place.

    Attributes
    ----------
    all_patterns : array of bool
        The mask that selects every pattern.
    level_masks : list of array of bool
        The mask of each level of each factor that acts on a mean.
    free_components : list of ComponentSpec
        The components whose mean has common coefficients.
    """

    def __init__(self, posterior: Posterior, rng: np.random.Generator) -> None:
        self.posterior = posterior
        self.rng = rng
        self.design = posterior.design
        self.layout = posterior.layout
        self.mixture = self.layout.mixture
        self.circle = self.mixture.circle

        # By parameter: the indices of its common coefficients, and their (pattern, coefficient).
        self._common_indices: dict[str, IntArray] = {}
        self._matrices: dict[str, FloatArray] = {}
        self._pseudo_inverses: dict[str, FloatArray] = {}
        for name, matrix in self.design.matrices.items():
            term_indices = [t.indices[0] for t in self.layout.get_terms(name) if not t.groups]
            self._common_indices[name] = np.concatenate([np.zeros(0, int), *term_indices])
            self._matrices[name] = matrix[:, self._common_indices[name]].toarray()
            self._pseudo_inverses[name] = np.linalg.pinv(self._matrices[name])

        self.pattern_count = len(self.design.pattern_sizes)
        self.all_patterns: BoolArray = np.ones(self.pattern_count, dtype=bool)
        self.level_masks = self._build_level_masks()
        self.free_components = [
            component
            for component in self.mixture.components
            if component.mu and len(self._common_indices[component.mu])
        ]
        # Components start about half as wide as their spacing.
        self._initial_kappa = max(_MIN_INITIAL_KAPPA, self.mixture.direction_count**2 / 3)

    def _build_level_masks(self) -> list[BoolArray]:
        masks = []
        for level_rows in self.layout.level_row_indices:
            patterns = self.design.pattern_index[np.isin(self.design.row_indices, level_rows)]
            mask = np.bincount(patterns, minlength=self.pattern_count) > 0
            if mask.any() and not mask.all():
                masks.append(mask)
        return masks

    def sample_initial_point(self, slopes: FloatArray | None = None) -> FloatArray:
        """Return random coefficients, with the means' slopes from the vector ``slopes``, if any."""
        coefficients = np.zeros(self.layout.size)
        self._reset_kappa_and_weights(coefficients, self.mixture.components, self.all_patterns)
        move_jointly, randomize_slopes, rotate_levels = self.rng.random(3) < 0.5
        if randomize_slopes:
            self._randomize_slopes(coefficients, are_shared=move_jointly)
        if slopes is not None:
            indices = np.concatenate([self._get_slope_indices(c.mu) for c in self.free_components])
            coefficients[indices] = slopes[indices]
        self._disperse_means(coefficients)
        if rotate_levels:
            for mask in self.level_masks:
                if move_jointly:
                    self._set_mean_to_random_row(coefficients, self.free_components, mask)
                else:
                    for component in self.free_components:
                        self._set_mean_to_random_row(coefficients, [component], mask)
        return coefficients

    def _randomize_slopes(self, coefficients: FloatArray, *, are_shared: bool) -> None:
        """Draw slopes of about one period per covariate range; if ``are_shared``, once per term."""
        shared_slopes: dict[str, FloatArray] = {}
        for term in self.layout.terms:
            if term.role != "mu" or term.groups or term.is_periodic.all():
                continue
            covariates = self.design.matrices[term.parameter][:, term.indices[0]].toarray()
            ranges = np.ptp(covariates, axis=0)
            slopes = self.rng.normal(size=len(ranges)) * self.circle.period
            slopes /= np.where(ranges > 0, ranges, np.inf)
            slopes[term.is_periodic] = 0.0
            if are_shared:
                slopes = shared_slopes.setdefault(term.key, slopes)
            coefficients[term.indices[0]] = slopes

    def _disperse_means(self, coefficients: FloatArray) -> None:
        """Set each mean to a response that is far from the previous means, as in k-means++."""
        distances = np.ones(len(self.design.pattern_index))
        for component in self.free_components:
            self._set_mean_to_random_row(
                coefficients, [component], self.all_patterns, distances + 1e-12
            )
            versine = 1 - np.cos(self._compute_residuals(coefficients, component))
            distances = np.minimum(distances, versine)

    def generate_perturbations(self) -> Iterator[Perturbation]:
        """Yield changes to one component or to one pair, in all patterns or in one level."""
        components = self.mixture.components[: self.mixture.direction_count]
        for mask in [self.all_patterns, *self.level_masks]:
            for first, second in combinations(components, 2):
                yield partial(self._swap_components, first=first, second=second, pattern_mask=mask)
            for component in self.free_components * 2:  # two random attempts each
                yield partial(self._reinitialize_component, component=component, pattern_mask=mask)

    def _reinitialize_component(
        self, coefficients: FloatArray, component: ComponentSpec, pattern_mask: BoolArray
    ) -> FloatArray:
        """Return a copy in which ``component`` is broad, and has a random mean."""
        point = coefficients.copy()
        self._reset_kappa_and_weights(point, [component], pattern_mask)
        self._set_mean_to_random_row(point, [component], pattern_mask)
        return point

    def _swap_components(
        self,
        coefficients: FloatArray,
        first: ComponentSpec,
        second: ComponentSpec,
        pattern_mask: BoolArray,
    ) -> FloatArray:
        """Return a copy in which ``first`` and ``second`` have each other's parameters."""
        point = coefficients.copy()
        first_mean = self._compute_mean(coefficients, first)
        second_mean = self._compute_mean(coefficients, second)
        difference = self.circle.signed.unwrap_around_mean((second_mean - first_mean)[pattern_mask])
        rotation = np.zeros(self.pattern_count)
        rotation[pattern_mask] = difference if pattern_mask.all() else difference.mean()
        self._shift_predictor(point, first.mu, pattern_mask, rotation)
        if second.mu != first.mu:  # a tied mean has rotated with the first
            self._shift_predictor(point, second.mu, pattern_mask, -rotation)

        permutation = np.arange(len(self.mixture.components))
        pair = [self.mixture.components.index(component) for component in (first, second)]
        permutation[pair] = pair[::-1]
        for name, source in self.mixture.find_parameter_sources(permutation).items():
            if self.mixture.roles[name] != "mu":
                added = self._compute_predictor(coefficients, source.added)
                subtracted = self._compute_predictor(coefficients, source.subtracted)
                shift = added - subtracted - self._compute_predictor(coefficients, name)
                self._shift_predictor(point, name, pattern_mask, shift)
        return point

    def _set_mean_to_random_row(
        self,
        coefficients: FloatArray,
        components: Sequence[ComponentSpec],
        pattern_mask: BoolArray,
        row_weights: FloatArray | float = 1.0,
    ) -> None:
        """Rotate ``components`` jointly, so that the first one's mean is a random row's response.

        The row is drawn with a probability proportional to ``row_weights`` times its count.
        """
        pattern_index = self.design.pattern_index
        weights = pattern_mask[pattern_index] * (row_weights * self.posterior.counts + 1e-300)
        row = self.rng.choice(len(weights), p=weights / weights.sum())
        mean = self._compute_mean(coefficients, components[0])[pattern_index[row]]
        response = self.posterior.radians[row] / self.circle.radians_per_unit
        rotation = self.circle.signed.wrap(response - mean)
        for name in dict.fromkeys(component.mu for component in components):
            self._shift_predictor(coefficients, name, pattern_mask, rotation)

    def _reset_kappa_and_weights(
        self, coefficients: FloatArray, components: Sequence[ComponentSpec], pattern_mask: BoolArray
    ) -> None:
        """Make ``components`` broad and all weights equal, so that each can reach its rows."""
        for component in components:
            self._set_kappa(coefficients, component, pattern_mask, self._initial_kappa)
        self._equalize_weights(coefficients, pattern_mask)

    def _set_kappa(
        self,
        coefficients: FloatArray,
        component: ComponentSpec,
        pattern_mask: BoolArray,
        kappa: float,
    ) -> None:
        if name := component.kappa:
            predictor = self._compute_predictor(coefficients, name)
            shift = self.layout.links[name].link(kappa) - predictor
            self._shift_predictor(coefficients, name, pattern_mask, shift)

    def _equalize_weights(self, coefficients: FloatArray, pattern_mask: BoolArray) -> None:
        for name in self.mixture.get_parameters("weight"):
            predictor = self._compute_predictor(coefficients, name)
            self._shift_predictor(coefficients, name, pattern_mask, -predictor)

    def _shift_predictor(
        self,
        coefficients: FloatArray,
        parameter: str | None,
        pattern_mask: BoolArray,
        shift: FloatArray | float,
    ) -> None:
        """Add ``shift``, a scalar or a (pattern), to the predictor of ``parameter``."""
        if parameter is not None:
            change = self._pseudo_inverses[parameter] @ (pattern_mask * shift)
            coefficients[self._common_indices[parameter]] += change

    def _compute_predictor(self, coefficients: FloatArray, parameter: str | None) -> FloatArray:
        """Return the (pattern) of linear predictors, which are 0 if ``parameter`` is None."""
        if parameter is None:
            return np.zeros(self.pattern_count)
        common_coefficients = coefficients[self._common_indices[parameter]]
        return self._matrices[parameter] @ common_coefficients + self.design.offsets[parameter]

    def _compute_mean(self, coefficients: FloatArray, component: ComponentSpec) -> FloatArray:
        """Return the (pattern) of means of ``component``, in the user's units."""
        offset = component.mean_offset_fraction * self.circle.period
        return self._compute_predictor(coefficients, component.mu) + offset

    def _compute_residuals(self, coefficients: FloatArray, component: ComponentSpec) -> FloatArray:
        """Return the (row) of responses minus the mean of ``component``, in radians."""
        means = self._compute_mean(coefficients, component)[self.design.pattern_index]
        return self.posterior.radians - means * self.circle.radians_per_unit

    def _get_slope_indices(self, parameter: str | None) -> IntArray:
        """Return the indices of the common coefficients of a mean that are not periodic."""
        terms = [term for term in self.layout.get_terms(parameter) if not term.groups]
        term_indices = [term.indices[0, ~term.is_periodic] for term in terms]
        return np.concatenate([np.zeros(0, int), *term_indices])
