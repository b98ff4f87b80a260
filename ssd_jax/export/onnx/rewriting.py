"""Making a graph anew from another's nodes."""

from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, helper, numpy_helper


class Rewriter:
    """Collects the nodes of a model that has the same inputs and outputs as `model`.

    Attributes:
        nodes: The new graph so far.
        constants: Those of both graphs, by name. Only the ones that `nodes` read are kept.
    """

    def __init__(self, model: ModelProto) -> None:
        self._model, self._names = model, dict[tuple[Any, ...], str]()
        self.nodes: list[NodeProto] = []
        self.constants = {t.name: numpy_helper.to_array(t) for t in model.graph.initializer}

    def constant(self, name: str, value: np.ndarray | np.generic) -> str:
        """Stores a value and gives its name. The kernel of a shared head is stored once."""
        if value.ndim > 1:
            name = self._names.setdefault((value.dtype, value.shape, value.tobytes()), name)
        self.constants[name] = np.asarray(value)
        return name

    def add(self, operator: str, inputs: list[str], output: str, **attributes: Any) -> str:
        """Appends a node, and gives the name of its output."""
        self.nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def finish(self) -> ModelProto:
        """The new model."""
        model, old = self._model, self._model.graph
        read = {name for node in self.nodes for name in node.input}
        kept = [numpy_helper.from_array(v, n) for n, v in self.constants.items() if n in read]
        graph = helper.make_graph(self.nodes, old.name, old.input, old.output, kept)
        return helper.make_model(
            graph, ir_version=model.ir_version, opset_imports=model.opset_import
        )
