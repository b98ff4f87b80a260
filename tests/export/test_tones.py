"""A 12-bit copy of a data set gives the original's detector, by every way of running it."""

import json
import runpy
from pathlib import Path

import jax
import numpy as np
import pytest
from PIL import Image

import ssd_jax
from ssd_jax.cli.predict import Predict
from ssd_jax.export import export, stablehlo
from ssd_jax.training import train
from tests import tiny
from tests.data.exports import voc_xml, write
from tests.data.test_tones import colour_png, scene

pytestmark = pytest.mark.slow

EXAMPLE = Path(__file__).parents[2] / "examples/onnx_inference.py"


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("tones")
    for seed in range(6):
        pixels = scene(seed, (3,)) if seed else np.dstack([scene(seed)] * 3)
        for folder in ("8", "12"):
            write(root / folder / f"{seed}.xml", voc_xml())
        Image.fromarray(pixels.astype(np.uint8)).save(root / f"8/{seed}.png")
        values = np.round(pixels * 4095 / 255).astype(np.uint16)
        if seed:
            colour_png(root / f"12/{seed}.png", values)
        else:
            Image.fromarray(values[..., 0]).save(root / "12/0.png")
    for folder in ("8", "12"):
        train(tiny.get_config(steps=4), root / folder, workdir=root / f"run{folder}")
    return root


def test_it_learns_scores_and_predicts_as_the_original(root, tmp_path):
    plain, deep = (ssd_jax.load(root / run) for run in ("run8", "run12"))
    assert deep.blueprint.preprocess.tones == (0, 4095)
    jax.tree.map(np.testing.assert_array_equal, deep.weights, plain.weights)
    assert (root / "run12/scores.json").read_text() == (root / "run8/scores.json").read_text()
    written = []
    for bits in ("8", "12"):
        for form in ("pictures", "coco"):
            Predict(str(root / f"run{bits}"), [root / bits], tmp_path / bits, format=[form]).run()
        results = json.loads((tmp_path / bits / "detections.json").read_text())
        written.append((results, (tmp_path / bits / "1.jpg").read_bytes()))
    assert written[0][0] and written[0] == written[1]


@pytest.mark.parametrize("suffix", [".onnx", ".stablehlo"])
def test_its_export_takes_the_pictures_own_values(root, tmp_path, suffix):
    import onnxruntime

    (path,) = export(ssd_jax.load(root / "run12"), tmp_path / f"model{suffix}")
    plain, read = ssd_jax.load(root / "run8"), runpy.run_path(str(EXAMPLE))["read"]
    for name in ("12/0.png", "12/1.png", "8/1.png"):
        if suffix == ".onnx":
            session = onnxruntime.InferenceSession(path)
            tones = json.loads(session.get_modelmeta().custom_metadata_map["tones"])
            (scores,) = session.run(["scores"], {"image": read(root / name, tones)})
        else:
            scores = stablehlo.load(path.read_bytes())(read(root / name, (0, 4095)))["scores"]
        expected = plain(root / "8" / Path(name).name, threshold=0).scores
        np.testing.assert_allclose(scores[scores > 0], expected, atol=2e-3)
