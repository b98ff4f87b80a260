"""The README's way from a labelled folder to counts on a video. It also shows that SSD learns."""

import json
import os
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from ssd_jax.cli.main import main
from ssd_jax.data.formats.shapes import CLASSES, shapes_dataset
from tests.cli.test_commands import write_coco
from tests.inference.videos import write_video

pytestmark = pytest.mark.slow

README = Path(__file__).parents[2] / "README.md"
QUICK = ["--config=shapes", "--config.steps=200", "--config.threshold=auto"]  # and no download


def test_from_a_labelled_folder_to_counts_on_a_video(optimized, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples = shapes_dataset(380, 0).examples
    write_coco(Path("DIR"), train=examples[:300], test=examples[300:350])
    scenes = examples[350:]
    write_video("video.mp4", [scene.image() for scene in scenes])
    known = np.array([np.bincount(scene.labels, minlength=4)[1:] for scene in scenes])
    Path("PHOTOS").mkdir()
    Image.fromarray(scenes[0].image()).save("PHOTOS/a.png")

    section = re.search(r"counts on a video\n(.*?)\n## ", README.read_text(), re.DOTALL)[1]
    # ONNX and the published weights are slow, and have tests of their own.
    lines = re.findall(r"^ssd-jax (?!.*(?:onnx|torchvision))(.*)", section, re.MULTILINE)
    commands = [shlex.split(line, comments=True) for line in lines]
    for words in commands:
        with pytest.raises(SystemExit) as stopped:
            main(words + QUICK * (words[0] == "train"))
        assert not stopped.value.code

    assert json.loads(Path("runs/mine/scores.json").read_text())["map_area"] > 0.8
    table = np.genfromtxt("counts/counts.csv", delimiter=",", names=True)
    counted = np.stack([table[name] for name in CLASSES], axis=1)
    assert table["frame"].tolist() == list(range(len(scenes)))
    assert counted.sum() == pytest.approx(known.sum(), rel=0.1)
    assert np.mean((counted == known).all(axis=1)) >= 0.8  # of the frames, in every class
    assert all(map(os.path.exists, ["counts/video.mp4", "predictions/a.jpg", "model.safetensors"]))
    assert all(map(os.path.exists, ["labels.html", "report.html"]))
