import collections
import gc
import tracemalloc
import types

import numpy as np
import pytest

from ssd_jax import UserError
from ssd_jax.inference import Prediction, Tracker
from ssd_jax.inference.overlaps import duplicates
from tests.inference.finder import BLUE, RED, Finder, scene
from tests.inference.videos import write_video

CLASSES, SIZE, RATE = ("cat", "dog"), (480, 640), 30
CAT, DOG = 1, 2


def new_tracker():
    return Tracker(types.SimpleNamespace(classes=CLASSES), threshold=0.5)


def at(x, y=100, label=CAT, score=0.9, side=40):
    return [x, y, x + side, y + side, label, score]


def detected(rows, frame, source="v.mp4", rate=RATE):
    table = np.reshape(sorted(rows, key=lambda row: -row[5]), (-1, 6))
    boxes, labels, scores = table[:, :4], table[:, 4].astype(int), table[:, 5]
    time = None if frame is None or rate is None else frame / rate
    return Prediction(boxes, labels, scores, CLASSES, SIZE, source, frame, time)


def follow(predictions):
    """Returns the tracker, and the objects of each frame."""
    tracker = new_tracker()
    return tracker, [objects for *_, objects in tracker.follow((None, p) for p in predictions)]


def numbers(frames, **options):
    """Takes the rows of each frame, as a list or by the frame's number."""
    numbered = frames.items() if isinstance(frames, dict) else enumerate(frames)
    _, objects = follow(detected(rows, number, **options) for number, rows in numbered)
    return [found.tracks.tolist() for found in objects]


def traffic(seed, taken, speeds=(4, 12)):
    """Returns a poor detector's view of 15 cats and 15 dogs, which cross from all four sides.

    Its boxes jitter, a tenth are missing, a tenth are weak, and one in twenty has the wrong class.
    One of two objects that overlap is suppressed, and a fifth of the frames have a false positive.
    """
    rng, extent = np.random.default_rng(seed), np.array(SIZE[::-1])
    sides, labels = rng.uniform(30, 70, (30, 2)), np.arange(30) % 2 + 1
    starts, ends = rng.uniform(0.15, 0.85, (2, 30, 2)) * extent
    for index in range(30):
        axis = index // 2 % 2
        outside = rng.permutation([-40, extent[axis] + 40])
        starts[index, axis], ends[index, axis] = outside
    lengths = np.linalg.norm(ends - starts, axis=1) / rng.uniform(*speeds, 30)
    entries = rng.uniform(0, 200, 30)
    for frame in filter(taken, range(int((entries + lengths).max()) + 1)):
        centres = starts + (ends - starts) * ((frame - entries) / lengths)[:, None]
        boxes = np.hstack([centres - sides / 2, centres + sides / 2])
        boxes = (boxes + rng.normal(0, 0.04, (30, 4)) * np.tile(sides, 2)).clip(0, [*extent] * 2)
        seen = ((boxes[:, 2:] - boxes[:, :2]) > sides / 4).all(axis=1) & (rng.random(30) > 0.1)
        scores = np.where(rng.random(30) < 0.1, 0.3, rng.uniform(0.6, 1, 30))
        guesses = np.where(rng.random(30) < 0.05, 3 - labels, labels)
        rows = np.column_stack([boxes, guesses, scores])[seen].tolist()
        rows += [at(*rng.uniform(0, 440, 2), score=0.6)] * (rng.random() < 0.2)
        found = detected(rows, frame)
        yield found[~duplicates(found.boxes, np.zeros(len(found)), 0.5)]


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("taken", ["all", "every second", "what a busy camera keeps"])
def test_thirty_objects_that_enter_cross_and_leave_are_counted(seed, taken):
    kept = np.random.default_rng(seed).random(1000) < 0.5
    rules = {"all": lambda _: True, "every second": lambda frame: frame % 2 == 0}
    tracker, objects = follow(traffic(seed, rules.get(taken, kept.__getitem__)))
    assert abs(len(tracker.names) - 30) <= 1
    assert all(abs(count - 15) <= 1 for count in tracker.counts().values())
    assert all(len(set(found.tracks)) == len(found) for found in objects)


def test_objects_that_pass_through_each_other_keep_their_numbers():
    frames = [[at(100 + 8 * n), at(340 - 8 * n, score=0.8)] for n in range(30)]
    for rows in frames[14:17]:
        rows.pop()
    assert numbers(frames) == [[1, 2]] * 14 + [[1]] * 3 + [[1, 2]] * 13


@pytest.mark.parametrize("around", [[], [at(100, score=0.3)]])
def test_a_flicker_is_no_object(around):
    assert numbers([around] * 5 + [[at(100)]] + [around] * 9 + [[at(100)]]) == [[]] * 16


@pytest.mark.parametrize(("frames", "shown"), [(5, [1]), (12, [1, 2])])
def test_a_second_box_on_an_object_must_last_to_count(frames, shown):
    both = [at(100), at(100, score=0.8, side=64)]
    assert numbers([both[:1]] * 5 + [both] * frames) == [[1]] * 5 + [shown] * frames


def test_a_wrong_class_in_the_first_frames_is_never_shown():
    _, objects = follow(detected([at(100, label=DOG if n < 4 else CAT)], n) for n in range(20))
    assert [found.names for found in objects] == [["cat"]] * 20


@pytest.mark.parametrize(
    ("rate", "missed", "after"), [(30, 25, 1), (30, 35, 2), (1, 5, 1), (1, 6, 2), (None, 20, 1)]
)
def test_a_gap_of_a_second_or_five_frames_is_bridged(rate, missed, after):
    frames = [[] if 5 <= n < 5 + missed else [at(10 * n)] for n in range(10 + missed)]
    assert numbers(frames, rate=rate) == [[1]] * 5 + [[]] * missed + [[after]] * 5


def test_weak_detections_keep_an_object_alive_but_are_not_shown():
    frames = [[at(100, score=0.2 if 5 <= n < 95 else 0.9)] for n in range(100)]
    assert numbers(frames) == [[1]] * 5 + [[]] * 90 + [[1]] * 5


def test_motion_follows_the_clock_over_dropped_frames():
    """After the gap, the second object is where one more step would have taken the first."""
    frames = {n: [at(100 + 10 * n), at(10 * n, score=0.8)] for n in [0, 1, 2, 3, 14, 15, 16]}
    assert numbers(frames) == [[1, 2]] * 7


def test_an_object_that_moves_by_more_than_its_size_is_followed():
    assert numbers([[at(25 * n, side=20)] for n in range(20)]) == [[1]] * 20


@pytest.mark.parametrize("way", [[0] * 20 + [*range(20)], [*range(20), *range(20, 0, -1)]])
def test_an_object_that_starts_or_turns_round_is_followed(way):
    assert numbers([[at(100 + 18 * step)] for step in way]) == [[1]] * 40


def test_an_object_that_enters_where_another_has_left_is_new():
    leaving = [[at(x)] for x in range(500, 601, 20)]
    assert numbers(leaving + [[]] * 5 + leaving[::-1]) == [[1]] * 6 + [[]] * 5 + [[2]] * 6


def test_an_object_has_the_class_of_most_of_its_frames():
    labels = [DOG] * 8 + [CAT] * 20 + [DOG] * 2
    tracker, objects = follow(detected([at(100, label=x)], n) for n, x in enumerate(labels))
    assert (tracker.names, tracker.counts()) == ({1: "cat"}, {"cat": 1, "dog": 0})
    assert objects[-1].names == ["cat"]


@pytest.mark.parametrize("second", ["v.mp4", "w.mp4"])
def test_no_object_is_followed_into_the_next_video(second):
    _, objects = follow(detected([at(100)], n, v) for v in ("v.mp4", second) for n in range(3))
    assert [found.tracks.tolist() for found in objects] == [[1]] * 3 + [[2]] * 3


def test_each_detection_in_a_still_image_is_an_object():
    _, objects = follow([detected([at(100), at(200), at(300, score=0.3)], None, "a.jpg")] * 2)
    assert [found.tracks.tolist() for found in objects] == [[1, 2], [3, 4]]


def test_the_frames_before_an_error_are_delivered():
    def damaged():
        yield from ((n, detected([at(100)], n)) for n in range(3))
        raise UserError("cut short")

    frames = []
    with pytest.raises(UserError, match="cut short"):
        frames.extend(frame for frame, *_ in new_tracker().follow(damaged()))
    assert frames == [0, 1, 2]


@pytest.mark.slow
def test_memory_does_not_grow_with_the_frames():
    def held_after(count):
        collections.deque(zip(range(count), results, strict=False), maxlen=0)
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    rows = ([at(100), at(150 * (n % 4), 150 + 130 * (n % 3))] for n in range(600))  # and flickers
    results = new_tracker().follow((None, detected(each, n)) for n, each in enumerate(rows))
    next(results)
    tracemalloc.start()
    try:
        early = held_after(50)
        assert (
            held_after(400) - early < 400 * 100
        )  # a track that was kept would take over 500 bytes
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("kind", "every"), [("video", 1), ("video", 2), ("arrays", 1)])
def test_a_detectors_stream_is_tracked(kind, every, tmp_path):
    boxes = ([[2 * n, 4, 2 * n + 16, 20], [48 - 2 * n, 36, 64 - 2 * n, 52]] for n in range(12))
    frames = [scene((64, 64), pair, (RED, BLUE)) for pair in boxes]
    source = write_video(tmp_path / "v.mp4", frames) if kind == "video" else iter(frames)
    tracker = Tracker(Finder())
    results = list(tracker.stream(source, every=every))
    assert len(results) == 12 // every
    assert tracker.counts() == {"red": 1, "blue": 1}
    for _, found in results:
        assert dict(zip(found.tracks, found.names, strict=True)) == tracker.names
    frame, found = results[-1]
    blue = found.filter("blue")
    assert [tracker.names[number] for number in blue.tracks] == ["blue"]
    assert blue.draw(frame) != Finder()(frame).filter("blue").draw(frame)
