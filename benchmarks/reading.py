"""Time and memory for reading large annotation sets, without their images.

python benchmarks/reading.py voc VOCdevkit     # a devkit, or just its annotations
python benchmarks/reading.py write-coco DIR    # invents a file the size of COCO's train2017
python benchmarks/reading.py coco DIR
"""

import argparse
import json
import resource
import sys
import time
from pathlib import Path

import numpy as np

from ssd_jax.data import ReadOptions, open_dataset, require_usable
from ssd_jax.data.report import make_report

IMAGES, BOXES, CLASSES = 120_000, 860_000, 80
POLYGON_POINTS = 28  # makes the file about as large as the real one, which is mostly polygons


def write_coco(folder: Path) -> None:
    rng = np.random.default_rng(0)
    images = [
        {"id": i, "file_name": f"{i:012}.jpg", "width": 640, "height": 480} for i in range(IMAGES)
    ]
    categories = [{"id": i + 1, "name": f"class {i}"} for i in range(CLASSES)]
    polygon = json.dumps([rng.uniform(0, 480, 2 * POLYGON_POINTS).round(2).tolist()])
    boxes = rng.uniform((0, 0, 2, 2), (320, 240, 320, 240), (BOXES, 4)).round(2).tolist()
    owners, labels = rng.integers(IMAGES, size=BOXES), rng.integers(CLASSES, size=BOXES) + 1
    annotations = (
        f'{"," if i else ""}{{"segmentation": {polygon}, "area": {box[2] * box[3]}, "iscrowd": 0, '
        f'"image_id": {owners[i]}, "bbox": {box}, "category_id": {labels[i]}, "id": {i}}}'
        for i, box in enumerate(boxes)
    )
    (folder / "annotations").mkdir(parents=True)
    with (folder / "annotations/instances_train2017.json").open("w") as file:
        file.write(f'{{"images": {json.dumps(images)}, "categories": {json.dumps(categories)}, ')
        file.write('"annotations": [')
        file.writelines(annotations)
        file.write("]}")
        print(f"wrote {file.tell() / 2**20:.0f} MiB")


def measure(folder: Path, options: ReadOptions) -> None:
    start = time.perf_counter()
    dataset = open_dataset(folder, options, images=False)
    read = time.perf_counter()
    require_usable(dataset)
    report = make_report(dataset).to_json()
    done = time.perf_counter()
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 2**30
    print(
        f"{report['images']:,} images and {report['objects']:,} boxes: "
        f"read in {read - start:.1f} s, reported on in {done - read:.1f} s, "
        f"peak memory {peak:.2f} GiB"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("action", choices=("voc", "coco", "write-coco"))
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    if arguments.action == "write-coco":
        write_coco(arguments.folder)
    else:
        measure(arguments.folder, ReadOptions(format=arguments.action))
