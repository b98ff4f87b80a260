"""Boxes over a picture, described once for both a page and a PNG.

A page holds every state of its controls ready-made. Each part says `when` it shows, so a slider
only chooses among results and computes none.
"""

import dataclasses
import types
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from ssd_jax.drawing.boxes import Colour

When = Mapping[str, range]  # for each control that matters, the positions at which a part shows
Style = Literal["faint", "thin", "bold", "dashed", "wash", "dots"]
Key = list[tuple[Colour, Style, str]]  # what each look stands for

ALWAYS: When = types.MappingProxyType({})
WHOLE = (0.0, 0.0, 1.0, 1.0)
NIGHT: Colour = (18, 22, 32)
WHITE: Colour = (255, 255, 255)
GREEN: Colour = (84, 240, 150)
YELLOW: Colour = (255, 214, 64)
RED: Colour = (255, 110, 110)
BLUE: Colour = (96, 205, 255)


class Control(NamedTuple):
    """A slider or a menu, with a text for each position."""

    name: str
    label: str
    texts: Sequence[str]
    start: int = 0


def at(**positions: int) -> When:
    """When each control is at this very position."""
    return {name: range(position, position + 1) for name, position in positions.items()}


def shows(when: When, controls: Sequence[Control]) -> bool:
    """Whether a part shows before any control has moved.

    >>> [shows(at(score=i), [Control("score", "Score", ["low", "high"], start=1)]) for i in (0, 1)]
    [False, True]
    """
    return all(each.start in when[each.name] for each in controls if each.name in when)


class Mark(NamedTuple):
    """Boxes of one look. A dot fills its box, and the dots of one mark have one size."""

    boxes: np.ndarray  # [k, 4] or [4] corners, in fractions of the picture
    colour: Colour
    style: Style = "bold"
    tag: str = ""  # written at the first box, if earlier tags leave it room
    when: When = ALWAYS


class Note(NamedTuple):
    """A line under a panel."""

    text: str
    when: When = ALWAYS


@dataclasses.dataclass(frozen=True)
class Panel:
    """A `window` on a picture, with marks. The `veil` darkens the picture behind them."""

    picture: Image.Image
    marks: Sequence[Mark]
    title: str = ""
    notes: Sequence[Note] = ()
    window: Sequence[float] = WHOLE
    veil: float = 0.5
    when: When = dataclasses.field(default_factory=dict)

    @property
    def aspect(self) -> float:
        """The window's width over its height."""
        left, top, right, bottom = self.window
        return (right - left) * self.picture.width / ((bottom - top) * self.picture.height)

    def place(self, boxes: ArrayLike) -> np.ndarray:
        """`[k, 4]` corners in fractions of the window."""
        low, high = np.reshape(self.window, (2, 2))
        placed = ((np.reshape(boxes, (-1, 2, 2)) - low) / (high - low)).reshape(-1, 4)
        return np.nan_to_num(placed).clip(-50, 50)

    def backdrop(self, size: tuple[int, int]) -> Image.Image:
        """What the window shows of the picture, at (width, height)."""
        left, top, right, bottom = (
            (self.place(WHOLE)[0].clip(0, 1) * (size * 2)).round().astype(int)
        )
        source = np.clip(self.window, 0, 1) * (self.picture.size * 2)
        canvas = Image.new("RGB", size, NIGHT)
        if right > left and bottom > top:
            part = self.picture.resize((right - left, bottom - top), box=tuple(source))
            canvas.paste(part, (left, top))
        return Image.blend(canvas, Image.new("RGB", size, NIGHT), self.veil)


class Figure(NamedTuple):
    """Panels in rows, with a key to their colours."""

    panels: Sequence[Panel]
    columns: int
    key: Key


def window_around(boxes: ArrayLike, margin: float = 0.2, aspect: float = 1.0) -> list[float]:
    """A window that holds these boxes, and leaves the picture no more than it must.

    >>> window_around([[0.0, 0.25, 0.25, 0.5]], margin=0.5)
    [0.0, 0.125, 0.5, 0.625]
    """
    corners = np.reshape(boxes, (-1, 2))
    low, high, shape = corners.min(axis=0), corners.max(axis=0), np.array([aspect, 1])
    needed = ((high - low) / shape).max()
    roomy = min(max(needed * (1 + 2 * margin), 0.1), (1 / shape).max())
    size = max(roomy, 1.04 * needed) * shape
    start = np.clip((low + high - size) / 2, np.minimum(0, 1 - size), np.maximum(0, 1 - size))
    start = np.where(size >= 1, (1 - size) / 2, start)
    slack = np.where((low < 0) | (high > 1), 0.02 * needed, 0)
    start = np.clip(start, high + slack - size, low - slack)
    return [*start.tolist(), *(start + size).tolist()]
