"""MobileNetV3's `skip_borders`, with the trained weights of `builtin:voc`."""

import dataclasses
import functools

import jax
import numpy as np
import pytest

import ssd_jax
from ssd_jax.devices import compiler_options
from ssd_jax.inference.tiles import resized
from ssd_jax.models import MobileNetV3, Network

pytestmark = pytest.mark.slow


def feature_maps(images, skip_borders):
    trained = ssd_jax.load("builtin:voc")
    backbone = functools.partial(MobileNetV3, skip_borders=skip_borders)
    blueprint = resized(trained.blueprint, images.shape[1:3])
    network = Network(dataclasses.replace(blueprint, backbone=backbone), frozen_batch_norm=True)

    def call(weights, images):
        return network.training_model(weights, jax.random.key(0)).features(images)

    return jax.jit(call, compiler_options=compiler_options())(trained.weights, images)


@pytest.fixture(scope="module")
def both_forms():
    """The maps with and without `skip_borders`, of images whose sides no stride divides."""
    rng = np.random.default_rng(0)
    blocks = rng.integers(40, 216, (24, 24, 3)).repeat(8, axis=0).repeat(8, axis=1)
    picture = blocks + rng.integers(-20, 20, blocks.shape)
    margins = (96, 107), (96, 115), (0, 0)
    black, white = (np.pad(picture, margins, constant_values=value) for value in (0, 255))
    white -= (white == 255) * rng.integers(0, 2, white.shape)  # as compression leaves it
    detailed, flat = np.pad(picture, margins, mode="reflect"), np.full_like(black, 90)
    detailed[:100, :200] = 255  # a sky is no border
    images = np.stack([black, white, detailed, flat]).astype(np.uint8)
    return feature_maps(images, skip_borders=True), feature_maps(images, skip_borders=False)


def test_the_colour_of_a_border_changes_the_features_inside_it_less(both_forms):
    middle = slice(21, 27)  # of the cells at stride 8, out of reach of the border
    skipping, usual = (
        np.abs(fine[0, middle, middle] - fine[1, middle, middle]).mean() for fine, *_ in both_forms
    )
    assert skipping < usual / 2  # some is left, since cells at the picture's rim see the border


def test_an_image_without_a_border_or_all_plain_has_the_usual_features(both_forms):
    for skipping, usual in zip(*both_forms, strict=True):
        np.testing.assert_allclose(skipping[2:], usual[2:], atol=2e-3)
