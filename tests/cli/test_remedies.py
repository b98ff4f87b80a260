"""Every command that `train` advises must work when it is pasted."""

import json
import shlex
from pathlib import Path

import pytest

from ssd_jax.cli import evaluate
from ssd_jax.data.formats.shapes import shapes_dataset
from ssd_jax.runs.record import read_record
from ssd_jax.training import loop
from tests import tiny
from tests.cli.test_commands import write_coco
from tests.data.exports import voc

pytestmark = pytest.mark.slow

TRAIN = "train", f"--config={tiny.__file__}", "--data=my data", "--workdir", "it's a run"
RESUME, AFRESH = "To resume it with its own settings", "To train in a new folder"
INIT = "To start from its weights"


@pytest.fixture
def data(tmp_path):
    splits = shapes_dataset(13, 7).splits
    return write_coco(
        tmp_path / "my data", train=splits["train"], val=splits["test"][:3], test=splits["test"][3:]
    )


@pytest.fixture
def follow_advice(command):
    """Runs a command that must fail, and then each that it prints. Returns their runs' records."""

    def follow_advice(*arguments):
        lines, records = command(*arguments, fails=True).splitlines(), {}
        for number, line in enumerate(lines):
            if line.startswith("  ssd-jax "):
                run = Path(command(*shlex.split(line)[1:]).split("The model is in ")[1].strip())
                records[lines[number - 1].rstrip(":")] = read_record(run)
        return records

    return follow_advice


def test_after_a_box_is_corrected(command, data, follow_advice):
    command(*TRAIN)
    file = data / "train/_annotations.coco.json"
    content = json.loads(file.read_text())
    content["annotations"][0]["bbox"][2] -= 2
    file.write_text(json.dumps(content))
    assert list(follow_advice(*TRAIN)) == [INIT, AFRESH]


def test_after_a_change_of_settings(command, data, follow_advice):
    command(*TRAIN)
    records = follow_advice(*TRAIN, "--config.image_size=48")
    assert {name: one["config"]["image_size"] for name, one in records.items()} == {
        RESUME: 32,
        AFRESH: 48,
    }
    records = follow_advice(*TRAIN, "--config.test_split=fifth-of-train")
    assert list(records) == [RESUME, INIT, AFRESH]
    assert records[INIT]["data"]["test"]["split"] == "fifth-of-train"

    # Without --config and --data, these come from the finished run.
    records = follow_advice("train", *TRAIN[3:], "--config.learning_rate=0.005")
    assert list(records) == [RESUME, "To go on from its step 4 with this change", AFRESH]
    rates = [
        (one["config"]["learning_rate"], one["model"]["preprocess"]["size"][0])
        for one in records.values()
    ]
    assert rates == [(0.01, 32), (0.005, 32), (0.005, 32)]


def test_a_second_fork_keeps_its_parent(command, data, follow_advice):
    command(*TRAIN)
    command("train", f"--fork={TRAIN[-1]}", "--step=4", "--config.learning_rate=0.005")
    records = follow_advice("train", f"--fork={TRAIN[-1]}", "--step=4", "--config.seed=1")
    assert list(records) == [RESUME, AFRESH]
    assert Path(records[AFRESH]["fork"]["run"]).name == TRAIN[-1]


@pytest.mark.parametrize(("step", "fork"), [(1, None), (4, 2)])
def test_after_a_nan_with_parts_of_ones_own(step, fork, data, follow_advice, monkeypatch):
    Path("own.py").write_text(
        "import ssd_jax\nfrom tests import tiny\n"
        "def matcher(objects, priors):\n    return ssd_jax.match(objects, priors)\n"
        "def get_config():\n    return tiny.get_config(matcher=matcher)"
    )
    read = loop._read

    def diverge_once(number, scalars, *rest):
        if number == step:
            monkeypatch.setattr(loop, "_read", read)
            scalars = scalars | {"loss": float("nan")}
        return read(number, scalars, *rest)

    monkeypatch.setattr(loop, "_read", diverge_once)
    (record,) = follow_advice(*TRAIN, "--config=own.py", "--config.learning_rate=0.006").values()
    assert record["config"]["learning_rate"] == 0.002
    assert (record["fork"] and record["fork"]["step"]) == fork


def advised(output, name):
    (line,) = (line for line in output.splitlines() if line.startswith(f"  ssd-jax {name} "))
    return shlex.split(line)[1:]


@pytest.mark.parametrize("again", [TRAIN, ("train", f"--fork={TRAIN[-1]}", "--step=4")])
def test_after_labelled_images_are_added(command, tmp_path, again):
    for number in range(12):
        voc(tmp_path / "my data" / ("train" if number < 10 else "val"), f"old{number}")
    assert "added image" not in command(*TRAIN)
    for number in range(3):
        voc(tmp_path / "my data/train", f"new{number}")
    output = command(*again)
    assert "the 3 added images" in output
    run = command(*advised(output, "train")).split("The model is in ")[1].strip()
    assert read_record(run)["data"]["train"]["images"] == 13


@pytest.mark.parametrize("own_part", [False, True])
def test_the_test_split_is_scored_once_at_the_end(command, data, own_part, monkeypatch):
    said = []
    monkeypatch.setattr(evaluate.log, "info", lambda text, *values: said.append(text % values))
    Path("my config.py").write_text(
        "from ssd_jax import models\nfrom tests import tiny\n"
        "class Head(models.ConvHead):\n    pass\n"
        "def get_config():\n    return tiny.get_config(head=Head)"
    )
    output = command(*TRAIN, *["--config=my config.py"] * own_part)
    assert "AP on val, 3 images" in output
    command(*advised(output, "evaluate"))
    assert "Scoring test, 4 images" in said
