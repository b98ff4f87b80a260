"""The windows' distributions against the plain sampler's, one draw for each VOC training image."""

import math
import random

import jax
import numpy as np
import pytest
from scipy.stats import ks_2samp

from ssd_jax.augment import Augmentation, crop_objects
from tests.reference import plain
from tests.reference.batches import padded

pytestmark = pytest.mark.slow

# Two samples of one distribution lie further apart than this once in a thousand times.
LIMIT = math.sqrt(-math.log(0.001 / 2) / 16_551)


def statistics(draws, truths):
    """Samples by name, from each image's (window, flipped, boxes left)."""
    windows, flipped, kept = zip(*draws, strict=True)
    left, top, right, bottom = np.array(windows, float).T
    firsts = np.array([boxes[0] if len(boxes) else (-1, -1, -1, -1) for boxes in kept], float)
    samples = {
        "scale": np.sqrt((right - left) * (bottom - top)),
        "aspect": (right - left) / (bottom - top),
        "centre x": (left + right) / 2,
        "centre y": (top + bottom) / 2,
        "flipped": np.array(flipped, float),
        "share kept": np.array([len(k) / len(t) for k, t in zip(kept, truths, strict=True)]),
        "first box's left": firsts[:, 0],
        "first box's height": firsts[:, 3] - firsts[:, 1],
    }
    # Many windows are exactly square, and float32 must not split such a peak in two.
    return {name: values.round(4) for name, values in samples.items()}


def our_statistics(augmentation, truths):
    def draw(key_and_objects):
        window = augmentation.window(*key_and_objects)
        return window, crop_objects(key_and_objects[1], window)

    keys = jax.random.split(jax.random.key(0), len(truths))
    draw_all = jax.jit(lambda *inputs: jax.lax.map(draw, inputs))
    windows, objects = jax.device_get(draw_all(keys, padded(truths, 56)))
    draws = [
        ((min(x0, x1), y0, max(x0, x1), y1), x0 > x1, boxes[valid])
        for (x0, y0, x1, y1), boxes, valid in zip(
            windows, objects.boxes, objects.valid, strict=True
        )
    ]
    return statistics(draws, truths)


@pytest.fixture(scope="module")
def distances(voc_truths):
    """For an augmentation, each statistic's Kolmogorov-Smirnov distance from the plain sampler."""
    source = random.Random(0)
    expected = statistics([plain.augment(source, b.tolist()) for b in voc_truths], voc_truths)

    def measure(augmentation):
        ours = our_statistics(augmentation, voc_truths)
        found = {name: ks_2samp(ours[name], expected[name], method="asymp")[0] for name in ours}
        print("\n" + ", ".join(f"{name} {distance:.4f}" for name, distance in found.items()))
        return found

    return measure


def test_the_distributions_agree(distances):
    assert {name: d for name, d in distances(Augmentation()).items() if d > LIMIT} == {}


@pytest.mark.parametrize(
    ("wrong", "statistic"),
    [
        (Augmentation(min_ious=(0.0,) * 5), "share kept"),  # a constraint that never binds
        (Augmentation(max_zoom=3.5), "scale"),
        (Augmentation(max_aspect=1.7), "aspect"),
    ],
)
def test_the_comparison_notices_a_wrong_sampler(distances, wrong, statistic):
    assert distances(wrong)[statistic] > LIMIT
