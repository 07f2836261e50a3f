"""Objects that the cache on disk serves until they are asked for more, and then become the real ones."""

import sys
from typing import Any, ClassVar

from compiler_ops.runtime.runnable import compiling

_set_class = object.__dict__["__class__"].__set__


def compiler_is_imported() -> bool:
    """Until it is, nothing can have registered a schedule or a pass, or have adopted a tuning record."""
    return "compiler_ops._tvm" in sys.modules


def class_if_imported(place: str, otherwise: type) -> type:
    """What a stand-in tells `isinstance`, which cannot be asked about a class before its import."""
    module, _, name = place.partition(":")
    return getattr(sys.modules.get(module), name, otherwise)


class StandIn:
    """A subclass defines what it serves, and `_real`. Any other attribute is the real object's."""

    _real_class: ClassVar[str]
    """As "module:name"."""

    def _real(self) -> Any:
        raise NotImplementedError

    def __getattribute__(self, name: str) -> Any:
        kind = type(self)
        if name == "__class__":
            return class_if_imported(kind._real_class, kind)
        if name in vars(kind) and name not in ("__doc__", "__module__"):
            return object.__getattribute__(self, name)
        return getattr(realised(self), name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(realised(self), name, value)

    def __dir__(self) -> list[str]:
        return dir(realised(self))

    def __repr__(self) -> str:
        return repr(realised(self))


def state_of(stand_in: StandIn) -> dict[str, Any]:
    return object.__getattribute__(stand_in, "__dict__")


def realised(stand_in: StandIn) -> Any:
    """The same object, once it has become the real one. Another thread may have seen to that."""
    with compiling:
        if issubclass(kind := type(stand_in), StandIn):
            become(stand_in, kind._real(stand_in))
    return stand_in


def become(stand_in: StandIn, real: Any) -> None:
    """Whoever holds the stand-in then holds an object like `real`, which must not be used again."""
    object.__setattr__(stand_in, "__dict__", vars(real))
    _set_class(stand_in, type(real))
