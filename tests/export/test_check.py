"""A wrong export is refused and leaves no file, even if its model detects nothing."""

import dataclasses
import functools

import jax
import numpy as np
import pytest

from ssd_jax import UserError
from ssd_jax.export import check, export, onnx
from ssd_jax.inference.detector import Detector
from tests.export.detectors import blueprint, detector

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def blind():
    """It scores every class of every prior far below the threshold."""
    model = detector()
    weights = jax.device_get(model.weights)
    for name in (name for name in model.network.class_weights if name.endswith(".bias")):
        weights[name] = np.tile(np.float32([15, 0, 0, 0]), 4)
    return Detector(model.blueprint, weights)


def loaded(stage):
    return onnx.load(onnx.serialize(stage, blueprint()))


def test_a_wrong_weight_leaves_the_earlier_file_and_no_other(blind, tmp_path, monkeypatch):
    name, convert = "backbone.convs.3.kernel", onnx.network
    wrong = Detector(blind.blueprint, blind.weights | {name: blind.weights[name][::-1]})
    monkeypatch.setattr(onnx, "network", lambda _: convert(wrong))
    (tmp_path / "old.onnx").write_text("earlier")
    with pytest.raises(UserError, match=r"differs from JAX.* offsets are off"):
        export(blind, tmp_path / "old.onnx", raw=True, overwrite=True)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_the_other_resize_is_noticed(blind, tmp_path, monkeypatch):
    other = onnx.resize(blueprint(antialias=False))
    monkeypatch.setattr(onnx, "resize", lambda _: other)
    with pytest.raises(UserError, match="resized pixels are off"):
        export(blind, tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_other_detection_settings_are_noticed():
    plan = blueprint()
    run = loaded(onnx.detection(plan))
    check.detection(run, plan)
    for change in {"nms_threshold": 0.55}, {"score_threshold": 0.02}, {"across_classes": True}:
        settings = dataclasses.replace(plan.detection, **change)
        with pytest.raises(UserError, match="detections with JAX"):
            check.detection(run, blueprint(detection=settings))


def test_a_model_that_finds_nothing_passes_only_if_the_export_agrees(blind):
    resize = loaded(onnx.resize(blind.blueprint))

    def finding(count):
        found = {"boxes": np.ones((count, 4)), "scores": np.ones(count), "labels": np.ones(count)}
        return lambda image: found

    network = functools.partial(jax.jit(blind.network.apply), blind.weights)
    check.whole(finding(0), resize, network, blind.blueprint)
    with pytest.raises(UserError, match="shares 0 of its 1 detections"):
        check.whole(finding(1), resize, network, blind.blueprint)


def test_weights_that_are_not_finite_are_refused(blind):
    name = "box_heads.0.pointwise.bias"
    broken = Detector(blind.blueprint, blind.weights | {name: blind.weights[name] * np.nan})
    with pytest.raises(UserError, match="offsets are not finite"):
        check.network(lambda pixels: {}, broken)
