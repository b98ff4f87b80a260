"""What passes between the command and the two sides. It imports neither JAX nor PyTorch."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from benchmarks.speed.timing import Budget, Meeting

CLASSES = 20  # VOC's, besides background
PADDING = 56  # the most objects in a VOC photograph
LEARNING_RATE = 1e-5  # low enough that random weights never diverge


class Photo(NamedTuple):
    """An image file and its objects."""

    path: Path
    width: int
    height: int
    boxes: np.ndarray  # [n, 4] corners in pixels
    labels: np.ndarray  # [n], from 1


class Outputs(NamedTuple):
    """B images' objects, padded to n rows, and what a trained network might give for them."""

    boxes: np.ndarray  # [B, n, 4] corners in fractions
    labels: np.ndarray  # [B, n], with 0 for padding
    offsets: np.ndarray  # [B, P, 4]
    logits: np.ndarray  # [B, P, C + 1]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Case:
    """One measurement to take."""

    photos: Sequence[Photo]
    budget: Budget
    gpu: bool = False
    batch: int = 32
    size: Literal[300, 512] = 300
    model: Literal["vgg16", "resnet18", "finetune"] = "vgg16"
    frozen: bool = False  # batch norm, and everything through layer2
    outputs_file: Path | None = None
    meeting: Meeting | None = None  # with the processes that are timed at the same moment

    # For the peer alone. Its precision is whatever ours turned out to be.
    precision: str = "float32"
    compiled: bool = False
    workers: int = 0

    @property
    def calls(self) -> int:
        """Calls between two waits. A GPU is at its best with work queued, as it is in real use."""
        return 20 if self.gpu else 1

    def outputs(self) -> Outputs:
        with np.load(self.outputs_file) as arrays:
            return Outputs(**arrays)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Measurement:
    """One side's figures for one case."""

    seconds: float
    host_bytes: int | None = None
    device_bytes: int | None = None
    precision: str = "float32"
    compile_cold: float | None = None
    compile_cached: float | None = None
    resident_seconds: float | None = None  # a training step on a batch already on the GPU
    trained_weights: int | None = None
    flops: float | None = None  # of a training step, with direct convolutions
    variant: str = ""


def background_shift(logits: np.ndarray, candidates: int = 1000, *, sigmoid: bool = False) -> float:
    """What to add to the background's logit so that this many `[P, C + 1]` scores exceed 0.01.

    Random weights put nearly every score above 0.01, which no trained detector does.
    """
    odds = np.exp(logits.astype(float) - logits[:, :1])[:, 1:]
    # odds / (exp(shift) + sum of odds) > 0.01 holds while exp(shift) is below this limit.
    # Under a sigmoid, a class has no rivals in that sum.
    limits = 100 * odds - (odds if sigmoid else odds.sum(axis=1, keepdims=True))
    return float(np.log(np.sort(limits, axis=None)[-candidates - 1]))
