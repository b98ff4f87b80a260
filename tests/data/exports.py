"""Writes small data sets the way labelling tools do."""

import csv
import io
import json
import zlib
from xml.sax.saxutils import escape

import numpy as np
from PIL import Image

from ssd_jax.data import open_dataset

WIDTH, HEIGHT = 64, 32
BOX = (8, 4, 40, 28)
DOG = [("dog", BOX)]
PAIR = [*DOG, ("dog", (44, 10, 60, 30))]


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def picture(path, size=(WIDTH, HEIGHT), orientation=None, **save):
    """Saves noise that differs from path to path."""
    stable = (part for part in path.parts[-3:] if not part.startswith(("pytest-", "popen-")))
    rng = np.random.default_rng(zlib.crc32("/".join(stable).encode()))
    image = Image.fromarray(rng.integers(0, 256, (size[1], size[0], 3), np.uint8))
    if orientation:
        save["exif"] = Image.Exif()
        save["exif"][0x0112] = orientation
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, **save)
    return path


def voc_xml(objects=DOG, size=(WIDTH, HEIGHT), extra="", inside=""):
    tags = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
    body = "".join(
        f"<object><name>{escape(name)}</name>{inside}<bndbox>{tags.format(*box)}</bndbox></object>\n"
        for name, box in objects
    )
    stated = "<size><width>{}</width><height>{}</height></size>".format(*size) if size else ""
    return f"<annotation>\n{extra}{stated}\n{body}</annotation>\n"


def voc(folder, name="a", objects=DOG, **xml):
    """An XML file beside its image, as LabelImg leaves them."""
    picture(folder / f"{name}.jpg")
    return write(folder / f"{name}.xml", voc_xml(objects, **xml))


def devkit(folder, names, objects=DOG, **lists):
    for name in names:
        picture(folder / f"JPEGImages/{name}.jpg")
        write(folder / f"Annotations/{name}.xml", voc_xml(objects))
    for split, members in lists.items():
        write(folder / f"ImageSets/Main/{split}.txt", "\n".join(members) + "\n")


def coco_document(images, ids=None, size=(WIDTH, HEIGHT)):
    """`images` maps a file name to its (class name, corners) pairs."""
    ids = ids or {"dog": 1}
    return {
        "categories": [{"id": id_, "name": name} for name, id_ in ids.items()],
        "images": [
            {"id": index, "file_name": name, "width": size[0], "height": size[1]}
            for index, name in enumerate(images)
        ],
        "annotations": [
            {"id": 0, "image_id": i, "category_id": ids[name], "bbox": [x0, y0, x1 - x0, y1 - y0]}
            for i, objects in enumerate(images.values())
            for name, (x0, y0, x1, y1) in objects
        ],
    }


def write_json(path, document):
    return write(path, json.dumps(document, ensure_ascii=False))


def coco(path, images, ids=None, image_dir=None):
    for name in images:
        picture((image_dir or path.parent) / name)
    return write_json(path, coco_document(images, ids))


def yolo_row(index=0, box=BOX, size=(WIDTH, HEIGHT)):
    x0, y0, x1, y1 = np.divide(box, size * 2)
    return f"{index} {(x0 + x1) / 2} {(y0 + y1) / 2} {x1 - x0} {y1 - y0}\n"


def csv_table(images, separator=","):
    """TensorFlow's columns. `images` maps a file name to its (class name, corners) pairs."""
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator)
    writer.writerow(["filename", "width", "height", "class", "xmin", "ymin", "xmax", "ymax"])
    for image, objects in images.items():
        writer.writerows([image, WIDTH, HEIGHT, n, *box] for n, box in objects or [("", [""] * 4)])
    return text.getvalue()


def labelme(folder, name="a", objects=DOG, **fields):
    picture(folder / f"{name}.jpg")
    shapes = [
        {"label": label, "points": [box[2:], box[:2]], "shape_type": "rectangle"}
        for label, box in objects
    ]
    document = {"version": "5.4.1", "shapes": shapes, "imagePath": f"{name}.jpg"}
    document |= {"imageData": None, "imageHeight": HEIGHT, "imageWidth": WIDTH}
    return write_json(folder / f"{name}.json", document | fields)


def yolo(folder, name="a", rows=None, images="images", labels="labels"):
    picture(folder / images / f"{name}.jpg")
    return write(folder / labels / f"{name}.txt", yolo_row() if rows is None else rows)


def contents(dataset):
    """Each image's (class name, corners) pairs, in the form that the writers take."""
    return {
        example.name: [
            (dataset.classes[label - 1], tuple(box.round(6).tolist()))
            for label, box in zip(example.labels, example.boxes, strict=True)
        ]
        for example in dataset.examples
    }


def clean(source, *options, **keywords):
    """Opens a data set that must have no problem at all."""
    dataset = open_dataset(source, *options, **keywords)
    assert list(dataset.problems) == []
    return dataset


def names(examples):
    return [example.name for example in examples]


def split_names(dataset):
    return {split: names(members) for split, members in dataset.splits.items()}


def fatal(dataset):
    return "\n".join(f"{p.file}: {p.message}" for p in dataset.problems if p.fatal)


def notes(dataset):
    """The problems of a data set that must be usable."""
    assert fatal(dataset) == ""
    return "\n".join(f"{p.file}: {p.message}" for p in dataset.problems)
