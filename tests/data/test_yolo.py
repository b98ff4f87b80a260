import pytest

from ssd_jax.core.errors import UserError
from ssd_jax.data import choose_splits, open_dataset
from tests.data.exports import (
    BOX,
    DOG,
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
        ("0 0.5 0.5 0.2 0.2 0.93", "score"),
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
