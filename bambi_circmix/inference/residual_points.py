"""Initial points that the residuals suggest: other slopes, and relocated redundant components."""

from collections.abc import Iterator

import numpy as np

from bambi_circmix import _bambi
from bambi_circmix._utils.array_math import logsumexp
from bambi_circmix._utils.indices import factorize_columns
from bambi_circmix._utils.typing import FloatArray
from bambi_circmix.circle import TWO_PI
from bambi_circmix.design.components import ComponentParameters
from bambi_circmix.design.matrices import Design
from bambi_circmix.inference.initial_points import InitialPointGenerator
from bambi_circmix.inference.periodogram import find_slopes
from bambi_circmix.inference.posterior import Posterior
from bambi_circmix.spec import ComponentSpec

_MAX_HARMONIC = 6
_RELOCATION_COUNT = 3  # of redundant components, and of broad ones for each to split
_SPLIT_OFFSET = 0.8  # in sds: the mean of a half-normal distribution


class ResidualPointGenerator(InitialPointGenerator):
    """Also proposes points from a periodogram and from the poorly fitted rows."""

    def find_initial_slopes(self, posterior: Posterior, max_count: int) -> list[FloatArray]:
        """Return up to ``max_count`` coefficient vectors with slopes from the rows' periodogram."""
        design = posterior.design
        candidates = np.zeros((max_count, self.layout.size))
        candidate_count = 0
        slopes_by_formula: dict[tuple[str, ...], FloatArray] = {}
        for name in self.mixture.get_parameters("mu"):
            term_keys = [term.key for term in self.layout.get_terms(name)]
            formula = (*term_keys, *self.layout.get_offset_terms(name))
            if formula not in slopes_by_formula:
                offsets = design.offsets[name][design.pattern_index]
                slopes_by_formula[formula] = self._find_mean_slopes(
                    design,
                    name,
                    residuals=posterior.radians - offsets * self.circle.radians_per_unit,
                    row_weights=posterior.counts,
                    harmonic_count=min(self.mixture.direction_count, _MAX_HARMONIC),
                    peak_count=max_count,
                )
            slopes = slopes_by_formula[formula]
            candidates[: len(slopes), self._get_slope_indices(name)] = slopes
            candidate_count = max(candidate_count, len(slopes))
        return list(candidates[:candidate_count])

    def _find_mean_slopes(
        self,
        design: Design,
        parameter: str,
        residuals: FloatArray,
        row_weights: FloatArray,
        harmonic_count: int,
        peak_count: int,
    ) -> FloatArray:
        """Return the (candidate, slope) of the mean ``parameter``, in the user's units.

        The levels and groups that have separate directions are the strata of `find_slopes`, which
        describes the last four arguments.
        """
        slope_indices = self._get_slope_indices(parameter)
        if not len(slope_indices):
            return np.zeros((0, 0))
        matrix = design.matrices[parameter]
        stratum_columns = []
        for term in self.layout.get_terms(parameter):
            if not term.groups:
                stratum_columns += list(matrix[:, term.indices[0, term.is_periodic]].toarray().T)
            elif term.is_periodic.any() and term.factor in design.group_indices:
                stratum_columns.append(design.group_indices[term.factor])
        pattern_strata = factorize_columns(stratum_columns, len(design.pattern_sizes))
        stratum_index = pattern_strata[design.pattern_index]
        covariates = matrix[:, slope_indices].toarray()[design.pattern_index]
        slopes = find_slopes(
            residuals, row_weights, covariates, stratum_index, harmonic_count, peak_count
        )
        return slopes / self.circle.radians_per_unit

    def propose_from_residuals(self, coefficients: FloatArray) -> Iterator[FloatArray]:
        """Yield points in which one component fits the rows that the others explain poorly."""
        by_pattern = self.design.evaluate_components(coefficients[:, None])
        components = by_pattern[:, self.design.pattern_index, 0]
        log_joint = components.log_weight + components.compute_log_densities(self.posterior.radians)
        for component in self.free_components:
            if len(self._get_slope_indices(component.mu)):
                yield from self._propose_slopes(coefficients, component, log_joint)
        if len(self.free_components) > 2 and not self.mixture.has_tied_means:
            yield from self._propose_relocations(coefficients, components, log_joint)

    def _propose_slopes(
        self, coefficients: FloatArray, component: ComponentSpec, log_joint: FloatArray
    ) -> Iterator[FloatArray]:
        """Add the periodogram peaks of its residuals to the slopes of ``component``.

        ``log_joint`` is the (component, row) of log weights plus log densities.
        """
        other_indices = [
            k
            for k, other in enumerate(self.mixture.components)
            if other.kappa and other != component
        ]
        # Weight a row by its probability of being uniform rather than from another component.
        other_density = np.exp(log_joint[other_indices]).sum(axis=0)
        row_weights = self.posterior.counts / (1 + TWO_PI * other_density)
        residuals = self._compute_residuals(coefficients, component)
        name = component.mu or ""
        covariates = self.design.matrices[name][:, self._get_slope_indices(name)]
        pattern_index = self.design.pattern_index
        radians_per_unit = self.circle.radians_per_unit

        masks = [self.all_patterns]
        if self._has_slope_interaction(name):
            masks += self.level_masks
        for mask in masks:
            level_weights = row_weights * mask[pattern_index]
            candidates = self._find_mean_slopes(
                self.design, name, residuals, level_weights, harmonic_count=1, peak_count=2
            )
            for slopes in candidates:
                trend = covariates @ slopes
                detrended = residuals - trend[pattern_index] * radians_per_unit
                intercept = np.angle(level_weights @ np.exp(1j * detrended)) / radians_per_unit
                point = coefficients.copy()
                self._reset_kappa_and_weights(point, [component], mask)
                self._shift_predictor(point, name, mask, trend + intercept)
                yield point

    def _has_slope_interaction(self, parameter: str) -> bool:
        """Tell whether a slope may apply to the rows of one level alone, as in ``light * x``."""
        return any(
            _bambi.get_term_factors(term.source) or len(_bambi.get_parts(term.source)) > 1
            for term in self.layout.get_terms(parameter)
            if not (term.groups or term.is_periodic.all())
        )

    def _propose_relocations(
        self, coefficients: FloatArray, components: ComponentParameters, log_joint: FloatArray
    ) -> Iterator[FloatArray]:
        """Move a redundant component, to split a broad one or to fit rows of low density.

        ``components`` and ``log_joint`` are (component, row).
        """
        free_indices = [self.mixture.components.index(c) for c in self.free_components]
        log_density = logsumexp(np, log_joint)
        responsibilities = np.exp(log_joint - log_density)[free_indices]
        counts = self.posterior.counts
        expected_counts = responsibilities @ counts
        removal_losses = -np.log(np.maximum(1 - responsibilities, 1e-6)) @ counts
        kappas = np.maximum(np.median(components.kappa[free_indices], axis=1), 1.0)
        broad_indices = np.argsort(-expected_counts / np.sqrt(kappas))[:_RELOCATION_COUNT]
        inverse_density = np.exp(log_density.min() - log_density)

        for redundant_index in np.argsort(removal_losses)[:_RELOCATION_COUNT]:
            redundant = self.free_components[redundant_index]
            for broad_index in broad_indices[broad_indices != redundant_index]:
                broad = self.free_components[broad_index]
                yield self._split_component(coefficients, broad, redundant, kappas[broad_index])
            point = coefficients.copy()
            self._set_kappa(point, redundant, self.all_patterns, np.median(kappas))
            self._equalize_weights(point, self.all_patterns)
            self._set_mean_to_random_row(point, [redundant], self.all_patterns, inverse_density)
            yield point

    def _split_component(
        self, coefficients: FloatArray, broad: ComponentSpec, redundant: ComponentSpec, kappa: float
    ) -> FloatArray:
        """Return a copy with both components on either side of the mean of ``broad``.

        ``kappa`` is that of ``broad``; the two get half its sd.
        """
        point = coefficients.copy()
        offset = _SPLIT_OFFSET * kappa**-0.5 / self.circle.radians_per_unit
        broad_mean = self._compute_mean(coefficients, broad)
        difference = broad_mean - self._compute_mean(coefficients, redundant)
        self._shift_predictor(point, redundant.mu, self.all_patterns, difference + offset)
        self._shift_predictor(point, broad.mu, self.all_patterns, -offset)
        for component in (broad, redundant):
            self._set_kappa(point, component, self.all_patterns, 4 * kappa)
        self._equalize_weights(point, self.all_patterns)
        return point
