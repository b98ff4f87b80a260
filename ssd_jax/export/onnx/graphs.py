"""Making ONNX graphs, from JAX functions or from ONNX's text form, and joining them."""

import collections
import functools
import math
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
import jax2onnx
import numpy as np
import onnx
import onnxruntime
from flax import nnx
from onnx import GraphProto, ModelProto

from ssd_jax.core.errors import UserError

OPSET = 18
IR_VERSION = 8  # of the same release


def convert(
    function: Callable[..., Any], inputs: Mapping[str, tuple[int, ...]], outputs: Sequence[str]
) -> ModelProto:
    """A function of float arrays with these names and shapes, as a graph."""

    def traced(*arrays: jax.Array) -> Any:
        group_norm = functools.partialmethod(_group_norm, usual=nnx.GroupNorm.__call__)
        linear = functools.partialmethod(_linear, usual=nnx.Linear.__call__)
        # jax2onnx works by patching JAX and Flax while it traces. These go on top of its own.
        with (
            mock.patch("jax.lax.platform_dependent", _default_platform),
            mock.patch("flax.nnx.GroupNorm.__call__", group_norm),
            mock.patch("flax.nnx.Linear.__call__", linear),
            mock.patch("flax.nnx.relu6", lambda x: jnp.clip(x, 0.0, 6.0)),  # one operator, not two
            mock.patch("flax.nnx.max_pool", functools.partial(_padded_pool, nnx.max_pool)),
        ):
            return function(*arrays)

    try:
        model = jax2onnx.to_onnx(
            traced,
            [jax.ShapeDtypeStruct(shape, jnp.float32) for shape in inputs.values()],
            opset=OPSET,
            input_names=list(inputs),
            output_names=outputs,
        )
    except NotImplementedError as error:
        raise UserError(f"jax2onnx cannot convert this model. Try .stablehlo. {error}") from error
    model.ir_version = IR_VERSION
    del model.graph.value_info[:]  # some still give the layout from before transposes were folded
    return onnx.shape_inference.infer_shapes(_simplified(model))


def session_for(
    content: bytes, options: onnxruntime.SessionOptions | None = None
) -> onnxruntime.InferenceSession:
    """A serialized model, ready to run on the CPU."""
    return onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])


def _simplified(model: ModelProto) -> ModelProto:
    """Folds constants, and batch norm into convolutions. This level adds no special operators."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    with tempfile.TemporaryDirectory() as folder:
        options.optimized_model_filepath = str(Path(folder, "model.onnx"))
        session_for(model.SerializeToString(), options)
        graph = onnx.load(options.optimized_model_filepath).graph
    del graph.value_info[:]
    _unshare_settings(graph)
    opsets = [onnx.helper.make_opsetid("", OPSET)]
    return onnx.helper.make_model(graph, ir_version=IR_VERSION, opset_imports=opsets)


def _unshare_settings(graph: GraphProto) -> None:
    """OpenCV 4 takes a constant that one node has computed with for a further input of the next."""
    small = {tensor.name: tensor for tensor in graph.initializer if math.prod(tensor.dims) <= 8}
    uses = collections.Counter[str]()
    for node in graph.node:
        for position, name in enumerate(node.input):
            uses[name] += 1
            if name in small and uses[name] > 1:
                graph.initializer.append(small[name])
                node.input[position] = graph.initializer[-1].name = f"{name}/{uses[name]}"


def _default_platform(*arguments: Any, default: Callable[..., Any], **_: Any) -> Any:
    """ONNX is none of JAX's platforms, so a depthwise layer becomes a real convolution."""
    return default(*arguments)


def _group_norm(
    layer: nnx.GroupNorm, x: jax.Array, *, usual: Callable[..., jax.Array], **options: Any
) -> jax.Array:
    """jax2onnx's form takes a mean over three axes, which OpenCV 4 silently gets wrong."""
    if options or x.ndim != 4 or layer.reduction_axes or layer.scale is None or layer.bias is None:
        return usual(layer, x, **options)
    maps = x.transpose(0, 3, 1, 2)
    groups = maps.reshape(len(x), layer.num_groups, -1)
    centred = groups - jnp.mean(groups, axis=2, keepdims=True)
    variance = jnp.mean(centred * centred, axis=2, keepdims=True)
    normed = (centred / jnp.sqrt(variance + layer.epsilon)).reshape(maps.shape)
    scale, bias = (np.reshape(value[...], (1, -1, 1, 1)) for value in (layer.scale, layer.bias))
    return (normed * scale + bias).transpose(0, 2, 3, 1)


def _linear(layer: nnx.Linear, x: jax.Array, *, usual: Callable[..., jax.Array]) -> jax.Array:
    """On a map it is a 1×1 convolution, which is what float16 and int8 look for."""
    if x.ndim != 4:
        return usual(layer, x)
    kernel: Any = np.asarray(layer.kernel[...])[None, None]
    layout = "NHWC", "HWIO", "NHWC"
    y = jax.lax.conv_general_dilated(x, kernel, (1, 1), "VALID", dimension_numbers=layout)
    return y if layer.bias is None else y + np.reshape(layer.bias[...], (1, 1, 1, -1))


def _padded_pool(
    pool: Callable[..., jax.Array],
    x: jax.Array,
    window_shape: Sequence[int],
    strides: Sequence[int] | None = None,
    padding: str | Sequence[tuple[int, int]] = "VALID",
) -> jax.Array:
    """jax2onnx's `max_pool` silently drops padding that is given as numbers."""
    if not isinstance(padding, str):
        edges = [(0, 0, 0), *((low, high, 0) for low, high in padding), (0, 0, 0)]
        x, padding = jax.lax.pad(x, np.finfo(x.dtype).min, edges), "VALID"
    return pool(x, window_shape=window_shape, strides=strides, padding=padding)


def parse(graph: str) -> ModelProto:
    """A graph in ONNX's text form."""
    header = f'<ir_version: {IR_VERSION}, opset_import: ["": {OPSET}]>'
    return onnx.parser.parse_model(header + graph)


def chain(first: ModelProto, second: ModelProto, prefix: str) -> ModelProto:
    """Feeds `first`'s outputs to `second`'s inputs of those names, and prefixes its inner names."""
    links = [(prefix + output.name, output.name) for output in first.graph.output]
    first = onnx.compose.add_prefix(first, prefix, rename_inputs=False)
    return onnx.compose.merge_models(first, second, links)
