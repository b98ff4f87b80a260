"""Handles Ctrl-C and other signals for a while. It imports nothing that is slow to load."""

import contextlib
import signal
from collections.abc import Callable, Iterator
from typing import Any


@contextlib.contextmanager
def handling(*signals: signal.Signals, by: Callable[[int, Any], Any]) -> Iterator[None]:
    """Handles these signals with a function during the block, unless the process ignores them.

    A background job ignores Ctrl-C, and `nohup` makes a process ignore the closing of its terminal.
    """
    with contextlib.ExitStack() as stack:
        for each in signals:
            if signal.getsignal(each) is not signal.SIG_IGN:
                stack.callback(signal.signal, each, signal.signal(each, by))
        yield
