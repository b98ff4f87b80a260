"""Takes results to their formats while the network works on, and publishes them together."""

import collections
import contextlib
import functools
import itertools
import logging
import math
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from ssd_jax.data.prefetch import usable_cores
from ssd_jax.drafts import UNFINISHED, draft_for
from ssd_jax.results.folder import Shelf
from ssd_jax.results.output import Job, Output, Result

log = logging.getLogger(__name__)

_MOST_WAITING = 8  # results
_MOST_PIXELS = 32_000_000  # of those together


def write_results(
    results: Iterable[Result],
    formats: Sequence[type[Output]],
    job: Job,
    command: str,
    overwrite: bool = False,
) -> None:
    """Writes every format into `job.out`, or after any error leaves it as it was.

    What would be lost is refused before the first result is asked for. See `Shelf` for the rest.
    """
    sources = {path.resolve() for path in job.names if path}
    shelves = [Shelf(job.out, form.kind, command, overwrite, sources) for form in formats]
    for leftover in job.out.glob(f"{UNFINISHED}*"):
        log.warning("%s is the draft of a command that was killed, or is still running.", leftover)
    obsolete = itertools.chain.from_iterable(shelf.obsolete() for shelf in shelves)
    with draft_for(job.out, obsolete) as draft:
        with contextlib.ExitStack() as stack:
            outputs = []
            for form, shelf in zip(formats, shelves, strict=True):
                outputs.append(output := form(job, functools.partial(shelf.place, draft)))
                for name in output.claims():
                    shelf.claim(name)
                stack.enter_context(output.resources)
                output.begin()
            _add_all(results, outputs)
            for output in outputs:
                output.finish()
        for shelf in shelves:
            shelf.seal(draft)


def _add_all(results: Iterable[Result], outputs: Sequence[Output]) -> None:
    def prepare(result: Result) -> list[tuple[Result, Any]]:
        own = (result._replace(prediction=output.kept(result.prediction)) for output in outputs)
        return [(each, output.prepare(each)) for each, output in zip(own, outputs, strict=True)]

    def add(prepared: Future[list[tuple[Result, Any]]]) -> None:
        for output, parts in zip(outputs, prepared.result(), strict=True):
            output.add(*parts)

    waiting: collections.deque[tuple[Future[None], int]] = collections.deque()
    with ThreadPoolExecutor(min(usable_cores(), 4)) as pool, ThreadPoolExecutor(1) as in_order:
        for result in results:
            added = in_order.submit(add, pool.submit(prepare, result))
            waiting.append((added, math.prod(result.prediction.size)))
            while len(waiting) > _MOST_WAITING or sum(size for _, size in waiting) > _MOST_PIXELS:
                waiting.popleft()[0].result()
            del result  # before the next picture, which may be huge, is read
        for added, _ in waiting:
            added.result()
