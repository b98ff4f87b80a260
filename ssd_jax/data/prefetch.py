"""Runs work in host threads ahead of its consumer, in bounded memory."""

import collections
import os
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Value = TypeVar("Value")


def prefetch(
    work: Callable[[Item], Value], items: Iterable[Item], ahead: int, threads: int | None = None
) -> Generator[Value, None, None]:
    """Yields `work(item)` for each item in order, computed in threads up to `ahead` items early.

    `Executor.map` has no such bound, and would hold every result in memory.

    >>> list(prefetch(abs, [-1, -2, -3], ahead=2))
    [1, 2, 3]
    """
    pool = ThreadPoolExecutor(threads or min(ahead, usable_cores()))
    waiting: collections.deque[Future[Value]] = collections.deque()
    try:
        for item in items:
            waiting.append(pool.submit(work, item))
            if len(waiting) > ahead:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def usable_cores() -> int:
    """Returns the number of cores that this process may use, which Slurm or taskset may limit."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
