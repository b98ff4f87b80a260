"""Several data sets, read as one."""

import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lxml import etree

from ssd_jax import UserError
from ssd_jax.data import Dataset, Example, ReadOptions, choose_splits, open_dataset
from ssd_jax.data.discovery.splits import validation_splits
from tests.data.exports import (
    BOX,
    DOG,
    clean,
    contents,
    devkit,
    fatal,
    names,
    notes,
    split_names,
    voc,
    write,
    yolo,
    yolo_row,
)


def in_memory(prefix, unlabelled="", **splits):
    """Noise images named `prefix` and a letter. `all` lists those that are in no split."""
    examples = {}
    for letter in sorted(set("".join(splits.values()))):
        pixels = np.random.default_rng([ord(prefix), ord(letter)]).integers(0, 256, (32, 64, 3))
        labels = np.ones(int(letter not in unlabelled), np.int32)
        boxes, flags = np.tile(np.float64(BOX), (len(labels), 1)), labels == 0
        examples[letter] = Example(
            prefix + letter, pixels.astype(np.uint8), 32, 64, boxes, labels, flags, flags
        )
    declared = {name: [examples[x] for x in splits[name]] for name in splits if name != "all"}
    return Dataset(("dog",), list(examples.values()), declared)


def test_bccd_cut_into_a_voc_and_a_yolo_half_gives_the_examples_of_the_whole(real_data, tmp_path):
    (root,) = {path.parent for path in (real_data / "bccd").rglob("Annotations")}
    first, second, order = tmp_path / "voc", tmp_path / "yolo", ["WBC", "Platelets", "RBC"]
    lists = {p.stem: p.read_text().split() for p in (root / "ImageSets/Main").glob("*.txt")}
    files = sorted((root / "Annotations").glob("*.xml"))
    for file in files[::2]:
        write(first / "Annotations" / file.name, file.read_bytes())
        image = f"JPEGImages/{file.stem}.jpg"
        write(first / image, (root / image).read_bytes())
    for split, members in lists.items():
        own = [name for name in members if (first / f"Annotations/{name}.xml").exists()]
        write(first / f"ImageSets/Main/{split}.txt", "\n".join(own))
    for file in files[1::2]:
        split, rows = "test" if file.stem in lists["test"] else "train", ""
        for each in etree.parse(file).iterfind("object"):
            box = [float(each.findtext(f"bndbox/{n}")) for n in ("xmin", "ymin", "xmax", "ymax")]
            rows += yolo_row(order.index(each.findtext("name")), box, (640, 480))
        write(second / f"labels/{split}/{file.stem}.txt", rows)
        image = (root / f"JPEGImages/{file.stem}.jpg").read_bytes()
        write(second / f"images/{split}/{file.stem}.jpg", image)
    write(second / "data.yaml", f"train: images/train\ntest: images/test\nnames: {order}")

    whole, joined = open_dataset(root), open_dataset([second, first])
    assert joined.classes == whole.classes == ("Platelets", "RBC", "WBC")
    assert len(joined.examples) == 364
    assert contents(joined) == contents(whole)
    assert {e.name: e.digest for e in joined.examples} == {e.name: e.digest for e in whole.examples}
    ours, theirs = choose_splits(joined), choose_splits(whole)
    assert sorted(names(ours.train)) == sorted(names(theirs.train))
    assert sorted(names(ours.test)) == sorted(lists["test"])


def test_classes_are_joined_by_name_and_namesakes_stay_distinct(tmp_path):
    voc(tmp_path / "one", "a", [("cat", BOX), ("dog", (1, 1, 9, 9))])
    yolo(tmp_path / "two/set", "a", yolo_row(0))
    yolo(tmp_path / "two/set", "b", yolo_row(1))
    write(tmp_path / "two/set/classes.txt", "dog\ncat\n")
    for order in (["one", "two/set"], ["two/set", "one"]):
        joined = clean([tmp_path / name for name in order])
        assert joined.classes == ("cat", "dog")
        assert contents(joined) == {
            "one/a": [("cat", BOX), ("dog", (1, 1, 9, 9))],
            "set/a": DOG,
            "b": [("cat", BOX)],
        }


def test_a_class_that_a_set_lacks_is_reported_and_a_fault_names_its_set(tmp_path):
    voc(tmp_path / "x/export", "a", [*DOG, ("cat", (1, 1, 9, 9))])
    voc(tmp_path / "y/export", "b", [*DOG, ("dog", (5, 5, 5, 9))])
    assert notes(open_dataset([tmp_path / "x/export", tmp_path / "y/export"])).splitlines() == [
        "y/export: labels no cat, as another set does: any here count as background",
        "y/export/b.xml: left out 1 box of no size",
    ]


def test_names_that_differ_only_in_case_need_a_choice(tmp_path):
    voc(tmp_path / "one", "a", [("Dog", BOX)])
    voc(tmp_path / "two", "b", [*DOG, ("dog", (1, 1, 9, 9))])
    both = [tmp_path / "one", tmp_path / "two"]
    assert "'Dog' (1 object) and 'dog' (2 objects) differ only" in fatal(open_dataset(both))
    assert clean(both, ReadOptions(class_case="merge")).classes == ("dog",)
    assert open_dataset(both, ReadOptions(class_case="keep")).classes == ("Dog", "dog")


def test_a_list_of_one_is_that_set_and_a_set_given_twice_is_refused(tmp_path):
    devkit(tmp_path, "ab", train="a", val="b")
    assert split_names(clean([tmp_path])) == {"train": ["a"], "val": ["b"]}
    with pytest.raises(UserError, match="is given twice"):
        open_dataset([tmp_path, f"{tmp_path}/Annotations/.."])


def test_a_copy_in_another_set_is_not_trained_on(tmp_path):
    devkit(tmp_path / "one", "abc", train="a", val="b", test="c")
    devkit(tmp_path / "two", "xyz", trainval="xyz")
    for scored, copy in ("bx", "cy"):
        shutil.copy(
            tmp_path / f"one/JPEGImages/{scored}.jpg", tmp_path / f"two/JPEGImages/{copy}.jpg"
        )
    splits = choose_splits(open_dataset([tmp_path / "one", tmp_path / "two"]))
    assert (names(splits.train), names(splits.test)) == (["a", "z"], ["b"])


# How a set is split: its splits, the images to train on, those to score, and its labelled test.
LAYOUTS = {
    "voc": ({"train": "ab", "val": "c", "trainval": "abc", "test": "d"}, "abc", "d", "d"),
    "three": ({"train": "ab", "val": "c", "test": "d"}, "ab", "c", "d"),
    "no test": ({"train": "ab", "val": "c"}, "ab", "c", ""),
    "no val": ({"train": "ab", "test": "c"}, "ab", "c", "c"),
    "val in trainval": ({"trainval": "abc", "val": "c"}, "ab", "c", ""),
    "val and others": ({"all": "ab", "val": "c"}, "ab", "c", ""),
    "blind test": ({"train": "ab", "val": "c", "test": "d", "unlabelled": "d"}, "ab", "c", ""),
}
ONE_SIDED = {
    "only train": ({"train": "ab"}, "ab", "", ""),
    "val is train": ({"train": "ab", "val": "ab"}, "ab", "", ""),
    "only test": ({"test": "ab"}, "", "ab", "ab"),
    "only val": ({"val": "ab"}, "", "ab", ""),
}


@given(
    st.sampled_from([*LAYOUTS.values()]),
    st.lists(st.sampled_from([*(LAYOUTS | ONE_SIDED).values()]), min_size=1, max_size=3),
)
def test_each_image_keeps_the_use_that_its_set_gives_it(first, others):
    layouts = dict(zip("PQRS", [first, *others], strict=False))
    joined = open_dataset([in_memory(prefix, **layouts[prefix][0]) for prefix in layouts])
    train, scored, test = (
        [prefix + letter for prefix in layouts for letter in layouts[prefix][role]]
        for role in (1, 2, 3)
    )
    splits = choose_splits(joined)
    assert (names(splits.train), names(splits.test)) == (train, scored)
    assert [e.name for e in joined.splits.get("test", ()) if len(e.labels)] == test
    tuned = choose_splits(joined, *validation_splits(joined))
    assert {*test}.isdisjoint(names([*tuned.train, *tuned.test]))


@pytest.mark.parametrize("other", [{"train": "ab", "test": "c"}, {"train": "ab"}, {"all": "ab"}])
def test_a_set_without_splits_is_trained_on_and_scored(other):
    joined = open_dataset([in_memory("P", all="abcdefghijklmno"), in_memory("Q", **other)])
    splits = choose_splits(joined)
    assert sorted(names([*splits.train, *splits.test])) == names(joined.examples)
    assert 1 <= sum(name.startswith("P") for name in names(splits.test)) <= 5
    assert split_names(joined).get("test") == (["Qc"] if "test" in other else None)
