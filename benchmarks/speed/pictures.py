"""Generated pictures that cost about as much to decode as photographs do."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from benchmarks.speed.cases import CLASSES, PADDING, Photo

_VOC_SIZES = ((500, 375), (500, 375), (500, 333), (375, 500))


def write_photos(folder: Path, count: int = 128, seed: int = 0) -> list[Photo]:
    """JPEGs like VOC's in size and in objects: about three each, and 56 in the last."""
    rng, photos = np.random.default_rng(seed), []
    for index in range(count):
        size = _VOC_SIZES[rng.integers(len(_VOC_SIZES))]
        objects = PADDING if index == count - 1 else min(rng.geometric(0.36), PADDING)
        boxes = _boxes(rng, objects) * (size * 2)
        picture = texture(rng, size)
        for box in boxes.round().astype(int).tolist():
            extent = box[2] - box[0], box[3] - box[1]
            mask = Image.new("L", extent)
            ImageDraw.Draw(mask).ellipse((0, 0, *extent), 255)
            picture.paste(texture(rng, extent), box[:2], mask)
        path = folder / f"{index:04}.jpg"
        picture.save(path, quality=98)  # which gives about the size of VOC's files
        photos.append(Photo(path, *size, boxes, rng.integers(1, CLASSES + 1, objects)))
    return photos


def texture(rng: np.random.Generator, size: tuple[int, int]) -> Image.Image:
    """Noise of (width, height) with detail at every scale, as a photograph has."""
    pixels = np.full((size[1], size[0], 3), rng.uniform(70, 180, 3), np.float32)
    for cell, contrast in ((128, 0.45), (32, 0.25), (8, 0.18), (2, 0.14)):
        shape = size[1] // cell + 2, size[0] // cell + 2
        # Brightness varies more than colour does.
        noise = rng.integers(0, 192, (*shape, 1)) + rng.integers(0, 64, (*shape, 3))
        layer = Image.fromarray(noise.astype(np.uint8)).resize(size, Image.Resampling.BILINEAR)
        pixels += contrast * (np.asarray(layer, np.float32) - 128)
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def _boxes(rng: np.random.Generator, count: int) -> np.ndarray:
    """Corners in fractions. The more objects a picture has, the smaller they are."""
    sides = rng.lognormal(-0.5, 0.5, (count, 1)) * rng.lognormal(0, 0.3, (count, 2))
    sides = (sides / np.sqrt(count)).clip(0.03, 0.98)
    corner = rng.uniform(0, 1 - sides)
    return np.concatenate([corner, corner + sides], axis=1)
