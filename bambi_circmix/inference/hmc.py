"""One compiled step of Hamiltonian Monte Carlo, with a fixed number of leapfrog steps.

See Neal (2011), "MCMC using Hamiltonian dynamics". The momentum is standard normal, and each
coordinate has its own step size, which is equivalent to a diagonal mass matrix.
"""

import math
from typing import NamedTuple

import numpy as np

from bambi_circmix._utils import jit
from bambi_circmix._utils.typing import FloatArray
from bambi_circmix.coefficients.base import Preconditioner
from bambi_circmix.inference.log_density import PosteriorArrays, compute_log_density


class LeapfrogSettings(NamedTuple):
    """The discretization of one trajectory."""

    scale: FloatArray  # (coordinate): the square root of the inverse mass
    step_size: float
    step_count: int


class EnergyStatistics(NamedTuple):
    """The Hamiltonian along one trajectory."""

    energy: float  # at the start
    energy_error: float  # at the end, minus that at the start; NaN after an overflow


@jit.compile_inlined
def sample_momentum(momentum: FloatArray, rng: np.random.Generator) -> None:
    """Fill ``momentum`` with standard normal draws."""
    for i in range(len(momentum)):
        momentum[i] = rng.standard_normal()


@jit.inline_into_caller
def integrate_leapfrog(
    arrays: PosteriorArrays,
    preconditioner: Preconditioner,
    settings: LeapfrogSettings,
    position: FloatArray,
    momentum: FloatArray,
) -> EnergyStatistics:
    """Move ``position`` and ``momentum``, both (coordinate), to the end of their trajectory."""
    scale, step_size, step_count = settings
    gradient = np.empty(len(position))
    initial_energy = energy = 0.0
    # The gradient at each position serves the half steps of the momentum before and after it.
    for step in range(step_count + 1):
        potential_energy = -compute_log_density(arrays, preconditioner, position, gradient)
        kinetic_energy = 0.0
        for i in range(len(position)):
            momentum_half_step = 0.5 * step_size * scale[i] * gradient[i]
            if step > 0:
                momentum[i] += momentum_half_step
            kinetic_energy += 0.5 * momentum[i] ** 2
            if step < step_count:
                momentum[i] += momentum_half_step
                position[i] += step_size * scale[i] * momentum[i]
        energy = potential_energy + kinetic_energy
        if step == 0:
            initial_energy = energy
    return EnergyStatistics(initial_energy, energy - initial_energy)


@jit.compile_inlined
def sample_acceptance(log_acceptance_ratio: float, rng: np.random.Generator) -> bool:
    """Draw whether the Metropolis rule accepts a proposal. A ratio of NaN rejects it."""
    return log_acceptance_ratio > math.log(rng.random())


@jit.inline_into_caller
def run_hmc_step(
    arrays: PosteriorArrays,
    preconditioner: Preconditioner,
    settings: LeapfrogSettings,
    z: FloatArray,
    rng: np.random.Generator,
) -> EnergyStatistics:
    """Overwrite the coordinates ``z`` with the end of a new trajectory, if that is accepted."""
    position = z.copy()
    momentum = np.empty(len(z))
    sample_momentum(momentum, rng)
    statistics = integrate_leapfrog(arrays, preconditioner, settings, position, momentum)
    if sample_acceptance(-statistics.energy_error, rng):
        for i in range(len(z)):
            z[i] = position[i]
    return statistics
