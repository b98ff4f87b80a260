"""Kills a run with SIGKILL at random moments, and checks that it ends as an unbroken run does.

    python benchmarks/stress.py --kills=20

Every other kill waits for a save to be under way. Further arguments go to `ssd-jax train`.
"""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import jax
import numpy as np

from ssd_jax.runs import checkpoints
from ssd_jax.runs.journal import read_journal

DEFAULT_RUN = ["--config=shapes", "--config.steps=400", "--config.checkpoint_every=5"]


def start(arguments: Sequence[str], run: Path) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-m", "ssd_jax", "train", *arguments, f"--workdir={run}"]
    with run.with_suffix(".log").open("a") as log:
        return subprocess.Popen([*command, "--config.log_every=1"], stdout=log, stderr=log)


def wait_for(condition: Callable[[], object], process: subprocess.Popen[bytes]) -> None:
    deadline = time.monotonic() + 300
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError("The run has hung.")
        if process.poll() is not None:
            raise RuntimeError(
                f"The run ended with {process.returncode} before it could be killed."
            )
        time.sleep(0.002)


def unfinished_saves(run: Path) -> set[tuple[str, int]]:
    found = set()
    for path in run.glob("checkpoints/*-tmp*"):
        try:
            found.add((path.name, path.stat().st_mtime_ns))
        except FileNotFoundError:  # it has just been completed
            continue
    return found


def kill_once(arguments: Sequence[str], run: Path, rng: random.Random, during_save: bool) -> bool:
    """Starts the run and kills it. Tells whether a save was cut short."""
    saved, leftovers = set(checkpoints.saved_steps(run)), unfinished_saves(run)
    process = start(arguments, run)
    try:
        if not during_save and rng.random() < 0.25:
            time.sleep(rng.uniform(0, 10))  # while it starts up or resumes
        else:  # after one whole save, so that the kills spread over the run
            wait_for(lambda: set(checkpoints.saved_steps(run)) - saved, process)
            if during_save:
                wait_for(lambda: unfinished_saves(run) - leftovers, process)
            time.sleep(rng.uniform(0, 0.02 if during_save else 0.5))
    finally:
        process.kill()
        process.wait()
    return bool(unfinished_saves(run) - leftovers)


def identical(run: Path, other: Path) -> bool:
    """Whether weights, optimizer state and logged losses agree bit for bit."""
    leaves = [jax.tree.leaves(checkpoints.restore(one)) for one in (run, other)]
    losses = [[entry.get("loss") for entry in read_journal(one)] for one in (run, other)]
    same = len(leaves[0]) == len(leaves[1]) > 0 and all(map(np.array_equal, *leaves))
    return same and losses[0] == losses[1]


def compare(arguments: Sequence[str], folder: Path, kills: int) -> None:
    """Raises RuntimeError unless the run that is killed ends as the unbroken one does."""
    broken, unbroken = folder / "broken", folder / "unbroken"
    rng, saved = random.Random(0), 0
    for kill in range(kills):
        cut = kill_once(arguments, broken, rng, during_save=kill % 2 == 0)
        saved = max(checkpoints.saved_steps(broken), default=0)
        print(f"kill {kill + 1}: saved up to step {saved}{', during a save' * cut}", flush=True)
    for run in (broken, unbroken):
        if code := start(arguments, run).wait():
            raise RuntimeError(f"The {run.name} run ended with {code}.")
    if saved == max(checkpoints.saved_steps(unbroken)):
        raise RuntimeError("The last kill came after the last step. Make the run longer.")
    if not identical(broken, unbroken):
        raise RuntimeError("The runs differ.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    options, arguments = parser.parse_known_args()
    jax.config.update("jax_platforms", "cpu")  # the runs need the accelerator's memory
    with tempfile.TemporaryDirectory() as folder:
        try:
            compare(arguments or DEFAULT_RUN, Path(folder), options.kills)
        except (RuntimeError, TimeoutError) as error:
            for log in Path(folder).glob("*.log"):
                print(f"The {log.stem} run's log ends:\n{log.read_text(errors='replace')[-3000:]}")
            sys.exit(str(error))
    print("Bit-identical to an unbroken run.")


if __name__ == "__main__":
    main()
