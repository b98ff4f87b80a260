import dataclasses

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ssd_jax.metrics import score
from tests.metrics.pycoco import pycocotools_figures
from tests.metrics.scenes import CLASSES, example, prediction, random_scenes


def record(image_id, label, box, **more):
    bbox = [box[0], box[1], box[2] - box[0], box[3] - box[1]]
    return {"image_id": image_id, "category_id": int(label), "bbox": bbox, **more}


@settings(max_examples=10)
@given(st.integers(0, 10_000))
def test_equals_pycocotools_with_crowds_stated_areas_and_tied_scores(seed):
    examples, predictions = random_scenes(seed, crowds=True)
    examples = [
        dataclasses.replace(each, areas=0.6 * (each.boxes[:, 2:] - each.boxes[:, :2]).prod(1))
        for each in examples
    ]
    truths = [
        record(each.image_id, label, box, area=area, iscrowd=int(crowd))
        for each in examples
        for label, box, area, crowd in zip(
            each.labels, each.boxes, each.areas, each.crowd | each.difficult, strict=True
        )
    ]
    results = [
        record(each.image_id, label, box, score=confidence)
        for each, found in zip(examples, predictions, strict=True)
        for label, box, confidence in zip(found.labels, found.boxes, found.scores, strict=True)
    ]
    truth = {
        "images": [{"id": each.image_id} for each in examples],
        "categories": [{"id": label, "name": name} for label, name in enumerate(CLASSES, 1)],
        "annotations": [{**each, "id": number} for number, each in enumerate(truths, 1)],
    }
    summary, by_class = pycocotools_figures(truth, results)
    scores = score(examples, CLASSES, predictions)
    assert scores.coco == pytest.approx(summary, abs=1e-12)
    assert scores.coco_ap == pytest.approx(summary["ap"], abs=1e-12)
    assert {name: each.coco_ap for name, each in scores.classes.items()} == pytest.approx(by_class)


def test_a_raised_cap_counts_every_object_of_a_crowded_image_and_is_stated():
    boxes = [[20 * x, 20 * y, 20 * x + 15, 20 * y + 15] for x in range(20) for y in range(10)]
    arguments = [example(boxes)], CLASSES, [prediction(boxes)]
    usual, raised = score(*arguments, max_detections=100), score(*arguments, max_detections=250)
    assert usual.coco_ap == pytest.approx(51 / 101)
    assert (raised.coco_ap, raised.coco["ar_250"]) == pytest.approx((1, 1))
    assert "up to 250 detections" in raised.table()
    assert usual.map_area == 1


NEAR, DIFFICULT, NOTHING = [0, 0, 50, 50], [100, 100, 150, 150], [200, 200, 250, 250]


@pytest.mark.parametrize(
    ("by_falling_score", "ap"),
    [
        ([NEAR], 1),  # missing it costs nothing
        ([DIFFICULT, NEAR], 1),  # finding it is no false positive
        ([DIFFICULT], 0),  # and no true positive
        ([DIFFICULT, NOTHING, NEAR], 1 / 2),  # the one object is found at a precision of 1/2
    ],
)
def test_a_difficult_object_counts_neither_way(by_falling_score, ap):
    scores = score(
        [example([NEAR, DIFFICULT], difficult=[1])], CLASSES, [prediction(by_falling_score)]
    )
    assert (scores.map_area, scores.coco["ap_50"], scores.coco_ap) == pytest.approx((ap, ap, ap))


def test_a_class_with_only_difficult_objects_is_absent_from_every_ap():
    scores = score([example([DIFFICULT], difficult=[0])], CLASSES, [prediction([DIFFICULT])])
    assert scores.means == (None, None, None)
