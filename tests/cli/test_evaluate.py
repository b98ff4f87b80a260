"""`evaluate --detections`, which reads the annotations of the scored split alone."""

import json

import pytest
import tyro

from ssd_jax.cli.evaluate import Evaluate
from ssd_jax.core.errors import UserError
from tests.data.exports import DOG, coco_document, devkit, voc, write, write_json


@pytest.fixture
def area_map(tmp_path, capsys):
    def evaluate(results):
        arguments = [f"--detections={results}", f"--data={tmp_path / 'data'}", "--json"]
        tyro.cli(Evaluate, args=arguments).run()
        return json.loads(capsys.readouterr().out)["map_area"]

    return evaluate


def test_detections_on_other_splits_are_left_out(tmp_path, area_map):
    devkit(tmp_path / "data", "abc", train="a", test="bc")
    assert area_map(write(tmp_path / "dog.txt", "a 0.9 8 4 40 28\nb 0.8 8 4 40 28")) == 0.5
    with pytest.raises(UserError, match="choose that one with --split"):
        area_map(write(tmp_path / "dog.txt", "a 0.9 8 4 40 28"))


def test_a_namesake_in_another_split_is_not_scored(tmp_path, area_map):
    for split, name in [("train", "1"), ("test", "1"), ("test", "2")]:
        voc(tmp_path / "data" / split, name)
    assert area_map(write(tmp_path / "dog.txt", "train/1 0.9 8 4 40 28\n2 0.8 8 4 40 28")) == 0.5


def test_ids_of_other_splits_are_left_out(tmp_path, area_map):
    document = coco_document({"a.jpg": DOG, "b.jpg": DOG})
    for row, split in enumerate(("train", "test")):
        own = {key: [document[key][row]] for key in ("images", "annotations")}
        write_json(tmp_path / f"data/{split}.json", document | own)
    results = [annotation | {"score": 0.5} for annotation in document["annotations"]]
    assert area_map(write_json(tmp_path / "results.json", results)) == 1
