import dataclasses
import itertools
import shutil

import numpy as np
import pytest

from ssd_jax.core.errors import UserError
from ssd_jax.data import Dataset, Example, choose_splits, fingerprint, select_split
from ssd_jax.data.discovery.splits import has_spare_test
from ssd_jax.training import Config
from ssd_jax.training.sweep import on_validation
from tests.data.exports import (
    BOX,
    HEIGHT,
    WIDTH,
    clean,
    names,
    notes,
    picture,
    voc,
    write,
)


def dataset(everyone, **splits):
    no = np.zeros(1, bool)
    box, label = np.array([BOX], float), np.ones(1, np.int32)
    pixels = np.zeros((HEIGHT, WIDTH, 3), np.uint8)
    examples = {
        n: Example(n, pixels, HEIGHT, WIDTH, box, label, no, no, digest=n) for n in everyone
    }
    members = {split: [examples[name] for name in names] for split, names in splits.items()}
    return Dataset(("dog",), list(examples.values()), members)


@pytest.mark.parametrize(
    ("splits", "train", "test"),
    [
        ({"trainval": "ab", "train": "a", "val": "b", "test": "c"}, "ab", "c"),
        ({"train": "a", "val": "b", "test": "c"}, "a", "b"),
        ({"train": "ab", "val": "bd", "test": "c"}, "a", "bd"),
        ({"train": "ab", "val": "b", "test": "c"}, "ab", "c"),
        ({"val": "b", "test": "c"}, "ad", "b"),
        ({"train": "a", "val": "b"}, "a", "b"),
        ({"trainval": "abc", "val": "b"}, "ac", "b"),
        ({"test": "c"}, "abd", "c"),
        ({"train": "abc", "test": "cd"}, "ab", "cd"),
    ],
)
def test_the_default_choice(splits, train, test):
    chosen = choose_splits(dataset("abcd", **splits))
    assert (names(chosen.train), names(chosen.test)) == (list(train), list(test))


def test_no_choice_leaks_and_every_reported_name_selects_its_split():
    data = dataset("abcdefghij", trainval="abcdefg", train="abcde", val="fg", test="hi")
    trains, tests = [None, "all", "train", "trainval"], [None, "none", "val", "fifth-of-all"]
    for train, test in itertools.product(trains, tests):
        chosen = choose_splits(data, train, test)
        assert not set(names(chosen.train)) & set(names(chosen.test))
        assert names(select_split(data, chosen.test_name)) == names(chosen.test)
        assert set(names(chosen.train)) <= set(names(select_split(data, chosen.train_name)))
    assert len(choose_splits(data, "all", "none").train) == 10


def test_training_on_train_alone_scores_val():
    data = dataset("abc", trainval="ab", train="a", val="b", test="c")
    assert choose_splits(data, "train").test_name == "val"
    assert has_spare_test(data, choose_splits(data, "train"))
    assert not has_spare_test(data, choose_splits(data))


@pytest.mark.parametrize(
    ("splits", "scored"),
    [
        ({"test": "klmnopqrst"}, "fifth-of-all-but-test"),
        ({"val": "ab", "test": "klmnopqrst"}, "val"),
        ({"train": "abcdefghijklmnop", "test": "klmnopqrst"}, "fifth-of-train-but-test"),
        ({"train": "abcdefghij", "val": "klm", "test": "klm"}, "fifth-of-train"),
        ({"trainval": "abcd", "train": "ab", "val": "cd", "test": "klm"}, "val"),
    ],
)
def test_a_sweep_neither_trains_on_test_nor_scores_it(splits, scored):
    data = dataset("abcdefghijklmnopqrst", **splits)
    config = on_validation(Config(), data)
    chosen = choose_splits(data, config.train_split, config.test_split)
    assert chosen.train and chosen.test and chosen.test_name == scored
    assert set(names([*chosen.train, *chosen.test])).isdisjoint(splits["test"])


def test_no_fifth_is_drawn_from_an_unlabelled_test_split(tmp_path):
    for number in range(10):
        voc(tmp_path / "photos", f"a{number}")
        voc(tmp_path / "test", f"b{number}", [])
    chosen = choose_splits(clean(tmp_path))
    assert sorted(names([*chosen.train, *chosen.test])) == [f"a{number}" for number in range(10)]


def test_the_fifth_is_a_fifth_and_stays_when_images_are_added():
    before, after = (choose_splits(dataset(map(str, range(size)))) for size in (1000, 2000))
    assert 160 < len(before.test) < 240 and len(before.train) + len(before.test) == 1000
    assert names(before.test) == [name for name in names(after.test) if int(name) < 1000]


@pytest.mark.parametrize("size", range(1, 9))
def test_tiny_folders_train_on_most(size):
    chosen = choose_splits(dataset("abcdefgh"[:size]))
    assert len(chosen.train) + len(chosen.test) == size
    assert (size > 1) <= len(chosen.test) <= len(chosen.train)


def test_the_same_picture_under_another_name_is_left_out_of_training(tmp_path):
    voc(tmp_path / "train", "a")
    voc(tmp_path / "train", "b")
    voc(tmp_path / "test", "c")
    write(tmp_path / "train/b.jpg", (tmp_path / "test/c.jpg").read_bytes() + b"other metadata")
    chosen = choose_splits(clean(tmp_path))
    assert names(chosen.train) == ["a"]
    assert notes(chosen) == "b.jpg: left out of training: the same image as c in test"


def test_roboflows_augmented_copies_stay_on_one_side():
    copies = [f"{photo}_jpg.rf.{copy:032x}" for photo in range(30) for copy in range(3)]
    chosen = choose_splits(dataset(copies))
    train, test = ({name.split("_")[0] for name in names(s)} for s in (chosen.train, chosen.test))
    assert test and not train & test and len(chosen.train) + len(chosen.test) == 90


@pytest.mark.parametrize(("empty", "labelled"), [("test", "val"), ("val", "test")])
def test_a_split_without_objects_is_not_scored(tmp_path, empty, labelled):
    voc(tmp_path / "train", "a")
    voc(tmp_path / empty, "b", [])
    voc(tmp_path / labelled, "c")
    assert choose_splits(clean(tmp_path)).test_name == labelled


def test_impossible_choices():
    data = dataset("ab", train="a", val="b")
    with pytest.raises(UserError, match=r"no split 'tset'\. It has: train, val, all"):
        choose_splits(data, test="tset")
    with pytest.raises(UserError, match="no objects to train on that are not also in 'train'"):
        choose_splits(data, test="train")


def test_the_fingerprint_follows_content_and_not_place(tmp_path):
    voc(tmp_path / "here")
    shutil.copytree(tmp_path / "here", tmp_path / "there")
    (example,) = clean(tmp_path / "here").examples
    assert fingerprint(clean(tmp_path / "there").examples) == fingerprint([example])
    picture(tmp_path / "there/a.jpg")
    changes = {
        "name": "b",
        "boxes": example.boxes + 0.1,
        "labels": example.labels + 1,
        "crowd": ~example.crowd,
    }
    others = [dataclasses.replace(example, **{key: value}) for key, value in changes.items()]
    others += clean(tmp_path / "there").examples
    assert len({fingerprint([each]) for each in [example, *others]}) == 6
