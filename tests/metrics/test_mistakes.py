import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from ssd_jax import Prediction
from ssd_jax.data import Example
from ssd_jax.metrics import judge, score
from ssd_jax.metrics.thresholds import tally
from tests.metrics.scenes import CLASSES, example, prediction, with_label_errors


def scene(seed):
    """Few places, classes and scores, so that boxes collide and scores tie."""
    rng = np.random.default_rng(seed)

    def boxes(count):
        corners = rng.integers(0, 4, (count, 2)) * 8.0
        return np.hstack([corners, corners + 30])

    n, k = rng.integers(0, 8), rng.integers(0, 14)
    flags = rng.random((2, n)) < 0.15
    truth = Example("a", None, 60, 60, boxes(n), rng.integers(1, 4, n), *flags)
    scores = -np.sort(-rng.integers(1, 12, k) / 13)
    return truth, Prediction(boxes(k), rng.integers(1, 4, k), scores, CLASSES)


SCENES = st.lists(st.integers(0, 10**6).map(scene), min_size=1, max_size=8)


def scored(images, threshold=None):
    examples, predictions = zip(*images, strict=True)
    return score(examples, CLASSES, predictions, coco=False, threshold=threshold)


def counted_afresh(images, threshold):
    """Found, false alarms and missed, by judging only the detections that are kept."""
    counts = np.zeros(3, int)
    for truth, found in images:
        kept = found.scores >= threshold
        fewer = Prediction(found.boxes[kept], found.labels[kept], found.scores[kept], ())
        outcomes, *_, missed = judge(truth, fewer)
        counts += (outcomes == 0).sum(), np.isin(outcomes, (1, 2)).sum(), missed.sum()
    return tuple(counts)


@given(SCENES, st.integers(0, 13).map(lambda step: step / 13))
def test_every_breakdown_counts_everything_once(images, threshold):
    scores, expected = scored(images, threshold), counted_afresh(images, threshold)
    mistakes, (found, false_alarms, missed) = scores.mistakes, expected
    assert mistakes.total == tally(scores.ranking.curve(), threshold) == expected
    for label, counts in enumerate(mistakes.by_class().values(), 1):
        assert counts == tally(scores.ranking.curve(label), threshold)
    assert np.sum([*mistakes.by_cause().values()], axis=0).tolist() == [0, false_alarms, missed]
    assert np.sum([*mistakes.by_size().values()], axis=0).tolist() == [found, 0, missed]
    assert sum(n for (truth, taken), n in mistakes.confusion().items() if truth == taken) == found


@given(SCENES)
def test_without_a_threshold_none_beats_the_one_chosen(images):
    def f1(threshold):
        found, *errors = counted_afresh(images, threshold)
        return 2 * found / max(2 * found + sum(errors), 1)

    assert f1(scored(images).mistakes.threshold) == max(f1(step / 13) for step in range(13))


BOX = np.array([10.0, 10, 50, 50])


def test_each_false_alarm_gets_its_cause():
    found = prediction(BOX + np.array([0, 1, 0, 15, 100])[:, None], [1, 1, 2, 1, 1])
    mistakes = scored([(example([BOX]), found)], 0).mistakes
    causes = [pair.cause for pair in mistakes.pairs]
    assert causes == [None, "duplicate", "wrong class", "loose box", "background"]
    assert mistakes.confusion() == {(1, 1): 1, (0, 1): 3, (0, 2): 1}


def test_each_miss_gets_its_cause():
    truth = example(BOX + np.array([0, 6, 60, 120, 180, 240])[:, None])
    boxes = BOX + np.array([0, 60, 135, 180])[:, None]
    found = prediction(boxes, [1, 2, 1, 1], [0.9, 0.6, 0.6, 0.2])
    pairs = scored([(truth, found)], 0.5).mistakes.pairs
    causes = [next(pair.cause for pair in pairs if pair.object == row) for row in range(6)]
    assert causes == [
        None,
        "one box for two",
        "wrong class",
        "loose box",
        "low score",
        "never found",
    ]


@given(SCENES, st.integers(0, 13).map(lambda step: step / 13), st.integers(0, 99))
def test_hidden_detections_count_for_ap_alone(images, threshold, seed):
    rng, (examples, found) = np.random.default_rng(seed), zip(*images, strict=True)
    hidden = [rng.random(len(each.scores)) < 0.4 for each in found]
    fewer = [
        Prediction(each.boxes[~mask], each.labels[~mask], each.scores[~mask], CLASSES)
        for each, mask in zip(found, hidden, strict=True)
    ]
    scores = score(examples, CLASSES, found, coco=False, threshold=threshold, hidden=hidden)
    expected = counted_afresh(zip(examples, fewer, strict=True), threshold)
    assert scores.mistakes.total == tally(scores.shown.curve(), threshold) == expected
    assert scores.classes == scored(images).classes


def test_a_mask_follows_its_detections_when_classes_pair():
    found = prediction([BOX] * 3, [1, 2, 3], [0.6, 0.9, 0.8], classes=("dog", "yak", "cat"))
    hidden = [np.array([True, False, False])]
    scores = score([example([BOX])], CLASSES, [found], coco=False, threshold=0.5, hidden=hidden)
    assert scores.mistakes.total == (1, 0, 0)


def test_suspects_excuse_mistakes_among_the_detections_shown():
    examples, found = with_label_errors()
    hidden = [np.zeros(1, bool)] * len(found)
    mistakes = score(examples, CLASSES, found, coco=False, threshold=0.5, hidden=hidden).mistakes
    assert [pair.cause for pair in mistakes.pairs if pair.cause] == ["suspect label"] * 3
