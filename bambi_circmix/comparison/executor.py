"""Run many fits, serially or on an executor, so that one failure does not lose the others."""

import sys
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Executor, as_completed
from threading import Lock
from typing import Any

import cloudpickle
from threadpoolctl import threadpool_limits

type Task[Result] = Callable[[], Result]

_JAX_IMPORT_LOCK = Lock()


def run_tasks[Key, Result](
    tasks: Mapping[Key, Task[Result]], executor: Executor | None, progressbar: bool
) -> dict[Key, Result | Exception]:
    """Return each task's result, or the exception that it raised. If all fail, raise the first.

    Without an ``executor``, the tasks run serially in this thread. With ``progressbar``, the number
    of finished tasks is printed.
    """
    if executor is not None and not isinstance(executor, Executor):
        raise TypeError(
            f"executor= must be a concurrent.futures executor, not {type(executor).__name__}. "
            "For a Dask client, pass client.get_executor()."
        )
    results: dict[Key, Result | Exception] = {}

    def report_progress() -> None:
        if progressbar:
            end = "\n" if len(results) == len(tasks) else ""
            print(f"\rFinished {len(results)} of {len(tasks)} fits", end=end, flush=True)

    report_progress()
    # Each fit sets this limit and restores it, which threads would do out of order.
    with threadpool_limits(1, "blas"):
        for key, get_result in _iterate_result_getters(tasks, executor):
            try:
                results[key] = get_result()
            except Exception as error:
                results[key] = error
            report_progress()
    ordered_results = {key: results[key] for key in tasks}
    errors = [result for result in ordered_results.values() if isinstance(result, Exception)]
    if len(errors) == len(tasks):
        raise errors[0]
    return ordered_results


def _iterate_result_getters[Key, Result](
    tasks: Mapping[Key, Task[Result]], executor: Executor | None
) -> Iterator[tuple[Key, Task[Result]]]:
    """Yield each task's key and a function that returns its result, in order of completion."""
    if executor is None:
        yield from tasks.items()
        return
    # A process pool's standard pickle cannot send the functions that formulas and priors may hold.
    keys_by_future = {
        executor.submit(_run_pickled_task, cloudpickle.dumps(task)): key
        for key, task in tasks.items()
    }
    try:
        for future in as_completed(keys_by_future):
            yield keys_by_future[future], future.result
    finally:
        for future in keys_by_future:
            future.cancel()


def _run_pickled_task(pickled_task: bytes) -> Any:
    # ArviZ imports JAX lazily and SciPy may trigger that import, which is not thread-safe.
    with _JAX_IMPORT_LOCK:
        getattr(sys.modules.get("jax"), "Array", None)
    return cloudpickle.loads(pickled_task)()
