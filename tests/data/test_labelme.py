import base64

import numpy as np
import pytest

from ssd_jax.data import load_pixels, open_dataset, read_image
from tests.data.exports import (
    BOX,
    DOG,
    clean,
    contents,
    fatal,
    labelme,
    notes,
    picture,
    split_names,
    write,
)


def shape(kind, *points, label="dog", **fields):
    return {"label": label, "points": points, "shape_type": kind, **fields}


@pytest.mark.parametrize(
    ("shapes", "boxes"),
    [
        ([shape("rectangle", (8, 4), (40, 4), (40, 28), (8, 28))], [BOX]),
        ([shape(None, (8, 9), (20, 4), (40, 28))], [BOX]),
        ([shape("circle", (20, 15), (23, 19))], [(15, 10, 25, 20)]),
        (
            [
                shape("polygon", (8, 4), (9, 9), (12, 4), group_id=0),
                shape("polygon", (30, 20), (40, 28), (35, 20), group_id=0),
                shape("polygon", (1, 1), (5, 1), (5, 6), group_id=1),
            ],
            [BOX, (1, 1, 5, 6)],
        ),
    ],
)
def test_each_object_gives_the_box_around_it(tmp_path, shapes, boxes):
    labelme(tmp_path, shapes=shapes)
    assert contents(clean(tmp_path)) == {"a": [("dog", box) for box in boxes]}


def test_points_lines_and_ignored_regions_are_no_objects(tmp_path):
    others = [shape("point", (9, 9), label="nose"), shape("line", (1, 1), (9, 9))]
    others.append(shape("rectangle", (1, 1), (9, 9), label="__ignore__"))
    labelme(tmp_path, shapes=[shape("rectangle", BOX[:2], BOX[2:]), *others])
    write(tmp_path / "labels.txt", "__ignore__\n_background_\ndog")
    dataset = open_dataset(tmp_path)
    assert contents(dataset) == {"a": DOG} and "left out 3 shapes" in notes(dataset)


def test_pairs_by_its_own_name_and_else_by_the_stated_one(tmp_path):
    labelme(tmp_path, "a", imagePath="b.jpg")
    labelme(tmp_path, "b", imagePath="..\\photos\\b.jpg").rename(tmp_path / "renamed.json")
    write(tmp_path / "a.jpg.json", '{"camera": "x"}')
    assert [example.image.name for example in clean(tmp_path).examples] == ["a.jpg", "b.jpg"]


def test_a_large_image_inside_the_file(tmp_path):
    image = picture(tmp_path / "elsewhere.png", size=(800, 600))
    data = base64.b64encode(image.read_bytes()).decode()
    labelme(tmp_path / "data/test", "test_1", imageData=data, imageHeight=600, imageWidth=800)
    (tmp_path / "data/test/test_1.jpg").unlink()
    dataset = clean(tmp_path / "data")
    assert split_names(dataset) == {"test": ["test_1"]}
    np.testing.assert_array_equal(load_pixels(dataset.examples[0]), read_image(image))


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"label": "dog"', '"label": " "', "shape 1 has no label"),
        ("rectangle", "blob", "unknown shape_type 'blob'"),
        ("[8, 4]", "[8, NaN]", "NaN"),
        ('"imageWidth": 64', '"imageWidth": 128', "states a size of 128x32"),
        ("}]", "", "not valid JSON"),
    ],
)
def test_a_damaged_file_is_named_with_its_cause(tmp_path, old, new, cause):
    labelme(tmp_path, "good")
    path = labelme(tmp_path, "bad")
    path.write_text(path.read_text().replace(old, new))
    message = fatal(open_dataset(tmp_path))
    assert message.startswith("bad.json: ") and cause in message


def test_an_emptied_file_is_not_passed_over(tmp_path):
    labelme(tmp_path, "good")
    labelme(tmp_path, "bad").write_text("")
    assert "bad.json: is not valid JSON" in fatal(open_dataset(tmp_path))
