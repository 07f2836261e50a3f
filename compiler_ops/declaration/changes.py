"""Follows the inputs that an operator `mutates` through its declaration.

Nothing is changed while tracing. Each scatter or serial body makes a new tensor, and the last one
for each input is an extra output, which the compiler stores where that input was.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from compiler_ops._tvm import te

_versions: ContextVar[list[list[te.Tensor]]] = ContextVar("versions")
"""For each such input: its placeholder, and then what each change has made of it."""


@contextmanager
def following_changes(inputs: Iterable[te.Tensor]) -> Iterator[None]:
    token = _versions.set([[tensor] for tensor in inputs])
    try:
        yield
    finally:
        _versions.reset(token)


def is_mutable(tensor: te.Tensor) -> bool:
    return bool(_versions_of(tensor))


def latest(tensor: te.Tensor) -> te.Tensor:
    """A mutable input after the changes so far, and any other tensor as it is."""
    return (_versions_of(tensor) or [tensor])[-1]


def changed(old: te.Tensor, new: te.Tensor) -> te.Tensor:
    """Note that `new` takes the place of `old`, if that is mutable."""
    _versions_of(old).append(new)
    return new


def _versions_of(tensor: te.Tensor) -> list[te.Tensor]:
    def is_same(other: te.Tensor) -> bool:
        return other.op.same_as(tensor.op) and other.value_index == tensor.value_index

    return next((own for own in _versions.get([]) if any(map(is_same, own))), [])
