"""The parts of `finetune` that torchvision has too."""

import functools

import jax
import numpy as np
import pytest
from flax import nnx
from hypothesis import given

from ssd_jax import giou_loss, models, quality_focal_loss
from tests.strategies import random_boxes, rngs

pytestmark = pytest.mark.slow

torch = pytest.importorskip("torch")
ops = pytest.importorskip("torchvision.ops")

giou_and_gradient = jax.jit(jax.value_and_grad(giou_loss, argnums=3))


@given(rngs)
def test_giou_loss_and_its_gradient(rng):
    boxes, truths = (np.float32(random_boxes(rng, 30, 0.05, 0.6)) for _ in range(2))
    positive, theirs = rng.random(30) < 0.7, torch.tensor(boxes, requires_grad=True)
    expected = ops.generalized_box_iou_loss(theirs, torch.tensor(truths), eps=0)[positive].sum()
    expected.backward()
    loss, gradient = giou_and_gradient(None, None, positive, boxes, truths)
    np.testing.assert_allclose(loss, expected.item(), rtol=1e-5)
    np.testing.assert_allclose(gradient, theirs.grad, rtol=1e-3, atol=1e-4)


def test_on_background_the_quality_focal_loss_is_the_focal_loss():
    logits, boxes = np.random.default_rng(0).standard_normal((2, 50, 4), np.float32) * 3
    odds = torch.tensor(logits[:, 1:] - logits[:, :1])
    expected = ops.sigmoid_focal_loss(odds, 0 * odds, alpha=-1, reduction="sum")
    loss = quality_focal_loss(logits, np.zeros(50, int), boxes, boxes)
    np.testing.assert_allclose(loss, expected.item(), rtol=1e-5)


def test_the_pyramid(agree):
    channels, rng = [8, 12, 20], np.random.default_rng(0)
    ours = models.FeaturePyramid(channels, width=16, extras=0, rngs=nnx.Rngs(0))
    norm = functools.partial(torch.nn.GroupNorm, 8)
    theirs = ops.FeaturePyramidNetwork(channels, 16, norm_layer=norm)
    layers = zip(
        [*ours.laterals, *ours.blends], [*theirs.inner_blocks, *theirs.layer_blocks], strict=True
    )
    for layer, block in layers:
        block[0].weight.data = torch.tensor(np.array(layer.conv.kernel[...]).transpose(3, 2, 0, 1))
    shapes = [(2, 19, 12, 8), (2, 10, 6, 12), (2, 5, 3, 20)]
    maps = [rng.standard_normal(shape, np.float32) for shape in shapes]
    expected = theirs({str(i): torch.tensor(x).permute(0, 3, 1, 2) for i, x in enumerate(maps)})
    for found, wanted in zip(
        nnx.jit(lambda neck: neck(maps))(ours), expected.values(), strict=True
    ):
        agree("level", found, wanted.relu().permute(0, 2, 3, 1).detach(), 1e-5)
