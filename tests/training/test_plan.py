import dataclasses
import json
import types

import numpy as np
import pytest

from ssd_jax import Prediction
from ssd_jax.cli.sweep import _configure
from ssd_jax.data import Example, Splits
from ssd_jax.data.formats.shapes import shapes_dataset
from ssd_jax.models import Blueprint, DetectionSettings, MobileNetV3
from ssd_jax.runs.parts import describe
from ssd_jax.training import Config, Interrupted, load_config
from ssd_jax.training.config_files import shipped_configs
from ssd_jax.training.plan import Budget, plan, stored_plan
from ssd_jax.training.review import fit_threshold
from ssd_jax.training.scale import choose_image_size, choose_picture_size
from ssd_jax.training.settings import learned_settings, with_settings
from tests.training.arrows import arrows

EXAMPLE = shapes_dataset(1, 0).examples[0]
SPLITS = Splits([EXAMPLE], [], "all", "none")


def planned(images=10, objects=1, **settings):
    crowded = dataclasses.replace(EXAMPLE, labels=np.ones(objects, np.int32))
    config = Config(**settings)
    return plan(config, Splits([EXAMPLE] * images, [crowded], "train", "test"), "abc").config


@pytest.mark.parametrize(
    ("images", "steps", "expected"), [(9, None, 30), (101, None, 76), (101, 7, 7)]
)
def test_the_length_follows_the_data_unless_it_is_set(images, steps, expected):
    assert planned(images, steps=steps, epochs=3, min_steps=30, batch_size=4).steps == expected


@pytest.mark.parametrize(
    ("own", "caps"),
    [
        ({}, (2400, 600)),
        ({"max_detections": 250}, (2400, 250)),
        ({"max_detections": 200}, (2400, 200)),
        ({"fixed_caps": True}, (400, 200)),
    ],
)
def test_crowded_images_raise_only_the_caps_that_the_user_left(own, caps):
    detection = planned(objects=300, detection=DetectionSettings(**own)).detection
    assert (detection.max_per_class, detection.max_detections) == caps


def test_a_loop_that_catches_failures_does_not_catch_ctrl_c():
    assert not issubclass(Interrupted, Exception)


def finetune_plan(data, **changes):
    config = with_settings(load_config("finetune"), changes)
    return plan(config, Splits(data.examples, [], "all", "none"), data.classes).config


@pytest.mark.parametrize(
    ("degrees", "flip"),
    [
        ([[0], [180]], False),
        ([[90], [270], [45], [135]], False),
        ([[90], [270]], True),
        ([[0, 180], [90]], True),
        ([[0], [0]], True),  # classes that look alike, mirrored or not
        ([[0]], True),
    ],
)
def test_pictures_are_flipped_unless_that_turns_one_class_into_another(degrees, flip):
    assert finetune_plan(arrows(degrees)).augment.flip is flip


def test_a_flip_that_the_user_asks_for_stays():
    assert finetune_plan(arrows([[0], [180]], 30), **{"augment.flip": True}).augment.flip is True


def scenes(height, width, *sides):
    """Ten objects of each side, which are a class each."""
    boxes = np.repeat([[0.0, 0, side, side] for side in sides], 10, axis=0)
    labels, no = np.repeat(np.arange(len(sides)) + 1, 10), np.zeros(len(boxes), bool)
    return [Example("a", np.empty(0), height, width, boxes, labels, no, no)]


@pytest.mark.parametrize(
    ("examples", "window", "size"),
    [
        (scenes(960, 960, 130), 320, None),  # 43 pixels at 320
        (scenes(960, 960, 60), 320, (576, 576)),  # which gives them 36
        (scenes(1920, 1920, 36, 200, 200, 200, 200), 320, (960, 960)),  # and the least class 18
        (scenes(384, 1280, 10), 320, (384, 1280)),  # no more than the images have
        (scenes(2560, 2560, 9), 320, (2560, 2560)),
        (scenes(8000, 8000, 10), 320, (4096, 4096)),
        (scenes(320, 320, 5), 320, None),
        (scenes(1920, 1920, 72, 850), 448, (960, 960)),  # where the large ones have 425 pixels
        (scenes(960, 960, 74, 960), 448, None),  # objects that fill the image
        (scenes(2560, 2560, 10, 1280), 640, (1280, 1280)),  # half of which is the largest window
        (scenes(1920, 1920, 72) * 20 + scenes(1920, 1920, 1920), 320, (960, 960)),  # one outlier
        (
            scenes(1280, 1280, 10) * 20 + scenes(1280, 1280, 10, 900),
            640,
            (896, 896),
        ),  # a rare class
    ],
)
def test_images_suit_their_small_objects_and_windows_their_large_ones(examples, window, size):
    assert choose_image_size(examples)[0] == window
    assert choose_picture_size(examples, (window, window))[0] == size


@pytest.mark.parametrize(
    ("changes", "chosen"),
    [
        ({}, (448, (960, 960), 2)),
        ({"image_size": 320}, (320, (704, 704), 4)),  # where the large objects have 312 pixels
        ({"picture_size": 1280}, (576, 1280, 1)),  # where they have 567
        ({"picture_size": 1280, "accumulate": 2}, (576, 1280, 2)),
    ],
)
def test_the_window_the_image_and_the_batch_follow_each_other(changes, chosen):
    data = types.SimpleNamespace(examples=scenes(1920, 1920, 72, 850), classes=("a", "b"))
    config = finetune_plan(data, **changes, **{"augment.flip": True})
    assert (config.image_size, config.picture_size, config.batch_size) == chosen


@pytest.mark.parametrize(
    ("ridden", "asked", "chosen"), [(0, "auto", True), (1, "auto", False), (0, False, False)]
)
def test_one_class_is_shown_for_each_object_unless_labels_share_boxes(ridden, asked, chosen):
    """One in ten of a rare class counts, however many objects the other has."""
    (example,) = scenes(999, 999, *[20] * 20)
    boxes = example.boxes + 30 * np.arange(200)[:, None] % [900, 990, 900, 990]
    boxes[-1] = boxes[0] + 2 if ridden else boxes[-1]
    example = dataclasses.replace(example, boxes=boxes, labels=np.repeat([1, 2], [190, 10]))
    data = types.SimpleNamespace(examples=[example], classes=("bicycle", "rider"))
    changes = {"detection.one_class_each": asked, "augment.flip": True}
    assert finetune_plan(data, **changes).detection.one_class_each is chosen


def test_a_resumed_run_takes_what_its_plan_chose_and_not_what_was_typed():
    record = describe(plan(finetune(batch_size=2, steps=600), SPLITS, "abc"))
    config = stored_plan(finetune(), record).config
    assert (config.picture_size, config.image_size, config.threshold) == (None, 320, None)
    assert (config.batch_size, config.steps) == ("auto", None)  # so the run is refused


def test_a_larger_input_is_a_difference_and_no_error():
    record = describe(plan(finetune(), Splits(scenes(960, 960, 77), [], "all", "none"), "a"))
    assert stored_plan(finetune(image_size=512), record).config.picture_size == "auto"


def test_the_threshold_lies_between_the_right_and_the_wrong_detections():
    example = scenes(99, 99, 20)[0]
    example = dataclasses.replace(example, boxes=example.boxes + 30 * np.arange(10)[:, None])
    boxes = np.concatenate([example.boxes, example.boxes + 500])
    found = Prediction(boxes, np.ones(20, int), np.repeat([0.305, 0.195], 10), ("a",))
    detector = types.SimpleNamespace(
        classes=("a",),
        blueprint=Blueprint(("a",)),
        stream=lambda examples, threshold: [(one, found) for one in examples],
    )
    assert fit_threshold(detector, [example]) == 0.25


@pytest.fixture
def on_a_gpu(monkeypatch):
    gpu = Budget("a GPU", batch_size=16, epochs=60, images=100_000)
    monkeypatch.setattr("ssd_jax.training.plan.machine_budget", lambda: gpu)


def finetune(**changes):
    return with_settings(load_config("finetune"), {"augment.flip": True, **changes})


@pytest.mark.parametrize(("typed", "batch"), [([], 16), (["--config.batch_size=4"], 4)])
def test_an_accelerator_enlarges_an_automatic_batch_and_never_the_model(on_a_gpu, typed, batch):
    config = plan(_configure(finetune(), typed), SPLITS, "abc").config
    assert config.backbone.func is MobileNetV3
    assert (config.size, config.batch_size) == ((320, 320), batch)


@pytest.mark.parametrize("name", shipped_configs())
def test_the_plan_leaves_no_setting_automatic(name):
    assert "auto" not in json.dumps(
        describe(learned_settings(plan(load_config(name), SPLITS, "abc").config))
    )


def test_a_fork_keeps_the_batch_of_its_run_unless_it_has_its_own(on_a_gpu, monkeypatch):
    record = describe(plan(finetune(), SPLITS, "abc"))
    monkeypatch.undo()
    assert plan(finetune(), SPLITS, "abc", forked=record).config.batch_size == 16
    assert plan(finetune(batch_size=2), SPLITS, "abc", forked=record).config.batch_size == 2


def test_a_fork_plans_for_the_pictures_size_of_its_run():
    splits = Splits(scenes(960, 960, 77) * 100, [], "all", "none")
    assert plan(finetune(), splits, "a").config.picture_size == (448, 448)
    record = describe(plan(finetune(picture_size=None), splits, "a"))
    fork = plan(finetune(), splits, "a", forked=record).config
    assert (fork.picture_size, fork.steps) == (None, 30 * 100 / 4)


@pytest.mark.parametrize(("images", "epochs"), [(400, 30), (3_000, 4), (10_000, 2)])
def test_the_default_length_is_what_the_machine_affords_within_bounds(images, epochs, monkeypatch):
    cpu = Budget("a CPU", batch_size=4, epochs=30, images=12_000)
    monkeypatch.setattr("ssd_jax.training.plan.machine_budget", lambda: cpu)
    assert (
        planned(images, steps=None, epochs="auto", batch_size="auto").steps * 4 == images * epochs
    )


@pytest.mark.parametrize(("side", "share", "start"), [(0.3, 0.6, 0.6), (0.7, 0.0, 1.0)])
def test_mosaics_are_made_only_of_objects_that_fit_them(side, share, start):
    box = side * np.array([[0, 0, EXAMPLE.width, EXAMPLE.height]])
    one = dataclasses.replace(EXAMPLE, boxes=box, labels=np.ones(1, int), crowd=np.zeros(1, bool))
    mosaic = plan(finetune(), Splits([one], [], "", ""), "a").config.mosaic
    assert (mosaic.share, mosaic.start) == (share, start)
