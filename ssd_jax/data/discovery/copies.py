"""Finds the copies of images: saved again, resized, turned, or augmented by Roboflow."""

import functools
import hashlib
import itertools
import math
import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from ssd_jax.data import thumbnails
from ssd_jax.data.discovery.neighbours import (
    Gallery,
    Signature,
    candidates,
    slopes,
    squared_distances,
)
from ssd_jax.data.sizes import area, group_by, iou

MAX_VERSIONS = 10  # if more images share a source name, such as "image_jpg", they are unrelated

_NOMINATED = 6.0  # the largest root mean square difference, of 255, that is worth a closer look
_SLOPE_NOISE = 1.0  # the grey levels by which saving again may change the gap between two slopes
_ALIGNED = 0.65  # the correlation from which two versions of one source show the same scene

Turns = tuple[int, int]  # for each of two images, the turn in which they would lie alike


def source_name(name: str) -> str | None:
    """Returns the `NAME` of an image that Roboflow named `NAME.rf.HASH`, and None for others.

    The augmented versions of one photograph share it, and so may unrelated images by chance.
    """
    match = re.fullmatch(r"(?:.*/)?(.+?)(?:\.rf\.[0-9A-Za-z]+(?:_[a-z]+)?)+", name)
    return match[1] if match else None


def sketch_of(picture: Signature) -> Signature:
    """Returns the signature with its thumbnail shrunk and its name hashed, as a run stores it."""
    if picture.is_sketch:
        return picture
    source = (source_name(picture.name) or "").encode(errors="replace")
    name = f"{hashlib.sha256(source).hexdigest()[:16]}.rf.0" if source else ""
    sketch = picture.thumbnail and thumbnails.make_sketch(picture.thumbnail)
    return picture._replace(name=name, thumbnail=sketch)


def find_copies(pictures: Sequence[Signature], known: Sequence[Signature]) -> dict[int, Signature]:
    """Returns, by index into `pictures`, the known image that each is a copy of, if any."""
    # A digest alone may miss the low bits of a 16-bit image.
    exact = {(p.digest, p.thumbnail): p for p in known if p.digest}
    versions = group_by((p for p in known if p.thumbnail), lambda p: source_name(p.name))
    nominees = _nominate(pictures, known)
    copies = {}
    for index, picture in enumerate(pictures):
        source = source_name(picture.name)
        namesakes = versions.get(source, []) if source and picture.thumbnail else []
        similar = nominees.get(index, ())
        twins = itertools.chain(
            filter(None, [exact.get((picture.digest, picture.thumbnail))]),
            (known[near] for near, turns in similar if same_picture(picture, known[near], turns)),
            (other for other in namesakes[:MAX_VERSIONS] if same_source(picture, other)),
        )
        if twin := next(twins, None):
            copies[index] = twin
    return copies


def turned_pairs(pictures: Sequence[Signature]) -> list[tuple[int, int]]:
    """Returns pairs of indices that connect each image with its flipped and turned copies."""
    return [
        (index, other)
        for index, nominees in _nominate(pictures, pictures, only_earlier=True).items()
        for other, turns in nominees
        if turns[0] != turns[1] and same_picture(pictures[index], pictures[other], turns)
    ]


def _nominate(
    pictures: Sequence[Signature], known: Sequence[Signature], *, only_earlier: bool = False
) -> dict[int, list[tuple[int, Turns]]]:
    """Returns, by index into `pictures`, the known images that each may be a copy of.

    These are the nearest in colours and the nearest in boxes, in any turn. Each is given by its
    index and the turns. `only_earlier` is for comparing a list with itself, and leaves out the
    image itself and those after it.
    """
    if not (pictures and known):
        return {}
    # Where noise could decide which turn is the steepest, an image is looked for in each of them.
    asked, owners, own_turns = _steepest_turns(pictures, _SLOPE_NOISE)
    stored, known_owners, known_turns = _steepest_turns(known, None)
    limit = 192 * _NOMINATED**2
    best: dict[int, list[tuple[float, int, int]]] = defaultdict(lambda: [(math.inf, 0, 0)] * 2)
    for rows, columns in candidates(asked, stored):
        distances = squared_distances(asked.colours[rows], stored.colours[columns])
        if only_earlier:
            distances[owners[rows, None] <= known_owners[columns]] = np.inf
        if not (close := distances.min(axis=1) < limit).any():
            continue
        rows, distances = rows[close], distances[close]
        # Where objects are too small to show, the nearest image is the one with the same boxes.
        moved = squared_distances(asked.mean_boxes[rows], stored.mean_boxes[columns])
        distances[distances >= limit] = np.inf
        for kind, costs in enumerate((distances, distances + 1e6 * moved)):
            nearest = costs.min(axis=1), rows, columns[costs.argmin(axis=1)]
            for cost, row, column in zip(*(values.tolist() for values in nearest), strict=True):
                found = best[owners.item(row)]
                found[kind] = min(found[kind], (cost, row, column))
    return {
        owner: [
            (int(known_owners[column]), (int(own_turns[row]), int(known_turns[column])))
            for row, column in dict.fromkeys(each[1:] for each in found)
        ]
        for owner, found in best.items()
    }


def _steepest_turns(
    pictures: Sequence[Signature], margin: float | None
) -> tuple[Gallery, np.ndarray, np.ndarray]:
    """Returns a gallery of the decoded images, each in the turn that has the highest `slopes`.

    An image also appears in any other turn whose slope is within `margin` of the highest. The two
    arrays hold the index of the image and the turn for each entry of the gallery.
    """
    owners = np.flatnonzero([bool(picture.thumbnail) for picture in pictures])
    steepness = slopes([picture for picture in pictures if picture.thumbnail])
    if margin is None:
        turns = steepness.argmax(axis=1)
    else:
        rows, turns = np.nonzero(steepness >= steepness.max(axis=1, keepdims=True) - margin)
        owners = owners[rows]
    turned = zip(owners.tolist(), turns.tolist(), strict=True)
    return Gallery([pictures[index].turned(turn) for index, turn in turned]), owners, turns


def same_picture(first: Signature, second: Signature, turns: Turns) -> bool:
    """Returns whether two images differ nowhere by more than compressing and resizing explain.

    They are compared after each is given its turn.
    """
    first, second = first.turned(turns[0]), second.turned(turns[1])
    one, other = thumbnails.stack([first.thumbnail, second.thumbnail]).astype(np.int16)
    gaps = np.abs(one - other)
    gap = max(thumbnails.greys(gaps).max(), thumbnails.colours(gaps).max() / 2)
    # Noise averages out over the pixels that make one of the thumbnail's.
    pixels_across = math.sqrt(min(math.prod(first.size), math.prod(second.size))) / thumbnails.SIDE
    tolerance = (4 + 20 / max(pixels_across, 1)) * (0.7 if first.is_sketch else 1)
    # Resizing adds more noise. So does a flip, which moves the blocks that a thumbnail is made
    # from. Two frames of one camera have one size, and lie the same way.
    if gap > tolerance * (2.5 if turns[0] != turns[1] or first.size != second.size else 1):
        return False
    matched = iou(first.boxes, second.boxes) >= 0.5
    lone = np.concatenate([first.boxes[~matched.any(axis=1)], second.boxes[~matched.any(axis=0)]])
    if not len(lone):
        return True
    # Either it was labelled twice, or an object has moved that the thumbnail hardly shows.
    smallest = float(area(lone).min()) * thumbnails.SIDE**2
    if first.is_sketch:
        return thumbnails.sketch_gap(first.thumbnail, second.thumbnail) <= 2 and smallest > 8
    return bool(gap <= tolerance) and smallest > 1


def same_source(first: Signature, second: Signature) -> bool:
    """Returns whether some flip, rotation and crop aligns two images' pixels and their boxes.

    This recognizes Roboflow's augmented versions of one photograph.
    """
    matrices, shifts, cells = _warps()
    shapes = _local_contrast(second)
    views = [thumbnails.turn_grid(shapes, turn) for turn in range(thumbnails.TURNS)]
    fixed = np.stack([view.ravel()[cells[0]] for view in views])
    warped = _local_contrast(first).ravel()[cells]
    correlations = _unit(warped) @ _unit(fixed).T
    warp, turn = np.unravel_index(correlations.argmax(), correlations.shape)
    if correlations[warp, turn] < _ALIGNED:
        return False
    if not (len(first.boxes) and len(second.boxes)):
        return len(first.boxes) == len(second.boxes) or bool(correlations[warp, turn] > 0.9)
    second = second.turned(int(turn))
    own, theirs = ((p.boxes[:, :2] + p.boxes[:, 2:] - 1) / 2 for p in (first, second))
    gaps = np.linalg.norm(own[:, None] - (theirs @ matrices[warp].T + shifts[warp]), axis=-1)
    reach = 0.06 if max(gaps.shape) < 10 else 0.04  # in a crowd, some object is always near
    return bool(np.median(gaps.min(axis=int(len(own) <= len(theirs)))) < reach)


def _unit(rows: np.ndarray) -> np.ndarray:
    """Returns the rows scaled to unit length."""
    return rows / np.sqrt(np.einsum("ij,ij->i", rows, rows)).clip(1e-6)[:, None]


def _local_contrast(picture: Signature) -> np.ndarray:
    """Returns a 32x32 map of an image's local contrast, which hardly depends on its exposure."""
    grey = thumbnails.greys(thumbnails.stack([picture.thumbnail])[0]).astype(np.float32)
    fine, coarse = (_blur(width) @ grey @ _blur(width).T for width in (1.0, 3.0))
    return np.tanh((fine - coarse) / (np.abs(fine - coarse).mean() + 0.5))


@functools.cache
def _blur(width: float) -> np.ndarray:
    """Returns the matrix that blurs a thumbnail along one axis, with a Gaussian of this width."""
    places = np.arange(thumbnails.SIDE, dtype=np.float32)
    weights = np.exp(-0.5 * ((places[:, None] - places) / width) ** 2)
    return weights / weights.sum(axis=1, keepdims=True)


@functools.cache
def _warps() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the affine warps that `same_source` tries: combined rotations, zooms and shifts.

    The arrays hold each warp's matrix, its shift, and the flat indices of the thumbnail's cells
    that it takes a fixed grid of points to. Points are (x, y) in fractions from the centre. The
    first warp changes nothing.
    """
    angles = np.radians([0, -6, 6, -12, 12, -19, 19, -27, 27, -36, 36, 45])
    offsets = (0, -0.045, 0.045, -0.09, 0.09)
    warps = itertools.product(angles, (1, 0.8, 0.9, 1.11, 1.25), offsets, offsets)
    angle, zoom, *shift = np.array(list(warps)).T
    cos, sin = zoom * np.cos(angle), zoom * np.sin(angle)
    matrices, shifts = np.stack([cos, -sin, sin, cos], 1).reshape(-1, 2, 2), np.stack(shift, 1)
    line = (np.arange(3, thumbnails.SIDE - 2, 2) + 0.5) / thumbnails.SIDE - 0.5
    points = np.array(list(itertools.product(line, line))) @ matrices.mT + shifts[:, None]
    x, y = ((points + 0.5) * thumbnails.SIDE).astype(int).clip(0, thumbnails.SIDE - 1).T
    return matrices, shifts, np.ascontiguousarray((y * thumbnails.SIDE + x).T)
