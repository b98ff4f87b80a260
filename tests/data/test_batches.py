import dataclasses
from unittest import mock

import jax
import numpy as np
import pytest

from ssd_jax import Augmentation
from ssd_jax.data import Mosaic, load_pixels
from ssd_jax.data.batches import Batches
from ssd_jax.data.formats.shapes import shapes_dataset
from ssd_jax.data.prefetch import prefetch
from ssd_jax.models.preprocess import resize
from ssd_jax.training.feed import make_batches
from tests import tiny

EXAMPLES = shapes_dataset(train=10, test=0).examples


def with_objects(example, count, crowd=False):
    boxes, flags = np.tile([[0.0, 64, 128, 512]], (count, 1)), np.full(count, crowd)
    return dataclasses.replace(
        example, boxes=boxes, labels=np.ones(count, np.int32), crowd=flags, difficult=~flags
    )


def test_each_epoch_holds_each_image_once_in_a_new_order():
    batches = Batches(EXAMPLES, 4, (8, 8), seed=0)
    first, second = np.reshape([batches.indices(step) for step in range(5)], (2, 10)).tolist()
    assert sorted(first) == sorted(second) == list(range(10))
    assert first != second
    assert Batches(EXAMPLES, 4, (8, 8), seed=1).indices(0) != batches.indices(0)


def test_hosts_shares_and_a_late_start_give_the_same_batch():
    batches = Batches(EXAMPLES[:3], 5, (8, 12), seed=0)  # fewer images than a batch
    whole = list(batches.load(range(3), range(6)))[2]
    shares = [next(batches.load(range(2, 3), slots)) for slots in (range(3), range(3, 6))]
    jax.tree.map(
        lambda a, *parts: np.testing.assert_array_equal(a, np.concatenate(parts)), whole, *shares
    )
    assert whole.real.tolist() == [True] * 5 + [False]
    assert whole.images.shape == (6, 8, 12, 3)


def test_one_crowded_image_pads_only_its_own_batch_and_loses_no_object():
    batches = Batches([with_objects(EXAMPLES[0], 700), *EXAMPLES[1:]], 2, (8, 8), seed=0)
    loaded = list(batches.load(range(5), range(2)))
    assert sorted(batch.objects.valid.shape[1] for batch in loaded) == [64, 64, 64, 64, 704]
    assert max(batch.objects.valid.sum(axis=1).max() for batch in loaded) == 700


@pytest.mark.parametrize(("platform", "expected"), [("cpu", {200}), ("gpu", {64, 200})])
def test_a_cpu_compiles_one_step_for_mosaics_of_ordinary_photographs(platform, expected):
    examples = [with_objects(EXAMPLES[0], 50), *EXAMPLES[1:]]
    config = tiny.get_config(batch_size=2, mosaic=Mosaic(share=0.5))
    with mock.patch("jax.default_backend", return_value=platform):
        batches = make_batches(config, examples)
    assert {batches.padding(step) for step in range(5)} == expected


@pytest.mark.parametrize(("crowd", "expected"), [(False, [[0, 0.25, 0.5, 1]]), (True, [])])
def test_difficult_boxes_are_trained_on_as_clipped_fractions_and_crowds_are_not(crowd, expected):
    batch = next(
        Batches([with_objects(EXAMPLES[0], 1, crowd)], 1, (8, 8), 0).load(range(1), range(1))
    )
    assert batch.objects.boxes[batch.objects.valid].tolist() == expected


def test_prefetching_is_bounded():
    items = iter(range(1000))
    assert next(prefetch(str, items, ahead=4)) == "0"
    assert next(items) == 5


@pytest.mark.slow
@pytest.mark.parametrize(("antialias", "tolerance"), [(True, 1.01), (False, 2e-3)])
@pytest.mark.parametrize("size", [(9, 14), (70, 90)])
def test_resize_equals_jaxs(size, antialias, tolerance):
    pixels = np.random.default_rng(0).integers(0, 256, (50, 37, 3), np.uint8)
    expected = jax.image.resize(
        pixels.astype(np.float32), (*size, 3), "bilinear", antialias=antialias
    )
    np.testing.assert_allclose(resize(pixels, size, antialias=antialias), expected, atol=tolerance)


@pytest.mark.slow
@pytest.mark.parametrize("canvas", [(300, 400), (100, 400)])
def test_a_picture_that_fits_is_left_as_it_is_and_augmented_alike(canvas):
    batch = next(Batches(EXAMPLES[:1], 1, canvas, 0, stretch=False).load(range(1), range(1)))
    image, objects, _, extent = jax.tree.map(lambda x: x[0], batch)
    alone = resize(load_pixels(EXAMPLES[0]), (min(canvas[0], 256), 256))
    assert extent.tolist() == list(alone.shape[:2])
    augment = jax.jit(Augmentation(), static_argnums=3)
    for key in jax.random.split(jax.random.key(0), 6):
        found, expected = (
            augment(key, image, objects, (40, 50), extent),
            augment(key, alone, objects, (40, 50)),
        )
        np.testing.assert_allclose(found[0], expected[0], atol=0.05)


@pytest.mark.parametrize(("room", "reads"), [(0, 30), (4 * 192, 22), (10**6, 10)])
def test_pictures_are_decoded_once_as_far_as_the_budget_allows(room, reads):
    calls = []

    def counted(example):
        return dataclasses.replace(example, image=lambda: calls.append(1) or example.image())

    batches = Batches([*map(counted, EXAMPLES)], 10, (8, 8), seed=0, cache_bytes=room)
    epochs = [next(batches.load(range(step, step + 1), range(10))) for step in range(3)]
    assert len(calls) == reads
    plain = list(Batches(EXAMPLES, 10, (8, 8), seed=0).load(range(3), range(10)))
    jax.tree.map(np.testing.assert_array_equal, epochs, plain)
