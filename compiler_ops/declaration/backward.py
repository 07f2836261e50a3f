"""What a declaration may say of its own gradient. Outside `co.grad`, none of it has any effect."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar

from compiler_ops import dtypes
from compiler_ops._tvm import dtype_of, identity, ir, te, tirx
from compiler_ops.declaration import arguments
from compiler_ops.declaration.translate import TensorKey, key_of

Results = TypeVar("Results")
Function = Callable[[ir.Expr], ir.Expr]


@dataclass(frozen=True, eq=False)
class OwnBackward:
    results: Sequence[te.Tensor]
    inputs: Sequence[te.Tensor]
    backward: Callable[..., Any]


@dataclass(frozen=True, eq=False)
class OwnDerivative:
    value: ir.Expr
    argument: ir.Expr
    slope: ir.Expr


@dataclass
class Hints:
    backwards: dict[TensorKey, OwnBackward] = field(default_factory=dict)
    derivatives: dict[int, OwnDerivative] = field(default_factory=dict)
    """By the `identity` of each value."""
    first_wins: dict[TensorKey, te.Tensor] = field(default_factory=dict)
    order: int = 0
    """How many more times what is being built may be differentiated."""


_hints: ContextVar[Hints | None] = ContextVar("hints", default=None)


def with_backward(
    results: Results, inputs: Sequence[te.Tensor], backward: Callable[..., Any]
) -> Results:
    """In a declaration, give a tensor or several their own backward. It returns `results`.

    `backward(*upstream)` gets the gradient of each result, in float32 for a 16-bit one and None for
    one that is no float. It returns a gradient, or None for zeros, for each of the `inputs`. As a
    closure it may use any tensor of the forward. Nothing else that `results` read gets a gradient.
    """
    tensors = [results] if isinstance(results, te.Tensor) else results
    for name, given in (("results", tensors), ("inputs", inputs)):
        if not isinstance(given, list | tuple) or not all(isinstance(x, te.Tensor) for x in given):
            raise arguments.refuse(f"co.with_backward: {name}", given, "a list of tensors")
    if not callable(backward):
        raise arguments.refuse("co.with_backward: backward", backward, "a function")
    assert isinstance(tensors, list | tuple)
    if not set(map(key_of, tensors)).isdisjoint(map(key_of, inputs)):
        raise arguments.refuse("co.with_backward: results", results, "none of the inputs")
    if (hints := _hints.get()) is not None:
        hints.backwards |= dict.fromkeys(
            map(key_of, tensors), OwnBackward(tensors, inputs, backward)
        )
    return results


def with_derivative(function: Function, derivative: Function) -> Function:
    """A function of one element, for declarations, whose derivative is `derivative` of that element.

    Nothing else that it reads gets a gradient.
    """

    def apply(element: ir.Expr) -> ir.Expr:
        argument = tirx.convert(element)
        value = tirx.convert(function(argument))
        hints = _hints.get()
        if hints is not None and hints.order and not value.same_as(argument):
            hints.order -= 1  # A derivative may be given by the function itself, as `exp`'s is.
            wide = argument.astype(dtypes.computed_in(dtype_of(argument)))
            slope = tirx.convert(derivative(wide)).astype(dtype_of(wide))
            hints.order += 1
            hints.derivatives[identity(value)] = OwnDerivative(value, argument, slope)
        return value

    return apply


def held_constant(tensor: te.Tensor) -> te.Tensor:
    """No gradient passes through it. That is right for a shift which cancels, as a softmax's does."""
    return with_backward(tensor, [], lambda _: [])


def is_differentiated() -> bool:
    """Whether the declaration runs for `co.grad`, which also reads stages that the forward hides."""
    return _hints.get() is not None


def ties_to_first(extremes: te.Tensor) -> te.Tensor:
    """The first of equal terms gets all the gradient of this maximum, as it would in a window."""
    if (hints := _hints.get()) is not None:
        hints.first_wins[key_of(extremes)] = extremes
    return extremes


@contextmanager
def collecting_hints() -> Iterator[Hints]:
    """A second derivative shares them with the first."""
    hints = _hints.get() or Hints()
    token = _hints.set(hints)
    hints.order += 1
    try:
        yield hints
    finally:
        hints.order -= 1
        _hints.reset(token)
