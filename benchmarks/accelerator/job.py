"""One part at work. It has processes of its own, so the accelerator is free again after it."""

import contextlib
import dataclasses
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from benchmarks.speed.processes import child_variables
from ssd_jax import UserError

Arguments = tuple[str | Path, ...]  # of `python`
SAVING = 30  # seconds that a run gets for its checkpoint, once it is asked to stop


class Failed(Exception):
    """A check did not pass, or could not be made."""


class Paused(Exception):
    """A part has saved its work, and the next call goes on with it."""


def train_command(run: Path, *arguments: str | Path) -> Arguments:
    """Returns the command `ssd-jax train` for a run in this folder."""
    return "-m", "ssd_jax", "train", *arguments, f"--workdir={run}"


@dataclasses.dataclass
class Job:
    """Its result is on disk after every change, so a machine that goes away loses nothing."""

    out: Path  # for what is kept: the result, logs and profiles
    scratch: Path  # for runs, whose checkpoints are large
    seconds: float
    result: dict[str, Any] = dataclasses.field(default_factory=dict)
    _began: float = dataclasses.field(default_factory=time.monotonic)

    def attempt(self, part: Callable[["Job"], None]) -> bool:
        """Runs a part, records how it ended, and tells whether it passed or paused."""
        self.out.mkdir(parents=True, exist_ok=True)
        self.record(status="unfinished")
        try:
            part(self)
        except Paused as pause:
            self.record(status=f"paused: {pause}")
        except subprocess.TimeoutExpired:
            self.record(status=f"failed: not done after {self.seconds:g} s")
        except Exception as error:  # whatever it is, the other parts must still run
            explained = isinstance(error, Failed | UserError)
            self.record(status=f"failed: {error if explained else repr(error)}")
        else:
            self.record(status="passed")
        self.record(seconds=round(time.monotonic() - self._began))
        return not self.result["status"].startswith("failed")

    def record(self, **figures: Any) -> None:
        """Adds to the saved result."""
        self.result |= figures
        (self.out / "result.json").write_text(json.dumps(self.result, indent=2) + "\n")

    def run(self, commands: Mapping[str, Arguments], *, shared: bool = False) -> None:
        """Runs Python commands side by side, each with a log of its name, in the time left.

        Args:
            commands: Their arguments, by name.
            shared: Whether several processes use the GPU. By default, JAX's first takes most of
                its memory.
        """
        variables = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"} if shared else {}
        logs = {name: self.out / f"{name}.log" for name in commands}
        with contextlib.ExitStack() as stack:
            started = {
                name: stack.enter_context(_process(arguments, variables, logs[name]))
                for name, arguments in commands.items()
            }
            for process in started.values():
                process.wait(self._seconds_left())
        for name, process in started.items():
            _require_success(process, logs[name])

    def run_until(self, name: str, arguments: Arguments, stop: Callable[[], bool]) -> None:
        """Runs a command, and sends it SIGTERM once `stop` holds or the time is nearly up."""
        log = self.out / f"{name}.log"
        with _process(arguments, {}, log) as process:
            while process.poll() is None:
                if stop() or self._seconds_left() < SAVING:
                    process.terminate()
                    with contextlib.suppress(subprocess.TimeoutExpired):
                        process.wait(SAVING)  # after that, its earlier checkpoints remain
                    return
                time.sleep(0.5)
        _require_success(process, log)

    def _seconds_left(self) -> float:
        return self._began + self.seconds - time.monotonic()


def _require_success(process: subprocess.Popen[bytes], log: Path) -> None:
    if process.returncode:
        last = log.read_text(errors="replace").strip().rpartition("\n")[2]
        raise Failed(f"{log} ends with status {process.returncode}: {last}")


@contextlib.contextmanager
def _process(
    arguments: Arguments, variables: Mapping[str, str], log: Path
) -> Iterator[subprocess.Popen[bytes]]:
    """A process that ends with the block, as do all that it has started."""
    with log.open("w") as file:
        process = subprocess.Popen(
            [sys.executable, *arguments],
            env={**child_variables(), "HF_HUB_OFFLINE": "1", "PYTHONUNBUFFERED": "1", **variables},
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=file,
            start_new_session=True,
        )
    try:
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
