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
from ssd_jax.training.scale import choose_picture_size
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
    ("examples", "size"),
    [
        (scenes(960, 960, 130), None),  # 43 pixels at 320
        (scenes(960, 960, 100), (448, 448)),  # 33 pixels, and the least enlargement
        (scenes(960, 960, 60), (512, 512)),  # 20 pixels, which become 32
        (scenes(1920, 1920, 64), (960, 960)),  # which gives them 32
        (scenes(1920, 1920, 32, 200, 200, 200, 200), (960, 960)),  # and the smallest class 16
        (scenes(384, 1280, 10), (384, 1280)),  # no more than the pictures have
        (scenes(8000, 8000, 10), (1280, 1280)),
        (scenes(1920, 1920, 64, 1000), (576, 576)),  # the large ones fit a window at the start
        (scenes(320, 320, 5), None),
        (scenes(1920, 1920, *[32] * 59, 1500), None),  # but not at one where the small ones show
        (scenes(1920, 1920, 100, 1920), (512, 512)),  # 0.6 of which is a window
        (
            [dataclasses.replace(scenes(999, 4000, 1)[0], boxes=np.tile([0, 0, 3200, 2], (10, 1)))],
            None,
        ),
    ],
)
def test_the_scale_follows_the_objects(examples, size):
    assert choose_picture_size(examples, "a" * 60, (320, 320))[0] == size


@pytest.mark.parametrize(
    ("side", "changes", "start"),
    [
        (40, {}, 0.6),
        (15, {}, 0.8),  # where they have 12 pixels
        (8, {}, 1),
        (8, {"mosaic.start": 0.5}, 0.5),
        (300, {}, 1),  # whole pictures, which have nothing more to show
    ],
)
def test_training_starts_at_a_lower_scale_if_every_class_still_shows(side, changes, start):
    data = types.SimpleNamespace(examples=scenes(1280, 1280, side), classes=("a",))
    assert finetune_plan(data, **changes, **{"augment.flip": True}).mosaic.scale_at(0) == start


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
    assert (config.picture_size, config.mosaic.share, config.threshold) == (None, 0.6, None)
    assert (config.batch_size, config.steps) == ("auto", None)  # so the run is refused


def test_a_larger_input_is_a_difference_and_no_error():
    record = describe(plan(finetune(), Splits(scenes(960, 960, 100), [], "all", "none"), "a"))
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
    assert (config.backbone, config.size, config.batch_size) == (MobileNetV3, (320, 320), batch)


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
    splits = Splits(scenes(960, 960, 100) * 100, [], "all", "none")
    assert plan(finetune(), splits, "a").config.picture_size == (448, 448)
    record = describe(plan(finetune(picture_size=None), splits, "a"))
    fork = plan(finetune(), splits, "a", forked=record).config
    assert (fork.picture_size, fork.mosaic.start, fork.steps) == (None, 1, 30 * 100 / 4)


@pytest.mark.parametrize(("images", "epochs"), [(400, 30), (3_000, 4), (10_000, 2)])
def test_the_default_length_is_what_the_machine_affords_within_bounds(images, epochs, monkeypatch):
    cpu = Budget("a CPU", batch_size=4, epochs=30, images=12_000)
    monkeypatch.setattr("ssd_jax.training.plan.machine_budget", lambda: cpu)
    assert (
        planned(images, steps=None, epochs="auto", batch_size="auto").steps * 4 == images * epochs
    )


@pytest.mark.parametrize(("side", "share"), [(0.3, 0.6), (0.7, 0.0)])
def test_mosaics_are_made_only_of_objects_that_fit_them(side, share):
    box = side * np.array([[0, 0, EXAMPLE.width, EXAMPLE.height]])
    one = dataclasses.replace(EXAMPLE, boxes=box, labels=np.ones(1, int), crowd=np.zeros(1, bool))
    assert plan(finetune(), Splits([one], [], "", ""), "a").config.mosaic.share == share
