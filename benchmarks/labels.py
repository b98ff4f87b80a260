"""How early `check --report` shows wrong classes, and what it costs on many pictures.

python benchmarks/labels.py plant DIR    # gives 3% of a data set's objects another class
python benchmarks/labels.py write DIR    # invents 100,000 small pictures, to time `check` on
"""

import argparse
import json
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from ssd_jax.data import choose_tones, open_dataset
from ssd_jax.data.sizes import Labelled
from ssd_jax.pages.labels import looks, outliers

PLANTED, FIRST = 0.03, 20
IMAGES, CLASSES, SIDE = 100_000, 200, 64


def plant(folder: Path) -> None:
    dataset, rng = open_dataset(folder), np.random.default_rng(1)
    objects = Labelled.of(dataset.examples)
    wrong, labels = rng.random(len(objects.labels)) < PLANTED, objects.labels.copy()
    present = np.unique(labels)
    labels[wrong] = [rng.choice(present[present != label]) for label in labels[wrong]]
    objects = objects._replace(labels=labels)
    sample = looks.draw_sample(objects, present.tolist())
    likeness = looks.compare(dataset.examples, objects, sample, choose_tones(dataset.examples))
    rows = [pick.row for pick in outliers.look_like_others(objects, likeness, dataset.classes)]
    print(
        f"{wrong.sum():,} of {len(wrong):,} objects have a wrong class,"
        f" and so have {wrong[rows[:FIRST]].sum()} of the first {len(rows[:FIRST])} suspects"
    )


def write(folder: Path) -> None:
    rng = np.random.default_rng(0)
    colours = rng.integers(256, size=(CLASSES, 3)).tolist()
    (folder / "images").mkdir(parents=True)
    images, annotations = [], []
    for index in range(IMAGES):
        picture = Image.fromarray(rng.integers(256, size=(4, 4, 3), dtype=np.uint8))
        picture = picture.resize((SIDE, SIDE))
        for label, x, y, w, h in rng.integers((0, 0, 0, 8, 8), (CLASSES, 40, 40, 24, 24), (3, 5)):
            ImageDraw.Draw(picture).ellipse((x, y, x + w, y + h), tuple(colours[label]))
            box = [int(number) for number in (x, y, w, h)]
            annotations.append(
                {"id": len(annotations), "image_id": index, "category_id": int(label), "bbox": box}
            )
        images.append({"id": index, "file_name": f"{index:06}.jpg", "width": SIDE, "height": SIDE})
        picture.save(folder / "images" / images[-1]["file_name"])
    categories = [{"id": label, "name": f"class {label}"} for label in range(CLASSES)]
    document = {"images": images, "categories": categories, "annotations": annotations}
    (folder / "labels.json").write_text(json.dumps(document))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("action", choices=("plant", "write"))
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    {"plant": plant, "write": write}[arguments.action](arguments.folder)
