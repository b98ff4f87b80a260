"""Rewrites a network's convolutions in float16 or in int8.

In float16, norms stay float32, since their squares would overflow. onnxruntime's own converter
rounds every value to float16, even between two operators that it is told to leave in float32.

int8 uses QuantizeLinear and DequantizeLinear nodes. A kernel has a quantization step for each
output channel, and a feature map has one step. Biases correct the mean error of rounding the
kernels (Nagel et al., 2019), which onnxruntime's own quantizer does not do.
"""

import copy
import itertools
import logging
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import NamedTuple

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper

from ssd_jax.export.onnx.builder import Builder
from ssd_jax.export.onnx.graphs import session_for

log = logging.getLogger(__name__)

_BETWEEN_CONVOLUTIONS = ("Relu", "Clip", "Add", "MaxPool", "HardSwish", "HardSigmoid", "Concat")

# Limits on a map's step, as a share of a usual channel's deviation, to try in turn. Where a few
# channels are far larger than the rest, as in ConvNeXt, 256 levels leave nothing of the others.
_COARSENESS = (0.5, 0.25, 0.12, 0.06, 0)
_TOLERATED = 0.07  # the largest error of the outputs, as a share of their standard deviation
_TRIAL_BATCHES = 6


def halved(network: ModelProto) -> ModelProto:
    """Returns the network with its convolutions in float16, and float32 inputs and outputs."""
    graph, op = network.graph, Builder(network.graph.initializer)
    halves: dict[str, str] = {}  # the float16 form of each value that has one

    def as_half(name: str) -> str:
        if name in op.constants:
            return op.constant(op.constants[name].astype(np.float16), f"{name}/half")
        if name and name not in halves:
            halves[name] = op.Cast(name, to=TensorProto.FLOAT16)
        return halves.get(name, "")

    for node in map(copy.copy, graph.node):
        computed = {name for name in node.input if name and name not in op.constants}
        follows = node.op_type in _BETWEEN_CONVOLUTIONS and computed <= halves.keys()
        if node.op_type == "Conv" or follows:
            result = node.output[0]
            node.input[:] = map(as_half, list(node.input))
            node.output[0] = halves[result] = f"{result}/half"
            op.nodes.append(node)
            op.Cast(halves[result], to=TensorProto.FLOAT, name=result)
        else:
            op.nodes.append(node)
    # Most results are only read in float16, and need no cast back to float32.
    needed = {output.name for output in graph.output}.union(*(node.input for node in op.nodes))
    op.nodes = [node for node in op.nodes if node.op_type != "Cast" or node.output[0] in needed]
    return op.model(graph.input, graph.output)


class _MapStatistics(NamedTuple):
    """The statistics of one feature map over the calibration images."""

    low: float
    high: float
    means: np.ndarray  # of each channel
    deviation: float  # the median standard deviation of the channels that vary

    @property
    def step(self) -> np.float32:
        """Returns the distance between 256 levels that cover the map's range and include 0."""
        return np.float32((max(self.high, 0) - min(self.low, 0)) / 255 or 1)


def quantized(network: ModelProto, batches: Iterable[np.ndarray]) -> ModelProto:
    """Returns the network with int8 kernels, and with int8 maps where its outputs stay accurate.

    Args:
        network: A float32 model.
        batches: Calibration inputs, from which each feature map's range is taken.
    """
    graph, batches = network.graph, iter(batches)
    stored = {tensor.name for tensor in graph.initializer}
    ends = {  # each convolution's input and output maps
        node.output[0]: (node.input[0], _activated(graph, node.output[0]))
        for node in graph.node
        if node.op_type == "Conv" and stored.issuperset(node.input[1:])
    }
    trial = list(itertools.islice(batches, _TRIAL_BATCHES))
    maps = sorted({name for pair in ends.values() for name in pair})
    seen = _observe(network, maps, itertools.chain(trial, batches))
    inner, exact = _inner_values(graph).intersection(ends), _outputs(network, trial)
    for coarseness in _COARSENESS:
        fine = {name for name, held in seen.items() if held.step <= coarseness * held.deviation}
        whole = {name for name in inner if fine.issuperset(ends[name])}
        model = _rounded(network, ends, whole, seen)
        if all(
            (found - wanted).std() <= _TOLERATED * (wanted - wanted.mean(axis=(0, 1))).std()
            for found, wanted in zip(_outputs(model, trial), exact, strict=True)
        ):
            break
    log.info("  %d of %d convolutions compute in integers", len(whole), len(ends))
    return model


def _rounded(
    network: ModelProto,
    ends: Mapping[str, tuple[str, str]],
    whole: Set[str],
    seen: Mapping[str, _MapStatistics],
) -> ModelProto:
    """Returns the network with the convolutions in `ends` quantized.

    `ends` has the names of each one's input and output maps. The convolutions in `whole` compute in
    integers, so those maps are quantized too. The others only store int8 kernels.
    """
    op, maps = Builder(network.graph.initializer), {name for conv in whole for name in ends[conv]}
    for node in map(copy.copy, network.graph.node):
        if node.output[0] in ends:
            _round_weights(op, node, seen[node.input[0]], in_integers=node.output[0] in whole)
        op.nodes.append(node)
        for position, name in enumerate(node.output):
            if name in maps:
                node.output[position] = f"{name}/float"
                _round_map(op, name, seen[name])
    return op.model(network.graph.input, network.graph.output)


def _outputs(model: ModelProto, batches: Iterable[np.ndarray]) -> list[np.ndarray]:
    """Returns each of a model's outputs, concatenated over the batches."""
    session = session_for(model.SerializeToString())
    rows = (session.run(None, {"pixels": pixels}) for pixels in batches)
    return [np.concatenate(column) for column in zip(*rows, strict=True)]


def _inner_values(graph: GraphProto) -> set[str]:
    """Returns the values that come after two convolutions and before another.

    The first and last convolutions compute in floats, so that pixels and predictions stay exact.
    """
    after_one, before_one = set[str](), set[str]()
    for node in graph.node:
        if node.op_type == "Conv" or after_one.intersection(node.input):
            after_one.update(node.output)
    for node in reversed(graph.node):
        if node.op_type == "Conv" or before_one.intersection(node.output):
            before_one.update(node.input)
    return before_one & {node.output[0] for node in graph.node if after_one & set(node.input)}


def _activated(graph: GraphProto, name: str) -> str:
    """Returns the name of a convolution's output, after any ReLU that is fused with it."""
    readers = [node for node in graph.node if name in node.input]
    fused = len(readers) == 1 and readers[0].op_type in ("Relu", "Clip")
    return readers[0].output[0] if fused else name


def _observe(
    network: ModelProto, maps: Sequence[str], batches: Iterable[np.ndarray]
) -> dict[str, _MapStatistics]:
    """Runs the network on the batches, and returns the statistics of the named feature maps.

    The graph itself reduces each map, so that the maps need not all be in memory at once.
    """
    op, outputs = Builder(network.graph.initializer), []
    op.nodes += network.graph.node
    for name in maps:
        means, powers = op.GlobalAveragePool(name), op.GlobalAveragePool(op.Mul(name, name))
        outputs += [op.ReduceMin(name), op.ReduceMax(name), means, powers]
    probe = op.model(network.graph.input, [*map(helper.make_empty_tensor_value_info, outputs)])
    columns, seen = iter(_outputs(probe, batches)), {}
    for name in maps:
        lows, highs, means, powers = itertools.islice(columns, 4)
        means = means.mean(axis=0).ravel()
        variances = powers.mean(axis=0).ravel() - means**2
        deviation = np.sqrt(np.median(variances[variances > 0])) if (variances > 0).any() else 0
        seen[name] = _MapStatistics(lows.min(), highs.max(), means, deviation)
    return seen


def _round_weights(op: Builder, conv: NodeProto, reads: _MapStatistics, in_integers: bool) -> None:
    """Gives a convolution an int8 kernel, and a bias that corrects the mean rounding error."""
    kernel = op.constants[conv.input[1]]
    outputs, inputs = kernel.shape[:2]
    if inputs == 1 and not in_integers:  # a depthwise kernel is too small to be worth its error
        return
    bias = op.constants[conv.input[2]] if conv.input[2:] else np.zeros(outputs, np.float32)
    rows = kernel.reshape(outputs, -1)
    # An x86 CPU without VNNI adds two products in 16 bits, which overflow if a kernel uses all 8.
    steps = np.abs(rows).max(axis=1) / (63 if in_integers and inputs > 1 else 127)
    steps = np.maximum(steps, np.abs(bias) / reads.step / 2**30 + 1e-20)  # so that the bias fits
    levels = np.round(rows / steps[:, None])

    means = reads.means.reshape(-1, inputs)  # for each group
    errors = (levels * steps[:, None] - rows).reshape(len(means), outputs // len(means), inputs, -1)
    bias = bias - np.einsum("goit,gi->go", errors, means).ravel()

    conv.input[1] = _dequantized(op, levels.reshape(kernel.shape).astype(np.int8), steps)
    if in_integers:
        units = steps * reads.step
        conv.input[2:] = [_dequantized(op, np.round(bias / units).astype(np.int32), units)]
    else:
        conv.input[2:] = [op.constant(bias)]


def _dequantized(op: Builder, levels: np.ndarray, steps: np.ndarray) -> str:
    """Stores integer levels with a step for each channel, and returns the name of their values."""
    return op.DequantizeLinear(levels, steps, np.zeros(len(steps), levels.dtype), axis=0)


def _round_map(op: Builder, name: str, seen: _MapStatistics) -> None:
    """Adds the nodes that round a feature map to 256 levels."""
    zero = np.uint8(round(-min(seen.low, 0) / seen.step))
    grid = op.constant(seen.step), op.constant(zero)
    levels = op.QuantizeLinear(f"{name}/float", *grid, name=f"{name}/levels")
    op.DequantizeLinear(levels, *grid, name=name)
