"""COCO: `images/` and `annotations/instances_default.json`, as CVAT names them."""

import json
import shutil
import tempfile
from pathlib import Path

from ssd_jax.results.labels.base import Labelled, Labels


class CocoLabels(Labels):
    """Annotations wait in a second file until the list of images ends. They carry no score,
    which would make them a detector's results to the programs that read them.
    """

    def begin(self) -> None:
        super().begin()
        self._file = self.open("annotations/instances_default.json")
        self._annotations = self.resources.enter_context(
            tempfile.TemporaryFile("w+", dir=Path(self._file.name).parent)  # noqa: SIM115
        )
        self._images = self._objects = 0
        self._file.write('{"info": {}, "licenses": [], "images": [')

    def annotate(self, picture: Labelled) -> None:
        self._images += 1
        image = {"file_name": picture.file_name, "width": picture.width, "height": picture.height}
        self._file.write(_entry(self._images, image))
        for index, (left, top, right, bottom) in picture.objects:
            self._objects += 1
            width, height = round(right - left, 2), round(bottom - top, 2)
            annotation = {
                "image_id": self._images,
                "category_id": index + 1,
                "bbox": [left, top, width, height],
                "area": round(width * height, 4),
                "segmentation": [],
                "iscrowd": 0,
            }
            self._annotations.write(_entry(self._objects, annotation))

    def finish(self) -> None:
        self._file.write('\n], "categories": [')
        for number, name in enumerate(self.classes, 1):
            self._file.write(_entry(number, {"name": name, "supercategory": ""}))
        self._file.write('\n], "annotations": [')
        self._annotations.seek(0)
        shutil.copyfileobj(self._annotations, self._file)
        self._file.write("\n]}\n")


def _entry(number: int, fields: dict[str, object]) -> str:
    """The next line of a list whose ids count from 1."""
    return ("\n" if number == 1 else ",\n") + json.dumps({"id": number, **fields})
