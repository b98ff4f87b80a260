"""Pre-labels, as our own reader and supervision read them."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

from ssd_jax.data import fingerprint, load_pixels, open_dataset
from tests.data.test_reading import WRITERS
from tests.inference.videos import write_video
from tests.results.blocks import BLUE, GREEN, RED, blocks, find_blocks, photo

NAMES = ("no", "a: <b> & 猫", "007")
WANTED = {
    "a_x": {"no": RED},
    "b_x": {NAMES[1]: GREEN},
    "turned": {"no": RED, NAMES[1]: GREEN},
    "mirrored": {"no": RED},
    "classes~2": {"no": RED},
    "nothing": {},
    "clip_000001": {"no": GREEN},
    "clip~2_000000": {},
    "clip~2_000001": {"no": RED},
}
every_form = pytest.mark.parametrize("form", ["yolo", "voc", "coco"])


@pytest.fixture
def labelled(form, predict, finder, tmp_path):
    finder.classes, folder = NAMES, tmp_path / "in"
    photo(folder / "a/x.jpeg", RED)
    photo(folder / "b/x.png", None, GREEN)
    photo(folder / "classes.bmp", RED)
    photo(folder / "nothing.jpg", None, None, BLUE)
    photo(folder / "clip_000001.jpg", GREEN)
    write_video(folder / "clip.mp4", [blocks(), blocks(RED)])
    stored = {"turned": (6, np.rot90(blocks(RED, GREEN))), "mirrored": (2, blocks(RED)[:, ::-1])}
    for name, (orientation, pixels) in stored.items():
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = orientation
        Image.fromarray(pixels).save(folder / f"{name}.jpg", exif=exif, quality=100, subsampling=0)
    predict("in", "--out=out", f"--format=labels-{form}")
    return tmp_path / "out"


def assert_wanted(found, tolerance=1e-3):
    assert {name: set(boxes) for name, boxes in found.items()} == {
        name: set(boxes) for name, boxes in WANTED.items()
    }
    for name, boxes in WANTED.items():
        for class_name, box in boxes.items():
            np.testing.assert_allclose(found[name][class_name], box, atol=tolerance)


@every_form
def test_we_read_back_the_same_boxes_on_the_same_pixels(labelled):
    dataset = open_dataset(labelled)
    assert not dataset.problems
    classes = ["", *dataset.classes]
    pairs = {e.name: zip(e.labels, e.boxes, strict=True) for e in dataset.examples}
    assert_wanted({name: {classes[i]: box for i, box in each} for name, each in pairs.items()})
    shown = {e.name: find_blocks(load_pixels(e)).items() for e in dataset.examples}
    assert_wanted({n: {NAMES[i - 1]: box for i, box in each if i < 3} for n, each in shown.items()})
    assert not any(Image.open(example.image).getexif() for example in dataset.examples)
    copy = next(labelled.rglob("a_x.jpg"))
    assert copy.read_bytes() == Path("in/a/x.jpeg").read_bytes()


@pytest.mark.slow
@every_form
def test_supervision_loads_them(form, labelled):
    sets = pytest.importorskip("supervision").DetectionDataset
    dataset = {
        "yolo": lambda: sets.from_yolo("out/images", "out/labels", "out/data.yaml"),
        "voc": lambda: sets.from_pascal_voc("out/JPEGImages", "out/Annotations"),
        "coco": lambda: sets.from_coco("out/images", "out/annotations/instances_default.json"),
    }[form]()
    found = {
        Path(path).stem: {dataset.classes[i]: box for box, _, _, i, *_ in detections}
        for path, _, detections in dataset
    }
    assert_wanted(found, 1 if form == "voc" else 1e-3)  # it counts VOC's pixels from 1


@every_form
def test_pre_labels_without_any_object_are_a_data_set(form, predict, tmp_path):
    predict(photo(tmp_path / "a.jpg"), "--out=out", f"--format=labels-{form},pictures,csv,crops")
    assert [(e.name, len(e.labels)) for e in open_dataset("out").examples] == [("a", 0)]


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("out", ["test", "labels"])
@every_form
def test_no_result_among_the_data_changes_it(writer, out, form, predict, tmp_path, capsys):
    data = tmp_path / "data"
    data.mkdir()
    writer(data, {"a": [("dog", (1, 2, 30, 20))], "b": [("dog", (5, 5, 20, 20))]}, ["dog"], ["b"])
    before = open_dataset(data)
    for name in ("a", "b", "new"):
        photo(tmp_path / f"in/{name}.png", RED)
    formats = f"--format=labels-{form},pictures,json,csv,counts,crops,voc,coco"
    predict("in", f"--out={data / out / 'new'}", formats)
    after = open_dataset(data)
    assert "Left out the pre-labels" in capsys.readouterr().err
    assert fingerprint(after.examples) == fingerprint(before.examples)
    assert (after.splits.keys(), after.problems) == (before.splits.keys(), before.problems)
    assert len(open_dataset(data / out / "new").examples) == 3


def test_pre_labels_join_a_data_folder_only_by_the_users_own_act(predict, tmp_path):
    predict(photo(tmp_path / "a.jpg", RED), "--out=data", "--format=labels-voc")
    shutil.rmtree("data/.ssd-jax")
    new = photo(tmp_path / "b.jpg", RED)
    assert "folder of their own" in predict(new, "--out=data", "--format=labels-voc", status=1)
    predict(new, "--out=data/Annotations/more", "--format=labels-voc")
    assert len(open_dataset("data").examples) == 1
    shutil.rmtree("data/Annotations/more/.ssd-jax")
    assert len(open_dataset("data").examples) == 2
