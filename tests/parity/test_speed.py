"""The speed benchmark's two sides do the same work on its inputs."""

import numpy as np
import pytest

import ssd_jax
from benchmarks.speed import ours
from benchmarks.speed.cases import background_shift
from benchmarks.speed.inputs import count_candidates, make_outputs
from benchmarks.speed.pictures import write_photos
from tests.parity.conftest import has_one_matching

peer = pytest.importorskip("benchmarks.speed.peer", reason="needs PyTorch: install ssd-jax[parity]")
CPU = peer.torch.device("cpu")


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return write_photos(tmp_path_factory.mktemp("photos"), count=24)


def test_loss_and_gradients_agree(photos):
    """Only where the matching is beyond doubt: torchvision breaks ties in its own way."""
    priors = np.asarray(ssd_jax.to_corners(ssd_jax.make_priors()), float)
    plain = [photo for photo in photos if has_one_matching(photo, priors)]
    assert len(plain) >= 4 and any(len(photo.labels) > 1 for photo in plain)
    outputs = make_outputs(plain, len(plain))

    loss, gradients = ours.loss_call(outputs)()
    expected_loss, expected_gradients = peer.loss_call(outputs, CPU)()

    np.testing.assert_allclose(loss, expected_loss, rtol=1e-4)
    for gradient, expected in zip(gradients, expected_gradients, strict=True):
        np.testing.assert_allclose(gradient, expected, atol=1e-4 * float(expected.abs().max()))


@pytest.mark.parametrize("classes", [20, 80])
def test_detections_agree(photos, classes):
    outputs = make_outputs(photos[-3:], 3, classes=classes)  # the last has 56 objects
    assert 200 < count_candidates(outputs) < 5000

    found = ours.detection_call(outputs)()

    for index, expected in enumerate(peer.detection_call(outputs, CPU)()):
        boxes, labels, scores, valid = (np.asarray(part[index]) for part in found)
        assert labels[valid].tolist() == expected["labels"].tolist()
        np.testing.assert_allclose(scores[valid], expected["scores"], rtol=1e-4)
        np.testing.assert_allclose(peer.SIDE * boxes[valid], expected["boxes"], atol=1e-2)


def test_the_background_shift_leaves_the_candidates_asked_for(photos):
    outputs = make_outputs(photos, 1)
    outputs.logits[..., 0] += background_shift(outputs.logits[0], candidates=1000)
    assert count_candidates(outputs) == pytest.approx(1000, abs=2)
