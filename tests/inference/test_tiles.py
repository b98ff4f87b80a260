import dataclasses
import functools
import json
import re
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ssd_jax
from ssd_jax import UserError, models
from ssd_jax.cli.main import main
from ssd_jax.data import from_arrays
from ssd_jax.inference import Detector
from ssd_jax.inference.tiles import Layout, resized
from ssd_jax.training.feed import make_batches
from tests import tiny
from tests.inference.finder import BLUE, RED, Finder, assert_same_boxes, scene
from tests.strategies import most_overlap, random_boxes, rngs

BOX = [10, 20, 40, 44]


def scattered(rng, size, largest):
    """Patches of up to `largest` pixels that lie anywhere, and do not touch."""
    boxes = np.zeros((0, 4), int)
    for _ in range(40):
        sides = rng.integers(8, np.minimum(largest, size[::-1]) + 1)
        corner = rng.integers(0, size[::-1] - sides + 1)
        if not ((corner < boxes[:, 2:] + 6) & (corner + sides > boxes[:, :2] - 6)).all(1).any():
            boxes = np.vstack([boxes, [*corner, *corner + sides]])
    return boxes


@pytest.mark.slow
@given(rngs, st.sampled_from([0.5, 1, 1.7]), st.booleans())
def test_tiles_find_each_object_once_wherever_the_seams_fall(rng, scale, in_pixels):
    size = tuple(rng.integers(30, 600 if in_pixels else 200, 2).tolist())
    boxes = scattered(rng, size, largest=int((60 if in_pixels else 28) / scale))
    finder = Finder(trained_on=[(64, 64)], in_pixels=in_pixels).with_scale(scale)
    found = finder(scene(size, boxes, (RED, BLUE)))
    assert_same_boxes(found, boxes, tolerance=1.6 / scale)
    assert found.counts()["blue"] == len(boxes) // 2


@given(rngs, st.booleans())
def test_no_two_boxes_of_a_class_overlap_once_tiles_are_joined(rng, across_classes):
    plan = Finder(trained_on=[(64, 64)], in_pixels=False).blueprint
    plan = plan.with_detection(across_classes=across_classes)
    layout = Layout.covering((rng.integers(40, 130), 130), np.ones(2), (64, 64), (32, 32))

    def in_a_tile():
        boxes = (random_boxes(rng, 12, 0.3, 0.7) * 1.4 - 0.2).clip(0, 1)
        labels, scores = rng.integers(1, 3, 12), np.sort(rng.random(12))[::-1]
        valid = [most_overlap(boxes[: row + 1], labels[: row + 1]) <= 0.45 for row in range(12)]
        return ssd_jax.Detections(boxes=boxes, labels=labels, scores=scores, valid=np.array(valid))

    found = layout.join([in_a_tile() for _ in layout.tiles], plan)
    assert len(found.boxes) > 1
    assert most_overlap(found.boxes, found.labels * (not across_classes)) <= 0.45 + 1e-6


@pytest.mark.parametrize("box", [[100, 40, 350, 90], [120, 110, 340, 330]])
def test_an_object_larger_than_the_overlap_is_joined(box):
    finder = Finder(trained_on=[(64, 64)]).with_scale(1)
    assert_same_boxes(finder(scene((448, 448), [box])), [box])
    assert len(finder.inputs) >= 4


def test_a_scale_counts_from_the_training_pictures_and_their_stretch():
    finder = Finder(trained_on=[(128, 256)])
    mosaic = np.tile(scene((128, 256), [BOX]), (4, 4, 1))
    assert len(finder.with_scale(1)(mosaic)) == 16
    assert set(finder.inputs) == {(256, 256)}
    assert len(finder.with_scale(0.25)(mosaic)) == 16
    assert finder.inputs[-1] == (64, 64)


WHOLE = functools.partial(Finder, trained_on=[(96, 128)])
WINDOWS = functools.partial(Finder, (128, 192), (64, 64), trained_on=[(128, 192)])
ENLARGED = functools.partial(Finder, (128, 192), (96, 96), trained_on=[(128, 192)])
MIXED = functools.partial(WINDOWS, trained_on=[(64, 96), (128, 192), (192, 128)])


@pytest.mark.parametrize(
    ("finder", "size", "tiled", "note"),
    [
        (WHOLE, (96, 128), False, None),
        (WHOLE, (20, 120), False, None),
        (WHOLE, (960, 1280), False, "about 128×96.*one scene.*--scale=1"),
        (WHOLE, (192, 3000), True, "in tiles, as with --scale=0.5"),
        (WINDOWS, (100, 150), False, None),
        (WINDOWS, (64, 64), False, "a crop.*--scale=1"),
        (WINDOWS, (256, 384), False, "one scene"),
        (WINDOWS, (512, 768), True, "in tiles, as with --scale=1"),
        (WINDOWS, (3000, 64), True, "in tiles, as with --scale=1"),
        (ENLARGED, (512, 768), False, "one scene"),
        (MIXED, (512, 768), False, "one scene"),
        (Finder, (200, 300), False, None),
        (Finder, (100, 2000), False, "the network takes 64×64.*--scale"),
        (Finder, (64, 66_000), True, "in tiles"),
    ],
)
def test_a_picture_unlike_those_of_training_gets_the_likelier_scale_and_one_note(
    finder, size, tiled, note, caplog
):
    finder, box = finder(), [0, 0, *(size[::-1] if not tiled else (40, 40))]
    for found in finder([scene(size, [box])] * 2):
        assert_same_boxes(found, [box])
    assert (len(finder.inputs) > 2 * finder._devices.count) == tiled
    assert len(caplog.messages) == bool(note)
    assert not note or re.search(note, caplog.text)


def test_a_scale_that_is_given_needs_no_note(caplog):
    finder = WINDOWS().with_scale("whole")
    finder(scene((512, 768), []))
    assert set(finder.inputs) == {(128, 192)}
    assert not caplog.text


@pytest.mark.parametrize("trained_on", [None, [(128, 128)]])
def test_a_run_without_its_pictures_sizes_says_what_a_scale_means(trained_on, caplog):
    Finder(trained_on=trained_on).with_scale(1)(scene((128, 128), []))
    assert ("is resized by 1, as" in caplog.text) == (trained_on is None)


def test_a_run_on_windows_keeps_each_pictures_aspect_in_few_shapes():
    preprocess = models.Preprocess((960, 1728), window=(320, 320))
    aspects = np.geomspace(9 / 16, 16 / 9, 50)
    sizes = np.array([preprocess.input_for((round(1000 * a), 1000)) for a in aspects])
    assert np.abs(np.log(sizes[:, 0] / sizes[:, 1] / aspects)).max() < np.log(1.25)
    np.testing.assert_allclose(sizes.prod(axis=1), 960 * 1728, rtol=0.07)
    assert len(np.unique(sizes, axis=0)) <= 5


def test_a_run_on_windows_sees_a_whole_picture_in_its_own_shape():
    finder = Finder((320, 320), (64, 64), [(9, 9)]).with_scale("whole")
    assert_same_boxes(finder(scene((160, 90), [BOX])), [BOX], tolerance=1.3)
    assert set(finder.inputs) == {(448, 256)}


@pytest.mark.parametrize(("stretched_steps", "aspect"), [(0, 1), (4, 4)])
def test_training_windows_have_the_aspect_of_prediction(stretched_steps, aspect):
    config = tiny.get_config(
        priors=ssd_jax.PriorSpec.points(32, (8, 16)), picture_size=(128, 256), batch_size=16
    )
    square = [[60, 60, 72, 72]]
    data = from_arrays([(scene((256, 128), square), np.array(square), ["a"])])
    preprocess = dataclasses.replace(config.preprocess, stretched_steps=stretched_steps)
    (batch,) = make_batches(config, data.examples, preprocess).load(range(1), range(16))
    left, top, right, bottom = batch.objects.boxes[batch.objects.valid].T
    assert np.median((right - left) / (bottom - top)) == pytest.approx(aspect, rel=0.05)


def test_an_input_too_large_for_memory_is_tiled(monkeypatch):
    monkeypatch.setattr("ssd_jax.inference.tiles.MOST_AT_ONCE", 300 * 300)
    finder = Finder((512, 512), (64, 64), [(512, 512)])
    assert_same_boxes(finder(scene((512, 512), [BOX])), [BOX])
    assert set(finder.inputs) == {(256, 256)}


@pytest.mark.parametrize("scale", [0, -1, float("nan"), float("inf"), "large", 1000])
def test_a_senseless_scale_is_refused(scale):
    with pytest.raises(UserError, match="scale"):
        WHOLE().with_scale(scale)(scene((96, 128), []))


@pytest.mark.slow
def test_a_real_network_takes_a_tile_of_another_size_with_room_for_its_objects():
    blueprint = tiny.get_config(priors=ssd_jax.PriorSpec.points(32, (8, 16))).blueprint("ab")
    rng, shapes = np.random.default_rng(0), models.Network(blueprint).shapes
    weights = {name: rng.uniform(0, 0.1, shape).astype("f4") for name, shape in shapes.items()}
    pixels = rng.integers(0, 255, (64, 64, 3), np.uint8)
    found = Detector(blueprint, weights).with_scale(1)(pixels, threshold=0)
    larger = dataclasses.replace(resized(blueprint, (64, 64)), threshold=0)
    np.testing.assert_allclose(found.boxes, Detector(larger, weights)(pixels).boxes, atol=1e-4)
    assert len(found) > blueprint.detection.max_detections


def test_a_run_stores_its_pictures_sizes_and_an_earlier_one_needs_none(tiny_run, tmp_path):
    pixels = tiny.get_config().data().examples[0].image()
    detector = ssd_jax.load(tiny_run)
    assert detector.blueprint.preprocess.pictures.usual == pixels.shape[:2]
    record = json.loads((shutil.copytree(tiny_run, tmp_path / "run") / "run.json").read_text())
    del record["model"]["preprocess"]["pictures"], record["model"]["preprocess"]["scale"]
    del record["model"]["detection"]["one_class_each"]
    (tmp_path / "run/run.json").write_text(json.dumps(record))
    earlier = ssd_jax.load(tmp_path / "run")
    np.testing.assert_array_equal(earlier(pixels, 0).boxes, detector(pixels, 0).boxes)


def test_an_export_that_cannot_hold_tiles_refuses_a_scale(tiny_run, tmp_path):
    with pytest.raises(SystemExit, match="cannot hold tiles"):
        main(["export", str(tiny_run), f"--out={tmp_path}/a.stablehlo", "--scale=1"])
