import dataclasses
import functools
import json
import shutil

import jax
import numpy as np
import pytest
from PIL import Image

import ssd_jax
from ssd_jax import UserError
from ssd_jax.data.formats.shapes import shapes_dataset
from ssd_jax.inference.detector import Detector
from ssd_jax.inference.programs import program_file
from ssd_jax.inference.scoring import predict_and_score
from tests import tiny

EXAMPLE = shapes_dataset(1, 0).examples[0]


@pytest.fixture(scope="module")
def detector(tiny_run):
    return ssd_jax.load(tiny_run)


def edited(run, copy, edit):
    shutil.copytree(run, copy)
    record = json.loads((copy / "run.json").read_text())
    edit(record)
    (copy / "run.json").write_text(json.dumps(record))
    return copy


def test_every_kind_of_image_gives_the_same_boxes_as_evaluation(detector, tmp_path):
    pixels = EXAMPLE.image()
    Image.fromarray(pixels).save(tmp_path / "a.png")
    (expected,), _ = predict_and_score(detector, [EXAMPLE], detector.classes)
    assert len(expected.boxes)
    kinds = [pixels, Image.fromarray(pixels), tmp_path / "a.png", str(tmp_path / "a.png")]
    for found in [detector(kinds[0], threshold=0), *detector(kinds, threshold=0)]:
        np.testing.assert_allclose(found.boxes, expected.boxes, atol=1e-3)
        assert found.names == expected.names


def test_boxes_are_in_each_images_own_pixels(detector):
    square, wide = (
        detector(np.full((*s, 3), 90, np.uint8), threshold=0) for s in ((50, 50), (100, 400))
    )
    np.testing.assert_allclose(wide.boxes, square.boxes * (8, 2, 8, 2), rtol=1e-5)


@pytest.mark.slow
def test_images_of_mixed_sizes_compile_once(detector, monkeypatch):
    monkeypatch.setattr("ssd_jax.inference.detector.program_file", lambda *_: None)
    fresh = Detector(detector.blueprint, detector.weights)
    assert len(fresh([np.zeros((20 + n, 90 - n, 3), np.uint8) for n in range(11)])) == 11
    assert fresh._detect._cache_size() == 1


@pytest.mark.slow
@pytest.mark.skipif(jax.default_backend() != "cpu", reason="programs are kept for a CPU alone")
def test_a_kept_program_needs_no_network_and_serves_only_its_own_model(detector):
    pixels, weights = EXAMPLE.image(), detector.weights
    expected = detector(pixels, threshold=0)
    again = Detector(detector.blueprint, weights)
    np.testing.assert_array_equal(again(pixels, threshold=0).scores, expected.scores)
    assert "network" not in vars(again)
    fewer = Detector(detector.blueprint.with_detection(max_detections=3), weights)
    np.testing.assert_allclose(fewer(pixels, threshold=0).scores, expected.scores[:3], rtol=1e-5)

    file = program_file(detector.blueprint, weights, "float32")
    floats = dataclasses.replace(detector.blueprint.preprocess, antialias=False)
    plain = dataclasses.replace(detector.blueprint, preprocess=floats)
    assert program_file(plain, weights, "float32") != file
    file.write_bytes(file.read_bytes()[:-50])
    mended = Detector(detector.blueprint, weights)(pixels, threshold=0)
    np.testing.assert_array_equal(mended.scores, expected.scores)
    edited = dataclasses.replace(detector.blueprint, scores=lambda logits: logits[:, 1:])
    assert program_file(edited, weights, "float32") is None


def test_weights_that_are_assigned_later_are_used(detector):
    other, pixels = Detector(detector.blueprint, detector.weights), EXAMPLE.image()
    before = other(pixels, threshold=0).scores
    other.weights = {name: 0.5 * value for name, value in other.weights.items()}
    assert other(pixels, threshold=0).scores[0] != before[0]


def test_a_part_of_the_users_own_needs_the_config(tiny_run, tmp_path):
    run = edited(
        tiny_run, tmp_path / "run", lambda r: r["model"]["backbone"].update(call="os.system")
    )
    with pytest.raises(UserError, match=r"os\.system.*--config"):
        ssd_jax.load(run)
    assert ssd_jax.load(run, config=tiny.__file__).classes == ("circle", "square", "triangle")
    wider = tiny.get_config(backbone=functools.partial(ssd_jax.models.TinyNet, width=3))
    with pytest.raises(UserError, match=r"backbone\.convs\.0\.kernel is \(3, 3, 3, 2\)"):
        ssd_jax.load(run, config=wider)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda r: r.update(format=99), "newer ssd-jax"),
        (lambda r: r["model"].pop("priors"), "damaged"),
    ],
)
def test_a_record_that_cannot_be_read_says_why(edit, message, tiny_run, tmp_path):
    with pytest.raises(UserError, match=message):
        ssd_jax.load(edited(tiny_run, tmp_path / "run", edit))


@pytest.mark.parametrize(("fixed_caps", "cap"), [(False, 600), (True, 100)])
def test_cocos_cap_rises_for_crowded_images_outside_published_recipes(fixed_caps, cap, detector):
    detector = Detector(detector.blueprint.with_detection(fixed_caps=fixed_caps), detector.weights)
    no = np.zeros(300, bool)
    boxes, labels = np.repeat(EXAMPLE.boxes[:1], 300, axis=0), np.ones(300, np.int32)
    crowded = dataclasses.replace(EXAMPLE, boxes=boxes, labels=labels, difficult=no, crowd=no)
    _, scores = predict_and_score(detector, [crowded], detector.classes)
    assert f"up to {cap} detections" in scores.table()
