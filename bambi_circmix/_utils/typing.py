"""Type aliases."""

from collections.abc import Sequence
from types import ModuleType
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

type FloatArray = NDArray[np.float64]
type ComplexArray = NDArray[np.complex128]
type IntArray = NDArray[np.int64]
type BoolArray = NDArray[np.bool_]
type Selection = IntArray | slice
type DrawGroup = xr.Dataset | xr.DataTree | xr.DataArray  # what indexing a fit may return
type RandomSeed = int | Sequence[int] | np.random.Generator | None

# Formulas that serve both NumPy and PyTensor take the module as ``xp``.
type ArrayModule = ModuleType
type Tensor = Any  # a PyTensor variable, whose annotations mypy cannot follow
type ArrayOrTensor = Any  # a number, a NumPy array or a `Tensor`
