"""Bound memory use: process arrays in blocks, and reject results that are too large."""

from collections.abc import Iterator
from typing import SupportsFloat

from bambi_circmix._utils.resources import get_memory_limit

_BLOCK_SIZE = 2**19  # floats held at once, per component
_BYTES_PER_FLOAT = 8


def iterate_blocks(item_count: int, item_size: int) -> Iterator[slice]:
    """Split ``item_count`` items of ``item_size`` floats each into slices of bounded memory."""
    step = max(1, _BLOCK_SIZE // item_size)
    return (slice(start, start + step) for start in range(0, item_count, step))


def validate_memory_size(float_count: SupportsFloat, description: str, advice: str) -> None:
    """Raise MemoryError if ``float_count`` floats exceed half of the process's memory limit.

    The message starts with ``description``, which names the result, and ends with ``advice``.
    """
    byte_count = _BYTES_PER_FLOAT * float(float_count)
    if byte_count > get_memory_limit() / 2:
        raise MemoryError(f"{description} would take {byte_count / 1e9:,.0f} GB. {advice}")
