"""The interface of a block of coefficients with a joint prior.

Each kind of block is one module. Beside its `CoefficientBlock`, the module has the two compiled
functions that `compute_log_density` calls:

``transform_coordinates(arrays, preconditioner, z, parameters)``
    writes the block's free parameters, given the sampler's coordinates and all earlier parameters.
``add_log_prior(arrays, preconditioner, state, log_density)``
    returns ``log_density`` plus the log prior and log Jacobian. It writes the gradient in the
    block's coordinates, and adds to the gradient in the earlier parameters that it depends on.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple, Self

import bambi as bmb
import numpy as np
import pytensor.tensor as pt

from bambi_circmix._utils.csr import CSRArrays
from bambi_circmix._utils.typing import ArrayOrTensor, FloatArray, IntArray, Tensor
from bambi_circmix.coefficients import periodic
from bambi_circmix.design.layout import CoefficientLayout
from bambi_circmix.design.terms import Term
from bambi_circmix.priors.distributions import add_circular_variable

# For each term, the (group, column, variable) indices of its block among the free parameters.
type ParameterIndices = Mapping[Term, IntArray]
type Potential = tuple[list[str], Callable[..., Tensor]]  # in Bambi's form

_GRAPH_ALIAS_COUNT = 7  # each costs an exponential for every coefficient


class UnsupportedPriorError(Exception):
    """Only PyMC's graph can evaluate a prior. The message gives the reason."""


class Preconditioner(NamedTuple):
    """The map from the sampler's coordinates z. It affects efficiency, but not the posterior."""

    center: FloatArray  # (population parameter), unconstrained
    scale: FloatArray  # (population parameter, population parameter)
    information: FloatArray  # (group effect): the likelihood's precision
    # A group effect's conditional mean is its variance times
    # (precision_weighted_mean − conditional_coefficients @ parameters).
    precision_weighted_mean: FloatArray  # (group effect)
    conditional_coefficients: CSRArrays  # (group effect, parameter), lower triangular


class GradientState(NamedTuple):
    """The point at which the compiled log density is evaluated, and its gradients."""

    z: FloatArray
    parameters: FloatArray
    z_gradient: FloatArray
    parameter_gradient: FloatArray  # starts as that of the log-likelihood
    window_sharpness: float


class CoefficientBlock[CompiledPrior](ABC):
    """One term, or the terms of several weights that are linear in the same free parameters.

    Parameters
    ----------
    layout : CoefficientLayout
    priors : dict
        The prior of each of the block's terms.
    """

    def __init__(self, layout: CoefficientLayout, priors: dict[Term, bmb.Prior]) -> None:
        self.layout = layout
        self.priors = priors
        self.first_term, self.first_prior = next(iter(priors.items()))

    @property
    def mixing(self) -> FloatArray:
        """The (term, variable) matrix that gives each term from the block's free variables."""
        return np.array([getattr(prior.dist, "mixing", [1.0]) for prior in self.priors.values()])

    @property
    def shape(self) -> tuple[int, ...]:
        """The (group, column, variable) of the free parameters."""
        return *self.first_term.indices.shape, self.mixing.shape[1]

    @staticmethod
    @abstractmethod
    def accepts_term(term: Term) -> bool:
        """Tell whether ``term`` belongs to this kind of block."""

    @abstractmethod
    def get_hyperpriors(self) -> dict[Term, bmb.Prior]:
        """Return the hyperparameters that the compiled prior reads, or `UnsupportedPriorError`."""

    @classmethod
    @abstractmethod
    def compile_prior(cls, blocks: Sequence[Self], indices: ParameterIndices) -> CompiledPrior:
        """Return the prior of all the ``blocks`` of this kind, or `UnsupportedPriorError`."""

    @abstractmethod
    def compute_initial_values(
        self, parameters: FloatArray, indices: ParameterIndices
    ) -> dict[str, FloatArray]:
        """Translate free ``parameters`` into values of the variables that PyMC's graph may have."""

    @abstractmethod
    def sample_new_groups(
        self, coefficient_draws: FloatArray, group_count: int, rng: np.random.Generator
    ) -> dict[Term, FloatArray]:
        """Draw each term's (group × column, draw) effects, given its hyperparameters."""

    @staticmethod
    @abstractmethod
    def transform_hyperparameters(
        term: Term, added: Mapping[str, FloatArray], subtracted: Mapping[str, FloatArray]
    ) -> dict[str, FloatArray]:
        """Return the hyperparameters that change when relabelling makes ``term`` a difference.

        ``added`` and ``subtracted`` hold those of its two sources, by the prior's argument. They
        are empty for the reference component's constant 0.
        """

    def get_initial_coefficients(
        self, term: Term, initial_values: Mapping[str, FloatArray]
    ) -> FloatArray | float:
        """Return the coefficients of ``term`` at PyMC's ``initial_values``."""
        return initial_values.get(term.name, 0.0)

    def build_wrapping_potentials(
        self, initial_values: Mapping[str, FloatArray]
    ) -> list[Potential]:
        """Return potentials that give periodic coefficients the prior of `periodic`, in PyMC."""
        potentials: list[Potential] = []
        for term, prior in self.priors.items():
            is_circular = prior.dist is add_circular_variable
            is_normal = prior.name == "Normal" and prior.dist is None and "sigma" in prior.args
            can_wrap = is_normal and set(term.hyperparameters) <= {"sigma"}
            can_wrap = can_wrap and self.layout.get_wrapped_columns(term).any()
            is_free = not self.layout.is_in_potential(term.name, term.parameter)
            if (is_circular or can_wrap) and is_free and term.is_periodic.any():
                names = [term.name, *(other.name for other in term.hyperparameters.values())]
                center = self.get_initial_coefficients(term, initial_values)
                period = self.layout.mean_circle.period
                potentials.append((names, partial(_build_wrapping_term, term, period, center)))
        return potentials


def _build_wrapping_term(
    term: Term, period: float, center: ArrayOrTensor, x: Tensor, sigma: Tensor | None = None
) -> Tensor:
    """Return the log window, plus what wrapping adds to the log density of a normal prior."""
    log_factor = periodic.compute_log_window(pt, x - center, period, periodic.WINDOW_SHARPNESS)
    if term.prior.dist is None:
        mu = term.prior.args.get("mu", 0.0)
        sigma = term.prior.args["sigma"] if sigma is None else sigma

        def compute_log_ratio(aliases: Tensor) -> Tensor:
            return (x - aliases) * ((x + aliases) / 2 - mu) / sigma**2

        log_factor += periodic.sum_aliases(pt, compute_log_ratio, x, period, _GRAPH_ALIAS_COUNT)
    return (log_factor * term.is_periodic).sum()
