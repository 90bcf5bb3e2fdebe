"""Find the modes of each group's effects, and build the proposal that jumps between them.

Given all other parameters, the groups of one factor are independent, so all are treated at once.
"""

from itertools import combinations

import numpy as np

from bambi_circmix._utils.indices import select_stratified_indices
from bambi_circmix._utils.typing import FloatArray, IntArray
from bambi_circmix.coefficients.base import Preconditioner
from bambi_circmix.design.terms import Term
from bambi_circmix.inference.group_proposals import ModeJumpProposal, compute_conditional_means
from bambi_circmix.inference.label_swaps import build_label_swap_maps
from bambi_circmix.inference.log_density import compute_group_log_densities
from bambi_circmix.inference.posterior import Posterior

_RANDOM_STARTS_PER_TERM = 3
_MAX_ITERATIONS = 25
_MIN_DRAWS_AFTER_THINNING = 200  # per chain
# A group's second mode competes if it is this far from the best, and nearly as high.
_MIN_MODE_DISTANCE = 3  # in mode widths
_MAX_LOG_DENSITY_DEFICIT = 5.0
_MIN_CROSSING_RATE = 0.01  # between the two modes, per thinned draw
# The anchor points are draws, and copies of each of the two modes.
_MAX_ANCHOR_DRAWS = 52
_ANCHOR_COPIES_PER_MODE = 6
_RELATIVE_BANDWIDTH = 0.8  # in mode widths


def _get_lane_groups(posterior: Posterior, factor: str) -> IntArray:
    """Return the (lane) of group indices."""
    return posterior.design.group_indices[factor][posterior.lane_patterns]


def _generate_initial_points(
    posterior: Posterior, parameters: FloatArray, factor: str, rng: np.random.Generator
) -> list[FloatArray]:
    """Return copies of the free ``parameters`` with other periodic effects of ``factor``.

    In every group, each copy swaps two directions, or sets one to a response that fits badly.
    """
    design = posterior.design
    circle = posterior.layout.mixture.circle
    terms = [
        term
        for term in posterior.layout.terms
        if term.groups and term.factor == factor and term.is_periodic.any()
    ]
    coefficient_draws = (posterior.to_coefficients @ parameters)[:, None]
    predictors = design.compute_predictors(coefficient_draws)
    group_index = design.group_indices[factor][design.pattern_index]
    row_count = len(group_index)
    components = design.evaluate_components(coefficient_draws)[:, design.pattern_index, 0]
    surprisal = -components.compute_mixture_log_density(posterior.radians)
    surprisal[posterior.counts == 0] = -np.inf

    def get_directions(term: Term) -> FloatArray:
        """Return the (row) predictor of the mean that ``term`` belongs to."""
        return predictors[term.parameter][design.pattern_index, 0]

    def rotate_effects(
        point: FloatArray, term: Term, directions: FloatArray, priority: FloatArray
    ) -> None:
        """Set the effects of ``term`` in ``point``, given the (row) of ``directions`` to reach.

        Each effect takes the direction of the row with the highest ``priority`` that it applies to.
        """
        rotations = circle.signed.wrap(directions - get_directions(term))
        for column in np.flatnonzero(term.is_periodic):
            covariate = design.matrices[term.parameter][:, term.indices[:, column]].sum(axis=1)
            is_active = covariate[design.pattern_index] != 0
            row_indices = np.flatnonzero(is_active)[np.argsort(priority[is_active])]
            indices = posterior.parameterization.indices[term][group_index[row_indices], column, 0]
            # Of the assignments to one index, the last takes effect.
            point[indices] = circle.signed.wrap(parameters[indices] + rotations[row_indices])

    points = []
    for first, second in combinations(terms, 2):
        if first.key == second.key:
            point = parameters.copy()
            priority = rng.random(row_count)
            rotate_effects(point, first, get_directions(second), priority)
            rotate_effects(point, second, get_directions(first), priority)
            points.append(point)
    responses = posterior.radians / circle.radians_per_unit
    for _ in range(_RANDOM_STARTS_PER_TERM):
        for term in terms:
            point = parameters.copy()
            # Gumbel noise selects each row in proportion to the inverse of its density.
            rotate_effects(point, term, responses, surprisal + rng.gumbel(size=row_count))
            points.append(point)
    return points


def find_group_modes(
    posterior: Posterior, parameters: FloatArray, factor: str, rng: np.random.Generator
) -> tuple[FloatArray, FloatArray]:
    """Optimize the effects of ``factor`` from several starts, with the other ``parameters`` fixed.

    Return the (mode, free parameter) results, of which the first is ``parameters`` itself, and
    their (mode, group) log densities.
    """
    effect_indices = posterior.parameterization.get_effect_indices(factor)
    population_count = posterior.population_count
    initial_points = _generate_initial_points(posterior, parameters, factor, rng)

    # In uncoupled coordinates, a change in one effect moves nothing else.
    information = posterior.compute_information()
    preconditioner = posterior.build_preconditioner(parameters, information, coupled=False)
    prior_sd = parameters[posterior.arrays.group_effects.sd_indices]
    conditional_sd = (preconditioner.information + prior_sd**-2.0) ** -0.5
    modes = [parameters]
    for point in initial_points:
        effect_coordinates = (point - parameters)[population_count:] / conditional_sd
        z = np.r_[np.zeros(population_count), effect_coordinates]
        mode = posterior.optimize_coordinates(
            preconditioner, z, effect_indices.ravel(), iterations=_MAX_ITERATIONS
        )
        modes.append(mode.values)

    lane_groups = _get_lane_groups(posterior, factor)
    log_densities = [
        compute_group_log_densities(posterior.arrays, point, lane_groups, effect_indices)
        for point in modes
    ]
    return np.array(modes), np.array(log_densities)


def select_best_group_modes(
    posterior: Posterior, parameters: FloatArray, rng: np.random.Generator
) -> FloatArray:
    """Return the free ``parameters`` with each group's effects at their highest mode."""
    for factor in posterior.periodic_factors:
        modes, log_densities = find_group_modes(posterior, parameters, factor, rng)
        effect_indices = posterior.parameterization.get_effect_indices(factor)
        parameters = parameters.copy()
        parameters[effect_indices] = modes[log_densities.argmax(axis=0)[:, None], effect_indices]
    return parameters


def build_mode_jump_proposal(
    posterior: Posterior,
    preconditioner: Preconditioner,
    mode: FloatArray,
    draws: FloatArray,
    factor: str,
    rng: np.random.Generator,
) -> tuple[ModeJumpProposal, bool]:
    """Build the proposal for the groups of ``factor``, from their modes and from earlier draws.

    Parameters
    ----------
    posterior : Posterior
    preconditioner : Preconditioner
        That of the sampler which will use the proposal.
    mode : array
        The free parameters from which the groups' modes are searched.
    draws : array
        The (chain, draw, free parameter) draws.
    factor : str
    rng : numpy.random.Generator

    Returns
    -------
    proposal : ModeJumpProposal
    has_unvisited_mode : bool
        Whether any group has a competing mode to which the chains seldom crossed.
    """
    effect_indices = posterior.parameterization.get_effect_indices(factor)
    is_periodic = posterior.periods[effect_indices[0]] > 0
    circle = posterior.layout.mean_circle.signed

    def compute_effect_residuals(points: FloatArray) -> FloatArray:
        """Return the (point, group, effect) effects, minus their conditional means."""
        residuals = []
        for point in np.ascontiguousarray(points):
            means = compute_conditional_means(posterior.arrays, preconditioner, point)
            residuals.append((point - means)[effect_indices])
        return np.array(residuals)

    def subtract_effects(left: FloatArray, right: FloatArray) -> FloatArray:
        """Return the (..., effect) differences, wrapped where the effect is periodic."""
        return np.where(is_periodic, circle.wrap(left - right), left - right)

    modes, log_densities = find_group_modes(posterior, mode, factor, rng)
    mode_residuals = compute_effect_residuals(modes)
    thinning = max(1, draws.shape[1] // _MIN_DRAWS_AFTER_THINNING)
    draw_residuals = np.array([compute_effect_residuals(chain[::thinning]) for chain in draws])
    # Successive draws show the width of one mode, whether or not a chain visits both.
    increments = subtract_effects(draw_residuals[:, 1:], draw_residuals[:, :-1])
    mode_width = np.median(np.abs(increments), axis=(0, 1)) + 1e-12

    # Each group's best mode, and the best of those that differ from it in a periodic effect.
    groups = np.arange(len(effect_indices))
    best_mode = mode_residuals[log_densities.argmax(axis=0), groups]
    distances = np.abs(subtract_effects(mode_residuals, best_mode) / mode_width)
    is_distinct = np.where(is_periodic, distances, 0).max(axis=2) > _MIN_MODE_DISTANCE
    distinct_log_densities = np.where(is_distinct, log_densities, -np.inf)
    second_mode = mode_residuals[distinct_log_densities.argmax(axis=0), groups]
    min_log_density = log_densities.max(axis=0) - _MAX_LOG_DENSITY_DEFICIT
    is_multimodal = distinct_log_densities.max(axis=0) > min_log_density

    def compute_squared_distances(center: FloatArray) -> FloatArray:
        """Return the (chain, draw, group) squared distances to ``center``, in mode widths."""
        return ((subtract_effects(draw_residuals, center) / mode_width) ** 2).sum(axis=3)

    is_nearer_best = compute_squared_distances(best_mode) < compute_squared_distances(second_mode)
    crossing_rates = np.diff(is_nearer_best, axis=1).mean(axis=(0, 1))
    has_unvisited_mode = bool((crossing_rates[is_multimodal] < _MIN_CROSSING_RATE).any())

    proposal = ModeJumpProposal(
        lane_groups=_get_lane_groups(posterior, factor),
        effect_indices=effect_indices,
        anchor_points=_select_anchor_points(draw_residuals, [best_mode, second_mode]),
        bandwidth=_RELATIVE_BANDWIDTH * mode_width,
        label_swaps=build_label_swap_maps(posterior, effect_indices),
    )
    return proposal, has_unvisited_mode


def _select_anchor_points(draws: FloatArray, modes: list[FloatArray]) -> FloatArray:
    """Return (group, effect, anchor) points.

    They are some of the (chain, draw, group, effect) ``draws``, and copies of the (group, effect)
    ``modes``.
    """
    points = draws.reshape(-1, *draws.shape[2:])
    points = points[select_stratified_indices(len(points), _MAX_ANCHOR_DRAWS)]
    return np.vstack([points, modes * _ANCHOR_COPIES_PER_MODE]).transpose(1, 2, 0).copy()
