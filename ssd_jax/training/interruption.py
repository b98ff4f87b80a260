"""Ctrl-C and SIGTERM, turned into a request to stop after the step at hand."""

import contextlib
import signal
import threading
from collections.abc import Iterator


class Interrupted(KeyboardInterrupt):
    """A run was asked to stop, and has saved its state. `except Exception` lets it through."""


@contextlib.contextmanager
def stop_requests() -> Iterator[threading.Event]:
    """An event that either signal sets. A second Ctrl-C stops at once."""
    requested = threading.Event()

    def request(number: int, _: object) -> None:
        if requested.is_set() and number == signal.SIGINT:
            raise KeyboardInterrupt
        requested.set()

    with contextlib.ExitStack() as handlers:
        if threading.current_thread() is threading.main_thread():  # no other may set handlers
            for number in (signal.SIGINT, signal.SIGTERM):
                handlers.callback(signal.signal, number, signal.signal(number, request))
        yield requested
