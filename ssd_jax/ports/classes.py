"""Class names for an imported checkpoint, which does not store any."""

import collections
from collections.abc import Sequence
from pathlib import Path

from ssd_jax.core.errors import UserError
from ssd_jax.data.discovery.files import FileError, read_lines
from ssd_jax.data.formats.classes import tidy

_GAP = "N/A"

_VOC = """aeroplane, bicycle, bird, boat, bottle, bus, car, cat, chair, cow, diningtable, dog,
horse, motorbike, person, pottedplant, sheep, sofa, train, tvmonitor"""
_COCO_BY_ID = """person, bicycle, car, motorcycle, airplane, bus, train, truck, boat, traffic light,
fire hydrant, N/A, stop sign, parking meter, bench, bird, cat, dog, horse, sheep, cow, elephant,
bear, zebra, giraffe, N/A, backpack, umbrella, N/A, N/A, handbag, tie, suitcase, frisbee, skis,
snowboard, sports ball, kite, baseball bat, baseball glove, skateboard, surfboard, tennis racket,
bottle, N/A, wine glass, cup, fork, knife, spoon, bowl, banana, apple, sandwich, orange, broccoli,
carrot, hot dog, pizza, donut, cake, chair, couch, potted plant, bed, N/A, dining table, N/A, N/A,
toilet, N/A, tv, laptop, mouse, remote, keyboard, cell phone, microwave, oven, toaster, sink,
refrigerator, N/A, book, clock, vase, scissors, teddy bear, hair drier, toothbrush"""


def usual_classes(count: int) -> tuple[str, tuple[str, ...]]:
    """Returns a description and the names of the usual class list that has `count` classes.

    The count excludes background. If no known list has that many, the classes are numbered.

    >>> usual_classes(90)[1][10:13]
    ('fire hydrant', 'unused 12', 'stop sign')
    """
    voc, by_id = ([name.strip() for name in names.split(",")] for names in (_VOC, _COCO_BY_ID))
    coco = [name for name in by_id if name != _GAP]
    known = {
        20: ("PASCAL VOC's", voc),
        80: ("COCO's", coco),
        90: ("COCO's, by category id", by_id),
        200: ("COCO's, then unused ones", coco + [_GAP] * 120),  # as amdegroot's config has it
    }
    numbered = "unknown, so numbered", [f"class {label}" for label in range(1, count + 1)]
    description, names = known.get(count, numbered)
    return description, _name_gaps(names)


def read_classes(path: Path, count: int) -> tuple[str, ...]:
    """Returns the `count` class names in a text file, which has one name on each line.

    The file may begin with a line for the background, which is skipped.
    """
    try:
        names = [tidy(line) for line in read_lines(path)]
    except FileError as error:
        raise UserError(f"{path} {error}.") from None
    first = names[0].lower() if names else ""
    if first == "__background__" or (first == "background" and len(names) > count):
        del names[0]
    if len(names) != count:
        raise UserError(
            f"{path} has {len(names)} names, one a line, and the checkpoint has {count} classes"
            " besides background."
        )
    classes = _name_gaps(names)
    name, uses = collections.Counter(classes).most_common(1)[0]
    if uses > 1:
        raise UserError(f"{path} has {name!r} {uses} times. Write {_GAP} for an unused label.")
    return classes


def _name_gaps(names: Sequence[str]) -> tuple[str, ...]:
    """Returns the names with each `N/A` replaced by `unused LABEL`.

    Classes are paired by name, so names must be unique. Dropping the unused labels instead would
    change the softmax.
    """
    return tuple(f"unused {label}" if name == _GAP else name for label, name in enumerate(names, 1))
