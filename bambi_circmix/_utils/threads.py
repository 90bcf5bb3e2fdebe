"""Map a function over blocks in a thread pool, with bounded memory."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from bambi_circmix._utils.resources import get_core_count

_MAX_THREAD_COUNT = 4  # as many as a default fit has chains; each thread holds a block


def map_with_prefetch[T, R](function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Yield ``function`` of each item, in order, while threads compute the next few.

    ``Executor.map`` would submit every item at once, and hold every result.
    """
    items = list(items)
    thread_count = min(_MAX_THREAD_COUNT, get_core_count(), len(items))
    if thread_count < 2:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(thread_count) as pool:
        pending = deque(pool.submit(function, item) for item in items[:thread_count])
        for item in items[thread_count:]:
            pending.append(pool.submit(function, item))
            yield pending.popleft().result()
        yield from (future.result() for future in pending)


def map_with_rngs[T, R](
    function: Callable[[T, np.random.Generator], R], items: Iterable[T], rng: np.random.Generator
) -> Iterator[R]:
    """Call `map_with_prefetch` with one generator per item, so scheduling changes no result."""
    pairs = [(item, np.random.default_rng(rng.integers(2**63))) for item in items]
    return map_with_prefetch(lambda pair: function(*pair), pairs)
