"""The speed benchmark's two sides do the same work on its inputs."""

import functools

import jax
import numpy as np
import pytest

import ssd_jax
from benchmarks.speed import ours
from benchmarks.speed.cases import background_shift
from benchmarks.speed.inputs import count_candidates, make_outputs
from benchmarks.speed.pictures import write_photos
from benchmarks.speed.timing import Meeting
from ssd_jax.training import load_config
from tests.parity.conftest import has_one_matching

pytestmark = pytest.mark.slow

peer = pytest.importorskip("benchmarks.speed.peer", reason="needs PyTorch: install ssd-jax[parity]")
peer_loss = pytest.importorskip("benchmarks.speed.peer_finetune_loss", reason="needs timm")
peer_model = pytest.importorskip("benchmarks.speed.peer_finetune_model", reason="needs timm")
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


def test_finetunes_loss_and_gradients_agree(photos):
    config, torch = load_config("finetune"), peer.torch
    outputs = make_outputs(photos[-3:], 3, spec=config.priors)
    outputs.labels[0] = 0  # an image without objects
    outputs.boxes[2, 1] = outputs.boxes[2, 0]  # an object that loses every claim
    image_loss = functools.partial(
        ssd_jax.multibox_loss,
        priors=ssd_jax.make_priors(config.priors),
        levels=ssd_jax.prior_levels(config.priors),
        matcher=config.matcher,
        box_loss=config.box_loss,
        class_loss=config.class_loss.loss,
        variances=config.variances,
    )

    def mean_loss(both):
        objects = ssd_jax.Objects(outputs.boxes, outputs.labels, outputs.labels > 0)
        return ssd_jax.mean_loss(jax.vmap(image_loss)(*both, objects), box_weight=config.box_weight)

    loss, gradients = jax.jit(jax.value_and_grad(mean_loss))((outputs.offsets, outputs.logits))

    boxes, labels, *leaves = map(torch.tensor, outputs)
    targets = [
        {"boxes": peer_model.SIDE * own[names > 0], "labels": names[names > 0]}
        for own, names in zip(boxes, labels, strict=True)
    ]
    priors, leaves = peer_model.make_priors(CPU), [leaf.requires_grad_() for leaf in leaves]
    expected_loss = peer_loss.mean_loss(*leaves, priors, *peer_loss.match(targets, priors))
    np.testing.assert_allclose(loss, expected_loss.detach(), rtol=1e-4)
    for gradient, expected in zip(
        gradients, torch.autograd.grad(expected_loss, leaves), strict=True
    ):
        np.testing.assert_allclose(gradient, expected, atol=1e-4 * float(expected.abs().max()))


@pytest.mark.parametrize("other", ["arrives", "fails"])
def test_a_process_works_on_until_the_other_arrives_or_fails(tmp_path, other):
    meeting, turns = Meeting(tmp_path, processes=2), []

    def work():
        turns.append(None)
        if len(turns) == 3:
            (tmp_path / "compiled-other").touch() if other == "arrives" else meeting.end()
        assert len(turns) <= 3

    meeting.reach("compiled", work)
    assert len(turns) == 3


def test_the_background_shift_leaves_as_many_sigmoid_scores(photos):
    logits = make_outputs(photos, 1).logits[0]
    logits[:, 0] += background_shift(logits, candidates=1000, sigmoid=True)
    assert int((ssd_jax.sigmoid_scores(logits) > 0.01).sum()) == pytest.approx(1000, abs=2)


def test_the_background_shift_leaves_the_candidates_asked_for(photos):
    outputs = make_outputs(photos, 1)
    outputs.logits[..., 0] += background_shift(outputs.logits[0], candidates=1000)
    assert count_candidates(outputs) == pytest.approx(1000, abs=2)
