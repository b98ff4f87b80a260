"""Training batches. Each is a function of the seed and the step, so resuming needs no state."""

import functools
import itertools
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from ssd_jax.core.priors import Size
from ssd_jax.core.structs import Objects
from ssd_jax.data import load_pixels
from ssd_jax.data.example import Example, Tones
from ssd_jax.data.mosaic import Mosaic, Source, compose
from ssd_jax.data.prefetch import prefetch
from ssd_jax.data.windows import cut_window
from ssd_jax.models.preprocess import resize

BATCHES_AHEAD = 3
LARGE = 8  # windows in a picture


class Batch(NamedTuple):
    """B images on one canvas size, before augmentation."""

    images: jax.Array  # [B, height, width, 3] uint8
    objects: Objects  # [B, n, ...]
    real: jax.Array  # [B]: false for the filler that makes B divide among devices
    extents: jax.Array | None = None  # [B, 2]: each picture's (height, width) on its canvas


class Batches:
    """Shuffles each epoch anew, and runs the epochs together so that every batch is full.

    Pictures are resized to the canvas. Unless `stretch`, a side that fits is left as it is, which
    halves the host's work and spares the picture one interpolation. Up to `cache_bytes` of them
    are kept for the later epochs. With `windows`, a part of each picture takes its place: the
    first gives a picture's whole size from its own, and the second is the part's size at that.
    With `mosaic`, such parts are put together, for a run of this `length` in steps.
    """

    def __init__(
        self,
        examples: Sequence[Example],
        batch_size: int,
        canvas: tuple[int, int],
        seed: int,
        *,
        stretch: bool = True,
        cache_bytes: int = 0,
        tones: Tones | None = None,
        windows: tuple[Callable[[Size], Size], Size] | None = None,
        mosaic: Mosaic | None = None,
        length: float = math.inf,
    ) -> None:
        self.examples, self.batch_size, self.canvas = examples, batch_size, canvas
        self.stretch, self.tones, self.windows, self.seed = stretch, tones, windows, seed
        self.mosaic, self.length = mosaic or Mosaic(), length
        self._kept: dict[int, np.ndarray] = {}
        self._room, self._lock = cache_bytes, threading.Lock()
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
        rows, needed, most = 64, self._counts[self.indices(step)].max(), self._counts.max()
        if self.mosaic.chance:  # four windows seldom hold many more objects than a whole picture
            rows, needed, most = 128, 1.5 * needed, max(1.5 * most, min(4 * most, 32))
        while rows < needed:
            rows *= 4
        return min(rows, 8 * max(math.ceil(most / 8), 1))

    def steps_to_read_all(self) -> float:
        """About the steps after which every picture has been read once."""
        others = 0 if self._is_large(0) else 3 * self.mosaic.chance
        return len(self.examples) / self.batch_size / (1 + others)

    def cached_share(self) -> float:
        """The share of the pictures that the cache will hold, going by those that it has."""
        with self._lock:
            sizes = [pixels.nbytes for pixels in self._kept.values()]
            room = self._room / np.mean(sizes) if sizes else 0
        return min((len(sizes) + room) / len(self.examples), 1.0)

    def load(self, steps: range, slots: range) -> Iterator[Batch]:
        """One host's `slots` of each step's batch. Slots past the batch size hold filler."""

        def jobs() -> Iterator[tuple[Batch, int, int | None, tuple[int, int]]]:
            for step in steps:
                batch, indices = self._filler(len(slots), self.padding(step)), self.indices(step)
                for place, slot in enumerate(slots):
                    yield batch, place, indices[slot] if slot < len(indices) else None, (step, slot)

        # Each thread writes its picture straight into the batch, so nothing is left to stack.
        filled = prefetch(lambda job: self._fill(*job), jobs(), BATCHES_AHEAD * len(slots))
        return itertools.islice(filled, len(slots) - 1, None, len(slots))

    def _filler(self, size: int, rows: int) -> Batch:
        boxes, labels = np.zeros((size, rows, 4), np.float32), np.zeros((size, rows), np.int32)
        images, extents = (
            _aligned_zeros((size, *self.canvas, 3)),
            np.tile(self.canvas, (size, 1)),
        )
        objects = Objects(boxes, labels, labels > 0)  # type: ignore[arg-type]
        return Batch(images, objects, np.zeros(size, bool), extents.astype(np.int32))  # type: ignore[arg-type]

    def _fill(self, batch: Any, place: int, index: int | None, draw: tuple[int, int]) -> Batch:
        if index is None:
            return batch
        pixels, boxes, labels, _ = source = self._source(index)
        if self.mosaic:
            rng = np.random.default_rng([self.seed, *draw, 2])
            sources = [source, *self._partners(rng, source, index, step=draw[0])]
            scale = self.mosaic.scale_at(draw[0] / self.length if draw[0] < self.length else 1)
            sources = [one._replace(size=tuple(np.multiply(one.size, scale))) for one in sources]
            rows = batch.objects.valid.shape[1]
            pixels, boxes, labels = compose(rng, sources, self.canvas, self.mosaic, rows)
        elif self.windows:
            rng = np.random.default_rng([self.seed, *draw, 1])
            share = np.divide(self.windows[1], self._whole_size(index))
            pixels, boxes, labels = cut_window(rng, pixels, boxes, labels, tuple(share))
            pixels = self._fitted(pixels, self.canvas, self.stretch)
        height, width = batch.extents[place] = pixels.shape[:2]
        batch.images[place, :height, :width], batch.real[place] = pixels, True
        for column, values in zip(batch.objects, (boxes, labels, True), strict=True):
            column[place, : len(labels)] = values
        return batch

    def _source(self, index: int) -> Source:
        scale = np.divide(self.canvas, self.windows[1]) if self.windows else 1
        size = tuple(np.multiply(self._whole_size(index), scale))
        return Source(self._picture(index), *self.examples[index].trained_objects(), size)

    def _partners(
        self, rng: np.random.Generator, own: Source, index: int, step: int
    ) -> list[Source]:
        """The other three pictures of a mosaic. A large one, slow to read, fills all four."""
        if rng.random() >= self.mosaic.chance or step >= self.mosaic.until * self.length:
            return []
        if self._is_large(index):
            return [own] * 3
        return [self._source(other) for other in rng.integers(len(self.examples), size=3).tolist()]

    def _is_large(self, index: int) -> bool:
        window = self.windows[1] if self.windows else self.canvas
        return math.prod(self._whole_size(index)) > LARGE * math.prod(window)

    @staticmethod
    def _fitted(pixels: np.ndarray, size: Size, stretch: bool) -> np.ndarray:
        height, width = size if stretch else map(min, size, pixels.shape)
        return resize(pixels, (height, width))

    def _whole_size(self, index: int) -> Size:
        example = self.examples[index]
        return self.windows[0]((example.height, example.width)) if self.windows else self.canvas

    def _picture(self, index: int) -> np.ndarray:
        """In a random order no picture is likelier than another, so the first to come stay."""
        if index in self._kept:
            return self._kept[index]
        size = self._whole_size(index)
        pixels = load_pixels(self.examples[index], at_least=size, tones=self.tones)
        # Resizing only the window is cheaper, unless the whole would waste the cache.
        if not self.windows or pixels[..., 0].size > 2 * math.prod(size):
            pixels = self._fitted(pixels, size, self.stretch and not self.windows)
        with self._lock:
            if pixels.nbytes <= self._room and index not in self._kept:
                self._kept[index] = pixels.copy()  # a user's source may reuse its array
                self._room -= pixels.nbytes
        return pixels


def _aligned_zeros(shape: tuple[int, ...]) -> np.ndarray:
    """Bytes that start at a multiple of 64, which JAX takes on a CPU without copying them."""
    room = np.zeros(math.prod(shape) + 64, np.uint8)
    return room[-room.ctypes.data % 64 :][: math.prod(shape)].reshape(shape)
