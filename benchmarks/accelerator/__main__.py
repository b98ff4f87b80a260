"""The command."""

import dataclasses
import functools
import json
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Literal

import jax
import tyro

from benchmarks.accelerator.inputs import write_dataset
from benchmarks.accelerator.job import Job
from benchmarks.accelerator.parts import PARTS, Setting
from benchmarks.speed.processes import run_apart
from benchmarks.speed.table import describe_host
from benchmarks.speed.timing import Budget
from ssd_jax import UserError

NAMES = tuple(PARTS)


@dataclasses.dataclass(frozen=True)
class Options:
    """Runs the checks that need an accelerator, and saves each result as it comes."""

    out: Path = Path("runs/accelerator")
    """Gets a folder for each part, with its result.json and logs."""
    parts: tuple[Literal[NAMES], ...] = tuple(name for name in NAMES if name != "score")
    """What to run, in this order. By default, all but `score`."""
    seconds: float = 510
    """Each part's time limit."""
    data: Path | None = None
    """A data set of photographs. By default, generated JPEGs."""
    weights: str | None = None
    """A local file of MobileNetV3's weights. With it and --data, the precisions are compared on
    `finetune`, and without on `shapes`."""
    pieces: Path | None = None
    """For `score`: the folder with the pieces that have arrived. It also gets the run, so it must
    last from one call to the next."""
    minutes: float = 18
    """For `score`: the time for training and scoring, over all calls."""
    peer_python: Path = Path(sys.executable)
    """The Python that has PyTorch for the GPU, if that has an environment of its own."""
    small: bool = False
    """A tiny model and a few steps, which a CPU can run. It tests this command. `score`
    still trains the config that was packed."""


def main(options: Options) -> bool:
    """Tells whether every part passed or paused."""
    if options.weights and not options.data:
        raise UserError("--weights needs --data: generated JPEGs have nothing to learn.")
    if ("score" in options.parts) != bool(options.pieces):
        raise UserError("--parts score and --pieces=DIR go together.")
    machine = describe_host() | run_apart("benchmarks.speed.ours", "describe", Budget(0, 1))
    if machine["device"] == "cpu" and not options.small:
        raise UserError("JAX finds no accelerator. To try the command on a CPU, pass --small.")
    options.out.mkdir(parents=True, exist_ok=True)
    (options.out / "machine.json").write_text(json.dumps(machine, indent=2) + "\n")
    print(json.dumps(machine), flush=True)

    with tempfile.TemporaryDirectory() as folder:
        data = options.data or Path(folder, "generated")
        if not options.data and options.parts != ("score",):
            write_dataset(data, 4 if options.small else 128)
        setting = Setting(
            data,
            options.weights,
            options.peer_python,
            machine["gpu"],
            options.small,
            options.pieces,
            options.minutes,
        )
        passed = []
        for name in options.parts:
            with tempfile.TemporaryDirectory() as scratch:
                job = Job(options.out / name, Path(scratch), options.seconds)
                passed.append(job.attempt(functools.partial(PARTS[name], setting)))
            print(f"{name}: {json.dumps(job.result)}", flush=True)
    return all(passed)


if __name__ == "__main__":
    jax.config.update("jax_platforms", "cpu")  # this process must leave the accelerator alone
    # A scheduler's signal then ends the part's processes too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        sys.exit(0 if main(tyro.cli(Options)) else 1)
    except (UserError, OSError) as error:
        sys.exit(str(error))
    except subprocess.CalledProcessError:
        sys.exit("JAX did not start. Its message is above.")
