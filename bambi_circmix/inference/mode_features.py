"""Feature vectors by which modes are compared, whatever the order of their components."""

import numpy as np
from scipy import linalg

from bambi_circmix._utils.indices import select_stratified_indices
from bambi_circmix._utils.typing import FloatArray
from bambi_circmix.design.builder import build_design
from bambi_circmix.design.layout import CoefficientLayout
from bambi_circmix.posterior.exchangeability import find_exchangeable_components
from bambi_circmix.posterior.relabel import solve_assignments

_SAMPLE_SIZE = 32


class ModeFeatures:
    """Computes each component's weight and resultant vector on some rows, without group effects.

    Parameters
    ----------
    layout : CoefficientLayout
    has_complete_prior : bool
        Whether the compiled density includes all priors and potentials. If so, a permutation of
        non-exchangeable components is another mode; if not, only PyMC's graph can rank them.
    """

    def __init__(self, layout: CoefficientLayout, *, has_complete_prior: bool) -> None:
        observations = layout.observations
        sampled_rows = observations.get_row_indices(
            select_stratified_indices(observations.total_count, _SAMPLE_SIZE)
        )
        # Two modes may differ in a single level, however rare.
        level_rows = [row_indices[0] for row_indices in layout.level_row_indices]
        subset = np.unique([*sampled_rows, *level_rows])
        self._design = build_design(layout, groups=False, subset=subset)
        if has_complete_prior:
            self._exchangeable_sets = find_exchangeable_components(layout)
        else:
            self._exchangeable_sets = [list(range(len(layout.mixture.components)))]

    def __call__(self, coefficient_draws: FloatArray) -> FloatArray:
        """Return the (draw, component, feature): each pattern's weight, then cosine, then sine."""
        components = self._design.evaluate_components(coefficient_draws)
        moment = components.first_moment
        direction = (components.mu + np.angle(moment)) * self._design.layout.symmetry_order
        weight = np.exp(components.log_weight)
        length = np.sqrt(weight) * np.abs(moment)
        features = np.hstack([weight, length * np.cos(direction), length * np.sin(direction)])
        return features.transpose(2, 0, 1)

    def compute_distances(self, features: FloatArray, reference: FloatArray) -> FloatArray:
        """Return the (draw) of largest absolute differences, with components optimally matched.

        ``features`` is (draw, component, feature), and ``reference`` is (component, feature).
        """
        permutations = np.tile(np.arange(len(reference)), (len(features), 1))
        for members in self._exchangeable_sets:
            costs = ((features[:, members, None] - reference[members]) ** 2).sum(axis=3)
            permutations[:, members] = np.take(members, solve_assignments(-costs))
        return np.abs(features - reference[permutations]).max(axis=(1, 2))


def compute_direction_consistency(features: FloatArray) -> FloatArray:
    """Return the (draw) of resultant lengths across patterns, summed over the components."""
    draw_count, component_count, _ = features.shape
    vectors = features.reshape(draw_count, component_count, 3, -1)[:, :, 1:]
    return linalg.norm(vectors.mean(axis=3), axis=2).sum(axis=1)
