"""How many steps fit in a run's minutes, from a rehearsal whose result is thrown away."""

import contextlib
import logging
import math
import time
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from ssd_jax.data import Example
from ssd_jax.devices import from_every_host
from ssd_jax.inference.detector import Detector
from ssd_jax.inference.scoring import predict_and_score
from ssd_jax.training.feed import send_ahead
from ssd_jax.training.plan import Choice
from ssd_jax.training.review import CURVE_SHARE, threshold_sample
from ssd_jax.training.trainer import Trainer

REHEARSAL = 0.03  # of the run's time
MOST_REHEARSAL = 60.0  # seconds
ENDS = 5.0  # seconds for starting Python, and for the last checkpoint and image
LEAST_TRAINING = 0.25  # of the run's time, even if that makes it late
SCORED = 16  # held-out images that are timed

log = logging.getLogger(__name__)


class Pace(NamedTuple):
    """The measured times of a run's work, in seconds."""

    reading: float  # a step whose images must be read
    cached: float  # a step whose images are in the cache
    cached_share: float  # of the images, after the first pass
    first_pass: float  # the steps until every image has been read
    added: float  # to each step, by scoring on the way
    once: float  # for the scoring at the end

    def steps_in(self, seconds: float) -> int:
        """Returns the number of steps that fit in these seconds.

        >>> Pace(reading=2, cached=1, cached_share=1, first_pass=10, added=0, once=0).steps_in(50)
        40
        """
        first = self.reading + self.added
        later = first + self.cached_share * (self.cached - self.reading)
        return int(
            min(seconds / first, self.first_pass)
            + max(seconds - self.first_pass * first, 0) / later
        )


def measure_length(trainer: Trainer, held_out: Sequence[Example], began: float) -> Choice:
    """Times some steps, and returns the last step that fits the config's `minutes`.

    The run `began` at this `time.monotonic`.
    """
    minutes = trainer.config.minutes
    assert minutes
    log.info("Measuring how many steps fit in %g minutes", minutes)
    start = trainer.state
    trainer.state = trainer.devices.replicate(jax.tree.map(np.array, start))  # a copy to use up
    pace = _rehearse(trainer, held_out, min(REHEARSAL * 60 * minutes, MOST_REHEARSAL))
    trainer.state = start
    return fit_length(pace, minutes, time.monotonic() - began, int(start.step))


def fit_length(pace: Pace, minutes: float, spent: float, first_step: int = 0) -> Choice:
    """Returns the last step that fits the minutes, of which `spent` seconds are gone."""
    left, least = 60 * minutes - spent - pace.once - ENDS, LEAST_TRAINING * 60 * minutes
    if left < least:
        log.warning(
            "Starting and scoring leave too little of %g minutes: the run will take about %.1f.",
            minutes,
            minutes + (least - left) / 60,
        )
    steps = max(pace.steps_in(max(left, least)), 1)
    reason = f"as many as fit in {minutes:g} minutes at the measured rate"
    return from_every_host((first_step + steps, reason))[0]


def _rehearse(trainer: Trainer, held_out: Sequence[Example], budget: float) -> Pace:
    """Times scoring and about `budget` seconds of steps, and warms the caches."""
    config, devices, batches = trainer.config, trainer.devices, trainer.batches
    batches.length = math.inf  # so that mosaics are timed too
    first, is_fitted = int(trainer.state.step), config.threshold is None
    fitted = threshold_sample(batches.examples, trainer.blueprint) if is_fitted else []
    per_image = _time_scoring(trainer.detector(), held_out or batches.examples, fitted)
    slots = devices.slots(config.batch_size, config.accumulate)
    go_on, rates = devices.shard(np.zeros(len(slots), bool)), trainer.train_step.rate_table()

    def seconds_a_step(steps: range) -> float:
        began = time.perf_counter()
        with contextlib.closing(send_ahead(batches, steps, slots, devices)) as feed:
            unread = None
            for batch in feed:
                trainer.state, scalars = trainer.compiled(trainer.state, batch, go_on, rates)
                jax.device_get(unread)  # one step late, as in training
                unread = scalars
        jax.block_until_ready(trainer.state)
        return max(from_every_host(time.perf_counter() - began)) / len(steps)

    epoch, first_pass = len(batches.examples) / config.batch_size, batches.steps_to_read_all()
    # Each padding of the objects has a program of its own.
    paddings = {batches.padding(step): step for step in range(first, first + math.ceil(epoch))}
    for step in paddings.values():
        seconds_a_step(range(step, step + 1))
    count = max(int(budget / 2 / seconds_a_step(range(first, first + 2))), 2)
    unread = range(first + 2, first + 2 + min(count, math.ceil(first_pass)))
    reading = seconds_a_step(unread)
    share = batches.cached_share()
    # Within the first pass, only the images just read are cached.
    later = range(unread.stop, unread.stop + count)
    cached = seconds_a_step(unread if count < first_pass else later)

    scoring = len(held_out) * per_image
    added = CURVE_SHARE * cached + scoring / config.steps_between_reports
    return Pace(reading, cached, share, first_pass, added, scoring + len(fitted) * per_image)


def _time_scoring(
    detector: Detector, examples: Sequence[Example], others: Sequence[Example]
) -> float:
    def seconds_an_image(sample: Sequence[Example]) -> float:
        began = time.perf_counter()
        predict_and_score(detector, sample, detector.classes)
        return (time.perf_counter() - began) / len(sample)

    input_for = detector.blueprint.preprocess.input_for
    by_size = {input_for((one.height, one.width)): one for one in (*others, *examples)}
    seconds_an_image(list(by_size.values()))  # which compiles each size
    pixels = math.prod(detector.blueprint.preprocess.size)
    return seconds_an_image(examples[: max(SCORED * 320**2 // pixels, 3)])
