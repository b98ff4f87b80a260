"""Writes an ONNX graph as Python expressions."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from onnx import (
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    ValueInfoProto,
    helper,
    numpy_helper,
)

OPSET = 18
IR_VERSION = 8  # that of the ONNX release with this opset


class Builder:
    """Collects the nodes of a graph. Each ONNX operator is a method, which appends one node.

    An operator takes its inputs in order and its attributes as keywords. An input is the name of a
    value, or else a constant. The method returns the name of its output, which `name=` can choose.
    `TopK` and `Split` return a name for each of their outputs.

    >>> op = Builder()
    >>> op.Relu(op.Sub("x", 0.5), name="y")
    'y'
    >>> [node.op_type for node in op.model([declare("x", 3)], [declare("y", 3)]).graph.node]
    ['Sub', 'Relu']

    Attributes:
        nodes: The graph so far.
        constants: By name, starting with the `stored` ones. Only those that `nodes` read are kept.
    """

    def __init__(self, stored: Iterable[TensorProto] = ()) -> None:
        self.nodes: list[NodeProto] = []
        self.constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in stored}
        self._names: dict[tuple[Any, ...], str] = {}

    def __getattr__(self, operator: str) -> Callable[..., Any]:
        return functools.partial(self._add, operator)

    def _add(self, operator: str, *inputs: ArrayLike, name: str = "", **attributes: Any) -> Any:
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        count = 2 if operator == "TopK" else attributes.get("num_outputs", 1)
        outputs = [name or f"{operator}/{len(self.nodes)}/{index}" for index in range(count)]
        self.nodes.append(helper.make_node(operator, names, outputs, **attributes))
        return outputs if count > 1 else outputs[0]

    def constant(self, value: ArrayLike, name: str = "") -> str:
        """Stores a constant and returns its name. A shared head's kernel is stored only once.

        Python's integers become int64, and its floats float32.
        """
        array, name = np.asarray(value), name or f"constant/{len(self.constants)}"
        if array.ndim > 1:
            name = self._names.setdefault((array.dtype, array.shape, array.tobytes()), name)
        self.constants[name] = array.astype(np.float32) if array.dtype == np.float64 else array
        return name

    def model(
        self, inputs: Sequence[ValueInfoProto], outputs: Sequence[ValueInfoProto]
    ) -> ModelProto:
        """Returns the graph as a model with these inputs and outputs."""
        read = {name for node in self.nodes for name in node.input}
        kept = [numpy_helper.from_array(v, n) for n, v in self.constants.items() if n in read]
        return model_of(helper.make_graph(self.nodes, "ssd", inputs, outputs, kept))


def declare(name: str, *shape: int | str, kind: int = TensorProto.FLOAT) -> ValueInfoProto:
    """Returns the type of an input or output. A text in its shape names an axis of any length."""
    axes = [axis if isinstance(axis, str) else int(axis) for axis in shape]  # not NumPy's integers
    return helper.make_tensor_value_info(name, kind, axes)


def model_of(graph: GraphProto) -> ModelProto:
    """Returns a graph as a model of our opset."""
    opsets = [helper.make_opsetid("", OPSET)]
    return helper.make_model(graph, ir_version=IR_VERSION, opset_imports=opsets)
