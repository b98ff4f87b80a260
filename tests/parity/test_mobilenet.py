"""MobileNetV2's maps against timm's, on a photograph."""

import dataclasses

import pytest

from ssd_jax.data import load_pixels
from ssd_jax.models import MobileNetV2
from ssd_jax.models.preprocess import resize
from ssd_jax.training import load_config
from tests.parity.peers import timm, torch
from tests.parity.test_backbones import our_maps, their_input

pytestmark = pytest.mark.slow


@torch.no_grad()
def test_maps(photographs, agree):
    pixels, name = resize(load_pixels(photographs[0]), (300, 300)), "timm/mobilenetv2_100.ra_in1k"
    config = dataclasses.replace(load_config("mobile"), backbone=MobileNetV2, weights=name)
    model = timm.create_model(config.weights.removeprefix("timm/"), pretrained=True).eval()
    expected = []
    for layer in model.blocks[3][0].bn1, model.blocks[5][0].bn1, model.bn2:  # each with its ReLU6
        layer.register_forward_hook(lambda _, __, output: expected.append(output))
    model(their_input(model, pixels))
    for ours, theirs in zip(our_maps(config, pixels), expected, strict=True):
        agree("maps", ours, theirs, 1e-4)
