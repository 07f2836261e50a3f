"""Converts the nodes of one segment into a program, whose inputs are all that they read from outside."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import fx

from compiler_ops.compiler.fusion import needed_nodes
from compiler_ops.compiler.updates import overwritable
from compiler_ops.declaration.open_extents import OpenExtent, Size
from compiler_ops.errors import UnsupportedError
from compiler_ops.graph import Variable
from compiler_ops.importers.torch import extents, tensors
from compiler_ops.importers.torch.net import TorchNet, layer_of, permuted
from compiler_ops.importers.torch.table import has_converter
from compiler_ops.interface.program import Program
from compiler_ops.torch.backend.calls import Argument, Result
from compiler_ops.torch.backend.partition import Partition, Side, is_number


class _Blocked(Exception):
    """A node reads a view that was refused, and is tried again once PyTorch has that."""


class Segment(TorchNet):
    """No tensor's values become a constant, so a parameter may change in any way between calls."""

    def __init__(self, partition: Partition, nodes: Sequence[fx.Node]) -> None:
        super().__init__("graph")
        self.nodes, self._partition = nodes, partition
        self.arguments: list[tuple[Any, Argument]] = []
        """For each input, the node or the symbol that gives it."""
        self.refused: dict[fx.Node, str] = {}
        self._values: dict[fx.Node, Any] = {}
        for node in nodes:
            try:
                self._values[node] = self._converted(node)
            except _Blocked:
                continue  # Its readers take it as an input, so that one pass finds every refusal.

    def symbol(self, symbol: Any) -> Size:
        name = str(symbol)
        if name not in self.open_names:
            if symbol not in self._partition.origins or not self._is_a_size(symbol):
                raise UnsupportedError("a size depends on values, or may be negative")
            self.add_input("bool", [OpenExtent.named(name), 0], name)
            self.arguments.append((symbol, Argument("size")))
        return OpenExtent.named(name)

    def value(self, node: fx.Node) -> Any:
        if node not in self._values:
            if node in self.refused:
                raise _Blocked
            size = self.size_given_by(node)
            if size is not None:
                self._values[node] = size
            elif self._partition.sides[node] is Side.EITHER and not is_number(node):
                self._values[node] = self._converted(node)
            else:
                self._values[node] = self._input(node)
        return self._values[node]

    def can_update(self, old: fx.Node, new: fx.Node) -> bool:
        """Whether scatters alone lead from that input to the node."""
        start, end = self._values.get(old), self._values[new]
        program = self.build()
        position = overwritable(program, [end]).get(0)
        return position is not None and program.inputs[position] is start

    def program(
        self, wanted: Sequence[fx.Node], copies: Sequence[fx.Node] = ()
    ) -> tuple[Program, list[Result]]:
        """Each result lies in memory as PyTorch's would. Each of the `copies` becomes an update."""
        outputs, results = [], []
        for node in wanted:
            traced = node.meta["val"]
            order = tensors.memory_order(traced)
            outputs.append(permuted(self, self._values[node], order))
            is_fixed = all(isinstance(n, int) for n in (*traced.shape, *traced.stride()))
            results.append(Result(traced.dtype, order, traced.stride() if is_fixed else None))
        updates = {self._values[c.args[0]]: self._values[c.args[1]] for c in copies}
        outputs = [self.identity(x) if x in updates else x for x in outputs]  # Its old values.
        for old, new in updates.items():
            self.update(old, new)
        program = self.finished(outputs)
        # With no outputs, it would return whatever nothing reads.
        needed = needed_nodes(program.nodes, [*program.outputs, *updates.values()])
        return replace(program, nodes=tuple(needed)), results

    def _converted(self, node: fx.Node) -> Any:
        # A view is converted in the middle of its reader.
        reader = getattr(self, "node", None)
        try:
            if not has_converter(node):
                raise UnsupportedError("there is no converter for it")
            with self.layer(layer_of(node)):
                return self.convert(node)
        except UnsupportedError as error:
            self.refused[node] = str(error)
            raise _Blocked from None
        finally:
            self.node = reader

    def _input(self, node: fx.Node) -> Variable:
        traced = node.meta.get("val")
        if isinstance(traced, list | tuple):
            raise _Blocked
        dtype = tensors.dtype_of(traced)
        if not isinstance(traced, torch.Tensor):
            self.arguments.append((node, Argument("number", getattr(torch, dtype))))
            return self.add_input(dtype, [], self._fresh_id(node.name))
        if traced.is_neg():
            raise UnsupportedError("it reads a lazily negated view")
        own = {size.node.expr for size in traced.shape if isinstance(size, torch.SymInt)}

        def named(symbol: Any) -> Size:
            return OpenExtent.named(str(symbol)) if symbol in own else self.symbol(symbol)

        order = tensors.memory_order(traced)
        shape = [extents.extent_of(traced.shape[axis], named) for axis in order]
        stored = self.add_input(dtype, shape, self._fresh_id(node.name))
        turned = None if order == tuple(sorted(order)) else order
        self.arguments.append((node, Argument("tensor", traced.dtype, turned)))
        return permuted(self, stored, tensors.inverse(order))

    def _is_a_size(self, symbol: Any) -> bool:
        node, axis = self._partition.origins[symbol]
        return axis is not None or node.meta["val"].node.shape_env.bound_sympy(symbol).lower >= 0
