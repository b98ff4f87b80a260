"""Turns images, folders, videos and cameras into one lazy stream of images and frames."""

import functools
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from ssd_jax.core.errors import UserError
from ssd_jax.data import IMAGE_SUFFIXES, Tones, printable, read_image
from ssd_jax.data.discovery.files import walk
from ssd_jax.data.images import count_pages, read_pages
from ssd_jax.data.text import count, some
from ssd_jax.inference.camera import Camera, as_camera
from ssd_jax.inference.frames import VIDEO_SUFFIXES, Frame, read_video

log = logging.getLogger(__name__)

FileOrCamera = Path | Camera
OnError = Callable[[UserError], None]

# Annotations and notes often lie among images, and are skipped without a warning.
_TEXT_SUFFIXES = frozenset(
    ".cache .csv .db .html .ini .json .md .names .txt .xml .yaml .yml".split()  # noqa: SIM905
)


def raise_error(error: UserError) -> None:
    """Raises the error. It is the `on_error` of a caller that skips nothing."""
    raise error


def find_sources(given: str | Path) -> tuple[Sequence[FileOrCamera], list[Path]]:
    """Returns the camera, the file or a folder's files to read, and its files of unknown kinds.

    Text such as "0" may name a camera.
    """
    if camera := as_camera(given):
        return [camera], []
    if not (path := Path(given)).exists():
        raise UserError(printable(f"There is no picture, video or folder {path}."))
    if not path.is_dir():
        return [path], []
    files, readable = list(walk(path)), IMAGE_SUFFIXES | VIDEO_SUFFIXES
    unknown = [file for file in files if file.suffix.lower() not in readable | _TEXT_SUFFIXES]
    return [file for file in files if file.suffix.lower() in readable], unknown


def note_on_unknown(files: Sequence[Path]) -> str:
    """Returns a sentence that counts and names the files of unknown kinds that were not read."""
    number, names = count(len(files), "file"), some([str(path) for path in files])
    return printable(f"Left {number} of no known kind of image or video: {names}")


def is_video(source: FileOrCamera) -> bool:
    """Returns whether a source is a video file or a camera."""
    return isinstance(source, Camera) or source.suffix.lower() in VIDEO_SUFFIXES


def read_frames(
    sources: Iterable[FileOrCamera], *, tones: Tones | None = None, on_error: OnError = raise_error
) -> Iterator[Frame]:
    """Yields every image of these files and cameras as a `Frame`, for `Detector.stream`.

    A still image is read only when its pixels are asked for, and raises any error then.
    """
    for item in expand(sources, tones, on_error):
        if not isinstance(item, Frame):
            item = Frame(functools.partial(read_image, item, tones=tones), str(item), item)
        yield item


def expand(sources: Iterable[Any], tones: Tones | None, on_error: OnError) -> Iterator[Any]:
    """Yields the files of each folder, and the frames of each video, camera or multi-page file.

    Any other source is yielded as it is.
    """
    for source in sources:
        try:
            if camera := as_camera(source):
                yield from camera.frames()
            elif not isinstance(source, str | os.PathLike):
                yield source
            elif (path := Path(source)).is_dir():
                found, unknown = find_sources(path)
                if unknown:
                    log.warning("%s", note_on_unknown(unknown))
                yield from expand(found, tones, on_error)
            elif is_video(path):
                yield from read_video(path)
            elif count_pages(path) > 1:
                for number, pixels in enumerate(read_pages(path, tones=tones)):
                    yield Frame(pixels.view, str(path), path, number)
            else:
                yield source
        except UserError as error:
            on_error(error)


def thinned(images: Iterable[Any], every: int) -> Iterator[Any]:
    """Yields one frame of a video in `every`, and all still images.

    If a camera has dropped the frame that is due, its next frame is taken.
    """
    wanted = 0
    for image in images:
        number = image.number if isinstance(image, Frame) and image.rate else None
        if not number or number >= wanted:
            wanted = (number or 0) + every
            yield image


def require_one_image(source: Any) -> None:
    """Refuses a folder, a video or a camera, and warns of a file with several pages."""
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    if (camera := as_camera(source)) or (path and (path.is_dir() or is_video(path))):
        raise UserError(
            printable(f"{camera or source} is not one image: use detector.stream for it.")
        )
    if path and (pages := count_pages(path)) > 1:
        log.warning(
            "%s has %d pages, and only detector.stream reads them all.", printable(str(path)), pages
        )
