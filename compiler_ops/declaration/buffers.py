"""The buffers that stand for tensors in the IR."""

import math
from collections.abc import Sequence
from typing import Any

from compiler_ops import dtypes
from compiler_ops._tvm import index, ir, static, tirx
from compiler_ops.declaration.spec import MAX_RANK, describe, identifier
from compiler_ops.dtypes import MAX_BYTES
from compiler_ops.errors import ArgumentError


def declare_buffer(
    shape: Sequence[Any], dtype: str, name: str, strides: Sequence[ir.Expr] = ()
) -> ir.Var:
    """A buffer that is row-major unless it has `strides`; an extent is an int or an int64 expression."""
    known = [extent for extent in map(static, shape) if extent is not None]
    if len(shape) > MAX_RANK or min(known, default=0) < 0:
        raise ArgumentError(
            f"{name} has shape {describe(shape, '')}; expected at most {MAX_RANK} extents, none negative"
        )
    if math.prod(max(extent, 1) for extent in known) * dtypes.itemsize(dtype) > MAX_BYTES:
        raise ArgumentError(
            f"{name} has shape {describe(shape, '')}, past the limit of 2**56 bytes"
        )
    extents = [extent if static(extent) is None else index(extent) for extent in shape]
    return tirx.decl_buffer(
        extents, dtype, identifier(name), strides=[*strides] or None, layout=None
    )


def is_empty(buffer: ir.Var) -> bool:
    return 0 in map(static, buffer.ty.shape)
