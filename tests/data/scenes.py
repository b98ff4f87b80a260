"""Generated photographs and videos, for the tests of what looks alike."""

import io

import numpy as np
from PIL import Image, ImageDraw

from ssd_jax.data import Dataset, Example, open_dataset

SIZE = (320, 240)


def scenery(seed, size=SIZE):
    """Smooth hills with finer ones on them."""
    rng = np.random.default_rng(seed)
    coarse, fine = (
        Image.fromarray(rng.integers(0, 256, (size[1] // cell, size[0] // cell, 3), np.uint8))
        for cell in (40, 8)
    )
    return Image.blend(*(layer.resize(size, Image.BICUBIC) for layer in (coarse, fine)), 0.3)


def shot(name, background, boxes=((20, 20, 80, 60),), label=1, colour="white", **save):
    """An example whose objects are painted on `background`, and saved in memory."""
    image = background.copy()
    for box in boxes if colour else ():
        ImageDraw.Draw(image).rectangle([int(side) for side in box], colour)
    file = io.BytesIO()
    image.save(file, **{"format": "JPEG", "quality": 85} | save)
    boxes, no = np.array(boxes, float).reshape(-1, 4), np.zeros(len(boxes), bool)
    labels = np.full(len(boxes), label, np.int32)
    return Example(name, file.getvalue, image.height, image.width, boxes, labels, no, no)


def video(seed, frames, pan=0, background=None):
    """Each frame's background and its one moving box."""
    rng = np.random.default_rng([seed, 1])
    world = background or scenery(seed, (SIZE[0] + pan * frames, SIZE[1]))
    start, end = rng.uniform(0, 200, (2, 2))
    for frame, (x, y) in enumerate(np.linspace(start, end, frames)):
        yield world.crop((pan * frame, 0, pan * frame + SIZE[0], SIZE[1])), [(x, y, x + 36, y + 36)]


def read(*unsplit, **splits):
    examples = [*unsplit, *(example for members in splits.values() for example in members)]
    return open_dataset(Dataset(("dog", "cat", "cow"), examples, splits))
