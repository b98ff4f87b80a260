import pytest

from ssd_jax.data import open_dataset
from tests.data.exports import coco_document, contents, notes, picture, voc_xml, write, write_json

WIDE, TALL, SQUARE = (64, 32), (32, 64), (32, 32)
ANYWHERE, RIGHT, LOW = (2, 2, 20, 20), (40, 2, 60, 20), (2, 40, 20, 60)


def photo(folder, name, stored, orientation, stated, box=ANYWHERE):
    picture(folder / f"{name}.jpg", stored, orientation)
    write(folder / f"{name}.xml", voc_xml([("dog", box)], size=stated))


def unrotated(source):
    dataset = open_dataset(source)
    assert "left out" not in notes(dataset)
    found = {e.name for e in dataset.examples if e.unrotated}
    assert {e.name for e in open_dataset(dataset).examples if e.unrotated} == found
    return found


@pytest.mark.parametrize("hidden", [(SQUARE, 6, SQUARE), (WIDE, 3, WIDE), (WIDE, 8, None)])
@pytest.mark.parametrize(("stated", "expected"), [(WIDE, {"tells", "hides"}), (TALL, set())])
def test_pictures_that_tell_decide_for_those_that_hide(tmp_path, hidden, stated, expected):
    photo(tmp_path, "hides", *hidden)
    assert unrotated(tmp_path) == set()
    photo(tmp_path, "tells", WIDE, 6, stated)
    assert unrotated(tmp_path) == expected


def test_a_pictures_own_folder_decides_first(tmp_path):
    for name, stated in {"a/1": WIDE, "a/2": WIDE, "b/3": TALL}.items():
        photo(tmp_path, name, WIDE, 6, stated)
    for name in ("a/4", "b/5", "c/6"):
        photo(tmp_path, name, WIDE, 3, WIDE)
    assert unrotated(tmp_path) == {"1", "2", "4", "6"}


def test_without_a_size_the_boxes_tell(tmp_path):
    photo(tmp_path, "right", WIDE, 6, None, RIGHT)
    photo(tmp_path, "low", WIDE, 6, None, LOW)
    assert unrotated(tmp_path) == {"right"}


@pytest.mark.parametrize(("box", "tool"), [(LOW, ""), (ANYWHERE, "Label Studio")])
def test_a_stored_size_beside_upright_boxes(tmp_path, box, tool):
    images = {"a.jpg": [("dog", ANYWHERE)], "b.jpg": [("dog", box)]}
    for name in images:
        picture(tmp_path / name, WIDE, 6)
    write_json(tmp_path / "result.json", coco_document(images) | {"info": {"contributor": tool}})
    assert unrotated(tmp_path) == set()
    assert [(e.width, e.height) for e in open_dataset(tmp_path).examples] == [TALL, TALL]
    assert contents(open_dataset(tmp_path, images=False))["b"] == [("dog", box)]


def test_label_studio_is_known_in_voc_too(tmp_path):
    picture(tmp_path / "a.jpg", WIDE, 6)
    owner = "<owner><flickrid>NULL</flickrid><name>Label Studio</name></owner>"
    write(tmp_path / "a.xml", voc_xml([("dog", ANYWHERE)], size=WIDE, extra=owner))
    assert unrotated(tmp_path) == set()


def test_fractions_of_a_picture_as_it_is_stored(tmp_path):
    picture(tmp_path / "a.jpg", WIDE, 6)
    header = "filename,width,height,class,xmin,ymin,xmax,ymax\n"
    write(tmp_path / "labels.csv", header + "a.jpg,64,32,dog,0.25,0.25,0.5,1\n")
    assert unrotated(tmp_path) == {"a"}
    assert contents(open_dataset(tmp_path)) == {"a": [("dog", (16, 8, 32, 32))]}
