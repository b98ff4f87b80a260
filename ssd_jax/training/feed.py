"""Batches on the devices ahead of the step, and how long the devices wait for them."""

import functools
import math
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax

from ssd_jax.core.parts import takes
from ssd_jax.data import Example
from ssd_jax.data.batches import Batch, Batches
from ssd_jax.data.prefetch import prefetch
from ssd_jax.devices import Devices
from ssd_jax.training.config import Config


def make_batches(config: Config, examples: Sequence[Example], keep_aspect: bool = True) -> Batches:
    """What to train a config on. An augmentation that names no `extent` gets full canvases.

    Runs that stored no picture sizes cut their windows from pictures of one shape.
    """
    height, width = (round(side * config.canvas_scale) for side in config.size)
    preprocess = config.preprocess
    whole = functools.partial(preprocess.size_for, slack=0 if keep_aspect else math.inf)
    return Batches(
        examples,
        config.batch_size,
        (height, width),
        config.seed,
        stretch=not takes(config.augment, "extent"),
        cache_bytes=round(config.cache_gib * 2**30),
        tones=preprocess.tones,
        windows=preprocess.window and (whole, preprocess.window),
        mosaic=config.mosaic,
        length=config.steps or math.inf,
    )


class Feed:
    """A thread of its own collects each batch and transfers it, while the step before runs."""

    def __init__(self, batches: Batches, steps: range, slots: range, devices: Devices) -> None:
        loaded = batches.load(steps, slots)
        self._sent = prefetch(lambda _: devices.shard(next(loaded)), steps, ahead=2, threads=1)
        self._watcher = ThreadPoolExecutor(1)

    def next(self, running: Any) -> tuple[Batch, float]:
        """The next batch, and the seconds that the device waited for it.

        Args:
            running: A result of the step that the device has now.
        """
        asked, finished = time.perf_counter(), self._watcher.submit(_time_when_ready, running)
        batch = next(self._sent)
        idle_since = max(finished.result(), asked) if finished.done() else None
        return batch, time.perf_counter() - idle_since if idle_since else 0.0

    def close(self) -> None:
        self._sent.close()
        self._watcher.shutdown(wait=False)


def _time_when_ready(result: Any) -> float:
    jax.block_until_ready(result)
    return time.perf_counter()
