"""Cubic splines of PyMC's scalar log priors, which compiled code can evaluate.

PyMC remains the only definition of every prior, and yet a new model needs no compilation.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.compile.mode import Mode
from scipy.interpolate import CubicHermiteSpline

from bambi_circmix._utils.typing import FloatArray, Tensor
from bambi_circmix.coefficients.base import UnsupportedPriorError
from bambi_circmix.coefficients.constraints import constrain_values
from bambi_circmix.coefficients.periodic import sum_aliases
from bambi_circmix.links import IDENTITY, Link

type LogDensityFunction = Callable[[FloatArray], FloatArray]  # elementwise

_ALIAS_COUNT = 60  # so that a prior that repeats every few periods is summed evenly
_PERIODIC_KNOT_COUNT = 33
_UNBOUNDED_KNOT_COUNT = 161
_MAX_KNOT_COUNT = 20_000
_MAX_REFINEMENT_COUNT = 60
_NORMAL_IQR = 1.35  # the interquartile range of a standard normal distribution


class Support(NamedTuple):
    """The arguments of `constrain_scalar`, which maps an unconstrained t to a coefficient."""

    lower: float
    upper: float
    sinh_scale: float


class LogPriorSpline(NamedTuple):
    """The log density of t, where the coefficient is ``constrain_scalar(t, support)``."""

    knots: FloatArray  # (knot)
    cubics: FloatArray  # (knot, 4), highest power first; the last continues as a straight line
    support: Support
    period: float  # 0 unless the prior is wrapped
    peak: float  # the mode of t
    precision: float  # that of a normal distribution with the same interquartile range


@lru_cache(maxsize=512)
def fit_log_prior_spline(
    distribution: Callable[..., Tensor],
    args: tuple[tuple[str, float], ...],
    link: Link = IDENTITY,
    period: float = 0.0,
    sinh_scale: float = 0.0,
) -> LogPriorSpline:
    """Return the spline of a coefficient's log prior.

    Parameters
    ----------
    distribution : callable
        PyMC's distribution of ``link.inverse(coefficient)``.
    args : tuple of (str, float)
        The keyword arguments of ``distribution``.
    link : Link
    period : float
        If not 0, an unbounded coefficient is wrapped to this period.
    sinh_scale : float
        If not 0, an unbounded coefficient without a period is sampled on a scale that becomes
        logarithmic beyond this value.
    """
    evaluate_logp, bounds = _compile_distribution(distribution, dict(args))
    with np.errstate(all="ignore"):
        linked_bounds = link.link(bounds)
        lower, upper = np.where(np.isnan(linked_bounds), bounds, linked_bounds)
    if np.isfinite([lower, upper]).any():
        period = sinh_scale = 0.0
    support = Support(float(lower), float(upper), sinh_scale)

    def compute_alias_log_densities(aliases: FloatArray) -> FloatArray:
        return evaluate_logp(aliases.ravel()).reshape(aliases.shape)

    def compute_log_density(t: FloatArray) -> FloatArray:
        if period:
            return sum_aliases(np, compute_alias_log_densities, t, period, _ALIAS_COUNT)
        value, jacobian = constrain_values(t, np.tile(support, (len(t), 1)))
        return evaluate_logp(link.inverse(value)) + link.log_derivative(value) + np.log(jacobian)

    with np.errstate(all="ignore"):
        if period:
            knots = np.linspace(0, period, _PERIODIC_KNOT_COUNT)
        else:
            knots = _build_unbounded_knots(compute_log_density)
        spline = _fit_adaptive_spline(compute_log_density, knots)
    knots = spline.x
    linear_tail = [0, 0, spline(knots[-1], 1), spline(knots)[-1]]
    mode = _find_mode(spline)
    return LogPriorSpline(
        knots=knots,
        cubics=np.vstack([spline.c.T, linear_tail]),
        support=support,
        period=period,
        peak=mode,
        precision=_estimate_precision(spline, mode, period),
    )


def _compile_distribution(
    distribution: Callable[..., Tensor], args: dict[str, float]
) -> tuple[LogDensityFunction, FloatArray]:
    """Return a distribution's log density as a function of arrays, and its two bounds."""
    with pm.Model(model=None) as model:
        variable = distribution("value", **args)
    if (
        model.free_RVs != [variable]
        or model.potentials
        or variable.ndim
        or model.discrete_value_vars
    ):
        raise UnsupportedPriorError("it is not one continuous scalar variable")
    transform = model.rvs_to_transforms[variable]
    if isinstance(transform, pm.distributions.transforms.CircularTransform):
        raise UnsupportedPriorError("it has PyMC's circular transform")

    x = pt.dvector()
    logp = pm.logp(variable, x)
    constrained = transform.backward(x, *variable.owner.inputs) if transform else x
    evaluate_logp = pytensor.function([x], logp + 0, mode=Mode("py", None))
    constrain_value = pytensor.function([x], constrained + 0, mode=Mode("py", None))
    with np.errstate(all="ignore"):
        bounds = np.sort(constrain_value(np.array([-np.inf, np.inf])))
    return evaluate_logp, np.where(np.isnan(bounds), [-np.inf, np.inf], bounds)


def _build_unbounded_knots(log_density: LogDensityFunction) -> FloatArray:
    """Return knots over ±2e8, as dense near 0 as a slope per nanosecond may need."""
    distances = np.geomspace(1e-24, 1, 25)
    values = log_density(np.r_[0, distances])
    # The smallest distance from 0 at which the log density has changed by 1.
    scale = np.r_[distances[np.abs(values[1:] - values[0]) > 1], 1][0]
    return scale * np.sinh(np.linspace(-1, 1, _UNBOUNDED_KNOT_COUNT) * (20 - np.log(scale)))


def _fit_adaptive_spline(log_density: LogDensityFunction, knots: FloatArray) -> CubicHermiteSpline:
    """Split intervals until the spline is within 1e-8 at the mode, and 1e-3 in the tails."""
    for _ in range(_MAX_REFINEMENT_COUNT):
        widths = np.diff(knots)
        step = 1e-3 * np.minimum(np.r_[widths[0], widths], np.r_[widths, widths[-1]])
        points = np.concatenate([knots, knots - step, knots + step])
        values, left_values, right_values = log_density(points).reshape(3, -1)
        is_valid = np.abs([values, left_values, right_values]).max(axis=0) < 1e100
        if is_valid.sum() < 2:
            raise UnsupportedPriorError("its log density is not finite")
        derivatives = (right_values - left_values) / (2 * step)
        spline = CubicHermiteSpline(knots[is_valid], values[is_valid], derivatives[is_valid])

        # Test off center, where a symmetric error does not cancel.
        test_points = knots[:-1] + 0.45 * widths
        expected = log_density(test_points)
        log_ratio = np.maximum(values[is_valid].max() - expected, 0)  # of the mode's density
        tolerance = 1e-8 * np.exp(np.minimum(log_ratio, 11.5))
        tolerance += 1e-2 * np.maximum(log_ratio - 30, 0)
        errors = np.abs(spline(test_points) - expected)
        needs_split = (errors > tolerance) & is_valid[:-1] & is_valid[1:]
        if not needs_split.any():
            return spline
        if len(knots) > _MAX_KNOT_COUNT:
            break
        knots = np.sort(np.r_[knots, test_points[needs_split]])
    raise UnsupportedPriorError("its log density is not smooth")


def _find_mode(spline: CubicHermiteSpline) -> float:
    stationary_points = spline.derivative().roots(extrapolate=False)
    candidates = np.r_[spline.x, stationary_points[np.isfinite(stationary_points)]]
    return float(candidates[spline(candidates).argmax()])


def _estimate_precision(spline: CubicHermiteSpline, mode: float, period: float) -> float:
    """Return the precision of a normal distribution with the same interquartile range."""
    distances = np.geomspace(1e-32, 1, 1400) * (period / 2 or 1e8)
    offsets = np.r_[-distances[::-1], distances]
    points = mode + offsets
    points = points % period if period else np.clip(points, spline.x[0], spline.x[-1])
    density = np.exp(np.minimum(spline(points) - spline(mode), 0))
    cumulative_mass = np.cumsum(density * np.gradient(offsets))
    lower, upper = np.interp([0.25, 0.75], cumulative_mass / cumulative_mass[-1], offsets)
    return float((_NORMAL_IQR / (upper - lower)) ** 2)
