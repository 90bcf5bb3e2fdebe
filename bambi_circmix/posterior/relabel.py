"""Align the components' labels across draws, and unwrap periodic coefficients.

Draws are aligned to a pivot on their responsibilities, as in Stephens (2000), "Dealing with
label switching in mixture models".
"""

import itertools
from collections.abc import Iterable, Iterator
from numbers import Real

import numpy as np
from scipy.optimize import linear_sum_assignment

from bambi_circmix._utils.typing import FloatArray, IntArray
from bambi_circmix.coefficients.blocks import get_block_type
from bambi_circmix.design.builder import build_design, subsample_observations
from bambi_circmix.design.conditions import build_typical_rows
from bambi_circmix.design.layout import CoefficientLayout
from bambi_circmix.design.terms import Term
from bambi_circmix.likelihood.across_draws import RESPONSIBILITIES
from bambi_circmix.likelihood.pointwise import PointwiseLikelihood
from bambi_circmix.posterior.exchangeability import find_exchangeable_components
from bambi_circmix.priors.distributions import SumToZero

type Order = str | float

ORDER_ATTRIBUTE = "circmix_order"
_SAMPLE_SIZE = 200  # observations on which draws are compared
_MAX_PIVOT_ITERATIONS = 30


def align_draws(
    layout: CoefficientLayout, coefficient_draws: FloatArray, order: Order | None = "direction"
) -> FloatArray:
    """Return the (coefficient, draw), unwrapped, with consistent labels numbered in ``order``.

    An ``order`` of None keeps the numbering of most draws. Like its steps, this returns
    ``coefficient_draws`` itself if nothing has to change.
    """
    is_direction = isinstance(order, Real) and np.isfinite(order)
    if order not in ("direction", "weight", None) and not is_direction:
        raise ValueError(f"order={order!r} must be 'direction', 'weight' or a direction.")
    coefficient_draws = unwrap_periodic_coefficients(layout, coefficient_draws)
    exchangeable_sets = find_exchangeable_components(layout)
    if not exchangeable_sets:
        return coefficient_draws
    permutations = _match_pivot(layout, coefficient_draws, exchangeable_sets)
    coefficient_draws = permute_components(layout, coefficient_draws, permutations)
    if order is not None:
        sortable_sets = _select_sortable_sets(layout, exchangeable_sets)
        permutation = _sort_components(layout, coefficient_draws, sortable_sets, order)
        permutations = np.tile(permutation, (coefficient_draws.shape[1], 1))
        coefficient_draws = permute_components(layout, coefficient_draws, permutations)
    return unwrap_periodic_coefficients(layout, coefficient_draws)


def unwrap_periodic_coefficients(
    layout: CoefficientLayout, coefficient_draws: FloatArray
) -> FloatArray:
    """Unwrap each periodic coefficient's draws around their circular mean.

    That mean is in the data's range for a direction, and within ± half a period for a difference.
    """
    result = coefficient_draws
    mean_circle = layout.mean_circle
    for term in layout.terms:
        indices = term.indices[:, term.is_periodic].ravel()
        circle = mean_circle if layout.is_direction(term) else mean_circle.signed
        unwrapped = circle.unwrap_around_mean(coefficient_draws[indices], axis=1)
        if (unwrapped != coefficient_draws[indices]).any():
            if result is coefficient_draws:
                result = coefficient_draws.copy()
            result[indices] = unwrapped
    return result


def iterate_label_permutations(layout: CoefficientLayout) -> Iterator[list[int]]:
    """Yield the permutations of the components that no response or known label distinguishes."""
    mixture = layout.mixture
    unlabeled = [
        k
        for k in range(mixture.direction_count)
        if mixture.names[k] not in layout.observations.labelled_components
    ]
    orders: Iterable[Iterable[int]]
    if not mixture.has_mean_offsets:
        orders = itertools.permutations(unlabeled)
    elif (
        mixture.is_evenly_spaced
        and len(unlabeled) == mixture.direction_count
        and layout.get_intercept_term(mixture.components[0].mu)
    ):
        orders = _build_cyclic_permutations(len(unlabeled))
    else:
        orders = [unlabeled]
    for order in orders:
        sources = dict(zip(unlabeled, order, strict=True))
        yield [sources.get(k, k) for k in range(len(mixture.components))]


def _build_cyclic_permutations(size: int) -> IntArray:
    """Return the (shift, component) of labels."""
    return (np.arange(size) + np.arange(size)[:, None]) % size


def _match_pivot(
    layout: CoefficientLayout, coefficient_draws: FloatArray, exchangeable_sets: list[list[int]]
) -> IntArray:
    """Return the (draw, component) of permutations that align the draws' responsibilities."""
    pointwise = PointwiseLikelihood(subsample_observations(layout, _SAMPLE_SIZE))
    blocks = pointwise.iterate_sums(coefficient_draws, RESPONSIBILITIES)
    responsibilities: np.ndarray = np.hstack([block.astype(np.float32) for _, block in blocks])
    responsibilities = np.ascontiguousarray(responsibilities.transpose(2, 0, 1))
    draw_count, component_count, _ = responsibilities.shape
    assign_labels = solve_assignments
    if layout.mixture.has_mean_offsets:
        assign_labels = _solve_cyclic_assignments

    draw_indices = np.arange(draw_count)[:, None]
    permutations = np.tile(np.arange(component_count), (draw_count, 1))
    # With equal numbers of draws under each permutation, their mean alone would favor none.
    pivot = 0.98 * responsibilities.mean(axis=0) + 0.02 * responsibilities[0]
    for _ in range(_MAX_PIVOT_ITERATIONS):
        # (draw, new label, old label)
        scores = (responsibilities @ np.log(pivot + 1e-6).T).transpose(0, 2, 1)
        previous = permutations.copy()
        for members in exchangeable_sets:
            assignments = assign_labels(scores[:, members][:, :, members])
            permutations[:, members] = np.take(members, assignments)
        pivot = responsibilities[draw_indices, permutations].mean(axis=0)
        if (permutations == previous).all():
            break
    return permutations


def solve_assignments(scores: FloatArray) -> IntArray:
    """Return the (draw, row) of distinct columns that maximize the (draw, row, column) scores."""
    assignments = scores.argmax(axis=2)
    has_conflict = (np.diff(np.sort(assignments, axis=1), axis=1) == 0).any(axis=1)
    for draw in np.flatnonzero(has_conflict):
        assignments[draw] = linear_sum_assignment(scores[draw], maximize=True)[1]
    return assignments


def _solve_cyclic_assignments(scores: FloatArray) -> IntArray:
    """Solve the problem of `solve_assignments` over cyclic permutations only."""
    permutations = _build_cyclic_permutations(scores.shape[1])
    totals = scores[:, permutations[0], permutations].sum(axis=2)
    return permutations[totals.argmax(axis=1)]


def _select_sortable_sets(
    layout: CoefficientLayout, exchangeable_sets: list[list[int]]
) -> list[list[int]]:
    """Exclude the reference component if independent sds of the weights depend on its choice."""
    mixture = layout.mixture
    if len(mixture.weight_names) <= 2 or not any(map(_has_independent_weight_sd, layout.terms)):
        return exchangeable_sets
    sets = [[k for k in members if k != mixture.reference] for members in exchangeable_sets]
    if mixture.has_mean_offsets:  # tied components can only be permuted all together
        return [members for members in sets if len(members) == mixture.direction_count]
    return sets


def _has_independent_weight_sd(term: Term) -> bool:
    return (
        term.role == "weight"
        and bool(term.hyperparameters)
        and not isinstance(term.prior.dist, SumToZero)
    )


def _sort_components(
    layout: CoefficientLayout,
    coefficient_draws: FloatArray,
    sortable_sets: list[list[int]],
    order: Order,
) -> IntArray:
    """Return the permutation that puts the members of each of ``sortable_sets`` in ``order``."""
    sort_keys = _compute_sort_keys(layout, coefficient_draws, order)
    permutation = np.arange(len(sort_keys))
    for members in sortable_sets:
        sorted_members = sorted(members, key=sort_keys.__getitem__)
        if layout.mixture.has_mean_offsets:
            permutation[members] = _build_cyclic_permutations(len(members))[sorted_members[0]]
        else:
            permutation[members] = sorted_members
    return permutation


def _compute_sort_keys(
    layout: CoefficientLayout, coefficient_draws: FloatArray, order: Order
) -> FloatArray:
    """Return the (component) of values that increase in ``order``."""
    if order == "weight":
        design = subsample_observations(layout, _SAMPLE_SIZE)
        weights = np.exp(design.evaluate_components(coefficient_draws).log_weight)
        return -weights.mean(axis=2) @ design.pattern_sizes
    circle = layout.mixture.circle
    design = build_design(layout, build_typical_rows(layout.model, [])[:1], groups=False)
    components = design.evaluate_components(coefficient_draws)
    directions = circle.compute_mean(components.mu[:, 0] / circle.radians_per_unit, axis=1)
    start = circle.start if order == "direction" else float(order)
    tie_break = 1e-9 * np.log(components.kappa[:, 0] + 1e-9).mean(axis=1)  # for a shared mean
    return (directions - start) % circle.period + tie_break


def permute_components(
    layout: CoefficientLayout, coefficient_draws: FloatArray, permutations: IntArray
) -> FloatArray:
    """Give component k of each draw the coefficients of component ``permutations[draw, k]``."""
    if (permutations == np.arange(permutations.shape[1])).all():
        return coefficient_draws
    mixture = layout.mixture
    permuted = coefficient_draws.copy()
    distinct, distinct_index = np.unique(permutations, axis=0, return_inverse=True)
    for index, permutation in enumerate(distinct):
        draw_indices = np.flatnonzero(distinct_index == index)
        # Tied means are permuted by rotating their common intercept.
        rotation = mixture.components[permutation[0]].mean_offset_fraction * mixture.circle.period
        if rotation and (intercept := layout.get_intercept_term(mixture.components[0].mu)):
            permuted[np.ix_(intercept.indices[0], draw_indices)] += rotation
        for name, source in mixture.find_parameter_sources(permutation).items():
            for position, term in enumerate(layout.get_terms(name)):
                added, subtracted = (layout.get_terms(p)[position] if p else None for p in source)
                changes = _subtract_terms(term, added, subtracted, coefficient_draws, draw_indices)
                for variable, values in changes.items():
                    permuted[np.ix_(variable.indices.ravel(), draw_indices)] = values
    return permuted


def _subtract_terms(
    term: Term,
    added: Term | None,
    subtracted: Term | None,
    coefficient_draws: FloatArray,
    draw_indices: IntArray,
) -> dict[Term, FloatArray | float]:
    """Return the draws of ``term`` and its hyperparameters, as ``added − subtracted``.

    None stands for the reference component's constant 0.
    """

    def read_draws(source: Term) -> FloatArray:
        return coefficient_draws[np.ix_(source.indices.ravel(), draw_indices)]

    def read_hyperparameters(source: Term | None) -> dict[str, FloatArray]:
        variables = source.hyperparameters if source else {}
        return {argument: read_draws(variable) for argument, variable in variables.items()}

    first, second = (read_draws(source) if source else 0.0 for source in (added, subtracted))
    hyperparameters = get_block_type(term).transform_hyperparameters(
        term, read_hyperparameters(added), read_hyperparameters(subtracted)
    )
    return {term: first - second} | {term.hyperparameters[k]: v for k, v in hyperparameters.items()}
