"""Several pictures on one sheet."""

import math
from collections.abc import Sequence

from PIL import Image, ImageOps

GAP = 6


def contact_sheet(
    pictures: Sequence[Image.Image], columns: int = 3, width: int = 512
) -> Image.Image:
    """Lays pictures out in rows, each in a cell at most `width` wide.

    >>> contact_sheet([Image.new("RGB", (100, 50))] * 3, columns=2).size
    (218, 118)
    """
    columns, width = min(columns, len(pictures)), min(width, max(p.width for p in pictures))
    height = math.ceil(width * min(1.5, max(p.height / p.width for p in pictures)))
    rows = math.ceil(len(pictures) / columns)
    sheet = Image.new("RGB", (columns * (width + GAP) + GAP, rows * (height + GAP) + GAP), "white")
    for index, picture in enumerate(pictures):
        row, column = divmod(index, columns)
        cell = ImageOps.pad(picture, (width, height), color="white")
        sheet.paste(cell, (GAP + column * (width + GAP), GAP + row * (height + GAP)))
    return sheet
