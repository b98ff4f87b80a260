"""The score from which a trained detector's detections are shown."""

import math
from collections.abc import Sequence

import numpy as np

from ssd_jax.data import Example
from ssd_jax.inference.detector import Detector
from ssd_jax.inference.scoring import predict_and_score
from ssd_jax.metrics.thresholds import tally
from ssd_jax.models import Blueprint

PIXELS = 100 * 320 * 320  # of network input, which the fit may cost
FEWEST_PICTURES = 20


def threshold_sample(trained_on: Sequence[Example], blueprint: Blueprint) -> list[Example]:
    """The pictures to fit on."""
    count = max(PIXELS // math.prod(blueprint.preprocess.size), FEWEST_PICTURES)
    shuffled = [trained_on[i] for i in np.random.default_rng(0).permutation(len(trained_on))]
    # Where most pictures are background, a few with objects join the sample.
    labelled = [example for example in shuffled if len(example.labels)][:FEWEST_PICTURES]
    return list(dict.fromkeys(shuffled[:count] + labelled))


def fit_threshold(detector: Detector, trained_on: Sequence[Example]) -> float | None:
    """The threshold of the best F1 on training pictures, so that it flatters no held-out score.

    None if no detection is right.
    """
    sample = threshold_sample(trained_on, detector.blueprint)
    curve = predict_and_score(detector, sample, detector.classes, coco=False)[1].shown.curve()
    thresholds = np.arange(5, 96) / 100
    f1 = tally(curve, thresholds).f1
    if not f1.any():
        return None
    # Training pictures are easy, so a wide range may be as good. Its middle is the safest.
    return round(float(np.median(thresholds[f1 >= f1.max() - 0.01])), 2)
