"""`Output`, which every format of `predict` implements, and `write_results`, which runs them."""

import collections
import contextlib
import dataclasses
import functools
import itertools
import logging
import math
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, TextIO

from ssd_jax.data import Example
from ssd_jax.data.prefetch import usable_cores
from ssd_jax.drafts import UNFINISHED, draft_for
from ssd_jax.inference.frames import Frame
from ssd_jax.inference.prediction import Prediction
from ssd_jax.results.folder import Origin, ResultSet
from ssd_jax.results.names import Names

log = logging.getLogger(__name__)


_MOST_WAITING = 8  # results that may wait to be written
_MOST_PIXELS = 32_000_000  # of the waiting results together


@dataclasses.dataclass(frozen=True)
class Job:
    """The settings of one `predict` command that are known before the first image is read."""

    out: Path
    names: Mapping[Path | None, Names]  # of each file, and of a camera under None
    classes: Sequence[str]  # all of the detector's
    chosen: Sequence[str]  # those that are kept
    threshold: float
    scoring_threshold: float  # for the result files that AP is computed from
    every: int  # only every Nth frame of a video is taken
    known: Mapping[Path, Example]  # files with COCO ids
    category_ids: Mapping[str, int]
    # The class of each object by its number, which a tracker fills in as the frames pass.
    object_names: Mapping[int, str]


class ImageResult(NamedTuple):
    """One image or frame, with its names and its detections."""

    frame: Frame
    names: Names
    prediction: Prediction
    objects: Prediction | None = None  # the numbered objects of all classes, if they are tracked

    @property
    def stem(self) -> str:
        """Returns a file name, without folders or suffix, that no other image or frame has."""
        number = self.frame.number
        return self.names.stem if number is None else f"{self.names.stem}_{number:06}"

    @property
    def name(self) -> str:
        """Returns `stem`, except that still images with the same name keep their folders."""
        return self.names.nested if self.frame.number is None else self.stem


class Output:
    """One format of `predict`. It is begun, given every result in order, and finished.

    Attributes:
        place: Returns the path at which to write a file, given its name in the output folder.
        claim: Refuses a name that is taken, so that a format can fail before any image is read.
        resources: Closed when the format is finished, and after an error.
    """

    for_scoring: ClassVar[bool] = False

    def __init__(self, job: Job, files: ResultSet, draft: Path) -> None:
        self.job, self.threshold = job, self.threshold_in(job)
        self.place, self.claim = functools.partial(files.place, draft), files.claim
        self.resources = contextlib.ExitStack()

    @classmethod
    def threshold_in(cls, job: Job) -> float:
        """Returns the lowest score that this format keeps."""
        return job.scoring_threshold if cls.for_scoring else job.threshold

    def kept(self, found: Prediction) -> Prediction:
        """Returns the detections of the chosen classes that reach this format's threshold.

        Both are applied in one call, since a box of another class may still hide a worse one.
        """
        return found.filter(self.job.chosen, threshold=self.threshold)

    def begin(self) -> None:
        """Opens the files that every result goes into."""

    def prepare(self, result: ImageResult) -> Any:
        """Does the slow part of writing a result, in a thread and so in any order.

        Its return value is passed to `add`.
        """

    def add(self, result: ImageResult, prepared: Any) -> None:
        """Does the part of writing a result that must happen in order."""

    def finish(self) -> None:
        """Completes the files."""

    def open(self, name: str, encoding: str = "utf-8") -> TextIO:
        """Returns a new text file in the results, which is closed with the format."""
        file = self.place(name).open("w", encoding=encoding, errors="backslashreplace", newline="")
        return self.resources.enter_context(file)


Formats = Mapping[str, type[Output]]  # by the kind of their results


def write_results(
    results: Iterable[ImageResult], formats: Formats, job: Job, command: str, overwrite: bool
) -> None:
    """Writes every format into `job.out`, or after any error leaves it as it was.

    If files would be lost, as `ResultSet` decides, it raises before the first result is computed.
    """
    origin = Origin(command, job.names)
    sets = {kind: ResultSet(job.out, kind, origin, overwrite) for kind in formats}
    for leftover in job.out.glob(f"{UNFINISHED}*"):
        log.warning("%s is the draft of a command that was killed, or is still running.", leftover)
    obsolete = itertools.chain.from_iterable(files.obsolete() for files in sets.values())
    with draft_for(job.out, obsolete) as draft:
        outputs = [formats[kind](job, files, draft) for kind, files in sets.items()]
        with contextlib.ExitStack() as stack:
            for output in outputs:
                stack.enter_context(output.resources)
                output.begin()
            _add_all(results, outputs, origin)
            for output in outputs:
                output.finish()
        for files in sets.values():
            files.seal(draft)


def _add_all(results: Iterable[ImageResult], outputs: Sequence[Output], origin: Origin) -> None:
    """Passes each result to every format, in threads, while the network works on the next."""

    def prepare(result: ImageResult) -> list[tuple[ImageResult, Any]]:
        own = (result._replace(prediction=output.kept(result.prediction)) for output in outputs)
        return [(each, output.prepare(each)) for each, output in zip(own, outputs, strict=True)]

    def add(prepared: Future[list[tuple[ImageResult, Any]]]) -> None:
        for output, parts in zip(outputs, prepared.result(), strict=True):
            output.add(*parts)

    waiting: collections.deque[tuple[Future[None], int]] = collections.deque()
    with ThreadPoolExecutor(min(usable_cores(), 4)) as pool, ThreadPoolExecutor(1) as in_order:
        for result in results:
            origin.count_image(result.frame.path, pool)
            added = in_order.submit(add, pool.submit(prepare, result))
            waiting.append((added, math.prod(result.prediction.size)))
            while len(waiting) > _MOST_WAITING or sum(size for _, size in waiting) > _MOST_PIXELS:
                waiting.popleft()[0].result()
            del result  # frees a huge image before the next is read
        for added, _ in waiting:
            added.result()
