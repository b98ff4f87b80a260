"""Image files to the RGB pixels that a viewer shows."""

import contextlib
import hashlib
import io
import os
import struct
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError
from tqdm import tqdm

from ssd_jax.core.errors import UserError
from ssd_jax.data.example import Example, ImageSource
from ssd_jax.data.text import printable

MAX_PIXELS = 89_000_000  # just under the size at which Pillow suspects a decompression bomb

# Pillow also knows formats that it hands to other programs, such as PostScript.
_WANTED = ("JPEG", "PNG", "BMP", "WEBP", "TIFF", "GIF", "PPM", "AVIF")
_FORMATS = [name for name in _WANTED if name in Image.registered_extensions().values()]
_JPEG_END = b"\xff\xd9"
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_SIDEWAYS = (5, 6, 7, 8)


class ImageFacts(NamedTuple):
    """What decoding an image showed, as plain values that hosts can exchange as JSON."""

    height: int = 0  # as a viewer shows it
    width: int = 0
    sideways: bool = False  # EXIF turns it by a quarter, so it is stored with the sides exchanged
    digest: str = ""
    truncated: bool = False
    error: str = ""  # why it cannot be read


def read_image(source: ImageSource | str | Image.Image) -> np.ndarray:
    """Return uint8 `[h, w, 3]` pixels as a viewer shows them."""
    with _blaming(source if isinstance(source, str | Path) else "An image"):
        return _decode(source)[0]


def load_pixels(example: Example, *, at_least: tuple[int, int] | None = None) -> np.ndarray:
    """Return an example's uint8 `[h, w, 3]` pixels, turned the way they were labelled.

    With `at_least` (height, width), a JPEG may come at a half, a quarter or an eighth of its size.
    """
    with _blaming(example.image if isinstance(example.image, Path) else example.name):
        return _decode(example.image, at_least, upright=not example.unrotated)[0]


def scan_images(sources: Sequence[ImageSource]) -> list[ImageFacts]:
    """Decode every image once, in threads, and keep only the facts."""
    facts: list[ImageFacts] = []
    progress = tqdm(total=len(sources), desc="Checking images", unit="image", delay=1, disable=None)
    with progress, ThreadPoolExecutor(min(os.cpu_count() or 1, 16)) as pool:
        for start in range(0, len(sources), 256):  # in rounds, so that Ctrl-C is answered soon
            facts += pool.map(_inspect, sources[start : start + 256])
            progress.update(len(facts) - start)
    return facts


def _inspect(source: ImageSource) -> ImageFacts:
    try:
        pixels, facts = _decode(source, at_least=(64, 64))
    except Exception as error:  # decoders raise many kinds of error on damaged files
        return ImageFacts(error=_reason(error))
    digest = hashlib.sha256(f"{facts.height}x{facts.width}".encode())
    digest.update(np.ascontiguousarray(pixels).data)
    return facts._replace(digest=digest.hexdigest()[:32])


@contextlib.contextmanager
def _blaming(name: str | Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise UserError(printable(f"{name} {_reason(error)}")) from error


def _reason(error: Exception) -> str:
    if isinstance(error, Image.DecompressionBombError):
        return f"is past the limit of {MAX_PIXELS:,} pixels; make it smaller or cut it into tiles"
    if isinstance(error, UnidentifiedImageError):
        return f"cannot be read: it is not an image in a known format ({', '.join(_FORMATS)})"
    return f"cannot be read: {getattr(error, 'strerror', None) or error}"


def _decode(
    source: ImageSource | str | Image.Image,
    at_least: tuple[int, int] | None = None,
    upright: bool = True,
) -> tuple[np.ndarray, ImageFacts]:
    content = source() if callable(source) else source
    if isinstance(content, str | Path | bytes):
        with (
            io.BytesIO(content) if isinstance(content, bytes) else Path(content).open("rb") as file
        ):
            return _decode_file(file, at_least, upright)
    if isinstance(content, Image.Image):
        return _render(content, None, upright)  # a draft would shrink the caller's own image
    pixels = _array_to_rgb(np.asarray(content))
    return pixels, ImageFacts(*pixels.shape[:2])


def _decode_file(
    file: BinaryIO, at_least: tuple[int, int] | None, upright: bool
) -> tuple[np.ndarray, ImageFacts]:
    image = Image.open(file, formats=_FORMATS)
    try:
        pixels, facts = _render(image, at_least, upright)
    except OSError:
        if image.format not in ("JPEG", "MPO"):
            raise
    else:  # the decoder does not always miss a JPEG's end marker
        return pixels, facts._replace(truncated=image.format == "JPEG" and not _has_end(file))
    # Viewers show a JPEG that ends early. Pillow's switch for that is global, so end the file.
    file.seek(0)
    ended = Image.open(io.BytesIO(file.read() + _JPEG_END), formats=_FORMATS)
    pixels, facts = _render(ended, at_least, upright)
    return pixels, facts._replace(truncated=True)


def _has_end(file: BinaryIO) -> bool:
    file.seek(-2, os.SEEK_END)
    if file.read() == _JPEG_END:
        return True
    file.seek(0)  # some cameras write more after it
    return _JPEG_END in file.read()


def _render(
    image: Image.Image, at_least: tuple[int, int] | None, upright: bool
) -> tuple[np.ndarray, ImageFacts]:
    width, height = image.size
    if width * height > MAX_PIXELS:
        raise Image.DecompressionBombError
    # Pillow turns a TIFF by itself.
    turn = _orientation(image) if upright and image.format != "TIFF" else 1
    sideways = turn in _SIDEWAYS
    if at_least:
        image.draft(None, at_least if sideways else (at_least[1], at_least[0]))
    image = _to_rgb(image)
    if turn in _UPRIGHT:
        image = image.transpose(_UPRIGHT[turn])
    if sideways:
        height, width = width, height
    return np.asarray(image), ImageFacts(height, width, sideways)


def _orientation(image: Image.Image) -> int:
    try:
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    except (SyntaxError, TypeError, ValueError, struct.error):  # viewers ignore damaged EXIF
        return 1


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # 16-bit grey, which Pillow would clip instead of scaling
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    elif image.mode == "F":
        raise ValueError("its floating-point pixels have no fixed range; save it with 8 or 16 bits")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _array_to_rgb(array: np.ndarray) -> np.ndarray:
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    laid_out = array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (3, 4))
    if array.dtype != np.uint8 or not laid_out or not array.size:
        raise ValueError(f"pixels must be uint8 [h, w, 3], not {array.dtype} {list(array.shape)}")
    if array.shape[0] * array.shape[1] > MAX_PIXELS:
        raise Image.DecompressionBombError
    return array if array.shape[2:] == (3,) else np.asarray(_to_rgb(Image.fromarray(array)))
