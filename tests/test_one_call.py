"""`ssd_jax.train`, and the snippets and the notebook that use it."""

import dataclasses
import functools
import json
import logging
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
from PIL import Image

import ssd_jax
from ssd_jax import models, one_call
from ssd_jax.cli.train import Train
from ssd_jax.core.parts import name_of
from ssd_jax.data.formats.shapes import CLASSES, shapes_dataset
from ssd_jax.runs.folders import run_folder
from ssd_jax.runs.journal import read_journal
from ssd_jax.runs.parts import describe
from ssd_jax.runs.record import make_record, write_record
from ssd_jax.training import load_config, pretrained_model, stored_config, training_batches
from ssd_jax.training.overrides import override
from ssd_jax.training.plan import without_data
from tests import tiny
from tests.cli.test_commands import write_coco
from tests.test_docs import ROOT, run_example

pytestmark = pytest.mark.slow


@pytest.fixture
def tiny_by_name(tmp_path, monkeypatch):
    """A folder DIR, and a tiny config in place of any that is named."""
    monkeypatch.chdir(tmp_path)
    write_coco(tmp_path / "DIR", **shapes_dataset(13, 7).splits)
    monkeypatch.setattr(one_call, "config_or_stored", lambda _: tiny.get_config())


def test_the_readmes_three_lines(tiny_by_name, monkeypatch, capsys):
    monkeypatch.setattr("ssd_jax.training.run.measure_length", lambda *_: (6, "they fit"))
    logging.getLogger("ssd_jax").setLevel(logging.NOTSET)
    Image.new("RGB", (60, 40)).save("photo.jpg")
    names = run_example("README.md", 0)
    run, result = Path("runs/finetune-DIR-seed0").resolve(), names["result"]
    assert sorted(names["counts"]) == sorted(CLASSES)
    assert (run / "detections.png").exists()
    assert "Chose steps=6: they fit" in capsys.readouterr().err
    first, _, last = repr(result).splitlines()
    assert first == f"The run in {run}"
    stored = json.loads((run / "scores.json").read_text())
    assert last.startswith(f"On test, 7 images: area mAP {stored['map_area']:.3f}")


def test_a_misspelt_setting_gets_the_nearest():
    with pytest.raises(ssd_jax.UserError, match=r"no setting minute\. The nearest is minutes"):
        ssd_jax.train("DIR", minute=3)


def test_mlflow_gets_every_scalar(tiny_by_name, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (tmp_path / "mlruns").as_uri())
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    mlflow = run_example("docs/training.md", 0)["mlflow"]
    run, journal = mlflow.last_active_run(), read_journal("runs/finetune-DIR-seed0")
    assert run.data.metrics.keys() > journal[-1].keys() - {"step", "time"} | {"final_map_area"}
    losses = mlflow.MlflowClient().get_metric_history(run.info.run_id, "loss")
    assert [(m.step, m.value) for m in losses] == [(e["step"], e["loss"]) for e in journal]


def test_weights_and_biases_gets_them_offline(tiny_by_name, tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for name in "WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR":
        monkeypatch.setenv(name, str(tmp_path))
    run_example("docs/training.md", 1)["wandb"].teardown()
    stored = next(tmp_path.glob("wandb/offline-run-*/*.wandb")).read_bytes()
    assert b"final_map_area" in stored
    assert str(read_journal("runs/finetune-DIR-seed0")[2]["loss"]).encode() in stored


def test_a_logger_that_fails_costs_no_step(tmp_path, caplog):
    logging.getLogger("ssd_jax").setLevel(logging.INFO)
    assert ssd_jax.train(None, tiny.get_config(), tmp_path, logger=lambda *_: 1 / 0).scores
    assert caplog.text.count("The logger failed") == 1


def test_the_notebook_shows_its_bar_table_and_image(tmp_path):
    import nbclient
    import nbformat

    notebook = nbformat.read(ROOT / "examples/first_detector.ipynb", 4)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert not any(cell.outputs or cell.execution_count for cell in cells)
    cells[0].source += f"\nDATA, SETTINGS = None, {{'config': {tiny.__file__!r}}}"
    nbclient.execute(notebook, cwd=tmp_path)
    _, training, scores, found, _ = (cell.outputs for cell in cells)
    assert "step 6/6" in "".join(output.get("text", "") for output in training)
    assert len(training[-1].data["text/plain"].splitlines()) == 3
    assert scores[-1].data["text/plain"].startswith("class ")
    assert "image/jpeg" in found[-1].data


def test_a_loop_of_ones_own_gets_the_first_loss_of_the_command(tiny_run):
    config, examples = tiny.get_config(), shapes_dataset(13, 7).splits["train"]
    network, weights = pretrained_model(config, CLASSES)
    batches = list(training_batches(config, examples, range(6)))
    priors = ssd_jax.make_priors(network.blueprint.priors)

    @jax.jit
    def loss(images, objects):
        outputs, _ = network.apply_training(weights, images, jax.random.key(0))
        by_image = jax.vmap(functools.partial(ssd_jax.multibox_loss, priors=priors))
        return ssd_jax.mean_loss(by_image(outputs["offsets"], outputs["logits"], objects))

    assert loss(*batches[0]) == pytest.approx(read_journal(tiny_run)[0]["loss"], rel=1e-4)
    resumed = list(training_batches(config, examples, range(4, 6)))
    jax.tree.map(np.testing.assert_array_equal, resumed, batches[4:])


def test_the_snippet_of_a_loop_of_ones_own(tiny_by_name, monkeypatch):
    monkeypatch.setattr("ssd_jax.training.load_config", lambda _: tiny.get_config())
    monkeypatch.setattr(models.Network, "apply", lambda _, weights, images: images.shape)
    assert run_example("docs/research.md", 1)["outputs"] == (8, 32, 32, 3)


def weights_of(architecture, folder):
    (folder / "model.safetensors").touch()
    (folder / "config.json").write_text(json.dumps({"architecture": architecture}))
    return str(folder / "model.safetensors")


@pytest.mark.parametrize(
    ("name", "architecture", "backbone"),
    [
        ("finetune", "resnet50", functools.partial(models.ResNet, depth=50)),
        ("finetune", "vgg16", models.VGG16),
        ("classic", "vgg16", models.VGG16),
        ("voc", "mobilenetv2_100", models.MobileNetV2),
    ],
)
def test_the_backbone_follows_the_weights(name, architecture, backbone, tmp_path):
    config = override(load_config(name), {"weights": weights_of(architecture, tmp_path)})
    assert describe(config.backbone) == describe(backbone)
    assert len(config.blueprint(["a"]).priors.levels) == len(config.priors.levels)


def test_a_given_backbone_stays_and_an_unknown_one_lists_ours(tmp_path):
    classic, weights = load_config("classic"), {"weights": weights_of("vit_base", tmp_path)}
    assert override(classic, weights, ["backbone.depth"]).backbone is classic.backbone
    with pytest.raises(ssd_jax.UserError, match=r"'vit_base'.*resnet34, resnet50"):
        override(classic, weights)


def test_a_fork_has_the_settings_and_the_model_of_its_run(tiny_run, tmp_path):
    data = shapes_dataset(13, 7)
    with pytest.raises(ssd_jax.UserError, match="image_size cannot apply"):
        ssd_jax.train(data, workdir=tmp_path, fork=tiny_run, image_size=64)
    ssd_jax.train(data, workdir=tmp_path, fork=tiny_run, step=4)
    assert read_journal(tmp_path)[-1]["loss"] == read_journal(tiny_run)[-1]["loss"]


def test_a_begun_workdir_takes_its_stored_settings(tiny_run, tmp_path):
    run = shutil.copytree(tiny_run, tmp_path / "run")
    result = ssd_jax.train(shapes_dataset(13, 7), workdir=run, logger=print)
    assert result.scores.map_area == json.loads((tiny_run / "scores.json").read_text())["map_area"]


def test_a_call_with_code_of_its_own_resumes(tiny_by_name, monkeypatch):
    def config_or_stored(name):
        return tiny.get_config() if name == "finetune" else stored_config(name)

    monkeypatch.setattr(one_call, "config_or_stored", config_or_stored)
    for _ in range(2):
        ssd_jax.train("DIR", workdir="run", callbacks=[lambda *_: None])
    assert [entry["step"] for entry in read_journal("run")] == [1, 2, 3, 4, 5, 6]


def test_a_part_takes_a_setting_that_is_given_beside_it():
    given = {"augment": ssd_jax.Augmentation(hue=1), "augment.flip": False}
    assert override(load_config("voc"), given).augment == ssd_jax.Augmentation(hue=1, flip=False)
    with pytest.raises(ssd_jax.UserError, match="flipp"):
        override(load_config("voc"), {"augment.flipp": False})


def scenes(folder, side):
    """Writes YOLO images of 256×256 with one object of this share of their side."""
    for part in "images", "labels":
        (folder / part).mkdir(parents=True)
    for number in range(3):
        Image.new("RGB", (256, 256), (number, 0, 0)).save(folder / f"images/{number}.jpg")
        (folder / f"labels/{number}.txt").write_text(f"0 0.5 0.5 {side} {side}")
    return folder


@pytest.mark.parametrize(
    ("side", "settings", "backbone"),
    [
        (0.3, {"minutes": 30}, models.ConvNeXt),
        (0.3, {"minutes": 30, "seed": 1}, models.ConvNeXt),
        (0.3, {"minutes": 29}, models.MobileNetV3),
        (0.02, {"minutes": 30}, models.MobileNetV3),
        (0.3, {"minutes": 30, "config": "finetune"}, models.MobileNetV3),
        (0.3, {"minutes": 30, "frozen_stages": 3}, models.MobileNetV3),
        (0.3, {"minutes": 30, "neck.width": 32}, models.MobileNetV3),
    ],
)
def test_only_a_long_run_on_large_objects_with_no_chosen_model_is_accurate(
    side, settings, backbone, tmp_path, monkeypatch
):
    data, own = scenes(tmp_path, side), ("minutes", "config")
    typed = [f"--{'config.' * (name not in own)}{name}={to}" for name, to in settings.items()]
    command = Train.parse([f"--data={data}", *typed])
    monkeypatch.setattr(one_call, "train_and_draw", lambda config, _, **rest: (config, rest))
    config, options = ssd_jax.train(data, **settings)
    assert name_of(config.backbone) == name_of(command.settings.backbone) == backbone.__name__
    assert config.minutes == command.settings.minutes == settings["minutes"]
    assert options["workdir"] == command.workdir
    assert command.workdir.startswith("runs/accurate-") == (backbone is models.ConvNeXt)


@pytest.mark.parametrize(("name", "side"), [("accurate", 0.02), ("finetune", 0.3)])
def test_a_begun_run_or_a_parent_keeps_its_config_whatever_the_data_suggests(
    name, side, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    scenes(tmp_path / "DIR", side)
    config, run = without_data(load_config(name)), run_folder(f"runs/{name}-DIR-seed0")
    run.mkdir(parents=True)
    write_record(run, make_record(config.blueprint(["a"])))
    started = Train.parse(["--data=DIR", "--minutes=30", f"--init={run}", "--workdir=new"])
    assert started.settings.frozen_stages == config.frozen_stages
    typed = Train.parse(["--data=DIR", f"--init={run}", "--config.frozen_stages=3"])
    assert typed.settings.frozen_stages == 3

    stored = one_call.read_record(run) | {"config": {"minutes": 30}}
    monkeypatch.setattr(one_call, "has_begun", lambda folder: folder == run)
    monkeypatch.setattr(one_call, "read_record", lambda _: stored)
    assert Train.parse(["--data=DIR", "--minutes=30"]).workdir == f"runs/{name}-DIR-seed0"
    assert Train.parse(["--data=DIR", "--minutes=40"]).workdir != f"runs/{name}-DIR-seed0"


def test_finetune_on_accurates_backbone_is_not_taken_for_accurate(tmp_path):
    config = without_data(dataclasses.replace(load_config("finetune"), backbone=models.ConvNeXt))
    write_record(run_folder(tmp_path), make_record(config.blueprint(["a"])))
    started = Train.parse(["--data=DIR", f"--init={tmp_path}", "--workdir=new"])
    assert started.settings.frozen_stages == config.frozen_stages
