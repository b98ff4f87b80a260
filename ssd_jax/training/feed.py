"""Batches on the devices ahead of the step, and how long the devices wait for them."""

import math
import time
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import Future

import jax

from ssd_jax.core.parts import takes
from ssd_jax.data import Example
from ssd_jax.data.batches import Batch, Batches
from ssd_jax.data.prefetch import prefetch
from ssd_jax.devices import Devices
from ssd_jax.models import Preprocess
from ssd_jax.training.config import Config


def make_batches(
    config: Config, examples: Sequence[Example], preprocess: Preprocess | None = None
) -> Batches:
    """Returns the batches of a complete config, for its own `preprocess` or that of a stored run.

    An augmentation that takes no `extent` gets images that are stretched to the whole canvas.
    """
    height, width = (round(side * config.canvas_scale) for side in config.size)
    return Batches(
        examples,
        config.batch_size,
        (height, width),
        config.seed,
        stretch=not takes(config.augment, "extent"),
        cache_bytes=round(config.cache_gib * 2**30),
        preprocess=preprocess or config.preprocess,
        mosaic=config.mosaic,
        length=config.steps or math.inf,
        # A CPU compiles a second padding for longer than 64 rows save it in thousands of steps.
        least_rows=256 if jax.default_backend() == "cpu" else 64,
    )


def send_ahead(batches: Batches, steps: range, slots: range, devices: Devices) -> Generator[Batch]:
    """Yields each batch, which a thread collects and sends to the devices in the step before."""
    loaded = batches.load(steps, slots)
    return prefetch(lambda _: devices.shard(next(loaded)), steps, ahead=2, threads=1)


def next_batch(feed: Iterator[Batch], finish: Future[float] | None) -> tuple[Batch, float]:
    """Returns the next batch, and the seconds for which the device was idle for lack of it.

    Args:
        feed: The batches from `send_ahead`.
        finish: The `time.perf_counter` at which the device finishes the step that it has now.
    """
    asked = time.perf_counter()
    batch = next(feed)
    if finish is None or not finish.done():
        return batch, 0.0
    return batch, time.perf_counter() - max(finish.result(), asked)
