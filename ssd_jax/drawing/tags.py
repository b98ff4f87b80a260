"""Finds room for the tags of boxes, so that none covers another."""

import numpy as np

Rectangle = tuple[int, int, int, int]  # left, top, right, bottom, all inside the shape


class Room:
    """The places that a picture has left for tags. `layout.js` does the same in a browser.

    >>> room = Room((100, 30), np.array([[10, 10, 29, 19]]))
    >>> [room.take((10, 10, 29, 19), (60, 10)) for _ in range(3)]
    [(10, 0, 69, 9), (10, 20, 69, 29), (30, 10, 89, 19)]
    >>> room.take((10, 10, 29, 19), (60, 10)) is None
    True
    """

    def __init__(self, size: tuple[int, int], boxes: np.ndarray) -> None:
        self._size, self._boxes = size, np.reshape(boxes, (-1, 4))
        self._tags = np.empty((0, 4), int)

    def take(self, box: Rectangle, size: tuple[int, int], may_hide: float = 1) -> Rectangle | None:
        """The place at a box's edge where a tag meets no tag and hides the least of the boxes.

        None if every place meets a tag, or hides more than the share `may_hide` of a box.
        """
        (left, top, right, bottom), (width, height) = box, size
        starts = [
            (x, y)
            for y in (top - height, top, bottom + 1 - height, bottom + 1)
            for x in (left, right + 1 - width)
        ] + [(right + 1, top), (left - width, top)]
        corners = np.maximum(np.minimum(starts, np.subtract(self._size, size)), 0)
        places = np.hstack([corners, corners + size - 1])
        hidden = _hidden(self._boxes, places)
        free = ~_hidden(self._tags, places).any(axis=0) & (hidden <= may_hide).all(axis=0)
        if not free.any():
            return None
        # Hiding a little of a large box is harmless, and keeps tags at their usual corner.
        place = places[free][np.maximum(hidden[:, free] - 0.1, 0).sum(axis=0).argmin()]
        self._tags = np.vstack([self._tags, place])
        return tuple(place.tolist())


def _hidden(shapes: np.ndarray, places: np.ndarray) -> np.ndarray:
    """`[shapes, places]`: the share of each shape that a tag would hide at each place.

    Shapes that are far from all the places are left out.
    """
    left, top, right, bottom = shapes.T
    (x0, y0), (x1, y1) = places[:, :2].min(axis=0), places[:, 2:].max(axis=0)
    shapes = shapes[(left <= x1) & (x0 <= right) & (top <= y1) & (y0 <= bottom)]
    low, high = shapes[:, None, :2], shapes[:, None, 2:]
    shared = np.minimum(places[:, 2:], high) - np.maximum(places[:, :2], low) + 1
    return (np.maximum(shared, 0) / np.maximum(high - low + 1, 1)).prod(axis=-1)
