"""Read from the call stack what Bambi passes to no hook of a family."""

import inspect
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import bambi as bmb
import pandas as pd

_INTERPRET_MODULE = "bambi.interpret.effects"


class InterpretRequest(NamedTuple):
    """The arguments of a ``bmb.interpret`` call."""

    target: str
    operation: str | Callable[..., Any] | None  # ``comparison=`` or ``slope=``, if either
    average_by: str | list[str] | None
    focal_values: pd.Series | None  # the predictor values that a comparison or slope contrasts


def get_interpret_request() -> InterpretRequest | None:
    """Return the ``bmb.interpret`` call in progress, if any."""
    arguments = _get_caller_locals(_INTERPRET_MODULE, "predictions", "comparisons", "slopes")
    if not arguments:
        return None
    prediction_locals = _get_caller_locals(_INTERPRET_MODULE, "_build_predictions")
    return InterpretRequest(
        target=arguments["target"],
        operation=arguments.get("comparison", arguments.get("slope")),
        average_by=arguments["average_by"],
        focal_values=prediction_locals.get("focal_variable"),
    )


def get_model_being_built() -> bmb.Model:
    """Return the model whose response Bambi is building."""
    return _get_caller_locals("bambi.backend.pymc", "build")["spec"]


def get_model_under_construction() -> bmb.Model | None:
    """Return the model whose ``bmb.Model.__init__`` is running, if any."""
    return _get_caller_locals("bambi.models", "__init__").get("self")


def _get_caller_locals(module: str, *functions: str) -> dict[str, Any]:
    """Return the locals of the innermost running call of ``functions`` in ``module``, if any."""
    frame = inspect.currentframe()
    while frame:
        if frame.f_globals.get("__name__") == module and frame.f_code.co_name in functions:
            return dict(frame.f_locals)
        frame = frame.f_back
    return {}


def get_caller_scope(depth: int) -> dict[str, Any]:
    """Return the names that are visible ``depth`` calls above the caller of this function."""
    frame = sys._getframe(depth + 1)  # inspect.stack would read every frame's source
    return {**frame.f_globals, **frame.f_locals}
