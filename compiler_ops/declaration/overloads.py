"""Takes charge of TVM's Python operators while a declaration runs, in that thread alone.

Arithmetic goes to `promotion.py`. A comparison that Python would decide by identity, and so would
take one branch for every element, is refused. At any other time each hook calls TVM's own function.
"""

import dis
import functools
import linecache
import operator
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from types import FrameType
from typing import Any

import numpy as np

from compiler_ops import dtypes
from compiler_ops._tvm import INDEX, dtype_of, ir, te, tirx, topi, tvm, tvm_ffi
from compiler_ops.declaration.formulas import tensors_read
from compiler_ops.declaration.open_extents import sizes_in_force
from compiler_ops.declaration.promotion import Promotion
from compiler_ops.errors import ArgumentError

_promotion: ContextVar[Promotion | None] = ContextVar("promotion", default=None)
_PRIMITIVES = ir.prim._ffi_api
_BRANCHING = "use te.if_then_else, with te.all, te.any or ~ for and, or and not"


@contextmanager
def tracing(default_float: str) -> Iterator[None]:
    token = _promotion.set(Promotion(default_float))
    try:
        yield
    finally:
        _promotion.reset(token)


def _hook(owner: Any, name: str, replacement: Callable[..., Any]) -> None:
    """While tracing, call `replacement(promotion, original, *args)` in place of `owner.name`."""
    original = getattr(owner, name)

    def hooked(*args: Any, **kwargs: Any) -> Any:
        if (promotion := _promotion.get()) is None:
            return original(*args, **kwargs)
        return replacement(promotion, original, *args, **kwargs)

    setattr(owner, name, hooked)


def _operand(value: Any) -> Any:
    """An expression or a Python number, if `value` stands for one."""
    if isinstance(value, tirx.IterVar):
        return value.var
    if isinstance(value, tvm_ffi.ObjectConvertible):
        return value.asobject()
    return value.item() if isinstance(value, np.generic) else value


def _are_scalars(*operands: Any) -> bool:
    return all(
        isinstance(x, int | float) or (ir.is_prim_expr(x) and dtype_of(x) in dtypes.NUMPY)
        for x in operands
    )


def _is_extent(operand: Any) -> bool:
    return (
        _are_scalars(operand)
        and isinstance(operand, ir.Expr)
        and dtype_of(operand) == INDEX
        and not tensors_read(operand)
    )


def _have_floats(*operands: Any) -> bool:
    return _are_scalars(*operands) and any(
        isinstance(x, float) or (isinstance(x, ir.Expr) and dtype_of(x) in dtypes.FLOATS)
        for x in operands
    )


# Arithmetic


def _binary(node: type, promotion: Promotion, original: Any, a: Any, b: Any, span: Any) -> Any:
    a, b = _operand(a), _operand(b)
    if not _are_scalars(a, b):
        return original(a, b, span)
    return promotion.binary(node, a, b, lambda *operands: original(*operands, span))


def _choice(promotion: Promotion, original: Any, condition: Any, a: Any, b: Any, span: Any) -> Any:
    a, b = _operand(a), _operand(b)
    if not _have_floats(a, b):
        return original(condition, a, b, span)
    return promotion.combined(lambda *arms: original(condition, *arms, span), a, b)


def _function(promotion: Promotion, original: Any, *args: Any) -> Any:
    """One that TVM builds in C++, where most refuse bfloat16. The last argument is a span."""
    *operands, span = map(_operand, args)
    if not _have_floats(*operands):
        return original(*args)

    def build(*floats: ir.Expr) -> ir.Expr:
        if dtype_of(floats[0]) != "bfloat16":
            return original(*floats, span)
        wide = [x.astype("float32") for x in floats]
        result = original(*wide, span)
        if isinstance(result, ir.Call) and tvm_ffi.structural_equal([*result.args], wide):
            # The casts would round in the middle of an expression, which float16 does not.
            kind = result.ty if dtype_of(result) == "bool" else floats[0].ty
            return ir.Call(result.op, floats, ret_ty=kind)
        return result if dtype_of(result) == "bool" else result.astype("bfloat16")

    return promotion.combined(build, *operands)


def _log_add_exp(a: ir.Expr, b: ir.Expr, _: Any) -> ir.Expr:
    """TVM's own overflows in `exp`."""
    gap = tirx.Select(a == b, tirx.const(0, dtype_of(a)), te.abs(a - b))
    return te.max(a, b) + tirx.log1p(te.exp(-gap))


def _intrinsic(
    promotion: Promotion, original: Any, dtype: Any, name: Any, *args: Any, **options: Any
) -> Any:
    operands = list(map(_operand, args))
    if not str(name).endswith(_FLOAT_FUNCTIONS):
        return original(dtype, name, *args, **options)
    if all(isinstance(x, tirx.IntImm) for x in operands):  # Such as the square root of an extent.
        operands = [float(x.value) for x in operands]
    elif all(_is_extent(x) for x in operands):
        operands = [promotion.binary(tirx.Mul, x, 1.0, tirx.Mul) for x in operands]
    if not _have_floats(*operands):
        return original(dtype, name, *args, **options)
    return promotion.combined(lambda *xs: original(xs[0].ty, name, *xs, **options), *operands)


def _cast(promotion: Promotion, original: Any, dtype: Any, value: Any, span: Any) -> Any:
    value, name = _operand(value), str(getattr(dtype, "dtype", dtype))
    if name not in dtypes.NUMPY or not _are_scalars(value):
        return original(dtype, value, span)
    return promotion.cast(value, name)


def _converted(promotion: Promotion, original: Any, value: Any) -> Any:
    if isinstance(value, list | tuple):
        return original([promotion.number(x) if isinstance(x, float) else x for x in value])
    return promotion.number(value) if isinstance(value, float) else original(value)


def _inferred_dtype(promotion: Promotion, original: Any, value: Any) -> str:
    dtype = original(value)
    return promotion.default_float if type(value) is float and dtype == "float32" else dtype


def _on_a_tensor(name: str, apply: Any, _: Promotion, original: Any, a: Any, b: Any) -> Any:
    """topi's arithmetic is C++, which would fold a constant by TVM's own rules."""
    tensors = [x for x in (a, b) if isinstance(x, te.Tensor)]
    if len(tensors) != 1 or not _have_floats(
        *(x(*[0] * x.ndim) if x is tensors[0] else x for x in (a, b))
    ):
        return original(a, b)

    def element(*i: ir.Var) -> ir.Expr:
        return apply(*(x(*i) if x is tensors[0] else x for x in (a, b)))

    return te.compute(tensors[0].shape, element, f"T_{name}")


def _reduction(
    _: Promotion, original: Any, self: Any, combiner: Any, sources: Any, *rest: Any
) -> None:
    """A sum of bools counts them."""
    if isinstance(combiner.result[0], tirx.Add) and [*map(dtype_of, sources)] == ["bool"]:
        total, term = tirx.Var("total", "int64"), tirx.Var("term", "int64")
        combiner = te.CommReducer([total], [term], [total + term], [tirx.const(0, "int64")])
        sources = [sources[0].astype("int64")]
    original(self, combiner, sources, *rest)


def _topi_sum(_: Promotion, original: Any, x: te.Tensor, *rest: Any) -> te.Tensor:
    return original(x.astype("int64") if x.dtype == "bool" else x, *rest)


# Python's branches


def _caller() -> FrameType | None:
    """The frame that used a hooked method, unless it is TVM's, which means identity by `==`."""
    frame = sys._getframe(1)
    while frame.f_back and (frame.f_globals is globals() or frame.f_code.co_name == "__ne__"):
        frame = frame.f_back
    module = frame.f_globals.get("__name__", "")
    is_tvms = module.startswith(("tvm.", "tvm_ffi.")) and not module.endswith(".evaluator")
    return None if is_tvms else frame


def _undecided(frame: FrameType, remedy: str = _BRANCHING) -> ArgumentError:
    file, number = frame.f_code.co_filename, frame.f_lineno
    code = linecache.getline(file, number).strip()
    place = f"{Path(file).name}, line {number}{f': {code}' if code else ''}"
    if frame.f_globals["__name__"].startswith("tvm."):  # TVMScript adds the user's line.
        place = "in"
    return ArgumentError(
        f"Python cannot branch on a value that is known only when the kernel runs ({place}); {remedy}"
    )


def _truth(if_equal: bool, _: Promotion, original: Any, comparison: Any) -> bool:
    if (frame := _caller()) is None:
        return original(comparison)
    a, b = _operand(comparison.a), _operand(comparison.b)
    if not _are_scalars(a, b):  # Such as `axis == None`.
        return not if_equal
    if isinstance(result := comparison.asobject(), tirx.IntImm):
        return bool(result)
    if not _have_floats(a, b) and tvm_ffi.structural_equal(result.a, result.b):
        return if_equal
    raise _undecided(frame)


def _hash(_: Promotion, original: Any, expr: ir.Expr) -> int:
    """`i in {0, 2}` would find no equal hash, and so would never compare."""
    if (frame := _caller()) and dis.opname[frame.f_code.co_code[frame.f_lasti]] == "CONTAINS_OP":
        raise _undecided(frame)
    return _as_python(_, original, expr)


def _as_python(_: Promotion, original: Any, expr: ir.Expr) -> Any:
    """An extent that an eager call opened of its own accord must be fixed to be a key or a text."""
    if sizes_in_force() and not isinstance(expr, tirx.IntImm) and (frame := _caller()):
        raise _undecided(frame)
    return original(expr)


def _on_a_shape(apply: Any, _: Promotion, original: Any, array: Any, other: Any) -> Any:
    """TVM compares the structure of extents, and finds that its own 5 is not Python's."""
    if _caller() is None or not _are_scalars(*array):
        return original(array, other)
    return apply(list(array), list(other) if isinstance(other, tuple | ir.Array) else other)


def _tensor_equals(_: Promotion, original: Any, tensor: te.Tensor, other: Any) -> Any:
    if isinstance(other, int | float) and (frame := _caller()):
        raise _undecided(frame, "compare one element, as in x[i] or x(), and " + _BRANCHING)
    return original(tensor, other)


_FLOAT_FUNCTIONS = tuple(
    f".{name}"
    for name in (
        *("exp", "exp2", "exp10", "log", "log2", "log10", "log1p", "sqrt", "rsqrt", "erf"),
        *("sin", "cos", "tan", "asin", "acos", "atan", "atan2", "hypot", "sigmoid"),
        *("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
        *("fma", "fmod", "copysign", "nextafter"),
    )
)

for _name in ("Add", "Sub", "Mul", "Div", "Min", "Max", "FloorDiv", "FloorMod"):
    _hook(_PRIMITIVES, f"_Op{_name}", functools.partial(_binary, getattr(tirx, _name)))
for _name in ("EQ", "NE", "LT", "LE", "GT", "GE"):
    _hook(_PRIMITIVES, f"_Op{_name}", functools.partial(_binary, getattr(tirx, _name)))
for _name in ("floor", "trunc", "round", "nearbyint", "abs", "isnan", "isinf", "isfinite"):
    _hook(tirx._ffi_api, _name, _function)
_hook(tirx._ffi_api, "_OpPow", _function)
_hook(
    tirx._ffi_api,
    "_OpLogAddExp",
    lambda promotion, _, *args: _function(promotion, _log_add_exp, *args),
)
_hook(_PRIMITIVES, "ceil", _function)
_hook(_PRIMITIVES, "_cast", _cast)
_hook(_PRIMITIVES, "_OpIfThenElse", _choice)
_hook(_PRIMITIVES, "Select", _choice)
_PRIMITIVES.Select = tvm_ffi.convert(_PRIMITIVES.Select)  # A node's constructor must be TVM's.
_hook(tirx.op, "call_intrin", _intrinsic)
_hook(tirx, "convert", _converted)
_hook(te.operation, "convert", _converted)
_hook(tvm.runtime.object_generic, "_scalar_type_inference", _inferred_dtype)
_hook(te.Reduce, "__init__", _reduction)
_hook(topi.cpp, "sum", _topi_sum)
for _name, _apply in (
    ("add", operator.add),
    ("subtract", operator.sub),
    ("multiply", operator.mul),
    ("divide", operator.truediv),
):
    _hook(topi.cpp, _name, functools.partial(_on_a_tensor, _name, _apply))

_hook(tirx.expr.EqualOp, "__bool__", functools.partial(_truth, True))
_hook(tirx.expr.NotEqualOp, "__bool__", functools.partial(_truth, False))
_hook(ir.ExprWithOp, "__hash__", _hash)
_hook(ir.ExprWithOp, "__repr__", _as_python)
_hook(ir.Array, "__repr__", _as_python)
_hook(ir.Array, "__eq__", functools.partial(_on_a_shape, operator.eq))
_hook(ir.Array, "__contains__", functools.partial(_on_a_shape, operator.contains))
_hook(te.Tensor, "__eq__", _tensor_equals)
