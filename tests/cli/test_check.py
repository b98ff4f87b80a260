import json
import subprocess
import sys

import jax
import numpy as np
import pytest
from PIL import Image

import ssd_jax
from ssd_jax.cli.main import main
from ssd_jax.data import choose_splits, open_dataset
from ssd_jax.data.sizes import best_overlaps
from ssd_jax.training import load_config
from ssd_jax.training.plan import plan
from tests.data.exports import (
    BOX,
    DOG,
    coco,
    devkit,
    voc,
    voc_xml,
    write,
)


@pytest.fixture
def check(tmp_path, capsys):
    def run(*flags):
        with pytest.raises(SystemExit) as stop:
            main(["check", str(tmp_path), *flags])
        return stop.value.code, capsys.readouterr().out

    return run


def test_figures_of_a_usable_folder_which_stays_as_it_was(tmp_path, check):
    speck, flat = ("ant", (8, 4, 9, 4.5)), ("ant", (8, 4, 8, 9))
    devkit(tmp_path, "abc", [*DOG, speck], train="a", test="b")
    write(tmp_path / "Annotations/c.xml", voc_xml([flat]))
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    code, out = check("--json")
    report = json.loads(out)
    assert (code, report["images"], report["objects"], report["background_images"]) == (0, 3, 4, 1)
    assert (report["classes"], report["reached"]) == ({"ant": 2, "dog": 2}, {"ant": 0, "dog": 1})
    assert (report["splits"], report["in_no_split"]) == ({"train": 1, "test": 1}, ["c"])
    assert report["box_sides"]["dog"] == [27.7] * 3  # the root of 32 x 24
    assert [problem["file"] for problem in report["problems"]] == ["Annotations/c.xml", "."]
    code, text = check()
    assert "No prior reaches 2 objects" in text and "1 image in no split: c" in text
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")} == before


@pytest.fixture
def specks(tmp_path):
    """Objects of 16 pixels in pictures of 1,280: 4 pixels at 320, where no prior reaches them."""
    balls = [("ball", (x, 600, x + 16, 616)) for x in range(100, 1200, 100)]
    for name, grey in ("train/a", 0), ("test/b", 255):
        write(tmp_path / f"{name}.xml", voc_xml(balls, size=None))
        Image.new("L", (1280, 1280), grey).save(tmp_path / f"{name}.jpg")


def test_sizes_are_judged_at_the_scale_that_training_would_choose(tmp_path, check, specks):
    report = json.loads(check("--json")[1])
    dataset = open_dataset(tmp_path)
    choices = plan(load_config("finetune"), choose_splits(dataset), dataset.classes).choices
    assert {n: c["reason"] for n, c in report["plan"].items()} == {
        name: reason for name, (_, reason) in choices.items()
    }
    assert report["plan"]["picture_size"]["value"] == [1280, 1280]
    assert (report["input_sides"], report["reached"]) == ({"ball": [16] * 3}, {"ball": 1})
    assert f"picture_size=(1280, 1280): {choices['picture_size'][1]}" in check()[1]


def test_a_picture_of_another_shape_is_judged_in_that_shape(tmp_path, check, specks):
    """Stretched to the others' square, this ball would be 5 pixels wide."""
    write(tmp_path / "test/wide.xml", voc_xml([("ball", (0, 0, 10, 10))], size=None))
    Image.new("L", (2560, 640), 128).save(tmp_path / "test/wide.jpg")
    assert json.loads(check("--json")[1])["reached"] == {"ball": 1}


@pytest.mark.slow
def test_a_named_config_brings_its_size_priors_splits_and_reading(tmp_path, check, specks):
    write(tmp_path / "train/broken.xml", "<annotation>")
    config = write(
        tmp_path / "own.py",
        "from ssd_jax.data import ReadOptions\n"
        "import dataclasses\nfrom ssd_jax.training import load_config\n"
        "def get_config():\n"
        "    return dataclasses.replace(load_config('shapes'), image_size=160, test_split='none',"
        " reading=ReadOptions(skip_broken=True))",
    )
    code, out = check("--json", f"--config={config}")
    report = json.loads(out)
    assert (code, report["test"]) == (0, {"split": "none", "images": 0})
    assert (report["input_sides"], report["unreached"]) == ({"ball": [2] * 3}, 22)


def test_unreadable_files_leave_the_plan_for_the_others(tmp_path, check, specks):
    write(tmp_path / "train/broken.xml", "<annotation>")
    code, out = check("--json")
    report = json.loads(out)
    assert (code, report["train"], report["reached"]) == (1, None, {"ball": 1})


def test_it_fails_when_training_would_and_a_setting_mends_that(tmp_path, check):
    voc(tmp_path, "a")
    voc(tmp_path, "b", [("Dog", BOX)])
    code, out = check("--json")
    assert code == 1 and "letter case" in json.loads(out)["problems"][0]["message"]
    assert check("--reading.class_case=merge")[0] == 0


def test_a_folder_without_objects_fails(tmp_path, check):
    voc(tmp_path, objects=[])
    code, text = check()
    assert code == 1 and "no objects to train on" in text


def test_names_cannot_steer_the_terminal(tmp_path, check):
    name = "\x1b[2J\u202e"
    coco(tmp_path / "a.json", {f"{name}.jpg": [(name, BOX), (name, (1, 1, 1, 1))]}, {name: 1})
    code, text = check()
    assert code == 0 and text.count(r"\x1b[2J\u202e") >= 2 and "\x1b" not in text


@pytest.mark.parametrize(
    "spec",
    [ssd_jax.COCO300, ssd_jax.VOC300.fit((200, 400), [(n, 2 * n) for n in (25, 13, 7, 4, 2, 1)])],
)
def test_reach_equals_the_best_iou_over_all_priors(spec):
    corners = np.sort(np.random.default_rng(0).uniform(size=(300, 2, 2)) ** 2, axis=1)
    boxes = np.concatenate([corners, 1 - corners[:, ::-1]]).reshape(-1, 4)
    every = jax.jit(lambda b: ssd_jax.iou(b, ssd_jax.to_corners(ssd_jax.make_priors(spec))))(boxes)
    np.testing.assert_allclose(best_overlaps(boxes, spec), every.max(axis=1), atol=1e-5)


def test_it_shows_the_tones_of_deep_pictures(check, tmp_path):
    write(tmp_path / "a.xml", voc_xml(size=None))
    values = np.repeat(np.uint16([29_000, 29_500]), 1024).reshape(32, 64)
    Image.fromarray(values).save(tmp_path / "a.png")
    assert "Values from 29000 to 29500 become black to white." in check()[1]


@pytest.mark.slow
def test_it_does_not_import_the_training_loop():
    code = "import sys, ssd_jax.cli.check; sys.exit('ssd_jax.training.run' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
