"""The AP of held-out pictures, alone and joined into 4×4 mosaics, and the memory that those take.

python benchmarks/mosaic.py RUN DATA SPLIT
"""

import resource
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

import ssd_jax
from ssd_jax.cli.runtime import start_jax
from ssd_jax.data import Example, ReadOptions, load_pixels, open_dataset
from ssd_jax.inference.scoring import predict_and_score

SIDE, MOST_MOSAICS = 4, 4


def main(run: str, data: str, split: str) -> None:
    start_jax()
    detector, dataset = ssd_jax.load(run), open_dataset(data, ReadOptions())
    examples, count = dataset.splits[split], SIDE**2
    parts = examples[: min(len(examples) // count, MOST_MOSAICS) * count]
    with tempfile.TemporaryDirectory() as folder:
        starts = range(0, len(parts), count)
        mosaics = [join(parts[at : at + count], Path(folder, f"{at}.png")) for at in starts]
        for name, scale, pictures in ("mosaics", 1, mosaics), ("parts", "auto", parts):
            scores = predict_and_score(detector.with_scale(scale), pictures, dataset.classes)[1]
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
            figures = "mAP {map_area:.1%}, COCO AP {coco_ap:.1%}".format_map(scores.to_json())
            size = f"{pictures[0].width}×{pictures[0].height}"
            print(f"{len(pictures):3} {name:7} of {size:9}: {figures}, {peak} MiB so far")


def join(parts: Sequence[Example], path: Path) -> Example:
    width, height = max(part.width for part in parts), max(part.height for part in parts)
    mosaic, boxes = Image.new("RGB", (SIDE * width, SIDE * height)), []
    for index, part in enumerate(parts):
        corner = index % SIDE * width, index // SIDE * height
        mosaic.paste(Image.fromarray(load_pixels(part)), corner)
        boxes.append(part.boxes + corner * 2)
    mosaic.save(path, compress_level=0)
    marks = {
        name: np.concatenate([getattr(part, name) for part in parts])
        for name in ("labels", "difficult", "crowd")
    }
    return Example(path.stem, path, mosaic.height, mosaic.width, np.concatenate(boxes), **marks)


if __name__ == "__main__":
    main(*sys.argv[1:])
