"""The steps that all kernels share: from predictors to parameters, and from angles to scores.

Each takes the `DistributionKernel` that it inlines. ``predictors[tile]`` is ordered as
`MixtureSpec.predictor_parameters`, with the means in radians and the log weights unnormalized.
"""

from typing import NamedTuple

from bambi_circmix._utils import jit, simd
from bambi_circmix._utils.simd import LaneArray, Lanes
from bambi_circmix._utils.simd_math import compute_cos_sin, log, update_online_softmax
from bambi_circmix._utils.typing import IntArray
from bambi_circmix.circle import TWO_PI
from bambi_circmix.distributions.compiled import (
    COS_MU,
    KAPPA_DERIVATIVE,
    KAPPA_VALUE,
    LOG_CONSTANT,
    LOG_JOINT,
    LOG_WEIGHT,
    PREDICTOR,
    RESCALE_FACTOR,
    RESPONSIBILITY_SUM,
    SCORE_SUM,
    SIN_MU,
    WEIGHT,
    DistributionKernel,
)
from bambi_circmix.links import invert_kappa_link


class KernelConfig(NamedTuple):
    """How the non-uniform components read predictors and rows."""

    kappa_link_codes: IntArray  # (component)
    # (component): which of a row's centered responses, the angle minus a mean's offsets, it reads
    offset_indices: IntArray
    interval_half_width: float  # half the rounding step, in radians


@jit.register_constant_record
class ComponentCounts(NamedTuple):
    """The numbers of components. Where they are constants, loops over them are unrolled."""

    nonuniform: int
    total: int


@jit.compile_inlined
def count_components(
    distribution: DistributionKernel, config: KernelConfig, predictor_count: int
) -> ComponentCounts:
    """Return the numbers of components that ``predictor_count`` predictors imply."""
    nonuniform_count = len(config.kappa_link_codes)
    total_count = predictor_count - distribution.role_count * nonuniform_count
    return ComponentCounts(nonuniform_count, total_count)


@jit.compile_inlined
def get_weight_index(distribution: DistributionKernel, counts: ComponentCounts, k: int) -> int:
    """Return the index of component ``k``'s log weight among the predictors."""
    return distribution.role_count * counts.nonuniform + k


@jit.compile_inlined
def compute_component_constants(
    distribution: DistributionKernel,
    config: KernelConfig,
    counts: ComponentCounts,
    workspace: LaneArray,
    predictors: LaneArray,
    tile: int,
) -> None:
    """Normalize the weights, invert the links, and let the distribution add its constants."""
    for k in range(counts.total):
        workspace[k, LOG_JOINT] = predictors[tile, get_weight_index(distribution, counts, k)]
    max_logit, total = apply_softmax(workspace, counts.total, simd.broadcast_scalar(1.0))
    log_normalizer = max_logit + log(total)
    for k in range(counts.total):
        logit = predictors[tile, get_weight_index(distribution, counts, k)]
        workspace[k, WEIGHT] = workspace[k, LOG_JOINT]
        workspace[k, LOG_WEIGHT] = logit - log_normalizer
        workspace[k, LOG_CONSTANT] = simd.broadcast_scalar(-log(TWO_PI))
    for k in range(counts.nonuniform):
        workspace[k, COS_MU], workspace[k, SIN_MU] = compute_cos_sin(predictors[tile, k])
        workspace[k, KAPPA_VALUE], workspace[k, KAPPA_DERIVATIVE] = invert_kappa_link(
            predictors[tile, counts.nonuniform + k], config.kappa_link_codes[k]
        )
        for role in range(2, distribution.role_count):
            workspace[k, PREDICTOR + role] = predictors[tile, role * counts.nonuniform + k]
        distribution.compute_constants(workspace, k)


@jit.compile_inlined
def compute_log_joints(
    distribution: DistributionKernel,
    config: KernelConfig,
    counts: ComponentCounts,
    workspace: LaneArray,
    rows: LaneArray,
    row: int,
) -> None:
    """Set ``LOG_JOINT`` to ``LOG_CONSTANT`` plus the unnormalized log density of one row."""
    for k in range(counts.nonuniform):
        cos, sin = _get_unit_vector(config, rows, row, k)
        workspace[k, LOG_JOINT] = distribution.compute_log_density(
            workspace, k, cos, sin, config.interval_half_width
        )
    for k in range(counts.nonuniform, counts.total):
        workspace[k, LOG_JOINT] = workspace[k, LOG_CONSTANT]


@jit.compile_inlined
def apply_softmax(workspace: LaneArray, component_count: int, scale: Lanes) -> tuple[Lanes, Lanes]:
    """Replace ``LOG_JOINT`` by ``scale`` × its softmax; return its maximum, and Σ exp(x − that).

    With a running maximum, the first component needs no exponential.
    """
    max_log_value = workspace[0, LOG_JOINT]
    total = simd.broadcast_scalar(1.0)
    for k in range(1, component_count):
        max_log_value, workspace[k, RESCALE_FACTOR], workspace[k, LOG_JOINT] = (
            update_online_softmax(max_log_value, workspace[k, LOG_JOINT])
        )
        total = total * workspace[k, RESCALE_FACTOR] + workspace[k, LOG_JOINT]
    scale = scale / total
    for k in range(component_count - 1, 0, -1):
        workspace[k, LOG_JOINT] *= scale
        scale *= workspace[k, RESCALE_FACTOR]
    workspace[0, LOG_JOINT] = scale
    return max_log_value, total


@jit.compile_inlined
def reset_score_sums(
    distribution: DistributionKernel, counts: ComponentCounts, workspace: LaneArray
) -> None:
    """Set the sums of `accumulate_scores` to 0."""
    for k in range(counts.total):
        workspace[k, RESPONSIBILITY_SUM] = simd.broadcast_scalar(0.0)
        for role in range(distribution.role_count):
            workspace[k, SCORE_SUM + role] = simd.broadcast_scalar(0.0)


@jit.compile_inlined
def accumulate_scores(
    distribution: DistributionKernel,
    config: KernelConfig,
    counts: ComponentCounts,
    workspace: LaneArray,
    rows: LaneArray,
    row: int,
) -> None:
    """Add one row's scores to their sums. ``LOG_JOINT`` must hold count × responsibility."""
    for k in range(counts.nonuniform, counts.total):
        workspace[k, RESPONSIBILITY_SUM] += workspace[k, LOG_JOINT]
    for k in range(counts.nonuniform):
        cos, sin = _get_unit_vector(config, rows, row, k)
        responsibility = workspace[k, LOG_JOINT]
        workspace[k, RESPONSIBILITY_SUM] += responsibility
        for role in range(distribution.role_count):
            score = distribution.get_score(workspace, k, role, cos, sin)
            workspace[k, SCORE_SUM + role] += responsibility * score


@jit.compile_inlined
def write_component_gradient(
    distribution: DistributionKernel,
    counts: ComponentCounts,
    workspace: LaneArray,
    predictors: LaneArray,
    tile: int,
) -> None:
    """Overwrite each predictor but the log weights with the log-likelihood's derivative in it."""
    for k in range(counts.nonuniform):
        distribution.finish_scores(workspace, k)
        workspace[k, SCORE_SUM + 1] *= workspace[k, KAPPA_DERIVATIVE]
        for role in range(distribution.role_count):
            predictors[tile, role * counts.nonuniform + k] = workspace[k, SCORE_SUM + role]


@jit.compile_inlined
def _get_unit_vector(
    config: KernelConfig, rows: LaneArray, row: int, k: int
) -> tuple[Lanes, Lanes]:
    column = 2 * config.offset_indices[k] + 1
    return rows[row, column], rows[row, column + 1]
