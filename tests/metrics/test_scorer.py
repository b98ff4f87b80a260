import numpy as np
import pytest

from ssd_jax import Detections, Objects, Prediction, UserError
from ssd_jax.data import Example
from ssd_jax.metrics import Scorer, score

BOX, APART = [0.1, 0.1, 0.3, 0.3], [0.6, 0.6, 0.8, 0.8]


def scene(true, found, true_label=1, found_label=1):
    no = np.zeros(len(true), bool)
    example = Example(
        "a", np.empty(0), 99, 99, np.array(true), np.full(len(true), true_label), no, no
    )
    ones = np.ones(len(found))
    return (
        [example],
        ["cat"],
        [Prediction(np.array(found), found_label * ones.astype(int), ones, ("cat",))],
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (scene([BOX], [APART]), "true boxes look like fractions"),
        (scene([[9, 9, 30, 30]], [BOX]), "predicted boxes look like fractions"),
        (scene([[9, 9, 30, 30]], [[9, 9, 30, 30]], true_label=0), "true labels must run from 1"),
        (scene([[9, 9, 30, 30]], [[9, 9, 30, 30]], found_label=0), "predicted labels must run"),
    ],
)
def test_a_mistake_of_unit_is_refused(arguments, message):
    with pytest.raises(UserError, match=message):
        score(*arguments)


def test_a_perfect_detector_scores_1_on_a_crowded_image():
    boxes = [[10.0 * n, 0, 10 * n + 8, 8] for n in range(150)]
    assert score(*scene(boxes, boxes)).coco_ap == pytest.approx(1)


def test_batches_of_padded_fractions_add_up():
    scorer, ones, valid = Scorer(["cat"]), np.ones((1, 2), int), np.array([[True, False]])
    truth = Objects(np.array([[BOX, APART]]), ones, valid)
    for box, confidence in (BOX, 0.9), (APART, 0.8), (BOX, 0.7):
        found = Detections(np.array([[box, BOX]]), ones, confidence * ones, valid)
        scorer.add(found, truth, sizes=(100, 200))
    assert scorer.scores().map_area == pytest.approx((1 + 2 / 3) / 3)
    with pytest.raises(UserError, match="look like pixels"):
        scorer.add(found._replace(boxes=100 * found.boxes), truth, sizes=(100, 200))
