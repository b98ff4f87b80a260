"""Draws labelled boxes on a picture."""

import colorsys
import math
from collections.abc import Iterator

import numpy as np
from PIL import Image, ImageDraw

from ssd_jax.core.structs import Prediction
from ssd_jax.drawing.fonts import Font, lettering
from ssd_jax.drawing.tags import Rectangle, Room

Colour = tuple[int, int, int]

_INK: Colour = (16, 16, 20)
_MOST_HIDDEN = 0.3  # of any box, by a tag that can be done without
_GOLDEN_TURN = (3 - math.sqrt(5)) / 2


def class_colour(label: int) -> Colour:
    """A light colour that depends on the label alone, and is far from its neighbours'."""
    hue = (0.14 + (label - 1) * _GOLDEN_TURN) % 1
    blueness = max(0, 1 - 6 * abs(hue - 2 / 3))  # pure blue is too dark to write on
    saturation = (0.8, 0.62, 0.72)[(label - 1) % 3] - 0.2 * blueness
    red, green, blue = (round(255 * part) for part in colorsys.hsv_to_rgb(hue, saturation, 1))
    return red, green, blue


def draw_prediction(pixels: np.ndarray, prediction: Prediction) -> Image.Image:
    """A copy of uint8 `[h, w, 3]` pixels with each detection's box, class and score.

    No tag covers another. In a crowd, a tag shrinks to its score or is left out, and the box's
    colour tells its class.
    """
    picture = Image.fromarray(pixels)
    if not len(prediction.labels):
        return picture
    canvas = ImageDraw.Draw(picture)
    last_pixel = np.tile(picture.size, 2) - 1
    boxes = np.clip(np.round(prediction.boxes), 0, last_pixel).astype(int)
    text_size = _text_size(picture.size, boxes)
    colours = [class_colour(int(label)) for label in prediction.labels]

    # Worst first, so that the best detections lie on top; and no line crosses a tag.
    for box, colour in reversed(list(zip(boxes.tolist(), colours, strict=True))):
        _draw_box(canvas, box, colour, max(1, round(text_size / 6)))
    for index, place, text, font in _tags(prediction, boxes, text_size, picture.size):
        canvas.rectangle(place, fill=colours[index])
        centre = ((place[0] + place[2] + 1) // 2, (place[1] + place[3] + 1) // 2)
        canvas.text(centre, text, fill=_INK, font=font, anchor="mm")
    return picture


def _text_size(picture: tuple[int, int], boxes: np.ndarray) -> int:
    """Text grows with the picture, but less among many boxes or small ones."""
    roomy = math.sqrt(math.prod(picture)) / 36
    if len(boxes) > 10:
        side = np.median((boxes[:, 2:] - boxes[:, :2]).max(axis=1))
        roomy = np.clip(side / 3, 0.4 * roomy, 0.8 * roomy)
    return max(10, round(roomy))


def _tags(
    prediction: Prediction, boxes: np.ndarray, text_size: int, picture: tuple[int, int]
) -> Iterator[tuple[int, Rectangle, str, Font]]:
    """The index, place, text and font of each tag that finds room."""
    room, names = Room(picture, boxes), prediction.names
    # The best of each class goes first, and keeps its name, so that each colour is explained.
    firsts = np.sort(np.unique(prediction.labels, return_index=True)[1])
    for index in [*firsts, *np.setdiff1d(np.arange(len(boxes)), firsts)]:
        for name in [names[index]] if index in firsts else [names[index], ""]:
            text, font, size = _fit_text(name, prediction.scores[index], text_size, picture[0])
            if place := room.take(boxes[index], size, 1 if index in firsts else _MOST_HIDDEN):
                yield index, place, text, font
                break


def _draw_box(canvas: ImageDraw.ImageDraw, box: Rectangle, colour: Colour, width: int) -> None:
    """A dark edge keeps the line visible on a background of its own colour."""
    left, top, right, bottom = box
    right, bottom, edge = max(left, right), max(top, bottom), max(1, width // 4)
    around = (left - edge, top - edge, right + edge, bottom + edge)
    canvas.rectangle(around, outline=(colour[0] // 3, colour[1] // 3, colour[2] // 3), width=edge)
    canvas.rectangle((left, top, right, bottom), outline=colour, width=width)


def _fit_text(name: str, score: float, size: int, room: int) -> tuple[str, Font, tuple[int, int]]:
    """A tag's text, font and size, with the name cut short if the picture is too narrow."""
    name, font = lettering(name, size)
    margin = size // 2 + 1
    text, kept = f"{name} {score:.2f}".lstrip(), min(len(name), 200)
    while font.getlength(text) + margin > room and kept > 1:
        kept -= 1
        text = f"{name[:kept]}… {score:.2f}"
    return text, font, (math.ceil(font.getlength(text)) + margin, round(1.35 * size))
