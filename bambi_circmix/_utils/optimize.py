"""L-BFGS on a log density that may overflow far from its maximum."""

from collections.abc import Callable

import numpy as np
from scipy import optimize

from bambi_circmix._utils.typing import FloatArray

type LogDensity = Callable[[FloatArray], tuple[float, FloatArray]]  # the value and the gradient

_NONFINITE_LOSS = 1e12  # makes the line search backtrack


def maximize_log_density(
    log_density: LogDensity,
    initial_point: FloatArray,
    max_iterations: int,
    gradient_tolerance: float,
) -> tuple[float, FloatArray]:
    """Return the largest value of ``log_density`` that was evaluated, and its argument.

    After an overflow, SciPy's result may be NaN.
    """
    best_value = -np.inf
    best_point = initial_point

    def compute_loss(point: FloatArray) -> tuple[float, FloatArray]:
        nonlocal best_value, best_point
        value, gradient = log_density(point)
        if not (np.isfinite(value) and np.isfinite(gradient).all()):
            return _NONFINITE_LOSS, np.zeros_like(point)
        if value > best_value:
            best_value = value
            best_point = point.copy()
        return -value, -gradient

    options = {"maxiter": max_iterations, "gtol": gradient_tolerance, "ftol": 0}
    with np.errstate(over="ignore", invalid="ignore"):
        optimize.minimize(compute_loss, initial_point, jac=True, method="L-BFGS-B", options=options)
    return best_value, best_point
