"""Link functions, each in its NumPy and PyTensor form, and those of kappa in compiled form."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytensor.tensor as pt
from scipy.special import expit, log_expit, logit

from bambi_circmix._utils import jit, simd
from bambi_circmix._utils.simd import Lanes
from bambi_circmix._utils.simd_math import clip_with_derivative, exp, softplus
from bambi_circmix._utils.typing import ArrayOrTensor, Tensor

type ArrayFunction = Callable[[ArrayOrTensor], ArrayOrTensor]

# On a repeated value the likelihood grows without bound, and would leave the range of floats.
MAX_KAPPA = 1e8
_MAX_PREDICTOR = 700.0


class Link(NamedTuple):
    """A link function, and the typical magnitudes of a predictor on its scale."""

    name: str
    link: ArrayFunction
    inverse: ArrayFunction
    log_derivative: ArrayFunction  # of the inverse
    inverse_graph: Callable[[Tensor], Tensor]
    effect_scale: float  # of a coefficient's default prior; in periods for a mean
    group_sd_scale: float  # of a group sd's default prior; in periods for a mean
    nominal_information: float  # Fisher information of one row, which scales a first optimization

    def apply_finite(self, value: ArrayOrTensor) -> ArrayOrTensor:
        """Apply the link, with a bound such as a kappa of 0 mapped to a finite extreme."""
        with np.errstate(divide="ignore"):
            predictor = self.link(value)
        return np.nan_to_num(predictor, nan=np.nan, neginf=-_MAX_PREDICTOR, posinf=_MAX_PREDICTOR)


IDENTITY = Link(
    name="identity",
    link=np.asarray,
    inverse=np.asarray,
    log_derivative=np.zeros_like,
    inverse_graph=pt.as_tensor_variable,
    effect_scale=1.5,
    group_sd_scale=1.25,
    nominal_information=0.15,
)
CIRCULAR = IDENTITY._replace(
    name="circular", effect_scale=0.25, group_sd_scale=0.08, nominal_information=2.0
)
LOGIT = IDENTITY._replace(
    name="logit",
    link=logit,
    inverse=expit,
    log_derivative=lambda x: log_expit(x) + log_expit(-x),
    inverse_graph=pt.sigmoid,
)
LOG = Link(
    name="log",
    link=np.log,
    inverse=np.exp,
    log_derivative=np.asarray,
    inverse_graph=pt.exp,
    effect_scale=1.5,
    group_sd_scale=0.5,
    nominal_information=0.3,
)
SOFTPLUS = Link(
    name="softplus",
    link=lambda kappa: kappa + np.log(-np.expm1(-kappa)),
    inverse=lambda x: np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))),
    log_derivative=log_expit,
    inverse_graph=pt.softplus,
    effect_scale=2.5,
    group_sd_scale=1.0,
    nominal_information=0.02,
)

_IDENTITY_CODE, _LOG_CODE, _SOFTPLUS_CODE = range(3)
KAPPA_LINK_CODES = {"identity": _IDENTITY_CODE, "log": _LOG_CODE, "softplus": _SOFTPLUS_CODE}


@jit.compile_inlined
def invert_kappa_link(predictor: Lanes, link_code: int) -> tuple[Lanes, Lanes]:
    """Return kappa and its derivative; ``link_code`` is one of `KAPPA_LINK_CODES`."""
    if link_code == _IDENTITY_CODE:
        return predictor, simd.broadcast_scalar(1.0)
    if link_code == _LOG_CODE:
        kappa = exp(predictor)
        return clip_with_derivative(kappa, kappa, MAX_KAPPA)
    kappa, derivative = softplus(predictor)
    return clip_with_derivative(kappa, derivative, MAX_KAPPA)
