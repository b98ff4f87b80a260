"""Pictures of arrows in any colour, size and tilt, under class names that give no hint."""

import numpy as np
from PIL import Image, ImageDraw

from ssd_jax.data import from_arrays

ARROW = np.array([(-1, -0.2), (0.2, -0.2), (0.2, -0.6), (1, 0), (0.2, 0.6), (0.2, 0.2), (-1, 0.2)])


def draw(rng, degrees, side):
    """`degrees` gives each class the directions that its arrows may point in."""
    clouds = Image.fromarray(rng.integers(70, 190, (6, 6, 3), np.uint8))
    picture, boxes, names = clouds.resize((side, side), Image.Resampling.BICUBIC), [], []
    for cell in rng.permutation(4)[: rng.integers(1, 4)]:
        label = rng.integers(len(degrees))
        angle = np.radians(rng.choice(degrees[label]) + rng.uniform(-15, 15))
        turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
        center = 0.25 + 0.5 * np.array(divmod(cell, 2)) + rng.uniform(-0.04, 0.04, 2)
        points = side * (center + rng.uniform(0.09, 0.2) * ARROW @ turn)
        color = tuple(rng.choice([10, 50, 210, 250], 3).tolist())
        ImageDraw.Draw(picture).polygon(points.ravel().tolist(), color)
        boxes.append([*points.min(axis=0), *points.max(axis=0)])
        names.append("pqrs"[label])
    return np.asarray(picture), boxes, names


def arrows(degrees, train=60, test=0, side=128):
    rng = np.random.default_rng(0)
    items = [draw(rng, degrees, side) for _ in range(train + test)]
    return from_arrays(items[:train], test=items[train:])
