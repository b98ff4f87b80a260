"""Draws detections on an image, and lays several images out on one sheet."""

import colorsys
import functools
import math
from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from ssd_jax.core.structs import Prediction
from ssd_jax.drawing.tags import Rectangle, TagPlacer, text_and_font

Colour = tuple[int, int, int]

_INK: Colour = (16, 16, 20)
_MOST_HIDDEN = 0.3  # the share of any box that a tag may hide, unless it is its class's first
_GOLDEN_TURN = (3 - math.sqrt(5)) / 2  # the golden angle, which spreads hues evenly
_GAP = 6  # pixels between the images of a contact sheet


@functools.cache
def class_colour(label: int) -> Colour:
    """Returns a light colour for a class label. Consecutive labels get very different hues."""
    hue = (0.14 + (label - 1) * _GOLDEN_TURN) % 1
    blueness = max(0, 1 - 6 * abs(hue - 2 / 3))  # pure blue is too dark to write on
    saturation = (0.8, 0.62, 0.72)[(label - 1) % 3] - 0.2 * blueness
    red, green, blue = (round(255 * part) for part in colorsys.hsv_to_rgb(hue, saturation, 1))
    return red, green, blue


def draw_prediction(pixels: np.ndarray, prediction: Prediction) -> Image.Image:
    """Returns a copy of uint8 `[h, w, 3]` pixels with each detection's box, class and score.

    No tag covers another. Among many boxes, a tag shows only the score or is left out, and the
    box's colour tells its class. If the prediction has `tracks`, those numbers take the place of
    the scores, and are drawn even where they hide a box.
    """
    image = Image.fromarray(pixels)
    if not len(prediction.labels):
        return image
    canvas = ImageDraw.Draw(image)
    last_pixel = np.tile(image.size, 2) - 1
    boxes = np.clip(np.round(prediction.boxes), 0, last_pixel).astype(int)
    text_size = _text_size(image.size, boxes)
    colours = [class_colour(int(label)) for label in prediction.labels]

    # The lowest scores are drawn first, so that the best boxes lie on top. Tags lie over all boxes.
    for box, colour in reversed(list(zip(boxes.tolist(), colours, strict=True))):
        _draw_box(canvas, box, colour, max(1, round(text_size / 6)))
    for index, place, words in _tags(prediction, boxes, text_size, image.size):
        canvas.rectangle(place, fill=colours[index])
        left, top = place[:2]
        for word in words:
            canvas.bitmap((left, top), word, fill=_INK)
            left += word.width - _margin(text_size)
    return image


def contact_sheet(images: Sequence[Image.Image], columns: int = 3) -> Image.Image:
    """Returns one image that shows the given ones in rows, each at most 512 pixels wide.

    >>> contact_sheet([Image.new("RGB", (100, 50))] * 3, columns=2).size
    (218, 118)
    """
    columns, width = min(columns, len(images)), min(512, max(each.width for each in images))
    height = math.ceil(width * min(1.5, max(each.height / each.width for each in images)))
    rows, across, down = math.ceil(len(images) / columns), width + _GAP, height + _GAP
    sheet = Image.new("RGB", (columns * across + _GAP, rows * down + _GAP), "white")
    for index, image in enumerate(images):
        row, column = divmod(index, columns)
        cell = ImageOps.pad(image, (width, height), color="white")
        sheet.paste(cell, (_GAP + column * across, _GAP + row * down))
    return sheet


def _text_size(image_size: tuple[int, int], boxes: np.ndarray) -> int:
    """Returns the tags' font size, which grows with the image and shrinks for many small boxes."""
    roomy = math.sqrt(math.prod(image_size)) / 36
    if len(boxes) > 10:
        side = np.median((boxes[:, 2:] - boxes[:, :2]).max(axis=1))
        # The size falls only when the number of boxes doubles, so a video's tags do not flicker.
        shared = roomy / math.sqrt(2) ** int(math.log2(len(boxes) / 8))
        roomy = min(np.clip(side / 3, 0.4 * roomy, 0.8 * roomy), shared)
    return max(10, round(roomy))


def _tags(
    prediction: Prediction, boxes: np.ndarray, text_size: int, image_size: tuple[int, int]
) -> Iterator[tuple[int, Rectangle, list[Image.Image]]]:
    """Yields the detection's index, the place and the word masks of each tag that finds room."""
    placer, names, margin = TagPlacer(image_size, boxes), prediction.names, _margin(text_size)
    tracks = getattr(prediction, "tracks", None)  # only a detector's predictions have the field
    # Each class's best detection goes first and keeps its name, which explains the class's colour.
    firsts = set(np.unique(prediction.labels, return_index=True)[1].tolist())
    for index in sorted(range(len(boxes)), key=lambda index: index not in firsts):
        text = f"{prediction.scores[index]:.2f}" if tracks is None else f"#{tracks[index]}"
        score = _word(text, text_size, image_size[0])
        name = _word(names[index], text_size, image_size[0] - score.width + margin)
        for words in [[name, score]] if index in firsts else [[name, score], [score]]:
            size = sum(word.width - margin for word in words) + margin, score.height
            needed = index in firsts or (tracks is not None and len(words) == 1)
            if place := placer.place(boxes[index], size, 1 if needed else _MOST_HIDDEN):
                yield index, place, words
                break


def _draw_box(canvas: ImageDraw.ImageDraw, box: Rectangle, colour: Colour, width: int) -> None:
    """Draws a box with a dark edge, which keeps it visible on a background of its own colour."""
    left, top, right, bottom = box
    right, bottom, edge = max(left, right), max(top, bottom), max(1, width // 4)
    around = (left - edge, top - edge, right + edge, bottom + edge)
    canvas.rectangle(around, outline=(colour[0] // 3, colour[1] // 3, colour[2] // 3), width=edge)
    canvas.rectangle((left, top, right, bottom), outline=colour, width=width)


@functools.lru_cache(maxsize=1024)
def _word(text: str, size: int, room: int) -> Image.Image:
    """Returns a mask of the text with a margin on each side, shortened to fit `room` pixels.

    It is cached because text is most of the cost of drawing, and a video repeats few words.
    """
    whole, font = text_and_font(text, size)
    text, kept, margin = whole, min(len(whole), 200), _margin(size)
    while font.getlength(text) + 2 * margin > room and kept > 1:
        kept -= 1
        text = f"{whole[:kept]}…"
    mask = Image.new("L", (math.ceil(font.getlength(text)) + 2 * margin, round(1.35 * size)))
    ImageDraw.Draw(mask).text((margin, mask.height // 2), text, fill=255, font=font, anchor="lm")
    return mask


def _margin(text_size: int) -> int:
    """Returns the space in pixels before, between and after a tag's words."""
    return round(0.3 * text_size)
