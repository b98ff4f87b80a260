"""`builtin:voc`, the detector that the package ships, and training that starts from it."""

import functools
import tarfile
from pathlib import Path

import numpy as np
import pytest

import ssd_jax
from ssd_jax import UserError, models
from ssd_jax.cli.export import Export
from ssd_jax.data import open_dataset
from ssd_jax.data.formats.shapes import shapes_dataset
from ssd_jax.inference.scoring import find_trained_on, predict_and_score
from ssd_jax.pages.explain import choose_method
from ssd_jax.runs.record import read_record
from ssd_jax.runs.trained_on import TrainedOn, read_trained_on
from ssd_jax.training import load_config, pretrained_model, train
from ssd_jax.training.overrides import override
from ssd_jax.training.settings import with_settings

pytestmark = pytest.mark.slow

BUILTIN = "builtin:voc"


def finetune(**changes):
    return with_settings(load_config("finetune"), changes)


def test_its_file_has_at_most_8_mb():
    assert (Path(ssd_jax.__file__).parent / "weights/voc.safetensors").stat().st_size <= 8_000_000


def test_it_knows_which_photographs_of_voc_2012_it_saw_and_finds_the_others_objects(real_data):
    with tarfile.open(real_data / "voc-annotations.tar.xz") as archive:
        trainval = archive.extractfile("VOCdevkit/VOC2007/ImageSets/Main/trainval.txt").read()
    dataset, seen = open_dataset(real_data / "voc100" / "voc"), trainval.decode().split()
    unseen = [one for one in dataset.examples if one.name.removeprefix("2007_") not in seen]
    assert len(unseen) == 36 and read_trained_on(BUILTIN).unseen(dataset.examples) == unseen
    _, scores = predict_and_score(ssd_jax.load(BUILTIN), unseen, dataset.classes)
    assert scores.map_area > 0.53  # Fast YOLO's score on VOC 2007


def test_it_exports_as_a_run_does(tmp_path):
    assert Export(BUILTIN, tmp_path / "model.safetensors").run() == 0
    assert read_trained_on(tmp_path / "model.safetensors").digests == read_trained_on(BUILTIN)[0]


def test_explain_shows_the_losses_that_it_learned_by():
    assert choose_method(BUILTIN).config.box_loss is ssd_jax.giou_loss


@pytest.mark.parametrize("config", [{}, {"config": "finetune"}])
def test_a_fork_of_it_is_told_to_take_init(config, tmp_path):
    with pytest.raises(UserError, match="--init=builtin:voc"):
        ssd_jax.train(shapes_dataset(3, 2), workdir=tmp_path, fork=BUILTIN, **config)


def test_a_phone_photograph_is_one_scene_without_a_warning(caplog):
    assert not len(ssd_jax.load(BUILTIN)(np.zeros((3024, 4032, 3), np.uint8)).scores)
    assert "--scale" not in caplog.text


def test_another_builtin_name_gets_a_message():
    with pytest.raises(UserError, match="builtin:coco must be builtin:voc"):
        ssd_jax.load("builtin:coco")


def test_a_start_from_it_keeps_every_weight_but_those_of_new_classes():
    old = ssd_jax.load(BUILTIN)
    network, weights = pretrained_model(finetune(), ["fish", "dog"])
    for name in network.shapes.keys() - network.class_weights:
        np.testing.assert_array_equal(weights[name], old.weights[name])
    for name in network.class_weights:
        dogs = old.weights[name][..., 1 + old.classes.index("dog")]
        np.testing.assert_array_equal(weights[name][..., 2], dogs)


@pytest.mark.parametrize(
    "changes",
    [
        {"neck.width": 32},
        {"neck": functools.partial(models.FeaturePyramid), "head": models.ConvHead},
        {"head": models.DepthwiseHead},
    ],
)
def test_another_neck_or_head_still_gets_its_backbone(changes):
    old, (_, weights) = ssd_jax.load(BUILTIN), pretrained_model(finetune(**changes), ["dog"])
    for name in (name for name in old.weights if name.startswith("backbone.")):
        np.testing.assert_array_equal(weights[name], old.weights[name])


def test_another_backbone_is_never_left_random():
    with pytest.raises(UserError, match="timm/NAME"):
        pretrained_model(finetune(backbone=models.MobileNetV2), ["dog"])
    assert override(load_config("classic"), {"weights": BUILTIN}).backbone is models.MobileNetV3


def test_weights_for_mobilenetv3_leave_the_backbones_options():
    assert override(finetune(), {"weights": BUILTIN}).backbone.keywords == {"skip_borders": True}


def test_a_run_from_it_needs_no_download_and_inherits_its_training_images(tmp_path, monkeypatch):
    monkeypatch.setattr("ssd_jax.training.start.load_backbone", None)
    data = shapes_dataset(3, 2)
    config = finetune(image_size=64, picture_size=None, steps=1, batch_size=1, threshold=0.5)
    train(config, data, workdir=tmp_path / "run")
    Export(str(tmp_path / "run"), tmp_path / "model.safetensors").run()
    inherited = read_trained_on(BUILTIN).digests
    for run in tmp_path / "run", tmp_path / "model.safetensors":
        assert read_record(run)["config"]["weights"] == BUILTIN
        assert len(read_trained_on(run).digests - inherited) == 3
        assert read_trained_on(run).digests > inherited
    for lost in ".sketches.msgpack", "trained_on.txt":
        (tmp_path / "run" / lost).unlink()
        assert len(find_trained_on(tmp_path / "run", open_dataset(data)).pictures) > len(inherited)


def test_a_run_is_refused_if_it_has_seen_all_the_held_out_images(tmp_path, monkeypatch):
    data = open_dataset(shapes_dataset(3, 2))
    seen = TrainedOn().plus(data.examples)
    monkeypatch.setattr("ssd_jax.training.workdir.find_trained_on", lambda *_: seen)
    with pytest.raises(UserError, match=r"trained on all the images.*weights=timm/"):
        train(finetune(image_size=64, picture_size=None, steps=1), data, workdir=tmp_path)
