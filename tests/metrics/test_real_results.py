"""Other people's detections, against what other people's evaluators make of them."""

import csv
import json
import tarfile
from pathlib import Path
from xml.etree import ElementTree

import pytest

from ssd_jax.data import open_dataset, select_split
from ssd_jax.metrics import read_detections, score
from tests.metrics.pycoco import pycocotools_figures

pytestmark = pytest.mark.slow


def evaluate(data, detections, split="all", **options):
    dataset = open_dataset(data, images=False)
    examples = select_split(dataset, split)
    predictions = read_detections(detections, dataset, examples)
    return score(examples, dataset.classes, predictions, **options)


def test_voc_2007_results_give_the_aps_that_their_author_recorded(real_data, tmp_path):
    with tarfile.open(real_data / "voc-annotations.tar.xz") as tar:
        for member in tar:
            if member.isfile() and "VOC2007" in member.name:
                (tmp_path / member.name).parent.mkdir(parents=True, exist_ok=True)
                (tmp_path / member.name).write_bytes(tar.extractfile(member).read())
    results = real_data / "voc2007-results"
    scores = evaluate(tmp_path / "VOCdevkit", results, "test")

    rows = csv.DictReader((results / "expected.csv").read_text().splitlines())
    expected = {row["class"]: float(row["ap_11_point"]) for row in rows}
    expected["pottedplant"] = 0.465806  # the record missed a recall of exactly 0.3 by rounding
    expected["person"] = 0  # it has no file
    found = {name: each.map_11_point for name, each in scores.classes.items()}
    assert found == pytest.approx(expected, abs=1e-6)
    assert (scores.map_11_point, scores.map_area) == pytest.approx((0.684574, 0.705586), abs=1e-6)
    assert scores.coco["ap_50"] == pytest.approx(scores.map_area, abs=0.015)


def with_ids_of(truth, detections):
    """The detections as a plain list with the truth's ids, aligned by name."""

    def aligned(table, key):
        ids = {entry[key]: entry["id"] for entry in truth[table]}
        return {entry["id"]: ids[entry[key]] for entry in detections[table]}

    images, categories = aligned("images", "file_name"), aligned("categories", "name")
    return [
        {
            "image_id": images[each["image_id"]],
            "category_id": categories[each["category_id"]],
            "bbox": each["bbox"],
            "score": each["score"],
        }
        for each in detections["annotations"]
    ]


def mark_difficult_as_crowds(truth, voc):
    stems = {image["id"]: Path(image["file_name"]).stem for image in truth["images"]}
    difficult = {
        (file.stem, float(each.findtext("bndbox/xmin")), float(each.findtext("bndbox/ymin")))
        for file in voc.rglob("*.xml")
        for each in ElementTree.parse(file).findall("object")
        if each.findtext("difficult") == "1"
    }
    for each in truth["annotations"]:
        each["iscrowd"] = int((stems[each["image_id"]], *each["bbox"][:2]) in difficult)
    assert sum(each["iscrowd"] for each in truth["annotations"]) == 38


@pytest.mark.parametrize(("folder", "bare_list"), [("voc", False), ("coco", False), ("coco", True)])
def test_coco_ap_on_voc100_equals_pycocotools(real_data, tmp_path, folder, bare_list):
    root = real_data / "voc100"
    file = root / "detections.json"
    truth = json.loads((root / "coco/annotations/instances_default.json").read_text())
    results = with_ids_of(truth, json.loads(file.read_text()))
    if folder == "voc":  # the COCO export has lost the flags of the difficult objects
        mark_difficult_as_crowds(truth, root / "voc")
    if bare_list:
        file = tmp_path / "list.json"
        file.write_text(json.dumps(results))
    summary, by_class = pycocotools_figures(truth, results)

    scores = evaluate(root / folder, file)
    assert scores.coco == pytest.approx(summary, abs=1e-12)
    assert {name: each.coco_ap for name, each in scores.classes.items()} == pytest.approx(by_class)
