"""Select observations from rows that may have counts."""

import numpy as np

from bambi_circmix._utils.indices import select_stratified_indices
from bambi_circmix._utils.typing import IntArray
from bambi_circmix.design.observations import Observations


def select_observations(
    observations: Observations, row_indices: IntArray, max_count: int
) -> tuple[IntArray, int]:
    """Return the rows of up to ``max_count`` observations in ``row_indices``, and their total."""
    counts = np.ones(len(row_indices))
    if observations.counts is not None:
        counts = observations.counts[row_indices]
    total_count = int(counts.sum())
    selected = select_stratified_indices(total_count, max_count)
    return row_indices[np.searchsorted(counts.cumsum(), selected, "right")], total_count
