"""Arithmetic, comparisons and selects as BANG C calls."""

import math

from compiler_ops.targets.linear import Linear
from compiler_ops.targets.mlu import calls
from compiler_ops.targets.mlu.calls import Statements, bang, bits_of, float32, int32
from compiler_ops.targets.npu import tile_ir as tir
from compiler_ops.targets.npu.chip import Chip
from compiler_ops.targets.npu.dialect import Scratch

Operand = tir.View | tir.Scalar

_ON_NUMBERS = ("iota", "add", "sub", "mul", "min", "max", "abs", "select")
_COMPARISONS = ("eq", "lt", "le", "gt", "ge")
_ROUNDINGS = ("floor", "ceil", "trunc", "round")
_LOGIC = ("and", "or", "xor", "not")
OPERATIONS = {
    "float32": (*_ON_NUMBERS, *_COMPARISONS, *_ROUNDINGS, "div", "exp", "log", "sqrt", "larger"),
    "int32": (*_ON_NUMBERS, *_COMPARISONS, *_LOGIC, "shl", "shr"),
    tir.MASK: _LOGIC,
}
"""What `Arithmetic.apply` takes, by the dtype that the tile IR asks with."""

_UNARY = {"round": "nearbyint", **{op: op for op in ("abs", "sqrt", "recip", "floor", "not")}}
_QUIET_NAN = 0x7FC00000


class Arithmetic:
    """Makes the calls that write `count` elements of `result`."""

    def __init__(self, chip: Chip, scratch: Scratch, result: tir.View, count: Linear) -> None:
        self._chip, self._scratch, self._result, self._count = chip, scratch, result, count

    def apply(self, op: str, *operands: Operand) -> Statements:
        result, count = self._result, self._count
        if op == "iota":
            return self._iota()
        first, *rest = operands
        assert isinstance(first, tir.View)
        if op in _LOGIC and first.dtype != tir.MASK:
            return [self._on_bits(f"b{op}", first, *rest)]
        if op in _UNARY:
            return [bang(_UNARY[op], result, first, count)]
        if op in _COMPARISONS:
            return self._compare(op, first, *rest)
        match op:
            case "add" | "sub" | "mul" | "and" | "or" | "xor":
                return [self._binary(op, result, first, rest[0])]
            case "shl" | "shr":
                return [bang("sll" if op == "shl" else "sra", result, first, rest[0], count)]
            case "min" | "max":
                return self._extreme(op, first, *rest)
            case "larger":
                return [self._binary("maxequal", result, first, rest[0])]
            case "div":
                return self._divide(first, *rest)
            case "select":
                return self._select(first, *rest)
            case "exp":
                scale = self._binary("mul", result, first, float32(math.log2(math.e)))
                return [scale, bang("pow2", result, result, count)]
            case "log":
                scale = self._binary("mul", result, result, float32(math.log(2)))
                return [bang("log2", result, first, count), scale]
        return self._ceil(first) if op == "ceil" else self._trunc(first)

    def _binary(self, name: str, result: tir.View, a: tir.View, b: Operand) -> tir.Native:
        return calls.binary(name, result, a, b, self._count)

    def _on_bits(self, name: str, first: tir.View, *rest: Operand) -> tir.Native:
        """Those on two vectors take bytes."""
        if rest and not isinstance(rest[0], tir.View):
            return self._binary(name, self._result, first, rest[0])
        views = (view for view in (self._result, first, *rest) if isinstance(view, tir.View))
        return bang(name, *(calls.viewed_as(view, "int8") for view in views), self._count * 4)

    def _merge_bits(self, other: tir.View) -> tir.Native:
        return self._on_bits("bor", self._result, other)

    def _temporary(self, dtype: str = "") -> tir.View:
        return calls.temporary_like(self._result, self._count, self._scratch, dtype)

    def _iota(self) -> Statements:
        result, done = self._result, tir.variable("done", 1)
        shift = tir.Position(done, result.dtype)
        extend = bang(
            "add_scalar", result.at(done), result, shift, done.minimum(self._count - done)
        )
        return [
            bang("write_value", result, 1, tir.Constant(0, result.dtype)),
            tir.Native(calls.DOUBLING, (done, self._count, (extend,)), (result,), "compute"),
        ]

    def _compare(self, op: str, a: tir.View, b: Operand) -> Statements:
        mask, count = self._result, self._count
        if (op, a.dtype) == ("eq", "float32") and calls.is_normal(b):
            # Only one pattern of bits equals it, and an integer comparison gives the mask directly.
            return [self._binary(op, mask, bits_of(a), calls.scalar_bits(b))]
        if a.dtype == "float32":
            return [tir.Native(calls.COMPARE, (mask, op, a, b, count), (mask,), "compute")]
        if op not in ("gt", "le"):
            return [self._binary(op, mask, a, b)]
        # Integers have no gt or le.
        if isinstance(b, tir.Constant) and b.value < 2**31 - 1:
            return [self._binary("ge" if op == "gt" else "lt", mask, a, int32(int(b.value) + 1))]
        swapped = "lt" if op == "gt" else "ge"
        if isinstance(b, tir.View):
            return [self._binary(swapped, mask, b, a)]
        return [bang("write_value", mask, count, b), self._binary(swapped, mask, mask, a)]

    def _select(self, mask: tir.View, a: Operand, b: Operand) -> Statements:
        result, count = self._result, self._count
        if not isinstance(a, tir.View):
            assert not isinstance(b, tir.View)
            return [
                calls.add_where(result, mask, calls.bits_apart(a, b), calls.scalar_bits(b), count)
            ]
        if isinstance(b, tir.Constant) and b.value == 0 and math.copysign(1, b.value) > 0:
            return [bang("mul", bits_of(result), bits_of(a), bits_of(mask), count)]
        scratch = self._temporary("int32")
        arguments = result, mask, a, b, scratch, count
        return [tir.Native(calls.SELECT, arguments, (result, scratch), "compute")]

    def _extreme(self, op: str, a: tir.View, b: Operand) -> Statements:
        """`maxequal` keeps a NaN only in its first operand, and a NaN's bits survive an or."""
        result, plain = self._result, f"{op}equal"
        if a.dtype == "float32" and self._chip.supports(f"__bang_nan_{op}imum", a.dtype):
            return [self._binary(f"nan_{op}imum", result, a, b)]
        forward = self._binary(plain, result, a, b)
        if a.dtype != "float32" or calls.is_number(b):
            return [forward]
        if isinstance(b, tir.View):
            backward = self._temporary()
            return [self._binary(plain, backward, b, a), forward, self._merge_bits(backward)]
        is_number = tir.Operation("eq", (b, b), "bool")
        nan = tir.Operation("select", (is_number, int32(0), int32(_QUIET_NAN)), "int32")
        return [forward, self._binary("bor", bits_of(result), bits_of(result), nan)]

    def _divide(self, a: tir.View, b: Operand) -> Statements:
        result, count = self._result, self._count
        if self._chip.supports("__bang_div", a.dtype):
            return [bang("div", result, a, b, count)]
        if isinstance(b, tir.View):
            inverse = self._temporary()
            return [bang("recip", inverse, b, count), bang("mul", result, a, inverse, count)]
        return [self._binary("mul", result, a, tir.Operation("div", (float32(1), b), "float32"))]

    def _ceil(self, x: tir.View) -> Statements:
        negated = self._temporary()
        return [
            self._binary("mul", negated, x, float32(-1)),
            bang("floor", self._result, negated, self._count),
            self._binary("mul", self._result, self._result, float32(-1)),
        ]

    def _trunc(self, x: tir.View) -> Statements:
        part = self._temporary()
        return [
            bang("abs", part, x, self._count),
            bang("floor", self._result, part, self._count),
            self._binary("band", bits_of(part), bits_of(x), calls.SIGN_BIT),
            self._merge_bits(part),
        ]
