"""What each shipped training step compiles to on an H100. It needs no GPU, only `jax[cuda12]`.

    JAX_PLATFORMS=cpu python -m benchmarks.compiled [--configs voc finetune] [--out=DIR]

It shows what would run, and nothing of how fast. On a real card, tuning changes a few choices.
"""

import collections
import dataclasses
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import jax
import tyro
from jax.experimental import topologies

from benchmarks.steps import SHIPPED, trace_step
from ssd_jax.training import load_config

TARGET = Path(__file__).with_name("h100.txtpb")
_COMPUTATION = re.compile(r"^(ENTRY )?%(\S+) \(.*?\{\n(.*?)^\}", re.MULTILINE | re.DOTALL)
_INSTRUCTION = re.compile(r" = (.*?) ([a-z-]+)\(")
# These name memory that is already there, and launch nothing.
_FREE = ("parameter", "constant", "bitcast", "tuple", "get-tuple-element")


class Operation(NamedTuple):
    """An instruction that the device runs, with the turns of the loops around it."""

    kind: str
    megabytes: float  # of its results
    times: int
    text: str


@dataclasses.dataclass(frozen=True)
class Options:
    """Compiles training steps for an H100, and prints Markdown."""

    configs: tuple[str, ...] = SHIPPED
    """Names or files."""
    rows: int = 56
    """What each image's objects are padded to. VOC has up to 56."""
    out: Path | None = None
    """A folder for the compiled programs, as text."""


def h100() -> list[jax.Device]:
    """A device that can be compiled for, and runs nothing."""
    text = TARGET.read_text()
    return topologies.get_topology_desc(
        "h100", "cuda", target_config=text, topology="1x1x1"
    ).devices


def operations(program: str) -> Iterator[Operation]:
    """All that a compiled program runs. A loop of unknown length counts as one turn."""
    found = _COMPUTATION.findall(program)
    bodies = {name: body for _, name, body in found}

    def walk(name: str, times: int) -> Iterator[Operation]:
        for line in bodies[name].splitlines():
            shapes, kind = _INSTRUCTION.search(line).groups()
            if kind not in _FREE:
                yield Operation(kind, _megabytes(shapes), times, line)
            if kind == "while":
                yield from walk(re.search(r"body=%([\w.-]+)", line)[1], times * (_turns(line) or 1))

    return walk(next(name for entry, name, _ in found if entry), 1)


def summarize(program: str) -> dict[str, str]:
    """A compiled program's kernels, copies and loops."""
    by_kind = collections.defaultdict(list)
    for operation in operations(program):
        by_kind[operation.kind].append(operation)
    loops, copies = by_kind.pop("while", []), by_kind["copy"]
    turns = collections.Counter(_turns(loop.text) for loop in loops)
    waits = turns.pop(None, 0) + len(by_kind["conditional"])
    return {
        "Fusions": str(len(by_kind["fusion"])),
        "Library calls": str(len(by_kind["custom-call"])),
        "Copies": f"{len(copies)}, {sum(copy.megabytes * copy.times for copy in copies):.2f} MB",
        "Fixed loops": ", ".join(f"{count} of {n} turns" for n, count in turns.items()) or "0",
        "Loops and branches that depend on the data": str(waits),
        "Launches": f"{sum(one.times for kind in by_kind.values() for one in kind):,}",
    }


def _turns(loop: str) -> int | None:
    known = re.search(r'"known_trip_count":\{"n":"(\d+)"', loop)
    return int(known[1]) if known else None


def _megabytes(shapes: str) -> float:
    arrays = re.findall(r"[a-z]+(\d*)\[([\d,]*)\]", shapes)  # such as bf16[32,4] and pred[]
    sizes = (
        int(bits or 8) * math.prod(map(int, re.findall(r"\d+", dims))) for bits, dims in arrays
    )
    return sum(sizes) / 8e6


def main(options: Options) -> None:
    devices = h100()
    for index, name in enumerate(options.configs):
        config = load_config(name)
        lowered = trace_step(config, devices, rows=options.rows).lower()
        compiled = lowered.compile({"xla_gpu_autotune_level": 0})  # tuning needs the card
        program = compiled.as_text()
        if options.out:
            options.out.mkdir(parents=True, exist_ok=True)
            (options.out / f"{Path(name).stem}.hlo").write_text(program)
        scratch = f"{compiled.memory_analysis().temp_size_in_bytes / 1e9:.2f} GB"
        row = {
            "Step": f"`{name}`, batch {config.batch_size}",
            **summarize(program),
            "Scratch": scratch,
        }
        for cells in [row, ["---"] * len(row)] * (index == 0) + [row.values()]:
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(tyro.cli(Options))
