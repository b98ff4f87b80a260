"""Pictures, folders, videos and cameras as one lazy stream of frames."""

import functools
import logging
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ssd_jax.core.errors import UserError
from ssd_jax.data import IMAGE_SUFFIXES, Tones, printable, read_image
from ssd_jax.data.discovery.files import walk
from ssd_jax.data.images import count_pages, read_pages
from ssd_jax.data.text import count, some
from ssd_jax.inference.camera import Camera, as_camera
from ssd_jax.inference.frame import Frame
from ssd_jax.inference.video import VIDEO_SUFFIXES, read_video

log = logging.getLogger(__name__)

Source = Path | Camera
OnError = Callable[[UserError], None]

# Labels and notes, which lie among pictures and are not worth a word.
_TEXT_SUFFIXES = frozenset(
    ".cache .csv .db .html .ini .json .md .names .txt .xml .yaml .yml".split()  # noqa: SIM905
)


class Sources(NamedTuple):
    """What there is to read, and the files in its folders that are no picture, video or text."""

    found: list[Source]
    left: list[Path]

    def note(self) -> str:
        """A sentence that counts and names what was left, or nothing."""
        names = some([str(path) for path in self.left])
        note = f"Left {count(len(self.left), 'file')} of no known kind of picture or video: {names}"
        return printable(note) if self.left else ""


def find_sources(given: Iterable[str | os.PathLike[str] | Camera]) -> Sources:
    """Each file and camera once, with folders searched. Text such as "0" may name a camera."""
    found: list[Source] = []
    left: list[Path] = []
    for source in given:
        if camera := as_camera(source):
            found.append(camera)
        elif (path := Path(source)).is_dir():  # type: ignore[arg-type]
            for file in walk(path):
                if file.suffix.lower() in IMAGE_SUFFIXES or is_video(file):
                    found.append(file)
                elif file.suffix.lower() not in _TEXT_SUFFIXES:
                    left.append(file)
        elif path.exists():
            found.append(path)
        else:
            raise UserError(printable(f"There is no picture, video or folder {path}."))
    return Sources(list(dict.fromkeys(found)), list(dict.fromkeys(left)))


def is_video(source: Source) -> bool:
    """Whether a source's frames have a time and a rate."""
    return isinstance(source, Camera) or source.suffix.lower() in VIDEO_SUFFIXES


def read_frames(
    sources: Iterable[Source], *, tones: Tones | None = None, on_error: OnError | None = None
) -> Iterator[Frame]:
    """Every picture of `find_sources(...).found` as a `Frame`, for `Detector.stream`.

    A still picture is read only when its pixels are asked for, and raises its error then.
    """
    for item in expand(sources, tones=tones, on_error=on_error):
        if not isinstance(item, Frame):
            item = Frame(functools.partial(read_image, item, tones=tones), str(item), item)
        yield item


def expand(
    sources: Iterable[Any], *, tones: Tones | None = None, on_error: OnError | None = None
) -> Iterator[Any]:
    """Folders as their files, and whatever has several pictures as frames. The rest as it is."""
    for source in sources:
        try:
            if camera := as_camera(source):
                yield from camera.frames()
            elif not isinstance(source, str | os.PathLike):
                yield source
            elif (path := Path(source)).is_dir():
                if (inside := find_sources([path])).left:
                    log.warning("%s", inside.note())
                yield from expand(inside.found, tones=tones, on_error=on_error)
            elif is_video(path):
                yield from read_video(path)
            elif count_pages(path) > 1:
                for number, pixels in enumerate(read_pages(path, tones=tones)):
                    yield Frame(pixels.view, str(path), path, number)
            else:
                yield source
        except UserError as error:
            if on_error is None:
                raise
            on_error(error)


def require_one_picture(source: Any) -> None:
    """For a call that gives one result. A file of several pages stands for its first."""
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    if (camera := as_camera(source)) or (path and (path.is_dir() or is_video(path))):
        raise UserError(
            printable(f"{camera or source} is not one picture: use detector.stream for it.")
        )
    if path and (pages := count_pages(path)) > 1:
        log.warning(
            "%s has %d pages, and only detector.stream reads them all.", printable(str(path)), pages
        )
