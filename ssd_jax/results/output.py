"""`Output`, which every format of `predict` implements, and `write_results`, which runs them."""

import collections
import contextlib
import dataclasses
import functools
import itertools
import logging
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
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


_MOST_WAITING = 8  # results
_MOST_PIXELS = 32_000_000  # of those together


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


class ImageResult(NamedTuple):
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

    def prepare(self, result: ImageResult) -> Any:
        """The slow part of a result, which runs in threads and so in any order."""

    def add(self, result: ImageResult, prepared: Any) -> None:
        """The part of a result that must come in order."""

    def finish(self) -> None:
        """Completes the files."""

    def open(self, name: str, encoding: str = "utf-8") -> TextIO:
        file = self.place(name).open("w", encoding=encoding, errors="backslashreplace", newline="")
        return self.resources.enter_context(file)


def write_results(
    results: Iterable[ImageResult],
    formats: Sequence[type[Output]],
    job: Job,
    command: str,
    overwrite: bool = False,
) -> None:
    """Writes every format into `job.out`, or after any error leaves it as it was.

    What would be lost is refused before the first result is asked for. See `ResultSet`.
    """
    origin = Origin(command, job.names)
    sets = [ResultSet(job.out, output_type.kind, origin, overwrite) for output_type in formats]
    for leftover in job.out.glob(f"{UNFINISHED}*"):
        log.warning("%s is the draft of a command that was killed, or is still running.", leftover)
    obsolete = itertools.chain.from_iterable(files.obsolete() for files in sets)
    with draft_for(job.out, obsolete) as draft:
        with contextlib.ExitStack() as stack:
            outputs = []
            for output_type, files in zip(formats, sets, strict=True):
                outputs.append(output := output_type(job, functools.partial(files.place, draft)))
                for name in output.claims():
                    files.claim(name)
                stack.enter_context(output.resources)
                output.begin()
            _add_all(results, outputs, origin)
            for output in outputs:
                output.finish()
        for files in sets:
            files.seal(draft)


def _add_all(results: Iterable[ImageResult], outputs: Sequence[Output], origin: Origin) -> None:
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
            del result  # before the next picture, which may be huge, is read
        for added, _ in waiting:
            added.result()
