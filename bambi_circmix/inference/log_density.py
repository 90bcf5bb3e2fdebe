"""The log posterior and its gradient, compiled once for all models.

The sampler moves in coordinates z, in which the posterior is nearly a standard normal. Each kind of
`CoefficientBlock` maps its coordinates to free parameters, in order, and adds its prior in reverse.
"""

from typing import NamedTuple

import numpy as np

from bambi_circmix._utils import jit
from bambi_circmix._utils.typing import FloatArray, IntArray
from bambi_circmix.coefficients import fixed_effects, group_effects
from bambi_circmix.coefficients.base import GradientState, Preconditioner
from bambi_circmix.coefficients.fixed_effects import FixedEffectsArrays
from bambi_circmix.coefficients.group_effects import GroupEffectsArrays
from bambi_circmix.likelihood.blocked_design import BlockedDesign, compute_log_likelihood


class PosteriorArrays(NamedTuple):
    """A model: its likelihood, and the prior of each kind of block."""

    likelihood: BlockedDesign
    fixed_effects: FixedEffectsArrays
    group_effects: GroupEffectsArrays
    window_sharpness: float


@jit.compile_without_nrt
def transform_to_parameters(
    arrays: PosteriorArrays, preconditioner: Preconditioner, z: FloatArray, parameters: FloatArray
) -> None:
    """Write the free ``parameters`` at the coordinates ``z``."""
    fixed_effects.transform_coordinates(arrays.fixed_effects, preconditioner, z, parameters)
    group_effects.transform_coordinates(arrays.group_effects, preconditioner, z, parameters)


@jit.compile_cached
def compute_log_density(
    arrays: PosteriorArrays, preconditioner: Preconditioner, z: FloatArray, gradient: FloatArray
) -> float:
    """Return the log posterior at ``z``, up to a constant, and write its ``gradient``."""
    parameters = np.empty(len(z))
    transform_to_parameters(arrays, preconditioner, z, parameters)
    lane_values, parameter_gradient = compute_log_likelihood(arrays.likelihood, parameters)
    total = 0.0
    for value in lane_values.flat:
        total += value
    state = GradientState(z, parameters, gradient, parameter_gradient, arrays.window_sharpness)
    total = group_effects.add_log_prior(arrays.group_effects, preconditioner, state, total)
    return fixed_effects.add_log_prior(arrays.fixed_effects, preconditioner, state, total)


@jit.compile_cached
def compute_group_log_likelihoods(
    arrays: PosteriorArrays, parameters: FloatArray, lane_groups: IntArray, group_count: int
) -> FloatArray:
    """Return the (group) of log-likelihoods, given the group of each lane."""
    lane_values = compute_log_likelihood(arrays.likelihood, parameters)[0]
    totals = np.zeros(group_count)
    for lane in range(lane_values.size):
        totals[lane_groups[lane]] += lane_values.flat[lane]
    return totals


@jit.compile_cached
def compute_group_log_densities(
    arrays: PosteriorArrays, parameters: FloatArray, lane_groups: IntArray, effect_indices: IntArray
) -> FloatArray:
    """Return the part of the log posterior that each row of ``effect_indices`` changes."""
    totals = compute_group_log_likelihoods(arrays, parameters, lane_groups, len(effect_indices))
    for group in range(len(effect_indices)):
        for index in effect_indices[group]:
            totals[group] += group_effects.compute_effect_log_prior(
                arrays.group_effects, index, parameters
            )
    return totals
