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
from ssd_jax.results.folder import ResultSet
from ssd_jax.results.origin import Origin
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

    What would be lost is refused before the first result is asked for. See `ResultSet`.
    """
    origin = Origin(command, job.names)
    sets = [ResultSet(job.out, form.kind, origin, overwrite) for form in formats]
    for leftover in job.out.glob(f"{UNFINISHED}*"):
        log.warning("%s is the draft of a command that was killed, or is still running.", leftover)
    obsolete = itertools.chain.from_iterable(files.obsolete() for files in sets)
    with draft_for(job.out, obsolete) as draft:
        with contextlib.ExitStack() as stack:
            outputs = []
            for form, files in zip(formats, sets, strict=True):
                outputs.append(output := form(job, functools.partial(files.place, draft)))
                for name in output.claims():
                    files.claim(name)
                stack.enter_context(output.resources)
                output.begin()
            _add_all(results, outputs, origin)
            for output in outputs:
                output.finish()
        for files in sets:
            files.seal(draft)


def _add_all(results: Iterable[Result], outputs: Sequence[Output], origin: Origin) -> None:
    def prepare(result: Result) -> list[tuple[Result, Any]]:
        own = (result._replace(prediction=output.kept(result.prediction)) for output in outputs)
        return [(each, output.prepare(each)) for each, output in zip(own, outputs, strict=True)]

    def add(prepared: Future[list[tuple[Result, Any]]]) -> None:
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
