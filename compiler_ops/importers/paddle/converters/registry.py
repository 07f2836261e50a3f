"""How a converter is registered and called."""

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from compiler_ops.errors import ArgumentError
from compiler_ops.importers.paddle.converters.attributes import check_unread
from compiler_ops.importers.paddle.net import Net

Function = Callable[..., Any]

CONVERTERS: dict[str, Callable[[Net, Sequence[Any], Mapping[str, Any]], Any]] = {}


def converts(
    *names: str, inert: Collection[str] = (), neutral: Mapping[str, tuple[Any, ...]] | None = None
) -> Callable[[Function], Function]:
    """Register a function of the net, PIR's operands in order, and the attributes that it names.

    A parameter may be an operand in one format and an attribute in the other, and `lambda_` stands
    for `lambda`. The function returns a variable, a list for a result that is one, or a tuple of
    results.

    An attribute that the function does not name is refused, unless it cannot change the result: one
    that is `inert` with any value, or one that has a `neutral` value. `attributes` lists those that
    are so for every operator.
    """

    def register(function: Function) -> Function:
        signature = inspect.signature(function)

        def call(net: Net, operands: Sequence[Any], attributes: Mapping[str, Any]) -> Any:
            rest = {p.removesuffix("_"): p for p in list(signature.parameters)[1 + len(operands) :]}
            named = {rest[name]: value for name, value in attributes.items() if name in rest}
            try:
                signature.bind(net, *operands, **named)
            except TypeError as error:
                raise ArgumentError(f"it has {len(operands)} operands, and {error}") from None
            unread = {name: value for name, value in attributes.items() if name not in rest}
            check_unread(unread, inert, neutral or {})
            return function(net, *operands, **named)

        CONVERTERS.update(dict.fromkeys(names, call))
        return function

    return register
