"""The interface of a component's distribution.

In every method, angles are in radians and ``x`` is measured from ``mu``. ``parameters`` maps the
name of each of the distribution's `Role` objects to an array, and all arrays broadcast together.
``xp`` is NumPy or ``pytensor.tensor``, so that results and the PyMC graph share one formula.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, override

import numpy as np

from bambi_circmix import links
from bambi_circmix._utils.typing import ArrayModule, ArrayOrTensor, ComplexArray, FloatArray
from bambi_circmix.distributions.compiled import MAX_ROLE_COUNT, DistributionKernel

type Parameters = Mapping[str, ArrayOrTensor]
type VonMisesSampler = Callable[[ArrayOrTensor], ArrayOrTensor]


class Role(NamedTuple):
    """A kind of parameter, of which each component has one. It can take a formula.

    For a role after kappa, 0 must be a neutral value, as the uniform component has it, and a larger
    absolute value must not give a smoother density. The distribution's kernel inverts its link.
    """

    name: str
    links: tuple[links.Link, ...]  # the first is the default; a role after kappa has only one
    lower: float = -np.inf  # bounds on the response scale
    upper: float = np.inf


KAPPA = Role("kappa", (links.SOFTPLUS, links.LOG), lower=0.0)


@dataclass(frozen=True)
class ComponentDistribution(ABC):
    """A circular density with one peak, at ``mu``, which is uniform where kappa is 0."""

    name: ClassVar[str]  # the value of ``shape=``
    roles: ClassVar[tuple[Role, ...]] = (KAPPA,)  # the parameters after mu; kappa is first

    def __post_init__(self) -> None:
        """Raise TypeError for `roles` that the compiled kernels would misread."""
        first_role, *further_roles = self.roles
        if first_role != KAPPA or 1 + len(self.roles) > MAX_ROLE_COUNT:
            raise TypeError(f"roles must be KAPPA and at most {MAX_ROLE_COUNT - 2} further roles.")
        for role in further_roles:
            if len(role.links) != 1:
                raise TypeError(f"The role '{role.name}' must have exactly one link.")

    @abstractmethod
    def get_kernel(self, is_rounded: bool) -> DistributionKernel:
        """Return the compiled form, for exact or for rounded angles."""

    @abstractmethod
    def compute_log_density(
        self, xp: ArrayModule, x: ArrayOrTensor, parameters: Parameters, resolution: float = 0.0
    ) -> ArrayOrTensor:
        """Return the log density, or the log of its mean from x ± ``resolution`` / 2."""

    @abstractmethod
    def compute_cdf(self, x: FloatArray, parameters: Parameters) -> FloatArray:
        """Return an antiderivative of the density, which increases by 1 in each period."""

    @abstractmethod
    def compute_moment(self, parameters: Parameters, order: int = 1) -> FloatArray | ComplexArray:
        """Return the mean of exp(i × order × x), for an ``order`` of at most 5."""

    @abstractmethod
    def solve_kappa(self, resultant_length: FloatArray, parameters: Parameters) -> FloatArray:
        """Return the kappa whose first moment has this length, given the other ``parameters``.

        For a length that no kappa reaches, return `links.MAX_KAPPA`.
        """

    @abstractmethod
    def sample_deviation(
        self, xp: ArrayModule, sample_von_mises: VonMisesSampler, parameters: Parameters
    ) -> ArrayOrTensor:
        """Draw x. ``sample_von_mises(kappa)`` is the source of randomness; kappa 0 is uniform."""

    @abstractmethod
    def compute_kappa_threshold(self, resolution: float, relative_bias: ArrayOrTensor) -> float:
        """Return the kappa above which rounding to ``resolution`` must be modelled.

        At that kappa, a fit that takes the rounded angles as exact misestimates kappa by the
        fraction ``relative_bias``, such as 0.02. An approximation for small biases is enough.
        """

    def compute_moments(
        self, parameters: Parameters, max_order: int
    ) -> list[FloatArray | ComplexArray]:
        """Return `compute_moment` for the orders from 0 to ``max_order``."""
        return [self.compute_moment(parameters, order) for order in range(max_order + 1)]

    def iterate_weighted_densities(
        self,
        angles: Iterable[float],
        mu: FloatArray,
        parameters: Parameters,
        log_weight: FloatArray,
    ) -> Iterator[FloatArray]:
        """Yield weight × density at each of ``angles``, which are not measured from ``mu``."""
        for angle in angles:
            yield np.exp(self.compute_log_density(np, angle - mu, parameters) + log_weight)


class SymmetricDistribution(ComponentDistribution):
    """A distribution with kappa alone, whose density depends on x through 1 − cos x."""

    @abstractmethod
    def compute_unnormalized_log_density(
        self, xp: ArrayModule, versine: ArrayOrTensor, kappa: ArrayOrTensor
    ) -> ArrayOrTensor:
        """Return the log density plus `compute_log_normalizer`, where 1 − cos x is ``versine``."""

    @abstractmethod
    def compute_log_normalizer(self, xp: ArrayModule, kappa: ArrayOrTensor) -> ArrayOrTensor:
        """Return the log of the unnormalized density's integral, its factor of 2π included."""

    @abstractmethod
    def compute_log_interval_mean(
        self, xp: ArrayModule, x: ArrayOrTensor, kappa: ArrayOrTensor, half_width: float
    ) -> ArrayOrTensor:
        """Return the log of the unnormalized density's mean from x ± ``half_width``."""

    @override
    def compute_log_density(
        self, xp: ArrayModule, x: ArrayOrTensor, parameters: Parameters, resolution: float = 0.0
    ) -> ArrayOrTensor:
        kappa = parameters["kappa"]
        if resolution:
            unnormalized = self.compute_log_interval_mean(xp, x, kappa, resolution / 2)
        else:
            unnormalized = self.compute_unnormalized_log_density(xp, compute_versine(xp, x), kappa)
        return unnormalized - self.compute_log_normalizer(xp, kappa)

    @override
    def solve_kappa(self, resultant_length: FloatArray, parameters: Parameters) -> FloatArray:
        kappas = np.r_[0, np.geomspace(1e-3, links.MAX_KAPPA, 4000)]
        return np.interp(resultant_length, self.compute_moment({"kappa": kappas}).real, kappas)

    @override
    def iterate_weighted_densities(
        self,
        angles: Iterable[float],
        mu: FloatArray,
        parameters: Parameters,
        log_weight: FloatArray,
    ) -> Iterator[FloatArray]:
        # The normalizer and the trigonometric functions of mu serve every angle.
        kappa = parameters["kappa"]
        cos_mu = np.cos(mu)
        sin_mu = np.sin(mu)
        log_constant = log_weight - self.compute_log_normalizer(np, kappa)
        for angle in angles:
            versine = np.abs(1 - cos_mu * np.cos(angle) - sin_mu * np.sin(angle))
            yield np.exp(self.compute_unnormalized_log_density(np, versine, kappa) + log_constant)


def compute_versine(xp: ArrayModule, x: ArrayOrTensor) -> ArrayOrTensor:
    """Return 1 − cos x, without cancellation near 0."""
    return 2 * xp.sin(x / 2) ** 2
