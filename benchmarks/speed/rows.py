"""The comparisons, and how one is made: our side, then each form of the peer."""

import dataclasses
import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.speed.cases import CLASSES, Case, Measurement
from benchmarks.speed.inputs import count_candidates, make_outputs
from benchmarks.speed.processes import CORES, run_apart, training_workers
from benchmarks.speed.table import Comparison


class Row(NamedTuple):
    title: str
    stage: str  # a function of both `ours` and `peer`
    targets: tuple[str, str]  # on a CPU and on a GPU
    batches: tuple[int, int] = (32, 32)  # likewise
    classes: int = CLASSES
    model: str = "vgg16"
    frozen: bool = False


_RESNET: dict[str, Any] = {"targets": ("1.2×", "3×"), "batches": (8, 32), "model": "resnet18"}
ROWS = {
    "loss": Row("Matching, loss and gradient, 56 rows, 21 classes", "loss", ("3×", "10×")),
    "detect21": Row("Decoding and NMS, 21 classes", "detection", ("3×", "10×")),
    "detect81": Row("Decoding and NMS, 81 classes", "detection", ("3×", "10×"), classes=80),
    "loading": Row("JPEG files to an augmented batch", "loading", ("3×", "95% busy in training")),
    "vgg": Row("SSD300 VGG-16 training", "training", ("1×", "2×"), (4, 32)),
    "resnet": Row("SSD ResNet-18 training, every layer", "training", **_RESNET),
    "frozen": Row("SSD ResNet-18 training, frozen to layer2", "training", frozen=True, **_RESNET),
    "predict": Row("One image, file to boxes, VGG-16", "prediction", ("1×", "2×"), (1, 1)),
}


class Peer(NamedTuple):
    """How torchvision is run."""

    python: Path
    try_compile: bool
    compile_seconds: float | None


def compare(row: Row, case: Case, folder: Path, how: Peer) -> Comparison:
    """Measures both sides of a row, and keeps the peer's fastest form."""
    case, note = dataclasses.replace(case, model=row.model, frozen=row.frozen), ""
    if row.stage in ("loss", "detection"):
        outputs = make_outputs(case.photos, case.batch, classes=row.classes)
        case = dataclasses.replace(case, outputs_file=folder / "outputs.npz")
        np.savez(case.outputs_file, **outputs._asdict())
        if row.stage == "detection":
            note = f"{count_candidates(outputs):,} candidates an image"

    ours = run_apart("benchmarks.speed.ours", "measure", row.stage, case)
    peers: list[Measurement] = []
    for variant, settings in _variants(row.stage, case.gpu, how.try_compile).items():
        form = dataclasses.replace(case, precision=ours.precision, **settings)
        limits = {"python": how.python, "seconds": how.compile_seconds if form.compiled else None}
        try:
            peer = run_apart("benchmarks.speed.peer", "measure", row.stage, form, **limits)
        except subprocess.TimeoutExpired:
            note = "torch.compile ran out of time"
        except subprocess.CalledProcessError:
            if not form.compiled:
                raise
            note = "torch.compile failed"  # it needs a C++ compiler, for one
        else:
            peers.append(dataclasses.replace(peer, variant=variant))
    peers.sort(key=lambda peer: peer.seconds)
    if ours.trained_weights != peers[0].trained_weights:
        counts = f"{ours.trained_weights:,} weights, and the peer {peers[0].trained_weights:,}"
        sys.exit(f"{row.title} is not like for like: we train {counts}.")
    title = row.title if row.stage == "prediction" else f"{row.title}, batch {case.batch}"
    return Comparison(title, row.targets[case.gpu], case.batch, ours, peers, note)


def _variants(stage: str, gpu: bool, try_compile: bool) -> dict[str, dict[str, Any]]:
    """The peer's forms that may be fastest."""
    if stage == "loading":
        # A single worker would leave a core idle, where none lets PyTorch's own threads use it.
        counts = sorted({CORES // 2 if CORES > 3 else 0, CORES, CORES * 3 // 2})
        return {f"{count} workers": {"workers": count} for count in counts}
    eager = {"workers": training_workers(gpu)}
    if try_compile and stage in ("training", "prediction"):
        return {"eager": eager, "torch.compile": eager | {"compiled": True}}
    return {"eager": eager}
