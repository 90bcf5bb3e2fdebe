"""Pickle a model, whose formulas hold the namespaces of the frames that built it."""

import copyreg
import io
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import bambi as bmb
import cloudpickle
from formulae.environment import Environment


def reduce_model(model: bmb.Model) -> tuple[Callable[[bytes], bmb.Model], tuple[bytes]]:
    """Return the result of ``__reduce__``, with the functions that formulas and priors call."""
    buffer = io.BytesIO()
    _ModelPickler(buffer, model).dump(model)
    return cloudpickle.loads, (buffer.getvalue(),)


class _ModelPickler(cloudpickle.Pickler):
    """A pickler that keeps only the names that the formulas use, and omits the PyMC graph."""

    def __init__(self, file: io.BytesIO, model: bmb.Model) -> None:
        super().__init__(file)
        self._model = model
        text = " ".join(model.formula.get_all_formulas())
        self._names = {*re.findall(r"[\w.]+", text), *re.findall(r"\w+", text)}

    def reducer_override(self, obj: object) -> Any:
        if obj is self._model:
            state = {name: value for name, value in vars(obj).items() if name != "_backend"}
            return copyreg.__newobj__, (type(obj),), state  # type: ignore[attr-defined]
        if isinstance(obj, Environment):
            return Environment, ([self._select_names(obj)],)
        return super().reducer_override(obj)

    def _select_names(self, environment: Environment) -> dict[str, Any]:
        namespace = {}
        for name in self._names:
            with suppress(KeyError):
                value = environment.namespace[name]
                if callable(value) or name not in self._model.data:
                    namespace[name] = value
        return namespace
