"""Checks that turn what a caller wrote into what a declaration can rely on."""

import math
import numbers
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from compiler_ops import dtypes
from compiler_ops.declaration.open_extents import OpenExtent, is_open, named_in_check
from compiler_ops.declaration.spec import MAX_RANK
from compiler_ops.errors import ArgumentError, brief

MAX_NAME_LENGTH = 256


def refuse(name: str, value: object, expected: str) -> ArgumentError:
    return ArgumentError(f"{name} is {brief(value)}; expected {expected}")


def whole_number(name: str, value: Any, low: int = -(2**63), high: int = 2**63 - 1) -> int:
    number = _as_int(value)
    if number is None or not low <= number <= high:
        limits = "" if low == -(2**63) else f" from {low} to {high}"
        raise refuse(name, value, f"a whole number{limits or ' that fits int64'}")
    return number


def whole_numbers(name: str, value: Any, expected: str, most: int = MAX_RANK) -> tuple[int, ...]:
    """One whole number, or a flat sequence of them."""
    return _each(name, value, expected, most, _as_int)


def extents(name: str, value: Any, expected: str, most: int = MAX_RANK) -> tuple[Any, ...]:
    """`whole_numbers`, among which may be a graph's open extents or their names."""
    return _each(name, value, expected, most, _as_extent)


def shape(name: str, value: Any) -> tuple[Any, ...]:
    expected = f"a sequence of at most {MAX_RANK} whole numbers, none negative"
    found = extents(name, value, expected)
    if not all(extent >= 0 and (is_open(extent) or extent < 2**63) for extent in found):
        raise refuse(name, value, expected)
    return found


def input_shape(name: str, value: Any, owner: str) -> tuple[Any, ...]:
    """A name opens an extent. So do -1 and None, and it is then called as in `owner.shape[0]`."""
    expected = (
        f"a sequence of at most {MAX_RANK} whole numbers, with a name of up to "
        f"{MAX_NAME_LENGTH} characters, -1 or None for an open extent"
    )

    def read(item: Any) -> Any:
        if isinstance(item, str):
            is_name = 0 < len(item) <= MAX_NAME_LENGTH and item.isprintable()
            return OpenExtent.named(item) if is_name and not item.lstrip("-").isdigit() else None
        number = -1 if item is None else _as_extent(item)
        return number if number is None or is_open(number) or -1 <= number < 2**63 else None

    if not isinstance(value, list | tuple | range | np.ndarray | int | np.integer):
        raise refuse(name, value, expected)
    return tuple(
        OpenExtent.named(f"{owner}.shape[{axis}]") if not is_open(extent) and extent < 0 else extent
        for axis, extent in enumerate(_each(name, value, expected, MAX_RANK, read))
    )


def axis(name: str, value: Any, ndim: int) -> int:
    """One axis of an array with `ndim` axes, not negative."""
    if ndim == 0:
        raise refuse(name, value, "an array that has an axis, and this one is 0-d")
    return whole_number(name, value, -ndim, ndim - 1) % ndim


def axes(name: str, value: Any, ndim: int) -> tuple[int, ...]:
    """Distinct axes of an array with `ndim` axes, none negative, in the order given."""
    expected = f"distinct axes from {-ndim} to {ndim - 1} of a {ndim}-d array, as an int or a sequence of ints"
    if ndim == 0:
        expected = "no axis, as the array is 0-d"
    given = whole_numbers(name, value, expected)
    wrapped = tuple(axis % ndim for axis in given if -ndim <= axis < ndim)
    if len(set(wrapped)) != len(given):
        raise refuse(name, value, expected)
    return wrapped


def finite_number(name: str, value: Any, low: float = -math.inf) -> float:
    expected = "a finite number" + (f" that is at least {low:g}" if low > -math.inf else "")
    number = real_number(name, value, expected)
    if not (math.isfinite(number) and number >= low):
        raise refuse(name, value, expected)
    return number


def real_number(name: str, value: Any, expected: str = "a number") -> float:
    scalar = value.item() if getattr(value, "ndim", None) == 0 else value
    try:
        if isinstance(scalar, numbers.Real):
            return float(scalar)
    except OverflowError:
        pass
    raise refuse(name, value, expected)


def element(name: str, value: Any, dtype: str) -> Any:
    """A number as `dtype` holds it: floats are rounded, and fractions are cut off integers."""
    expected = f"a number that fits {dtype}"
    number = _as_int(value)
    if dtype in dtypes.INTEGERS:
        whole = int(finite_number(name, value)) if number is None else number
        lowest, highest = dtypes.extremes(dtype)
        if not lowest <= whole <= highest:
            raise refuse(name, value, expected)
        return whole
    with np.errstate(over="ignore"):
        rounded = dtypes.NUMPY[dtype].type(real_number(name, value, expected))
    return bool(rounded) if dtype == "bool" else float(rounded)


def flag(name: str, value: Any) -> bool:
    if isinstance(value, bool | np.bool_) or _as_int(value) in (0, 1):
        return bool(value)
    raise refuse(name, value, "True or False")


def one_of(name: str, value: Any, choices: Sequence[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise refuse(name, value, "one of " + ", ".join(map(repr, choices)))
    return str(value)


def dtype_among(name: str, dtype: str, choices: Sequence[str]) -> None:
    if dtype not in choices:
        raise ArgumentError(f"{name} has dtype {dtype}; expected one of {', '.join(choices)}")


def _each(
    name: str, value: Any, expected: str, most: int, read: Callable[[Any], Any]
) -> tuple[Any, ...]:
    is_sequence = isinstance(value, list | tuple | range) or (
        isinstance(value, np.ndarray) and value.ndim
    )
    items = value[: most + 1] if is_sequence else [value]
    found = [number for number in map(read, items) if number is not None]
    if len(found) != len(items) or len(found) > most:
        raise refuse(name, value, expected)
    return tuple(found)


def _as_extent(value: Any) -> int | OpenExtent | None:
    if isinstance(value, str):
        return named_in_check(value)
    return value if isinstance(value, OpenExtent) else _as_int(value)


def _as_int(value: Any) -> int | None:
    if isinstance(value, bool) or getattr(value, "shape", ()) != ():
        return None
    try:
        return operator.index(value)
    except TypeError:
        return None
