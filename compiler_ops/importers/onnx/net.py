"""The builder that ONNX's converters add to."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from compiler_ops import dtypes
from compiler_ops.graph import Node, Variable
from compiler_ops.importers.core import net
from compiler_ops.importers.onnx.tensors import Narrow


class Net(net.Net):
    """Given a call's `values`, it specialises on the inputs that a shape or an axis follows from."""

    def __init__(self, name: str, values: Mapping[str, np.ndarray]) -> None:
        super().__init__(name)
        self.opset = 0
        """That of the operator being converted."""
        self.wanted: Sequence[bool] = ()
        """Whether that operator's node has each of its outputs."""
        self.narrow: dict[Variable, Narrow] = {}
        self.pinned: set[str] = set()
        """The inputs whose values the program holds only for."""
        self._values = values
        self._producers: dict[Variable, tuple[int, Node]] = {}

    def wants(self, output: int) -> bool:
        return any(self.wanted[output : output + 1])

    def decides(self, condition: Variable) -> bool:
        """Whether a branch's condition is known. One that follows from floats is data."""
        self._pin(condition, (*dtypes.INTEGERS, "bool"))
        return self.is_known(condition)

    def _append(self, node: Node) -> None:
        self._producers |= dict.fromkeys(node.outputs, (len(self._nodes), node))
        super()._append(node)

    def _flat(self, name: str, operand: Any) -> list[Any]:
        self._pin(operand, dtypes.ALL)
        return super()._flat(name, operand)

    def _pin(self, operand: Any, accepted: Sequence[str]) -> None:
        if not self._values or self.is_known(operand):
            return
        waiting, inputs, nodes = [operand], set(), dict[int, Node]()
        while waiting:
            if self.is_known(x := waiting.pop()):
                continue
            if not net.is_small(x.shape()):
                return
            if x not in self._producers:
                inputs.add(x)
            elif (producer := self._producers[x])[0] not in nodes:
                nodes.update([producer])
                waiting += producer[1].inputs.values()
        if all(x.spec.ndim <= 1 and x.type() in accepted for x in inputs):
            self._known |= {x: self._values[x.id()].copy() for x in inputs}
            self.pinned |= {x.id() for x in inputs}
            for position in sorted(nodes):
                self._follow(nodes[position])
