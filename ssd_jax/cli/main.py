"""The `ssd-jax` command."""

import argparse
import importlib
import logging
import sys
from collections.abc import Sequence

import tyro
from tqdm.contrib.logging import logging_redirect_tqdm

from ssd_jax.errors import UserError

# Each is a dataclass of its arguments, imported only when it is the one to run.
COMMANDS = {
    "train": "train.Train",
    "evaluate": "evaluate.Evaluate",
    "predict": "predict.Predict",
    "check": "check.Check",
    "export": "export.Export",
    "explain": "explain.Explain",
    "import": "import_.Import",
}


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs a command and exits. A user's mistake gets one message and no traceback."""
    parser = argparse.ArgumentParser("ssd-jax", description="The SSD object detector in JAX.")
    parser.add_argument("command", choices=COMMANDS)
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="see ssd-jax COMMAND --help")
    chosen = parser.parse_args(arguments)
    log = logging.getLogger("ssd_jax")
    log.setLevel(logging.INFO)
    log.handlers, log.propagate = [logging.StreamHandler()], False
    try:
        with logging_redirect_tqdm([log]):
            sys.exit(_run(chosen.command, chosen.arguments))
    except (UserError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


def _run(name: str, arguments: list[str]) -> int:
    module, _, class_name = COMMANDS[name].partition(".")
    command = getattr(importlib.import_module(f"ssd_jax.cli.{module}"), class_name)
    if hasattr(command, "parse"):
        return command.parse(arguments).run()
    return tyro.cli(command, args=arguments, prog=f"ssd-jax {name}").run()
