"""The comparisons, and how one is made: our side, then each form of the peer."""

import dataclasses
import os
import subprocess
import sys
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from benchmarks.speed import commands, cores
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
    against: Literal["pytorch", "onnxruntime", "one core", "starting JAX"] = "pytorch"

    @property
    def counts_flops(self) -> bool:
        """PyTorch's counter takes a depthwise layer's gradient for a dense one's."""
        return self.stage == "training" and self.model != "finetune"

    def suits(self, gpu: bool) -> bool:
        """Whether this machine can measure it."""
        if gpu:
            return self.against == "pytorch"
        return self.against != "one core" or CORES > 1


_MEMORY = "in at most 1.2× the memory"
_RESNET: dict[str, Any] = {
    "targets": (f"1.2×, {_MEMORY}", "3×"),
    "batches": (8, 32),
    "model": "resnet18",
}
_STEP: dict[str, Any] = {"stage": "training", "batches": (4, 4), "model": "finetune"}
_IMAGE: dict[str, Any] = {"stage": "prediction", "batches": (1, 1), "model": "finetune"}
ROWS = {
    "finetune": Row("`finetune` training", targets=(f"1.5×, {_MEMORY}", ""), **_STEP),
    "cores": Row(
        "`finetune` training, one run on two cores",
        targets=("0.95×", ""),
        against="one core",
        **_STEP,
    ),
    "image": Row("One image, file to boxes, `finetune`", targets=("1.2×", ""), **_IMAGE),
    "onnx": Row(
        "One image, `finetune`, beside its ONNX export",
        targets=("", ""),
        against="onnxruntime",
        **_IMAGE,
    ),
    "command": Row(
        "`ssd-jax predict` on one picture, second call",
        targets=("0.5×", ""),
        against="starting JAX",
        **_IMAGE,
    ),
    "loss": Row("Matching, loss and gradient, 56 rows, 21 classes", "loss", ("3×", "10×")),
    "detect21": Row("Decoding and NMS, 21 classes", "detection", ("3×", "10×")),
    "detect81": Row("Decoding and NMS, 81 classes", "detection", ("3×", "10×"), classes=80),
    "loading": Row("JPEG files to an augmented batch", "loading", ("3×", "95% busy in training")),
    "vgg": Row("SSD300 VGG-16 training", "training", (f"1.2×, {_MEMORY}", "2×"), (4, 32)),
    "resnet": Row("SSD ResNet-18 training, every layer", "training", **_RESNET),
    "frozen": Row("SSD ResNet-18 training, frozen to layer2", "training", frozen=True, **_RESNET),
    "predict": Row("One image, file to boxes, VGG-16", "prediction", ("1.2×", "2×"), (1, 1)),
}


class Peer(NamedTuple):
    """How PyTorch is run."""

    python: Path
    try_compile: bool
    compile_seconds: float | None


Sides = tuple[Measurement, list[Measurement], str]  # ours, the peer's forms by speed, and a note


@dataclasses.dataclass
class Bench:
    """Measures rows. Those that differ only in their peer share our side's measurement."""

    folder: Path
    peer: Peer
    _measured: dict[Any, Measurement] = dataclasses.field(default_factory=dict)

    def compare(self, row: Row, case: Case) -> Comparison:
        """Measures both sides of a row."""
        measure = {
            "pytorch": self._against_pytorch,
            "onnxruntime": self._against_onnxruntime,
            "one core": self._against_one_core,
            "starting JAX": self._against_starting_jax,
        }[row.against]
        sides = measure(row, dataclasses.replace(case, model=row.model, frozen=row.frozen))
        title = row.title if row.stage == "prediction" else f"{row.title}, batch {case.batch}"
        return Comparison(title, row.targets[case.gpu], case.batch, *sides)

    def _ours(self, row: Row, case: Case) -> Measurement:
        work = row.stage, row.model, row.frozen, row.classes, case.batch
        if work not in self._measured:
            self._measured[work] = run_apart("benchmarks.speed.ours", "measure", row.stage, case)
        return self._measured[work]

    def _against_pytorch(self, row: Row, case: Case) -> Sides:
        how, note = self.peer, ""
        if row.stage in ("loss", "detection"):
            outputs = make_outputs(case.photos, case.batch, classes=row.classes)
            case = dataclasses.replace(case, outputs_file=self.folder / "outputs.npz")
            np.savez(case.outputs_file, **outputs._asdict())
            if row.stage == "detection":
                note = f"{count_candidates(outputs):,} candidates an image"

        ours, variants = self._ours(row, case), _variants(row, case.gpu)
        module = f"benchmarks.speed.{'peer_finetune' if row.model == 'finetune' else 'peer'}"

        def measure(variant: str, seconds: float | None = None, **settings: Any) -> Measurement:
            form = dataclasses.replace(case, precision=ours.precision, **settings)
            peer = run_apart(module, "measure", row.stage, form, python=how.python, seconds=seconds)
            if ours.trained_weights != peer.trained_weights:
                counts = f"{ours.trained_weights:,} weights, and the peer {peer.trained_weights:,}"
                sys.exit(f"{row.title} is not like for like: we train {counts}.")
            return dataclasses.replace(peer, variant=variant)

        peers = [measure(variant, workers=workers) for variant, workers in variants.items()]
        if how.try_compile and row.stage in ("training", "prediction"):
            workers = variants[min(peers, key=lambda peer: peer.seconds).variant]
            try:
                peers.append(
                    measure("torch.compile", how.compile_seconds, compiled=True, workers=workers)
                )
            except subprocess.TimeoutExpired:
                note = "torch.compile ran out of time"
            except subprocess.CalledProcessError:
                note = "torch.compile failed"  # it needs a C++ compiler, for one
        return ours, sorted(peers, key=lambda peer: peer.seconds), note

    def _against_onnxruntime(self, row: Row, case: Case) -> Sides:
        ours, model = self._ours(row, case), commands.export(case, self.folder)
        return ours, [run_apart("benchmarks.speed.peer_onnx", "prediction", case, model)], ""

    def _against_one_core(self, row: Row, case: Case) -> Sides:
        two = sorted(os.sched_getaffinity(0))[:2]
        ours = self._ours(row, case) if CORES == 2 else cores.train_on(case, [two])[0]
        apart = cores.train_on(case, [[core] for core in two])
        added = Measurement(
            seconds=1 / sum(1 / run.seconds for run in apart),
            host_bytes=sum(run.host_bytes for run in apart),
            variant="two one-core runs at once, added up",
        )
        steps = " and ".join(f"{1000 * run.seconds:,.0f}" for run in apart)
        return ours, [added], f"{steps} ms on one core"

    def _against_starting_jax(self, _: Row, case: Case) -> Sides:
        first, ours, bare = commands.time_predict(case, self.folder)
        note = f"{ours.seconds / bare.seconds:.2f}× the time; the first call takes {first:.1f} s"
        return ours, [bare], note


def _variants(row: Row, gpu: bool) -> dict[str, int]:
    """The peer's eager forms that may be fastest, and the workers of each one's loader."""
    if row.stage == "loading":
        # A single worker would leave a core idle, where none lets PyTorch's own threads use it.
        counts = sorted({CORES // 2 if CORES > 3 else 0, CORES, CORES * 3 // 2})
        return {f"{count} workers": count for count in counts}
    eager = {"eager": training_workers(gpu)}
    if (row.stage, row.model, gpu) == ("training", "finetune", False):
        # In so short a step, a worker may cost PyTorch's threads more than it saves.
        return eager | {"eager without workers": 0}
    return eager
