"""The `ssd-jax` command."""

import _thread
import argparse
import atexit
import contextlib
import gc
import importlib
import io
import keyword
import logging
import os
import re
import signal
import sys
import time
import traceback
import types
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NoReturn

from ssd_jax import __version__
from ssd_jax.cli.signals import handling

INTERRUPTED = 130  # not 0, so that a script or a scheduler does not take the command for finished

COMMANDS = "train evaluate predict sweep compare check export explain import".split()  # noqa: SIM905
_JOIN_DATA = ("train", "check", "evaluate")


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs a command and exits. A user's mistake gets one message and no traceback."""
    for stream in sys.stdout, sys.stderr:  # on Windows, a pipe's encoding lacks most scripts
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    parser = argparse.ArgumentParser("ssd-jax", description="The SSD object detector in JAX.")
    parser.add_argument("--version", action="version", version=f"ssd-jax {__version__}")
    parser.add_argument("command", choices=COMMANDS)
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="see ssd-jax COMMAND --help")
    chosen = parser.parse_args(arguments)
    # A shell leaves the ~ of --out=~/x alone.
    given = [re.sub(r"(?<==)~(?=/|$)", lambda _: str(Path.home()), a) for a in chosen.arguments]
    # Importing and tracing make millions of objects, and collecting among them takes seconds.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    log = logging.getLogger("ssd_jax")
    log.setLevel(logging.INFO)
    log.handlers, log.propagate = [logging.StreamHandler()], False
    # Orbax logs a traceback for each failure that it also raises, and that we then explain.
    logging.getLogger("absl").setLevel(logging.CRITICAL)
    try:
        sys.exit(_run(chosen.command, given, log))
    except KeyboardInterrupt as interruption:
        log.info("%s", interruption)  # a run says where it has saved
        if arguments is None and not interruption.args:
            # XLA may still be compiling in a thread, which can abort an orderly exit.
            sys.stdout.flush()
            os._exit(INTERRUPTED)
        sys.exit(INTERRUPTED)


def command_class(name: str) -> Any:
    """Imports and returns the dataclass of a command's arguments, such as `train.Train`."""
    module = f"{name}_" if keyword.iskeyword(name) else name
    return getattr(importlib.import_module(f"ssd_jax.cli.{module}"), name.capitalize())


def _run(name: str, arguments: list[str], log: logging.Logger) -> int:
    # The slow imports abort if they are interrupted, and nothing needs cleaning up yet.
    with handling(signal.SIGINT, by=lambda *_: os._exit(INTERRUPTED)):
        import tyro
        from tqdm.contrib.logging import logging_redirect_tqdm

        from ssd_jax.core.errors import UserError

        command = command_class(name)
    try:
        # Of a repeated argument, the parser would silently keep only the last.
        if name not in _JOIN_DATA and [a.partition("=")[0] for a in arguments].count("--data") > 1:
            raise UserError(f"{name} cannot take several --data. Only {', '.join(_JOIN_DATA)} can.")
        with _dependable_ctrl_c(), logging_redirect_tqdm([log]):
            if hasattr(command, "parse"):
                return command.parse(arguments).run()
            return tyro.cli(command, args=arguments, prog=f"ssd-jax {name}").run()
    except (UserError, OSError) as error:
        _fail(f"error: {error}")
    except Exception:
        _fail(traceback.format_exc())


@contextlib.contextmanager
def _dependable_ctrl_c() -> Iterator[None]:
    """Postpones a `KeyboardInterrupt` for as long as it would go astray.

    A compiled module aborts if one is raised while it is imported, and Python drops one that is
    raised in a callback of the garbage collector, which JAX has.
    """

    def interrupt_soon() -> None:
        time.sleep(0.01)
        _thread.interrupt_main()

    def postpone() -> None:
        _thread.start_new_thread(interrupt_soon, ())  # `threading` takes locks, and could deadlock

    def on_signal(_: int, frame: types.FrameType | None) -> None:
        callers = (caller.f_code.co_name for caller, _ in traceback.walk_stack(frame))
        if "_find_and_load" not in callers:  # which is Python's import
            raise KeyboardInterrupt
        postpone()

    def on_dropped(error: Any) -> None:
        if error.exc_type is KeyboardInterrupt:
            postpone()
        else:
            hook(error)

    hook, sys.unraisablehook = sys.unraisablehook, on_dropped
    try:
        with handling(signal.SIGINT, by=on_signal):
            yield
    finally:
        sys.unraisablehook = hook


def _fail(message: str) -> NoReturn:
    import jax

    if jax.distributed.is_initialized():
        # An orderly exit waits for the other hosts, which may be waiting for this one.
        print(message, file=sys.stderr, flush=True)
        os._exit(1)
    sys.exit(message)
