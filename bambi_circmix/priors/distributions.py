"""Prior distributions that PyMC does not have, in the form that ``bmb.Prior(dist=...)`` calls."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import bambi as bmb
import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import ArrayLike

from bambi_circmix import _bambi
from bambi_circmix._utils.array_math import compute_log_i0e
from bambi_circmix._utils.typing import ArrayOrTensor, FloatArray, Tensor
from bambi_circmix.circle import TWO_PI
from bambi_circmix.links import Link

type Dims = Sequence[str] | None  # of a PyMC variable

_SOFTPLUS_CUTOFF = -30  # below it, log(softplus(x)) equals x to within 1e-13


class DefaultPrior(bmb.Prior):
    """A prior that the user did not choose, and which so leaves the components exchangeable."""


def is_user_specified(prior: bmb.Prior) -> bool:
    """Tell whether the user chose a prior."""
    return not (isinstance(prior, DefaultPrior) or prior.auto_scale)


def add_circular_variable(
    name: str, period: float, mu: ArrayLike = 0.0, kappa: ArrayLike = 0.0, **kwargs: Any
) -> Tensor:
    """Add a von Mises variable in the units of ``period``; by default it is uniform.

    Its density repeats along the line, so that a sampler meets no boundary at the branch cut.
    """

    def draw_angles(period: Tensor, mu: Tensor, kappa: Tensor, size: Tensor) -> Tensor:
        return mu + pm.VonMises.dist(0.0, kappa, size=size) * period / TWO_PI

    def compute_log_density(value: Tensor, period: Tensor, mu: Tensor, kappa: Tensor) -> Tensor:
        cosine = pt.cos((value - mu) * TWO_PI / period)
        return kappa * (cosine - 1) - pt.log(period) - compute_log_i0e(pt, kappa)

    def get_support_point(
        variable: Tensor, _size: Tensor, _period: Tensor, mu: Tensor, _kappa: Tensor
    ) -> Tensor:
        return pt.full_like(variable, mu)

    parameters = [np.asarray(value, float) for value in (period, mu, kappa)]
    return pm.CustomDist(
        name,
        *parameters,
        dist=draw_angles,
        logp=compute_log_density,
        support_point=get_support_point,
        class_name="OnCircle",
        **kwargs,
    )


def is_circular_uniform(prior: bmb.Prior) -> bool:
    """Tell whether a prior is uniform on the circle."""
    return prior.dist is add_circular_variable and "kappa" not in prior.args


@dataclass(frozen=True)
class LogNormalMixture:
    """A mixture of two log-normals for kappa, as a variable on the scale of ``link``."""

    link: str  # "identity", "log" or "softplus"

    def __call__(
        self, name: str, mu: float, sigma: float, tail_mu: float, tail_weight: float, **kwargs: Any
    ) -> Tensor:
        """Add the variable to the current model.

        Log kappa is Normal(``tail_mu``, ``sigma``) with probability ``tail_weight``, and otherwise
        Normal(``mu``, ``sigma``).
        """
        if self.link == "identity":
            kwargs["default_transform"] = pm.distributions.transforms.log
        return pm.CustomDist(
            name,
            mu,
            sigma,
            tail_mu,
            tail_weight,
            dist=self._draw_values,
            logp=self._compute_log_density,
            support_point=lambda rv, _size, mu, *_: pt.full_like(rv, self._apply_link(mu)),
            class_name="LogNormalMixture",
            **kwargs,
        )

    def _apply_link(self, log_kappa: Tensor) -> Tensor:
        if self.link == "log":
            return log_kappa
        kappa = pt.exp(log_kappa)
        if self.link == "identity":
            return kappa
        return kappa + pt.log(-pt.expm1(-kappa))  # the inverse of softplus

    def _draw_values(
        self, mu: Tensor, sigma: Tensor, tail_mu: Tensor, tail_weight: Tensor, size: Tensor
    ) -> Tensor:
        is_tail = pm.Bernoulli.dist(tail_weight, size=size)
        return self._apply_link(pm.Normal.dist(pt.switch(is_tail, tail_mu, mu), sigma, size=size))

    def _compute_log_density(
        self, value: Tensor, mu: Tensor, sigma: Tensor, tail_mu: Tensor, tail_weight: Tensor
    ) -> Tensor:
        if self.link == "log":
            log_kappa = value
            log_jacobian = 0.0
        elif self.link == "identity":
            log_kappa = pt.log(value)
            log_jacobian = -log_kappa
        else:
            kappa = pt.softplus(pt.maximum(value, _SOFTPLUS_CUTOFF))
            log_kappa = pt.switch(value < _SOFTPLUS_CUTOFF, value, pt.log(kappa))
            log_jacobian = -log_kappa - pt.softplus(-value)
        body = pt.log1p(-tail_weight) + pm.logp(pm.Normal.dist(mu, sigma), log_kappa)
        tail = pt.log(tail_weight) + pm.logp(pm.Normal.dist(tail_mu, sigma), log_kappa)
        return body + pt.softplus(tail - body) + log_jacobian


@dataclass(frozen=True)
class LinkNormal:
    """A bounded variable that is normal, with mean 0, on the scale of ``link``."""

    link: Link
    lower: float
    upper: float

    def __call__(self, name: str, sigma: float, **kwargs: Any) -> Tensor:
        """Add the variable to the current model."""
        bounds = [bound if np.isfinite(bound) else None for bound in (self.lower, self.upper)]
        return pm.CustomDist(
            name,
            sigma,
            dist=lambda sigma, size: self.link.inverse_graph(pm.Normal.dist(0, sigma, size=size)),
            support_point=lambda rv, *_: pt.full_like(rv, self.link.inverse(0.0)),
            default_transform=pm.distributions.transforms.Interval(*bounds),
            class_name="LinkNormal",
            **kwargs,
        )


@dataclass(frozen=True)
class SharedWeightPrior:
    """One weight parameter's prior, as a function of a variable common to all the weights.

    Bambi builds each parameter's priors separately, so the first to be built creates the variable
    and the others look it up. Bambi drops it from the draws, as its name ends in ``_offset``.
    """

    source: str  # the name of the common variable
    position: int  # this parameter's index among the weight parameters
    component_count: int  # the weight parameters and the reference

    def _get_source_variable(
        self,
        distribution: Callable[..., Tensor],
        dims: Dims,
        last_axis_size: int | None,
        **arguments: ArrayOrTensor,
    ) -> Tensor:
        """Return the common variable, after adding it to the current model if it is missing.

        Its shape is that of ``dims``, followed by ``last_axis_size`` unless that is None.
        """
        model = pm.modelcontext(None)
        if self.source not in model.named_vars:
            shape = [len(model.coords[dim]) for dim in dims or ()]
            if last_axis_size is not None:
                shape.append(last_axis_size)
            distribution(self.source, shape=shape, **arguments)
        return model[self.source]


class LinearWeightPrior(SharedWeightPrior):
    """Log-odds that are a linear combination of independent variables."""

    @property
    def mixing(self) -> FloatArray:
        """The coefficients of the independent variables in these log-odds."""
        raise NotImplementedError


class SumToZero(LinearWeightPrior):
    """Differences from the reference of exchangeable normal effects; each has sd ``sigma``."""

    @property
    def mixing(self) -> FloatArray:
        """A row of the Cholesky factor; differences from a common reference have correlation ½."""
        correlation = (np.eye(self.component_count - 1) + 1) / 2
        return np.linalg.cholesky(correlation)[self.position]

    def __call__(self, name: str, sigma: ArrayOrTensor, dims: Dims = None) -> Tensor:
        """Add the log-odds to the current model."""
        standardized = self._get_source_variable(pm.Normal, dims, self.component_count - 1)
        return pm.Deterministic(name, sigma * (standardized * self.mixing).sum(axis=-1), dims=dims)


@dataclass(frozen=True)
class DirichletLogOdds(LinearWeightPrior):
    """The log-odds of Dirichlet weights, as differences of log-gamma variables."""

    reference: int  # the index of the component whose log-odds are 0

    @property
    def mixing(self) -> FloatArray:
        """The coefficients that subtract the reference's variable from this component's."""
        identity = np.eye(self.component_count)
        non_reference_rows = np.delete(identity, self.reference, axis=0)
        return non_reference_rows[self.position] - identity[self.reference]

    def __call__(self, name: str, a: FloatArray, dims: Dims = None) -> Tensor:
        """Add the log-odds to the current model. ``a`` is the (component) of concentrations."""
        gamma = self._get_source_variable(pm.Gamma, dims, self.component_count, alpha=a, beta=1)
        return pm.Deterministic(name, (pt.log(gamma) * self.mixing).sum(axis=-1), dims=dims)


class SharedSd(SharedWeightPrior):
    """The half-t standard deviation of a group term, which is common to all the weights."""

    def __call__(self, name: str, dims: Dims = None, **arguments: ArrayOrTensor) -> Tensor:
        """Add the common standard deviation to the current model, under this weight's ``name``."""
        sd = self._get_source_variable(pm.HalfStudentT, dims, None, **arguments)
        return pm.Deterministic(name, sd, dims=dims)


@dataclass(frozen=True, eq=False)
class KappaScaled:
    """A prior on a softplus kappa's effects, whose ``sigma`` is multiplied by 1 + growth × kappa.

    Softplus is linear above about 3, so a change of 5 is large at kappa 4 and small at kappa 400.
    """

    distribution: Callable[..., Tensor]
    growth: float
    # The intercept or cell means. It is a term and not a name, as it may get an alias later.
    intercept_term: _bambi.BambiTerm
    # (column, column of intercept_term): gives the predictor of the kappa that scales each column
    intercept_weights: FloatArray

    def __deepcopy__(self, _memo: dict[int, object]) -> Self:
        """Return ``self``, so that ``intercept_term`` remains the model's term."""
        return self

    def __call__(self, name: str, sigma: ArrayOrTensor, dims: Dims = None, **kwargs: Any) -> Tensor:
        """Add the variable to the current model."""
        model = pm.modelcontext(None)
        intercepts = pt.atleast_1d(model[_bambi.get_term_name(self.intercept_term)])
        kappa = pt.softplus((self.intercept_weights * intercepts).sum(axis=1))
        if not dims:
            kappa = kappa[0]
        scale = 1 + self.growth * kappa
        return self.distribution(name, sigma=sigma * scale, dims=dims, **kwargs)
