"""Reads images, makes the network's inputs from them, and sends those to the devices in batches."""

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

from ssd_jax.core.priors import Size
from ssd_jax.core.structs import Detections, Prediction
from ssd_jax.data import Example, Tones, load_pixels, printable, read_image
from ssd_jax.data.images import stated_pixels
from ssd_jax.data.prefetch import prefetch
from ssd_jax.data.sizes import group_by
from ssd_jax.inference.frames import Frame
from ssd_jax.inference.tiles import Layout, lay_out
from ssd_jax.models import Blueprint

AnyImage = str | os.PathLike[str] | np.ndarray | Image.Image | Example | Frame

MOST_READ_AHEAD = 25_000_000  # pixels of an image; larger ones are read one at a time
PIXELS_PER_DEVICE = 32 * 300 * 300  # a batch that keeps an accelerator busy

Detected = Iterator[tuple["PreparedImage", Prediction]]
T = TypeVar("T")


class PreparedImage(NamedTuple):
    """An image as the caller gave it, with the network's inputs for it."""

    image: Any
    layout: Layout
    inputs: Iterable[np.ndarray]  # one for each tile
    note: str  # a warning if its scale was guessed, and otherwise empty


def prepare(image: AnyImage, blueprint: Blueprint, *, bgr: bool, keep: bool) -> PreparedImage:
    """Reads an image, and returns it with its layout and the network's inputs.

    An image that is one input is resized here. Tiles are cut as they are needed. With `keep`, a
    frame holds on to its pixels, so that drawing need not read them again.
    """
    preprocess, name = blueprint.preprocess, _name(image)
    if isinstance(image, Frame) and image.size and image.resized and preprocess.antialias:
        layout, note = lay_out(name, image.size, blueprint)
        if layout.is_whole:
            return PreparedImage(image, layout, [image.resized(layout.size)], note)
    read = copy.copy(image) if isinstance(image, Frame) and not keep else image
    pixels = pixels_of(read, preprocess.tones, bgr=bgr)
    layout, note = lay_out(name, pixels.shape[:2], blueprint)
    cut = functools.partial(layout.cut, pixels, antialias=preprocess.antialias)
    tiles = layout.tiles
    inputs = [cut(tiles[0])] if len(tiles) == 1 else prefetch(cut, tiles, ahead=2)
    return PreparedImage(image, layout, inputs, note)


def pixels_of(image: AnyImage, tones: Tones | None, *, bgr: bool = False) -> np.ndarray:
    """Returns any kind of image as upright uint8 RGB. `bgr` applies only to arrays."""
    if isinstance(image, Frame):
        return image.pixels
    if isinstance(image, Example):
        return load_pixels(image, tones=tones)
    pixels = read_image(Path(image) if isinstance(image, os.PathLike) else image, tones=tones)
    return pixels[..., ::-1] if bgr and is_array(image) else pixels


def is_array(image: AnyImage) -> bool:
    """Returns whether an image is an array of NumPy, JAX or another library that NumPy reads."""
    return hasattr(image, "__array__")


def is_huge(image: AnyImage) -> bool:
    """Returns whether an image is too large to read ahead. One in memory already never is."""
    if isinstance(image, Example):
        return image.height * image.width > MOST_READ_AHEAD
    if isinstance(image, Frame):
        return image.time is None and image.path is not None and is_huge(image.path)
    return isinstance(image, str | os.PathLike) and stated_pixels(Path(image)) > MOST_READ_AHEAD


def _name(image: AnyImage) -> str:
    if isinstance(image, str | os.PathLike):
        return printable(os.fspath(image))
    return printable(image.name) if isinstance(image, Example | Frame) else "An image"


@dataclasses.dataclass(frozen=True)
class Batching:
    """Groups images' inputs into batches of few shapes, and returns each image's detections.

    Attributes:
        send: Starts the devices on `[B, height, width, 3]` inputs.
        blueprint: The detector's description.
        devices: The number of devices.
    """

    send: Callable[[np.ndarray], Detections]
    blueprint: Blueprint
    devices: int

    def batch_size(self, size: Size | None = None) -> int:
        """Returns the batch size for inputs of a size, by default the run's.

        On a CPU it is one input for each device, since larger batches are no faster there.
        """
        pixels = math.prod(size or self.blueprint.preprocess.size)
        each = 1 if jax.default_backend() == "cpu" else PIXELS_PER_DEVICE // pixels
        return self.devices * min(max(each, 1), 32)

    def one_by_one(self, images: Iterator[PreparedImage]) -> Detected:
        """Yields each image with its detections, and only then takes the next image."""
        start = functools.partial(self._start, few=True)
        return itertools.chain.from_iterable(map(start, _in_batches(images, 1)))

    def ahead(self, images: Iterator[PreparedImage]) -> Detected:
        """Yields each image with its detections, while the devices work on the next batch."""
        started: Detected = iter(())
        for number, batch in enumerate(_in_batches(images, self.batch_size())):
            # For an image or two, a full batch is not worth compiling.
            following = self._start(batch, few=number == 0 and len(batch) <= self.devices)
            yield from started
            started = following
        yield from started

    def _start(self, images: list[PreparedImage], few: bool) -> Detected:
        """Starts the devices on some images, and returns an iterator over their results.

        Inputs of one size share batches, whichever images they come from. With `few`, a batch has
        only one input for each device.
        """
        results = {}
        for size, of_size in group_by(images, lambda prepared: prepared.layout.size).items():
            inputs = itertools.chain.from_iterable(prepared.inputs for prepared in of_size)
            results[size] = self._run(inputs, self.devices if few else self.batch_size(size))

        def found_in(layout: Layout) -> Prediction:
            own = itertools.islice(results[layout.size], len(layout.tiles))
            return layout.join(own, self.blueprint)

        return ((prepared, found_in(prepared.layout)) for prepared in images)

    def _run(self, inputs: Iterator[np.ndarray], count: int) -> Iterator[Detections]:
        """Returns an iterator over each input's detections, computed in batches of `count`.

        The first batch is sent at once. The host waits only when a result is taken.
        """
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
