"""Each map's grid, and the priors of one of its cells."""

import dataclasses

import numpy as np

from ssd_jax.pages.drawing.panels import (
    BLUE,
    GREEN,
    WHITE,
    WHOLE,
    YELLOW,
    Figure,
    Key,
    Mark,
    Note,
    Panel,
    window_around,
)
from ssd_jax.pages.explain.study import Chapter, Study


def grids(study: Study) -> Chapter:
    """On every map, the cell that is nearest to the first object's centre."""
    levels = study.blueprint.priors.levels
    key: Key = [(WHITE, "wash", "one cell"), (YELLOW, "bold", "its square priors")]
    if any(level.ratios for level in levels):
        key += [(BLUE, "bold", "its wide ones"), (GREEN, "bold", "its tall ones")]
    panels = [_panel(study, number) for number in range(len(levels))]
    # Windows of one size keep the picture at one scale, so that the priors can be compared.
    reach = max(panel.window[2] - panel.window[0] for panel in panels) / 2
    for number, panel in enumerate(panels):
        x, y = np.reshape(panel.window, (2, 2)).mean(axis=0)
        window = x - reach, y - reach, x + reach, y + reach
        panels[number] = dataclasses.replace(panel, window=window)
    return {
        "template": "grids",
        "figure": Figure(panels, 4 if len(levels) in (4, 7, 8) else 3, key),
    }


def _panel(study: Study, number: int) -> Panel:
    spec = study.blueprint.priors
    level, on_map = spec.levels[number], study.levels == number
    (rows, columns), count = level.cells, len(level.shapes)
    step = np.divide(level.step, spec.image_size)[::-1]
    centre = study.subject.boxes[0].reshape(2, 2).mean(axis=0)
    column, row = cell = np.minimum(centre // step, (columns - 1, rows - 1)).astype(int)
    priors = study.corners[on_map].reshape(rows, columns, count, 4)[row, column]
    squares = count - 2 * len(level.ratios)
    lines = [(x, 0, x, rows) for x in range(columns + 1)]
    lines += [(0, y, columns, y) for y in range(rows + 1)]
    marks = [
        Mark(np.array(lines) * np.tile(step, 2), WHITE, "faint"),
        Mark(np.hstack([cell, cell + 1]) * np.tile(step, 2), WHITE, "wash"),
        Mark(priors[squares::2], BLUE),
        Mark(priors[squares + 1 :: 2], GREEN),
        Mark(priors[:squares], YELLOW),
    ]
    note = Note(f"{level.count:,} priors, {count} a cell")
    window = window_around([WHOLE, *priors], margin=0)
    return Panel(study.picture, marks, f"Map {number + 1}: {rows} by {columns}", [note], window)
