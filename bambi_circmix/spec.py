"""One frozen description of a mixture. It holds no data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from bambi_circmix import links
from bambi_circmix._utils.typing import IntArray
from bambi_circmix.circle import Circle
from bambi_circmix.distributions import DEFAULT_DISTRIBUTION
from bambi_circmix.distributions.base import ComponentDistribution, Role
from bambi_circmix.distributions.compiled import DistributionKernel

if TYPE_CHECKING:  # for annotations only, as that package imports this one
    from bambi_circmix.latent.base import LatentProcess

_MU = Role("mu", (links.CIRCULAR,))
_PROBABILITY_WEIGHT = Role("weight", (links.LOGIT,), lower=0.0, upper=1.0)
_LOG_ODDS_WEIGHT = Role("weight", (links.IDENTITY,))


@dataclass(frozen=True)
class ComponentSpec:
    """A component's name and the names of its parameters.

    A uniform component has no ``kappa``, and the reference has no ``weight``. Components may share
    a parameter; those that share a weight, or have none, divide it equally. Those that share their
    name are reported as one.
    """

    name: str
    mu: str | None = None
    kappa: str | None = None
    weight: str | None = None
    mean_offset_fraction: float = 0.0  # of the period; added to the mean
    column: str | None = None  # added to the mean; a row with a missing value has no such component

    def get_parameter(self, role: str) -> str | None:
        """Return the name of a parameter. A further role is numbered and shared as kappa is."""
        if role in ("mu", "weight"):
            return getattr(self, role)
        return self.kappa and self.kappa.replace("kappa", role)


@dataclass(frozen=True)
class LatentSpec:
    """The latent process, with the factory keywords that select it."""

    process: type[LatentProcess]
    options: tuple[tuple[str, str], ...] = ()  # (keyword, value); saved fits are matched on these
    columns: tuple[str, ...] = ()  # whose values define groups of dependent rows


class ParameterSource(NamedTuple):
    """After a permutation, a parameter's predictor is ``added − subtracted``; None stands for 0."""

    added: str | None
    subtracted: str | None


@dataclass(frozen=True)
class MixtureSpec:
    """Non-uniform components, then at most one uniform component, on a circle."""

    name: str
    components: tuple[ComponentSpec, ...]
    circle: Circle
    latent: LatentSpec
    distribution: ComponentDistribution = DEFAULT_DISTRIBUTION
    resolution: float = 0.0  # the step to which angles were rounded
    labels: str | None = None  # the column of known components
    infers_resolution: bool = False  # whether the user left `resolution` to the data

    @property
    def names(self) -> list[str]:
        """The distinct names of the components."""
        return list(dict.fromkeys(component.name for component in self.components))

    @property
    def name_index(self) -> IntArray:
        """Each component's index in `names`."""
        return np.array([self.names.index(component.name) for component in self.components])

    @property
    def first_index_by_name(self) -> IntArray:
        """The index of the first component of each of the `names`."""
        return np.unique(self.name_index, return_index=True)[1]

    @property
    def nonuniform_count(self) -> int:
        """The number of components that are not uniform."""
        return sum(component.kappa is not None for component in self.components)

    @property
    def direction_count(self) -> int:
        """The number of components that have a mean among the parameters. They come first."""
        return sum(component.mu is not None for component in self.components)

    @property
    def has_tied_means(self) -> bool:
        """Whether several components share one mean."""
        return len(self.get_parameters("mu")) < self.direction_count

    @property
    def has_mean_offsets(self) -> bool:
        """Whether tied components lie at angles to one another, and so have an order."""
        return any(component.mean_offset_fraction for component in self.components)

    @property
    def is_evenly_spaced(self) -> bool:
        """Whether tied means divide the circle equally, so that a rotation permutes them."""
        count = self.direction_count
        offsets = [component.mean_offset_fraction * count for component in self.components[:count]]
        return self.has_mean_offsets and any(
            np.allclose(offsets, np.arange(count) * step % count) for step in (1, -1)
        )

    @property
    def reference(self) -> int:
        """The index of the first component whose log-odds are 0."""
        return self.get_component_parameters("weight").index(None)

    @property
    def weight_names(self) -> list[str | None]:
        """The distinct weights in order, with None for the reference."""
        return list(dict.fromkeys(self.get_component_parameters("weight")))

    @property
    def weight_is_probability(self) -> bool:
        """Whether the family has one ``weight`` in (0, 1), rather than log-odds."""
        return "weight" in self.weight_names

    @property
    def non_target_columns(self) -> list[str]:
        """The columns on which components are centered."""
        return [component.column for component in self.components if component.column]

    @property
    def distribution_kernel(self) -> DistributionKernel:
        """The compiled form of the components' distribution."""
        return self.distribution.get_kernel(is_rounded=self.resolution > 0)

    @property
    def role_specs(self) -> dict[str, Role]:
        """Every role by name: mu, the distribution's roles, and the weight."""
        weight = _PROBABILITY_WEIGHT if self.weight_is_probability else _LOG_ODDS_WEIGHT
        return {role.name: role for role in (_MU, *self.distribution.roles, weight)}

    @property
    def roles(self) -> dict[str, str]:
        """The name of each parameter's role, in the order of `role_specs`."""
        return {name: role for role in self.role_specs for name in self.get_parameters(role)}

    @property
    def structure(self) -> dict[str, object]:
        """The options that differ from free von Mises components. Saved fits hold these keys."""
        offsets = [c.mean_offset_fraction for c in self.components if c.mean_offset_fraction]
        options = {
            "spacing": [round(offset * self.circle.period, 9) for offset in offsets],
            "non_targets": ", ".join(sorted(self.non_target_columns)),
            "shape": self.distribution != DEFAULT_DISTRIBUTION and self.distribution.name,
            "resolution": self.resolution and [self.resolution],
            "labels": self.labels,
            **dict(self.latent.options),
        }
        return {key: value for key, value in options.items() if value}

    def get_component_parameters(self, role: str) -> list[str | None]:
        """Return each component's parameter that has ``role``, or None if it has none."""
        return [component.get_parameter(role) for component in self.components]

    def get_parameters(self, role: str) -> list[str]:
        """Return the distinct parameters that have ``role``, in the order of the components."""
        return list(dict.fromkeys(filter(None, self.get_component_parameters(role))))

    def expand_roles[T](self, given: Mapping[str, T], argument: str) -> dict[str, T]:
        """Key ``given`` by parameter; a role's value goes to its parameters that have no value."""
        roles = self.roles
        unknown = [key for key in given if key not in roles and key not in roles.values()]
        if unknown:
            raise ValueError(
                f"{argument} names '{unknown[0]}', which {self.name} does not have with these "
                f"options. Its parameters are: {', '.join(roles) or 'none'}."
            )
        shared = {name: given[role] for name, role in roles.items() if role in given}
        return shared | {name: given[name] for name in roles if name in given}

    @property
    def predictor_parameters(self) -> list[str | None]:
        """The parameter of each predictor of the compiled kernels, or None for the constant 0.

        The predictors are ordered by role and then by component. Only the weight has one for the
        uniform component.
        """
        return [
            name
            for role in self.role_specs
            for name in self.get_component_parameters(role)[: self._get_predictor_count(role)]
        ]

    def get_predictor_indices(self, role: str) -> IntArray:
        """Return each component's index in `predictor_parameters` for ``role``."""
        start = list(self.role_specs).index(role) * self.nonuniform_count
        return start + np.arange(self._get_predictor_count(role))

    def _get_predictor_count(self, role: str) -> int:
        return len(self.components) if role == "weight" else self.nonuniform_count

    def build_predictor_permutation(self, permutation: IntArray) -> IntArray:
        """Return the order of the predictors in which component k is ``permutation[k]``."""
        indices = map(self.get_predictor_indices, self.role_specs)
        return np.concatenate([index[permutation[: len(index)]] for index in indices])

    def find_parameter_sources(
        self, permutation: IntArray | Sequence[int]
    ) -> dict[str, ParameterSource]:
        """Return the parameters that change when component k becomes ``permutation[k]``."""
        names = self.predictor_parameters
        source_indices = self.build_predictor_permutation(np.asarray(permutation))
        weight_indices = self.get_predictor_indices("weight")
        new_reference = names[source_indices[weight_indices[self.reference]]]
        sources = {}
        for index, name in enumerate(names):
            subtracted = new_reference if index in weight_indices else None
            source = ParameterSource(names[source_indices[index]], subtracted)
            if name and source != (name, None):
                sources[name] = source
        return sources
