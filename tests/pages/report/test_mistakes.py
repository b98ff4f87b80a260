import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from ssd_jax import Prediction
from ssd_jax.data import Example
from ssd_jax.metrics import judge
from ssd_jax.pages.report import mistakes
from ssd_jax.pages.report.thresholds import Judged, best_threshold, pool, tally


def scene(seed):
    """Few places, classes and scores, so that boxes collide and scores tie."""
    rng = np.random.default_rng(seed)

    def boxes(count):
        corners = rng.integers(0, 4, (count, 2)) * 8.0
        return np.hstack([corners, corners + 30])

    n, k = rng.integers(0, 8), rng.integers(0, 14)
    flags = rng.random((2, n)) < 0.15
    example = Example("a", None, 60, 60, boxes(n), rng.integers(1, 4, n), *flags)
    scores = -np.sort(-rng.integers(1, 12, k) / 13)
    found = Prediction(boxes(k), rng.integers(1, 4, k), scores, ("a", "b", "c"))
    return Judged(example, found, judge(example, found))


SCENES = st.lists(st.integers(0, 10**6).map(scene), min_size=1, max_size=8)


@given(SCENES, st.floats(0, 1))
def test_the_matrix_counts_everything_once_and_agrees_with_voc(images, threshold):
    paired = [pair for image in images for pair in mistakes.pairs(image, threshold)]
    matrix, expected = mistakes.confusion(paired), tally(pool(images), threshold)
    assert sum(n for (truth, found), n in matrix.items() if truth == found) == expected.right
    assert len(mistakes.false_alarms(paired)) == expected.wrong
    assert len(mistakes.misses(paired)) == expected.missed
    for label in (1, 2, 3):
        objects = sum(
            (image.example.labels[image.example.counted] == label).sum() for image in images
        )
        assert sum(n for (truth, _), n in matrix.items() if truth == label) == objects


@given(SCENES)
def test_no_threshold_beats_the_best(images):
    def f1(threshold):
        right = total = 0
        for example, found, _ in images:
            kept = found.scores >= threshold
            fewer = Prediction(found.boxes[kept], found.labels[kept], found.scores[kept], ())
            verdicts = judge(example, fewer)
            right += (verdicts.outcomes == 0).sum()
            total += np.isin(verdicts.outcomes, (1, 2)).sum() + verdicts.missed.sum()
        return 2 * right / max(2 * right + total, 1)

    best, highest = best_threshold(pool(images)), max(f1(step / 13) for step in range(13))
    assert highest == (0 if best is None else f1(best))


def test_each_false_alarm_gets_its_cause():
    box, no = np.array([10.0, 10, 50, 50]), np.zeros(1, bool)
    example = Example("a", None, 200, 200, box[None], np.array([1]), no, no)
    boxes = box + np.array([0, 1, 0, 15, 100])[:, None]
    found = Prediction(boxes, np.array([1, 1, 2, 1, 1]), np.linspace(0.9, 0.5, 5), ("a", "b"))
    paired = list(mistakes.pairs(Judged(example, found, judge(example, found)), 0))
    causes = [mistakes.cause(pair) for pair in mistakes.false_alarms(paired)]
    assert causes == [("duplicate", 0), ("wrong class", 1), ("loose box", 0), ("background", 0)]
    assert mistakes.confusion(paired) == {(1, 1): 1, (0, 1): 3, (0, 2): 1}
