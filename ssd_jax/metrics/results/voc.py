"""The VOC devkit's result files: one a class, with lines of `image score xmin ymin xmax ymax`."""

import collections
import math
import re
import sys
import unicodedata
import urllib.parse
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Self

from ssd_jax.core.errors import UserError
from ssd_jax.core.structs import Prediction
from ssd_jax.data.discovery.files import MAX_INDEX_BYTES, FileError, read_text
from ssd_jax.data.discovery.outputs import DEVKIT_RESULTS
from ssd_jax.data.formats.classes import tidy
from ssd_jax.data.text import printable
from ssd_jax.metrics.results.names import file_stems
from ssd_jax.metrics.results.rows import Row
from ssd_jax.metrics.results.writer import ResultWriter

# comp4_det_test_dog.txt, comp3_1f2e_det_val_dog.txt, det_test_dog.txt
_FILE_NAME = re.compile(r"(?:comp.*?_)?det_[^_]+_(.+)", re.DOTALL)


class VocWriter(ResultWriter):
    """Writes `comp4_det_test_CLASS.txt` for every class. Use it in a `with` block."""

    def __init__(self, folder: Path | str, classes: Sequence[str]) -> None:
        super().__init__(folder)
        stems = file_stems(classes)
        self._files = {name: f"{DEVKIT_RESULTS}{stem}.txt" for name, stem in stems.items()}
        self.file_names = self._files.values()

    def __enter__(self) -> Self:
        self.refuse_other_classes()
        return super().__enter__()

    def refuse_other_classes(self, leaving: Collection[str] = ()) -> None:
        """Raises if the folder has their files, apart from those that are about to be deleted."""
        present = {file.name for file in self.folder.glob(f"{DEVKIT_RESULTS}*.txt")}
        if others := sorted(present.difference(self.file_names, leaving)):
            raise UserError(
                f"{self.folder} holds another detector's results, such as {others[0]!r}, "
                "which would be scored with these. Choose another folder."
            )

    def add(self, name: str, prediction: Prediction, image_id: int | str | None = None) -> None:
        """Adds the detections of the image called `name`. This format has no ids."""
        image, lines = printable(name).strip(), collections.defaultdict(list)
        scores, boxes = prediction.scores.tolist(), prediction.boxes.tolist()
        for class_name, score, box in zip(prediction.names, scores, boxes, strict=True):
            corners = " ".join(f"{value:.3f}" for value in box)
            lines[class_name].append(f"{image} {score:.9g} {corners}\n")
        for class_name, texts in lines.items():
            self._append(self._files[class_name], "".join(texts))

    def finish(self) -> None:
        for file_name in self.file_names:  # the devkit wants a file even if it is empty
            self._append(file_name, "")


def find_voc_files(path: Path, classes: Sequence[str]) -> dict[str, Path]:
    """The result file of each class in a folder, or of the one class that `path` is the file of."""
    known = {name: name for name in classes}
    known |= {stem: name for name, stem in file_stems(classes).items()}
    files: dict[str, Path] = {}
    for file in sorted(path.iterdir()) if path.is_dir() else [path]:
        stem = file.stem if file.stem in known else unicodedata.normalize("NFC", file.stem)
        found = _FILE_NAME.fullmatch(stem)
        if file.suffix.lower() != ".txt" or not (found or stem in known):
            continue
        stem = found[1] if found else stem
        name = known.get(stem) or tidy(urllib.parse.unquote(stem))
        if files.setdefault(name, file) != file:
            raise UserError(f"{files[name]} and {file} both hold results for {name!r}. Keep one.")
    return files


def read_voc_file(file: Path, class_name: str) -> Iterator[Row]:
    """The detections in one class's file."""
    try:
        text = read_text(file, MAX_INDEX_BYTES)
    except FileError as error:
        raise UserError(f"{file} {error}.") from error
    for number, line in enumerate(text.splitlines(), 1):
        if not line.strip():
            continue
        image, *fields = line.strip().rsplit(maxsplit=5)
        try:
            numbers = tuple(map(float, fields))
        except ValueError:
            numbers = ()
        if len(numbers) != 5 or not all(map(math.isfinite, numbers)):
            raise UserError(
                f"{file}, line {number}: expected `image score xmin ymin xmax ymax`, "
                f"but found {line[:100]!r}."
            )
        yield Row(sys.intern(image), class_name, numbers)
