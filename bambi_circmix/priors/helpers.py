"""Priors specified by an interval and its probability."""

import bambi as bmb
import numpy as np
from scipy.special import ndtri

from bambi_circmix.links import LOGIT


def direction_prior(direction: float, within: float, *, prob: float = 0.95) -> bmb.Prior:
    """Build a normal prior for a mean from an interval around a direction.

    Parameters
    ----------
    direction, within : float
        The mean lies in ``direction ± within``, in the response's units, with probability
        ``prob``. The interval may cross the branch cut.
    prob : float
        The prior probability of the interval.

    Returns
    -------
    bambi.Prior
        For an intercept, cell means or a contrast.

    Examples
    --------
    >>> priors = {"mu1": {"Intercept": direction_prior(350, within=30)}}
    """
    if not (np.isfinite(direction) and 0 < within < np.inf):
        raise ValueError(f"Need a finite direction and within > 0, not {direction} and {within}.")
    return _build_normal_prior(direction - within, direction + within, prob)


def weight_prior(lower: float, upper: float, *, prob: float = 0.95) -> bmb.Prior:
    """Build a prior for the weight of one of two components from an interval.

    Parameters
    ----------
    lower, upper : float
        The weight lies between them with probability ``prob``.
    prob : float
        The prior probability of the interval.

    Returns
    -------
    bambi.Prior
        For the weight's intercept, on the logit scale.

    Examples
    --------
    >>> priors = {"weight": {"Intercept": weight_prior(0.6, 0.95)}}
    """
    if not 0 < lower < upper < 1:
        raise ValueError(f"Need 0 < lower < upper < 1, not {lower} and {upper}.")
    logit = LOGIT.link
    return _build_normal_prior(logit(lower), logit(upper), prob)


def _build_normal_prior(lower: float, upper: float, prob: float) -> bmb.Prior:
    """Return the normal whose central interval of probability ``prob`` is [lower, upper]."""
    if not 0 < prob < 1:
        raise ValueError(f"prob must lie between 0 and 1, not {prob}.")
    sigma = (upper - lower) / 2 / ndtri((1 + prob) / 2)
    return bmb.Prior("Normal", mu=float(lower + upper) / 2, sigma=float(sigma))
