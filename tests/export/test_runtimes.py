"""Each ONNX form of a model with every kind of layer, in onnxruntime, OpenVINO and OpenCV."""

import dataclasses
import functools
import json
import runpy
from pathlib import Path

import cv2
import numpy as np
import onnx
import onnxruntime
import openvino  # whose telemetry conftest.py has turned off
import pytest
from PIL import Image

import ssd_jax
from ssd_jax import models
from ssd_jax.data.formats.arrays import from_arrays
from ssd_jax.export import export
from ssd_jax.export.files import ExportOptions
from ssd_jax.export.scoring import score_file
from ssd_jax.inference.detector import Detector
from ssd_jax.inference.tiles import resized
from ssd_jax.models.preprocess import PictureSizes
from ssd_jax.training import load_config
from tests.export.detectors import CLASSES, detector, noise, save_run
from tests.strategies import most_overlap

pytestmark = pytest.mark.slow

EXAMPLE = Path(__file__).parents[2] / "examples/opencv_inference.py"
# Each is marked as supported in onnx-tensorrt's docs/operators.md for TensorRT 10.0 or before.
TENSORRT = """Abs Add And Cast Clip Concat Constant ConstantOfShape Conv Div Erf Exp Expand Flatten
Floor Gather Greater Identity Less MatMul Max Min Mul NonMaxSuppression Pad Pow Range ReduceMean
ReduceSum Relu Reshape ScatterElements ScatterND Shape Sigmoid Slice Split Sqrt Squeeze Sub TopK
Transpose Unsqueeze Where Neg ReduceMax"""
# Shrinking without antialiasing changes noise most. By a power of two, few pixels round otherwise.
PICTURE = noise(128, 384)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    made = detector(
        backbone=functools.partial(models.ConvNeXt, width=4, depths=(1, 0, 0, 0)),
        neck=functools.partial(models.FeaturePyramid, width=16, extras=0, norm="cell"),
        head=models.SharedHead,
        scores=ssd_jax.sigmoid_scores,
        priors=ssd_jax.PriorSpec.points(64, (8, 16, 32)).fit((64, 96), [(8, 12), (4, 6), (2, 3)]),
        detection=models.DetectionSettings(
            score_threshold=0.5, max_per_class=40, one_class_each=True, vote=True
        ),
        threshold=0.505,
    )
    return ssd_jax.load(save_run(made, tmp_path_factory.mktemp("run")))


@pytest.fixture(scope="module")
def default(model, tmp_path_factory):
    return export(model, tmp_path_factory.mktemp("default") / "model.onnx")[0]


@pytest.fixture(scope="module")
def fixed(model, tmp_path_factory):
    return export(model, tmp_path_factory.mktemp("fixed") / "model.onnx", fixed=True)[0]


@pytest.fixture(scope="module")
def batched(model, tmp_path_factory):
    return export(model, tmp_path_factory.mktemp("batch") / "model.onnx", batch=2)[0]


def in_onnxruntime(path, pictures):
    session = onnxruntime.InferenceSession(path)
    return session.run(None, {session.get_inputs()[0].name: pictures})


def in_openvino(path, pictures):
    compiled = openvino.Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return compiled(pictures).to_tuple()


RUNTIMES = pytest.mark.parametrize("runtime", [in_onnxruntime, in_openvino])


def assert_same(boxes, scores, labels, expected):
    """Near-equal scores may swap."""
    assert len(scores) == len(expected.scores) >= 10
    np.testing.assert_allclose(scores, expected.scores, atol=1e-3)
    for box, label in zip(boxes, labels, strict=True):
        assert np.abs(expected.boxes[expected.labels == label] - box).max(axis=1).min() < 0.1


@RUNTIMES
def test_the_default_file_gives_the_runs_detections(runtime, default, model):
    for picture in PICTURE, noise(256, 48):
        assert_same(*runtime(default, picture), model(picture, threshold=0))


@RUNTIMES
def test_it_may_find_nothing(runtime, default, tmp_path):
    strict = onnx.load(default)
    (least,) = (tensor for tensor in strict.graph.initializer if tensor.name == "least_score")
    least.raw_data = np.float32(1).tobytes()
    onnx.save(strict, tmp_path / "strict.onnx")
    assert [x.shape for x in runtime(tmp_path / "strict.onnx", PICTURE)] == [(0, 4), (0,), (0,)]


def test_openvino_reads_the_threshold_and_the_classes(default):
    stored = openvino.Core().read_model(default).get_rt_info(["framework"]).value
    assert json.loads(stored["threshold"]) == 0.505
    assert json.loads(stored["classes"]) == list(CLASSES)


@RUNTIMES
def test_a_batch_gives_each_picture_its_own(runtime, batched, model):
    pictures = [PICTURE, PICTURE[::-1] // 2]
    rows = zip(*runtime(batched, np.stack(pictures)), pictures, strict=True)
    for *found, count, picture in rows:
        assert_same(*(x[:count] for x in found), model(picture, threshold=0))
        assert count < len(found[0]) and not any(x[count:].any() for x in found)


def test_opencv_gives_the_runs_detections_from_the_fixed_form(fixed, model):
    example = runpy.run_path(str(EXAMPLE))
    settings = json.loads(fixed.with_suffix(".settings.json").read_text())
    boxes, labels, scores = example["detect"](cv2.dnn.readNet(fixed), settings, PICTURE[..., ::-1])
    assert_same(boxes, scores, labels, model(PICTURE, threshold=0))
    assert most_overlap(boxes, labels) <= 0.45 + 1e-6


def test_the_neck_of_finetune_gives_the_runs_detections_in_opencv(model, tmp_path):
    neck = functools.partial(models.PathAggregation, width=16, extras=0)
    parts = ("backbone", "head", "scores", "priors", "detection")
    made = detector(neck=neck, **{name: getattr(model.blueprint, name) for name in parts})
    (path, settings), example = export(made, tmp_path / "a.onnx", fixed=True), str(EXAMPLE)
    boxes, labels, scores = runpy.run_path(example)["detect"](
        cv2.dnn.readNet(path), json.loads(settings.read_text()), PICTURE[..., ::-1]
    )
    assert_same(boxes, scores, labels, made(PICTURE, threshold=0))


def test_a_file_for_upright_pictures_gives_the_runs_detections_on_those(model, tmp_path):
    windows = models.Preprocess(
        (64, 192), window=(64, 64), pictures=PictureSizes.of([PICTURE.shape[:2]])
    )
    plan = dataclasses.replace(resized(model.blueprint, (64, 192)), preprocess=windows)
    windowed, upright = Detector(plan, model.weights), noise(384, 128)
    (path,) = export(windowed, tmp_path / "upright.onnx", picture=(128, 384))
    expected = windowed(upright, threshold=0)
    assert_same(*in_onnxruntime(path, upright), expected)
    data = from_arrays([(upright, expected.boxes, expected.names)], classes=CLASSES)
    form = ExportOptions(picture=(128, 384))
    assert score_file(path, form, windowed, data.examples, data.classes).map_area > 0.99


def test_the_examples_show_one_class_for_an_object(default, fixed, model, tmp_path, capsys):
    Image.fromarray(PICTURE).save(photo := tmp_path / "photo.png")
    expected = model(PICTURE)
    assert 0 < len(expected) < (model(PICTURE, threshold=0).scores >= 0.505).sum()
    for path, script in (fixed, EXAMPLE), (default, EXAMPLE.with_name("onnx_inference.py")):
        runpy.run_path(str(script))["main"](str(path), str(photo))
        names = [line.partition("\t")[0] for line in capsys.readouterr().out.splitlines()]
        assert sorted(names) == sorted(expected.names)


def test_the_fixed_form_avoids_what_opencv_4_gets_wrong(fixed):
    graph = onnx.load(fixed).graph
    sizes = {tensor.name: np.prod(tensor.dims) for tensor in graph.initializer}
    assert max(sizes[node.input[1]] for node in graph.node if node.op_type == "ReduceMean") < 3
    scalars = [name for node in graph.node for name in node.input if sizes.get(name) == 1]
    assert len(scalars) == len(set(scalars))


def test_finetunes_backbone_exports_with_the_same_operators(tmp_path):
    """A `Gemm` with a scalar bias, for one, would stop OpenCV 4."""
    made = detector(
        backbone=load_config("finetune").backbone,
        neck=functools.partial(models.FeaturePyramid, width=16, extras=0, norm="cell"),
        scores=ssd_jax.sigmoid_scores,
        priors=ssd_jax.PriorSpec.points(64, (8, 16, 32)),
    )
    path = export(made, tmp_path / "model.onnx", fixed=True)[0]
    assert {node.op_type for node in onnx.load(path).graph.node} <= set(TENSORRT.split())


def test_only_what_tensorrt_documents_is_used(default, fixed, batched):
    for path in default, fixed, batched:
        graph = onnx.shape_inference.infer_shapes(onnx.load(path)).graph
        assert {node.op_type for node in graph.node} <= set(TENSORRT.split())
        inner_types = {value.type.tensor_type.elem_type for value in graph.value_info}
        assert onnx.TensorProto.UINT8 not in inner_types
        stored = {tensor.name for tensor in graph.initializer}
        for node in graph.node:
            if node.op_type.startswith("Reduce") or node.op_type in ("Squeeze", "TopK"):
                assert node.input[1] in stored


def test_each_form_scores_full_marks_on_the_runs_own_detections(default, fixed, batched, model):
    pictures = [PICTURE, noise(256, 48), PICTURE[::-1] // 2]
    truth = [model(picture, threshold=0) for picture in pictures]
    rows = [(p, found.boxes, found.names) for p, found in zip(pictures, truth, strict=True)]
    data = from_arrays(rows, classes=CLASSES)
    for path, form in {
        default: ExportOptions(),
        fixed: ExportOptions(fixed=True),
        batched: ExportOptions(batch=2),
    }.items():
        assert score_file(path, form, model, data.examples, data.classes).map_area > 0.99
