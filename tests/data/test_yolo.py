import numpy as np
import pytest

from ssd_jax.core.errors import UserError
from ssd_jax.data import choose_splits, open_dataset
from ssd_jax.data.formats.yolo_rows import RowForm, choose_form
from tests.data.exports import (
    BOX,
    DOG,
    PAIR,
    clean,
    contents,
    fatal,
    names,
    notes,
    picture,
    split_names,
    write,
    write_json,
    yolo,
    yolo_row,
)


def test_ultralytics(tmp_path):
    for split in ("a", "b"):
        yolo(tmp_path, "0", yolo_row(1), f"images/{split}", f"labels/{split}")
    classes = "names:\n  1: no\n  0: 010\n  2: No\n"
    write(
        tmp_path / "pets.yaml",
        f"path: ../datasets/pets\ntrain: images/a\nval: [images/b]\ntest:\n{classes}",
    )
    dataset = clean(tmp_path)
    assert dataset.classes == ("010", "no", "No")
    assert contents(dataset) == {"a/0": [("no", BOX)], "b/0": [("no", BOX)]}
    assert split_names(dataset) == {"train": ["a/0"], "val": ["b/0"]}


def test_a_yaml_file_kept_apart_from_its_data(tmp_path):
    yolo(tmp_path / "datasets/pets")
    config = write(
        tmp_path / "cfg/pets.yaml", "path: ../datasets/pets\ntrain: images\nnames: [dog]"
    )
    assert split_names(clean(config)) == {"train": ["a"]}


def test_roboflow_with_polygons_and_a_split_that_it_did_not_write(tmp_path):
    root = tmp_path / "export"
    yolo(tmp_path / "train", "stranger")
    yolo(root / "train", "a", "0 0.125 0.5 0.25 0.125 0.625 0.25 0.5 0.875")
    yolo(root / "valid", "b")
    splits = "train: ../train/images\nval: ../valid/images\ntest: ../test/images\n"
    write(root / "data.yaml", f"{splits}\nnc: 1\nnames: ['dog']\n\nroboflow:\n  version: 1\n")
    write(root / "README.roboflow.txt", "pets - v1 2024-01-01")
    dataset = open_dataset(root)
    assert contents(dataset) == {"a": DOG, "b": DOG}
    assert split_names(dataset) == {"train": ["a"], "val": ["b"]}
    assert (
        notes(dataset) == "data.yaml: no images were found at '../test/images', where it puts test"
    )


def test_darknet_as_cvat_writes_it(tmp_path):
    for name in "abc":
        yolo(tmp_path, name, None, "obj_train_data", "obj_train_data")
    write(
        tmp_path / "obj.data",
        "classes = 1\ntrain = data/train.txt\nvalid=data/v.txt\nnames = data/obj.names",
    )
    write(tmp_path / "obj.names", "dog\n")
    write(tmp_path / "coco.names", "person\n")
    write(tmp_path / "train.txt", "data/obj_train_data/a.jpg\n")
    write(tmp_path / "v.txt", "data/obj_train_data/b.jpg\n")
    dataset = clean(tmp_path)
    assert contents(dataset) == dict.fromkeys("abc", DOG)
    assert split_names(dataset) == {"train": ["a"], "val": ["b"]}


def test_label_studio(tmp_path):
    yolo(tmp_path, "cb06-a")
    write(tmp_path / "classes.txt", "dog\n")
    write_json(tmp_path / "notes.json", {"categories": [{"id": 0, "name": "dog"}], "info": {}})
    write(tmp_path / "labels_backup/cb06-a.txt", yolo_row() * 2)
    picture(tmp_path / "predictions/cb06-a.jpg")
    dataset = open_dataset(tmp_path)
    assert contents(dataset) == {"cb06-a": DOG} and "labels_backup: ignored" in notes(dataset)


def test_labelimg_lists_classes_in_each_folder_in_its_own_order(tmp_path):
    for split, classes, index in (("train", "dog\ncat", 0), ("test", "cat\ndog", 1)):
        yolo(tmp_path, split + "_1", yolo_row(index), split, split)
        write(tmp_path / split / "classes.txt", classes)
    assert contents(clean(tmp_path)) == {"test_1": DOG, "train_1": DOG}


def test_class_lists_that_disagree(tmp_path):
    yolo(tmp_path)
    write(tmp_path / "data.yaml", "names: [dog, cat]")
    write(tmp_path / "classes.txt", "cat\ndog")
    assert "classes.txt: lists other classes than data.yaml" in fatal(open_dataset(tmp_path))


def test_without_names_classes_are_numbers(tmp_path):
    yolo(tmp_path, rows=yolo_row(10) + yolo_row(2))
    dataset = open_dataset(tmp_path)
    assert dataset.classes == ("2", "10") and "named by number" in notes(dataset)


def test_keypoints_after_the_box(tmp_path):
    yolo(tmp_path, rows=yolo_row().strip() + " 0.9 0.9 2 0.1 0.1 2")
    write(tmp_path / "data.yaml", "names: [dog]\nkpt_shape: [2, 3]")
    assert contents(clean(tmp_path)) == {"a": DOG}


def long_rows(tmp_path, row):
    """Writes PAIR twice, with `row(x, y, width, height)` for each box's numbers."""
    boxes = [map(float, yolo_row(0, box).split()[1:]) for _, box in PAIR]
    rows = "".join(f"0 {' '.join(map(str, row(*box)))}\n" for box in boxes)
    for name in "ab":
        yolo(tmp_path, name, rows)
    write(tmp_path / "classes.txt", "dog")
    return open_dataset(tmp_path)


def diamond(x, y, w, h):
    return x - w / 2, y, x, y - h / 2, x + w / 2, y, x, y + h / 2


@pytest.mark.parametrize(
    "row",
    [
        lambda x, y, w, h: (x, y, w, h, 0.87),
        lambda x, y, w, h: (x, y, w, h, round(100 * x)),
        lambda x, y, w, h: (x, y, w, h, 0.87, 1),
        lambda x, y, w, h: (x, y, w, h, 0.87, *[41][: x > 0.5]),
        lambda x, y, w, h: (x, y, w, h, 7, 0.87),
        lambda x, y, w, h: (0.97, x, y, w, h),
        lambda x, y, w, h: (x, y, w, h, x, y, 2),
        lambda x, y, w, h: (x, y, w, h, x - w / 3, y, 1, 0, 0, 0),
        lambda x, y, w, h: (x, y, w, h, x - w / 3, y, 0.93, x, y + h / 3, 0.04),
        lambda x, y, w, h: (x, y, w, h, x - w / 3, y, x + w / 3, y),
        lambda x, y, w, h: (x, y, w, h, x, y + h / 9),
        lambda x, y, w, h: (x, y, w, h, *(x, y, 2) * 17, 0.87),
        lambda *box: (*diamond(*box), 0.87),
        lambda *box: (*diamond(*box), 0.87, 2),
    ],
)
def test_confidences_track_ids_and_keypoints_are_no_part_of_the_box(tmp_path, row):
    dataset = long_rows(tmp_path, row)
    assert contents(dataset) == {"a": PAIR, "b": PAIR} and "kept only the boxes" in notes(dataset)


def test_a_number_that_two_boxes_share_is_no_track_id(tmp_path):
    assert "If it is an angle" in fatal(long_rows(tmp_path, lambda *box: (*box, 45)))


@pytest.mark.parametrize("vertices", [3, 4, 5, 8, 40])
def test_polygons_that_would_fit_as_a_box_and_keypoints_stay_polygons(vertices):
    rng = np.random.default_rng(vertices)
    angles = (np.arange(vertices) + rng.uniform(0, 0.4, (30, vertices))) * 2 * np.pi / vertices
    points = rng.uniform(0.4, 0.5, (30, 1, 2)) + 0.05 * np.dstack([np.cos(angles), np.sin(angles)])
    assert choose_form(points.reshape(30, -1).tolist()) is RowForm.POLYGONS


def test_rectangles_that_repeat_their_first_corner_stay_polygons():
    rings = [[x, 0.4, x + 0.1, 0.4, x + 0.1, 0.5, x, 0.5, x, 0.4] for x in (0.3, 0.35, 0.4, 0.45)]
    assert choose_form(rings) is RowForm.POLYGONS


def test_polygons_that_end_on_the_edge_have_no_track_id():
    lanes = [[0.1, 1, 0.4, top, 0.6, top, 0.9, 1] for top in (0.3, 0.4, 0.5, 0.6)]
    assert choose_form(lanes) is RowForm.POLYGONS


def test_label_studios_notes_number_the_classes(tmp_path):
    yolo(tmp_path, rows=yolo_row(3))
    write(tmp_path / "classes.txt", "dog\ncat\n")
    categories = [{"id": "3", "name": "dog"}, {"id": "1", "name": "cat"}]
    write_json(tmp_path / "notes.json", {"categories": categories})
    dataset = clean(tmp_path)
    assert (dataset.classes, contents(dataset)) == (("cat", "dog"), {"a": DOG})
    write(tmp_path / "classes.txt", "hound\ncat\n")
    assert "notes.json: lists other classes" in fatal(open_dataset(tmp_path))


@pytest.mark.parametrize(
    ("text", "classes"),
    [
        ("# my classes\n#\ndog\n#old\ncat  # the small ones", ("dog", "cat")),
        ("```\ndog\ncat\n```", ("dog", "cat")),
        ("#\n#8 screw\nC#\ntooth # 12", ("#", "#8 screw", "C#", "tooth # 12")),
        ("кот\nпёс", ("кот", "пёс")),
    ],
)
def test_comments_in_a_class_list(tmp_path, text, classes):
    yolo(tmp_path)
    write(tmp_path / "classes.txt", text)
    assert clean(tmp_path).classes == classes


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_encodings_spacing_and_number_spellings(tmp_path, encoding):
    yolo(tmp_path, rows="\r\n 1.0\t.375  5e-1 +0.5 0.750 \r\n\r\n".encode(encoding))
    write(tmp_path / "labels/classes.txt", "dog \r\n猫 \r\n\r\n".encode(encoding))
    assert contents(clean(tmp_path)) == {"a": [("猫", BOX)]}


def test_missing_and_empty_label_files_are_background(tmp_path):
    yolo(tmp_path)
    yolo(tmp_path, "empty", "")
    picture(tmp_path / "images/missing.jpg")
    write(tmp_path / "classes.txt", "dog")
    dataset = open_dataset(tmp_path)
    assert contents(dataset) == {"a": DOG, "empty": [], "missing": []}
    assert "took 1 image with no label file as background" in notes(dataset)


@pytest.mark.parametrize("labels", ["labels", "images"])
def test_labels_and_images_whose_names_differ(tmp_path, labels):
    yolo(tmp_path, labels=labels).rename(tmp_path / labels / "frame_a.txt")
    message = fatal(open_dataset(tmp_path))
    assert "frame_a.txt" in message and "images/a.jpg" in message and "names probably" in message


def test_train_and_val_that_are_one_folder(tmp_path):
    for name in "abcde":
        yolo(tmp_path, name)
    write(tmp_path / "data.yaml", "train: images\nval: images\nnames: [dog]")
    splits = choose_splits(clean(tmp_path))
    assert splits.test_name == "fifth-of-train"
    assert sorted(names(splits.train) + names(splits.test)) == list("abcde")


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("0 24 16 32 24", "looks like pixels"),
        ("1 0.5 0.5 0.2 0.2", "class index 1 is not in the list of 1 class"),
        ("-1 0.5 0.5 0.2 0.2", "class index -1"),
        ("0 0,5 0,5 0,2 0,2", "decimal points"),
        ("0 0.5 0.5 nan 0.2", "not numbers"),
        ("0 0.5 0.5 0.2", "4 numbers"),
        ("0 0.5 0.5 0.2 0.2 0.003", "confidence score"),
        ("0 0.5 0.5 0.2 0.2 1.57", "rotated boxes"),
        ("0 0.5 0.5 0.2 0.2 0 0.4 0.4 0.2 0.3", "10 numbers"),
    ],
)
def test_a_bad_row_is_named_with_its_cause(tmp_path, row, cause):
    yolo(tmp_path, rows="\n" + row)
    write(tmp_path / "classes.txt", "dog")
    message = fatal(open_dataset(tmp_path))
    assert message.startswith("labels/a.txt: line 2: ") and cause in message


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        ("data.yaml", "names: [dog", "not valid YAML"),
        ("data.yaml", "nc: 2\nnames: [dog]", "nc: 2"),
        ("data.yaml", "names: {1: dog}", "numbered from 0"),
        ("data.yaml", "names:\n  0: dog\n  0: cat", "twice"),
        ("data.yaml", "a: &a [x, x]\nb: &b [*a, *a]\nnames: [*b, *b]", "must be text"),
        ("classes.txt", "狗".encode("gbk"), "save it as UTF-8"),
        ("classes.txt", "猫\n石头".encode("gbk"), "save it as UTF-8"),
    ],
)
def test_a_bad_class_list_is_named_with_its_cause(tmp_path, file, content, cause):
    yolo(tmp_path)
    write(tmp_path / file, content)
    message = fatal(open_dataset(tmp_path))
    assert message.startswith(file) and cause in message


def test_yaml_runs_nothing(tmp_path):
    yolo(tmp_path)
    call = f"!!python/object/apply:os.mkdir ['{tmp_path}/ran']"
    write(tmp_path / "data.yaml", f"names: [dog]\ndownload: {call}")
    assert contents(clean(tmp_path)) == {"a": DOG} and not (tmp_path / "ran").exists()


def test_two_yaml_files_ask_for_a_choice(tmp_path):
    yolo(tmp_path)
    write(tmp_path / "a.yaml", "names: [dog]")
    write(tmp_path / "b.yaml", "names: [cat]")
    with pytest.raises(UserError, match=r"a\.yaml and .*b\.yaml"):
        open_dataset(tmp_path)
    assert clean(tmp_path / "b.yaml").classes == ("cat",)
