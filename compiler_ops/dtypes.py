"""Element types. Inside the package a dtype is its NumPy name, such as "float32"."""

import functools
import math
from typing import Any

import numpy as np

from compiler_ops.errors import ArgumentError, brief

HALVES = ("float16", "bfloat16")
FLOATS = ("float32", "float64", *HALVES)
SIGNED = ("int8", "int16", "int32", "int64")
UNSIGNED = ("uint8", "uint16", "uint32", "uint64")
INTEGERS = SIGNED + UNSIGNED
NUMBERS = FLOATS + INTEGERS
ALL = (*NUMBERS, "bool")


class _NumpyTypes(dict[str, np.dtype]):
    """bfloat16 is added on first use, as its package takes most of a second to import."""

    def __missing__(self, name: str) -> np.dtype:
        if name != "bfloat16":
            raise KeyError(name)
        import ml_dtypes

        return self.setdefault(name, np.dtype(ml_dtypes.bfloat16))

    def __contains__(self, name: object) -> bool:
        return name in _NAMES

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in _NAMES else default


_NAMES = frozenset(ALL)
NUMPY = _NumpyTypes({name: np.dtype(name) for name in ALL if name != "bfloat16"})
"""Look names up in it; `ALL` lists them."""

MAX_BYTES = 2**56
"""Of one array."""


def itemsize(dtype: str) -> int:
    return NUMPY[dtype].itemsize


def computed_in(dtype: str) -> str:
    """The dtype that arithmetic on `dtype` uses: 16-bit floats are only a storage format."""
    return "float32" if dtype in HALVES else dtype


def extremes(dtype: str) -> tuple[float, float]:
    """The lowest and highest values, which for floats are the infinities."""
    if dtype in INTEGERS:
        return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    return (0, 1) if dtype == "bool" else (-math.inf, math.inf)


def type_of(dtype: Any) -> str:
    """The name of a dtype given as a string, a NumPy dtype or a NumPy scalar type."""
    try:
        name = name_of(
            NUMPY[dtype] if isinstance(dtype, str) and dtype in NUMPY else np.dtype(dtype)
        )
    except (TypeError, ValueError, SyntaxError):
        name = None
    # NumPy reads None as float64, which is never what a caller meant.
    if dtype is None or name not in NUMPY:
        raise ArgumentError(f"dtype is {brief(dtype)}; expected one of {', '.join(ALL)}")
    return str(name)


def Float(bits: int = 32) -> str:
    return type_of(f"float{bits}")


def Float16() -> str:
    return "float16"


def BFloat16() -> str:
    return "bfloat16"


def Int(bits: int = 32) -> str:
    return type_of(f"int{bits}")


def UInt(bits: int = 32) -> str:
    return type_of(f"uint{bits}")


def Bool() -> str:
    return "bool"


@functools.lru_cache(64)
def name_of(dtype: np.dtype) -> str:
    """NumPy takes microseconds to work it out."""
    return dtype.name
