"""The command."""

import dataclasses
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, Literal

import jax
import tyro

from benchmarks.speed import table
from benchmarks.speed.cases import Case
from benchmarks.speed.inputs import read_photos
from benchmarks.speed.pictures import write_photos
from benchmarks.speed.processes import run_apart
from benchmarks.speed.rows import ROWS, Bench, Peer
from benchmarks.speed.timing import Budget
from ssd_jax import UserError

STAGES = (*ROWS, "growth")


@dataclasses.dataclass(frozen=True)
class Options:
    """Times ssd-jax beside its peers, on the GPU if JAX finds one, and prints Markdown."""

    data: Path | None = None
    """A data set of photographs. By default, generated JPEGs."""
    stages: tuple[Literal[STAGES], ...] = STAGES
    """What to measure, in this order. onnx, cores and command are for a CPU; cores needs two."""
    json: Path | None = None
    """A file for all the figures."""
    compile: bool = True
    """Whether the peer also tries torch.compile, which takes minutes on a CPU."""
    compile_seconds: float | None = None
    """The time after which torch.compile is given up."""
    peer_python: Path = Path(sys.executable)
    """The Python that has PyTorch, if that has an environment of its own."""
    seconds: float = 2.0
    """The least time to repeat each measurement for."""
    rounds: int = 3
    """The fewest rounds that a median is taken over."""
    batch: int | None = None
    """One batch size in place of each stage's own."""


def main(options: Options) -> None:
    if options.rounds < 1 or (options.batch is not None and options.batch < 2):
        raise UserError("Need --rounds of 1 or more, and --batch of 2 or more.")
    peer = Peer(options.peer_python, options.compile, options.compile_seconds)
    theirs = run_apart(table.__name__, "versions", "torch", "torchvision", python=peer.python)
    if "torchvision" not in theirs:
        raise UserError("The peer needs PyTorch: install ssd-jax[parity].")
    jax.config.update("jax_platforms", "cpu")  # this process only makes inputs
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        photos = read_photos(options.data) if options.data else write_photos(folder)
        machine = _describe_machine(options)
        machine["versions"] |= theirs
        objects = sum(len(photo.labels) for photo in photos)
        kind = f"pictures from {options.data}" if options.data else "generated JPEGs"
        inputs = f"{len(photos)} {kind} with {objects} objects"
        print(table.introduction(machine, inputs), flush=True)

        gpu, results = machine["gpu"], {"machine": machine, "inputs": inputs}
        case = Case(photos=photos, budget=Budget(options.seconds, options.rounds), gpu=gpu)
        rows = {stage: ROWS[stage] for stage in options.stages if stage in ROWS}
        rows = {stage: row for stage, row in rows.items() if row.suits(gpu)}
        bench = Bench(folder, peer)
        if rows:
            print(table.comparison_header(gpu), flush=True)
        for stage, row in rows.items():
            sized = dataclasses.replace(case, batch=options.batch or row.batches[gpu])
            result = bench.compare(row, sized)
            print(table.comparison_row(result, machine.get("rate")), flush=True)
            results[stage] = result._asdict()
            _save(results, options.json)
        if "growth" in options.stages:
            # It has many measurements, and ten times a CPU's usual batch would take long.
            budget = Budget(options.seconds / 4, options.rounds)
            case = dataclasses.replace(case, batch=options.batch or (8, 32)[gpu], budget=budget)
            growth = run_apart("benchmarks.speed.growth", "report", case)
            results["growth"] = [row._asdict() for row in growth]
            _save(results, options.json)


def _describe_machine(options: Options) -> dict[str, Any]:
    budget = Budget(options.seconds / 4, options.rounds)
    machine = table.describe_host() | run_apart("benchmarks.speed.ours", "describe", budget)
    rate = machine.pop("rate")
    if any(ROWS[stage].counts_flops for stage in options.stages if stage in ROWS):
        arguments = machine["gpu"], machine["precision"], budget
        theirs = run_apart(
            "benchmarks.speed.peer", "product_rate", *arguments, python=options.peer_python
        )
        machine["rate"] = max(rate, theirs)
    return machine


def _save(results: dict[str, Any], file: Path | None) -> None:
    if file:
        file.write_text(json.dumps(results, indent=2, default=dataclasses.asdict) + "\n")


if __name__ == "__main__":
    try:
        main(tyro.cli(Options))
    except (UserError, OSError) as error:
        sys.exit(str(error))
    except subprocess.CalledProcessError as error:
        sys.exit(f"A measurement failed with exit status {error.returncode}.")
