import json

import pytest

from benchmarks import label_errors
from ssd_jax.metrics import score
from ssd_jax.metrics.suspects import Fault
from tests.metrics.scenes import CLASSES, example, prediction, with_label_errors

BOX, NEAR, FAR = [100, 100, 200, 200], [104, 97, 206, 195], [300, 300, 380, 380]


def suspects(examples, predictions):
    found = score(examples, CLASSES, predictions, coco=False).suspects
    return {each["image"]: each for each in json.loads(json.dumps([s.to_json() for s in found]))}


@pytest.mark.parametrize("scale", [1, 100])
def test_each_kind_of_error_is_named_on_any_scale_of_scores(scale):
    examples, predictions = with_label_errors()
    found = suspects(examples, [prediction(p.boxes, scores=scale * p.scores) for p in predictions])
    assert {name: each["fault"] for name, each in found.items()} == {
        "doubled": "labelled twice",
        "removed": "not labelled",
        "renamed": "another class",
    }
    assert [label["box"] for label in found["doubled"]["labels"]] == [NEAR, BOX]
    assert found["renamed"]["labels"] == [{"class": "dog", "box": BOX}]
    assert found["renamed"]["detection"] == {"class": "cat", "box": BOX, "score": 0.9 * scale}


def test_their_mistakes_are_laid_to_the_labels_and_still_count():
    examples, predictions = with_label_errors()
    mistakes = score(examples, CLASSES, predictions, coco=False, threshold=0.5).mistakes
    assert mistakes.total == (41, 2, 2)
    assert mistakes.by_cause()["suspect label"] == (0, 2, 2)


INNOCENT = {
    "both found": (example([BOX, NEAR], [1, 2]), prediction([BOX, NEAR], [1, 2], [0.9, 0.8])),
    "both classes seen": (example([BOX], [2]), prediction([BOX, BOX], [1, 2], [0.9, 0.8])),
    "unsure": (example(), prediction([BOX], scores=[0.55])),
    "loose": (example([BOX]), prediction([[140, 100, 240, 200]], scores=[0.9])),
    "duplicate": (example([BOX]), prediction([BOX, NEAR], scores=[0.9, 0.9])),
    "in a crowd": (example([BOX, NEAR], crowd=[1]), prediction([BOX, NEAR], scores=[0.9, 0.9])),
    "difficult": (example([BOX], difficult=[0]), prediction([BOX], scores=[0.9])),
}


@pytest.mark.parametrize(("truth", "found"), INNOCENT.values(), ids=INNOCENT)
def test_what_the_detector_or_the_scene_explains_is_no_suspect(truth, found):
    examples, predictions = with_label_errors()
    assert not suspects([*examples[:40], truth], [*predictions[:40], found])


def test_a_detector_that_is_often_wrong_accuses_no_label():
    assert not suspects([example([BOX])] * 20, [prediction([BOX, FAR], scores=[0.9, 0.9])] * 20)


def test_the_benchmark_counts_only_the_errors_that_it_put_in():
    examples = [example([BOX, FAR], [1, 2], name=str(i)) for i in range(60)]
    changed, planted = label_errors.corrupt(examples, list(Fault), 3, seed=0, jitter=0.03)
    assert sorted(error.fault for error in planted) == sorted(2 * list(Fault))
    perfect = [prediction([BOX, FAR], [1, 2], [0.9, 0.9])] * 60
    found = score(changed, CLASSES, perfect, coco=False).suspects
    assert len(found) == label_errors.hits(found * 2, planted) == 6
    assert label_errors.hits(found, planted[:2]) == 2
