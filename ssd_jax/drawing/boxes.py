"""Draws labelled boxes on a picture."""

import colorsys
import math

import numpy as np
from PIL import Image, ImageDraw

from ssd_jax.core.structs import Prediction
from ssd_jax.drawing.fonts import Font, lettering

Colour = tuple[int, int, int]
Rectangle = tuple[int, int, int, int]  # left, top, right, bottom, all inside the shape

_INK: Colour = (16, 16, 20)
_GOLDEN_TURN = (3 - math.sqrt(5)) / 2


def class_colour(label: int) -> Colour:
    """A light colour that depends on the label alone, and is far from its neighbours'."""
    hue = (0.14 + (label - 1) * _GOLDEN_TURN) % 1
    blueness = max(0, 1 - 6 * abs(hue - 2 / 3))  # pure blue is too dark to write on
    saturation = (0.8, 0.62, 0.72)[(label - 1) % 3] - 0.2 * blueness
    red, green, blue = (round(255 * part) for part in colorsys.hsv_to_rgb(hue, saturation, 1))
    return red, green, blue


def draw_prediction(pixels: np.ndarray, prediction: Prediction) -> Image.Image:
    """A copy of uint8 `[h, w, 3]` pixels with each detection's box, class and score."""
    picture = Image.fromarray(pixels).convert("RGB")
    canvas = ImageDraw.Draw(picture)
    crowding = 1 if len(prediction.labels) <= 10 else 0.8
    text_size = max(10, round(crowding * math.sqrt(picture.width * picture.height) / 36))
    line_width = max(1, round(text_size / 6))
    last_pixel = np.tile(picture.size, 2) - 1
    boxes = np.clip(np.round(prediction.boxes).reshape(-1, 4), 0, last_pixel).astype(int).tolist()
    colours = [class_colour(int(label)) for label in prediction.labels]

    tags: list[tuple[Rectangle, str, Font]] = []
    for box, name, score in zip(boxes, prediction.names, prediction.scores, strict=True):
        text, font, size = _fit_text(name, score, text_size, picture.width)
        obstacles = np.array(boxes + [tag[0] for tag in tags])
        tags.append((_place_tag(box, size, picture.size, obstacles), text, font))

    # Worst first, so that the best detections lie on top; and no line crosses a tag.
    for box, colour in reversed(list(zip(boxes, colours, strict=True))):
        _draw_box(canvas, box, colour, line_width)
    for (place, text, font), colour in reversed(list(zip(tags, colours, strict=True))):
        canvas.rectangle(place, fill=colour)
        centre = ((place[0] + place[2] + 1) // 2, (place[1] + place[3] + 1) // 2)
        canvas.text(centre, text, fill=_INK, font=font, anchor="mm")
    return picture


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
    text, kept = f"{name} {score:.2f}", min(len(name), 200)
    while font.getlength(text) + margin > room and kept > 1:
        kept -= 1
        text = f"{name[:kept]}… {score:.2f}"
    return text, font, (math.ceil(font.getlength(text)) + margin, round(1.35 * size))


def _place_tag(
    box: Rectangle, size: tuple[int, int], picture: tuple[int, int], obstacles: np.ndarray
) -> Rectangle:
    """The corner of a box, inside the picture, where a tag hides the least of boxes and tags."""
    (left, top, right, bottom), (width, height) = box, size
    starts = [
        (x, y)
        for y in (top - height, top, bottom + 1 - height, bottom + 1)
        for x in (left, right + 1 - width)
        if 0 <= y <= picture[1] - height
    ]
    corners = np.maximum(np.minimum(starts or [(left, 0)], np.subtract(picture, size)), 0)
    places = np.hstack([corners, corners + size - 1])
    low, high = obstacles[:, None, :2], obstacles[:, None, 2:]
    shared = np.minimum(places[:, 2:], high) - np.maximum(places[:, :2], low) + 1
    hidden = (np.maximum(shared, 0) / np.maximum(high - low + 1, 1)).prod(axis=-1)
    # Hiding a little of a large box is harmless, and keeps tags at their usual corner.
    return tuple(places[np.maximum(hidden - 0.1, 0).sum(axis=0).argmin()].tolist())
