"""`ssd-jax export`, with its files opened as their users would."""

import json
import subprocess
import sys
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image

import ssd_jax
from ssd_jax.cli.export import Export
from ssd_jax.cli.loading import Detection
from ssd_jax.cli.main import main
from ssd_jax.core.structs import Prediction
from ssd_jax.data import load_pixels, open_dataset
from ssd_jax.export import export
from ssd_jax.export.files import ExportOptions
from ssd_jax.metrics import score
from ssd_jax.training import load_config
from tests import tiny
from tests.export.detectors import CLASSES, PRIORS, detector, noise, save_run

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(scope="module")
def model():
    return detector()


@pytest.fixture(scope="module")
def run(model, tmp_path_factory):
    return str(save_run(model, tmp_path_factory.mktemp("run")))


@pytest.fixture(scope="module")
def onnx_file(run, tmp_path_factory):
    out = tmp_path_factory.mktemp("out") / "new folder" / "model.onnx"
    assert Export(run, out).run() == 0
    assert list(out.parent.iterdir()) == [out]
    return out


def assert_same(boxes, scores, labels, expected):
    """The ten best. A few resized pixels may round the other way."""
    assert len(scores) >= 10 and (np.diff(scores) <= 0).all()
    np.testing.assert_allclose(scores[:10], expected.scores[:10], atol=5e-3)
    for box, label in zip(boxes[:10], labels[:10], strict=True):
        apart = np.abs(expected.boxes[expected.labels == label] - box).max(axis=1)
        assert apart.min() <= 5e-3 * boxes.max()


@pytest.mark.parametrize("size", [(1, 1), (61, 190), (3000, 4000)])
def test_onnx_finds_what_the_run_finds(onnx_file, model, size):
    session = onnxruntime.InferenceSession(onnx_file)
    assert [output.name for output in session.get_outputs()] == ["boxes", "scores", "labels"]
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == list(CLASSES)
    assert_same(*session.run(None, {"image": noise(*size)}), model(noise(*size), threshold=0))


def test_onnx_is_valid_and_has_real_depthwise_convolutions(onnx_file):
    onnx.checker.check_model(onnx_file, full_check=True)
    nodes = onnx.load(onnx_file).graph.node
    assert [a.i for n in nodes for a in n.attribute if a.name == "group" and a.i > 1] == [16] * 4
    assert not {"Loop", "If"} & {node.op_type for node in nodes}


def test_the_example_needs_no_jax(onnx_file, model, tmp_path):
    photo, script = tmp_path / "photo.png", EXAMPLES / "onnx_inference.py"
    Image.fromarray(noise(32, 48)).save(photo)
    code = (
        "import runpy, sys; sys.modules.update(jax=None, ssd_jax=None);"
        "runpy.run_path(sys.argv.pop(1), run_name='__main__')"
    )
    command = [sys.executable, "-X", "utf8", "-c", code, script, onnx_file, photo]
    lines = subprocess.check_output(command, encoding="utf-8").splitlines()
    expected, rows = model(photo), [line.split("\t") for line in lines]
    assert rows and [row[0] for row in rows] == expected.names
    np.testing.assert_allclose(np.float32([row[2:] for row in rows]), expected.boxes, atol=0.06)


def test_stablehlo_takes_any_size_on_any_platform(run, model, tmp_path):
    Export(run, tmp_path / "model.stablehlo", detection=Detection(one_class_each=True)).run()
    loaded = jax.export.deserialize(bytearray((tmp_path / "model.stablehlo").read_bytes()))
    assert loaded.platforms == ("cpu", "cuda", "tpu")
    found = jax.device_get(loaded.call(noise(61, 190)))
    assert json.loads(found["classes"].tobytes()) == list(CLASSES)
    assert found["same_object"] == np.float32(model.blueprint.detection.nms_threshold)
    kept = (found[name][found["valid"]] for name in ("boxes", "scores", "labels"))
    assert_same(*kept, model(noise(61, 190), threshold=0))


def test_raw_is_the_network_alone_and_the_file_beside_it_decodes_it(run, model, tmp_path):
    Export(run, tmp_path / "raw.onnx", ExportOptions(raw=True)).run()
    operators = {node.op_type for node in onnx.load(tmp_path / "raw.onnx").graph.node}
    assert not operators & {"Resize", "NonMaxSuppression", "TopK", "Shape"}
    facts = json.loads((tmp_path / "raw.priors.json").read_text())
    assert facts["classes"] == list(CLASSES) and facts["image_size"] == list(PRIORS.image_size)
    session = onnxruntime.InferenceSession(tmp_path / "raw.onnx")
    offsets, logits = session.run(None, {"pixels": np.float32(noise(32, 48)[None])})
    found = jax.jit(ssd_jax.detect)(offsets[0], logits[0], np.float32(facts["priors"]))
    boxes, labels, scores, valid = jax.device_get(found)
    expected = model(noise(32, 48), threshold=0)
    assert_same(boxes[valid] * [48, 32, 48, 32], scores[valid], labels[valid], expected)


def test_a_run_with_scores_of_its_own_needs_its_config(tmp_path):
    config = str(EXAMPLES / "swap_parts.py")
    model = detector(scores=load_config(config).class_loss.scores)
    run, out = str(save_run(model, tmp_path / "run")), tmp_path / "model.onnx"
    with pytest.raises(ssd_jax.UserError, match="--config=FILE"):
        Export(run, out).run()
    Export(run, out, config=config).run()
    found = onnxruntime.InferenceSession(out).run(None, {"image": noise(32, 48)})
    assert_same(*found, model(noise(32, 48), threshold=0))


def test_int8_is_calibrated_on_the_runs_data_and_scored_as_written(tiny_run, tmp_path, capsys):
    out = tmp_path / "model.onnx"
    with pytest.raises(ssd_jax.UserError, match=r"calibrated.*--data=DIR"):
        Export(str(tiny_run), out, ExportOptions(precision="int8")).run()
    dataset = open_dataset(tiny.get_config().data())
    with mock.patch("ssd_jax.cli.export.open_dataset", return_value=dataset):
        Export(str(tiny_run), out, ExportOptions(precision="int8"), data="shapes").run()
    assert "QuantizeLinear" in {node.op_type for node in onnx.load(out).graph.node}
    session, test = onnxruntime.InferenceSession(out), dataset.splits["test"]
    rows = (session.run(None, {"image": load_pixels(example)}) for example in test)
    found = [Prediction(boxes, labels, scores, dataset.classes) for boxes, scores, labels in rows]
    run_ap = json.loads((tiny_run / "scores.json").read_text())["map_area"]
    said = " ".join(capsys.readouterr().out.split())
    assert f"{out.stat().st_size / 1e6:.1f} MB AP on test, 7 held-out images" in said
    assert f"The run {100 * run_ap:.1f} " in said
    assert f"The file {100 * score(test, dataset.classes, found).map_area:.1f} " in said


@pytest.mark.parametrize(
    ("name", "flags", "message"),
    [
        ("a.stablehlo", ["--batch=2"], "--batch is for .onnx"),
        ("a.safetensors", ["--precision=int8"], "int8 is for .onnx"),
        ("a.onnx", ["--fixed", "--raw"], "either"),
        ("a.onnx", ["--batch=0"], "from 1 to 256"),
        ("mine.onnx", [], "--overwrite"),
        ("a.onnx", ["--fixed"], r"a\.settings\.json exists"),
    ],
)
def test_what_cannot_be_written_is_refused_at_once(tmp_path, name, flags, message):
    for mine in "mine.onnx", "a.settings.json":
        (tmp_path / mine).write_text("mine")
    with pytest.raises(SystemExit, match=message):
        main(["export", "no run", f"--out={tmp_path / name}", *flags])


def test_only_a_model_file_keeps_a_scale(run, tmp_path):
    with pytest.raises(ssd_jax.UserError, match="cannot hold tiles"):
        Export(run, tmp_path / "model.onnx", scale=0.5).run()
    Export(run, tmp_path / "model.safetensors", scale=0.5).run()
    assert ssd_jax.load(tmp_path / "model.safetensors").blueprint.preprocess.scale == 0.5


def test_another_form_takes_away_what_stood_beside_the_last(onnx_file, model, tmp_path):
    with mock.patch("ssd_jax.export.files.checked_model", return_value=onnx.load(onnx_file)):
        assert len(export(model, tmp_path / "a.onnx", fixed=True)) == 2
        (tmp_path / "a.priors.json").write_text("mine")
        export(model, tmp_path / "a.onnx")
    assert {path.name for path in tmp_path.iterdir()} == {"a.onnx", "a.priors.json"}


def test_without_a_run_only_the_same_weights_replace_their_export(model, tmp_path):
    (path,) = export(model, tmp_path / "a.safetensors")
    export(model.with_threshold(0.3), path)
    other = model.with_weights({name: 2 * np.asarray(x) for name, x in model.weights.items()})
    with pytest.raises(ssd_jax.UserError, match="overwrite"):
        export(other, path)


def test_an_unknown_suffix_gets_one_message(tmp_path):
    with pytest.raises(SystemExit, match=r"error: .*must end in \.onnx or \.stablehlo"):
        main(["export", "no run", f"--out={tmp_path / 'model.tflite'}"])


def test_a_missing_library_names_the_extra(tmp_path, monkeypatch):
    for module in "onnx", "onnx.detecting", "onnx.graphs":
        monkeypatch.delitem(sys.modules, f"ssd_jax.export.{module}", raising=False)
    monkeypatch.setitem(sys.modules, "jax2onnx", None)
    with pytest.raises(ssd_jax.UserError, match=r"needs jax2onnx.*\[export\]"):
        Export("no run", tmp_path / "model.onnx").run()
