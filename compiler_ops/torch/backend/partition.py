"""Says which nodes of a graph are compiled, in which segment, and which PyTorch runs between those.

A view, a size and an unset tensor belong to neither side. Each is made again wherever it is used,
so a view fuses into the kernels that read it, and a view that the graph returns is a true one.
"""

import operator
from collections.abc import Collection, Iterator
from enum import Enum
from typing import Any

import torch
from torch import fx

from compiler_ops.importers.torch import tensors

aten = torch.ops.aten

_UNSET = (aten.empty, aten.empty_strided, aten.empty_permuted)
_READ_SHAPES = (aten.sym_size, aten.sym_numel, aten.sym_stride, aten.sym_storage_offset)
_NUMBERS = (torch.SymInt, torch.SymFloat, torch.SymBool, int, float)


class Side(Enum):
    OURS = "compiled"
    THEIRS = "run by PyTorch"
    EITHER = "made where it is used"


class Partition:
    """At each level PyTorch runs its nodes, in their order, and then one segment runs."""

    def __init__(self, graph: fx.Graph, left: Collection[fx.Node]) -> None:
        """`left` are the calls that PyTorch must run."""
        self.sides: dict[fx.Node, Side] = {}
        self.levels: dict[fx.Node, int] = {}
        """The first segment that may read each."""
        self.origins: dict[Any, tuple[fx.Node, int | None]] = {}
        """For each symbol, one of PyTorch's nodes: that number, or a tensor and its axis."""
        outside: dict[fx.Node, int] = {}  # The first level at which PyTorch may read each.
        latest = fence = finished = 0  # `finished` is past every segment so far.
        for node in graph.nodes:
            side = self.sides[node] = self._side_of(node, left)
            sources = self.sources(node)
            self.levels[node] = max((self.levels[source] for source in sources), default=0)
            outside[node] = max((outside[source] for source in sources), default=0)
            if side is Side.OURS:
                self.levels[node] = max(self.levels[node], fence)
                outside[node] = self.levels[node] + 1
                finished = max(finished, outside[node])
            elif side is Side.THEIRS:
                is_call = node.op == "call_function"
                if mutates(node):  # No reader may pass it, in either direction.
                    latest = fence = max(latest, finished)
                # Random draws and other effects keep their order.
                latest = max(latest, outside[node]) if is_call else latest
                self.levels[node] = outside[node] = latest if is_call else 0
                self._note_symbols(node)
            elif is_number(node):
                self.levels[node] = outside[node]

    @property
    def depth(self) -> int:
        return max(self.levels.values(), default=0) + 1

    def nodes(self, side: Side, level: int) -> list[fx.Node]:
        return [n for n, own in self.sides.items() if own is side and self.levels[n] == level]

    def follows_from_symbols(self, node: fx.Node) -> bool:
        """Whether it reads a shape that can be had without the tensor."""
        traced = node.meta.get("val")
        if packet_of(node) not in _READ_SHAPES:
            return False
        return isinstance(traced, int) or traced.node.expr.free_symbols <= self.origins.keys()

    def sources(self, node: fx.Node) -> list[fx.Node]:
        if not self.follows_from_symbols(node):
            return node.all_input_nodes
        traced = node.meta["val"]
        symbols = () if isinstance(traced, int) else traced.node.expr.free_symbols
        return [self.origins[symbol][0] for symbol in symbols]

    def compiled_behind(self, node: fx.Node) -> Iterator[fx.Node]:
        """The segments' results that PyTorch needs in order to have `node`."""
        if self.sides[node] is Side.OURS:
            yield node
        elif self.sides[node] is Side.EITHER:
            for source in self.sources(node):
                yield from self.compiled_behind(source)

    def _side_of(self, node: fx.Node, left: Collection[fx.Node]) -> Side:
        if node.op != "call_function" or node in left:
            return Side.THEIRS
        if node.target is operator.getitem:
            return self.sides[node.args[0]]
        return Side.EITHER if is_free(node) else Side.OURS

    def _note_symbols(self, node: fx.Node) -> None:
        traced = node.meta.get("val")
        sizes = enumerate(traced.shape) if isinstance(traced, torch.Tensor) else [(None, traced)]
        for axis, size in sizes:
            if isinstance(size, torch.SymInt) and size.node.expr.is_Symbol:
                self.origins.setdefault(size.node.expr, (node, axis))


def packet_of(node: fx.Node) -> Any:
    return getattr(node.target, "overloadpacket", None)


def mutates(node: fx.Node) -> bool:
    """AOTAutograd leaves only the changes of a graph's inputs, which it puts at the end."""
    return isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable


def is_number(node: fx.Node) -> bool:
    return isinstance(node.meta.get("val"), _NUMBERS)


def is_free(node: fx.Node) -> bool:
    """Whether it reads and writes no element."""
    if is_number(node):
        return packet_of(node) in _READ_SHAPES or all(map(is_number, node.all_input_nodes))
    return tensors.is_view(node) or packet_of(node) in _UNSET
