import json
import resource
from pathlib import Path

import numpy as np
import pytest
from pycocotools.coco import COCO

from ssd_jax.core.errors import UserError
from ssd_jax.metrics import CocoWriter, VocWriter, read_detections
from tests.metrics.scenes import CLASSES, dataset, example, prediction, random_scenes

BOX = [10, 20, 110, 70]
both_writers = pytest.mark.parametrize("writer", [VocWriter, CocoWriter])


def write(writer, folder, examples, predictions, **options):
    with writer(folder, predictions[0].classes, **options) as results:
        for each, found in zip(examples, predictions, strict=True):
            results.add(each.name, found, each.image_id)


def read(path, examples, classes=CLASSES, **more):
    return read_detections(path, dataset(examples, classes, **more), examples)


def rows(found):
    return sorted(zip(found.names, found.scores.tolist(), found.boxes.tolist(), strict=True))


def coco_file(folder, content):
    (folder / "other.json").write_text(json.dumps(content))
    return folder / "other.json"


def record(image_id, category_id=1, **changes):
    ids = {"image_id": image_id, "category_id": category_id}
    return {**ids, "bbox": [10, 20, 100, 50], "score": 0.5, **changes}


@both_writers
def test_what_is_written_reads_back(writer, tmp_path):
    examples, predictions = random_scenes(0)
    write(writer, tmp_path, examples, predictions)
    assert list(map(rows, read(tmp_path, examples))) == list(map(rows, predictions))


@both_writers
def test_neighbouring_float32_scores_stay_apart(writer, tmp_path):
    scores = np.float32([1, np.nextafter(np.float32(1), np.float32(0)), 1e-12])
    write(writer, tmp_path, [example()], [prediction([BOX] * 3, scores=scores)])
    np.testing.assert_array_equal(np.float32(read(tmp_path, [example()])[0].scores), scores)


@both_writers
def test_any_name_reads_back_and_stays_inside_the_folder(writer, tmp_path):
    classes = ["../../up", "a/b", "a%2Fb", "a_b", "A", "a", "é", "e\u0301", "x\ny", "7", "det_a_b"]
    classes += ["猫" * 100, "猫" * 101, "traffic light", "c:\\d"]
    names = ["two words 1", " edge ", "line\nbreak", "v1.2", "v1", "写真\u3000一", "bad\udce9"]
    examples = [example(name=name) for name in names]
    labels = range(1, len(classes) + 1)
    predictions = [
        prediction([[i, 0, 50, label] for label in labels], labels, [0.5] * len(labels), classes)
        for i in range(len(names))
    ]
    folder = tmp_path / "deep" / "out"
    write(writer, folder, examples, predictions)
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert {file.parent for file in files} == {folder}
    assert len({file.name.casefold() for file in files}) == len(files)
    assert list(map(rows, read(folder, examples, classes))) == list(map(rows, predictions))


@both_writers
def test_no_detections_read_back_as_none(writer, tmp_path):
    write(writer, tmp_path, [example()], [prediction()])
    assert read(tmp_path, [example()])[0].boxes.shape == (0, 4)


@both_writers
def test_an_interrupted_writer_leaves_earlier_results_as_they_were(writer, tmp_path):
    write(writer, tmp_path, [example()], [prediction([BOX])])
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    with pytest.raises(KeyboardInterrupt), writer(tmp_path, CLASSES) as results:
        results.add("b", prediction([BOX]))
        raise KeyboardInterrupt
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


def test_devkit_files_have_the_devkits_names_and_columns(tmp_path):
    write(VocWriter, tmp_path, [example(name="000001")], [prediction([BOX], [2], [0.25])])
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {
        "comp4_det_test_cat.txt": "",
        "comp4_det_test_dog.txt": "000001 0.25 10.000 20.000 110.000 70.000\n",
        "comp4_det_test_horse.txt": "",
    }
    with pytest.raises(UserError, match="another detector's results"), VocWriter(tmp_path, ["cat"]):
        pass


def test_more_classes_than_file_handles(tmp_path):
    classes = [f"c{number}" for number in range(600)]
    found = prediction([BOX] * 600, range(1, 601), classes=classes)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, limits[1]))
    try:
        write(VocWriter, tmp_path, [example()], [found])
        assert read(tmp_path, [example()], classes)[0].names == classes
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_pycocotools_loads_the_results_with_the_users_own_ids(tmp_path):
    examples = [example(image_id=0), example(name="000000000139"), example(name="new")]
    predictions = [prediction([BOX], [label]) for label in (1, 2, 3)]
    write(CocoWriter, tmp_path, examples, predictions, category_ids={"dog": 0, "cat": 17})
    index = COCO(tmp_path / "detections_index.json")
    first, second, third = index.loadRes(str(tmp_path / "detections.json")).anns.values()
    assert (first["image_id"], first["category_id"], first["bbox"]) == (0, 17, [10, 20, 100, 50])
    assert (second["image_id"], second["category_id"]) == (139, 0)
    assert index.imgs[third["image_id"]]["file_name"] == "new"
    assert index.cats[third["category_id"]] == {"id": 18, "name": "horse"}


def test_our_results_pair_by_name_with_data_that_has_other_ids(tmp_path):
    written = [example(name="a", image_id=1), example(name="b", image_id=2)]
    write(CocoWriter, tmp_path, written, [prediction([BOX], [1]), prediction([BOX], [2])])
    others = [example(name="a", image_id=2), example(name="b", image_id=1)]
    found = read(tmp_path, others, category_ids={"all": {"dog": 1, "cat": 2}})
    assert [each.names for each in found] == [["cat"], ["dog"]]


def test_a_bare_list_goes_by_the_ids_of_its_split(tmp_path):
    train, test = [example(name="a", image_id=0)], [example(name="b", image_id=0)]
    ids = {"train": {"cat": 0, "dog": 5}, "test": {"dog": 0, "cat": 5}, "all": {"cat": 0, "dog": 5}}
    data = dataset(train + test, splits={"train": train, "test": test}, category_ids=ids)
    file = coco_file(tmp_path, [record(0, 0)])
    assert rows(read_detections(file, data, test)[0]) == [("dog", 0.5, BOX)]
    with pytest.raises(UserError, match="image_id 0 stands for nothing, or for several"):
        read_detections(file, data, data.examples)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ([record(1), record(0)], "detection 2: its image_id 0"),
        ([record(1, 0)], "its category_id 0"),
        ([record(1, score=float("nan"))], "detection 1: expected"),
        ([record(1, bbox=[1, 2, 3])], "detection 1: expected"),
        ([record(1, bbox=[0.1, 0.2, 0.3, 0.4])], "fractions"),
        ([[1, 2]], "detection 1: expected"),
        ({"annotations": [{"image_id": 1, "category_id": 1, "bbox": BOX}]}, "a `score`"),
        ({"annotations": [], "images": [{"id": 1}]}, "needs an `id` and a `file_name`"),
        ({"annotations": [record(1)], "images": [{"id": 1, "file_name": "z.jpg"}]}, "'z.jpg'"),
        ({"annotations": [record(1)], "categories": [{"id": 1, "name": "Cat"}]}, "No class"),
        ({"boxes": []}, "not a list of detections"),
    ],
)
def test_coco_results_that_cannot_be_trusted_are_refused(tmp_path, content, message):
    with pytest.raises(UserError, match=message) as error:
        read(coco_file(tmp_path, content), [example(image_id=1)], category_ids={"all": {"cat": 1}})
    assert "other.json" in str(error.value)


def test_boxes_in_the_other_formats_layout_are_refused(tmp_path):
    one = example(image_id=1)
    corners = [[one.width * n // 10, 20, one.width * (n + 3) // 10, 70] for n in range(2, 7)]
    file = coco_file(tmp_path, [record(1, bbox=box) for box in corners])
    with pytest.raises(UserError, match=r"other.json: 3 of 5 boxes.*fit as two corners"):
        read(file, [one], category_ids={"all": {"cat": 1}})
    lines = [f"a 0.5 {x0} {y0} {x1 - x0} {y1 - y0}\n" for x0, y0, x1, y1 in corners]
    (tmp_path / "dog.txt").write_text("".join(lines) + "a 0.5 20 30 10 10")
    with pytest.raises(UserError, match="fit as a corner and a size"):
        read(tmp_path, [one])


def test_category_ids_mean_nothing_for_data_without_any(tmp_path):
    with pytest.raises(UserError, match="category_id 1 stands for nothing"):
        read(coco_file(tmp_path, [record(7)]), [example(name="000007")])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("name", ["comp3_1f2e_det_val_dog.txt", "det_test_dog.txt", "dog.txt"])
def test_devkit_files_as_other_tools_save_them(tmp_path, name, encoding):
    (tmp_path / name).write_bytes("C:\\x\\é 1.jpg\t5e-1  10 20 110 70 \r\n\r\n".encode(encoding))
    (tmp_path / f"._{name}").write_bytes(b"\0\5\26\7")
    (tmp_path / "notes.txt").write_text("not results")
    assert rows(read(tmp_path, [example(name="é 1")])[0]) == [("dog", 0.5, BOX)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a 0.5 1 2 30 40\na 0.5 1 2 30\n", "dog.txt, line 2"),
        ("a 0,5 1 2 30 40", "dog.txt, line 1"),
        ("a nan 1 2 30 40", "dog.txt, line 1"),
        ("a 10 20 30 40 0.5", "end before they start"),
        ("b 0.5 1 2 30 40", "images that the data lacks, such as 'b'"),
        ("x/a.jpg 0.5 1 2 30 40\ny/a.jpg 0.5 1 2 30 40", "both stand for"),
    ],
)
def test_devkit_results_that_cannot_be_trusted_are_refused(tmp_path, text, message):
    (tmp_path / "dog.txt").write_text(text)
    with pytest.raises(UserError, match=message):
        read(tmp_path, [example()])


def test_namesakes_are_told_apart_by_folder_and_other_splits_are_left_out(tmp_path):
    train, test = (example(name=f"{at}-1", image=Path(at, "1.jpg")) for at in ("train", "test"))
    data, file = dataset([train, test]), tmp_path / "dog.txt"
    file.write_text("/mnt/train/1.jpg 0.9 1 2 30 40\ntest/1 0.5 10 20 110 70")
    assert rows(read_detections(file, data, [test])[0]) == [("dog", 0.5, BOX)]
    file.write_text("train/1 0.9 1 2 30 40")
    with pytest.raises(UserError, match="another split"):
        read_detections(file, data, [test])
    file.write_text("1 0.9 1 2 30 40")
    with pytest.raises(UserError, match="could be any of"):
        read_detections(file, data, [train, test])


def test_a_path_without_results_or_with_two_sets_is_refused(tmp_path):
    for path, message in [(tmp_path, "Found no"), (tmp_path / "gone", "gone cannot be read")]:
        with pytest.raises(UserError, match=message):
            read(path, [example()])
    for writer in (VocWriter, CocoWriter):
        write(writer, tmp_path, [example()], [prediction([BOX])])
    with pytest.raises(UserError, match="both devkit files and"):
        read(tmp_path, [example()])
    (tmp_path / "detections.json").write_text("[{")
    with pytest.raises(UserError, match="not valid JSON"):
        read(tmp_path / "detections.json", [example()])
