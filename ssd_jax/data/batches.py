"""Training batches. Each is a function of the seed and the step, so resuming needs no state."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np

from ssd_jax.core.structs import Objects
from ssd_jax.data import load_pixels
from ssd_jax.data.example import Example
from ssd_jax.data.prefetch import prefetch
from ssd_jax.data.resize import resize

BATCHES_AHEAD = 3


class Batch(NamedTuple):
    """B images on one canvas size, before augmentation."""

    images: jax.Array  # [B, height, width, 3] uint8
    objects: Objects  # [B, n, ...]
    real: jax.Array  # [B]: false for the filler that makes B divide among devices
    extents: jax.Array | None = None  # [B, 2]: each picture's (height, width) on its canvas


class Batches:
    """Shuffles each epoch anew, and runs the epochs together so that every batch is full.

    Pictures are resized to the canvas. Unless `stretch`, a side that fits is left as it is, which
    halves the host's work and spares the picture one interpolation.
    """

    def __init__(
        self,
        examples: Sequence[Example],
        batch_size: int,
        canvas: tuple[int, int],
        seed: int,
        *,
        stretch: bool = True,
    ) -> None:
        self.examples, self.batch_size, self.canvas = examples, batch_size, canvas
        self.stretch = stretch
        self._counts = np.array([np.sum(~example.crowd) for example in examples])
        self._order = functools.lru_cache(maxsize=4)(
            lambda epoch: np.random.default_rng([seed, epoch]).permutation(len(examples))
        )

    def indices(self, step: int) -> list[int]:
        """The examples of a step, counted from 0."""
        positions = range(step * self.batch_size, (step + 1) * self.batch_size)
        places = (divmod(position, len(self.examples)) for position in positions)
        return [int(self._order(epoch)[place]) for epoch, place in places]

    def padding(self, step: int) -> int:
        """The rows that a step's objects are padded to.

        Each size costs a compilation, so there are few: 64, 256, 1,024 and so on, but never more
        than the data needs. One crowded image then slows only its own batch.
        """
        rows, needed = 64, self._counts[self.indices(step)].max()
        while rows < needed:
            rows *= 4
        return min(rows, 8 * (1 + int(max(self._counts.max() - 1, 0)) // 8))

    def load(self, steps: range, slots: range) -> Iterator[Batch]:
        """One host's `slots` of each step's batch. Slots past the batch size hold filler."""

        def jobs() -> Iterator[tuple[Example | None, int]]:
            for step in steps:
                indices, rows = self.indices(step), self.padding(step)
                for slot in slots:
                    yield (self.examples[indices[slot]] if slot < len(indices) else None), rows

        loaded = prefetch(lambda job: self._load_one(*job), jobs(), BATCHES_AHEAD * len(slots))
        for _ in steps:
            yield jax.tree.map(
                lambda *parts: np.stack(parts), *itertools.islice(loaded, len(slots))
            )

    def _load_one(self, example: Example | None, rows: int) -> Batch:
        boxes, labels = np.zeros((rows, 4), np.float32), np.zeros(rows, np.int32)
        image, extent = np.zeros((*self.canvas, 3), np.uint8), np.array(self.canvas, np.int32)
        if example is not None:
            pixels = load_pixels(example, at_least=self.canvas)
            if not self.stretch:
                extent = np.minimum(extent, pixels.shape[:2], dtype=np.int32)
            height, width = extent.tolist()
            image[:height, :width] = resize(pixels, (height, width))
            count = np.sum(~example.crowd)
            boxes[:count], labels[:count] = example.trained_objects()
        return Batch(image, Objects(boxes, labels, labels > 0), example is not None, extent)  # type: ignore[arg-type]
