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
    contents,
    fatal,
    names,
    notes,
    picture,
)

PIXELS = np.zeros((HEIGHT, WIDTH, 3), np.uint8)


def test_arrays_pictures_and_paths_meet_the_same_rules(tmp_path):
    dataset = from_arrays(
        [(PIXELS, [(40, 28, 8, 4)], [1]), (Image.new("L", (WIDTH, HEIGHT)), [], [])],
        test=[(picture(tmp_path / "a.png"), np.array([BOX]), ["dog"])],
        classes=["cat", "dog"],
    )
    for each in (dataset, open_dataset(dataset)):
        assert contents(each) == {"train-000000": DOG, "train-000001": [], "test-000000": DOG}
        assert names(each.splits["test"]) == ["test-000000"] and "swapped" in notes(each)
        assert {load_pixels(example).shape for example in each.examples} == {PIXELS.shape}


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
