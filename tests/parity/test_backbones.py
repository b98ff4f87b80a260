"""Pretrained backbones against timm's, on a photograph."""

import dataclasses
import functools

import jax
import numpy as np
import pytest
from flax import nnx

from ssd_jax.data import load_pixels
from ssd_jax.models import RESNET_EXTRAS, VGG16, ConvNeXt, ExtraLayers, MobileNetV3, Network, ResNet
from ssd_jax.models.preprocess import resize
from ssd_jax.training import Config, load_config
from ssd_jax.weights.pretrained import load_backbone
from tests.parity.peers import timm, torch

pytestmark = pytest.mark.slow

functional = torch.nn.functional


def our_maps(config, pixels):
    network = Network(config.blueprint(("thing",)))
    weights, (mean, std), _ = load_backbone(network, config.weights)
    graph, state = nnx.split(nnx.eval_shape(lambda: config.backbone(rngs=nnx.Rngs(0))))
    state = nnx.map_state(
        lambda path, old: old.replace(weights[".".join(map(str, ("backbone", *path)))]), state
    )
    backbone = nnx.merge(graph, state)
    backbone.eval()
    maps = jax.jit(lambda model, x: model(x))(backbone, (pixels[None] - mean) / np.array(std))
    return [x.transpose(0, 3, 1, 2) for x in maps]


def their_input(model, pixels):
    mean, std = (torch.tensor(model.pretrained_cfg[key]) for key in ("mean", "std"))
    return ((torch.tensor(pixels) / 255 - mean) / std).permute(2, 0, 1)[None]


@pytest.mark.parametrize("depth", [18, 34, 50])
@torch.no_grad()
def test_resnet(depth, photographs, agree):
    pixels = resize(load_pixels(photographs[0]), (300, 300))
    name = f"resnet{depth}.a1_in1k"
    model = timm.create_model(name, pretrained=True, features_only=True).eval()
    config = Config(
        backbone=functools.partial(ResNet, depth=depth),
        neck=functools.partial(ExtraLayers, extras=RESNET_EXTRAS),
        weights=f"timm/{name}",
    )
    expected = model(their_input(model, pixels))[2:]
    for ours, theirs in zip(our_maps(config, pixels), expected, strict=True):
        agree("maps", ours, theirs, 1e-4)


@torch.no_grad()
def test_convnext(photographs, agree):
    pixels, name = resize(load_pixels(photographs[0]), (96, 128)), "convnext_tiny.fb_in22k_ft_in1k"
    model = timm.create_model(name, pretrained=True, features_only=True).eval()
    config = dataclasses.replace(load_config("finetune"), backbone=ConvNeXt, weights=f"timm/{name}")
    expected = model(their_input(model, pixels))[1:]
    for ours, theirs in zip(our_maps(config, pixels), expected, strict=True):
        scale = theirs.abs().max().item()  # its maps are not normalised, and reach thousands
        agree("maps", ours / scale, theirs / scale, 1e-5)


@torch.no_grad()
def test_mobilenet_v3(photographs, agree):
    pixels = resize(load_pixels(photographs[0]), (100, 128))
    name = "mobilenetv3_large_100.ra_in1k"
    model, expected = timm.create_model(name, pretrained=True).eval(), []
    for layer in (model.blocks[3][0].bn1, model.blocks[5][0].bn1, model.blocks[6]):
        layer.register_forward_hook(lambda _, __, output: expected.append(output))
    model(their_input(model, pixels))
    config = dataclasses.replace(
        load_config("finetune"), backbone=MobileNetV3, weights=f"timm/{name}"
    )
    for ours, theirs in zip(our_maps(config, pixels), expected, strict=True):
        agree("maps", ours, theirs, 1e-4)


@torch.no_grad()
def test_vgg(photographs, agree):
    """At 304 pixels `pool3` has nothing to round, so timm's own layers apply up to `conv5_3`."""
    pixels = resize(load_pixels(photographs[0]), (304, 304))
    model = timm.create_model("vgg16.tv_in1k", pretrained=True).eval()
    conv4_3 = model.features[:23](their_input(model, pixels))
    pool5 = functional.max_pool2d(model.features[23:30](conv4_3), 3, stride=1, padding=1)
    fc1, fc2 = model.pre_logits.fc1, model.pre_logits.fc2
    taps = [0, 3, 6]
    kernel = fc1.weight[::4][:, :, taps][:, :, :, taps]
    fc6 = functional.conv2d(pool5, kernel, fc1.bias[::4], padding=6, dilation=6).relu()
    fc7 = functional.conv2d(fc6, fc2.weight[::4, ::4], fc2.bias[::4]).relu()

    maps = our_maps(Config(backbone=VGG16, weights="timm/vgg16.tv_in1k"), pixels)

    agree("conv4_3", maps[0], conv4_3, 1e-4)
    agree("fc7", maps[1], fc7, 1e-4)
