"""Makes a PyTorch function of an operator, with a derived backward or a user's own."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from compiler_ops.declaration import arguments
from compiler_ops.declaration.samples import as_tuple
from compiler_ops.declaration.spec import identifier
from compiler_ops.errors import ArgumentError, UnsupportedError
from compiler_ops.importers.torch.table import converts
from compiler_ops.interface.gradient import grad
from compiler_ops.interface.operator import Operator
from compiler_ops.targets import get_target
from compiler_ops.torch.attributes import LITERAL, carried, fits, plain, restored, schema_type
from compiler_ops.torch.library import (
    NAMESPACE,
    custom_op,
    require_tensors,
    run,
    set_waits,
    tensors_in,
    with_tensors,
)
from compiler_ops.torch.shapes import inferred

_taken_names: set[str] = set()


def differentiable(
    forward: Operator, backward: Operator | None = None, *, target: str | None = None
) -> Callable[..., Any]:
    """A function of tensors with `forward`'s parameters, registered as `compiler_ops::user_<name>`.

    It returns a tensor, or a tuple, and has derivatives of any order. They are `co.grad`'s, unless a
    `backward` is given. That takes the same inputs, then the gradient of each result, and the same
    attributes, and returns the gradients of the first so many inputs. By default the `target` is the
    tensors' device. A later function with the same name is registered as `user_<name>_2`, and so on.
    """
    for name, given in (("forward", forward), ("backward", backward or forward)):
        if not isinstance(given, Operator) or given.definition.mutates:
            expected = "an operator made by @co.operator, which changes no input"
            raise arguments.refuse(f"differentiable: {name}", given, expected)
    if not forward.definition.inputs:
        raise arguments.refuse("differentiable: forward", forward, "an operator that has an input")
    own, other = forward.definition, (backward or forward).definition
    if backward and (
        len(other.inputs) <= len(own.inputs)
        or set(other.attributes) != set(own.attributes)
        or other.lists
    ):
        raise ArgumentError(
            f"differentiable: backward is {other.usage}; expected the inputs and attributes of "
            f"{own.usage}, and after the inputs a gradient for each result, with no list among them"
        )
    return _function_of(forward, backward, target and get_target(target).name)


class _Registered:
    """An operator as PyTorch knows it. Its backward is another, registered when it is first needed."""

    def __init__(
        self,
        operator: Operator,
        name: str,
        kinds: dict[str, str],
        target: str | None,
        backward: Operator | None = None,
    ) -> None:
        """`kinds` has the type in which each attribute is carried."""
        self._operator, self._name, self._kinds = operator, name, kinds
        self._target, self._own_backward = target, backward
        definition = operator.definition
        types = [
            *("Tensor[]" if name in definition.lists else "Tensor?" for name in definition.inputs),
            *("str" if kind == LITERAL else kind for kind in kinds.values()),
        ]
        schema = ", ".join(f"{kind} a{number}" for number, kind in enumerate(types))
        self._count = len(definition.inputs)
        # Only a trace shows whether it checks values. Until one has, it is taken to.
        self._has_waited = False
        self.op = custom_op(name, f"({schema}) -> Tensor[]", self._run, self._fake, waits=True)
        self.op.register_autograd(self._for_autograd, setup_context=self.remember)
        if target is None:
            converts(f"{NAMESPACE}::{name}")(self._convert)

    def call(self, inputs: Sequence[Any], options: Sequence[Any]) -> Sequence[torch.Tensor]:
        if torch.compiler.is_compiling() or not torch._C._are_functorch_transforms_active():
            return self.op(*inputs, *options)
        layout = with_tensors(inputs, itertools.repeat(True))
        return _Transformable.apply((self, layout, options), *tensors_in(inputs))

    def remember(self, ctx: Any, inputs: Sequence[Any], output: Sequence[torch.Tensor]) -> None:
        given, ctx.options = inputs[: self._count], inputs[self._count :]
        ctx.layout = with_tensors(given, itertools.repeat(True))
        ctx.save_for_backward(*tensors_in(given))
        ctx.set_materialize_grads(self._own_backward is not None)

    def gradients(self, ctx: Any, upstream: Sequence[Any], needed: Sequence[bool]) -> list[Any]:
        """For each saved tensor, its gradient if that is `needed`, and else None."""
        inputs, definition = with_tensors(ctx.layout, ctx.saved_tensors), self._operator.definition
        present = {n: x for n, x in zip(definition.inputs, inputs, strict=True) if tensors_in([x])}
        names = list(definition.flattened(present))
        wanted = [name for name, is_needed in zip(names, needed, strict=True) if is_needed]
        if self._own_backward is not None:
            found = self._by_own_backward([*inputs, *upstream], ctx.options, wanted)
        elif any(g is not None for g in upstream):
            choices = map(repr, (wanted, [g is not None for g in upstream]))
            given = self._backward.call([*inputs, tensors_in(upstream)], [*ctx.options, *choices])
            found = dict(zip(wanted, given, strict=True))
        else:
            found = {}
        return [found.get(name) if name in wanted else None for name in names]

    def _by_own_backward(
        self, given: Sequence[Any], options: Sequence[Any], wanted: Sequence[str]
    ) -> dict[str, torch.Tensor]:
        forward, backward = self._operator.definition, self._backward._operator.definition
        if len(given) != len(backward.inputs):
            raise ArgumentError(
                f"{backward.usage} must take the inputs of {forward.name}, and then a gradient for "
                f"each of its {len(given) - self._count} results"
            )
        gradients = self._backward.call(given, options)
        if len(gradients) > self._count:
            raise ArgumentError(
                f"{backward.name} gives {len(gradients)} gradients; expected at most one for each "
                f"of {', '.join(forward.inputs)}"
            )
        found = dict(zip(forward.inputs, gradients, strict=False))
        for name in wanted:
            if name not in found:
                raise ArgumentError(f"{name} requires a gradient, and {backward.name} gives none")
        return found

    @functools.cached_property
    def _backward(self) -> "_Registered":
        backward = self._own_backward or grad(self._operator)
        choices = {
            name: LITERAL for name in backward.definition.attributes if name not in self._kinds
        }
        name = _free_name(f"{self._name}_backward")
        return _Registered(backward, name, self._kinds | choices, self._target)

    def _for_autograd(self, ctx: Any, upstream: Sequence[Any]) -> tuple[Any, ...]:
        pairs = zip(ctx.needs_input_grad, ctx.layout, strict=False)
        needed = tensors_in([None if own is None else flags for flags, own in pairs])
        gradients = with_tensors(ctx.layout, self.gradients(ctx, upstream, needed))
        return *gradients, *[None] * len(ctx.options)

    def _arguments(self, given: Sequence[Any]) -> tuple[list[Any], dict[str, Any]]:
        inputs = [x if tensors_in([x]) else None for x in given[: self._count]]
        options = map(restored, given[self._count :], self._kinds.values())
        return inputs, dict(zip(self._kinds, options, strict=True))

    def _run(self, *given: Any) -> list[Any]:
        inputs, attributes = self._arguments(given)
        return list(as_tuple(run(self._operator, *inputs, target=self._target, **attributes)))

    def _convert(self, net: Any, *given: Any) -> list[Any]:
        """In a model that is compiled here, it is a node like any other, and fuses."""
        inputs, attributes = self._arguments(given)
        return list(as_tuple(net.apply(self._operator, *inputs, **attributes)))

    def _fake(self, *given: Any) -> list[Any]:
        inputs, attributes = self._arguments(given)
        node, layouts = inferred(self._operator, inputs, attributes)
        self._has_waited |= bool(node.trace.conditions or node.trace.trims or node.draws)
        set_waits(self._name, self._has_waited)
        for number in node.trace.trims:
            layouts[number][0][0] = torch.library.get_ctx().new_dynamic_size()
            layouts.pop()  # Its count.
        return [
            tensors_in(inputs)[0].new_empty(shape, dtype=getattr(torch, dtype))
            for shape, dtype in layouts
        ]


class _Transformable(torch.autograd.Function):
    """The same call for `torch.func`, which cannot use a backward that `torch.library` registered."""

    @staticmethod
    def forward(how: Any, *tensors: torch.Tensor) -> Any:
        registered, layout, options = how
        return tuple(registered.op(*with_tensors(layout, tensors), *options))

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        (ctx.registered, layout, options), *tensors = inputs
        ctx.registered.remember(ctx, [*with_tensors(layout, tensors), *options], output)

    @staticmethod
    def backward(ctx: Any, *upstream: Any) -> Any:
        return None, *ctx.registered.gradients(ctx, upstream, ctx.needs_input_grad[1:])

    @staticmethod
    def jvp(*_: Any) -> Any:
        raise UnsupportedError(
            "there is no forward-mode derivative; for a Hessian, use torch.func.jacrev twice"
        )

    @staticmethod
    def vmap(info: Any, axes: Any, how: Any, *tensors: torch.Tensor) -> Any:
        """A call for each item of the batch."""
        registered, layout, options = how

        def one(number: int) -> Sequence[torch.Tensor]:
            pairs = zip(tensors, axes[1:], strict=True)
            own = (x if axis is None else x.select(axis, number) for x, axis in pairs)
            return registered.call(with_tensors(layout, own), options)

        results = tuple(map(torch.stack, zip(*map(one, range(info.batch_size)), strict=True)))
        return results, (0,) * len(results)


@functools.cache
def _function_of(
    forward: Operator, backward: Operator | None, target: str | None
) -> Callable[..., Any]:
    definition = forward.definition
    inputs, lists, parameters = definition.inputs, definition.lists, definition.signature.parameters
    kinds = {name: schema_type(parameters[name]) for name in definition.attributes}
    name = _free_name(f"user_{identifier(forward.name)}")
    typed, names = _Registered(forward, name, kinds, target, backward), (*inputs, *kinds)
    # An operator may take more than its annotations say, such as one number for a list of axes.
    # This is registered now, as that cannot be done while `torch.compile` traces a call.
    texts, untyped = dict.fromkeys(kinds, LITERAL), typed
    if texts != kinds:
        untyped = _Registered(forward, _free_name(f"{name}_untyped"), texts, target, backward)
    defaults = {name: p.default for name, p in parameters.items() if p.default is not p.empty}
    arrange = definition.arrange

    def function(*args: Any, **kwargs: Any) -> Any:
        args, kwargs = arrange(args, kwargs) if arrange else (args, kwargs)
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
        tensors = [[*(given[name] or ())] if name in lists else given[name] for name in inputs]
        for name, own in zip(inputs, tensors, strict=True):
            for tensor in tensors_in([own]) if name in lists or own is None else [own]:
                require_tensors(**{name: tensor})
        values = {name: plain(name, given[name]) for name in kinds}
        is_typed = all(fits(values[name], kind) for name, kind in kinds.items())
        registered, own_kinds = (typed, kinds) if is_typed else (untyped, texts)
        options = [carried(name, values[name], kind) for name, kind in own_kinds.items()]
        results = registered.call(tensors, options)
        return results[0] if len(results) == 1 else tuple(results)

    function.__name__, function.__doc__ = forward.name, forward.__doc__
    return function


def _free_name(stem: str) -> str:
    """PyTorch would let a name's second owner take over the first's calls."""
    tried = (stem if number == 1 else f"{stem}_{number}" for number in itertools.count(1))
    name = next(name for name in tried if name not in _taken_names)
    _taken_names.add(name)
    return name
