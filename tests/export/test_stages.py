"""Each format's resizing and detection, against Pillow and `ssd_jax.detect`."""

import jax
import numpy as np
import pytest

from ssd_jax.export import onnx, stablehlo
from ssd_jax.models import DetectionSettings
from ssd_jax.models.preprocess import resize
from tests.export.detectors import blueprint, noise
from tests.strategies import most_overlap

pytestmark = pytest.mark.slow

FORMATS = pytest.mark.parametrize("form", [onnx, stablehlo], ids=["onnx", "stablehlo"])
SIZES = [(1, 1), (1, 700), (32, 48), (33, 47), (200, 20), (20, 200), (3000, 4000)]


def sigmoid_scores(logits):
    return jax.nn.sigmoid(logits[:, 1:])


@FORMATS
@pytest.mark.parametrize("antialias", [True, False])
def test_any_size_is_resized_as_the_run_does(form, antialias):
    plan = blueprint(antialias=antialias)
    run = form.load(form.serialize(form.resize(plan), plan))
    for height, width in SIZES if form is onnx else SIZES[::2]:  # XLA compiles for each size
        image = noise(height, width)
        found = run(image)
        pixels = found["pixels"][0]
        assert np.abs(pixels - resize(image, (32, 48), antialias=antialias)).max() <= 1
        # Pillow rounds after each axis, and its release decides which comes first.
        narrow = resize(image, (height, 48), antialias=antialias)
        assert np.abs(pixels - resize(narrow, (32, 48), antialias=antialias)).mean() < 0.03
        assert found["size"].tolist() == [width, height, width, height]


@pytest.mark.parametrize(
    ("settings", "changes"),
    [
        ({"max_per_class": 7}, {}),
        ({"max_detections": 5}, {"variances": (0.3, 0.1)}),
        ({"score_threshold": 0.6, "nms_threshold": 0.1}, {"scores": sigmoid_scores}),
        ({"across_classes": True, "max_per_class": 30}, {}),
        ({"clip_first": True, "max_log_scale": 0.3}, {}),
        ({"vote": True, "score_threshold": 0.2, "nms_threshold": 0.3}, {}),
        ({"vote": True, "across_classes": True, "clip_first": True, "max_per_class": 30}, {}),
    ],
)
def test_onnx_suppression_follows_the_settings(settings, changes):
    plan = blueprint(detection=DetectionSettings(**settings), **changes)
    run = onnx.load(onnx.serialize(onnx.detection(plan), plan))
    detect, size = jax.jit(plan.detect), np.array([30, 20, 30, 20], np.float32)
    counts = []
    for seed, shift in enumerate([0, 0, 2, 4, 6, 40]):
        rng = np.random.default_rng(seed)
        offsets, logits = 2 * rng.standard_normal((2, 1, 120, 4), np.float32)
        logits[..., 1:] -= shift
        found = run(offsets, logits, size)
        expected = jax.device_get(detect({"offsets": offsets[0], "logits": logits[0]}))
        assert found["labels"].tolist() == expected.labels[expected.valid].tolist()
        np.testing.assert_allclose(found["scores"], expected.scores[expected.valid], atol=1e-5)
        np.testing.assert_allclose(found["boxes"], expected.boxes[expected.valid] * size, atol=1e-3)
        counts.append(len(found["boxes"]))
    assert counts[0] >= 5 and counts[-1] == 0


@FORMATS
def test_no_two_boxes_of_a_class_overlap(form):
    plan = blueprint(detection=DetectionSettings(vote=True))
    run = form.load(form.serialize(form.detection(plan), plan))
    for seed in range(10):
        offsets, logits = np.random.default_rng(seed).standard_normal((2, 1, 120, 4), np.float32)
        found = run(2 * offsets, logits, np.array([30, 20, 30, 20], np.float32))
        assert np.count_nonzero(found["scores"]) > 20
        assert most_overlap(found["boxes"], found["labels"]) <= 0.45 + 1e-6
