"""A cheap curve of held-out mAP for every run. It chooses nothing."""

import logging
import math

import numpy as np

from ssd_jax.data.text import count
from ssd_jax.inference.scoring import predict_and_score
from ssd_jax.metrics.bootstrap import interval, mean_over_classes
from ssd_jax.training.review import Review
from ssd_jax.training.state import State

POINTS = 4
SHARE = 0.03  # of training's work, which all the points may cost
TRAINING_COST = 2.5  # of a pixel, where detecting on one costs 1
FEWEST_IMAGES, MOST_IMAGES = 3, 500

log = logging.getLogger(__name__)


class HeldOutCurve:
    """Scores one sample of the held-out images after each quarter of the run.

    A run that is too short to pay for a few images gets no curve.
    """

    def __init__(self, review: Review) -> None:
        self._review = review
        config, steps = review.train_step.config, review.train_step.steps
        work = TRAINING_COST * steps * config.batch_size * math.prod(config.size)
        affordable = int(SHARE * work / POINTS / math.prod(review.blueprint.preprocess.size))
        labelled = [example for example in review.held_out if example.counted.any()]
        order = np.random.default_rng(0).permutation(len(labelled))
        size = min(affordable, MOST_IMAGES) if affordable >= FEWEST_IMAGES else 0
        self._sample = [labelled[i] for i in order[:size]]
        self._steps = [steps * point // POINTS for point in range(1, POINTS + 1)]
        self._halfway: np.ndarray | None = None  # the mAP of each resample; lost by resuming

    def __call__(self, step: int, state: State) -> None:
        """Logs a point if one is due, and with the last the interval of the second half's gain."""
        if not (self._sample and step in self._steps):
            return
        detector, images = self._review.detector_of(state), len(self._sample)
        _, scores = predict_and_score(detector, self._sample, detector.classes, coco=False)
        figures = {"sample_map_area": scores.map_area or 0, "sample_images": images}
        if step == self._steps[-1] and self._halfway is not None:
            gains = mean_over_classes(scores.resampled) - self._halfway
            if gain := interval(gains, images):
                figures |= {"sample_gain_low": gain.low, "sample_gain_high": gain.high}
        elif step == self._steps[POINTS // 2 - 1]:
            self._halfway = mean_over_classes(scores.resampled)
        log.info("Step %d: mAP %.3f on %s", step, scores.map_area, count(images, "held-out image"))
        self._review.write(step, figures)
