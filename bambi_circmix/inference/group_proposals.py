"""Compiled Metropolis–Hastings updates of one group's effects, which can cross between its modes.

There are three proposals: a draw from the prior, a jump between stored points, and a label swap.
Each writes one group's effects into ``proposed``, a copy of the free ``parameters``. Its *log
correction* is the log acceptance ratio without the likelihood: that of the prior and the proposal.
"""

import math
from typing import NamedTuple

import numpy as np

from bambi_circmix._utils import jit, simd_math
from bambi_circmix._utils.typing import BoolArray, FloatArray, IntArray
from bambi_circmix.coefficients.base import Preconditioner
from bambi_circmix.coefficients.group_effects import (
    GroupEffectsArrays,
    compute_conditional_moments,
    compute_effect_log_prior,
    get_effect_period,
    get_effect_sd,
    sample_effect,
)
from bambi_circmix.coefficients.periodic import reduce_scalar
from bambi_circmix.inference.hmc import sample_acceptance
from bambi_circmix.inference.log_density import (
    PosteriorArrays,
    compute_group_log_likelihoods,
    transform_to_parameters,
)

# Successive sweeps over the groups cycle through the kinds of proposal. Kind 0 is the prior draw.
_MODE_JUMP = 1
_LABEL_SWAP = 2
_PROPOSAL_KIND_COUNT = 3
_SWEEP_COUNT = 6


class LabelSwapMaps(NamedTuple):
    """For pairs of components, the affine map that swaps their labels within one group.

    The group's effects become ``effect_matrix @ effects + common_matrix @ common_coefficients``.
    """

    effect_matrix: FloatArray  # (pair, effect, effect)
    common_matrix: FloatArray  # (pair, group, effect, common coefficient)
    # (pair, 2, effect): whether the effect is on a parameter, other than a weight, that the pair's
    # first or second component has and the other does not.
    is_exclusive: BoolArray


class ModeJumpProposal(NamedTuple):
    """The points between which each group of one grouping factor may jump, and its label swaps."""

    lane_groups: IntArray  # (lane): the index of its group
    effect_indices: IntArray  # (group, effect), among the free parameters
    anchor_points: FloatArray  # (group, effect, anchor), minus `compute_conditional_means`
    bandwidth: FloatArray  # (group, effect): about the width of one mode
    label_swaps: LabelSwapMaps


@jit.compile_cached
def compute_conditional_means(
    arrays: PosteriorArrays, preconditioner: Preconditioner, parameters: FloatArray
) -> FloatArray:
    """Return ``parameters`` with each group effect at its mean, given the population parameters."""
    prior = arrays.group_effects
    means = parameters.copy()
    for effect in range(len(prior.periods)):
        index = len(preconditioner.center) + effect
        means[index] = compute_conditional_moments(prior, preconditioner, index, means)[0]
    return means


@jit.compile_without_nrt
def transform_effects_to_coordinates(
    arrays: PosteriorArrays,
    preconditioner: Preconditioner,
    parameters: FloatArray,
    z: FloatArray,
    rng: np.random.Generator,
    use_nearest_alias: bool,
) -> None:
    """Write the coordinates ``z`` of the group effects in ``parameters``.

    Each periodic effect is first replaced by one of its aliases: the nearest to its conditional
    mean if ``use_nearest_alias``, and otherwise one drawn in proportion to the window.
    """
    prior = arrays.group_effects
    for effect in range(len(prior.periods)):
        index = len(preconditioner.center) + effect
        mean, sd = compute_conditional_moments(prior, preconditioner, index, parameters)
        period = get_effect_period(prior, index)
        residual = parameters[index] - mean
        if period:
            branch_cut_offset = 0.0
            if not use_nearest_alias:  # logistic, as the window's edges are
                branch_cut_offset = math.log(1 / rng.random() - 1) / arrays.window_sharpness
            residual = reduce_scalar(residual, period, branch_cut_offset)
        parameters[index] = mean + residual
        z[index] = residual / sd


@jit.compile_without_nrt
def _propose_from_prior(
    prior: GroupEffectsArrays,
    effect_indices: IntArray,
    parameters: FloatArray,
    proposed: FloatArray,
    rng: np.random.Generator,
) -> None:
    """Draw a random subset of one group's effects from their prior. The log correction is 0."""
    inclusion_probability = rng.random()
    always_included = int(rng.random() * len(effect_indices))
    for effect in range(len(effect_indices)):
        index = effect_indices[effect]
        proposed[index] = parameters[index]
        if effect == always_included or rng.random() < inclusion_probability:
            proposed[index] = sample_effect(prior, index, parameters, rng)


@jit.compile_without_nrt
def _compute_anchor_weights(
    prior: GroupEffectsArrays,
    proposal: ModeJumpProposal,
    group: int,
    parameters: FloatArray,
    conditional_means: FloatArray,
    weights: FloatArray,
) -> float:
    """Write the (anchor) ``weights`` of a Gaussian kernel at ``parameters``; return their sum."""
    # Until the exponential, ``weights`` holds the squared distances.
    for anchor in range(len(weights)):
        weights[anchor] = 0.0
    for effect in range(proposal.effect_indices.shape[1]):
        index = proposal.effect_indices[group, effect]
        anchor_points = proposal.anchor_points[group, effect]
        residual = parameters[index] - conditional_means[index]
        period = get_effect_period(prior, index)
        inverse_bandwidth = 1 / proposal.bandwidth[group, effect]
        for anchor in range(len(weights)):
            difference = reduce_scalar(residual - anchor_points[anchor], period, 0.0)
            weights[anchor] += (difference * inverse_bandwidth) ** 2
    for anchor in range(len(weights)):
        weights[anchor] = simd_math.exp(-0.5 * weights[anchor])
    total = 0.0
    for anchor in range(len(weights)):
        total += weights[anchor]
    return total


@jit.compile_inlined
def _sample_anchor(weights: FloatArray, total_weight: float, rng: np.random.Generator) -> int:
    """Draw an index in proportion to ``weights``, whose sum is ``total_weight``."""
    anchor = 0
    remaining_weight = rng.random() * total_weight - weights[0]
    while remaining_weight > 0 and anchor < len(weights) - 1:
        anchor += 1
        remaining_weight -= weights[anchor]
    return anchor


@jit.compile_without_nrt
def _propose_mode_jump(
    prior: GroupEffectsArrays,
    proposal: ModeJumpProposal,
    group: int,
    parameters: FloatArray,
    proposed: FloatArray,
    conditional_means: FloatArray,
    anchor_weights: FloatArray,
    rng: np.random.Generator,
) -> float:
    """Translate the effects by the difference from a nearby anchor point to a random one.

    Return the log correction. ``anchor_weights`` is an (anchor) workspace.
    """
    forward_weight = _compute_anchor_weights(
        prior, proposal, group, parameters, conditional_means, anchor_weights
    )
    source = _sample_anchor(anchor_weights, forward_weight, rng)
    destination = int(rng.random() * len(anchor_weights))
    log_prior_ratio = 0.0
    for effect in range(proposal.effect_indices.shape[1]):
        index = proposal.effect_indices[group, effect]
        anchor_points = proposal.anchor_points[group, effect]
        proposed[index] = parameters[index] - anchor_points[source] + anchor_points[destination]
        proposed_log_prior = compute_effect_log_prior(prior, index, proposed)
        log_prior_ratio += proposed_log_prior - compute_effect_log_prior(prior, index, parameters)
    reverse_weight = _compute_anchor_weights(
        prior, proposal, group, proposed, conditional_means, anchor_weights
    )
    return log_prior_ratio + math.log(forward_weight / reverse_weight)


@jit.compile_without_nrt
def _propose_label_swap(
    prior: GroupEffectsArrays,
    proposal: ModeJumpProposal,
    group: int,
    parameters: FloatArray,
    proposed: FloatArray,
    rng: np.random.Generator,
) -> float:
    """Swap the labels of two components within ``group``, and return the log correction.

    Usually one of the two is assumed to be empty. Its effects are then discarded, and those of the
    label that it receives are drawn from their prior.
    """
    effect_matrix, common_matrix, is_exclusive = proposal.label_swaps
    effect_indices = proposal.effect_indices[group]
    pair = int(rng.random() * len(effect_matrix))
    # 0 or 1 with probability 0.4 each; otherwise 2, which stands for neither component.
    empty_component = int(rng.random() * 2.5)
    has_empty_component = empty_component < 2
    log_correction = 0.0
    for effect, index in enumerate(effect_indices):
        sd = get_effect_sd(prior, index, parameters)
        proposed[index] = 0.0
        for source in range(len(effect_indices)):
            source_value = parameters[effect_indices[source]]
            proposed[index] += effect_matrix[pair, effect, source] * source_value
        for source in range(common_matrix.shape[3]):
            proposed[index] += common_matrix[pair, group, effect, source] * parameters[source]
        # For an effect that is drawn or discarded, the prior and the proposal density cancel.
        if has_empty_component and is_exclusive[pair, 1 - empty_component, effect]:
            proposed[index] = sample_effect(prior, index, parameters, rng)
        else:
            log_correction += compute_effect_log_prior(prior, index, proposed) - math.log(sd)
        is_discarded = has_empty_component and is_exclusive[pair, empty_component, effect]
        if not is_discarded:
            log_correction -= compute_effect_log_prior(prior, index, parameters) - math.log(sd)
    return log_correction


@jit.compile_cached
def update_group_effects(
    arrays: PosteriorArrays,
    proposal: ModeJumpProposal,
    parameters: FloatArray,
    conditional_means: FloatArray,
    rng: np.random.Generator,
) -> None:
    """Update the effects of one grouping factor in ``parameters``, by several Metropolis sweeps.

    The groups are independent given the other parameters, so one evaluation of the likelihood
    serves a whole sweep. ``conditional_means`` is the result of `compute_conditional_means`.
    """
    prior = arrays.group_effects
    lane_groups = proposal.lane_groups
    group_count, _, anchor_count = proposal.anchor_points.shape
    can_swap_labels = len(proposal.label_swaps.effect_matrix) > 0
    proposed = parameters.copy()
    anchor_weights = np.empty(anchor_count)
    log_corrections = np.empty(group_count)
    log_likelihoods = compute_group_log_likelihoods(arrays, parameters, lane_groups, group_count)
    for sweep_index in range(_SWEEP_COUNT):
        kind = sweep_index % _PROPOSAL_KIND_COUNT
        for group in range(group_count):
            if kind == _LABEL_SWAP and can_swap_labels:
                log_corrections[group] = _propose_label_swap(
                    prior, proposal, group, parameters, proposed, rng
                )
            elif kind == _MODE_JUMP:
                log_corrections[group] = _propose_mode_jump(
                    prior,
                    proposal,
                    group,
                    parameters,
                    proposed,
                    conditional_means,
                    anchor_weights,
                    rng,
                )
            else:
                effect_indices = proposal.effect_indices[group]
                _propose_from_prior(prior, effect_indices, parameters, proposed, rng)
                log_corrections[group] = 0.0

        proposed_log_likelihoods = compute_group_log_likelihoods(
            arrays, proposed, lane_groups, group_count
        )
        for group in range(group_count):
            log_likelihood_ratio = proposed_log_likelihoods[group] - log_likelihoods[group]
            if sample_acceptance(log_likelihood_ratio + log_corrections[group], rng):
                log_likelihoods[group] = proposed_log_likelihoods[group]
                for index in proposal.effect_indices[group]:
                    parameters[index] = proposed[index]


@jit.inline_into_caller
def run_group_step(
    arrays: PosteriorArrays,
    preconditioner: Preconditioner,
    proposal: ModeJumpProposal,
    z: FloatArray,
    rng: np.random.Generator,
) -> None:
    """Apply `update_group_effects` to the sampler's coordinates ``z``, in place."""
    parameters = np.empty(len(z))
    transform_to_parameters(arrays, preconditioner, z, parameters)
    conditional_means = compute_conditional_means(arrays, preconditioner, parameters)
    update_group_effects(arrays, proposal, parameters, conditional_means, rng)
    transform_effects_to_coordinates(arrays, preconditioner, parameters, z, rng, False)
