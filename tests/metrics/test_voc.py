from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ssd_jax.metrics import Curve, Outcome, judge, score
from tests.metrics.scenes import CLASSES, example, prediction, random_scenes

RIGHT, WRONG, DUPLICATE, IGNORED = Outcome
BOX, FAR = [1, 1, 10, 10], [200, 200, 250, 250]


def outcomes(truth, boxes, labels=None):
    return judge(truth, prediction(boxes, labels)).outcomes.tolist()


def test_pixels_are_inclusive_and_half_overlap_is_enough():
    # 50 of 100 pixels. Without the extra pixel a side it would be 36 of 81.
    assert outcomes(example([BOX]), [[1, 1, 10, 5]]) == [RIGHT]
    assert outcomes(example([BOX]), [[1, 1, 10, 4.9]]) == [WRONG]


def test_a_detection_whose_best_object_is_taken_does_not_try_the_next():
    verdicts = judge(example([BOX, [1, 1, 10, 12]]), prediction([BOX, BOX, FAR]))
    assert verdicts.outcomes.tolist() == [RIGHT, DUPLICATE, WRONG]
    assert verdicts.objects.tolist() == [0, 0, -1]
    assert verdicts.overlaps.tolist() == [1, 1, 0]
    assert verdicts.missed.tolist() == [False, True]


def test_another_class_is_wrong():
    assert outcomes(example([BOX]), [BOX, BOX], labels=[2, 1]) == [WRONG, RIGHT]


def test_a_difficult_object_counts_neither_way():
    truth = example([BOX, FAR], difficult=[0])
    assert outcomes(truth, [BOX, BOX, FAR]) == [IGNORED, IGNORED, RIGHT]
    assert score([truth], CLASSES, [prediction([BOX, BOX, FAR])]).map_area == 1
    assert score([truth], CLASSES, [prediction([FAR])]).map_area == 1


def test_a_crowd_excuses_detections_inside_it_but_takes_none_from_an_object():
    truth = example([[0, 0, 100, 100], [0, 0, 90, 90]], crowd=[0])
    found = [[0, 0, 100, 100], BOX, BOX, FAR]
    assert outcomes(truth, found, labels=[1, 1, 2, 1]) == [RIGHT, IGNORED, WRONG, WRONG]


def test_a_recall_exactly_on_a_threshold_reaches_it():
    curve = Curve(np.ones(3), np.ones(3, bool), objects=10)
    assert curve.ap_11_point == pytest.approx(4 / 11)
    assert curve.ap_area == pytest.approx(0.3)


def plain_iou(a, b):
    width = max(min(a[2], b[2]) - max(a[0], b[0]) + 1, 0)
    height = max(min(a[3], b[3]) - max(a[1], b[1]) + 1, 0)
    areas = sum((box[2] - box[0] + 1) * (box[3] - box[1] + 1) for box in (a, b))
    return width * height / (areas - width * height)


def plain_aps(examples, predictions, label):
    """The devkit's procedure, one detection at a time."""
    total = sum(int(((each.labels == label) & ~each.difficult).sum()) for each in examples)
    if not total:
        return None, None
    found = [
        (confidence, truth, box)
        for truth, each in zip(examples, predictions, strict=True)
        for box, guess, confidence in zip(each.boxes, each.labels, each.scores, strict=True)
        if guess == label
    ]
    taken, points = set(), []
    for _, truth, box in sorted(found, key=lambda row: -row[0]):
        overlaps = {
            i: plain_iou(box, truth.boxes[i]) for i in np.flatnonzero(truth.labels == label)
        }
        best = max(overlaps, key=overlaps.get, default=None)
        if best is not None and overlaps[best] >= 0.5:
            if truth.difficult[best]:
                continue
            taken.add((truth.name, best))
        points.append((Fraction(len(taken), total), len(taken) / (len(points) + 1)))

    def mean_precision(steps, of):
        return np.mean(
            [max((p for r, p in points if r >= Fraction(step, of)), default=0) for step in steps]
        )

    return mean_precision(range(11), 10), mean_precision(range(1, total + 1), total)


@given(st.integers(0, 10_000))
def test_equals_a_plain_loop(seed):
    examples, predictions = random_scenes(seed)
    scores = score(examples, CLASSES, predictions, coco=False)
    for label, name in enumerate(CLASSES, 1):
        assert scores.classes[name][:2] == pytest.approx(plain_aps(examples, predictions, label))
