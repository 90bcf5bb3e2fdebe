"""The interface of a distribution's compiled form, and the workspace that it reads and writes.

A compiled function handles `LANE_COUNT` covariate patterns, or draws, at once: each of its `Lanes`
values is one SIMD vector. ``workspace[k, slot]`` is such a value for component ``k``. A *score* is
a derivative of the log density in a parameter: in mu, and not in the angle. Scores are numbered by
role: 0 for mu, 1 for kappa, and then those of the distribution's further roles.

`Lanes` have the binary operators + − × and /. They have no unary minus and no power, so write
``0 - x`` and ``x * x``.
"""

from collections.abc import Callable
from typing import NamedTuple

from bambi_circmix._utils import jit, simd
from bambi_circmix._utils.simd import LaneArray, Lanes
from bambi_circmix._utils.simd_math import compute_cos_sin

MAX_K = 20  # non-uniform components
MAX_ROLE_COUNT = 4
_PRIVATE_SLOT_COUNT = 4

# Slots that are set before `DistributionKernel.compute_constants` is called.
COS_MU, SIN_MU, KAPPA_VALUE = range(3)
LOG_CONSTANT = 3  # starts as −log 2π; gains the normalizer, and then the log weight
# Slots of the mixture, which a distribution only reads.
KAPPA_DERIVATIVE, WEIGHT, LOG_WEIGHT, LOG_JOINT, RESCALE_FACTOR = range(4, 9)
RESPONSIBILITY_SUM, LOG_DENSITY_SUM = range(9, 11)
# Add a role's number to each of these.
PREDICTOR = 11  # on the link scale; set for the roles after kappa
SCORE = PREDICTOR + MAX_ROLE_COUNT
SCORE_SUM = SCORE + MAX_ROLE_COUNT  # over the rows, of responsibility × score
# The distribution may use `_PRIVATE_SLOT_COUNT` slots from here on. Indices are not checked.
FIRST_PRIVATE_SLOT = SCORE_SUM + MAX_ROLE_COUNT

allocate_workspace = simd.build_stack_allocator(MAX_K + 1, FIRST_PRIVATE_SLOT + _PRIVATE_SLOT_COUNT)


@jit.register_member
def get_stored_score(workspace: LaneArray, k: int, role: int, cos: Lanes, sin: Lanes) -> Lanes:
    """Return the score that ``compute_log_density`` left in the workspace."""
    return workspace[k, SCORE + role]


@jit.register_member
def skip_step(workspace: LaneArray, k: int) -> None:
    """Do nothing, for a distribution that does not need one of the steps."""


@jit.register_constant_record
class DistributionKernel(NamedTuple):
    """The functions that the likelihood kernels inline. Decorate each with `jit.register_member`.

    Attributes
    ----------
    role_count : int
        The number of parameters, mu included.
    compute_log_density : function of (workspace, k, cos, sin, half_width)
        Called for each row, with the cosine and sine of its angle and half its rounding step. It
        returns ``LOG_CONSTANT`` plus the unnormalized log density, and stores each ``SCORE``.
    compute_constants : function of (workspace, k)
        Called once for each covariate pattern. It subtracts the log normalizer from
        ``LOG_CONSTANT``, which already has its factor of 2π, and may fill private slots. Without
        it, ``compute_log_density`` and its scores must include the normalizer.
    finish_scores : function of (workspace, k)
        Called after the rows. It leaves in ``SCORE_SUM`` the derivatives in mu, in kappa, and in
        the predictors of further roles, the normalizer's included.
    get_score : function of (workspace, k, role, cos, sin)
        Returns the value that is summed in ``SCORE_SUM``.
    is_linear : bool
        Whether the log density is linear in ``cos`` and ``sin``, whose sums are then sufficient.
    """

    role_count: int
    compute_log_density: Callable[[LaneArray, int, Lanes, Lanes, float], Lanes]
    compute_constants: Callable[[LaneArray, int], None] = skip_step
    finish_scores: Callable[[LaneArray, int], None] = skip_step
    get_score: Callable[[LaneArray, int, int, Lanes, Lanes], Lanes] = get_stored_score
    is_linear: bool = False


@jit.compile_inlined
def compute_residual(workspace: LaneArray, k: int, cos: Lanes, sin: Lanes) -> tuple[Lanes, Lanes]:
    """Return 1 − cos x and sin x, where x is the angle from the ``mu`` of component ``k``."""
    cos_difference = cos - workspace[k, COS_MU]
    sin_difference = sin - workspace[k, SIN_MU]
    versine = 0.5 * (cos_difference * cos_difference + sin_difference * sin_difference)
    return versine, sin * workspace[k, COS_MU] - cos * workspace[k, SIN_MU]


@jit.compile_inlined
def compute_versine_sin(x: Lanes) -> tuple[Lanes, Lanes]:
    """Return 1 − cos x and sin x, without cancellation near 0."""
    cos_half, sin_half = compute_cos_sin(0.5 * x)
    return 2 * sin_half * sin_half, 2 * sin_half * cos_half
