"""Reads the formula that makes a weight out of a stored byte, its group's scale and the like."""

import numpy as np

from compiler_ops import dtypes
from compiler_ops._tvm import (
    choice_of,
    dtype_of,
    find_all,
    ir,
    static,
    tirx,
    tvm_ffi,
)
from compiler_ops.schedules.products import Dimension, Operand

BYTES = ("int8", "uint8")

_WHOLE = {name: dtypes.NUMPY[name] for name in (*dtypes.INTEGERS, "bool")}
_OPERATIONS: dict[type, np.ufunc] = {
    tirx.Add: np.add,
    tirx.Sub: np.subtract,
    tirx.Mul: np.multiply,
    tirx.FloorDiv: np.floor_divide,
    tirx.FloorMod: np.mod,
    tirx.BitwiseAnd: np.bitwise_and,
    tirx.BitwiseOr: np.bitwise_or,
    tirx.BitwiseXor: np.bitwise_xor,
    tirx.LShift: np.left_shift,
    tirx.RShift: np.right_shift,
    tirx.EQ: np.equal,
    tirx.LT: np.less,
    tirx.GT: np.greater,
}


class Formula:
    """A weight as `scale * rest`, in which variables stand for some parts."""

    def __init__(self, value: ir.Expr, depth: Dimension, group: int, packed: int) -> None:
        """A byte holds `packed` steps of the `depth`, and a `group` of steps shares all other loads."""
        self._depth, self._group, self._packed = depth, group, packed
        self.shared: list[tuple[ir.Var, ir.Expr]] = []
        """The parts that are the same throughout a group."""
        self.unpacked: list[tuple[ir.Var, ir.Expr]] = []
        """The integers that are worked out from a byte alone, and that fit one."""
        self.scale: ir.Expr | None = None
        if isinstance(value, tirx.Mul):
            for factor, other in ((value.a, value.b), (value.b, value.a)):
                if self.scale is None and self._is_shared(factor):
                    self.scale, value = self._named(factor), other
        self.rest = self._named(value)

    def _is_shared(self, value: ir.Expr) -> bool:
        def without_group(node: tirx.FloorDiv) -> ir.Expr:
            is_group = node.a.same_as(self._depth.var) and static(node.b) == self._group
            return node.b if is_group else node

        rest = tvm_ffi.structural_map(value, (tirx.FloorDiv, without_group))
        return not Operand(rest).follows(self._depth)

    def _named(self, value: ir.Expr) -> ir.Expr:
        if not find_all(value, ir.TensorLoad):
            return value
        if self._is_shared(value):
            self.shared.append((var := tirx.Var("shared", dtype_of(value)), value))
            return var
        if narrow := self._byte_for(value):
            self.unpacked.append((var := tirx.Var("unpacked", narrow), value.astype(narrow)))
            return var.astype(dtype_of(value))
        if isinstance(value, tirx.Add | tirx.Sub | tirx.Mul | tirx.Div):
            return type(value)(self._named(value.a), self._named(value.b))
        is_cast = isinstance(value, tirx.Cast)
        return tirx.Cast(dtype_of(value), self._named(value.value)) if is_cast else value

    def _byte_for(self, value: ir.Expr) -> str | None:
        """The dtype that holds an integer formula of one byte, found by trying every byte."""
        loads, bare = find_all(value, ir.TensorLoad), value
        while isinstance(bare, tirx.Cast):
            bare = bare.value
        if dtype_of(value) not in dtypes.INTEGERS or isinstance(bare, ir.TensorLoad):
            return None
        is_one = all(tvm_ffi.structural_equal(load, loads[0]) for load in loads)
        if not is_one or dtype_of(loads[0]) not in BYTES:
            return None
        every = np.arange(256, dtype=np.uint8).view(dtype_of(loads[0]))
        try:
            found = self._evaluated(value, every)
        except LookupError:
            return None
        return next((x for x in BYTES if np.array_equal(found.astype(x), found)), None)

    def _evaluated(self, value: ir.Expr, every: np.ndarray) -> np.ndarray:
        """A row for each step within a byte, and a column for each byte."""
        if isinstance(value, ir.TensorLoad):
            return every
        is_part = isinstance(value, tirx.FloorMod) and value.a.same_as(self._depth.var)
        if is_part and static(value.b) == self._packed:
            return np.arange(self._packed)[:, None]
        if isinstance(value, tirx.IntImm):
            result = np.array(int(value))
        elif isinstance(value, tirx.Cast):
            result = self._evaluated(value.value, every)
        elif choice := choice_of(value):
            result = np.where(*(self._evaluated(part, every) for part in choice))
        else:
            function = _OPERATIONS[type(value)]
            with np.errstate(all="ignore"):
                result = function(self._evaluated(value.a, every), self._evaluated(value.b, every))
        return np.asarray(result).astype(_WHOLE[dtype_of(value)])
