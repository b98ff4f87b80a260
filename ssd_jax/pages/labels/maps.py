"""Heat maps of the objects' sizes and places. Their size is the same for any number of objects."""

import math
from typing import NamedTuple

import numpy as np

CELLS, SHADES = 20, 5


class HeatMap(NamedTuple):
    """Counts on a square grid, whose first row is at the bottom."""

    counts: np.ndarray  # [CELLS, CELLS] by (x, y)
    ticks: list[tuple[float, str]]  # how far along either axis, from 0 to 1, and the text there

    def paths(self) -> list[str]:
        """The cells of each shade as an SVG path. Shades follow the count's square root."""
        shades = np.ceil(SHADES * np.sqrt(self.counts / (self.most or 1)))
        return [
            "".join(f"M{x} {CELLS - y}h1v-1h-1z" for x, y in np.argwhere(shades == shade).tolist())
            for shade in range(1, SHADES + 1)
        ]

    @property
    def most(self) -> int:
        return int(self.counts.max())


def size_map(sizes: np.ndarray, longest: float) -> HeatMap:
    """For `[n, 2]` widths and heights in pixels, on logarithmic axes from 1 to `longest`."""
    top = math.log2(max(longest, 4))
    ticks = [(power / top, f"{2**power:,}") for power in range(0, int(top) + 1, 2)]
    return HeatMap(_count(np.log2(sizes.clip(1)) / top), ticks)


def place_map(boxes: np.ndarray) -> HeatMap:
    """For `[n, 4]` corners in fractions: where their centres lie, as in the picture."""
    x, y = (boxes[:, :2] + boxes[:, 2:]).T / 2
    return HeatMap(_count(np.column_stack([x, 1 - y])), [])


def _count(points: np.ndarray) -> np.ndarray:
    x, y = (points * CELLS).astype(int).clip(0, CELLS - 1).T
    return np.bincount(x * CELLS + y, minlength=CELLS**2).reshape(CELLS, CELLS)
