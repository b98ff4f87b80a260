"""Draws a figure as a picture, with its controls where they start."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image, ImageDraw

from ssd_jax.drawing.boxes import Colour
from ssd_jax.drawing.fonts import lettering
from ssd_jax.drawing.tags import Rectangle, Room
from ssd_jax.pages.drawing.panels import (
    NIGHT,
    WHITE,
    Control,
    Figure,
    Key,
    Mark,
    Panel,
    Style,
    shows,
)

_WIDTH, _GAP, _LINE = 1080, 18, 23
_FINE = 2  # Pillow does not antialias lines, so they are drawn this much larger
_GREY: Colour = (176, 186, 204)
_STROKES = {"faint": (1, 110), "thin": (2, 255), "bold": (6, 255), "dashed": (5, 255)}


def draw_figure(figure: Figure, controls: Sequence[Control] = ()) -> Image.Image:
    """The figure's panels in rows, each over its title and notes, and then the key."""
    panels = [panel for panel in figure.panels if shows(panel.when, controls)]
    width = (_WIDTH - _GAP) // figure.columns - _GAP
    rows = []
    for start in range(0, len(panels), figure.columns):
        cells = [_cell(panel, width, controls) for panel in panels[start : start + figure.columns]]
        rows.append(Image.new("RGB", (_WIDTH, max(cell.height for cell in cells) + _GAP), NIGHT))
        for column, cell in enumerate(cells):
            rows[-1].paste(cell, (_GAP + column * (width + _GAP), 0))
    rows = [Image.new("RGB", (_WIDTH, _GAP), NIGHT), *rows, *_key_rows(figure.key)]
    return Image.fromarray(np.vstack([np.asarray(row) for row in rows]))


def _cell(panel: Panel, width: int, controls: Sequence[Control]) -> Image.Image:
    height = max(1, round(width / panel.aspect))
    lines = [(line, WHITE, 18) for line in _wrap(panel.title, 18, width)]
    for note in (note for note in panel.notes if shows(note.when, controls)):
        lines += [(line, _GREY, 15) for line in _wrap(note.text, 15, width)]
    cell = Image.new("RGB", (width, height + (8 + _LINE * len(lines) if lines else 0)), NIGHT)
    cell.paste(_draw_panel(panel, (width, height), controls))
    for row, (line, colour, size) in enumerate(lines):
        text, font = lettering(line, size)
        ImageDraw.Draw(cell).text((0, height + _LINE * (row + 1)), text, colour, font, "ls")
    return cell


def _wrap(text: str, size: int, width: int) -> list[str]:
    lines: list[str] = []
    for word in text.split():
        if lines and _length(f"{lines[-1]} {word}", size) <= width:
            lines[-1] += f" {word}"
        else:
            lines.append(word)
    return lines


def _length(text: str, size: int) -> int:
    text, font = lettering(text, size)
    return round(font.getlength(text))


def _draw_panel(panel: Panel, size: tuple[int, int], controls: Sequence[Control]) -> Image.Image:
    large = panel.backdrop((_FINE * size[0], _FINE * size[1]))
    pen = ImageDraw.Draw(large, "RGBA")
    marks = [mark for mark in panel.marks if shows(mark.when, controls)]
    for mark in marks:
        for box in (panel.place(mark.boxes) * (large.size * 2)).tolist():
            _draw_box(pen, box, mark.colour, mark.style)
    picture = large.reduce(_FINE)
    tagged = [mark for mark in marks if mark.tag]
    boxes = np.array([panel.place(mark.boxes)[0].clip(0, 1) * (size * 2) for mark in tagged], int)
    room = Room(size, boxes)
    for mark, box in zip(tagged, boxes, strict=True):
        _draw_tag(picture, mark, box, room)
    return picture


def _draw_box(pen: ImageDraw.ImageDraw, box: list[float], colour: Colour, style: Style) -> None:
    if style == "dots":
        pen.ellipse(box, colour)
    elif style == "wash":
        pen.rectangle(box, (*colour, 110))
    else:
        width, opacity = _STROKES[style]
        left, top, right, bottom = box
        if style == "bold":  # a dark edge keeps a light line visible on a light picture
            pen.rectangle((left - 4, top - 4, right + 4, bottom + 4), None, (*NIGHT, 90), 9)
        corners = np.array([(left, top), (right, top), (right, bottom), (left, bottom), box[:2]])
        for start, end in itertools.pairwise(corners):
            dashes = round(np.abs(end - start).sum() / 22) if style == "dashed" else 0
            for dash in np.linspace(start, end, 2 * dashes + 2).reshape(-1, 2, 2):
                dash = np.sort(dash, axis=0) + np.array([[-1], [1]]) * (width - 1) / 2
                pen.rectangle(dash.ravel().tolist(), (*colour, opacity))


def _draw_tag(picture: Image.Image, mark: Mark, box: Rectangle, room: Room) -> None:
    text, font = lettering(mark.tag, 14)
    if place := room.take(box, (round(font.getlength(text)) + 8, 18)):
        pen = ImageDraw.Draw(picture)
        pen.rectangle(place, mark.colour)
        pen.text((place[0] + 4, place[1] + 14), text, NIGHT, font, "ls")


def _key_rows(key: Key) -> Iterator[Image.Image]:
    row, left = None, _WIDTH
    for colour, style, label in key:
        width = _length(label, 15) + 48
        if left + width > _WIDTH:
            if row:
                yield row
            row, left = Image.new("RGB", (_WIDTH, _LINE + 10), NIGHT), _GAP
        assert row
        swatch = Image.new("RGB", (40, 40), NIGHT)
        box = [10.0, 10, 30, 30] if style == "dots" else [4.0, 4, 35, 35]
        _draw_box(ImageDraw.Draw(swatch, "RGBA"), box, colour, style)
        row.paste(swatch.reduce(_FINE), (left, 0))
        text, font = lettering(label, 15)
        ImageDraw.Draw(row).text((left + 27, 15), text, _GREY, font, "ls")
        left += width
    if row:
        yield row
