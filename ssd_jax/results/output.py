"""What every format is given, and what it has to do."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, TextIO

from ssd_jax.data import Example
from ssd_jax.inference.frame import Frame
from ssd_jax.inference.prediction import Prediction
from ssd_jax.results.names import Names


@dataclasses.dataclass(frozen=True)
class Job:
    """What is known before the first picture."""

    out: Path
    names: Mapping[Path | None, Names]  # of each file, and of a camera under None
    classes: Sequence[str]  # all of the detector's
    chosen: Sequence[str]  # those that are kept
    threshold: float
    scoring_threshold: float  # for the result files that AP is computed from
    every: int = 1  # of a video's frames
    known: Mapping[Path, Example] = dataclasses.field(default_factory=dict)  # with COCO ids
    category_ids: Mapping[str, int] = dataclasses.field(default_factory=dict)


class Result(NamedTuple):
    """One picture and what was found in it."""

    frame: Frame
    names: Names
    prediction: Prediction

    @property
    def stem(self) -> str:
        """A file name, without folders or suffix, that no other picture or frame has."""
        number = self.frame.number
        return self.names.stem if number is None else f"{self.names.stem}_{number:06}"

    @property
    def name(self) -> str:
        """As `stem`, but still pictures of one name keep their folders."""
        return self.names.nested if self.frame.number is None else self.stem


class Output:
    """One format. It is begun, given every result in order, and finished.

    Attributes:
        place: Gives the path at which to write the file of a name.
        resources: Closed when the format is finished, and after an error.
    """

    kind: ClassVar[str]  # a folder holds one set of results of each kind
    for_scoring: ClassVar[bool] = False

    def __init__(self, job: Job, place: Callable[[str], Path]) -> None:
        self.job, self.place, self.resources = job, place, contextlib.ExitStack()
        self.threshold = self.threshold_in(job)

    @classmethod
    def threshold_in(cls, job: Job) -> float:
        return job.scoring_threshold if cls.for_scoring else job.threshold

    def kept(self, found: Prediction) -> Prediction:
        """In one step, since a box of a class that is not chosen may still hide a worse one."""
        return found.filter(self.job.chosen, threshold=self.threshold)

    def claims(self) -> Iterable[str]:
        """Names that must be free, as far as they are known before any work is done."""
        return ()

    def begin(self) -> None:
        """Opens the files that every result goes into."""

    def prepare(self, result: Result) -> Any:
        """The slow part of a result, which runs in threads and so in any order."""

    def add(self, result: Result, prepared: Any) -> None:
        """The part of a result that must come in order."""

    def finish(self) -> None:
        """Completes the files."""

    def open(self, name: str, encoding: str = "utf-8") -> TextIO:
        file = self.place(name).open("w", encoding=encoding, errors="backslashreplace", newline="")
        return self.resources.enter_context(file)
