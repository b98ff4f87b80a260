import jax
import numpy as np
from hypothesis import given

from ssd_jax.data import from_arrays
from ssd_jax.data.batches import Batches
from ssd_jax.data.mosaic import Mosaic, Scene, compose
from ssd_jax.models import Preprocess
from tests.strategies import rngs

CORNERS = np.array([[4 + 12 * n, 6, 12 + 12 * n, 16] for n in range(9)] + [[380, 180, 390, 190]])
LABELS = np.array([1] * 9 + [2])
PIXELS = np.zeros((200, 400, 3), np.uint8)
for (left, top, right, bottom), label in zip(CORNERS, LABELS, strict=True):
    PIXELS[top:bottom, left:right] = label


def window(rng):
    scene = Scene(PIXELS, CORNERS / [400, 200, 400, 200], LABELS, (200, 400))
    pixels, boxes, labels, _ = compose(rng, [scene], (40, 60), Mosaic(), rows=10)
    return pixels, boxes[labels > 0], labels[labels > 0]


@given(rngs)
def test_a_windows_boxes_lie_on_their_objects(rng):
    pixels, boxes, labels = window(rng)
    assert pixels.shape == (40, 60, 3)
    for box, label in zip((boxes * [60, 40, 60, 40]).round().astype(int), labels, strict=True):
        assert set(pixels[box[1] : box[3], box[0] : box[2]].ravel()) == {label}


def test_four_windows_in_five_hold_an_object_and_rare_classes_come_more_often():
    rng = np.random.default_rng(0)
    classes = [max(window(rng)[2], default=0) for _ in range(2000)]
    # One object of weight 1 stands against nine of weight 1/3.
    np.testing.assert_allclose(np.bincount(classes) / 2000, [0.2, 0.6, 0.2], atol=0.03)


def test_windows_depend_on_the_step_and_the_slot_alone():
    noise = np.random.default_rng(0).integers(256, size=PIXELS.shape, dtype=np.uint8)
    data = from_arrays([(noise, [[180, 90, 200, 110]], ["a"])])
    batches = Batches(
        data.examples, 4, (32, 32), 0, preprocess=Preprocess((100, 200), window=(32, 32))
    )
    first, second = batches.load(range(2), range(4))
    late = next(batches.load(range(1, 2), range(2, 4)))
    jax.tree.map(lambda a, b: np.testing.assert_array_equal(a[2:], b), second, late)
    assert len({image.tobytes() for image in (*first.images, *second.images)}) > 5
