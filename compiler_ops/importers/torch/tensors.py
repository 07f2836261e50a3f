"""What PyTorch's traced tensors say of dtypes and of layouts in memory."""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import optimization_hint

from compiler_ops import dtypes
from compiler_ops.errors import UnsupportedError

# Stands for a size that comes from data, where strides are compared.
_ANY_SIZE = 7


def dtype_name(dtype: torch.dtype) -> str:
    name = str(dtype).removeprefix("torch.")
    if name not in dtypes.ALL:
        raise UnsupportedError(f"it has the dtype {name}; expected one of {', '.join(dtypes.ALL)}")
    return name


def dtype_of(value: Any) -> str:
    """Of a tensor, or of the 0-d tensor that holds a number."""
    if isinstance(value, torch.Tensor):
        if value.layout != torch.strided or value.is_nested:
            raise UnsupportedError("it has a sparse, nested or opaque tensor; expected a plain one")
        return dtype_name(value.dtype)
    if isinstance(value, bool | torch.SymBool):
        return "bool"
    if isinstance(value, int | torch.SymInt):
        return "int64"
    if isinstance(value, float | torch.SymFloat):
        return "float64"
    raise UnsupportedError(f"it has a {type(value).__name__}; expected tensors and real numbers")


def is_view(node: torch.fx.Node) -> bool:
    """Whether its result shares the storage of its first argument."""
    if node.target is operator.getitem:
        return is_view(node.args[0])
    return isinstance(node.target, torch._ops.OpOverload) and node.target.is_view


def memory_order(tensor: torch.Tensor) -> tuple[int, ...]:
    """The axes from the longest stride to the shortest. One that never moves stays where it is."""
    sizes, strides = _typical(tensor.shape), _typical(tensor.stride())
    moving = [axis for axis, size in enumerate(sizes) if size > 1 and strides[axis]]
    ranked = iter(sorted(moving, key=lambda axis: -strides[axis]))
    return tuple(next(ranked) if axis in moving else axis for axis in range(tensor.ndim))


def fills_its_storage(tensor: torch.Tensor) -> bool:
    """Whether its elements lie from the start of its storage, with no gap and no overlap."""
    sizes, strides = _typical(tensor.shape), _typical(tensor.stride())
    expected = 1
    for axis in reversed(memory_order(tensor)):
        if sizes[axis] > 1 and strides[axis] != expected:
            return 0 in sizes
        expected *= sizes[axis]
    return _typical([tensor.storage_offset()]) == [0] or 0 in sizes


def inverse(order: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(range(len(order)), key=order.__getitem__))


def _typical(sizes: Sequence[Any]) -> list[int]:
    return [optimization_hint(size, fallback=_ANY_SIZE) for size in sizes]
