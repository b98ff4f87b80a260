"""Our training on chosen cores, in several processes that are timed at the same moment."""

import dataclasses
import os
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.speed.cases import Case, Measurement
from benchmarks.speed.processes import run_apart
from benchmarks.speed.timing import Meeting


def train_on(case: Case, shares: Sequence[Sequence[int]]) -> list[Measurement]:
    """One process for each share of the cores."""
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(len(shares)) as pool:
        meeting = Meeting(Path(folder), len(shares))
        case = dataclasses.replace(case, meeting=meeting)

        def train(cores: Sequence[int]) -> Measurement:
            os.sched_setaffinity(0, cores)  # of this thread, and so of the process that it starts
            try:
                return run_apart("benchmarks.speed.ours", "measure", "training", case)
            finally:
                meeting.end()

        return list(pool.map(train, shares))
