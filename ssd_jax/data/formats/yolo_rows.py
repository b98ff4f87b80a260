"""Works out what the numbers in a row of YOLO labels mean.

A row is a class and then a box, a box with keypoints, or a polygon. Detectors and trackers add
tags: a confidence, a track id or both. Nothing marks which, so a sample of the rows decides.
"""

import enum
import math
from collections.abc import Sequence

import numpy as np

from ssd_jax.data.discovery.files import FileError
from ssd_jax.data.formats.box_layouts import all_to_corners, misfits, to_corners
from ssd_jax.data.formats.records import Box, enclose
from ssd_jax.data.options import BoxLayout

_LARGEST_FRACTION = 2  # a box may hang over the edge, but not by a whole image
_LOWEST_CONFIDENCE = 0.1  # below it lies a detector's unfiltered output
_MOST = 0.9  # the share of the rows that must agree with a form


class RowForm(enum.Enum):
    """How to read the rows that hold more than a class and a box."""

    POLYGONS = "polygons"
    KEYPOINTS = "a box and keypoints"
    TAGS_LAST = "a box or polygon, and then a confidence, a track id or both"
    TAG_FIRST = "a confidence or a track id, and then a box"


def read_numbers(line: str) -> list[float]:
    """Returns the numbers in a row, or raises `FileError` if it holds anything else."""
    try:
        numbers = list(map(float, line.split()))
        if math.isfinite(sum(numbers)):
            return numbers
    except ValueError:
        pass
    raise FileError(
        f"{line.strip()[:60]!r} is not numbers with decimal points and spaces between them, such "
        "as '0 0.5 0.5 0.2 0.1'"
    )


def read_box(values: Sequence[float], form: RowForm, layout: BoxLayout) -> Box:
    """Returns the corners of the box in a row, which is given without its class."""
    if len(values) != 4:
        values = _shape(values, form)
    if (largest := max(map(abs, values))) >= _LARGEST_FRACTION:
        other = "" if len(values) == 4 else ", a track id or a keypoint's flag"
        raise FileError(
            f"{largest:g} looks like pixels{other}, but YOLO coordinates are fractions of the "
            "image, from 0 to 1"
        )
    return to_corners(layout, *values) if len(values) == 4 else enclose(values[::2], values[1::2])


def _shape(values: Sequence[float], form: RowForm) -> Sequence[float]:
    """Returns only the numbers of a row's box or polygon, without its keypoints and tags."""
    size = len(values)
    if size > 4 and form is RowForm.KEYPOINTS:
        return values[:4]
    if size == 5 and form is RowForm.TAG_FIRST:
        shape, tags = values[1:], values[:1]
    elif size > 4 and form is RowForm.TAGS_LAST:
        end = size - 1 if size % 2 else size - 2
        shape, tags = values[:end], values[end:]
        if not size % 2 and not _are_tags(tags):
            return values
    elif size > 4 and not size % 2:
        return values
    elif size > 4 and values[-1] % 1 == 0:  # CVAT gives only the objects in tracks an id
        shape, tags = values[:-1], values[-1:]
    else:
        raise FileError(
            f"{size + 1} numbers, where a box has 5 (class, centre x, centre y, width, height) and "
            "a polygon a class and pairs. For keypoints, put kpt_shape in data.yaml"
        )
    if not _are_tags(tags):
        raise FileError(
            f"{tags[0]:g} beside the box is neither a track id nor a confidence score from "
            f"{_LOWEST_CONFIDENCE} to 1. Filter a detector's output, and give rotated boxes by "
            "their four corners"
        )
    return shape


def _are_tags(tags: Sequence[float]) -> bool:
    """Returns whether one or two numbers can be a confidence, a track id, or one of each."""
    ids = [tag % 1 == 0 for tag in tags]
    scores = [_LOWEST_CONFIDENCE <= tag <= 1 for tag in tags]
    if len(tags) == 1:
        return ids[0] or scores[0]
    return (scores[0] and ids[1]) or (ids[0] and tags[0] > 1 and scores[1])


def choose_form(rows: Sequence[Sequence[float]]) -> RowForm:
    """Returns the form that best explains rows of over four numbers, given without their class."""
    if not rows:
        return RowForm.POLYGONS
    usual = np.bincount([len(row) for row in rows]).argmax()
    table = np.array([row for row in rows if len(row) == usual])
    if len(table) >= _MOST * len(rows):
        if usual == 5 and _fit(table[:, 1:]) and not _fit(table[:, :4]):
            return RowForm.TAG_FIRST
        if _have_keypoints(table):
            return RowForm.KEYPOINTS
    even = [row for row in rows if not len(row) % 2]
    tagged = [row for row in even if _are_tags(row[-2:])]
    damaged = len(rows) < 4 and any(len(row) > 6 for row in rows)  # rows that ran together, say
    if damaged or len(even) - len(tagged) > (1 - _MOST) * len(rows):
        return RowForm.POLYGONS
    # A polygon that ends on the image's edge also ends in 0 or 1.
    if tagged and max(max(row[-2:]) for row in tagged) <= 1:
        boxes = all(len(row) == 6 for row in tagged) and _fit(np.array([row[:4] for row in tagged]))
        return RowForm.TAGS_LAST if boxes else RowForm.POLYGONS
    return RowForm.TAGS_LAST


def _fit(boxes: np.ndarray, share: float = _MOST) -> bool:
    """Returns whether at least `share` of `[n, 4]` centres and sizes are boxes in the image."""
    corners = all_to_corners("centre-size", boxes)
    return bool(np.mean(~misfits(corners, 1) & (boxes[:, 2:] > 0).all(axis=1)) >= share)


def _have_keypoints(table: np.ndarray) -> bool:
    """Returns whether rows of one length are a box and points of (x, y) or (x, y, visibility)."""
    if table.shape[1] == 6 and all(_are_tags(row[4:]) for row in table.tolist()):
        return False
    centres, sizes, fit = table[:, None, :2], table[:, None, 2:4], _fit(table[:, :4], 0.75)
    for tags in (0, 1, 2):
        rest = table[:, 4 : table.shape[1] - tags]
        if tags and not all(_are_tags(row[-tags:]) for row in table.tolist()):
            continue
        for numbers in (3, 2):
            if not rest.size or rest.shape[1] % numbers:
                continue
            points = rest.reshape(len(table), -1, numbers)
            flags, places = points[..., 2:], points[..., :2]
            if flags.size and np.isin(flags, (0, 1, 2)).all() and (fit or (flags == 2).any()):
                return True
            inside = (abs(places - centres) <= 0.6 * sizes).all(axis=2) | (places <= 0).all(axis=2)
            if fit and inside.mean() >= _MOST and not _are_outlines(table[:, : 4 + rest.shape[1]]):
                return True
    return False


def _are_outlines(table: np.ndarray) -> bool:
    """Returns whether most rows, read as polygons, trace a plausible outline.

    A row that starts with a box seldom does, because its size, read as a vertex, lies anywhere.
    """
    points = table[:, : table.shape[1] // 2 * 2].reshape(len(table), -1, 2)
    edges = np.roll(points, -1, axis=1) - points
    following = np.roll(edges, -1, axis=1)
    turns = edges[..., 0] * following[..., 1] - edges[..., 1] * following[..., 0]
    convex = (turns > 0).all(axis=1) | (turns < 0).all(axis=1)
    reach = np.linalg.norm(points[:, 1:] - points[:, :1], axis=2)
    step, rest = reach[:, 0], reach[:, 1:].max(axis=1)
    closed = reach[:, -1] == 0
    return bool(np.mean((convex & (step <= 2 * rest)) | (step <= rest / 4) | closed) > 0.5)
