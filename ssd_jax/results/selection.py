"""Chooses the files and frames that `predict` reads, and reports those that it did not."""

import collections
import json
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from ssd_jax.core.errors import UserError
from ssd_jax.data.discovery.outputs import find_outputs
from ssd_jax.data.text import count, printable, some
from ssd_jax.inference.sources import Camera, Frame, find_sources, is_video, note_on_unknown
from ssd_jax.results.names import Names, name_camera, name_files

log = logging.getLogger(__name__)


class Selection:
    """The files or the camera that the command line names, and what has been read of them.

    Attributes:
        sources: Files by their absolute paths, or one camera.
        names: The names of each file in the results, and those of a camera under None.
        videos: Those keys of `names` that have frames.
        errors: The errors of the sources that could not be read.
    """

    def __init__(self, given: Sequence[str], out: Path) -> None:
        if not given:
            raise UserError("Name an image, a video, a folder or a camera after the run.")
        self.errors: list[UserError] = []
        self._frames: collections.Counter[Path | None] = collections.Counter()
        self._left: list[Path] = []
        self._results: list[Path] = []
        self.names: dict[Path | None, Names] = {}
        found = (source for word in given for source in self._search(word, out))
        self.sources = list(dict.fromkeys(found))
        self.camera = next((each for each in self.sources if isinstance(each, Camera)), None)
        if self.camera and len(self.sources) > 1:
            raise UserError(f"{self.camera.name} has no end, so it must be the only source.")
        if not self.sources:
            nothing = printable(f"There are no images or videos in {', '.join(given)}.")
            raise UserError("\n".join([nothing, *self._notes()]))
        self.names = {None: name_camera(self.camera.name)} if self.camera else self._name(given)
        self.videos = {path for path in self.names if path is None or is_video(path)}

    def _search(self, word: str, out: Path) -> list[Path | Camera]:
        """Returns the sources that one argument names, without earlier results in a folder."""
        found, left = find_sources(word)
        self._left += left
        if (folder := Path(word)).is_dir():
            files = [path for path in found if isinstance(path, Path)]
            results = find_outputs(files, folder)
            if folder.resolve() in out.resolve().parents:
                below = folder / out.resolve().relative_to(folder.resolve())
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

    def note_done(self, frame: Frame) -> None:
        """Counts an image or frame whose detections are done."""
        self._frames[frame.path] += 1

    @property
    def images_done(self) -> int:
        """Returns the number of images and frames that are done."""
        return self._frames.total()

    def summary(self, out: Path, objects: Mapping[str, int] | None) -> str:
        """Returns the command's last lines: what was read and passed over, and any `objects`."""
        images, parts = self.names.keys() - self.videos, []
        for paths, noun, unit in (images, "image", "page"), (self.videos, "video", "frame"):
            done = [self._frames[path] for path in paths if path in self._frames]
            details = f" ({count(sum(done), unit)})" if sum(done) > len(done) else ""
            parts += [f"{len(done):,} of {count(len(paths), noun)}{details}"] if paths else []
        what = count(self.images_done, "frame") if self.camera else " and ".join(parts)
        lines = [printable(f"Wrote the results of {what} to {out}"), *self._notes()]
        if objects:
            if len(self._frames) > 1:
                lines.append("Each file is counted alone: no object is followed into the next.")
            counts = ", ".join(f"{number:,} {name}" for name, number in objects.items())
            lines.append(printable(f"Distinct objects: {counts}"))
        return "\n".join(lines)

    def as_json(self, out: Path, objects: Mapping[str, int] | None) -> str:
        """Returns the object that `--json` prints, and logs what was passed over."""
        for note in self._notes():
            log.warning("%s", note)
        summary = {"out": str(out), "images": self.images_done, "objects": objects}
        return json.dumps(summary | {"errors": [str(error) for error in self.errors]})

    def _notes(self) -> Iterator[str]:
        unread = [names.label for path, names in self.names.items() if path not in self._frames]
        if unread:
            yield printable(f"Could not read {count(len(unread), 'file')}: {some(unread)}")
        if self._left:
            yield note_on_unknown(self._left)
        if results := [str(path) for path in self._results]:
            files = count(len(results), "file")
            yield printable(f"Left {files} of earlier results, or in --out: {some(results)}")


def _absolute(path: str | Path) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100 (a link keeps its own name)
