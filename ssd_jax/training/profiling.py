"""`--profile`."""

import contextlib
import logging
from collections.abc import Callable, Iterator

import jax

from ssd_jax.runs.folders import run_folder, written_locally

PROFILED_STEPS = 5

log = logging.getLogger(__name__)


@contextlib.contextmanager
def tracing(folder: str | None) -> Iterator[Callable[[int], None]]:
    """A function to call before each step, which traces a few once the first has compiled."""
    with contextlib.ExitStack() as stack:

        def before_step(count: int) -> None:
            if folder and count == 3:
                local = stack.enter_context(written_locally(run_folder(folder)))
                stack.enter_context(jax.profiler.trace(local))
                stack.callback(log.info, "The profiler's trace is in %s", folder)
            elif count == 3 + PROFILED_STEPS:
                stack.close()

        yield before_step
