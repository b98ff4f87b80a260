"""Writes detections as the VOC devkit's and COCO's result files."""

import abc
import collections
import contextlib
import hashlib
import itertools
import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from ssd_jax.core.errors import UserError
from ssd_jax.core.structs import Prediction
from ssd_jax.data.discovery.folder import fold
from ssd_jax.data.discovery.outputs import DEVKIT_RESULTS, RESULTS_INDEX
from ssd_jax.data.text import printable
from ssd_jax.drafts import draft_for

RESULTS = "detections.json"
_UNSAFE = re.compile(r'[%/\\:*?"<>|\x00-\x1f\x7f-\x9f\ud800-\udfff]')
_UNSAFE_ALONE = re.compile(r"(?i)^\.|[. ]$|^(?=(con|prn|aux|nul|com\d|lpt\d)(\.|$)).")
_LONGEST_STEM = 200  # file systems allow 255 bytes


class ResultWriter(abc.ABC):
    """Writes result files, which appear in `folder` only if the `with` block succeeds.

    Half a result file would otherwise be scored as a poor detector's.
    """

    file_names: Collection[str]

    def __init__(self, folder: Path | str) -> None:
        self.folder = Path(folder)

    def __enter__(self) -> Self:
        self._block = self._drafting()
        return self._block.__enter__()

    def __exit__(self, *error: Any) -> None:
        self._block.__exit__(*error)

    @contextlib.contextmanager
    def _drafting(self) -> Iterator[Self]:
        with draft_for(self.folder) as draft:
            self.begin({name: draft / name for name in self.file_names})
            yield self
            self.finish()

    def begin(self, paths: Mapping[str, Path]) -> None:
        """Starts writing each of `file_names` at the path that is given for it.

        A caller that manages its own draft calls this and `finish` in place of a `with` block.
        """
        self._paths = paths

    @abc.abstractmethod
    def add(self, name: str, prediction: Prediction, image_id: int | str | None = None) -> None:
        """Adds the detections of the image called `name`, whose COCO id may be known."""

    @abc.abstractmethod
    def finish(self) -> None:
        """Completes the files."""

    def _append(self, file_name: str, text: str) -> None:
        # No file stays open, so there may be more classes than file handles.
        with self._paths[file_name].open("a", encoding="utf-8", newline="\n") as file:
            file.write(text)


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
        """Raises `UserError` if another class's result file would stay in the folder.

        `leaving` holds the names of the files that will be deleted.
        """
        present = {file.name for file in self.folder.glob(f"{DEVKIT_RESULTS}*.txt")}
        if others := sorted(present.difference(self.file_names, leaving)):
            raise UserError(
                f"{self.folder} holds another detector's results, such as {others[0]!r}, "
                "which would be scored with these. Choose another folder."
            )

    def add(self, name: str, prediction: Prediction, image_id: int | str | None = None) -> None:
        """Adds the detections of the image called `name`. This format has no ids."""
        image, lines = printable(name).strip(), collections.defaultdict(list)
        for class_name, score, box in _detections(prediction):
            corners = " ".join(f"{value:.3f}" for value in box)
            lines[class_name].append(f"{image} {score:.9g} {corners}\n")
        for class_name, texts in lines.items():
            self._append(self._files[class_name], "".join(texts))

    def finish(self) -> None:
        for file_name in self.file_names:  # the devkit wants a file even if it is empty
            self._append(file_name, "")


class CocoWriter(ResultWriter):
    """Writes `detections.json`, and its images and categories as `detections_index.json`.

    Each detection carries its image's and class's name beside the ids, so the file cannot be
    scored against the wrong ones. Classes that `category_ids` lacks take the ids after its last.
    Use it in a `with` block.
    """

    file_names = (RESULTS, RESULTS_INDEX)

    def __init__(
        self,
        folder: Path | str,
        classes: Sequence[str],
        category_ids: Mapping[str, int] | None = None,
    ) -> None:
        super().__init__(folder)
        own = category_ids or {}
        unused = itertools.count(max(own.values(), default=0) + 1)
        self._category_ids = {name: own[name] if name in own else next(unused) for name in classes}
        # How each file begins, until that has been written with its first record.
        self._openings = {RESULTS: "[", RESULTS_INDEX: '{"images": ['}

    def add(self, name: str, prediction: Prediction, image_id: int | str | None = None) -> None:
        """Adds the detections of the image called `name`, from which a missing id is made."""
        image_id = _id_from_name(name) if image_id is None else image_id
        records = [
            {
                "image_id": image_id,
                "category_id": self._category_ids[class_name],
                "bbox": [round(value, 3) for value in (x0, y0, x1 - x0, y1 - y0)],
                "score": float(f"{score:.9g}"),
                "file_name": name,
                "category_name": class_name,
            }
            for class_name, score, (x0, y0, x1, y1) in _detections(prediction)
        ]
        self._extend(RESULTS, records)
        self._extend(RESULTS_INDEX, [{"id": image_id, "file_name": name}])

    def _extend(self, file_name: str, records: Sequence[Mapping[str, Any]]) -> None:
        """Appends records to the JSON list that a file has open."""
        if records:
            lines = ",\n".join(json.dumps(record, allow_nan=False) for record in records)
            self._append(file_name, self._openings.pop(file_name, ",") + "\n" + lines)

    def finish(self) -> None:
        categories = [{"id": number, "name": name} for name, number in self._category_ids.items()]
        rest = f'"categories": {json.dumps(categories)}, "annotations": [], "info": {{}}'
        self._append(RESULTS, self._openings.pop(RESULTS, "") + "\n]\n")
        self._append(RESULTS_INDEX, self._openings.pop(RESULTS_INDEX, "") + f"\n], {rest}}}\n")


def _detections(found: Prediction) -> Iterator[tuple[str, float, list[float]]]:
    """Returns the class name, the score and the corners of each detection, as plain values."""
    return zip(found.names, found.scores.tolist(), found.boxes.tolist(), strict=True)


def _id_from_name(name: str) -> int:
    """Returns an image id: the name itself if it has COCO's twelve digits, or else its hash."""
    if re.fullmatch("[0-9]{12}", name):
        return int(name)
    return int.from_bytes(hashlib.sha256(name.encode(errors="surrogatepass")).digest()[:6])


def file_stems(names: Sequence[str]) -> dict[str, str]:
    """Returns a percent-encoded file stem for each class name.

    No stem can leave its folder, and they are distinct even on a file system that ignores case.

    >>> list(file_stems(["traffic light", "../x", "A", "a"]).values())
    ['traffic light', '..%2Fx', '%41', 'a']
    """
    counts = collections.Counter(map(fold, names))
    return {name: _stem(name, has_twin=counts[fold(name)] > 1) for name in names}


def folder_names(names: Sequence[str]) -> dict[str, str]:
    """Returns a folder name for each class name: its `file_stems`, made safe to stand alone.

    >>> list(folder_names(["dog", "..", "nul", "etc."]).values())
    ['dog', '%2E%2E', '%6Eul', 'etc%2E']
    """
    stems = file_stems(names)
    return {name: _UNSAFE_ALONE.sub(_percent_encoded, stem) for name, stem in stems.items()}


def _stem(name: str, has_twin: bool) -> str:
    spelt_out = re.sub("[^a-z0-9]", _percent_encoded, name)
    stem = spelt_out if has_twin else _UNSAFE.sub(_percent_encoded, name)
    if len(stem.encode()) <= _LONGEST_STEM:
        return stem
    return f"{spelt_out[:60]}%~{hashlib.sha256(spelt_out.encode()).hexdigest()[:16]}"


def _percent_encoded(found: re.Match[str]) -> str:
    return "".join(f"%{byte:02X}" for byte in found[0].encode(errors="surrogatepass"))
