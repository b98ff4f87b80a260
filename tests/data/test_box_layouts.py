import numpy as np
import pytest

from ssd_jax.data import ReadOptions, open_dataset
from ssd_jax.data.formats.box_layouts import MEANINGS, better_layout, to_corners
from tests.data.exports import (
    HEIGHT,
    WIDTH,
    clean,
    coco_document,
    contents,
    csv_table,
    fatal,
    picture,
    voc,
    write,
    write_json,
    yolo,
)

SIZE = np.array([WIDTH, HEIGHT])


def random_boxes(seed, number=60):
    rng = np.random.default_rng(seed)
    sides = rng.integers(SIZE // 6, SIZE // 2, (number, 2))
    low = rng.integers(0, SIZE - sides + 1)
    return np.unique(np.hstack([low, low + sides]), axis=0).astype(float)


def spelt(boxes, layout):
    low, high = boxes[:, :2], boxes[:, 2:]
    first = (low + high) / 2 if layout == "centre-size" else low
    return np.hstack([first, high if layout == "corners" else high - low])


def write_voc(root, rows):
    voc(root, objects=[("0", row) for row in rows])


def write_coco(root, rows):
    document = coco_document({"a.jpg": [("0", row) for row in rows]}, {"0": 1})
    for annotation, row in zip(document["annotations"], rows, strict=True):
        annotation["bbox"] = row
    picture(root / "a.jpg")
    write_json(root / "labels.json", document)


def write_yolo(root, rows):
    lines = [f"0 {' '.join(map(str, row / np.tile(SIZE, 2)))}\n" for row in rows]
    yolo(root, rows="".join(lines))
    write(root / "classes.txt", "0")


def write_csv(root, rows):
    picture(root / "a.jpg")
    write(root / "labels.csv", csv_table({"a.jpg": [("0", row) for row in rows]}))


@pytest.mark.parametrize("layout", MEANINGS)
@pytest.mark.parametrize(
    ("writer", "own"),
    [
        (write_voc, "corners"),
        (write_coco, "corner-size"),
        (write_yolo, "centre-size"),
        (write_csv, "corners"),
    ],
)
def test_another_layout_is_refused_and_read_on_request(tmp_path, writer, own, layout):
    boxes = random_boxes(0)
    writer(tmp_path, spelt(boxes, layout).tolist())
    message = fatal(open_dataset(tmp_path))
    assert not message if layout == own else f"pass --reading.box_layout={layout} " in message
    found = contents(clean(tmp_path, ReadOptions(box_layout=layout)))
    assert found == {"a": [("0", tuple(box)) for box in boxes.tolist()]}


def test_one_split_in_another_layout(tmp_path):
    write_coco(tmp_path / "train", spelt(random_boxes(0, 600), "corner-size").tolist())
    write_coco(tmp_path / "val", random_boxes(1, 12).tolist())
    assert fatal(open_dataset(tmp_path)).startswith("val/labels.json")


@pytest.mark.parametrize("layout", MEANINGS)
@pytest.mark.parametrize("number", [3, 40, 400])
def test_boxes_that_really_hang_over_the_edges_are_left_alone(layout, number):
    for seed in range(30):
        rng = np.random.default_rng(seed)
        centres, sides = rng.uniform(0, 1, (2, number)), rng.uniform(0.05, 0.5, (2, number))
        boxes = np.stack(to_corners("centre-size", *centres, *sides), axis=1)
        assert better_layout(boxes, np.ones((number, 2)), layout) is None


@pytest.mark.parametrize("layout", ["corner-size", "centre-size"])
def test_corners_show_even_where_they_hang_over_the_edges(layout):
    rng = np.random.default_rng(0)
    centres, sides = rng.uniform(0, 1, (2, 200)), rng.uniform(0.05, 0.4, (2, 200))
    misread = np.stack(to_corners(layout, *to_corners("centre-size", *centres, *sides)), axis=1)
    assert better_layout(misread, np.ones((200, 2)), layout)[0] == "corners"
