"""How a converter is registered and called."""

import inspect
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any, TypeVar

from compiler_ops import plugins
from compiler_ops.errors import ArgumentError, UnsupportedError, brief

Function = Callable[..., Any]
Converter = Callable[[Any, Sequence[Any], Mapping[str, Any]], Any]
Neutral = Mapping[str, tuple[Any, ...]]
_Registered = TypeVar("_Registered", bound=Function)


class Table(dict[Hashable, Converter]):
    """One format's converters. Call one as `table[name](net, operands, attributes)`.

    An attribute that a converter does not name is refused, unless it cannot change the result: one
    that is `inert` with any value, or one that has a `neutral` value. Those given here are so for
    every operator.
    """

    def __init__(self, inert: Collection[str] = (), neutral: Neutral | None = None) -> None:
        super().__init__()
        self._inert, self._neutral = frozenset(inert), dict(neutral or {})

    def converts(
        self, *names: Hashable, inert: Collection[str] = (), neutral: Neutral | None = None
    ) -> Callable[[_Registered], _Registered]:
        """Register a function of the net, the operands in order, and the attributes that it names.

        A parameter may be an operand in one version of a format and an attribute in another, and
        `lambda_` stands for `lambda`. One such as `**rest` takes every other attribute.
        """
        ignored, harmless = self._inert.union(inert), self._neutral | dict(neutral or {})

        def register(function: _Registered) -> _Registered:
            plugins.note_extension(function)
            signature = inspect.signature(function)
            parameters = list(signature.parameters.values())[1:]
            takes_all = any(p.kind is p.VAR_KEYWORD for p in parameters)

            def call(net: Any, operands: Sequence[Any], attributes: Mapping[str, Any]) -> Any:
                free = {
                    p.name.removesuffix("_"): p.name
                    for place, p in enumerate(parameters)
                    if p.kind is p.KEYWORD_ONLY
                    or (p.kind is p.POSITIONAL_OR_KEYWORD and place >= len(operands))
                }
                named = {
                    free.get(name, name): value
                    for name, value in attributes.items()
                    if name in free or (takes_all and name not in ignored)
                }
                try:
                    signature.bind(net, *operands, **named)
                except TypeError as error:
                    raise ArgumentError(f"it has {len(operands)} operands, and {error}") from None
                for name, value in attributes.items():
                    if not (takes_all or name in free or name in ignored):
                        _check_neutral(name, value, harmless.get(name, ()))
                return function(net, *operands, **named)

            self.update(dict.fromkeys(names, call))
            return function

        return register


def _check_neutral(name: str, value: Any, harmless: tuple[Any, ...]) -> None:
    if value not in harmless:
        only = f"only {brief(harmless[0])} is" if harmless else "it is not"
        raise UnsupportedError(
            f"the attribute {brief(name)} is {brief(value)}, which may change the result; "
            f"{only} supported"
        )
