"""The `ssd-jax` command."""

import argparse
import atexit
import gc
import importlib
import importlib.metadata
import logging
import os
import re
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path

import jax
import tyro
from tqdm.contrib.logging import logging_redirect_tqdm

from ssd_jax.core.errors import UserError

# Each is a dataclass of its arguments, imported only when it is the one to run.
COMMANDS = {
    "train": "train.Train",
    "evaluate": "evaluate.Evaluate",
    "predict": "predict.Predict",
    "sweep": "sweep.Sweep",
    "compare": "compare.Compare",
    "check": "check.Check",
    "export": "export.Export",
    "explain": "explain.Explain",
    "import": "import_.Import",
}


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs a command and exits. A user's mistake gets one message and no traceback."""
    parser = argparse.ArgumentParser("ssd-jax", description="The SSD object detector in JAX.")
    version = f"ssd-jax {importlib.metadata.version('ssd-jax')}"
    parser.add_argument("--version", action="version", version=version)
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
        with logging_redirect_tqdm([log]):
            sys.exit(_run(chosen.command, given))
    except (UserError, OSError) as error:
        _fail(f"error: {error}")
    except Exception:
        _fail(traceback.format_exc())
    except KeyboardInterrupt as interruption:
        log.info("%s", interruption)  # a run says where it has saved
        sys.exit(130)  # not 0, so that a script or a scheduler does not take it for finished


def _fail(message: str) -> None:
    if jax.distributed.is_initialized():
        # An orderly exit waits for the other hosts, which may be waiting for this one.
        print(message, file=sys.stderr, flush=True)
        os._exit(1)
    sys.exit(message)


def _run(name: str, arguments: list[str]) -> int:
    module, _, class_name = COMMANDS[name].partition(".")
    command = getattr(importlib.import_module(f"ssd_jax.cli.{module}"), class_name)
    if hasattr(command, "parse"):
        return command.parse(arguments).run()
    return tyro.cli(command, args=arguments, prog=f"ssd-jax {name}").run()
