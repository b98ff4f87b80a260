import json

import pytest

from ssd_jax.metrics import score
from tests.metrics.scenes import CLASSES, example, prediction

NEAR, FAR = [0, 0, 50, 50], [100, 100, 150, 150]
KINDS = ["map_11_point", "map_area", "coco_ap"]


def test_an_absent_class_is_null_and_an_undetected_one_scores_zero():
    scores = score([example([NEAR, FAR], [1, 2])], CLASSES, [prediction([NEAR, FAR], [1, 3])])
    printed = json.loads(json.dumps(scores.to_json(), allow_nan=False))
    assert [printed[kind] for kind in KINDS] == pytest.approx([0.5] * 3)
    assert printed["classes"]["cat"] == pytest.approx(dict.fromkeys(KINDS, 1))
    assert printed["classes"]["dog"] == dict.fromkeys(KINDS, 0)
    assert printed["classes"]["horse"] == dict.fromkeys(KINDS)
    assert printed["coco"]["ap_medium"] == pytest.approx(0.5)
    assert printed["coco"]["ap_small"] is None


def test_no_detections_score_zero_and_no_objects_have_no_score():
    undetected = score([example([NEAR])], CLASSES, [prediction()])
    empty = score([example()], CLASSES, [prediction([NEAR])])
    assert [undetected.to_json()[kind] for kind in KINDS] == [0, 0, 0]
    assert [empty.to_json()[kind] for kind in KINDS] == [None] * 3
    assert empty.table().splitlines()[-1].split() == ["mean", "0", "absent", "absent"]


def test_classes_pair_by_name_and_the_others_are_logged(caplog):
    found = prediction([FAR, FAR, NEAR], [3, 1, 2], classes=("dog", "cat", "zebra"))
    scores = score([example([NEAR, FAR], [1, 2])], CLASSES, [found])
    assert scores.map_area == 1
    assert "zebra" in caplog.text
    assert "horse" in caplog.text


def test_detections_are_taken_by_score_whatever_their_order():
    found = prediction([NEAR, NEAR], scores=[0.2, 0.9])
    assert score([example([NEAR])], CLASSES, [found]).curves["cat"].right.tolist() == [True, False]


def test_the_table_aligns_wide_scripts_and_escapes_controls():
    classes = ("赤血球", "a\x1b[2J\nb")
    scores = score([example([NEAR])], classes, [prediction([NEAR], classes=classes)], coco=False)
    assert scores.coco_ap is None
    assert scores.table().splitlines() == [
        "class        objects  VOC 11-point AP  VOC area AP",
        "赤血球             1           1.0000       1.0000",
        r"a\x1b[2J\nb        0           absent       absent",
        "--------------------------------------------------",
        "mean               1           1.0000       1.0000",
        "",
        "From a score of 0.9: 1 found, 0 missed, 0 false alarms.",
    ]


def test_the_table_gives_other_tools_names_to_cocos_figures():
    # An IoU of 0.72 passes five of COCO's ten thresholds.
    table = score([example([NEAR])], CLASSES, [prediction([[0, 0, 50, 36]])]).table()
    assert "(mAP50-95) is 0.5000. At IoU 0.50 (mAP50) it is 1.0000" in table
