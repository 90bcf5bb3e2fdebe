"""The parameters of a mixture's components as NumPy arrays, for results and simulation."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax

from bambi_circmix._utils.array_math import logsumexp
from bambi_circmix._utils.typing import ComplexArray, FloatArray, IntArray
from bambi_circmix.design.offsets import ComponentOffsets
from bambi_circmix.distributions import DEFAULT_DISTRIBUTION
from bambi_circmix.distributions.base import ComponentDistribution
from bambi_circmix.spec import MixtureSpec


@dataclass(frozen=True)
class ComponentParameters:
    """Arrays of one shape, (component, ...). A uniform component has kappa 0."""

    mu: FloatArray  # radians
    kappa: FloatArray
    log_weight: FloatArray
    distribution: ComponentDistribution = DEFAULT_DISTRIBUTION
    further: Mapping[str, FloatArray] = field(default_factory=dict)  # the roles after kappa

    @classmethod
    def from_named(
        cls,
        mixture: MixtureSpec,
        parameters: Mapping[str, ArrayLike],
        offsets: ComponentOffsets | None = None,
    ) -> Self:
        """Stack a family's ``parameters``, which are (row, ...) on their response scales."""
        shape = np.broadcast_shapes(*(np.shape(value) for value in parameters.values()))
        offsets = offsets or ComponentOffsets.from_columns(mixture)
        values: dict[str | None, FloatArray] = {
            name: np.asarray(value) for name, value in parameters.items()
        }
        reference_logit: ArrayLike = 0.0
        if mixture.weight_is_probability:
            with np.errstate(divide="ignore"):
                reference_logit = np.log1p(-values["weight"])
                values["weight"] = np.log(values["weight"])

        def stack_role(role: str, default: ArrayLike = 0.0) -> FloatArray:
            names = mixture.get_component_parameters(role)
            return np.stack([np.broadcast_to(values.get(name, default), shape) for name in names])

        def expand_offset(offset: FloatArray) -> FloatArray:
            row_axis = offset.shape[1:][: len(shape)]
            return offset.reshape(len(offset), *row_axis, *[1] * (len(shape) - 1))

        log_weight = stack_role("weight", reference_logit) + expand_offset(offsets.log_weight)
        if not mixture.weight_is_probability:
            log_weight -= logsumexp(np, log_weight)
        return cls(
            mu=stack_role("mu") * mixture.circle.radians_per_unit + expand_offset(offsets.mean),
            kappa=stack_role("kappa"),
            log_weight=log_weight,
            distribution=mixture.distribution,
            further={role.name: stack_role(role.name) for role in mixture.distribution.roles[1:]},
        )

    @property
    def shape_parameters(self) -> dict[str, FloatArray]:
        """The ``parameters`` that the distribution's methods take."""
        return {"kappa": self.kappa, **self.further}

    def __getitem__(self, index: Any) -> Self:
        """Index every array."""
        return self.map(lambda values: values[index])

    def map(self, function: Callable[[FloatArray], FloatArray]) -> Self:
        """Apply ``function`` to every array."""
        return replace(
            self,
            mu=function(self.mu),
            kappa=function(self.kappa),
            log_weight=function(self.log_weight),
            further={role: function(values) for role, values in self.further.items()},
        )

    def merge_by_name(self, mixture: MixtureSpec) -> Self:
        """Merge components that share a name into the first of them, with the weight of all."""
        first_indices = mixture.first_index_by_name
        if len(first_indices) == len(self.mu):
            return self
        log_weight = np.logaddexp.reduceat(self.log_weight, first_indices)
        return replace(self[first_indices], log_weight=log_weight)

    def condition_on_log_likelihood(self, log_likelihood: FloatArray) -> Self:
        """Update the weights by Bayes' rule, given each component's ``log_likelihood``."""
        log_joint = self.log_weight + log_likelihood
        return replace(self, log_weight=log_joint - logsumexp(np, log_joint))

    @property
    def first_moment(self) -> FloatArray | ComplexArray:
        """Each component's mean resultant vector, with angles measured from its ``mu``."""
        return self.distribution.compute_moment(self.shape_parameters)

    @property
    def resultant_length(self) -> FloatArray:
        """Each component's mean resultant length."""
        return np.abs(self.first_moment)

    def match_moments(self, axis: int) -> Self:
        """Replace the densities along ``axis`` by one that has their mean resultant vector.

        It has their total weight, and the weighted average of each role after kappa.
        """
        proportions = softmax(self.log_weight, axis=axis)
        vector = (proportions * self.first_moment * np.exp(1j * self.mu)).sum(axis=axis)
        further = {
            role: (proportions * values).sum(axis=axis) for role, values in self.further.items()
        }
        kappa = self.distribution.solve_kappa(np.abs(vector), further)
        moment = self.distribution.compute_moment({"kappa": kappa, **further})
        mu = np.angle(vector) - np.angle(moment)
        log_weight = np.logaddexp.reduce(self.log_weight, axis=axis)
        return type(self)(mu, kappa, log_weight, self.distribution, further)

    def compute_log_densities(
        self, radians: FloatArray | float, resolution: float = 0.0
    ) -> FloatArray:
        """Return each component's log density per radian, for angles rounded to ``resolution``."""
        return self.distribution.compute_log_density(
            np, radians - self.mu, self.shape_parameters, resolution
        )

    def compute_mixture_log_density(self, radians: FloatArray | float) -> FloatArray:
        """Return the mixture's log density per radian."""
        return logsumexp(np, self.log_weight + self.compute_log_densities(radians))

    def compute_peak_log_densities(self, max_kappa: float = np.inf) -> FloatArray:
        """Return each component's log density at its ``mu``, with kappa at most ``max_kappa``."""
        parameters = self.shape_parameters | {"kappa": np.minimum(self.kappa, max_kappa)}
        return self.distribution.compute_log_density(np, 0.0, parameters)

    def iterate_grid_densities(self, radians: Iterable[float]) -> Iterator[FloatArray]:
        """Yield each component's weight × density, at one angle after another."""
        return self.distribution.iterate_weighted_densities(
            radians, self.mu, self.shape_parameters, self.log_weight
        )

    def compute_interval_probability(
        self, start: FloatArray | float, width: FloatArray | float
    ) -> FloatArray:
        """Return the mixture's probability from ``start`` to ``start + width``, in radians."""
        end = np.add(start, width)
        lower = self.distribution.compute_cdf(start - self.mu, self.shape_parameters)
        upper = self.distribution.compute_cdf(end - self.mu, self.shape_parameters)
        return (np.exp(self.log_weight) * (upper - lower)).sum(axis=0).clip(0, 1)

    def select_labels(self, uniforms: FloatArray) -> IntArray:
        """Return the components that the inverse distribution function gives for ``uniforms``."""
        cumulative_weights = np.exp(self.log_weight[:-1]).cumsum(axis=0)
        return (cumulative_weights <= uniforms).sum(axis=0)

    def sample_angles(self, labels: IntArray, rng: np.random.Generator) -> FloatArray:
        """Draw one angle, in radians, from the component that each of ``labels`` names."""
        chosen = self.map(lambda values: np.take_along_axis(values, labels[None], axis=0)[0])
        deviation = self.distribution.sample_deviation(
            np, lambda kappa: rng.vonmises(0.0, kappa), chosen.shape_parameters
        )
        return chosen.mu + deviation
