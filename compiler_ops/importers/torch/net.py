"""The builder that PyTorch's converters add to. It converts one traced node at a time."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import fx

from compiler_ops import dtypes
from compiler_ops.declaration.extents import is_fixed_at, is_same
from compiler_ops.declaration.open_extents import Size, is_open
from compiler_ops.declaration.spec import Spec
from compiler_ops.errors import ArgumentError, UnsupportedError
from compiler_ops.graph import Node, Variable
from compiler_ops.importers.compositions import arrays
from compiler_ops.importers.core.net import Net
from compiler_ops.importers.torch import extents, tensors
from compiler_ops.importers.torch.operators import box
from compiler_ops.importers.torch.table import converter_for


class TorchNet(Net):
    """A subclass says where symbols and the values of earlier nodes come from."""

    node: fx.Node
    """The one that is being converted."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._producers: dict[Variable, Node] = {}
        self._varying: set[Variable] = set()
        self.memory: dict[Any, Any] = {}
        """What converters have worked out, and may need again."""

    def symbol(self, symbol: Any) -> Size:
        raise NotImplementedError

    def value(self, node: fx.Node) -> Any:
        """A variable, a number, an open extent, or a sequence of those."""
        raise NotImplementedError

    def extent(self, size: Any) -> Size:
        return extents.extent_of(size, self.symbol)

    def spec_of(self, traced: Any) -> Spec:
        dtype = tensors.dtype_of(traced)
        return Spec(tuple(map(self.extent, getattr(traced, "shape", ()))), dtype)

    @property
    def result(self) -> Spec:
        """What the node must give, or the first of several."""
        traced = self.node.meta["val"]
        return self.spec_of(traced[0] if isinstance(traced, list | tuple) else traced)

    def is_read(self, number: int) -> bool:
        """Whether the graph uses that one of the node's results."""
        return any(
            user.target is not operator.getitem or user.args[1] == number
            for user in self.node.users
        )

    def producer(self, x: Any, name: str) -> Node | None:
        """The node that made `x`, if that is a use of the operator `name`."""
        node = self._producers.get(x) if isinstance(x, Variable) else None
        return node if node and node.definition.name == name else None

    def is_fixed(self, x: Variable) -> bool:
        """Whether it follows from constants alone."""
        return x.constant is not None or (x in self._producers and x not in self._varying)

    def shaped(self, x: Variable, shape: Any) -> Variable:
        """Reshapes in a row become one, or none, so that they do not part a product from its epilogue."""
        if list(shape) != x.shape() and (earlier := self.producer(x, "reshape")):
            x = earlier.inputs["x"]
        return super().shaped(x, shape)

    def operand(self, value: Any, dtype: str | None = None) -> Variable:
        """A tensor or a number, promoted to `dtype` or the result's, as arithmetic uses it."""
        dtype = dtype or self.result.dtype
        if not isinstance(value, Variable | int | float) and not is_open(value):
            raise UnsupportedError(f"an operand is {value!r}; expected a tensor or a real number")
        wide = "uint8" if dtype == "bool" else dtypes.computed_in(dtype)
        # A number meets a 16-bit float in float32, unrounded.
        is_number = not isinstance(value, Variable) or not value.spec.ndim
        first = wide if is_number and dtype in dtypes.HALVES else dtype
        return self.typed(arrays.tensor(self, value, first), wide)

    def convert(self, node: fx.Node) -> Any:
        """Raises `UnsupportedError`. There must be a converter, unless the node gives a size."""
        traced = node.meta.get("val")
        if node.target is operator.getitem:
            return self.value(node.args[0])[node.args[1]]
        if (size := self.size_given_by(node)) is not None:
            return size
        operands, attributes = arguments_of(node)
        operands, attributes = fx.map_arg((operands, attributes), self.value)
        is_list = isinstance(traced, list | tuple)
        specs: list[Any] = [
            x if x is None else self.spec_of(x) for x in (traced if is_list else [traced])
        ]
        converter = converter_for(node.target)
        assert converter is not None
        self.node = node
        try:
            if traced is not None and all(spec and _is_empty(spec) for spec in specs):
                made = [arrays.full(self, spec.shape, 0, spec.dtype) for spec in specs]
            else:
                made = converter(self, operands, attributes)
                made = made if is_list else [made]
            fitted = [self._fitted(x, spec) for x, spec in zip(made, specs, strict=True)]
        except ArgumentError as error:  # PyTorch took the call, so the limit is ours.
            raise UnsupportedError(str(error)) from None
        return fitted if is_list else fitted[0]

    def size_given_by(self, node: fx.Node) -> Any:
        """A number or an open extent, if the node gives one that follows from shapes."""
        traced = node.meta.get("val")
        if isinstance(traced, int | float):
            return traced
        if isinstance(traced, torch.SymFloat) and traced.node.expr.is_Number:
            return float(traced.node.expr)
        try:
            return self.extent(traced) if isinstance(traced, torch.SymInt) else None
        except UnsupportedError:
            return None

    def _fitted(self, x: Variable | None, spec: Spec | None) -> Variable | None:
        if x is None or spec is None:
            return None
        pairs = list(zip(x.shape(), spec.shape, strict=False))
        is_respelled = x.spec.ndim == spec.ndim and all(
            is_same(a, b) or is_open(a) or is_open(b) for a, b in pairs
        )
        x = self.typed(x, spec.dtype)
        if is_respelled and x.spec.shape != spec.shape:
            return box(self, x, spec.shape)
        return self.shaped(x, spec.shape)

    def _append(self, node: Node) -> None:
        super()._append(node)
        if node.draws or node.trace.meanings or not all(map(self.is_fixed, node.inputs.values())):
            self._varying.update(node.outputs)
        self._producers |= dict.fromkeys(node.outputs, node)


def arguments_of(node: fx.Node) -> tuple[list[Any], Mapping[str, Any]]:
    """With the schema's defaults. Only the keyword-only ones go by name."""
    if not isinstance(node.target, torch._ops.OpOverload):
        return list(node.args), node.kwargs
    operands, attributes = list(node.args), {}
    for argument in node.target._schema.arguments[len(operands) :]:
        value = node.kwargs.get(argument.name, argument.default_value)
        if argument.kwarg_only:
            attributes[argument.name] = value
        else:
            operands.append(value)
    return operands, attributes


def layer_of(node: fx.Node) -> str:
    """The path of the innermost module that the node came from."""
    stack = node.meta.get("nn_module_stack") or {}
    path = next(reversed(stack.values()))[0] if stack else ""
    return path.removeprefix("L['self']").lstrip(".") or node.name


def permuted(net: Net, x: Variable, order: Sequence[int]) -> Variable:
    return x if list(order) == sorted(order) else net.transpose(x, order)


def _is_empty(spec: Spec) -> bool:
    return any(is_fixed_at(extent, 0) for extent in spec.shape)
