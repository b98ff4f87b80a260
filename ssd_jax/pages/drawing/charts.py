"""Line charts that stretch to any width."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ssd_jax.pages.drawing.panels import ALWAYS, When

_MOST_POINTS = 400


class Axis(NamedTuple):
    """An axis from its first tick to its last."""

    label: str
    ticks: Sequence[float] = (0, 0.25, 0.5, 0.75, 1)

    @classmethod
    def covering(cls, label: str, low: float, high: float) -> "Axis":
        """An axis with round ticks.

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
        """How far along the axis values lie."""
        share = (np.asarray(values, float) - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
        return (100 * share).round(2)


class Line(NamedTuple):
    """A curve. Its name, if it has one, goes in the key."""

    x: np.ndarray
    y: np.ndarray
    name: str = ""


class Point(NamedTuple):
    """A dot on a chart."""

    x: float
    y: float
    when: When = ALWAYS


@dataclasses.dataclass(frozen=True)
class Chart:
    """Lines and points on two axes."""

    x: Axis
    y: Axis
    lines: Sequence[Line]
    points: Sequence[Point] = ()

    def path(self, line: Line) -> str:
        """The line as SVG points in a square of side 100, thinned evenly along its length."""
        points = np.stack([self.x.percent(line.x), 100 - self.y.percent(line.y)], axis=1)
        points = points[np.isfinite(points).all(axis=1)]
        if len(points) > _MOST_POINTS:
            travelled = np.append(0, np.abs(np.diff(points, axis=0)).sum(axis=1).cumsum())
            stops = np.linspace(0, travelled[-1], _MOST_POINTS)
            points = points[np.unique(np.searchsorted(travelled, stops))]
        # A single point needs a second for its round end to show.
        return " ".join(f"{x:g},{y:.4g}" for x, y in [*points[:1], *points])
