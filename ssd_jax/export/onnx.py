"""ONNX. jax2onnx converts what has a fixed size; resizing and suppression are ONNX's operators."""

import json

import jax
import numpy as np
import onnx
import onnxruntime
from onnx import ModelProto

from ssd_jax.export.check import Run, first_image
from ssd_jax.export.graphs import chain, convert, parse
from ssd_jax.inference.detector import Detector
from ssd_jax.models import Blueprint


def resize(blueprint: Blueprint) -> ModelProto:
    """From an `image` of any size to `pixels`, and the `size` that scales boxes to it."""
    height, width = blueprint.preprocess.size
    # Like Pillow, antialiasing rounds to bytes after each axis and ignores what lies outside.
    smooth, floats = int(blueprint.preprocess.antialias), onnx.TensorProto.FLOAT
    bilinear = f'Resize<mode = "linear", antialias = {smooth}, exclude_outside = {smooth}>'
    kind, levels = "uint8", "levels = Identity(image)"
    if tones := blueprint.preprocess.tones:
        kind, levels = "float", _levels(*tones)
    return parse(f"""
        resize ({kind}[height, width, 3] image)
            => (float[1, {height}, {width}, 3] pixels, float[4] size)
        <int64[1] first = {{0}}, int64[2] row_shape = {{{width}, 3}},
         int64[4] final_shape = {{1, {height}, {width}, 3}}, int64[4] corner_axes = {{1, 0, 1, 0}}>
        {{
            {levels}
            batch = Unsqueeze(levels, first)
            source = Cast<to = {onnx.TensorProto.UINT8 if smooth else floats}>(batch)
            rows = Shape<end = 2>(batch)
            narrow_shape = Concat<axis = 0>(rows, row_shape)
            narrow = {bilinear}(source, , , narrow_shape)
            resized = {bilinear}(narrow, , , final_shape)
            pixels = Cast<to = {floats}>(resized)
            shape = Shape(image)
            sides = Gather(shape, corner_axes)
            size = Cast<to = {floats}>(sides)
        }}
    """)


def _levels(low: float, high: float) -> str:
    """`apply_tones`, from a float `image` to `levels`."""
    return f"""
        low = Constant<value_float = {low:.9e}>()
        high = Constant<value_float = {high:.9e}>()
        gain = Constant<value_float = {255 / (high - low):.9e}>()
        gaps = IsNaN(image)
        known = Where(gaps, low, image)
        clipped = Clip(known, low, high)
        lifted = Sub(clipped, low)
        spread = Mul(lifted, gain)
        rounded = Round(spread)
        levels = Cast<to = {onnx.TensorProto.UINT8}>(rounded)
    """


def network(detector: Detector) -> ModelProto:
    """From `pixels` to `offsets`, `logits` and any further outputs."""
    names, model = list(detector.blueprint.output_shapes), detector.network

    def stage(pixels: jax.Array) -> list[jax.Array]:
        with jax.ensure_compile_time_eval():  # keeps the unused random keys out of the graph
            outputs = model.apply(detector.weights, pixels)
        return [outputs[name] for name in names]

    shape = 1, *detector.blueprint.preprocess.size, 3
    return convert(stage, {"pixels": shape}, names)


def detection(blueprint: Blueprint) -> ModelProto:
    """From the network's outputs and `size` to detections in pixels, without padding."""
    settings = blueprint.detection
    shapes = {name: (1, *shape) for name, shape in blueprint.output_shapes.items()}
    classes, per_class = len(blueprint.classes), min(settings.max_per_class, shapes["logits"][1])
    # Boxes compete within a group. ONNX calls the groups a batch.
    groups, rivals = (1, classes * per_class) if settings.across_classes else (classes, per_class)

    def candidates(*outputs: jax.Array) -> tuple[jax.Array, jax.Array]:
        boxes, scores = blueprint.decode(first_image(dict(zip(shapes, outputs, strict=True))))
        best, prior = jax.lax.top_k(scores.T, per_class)
        boxes = (boxes.clip(0, 1) if settings.clip_first else boxes)[prior]
        return boxes.reshape(groups, rivals, 4), best.reshape(groups, 1, rivals)

    suppression = parse(f"""
        suppression (float[{groups}, {rivals}, 4] rivals, float[{groups}, 1, {rivals}] rival_scores,
                     float[4] size)
            => (float[count, 4] boxes, float[count] scores, int64[count] labels)
        <int64[1] most = {{{settings.max_detections}}}, int64[1] per_class = {{{per_class}}},
         float[1] overlap = {{{settings.nms_threshold:.9e}}},
         float[1] least_score = {{{settings.score_threshold:.9e}}},
         int64[3] strides = {{{rivals}, 0, 1}}, int64[1] one = {{1}},
         int64[1] flat = {{-1}}, int64[2] rows = {{-1, 4}}, float low = {{0}}, float high = {{1}}>
        {{
            kept = NonMaxSuppression(rivals, rival_scores, most, overlap, least_score)
            kept_steps = Mul(kept, strides)
            kept_places = ReduceSum<keepdims = 0>(kept_steps, one)
            all_scores = Reshape(rival_scores, flat)
            kept_scores = Gather(all_scores, kept_places)
            kept_count = Shape(kept_scores)
            count = Min(kept_count, most)
            scores, order = TopK(kept_scores, count)
            places = Gather(kept_places, order)
            class_indices = Div(places, per_class)
            labels = Add(class_indices, one)
            all_boxes = Reshape(rivals, rows)
            unclipped = Gather(all_boxes, places)
            fractions = Clip(unclipped, low, high)
            boxes = Mul(fractions, size)
        }}
    """)
    return chain(convert(candidates, shapes, ["rivals", "rival_scores"]), suppression, "decode/")


def join(
    resize: ModelProto, network: ModelProto, detection: ModelProto, blueprint: Blueprint
) -> ModelProto:
    """The three stages as one model."""
    return chain(resize, chain(network, detection, "network/"), "resize/")


def serialize(model: ModelProto, blueprint: Blueprint, stamp: str = "") -> bytes:
    """A file's content, whose metadata has the class names, threshold and any tones as JSON."""
    model.producer_name, model.graph.name, model.doc_string = "ssd-jax", "ssd", stamp
    facts = {
        "classes": blueprint.classes,
        "tones": blueprint.preprocess.tones,
        "threshold": blueprint.threshold,
    }
    onnx.helper.set_model_props(
        model, {k: json.dumps(v) for k, v in facts.items() if v is not None}
    )
    return model.SerializeToString()


def load(content: bytes) -> Run:
    """A file's content as a function."""
    onnx.checker.check_model(content)
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    inputs, outputs = ([v.name for v in vs] for vs in (session.get_inputs(), session.get_outputs()))

    def run(*arrays: np.ndarray) -> dict[str, np.ndarray]:
        results = session.run(outputs, dict(zip(inputs, arrays, strict=True)))
        return dict(zip(outputs, results, strict=True))

    return run
