"""Makes ONNX graphs from JAX functions, and joins them."""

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
from ssd_jax.export.onnx.builder import IR_VERSION, OPSET, model_of


def convert(
    function: Callable[..., Any], inputs: Mapping[str, tuple[int, ...]], outputs: Sequence[str]
) -> ModelProto:
    """Returns the ONNX graph of a JAX function whose float inputs have these names and shapes."""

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
    """Returns an onnxruntime session that runs a serialized model on the CPU."""
    return onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])


def _simplified(model: ModelProto) -> ModelProto:
    """Returns the model with constants folded, and batch norm merged into its convolutions.

    onnxruntime's basic level does this without adding operators that only it knows.
    """
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    with tempfile.TemporaryDirectory() as folder:
        options.optimized_model_filepath = str(Path(folder, "model.onnx"))
        session_for(model.SerializeToString(), options)
        graph = onnx.load(options.optimized_model_filepath).graph
    del graph.value_info[:]
    _unshare_settings(graph)
    return model_of(graph)


def _unshare_settings(graph: GraphProto) -> None:
    """Gives each node its own copy of any small constant that several nodes read.

    OpenCV 4 mistakes a constant that one node has already used for a further input of the next.
    """
    small = {tensor.name: tensor for tensor in graph.initializer if math.prod(tensor.dims) <= 8}
    uses = collections.Counter[str]()
    for node in graph.node:
        for position, name in enumerate(node.input):
            uses[name] += 1
            if name in small and uses[name] > 1:
                graph.initializer.append(small[name])
                node.input[position] = graph.initializer[-1].name = f"{name}/{uses[name]}"


def _default_platform(*arguments: Any, default: Callable[..., Any], **_: Any) -> Any:
    """Replaces `platform_dependent` by its default branch, so depthwise layers export as `Conv`."""
    return default(*arguments)


def _group_norm(
    layer: nnx.GroupNorm, x: jax.Array, *, usual: Callable[..., jax.Array], **options: Any
) -> jax.Array:
    """Computes group norm with means over a single axis.

    jax2onnx's own form takes a mean over three axes, which OpenCV 4 silently gets wrong.
    """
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
    """Computes a linear layer on a feature map as a 1×1 convolution.

    Only convolutions are converted to float16 or int8.
    """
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
    """Pads explicitly and then pools, since jax2onnx silently drops padding given as numbers."""
    if not isinstance(padding, str):
        edges = [(0, 0, 0), *((low, high, 0) for low, high in padding), (0, 0, 0)]
        x, padding = jax.lax.pad(x, np.finfo(x.dtype).min, edges), "VALID"
    return pool(x, window_shape=window_shape, strides=strides, padding=padding)


def chain(first: ModelProto, second: ModelProto, prefix: str) -> ModelProto:
    """Returns a model that feeds the outputs of `first` to the same-named inputs of `second`.

    The inner names of `first` get the prefix, so that the two graphs' names cannot collide.
    """
    links = [(prefix + output.name, output.name) for output in first.graph.output]
    first = onnx.compose.add_prefix(first, prefix, rename_inputs=False)
    return onnx.compose.merge_models(first, second, links)
