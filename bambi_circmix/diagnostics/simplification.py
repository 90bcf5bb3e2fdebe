"""Test whether a simpler mixture would fit some of the rows as well as the fitted one."""

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np

from bambi_circmix._utils.indices import subsample_draws
from bambi_circmix._utils.typing import FloatArray, IntArray
from bambi_circmix.design.builder import build_design
from bambi_circmix.design.components import ComponentParameters
from bambi_circmix.design.matrices import Design
from bambi_circmix.latent.base import UnitSample
from bambi_circmix.posterior.result import FitResult

type Simplification = Callable[[ComponentParameters], ComponentParameters]

# In nats. A spurious component gains about 3 at its optimum, and about 1 in a typical draw.
_MIN_EXPECTED_LOSS = 4.0
_MIN_OBSERVED_LOSS = 3.0
_EXPECTED_LOSS_QUANTILE = 0.1  # over the draws
_DRAW_COUNT = 100
_OBSERVED_THINNING = 4  # of those draws, for the observed loss


class SimplificationTest:
    """Some observations and the draws of their parameters, on which to test simpler mixtures.

    Parameters
    ----------
    design : Design
    coefficient_draws : array of float
        The (coefficient, draw) matrix.
    units : UnitSample
        The latent units to test on, as rows of ``design``.

    Attributes
    ----------
    components : ComponentParameters
        The (component, row, draw) parameters of the rows whose responses are simulated.
    """

    def __init__(self, design: Design, coefficient_draws: FloatArray, units: UnitSample) -> None:
        self._design = design
        self._latent = design.latent
        self._coefficient_draws = coefficient_draws
        self._unit_count = units.unit_count
        self._row_indices = units.row_indices
        self._replicate_row_indices = units.row_indices[units.replicate_positions]
        self.components = self._evaluate_components(self._replicate_row_indices)
        rng = np.random.default_rng(0)
        labels = self._latent.sample_labels(self.components, rng, self._replicate_row_indices)
        self._replicates = self.components.sample_angles(labels, rng)
        self._replicate_log_density = self._compute_replicate_log_density(self.components)

    def rejects_simplification(
        self, simplify: Simplification, *, is_implausible: bool = False
    ) -> bool:
        """Tell whether the fit or the observations are clearly against a simpler mixture.

        Less evidence suffices against one that ``is_implausible`` on other grounds.
        """
        if self._compute_expected_loss(simplify) > _MIN_EXPECTED_LOSS:
            return True
        # The expected loss is bounded for each row, and so is too low for a few distinct rows.
        losses = self._compute_observed_losses(simplify)
        # Chance clusters grow with the sample, so this bound does too: 1 nat for 12 units.
        if is_implausible and losses.sum() > 1.5 * np.log(max(len(losses), 10) / 6):
            return True
        # Two standard errors, as in a comparison of models.
        return bool(losses.sum() > max(_MIN_OBSERVED_LOSS, 2 * np.sqrt(len(losses)) * losses.std()))

    def _compute_expected_loss(self, simplify: Simplification) -> float:
        """Return a low quantile of twice the squared Hellinger distance, summed over the units."""
        log_density = self._compute_replicate_log_density(simplify(self.components))
        log_ratio = np.clip(log_density - self._replicate_log_density, -50, 50)
        overlap = 1 / np.cosh(log_ratio / 2)
        importance_weight = 1 + np.exp(np.minimum(log_ratio, 3))
        loss = 2 * self._unit_count * ((1 - overlap) * importance_weight).mean(axis=0)
        return float(np.quantile(loss, _EXPECTED_LOSS_QUANTILE))

    def _compute_observed_losses(self, simplify: Simplification) -> FloatArray:
        """Return the (unit) of losses in log-likelihood, averaged over the draws."""
        simplified_log_likelihood = self._compute_log_likelihood(
            simplify(self._observed_components)
        )
        return (self._observed_log_likelihood - simplified_log_likelihood).mean(axis=1)

    @cached_property
    def _observed_components(self) -> ComponentParameters:
        return self._evaluate_components(self._row_indices)[..., ::_OBSERVED_THINNING]

    @cached_property
    def _observed_log_likelihood(self) -> FloatArray:
        return self._compute_log_likelihood(self._observed_components)

    def _evaluate_components(self, row_indices: IntArray) -> ComponentParameters:
        """Return the (component, row, draw) parameters of some rows of the design."""
        design = self._design
        patterns, pattern_index = np.unique(design.pattern_index[row_indices], return_inverse=True)
        return design.evaluate_components(self._coefficient_draws, patterns)[:, pattern_index]

    def _compute_log_likelihood(self, components: ComponentParameters) -> FloatArray:
        """Return the (unit, draw) log densities of the observed responses."""
        mixture = self._design.layout.mixture
        radians = self._design.radians[self._row_indices, None]
        resolution = mixture.resolution * mixture.circle.radians_per_unit
        log_densities = components.compute_log_densities(radians, resolution)
        return self._latent.marginalize_labels(
            log_densities, components.log_weight, self._row_indices
        )

    def _compute_replicate_log_density(self, components: ComponentParameters) -> FloatArray:
        """Return the (unit, draw) log densities of the simulated responses."""
        log_densities = components.compute_log_densities(self._replicates)
        return self._latent.marginalize_labels(
            log_densities, components.log_weight, self._replicate_row_indices
        )


def build_simplification_tests(
    fit: FitResult, row_index_sets: list[IntArray]
) -> Iterator[SimplificationTest]:
    """Yield a test on a sample of each set of rows. They all use one design matrix."""
    layout = fit.layout
    process = layout.mixture.latent.process
    samples = [process.select_units(layout.observations, indices) for indices in row_index_sets]
    design = build_design(layout, subset=np.concatenate([sample.row_indices for sample in samples]))
    coefficient_draws = subsample_draws(fit.coefficient_draws, _DRAW_COUNT)
    start = 0
    for sample in samples:
        row_indices = start + np.arange(len(sample.row_indices))
        units = sample._replace(row_indices=row_indices)
        yield SimplificationTest(design, coefficient_draws, units)
        start += len(row_indices)
