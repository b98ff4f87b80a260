"""A repeated `--data`."""

import json
import shlex
from pathlib import Path

import pytest

from ssd_jax.cli.main import COMMANDS
from ssd_jax.data.formats.shapes import shapes_dataset
from ssd_jax.runs.record import read_record
from tests import tiny
from tests.cli.test_commands import write_coco
from tests.data.exports import BOX, voc


@pytest.mark.parametrize("name", sorted(set(COMMANDS) - {"train", "check", "evaluate"}))
def test_a_command_that_takes_one_data_set_refuses_two(command, name):
    assert "cannot take several --data" in command(name, "--data=A", "--data", "B", fails=True)


@pytest.mark.parametrize("given", ["--data=A --data B", "A --data=B"])
def test_check_reads_every_set(command, given):
    voc(Path("A"), "a")
    voc(Path("B"), "a", [("cat", BOX)])
    report = json.loads(command("check", *given.split(), "--json"))
    assert report["classes"] == {"cat": 1, "dog": 1}
    assert [problem["file"] for problem in report["problems"][:2]] == ["A", "B"]


@pytest.mark.slow
def test_a_joined_run_is_resumed_forked_scored_and_reported(command, tmp_path):
    shapes = shapes_dataset(13, 7).splits
    write_coco(Path("A"), train=shapes["train"][:7], test=shapes["test"][:4])
    write_coco(Path("B"), train=shapes["train"][7:], valid=shapes["test"][4:])
    data, run = ["--data=A", "--data", "B"], Path("runs/tiny-A-B-seed0")
    train = ["train", f"--config={tiny.__file__}", *data]
    assert "AP on val, 7 images" in command(*train)
    assert read_record(run)["data"]["train"]["images"] == 13
    assert str(tmp_path) not in (run / "run.json").read_text()

    stored = json.loads((run / "scores.json").read_text())
    for given in ([], ["--data=B", "--data=A", "--report=report.html"]):
        scores = json.loads(command("evaluate", run, "--json", *given))
        assert scores["coco"] == pytest.approx(stored["coco"])
    assert "AP on val, 7 held-out images" in command("export", run, "--out=model.safetensors")
    command("check", *data, f"--config={tiny.__file__}", "--report=labels.html")
    assert "A + B" in Path("labels.html").read_text()
    assert "AP on val, 7 images" in command("train", f"--fork={run}", "--step=4")
    assert "holds a different run" in command("train", f"--workdir={run}", "--data=A", fails=True)

    lines = command(*train, "--config.learning_rate=0.5", fails=True).splitlines()
    remedy = lines[lines.index("To resume it with its own settings:") + 1]
    assert "AP on val, 7 images" in command(*shlex.split(remedy)[1:])
    assert "AP on val, 7 images" in command("train", f"--workdir={run}")

    (run / ".paths.json").unlink()
    assert "does not know where its data lies" in command("evaluate", run, fails=True)
