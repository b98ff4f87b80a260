"""Export to ONNX.

jax2onnx converts the stages of a fixed size. Resizing and suppression are written node by node.
"""

import json

import jax
import numpy as np
import onnx
from onnx import ModelProto

from ssd_jax.export.check import Runner
from ssd_jax.export.facts import metadata
from ssd_jax.export.onnx.builder import Builder, declare
from ssd_jax.export.onnx.detecting import decoding, detection
from ssd_jax.export.onnx.graphs import chain, convert, session_for
from ssd_jax.export.onnx.precision import halved, quantized
from ssd_jax.export.onnx.resizing import resize
from ssd_jax.inference.detector import Detector
from ssd_jax.models import Blueprint

__all__ = [
    "decoding",
    "detection",
    "halved",
    "join",
    "join_fixed",
    "load",
    "network",
    "quantized",
    "resize",
    "serialize",
]


def network(detector: Detector, batch: int | None = None) -> ModelProto:
    """Returns the graph from `pixels` to `offsets`, `logits` and any further outputs."""
    names, model = list(detector.blueprint.output_shapes), detector.network

    def stage(pixels: jax.Array) -> list[jax.Array]:
        with jax.ensure_compile_time_eval():  # keeps the unused random keys out of the graph
            outputs = model.apply(detector.weights, pixels)
        return [outputs[name] for name in names]

    shape = batch or 1, *detector.blueprint.preprocess.size, 3
    return convert(stage, {"pixels": shape}, names)


def join(
    resize: ModelProto, network: ModelProto, detection: ModelProto, blueprint: Blueprint
) -> ModelProto:
    """Returns the three stages joined into one model."""
    return chain(resize, chain(network, detection, "network/"), "resize/")


def join_fixed(network: ModelProto, decoding: ModelProto) -> ModelProto:
    """Returns the network and its decoding as one model, whose input has its channels first.

    The input is called `blob`, and is what OpenCV's `blobFromImage` returns.
    """
    (pixels,), op = network.graph.input, Builder()
    batch, height, width, _ = (axis.dim_value for axis in pixels.type.tensor_type.shape.dim)
    op.Transpose("blob", perm=[0, 2, 3, 1], name="pixels")
    turn = op.model([declare("blob", batch, 3, height, width)], [pixels])
    return chain(turn, chain(network, decoding, "network/"), "turn/")


def serialize(model: ModelProto, blueprint: Blueprint, stamp: str = "") -> bytes:
    """Returns a model's bytes, with the class names and thresholds as JSON in its metadata."""
    model.producer_name, model.graph.name, model.doc_string = "ssd-jax", "ssd", stamp
    facts = metadata(blueprint).items()
    onnx.helper.set_model_props(model, {k: json.dumps(v) for k, v in facts if v is not None})
    return model.SerializeToString()


def load(content: bytes) -> Runner:
    """Returns a function that runs a serialized model in onnxruntime, and names its outputs."""
    onnx.checker.check_model(content)
    session = session_for(content)
    inputs, outputs = ([v.name for v in vs] for vs in (session.get_inputs(), session.get_outputs()))

    def run(*arrays: np.ndarray) -> dict[str, np.ndarray]:
        results = session.run(outputs, dict(zip(inputs, arrays, strict=True)))
        return dict(zip(outputs, results, strict=True))

    return run
