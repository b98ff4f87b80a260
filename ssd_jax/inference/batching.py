"""Pictures' inputs in batches of few shapes, and the batches' detections back to their pictures."""

import collections
import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import TypeVar

import jax
import numpy as np

from ssd_jax.core.priors import Size
from ssd_jax.core.structs import Detections
from ssd_jax.inference.pictures import Picture
from ssd_jax.inference.tiles import Found, Layout
from ssd_jax.models import Blueprint

PIXELS_PER_DEVICE = 32 * 300 * 300  # a batch that keeps an accelerator busy

Results = Iterator[tuple[Picture, Found]]
T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class Batching:
    """`send` starts the devices on `[B, height, width, 3]` inputs."""

    send: Callable[[np.ndarray], Detections]
    blueprint: Blueprint
    devices: int

    def batch_size(self, size: Size | None = None) -> int:
        """For inputs of a size, by default the run's. A CPU gains nothing from a batch."""
        pixels = math.prod(size or self.blueprint.preprocess.size)
        each = 1 if jax.default_backend() == "cpu" else PIXELS_PER_DEVICE // pixels
        return self.devices * min(max(each, 1), 32)

    def one_by_one(self, pictures: Iterator[Picture]) -> Results:
        """Takes no picture before the last one's result has been taken."""
        start = functools.partial(self._start, few=True)
        return itertools.chain.from_iterable(map(start, _in_batches(pictures, 1)))

    def ahead(self, pictures: Iterator[Picture]) -> Results:
        """The devices have their next batch while the caller has this one's results."""
        started: Results = iter(())
        for number, batch in enumerate(_in_batches(pictures, self.batch_size())):
            # For a picture or two, a full batch is not worth compiling.
            following = self._start(batch, few=number == 0 and len(batch) <= self.devices)
            yield from started
            started = following
        yield from started

    def _start(self, pictures: list[Picture], few: bool) -> Results:
        """Inputs of one size share their batches, whichever pictures they come from."""
        inputs = collections.defaultdict(list)
        for picture in pictures:
            inputs[picture.layout.size].append(picture.inputs)
        results = {
            size: self._run(itertools.chain(*own), self.devices if few else self.batch_size(size))
            for size, own in inputs.items()
        }

        def found_in(layout: Layout) -> Found:
            own = itertools.islice(results[layout.size], len(layout.tiles))
            return layout.join(own, self.blueprint)

        return ((picture, found_in(picture.layout)) for picture in pictures)

    def _run(self, inputs: Iterator[np.ndarray], count: int) -> Iterator[Detections]:
        """Sends the first batch at once, and waits only when results are taken."""

        def send(batch: list[np.ndarray]) -> tuple[Detections, int]:
            # The last batch is filled up with its last input, and the extra results are dropped.
            filled = [batch[min(slot, len(batch) - 1)] for slot in range(count)]
            return self.send(np.stack(filled)), len(batch)

        sent = map(send, _in_batches(inputs, count))
        return (
            detections
            for found, real in itertools.chain([next(sent)], sent)
            for detections in itertools.islice(map(Detections, *jax.device_get(found)), real)
        )


def _in_batches(items: Iterator[T], count: int) -> Iterator[list[T]]:
    return iter(lambda: list(itertools.islice(items, count)), [])
