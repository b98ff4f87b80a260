"""Decodes image files to the RGB pixels that a viewer shows."""

import base64
import contextlib
import functools
import hashlib
import io
import itertools
import math
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

import numpy as np
import pi_heif
from PIL import ExifTags, Image, TiffImagePlugin, UnidentifiedImageError
from PIL.JpegImagePlugin import JpegImageFile
from tqdm import tqdm

from ssd_jax.core.errors import UserError
from ssd_jax.data.example import Example, ImageSource, Tones
from ssd_jax.data.prefetch import prefetch, usable_cores
from ssd_jax.data.text import printable
from ssd_jax.data.thumbnails import LEAST_DECODED, make_thumbnail, turn_grid
from ssd_jax.data.tones import apply_tones, own_tones
from ssd_jax.data.truncation import CutShortError, checking_jpeg, lacks_pages, refuse_zero_filled

if TYPE_CHECKING:
    import tifffile

MAX_PIXELS = 89_000_000  # just under the size at which Pillow suspects a decompression bomb

pi_heif.register_heif_opener()

# Pillow also knows formats that it hands to other programs, such as PostScript.
_WANTED = ("JPEG", "PNG", "BMP", "WEBP", "TIFF", "GIF", "PPM", "AVIF", "HEIF", "JPEG2000")
_FORMATS = [name for name in _WANTED if name in Image.registered_extensions().values()]
_PAGED_SUFFIXES = (".avif", ".gif", ".heic", ".heif", ".png", ".tif", ".tiff", ".webp")
_STRIP_PIXELS = 4_000_000
_DECODER_BYTES = 32  # for each pixel: more than the hungriest decoder, JPEG 2000's, needs
_DECODER_BASE_BYTES = 64 * 2**20  # for a decoder's code, threads and tables
# For each EXIF orientation, the turn of `turn_grid` that makes the image upright.
_UPRIGHT = {2: 1, 3: 3, 4: 2, 5: 4, 6: 5, 7: 7, 8: 6}
_SIDEWAYS = 4  # the bit of a turn that exchanges the sides


class ImageFacts(NamedTuple):
    """What was learned by decoding an image, as plain values that hosts can exchange as JSON."""

    height: int = 0  # as a viewer shows it
    width: int = 0
    sideways: bool = False  # EXIF turns it by a quarter, so it is stored with the sides exchanged
    digest: str = ""
    truncated: bool = False  # it lacks its last few bytes, and is usable all the same
    error: str = ""  # why it cannot be read
    turned: bool = False  # EXIF turns or mirrors it in any way
    thumbnail: str = ""  # in Base64
    tones: Sequence[float] = ()  # its own intensity range, if it has more than 8 bits


def read_image(
    source: ImageSource | str | Image.Image, *, tones: Tones | None = None
) -> np.ndarray:
    """Returns an image's uint8 `[h, w, 3]` pixels, as a viewer shows them.

    `tones` is the intensity range: the values that become black and white if the image has more
    than 8 bits.
    """
    with _naming_in_errors(source if isinstance(source, str | Path) else "An image"):
        if isinstance(source, np.ndarray) and source.dtype != np.uint8 and not tones:
            raise _wrong_array(source)  # its intensity range is unknown
        return _to_8_bits(_decode(source)[0], tones)


def load_pixels(
    example: Example, *, at_least: tuple[int, int] | None = None, tones: Tones | None = None
) -> np.ndarray:
    """Returns an example's uint8 `[h, w, 3]` pixels, in the orientation that they were labelled.

    With `at_least` (height, width), a JPEG may be decoded at a half, a quarter or an eighth of its
    size, but no smaller than that.
    """
    with _naming_in_errors(example.image if isinstance(example.image, Path) else example.name):
        values, _ = _decode(example.image, at_least, upright=not example.unrotated)
        return _to_8_bits(values, tones)


def stated_pixels(path: Path) -> int:
    """Returns the number of pixels that a file's header states, or 0 if it cannot be read."""
    with contextlib.suppress(OSError), path.open("rb") as file:
        return _stated_pixels(file)
    return 0


def _stated_pixels(file: BinaryIO) -> int:
    with contextlib.suppress(Exception):
        if tiff := _as_tiff(file):
            return tiff.pages.first.imagelength * tiff.pages.first.imagewidth
        return math.prod(Image.open(file, formats=_FORMATS).size)
    return 0


def count_pages(path: Path) -> int:
    """Returns the number of pages in a TIFF or frames in an animation, and 1 for other files."""
    if path.suffix.lower() not in _PAGED_SUFFIXES:
        return 1
    try:
        with _open_to_decode(path) as file:
            if tiff := _as_tiff(file):
                return max(len(_tiff_pages(tiff)) + lacks_pages(tiff), 1)
            image = Image.open(file, formats=_FORMATS)
            return 1 if image.format == "MPO" else getattr(image, "n_frames", 1)
    except MemoryError as error:
        raise _named_error(path, error) from error
    except Exception:  # reading the image reports it
        return 1


def read_pages(path: Path, *, tones: Tones | None = None) -> Iterator[np.ndarray]:
    """Yields each page of a TIFF or frame of an animation, as `read_image` returns the first.

    If the file is cut short, the pages that it has come before the error.
    """
    with _naming_in_errors(path), _open_to_decode(path) as file:
        tiff = _as_tiff(file)
        opened = functools.cache(lambda: Image.open(file, formats=_FORMATS))  # only if needed
        # Pillow's own iterator takes a frame that it cannot decode for the end.
        for index in _tiff_pages(tiff) if tiff else range(getattr(opened(), "n_frames", 1)):
            values = _deep_values(tiff.pages.get(index).aspage()) if tiff else None
            if values is None:
                opened().seek(index)
                values, _ = _render(opened(), None, True)
            yield _to_8_bits(values, tones)
        if tiff and lacks_pages(tiff):
            raise CutShortError


def scan_images(sources: Sequence[ImageSource]) -> list[ImageFacts]:
    """Decodes every image once, in threads, and returns each one's `ImageFacts`.

    A damaged image gets an `error`. Running out of memory is no fault of the image, so it raises.
    """
    decoded = prefetch(_inspect_or_none, sources, ahead=256, threads=min(usable_cores(), 16))
    found: list[ImageFacts | None] = []
    with contextlib.suppress(RuntimeError):  # there is too little memory even to start a thread
        found += tqdm(decoded, "Checking images", len(sources), unit="image", delay=1, disable=None)
    # What failed is tried again alone, since other threads may have held the memory.
    return [seen or _inspect_alone(each) for each, seen in itertools.zip_longest(sources, found)]


def _inspect_or_none(source: ImageSource) -> ImageFacts | None:
    """Returns an image's facts, or None if decoding fails for any reason."""
    with contextlib.suppress(Exception):
        return _inspect(source)
    return None


def _inspect_alone(source: ImageSource) -> ImageFacts:
    """Returns an image's facts or its error. No other thread may be decoding meanwhile."""
    try:
        return _inspect(source)
    except MemoryError as error:
        raise _named_error(source if isinstance(source, Path) else "An image", error) from error
    except Exception as error:  # decoders raise many kinds of error on damaged files
        return ImageFacts(error=_reason(error))


def _inspect(source: ImageSource) -> ImageFacts:
    """Decodes an image, and returns its facts with its digest, thumbnail and intensity range."""
    values, facts = _decode(source, at_least=(LEAST_DECODED, LEAST_DECODED))
    digest = hashlib.sha256(f"{facts.height}x{facts.width}".encode())
    digest.update(np.ascontiguousarray(_to_8_bits(values, None)).data)  # runs store this digest
    tones = None if values.dtype == np.uint8 else own_tones(_without_alpha(values))
    small = make_thumbnail(_to_8_bits(values, tones), (facts.height, facts.width))
    thumbnail = base64.b64encode(small).decode()
    return facts._replace(digest=digest.hexdigest()[:32], thumbnail=thumbnail, tones=tones or ())


@contextlib.contextmanager
def _naming_in_errors(name: str | Path) -> Iterator[None]:
    """Turns any error in the block into a `UserError` that names the image."""
    try:
        yield
    except Exception as error:
        raise _named_error(name, error) from error


def _named_error(name: str | Path, error: Exception) -> UserError:
    return UserError(printable(f"{name} {_reason(error)}"))


@contextlib.contextmanager
def _open_to_decode(source: str | Path | bytes) -> Iterator[BinaryIO]:
    """Opens a file, and turns a decoder's failure into a `MemoryError` if too little is free.

    The libraries for JPEG, WebP and JPEG 2000 report a failed allocation as they report damage.
    """
    with io.BytesIO(source) if isinstance(source, bytes) else Path(source).open("rb") as file:
        try:
            yield file
        except (CutShortError, Image.DecompressionBombError, MemoryError, UnidentifiedImageError):
            raise
        except Exception:
            # WebP's decoder takes 8 bytes a pixel before it tells the size.
            pixels = min(_stated_pixels(file), MAX_PIXELS)
            np.empty(_DECODER_BASE_BYTES + (pixels * _DECODER_BYTES or MAX_PIXELS * 8), np.uint8)
            raise


def _reason(error: Exception) -> str:
    """Returns why an image could not be read, as words that follow its name in a message."""
    if isinstance(error, MemoryError):
        return "was not read, because memory ran out. Free some memory, or make the image smaller."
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
    """Returns an image's pixels and its facts.

    The pixels are uint8 RGB, except that an image of more than 8 bits keeps its own values, as `[h,
    w]`, `[h, w, 3]` or `[h, w, 4]`. With `upright`, the EXIF orientation is applied.
    """
    content = source() if callable(source) else source
    if isinstance(content, str | Path | bytes):
        with _open_to_decode(content) as file:
            return _decode_file(file, at_least, upright)
    if isinstance(content, Image.Image):
        return _render(content, None, upright)  # a draft would shrink the caller's own image
    pixels = _from_array(np.asarray(content))
    return pixels, ImageFacts(*pixels.shape[:2])


def _decode_file(
    file: BinaryIO, at_least: tuple[int, int] | None, upright: bool
) -> tuple[np.ndarray, ImageFacts]:
    """Decodes an open file as `_decode` does, and raises `CutShortError` if it is incomplete."""
    if (tiff := _as_tiff(file)) and (values := _deep_values(tiff.pages.first)) is not None:
        return values, ImageFacts(*values.shape[:2])
    image = Image.open(file, formats=_FORMATS)
    _limit_pixels(*image.size)
    if image.format == "PNG" and image.tile and image.tile[0].args in ("RGB;16B", "RGBA;16B"):
        import imagecodecs  # Pillow would keep only each value's high byte

        turn = _exif_turn(image) if upright else 0
        file.seek(0)
        return _turned(imagecodecs.png_decode(file.read()), image.size, turn)
    if isinstance(image, JpegImageFile):
        with checking_jpeg(image, file) as ended:
            pixels, facts = _render(ended, at_least, upright)
        return pixels, facts._replace(truncated=ended is not image)
    refuse_zero_filled(image, file)
    return _render(image, at_least, upright)


def _as_tiff(file: BinaryIO) -> "tifffile.TiffFile | None":
    """Returns a reader of an open file if that is a TIFF. It holds nothing that needs closing."""
    file.seek(0)
    if file.read(4) not in TiffImagePlugin.PREFIXES:
        return None
    import tifffile

    file.seek(0)  # or else it would take the TIFF to begin further on
    return tifffile.TiffFile(file, name="TIFF")


def _tiff_pages(tiff: "tifffile.TiffFile") -> list[int]:
    """Returns the indices of a TIFF's pages, without its previews, overviews and masks."""
    pages = (page.aspage() for page in tiff.pages)
    return [index for index, page in enumerate(pages) if not (page.is_reduced or page.is_mask)]


def _deep_values(page: "tifffile.TiffPage") -> np.ndarray | None:
    """Returns the values of a grey or RGB TIFF page of more than 8 bits, and None for others.

    Pillow refuses some kinds of such pages, and misreads others.
    """
    if page.dtype in (bool, np.uint8) or page.photometric not in (1, 2):  # grey and RGB
        return None
    _limit_pixels(page.imagelength * page.imagedepth, page.imagewidth)
    if page.samplesperpixel > 4:
        raise ValueError(f"it has {page.samplesperpixel} bands; save one or three of them")
    values = np.moveaxis(page.asarray(squeeze=False, maxworkers=1)[:, 0], 0, -1)
    values = values.reshape(page.imagelength, page.imagewidth, -1)
    if values.shape[2] < 3:
        values = values[..., 0]
    elif values.dtype != np.uint16 or not any(page.extrasamples):  # infrared is no alpha
        values = values[..., :3]
    values = values.astype(np.float32) if values.dtype == np.float16 else values
    return turn_grid(values, _UPRIGHT.get(page.tags.valueof("Orientation", 1), 0))


def _limit_pixels(height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise Image.DecompressionBombError


def _render(
    image: Image.Image, at_least: tuple[int, int] | None, upright: bool
) -> tuple[np.ndarray, ImageFacts]:
    """Returns a Pillow image's pixels and facts, as `_decode` does."""
    _limit_pixels(*image.size)
    full_size = image.size  # which a draft reduces
    # Pillow turns a TIFF by itself.
    turn = _exif_turn(image) if upright and image.format != "TIFF" else 0
    if at_least:
        image.draft(None, at_least if turn & _SIDEWAYS else at_least[::-1])
    values = _as_array(image if image.mode.startswith(("I", "F")) else _to_rgb(image))
    return _turned(values, full_size, turn)


def _turned(values: np.ndarray, size: tuple[int, int], turn: int) -> tuple[np.ndarray, ImageFacts]:
    """Returns the turned values and the facts of an image that is stored at (width, height)."""
    if turn:  # copying each pixel as one item is twice as quick as copying its channels
        items = values.view(f"V{values[0, 0].nbytes}")
        values = turn_grid(items, turn).copy().view(values.dtype)
    height, width = size if turn & _SIDEWAYS else size[::-1]
    return values, ImageFacts(height, width, bool(turn & _SIDEWAYS), turned=bool(turn))


def _as_array(image: Image.Image) -> np.ndarray:
    """Returns a Pillow image as an array. A large one is copied in strips, to save memory."""
    rows = max(_STRIP_PIXELS // image.width, 1)
    if image.height <= rows or image.mode != "RGB":
        return np.asarray(image)
    pixels = np.empty((image.height, image.width, 3), np.uint8)
    for top in range(0, image.height, rows):
        strip = image.crop((0, top, image.width, min(top + rows, image.height)))
        pixels[top : top + rows] = np.asarray(strip)
    return pixels


def _exif_turn(image: Image.Image) -> int:
    """Returns the turn of `turn_grid` that the image's EXIF orientation asks for."""
    try:
        return _UPRIGHT.get(int(image.getexif().get(ExifTags.Base.Orientation, 1)), 0)
    except (SyntaxError, TypeError, ValueError, struct.error):  # viewers ignore damaged EXIF
        return 0


def _to_rgb(image: Image.Image) -> Image.Image:
    """Returns a Pillow image as RGB, with any transparent parts laid over white."""
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _to_8_bits(values: np.ndarray, tones: Tones | None) -> np.ndarray:
    """Returns decoded values as uint8 RGB, with the range `tones` spread over 0 to 255."""
    if values.dtype == np.uint8:
        return values
    levels = apply_tones(_without_alpha(values), tones)
    if values.shape[2:] == (4,):
        levels = np.dstack([levels, apply_tones(values[..., 3], None)])
    return _from_array(levels)


def _without_alpha(values: np.ndarray) -> np.ndarray:
    return values[..., :3] if values.ndim == 3 else values


def _from_array(array: np.ndarray) -> np.ndarray:
    """Checks the shape of a user's array, and returns it, as RGB if it is uint8."""
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    laid_out = array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (3, 4))
    if array.dtype.kind not in "uif" or not laid_out or not array.size:
        raise _wrong_array(array)
    _limit_pixels(*array.shape[:2])
    if array.dtype != np.uint8 or array.shape[2:] == (3,):
        return array
    return np.asarray(_to_rgb(Image.fromarray(array)))


def _wrong_array(array: np.ndarray) -> ValueError:
    return ValueError(f"pixels must be uint8 [h, w, 3], not {array.dtype} {list(array.shape)}")
