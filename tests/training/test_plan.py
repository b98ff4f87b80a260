import dataclasses
import json
import types

import numpy as np
import pytest

from ssd_jax import Prediction
from ssd_jax.cli.sweep import _configure
from ssd_jax.data import Example, Splits
from ssd_jax.data.formats.shapes import shapes_dataset
from ssd_jax.models import Blueprint, DetectionSettings
from ssd_jax.runs.parts import describe
from ssd_jax.training import Config, Interrupted, load_config
from ssd_jax.training.machine import Machine, command_config
from ssd_jax.training.plan import Choice, _length, _mosaic, follow, plan, settled, stored_plan
from ssd_jax.training.scale import choose_scale
from ssd_jax.training.settings import with_settings
from ssd_jax.training.threshold import fit_threshold
from tests.training.arrows import arrows

EXAMPLE = shapes_dataset(1, 0).examples[0]
SPLITS = Splits([EXAMPLE], [], "all", "none")


def planned(images=10, objects=1, **settings):
    crowded = dataclasses.replace(EXAMPLE, labels=np.ones(objects, np.int32))
    config = Config(**settings)
    return follow(
        config, plan(config, Splits([EXAMPLE] * images, [crowded], "train", "test"), "abc")
    )


@pytest.mark.parametrize(
    ("images", "steps", "expected"), [(9, None, 30), (101, None, 76), (101, 7, 7)]
)
def test_the_length_follows_the_data_unless_it_is_set(images, steps, expected):
    assert planned(images, steps=steps, epochs=3, min_steps=30, batch_size=4).steps == expected


@pytest.mark.parametrize(
    ("own", "caps"),
    [({}, (2400, 600)), ({"max_detections": 250}, (2400, 250)), ({"fixed_caps": True}, (400, 200))],
)
def test_crowded_images_raise_only_the_caps_that_the_user_left(own, caps):
    detection = planned(objects=300, detection=DetectionSettings(**own)).detection
    assert (detection.max_per_class, detection.max_detections) == caps


def test_a_loop_that_catches_failures_does_not_catch_ctrl_c():
    assert not issubclass(Interrupted, Exception)


def finetune_plan(data, **changes):
    config = with_settings(load_config("finetune"), changes)
    return follow(config, plan(config, Splits(data.examples, [], "all", "none"), data.classes))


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
    assert choose_scale(examples, "a" * 60, (320, 320)).size == size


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


def test_stored_settings_settle_what_a_later_config_leaves_open():
    stored = {"picture_size": None, "threshold": 0.5, "augment": {"keywords": {"flip": True}}}
    mosaic = {"share": 0.0, "start": 1.0}
    config = settled(load_config("finetune"), stored | {"detection": {}, "mosaic": mosaic})
    assert config.detection.one_class_each is False
    assert (config.mosaic.share, config.mosaic.start) == (0, 1)
    assert (config.picture_size, config.threshold, config.augment.flip) == (None, 0.5, True)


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
    gpu = Machine("a GPU", ("model", "batch"), epochs=60, images=100_000)
    monkeypatch.setattr("ssd_jax.training.plan.this_machine", lambda: gpu)


def typed_plan(*arguments):
    config = _configure(command_config("finetune"), ["--config.augment.flip=True", *arguments])
    return config, plan(config, SPLITS, "abc")


@pytest.mark.parametrize(
    ("typed", "backbone", "batch"),
    [
        ([], "ConvNeXt", 16),
        (["--config.batch_size=4"], "ConvNeXt", 4),  # as shipped, but typed
        (["--config.neck.width=64"], "MobileNet", 16),
        (["--config.weights=mine.safetensors", "--config.batch_size=8"], "MobileNet", 8),
        (["--config.grow=()"], "MobileNet", 4),
    ],
)
def test_an_accelerator_enlarges_only_what_the_user_left_alone(on_a_gpu, typed, backbone, batch):
    config = follow(*typed_plan(*typed))
    assert describe(config.backbone)["call"].startswith(f"ssd_jax.models.{backbone}")
    assert config.batch_size == batch


def test_a_config_that_is_built_on_finetune_keeps_its_values_on_an_accelerator(on_a_gpu):
    config = with_settings(load_config("finetune"), {"batch_size": 4, "augment.flip": True})
    assert plan(config, SPLITS, "abc").keys().isdisjoint({"batch_size", "backbone"})


def test_a_stored_plan_gives_the_same_model_and_a_fork_the_same_batch(on_a_gpu, monkeypatch):
    config, choices = typed_plan()
    stored = stored_plan(json.loads(json.dumps(describe({"plan": choices}))))
    assert describe(follow(config, stored)) == describe(follow(config, choices))
    monkeypatch.undo()
    fork = follow(config, plan(config, SPLITS, "abc", stored))
    assert (fork.batch_size, fork.frozen_stages) == (16, choices["frozen_stages"].value)
    typed, _ = typed_plan("--config.batch_size=4")
    assert follow(typed, plan(typed, SPLITS, "abc", stored)).batch_size == 4


def test_a_fork_plans_for_the_pictures_size_of_its_run():
    config = with_settings(load_config("finetune"), {"augment.flip": True})
    splits = Splits(scenes(960, 960, 100) * 100, [], "all", "none")
    assert plan(config, splits, "a")["picture_size"].value == (448, 448)
    fork = follow(config, plan(config, splits, "a", {"picture_size": Choice(None, "")}))
    assert (fork.picture_size, fork.mosaic.scale_at(0), fork.steps) == (None, 1, 30 * 100 / 4)


@pytest.mark.parametrize(("images", "epochs"), [(400, 30), (3_000, 4), (100_000, 2)])
def test_the_default_length_is_what_the_machine_affords_within_bounds(images, epochs):
    splits = types.SimpleNamespace(train=range(images))
    steps = _length(load_config("finetune"), splits, Machine("a CPU", (), 30, 12_000))["steps"]
    assert steps.value * 4 == images * epochs


@pytest.mark.parametrize(("side", "share"), [(0.3, 0.6), (0.7, 0.0)])
def test_mosaics_are_made_only_of_objects_that_fit_them(side, share):
    box = side * np.array([[0, 0, EXAMPLE.width, EXAMPLE.height]])
    one = dataclasses.replace(EXAMPLE, boxes=box, labels=np.ones(1, int), crowd=np.zeros(1, bool))
    assert (
        _mosaic(load_config("finetune"), Splits([one], [], "", ""))["mosaic.share"].value == share
    )
