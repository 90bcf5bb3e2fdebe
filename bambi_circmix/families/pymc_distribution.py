"""The mixture as a PyMC distribution."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from pymc.distributions.shape_utils import rv_size_is_none

from bambi_circmix._utils.array_math import logsumexp
from bambi_circmix._utils.typing import FloatArray, Tensor
from bambi_circmix.design.latent_covariates import LatentCovariates
from bambi_circmix.design.offsets import ComponentOffsets
from bambi_circmix.distributions.von_mises import EXACT_KERNEL
from bambi_circmix.families.reference import ComponentTensors
from bambi_circmix.spec import MixtureSpec


@dataclass
class MixtureDistribution:
    """Called like a PyMC distribution, with the mixture's parameters as keywords.

    A model also passes this class's fields as keywords: its rows' ``covariates`` and ``counts``,
    and the ``mixture`` with any rounding that was inferred from them.
    """

    mixture: MixtureSpec
    covariates: LatentCovariates | None = None
    counts: FloatArray | None = None

    def __call__(self, name: str, **kwargs: Any) -> Tensor:
        """Add a variable to the current model."""
        if "observed" in kwargs:  # Bambi squeezes a single row to a number
            kwargs["observed"] = np.atleast_1d(kwargs["observed"])
        return self._build_variable(pm.CustomDist, kwargs, name)

    def dist(self, **kwargs: Any) -> Tensor:
        """Return a variable that belongs to no model."""
        return self._build_variable(pm.CustomDist.dist, kwargs)

    def _build_variable(
        self, constructor: Callable[..., Tensor], kwargs: dict[str, Any], *name: str
    ) -> Tensor:
        parameters = [pt.cast(kwargs.pop(key), "float64") for key in self.mixture.roles]
        kwargs.pop("mu1", None)  # the parent that Bambi needs even for the uniform alone
        fields = {key: kwargs.pop(key) for key in kwargs.keys() & vars(self).keys()}
        if not fields and (self.mixture.non_target_columns or self.mixture.latent.columns):
            raise ValueError("With non_targets= or per=, the distribution needs a model's rows.")
        bound = replace(self, **fields) if fields else self
        return constructor(
            *name,
            *parameters,
            dist=bound._build_random_graph,
            logp=bound._build_logp_graph,
            support_point=lambda rv, *_: pt.zeros_like(rv),
            class_name="VonMisesMixture",
            **kwargs,
        )

    def _get_covariates(self) -> LatentCovariates:
        if self.covariates is not None:
            return self.covariates
        return LatentCovariates(ComponentOffsets.from_columns(self.mixture), np.full(1, -1), {})

    def _stack_parameters(self, parameters: Sequence[Tensor], template: Tensor) -> ComponentTensors:
        """Broadcast the ``parameters`` to the shape of ``template``, and stack them by role."""
        mixture = self.mixture
        template, *broadcast = pt.broadcast_arrays(template, *parameters)
        by_name: dict[str | None, Tensor] = dict(zip(mixture.roles, broadcast, strict=True))
        zero = reference_logit = pt.zeros_like(template)
        if mixture.weight_is_probability:
            # A weight that rounds to 0 or 1 must keep a finite gradient.
            weight = pt.clip(by_name["weight"], 1e-300, 1 - 2.0**-53)
            by_name["weight"] = pt.log(weight)
            reference_logit = pt.log1p(-weight)
        nonuniform_count = max(mixture.nonuniform_count, 1)  # the uniform alone has kappa 0

        def stack_role(role: str) -> Tensor:
            names = mixture.get_component_parameters(role)[:nonuniform_count]
            return pt.stack([by_name.get(name, zero) for name in names])

        weight_names = mixture.get_component_parameters("weight")
        logits = pt.stack([by_name.get(name, reference_logit) for name in weight_names])
        offsets = self._get_covariates().offsets
        radians_per_unit = mixture.circle.radians_per_unit
        return ComponentTensors(
            distribution=mixture.distribution,
            mu=_add_offset(stack_role("mu") * radians_per_unit, offsets.mean[:nonuniform_count]),
            shape_parameters={r.name: stack_role(r.name) for r in mixture.distribution.roles},
            logits=_add_offset(logits, offsets.log_weight),
            resolution=mixture.resolution * radians_per_unit,
        )

    def _build_logp_graph(self, value: Tensor, *parameters: Tensor) -> Tensor:
        mixture = self.mixture
        radians = pt.cast(value, "float64") * mixture.circle.radians_per_unit
        radians = pt.broadcast_arrays(radians, *parameters)[0]
        covariates = self._get_covariates()
        components = _ObservedComponents(
            mixture,
            self._stack_parameters(parameters, radians),
            radians,
            covariates.offsets.label_log_mask,
        )
        counts = 1.0 if self.counts is None else self.counts
        logp = mixture.latent.process.build_logp_graph(components, counts, covariates.groups)

        conditions = []
        for parameter, role_name in zip(parameters, mixture.roles.values(), strict=True):
            role = mixture.role_specs[role_name]
            if np.isfinite(role.lower):
                conditions.append(parameter >= role.lower)
            if np.isfinite(role.upper):
                conditions.append(parameter <= role.upper)
        roles = mixture.role_specs.values()
        bounds = [f"{r.lower} <= {r.name} <= {r.upper}" for r in roles if np.isfinite(r.lower)]
        return check_parameters(logp, *conditions, msg=", ".join(bounds))

    def _build_random_graph(self, *arguments: Tensor) -> Tensor:
        *parameters, size = arguments
        mixture = self.mixture
        template = pt.zeros(() if rv_size_is_none(size) else size)
        components = self._stack_parameters(parameters, template)
        labels = pt.argmax(pm.Gumbel.dist(components.logits, 1.0), axis=0, keepdims=True)
        labels = mixture.latent.process.tie_label_graph(labels, self._get_covariates().groups)

        def select_component(values: Tensor) -> Tensor:
            with_uniform = pt.concatenate([values, pt.zeros_like(values[:1])])
            return pt.take_along_axis(with_uniform, labels, axis=0)[0]

        deviation = mixture.distribution.sample_deviation(
            pt,
            lambda kappa: pm.VonMises.dist(0.0, kappa),
            {role: select_component(x) for role, x in components.shape_parameters.items()},
        )
        circle = mixture.circle
        angle = (select_component(components.mu) + deviation) / circle.radians_per_unit
        return (angle - circle.start) % circle.period + circle.start


@dataclass(frozen=True)
class _ObservedComponents:
    """The `ComponentGraph` of some responses."""

    mixture: MixtureSpec
    tensors: ComponentTensors
    radians: Tensor
    label_log_mask: FloatArray

    def build_log_weights(self) -> Tensor:
        return self.tensors.logits - logsumexp(pt, self.tensors.logits)

    def build_log_densities(self) -> Tensor:
        per_radian = self.tensors.build_log_densities(self.radians)
        log_scale = np.log(self.mixture.circle.radians_per_unit)
        return _add_offset(per_radian, self.label_log_mask) + log_scale

    def build_mixture_log_density(self) -> Tensor:
        logits = self.tensors.logits
        masked = self.tensors._replace(logits=_add_offset(logits, self.label_log_mask))
        if self.radians.ndim == 1 and self.mixture.distribution_kernel is EXACT_KERNEL:
            from bambi_circmix.families.fused import FusedLogp

            kappa = masked.shape_parameters["kappa"]
            logp = FusedLogp()(self.radians, masked.mu, kappa, masked.logits)[0]
        else:
            logp = masked.build_mixture_log_density(self.radians)
        if self.label_log_mask.any():  # the probability of the known label
            logp += logsumexp(pt, masked.logits) - logsumexp(pt, logits)
        return logp + np.log(self.mixture.circle.radians_per_unit)


def _add_offset(values: Tensor, offset: FloatArray) -> Tensor:
    """Add one of the `ComponentOffsets` to (component, ..., row) ``values``."""
    if not offset.any():
        return values
    row_axis = offset.shape[1:][: values.ndim - 1]
    return values + offset.reshape(len(offset), *[1] * (values.ndim - 2), *row_axis)
