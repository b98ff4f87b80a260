"""Making ONNX graphs, from JAX functions or from ONNX's text form, and joining them."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
import jax2onnx
import numpy as np
import onnx
from flax import nnx
from onnx import ModelProto

from ssd_jax.core.errors import UserError

OPSET = 18  # the first whose Resize can antialias
IR_VERSION = 8  # of the same release


def convert(
    function: Callable[..., Any], inputs: Mapping[str, tuple[int, ...]], outputs: Sequence[str]
) -> ModelProto:
    """A function of float arrays with these names and shapes, as a graph."""

    def traced(*arrays: jax.Array) -> Any:
        # jax2onnx works by patching JAX and Flax while it traces. These two go on top of its own.
        with (
            mock.patch("jax.lax.platform_dependent", _default_platform),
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
    return onnx.shape_inference.infer_shapes(model)


def _default_platform(*arguments: Any, default: Callable[..., Any], **_: Any) -> Any:
    """ONNX is none of JAX's platforms, so a depthwise layer becomes a real convolution."""
    return default(*arguments)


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
