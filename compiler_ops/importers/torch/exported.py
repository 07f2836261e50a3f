"""Builds a program from what `torch.export` gives."""

import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import fx
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind

from compiler_ops.declaration import arguments
from compiler_ops.declaration.open_extents import OpenExtent, Size, is_open
from compiler_ops.errors import UnsupportedError, cause_of
from compiler_ops.graph import Variable
from compiler_ops.importers.compositions import arrays
from compiler_ops.importers.core import problems
from compiler_ops.importers.torch import extents, tensors
from compiler_ops.importers.torch.decompositions import decompositions_for_export
from compiler_ops.importers.torch.net import TorchNet, layer_of
from compiler_ops.importers.torch.operators import asserted
from compiler_ops.importers.torch.table import has_converter, name_of
from compiler_ops.interface.program import Program
from compiler_ops.rewrites.rewriter import without_dead_code
from compiler_ops.runtime.arrays import as_array

aten = torch.ops.aten

# Their effect is in the traced shapes and dtypes already.
_SETTLED = (
    aten._assert_tensor_metadata.default,
    aten.sym_constrain_range.default,
    aten.sym_constrain_range_for_size.default,
)
_UPDATES = (
    OutputKind.USER_INPUT_MUTATION,
    OutputKind.BUFFER_MUTATION,
    OutputKind.PARAMETER_MUTATION,
)
# PyTorch traces with sizes of 2 or more, and lets the result run on 0 and 1 too.
_LEAST_TRACED = 2


def load(model: Any, example_inputs: Any, dynamic_shapes: Any) -> Program:
    if isinstance(model, ExportedProgram):
        if example_inputs is not None or dynamic_shapes is not None:
            raise arguments.refuse(
                "model", "an ExportedProgram", "no example_inputs or dynamic_shapes beside one"
            )
        return convert(decomposed(model), "model")
    if not callable(model):
        raise arguments.refuse(
            "model", model, "a torch.nn.Module, a function or an ExportedProgram"
        )
    args, kwargs = _call_of(example_inputs)
    module = model if isinstance(model, torch.nn.Module) else _as_module(model)
    try:
        traced = torch.export.export(module, args, kwargs, dynamic_shapes=dynamic_shapes)
    except Exception as error:
        raise UnsupportedError(f"torch.export cannot trace it: {cause_of(error)}") from error
    names = _names_of_dims(module, args, kwargs, dynamic_shapes)
    return convert(decomposed(traced), getattr(model, "__name__", type(model).__name__), names)


def decomposed(traced: ExportedProgram) -> ExportedProgram:
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*LeafSpec")  # PyTorch's own use of it.
            return traced.run_decompositions(decompositions_for_export())
    except Exception as error:
        raise UnsupportedError(f"PyTorch cannot decompose it: {cause_of(error)}") from error


def convert(traced: ExportedProgram, name: str, names: Sequence[Mapping[int, str]] = ()) -> Program:
    """`names` holds the names of the open axes of each of the caller's tensors."""
    net, signature = _ExportedNet(name), traced.graph_signature
    problems.check_count(len(traced.graph.nodes))
    placeholders = traced.graph.find_nodes(op="placeholder")
    sources = dict(zip(placeholders, signature.input_specs, strict=True))
    given = [node for node, source in sources.items() if source.kind == InputKind.USER_INPUT]
    changed = {x.target for x in signature.output_specs if x.kind in _UPDATES}
    state = {n: source.target for n, source in sources.items() if source.target in changed}

    net.add_inputs(given, names, traced.range_constraints)
    stored = {**traced.constants, **traced.state_dict}
    for node, source in sources.items():
        if node not in given and source.kind != InputKind.TOKEN and (node.users or node in state):
            with net.step("a weight", str(source.target)):
                net.add_weight(node, source.target, stored.get(source.target), node in state)
    for node in traced.graph.nodes:
        if node.op == "call_function" and node.target not in _SETTLED:
            with net.step(name_of(node.target), layer_of(node), layer_of(node)):
                net.run(node)

    results, updates = [], {}
    returned = traced.graph.output_node().args[0]
    changing = {n.name: n for n in given} | {key: node for node, key in state.items()}
    with net.step("the results", name):
        for value, output in zip(returned, signature.output_specs, strict=True):
            if output.kind in _UPDATES:
                updates[net.scope[changing[output.target]]] = net.tensor(value)
            elif output.kind == OutputKind.USER_OUTPUT and isinstance(value, fx.Node | int | float):
                results.append(net.tensor(value))
    net.gaps.check()
    return _with_updates(net, results, updates, {net.scope[node] for node in state})


class _ExportedNet(TorchNet):
    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.scope = problems.Scope(self.gaps)
        self.claims: list[tuple[Variable, str]] = []
        self._symbols: dict[Any, Size] = {}
        self._whole: dict[Any, Size] = {}
        """The axes of inputs that have names of their own."""
        self._weights: dict[Any, Variable] = {}

    def extent(self, size: Any) -> Size:
        found = self._whole.get(extents.expression_of(size))
        return super().extent(size) if found is None else found

    def symbol(self, symbol: Any) -> Size:
        if symbol not in self._symbols:
            raise UnsupportedError("a size depends on the values in a tensor")
        return self._symbols[symbol]

    def value(self, node: fx.Node) -> Any:
        return self.scope[node]

    def tensor(self, value: Any) -> Variable:
        if not isinstance(value, fx.Node):
            return self.literal(value, tensors.dtype_of(value))
        return arrays.tensor(self, self.value(value), tensors.dtype_of(value.meta["val"]))

    def add_inputs(
        self,
        nodes: Sequence[fx.Node],
        names: Sequence[Mapping[int, str]],
        ranges: Mapping[Any, Any],
    ) -> None:
        """An argument that is no tensor keeps its example's value, unless it was made dynamic."""
        given = [node for node in nodes if isinstance(node.meta.get("val"), torch.Tensor)]
        axes = [
            (extents.expression_of(size), own.get(axis) or f"{node.name}.shape[{axis}]")
            for node, own in zip(given, names or [{}] * len(given), strict=True)
            for axis, size in enumerate(node.meta["val"].shape)
            if not isinstance(size, int)
        ]
        for expr, name in sorted(axes, key=lambda axis: not axis[0].is_Symbol):
            self._name_extent(expr, name)
        for node in nodes:
            with self.step("an input", node.name):
                traced = node.meta.get("val")
                if isinstance(traced, torch.Tensor | torch.SymInt):
                    spec = self.spec_of(traced)
                    self.scope[node] = self.add_input(spec.dtype, spec.shape, node.name)
                else:
                    self.scope[node] = traced
        for expr, bounds in ranges.items():
            with suppress(UnsupportedError):  # A size from data is refused where it is made.
                self._assume_within(self.extent(expr), bounds.lower, bounds.upper)

    def add_weight(self, node: fx.Node, name: str, tensor: Any, is_changed: bool) -> None:
        spec = self.spec_of(node.meta["val"])
        if is_changed:
            self.scope[node] = self.add_input(spec.dtype, spec.shape, name)
            return
        if not isinstance(tensor, torch.Tensor) or tensor.is_meta:
            raise UnsupportedError("it holds no values")
        place = (
            tensor.device,
            tensor.data_ptr(),
            spec,
            tensor.stride(),
        )  # Tied weights are held once.
        if place not in self._weights:
            copy = np.array(as_array(name, tensor.detach().cpu()))
            self._weights[place] = self.add_constant(copy, name)
        self.scope[node] = self._weights[place]

    def run(self, node: fx.Node) -> None:
        if node.target is aten._assert_scalar.default:
            self._assert_scalar(*node.args)
        elif node.target in (aten._assert_async.msg, aten._assert_async.default):
            self._assert(self.value(node.args[0]), node.args[1:] or ["what the model asserts"])
        elif isinstance(node.meta.get("val"), torch.SymBool) and self._only_asserted(node):
            return
        elif has_converter(node) or self.size_given_by(node) is not None:
            self.scope[node] = self.convert(node)
        else:
            has_effects = node.target is torch.ops.higher_order.with_effects
            self.gaps.lack(name_of(node.args[1] if has_effects else node.target))

    def _only_asserted(self, node: fx.Node) -> bool:
        is_of_shapes = node.meta["val"].node.expr.free_symbols <= self._symbols.keys()
        return is_of_shapes and all(
            user.target is aten._assert_scalar.default
            or (isinstance(user.meta.get("val"), torch.SymBool) and self._only_asserted(user))
            for user in node.users
        )

    def _assert_scalar(self, claim: Any, message: str) -> None:
        if claim in self.scope and isinstance(self.scope[claim], Variable):
            self._assert(self.scope[claim], [message])
        elif isinstance(claim, fx.Node) and not self.gaps:
            holds = extents.condition_of(claim.meta["val"], self.symbol)
            self.assume(holds, "the sizes that the model was exported for")

    def _assert(self, claim: Variable, messages: Sequence[str]) -> None:
        self.claims.append((self.typed(claim, "bool"), f"True: {messages[0]}"))

    def _name_extent(self, expr: Any, name: str) -> None:
        """An axis may be `2 * n + 1`, where no input has an axis of `n`."""
        unknown = expr.free_symbols - self._symbols.keys()
        if len(unknown) == 1:
            (symbol,) = unknown
            slope, offset = expr.coeff(symbol), expr.subs(symbol, 0)
            if slope.is_Integer and offset.is_Integer and expr == slope * symbol + offset:
                own = OpenExtent.named(name)
                self._symbols[symbol] = (own - int(offset)) // int(slope)
                self._whole[expr] = own
                self.open_names.add(name)
                self.assume(lambda: (own - int(offset)) % int(slope) == 0, f"{name} to be {expr}")

    def _assume_within(self, extent: Size, least: Any, most: Any) -> None:
        expected = "the sizes that the model was exported for"
        if is_open(extent) and least.is_Integer and least > _LEAST_TRACED:
            self.assume(lambda: extent >= int(least), expected)
        if is_open(extent) and most.is_Integer and most < 2**56:
            self.assume(lambda: extent <= int(most), expected)


def _with_updates(
    net: _ExportedNet,
    results: Sequence[Variable],
    updates: Mapping[Variable, Variable],
    buffers: Collection[Variable],
) -> Program:
    """A buffer that changes is an input, unless nothing depends on it, as on batch norm's in training."""
    if not results:
        raise UnsupportedError("it returns no tensor")
    first, *others = results
    for claim, expected in net.claims:
        first = net.apply(asserted, first, claim, expected=expected)
    # These must be the values from before any update.
    outputs = [net.identity(x) if x in updates else x for x in (first, *others)]
    updates = {old: net.identity(new) if new in updates else new for old, new in updates.items()}
    kept = updates.keys() - buffers
    while True:
        nodes = without_dead_code(net.build(outputs=[*outputs, *(updates[x] for x in kept)])).nodes
        if (read := updates.keys() & {x for node in nodes for x in node.inputs.values()}) <= kept:
            break
        kept |= read
    for old in filter(kept.__contains__, updates):
        net.update(old, updates[old])
    program = net.finished(outputs)
    return replace(
        program, inputs=tuple(x for x in program.inputs if x in kept or x not in buffers)
    )


def _call_of(example_inputs: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if isinstance(example_inputs, torch.Tensor):
        return (example_inputs,), {}
    if isinstance(example_inputs, Mapping):
        return (), dict(example_inputs)
    if not isinstance(example_inputs, list | tuple):
        expected = "the arguments of one call: a tuple, a dict of keywords, or one tensor"
        raise arguments.refuse("example_inputs", example_inputs, expected)
    return tuple(example_inputs), {}


def _as_module(function: Callable[..., Any]) -> torch.nn.Module:
    module = torch.nn.Module()
    module.forward = function
    if isinstance(owner := getattr(function, "__self__", None), torch.nn.Module):
        module.owner = owner
    return module


def _names_of_dims(
    module: Any, args: Any, kwargs: Any, dynamic_shapes: Any
) -> list[dict[int, str]]:
    """An exported program keeps only its own symbols for the caller's `Dim`s."""
    if not isinstance(dynamic_shapes, dict | list | tuple) or not dynamic_shapes:
        return []
    from torch.export.dynamic_shapes import _combine_args, _tree_map_with_path

    found: dict[int, dict[int, str]] = {}

    def note(_: Any, tensor: Any, dims: Any) -> None:
        pairs = dims.items() if isinstance(dims, dict) else enumerate(dims or ())
        names = {axis: getattr(dim, "__name__", "") for axis, dim in pairs}
        found[id(tensor)] = {axis: name for axis, name in names.items() if name.isidentifier()}

    combined = _combine_args(module, args, kwargs)
    if not isinstance(dynamic_shapes, dict):
        combined = type(dynamic_shapes)(combined.values())
    _tree_map_with_path(
        lambda path, x, dims: note(path, x, dims) if isinstance(x, torch.Tensor) else None,
        combined,
        dynamic_shapes,
        tree_name="inputs",
    )
    leaves = torch.utils._pytree.tree_leaves((args, kwargs))
    return [found.get(id(x), {}) for x in leaves if isinstance(x, torch.Tensor)]
