"""Sparse matrices for compiled code."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from bambi_circmix._utils import jit
from bambi_circmix._utils.typing import FloatArray


class CSRArrays(NamedTuple):
    """A matrix in compressed sparse rows. Unsigned indices spare numba a sign check."""

    indptr: NDArray[np.uint32]  # (row + 1): row i has the entries from indptr[i] to indptr[i + 1]
    columns: NDArray[np.uint32]  # (entry)
    values: FloatArray  # (entry)


def convert_to_csr_arrays(matrix: sparse.csr_array | sparse.bsr_array) -> CSRArrays:
    """Return the arrays of a SciPy ``matrix``."""
    return CSRArrays(
        indptr=matrix.indptr.astype(np.uint32),
        columns=matrix.indices.astype(np.uint32),
        values=matrix.data.astype(float, copy=False),
    )


@jit.compile_inlined
def compute_row_product(matrix: CSRArrays, row: int, vector: FloatArray) -> float:
    """Return the product of one ``row`` of ``matrix`` with ``vector``."""
    total = 0.0
    for entry in range(matrix.indptr[row], matrix.indptr[row + 1]):
        total += matrix.values[entry] * vector[matrix.columns[entry]]
    return total
