"""`cinn.framework`: the tensors that a program is fed through and read from."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from compiler_ops import dtypes
from compiler_ops.declaration.spec import describe
from compiler_ops.errors import ArgumentError, brief
from compiler_ops.runtime.arrays import as_array

__all__ = ["Scope", "Tensor"]


class Tensor:
    """The value of one variable. As in CINN, bfloat16 travels as uint16, and data is copied."""

    def __init__(
        self, name: str = "", shape: Sequence[int] | None = None, dtype: str | None = None
    ) -> None:
        """Without a shape or a dtype it takes that of its first data."""
        self._name, self._shape, self._dtype = name, shape, dtype
        self.array: np.ndarray | None = None

    def set_type(self, dtype: Any) -> None:
        """Data is never reinterpreted, so one that has a dtype keeps it."""
        if self._dtype not in (None, wanted := dtypes.type_of(dtype)):
            raise ArgumentError(f"set_type: the dtype is {wanted}; expected its own, {self._dtype}")
        self._dtype = wanted

    def shape(self) -> list[int]:
        return list(self._shape or () if self.array is None else self.array.shape)

    def numpy(self, target: Any = None) -> np.ndarray:
        if self.array is None:
            raise ArgumentError(
                f"numpy: {brief(self._name)} has no value yet; feed it, or run the program, first"
            )
        return (self.array.view(np.uint16) if self._dtype == "bfloat16" else self.array).copy()

    def from_numpy(self, array: Any, target: Any = None) -> None:
        """Any shape with the right number of elements will do. A run overwrites a result's data."""
        given = as_array(self._name, array)
        if (self._dtype, given.dtype.name) == ("bfloat16", "uint16"):
            given = given.view(dtypes.NUMPY["bfloat16"])
        dtype = self._dtype or dtypes.type_of(given.dtype)
        is_fixed = self._shape is not None and all(isinstance(n, int) for n in self._shape)
        shape = list(self._shape or ()) if is_fixed else list(given.shape)
        if given.dtype != dtypes.NUMPY[dtype] or given.size != math.prod(shape):
            raise ArgumentError(
                f"the data for {brief(self._name)} is {describe(given.shape, given.dtype.name)}; "
                f"expected the dtype and the number of elements of {describe(shape, dtype)}"
            )
        self.array, self._dtype = given.reshape(shape).copy(), dtype


class Scope:
    """Tensors by name. A run that is given a scope leaves its feeds and fetches in it."""

    def __init__(self) -> None:
        self.tensors: dict[str, Callable[[], Tensor]] = {}
        """A tensor that was fused away is computed only when it is asked for."""

    def var_names(self) -> list[str]:
        return list(self.tensors)

    def get_tensor(self, name: str, target: Any = None) -> np.ndarray:
        if name not in self.tensors:
            raise ArgumentError(
                f"get_tensor: name is {brief(name)}; expected one of {brief(self.var_names(), 400)}"
            )
        return self.tensors[name]().numpy()
