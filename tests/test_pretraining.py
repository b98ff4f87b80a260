"""The teacher's features follow their images through the mosaics of `pretraining/distil.py`."""

import numpy as np

from pretraining.distil import STRIDE, Recipe, lessons
from ssd_jax.data import from_arrays, open_dataset


def test_a_teacher_that_gives_colours_gives_each_cell_its_own():
    rng, (rows, columns) = np.random.default_rng(0), np.indices((120, 160))
    images = [
        np.uint8(np.dstack([2 * rows, 1.5 * columns, np.full_like(rows, blue)]))
        for blue in (0, 60, 180, 240)
    ]
    items = [(image, [[10, 20, *rng.integers(40, 100, 2)]], ["a"]) for image in images]
    examples = open_dataset(from_arrays(items)).examples
    colours = {one.name: np.float32(one.image()[2::5, 2::5]) for one in examples}
    batches = list(lessons(Recipe(steps=4, image_size=128), examples, colours, first=0))
    for pixels, _, features, shown in batches:
        centres = np.asarray(pixels)[:, STRIDE // 2 :: STRIDE, STRIDE // 2 :: STRIDE]
        errors = np.abs(centres - features).max(axis=3)[shown]
        # A flip moves a cell's centre by a pixel, which may cross the edge of a window.
        assert shown.mean() > 0.5 and np.mean(errors < 10) > 0.97
    resumed = next(lessons(Recipe(steps=4, image_size=128), examples, colours, first=3))
    np.testing.assert_array_equal(resumed.pixels, batches[3].pixels)
