"""The settings for reading a data set whose files can be understood in more than one way."""

import dataclasses
from typing import Literal

BoxLayout = Literal["corners", "corner-size", "centre-size"]


@dataclasses.dataclass(frozen=True)
class ReadOptions:
    """How to read a data set whose files can be understood in more than one way."""

    format: Literal["auto", "voc", "coco", "yolo", "csv", "labelme"] = "auto"
    """Which annotations to read, where a folder holds more than one kind."""

    class_case: Literal["refuse", "merge", "keep"] = "refuse"
    """For freely typed names such as Dog and dog: merge them into one class, or keep both."""

    size_mismatch: Literal["refuse", "scale", "keep"] = "refuse"
    """Where an annotation states another size than its image has: scale the boxes, or keep them."""

    image_dir: str | None = None
    """The folder of the images, where it lies elsewhere or several hold the same names."""

    box_layout: BoxLayout | None = None
    """What the four numbers of a box are, in place of the format's own meaning."""

    repeats: Literal["drop", "keep"] = "drop"
    """For an object that an annotation lists twice, with the same class and box."""

    rotation: Literal["infer", "stated"] = "infer"
    """Whether all the evidence or only the stated size decides if boxes follow EXIF rotation."""

    skip_broken: bool = False
    """Leave out images whose file or annotation is missing or damaged, instead of stopping."""

    def over(self, base: "ReadOptions") -> "ReadOptions":
        """Returns `base`, overridden by those of these options that differ from their default."""
        defaults = vars(ReadOptions())
        changed = {name: value for name, value in vars(self).items() if value != defaults[name]}
        return dataclasses.replace(base, **changed)


def setting(assignment: str) -> str:
    """Returns both command-line spellings of a reading option, for a message from any command."""
    return f"--reading.{assignment} (for train: --config.reading.{assignment})"
