"""The mixture's log density as a PyTensor graph."""

from typing import NamedTuple

import numpy as np
import pytensor.tensor as pt

from bambi_circmix._utils.array_math import logsumexp
from bambi_circmix._utils.typing import Tensor
from bambi_circmix.circle import TWO_PI
from bambi_circmix.distributions.base import ComponentDistribution


class ComponentTensors(NamedTuple):
    """Parameters with the component on the first axis; only ``logits`` includes the uniform."""

    distribution: ComponentDistribution
    mu: Tensor  # radians
    shape_parameters: dict[str, Tensor]
    logits: Tensor
    resolution: float = 0.0  # radians

    def build_log_densities(self, radians: Tensor) -> Tensor:
        """Return each component's log density per radian."""
        nonuniform = self.distribution.compute_log_density(
            pt, radians - self.mu, self.shape_parameters, self.resolution
        )
        uniform = pt.full_like(self.logits, -np.log(TWO_PI))
        return pt.set_subtensor(uniform[: self.mu.shape[0]], nonuniform)

    def build_mixture_log_density(self, radians: Tensor) -> Tensor:
        """Return the mixture's log density per radian."""
        log_joint = self.logits + self.build_log_densities(radians)
        return logsumexp(pt, log_joint) - logsumexp(pt, self.logits)
