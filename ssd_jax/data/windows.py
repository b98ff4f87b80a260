"""Training on a part of a large picture."""

import numpy as np

AROUND_OBJECTS = 0.8  # the other windows lie anywhere, and teach the background


def place_window(
    rng: np.random.Generator,
    whole: np.ndarray,
    size: np.ndarray,
    boxes: np.ndarray,
    labels: np.ndarray,
) -> np.ndarray:
    """The (left, top) of a window of (width, height) `size` on a picture of `whole`, in pixels.

    Most windows hold a chosen object, which is more often one of a class that is rare there.
    A window that is larger than the picture holds it anywhere.
    """
    place, room = rng.random(2), whole - size
    origin = place * room
    if len(labels) and rng.random() < AROUND_OBJECTS:
        weights = np.bincount(labels)[labels] ** -0.5
        box = rng.choice(boxes, p=weights / weights.sum())
        around = place * box[:2] + (1 - place) * (box[2:] - size)
        origin = np.where(room > 0, around.clip(0, np.abs(room)), origin)
    return origin.round().astype(int)


def cut_window(
    rng: np.random.Generator,
    pixels: np.ndarray,
    boxes: np.ndarray,
    labels: np.ndarray,
    share: tuple[float, float],
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A window's pixels, and those boxes and labels whose centre it holds.

    Args:
        rng: The source of chance.
        pixels: `[h, w, 3]`.
        boxes: `[n, 4]` corners in fractions, as are those of the result.
        labels: `[n]`.
        share: The window's part of the picture's height and of its width.
    """
    whole = np.array(pixels.shape[1::-1])
    size = np.round(whole * np.minimum(share[::-1], 1)).clip(1).astype(int)
    boxes = boxes * np.tile(whole, 2)
    left, top = origin = place_window(rng, whole, size, boxes, labels)
    boxes = (boxes - np.tile(origin, 2)) / np.tile(size, 2)
    inside = (np.abs(boxes[:, :2] + boxes[:, 2:] - 1) <= 1).all(axis=1)
    return (
        pixels[top : top + size[1], left : left + size[0]],
        boxes[inside].clip(0, 1),
        labels[inside],
    )
