"""Makes a PyTorch function of a user's forward and backward operators."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import torch

from compiler_ops.declaration import arguments
from compiler_ops.declaration.samples import as_tuple
from compiler_ops.declaration.spec import identifier
from compiler_ops.errors import ArgumentError
from compiler_ops.interface.operator import Operator
from compiler_ops.torch.attributes import checked, schema_type
from compiler_ops.torch.library import custom_op, require_tensors, run
from compiler_ops.torch.shapes import inferred

_taken_names: set[str] = set()


def differentiable(forward: Operator, backward: Operator) -> Callable[..., Any]:
    """A function of tensors with `forward`'s parameters, registered as `compiler_ops::user_<name>`.

    `backward` takes the same inputs, then the gradient of each result, and the same attributes. It
    returns the gradients of the first so many inputs. The function returns a tensor, or a tuple.
    A later pair with the same name is registered as `user_<name>_2`, and so on.
    """
    for name, given in (("forward", forward), ("backward", backward)):
        if not isinstance(given, Operator) or given.definition.lists:
            expected = "an operator made by @co.operator, with no list among its inputs"
            raise arguments.refuse(f"differentiable: {name}", given, expected)
    return _function_of(forward, backward)


@functools.cache
def _function_of(forward: Operator, backward: Operator) -> Callable[..., Any]:
    definition = forward.definition
    inputs, attributes = definition.inputs, definition.attributes
    if len(backward.definition.inputs) <= len(inputs) or set(backward.definition.attributes) != {
        *attributes
    }:
        raise ArgumentError(
            f"differentiable: backward is {backward.definition.usage}; expected the inputs and "
            f"attributes of {definition.usage}, and after the inputs a gradient for each result"
        )
    kinds = {name: schema_type(definition.signature.parameters[name]) for name in attributes}
    options = "".join(f", {kind} a{number}" for number, kind in enumerate(kinds.values()))

    def register(operator: Operator, name: str) -> Any:
        count = len(operator.definition.inputs)

        def body(*given: Any) -> list[Any]:
            named = dict(zip(attributes, given[count:], strict=True))
            return list(as_tuple(run(operator, *given[:count], **named)))

        def fake(*given: Any) -> list[Any]:
            named = dict(zip(attributes, given[count:], strict=True))
            like = next(tensor for tensor in given[:count] if tensor is not None)
            return [
                like.new_empty(shape, dtype=getattr(torch, dtype))
                for shape, dtype in inferred(operator, given[:count], named)
            ]

        tensors = ", ".join(f"Tensor? t{number}" for number in range(count))
        return custom_op(name, f"({tensors}{options}) -> Tensor[]", body, fake)

    def remember(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.save_for_backward(*inputs[: len(definition.inputs)])
        ctx.options = inputs[len(definition.inputs) :]

    def differentiate(ctx: Any, upstream: list[Any]) -> tuple[Any, ...]:
        saved = ctx.saved_tensors
        if len(saved) + len(upstream) != len(backward.definition.inputs):
            raise ArgumentError(
                f"{backward.definition.usage} must take the inputs of {forward.name}, and then a "
                f"gradient for each of its {len(upstream)} results"
            )
        gradients = gradient_op(*saved, *upstream, *ctx.options)
        if len(gradients) > len(inputs):
            raise ArgumentError(
                f"{backward.name} gives {len(gradients)} gradients; expected at most one for each "
                f"of {', '.join(inputs)}"
            )
        answers = [None] * (len(inputs) + len(attributes))
        for number, name in enumerate(inputs):
            if ctx.needs_input_grad[number]:
                if number >= len(gradients):
                    raise ArgumentError(
                        f"{name} requires a gradient, and {backward.name} gives none"
                    )
                answers[number] = gradients[number]
        return tuple(answers)

    forward_op, gradient_op = map(register, (forward, backward), _free_names(forward.name))
    forward_op.register_autograd(differentiate, setup_context=remember)
    names = (*inputs, *attributes)
    defaults = {
        n: p.default for n, p in definition.signature.parameters.items() if p.default is not p.empty
    }

    def function(*args: Any, **kwargs: Any) -> Any:
        named = {definition.aliases.get(name, name): value for name, value in kwargs.items()}
        given = {**defaults, **dict(zip(names, args, strict=False)), **named}
        if (
            len(args) > len(names)
            or len(named) < len(kwargs)
            or set(given) != set(names)
            or set(named) & set(names[: len(args)])
        ):
            raise ArgumentError(
                f"{definition.name}: the call has {len(args)} arguments by position and the keywords "
                f"{list(kwargs)}; expected {definition.usage}"
            )
        require_tensors(**{name: given[name] for name in inputs if given[name] is not None})
        results = forward_op(
            *(given[name] for name in inputs),
            *(checked(name, given[name], kind) for name, kind in kinds.items()),
        )
        return results[0] if len(results) == 1 else tuple(results)

    function.__name__, function.__doc__ = forward.name, forward.__doc__
    return function


def _free_names(name: str) -> tuple[str, str]:
    """For a forward and its backward. PyTorch would let a name's second owner take over the first's calls."""
    stem = f"user_{identifier(name)}"
    tried = (stem if number == 1 else f"{stem}_{number}" for number in itertools.count(1))
    pairs = ((forward, f"{forward}_backward") for forward in tried)
    names = next(pair for pair in pairs if _taken_names.isdisjoint(pair))
    _taken_names.update(names)
    return names
