"""The distributions that a component may have, by the value of ``shape=``."""

from bambi_circmix.distributions.base import ComponentDistribution
from bambi_circmix.distributions.skewed import SkewedVonMises
from bambi_circmix.distributions.von_mises import VonMises
from bambi_circmix.distributions.wrapped_cauchy import WrappedCauchy

DEFAULT_DISTRIBUTION = VonMises()
DISTRIBUTIONS: dict[str, ComponentDistribution] = {
    distribution.name: distribution
    for distribution in (DEFAULT_DISTRIBUTION, WrappedCauchy(), SkewedVonMises())
}
