"""Residuals by the circular probability integral transform (PIT)."""

import numpy as np
import pandas as pd

from bambi_circmix._utils.indices import subsample_draws
from bambi_circmix._utils.memory import iterate_blocks
from bambi_circmix._utils.typing import FloatArray
from bambi_circmix.circle import TWO_PI
from bambi_circmix.design.builder import build_design, expand_counted_rows
from bambi_circmix.design.components import ComponentParameters
from bambi_circmix.posterior.result import FitResult

_EVALUATION_BUDGET = 2e5  # rows × draws
_MIN_DRAW_COUNT = 20
_MAX_DRAW_COUNT = 400


def compute_residuals(fit: FitResult) -> pd.Series:
    """Return the series of `residuals`."""
    mixture = fit.layout.mixture
    resolution = mixture.resolution * mixture.circle.radians_per_unit
    design = build_design(fit.layout)
    radians = design.radians[:, None]
    max_draw_count = np.clip(_EVALUATION_BUDGET / len(radians), _MIN_DRAW_COUNT, _MAX_DRAW_COUNT)
    coefficient_draws = subsample_draws(fit.coefficient_draws, int(max_draw_count))
    update_weights = design.latent.build_weight_update(coefficient_draws)

    mean_probabilities = []
    for block in iterate_blocks(len(radians), 4 * coefficient_draws.shape[1]):
        patterns = design.pattern_index[block]
        components = design.evaluate_components(coefficient_draws, patterns)
        components = update_weights(components, patterns)
        center = np.angle(np.exp(1j * components.mu[0]).sum(axis=1, keepdims=True))
        probabilities = compute_pit_probabilities(components, center, radians[block], resolution)
        mean_probabilities.append(np.mean(probabilities, axis=2))

    row_indices = expand_counted_rows(fit.layout)
    below, within = np.hstack(mean_probabilities)[:, row_indices]
    uniforms = np.random.default_rng(0).random(len(row_indices))
    values = (below + within * uniforms) % 1
    return pd.Series(values, fit.layout.model.data.index[row_indices], name="residual")


def compute_pit_probabilities(
    components: ComponentParameters, center: FloatArray, radians: FloatArray, resolution: float
) -> tuple[FloatArray, FloatArray]:
    """Return the (row, draw) probabilities below each angle's rounding interval, and within it.

    ``components`` is (component, row, draw). The distribution function starts opposite ``center``.
    All angles are in radians, and ``resolution`` is 0 if they are exact.
    """
    start = center - TWO_PI / 2
    lower = radians - resolution / 2
    below = components.compute_interval_probability(start, (lower - start) % TWO_PI)
    if not resolution:
        return below, np.zeros_like(below)
    return below, components.compute_interval_probability(lower, resolution)
