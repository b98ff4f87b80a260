from unittest import mock

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ssd_jax.core.structs import IGNORED
from ssd_jax.data import Mosaic, from_arrays
from ssd_jax.data.batches import Batches
from ssd_jax.data.mosaic import FILL, Scene, compose, draw_window
from ssd_jax.models import Preprocess
from tests.strategies import rngs

CORNERS = np.array([[10, 10, 50, 60], [70, 30, 130, 90], [150, 50, 190, 95]])
MOSAIC = Mosaic(share=1, zoom=1.5, stretch=1.3)


def picture(number):
    """Three objects whose red is 20 times their label. Green tells the picture."""
    pixels, labels = np.zeros((100, 200, 3), np.uint8), 3 * number + np.arange(1, 4)
    pixels[..., 1] = 50 * number
    for (left, top, right, bottom), label in zip(CORNERS, labels, strict=True):
        pixels[top:bottom, left:right, 0] = 20 * label
    return pixels, labels


def sources(count, scale=1.0):
    boxes, size = CORNERS / [200, 100, 200, 100], (100 * scale, 200 * scale)
    return [Scene(pixels, boxes, labels, size) for pixels, labels in map(picture, range(count))]


def shown_box(pixels, label):
    own = (pixels[..., 0] == 20 * label) & (pixels[..., 1] == 50 * ((label - 1) // 3))
    own &= pixels[..., 2] == 0
    rows, columns = np.nonzero(own[1:, 1:] & own[:-1, :-1])  # not the blur of another's edge
    return (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1) if len(rows) else None


@given(rngs, st.floats(0.5, 2), st.floats(0, 1))
def test_each_box_is_tight_and_no_part_of_an_object_is_background(rng, scale, progress):
    pixels, boxes, labels, _ = compose(rng, sources(4, scale), (120, 160), MOSAIC, 12, progress)
    assert pixels.shape == (120, 160, 3)
    boxes = boxes * [160, 120, 160, 120]
    for label in range(1, 13):
        if (shown := shown_box(pixels, label)) or label in labels:
            own = boxes[labels == (label if label in labels else IGNORED)]
            assert np.abs(own - shown).max(axis=1).min() <= 3.5


@given(rngs, st.floats(0.5, 2))
def test_an_object_keeps_its_box_only_if_enough_of_it_shows(rng, scale):
    _, boxes, labels, window = compose(rng, sources(1, scale), (60, 60), Mosaic(), 3)
    for box, label in zip(boxes[labels > 0], labels[labels > 0], strict=True):
        seen = (box[2:] - box[:2]) * (window[2:] - window[:2]) * (200, 100)
        assert seen.prod() > 0.3 * np.prod(CORNERS[label - 1, 2:] - CORNERS[label - 1, :2])


@given(rngs, st.integers(1, 1000), st.integers(1, 1000), st.floats(0.1, 1))
def test_the_chosen_object_fits_its_window_and_is_not_shrunk_below_12_pixels(
    rng, width, height, scale
):
    box = np.array([0, 0, width, height]) + np.tile(rng.integers(1000, size=2), 2)
    scene, room = Scene(None, box[None] / 2000, np.ones(1, int), (2000, 2000)), np.array([200, 100])
    with mock.patch("ssd_jax.data.mosaic.AROUND_OBJECTS", 1):
        whole, origin = draw_window(rng, scene, room, Mosaic(zoom=2), scale)
    low, high = box.reshape(2, 2) * whole / 2000 - origin
    assert (low >= -1).all() and (high <= room + 1).all()
    fills_a_side = max((high - low) / room) > 0.74
    assert fills_a_side or np.prod(high - low) >= 0.98 * min(12**2, width * height)


@given(rngs)
def test_a_window_whose_objects_find_no_rows_stays_empty(rng):
    pixels, _, labels, _ = compose(rng, sources(4, 0.2), (200, 200), Mosaic(1), 3, progress=0)
    assert labels.tolist() == [1, 2, 3]
    assert set(pixels[(pixels != FILL).any(axis=2), 1]) == {0}


def test_a_small_image_leaves_the_rest_of_the_canvas_to_others():
    rng, mosaic = np.random.default_rng(0), Mosaic(share=1, until=0)
    pixels = compose(rng, sources(4, 0.5), (100, 200), mosaic, 12).pixels
    assert pixels[25::50, 50::100, 1].tolist() == [[0, 50], [100, 150]]


def batches(**options):
    rows = [(pixels, CORNERS, [*map(str, labels)]) for pixels, labels in map(picture, range(4))]
    return Batches(
        from_arrays(rows).examples, 4, (64, 64), 0, mosaic=Mosaic(1), length=10, **options
    )


def most_pictures_in_an_image(batch):
    return max(len(set(image[..., 1].ravel()) & {0, 50, 100, 150}) for image in batch.images)


def test_mosaics_depend_on_the_step_and_the_slot_alone_and_end_before_the_run():
    loaded = list(batches().load(range(10), range(4)))
    late = next(batches().load(range(7, 8), range(2, 4)))
    jax.tree.map(lambda a, b: np.testing.assert_array_equal(a[2:], b), loaded[7], late)
    assert [most_pictures_in_an_image(batch) > 1 for batch in loaded] == [True] * 8 + [False] * 2


def test_images_with_as_many_objects_each_leave_no_window_of_a_mosaic_empty():
    boxes = 10 * np.array([(x, y, x + 0.5, y + 0.5) for x in range(5) for y in range(4)])
    data = from_arrays([(np.zeros((50, 50, 3), np.uint8), boxes, ["a"] * 20)])
    small = Batches(data.examples, 4, (64, 64), 0, mosaic=Mosaic(1, 0, start=0.5))
    assert not next(small.load(range(1), range(4))).images.any()


def test_a_large_picture_fills_a_mosaic_alone():
    large = batches(preprocess=Preprocess((256, 384), window=(64, 64)))
    assert most_pictures_in_an_image(next(large.load(range(1), range(4)))) == 1


@pytest.mark.parametrize(("step", "side"), [(0, 12), (5, 16), (10, 32), (12, 32)])
def test_objects_grow_by_equal_factors_to_the_scale_of_detection(step, side):
    data = from_arrays([(np.zeros((400, 400, 3), np.uint8), [[184, 184, 216, 216]], ["a"])])
    windows = Preprocess((400, 400), window=(128, 128))
    growing = Batches(
        data.examples, 16, (128, 128), 0, preprocess=windows, mosaic=Mosaic(start=0.25), length=10
    )
    (batch,) = growing.load(range(step, step + 1), range(16))
    boxes = 128 * batch.objects.boxes[batch.objects.valid]
    np.testing.assert_allclose(np.median(boxes[:, 2:] - boxes[:, :2]), side, rtol=1e-5)


@pytest.mark.parametrize("settings", [{"share": 2}, {"until": -1}, {"zoom": 0.5}, {"start": 0}])
def test_wrong_settings_are_refused(settings):
    with pytest.raises(ValueError, match=r"from 0 to 1|between 0.1 and 1"):
        Mosaic(**settings)
