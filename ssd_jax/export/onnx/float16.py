"""A network's convolutions in half precision. Norms stay float32, since squares would overflow."""

import copy

import numpy as np
from onnx import ModelProto, TensorProto

from ssd_jax.export.onnx.rewriting import Rewriter

_BETWEEN_CONVOLUTIONS = ("Relu", "Clip", "Add", "MaxPool", "HardSwish", "HardSigmoid", "Concat")


def halved(network: ModelProto) -> ModelProto:
    """The network in float16, with float32 inputs and outputs."""
    new = Rewriter(network)
    halves: dict[str, str] = {}  # the float16 form of each value that has one
    only_half: set[str] = set()

    def as_half(name: str) -> str:
        if name in new.constants:
            return new.constant(f"{name}/half", new.constants[name].astype(np.float16))
        if name and name not in halves:
            halves[name] = new.add("Cast", [name], f"{name}/half", to=TensorProto.FLOAT16)
        return halves.get(name, "")

    def restore(name: str) -> None:
        if name in only_half:
            only_half.remove(name)
            new.add("Cast", [halves[name]], name, to=TensorProto.FLOAT)

    for node in map(copy.copy, network.graph.node):
        computed = {name for name in node.input if name and name not in new.constants}
        follows = node.op_type in _BETWEEN_CONVOLUTIONS and computed <= halves.keys()
        if node.op_type == "Conv" or follows:
            result = node.output[0]
            node.input[:] = map(as_half, list(node.input))
            node.output[0] = halves[result] = f"{result}/half"
            only_half.add(result)
        else:
            for name in node.input:
                restore(name)
        new.nodes.append(node)
    for output in network.graph.output:
        restore(output.name)
    return new.finish()
