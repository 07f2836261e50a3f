"""Compiles a graph of ATen's operators into one that calls our programs, and PyTorch for the rest."""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx
from torch.utils._pytree import tree_leaves
from torch.utils._sympy.interp import sympy_interp
from torch.utils._sympy.reference import PythonReferenceAnalysis

from compiler_ops.errors import UnsupportedError
from compiler_ops.importers.torch import tensors
from compiler_ops.importers.torch.converters.sources import RANDOM
from compiler_ops.importers.torch.table import has_converter, name_of
from compiler_ops.torch.backend.calls import SegmentCall
from compiler_ops.torch.backend.partition import Partition, Side, is_free, is_number, packet_of
from compiler_ops.torch.backend.segments import Segment
from compiler_ops.torch.backend.updates import can_read_in_place, copies_made_by

aten = torch.ops.aten

# PyTorch runs these by design: its generator decides the draws, and the rest make no tensor.
_THEIRS = {
    *(getattr(aten, name) for name in RANDOM),
    *(aten.copy_, aten._assert_async, aten._assert_scalar, aten._assert_tensor_metadata),
    *(aten._local_scalar_dense, aten.sym_constrain_range, aten.sym_constrain_range_for_size),
}

Reasons = dict[fx.Node, str | None]
"""The nodes that are left to PyTorch, and why, unless that is no news to a user."""


@dataclass(frozen=True)
class Settings:
    target: str
    prefer: str
    device: torch.device
    """Where the tensors of the compiled nodes are."""


@dataclass(frozen=True)
class _Compiled:
    call: SegmentCall
    sources: Sequence[Any]
    wanted: Sequence[fx.Node]
    copies: Sequence[fx.Node]
    """Those that the call makes, by updating their targets in place."""


def compile_graph(
    module: fx.GraphModule, settings: Settings
) -> tuple[Callable[..., Any], dict[str, str]]:
    """The function, and by name why some operators are left to PyTorch."""
    for node in module.graph.find_nodes(op="get_attr"):
        node.meta.setdefault("val", operator.attrgetter(node.target)(module))
    calls = [node for node in module.graph.nodes if node.op == "call_function"]
    left: Reasons = {node: None for node in calls if packet_of(node) in _THEIRS}
    left |= {n: why for n in calls if n not in left and (why := _objection(n, settings.device))}
    while True:
        partition = Partition(module.graph, left)
        compiled, refused = _compile_segments(partition, settings)
        if not refused:
            reasons = {_label(node): why for node, why in left.items() if why}
            return _Linker(partition).linked(module, compiled).forward, reasons
        left |= refused


def _objection(node: fx.Node, device: torch.device) -> str | None:
    if node.target is operator.getitem or is_free(node):
        return None
    if not has_converter(node) or is_number(node):
        return "there is no converter for it"
    values = tree_leaves([x.meta.get("val") for x in (node, *node.all_input_nodes)])
    elsewhere = [x.device for x in values if isinstance(x, torch.Tensor) and x.device != device]
    return f"it has a tensor on {elsewhere[0]}" if elsewhere else None


def _label(node: fx.Node) -> str:
    """With the operator that PyTorch decomposed, if that was another."""
    name, whole = name_of(node.target), name_of(node.meta.get("original_aten") or node.target)
    return name if name == whole else f"{name} in {whole}"


def _compile_segments(
    partition: Partition, settings: Settings
) -> tuple[dict[int, _Compiled], Reasons]:
    levels = range(partition.depth)
    segments = [Segment(partition, partition.nodes(Side.OURS, level)) for level in levels]
    refused: Reasons = {n: why for segment in segments for n, why in segment.refused.items()}
    if refused:
        return {}, refused

    copies = [copies_made_by(partition, segment) for segment in segments]
    made = {copy for own in copies for copy in own}
    theirs = (n for n, side in partition.sides.items() if side is Side.THEIRS and n not in made)
    read = [source for node in theirs for source in node.all_input_nodes]
    read += [x for segment in segments for x, _ in segment.arguments if isinstance(x, fx.Node)]
    wanted = {result for node in read for result in partition.compiled_behind(node)}
    wanted -= {copy.args[1] for copy in made if can_read_in_place(partition, copy)}
    # A copy into a view keeps that view's gaps, and later views may depend on those.
    refused = {_maker(n): None for n in wanted if not tensors.fills_its_storage(n.meta["val"])}

    compiled = {}
    for level, segment in enumerate(segments):
        own = [node for node in segment.nodes if node in wanted]
        if not refused and (own or copies[level]):
            try:
                compiled[level] = _compiled(segment, own, settings, copies[level])
            except UnsupportedError as error:
                refused = _culprits(partition, segment, settings) or {
                    _maker(node): str(error) for node in segment.nodes
                }
    return compiled, refused


def _maker(node: fx.Node) -> fx.Node:
    return node.args[0] if node.target is operator.getitem else node


def _compiled(
    segment: Segment, wanted: Sequence[fx.Node], settings: Settings, copies: Sequence[fx.Node] = ()
) -> _Compiled:
    program, results = segment.program(wanted, copies)
    executable = program.compile(settings.target, prefer=settings.prefer)
    arguments = [argument for _, argument in segment.arguments]
    sources = [source for source, _ in segment.arguments]
    updated = [sources.index(copy.args[0]) for copy in copies]
    call = SegmentCall(executable, arguments, results, settings.device, updated)
    return _Compiled(call, sources, wanted, copies)


def _culprits(partition: Partition, segment: Segment, settings: Settings) -> Reasons:
    """The nodes that the target refuses even alone."""
    found: Reasons = {}
    for node in segment.nodes:
        if node.target is not operator.getitem:
            items = [user for user in node.users if user.target is operator.getitem]
            try:
                _compiled(Segment(partition, [node, *items]), items or [node], settings)
            except UnsupportedError as error:
                found[node] = str(error)
    return found


class _Linker:
    """Writes the graph that PyTorch runs."""

    def __init__(self, partition: Partition) -> None:
        self._partition, self._graph = partition, fx.Graph()
        self._made: dict[Any, Any] = {}

    def linked(self, module: fx.GraphModule, compiled: Mapping[int, _Compiled]) -> fx.GraphModule:
        for level in range(self._partition.depth):
            for node in self._partition.nodes(Side.THEIRS, level):
                if node.op != "output":
                    self._value(node)
            if segment := compiled.get(level):
                values = tuple(map(self._value, segment.sources))
                call = self._graph.call_function(_named(segment.call), values)
                for number, node in enumerate(segment.wanted):
                    self._made[node] = self._graph.call_function(operator.getitem, (call, number))
                for copy in segment.copies:
                    self._made[copy] = self._value(copy.args[0])
                    self._made.setdefault(copy.args[1], self._made[copy])
        self._value(module.graph.output_node())
        return fx.GraphModule(module, self._graph)

    def _value(self, source: Any) -> Any:
        """Of a node, or of a symbol."""
        if source not in self._made:
            self._made[source] = self._written(source)
        return self._made[source]

    def _written(self, source: Any) -> Any:
        if not isinstance(source, fx.Node):
            node, axis = self._partition.origins[source]
            origin = self._value(node)
            return origin if axis is None else self._graph.call_method("size", (origin, axis))
        if not self._partition.follows_from_symbols(source):
            return self._graph.node_copy(source, self._value)
        if isinstance(traced := source.meta["val"], int):
            return traced
        tracer, expr = fx.proxy.GraphAppendingTracer(self._graph), traced.node.expr
        symbols = {symbol: fx.Proxy(self._value(symbol), tracer) for symbol in expr.free_symbols}
        size = sympy_interp(PythonReferenceAnalysis, symbols, expr)
        return size.node if isinstance(size, fx.Proxy) else int(size)


def _named(call: SegmentCall) -> Callable[..., Any]:
    """A graph can only call what has a name and a module."""

    def segment(*values: Any) -> Any:
        return call.run(*values)

    return segment
