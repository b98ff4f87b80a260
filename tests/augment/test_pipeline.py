import colorsys
import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given

from ssd_jax import Augmentation, iou, pad_objects
from ssd_jax.augment import distort_colors, resample, sample_crop
from ssd_jax.augment._tpu import interpolate_by_product
from ssd_jax.augment.color import adjust_hsv, saturate
from ssd_jax.augment.windows import interpolate
from tests.strategies import rngs

pytestmark = pytest.mark.slow

GEOMETRY = Augmentation(brightness=0, contrast=0, saturation=0, hue=0, fill=(0, 0, 255))
KEYS = jax.random.split(jax.random.key(0), 400)


def augment_many(augmentation, image, objects, size):
    return jax.device_get(
        jax.jit(jax.vmap(lambda key: augmentation(key, image, objects, size)))(KEYS)
    )


def test_boxes_follow_their_pixels():
    image = np.zeros((100, 200, 3), np.uint8)
    image[20:60, 30:90, 0] = image[50:100, 120:180, 1] = 255
    objects = pad_objects([[0.15, 0.2, 0.45, 0.6], [0.6, 0.5, 0.9, 1.0]], [1, 2], 3)
    images, moved = augment_many(GEOMETRY, image, objects, (96, 128))
    assert 200 < moved.valid.sum() < 800
    for sample, row in np.argwhere(moved.valid):
        rows, columns = np.nonzero(images[sample, ..., row] > 127)
        painted = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
        np.testing.assert_allclose(moved.boxes[sample, row] * (128, 96, 128, 96), painted, atol=1)


@pytest.mark.parametrize(("flip", "share"), [(True, 0.5), (False, 0)])
def test_flipping_has_a_switch(flip, share):
    augmentation = dataclasses.replace(GEOMETRY, max_zoom=1, min_scale=1, flip=flip)
    images, _ = augment_many(
        augmentation, np.array([[[0] * 3, [9] * 3]]), pad_objects([], [], 1), (1, 2)
    )
    assert set(images[:, 0, 0, 0].round(3)) <= {0, 9}
    assert np.mean(images[:, 0, 0, 0] > 1) == pytest.approx(share, abs=0.07)


def test_the_fill_keeps_its_color():
    images, _ = augment_many(Augmentation(), np.zeros((8, 8, 3)), pad_objects([], [], 1), (16, 16))
    coloured = images[np.ptp(images, axis=-1) > 1]
    assert np.unique(coloured, axis=0).tolist() == [[123, 117, 104]]


def test_the_crops_iou_constraint_binds():
    objects = pad_objects([[0.1, 0.1, 0.6, 0.6]], [1], 2)

    def share_that_overlaps(min_ious):
        windows = jax.vmap(lambda key: sample_crop(key, objects, min_ious=min_ious, trials=500))(
            KEYS
        )
        return np.mean(iou(windows, objects.boxes[:1]) >= 0.6)

    # Eight of the ten samplers are constrained.
    assert share_that_overlaps((0.6,) * 8) == pytest.approx(0.8, abs=0.06)
    assert share_that_overlaps((0.0,) * 8) < 0.06


@given(rngs)
def test_hsv_changes_equal_colorsys(rng):
    pixels = np.concatenate([rng.integers(0, 256, (20, 3)), rng.choice([0, 90, 255], (10, 3))])
    factor, degrees = rng.uniform(0.5, 1.5), rng.uniform(-36, 36)
    hsv = (colorsys.rgb_to_hsv(*pixel) for pixel in pixels.astype(float))
    expected = [
        colorsys.hsv_to_rgb((h + degrees / 360) % 1, min(s * factor, 1), v) for h, s, v in hsv
    ]
    np.testing.assert_allclose(
        adjust_hsv(jnp.float32(pixels), factor, degrees), expected, atol=2e-3
    )


@given(rngs)
def test_saturating_equals_colorsys(rng):
    pixels, factor = np.vstack([rng.integers(256, size=(30, 3)), [[9] * 3]]), rng.uniform(0, 3)
    hsv = (colorsys.rgb_to_hsv(*pixel) for pixel in pixels.astype(float))
    expected = [colorsys.hsv_to_rgb(h, min(s * factor, 1), v) for h, s, v in hsv]
    np.testing.assert_allclose(saturate(jnp.float32(pixels), factor), expected, atol=2e-3)


@pytest.mark.parametrize(
    ("change", "low", "high"), [("brightness", 68, 132), ("contrast", 50, 150)]
)
def test_a_color_change_has_the_references_range_and_odds(change, low, high):
    others = {name: 0 for name in ("brightness", "contrast") if name != change}
    grey = jax.vmap(lambda key: distort_colors(key, jnp.full((1, 1, 3), 100), **others))(KEYS)
    assert np.mean(grey == 100) == pytest.approx(0.5, abs=0.07)
    np.testing.assert_allclose([grey.min(), grey.max()], [low, high], atol=2)


@pytest.mark.parametrize("size", [(7, 30), (40, 5)])
def test_resampling_the_whole_picture_equals_jaxs_resize(size):
    image = np.random.default_rng(0).uniform(0, 255, (20, 13, 3)).astype(np.float32)
    expected = jax.image.resize(image, (*size, 3), "bilinear", antialias=False)
    np.testing.assert_allclose(
        resample(image, jnp.array([0.0, 0, 1, 1]), size)[0], expected, atol=2e-3
    )


@pytest.mark.parametrize("axis", [0, 1])
@given(rngs)
def test_the_tpus_products_equal_the_gathers(axis, rng):
    image = rng.integers(0, 256, (9, 14, 3), np.uint8)
    last = image.shape[axis] - 1
    positions = np.float32([0, 3, last, *rng.uniform(0, last, 8)])
    found = interpolate_by_product(image, positions, axis)
    np.testing.assert_allclose(found, interpolate(image, positions, axis), atol=1e-4, strict=True)


@pytest.mark.parametrize("platform", ["cpu", "cuda", "tpu"])
def test_only_a_tpu_resamples_without_gathers(platform):
    traced = jax.jit(resample, static_argnums=2).trace(np.zeros((5, 6, 3)), np.zeros(4), (3, 4))
    text = traced.lower(lowering_platforms=(platform,)).as_text()
    assert ("stablehlo.gather" in text) == (platform != "tpu")
