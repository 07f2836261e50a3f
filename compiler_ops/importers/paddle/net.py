"""The builder that Paddle's converters add to."""

from typing import Any

from compiler_ops import dtypes
from compiler_ops.importers.core import net
from compiler_ops.importers.paddle.model import DTYPE_CODES


class Net(net.Net):
    def __init__(self, name: str, is_legacy: bool) -> None:
        super().__init__(name)
        self.is_legacy = is_legacy


def dtype_of(written: Any, default: str | None = None) -> str:
    """A dtype from PIR's word or the legacy code. `default` stands for one that is left open."""
    if default and (written in (None, -1) or str(written).startswith("Undefined")):
        return default
    return dtypes.type_of(DTYPE_CODES.get(written, written))
