"""`finetune` on generated scenes at both ends of the range of scales.

    python benchmarks/scales.py tiny|mixed WORKDIR [STEPS]

`tiny` has objects of 6 to 12 pixels in scenes of 2560×2560. `mixed` has objects of 20 pixels in
scenes of 960×960, and a third of its scenes also hold one that fills them.
"""

import sys

import numpy as np
from PIL import Image, ImageDraw

import ssd_jax
from ssd_jax.cli.runtime import start_jax
from ssd_jax.data import from_arrays, load_pixels
from ssd_jax.data.sizes import iou

SHAPES = {"disc": ImageDraw.ImageDraw.ellipse, "block": ImageDraw.ImageDraw.rectangle}
# The side of a scene, its small objects' sides and number, and the scenes to train on and to score.
SETS = {"tiny": (2560, (6, 12), 100, 30, 6), "mixed": (960, (18, 22), 6, 150, 45)}


def scene(rng: np.random.Generator, kind: str) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """Returns shapes of any colour on a mottled ground, with their boxes and classes."""
    side, (least, most), count = SETS[kind][:3]
    clouds = Image.fromarray(rng.integers(70, 150, (side // 40, side // 40, 3), np.uint8))
    image = clouds.resize((side, side), Image.Resampling.BICUBIC)
    cells = np.column_stack(divmod(rng.choice((side // 40) ** 2, count, False), side // 40))
    corners = 40 * cells + rng.integers(40 - most, size=(count, 2))
    boxes = np.hstack([corners, corners + rng.integers(least, most + 1, (count, 1))])
    colours = rng.integers(170, 256, (count, 3))
    if kind == "mixed" and rng.random() < 1 / 3:
        margins = rng.integers(side // 20, size=4)
        boxes = np.vstack([[*margins[:2], *(side - margins[2:])], boxes])
        colours = np.vstack([rng.integers(0, 60, 3), colours])
    names = rng.choice(list(SHAPES), len(boxes)).tolist()
    for box, colour, name in zip(boxes, colours, names, strict=True):
        SHAPES[name](ImageDraw.Draw(image), (box - (0, 0, 1, 1)).tolist(), tuple(colour.tolist()))
    noise = rng.integers(-8, 9, (side, side, 1), np.int16)
    return (np.asarray(image) + noise).clip(0, 255).astype(np.uint8), boxes, names


def main(kind: str, workdir: str, steps: str | None = None) -> None:
    start_jax()
    rng = np.random.default_rng(0)
    train, val = ([scene(rng, kind) for _ in range(count)] for count in SETS[kind][3:])
    result = ssd_jax.train(from_arrays(train, val=val), workdir=workdir, steps=steps and int(steps))
    print(result)
    times, large, strays = [], [], 0
    for example in result.held_out:
        hits = iou(example.boxes, result.detector(load_pixels(example)).boxes) > 0.5
        times += hits.sum(axis=1).tolist()
        large += (example.boxes[:, 2] - example.boxes[:, 0] > 100).tolist()
        strays += int(np.sum(~hits.any(axis=0)))
    for name, own in ("small", ~np.array(large)), ("large", np.array(large)):
        print(f"{np.sum(np.array(times)[own] == 1)} of {own.sum()} {name} objects are found once.")
    print(f"{strays} boxes lie on no object.")


if __name__ == "__main__":
    main(*sys.argv[1:])
