"""A run whose folder is in a bucket, from its start to its predictions."""

import json
import subprocess
import sys
import time

import numpy as np
import pytest
from PIL import Image

import ssd_jax
from benchmarks import stress
from ssd_jax.cli.main import main
from ssd_jax.runs import checkpoints
from ssd_jax.runs.folders import copy_folder, run_folder
from ssd_jax.training import train
from tests import tiny
from tests.runs.emulator import bucket, emulator  # noqa: F401

STEPS = 12


def command(*arguments):
    with pytest.raises(SystemExit) as ended:
        main([str(argument) for argument in arguments])
    assert ended.value.code == 0


@pytest.mark.slow
def test_it_is_killed_resumed_scored_and_used(bucket, tmp_path, monkeypatch, capsys):  # noqa: F811
    (tmp_path / "empty").mkdir()
    monkeypatch.chdir(tmp_path / "empty")
    training = ["train", f"--config={tiny.__file__}", f"--config.steps={STEPS}"]
    training.append(f"--workdir={bucket}")
    process = subprocess.Popen([sys.executable, "-m", "ssd_jax", *training])
    try:
        stress.wait_for(lambda: time.sleep(0.05) or checkpoints.saved_steps(bucket), process)
    finally:
        process.kill()
        process.wait()
    saved = max(checkpoints.saved_steps(bucket))
    assert saved < STEPS

    command(*training, "--profile")
    assert f"Resuming from step {saved}" in capsys.readouterr().err
    assert not list((tmp_path / "empty").iterdir())
    unbroken = train(tiny.get_config(steps=STEPS), workdir=tmp_path / "unbroken")
    assert stress.identical(bucket, tmp_path / "unbroken")

    scores = []
    for run in (bucket, tmp_path / "unbroken"):
        command("evaluate", run, "--data=builtin:shapes", "--json")
        scores.append(json.loads(capsys.readouterr().out)["map_area"])
    assert scores[0] == scores[1] > 0

    pixels = np.random.default_rng(0).integers(0, 255, (40, 40, 3), np.uint8)
    Image.fromarray(pixels).save(tmp_path / "photo.png")
    command("predict", bucket, tmp_path / "photo.png", f"--out={tmp_path}/out")
    assert list((tmp_path / "out").iterdir())

    copy_folder(run_folder(bucket), run_folder(tmp_path / "copy"))
    assert list((tmp_path / "copy").rglob("*.xplane.pb"))
    expected = unbroken.detector(pixels, threshold=0).boxes
    for run in (bucket, tmp_path / "copy"):
        np.testing.assert_array_equal(ssd_jax.load(run)(pixels, threshold=0).boxes, expected)
