"""Anything that a detector is given, read and made ready for its network."""

import copy
import functools
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from ssd_jax.core.errors import UserError
from ssd_jax.core.priors import Size
from ssd_jax.data import Example, Tones, load_pixels, printable, read_image
from ssd_jax.data.images import stated_pixels
from ssd_jax.data.prefetch import prefetch
from ssd_jax.inference.frame import Frame
from ssd_jax.inference.scale import lay_out
from ssd_jax.inference.tiles import Layout
from ssd_jax.models import Blueprint

AnyImage = str | os.PathLike[str] | np.ndarray | Image.Image | Example | Frame

MOST_READ_AHEAD = 25_000_000  # pixels of a picture; larger ones are read one at a time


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
