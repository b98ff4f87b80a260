import json

import pytest

from ssd_jax.data import open_dataset
from tests.data.exports import (
    BOX,
    coco_document,
    csv_table,
    fatal,
    picture,
    voc_xml,
    write,
    yolo,
)


def annotation_files(name):
    objects = [(name, BOX)]
    shape = {"label": name, "points": [BOX[:2], BOX[2:]], "shape_type": "rectangle"}
    labelme = {"version": "5.4.1", "shapes": [shape], "imagePath": "a.jpg"}
    return {
        "a.xml": voc_xml(objects),
        "declared/a.xml": '<?xml version="1.0" encoding="UTF-8"?>' + voc_xml(objects),
        "instances.json": json.dumps(
            coco_document({"a.jpg": objects}, {name: 1}), ensure_ascii=False
        ),
        "a.json": json.dumps(labelme, ensure_ascii=False),
        "labels.csv": csv_table({"a.jpg": objects}),
        "headerless.csv": f"a.jpg,8,4,40,28,{name}",
        "classes.txt": name,
        "data.yaml": f"names: [{name}]",
    }


# In Shift JIS, the second byte of 表 is a backslash.
@pytest.mark.parametrize(("name", "encoding"), [("café", "cp1252"), ("狗", "gbk"), ("表", "sjis")])
@pytest.mark.parametrize("file", annotation_files(""))
def test_a_file_that_is_not_unicode_is_told_how_to_be_saved(tmp_path, file, name, encoding):
    if file in ("classes.txt", "data.yaml"):
        yolo(tmp_path)
    else:
        picture(tmp_path / "a.jpg")
    write(tmp_path / file, annotation_files(name)[file].encode(encoding))
    message = fatal(open_dataset(tmp_path))
    assert message.startswith(file) and "save it as UTF-8" in message


def test_a_declared_encoding_is_not_blamed_for_broken_xml(tmp_path):
    picture(tmp_path / "a.jpg")
    text = '<?xml version="1.0" encoding="GB2312"?>' + voc_xml([("狗", BOX)])
    write(tmp_path / "a.xml", text[:-5].encode("gbk"))
    assert "not well-formed XML" in fatal(open_dataset(tmp_path))
