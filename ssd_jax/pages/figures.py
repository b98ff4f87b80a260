"""Describes figures, which are boxes over images, and line charts. Other modules draw them.

A page already holds the result for every position of its sliders and menus. Each element says
`when` it is visible, so a control only chooses among results and computes none.
"""

import math
import types
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from ssd_jax.augment.windows import WHOLE
from ssd_jax.drawing.boxes import Colour, class_colour

When = Mapping[str, range]  # by a control's name, its positions at which an element is visible
Style = Literal["faint", "thin", "bold", "dashed", "wash", "dots"]  # a wash is a translucent fill
Legend = list[tuple[Colour, Style, str]]  # what each colour and style stands for

ALWAYS: When = types.MappingProxyType({})
NIGHT: Colour = (18, 22, 32)
WHITE: Colour = (255, 255, 255)
GREEN: Colour = (84, 240, 150)
YELLOW: Colour = (255, 214, 64)
RED: Colour = (255, 110, 110)
BLUE: Colour = (96, 205, 255)
_MOST_POINTS = 400  # of a chart's line


class Control(NamedTuple):
    """A slider or a menu, with a text for each position and the position at which it starts."""

    name: str
    label: str
    texts: Sequence[str]
    start: int = 0


def at(**positions: int) -> When:
    """Returns the condition that each named control is at exactly the given position."""
    return {name: range(position, position + 1) for name, position in positions.items()}


def visible_at_start(when: When, controls: Sequence[Control]) -> bool:
    """Returns whether an element is visible before the reader has moved any control.

    >>> slider = Control("score", "Score", ["low", "high"], start=1)
    >>> [visible_at_start(at(score=position), [slider]) for position in (0, 1)]
    [False, True]
    """
    return all(each.start in when[each.name] for each in controls if each.name in when)


class Mark(NamedTuple):
    """Boxes that are drawn in one colour and style. As dots, they must all have one size."""

    boxes: np.ndarray  # [k, 4] or [4] corners, in fractions of the image
    colour: Colour
    style: Style = "bold"
    tag: str = ""  # a text at the first box, which is left out if earlier tags leave no room
    when: When = ALWAYS


class Note(NamedTuple):
    """A line of text under a panel."""

    text: str
    when: When = ALWAYS


class Panel(NamedTuple):
    """A window of an image, with boxes drawn over it and a caption below."""

    image: Image.Image
    marks: Sequence[Mark]
    title: str = ""
    notes: Sequence[Note] = ()
    window: Sequence[float] = WHOLE  # corners in fractions of the image, which may lie outside it
    veil: float = 0.5  # how much the image is darkened behind the marks, from 0 to 1
    when: When = ALWAYS

    @property
    def aspect(self) -> float:
        """Returns the window's width divided by its height, both in pixels."""
        left, top, right, bottom = self.window
        return (right - left) * self.image.width / ((bottom - top) * self.image.height)

    def place(self, boxes: ArrayLike) -> np.ndarray:
        """Converts boxes from fractions of the image to `[k, 4]` fractions of the window."""
        low, high = np.reshape(self.window, (2, 2))
        placed = ((np.reshape(boxes, (-1, 2, 2)) - low) / (high - low)).reshape(-1, 4)
        return np.nan_to_num(placed).clip(-50, 50)

    def cropped(self, size: tuple[int, int]) -> "Panel":
        """Returns the same view, with only the window as its image, resized to (width, height)."""
        inside = self.place(WHOLE)[0].clip(0, 1) * (size * 2)
        left, top, right, bottom = inside.round().astype(int)
        source = np.clip(self.window, 0, 1) * (self.image.size * 2)
        canvas = Image.new("RGB", size, NIGHT)
        if right > left and bottom > top:
            part = self.image.resize((right - left, bottom - top), box=tuple(source))
            canvas.paste(part, (left, top))
        marks = [mark._replace(boxes=self.place(mark.boxes)) for mark in self.marks]
        return self._replace(image=canvas, marks=marks, window=WHOLE)


class Figure(NamedTuple):
    """Panels in rows of `columns`, with a legend for their colours."""

    panels: Sequence[Panel]
    columns: int
    legend: Legend


def class_legend(labels: Iterable[int], classes: Sequence[str], most: int = 12) -> Legend:
    """Returns the colour and class name of the first `most` distinct labels."""
    distinct = list(dict.fromkeys(labels))[:most]
    return [(class_colour(label), "bold", classes[label - 1]) for label in distinct]


def window_around(boxes: ArrayLike, margin: float = 0.2, aspect: float = 1.0) -> list[float]:
    """Returns the corners of a window that holds the boxes, inside the image where possible.

    Args:
        boxes: Corners in fractions of the image.
        margin: The room to leave on each side, as a share of the boxes' extent.
        aspect: The window's width divided by its height, both in fractions of the image.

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


class Axis(NamedTuple):
    """An axis of a chart, which runs from its first tick to its last."""

    label: str
    ticks: Sequence[float] = (0, 0.25, 0.5, 0.75, 1)

    @classmethod
    def covering(cls, label: str, low: float, high: float) -> "Axis":
        """Returns an axis with round ticks that reaches at least from `low` to `high`.

        >>> Axis.covering("step", 0, 370).ticks
        [0, 100, 200, 300, 400]
        """
        rough = ((high - low) or 1) / 5
        unit = 10 ** math.floor(math.log10(rough))
        step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough)
        first = math.floor(low / step)
        last = max(math.ceil(high / step), first + 1)
        return cls(label, [round(index * step, 12) for index in range(first, last + 1)])

    def percent(self, values: ArrayLike) -> np.ndarray:
        """Returns how far along the axis each value lies, in percent."""
        share = (np.asarray(values, float) - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
        return (100 * share).round(2)


class Line(NamedTuple):
    """A curve on a chart. If it has a name, the legend shows that."""

    x: np.ndarray
    y: np.ndarray
    name: str = ""


class Point(NamedTuple):
    """A dot on a chart."""

    x: float
    y: float
    when: When = ALWAYS


class Chart(NamedTuple):
    """Lines and points on two axes. In a page, a chart stretches to any width."""

    x: Axis
    y: Axis
    lines: Sequence[Line]
    points: Sequence[Point] = ()

    def path(self, line: Line) -> str:
        """Returns a line as SVG points in a square of side 100. A long line is thinned evenly."""
        points = np.stack([self.x.percent(line.x), 100 - self.y.percent(line.y)], axis=1)
        points = points[np.isfinite(points).all(axis=1)]
        if len(points) > _MOST_POINTS:
            travelled = np.append(0, np.abs(np.diff(points, axis=0)).sum(axis=1).cumsum())
            stops = np.linspace(0, travelled[-1], _MOST_POINTS)
            points = points[np.unique(np.searchsorted(travelled, stops))]
        # The first point is repeated, because SVG draws nothing for a line of one point.
        return " ".join(f"{x:g},{y:.4g}" for x, y in [*points[:1], *points])
