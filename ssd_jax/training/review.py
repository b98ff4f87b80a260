"""Scoring a detector as it trains: held-out AP and callbacks, a curve, and the threshold."""

import logging
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ssd_jax.core.errors import UserError
from ssd_jax.core.parts import call_part, name_of
from ssd_jax.data import Example
from ssd_jax.data.text import count
from ssd_jax.devices import from_every_host
from ssd_jax.inference.detector import Detector
from ssd_jax.inference.scoring import predict_and_score
from ssd_jax.metrics.bootstrap import interval, mean_over_classes
from ssd_jax.metrics.thresholds import tally
from ssd_jax.models import Blueprint
from ssd_jax.runs.journal import Entry
from ssd_jax.training.step import TAKEN
from ssd_jax.training.trainer import Trainer
from ssd_jax.training.workdir import update_record
from ssd_jax.training.writer import Writer

CURVE_POINTS = 4
CURVE_SHARE = 0.03  # of training's work, which all the curve's points may cost
TRAINING_COST = 2.5  # of a pixel, where detecting on one costs 1
FEWEST_IN_CURVE, MOST_IN_CURVE = 3, 500  # images
THRESHOLD_PIXELS = 100 * 320 * 320  # of network input, which fitting the threshold may cost
FEWEST_FOR_THRESHOLD = 20  # images

log = logging.getLogger(__name__)


def review(
    trainer: Trainer, step: int, held_out: Sequence[Example], means: Entry, writer: Writer
) -> bool:
    """Logs held-out AP and the callbacks' figures, and returns whether a callback ends the run.

    All held-out images are scored, in the precision of training. `means` are the logged scalars.
    """
    config = trainer.config
    if not (held_out or config.callbacks):
        return False
    detector, scores, figures = trainer.detector(config.precision), None, {}
    if held_out:
        _, scores = predict_and_score(detector, held_out, detector.classes, coco=False)
        figures = {"map_11_point": scores.map_11_point or 0, "map_area": scores.map_area or 0}
        log.info("Step %d: held-out mAP %.4f (11-point), %.4f (area)", step, *figures.values())
    stop = False
    for callback in config.callbacks:
        result = call_part(callback, step, detector, scalars=means, scores=scores)
        own = _figures(callback, result, taken={*TAKEN, *means, *figures} - {"stop"})
        stop |= bool(own.pop("stop", False))
        figures |= own
    if figures:
        writer.log(step, figures)
    if ended := any(from_every_host(stop)):
        log.info("A callback ends the run at step %d", step)
        update_record(writer.run, steps=step)
    return ended


def _figures(callback: Callable[..., Any], result: Any, taken: set[str]) -> dict[str, float]:
    try:
        figures = {} if result is None else {str(key): float(x) for key, x in result.items()}
    except (AttributeError, TypeError, ValueError):
        raise UserError(
            f"{name_of(callback)} must return None or numbers by name, such as"
            f' {{"stop": True}}, and not {result!r:.80}.'
        ) from None
    if clashes := taken & figures.keys():
        raise UserError(f"{name_of(callback)} cannot use the name {min(clashes)}: it is taken.")
    return figures


class HeldOutCurve:
    """Scores one sample of the held-out images after each quarter of the run.

    A run that is too short to pay for a few images gets no curve.
    """

    def __init__(self, trainer: Trainer, held_out: Sequence[Example], writer: Writer) -> None:
        self._trainer, self._writer = trainer, writer
        config, steps = trainer.config, trainer.config.steps
        work = TRAINING_COST * steps * config.batch_size * math.prod(config.size)
        pixels = math.prod(trainer.blueprint.preprocess.size)
        affordable = int(CURVE_SHARE * work / CURVE_POINTS / pixels)
        labelled = [example for example in held_out if example.counted.any()]
        order = np.random.default_rng(0).permutation(len(labelled))
        size = min(affordable, MOST_IN_CURVE) if affordable >= FEWEST_IN_CURVE else 0
        self._sample = [labelled[i] for i in order[:size]]
        self._steps = [steps * point // CURVE_POINTS for point in range(1, CURVE_POINTS + 1)]
        self._halfway: np.ndarray | None = None  # the mAP of each resample; lost by resuming

    def __call__(self, step: int) -> None:
        """Logs a point if one is due. The last also gets an interval for the gain since halfway."""
        if not (self._sample and step in self._steps):
            return
        detector, images = self._trainer.detector(), len(self._sample)
        _, scores = predict_and_score(detector, self._sample, detector.classes, coco=False)
        figures = {"sample_map_area": scores.map_area or 0, "sample_images": images}
        if step == self._steps[-1] and self._halfway is not None:
            gains = mean_over_classes(scores.resampled) - self._halfway
            if gain := interval(gains, images):
                figures |= {"sample_gain_low": gain.low, "sample_gain_high": gain.high}
        elif step == self._steps[CURVE_POINTS // 2 - 1]:
            self._halfway = mean_over_classes(scores.resampled)
        log.info("Step %d: mAP %.3f on %s", step, scores.map_area, count(images, "held-out image"))
        self._writer.log(step, figures)


def threshold_sample(trained_on: Sequence[Example], blueprint: Blueprint) -> list[Example]:
    """Returns the training images on which the threshold is fitted."""
    size = max(THRESHOLD_PIXELS // math.prod(blueprint.preprocess.size), FEWEST_FOR_THRESHOLD)
    shuffled = [trained_on[i] for i in np.random.default_rng(0).permutation(len(trained_on))]
    # Where most images are background, a few with objects join the sample.
    labelled = [example for example in shuffled if len(example.labels)][:FEWEST_FOR_THRESHOLD]
    return list(dict.fromkeys(shuffled[:size] + labelled))


def fit_threshold(detector: Detector, trained_on: Sequence[Example]) -> float | None:
    """Returns the score threshold of the best F1, or warns if there is no true positive.

    It is fitted on training images, so that it flatters no held-out score.
    """
    sample = threshold_sample(trained_on, detector.blueprint)
    curve = predict_and_score(detector, sample, detector.classes, coco=False)[1].shown.curve()
    thresholds = np.arange(5, 96) / 100
    f1 = tally(curve, thresholds).f1
    if not f1.any():
        log.warning("No threshold is fitted: the model finds nothing in its training images.")
        return None
    # Training images are easy, so a wide range may be as good. Its middle is the safest.
    return round(float(np.median(thresholds[f1 >= f1.max() - 0.01])), 2)
