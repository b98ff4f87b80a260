"""Draws labelled boxes on a picture."""

import colorsys
import functools
import math
from collections.abc import Iterator

import numpy as np
from PIL import Image, ImageDraw

from ssd_jax.core.structs import Prediction
from ssd_jax.drawing.fonts import lettering
from ssd_jax.drawing.tags import Rectangle, Room

Colour = tuple[int, int, int]

_INK: Colour = (16, 16, 20)
_MOST_HIDDEN = 0.3  # of any box, by a tag that can be done without
_GOLDEN_TURN = (3 - math.sqrt(5)) / 2


@functools.cache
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
    for index, place, words in _tags(prediction, boxes, text_size, picture.size):
        canvas.rectangle(place, fill=colours[index])
        left, top = place[:2]
        for word in words:
            canvas.bitmap((left, top), word, fill=_INK)
            left += word.width - _margin(text_size)
    return picture


def _text_size(picture: tuple[int, int], boxes: np.ndarray) -> int:
    """Text grows with the picture, but less among many boxes or small ones."""
    roomy = math.sqrt(math.prod(picture)) / 36
    if len(boxes) > 10:
        side = np.median((boxes[:, 2:] - boxes[:, :2]).max(axis=1))
        # A crowd shares the picture's area. Whole doublings keep a video's tags from flickering.
        shared = roomy / math.sqrt(2) ** int(math.log2(len(boxes) / 8))
        roomy = min(np.clip(side / 3, 0.4 * roomy, 0.8 * roomy), shared)
    return max(10, round(roomy))


def _tags(
    prediction: Prediction, boxes: np.ndarray, text_size: int, picture: tuple[int, int]
) -> Iterator[tuple[int, Rectangle, list[Image.Image]]]:
    """The index, place and words of each tag that finds room."""
    room, names, margin = Room(picture, boxes), prediction.names, _margin(text_size)
    # The best of each class goes first, and keeps its name, so that each colour is explained.
    firsts = set(np.unique(prediction.labels, return_index=True)[1].tolist())
    for index in sorted(range(len(boxes)), key=lambda index: index not in firsts):
        score = _word(f"{prediction.scores[index]:.2f}", text_size, picture[0])
        name = _word(names[index], text_size, picture[0] - score.width + margin)
        for words in [[name, score]] if index in firsts else [[name, score], [score]]:
            size = sum(word.width - margin for word in words) + margin, score.height
            if place := room.take(boxes[index], size, 1 if index in firsts else _MOST_HIDDEN):
                yield index, place, words
                break


def _draw_box(canvas: ImageDraw.ImageDraw, box: Rectangle, colour: Colour, width: int) -> None:
    """A dark edge keeps the line visible on a background of its own colour."""
    left, top, right, bottom = box
    right, bottom, edge = max(left, right), max(top, bottom), max(1, width // 4)
    around = (left - edge, top - edge, right + edge, bottom + edge)
    canvas.rectangle(around, outline=(colour[0] // 3, colour[1] // 3, colour[2] // 3), width=edge)
    canvas.rectangle((left, top, right, bottom), outline=colour, width=width)


@functools.lru_cache(maxsize=1024)
def _word(text: str, size: int, room: int) -> Image.Image:
    """A mask of the text between margins, cut short if it is wider than `room`.

    Setting text is most of the cost of drawing, and a video repeats few names and scores.
    """
    whole, font = lettering(text, size)
    text, kept, margin = whole, min(len(whole), 200), _margin(size)
    while font.getlength(text) + 2 * margin > room and kept > 1:
        kept -= 1
        text = f"{whole[:kept]}…"
    mask = Image.new("L", (math.ceil(font.getlength(text)) + 2 * margin, round(1.35 * size)))
    ImageDraw.Draw(mask).text((margin, mask.height // 2), text, fill=255, font=font, anchor="lm")
    return mask


def _margin(text_size: int) -> int:
    """Before, between and after a tag's words."""
    return round(0.3 * text_size)
