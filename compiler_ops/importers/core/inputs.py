"""The shapes of a model's inputs."""

from collections.abc import Mapping, Sequence
from typing import Any

from compiler_ops.declaration import arguments
from compiler_ops.declaration.open_extents import is_open
from compiler_ops.errors import ArgumentError, brief

Shapes = Mapping[str, Sequence[Any]] | Sequence[Sequence[Any]]


def input_shapes_of(
    stated: Mapping[str, Sequence[Any] | None], given: Any
) -> dict[str, tuple[Any, ...]]:
    """The shape of each input, from the model and the caller's `input_shapes`.

    The model states a number, a name or -1 for each extent, or None if it leaves the rank out.
    """
    names = list(stated)
    if isinstance(given, list | tuple) and len(given) == len(names):
        given = dict(zip(names, given, strict=True))
    given = {} if given is None else given
    if not isinstance(given, Mapping) or not given.keys() <= set(names):
        expected = f"shapes for the inputs {brief(names, 400)}, by name or all in order"
        raise arguments.refuse("input_shapes", given, expected)
    return {name: _merged(name, own, given.get(name, own)) for name, own in stated.items()}


def _merged(name: str, stated: Sequence[Any] | None, given: Any) -> tuple[Any, ...]:
    if stated is None and given is None:
        raise ArgumentError(f"the input {brief(name)} has no shape; expected one in input_shapes")
    where = f"input_shapes[{brief(name)}]"
    shape = arguments.input_shape(where, given, name)
    if stated is None:
        return shape
    fixed = {k: own for k, own in enumerate(stated) if isinstance(own, int) and own >= 0}
    if len(shape) != len(stated) or any(
        not is_open(shape[k]) and shape[k] != own for k, own in fixed.items()
    ):
        raise arguments.refuse(where, given, f"{list(stated)}, with an extent or a name for any -1")
    return tuple(fixed.get(k, extent) for k, extent in enumerate(shape))
