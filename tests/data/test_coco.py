import json

import numpy as np
import pytest
from pycocotools import mask

from ssd_jax.core.errors import UserError
from ssd_jax.data import ReadOptions, choose_splits, open_dataset
from tests.data.exports import (
    BOX,
    DOG,
    PAIR,
    clean,
    coco,
    coco_document,
    contents,
    fatal,
    names,
    notes,
    picture,
    split_names,
    voc,
    write,
    write_json,
)

CAT = [("cat", BOX)]


def test_the_official_layout(tmp_path):
    for split, name in {"train2017": "1.jpg", "val2017": "2.jpg", "val2014": "3.jpg"}.items():
        coco(tmp_path / f"annotations/instances_{split}.json", {name: DOG}, None, tmp_path / split)
    write_json(tmp_path / "annotations/person_keypoints_val2017.json", coco_document({"2.jpg": []}))
    write_json(tmp_path / "annotations/captions_val2017.json", {"images": [], "annotations": []})
    assert split_names(clean(tmp_path)) == {"train": ["1"], "val": ["2"], "2014-val": ["3"]}


def test_classes_go_by_name_and_each_split_keeps_its_ids(tmp_path):
    train, val = {"dog": 0, "cat": 7, "Cat": 9}, {"cat": 0, "dog": 3, "eel": 7}
    coco(tmp_path / "train.json", {"a.jpg": DOG + CAT}, train)
    coco(tmp_path / "val.json", {"b.jpg": DOG + CAT}, val)
    dataset = clean(tmp_path)
    assert dataset.classes == ("dog", "cat", "Cat", "eel")
    assert contents(dataset) == {"a": DOG + CAT, "b": DOG + CAT}
    assert dataset.category_ids == {"train": train, "val": val, "all": train | {"eel": 10}}


@pytest.mark.parametrize("parent", ["animals", "dog"])
def test_roboflow_with_its_unused_parent_category(tmp_path, parent):
    for split in ("train", "valid"):
        document = coco_document({f"{split}_jpg.rf.0a.jpg": DOG})
        document["categories"] = [
            {"id": 0, "name": parent, "supercategory": "none"},
            {"id": 1, "name": "dog", "supercategory": parent},
        ]
        picture(tmp_path / split / f"{split}_jpg.rf.0a.jpg")
        write_json(tmp_path / split / "_annotations.coco.json", document)
    dataset = clean(tmp_path)
    assert (dataset.classes, dataset.category_ids["val"]) == (("dog",), {"dog": 1})
    assert split_names(dataset) == {"train": ["train_jpg.rf.0a"], "val": ["valid_jpg.rf.0a"]}


def test_cvat_subsets_with_namesakes(tmp_path):
    for subset in ("Train", "Test", "default"):
        images = tmp_path / "images" / subset
        coco(tmp_path / f"annotations/instances_{subset}.json", {"0.png": DOG}, None, images)
    dataset = clean(tmp_path)
    assert [e.image.parent.name for e in dataset.examples] == ["Train", "Test", "default"]
    assert split_names(dataset) == {"train": ["train/0"], "test": ["test/0"]}


def test_crowds_areas_ids_and_number_spellings(tmp_path):
    document = coco_document({"a.jpg": DOG * 2})
    document["images"][0] |= {"id": "17", "width": "64", "height": 32.0}
    document["annotations"][0] |= {"image_id": 17, "iscrowd": 1.0, "area": 5, "category_id": "1"}
    document["annotations"][1] |= {"image_id": 17.0, "iscrowd": False, "bbox": ["8", 4, 32.0, 24]}
    write(tmp_path / "result.json", json.dumps(document).encode("utf-16"))
    picture(tmp_path / "a.jpg")
    dataset = clean(tmp_path)
    (example,) = dataset.examples
    assert contents(dataset) == {"a": DOG * 2} and example.image_id == "17"
    assert (example.crowd.tolist(), example.areas.tolist()) == ([True, False], [5, 32 * 24])


@pytest.mark.parametrize(
    "file_name",
    [r"images\a b.jpg", r"..\..\label-studio\media\upload\4\a b.jpg", "/data/a%20b.JPG"],
)
def test_label_studio_file_names(tmp_path, file_name):
    path = picture(tmp_path / "images/a b.jpg")
    write_json(tmp_path / "result.json", coco_document({file_name: DOG}))
    assert clean(tmp_path).examples[0].image == path


def test_a_file_name_that_several_images_match(tmp_path):
    picture(tmp_path / "images/x/a.jpg")
    picture(tmp_path / "images/y/a.jpg")
    write_json(tmp_path / "result.json", coco_document({"/home/ann/a.jpg": DOG}))
    assert "either images/x/a.jpg or images/y/a.jpg" in fatal(open_dataset(tmp_path))
    chosen = clean(tmp_path, ReadOptions(image_dir="images/y"))
    assert chosen.examples[0].image == tmp_path / "images/y/a.jpg"


def test_a_file_name_cannot_leave_the_folder(tmp_path):
    outside = picture(tmp_path / "private.jpg")
    picture(tmp_path / "data/other.jpg")
    write_json(tmp_path / "data/a.json", coco_document({"../private.jpg": DOG, str(outside): DOG}))
    assert fatal(open_dataset(tmp_path / "data")).count("no such image") == 2
    unread = open_dataset(tmp_path / "data", images=False)
    assert not any(name.startswith(("/", "..")) for name in names(unread.examples))


def test_an_image_in_two_splits_is_left_out_of_training(tmp_path):
    coco(tmp_path / "train.json", {"a.jpg": DOG, "b.jpg": DOG})
    coco(tmp_path / "test.json", {"b.jpg": DOG})
    coco(tmp_path / "everything.json", {"b.jpg": DOG, "a.jpg": DOG})
    splits = choose_splits(clean(tmp_path))
    assert names(splits.train) == ["a"] and [e.image_id for e in splits.test] == [0]


def test_two_files_that_disagree_and_choosing_one(tmp_path):
    coco(tmp_path / "v1.json", {"a.jpg": DOG})
    coco(tmp_path / "v2.json", {"a.jpg": PAIR})
    assert "v2.json (a.jpg): annotates a.jpg, and so does v1.json" in fatal(open_dataset(tmp_path))
    assert contents(clean(tmp_path / "v2.json")) == {"a": PAIR}


def test_predictions_saved_among_the_data_are_not_truth(tmp_path):
    results = coco_document({"a.jpg": DOG * 2})
    results["annotations"] = [each | {"score": 0.5} for each in results["annotations"]]
    coco(tmp_path / "coco/truth.json", {"a.jpg": DOG})
    voc(tmp_path / "voc")
    for folder in (tmp_path / "coco", tmp_path / "voc"):
        write_json(folder / "out/found.json", results)
        write_json(folder / "out/detections.json", results["annotations"])
        write_json(folder / "out/detections_index.json", results | {"annotations": []})
        dataset = open_dataset(folder)
        assert contents(dataset) == {"a": DOG} and not fatal(dataset)


def edited(tmp_path, *changes, objects=PAIR):
    document = coco_document({"a.jpg": objects})
    for annotation, change in zip(document["annotations"], changes, strict=False):
        annotation |= change
    picture(tmp_path / "a.jpg")
    return write_json(tmp_path / "labels.json", document)


@pytest.mark.parametrize("flag", [1, True, "1", 1.0])
def test_an_ignored_object_is_neither_trained_on_nor_counted(tmp_path, flag):
    (example,) = clean(edited(tmp_path, {"ignore": flag}, {"ignore": 0})).examples
    assert example.counted.tolist() == [False, True] and len(example.trained_objects()[1]) == 1


def test_nan_outside_the_box_does_no_harm(tmp_path):
    odd = {"segmentation": float("nan"), "area": float("-inf"), "iscrowd": float("nan")}
    path = edited(tmp_path, odd)
    path.write_text(path.read_text().replace('"dog"', r'"a \", NaN, b"'))
    dataset = clean(path)
    assert dataset.classes == ('a ", NaN, b',)
    assert dataset.examples[0].areas.tolist() == [32 * 24, 16 * 20]


def compressed_mask():
    pixels = np.zeros((32, 64), np.uint8, order="F")
    pixels[4:28, 8:40] = 1
    return {"size": [32, 64], "counts": mask.encode(pixels)["counts"].decode()}


@pytest.mark.parametrize("bbox", [None, [], [0, 0, 0, 0]])
@pytest.mark.parametrize(
    "segmentation",
    [
        [[8, 10, 20, 4, 12, 12], [30, 28, 40, 20, 35, 15]],
        [8, 10, 20, 4, 40, 28],
        {"size": [32, 64], "counts": [8 * 32 + 4, *[24, 8] * 31, 24, 4 + 24 * 32]},
        compressed_mask(),
    ],
)
def test_a_segmentation_gives_a_missing_box(tmp_path, bbox, segmentation):
    path = edited(tmp_path, {"bbox": bbox, "segmentation": segmentation})
    assert contents(clean(path)) == {"a": PAIR}


@pytest.mark.parametrize("entries", [(PAIR, PAIR[::-1]), ([], PAIR), (PAIR, DOG)])
def test_an_image_that_is_listed_twice(tmp_path, entries):
    picture(tmp_path / "a.jpg")
    document = coco_document(dict(zip(("a.jpg", "twin"), entries, strict=True)))
    document["images"][1]["file_name"] = "a.jpg"
    document["images"].append(document["images"][0])
    write_json(tmp_path / "train.json", document)
    assert contents(clean(tmp_path)) == {"a": PAIR}


def test_two_entries_of_an_image_that_disagree(tmp_path):
    path = coco(tmp_path / "train.json", {"a.jpg": DOG, "b.jpg": CAT}, {"dog": 1, "cat": 2})
    path.write_text(path.read_text().replace("b.jpg", "a.jpg"))
    assert "listed twice with different boxes" in fatal(open_dataset(tmp_path))


@pytest.mark.parametrize(
    ("file", "score", "is_truth"),
    [("labels.json", 0.8, True), ("checked.json", 1, True), ("found.json", 0.8, False)],
)
def test_truth_that_carries_scores(tmp_path, file, score, is_truth):
    coco(tmp_path / "train/labels.json", {"a.jpg": DOG})
    path = coco(tmp_path / "val" / file, {"b.jpg": DOG})
    path.write_text(path.read_text().replace('"bbox"', f'"score": {score}, "bbox"'))
    dataset = open_dataset(tmp_path)
    assert ("val" in dataset.splits) == is_truth == ("ignored" not in notes(dataset))


def test_areas_show_corners_that_would_fit_as_sizes(tmp_path):
    corners = {"bbox": [4, 2, 20, 12], "area": 160}, {"bbox": [10, 6, 30, 16], "area": 200}
    path = edited(tmp_path, *corners)
    assert "`area` shows that `bbox` holds two corners" in fatal(open_dataset(path))
    assert contents(clean(path, ReadOptions(box_layout="corners"))) == {
        "a": [("dog", (4, 2, 20, 12)), ("dog", (10, 6, 30, 16))]
    }


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("]}]}", "", "not valid JSON"),
        ('"category_id": 1', '"category_id": 2', "category_id 2"),
        ("[8, 4, 32, 24]", "[8, 4, 32]", "bbox of four"),
        ("[8, 4, 32, 24]", '["8,5", 4, 32, 24]', "annotations[0].bbox[0]"),
        ("[8, 4, 32, 24]", "[0.1, 0.2, 0.5, 0.5]", "look like fractions"),
        ("[8, 4, 32, 24]", "[8, NaN, 32, 24]", "NaN or null in its bbox"),
        ("[8, 4, 32, 24]", '[], "segmentation": [[1]]', "bbox of four"),
        ('"b.jpg"', '"a.jpg", "id": NaN', "NaN"),
        ('"id": 1, "file_name"', '"id": 0, "file_name"', "same id"),
        ('"image_id": ', '"image_id": 7', "image_id is not among"),
        ('"categories"', '"kinds"', "categories"),
    ],
)
def test_a_damaged_file_is_named_with_its_cause(tmp_path, old, new, cause):
    path = coco(tmp_path / "labels.json", {"a.jpg": DOG, "b.jpg": DOG})
    path.write_text(path.read_text().replace(old, new))
    message = fatal(open_dataset(tmp_path))
    assert message.startswith("labels.json") and cause in message


@pytest.mark.parametrize("text", ["", '{"ima'])
def test_a_ruined_test_file_is_not_passed_over(tmp_path, text):
    coco(tmp_path / "train.json", {"a.jpg": DOG})
    write(tmp_path / "test.json", text)
    assert "test.json: is not valid JSON" in fatal(open_dataset(tmp_path))


def test_an_empty_file_is_named(tmp_path):
    write(tmp_path / "boxes.json", "")
    with pytest.raises(UserError, match=r"boxes\.json is empty"):
        open_dataset(tmp_path)
