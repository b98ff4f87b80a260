"""Results as Markdown, a line at a time."""

import importlib.metadata
import platform
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.speed.cases import Measurement
from benchmarks.speed.processes import CORES


class Comparison(NamedTuple):
    title: str
    target: str
    batch: int
    ours: Measurement
    peers: Sequence[Measurement]  # fastest first
    note: str


class Growth(NamedTuple):
    stage: str
    change: str
    before: float
    after: float


def describe_host() -> dict[str, Any]:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return {
        "processor": model[1] if model else platform.machine(),
        "cores": CORES,
        "versions": {
            "Python": platform.python_version(),
            **versions("ssd-jax", "jax", "flax", "pillow", "onnxruntime"),
        },
    }


def versions(*packages: str) -> dict[str, str]:
    """Of those that are installed."""
    found = {
        name: next(iter(importlib.metadata.distributions(name=name)), None) for name in packages
    }
    return {name: package.version for name, package in found.items() if package}


def introduction(machine: dict[str, Any], inputs: str) -> str:
    gpu = f"{machine['device']}, with " if machine["gpu"] else ""
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    lines = [
        f"- Hardware: {gpu}{machine['cores']} cores of {machine['processor']}",
        f"- Versions: {versions}",
        f"- Inputs: {inputs}",
    ]
    if "rate" in machine:
        rate = f"{machine['rate'] / 1e9:,.0f} GFLOP/s in {machine['precision']}"
        lines.append(f"- Matrix products: {rate}, the better of the two libraries")
    return "\n".join(lines)


def comparison_header(gpu: bool) -> str:
    memory = "Peak MiB, host + GPU" if gpu else "Peak MiB"
    return header(
        *("Stage", "Ours", "Peer", "Ratio", "Target", f"{memory}: ours / peer"),
        *("Our compiling: cold / cached", "Share of matrix rate: ours / peer", "Notes"),
    )


def comparison_row(result: Comparison, rate: float | None) -> str:
    ours, (peer, *slower) = result.ours, result.peers
    both, share = (ours, peer), ""
    beaten = ", ".join(f"{each.variant} {_time(each.seconds)}" for each in slower)
    notes = [result.note, f"peer: {peer.variant}" + (f" (against {beaten})" if slower else "")]
    if peer.flops and rate:
        share = " / ".join(f"{peer.flops / side.seconds / rate:.0%}" for side in both)
        notes.append(f"{peer.flops / result.batch / 1e9:.1f} GFLOP an image")
    if ours.trained_weights:
        speeds = " / ".join(f"{result.batch / side.seconds:,.1f}" for side in both)
        notes.append(f"{speeds} images a second")
    memory = " / ".join(filter(None, map(_memory, both)))
    if peer.trained_weights and ours.device_bytes is None:
        memory += f" ({ours.host_bytes / peer.host_bytes:.2f}×)"
    if ours.resident_seconds:
        busy = " / ".join(f"{side.resident_seconds / side.seconds:.0%}" for side in both)
        notes.append(f"GPU busy {busy}")
    if ours.device_bytes is not None or ours.precision != "float32":
        notes.append(ours.precision)
    return line(
        result.title,
        _time(ours.seconds),
        _time(peer.seconds),
        f"{peer.seconds / ours.seconds:.2f}×",
        result.target,
        memory,
        f"{ours.compile_cold:.1f} / {ours.compile_cached:.1f} s" if ours.compile_cold else "",
        share,
        "; ".join(filter(None, notes)),
    )


def growth_header() -> str:
    return header("Our stage", "Change", "Before", "After", "Growth")


def growth_row(row: Growth) -> str:
    times = _time(row.before), _time(row.after)
    return line(row.stage, row.change, *times, f"{row.after / row.before:.2f}×")


def header(*titles: str) -> str:
    return f"\n{line(*titles)}\n{line(*['---'] * len(titles))}"


def line(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def _time(seconds: float) -> str:
    return f"{1000 * seconds:,.0f} ms" if seconds >= 0.1 else f"{1000 * seconds:.3g} ms"


def _memory(side: Measurement) -> str:
    sizes = (size for size in (side.host_bytes, side.device_bytes) if size is not None)
    return " + ".join(f"{size / 2**20:,.0f}" for size in sizes)
