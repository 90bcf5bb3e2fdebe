"""Factorize, look up and subsample rows."""

import re
from collections.abc import Collection, Iterable

import numpy as np
import pandas as pd

from bambi_circmix._utils.typing import FloatArray, IntArray

_TRAILING_ZERO_DECIMAL = re.compile(r"\.0(?=:|$)")


def factorize_columns(columns: Iterable[np.ndarray | pd.Series], row_count: int) -> IntArray:
    """Return the (row) of indices of the distinct combinations of values in ``columns``."""
    combination_index = np.zeros(row_count, dtype=np.int64)
    for column in columns:
        codes, distinct = pd.factorize(column, use_na_sentinel=False)
        combination_index = pd.factorize(combination_index * len(distinct) + codes)[0]
    return combination_index


def find_group_indices(names: Iterable[object], known_names: Collection[object]) -> IntArray:
    """Return the index of each of ``names`` in ``known_names``, or −1 if it is absent.

    Group 7 matches group 7.0, as the dtype of a column may differ between tables.
    """
    indices = {_remove_zero_decimals(str(name)): i for i, name in enumerate(known_names)}
    indices |= {str(name): i for i, name in enumerate(known_names)}  # exact matches take priority
    return np.array(
        [
            indices.get(name, indices.get(_remove_zero_decimals(name), -1))
            for name in map(str, names)
        ]
    )


def _remove_zero_decimals(name: str) -> str:
    return _TRAILING_ZERO_DECIMAL.sub("", name)


def select_stratified_indices(total_count: int, max_count: int) -> IntArray:
    """Return up to ``max_count`` sorted indices below ``total_count``, the same in every call."""
    if total_count <= max_count:
        return np.arange(total_count)
    # One random index per stratum: any fixed step, even an irrational one, aliases some cycle.
    edges = np.arange(max_count + 1) * total_count // max_count
    return np.random.default_rng(0).integers(edges[:-1], edges[1:])


def subsample_draws(coefficient_draws: FloatArray, max_count: int) -> FloatArray:
    """Return up to ``max_count`` draws of the (coefficient, draw) array.

    The result is in C order, as each sparse product would copy an array in any other.
    """
    draw_indices = select_stratified_indices(coefficient_draws.shape[1], max_count)
    return coefficient_draws.take(draw_indices, axis=1)
