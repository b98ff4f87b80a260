"""All formats together: choosing one, agreeing with each other, and surviving damage."""

import contextlib
import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ssd_jax.core.errors import UserError
from ssd_jax.core.priors import COCO300
from ssd_jax.data import ReadOptions, choose_splits, open_dataset
from ssd_jax.data.report import make_report
from tests.data.exports import (
    BOX,
    DOG,
    HEIGHT,
    WIDTH,
    clean,
    coco,
    contents,
    devkit,
    fatal,
    names,
    picture,
    voc,
    write,
    write_json,
    yolo,
    yolo_row,
)


def write_voc(root, images, classes, test):
    for name, objects in images.items():
        devkit(root, [name], objects)
    devkit(root, [], test=test)


def write_coco(root, images, classes, test):
    for split in ("train", "test"):
        own = {f"{n}.jpg": o for n, o in images.items() if (n in test) == (split == "test")}
        ids = {name: 3 * i for i, name in enumerate(classes[:: 1 if split == "train" else -1])}
        coco(root / f"annotations/instances_{split}.json", own, ids, root / "images")


def write_yolo(root, images, classes, test):
    for name, objects in images.items():
        yolo(root, name, "".join(yolo_row(classes.index(n), box) for n, box in objects))
    write(root / "data.yaml", f"test: test.txt\nnames: {json.dumps(classes, ensure_ascii=False)}\n")
    write(root / "test.txt", "".join(f"./images/{name}.jpg\n" for name in test))


WRITERS = [write_voc, write_coco, write_yolo]


@st.composite
def data_sets(draw):
    def words(letters):
        word = st.text(letters, min_size=1, max_size=4)
        return st.lists(
            st.builds(" ".join, st.lists(word, min_size=1, max_size=2)),
            min_size=1,
            max_size=4,
            unique=True,
        )

    def span(size):
        return st.lists(st.integers(0, 4 * size), min_size=2, max_size=2, unique=True).map(sorted)

    classes = draw(words("ab01猫é&<'\":#/"))
    box = st.builds(
        lambda x, y: (x[0] / 4, y[0] / 4, x[1] / 4, y[1] / 4), span(WIDTH), span(HEIGHT)
    )
    objects = st.lists(st.tuples(st.sampled_from(classes), box), max_size=4)
    images = {f"i{name}": draw(objects) for name in draw(words("ab01猫é._-%"))}
    images["big"] = [(classes[0], BOX)]
    return images, classes, draw(st.lists(st.sampled_from(list(images)), min_size=1, unique=True))


@pytest.mark.parametrize("writer", WRITERS)
@given(data_sets())
def test_random_data_sets_are_read_back_equal(writer, data):
    images, _, test = data
    with tempfile.TemporaryDirectory() as root:
        writer(Path(root), *data)
        dataset = clean(root)
    assert contents(dataset) == images
    assert sorted(names(dataset.splits["test"])) == sorted(test)


SPLINTERS = [
    b"",
    b"\0",
    b"\xff",
    b"-",
    b"1e999",
    b"nan",
    b"9" * 30,
    b"null",
    b"[",
    b"{}",
    b'"',
    b"\n",
    b"&a;",
    b"<b/>",
    b"*",
    b": ",
]


@pytest.mark.parametrize("writer", WRITERS)
@settings(max_examples=80)
@given(st.randoms(use_true_random=False))
def test_damage_never_gives_a_traceback_or_a_bad_box(tmp_path_factory, writer, random):
    root = tmp_path_factory.mktemp("damaged")
    writer(root, {"a": DOG, "b": DOG}, ["dog", "cat"], ["b"])
    path = random.choice(sorted(p for p in root.rglob("*.*") if p.suffix != ".jpg"))
    data = path.read_bytes()
    start = random.randrange(len(data))
    rest = data[start + random.choice([0, 1, 2, 5, len(data)]) :]
    path.write_bytes(data[:start] + random.choice(SPLINTERS) + rest)
    with contextlib.suppress(UserError):
        dataset = open_dataset(root)
        json.dumps(make_report(dataset, COCO300).to_json(), allow_nan=False)
        for example in dataset.examples:
            assert (example.boxes[:, 2:] > example.boxes[:, :2]).all()


def test_a_folder_with_two_formats_asks_which(tmp_path):
    voc(tmp_path)
    write(tmp_path / "a.txt", yolo_row() * 2)
    write(tmp_path / "classes.txt", "dog")
    with pytest.raises(UserError, match=r"voc \(a.xml\) and yolo \(a.txt\).*--reading.format="):
        open_dataset(tmp_path)
    assert contents(clean(tmp_path, ReadOptions(format="voc"))) == {"a": DOG}
    assert contents(clean(tmp_path, ReadOptions(format="yolo"))) == {"a": DOG * 2}


def test_captions_and_settings_are_not_a_second_format(tmp_path):
    voc(tmp_path)
    write(tmp_path / "a.txt", "A dog on a lawn.")
    write_json(tmp_path / "train_settings.json", {"steps": 3})
    assert contents(clean(tmp_path)) == {"a": DOG}


@pytest.mark.parametrize(
    ("source", "message"),
    [("gone", "no folder"), (".", "Found no annotations"), ("a.zip", "Unpack")],
)
def test_sources_that_hold_no_data_set(tmp_path, source, message):
    picture(tmp_path / "a.jpg")
    write(tmp_path / "a.zip", "")
    with pytest.raises(UserError, match=message):
        open_dataset(tmp_path / source)


def test_four_real_exports_of_the_same_photographs_agree(real_data, tmp_path):
    exports = real_data / "voc100"
    shutil.copy(exports / "coco-other-exporter.json", tmp_path)
    (tmp_path / "images").symlink_to(exports / "coco/images")
    truth = contents(clean(exports / "voc"))
    assert (len(truth), sum(map(len, truth.values()))) == (100, 273)
    for source in (exports / "coco", exports / "yolo", tmp_path):
        found = contents(clean(source))
        assert found.keys() == truth.keys()
        for image, objects in truth.items():
            assert sorted(name for name, _ in found[image]) == sorted(name for name, _ in objects)
            for name, box in objects:
                assert (
                    min(np.abs(np.subtract(box, b)).max() for n, b in found[image] if n == name)
                    <= 1
                )


@pytest.mark.parametrize(
    ("name", "objects", "train", "test"), [("bccd", 4888 - 2, 292, 72), ("raccoon", 217, 160, 40)]
)
def test_real_folders(real_data, name, objects, train, test):
    dataset = open_dataset(real_data / name)
    splits = choose_splits(dataset)
    assert sum(len(example.labels) for example in dataset.examples) == objects
    assert (len(splits.train), len(splits.test), fatal(dataset)) == (train, test, "")
