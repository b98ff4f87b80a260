"""Batches on the devices ahead of the step, and how long the devices wait for them."""

import functools
import math
import time
from collections.abc import Sequence
from concurrent.futures import Future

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

    def next(self, finish: Future[float] | None = None) -> tuple[Batch, float]:
        """Returns the next batch, and the seconds for which the device was idle for lack of it.

        Args:
            finish: The `time.perf_counter` at which the device finishes the step that it has now.
        """
        asked = time.perf_counter()
        batch = next(self._sent)
        if finish is None or not finish.done():
            return batch, 0.0
        return batch, time.perf_counter() - max(finish.result(), asked)

    def close(self) -> None:
        self._sent.close()
