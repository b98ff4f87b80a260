"""Pre-labels: detections as a YOLO, VOC or COCO data set, for a labelling tool to correct."""

import json
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar

import yaml
from lxml import etree
from lxml.builder import E
from PIL import ExifTags, Image

from ssd_jax.core.errors import UserError
from ssd_jax.data.discovery.files import IMAGE_SUFFIXES, walk
from ssd_jax.data.discovery.outputs import LABELS, drawn_by_us, read_receipts
from ssd_jax.data.formats.voc import CORNERS
from ssd_jax.data.text import printable
from ssd_jax.inference.frames import Frame
from ssd_jax.inference.prediction import Prediction
from ssd_jax.results.images import LONGEST_SIDE
from ssd_jax.results.output import ImageResult, Output

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")  # XML cannot hold these
_LOSSY = (".avif", ".heic", ".heif", ".hif", ".jfif", ".jpe", ".jpeg", ".jpg", ".mpo")
_PNG_DEPTH = 24  # the byte of a PNG file that gives the bits of a value


class Labels(Output):
    """Writes the data set's images, so that every tool shows them alike.

    Each subclass writes the annotations in its own format.
    """

    images: ClassVar[str] = "images"

    def begin(self) -> None:
        self.classes = [_CONTROL.sub(lambda x: printable(x[0]), name) for name in self.job.classes]
        out = self.job.out
        for path in walk(out) if out.is_dir() and LABELS not in read_receipts(out) else ():
            if path.suffix.lower() in IMAGE_SUFFIXES and not drawn_by_us(path):
                message = f"Pre-labels need a folder of their own, but {out} holds {path}."
                raise UserError(printable(f"{message} Choose another --out."))

    def prepare(self, result: ImageResult) -> str:
        """Copies or encodes a result's image into the data set, and returns its file name."""
        frame, target = result.frame, f"{self.images}/{result.stem}"
        if frame.path and frame.number is None and (suffix := _plain_suffix(frame.path)):
            shutil.copyfile(frame.path, self.place(target + suffix))
        else:
            suffix = _fitting_suffix(frame)
            Image.fromarray(frame.pixels).save(self.place(target + suffix), quality=95)
        return result.stem + suffix


def _objects(found: Prediction) -> Iterator[tuple[int, list[float]]]:
    """Returns the class, from 0, and the corners of each box that has an area after clipping."""
    boxes = found.boxes.astype(float).clip(0, found.size[::-1] * 2).round(2)
    sound = (boxes[:, 2:] > boxes[:, :2]).all(axis=1)
    return zip((found.labels[sound] - 1).tolist(), boxes[sound].tolist(), strict=True)


def _plain_suffix(path: Path) -> str | None:
    """Returns the suffix of a plain JPEG or PNG that can be copied as it is, and otherwise None.

    Tools disagree about EXIF rotation, 16-bit images and other formats.
    """
    try:
        with Image.open(path, formats=["JPEG", "PNG"]) as image, path.open("rb") as file:
            if image.getexif().get(ExifTags.Base.Orientation, 1) != 1 or drawn_by_us(path):
                return None
            if image.format == "PNG":
                return ".png" if file.read(32)[_PNG_DEPTH] <= 8 else None
            return ".jpg" if image.mode in ("L", "RGB") else None
    except Exception:  # decoders raise many kinds of error, and the pixels are at hand
        return None


def _fitting_suffix(frame: Frame) -> str:
    """Returns ".jpg" for a frame from a lossy source, and otherwise ".png"."""
    lossy = frame.rate or (frame.path and frame.path.suffix.lower() in _LOSSY)
    return ".jpg" if lossy and max(frame.pixels.shape) <= LONGEST_SIDE else ".png"


class YoloLabels(Labels):
    """Writes `images/` and `labels/`, with `data.yaml` and, for Label Studio, `classes.txt`."""

    def begin(self) -> None:
        super().begin()
        declaration = {"train": self.images, "names": dict(enumerate(self.classes))}
        yaml.safe_dump(declaration, self.open("data.yaml"), allow_unicode=True, sort_keys=False)
        self.open("classes.txt").writelines(f"{name}\n" for name in self.classes)

    def add(self, result: ImageResult, file_name: str) -> None:
        lines, size = [], result.prediction.size[::-1] * 2
        for index, (left, top, right, bottom) in _objects(result.prediction):
            box = (left + right) / 2, (top + bottom) / 2, right - left, bottom - top
            fractions = (f"{value / side:.8f}" for value, side in zip(box, size, strict=True))
            lines.append(f"{index} {' '.join(fractions)}\n")
        self.place(f"labels/{result.stem}.txt").write_text("".join(lines), newline="")


class VocLabels(Labels):
    """Writes the VOC devkit's folders, and the classes in `dataset_meta.json` for CVAT."""

    images = "JPEGImages"

    def begin(self) -> None:
        super().begin()
        json.dump({"labels": self.classes}, self.open("dataset_meta.json"))
        self._list = self.open("ImageSets/Main/default.txt")

    def add(self, result: ImageResult, file_name: str) -> None:
        height, width = map(str, result.prediction.size)
        size = E.size(E.width(width), E.height(height), E.depth("3"))
        root = E.annotation(E.folder(self.images), E.filename(file_name), size)
        for index, box in _objects(result.prediction):
            corners = E.bndbox(*map(E, CORNERS, map(str, box)))
            root.append(E.object(E.name(self.classes[index]), E.difficult("0"), corners))
        content = etree.tostring(root, encoding="utf-8", pretty_print=True)
        self.place(f"Annotations/{result.stem}.xml").write_bytes(content)
        self._list.write(f"{result.stem}\n")


class CocoLabels(Labels):
    """Writes `images/` and `annotations/instances_default.json`, as CVAT names them.

    Annotations are written as they come, and the far shorter list of images at the end. They carry
    no score, since other programs would then take them for a detector's results.
    """

    def begin(self) -> None:
        super().begin()
        self._file = self.open("annotations/instances_default.json")
        self._images: list[dict[str, object]] = []
        self._objects = 0
        self._file.write('{"info": {}, "licenses": [], "annotations": [')

    def add(self, result: ImageResult, file_name: str) -> None:
        image, size = {"id": len(self._images) + 1, "file_name": file_name}, result.prediction.size
        self._images.append(image | {"width": size[1], "height": size[0]})
        for index, (left, top, right, bottom) in _objects(result.prediction):
            self._objects += 1
            width, height = round(right - left, 2), round(bottom - top, 2)
            annotation = {
                "id": self._objects,
                "image_id": image["id"],
                "category_id": index + 1,
                "bbox": [left, top, width, height],
                "area": round(width * height, 4),
                "segmentation": [],
                "iscrowd": 0,
            }
            self._file.write(("\n" if self._objects == 1 else ",\n") + json.dumps(annotation))

    def finish(self) -> None:
        numbered = enumerate(self.classes, 1)
        categories = [{"id": id_, "name": name, "supercategory": ""} for id_, name in numbered]
        self._file.write(f'\n],\n"images": {json.dumps(self._images)},\n')
        self._file.write(f'"categories": {json.dumps(categories)}}}\n')
