"""Chooses the files and frames that `predict` reads, and reports those that it did not."""

import collections
import json
import logging
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ssd_jax.core.errors import UserError
from ssd_jax.data import Tones
from ssd_jax.data.discovery.outputs import find_outputs
from ssd_jax.data.text import count, printable, some
from ssd_jax.inference.sources import (
    Camera,
    Frame,
    find_sources,
    is_video,
    note_on_unknown,
    read_frames,
)
from ssd_jax.results.names import Names, name_camera, name_files

log = logging.getLogger(__name__)

_RESERVE = 64 * 2**20  # free bytes that are enough to complete a recording's files


class Selection:
    """The files or the camera that the command line names, and what has been read of them.

    Attributes:
        sources: Files by their absolute paths, or one camera.
        names: The names of each file in the results, and those of a camera under None.
        videos: Those keys of `names` that have frames.
        done: The number of images or frames of each source whose detections are done.
        errors: The errors of the sources that could not be read.
    """

    def __init__(self, given: Sequence[str], out: Path) -> None:
        if not given:
            raise UserError("Name an image, a video, a folder or a camera after the run.")
        self._out, self._stopped = out, False
        self.errors: list[UserError] = []
        self.done: collections.Counter[Path | None] = collections.Counter()
        self._left: list[Path] = []
        self._results: list[Path] = []
        found = (source for word in given for source in self._search(word))
        self.sources = list(dict.fromkeys(found))
        self.camera = next((each for each in self.sources if isinstance(each, Camera)), None)
        if self.camera and len(self.sources) > 1:
            raise UserError(f"{self.camera.name} has no end, so it must be the only source.")
        self.names: dict[Path | None, Names]
        self.names = {None: name_camera(self.camera.name)} if self.camera else self._name(given)
        if not self.sources:
            nothing = printable(f"There are no images or videos in {', '.join(given)}.")
            raise UserError("\n".join([nothing, *self._notes()]))
        self.videos = {path for path in self.names if path is None or is_video(path)}

    def _search(self, word: str) -> list[Path | Camera]:
        """Returns the sources that one argument names, without earlier results in a folder."""
        found, left = find_sources(word)
        self._left += left
        if (folder := Path(word)).is_dir():
            files = [path for path in found if isinstance(path, Path)]
            results = find_outputs(files, folder)
            if folder.resolve() in self._out.resolve().parents:
                below = folder / self._out.resolve().relative_to(folder.resolve())
                results |= {path for path in files if path.is_relative_to(below)}
            if len(results) < len(files):  # a folder of nothing but results, such as crops, is read
                self._results += sorted(results)
                found = [path for path in files if path not in results]
        return [_absolute(each) if isinstance(each, Path) else each for each in found]

    def _name(self, given: Sequence[str]) -> dict[Path | None, Names]:
        paths = [path for path in self.sources if isinstance(path, Path)]
        homes = (path if path.is_dir() else path.parent for path in map(_absolute, given))
        numbered = {p for p in paths if is_video(p) or p.suffix.lower() in (".tif", ".tiff")}
        names = name_files(paths, Path(os.path.commonpath(list(homes))), numbered)
        return dict(zip(paths, names, strict=True))

    def skip(self, error: UserError) -> None:
        """Logs and records the error of a source that cannot be read."""
        self.errors.append(error)
        log.warning("%s", printable(str(error)))

    def frames(self, tones: Tones | None) -> Iterator[Frame]:
        """Yields every image and frame. A recording ends on `stop`, or before the disk is full."""
        for frame in read_frames(self.sources, tones=tones, on_error=self.skip):
            if self.camera and shutil.disk_usage(self._out).free < _RESERVE:
                self.skip(UserError(f"The recording ends, as {self._out} is nearly full."))
                return
            yield frame
            if self._stopped:
                return

    def stop(self, *_: Any) -> None:
        """Makes `frames` end after the current frame. It is the signal handler of a recording.

        The command then finishes normally, and keeps its results. Files could be read again after
        an interruption, but hours of a camera's frames could not.
        """
        self._stopped = True

    def summary(self, objects: Mapping[str, int] | None) -> str:
        """Returns the command's last lines: what was read and passed over, and any `objects`."""
        images, parts = self.names.keys() - self.videos, []
        for paths, noun, unit in (images, "image", "page"), (self.videos, "video", "frame"):
            done = [self.done[path] for path in paths if path in self.done]
            details = f" ({count(sum(done), unit)})" if sum(done) > len(done) else ""
            parts += [f"{len(done):,} of {count(len(paths), noun)}{details}"] if paths else []
        what = count(self.done.total(), "frame") if self.camera else " and ".join(parts)
        lines = [printable(f"Wrote the results of {what} to {self._out}"), *self._notes()]
        if objects:
            if len(self.done) > 1:
                lines.append("Each file is counted alone: no object is followed into the next.")
            counts = ", ".join(f"{number:,} {name}" for name, number in objects.items())
            lines.append(printable(f"Distinct objects: {counts}"))
        return "\n".join(lines)

    def as_json(self, objects: Mapping[str, int] | None) -> str:
        """Returns the object that `--json` prints, and logs what was passed over."""
        for note in self._notes():
            log.warning("%s", note)
        summary = {"out": str(self._out), "images": self.done.total(), "objects": objects}
        return json.dumps(summary | {"errors": [str(error) for error in self.errors]})

    def _notes(self) -> Iterator[str]:
        unread = [names.label for path, names in self.names.items() if path not in self.done]
        if unread:
            yield printable(f"Could not read {count(len(unread), 'file')}: {some(unread)}")
        if self._left:
            yield note_on_unknown(self._left)
        if results := [str(path) for path in self._results]:
            files = count(len(results), "file")
            yield printable(f"Left {files} of earlier results, or in --out: {some(results)}")


def _absolute(path: str | Path) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100 (a link keeps its own name)
