import pytest

from ssd_jax.data import ReadOptions, choose_splits, open_dataset
from tests.data.exports import (
    BOX,
    DOG,
    HEIGHT,
    WIDTH,
    clean,
    contents,
    devkit,
    fatal,
    names,
    notes,
    picture,
    split_names,
    voc,
    voc_xml,
    write,
)


def test_decimal_coordinates_and_difficult_flags(tmp_path):
    voc(tmp_path, "a", [("dog", (8.5, "4.", " 4e1 ", "+28"))])
    voc(tmp_path, "b", inside="<difficult>1</difficult>")
    dataset = clean(tmp_path)
    assert contents(dataset) == {"a": [("dog", (8.5, 4, 40, 28))], "b": DOG}
    assert [example.difficult.tolist() for example in dataset.examples] == [[False], [True]]


@pytest.mark.parametrize("size", [None, (0, 0), ("", "")])
@pytest.mark.parametrize("images", [True, False])
def test_the_image_gives_a_missing_size(tmp_path, size, images):
    voc(tmp_path, size=size)
    (example,) = clean(tmp_path, images=images).examples
    assert (example.width, example.height) == (WIDTH, HEIGHT)


def test_parts_and_owners_are_not_objects(tmp_path):
    part = voc_xml([("head", (9, 5, 12, 9))], None).replace("object>", "part>")[13:-14]
    voc(tmp_path, extra="<owner><name>Ann</name></owner>", inside=part)
    assert "<part>" in (tmp_path / "a.xml").read_text()
    assert contents(clean(tmp_path)) == {"a": DOG}


@pytest.mark.parametrize("image", ["my 猫.v1.JPG", "my 猫.v1.jpeg", "MY 猫.V1.png", "my 猫.v1.jpg"])
def test_pairs_by_the_annotations_own_name(tmp_path, image):
    path = picture(tmp_path / "photos" / image, format="PNG")
    picture(tmp_path / "elsewhere/stale.jpg")
    write(tmp_path / "xml/my 猫.v1.xml", voc_xml(extra="<filename>stale.jpg</filename>"))
    (example,) = clean(tmp_path).examples
    assert (example.name, example.image) == ("my 猫.v1", path)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "GB2312", "Shift_JIS"])
def test_encodings_and_line_ends(tmp_path, encoding):
    declared = encoding.removesuffix("-sig")
    text = f'<?xml version="1.0" encoding="{declared}"?>\n\n' + voc_xml([("猫", BOX)])
    voc(tmp_path).write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert contents(clean(tmp_path)) == {"a": [("猫", BOX)]}


def test_junk_files_are_not_examples(tmp_path):
    voc(tmp_path)
    for junk in ("._a.xml", ".DS_Store", "Thumbs.db", "__MACOSX/a.xml", "classes.txt", "._a.jpg"):
        write(tmp_path / junk, b"\0\5\26\7")
    assert contents(clean(tmp_path)) == {"a": DOG}


def test_backups_beside_the_standard_folders_are_ignored(tmp_path):
    devkit(tmp_path, "a")
    write(tmp_path / "Annotations_old/a.xml", voc_xml([("cat", BOX)]))
    write(tmp_path / "backup/Annotations/gone.xml", voc_xml([("cat", BOX)]))
    picture(tmp_path / "JPEGImages copy/a.jpg")
    picture(tmp_path / "SegmentationClass/a.png")
    dataset = open_dataset(tmp_path)
    assert contents(dataset) == {"a": DOG}
    assert dataset.examples[0].image == tmp_path / "JPEGImages/a.jpg"
    assert "Annotations_old: ignored 1 file" in notes(dataset)


def test_a_devkit_trains_on_both_years_and_tests_on_2007(tmp_path):
    devkit(tmp_path / "VOC2007", "abc", trainval="ab", test="c", dog_test=["c  1", "a -1"])
    devkit(tmp_path / "VOC2012", "def", trainval="d", test=["f", "not_public"])
    dataset = clean(tmp_path)
    splits = choose_splits(dataset)
    assert (names(splits.train), names(splits.test)) == (["a", "b", "d"], ["c"])
    assert names(dataset.examples) == list("abcdef")
    assert set(dataset.splits) == {
        "trainval",
        "test",
        "2007-trainval",
        "2007-test",
        "2012-trainval",
    }


def test_a_devkit_with_one_year_and_no_test_list_scores_val(tmp_path):
    devkit(tmp_path / "VOCdevkit/VOC2012", "abc", trainval="abc", train="ab", val="c")
    splits = choose_splits(clean(tmp_path))
    assert (splits.train_name, names(splits.train), names(splits.test)) == (
        "train",
        ["a", "b"],
        ["c"],
    )


def test_cvat_subsets_with_namesakes_and_a_rotated_box(tmp_path):
    devkit(tmp_path, ["x/0", "y/0"], Train=["x/0"], Validation=["y/0"])
    turned = (
        "<attributes><attribute><name>rotation</name><value>90.0</value></attribute></attributes>"
    )
    write(tmp_path / "Annotations/y/0.xml", voc_xml(inside=turned))
    dataset = clean(tmp_path)
    assert split_names(dataset) == {"train": ["x/0"], "val": ["y/0"]}
    assert contents(dataset) == {"x/0": DOG, "y/0": [("dog", (12, 0, 36, 32))]}
    assert dataset.examples[1].image == tmp_path / "JPEGImages/y/0.jpg"


@pytest.mark.parametrize(
    "shape",
    [
        "<robndbox><cx>24</cx><cy>16</cy><w>24</w><h>32</h><angle>1.57079633</angle></robndbox>",
        "<polygon><x1>8</x1><y1>9</y1><x2>20</x2><y2>4</y2><x3>40</x3><y3>28</y3></polygon>",
        "<polygon><pt><x>8</x><y>28</y></pt><pt><x>40</x><y>4</y></pt></polygon>",
    ],
)
def test_rotated_boxes_and_polygons_give_the_box_around_them(tmp_path, shape):
    voc(tmp_path).write_text(f"<annotation><object><name>dog</name>{shape}</object></annotation>")
    assert contents(clean(tmp_path)) == {"a": DOG}


def test_a_bare_ampersand_is_text(tmp_path):
    text = voc_xml(extra="<path>R&D/a&b.jpg</path>").replace("dog", "B&W &amp; &#233;")
    voc(tmp_path).write_text(text)
    assert contents(clean(tmp_path)) == {"a": [("B&W & é", BOX)]}


def test_vott_lists_by_class(tmp_path):
    train, val = ["a 1.jpg 1", "b.jpg -1"], ["c.jpg 1"]
    devkit(tmp_path / "split", ["a 1", "b", "c"], dog_train=train, dog_val=val, train_val=val)
    assert split_names(clean(tmp_path / "split")) == {"train": ["a 1", "b"], "val": ["c"]}
    devkit(tmp_path / "whole", ["a 1", "b", "c"], dog=train + val)
    assert split_names(clean(tmp_path / "whole")) == {}


def test_folders_named_after_splits(tmp_path):
    for split in ("train", "valid", "test"):
        voc(tmp_path / split)
    assert split_names(clean(tmp_path)) == {
        "train": ["train/a"],
        "val": ["valid/a"],
        "test": ["test/a"],
    }


def test_a_missing_image_is_not_replaced_by_its_namesake_in_another_split(tmp_path):
    picture(tmp_path / "test/a.jpg")
    write(tmp_path / "train/a.xml", voc_xml())
    assert "train/a.xml: has no image" in fatal(open_dataset(tmp_path))


@pytest.mark.parametrize(
    "line", ["b.1", " b.1.JPG ", r"C:\data\b.1.jpg", "\ufeffb.1\r\n\r\n", "b.1.xml"]
)
def test_ways_to_name_an_image_in_a_list(tmp_path, line):
    voc(tmp_path, "a")
    voc(tmp_path, "b.1")
    write(tmp_path / "test.txt", line)
    write(tmp_path / "training notes.txt", "Use a low rate.")
    assert split_names(clean(tmp_path)) == {"test": ["b.1"]}


def test_a_test_list_that_matches_nothing_stops_training(tmp_path):
    devkit(tmp_path, ["001", "002"], test=["2"])
    assert "test.txt: no annotated image for 1 line: 2" in fatal(open_dataset(tmp_path))


def test_images_without_annotation_are_left_out_and_counted(tmp_path):
    voc(tmp_path)
    picture(tmp_path / "b.jpg")
    assert "left out 1 image with no annotation: b.jpg" in notes(open_dataset(tmp_path))


def test_two_annotations_of_one_image(tmp_path):
    voc(tmp_path)
    write(tmp_path / "old/a.xml", voc_xml())
    assert "old/a.xml: annotates a.jpg, and so does a.xml" in fatal(open_dataset(tmp_path))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "not well-formed"),
        (voc_xml()[:-20], "not well-formed"),
        (voc_xml([("dog", ("8,5", 4, 40, 28))]), "line 3: <xmin> is '8,5'"),
        (voc_xml([("dog", ("nan", 4, 40, 28))]), "not finite"),
        (voc_xml([(" ", BOX)]), "no <name>"),
        (voc_xml().replace("<ymax>28</ymax>", ""), "no <ymax>"),
        (voc_xml(inside="<name>cat</name>"), "second <name>"),
        (voc_xml(inside="<difficult>maybe</difficult>"), "'maybe'"),
        (voc_xml().replace("object>", "item>"), "<item> holds boxes"),
        ('<!DOCTYPE a [<!ENTITY e "x">]>' + voc_xml().replace("dog", "dog&e;"), "entities"),
    ],
)
def test_a_damaged_file_is_named_with_its_cause(tmp_path, text, cause):
    voc(tmp_path, "good")
    voc(tmp_path, "bad").write_text(text)
    dataset = open_dataset(tmp_path)
    assert fatal(dataset).startswith("bad.xml: ") and cause in fatal(dataset)
    skipping = open_dataset(tmp_path, ReadOptions(skip_broken=True))
    assert names(skipping.examples) == ["good"] and "bad.xml: left out" in notes(skipping)


def test_an_external_entity_is_not_read(tmp_path):
    secret = write(tmp_path / "secret", "swordfish")
    head = f'<!DOCTYPE a [<!ENTITY e SYSTEM "{secret.as_uri()}">]>'
    voc(tmp_path).write_text(head + voc_xml().replace("dog", "&e;"))
    dataset = open_dataset(tmp_path)
    assert "entities" in fatal(dataset) and "swordfish" not in repr(dataset)


def test_scoring_reads_only_the_first_labelled_split_asked_for(tmp_path):
    devkit(tmp_path, "abc", train="a", val="b", test="c", val_old="a")
    write(tmp_path / "Annotations/a.xml", "broken")
    write(tmp_path / "Annotations/c.xml", voc_xml([]))
    assert contents(clean(tmp_path, only=("test", "val"))) == {"b": DOG}
    assert "a.xml" in fatal(open_dataset(tmp_path, only=["all"]))


def test_images_outside_the_folder_bring_no_split_from_their_path(tmp_path):
    image = picture(tmp_path / "test_drive/photos/a.jpg")
    write(tmp_path / "xml/train/a.xml", voc_xml())
    dataset = clean(tmp_path / "xml", ReadOptions(image_dir=str(image.parent)))
    assert (dataset.examples[0].image, split_names(dataset)) == (image, {"train": ["a"]})
