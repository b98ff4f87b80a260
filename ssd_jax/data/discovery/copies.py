"""Which pictures are copies of others: saved again, resized, or augmented by Roboflow."""

import functools
import hashlib
import itertools
import math
import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from ssd_jax.data import thumbnails
from ssd_jax.data.discovery.neighbours import Gallery, Picture, squared_distances, windows

MAX_VERSIONS = 10  # more that share one source name are different pictures, such as "image_jpg"

_NOMINATED = 6.0  # the largest root mean square difference, of 255, that is worth a closer look
_ALIGNED = 0.65  # the correlation from which two versions of one source show the same scene


def source_name(name: str) -> str | None:
    """The name that Roboflow's versions of one photograph share, and some others by chance."""
    match = re.fullmatch(r"(?:.*/)?(.+?)(?:\.rf\.[0-9A-Za-z]+(?:_[a-z]+)?)+", name)
    return match[1] if match else None


def sketch_of(picture: Picture) -> Picture:
    """All that a run keeps of a picture: nothing to look at, and no name to read."""
    if picture.is_sketch:
        return picture
    source = (source_name(picture.name) or "").encode(errors="replace")
    name = f"{hashlib.sha256(source).hexdigest()[:16]}.rf.0" if source else ""
    sketch = picture.thumbnail and thumbnails.make_sketch(picture.thumbnail)
    return picture._replace(name=name, thumbnail=sketch)


def find_copies(pictures: Sequence[Picture], known: Sequence[Picture]) -> dict[int, Picture]:
    """By index, the known picture that each of `pictures` is a copy of, where there is one."""
    # A digest alone may miss the low bits of a 16-bit picture.
    exact = {(p.digest, p.thumbnail): p for p in known if p.digest}
    versions = defaultdict(list)
    for picture in known:
        if picture.thumbnail and (source := source_name(picture.name)):
            versions[source].append(picture)
    nominees = _nominate(pictures, known)
    copies = {}
    for index, picture in enumerate(pictures):
        namesakes = versions.get(source_name(picture.name) or "", []) if picture.thumbnail else []
        twins = itertools.chain(
            filter(None, [exact.get((picture.digest, picture.thumbnail))]),
            (other for other in nominees.get(index, ()) if same_picture(picture, other)),
            (other for other in namesakes[:MAX_VERSIONS] if same_source(picture, other)),
        )
        if twin := next(twins, None):
            copies[index] = twin
    return copies


def _nominate(pictures: Sequence[Picture], known: Sequence[Picture]) -> dict[int, list[Picture]]:
    indices = [index for index, picture in enumerate(pictures) if picture.thumbnail]
    asked = Gallery([pictures[index] for index in indices])
    stored = Gallery([picture for picture in known if picture.thumbnail])
    found: dict[int, dict[int, None]] = defaultdict(dict)
    for rows, columns in windows(asked, stored):
        distances = squared_distances(asked.colours[rows], stored.colours[columns])
        if not (close := distances.min(axis=1) < 192 * _NOMINATED**2).any():
            continue
        rows, distances = rows[close], distances[close]
        # Where objects are too small to show, the nearest picture is the one with the same boxes.
        moved = squared_distances(asked.mean_boxes[rows], stored.mean_boxes[columns])
        for nearest in (distances.argmin(axis=1), (distances + 1e6 * moved).argmin(axis=1)):
            gaps = np.take_along_axis(distances, nearest[:, None], 1)[:, 0]
            for row, column in np.stack([rows, columns[nearest]], 1)[gaps < 192 * _NOMINATED**2]:
                found[indices[row]][column] = None
    return {index: [stored.pictures[column] for column in found[index]] for index in found}


def same_picture(first: Picture, second: Picture) -> bool:
    """Whether two pictures differ nowhere by more than compressing and resizing explain."""
    one, other = thumbnails.stack([first.thumbnail, second.thumbnail]).astype(np.int16)
    gaps = np.abs(one - other)
    gap = max(thumbnails.greys(gaps).max(), thumbnails.colours(gaps).max() / 2)
    # Noise averages out over the pixels that make one of the thumbnail's.
    pixels_across = math.sqrt(min(math.prod(first.size), math.prod(second.size))) / thumbnails.SIDE
    tolerance = (4 + 20 / max(pixels_across, 1)) * (0.7 if first.is_sketch else 1)
    # Resizing adds more noise, and two frames of one camera have one size.
    if gap > tolerance * (1 if first.size == second.size else 2.5):
        return False
    lone = np.concatenate([_unmatched(first, second), _unmatched(second, first)])
    if not len(lone):
        return True
    # Either it was labelled twice, or an object has moved that the thumbnail hardly shows.
    smallest = float(_areas(lone).min()) * thumbnails.SIDE**2
    if first.is_sketch:
        return bool(gap <= 2) and smallest > 8
    return bool(gap <= tolerance) and smallest > 1


def _unmatched(picture: Picture, other: Picture) -> np.ndarray:
    """The boxes that none of the other picture's overlaps at IoU 0.5."""
    own, theirs = picture.boxes[:, None], other.boxes
    sides = np.minimum(own[..., 2:], theirs[:, 2:]) - np.maximum(own[..., :2], theirs[:, :2])
    shared = sides.clip(0).prod(axis=-1)
    return picture.boxes[~(3 * shared >= _areas(own) + _areas(theirs)).any(axis=1)]


def _areas(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., 2:] - boxes[..., :2]).prod(axis=-1)


def same_source(first: Picture, second: Picture) -> bool:
    """Whether some flip, turn and crop lays one's shapes and objects on the other's."""
    matrices, shifts, cells = _warps()
    shapes = _shapes(second)
    views = [np.rot90(side, turns) for side in (shapes, shapes.T) for turns in range(4)]
    fixed = np.stack([view.ravel()[cells[0]] for view in views])
    warped = _shapes(first).ravel()[cells]
    correlations = _unit(warped) @ _unit(fixed).T
    warp, view = np.unravel_index(correlations.argmax(), correlations.shape)
    if correlations[warp, view] < _ALIGNED:
        return False
    if not (len(first.boxes) and len(second.boxes)):
        return len(first.boxes) == len(second.boxes) or bool(correlations[warp, view] > 0.9)
    own, theirs = ((p.boxes[:, :2] + p.boxes[:, 2:] - 1) / 2 for p in (first, second))
    theirs = theirs[:, ::-1] if view >= 4 else theirs
    for _ in range(view % 4):
        theirs = theirs[:, ::-1] * (1, -1)
    gaps = np.linalg.norm(own[:, None] - (theirs @ matrices[warp].T + shifts[warp]), axis=-1)
    reach = 0.06 if max(gaps.shape) < 10 else 0.04  # in a crowd, some object is always near
    return bool(np.median(gaps.min(axis=int(len(own) <= len(theirs)))) < reach)


def _unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.sqrt(np.einsum("ij,ij->i", rows, rows)).clip(1e-6)[:, None]


def _shapes(picture: Picture) -> np.ndarray:
    """Where a picture is lighter or darker than its surroundings, whatever its exposure."""
    grey = thumbnails.greys(thumbnails.stack([picture.thumbnail])[0]).astype(np.float32)
    fine, coarse = (_blur(width) @ grey @ _blur(width).T for width in (1.0, 3.0))
    return np.tanh((fine - coarse) / (np.abs(fine - coarse).mean() + 0.5))


@functools.cache
def _blur(width: float) -> np.ndarray:
    places = np.arange(thumbnails.SIDE, dtype=np.float32)
    weights = np.exp(-0.5 * ((places[:, None] - places) / width) ** 2)
    return weights / weights.sum(axis=1, keepdims=True)


@functools.cache
def _warps() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Turns with zooms, shifts, and the thumbnail's cells that each takes a grid of points to.

    Points are (x, y) in fractions from the centre. The first warp changes nothing.
    """
    angles = np.radians([0, -6, 6, -12, 12, -19, 19, -27, 27, -36, 36, 45])
    offsets = (0, -0.045, 0.045, -0.09, 0.09)
    angle, zoom, *shift = np.array(
        list(itertools.product(angles, (1, 0.8, 0.9, 1.11, 1.25), offsets, offsets))
    ).T
    cos, sin = zoom * np.cos(angle), zoom * np.sin(angle)
    matrices, shifts = np.stack([cos, -sin, sin, cos], 1).reshape(-1, 2, 2), np.stack(shift, 1)
    line = (np.arange(3, thumbnails.SIDE - 2, 2) + 0.5) / thumbnails.SIDE - 0.5
    points = np.array(list(itertools.product(line, line))) @ matrices.mT + shifts[:, None]
    x, y = ((points + 0.5) * thumbnails.SIDE).astype(int).clip(0, thumbnails.SIDE - 1).T
    return matrices, shifts, np.ascontiguousarray((y * thumbnails.SIDE + x).T)
