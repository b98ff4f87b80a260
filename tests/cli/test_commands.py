"""`train`, `evaluate` and `predict`, as a user types them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO

import ssd_jax
from ssd_jax.cli.predict import Predict
from ssd_jax.cli.train import Train
from ssd_jax.data.formats.shapes import CLASSES, shapes_dataset
from ssd_jax.runs.journal import read_journal
from ssd_jax.training import load_config
from ssd_jax.training.config_files import shipped_configs
from tests import tiny

pytestmark = pytest.mark.slow


def write_coco(folder, **splits):
    """Shapes as a COCO folder whose ids follow neither our labels nor the files' names."""
    for split, examples in splits.items():
        (folder / split).mkdir(parents=True)
        images, annotations = [], []
        for number, example in enumerate(examples, 500):
            Image.fromarray(example.image()).save(folder / split / f"{example.name}.png")
            images.append(
                {"id": number, "file_name": f"{example.name}.png", "width": 256, "height": 256}
            )
            for (x0, y0, x1, y1), label in zip(
                example.boxes.tolist(), example.labels.tolist(), strict=True
            ):
                box = {"bbox": [x0, y0, x1 - x0, y1 - y0], "category_id": 40 - 10 * label}
                annotations.append({"id": len(annotations) + 1, "image_id": number, **box})
        categories = [{"id": 30 - 10 * n, "name": name} for n, name in enumerate(CLASSES)][::-1]
        content = {
            "info": {},
            "images": images,
            "annotations": annotations,
            "categories": categories,
        }
        (folder / split / "_annotations.coco.json").write_text(json.dumps(content))
    return folder


def test_settings_reach_values_dataclasses_and_the_keywords_of_callables():
    typed = "steps=7 image_size=(200,400) augment.flip=False matcher.threshold=0.4 weights=None"
    typed += " class_loss.loss.ratio=2 backbone.depth=50 reading.class_case=merge"
    config = Train.parse(
        ["--config=classic", *(f"--config.{one}" for one in typed.split())]
    ).settings
    assert (config.steps, config.size, config.weights) == (7, (200, 400), None)
    assert (config.augment.flip, config.augment.hue, config.reading.class_case) == (
        False,
        0,
        "merge",
    )
    assert config.matcher.keywords == {"threshold": 0.4}
    assert config.class_loss.loss.keywords == {"ratio": 2}
    assert config.backbone.keywords == {"depth": 50}


@pytest.mark.parametrize("name", list(shipped_configs()))
def test_without_settings_a_config_is_unchanged(name):
    describe = ssd_jax.runs.parts.describe
    assert describe(Train.parse([f"--config={name}"]).settings) == describe(load_config(name))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train --config=shapes --config.batchsize=3", "--config.batch_size"),
        ("train --config=shapes --config.steps=0", "steps must be above 0"),
        ("train --config=shapes --config.steps=many", "--config.steps"),
        ("train --config=shapes --config.augment.min_scale=2", "min_scale"),
        ("train --config=shapes --config.test_split=tset", "no split 'tset'"),
        ("train --config=shapes --data=nowhere", "no folder nowhere"),
        ("train --config=shapes --config.epochs=50", "only with --config.steps=None"),
        ("train --config=shapes --config.box_weight=-1", "box_weight must be above 0"),
        ("evaluate --detections=d --data=~/nowhere-at-all", f"{Path.home()}/nowhere-at-all"),
        ("train", "--data=DIR"),
        ("train --config=finetuned", "finetune, "),
        ("train --config=broken.py", "broken.py, line 2: NameError"),
        ("evaluate nowhere", "nowhere is not a run"),
        ("evaluate", "either a run's folder or --detections"),
        ("predict nowhere photo.jpg --out=out", "no picture, video or folder photo.jpg"),
    ],
)
def test_a_mistake_gets_a_message_and_leaves_nothing(arguments, message, command, tmp_path):
    (tmp_path / "broken.py").write_text("def get_config():\n    return Confg()\n")
    assert message in command(*arguments.split(), fails=True)
    assert [path.name for path in tmp_path.iterdir()] == ["broken.py"]


def test_a_model_setting_beside_init_must_be_that_runs(tiny_run):
    start = ["--config=shapes", f"--init={tiny_run}"]
    Train.parse([*start, "--config.image_size=32", "--config.backbone.width=2"])
    for typed in (f"image_size={load_config('shapes').image_size}", "backbone.width=3"):
        with pytest.raises(ssd_jax.UserError, match="cannot apply"):
            Train.parse([*start, f"--config.{typed}"])


def test_from_a_folder_to_scores_and_result_files(command, tmp_path):
    data = write_coco(tmp_path / "my data", **shapes_dataset(13, 7).splits)
    printed = command("train", f"--config={tiny.__file__}", f"--data={data}")
    run = tmp_path / "runs/tiny-my-data-seed0"
    assert "The model is in runs/tiny-my-data-seed0" in printed
    assert (run / "detections.png").exists()

    scores = json.loads(command("evaluate", run, "--json"))
    assert isinstance(scores.pop("suspects"), list)  # which name images, so a run stores none
    assert scores == json.loads((run / "scores.json").read_text())
    assert scores["map_area"] > 0
    for kind in ("voc", "coco"):
        command("predict", run, data / "test", f"--out={kind}", f"--format={kind}")
        again = json.loads(command("evaluate", f"--detections={kind}", f"--data={data}", "--json"))
        assert again["map_area"] == pytest.approx(scores["map_area"], abs=1e-6)

    truth = COCO(data / "test/_annotations.coco.json")
    for found in truth.loadRes("coco/detections.json").anns.values():
        assert truth.cats[found["category_id"]]["name"] == found["category_name"]
        assert truth.imgs[found["image_id"]]["file_name"] == found["file_name"] + ".png"


def test_evaluate_pairs_classes_by_name_and_skips_images_that_were_trained_on(
    command, tiny_run, tmp_path
):
    mixed = write_coco(tmp_path / "mixed", test=shapes_dataset(13, 7).examples[10:])
    scores = json.loads(command("evaluate", tiny_run, f"--data={mixed}", "--json"))
    expected = json.loads((tiny_run / "scores.json").read_text())
    assert list(scores["classes"]) != list(expected["classes"])
    assert scores["classes"] == expected["classes"]


@pytest.mark.parametrize(("images", "warned"), [("data", True), ("data/test", False)])
def test_predict_warns_of_ids_that_two_splits_share(images, warned, tiny_run, tmp_path, caplog):
    data = write_coco(tmp_path / "data", **shapes_dataset(1, 1).splits)
    Predict(str(tiny_run), [str(tmp_path / images)], tmp_path, ["coco"], data=str(data)).run()
    assert ("share ids" in caplog.text) == warned


def test_predict_loses_no_picture_to_a_bad_image_or_a_shared_name(command, tiny_run, tmp_path):
    sizes = {"photos/a/x.jpg": (40, 30), "photos/a/x.png": (50, 30), "photos/b/x.jpg": (60, 30)}
    for name, size in sizes.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", size).save(name)
    (tmp_path / "photos/bad.jpg").write_text("not a picture")
    for _ in range(2):  # the second call must not take the first one's pictures for photographs
        assert "bad.jpg" in command("predict", tiny_run, "photos", "--out=photos/out", fails=True)
        written = [Image.open(path).size for path in (tmp_path / "photos/out").rglob("*.jpg")]
        assert sorted(written) == sorted(sizes.values())

    original = shutil.copy("photos/b/x.jpg", "original.jpg")
    assert "would be lost" in command("predict", tiny_run, "photos/b", "--out=photos/b", fails=True)
    np.testing.assert_array_equal(Image.open("photos/b/x.jpg"), Image.open(original))


@pytest.mark.parametrize("form", ["voc", "coco", "yolo"])
def test_each_form_of_real_data_trains(form, command, real_data, tmp_path):
    data = f"--data={real_data / 'voc100' / form}"
    assert "AP on fifth-of" in command(
        "train", f"--config={tiny.__file__}", data, "--workdir=run", "--config.steps=20"
    )
    losses = [entry["loss"] for entry in read_journal(tmp_path / "run") if "loss" in entry]
    assert np.mean(losses[-5:]) < np.mean(losses[:5])


def test_a_run_needs_no_config_to_go_on_or_fork_and_names_no_path(command, tmp_path):
    data = write_coco(tmp_path / "data", **shapes_dataset(13, 7).splits)
    command("train", f"--config={tiny.__file__}", f"--data={data}", "--workdir=run")
    assert str(tmp_path) not in (tmp_path / "run/run.json").read_text()
    scores = (tmp_path / "run/scores.json").read_text()
    shutil.rmtree("run/checkpoints/6")
    command("train", "--workdir=run")
    assert "run-from4" in command("train", "--fork=run", "--step=4")
    for run in ("run", "run-from4"):
        assert (tmp_path / run / "scores.json").read_text() == scores

    (tmp_path / "run/.paths.json").unlink()  # as for someone who was sent the run
    for arguments in ("train", "--workdir=run"), ("evaluate", "run"):
        assert "--data=DIR" in command(*arguments, fails=True)


def test_evaluate_follows_the_detection_settings_of_a_flag_or_a_config(command, tiny_run, tmp_path):
    data = write_coco(tmp_path / "data", test=shapes_dataset(13, 7).splits["test"])
    (tmp_path / "strict.py").write_text(
        "from ssd_jax.models import DetectionSettings as D\nfrom tests import tiny\n"
        "def get_config():\n    return tiny.get_config(detection=D(score_threshold=1))"
    )
    assert json.loads((tiny_run / "scores.json").read_text())["map_area"] > 0
    for choice in "--detection.score_threshold=1", "--config=strict.py":
        scores = json.loads(command("evaluate", tiny_run, f"--data={data}", choice, "--json"))
        assert scores["map_area"] == 0
    assert "It has: 2, 4, 6" in command(
        "evaluate", tiny_run, f"--data={data}", "--step=3", fails=True
    )
