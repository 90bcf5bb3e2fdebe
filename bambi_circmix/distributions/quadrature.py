"""Gauss–Legendre integrals of exp(−kappa × (1 − cos u)) over an interval, at any kappa.

The integrand is even, and decreases on (0, π). So an interval is folded into at most three pieces
of (0, π): its part on the side of its center, its part beyond 0, and its part beyond π. Each piece
ends where the integrand has fallen by `_LOG_DENSITY_CUTOFF`, so that the nodes resolve any peak.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bambi_circmix._utils import jit, simd
from bambi_circmix._utils.array_math import reduce_to_period
from bambi_circmix._utils.simd import Lanes
from bambi_circmix._utils.simd_math import arctan2, exp, minimum, select_if_greater, sqrt
from bambi_circmix._utils.typing import ArrayModule, ArrayOrTensor, FloatArray
from bambi_circmix.circle import TWO_PI
from bambi_circmix.distributions.base import compute_versine
from bambi_circmix.distributions.compiled import compute_versine_sin

_LOG_DENSITY_CUTOFF = 20.0
_MAX_SMOOTH_HALF_WIDTH = 0.4  # radians


def _build_unit_rule(node_count: int) -> FloatArray:
    """Return the nodes and the weights for the mean over (0, 1), as (2, node)."""
    nodes, weights = np.polynomial.legendre.leggauss(node_count)
    return np.array([nodes + 1, weights]) / 2


def _build_paired_rule(node_count: int) -> FloatArray:
    """Return the positive nodes and their weights for the mean over (−1, 1), as (2, node)."""
    nodes, weights = _build_unit_rule(node_count)[:, node_count // 2 :]
    return np.array([2 * nodes - 1, weights])


# Three rules in a row, accurate to 1e-7 where the log integrand falls by 1, by 8 and by the cutoff.
_NODES, _WEIGHTS = np.hstack([_build_unit_rule(count) for count in (6, 10, 16)])
_PAIR_NODES, _PAIR_WEIGHTS = np.hstack([_build_paired_rule(count) for count in (4, 6, 10, 16)])


def integrate_von_mises(
    xp: ArrayModule,
    center: ArrayOrTensor,
    half_width: ArrayOrTensor,
    kappa: ArrayOrTensor,
    compute_factor: Callable[[ArrayOrTensor], ArrayOrTensor] | None = None,
) -> tuple[ArrayOrTensor, ArrayOrTensor]:
    """Integrate over ``center ± half_width``, on arrays or on PyTensor variables.

    Parameters
    ----------
    xp : module
    center, half_width, kappa : array
        A ``half_width`` that is a float is at most π / 2; an array may reach π.
    compute_factor : function, optional
        A smooth function of u, with a last axis of nodes, that multiplies the integrand.

    Returns
    -------
    integral : array
        The integral times exp(kappa × ``min_versine``), which does not underflow.
    min_versine : array
        The smallest value of 1 − cos u in the interval.
    """
    center = reduce_to_period(xp, center, TWO_PI)
    sign = xp.where(center < 0, -1.0, 1.0)
    distance = center * sign
    contains_zero = distance < half_width
    nearest = xp.maximum(distance - half_width, 0.0)
    min_versine = compute_versine(xp, nearest)
    haversine = (min_versine + _LOG_DENSITY_CUTOFF / (kappa + 1e-9)) / 2
    limit = 2 * xp.arcsin(xp.sqrt(xp.minimum(haversine, 1 - 1e-12)))
    limit = xp.where(haversine < 1, limit, np.pi)

    beyond_pi = TWO_PI - distance - half_width
    pieces = [
        (nearest, distance + half_width, sign),
        (
            xp.where(contains_zero, 0.0, beyond_pi),
            xp.where(contains_zero, half_width - distance, np.pi),
            -sign,
        ),
    ]
    if not isinstance(half_width, float):
        pieces.append((xp.where(contains_zero, beyond_pi, np.pi), np.pi, -sign))

    nodes, weights = _build_unit_rule(16)
    integral = 0.0
    for lower, upper, piece_sign in pieces:
        lower = xp.minimum(lower, limit)
        width = xp.minimum(upper, limit) - lower
        u = lower[..., None] + width[..., None] * nodes
        versine_excess = compute_versine(xp, u) - min_versine[..., None]
        terms = xp.exp(-kappa[..., None] * versine_excess) * weights
        if compute_factor is not None:
            terms = terms * compute_factor(u * piece_sign[..., None])
        integral += width * terms.sum(axis=-1)
    return integral, min_versine


class IntervalMeans(NamedTuple):
    """The integrand's mean over an interval, and means that are weighted by the integrand."""

    density: Lanes  # the integrand's mean, times exp(kappa × reference_versine)
    reference_versine: Lanes
    versine: Lanes
    sin: Lanes


@jit.compile_inlined
def average_over_interval(
    versine: Lanes, sin: Lanes, half_width: float, kappa: Lanes
) -> IntervalMeans:
    """Average over x ± ``half_width``, given 1 − cos x and sin x. The fast case is a short arc."""
    # A bound on the log integrand's range over the interval, with its curvature counted fourfold.
    absolute_sin = select_if_greater(sin, 0.0, sin, 0 - sin)
    variation = 2 * half_width * kappa * (absolute_sin + half_width)
    if half_width > _MAX_SMOOTH_HALF_WIDTH or _is_any_greater(variation, 36.0):
        return average_over_pieces(versine, sin, simd.broadcast_scalar(half_width), kappa)[0]
    if not _is_any_greater(variation, 1.0):
        node_indices = range(0, 2)
    elif not _is_any_greater(variation, 4.0):
        node_indices = range(2, 5)
    elif not _is_any_greater(variation, 14.0):
        node_indices = range(5, 10)
    else:
        node_indices = range(10, 18)

    # The addition theorems give each pair of nodes x ± d without a cosine of any lane.
    total = versine_total = sin_total = simd.broadcast_scalar(0.0)
    cos = 1 - versine
    for node in node_indices:
        node_versine, node_sin = compute_versine_sin(half_width * _PAIR_NODES[node])
        even_versine = cos * node_versine
        odd_versine = sin * node_sin
        even_sin = sin * (1 - node_versine)
        odd_sin = cos * node_sin
        above = _PAIR_WEIGHTS[node] * exp(kappa * (0 - even_versine - odd_versine))
        below = _PAIR_WEIGHTS[node] * exp(kappa * (odd_versine - even_versine))
        total += above + below
        versine_total += even_versine * (above + below) + odd_versine * (above - below)
        sin_total += even_sin * (above + below) + odd_sin * (above - below)
    mean_versine = versine + versine_total / total
    return IntervalMeans(total, versine, mean_versine, sin_total / total)


@jit.compile_inlined
def average_over_pieces(
    versine: Lanes, sin: Lanes, half_width: Lanes, kappa: Lanes
) -> tuple[IntervalMeans, Lanes]:
    """Do as `average_over_interval`, for any ``half_width`` up to π in each lane.

    Also return the weighted mean of (1 − cos u) × sin u.
    """
    sign = select_if_greater(sin, 0.0, 1.0, -1.0)
    distance = arctan2(sin * sign, 1 - versine)
    nearest = select_if_greater(distance, half_width, distance - half_width, 0.0)
    min_versine = compute_versine_sin(nearest)[0]
    haversine = minimum((min_versine + _LOG_DENSITY_CUTOFF / (kappa + 1e-9)) / 2, 1.0)
    limit = 2 * arctan2(sqrt(haversine), sqrt(1 - haversine))
    beyond_pi = 2 * math.pi - distance - half_width

    total = versine_total = sin_total = product_total = simd.broadcast_scalar(0.0)
    lower = nearest
    upper = distance + half_width
    for piece in range(3):
        if piece == 1:
            lower = select_if_greater(half_width, distance, 0.0, beyond_pi)
            upper = select_if_greater(half_width, distance, half_width - distance, math.pi)
            sign = 0 - sign
        elif piece == 2:
            lower = select_if_greater(half_width, distance, beyond_pi, math.pi)
            upper = simd.broadcast_scalar(math.pi)
        lower = minimum(lower, limit)
        width = minimum(upper, limit) - lower
        if not _is_any_greater(width, 0.0):
            continue
        versine_range = compute_versine_sin(lower + width)[0] - compute_versine_sin(lower)[0]
        for node in _select_nodes(kappa * versine_range):
            node_versine, node_sin = compute_versine_sin(lower + width * _NODES[node])
            term = width * _WEIGHTS[node] * exp(kappa * (min_versine - node_versine))
            total += term
            versine_total += term * node_versine
            sin_total += term * node_sin * sign
            product_total += term * node_versine * node_sin * sign
    density = total / (2 * half_width)
    means = IntervalMeans(density, min_versine, versine_total / total, sin_total / total)
    return means, product_total / total


@jit.compile_inlined
def _select_nodes(log_density_range: Lanes) -> range:
    """Return the indices in `_NODES` of the smallest rule that suits every lane."""
    if _is_any_greater(log_density_range, 8.0):
        return range(16, 32)
    if _is_any_greater(log_density_range, 1.0):
        return range(6, 16)
    return range(0, 6)


@jit.compile_inlined
def _is_any_greater(x: Lanes, limit: float) -> bool:
    return simd.sum_lanes(select_if_greater(x, limit, 1.0, 0.0)) > 0
