"""What Ctrl-C means to `predict`: files can be read again, but a camera's hours cannot."""

import contextlib
import shutil
import signal
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from ssd_jax.core.errors import UserError
from ssd_jax.inference.frame import Frame

_SIGNALS = [each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGHUP")]
_RESERVE = 64 * 2**20  # bytes, with which a recording can still be completed


@contextlib.contextmanager
def on_stop(handler: Callable[[int, Any], Any]) -> Iterator[None]:
    """Handles Ctrl-C, `kill` and a closed terminal alike, but not what `nohup` has set aside."""
    heeded = [each for each in _SIGNALS if signal.getsignal(each) is not signal.SIG_IGN]
    before = {each: signal.signal(each, handler) for each in heeded}
    try:
        yield
    finally:
        for each, earlier in before.items():
            signal.signal(each, earlier)


class Recording:
    """Ends a camera's frames on request, or before the disk is full, so that they are kept."""

    def __init__(self, out: Path, on_error: Callable[[UserError], None]) -> None:
        self._out, self._on_error, self._stopped = out, on_error, False

    def stop(self, *_: Any) -> None:
        self._stopped = True

    def take(self, frames: Iterable[Frame]) -> Iterator[Frame]:
        for frame in frames:
            if shutil.disk_usage(self._out).free < _RESERVE:
                self._on_error(UserError(f"The recording ends, as {self._out} is nearly full."))
                return
            yield frame
            if self._stopped:
                return
