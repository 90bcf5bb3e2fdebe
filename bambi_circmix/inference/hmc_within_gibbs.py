"""A sampler for posteriors in which NUTS mixes slowly.

NUTS seldom moves a group from one of its modes to another, and nutpie allows no other kind of step.
Here HMC steps of all parameters alternate with Metropolis updates of single groups. The chains
continue from the last draws of NUTS, in coordinates estimated from its draws.
"""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from bambi_circmix._utils import jit
from bambi_circmix._utils.array_math import reduce_to_period
from bambi_circmix._utils.indices import select_stratified_indices
from bambi_circmix._utils.typing import FloatArray
from bambi_circmix.coefficients.base import Preconditioner
from bambi_circmix.inference.group_proposals import (
    LabelSwapMaps,
    ModeJumpProposal,
    run_group_step,
    transform_effects_to_coordinates,
)
from bambi_circmix.inference.hmc import EnergyStatistics, LeapfrogSettings, run_hmc_step
from bambi_circmix.inference.log_density import PosteriorArrays, compute_log_density
from bambi_circmix.inference.posterior import Posterior

_WARMUP_TRANSITION_COUNT = 150
_INITIAL_STEP_SIZE = 0.3
_MAX_LEAPFROG_STEPS = 48
# Each transition multiplies the step size and the integration time by uniform draws on
# [_MIN_JITTER, _MIN_JITTER + 1). The shorter steps can enter a funnel.
_MIN_JITTER = 0.3
_MAX_INFORMATION_DRAWS = 8
_MAX_ADAPTATION_DRAWS = 400
_EMPTY_PROPOSAL = ModeJumpProposal(
    lane_groups=np.zeros(0, np.int64),
    effect_indices=np.zeros((0, 0), np.int64),
    anchor_points=np.zeros((0, 0, 0)),
    bandwidth=np.zeros((0, 0)),
    label_swaps=LabelSwapMaps(
        effect_matrix=np.zeros((0, 0, 0)),
        common_matrix=np.zeros((0, 0, 0, 0)),
        is_exclusive=np.zeros((0, 0, 0), bool),
    ),
)


class TransitionStatistics[T](NamedTuple):
    """Numbers for one transition, or (chain, draw) arrays. The names are ArviZ's."""

    energy: T
    energy_error: T  # infinite after an overflow
    step_size: T
    n_steps: T


class ChainDraws(NamedTuple):
    """The draws of all chains, and the statistics of the last transition before each."""

    parameters: FloatArray  # (chain, draw, free parameter)
    statistics: TransitionStatistics[FloatArray]


@jit.compile_cached
def run_transition(
    arrays: PosteriorArrays,
    preconditioner: Preconditioner,
    proposal: ModeJumpProposal,
    settings: LeapfrogSettings,
    z: FloatArray,
    rng: np.random.Generator,
) -> EnergyStatistics:
    """Update the coordinates ``z`` by one HMC step, and then the groups of ``proposal``."""
    arrays, preconditioner, proposal, settings = jit.strip_refcounts(
        (arrays, preconditioner, proposal, settings)
    )
    statistics = run_hmc_step(arrays, preconditioner, settings, z, rng)
    if len(proposal.effect_indices):
        run_group_step(arrays, preconditioner, proposal, z, rng)
    return statistics


def compile_sampler(posterior: Posterior, preconditioner: Preconditioner) -> None:
    """Compile now what other data may need, so that no later fit of this formula waits for it."""
    z = np.zeros(posterior.size)
    settings = LeapfrogSettings(scale=np.zeros(posterior.size), step_size=0.0, step_count=0)
    rng = np.random.default_rng(0)
    run_transition(posterior.arrays, preconditioner, _EMPTY_PROPOSAL, settings, z, rng)


def _subsample_points(draws: FloatArray, max_count: int) -> FloatArray:
    """Return a (point, free parameter) subsample of the (chain, draw, free parameter) ``draws``."""
    points = draws.reshape(-1, draws.shape[2])
    return points[select_stratified_indices(len(points), max_count)]


def estimate_preconditioner(posterior: Posterior, draws: FloatArray) -> Preconditioner:
    """Return coordinates that suit the (chain, draw, free parameter) ``draws``, not only a mode."""
    points = _subsample_points(draws, _MAX_INFORMATION_DRAWS)
    information = sum(map(posterior.compute_information, points)) / len(points)
    center = np.median(_subsample_points(draws, _MAX_ADAPTATION_DRAWS), axis=0)
    return posterior.build_preconditioner(center, information)


class HMCWithinGibbsSampler:
    """Chains that continue from earlier draws. Construction tunes their step size.

    Parameters
    ----------
    posterior : Posterior
    preconditioner : Preconditioner
    draws : array
        The earlier (chain, draw, free parameter) draws.
    proposals : list of ModeJumpProposal
        Each transition updates the groups of one of these, chosen at random. May be empty.
    rng : numpy.random.Generator
    target_accept : float
        The mean acceptance probability of the HMC steps that tuning aims for.
    cores : int or None
        The maximum number of threads.

    Attributes
    ----------
    z : array
        The current (chain, coordinate) state.
    """

    def __init__(
        self,
        posterior: Posterior,
        preconditioner: Preconditioner,
        draws: FloatArray,
        proposals: list[ModeJumpProposal],
        rng: np.random.Generator,
        target_accept: float,
        cores: int | None,
    ) -> None:
        self.posterior = posterior
        self.preconditioner = preconditioner
        self.proposals = proposals or [_EMPTY_PROPOSAL]
        self.cores = cores
        self.chain_count = len(draws)
        self.scale, self.integration_time = self._estimate_scale_and_time(draws, rng)
        self.z = self._transform_to_coordinates(draws[:, -1], rng)
        self.rngs = rng.spawn(self.chain_count)
        self.step_sizes = np.full(self.chain_count, _INITIAL_STEP_SIZE)
        self._run_chains(lambda chain: self._tune_step_size(chain, target_accept))
        self.step_sizes[:] = np.median(self.step_sizes)

    def _estimate_scale_and_time(
        self, draws: FloatArray, rng: np.random.Generator
    ) -> tuple[FloatArray, float]:
        """Return the (coordinate) scale of `LeapfrogSettings`, and the integration time."""
        z = self._transform_to_coordinates(_subsample_points(draws, _MAX_ADAPTATION_DRAWS), rng)
        gradients = np.empty_like(z)
        for point, gradient in zip(z, gradients, strict=True):
            compute_log_density(self.posterior.arrays, self.preconditioner, point, gradient)
        # As in nutpie: the geometric mean of the draws' sd and the inverse of the gradients' sd.
        z_sd = np.sqrt(z.var(axis=0) + 1 / len(z))
        gradient_sd = np.sqrt(gradients.var(axis=0) + 1 / len(z))
        scale = np.sqrt(z_sd / gradient_sd)
        # The jitter's mean is 0.8, so a trajectory lasts about π/2 sds on average. That gives
        # independent draws of a normal distribution.
        integration_time = 2 * (z_sd / scale)[: self.posterior.population_count].max()
        return scale, integration_time

    def _transform_to_coordinates(self, points: FloatArray, rng: np.random.Generator) -> FloatArray:
        """Return the (point, coordinate) z of the (point, free parameter) ``points``."""
        posterior = self.posterior
        preconditioner = self.preconditioner
        prior = posterior.parameterization.population_prior
        population = slice(posterior.population_count)
        deviations = prior.unconstrain(points[:, population]) - preconditioner.center
        # Take the nearest alias: one point in a window's far tail would distort the scale.
        deviations = reduce_to_period(np, deviations, posterior.periods[population])
        z = np.empty(points.shape)
        z[:, population] = np.linalg.solve(preconditioner.scale, deviations.T).T
        for parameters, coordinates in zip(points.copy(), z, strict=True):
            unconstrained = preconditioner.center + preconditioner.scale @ coordinates[population]
            parameters[population] = prior.constrain(unconstrained)
            transform_effects_to_coordinates(
                posterior.arrays, preconditioner, parameters, coordinates, rng, True
            )
        return z

    def _advance_chain(self, chain: int) -> TransitionStatistics[float]:
        """Run one transition of ``chain``."""
        if self._is_stopped:
            raise InterruptedError
        rng = self.rngs[chain]
        step_size_jitter, time_jitter, proposal_quantile = rng.random(3)
        step_size = self.step_sizes[chain] * (_MIN_JITTER + step_size_jitter)
        integration_time = self.integration_time * (_MIN_JITTER + time_jitter)
        step_count = min(math.ceil(integration_time / step_size), _MAX_LEAPFROG_STEPS)
        settings = LeapfrogSettings(self.scale, step_size, step_count)
        proposal = self.proposals[int(proposal_quantile * len(self.proposals))]
        energy, energy_error = run_transition(
            self.posterior.arrays, self.preconditioner, proposal, settings, self.z[chain], rng
        )
        if math.isnan(energy_error):
            energy_error = math.inf
        return TransitionStatistics(energy, energy_error, step_size, step_count)

    def _tune_step_size(self, chain: int, target_accept: float) -> None:
        """Adapt the log step size of ``chain`` by Robbins–Monro stochastic approximation."""
        for iteration in range(_WARMUP_TRANSITION_COUNT):
            energy_error = self._advance_chain(chain).energy_error
            acceptance_error = math.exp(-max(energy_error, 0)) - target_accept
            self.step_sizes[chain] *= math.exp(3 * acceptance_error / (iteration + 5) ** 0.6)

    def sample_draws(self, draw_count: int, thinning: int) -> ChainDraws:
        """Return ``draw_count`` further draws of each chain, ``thinning`` transitions apart."""
        parameters = np.empty((self.chain_count, draw_count, self.posterior.size))
        statistics = np.empty((self.chain_count, draw_count, len(TransitionStatistics._fields)))

        def sample_chain(chain: int) -> None:
            for draw in range(draw_count):
                for _ in range(thinning):
                    statistics[chain, draw] = self._advance_chain(chain)
                parameters[chain, draw] = self.posterior.transform_to_parameters(
                    self.preconditioner, self.z[chain]
                )

        self._run_chains(sample_chain)
        return ChainDraws(parameters, TransitionStatistics(*statistics.transpose(2, 0, 1)))

    def _run_chains(self, run_chain: Callable[[int], None]) -> None:
        """Call ``run_chain`` with the index of each chain, in a thread pool."""
        self._is_stopped = False
        with ThreadPoolExecutor(self.cores) as pool:
            try:
                list(pool.map(run_chain, range(self.chain_count)))
            finally:  # on an interrupt, the pool must not wait for whole chains
                self._is_stopped = True
