"""Recognises image files that were cut short, where their decoders would invent the rest."""

import contextlib
import io
import os
import re
import struct
from collections.abc import Iterator
from typing import TYPE_CHECKING, BinaryIO

import numpy as np
from PIL import Image
from PIL.JpegImagePlugin import JpegImageFile

if TYPE_CHECKING:
    import tifffile

_START_OF_SCAN, _END_OF_IMAGE = b"\xff\xda", b"\xff\xd9"
_SCAN_HEADER = re.compile(rb"\xff\xda\0.([\1-\4])", re.DOTALL)
_BLOCK_ROW = 16  # pixels; a JPEG may lack this much of its bottom edge
_FILL_GREY = {127, 128}  # what libjpeg shows for blocks that it has no data for
_FEW_ZEROS = 16
_MANY_ZEROS = 256


class CutShortError(Exception):
    """Part of the image is missing from its file."""

    def __init__(self) -> None:
        super().__init__("it is cut short, and part of the image is missing")


@contextlib.contextmanager
def checking_jpeg(image: JpegImageFile, file: BinaryIO) -> Iterator[Image.Image]:
    """Yields a JPEG for the block to decode, and then checks that it was whole.

    `image` is the file as Pillow has just opened it. That is what is yielded, unless the file lacks
    its end marker: then it is a copy that has one.

    Raises:
        CutShortError: More than the last few bytes of the image are missing.
    """
    size, header_end = image.size, file.tell()  # Pillow stops after the first scan's header
    file.seek(0)
    data = file.read()
    first_scan = data.rfind(_START_OF_SCAN, 0, header_end)
    # The search starts after the header, whose thumbnail has an end marker of its own.
    has_end = data.rfind(_END_OF_IMAGE, header_end) >= 0
    if not has_end:  # an interrupted copy leaves zeros, and erased flash memory ones
        data = data.rstrip(b"\0\xff") + _END_OF_IMAGE
    yield image if has_end else Image.open(io.BytesIO(data), formats=["JPEG"])

    # Cameras and repair tools put an end marker after whatever data they have.
    if has_end and not _FILL_GREY.issuperset(np.array(image.getpixel((-1, -1))).flat):
        return
    scans = data[first_scan : data.find(_END_OF_IMAGE, first_scan)]
    if image.info.get("progressive"):
        whole = _count_final_coefficients(scans) >= 64 * image.layers
    elif scans.count(_START_OF_SCAN) > 1:  # each colour has a scan of its own
        whole = has_end
    else:
        whole = _reaches_last_row(data[:first_scan], scans, *size)
    if not whole:
        raise CutShortError


def _reaches_last_row(header: bytes, scan: bytes, width: int, height: int) -> bool:
    """Returns whether a JPEG's scan suffices for an image that is one row of blocks lower."""
    stated, lower = (struct.pack(">HH", h, width) for h in (height, max(height - _BLOCK_ROW, 1)))
    before, _, after = header.rpartition(b"\x08" + stated)
    # Without an end marker, the decoder fails where the data ends. It reads a little ahead.
    data = b"".join([before, b"\x08", lower, after, scan, bytes(_FEW_ZEROS)])
    image = Image.open(io.BytesIO(data), formats=["JPEG"])
    image.draft(None, (1, 1))
    try:
        image.load()
    except OSError as error:
        if "truncated" not in str(error):
            raise
        return False
    return True


def _count_final_coefficients(scans: bytes) -> int:
    """Returns how many coefficients of a progressive JPEG have begun the scan of their last bit."""
    final: set[tuple[int, int]] = set()
    for header in _SCAN_HEADER.finditer(scans):
        length = 2 * header[1][0] + 3
        if len(fields := scans[header.end() : header.end() + length]) == length:
            *components, first, last, bits = fields
            if bits & 0x0F == 0:
                final |= {(c, k) for c in components[::2] for k in range(first, last + 1)}
    return len(final)


def refuse_zero_filled(image: Image.Image, file: BinaryIO) -> None:
    """Raises `CutShortError` if a compressed image is decoded from zeros at the end of its file.

    An interrupted download or copy leaves such a file, of the full length. In an uncompressed
    file, zeros cannot be told from black pixels.
    """
    if image.format in ("BMP", "PPM") or image.info.get("compression") == "raw":
        return
    # WebP codes a flat area as zeros, about one for 12,000 pixels.
    many = _MANY_ZEROS + image.width * image.height // 2000
    file.seek(max(file.seek(0, os.SEEK_END) - many, 0))
    if any(file.read()):
        return
    file.seek(0)
    data = file.read()
    # Zeros that are padding or metadata can be replaced without changing a pixel.
    altered = data[: len(data.rstrip(b"\0")) + _FEW_ZEROS].ljust(len(data), b"\x55")
    formats = [str(image.format)]
    pixels = [Image.open(io.BytesIO(d), formats=formats).tobytes() for d in (data, altered)]
    if pixels[0] != pixels[1]:
        raise CutShortError


def lacks_pages(tiff: "tifffile.TiffFile") -> bool:
    """Returns whether a TIFF's last page points to another beyond the end of the file."""
    if (position := tiff.pages.next_page_offset) is None:
        return False
    file = tiff.filehandle
    file.seek(position)
    pointer = file.read(tiff.tiff.offsetsize)
    return int.from_bytes(pointer, "little" if tiff.byteorder == "<" else "big") >= file.size
