"""An ONNX graph that resizes an image as `Preprocess` does.

Only onnxruntime antialiases in `Resize`: OpenVINO ignores the request, and TensorRT refuses it. So
each output pixel gathers the pixels near it and takes their weighted mean, as in Pillow.
"""

import numpy as np
from onnx import ModelProto, TensorProto

from ssd_jax.export.onnx.builder import Builder, declare
from ssd_jax.models import Blueprint

FLOAT = TensorProto.FLOAT


def resize(blueprint: Blueprint, batch: int | None = None) -> ModelProto:
    """Returns the graph from an image of any size, or a batch of them, to the network's `pixels`.

    Its second output, `size`, is the image's (width, height, width, height), which scales boxes.
    """
    op, preprocess, count = Builder(), blueprint.preprocess, batch or 1
    height, width = preprocess.size
    name, leading = ("images", [batch]) if batch else ("image", [])
    kind = FLOAT if preprocess.tones else TensorProto.UINT8
    image = declare(name, *leading, "height", "width", 3, kind=kind)

    levels = _levels(op, name, *preprocess.tones) if preprocess.tones else op.Cast(name, to=FLOAT)
    source = levels if batch else op.Unsqueeze(levels, [0])
    columns = op.Transpose(source, perm=[2, 0, 1, 3])
    narrow = op.Reshape(_resampled(op, columns, width, preprocess.antialias), [width, count, -1, 3])
    rows = op.Transpose(narrow, perm=[2, 1, 0, 3])
    both = op.Reshape(_resampled(op, rows, height, preprocess.antialias), [height, count, width, 3])
    op.Transpose(both, perm=[1, 0, 2, 3], name="pixels")
    op.Cast(op.Gather(op.Shape(source), [2, 1, 2, 1]), to=FLOAT, name="size")
    return op.model([image], [declare("pixels", count, height, width, 3), declare("size", 4)])


def _resampled(op: Builder, lines: str, new: int, antialias: bool) -> str:
    """Returns `lines` with its first axis resampled bilinearly to the length `new`.

    Positions count in 1 / (2 * new) of a pixel, from the first pixel's centre. They are then whole
    numbers, and stay exact in a runtime that computes in half precision. The arrays of positions
    are `[new, 1, taps]`, where a tap is one of the old pixels near a new one.
    """
    old, pixel = op.Gather(op.Shape(lines), 0), 2 * new
    centres = op.Sub(op.Mul(np.arange(1, 2 * new, 2).reshape(new, 1, 1), old), new)
    reach = op.Mul(op.Max(old, new), 2) if antialias else pixel
    firsts = op.Div(op.Max(op.Add(op.Sub(centres, reach), pixel), 0), pixel)
    taps = op.Add(op.Div(reach, new), 1)
    near = op.Add(firsts, op.Range(0, taps, 1))
    inside = op.Less(near, old)

    distances = op.Abs(op.Sub(op.Mul(near, pixel), centres))
    shares = op.Where(inside, op.Max(op.Sub(reach, distances), 0), 0)
    weights = op.Div(op.Cast(shares, to=FLOAT), op.Cast(op.ReduceSum(shares, [2]), to=FLOAT))

    indices = op.Squeeze(op.Where(inside, near, 0), [1])
    means = op.MatMul(weights, op.Gather(op.Flatten(lines), indices))
    return op.Floor(op.Add(means, 0.5)) if antialias else means  # Pillow rounds after each axis


def _levels(op: Builder, image: str, low: float, high: float) -> str:
    """Returns a float image with its intensity range mapped to whole levels from 0 to 255."""
    low, high = float(low), float(high)  # whole numbers would be stored as int64
    clipped = op.Clip(op.Where(op.IsNaN(image), low, image), low, high)
    return op.Round(op.Mul(op.Sub(clipped, low), 255 / (high - low)))
