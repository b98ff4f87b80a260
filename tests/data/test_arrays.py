import dataclasses
import weakref

import numpy as np
import pytest
from PIL import Image

from ssd_jax.core.errors import UserError
from ssd_jax.data import from_arrays, load_pixels, open_dataset
from tests.data.exports import (
    BOX,
    DOG,
    HEIGHT,
    WIDTH,
    clean,
    contents,
    fatal,
    names,
    notes,
    picture,
)

PIXELS = np.zeros((HEIGHT, WIDTH, 3), np.uint8)


def test_arrays_pictures_and_paths_meet_the_same_rules(tmp_path):
    dataset = from_arrays(
        [(PIXELS, [(40, 4, 8, 28)], [1]), (Image.new("L", (WIDTH, HEIGHT)), [], [])],
        test=[(picture(tmp_path / "a.png"), np.array([BOX]), ["dog"])],
        classes=["cat", "dog"],
        box_layout="corners",
    )
    for each in (dataset, open_dataset(dataset)):
        assert contents(each) == {"train-000000": DOG, "train-000001": [], "test-000000": DOG}
        assert names(each.splits["test"]) == ["test-000000"] and "swapped" in notes(each)
        assert {load_pixels(example).shape for example in each.examples} == {PIXELS.shape}


@pytest.mark.parametrize("split", ["train", "test"])
def test_a_corner_and_a_size_are_not_taken_for_swapped_corners(split):
    image = np.zeros((480, 640, 3), np.uint8)
    items = {"train": [(image, [[400, 300, 600, 400]], ["dog"])] * 30}
    items[split] = [(image, [[300, 200, 50, 40]], ["dog"])]
    with pytest.raises(UserError, match='pass box_layout="corner-size" to from_arrays'):
        from_arrays(**items)


@pytest.mark.parametrize(
    ("layout", "box"), [("corner-size", (8, 4, 32, 24)), ("centre-size", (24, 16, 32, 24))]
)
def test_a_stated_layout_is_converted_to_corners(layout, box):
    dataset = from_arrays([(PIXELS, [box], ["dog"]), (PIXELS, [], [])], box_layout=layout)
    assert contents(clean(dataset)) == {"train-000000": DOG, "train-000001": []}


def test_swapped_corners_that_fit_no_other_layout_are_put_in_order():
    dataset = from_arrays([(PIXELS, [(60, 30, 44, 10)], ["dog"])])
    assert contents(dataset) == {"train-000000": [("dog", (44, 10, 60, 30))]}


def test_a_data_set_built_by_hand_with_sizes_for_corners_is_refused():
    dataset = from_arrays([(PIXELS, [BOX], ["dog"])])
    example = dataclasses.replace(dataset.examples[0], boxes=np.array([[30.0, 20, 5, 4]]))
    with pytest.raises(UserError, match="fit as a corner and a size"):
        open_dataset(dataclasses.replace(dataset, examples=[example]))


def test_a_lazy_sequences_pixels_are_not_kept():
    made = []

    class Lazy:
        def __len__(self):
            return 3

        def __getitem__(self, index):
            pixels = PIXELS + index
            made.append(weakref.ref(pixels))
            return pixels, [BOX], ["dog"]

    dataset = open_dataset(from_arrays(Lazy()))
    assert made and all(reference() is None for reference in made)
    assert [load_pixels(example).max() for example in dataset.examples] == [0, 1, 2]


@pytest.mark.parametrize(
    ("item", "cause"),
    [
        ((PIXELS, [BOX]), "not a valid"),
        ((PIXELS, [BOX], ["dog", "dog"]), r"need boxes \[2, 4\]"),
        ((PIXELS, [BOX], [1]), "pass classes="),
        ((PIXELS / 255, [BOX], ["dog"]), "must be uint8"),
    ],
)
def test_a_wrong_item_is_named(item, cause):
    with pytest.raises(UserError, match=f"train-000000.*{cause}"):
        from_arrays([item])


def test_a_data_set_built_by_hand_is_checked():
    dataset = from_arrays([(PIXELS, [BOX], ["dog"])])
    example = dataclasses.replace(dataset.examples[0], labels=np.array([0]))
    assert "0 is the background" in fatal(
        open_dataset(dataclasses.replace(dataset, examples=[example]))
    )
