"""Training batches. Each is a function of the seed and the step, so resuming needs no state."""

import dataclasses
import functools
import itertools
import math
import threading
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from ssd_jax.core.priors import Size
from ssd_jax.core.structs import Objects
from ssd_jax.data import load_pixels
from ssd_jax.data.example import Example
from ssd_jax.data.mosaic import Mosaic, Scene, compose
from ssd_jax.data.prefetch import prefetch
from ssd_jax.models.preprocess import Preprocess, resize

BATCHES_AHEAD = 3
LARGE = 8  # windows in an image


class Batch(NamedTuple):
    """B images on one canvas size, before augmentation."""

    images: jax.Array  # [B, height, width, 3] uint8
    objects: Objects  # [B, n, ...]
    real: jax.Array  # [B]: false for the filler that makes B divide among devices
    extents: jax.Array | None = None  # [B, 2]: each image's (height, width) on its canvas


@dataclasses.dataclass(eq=False, repr=False)
class Batches:
    """The batches of a run. Each epoch is shuffled anew, and every batch is full.

    Attributes:
        examples: The training images.
        batch_size: The images of a step, over all hosts.
        canvas: The (height, width) at which images are sent to the device.
        seed: With the step, it decides the order and the windows.
        stretch: Whether a smaller image is enlarged to the canvas. Leaving it as it is halves the
            host's work, and spares the image one interpolation.
        cache_bytes: The memory in which decoded images are kept for later epochs.
        preprocess: The run's intensity range and, if it has a `window`, the size of whole images.
        mosaic: How windows are scaled and put together.
        length: The run's steps, which the mosaic's schedule follows.
        least_rows: The smallest `padding`, unless the data needs less.
    """

    examples: Sequence[Example]
    batch_size: int
    canvas: tuple[int, int]
    seed: int
    _: dataclasses.KW_ONLY
    stretch: bool = True
    cache_bytes: int = 0
    preprocess: Preprocess = dataclasses.field(default_factory=Preprocess)
    mosaic: Mosaic = dataclasses.field(default_factory=Mosaic)
    length: float = math.inf
    least_rows: int = 64

    def __post_init__(self) -> None:
        self._kept: dict[int, np.ndarray] = {}
        self._room, self._lock = self.cache_bytes, threading.Lock()
        self._counts = np.array([np.sum(~example.crowd) for example in self.examples])
        seed, total = self.seed, len(self.examples)  # a lambda that held `self` would keep it alive
        self._order = functools.lru_cache(maxsize=4)(
            lambda epoch: np.random.default_rng([seed, epoch]).permutation(total)
        )

    def indices(self, step: int) -> list[int]:
        """Returns the indices of the examples of a step, which is counted from 0."""
        positions = range(step * self.batch_size, (step + 1) * self.batch_size)
        places = (divmod(position, len(self.examples)) for position in positions)
        return [int(self._order(epoch)[place]) for epoch, place in places]

    def padding(self, step: int) -> int:
        """Returns the number of rows that a step's objects are padded to.

        Each size costs a compilation, so there are few: each is four times the last, but never
        more than the data needs. One crowded image then slows only its own batch.
        """
        rows = self.least_rows
        needed, most = self._counts[self.indices(step)].max(), self._counts.max()
        if self.mosaic.share:  # four windows may show four images, but only parts of a large one
            images = 1.5 if self._is_large(0) else 4
            needed, most = images * needed, max(images * most, min(4 * most, 32))
        while rows < needed:
            rows *= 4
        return min(rows, 8 * max(math.ceil(most / 8), 1))

    def steps_to_read_all(self) -> float:
        """Returns about how many steps it takes until every image has been read once."""
        others = 0 if self._is_large(0) else 3 * self.mosaic.share
        return len(self.examples) / self.batch_size / (1 + others)

    def cached_share(self) -> float:
        """Returns the share of the images that the cache will hold, going by those that it has."""
        with self._lock:
            sizes = [pixels.nbytes for pixels in self._kept.values()]
            room = self._room / np.mean(sizes) if sizes else 0
        return min((len(sizes) + room) / len(self.examples), 1.0)

    def load(self, steps: range, slots: range) -> Iterator[Batch]:
        """Yields one host's `slots` of each step's batch. Slots past the batch size hold filler."""

        def jobs() -> Iterator[tuple[Batch, int, int | None, tuple[int, int]]]:
            for step in steps:
                batch, indices = self._filler(len(slots), self.padding(step)), self.indices(step)
                for place, slot in enumerate(slots):
                    yield batch, place, indices[slot] if slot < len(indices) else None, (step, slot)

        # Each thread writes its image straight into the batch, so nothing is left to stack.
        filled = prefetch(lambda job: self._fill(*job), jobs(), BATCHES_AHEAD * len(slots))
        return itertools.islice(filled, len(slots) - 1, None, len(slots))

    def _filler(self, size: int, rows: int) -> Batch:
        boxes, labels = np.zeros((size, rows, 4), np.float32), np.zeros((size, rows), np.int32)
        images, extents = _aligned_zeros((size, *self.canvas, 3)), np.tile(self.canvas, (size, 1))
        objects = Objects(boxes, labels, labels > 0)  # type: ignore[arg-type]
        return Batch(images, objects, np.zeros(size, bool), extents.astype(np.int32))  # type: ignore[arg-type]

    def _fill(self, batch: Any, place: int, index: int | None, draw: tuple[int, int]) -> Batch:
        if index is None:
            return batch
        if self.mosaic or self.preprocess.window:
            rng, rows = np.random.default_rng([self.seed, *draw, 2]), batch.objects.valid.shape[1]
            progress = draw[0] / self.length if draw[0] < self.length else 1
            scenes = self._scenes(rng, index)
            pixels, boxes, labels, _ = compose(
                rng, scenes, self.canvas, self.mosaic, rows, progress
            )
        else:
            pixels, (boxes, labels) = self._pixels(index), self.examples[index].trained_objects()
        height, width = batch.extents[place] = pixels.shape[:2]
        batch.images[place, :height, :width], batch.real[place] = pixels, True
        for column, values in zip(batch.objects, (boxes, labels, labels > 0), strict=True):
            column[place, : len(labels)] = values
        return batch

    def _scenes(self, rng: np.random.Generator, index: int) -> Iterator[Scene]:
        """Yields an example's scene, and then random ones. A large image is read only once."""
        scale = np.divide(self.canvas, self.preprocess.window or self.canvas)
        while True:
            height, width = self._whole_size(index) * scale
            objects = self.examples[index].trained_objects()
            scene = Scene(self._pixels(index), *objects, (height, width))
            yield from [scene] * (4 if self._is_large(index) else 1)
            index = int(rng.integers(len(self.examples)))

    def _is_large(self, index: int) -> bool:
        window = self.preprocess.window or self.canvas
        return math.prod(self._whole_size(index)) > LARGE * math.prod(window)

    def _whole_size(self, index: int) -> Size:
        own = self.examples[index].height, self.examples[index].width
        return self.preprocess.input_for(own) if self.preprocess.window else self.canvas

    def _pixels(self, index: int) -> np.ndarray:
        """Returns the decoded image, and caches it while there is room."""
        if index in self._kept:
            return self._kept[index]
        size, window = self._whole_size(index), self.preprocess.window
        pixels = load_pixels(self.examples[index], at_least=size, tones=self.preprocess.tones)
        # Resizing only the window is cheaper, unless the whole image would waste the cache.
        if not window or pixels[..., 0].size > 2 * math.prod(size):
            height, width = size if self.stretch and not window else map(min, size, pixels.shape)
            pixels = resize(pixels, (height, width))
        with self._lock:
            if pixels.nbytes <= self._room and index not in self._kept:
                self._kept[index] = pixels.copy()  # a user's source may reuse its array
                self._room -= pixels.nbytes
        return pixels


def _aligned_zeros(shape: tuple[int, ...]) -> np.ndarray:
    """Returns uint8 zeros that are aligned to 64 bytes, which JAX on a CPU need not copy."""
    room = np.zeros(math.prod(shape) + 64, np.uint8)
    return room[-room.ctypes.data % 64 :][: math.prod(shape)].reshape(shape)
