"""Draws a figure with Pillow, as a page shows it before any control has moved."""

import itertools
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from ssd_jax.drawing.boxes import Colour
from ssd_jax.drawing.tags import TagPlacer, text_and_font
from ssd_jax.pages.figures import (
    NIGHT,
    WHITE,
    Control,
    Figure,
    Legend,
    Panel,
    Style,
    visible_at_start,
)

_WIDTH, _GAP, _LINE = 1080, 18, 23  # pixels: the figure, the gap between panels, a line of text
_OVERSAMPLING = 2  # Pillow does not antialias lines, so they are drawn this much larger
_GREY: Colour = (176, 186, 204)
# The width and opacity of each style of line.
_STROKES = {"faint": (1, 110), "thin": (2, 255), "bold": (6, 255), "dashed": (5, 255)}


def draw_figure(figure: Figure, controls: Sequence[Control] = ()) -> Image.Image:
    """Returns an image of the figure's panels in rows, with their captions and the legend."""
    panels = [panel for panel in figure.panels if visible_at_start(panel.when, controls)]
    width = (_WIDTH - _GAP) // figure.columns - _GAP
    rows = [Image.new("RGB", (_WIDTH, _GAP), NIGHT)]
    for start in range(0, len(panels), figure.columns):
        cells = [_cell(panel, width, controls) for panel in panels[start : start + figure.columns]]
        rows.append(Image.new("RGB", (_WIDTH, max(cell.height for cell in cells) + _GAP), NIGHT))
        for column, cell in enumerate(cells):
            rows[-1].paste(cell, (_GAP + column * (width + _GAP), 0))
    return Image.fromarray(np.vstack([np.asarray(row) for row in rows + _legend(figure.legend)]))


def _cell(panel: Panel, width: int, controls: Sequence[Control]) -> Image.Image:
    """Returns an image of one panel above its title and notes."""
    height = max(1, round(width / panel.aspect))
    lines = [(line, WHITE, 18) for line in _wrap(panel.title, 18, width)]
    for note in (note for note in panel.notes if visible_at_start(note.when, controls)):
        lines += [(line, _GREY, 15) for line in _wrap(note.text, 15, width)]
    cell = Image.new("RGB", (width, height + (8 + _LINE * len(lines) if lines else 0)), NIGHT)
    cell.paste(_draw_panel(panel, (width, height), controls))
    for row, line in enumerate(lines, 1):
        _write(cell, (0, height + _LINE * row), *line)
    return cell


def _draw_panel(panel: Panel, size: tuple[int, int], controls: Sequence[Control]) -> Image.Image:
    """Returns the panel's window at this (width, height), with its boxes and their tags."""
    panel = panel.cropped((_OVERSAMPLING * size[0], _OVERSAMPLING * size[1]))
    large = Image.blend(panel.image, Image.new("RGB", panel.image.size, NIGHT), panel.veil)
    marks = [mark for mark in panel.marks if visible_at_start(mark.when, controls)]
    for mark in marks:
        for box in (mark.boxes * (large.size * 2)).tolist():
            _draw_box(large, box, mark.colour, mark.style)
    image, tagged = large.reduce(_OVERSAMPLING), [mark for mark in marks if mark.tag]
    boxes = np.array([mark.boxes[0].clip(0, 1) * (size * 2) for mark in tagged], int)
    placer = TagPlacer(size, boxes)
    for mark, box in zip(tagged, boxes, strict=True):
        if place := placer.place(box, (_text_width(mark.tag, 14) + 8, 18)):
            ImageDraw.Draw(image).rectangle(place, mark.colour)
            _write(image, (place[0] + 4, place[1] + 14), mark.tag, NIGHT, 14)
    return image


def _draw_box(image: Image.Image, box: list[float], colour: Colour, style: Style) -> None:
    pen = ImageDraw.Draw(image, "RGBA")
    if style == "dots":
        pen.ellipse(box, colour)
    elif style == "wash":
        pen.rectangle(box, (*colour, 110))
    else:
        width, opacity = _STROKES[style]
        left, top, right, bottom = box
        if style == "bold":  # a dark edge keeps a light line visible on a light image
            pen.rectangle((left - 4, top - 4, right + 4, bottom + 4), None, (*NIGHT, 90), 9)
        corners = np.array([(left, top), (right, top), (right, bottom), (left, bottom), box[:2]])
        for start, end in itertools.pairwise(corners):
            dashes = round(np.abs(end - start).sum() / 22) if style == "dashed" else 0
            for dash in np.linspace(start, end, 2 * dashes + 2).reshape(-1, 2, 2):
                dash = np.sort(dash, axis=0) + np.array([[-1], [1]]) * (width - 1) / 2
                pen.rectangle(dash.ravel().tolist(), (*colour, opacity))


def _legend(legend: Legend) -> list[Image.Image]:
    """Returns the legend as images of the figure's width, one for each line that it needs."""
    rows, left = [], _WIDTH
    for colour, style, text in legend:
        width = _text_width(text, 15) + 48
        if left + width > _WIDTH:
            rows.append(Image.new("RGB", (_WIDTH, _LINE + 10), NIGHT))
            left = _GAP
        swatch = Image.new("RGB", (40, 40), NIGHT)
        _draw_box(swatch, [10, 10, 30, 30] if style == "dots" else [4, 4, 35, 35], colour, style)
        rows[-1].paste(swatch.reduce(_OVERSAMPLING), (left, 0))
        _write(rows[-1], (left + 27, 15), text, _GREY, 15)
        left += width
    return rows


def _write(image: Image.Image, xy: tuple[int, int], text: str, colour: Colour, size: int) -> None:
    """Writes one line of text, whose baseline begins at `xy`."""
    text, font = text_and_font(text, size)
    ImageDraw.Draw(image).text(xy, text, colour, font, "ls")


def _wrap(text: str, size: int, width: int) -> list[str]:
    """Returns the text broken at spaces into lines of at most `width` pixels."""
    lines: list[str] = []
    for word in text.split():
        if lines and _text_width(f"{lines[-1]} {word}", size) <= width:
            lines[-1] += f" {word}"
        else:
            lines.append(word)
    return lines


def _text_width(text: str, size: int) -> int:
    text, font = text_and_font(text, size)
    return round(font.getlength(text))
