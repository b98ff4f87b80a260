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
from PIL import Image

from ssd_jax.core.errors import UserError
from ssd_jax.core.structs import Prediction
from ssd_jax.data import ReadOptions, choose_splits, fingerprint, open_dataset
from ssd_jax.data.report import make_report
from ssd_jax.metrics import CocoWriter, VocWriter
from ssd_jax.results.images import save_signed
from tests.data.exports import (
    BOX,
    DOG,
    HEIGHT,
    PAIR,
    WIDTH,
    clean,
    coco,
    contents,
    csv_table,
    devkit,
    fatal,
    labelme,
    names,
    notes,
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


def write_csv(root, images, classes, test):
    for split in ("train", "test"):
        own = {f"{n}.jpg": o for n, o in images.items() if (n in test) == (split == "test")}
        write(root / f"{split}_labels.csv", csv_table(own))
        for name in own:
            picture(root / "images" / name)


def write_labelme(root, images, classes, test):
    for name, objects in images.items():
        labelme(root / ("test" if name in test else "train"), name, objects)


WRITERS = [write_voc, write_coco, write_yolo, write_csv, write_labelme]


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
    objects = st.lists(st.tuples(st.sampled_from(classes), box), max_size=4, unique=True)
    images = {f"i{name}": draw(objects) for name in draw(words("ab01猫é._-%"))}
    images["big"] = [(classes[0], BOX)]
    return images, classes, draw(st.lists(st.sampled_from(list(images)), min_size=1, unique=True))


@pytest.mark.slow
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


@pytest.mark.slow
@pytest.mark.parametrize("writer", WRITERS)
@settings(max_examples=50)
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
        json.dumps(make_report(dataset).to_json(), allow_nan=False)
        for example in dataset.examples:
            assert (example.boxes[:, 2:] > example.boxes[:, :2]).all()


@pytest.mark.parametrize("writer", WRITERS)
def test_a_repeated_object_counts_once(writer, tmp_path):
    objects = [*DOG, ("cat", BOX)]
    writer(tmp_path, {"a": objects + DOG}, ["dog", "cat"], ["a"])
    dataset = open_dataset(tmp_path)
    assert contents(dataset) == {"a": objects} and "left out 1 repeat" in notes(dataset)
    assert contents(clean(tmp_path, ReadOptions(repeats="keep"))) == {"a": objects + DOG}


@pytest.mark.parametrize("writer", WRITERS)
def test_double_extensions(writer, tmp_path):
    images = {"a.webp": DOG, "b.jpg": PAIR, "c.png": DOG, "c": PAIR}
    writer(tmp_path, images, ["dog"], ["a.webp", "c.png"])
    dataset = clean(tmp_path)
    assert contents(dataset) == images and names(dataset.splits["test"]) == ["a.webp", "c.png"]
    assert all(example.image.name == f"{example.name}.jpg" for example in dataset.examples)


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("out", ["out", "test", "images/out", "labels/out"])
def test_our_own_predictions_among_the_data_change_nothing(writer, out, tmp_path):
    writer(tmp_path, {"a": DOG, "b": PAIR}, ["dog"], ["b"])
    for image in list(tmp_path.rglob("*.jpg")):  # so that a drawn picture may lie beside its own
        image.rename(image.with_suffix(".jpeg"))
    for file in [*tmp_path.rglob("*.json"), *tmp_path.rglob("*.csv"), *tmp_path.glob("*.txt")]:
        file.write_text(file.read_text().replace(".jpg", ".jpeg"))
    before = clean(tmp_path)
    found = Prediction(np.array([[1.0, 2, 30, 20]]), np.array([1]), np.array([0.9]), ("dog",))
    (tmp_path / out).mkdir(parents=True, exist_ok=True)
    for example in before.examples:
        save_signed(Image.open(example.image), tmp_path / out / f"{example.name}.jpg")
    for result_writer in (VocWriter, CocoWriter):
        with result_writer(tmp_path / out, ["dog"]) as results:
            results.add("a", found)
    after = clean(tmp_path)
    assert fingerprint(after.examples) == fingerprint(before.examples)
    assert after.splits.keys() == before.splits.keys()


@pytest.mark.parametrize("sites", [2, 12])
def test_namesakes_pair_by_their_folders(tmp_path, sites):
    homes = [f"{split}/site{n}/day{n % 3}" for split in ("train", "val") for n in range(sites)]
    for home in homes:
        yolo(tmp_path, "front", None, f"images/{home}", f"labels/{home}")
    images = [example.image for example in open_dataset(tmp_path).examples]
    assert images == sorted(tmp_path / f"images/{home}/front.jpg" for home in homes)


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("annotations.xml", "<annotations><image/></annotations>", "CVAT's own XML.*as COCO"),
        ("annotations/job.xml", "<annotations><image/></annotations>", "CVAT's own XML"),
        ("project.json", '[{"annotations": [{"from_name": "label"}]}]', "Label Studio.*as COCO"),
        ("a.json", '[{"annotations": [{"coordinates": {"x": 1}}]}]', "CreateML"),
        ("via.json", '{"a.jpg": {"regions": [{"shape_attributes": {}}]}}', "VGG Image Annotator"),
        ("labels/a.txt", "Car 0 0 1.5 8 4 40 28 1 1 3 1 1 9 0.1", r"KITTI labels \(labels/a.txt"),
        ("a.txt", "8 4 40 4 40 28 8 28 plane 0", "DOTA"),
        ("_annotations.txt", "a.jpg 8,4,40,28,0", "a list of images with their boxes"),
        ("train.tfrecord", "\0", "TFRecords.*Pascal VOC"),
        ("boxes.xlsx", "PK", "spreadsheet.*Save it as CSV"),
        ("boxes.csv", "a.jpg,dog,8,4,40,28", "boxes.csv has no header.*'a.jpg,dog"),
        ("a.roi", "", "holds 1 .jpg file, 1 .roi file|holds 1 .roi file, 1 .jpg file"),
    ],
)
def test_other_formats_are_named_with_what_to_export(tmp_path, file, content, message):
    picture(tmp_path / "a.jpg")
    write(tmp_path / file, content)
    with pytest.raises(UserError, match=message):
        open_dataset(tmp_path)


def test_a_file_in_another_format_given_as_the_data(tmp_path):
    path = write(tmp_path / "project.json", '[{"annotations": [{"from_name": "label"}]}]')
    with pytest.raises(UserError, match="Label Studio's own format"):
        open_dataset(path)


def test_tables_and_labelme_files_give_way_to_what_lies_beside_them(tmp_path):
    voc(tmp_path)
    labelme(tmp_path, objects=PAIR)
    write(tmp_path / "labels.csv", csv_table({"a.jpg": [("cat", BOX)]}))
    assert contents(clean(tmp_path)) == {"a": DOG}
    assert contents(clean(tmp_path, ReadOptions(format="labelme"))) == {"a": PAIR}
    assert contents(clean(tmp_path / "labels.csv")) == {"a": [("cat", BOX)]}


def test_a_folder_with_two_formats_asks_which(tmp_path):
    voc(tmp_path)
    write(tmp_path / "a.txt", "".join(yolo_row(0, box) for _, box in PAIR))
    write(tmp_path / "classes.txt", "dog")
    with pytest.raises(UserError, match=r"voc \(a.xml\) and yolo \(a.txt\).*--reading.format="):
        open_dataset(tmp_path)
    assert contents(clean(tmp_path, ReadOptions(format="voc"))) == {"a": DOG}
    assert contents(clean(tmp_path, ReadOptions(format="yolo"))) == {"a": PAIR}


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


@pytest.mark.slow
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


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "objects", "train", "test"), [("bccd", 4888 - 2, 292, 72), ("raccoon", 217, 160, 40)]
)
def test_real_folders(real_data, name, objects, train, test):
    dataset = open_dataset(real_data / name)
    splits = choose_splits(dataset)
    assert sum(len(example.labels) for example in dataset.examples) == objects
    assert (len(splits.train), len(splits.test), fatal(dataset)) == (train, test, "")
