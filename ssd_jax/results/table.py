"""A CSV file with a row or more for each picture, whose names a spreadsheet leaves as text."""

import csv
import re
from collections.abc import Sequence
from typing import ClassVar

from ssd_jax.results.output import Output, Result

_FORMULA = re.compile(r"\s*[-=+@＝＋－＠']|[\t\r\n]")
_NUMBER_OR_DATE = re.compile(r"[$€£(\s]*\.?[0-9][-+0-9eE.,:/%)\s]*")
_SHOWN_AS_IT_IS = re.compile("0|[1-9][0-9]{0,10}")


def as_text(name: str) -> str:
    """Puts an apostrophe before a name that a spreadsheet would run or rewrite, or that has one.

    >>> [as_text(name) for name in ("dog", "7", "007", "1-2", "=1+1")]
    ['dog', '7', "'007", "'1-2", "'=1+1"]
    """
    rewritten = _NUMBER_OR_DATE.fullmatch(name) and not _SHOWN_AS_IT_IS.fullmatch(name)
    return f"'{name}" if rewritten or _FORMULA.match(name) else name


class Table(Output):
    """Every row begins with the picture's file and frame."""

    file_name: ClassVar[str]

    def columns(self) -> Sequence[str]:
        raise NotImplementedError

    def rows(self, result: Result) -> Sequence[Sequence[object]]:
        raise NotImplementedError

    def begin(self) -> None:
        names = "".join([*self.job.chosen, *(names.label for names in self.job.names.values())])
        # Excel reads UTF-8 only after a byte-order mark, and other programs may split at ; or tab.
        file = self.open(self.file_name, "utf-8" if names.isascii() else "utf-8-sig")
        self._writer = csv.writer(
            file,
            quoting=csv.QUOTE_ALL if re.search("[;\t\r]", names) else csv.QUOTE_MINIMAL,
            lineterminator="\n",
        )
        self._writer.writerow(["image", "frame", *self.columns()])

    def add(self, result: Result, prepared: None) -> None:
        start = as_text(result.names.label), result.frame.number
        self._writer.writerows([*start, *row] for row in self.rows(result))
