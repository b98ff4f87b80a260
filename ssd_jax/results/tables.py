"""The formats that list detections: three CSV tables and `predictions.json`."""

import csv
import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from ssd_jax.results.output import ImageResult, Output

_FORMULA = re.compile(r"\s*[-=+@＝＋－＠']|[\t\r\n]")
_NUMBER_OR_DATE = re.compile(r"[$€£(\s]*\.?[0-9][-+0-9eE.,:/%)\s]*")
_SHOWN_AS_IT_IS = re.compile("0|[1-9][0-9]{0,10}")
_VERSION = 1
_DETECTION_COLUMNS = ("class", "score", "xmin", "ymin", "xmax", "ymax")


def as_text(name: str) -> str:
    """Returns a name with an apostrophe in front if a spreadsheet would run or rewrite it.

    A name that begins with an apostrophe gets a second one, so that the rule can be undone.

    >>> [as_text(name) for name in ("dog", "7", "007", "1-2", "=1+1")]
    ['dog', '7', "'007", "'1-2", "'=1+1"]
    """
    rewritten = _NUMBER_OR_DATE.fullmatch(name) and not _SHOWN_AS_IT_IS.fullmatch(name)
    return f"'{name}" if rewritten or _FORMULA.match(name) else name


def _score_and_box(score: float, box: Iterable[float]) -> list[str]:
    return [f"{score:.4f}", *(f"{x:z.2f}" for x in box)]


class Table(Output):
    """A CSV file in which every row begins with an image's file name and frame number."""

    def begin_table(self, file_name: str, columns: Sequence[str]) -> None:
        """Opens the file, and writes a header with these columns after `image` and `frame`."""
        names = "".join([*self.job.chosen, *(names.label for names in self.job.names.values())])
        # Excel reads UTF-8 only after a byte-order mark, and other programs may split at ; or tab.
        self._file = self.open(file_name, "utf-8" if names.isascii() else "utf-8-sig")
        self._writer = csv.writer(
            self._file,
            quoting=csv.QUOTE_ALL if re.search("[;\t\r]", names) else csv.QUOTE_MINIMAL,
            lineterminator="\n",
        )
        self._writer.writerow(["image", "frame", *columns])

    def add_row(self, result: ImageResult, values: Sequence[object]) -> None:
        """Writes a row with these values after the result's image and frame."""
        self._writer.writerow([as_text(result.names.label), result.frame.number, *values])


class Csv(Table):
    """Writes `detections.csv`, with a row for each detection."""

    def begin(self) -> None:
        self.begin_table("detections.csv", _DETECTION_COLUMNS)

    def add(self, result: ImageResult, prepared: None) -> None:
        found = result.prediction
        for name, score, box in zip(found.names, found.scores, found.boxes, strict=True):
            self.add_row(result, [as_text(name), *_score_and_box(score, box)])


class Tracks(Table):
    """Writes `tracks.csv`, with a row for each detection of a numbered object.

    An object's class is known only after its last frame. So the rows first leave room for any
    class, and `finish` rewrites them in place, which needs neither memory nor more of the disk.
    """

    def begin(self) -> None:
        self.begin_table("tracks.csv", [*_DETECTION_COLUMNS, "track"])
        # A letter takes at most six bytes, and a name may gain an apostrophe and two quotes.
        self._room = " " * (6 * max(map(len, self.job.chosen)) + 3)

    def add(self, result: ImageResult, prepared: None) -> None:
        found = result.objects
        assert found is not None and found.tracks is not None
        for score, box, number in zip(found.scores, found.boxes, found.tracks, strict=True):
            self.add_row(result, [self._room, *_score_and_box(score, box), number])

    def finish(self) -> None:
        self._file.seek(0)
        with Path(self._file.name).open(encoding=self._file.encoding, newline="") as written:
            rows = csv.reader(written)
            self._writer.writerow(next(rows))
            for image, frame, _, *values, number in rows:
                if (name := self.job.object_names[int(number)]) in self.job.chosen:
                    self._writer.writerow([image, frame, as_text(name), *values, number])
        self._file.truncate()


class Counts(Table):
    """Writes `counts.csv`, with a row for each image and a column for each class."""

    def begin(self) -> None:
        taken = {name: f"{name} (class)" for name in ("image", "frame")}
        columns = [taken.get(name) or as_text(name) for name in self.job.chosen]
        self.begin_table("counts.csv", columns)

    def add(self, result: ImageResult, prepared: None) -> None:
        counts = result.prediction.counts()
        self.add_row(result, [counts[name] for name in self.job.chosen])


class Json(Output):
    """Writes `predictions.json`, with a line for each image's size and detections."""

    def begin(self) -> None:
        head = {"version": _VERSION, "classes": self.job.chosen, "threshold": self.threshold}
        self._file, self._separator = self.open("predictions.json"), "\n"
        self._file.write(f'{json.dumps(head).removesuffix("}")}, "images": [')

    def add(self, result: ImageResult, prepared: None) -> None:
        frame, found = result.frame, result.prediction
        scores, boxes = found.scores.tolist(), found.boxes.tolist()
        record = {
            "image": result.names.label,
            "frame": frame.number,
            "time": frame.time and round(frame.time, 4),
            "width": found.size[1],
            "height": found.size[0],
            "detections": [
                {"class": name, "score": round(score, 4), "box": [round(x, 2) for x in box]}
                for name, score, box in zip(found.names, scores, boxes, strict=True)
            ],
        }
        self._file.write(self._separator + json.dumps(record, allow_nan=False))
        self._separator = ",\n"

    def finish(self) -> None:
        self._file.write("\n]}\n")
