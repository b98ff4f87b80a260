import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ssd_jax.metrics import score
from ssd_jax.metrics.bootstrap import weighted_ap
from tests.metrics.scenes import CLASSES, example, prediction, random_scenes

BOX = [0, 0, 50, 50]


@given(st.integers(0, 10**6), st.lists(st.integers(0, 3), min_size=8, max_size=8).filter(any))
def test_a_weight_counts_as_that_many_copies_of_the_image(seed, weights):
    examples, tied = random_scenes(seed, crowds=True)
    rng = np.random.default_rng(seed)
    found = [prediction(each.boxes, each.labels, rng.random(len(each.labels))) for each in tied]
    rows = np.repeat(range(8), weights)
    copied = score([examples[i] for i in rows], CLASSES, [found[i] for i in rows], coco=False)
    ranking = score(examples, CLASSES, found, coco=False).ranking
    for label, expected in enumerate(copied.classes.values(), 1):
        (ap,) = weighted_ap(ranking, label, 8)(np.array(weights, "f4")[:, None])
        assert np.isnan(ap) if expected.map_area is None else ap == pytest.approx(expected.map_area)


def half_found(images):
    found = [prediction([BOX] * (i % 2)) for i in range(images)]
    return score([example([BOX])] * images, CLASSES, found, coco=False)


def test_without_false_alarms_the_interval_is_that_of_a_proportion():
    margin = 1.96 * (0.25 / 400) ** 0.5
    assert half_found(400).map_area_interval == pytest.approx(
        (0.5 - margin, 0.5 + margin), abs=6e-3
    )


def test_few_images_or_no_objects_give_no_interval():
    assert half_found(9).map_area_interval is None
    assert score([example()] * 12, CLASSES, [prediction([BOX])] * 12).map_area_interval is None
