"""Median times, within a budget."""

import os
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple


class Budget(NamedTuple):
    """Rounds go on until both are reached."""

    seconds: float
    rounds: int


class Meeting(NamedTuple):
    """A folder through which several processes keep in step."""

    folder: Path
    processes: int

    def reach(self, point: str, work: Callable[[], Any]) -> None:
        """Goes on with `work` until all have come this far, so that none is timed alone."""
        (self.folder / f"{point}-{os.getpid()}").touch()
        while len(list(self.folder.glob(f"{point}-*"))) < self.processes:
            if (self.folder / "ended").exists():
                return
            work()

    def end(self) -> None:
        """Lets none wait for a process that has gone."""
        (self.folder / "ended").touch()


def elapsed(call: Callable[[], Any]) -> float:
    """The seconds that one call takes."""
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


def median_seconds(
    call: Callable[[], Any], wait: Callable[[Any], Any], budget: Budget, calls: int = 1
) -> float:
    """The time of one call: the median over rounds of `calls`, after one round of warming up.

    A round ends by passing its last result to `wait`, as devices work in the background. For a
    loader, `calls` must cover all that it reads ahead, so that the warm-up uses that up.
    """

    def one_round() -> None:
        for _ in range(calls - 1):
            call()
        wait(call())

    one_round()
    times: list[float] = []
    while len(times) < budget.rounds or sum(times) < budget.seconds:
        times.append(elapsed(one_round))
    return statistics.median(times) / calls


def product_side(gpu: bool) -> int:
    """The side of square matrices that are large enough to show a device's best rate."""
    return 8192 if gpu else 2048
