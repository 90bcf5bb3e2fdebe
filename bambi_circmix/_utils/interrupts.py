"""Propagate KeyboardInterrupt through samplers that catch it."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType


class _Interrupt(BaseException):
    """Replaces KeyboardInterrupt, which nutpie and PyMC catch to return a partial trace."""


@contextmanager
def propagate_interrupts() -> Iterator[None]:
    """Raise KeyboardInterrupt on SIGINT, even from code that would catch it and continue."""
    previous_handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(previous_handler):
        yield
        return
    was_interrupted = False

    def handle_signal(signal_number: int, frame: FrameType | None) -> None:
        nonlocal was_interrupted
        try:
            previous_handler(signal_number, frame)
        except KeyboardInterrupt:
            was_interrupted = True
            raise _Interrupt from None

    signal.signal(signal.SIGINT, handle_signal)
    try:
        yield
    except BaseException:
        if not was_interrupted:  # C extensions may wrap the interrupt in another exception
            raise
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    if was_interrupted:
        raise KeyboardInterrupt
