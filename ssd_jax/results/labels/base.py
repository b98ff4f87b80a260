"""What the forms of pre-labels share: pictures that every tool shows alike, and sound boxes."""

import re
import shutil
from pathlib import Path
from typing import ClassVar, NamedTuple

from PIL import ExifTags, Image

from ssd_jax.core.errors import UserError
from ssd_jax.data.discovery.files import IMAGE_SUFFIXES, walk
from ssd_jax.data.discovery.outputs import drawn_by_us
from ssd_jax.data.discovery.receipts import LABELS, read_receipts
from ssd_jax.data.text import printable
from ssd_jax.inference.frame import Frame
from ssd_jax.results.jpeg import LONGEST_SIDE
from ssd_jax.results.output import Output, Result

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")  # no XML or line holds them
_LOSSY = (".avif", ".heic", ".heif", ".hif", ".jfif", ".jpe", ".jpeg", ".jpg", ".mpo")
_PNG_DEPTH = 24  # the byte of a PNG file that gives the bits of a value


class Labelled(NamedTuple):
    """One picture of the data set."""

    stem: str
    file_name: str
    width: int
    height: int
    objects: list[tuple[int, list[float]]]  # the class, from 0, and the corners


class Labels(Output):
    """Writes the pictures into `images`. A form adds its annotations."""

    kind = LABELS
    images: ClassVar[str] = "images"

    def annotate(self, picture: Labelled) -> None:
        raise NotImplementedError

    def begin(self) -> None:
        self.classes = [_CONTROL.sub(lambda x: printable(x[0]), name) for name in self.job.classes]
        out = self.job.out
        for path in walk(out) if out.is_dir() and LABELS not in read_receipts(out) else ():
            if path.suffix.lower() in IMAGE_SUFFIXES and not drawn_by_us(path):
                message = f"Pre-labels need a folder of their own, but {out} holds {path}."
                raise UserError(printable(f"{message} Choose another --out."))

    def prepare(self, result: Result) -> Labelled:
        found, (height, width) = result.prediction, result.prediction.size
        boxes = found.boxes.astype(float).clip(0, [width, height] * 2).round(2)
        sound = (boxes[:, 2:] > boxes[:, :2]).all(axis=1)
        objects = list(zip((found.labels[sound] - 1).tolist(), boxes[sound].tolist(), strict=True))
        return Labelled(result.stem, self._write_picture(result), width, height, objects)

    def add(self, result: Result, prepared: Labelled) -> None:
        self.annotate(prepared)

    def _write_picture(self, result: Result) -> str:
        frame = result.frame
        plain = frame.path and frame.number is None and _plain_suffix(frame.path)
        name = result.stem + (plain or _fitting_suffix(frame))
        target = self.place(f"{self.images}/{name}")
        if plain and frame.path:
            shutil.copyfile(frame.path, target)
        else:
            Image.fromarray(frame.pixels).save(target, quality=95)
        return name


def _plain_suffix(path: Path) -> str | None:
    """For a file that can be copied. Tools differ on EXIF rotation, 16 bits and other formats."""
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
    lossy = frame.rate or (frame.path and frame.path.suffix.lower() in _LOSSY)
    return ".jpg" if lossy and max(frame.pixels.shape) <= LONGEST_SIDE else ".png"
