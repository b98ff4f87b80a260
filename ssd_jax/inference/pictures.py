"""Reads images, makes the network's inputs from them, and sends those to the devices in batches."""

import collections
import copy
import dataclasses
import functools
import itertools
import math
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
from PIL import Image

from ssd_jax.core.errors import UserError
from ssd_jax.core.priors import Size
from ssd_jax.core.structs import Detections
from ssd_jax.data import Example, Tones, load_pixels, printable, read_image
from ssd_jax.data.images import stated_pixels
from ssd_jax.data.prefetch import prefetch
from ssd_jax.inference.frames import Frame
from ssd_jax.inference.tiles import Found, Layout, lay_out
from ssd_jax.models import Blueprint

AnyImage = str | os.PathLike[str] | np.ndarray | Image.Image | Example | Frame

MOST_READ_AHEAD = 25_000_000  # pixels of a picture; larger ones are read one at a time
PIXELS_PER_DEVICE = 32 * 300 * 300  # a batch that keeps an accelerator busy

Detected = Iterator[tuple["Picture", Found]]
T = TypeVar("T")


class Picture(NamedTuple):
    """An image as it was given, with the network's inputs for it."""

    image: Any
    layout: Layout
    inputs: Iterable[np.ndarray]  # one for each tile
    note: str  # on its scale


def prepare(image: AnyImage, blueprint: Blueprint, *, bgr: bool, keep: bool) -> Picture:
    """Reads an image. A whole one is resized here, and tiles as they are needed.

    `keep` leaves a frame its pixels, which spares reading them again for drawing.
    """
    preprocess = blueprint.preprocess
    if isinstance(image, Frame) and image.size and image.resized and preprocess.antialias:
        layout, note = _lay_out(image, image.size, blueprint)
        if layout.is_whole:
            return Picture(image, layout, [image.resized(layout.size)], note)
    read = copy.copy(image) if isinstance(image, Frame) and not keep else image
    pixels = pixels_of(read, preprocess.tones, bgr=bgr)
    layout, note = _lay_out(image, pixels.shape[:2], blueprint)
    cut = functools.partial(layout.cut, pixels, antialias=preprocess.antialias)
    tiles = layout.tiles
    inputs = [cut(tiles[0])] if len(tiles) == 1 else prefetch(cut, tiles, ahead=2)
    return Picture(image, layout, inputs, note)


def pixels_of(image: AnyImage, tones: Tones | None, *, bgr: bool = False) -> np.ndarray:
    """Upright uint8 RGB. `bgr` is the order of an array's colours, and of nothing else."""
    if isinstance(image, Frame):
        return image.pixels
    if isinstance(image, Example):
        return load_pixels(image, tones=tones)
    pixels = read_image(Path(image) if isinstance(image, os.PathLike) else image, tones=tones)
    return pixels[..., ::-1] if bgr and is_array(image) else pixels


def is_array(image: AnyImage) -> bool:
    """Of NumPy, JAX or any library that NumPy can read."""
    return hasattr(image, "__array__")


def is_huge(image: AnyImage) -> bool:
    """Whether several like it would strain the memory. Those already in memory cost no more."""
    if isinstance(image, Example):
        return image.height * image.width > MOST_READ_AHEAD
    if isinstance(image, Frame):
        return image.time is None and image.path is not None and is_huge(image.path)
    return isinstance(image, str | os.PathLike) and stated_pixels(Path(image)) > MOST_READ_AHEAD


def _lay_out(image: AnyImage, size: Size, blueprint: Blueprint) -> tuple[Layout, str]:
    try:
        layout, note = lay_out(size, blueprint)
    except UserError as error:
        raise UserError(f"{_name(image)} {error}") from None
    return layout, note and f"{_name(image)} {note}"


def _name(image: AnyImage) -> str:
    if isinstance(image, str | os.PathLike):
        return printable(os.fspath(image))
    return printable(image.name) if isinstance(image, Example | Frame) else "An image"


@dataclasses.dataclass(frozen=True)
class Batching:
    """`send` starts the devices on `[B, height, width, 3]` inputs."""

    send: Callable[[np.ndarray], Detections]
    blueprint: Blueprint
    devices: int

    def batch_size(self, size: Size | None = None) -> int:
        """For inputs of a size, by default the run's. A CPU gains nothing from a batch."""
        pixels = math.prod(size or self.blueprint.preprocess.size)
        each = 1 if jax.default_backend() == "cpu" else PIXELS_PER_DEVICE // pixels
        return self.devices * min(max(each, 1), 32)

    def one_by_one(self, pictures: Iterator[Picture]) -> Detected:
        """Takes no picture before the last one's result has been taken."""
        start = functools.partial(self._start, few=True)
        return itertools.chain.from_iterable(map(start, _in_batches(pictures, 1)))

    def ahead(self, pictures: Iterator[Picture]) -> Detected:
        """The devices have their next batch while the caller has this one's results."""
        started: Detected = iter(())
        for number, batch in enumerate(_in_batches(pictures, self.batch_size())):
            # For a picture or two, a full batch is not worth compiling.
            following = self._start(batch, few=number == 0 and len(batch) <= self.devices)
            yield from started
            started = following
        yield from started

    def _start(self, pictures: list[Picture], few: bool) -> Detected:
        """Inputs of one size share their batches, whichever pictures they come from."""
        inputs = collections.defaultdict(list)
        for picture in pictures:
            inputs[picture.layout.size].append(picture.inputs)
        results = {
            size: self._run(itertools.chain(*own), self.devices if few else self.batch_size(size))
            for size, own in inputs.items()
        }

        def found_in(layout: Layout) -> Found:
            own = itertools.islice(results[layout.size], len(layout.tiles))
            return layout.join(own, self.blueprint)

        return ((picture, found_in(picture.layout)) for picture in pictures)

    def _run(self, inputs: Iterator[np.ndarray], count: int) -> Iterator[Detections]:
        """Sends the first batch at once, and waits only when results are taken."""
        sent = ((self.send(stack), real) for stack, real in full_batches(inputs, count))
        return (
            detections
            for found, real in itertools.chain([next(sent)], sent)
            for detections in itertools.islice(map(Detections, *jax.device_get(found)), real)
        )


def full_batches(arrays: Iterable[np.ndarray], size: int) -> Iterator[tuple[np.ndarray, int]]:
    """Yields stacks of `size` arrays, each with how many of them are real.

    The last stack is filled up by repeating its arrays.

    >>> [(stack.tolist(), real) for stack, real in full_batches(np.arange(5), 3)]
    [([0, 1, 2], 3), ([3, 4, 3], 2)]
    """
    for batch in _in_batches(iter(arrays), size):
        yield np.stack([batch[slot % len(batch)] for slot in range(size)]), len(batch)


def _in_batches(items: Iterator[T], count: int) -> Iterator[list[T]]:
    return iter(lambda: list(itertools.islice(items, count)), [])
