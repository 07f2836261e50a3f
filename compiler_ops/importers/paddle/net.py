"""The builder that Paddle's converters add to."""

from typing import Any

from compiler_ops import dtypes
from compiler_ops.declaration import arguments
from compiler_ops.errors import UnsupportedError
from compiler_ops.importers.core import net
from compiler_ops.importers.paddle.model import DTYPE_CODES
from compiler_ops.interface.builder import NetBuilder

_RAW = 17


class Net(net.Net):
    def __init__(self, name: str, is_legacy: bool, builder: NetBuilder | None = None) -> None:
        """It adds to the graph of a `builder`, which goes on from there."""
        super().__init__(name)
        if builder is not None:
            self._variables, self._inputs, self._nodes = (
                builder._variables,
                builder._inputs,
                builder._nodes,
            )
            self._numbers, self._tracer = builder._numbers, builder._tracer
            self.open_names = builder.open_names
        self.is_legacy = is_legacy


def dtype_of(written: Any, default: str | None = None) -> str:
    """A dtype from PIR's word or the legacy code. `default` stands for one that is left open."""
    code = int(written) if hasattr(written, "__int__") else written  # Scripts pass Paddle's enum.
    if default and (code in (None, -1, _RAW) or str(code).startswith("Undefined")):
        return default
    return dtypes.type_of(DTYPE_CODES.get(code, code))


def is_channels_last(data_format: str) -> bool:
    """Paddle also says "NCHW" and "NHWC" of images with one or three axes."""
    first, last = (
        ("NCHW", "NCDHW", "NCW", "NCL", "NC", "AnyLayout"),
        ("NHWC", "NDHWC", "NWC", "NLC"),
    )
    return arguments.one_of("data_format", data_format, (*first, *last)) in last


def in_training() -> UnsupportedError:
    return UnsupportedError("it is in training mode; export the model after calling its eval()")
