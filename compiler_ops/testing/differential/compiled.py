"""Compiles a random program through the public interface, as a user would have written it."""

import ast
import math
import operator as python_operators
import random
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

import compiler_ops as co
from compiler_ops import dtypes
from compiler_ops._tvm import dtype_of, ir, te, tirx, tvm_ffi
from compiler_ops.compiler.executable import Executable
from compiler_ops.declaration.extents import plain
from compiler_ops.declaration.open_extents import OpenExtent, value_at
from compiler_ops.interface.catalog import built_in_operators
from compiler_ops.testing.differential import sampled
from compiler_ops.testing.differential.functions import COMPARISONS, INEXACT, ROUNDINGS
from compiler_ops.testing.differential.inputs import values_of
from compiler_ops.testing.differential.program import (
    OPEN,
    RUN_TIME_EXTENT,
    RUN_TIME_SCALAR,
    RandomProgram,
    called,
    names_in,
    run_step,
)

_SAMPLED = "sampled"


def compile_program(program: RandomProgram, target: str) -> tuple[Executable, list[np.ndarray]]:
    """The executable, and its inputs."""
    steps = program.steps
    numbers = {n: step.value for n, step in steps.items() if isinstance(step, ast.Constant)}
    build = _as_graph if program.as_graph else _as_declaration
    options = {"target": target, **program.options}
    return build(steps, numbers, options, options.pop(OPEN, ()))


def sizes_to_open(program: RandomProgram, chooser: random.Random) -> list[str]:
    """Some of the sizes that inputs have. In a graph one of 1 may broadcast, which an open one never does."""
    steps = program.steps
    shapes = (step.args[1] for step in steps.values() if called(step) == "given")  # type: ignore[attr-defined]
    names = dict.fromkeys(ast.unparse(extent) for shape in shapes for extent in shape.elts)
    values = {name: getattr(steps.get(name), "value", None) for name in names}
    free = [
        n
        for n, value in values.items()
        if isinstance(value, int) and not (program.as_graph and value == 1)
    ]
    free += [_SAMPLED] * ("sampled(" in program.text)
    return [name for name in free if chooser.random() < 0.75] or free[:1]


def _as_declaration(
    steps: Mapping[str, ast.expr],
    numbers: Mapping[str, Any],
    options: Mapping[str, Any],
    opened: Sequence[str],
) -> tuple[Executable, list[np.ndarray]]:
    given: dict[str, Any] = {n: step for n, step in steps.items() if called(step) == "given"}
    arrays = [run_step(step, {**numbers, "given": values_of}) for step in given.values()]
    extents = {
        name: [
            text if text in (RUN_TIME_EXTENT, *opened) else None
            for text in map(ast.unparse, shape.elts)
        ]
        for name, (_, shape, *_) in ((name, step.args) for name, step in given.items())
    }

    def declare(scalar: Any, *tensors: te.Tensor) -> list[te.Tensor]:
        names = {**_ON_EXPRESSIONS, **numbers, **dict(zip(given, tensors, strict=True))}
        names[RUN_TIME_SCALAR] = scalar
        for name, axes in extents.items():
            names |= {own: names[name].shape[axis] for axis, own in enumerate(axes) if own}
        for name, step in steps.items():
            if name not in given and name not in numbers:
                names[name] = run_step(step, names)
        return names["results"]

    parameters = "".join(f"{name}, " for name in given)
    operator = _operator(
        eval(f"lambda {parameters}*, s=0.0: declare(s, {parameters})", {"declare": declare}),
        "random",
        runtime_extents=None if opened else extents,
        runtime_scalars=[RUN_TIME_SCALAR],
    )
    specs = [
        co.Spec(tuple(own or size for own, size in zip(axes, x.shape, strict=True)), x.dtype.name)
        if opened
        else x
        for axes, x in zip(extents.values(), arrays, strict=True)
    ]
    return operator.compile(*specs, s=numbers.get(RUN_TIME_SCALAR, 0.0), **options), arrays


def _as_graph(
    steps: Mapping[str, ast.expr],
    numbers: Mapping[str, Any],
    options: Mapping[str, Any],
    opened: Sequence[str],
) -> tuple[Executable, list[np.ndarray]]:
    builder, arrays = co.NetBuilder("random"), []
    known = dict(numbers)

    builder.open_names.update(opened)
    sizes = {name: OpenExtent.named(name) for name in opened if name in numbers}

    def values(dtype: str, shape: Sequence[Any], flavour: str, seed: int) -> np.ndarray:
        return values_of(dtype, [value_at(extent, known) for extent in shape], flavour, seed)

    def given(dtype: str, shape: Sequence[Any], flavour: str, seed: int) -> Any:
        arrays.append(values(dtype, shape, flavour, seed))
        return builder.create_input(dtype, shape)

    def stage(name: str, step: ast.expr) -> Any:
        reads = [read for read in names_in(step) if isinstance(names.get(read), co.Variable)]
        used = [size for size in names_in(step) if size in sizes]

        def declare(extents: Sequence[Any], *tensors: te.Tensor) -> te.Tensor:
            own = dict(zip((*used, *reads), (*extents, *tensors), strict=True))
            return run_step(step, {**_ON_EXPRESSIONS, **numbers, **own})

        parameters = "".join(f"{read}, " for read in reads)
        text = f"lambda {parameters}*, extents: declare(extents, {parameters})"
        operator = _operator(eval(text, {"declare": declare}), f"random_{name}")
        return builder.apply(operator, *map(names.get, reads), extents=[*map(sizes.get, used)])

    def flipped_back(array: np.ndarray, may_open: bool) -> Any:
        arrays.append(np.flip(array).copy())
        shape = [f"s{size}" if may_open and size != 1 else size for size in array.shape]
        known.update({f"s{size}": size for size in array.shape})
        return builder.flip(builder.create_input(array.dtype, shape))

    def sample(name: str, dtype: str, number: int, seed: int) -> Any:
        operator, call = built_in_operators()[name], sampled.sample_of(name, dtype, number, seed)
        inputs, attributes = operator.definition.bind(call.args, call.kwargs)
        for label, value in inputs.items():
            may_open = _SAMPLED in opened and label not in operator.definition.fixed_shapes
            inputs[label] = (
                flipped_back(value, may_open) if isinstance(value, np.ndarray) else value
            )
        return sampled.result_of(
            builder.apply(operator, **operator.definition.grouped(inputs), **attributes), seed
        )

    names = {**numbers, **sizes, "op": builder, "given": given, "sampled": sample}
    names["attend"] = partial(_attend_in_a_graph, builder)
    names["size"] = lambda variable, axis: variable.shape()[axis]
    names["constant"] = lambda *description: builder.add_constant(values(*description))
    for name, step in steps.items():
        is_stage = called(step) in ("compute", "reduce", "scatter", "scan", "order")
        if name not in numbers:
            names[name] = stage(name, step) if is_stage else run_step(step, names)
    return builder.build().compile(outputs=names["results"], **options), arrays


def _operator(declaration: Callable[..., Any], name: str, **options: Any) -> Any:
    return co.operator(reference=NotImplementedError, name=name, widens=True, **options)(
        declaration
    )


def _const(value: float, dtype: str) -> ir.Expr:
    held = np.array(value).astype(dtypes.NUMPY[dtype])
    return tirx.FloatImm(dtype, float(held)) if dtype in dtypes.FLOATS else tirx.const(value, dtype)


def _compute(shape: Sequence[Any], body: Callable[..., ir.Expr]) -> te.Tensor:
    return te.compute(shape, lambda *indices: body(*indices))


def _reduce(
    kind: str,
    shape: Sequence[Any],
    extents: Sequence[Any],
    body: Callable[..., ir.Expr],
    where: Callable[..., ir.Expr] | None = None,
) -> te.Tensor:
    axes = [te.reduce_axis((0, extent), f"k{number}") for number, extent in enumerate(extents)]

    def fold(*outer: ir.Expr) -> Any:
        indices = [*outer, *(axis.var for axis in axes)]
        term, counted = _expression(body(*indices)), where and where(*indices)
        if kind != "argmax":
            return _REDUCERS[kind](term, axis=axes, where=counted)
        position = tirx.const(0, "int32")
        for axis, extent in zip(axes, extents, strict=True):
            position = position * extent + axis.var
        return _first_largest((position.astype("int32"), term), axis=axes, where=counted)

    result = te.compute(shape, fold)
    return result[0] if kind == "argmax" else result


def _scatter(
    kind: str, start: te.Tensor, over: Sequence[Any], *formulas: Any, where: Any = None
) -> te.Tensor:
    parts = [*formulas, *filter(None, [where])]
    return co.scatter(start, over, lambda *i: tuple(part(*i) for part in parts), kind)


def _scan(kind: str, x: te.Tensor, axis: int, reverse: bool) -> te.Tensor:
    if kind != "horner":
        return co.scan(_REDUCERS[kind], x, axis, reverse=reverse)
    threes = _compute(x.shape, lambda *_: _const(3, str(x.dtype)))
    return co.scan(_affine, [threes, x], axis, reverse=reverse)[1]


def _attend(scores: te.Tensor, values: te.Tensor, divides_last: bool) -> te.Tensor:
    *rows, keys = scores.shape
    dtype, shape = str(values.dtype), [*rows, values.shape[-1]]

    def wide(element: Any) -> ir.Expr:
        return element.astype(dtypes.computed_in(dtype))

    def term(*i: Any) -> ir.Expr:
        power = powers(*i[:-2], i[-1])
        weight = power if divides_last else power / norm(*i[:-2])
        return wide(weight.astype(dtype)) * wide(values(*i[:-3], i[-1], i[-2]))

    peak = _reduce("max", rows, [keys], scores)
    powers = _compute(scores.shape, lambda *i: te.exp(wide(scores(*i)) - wide(peak(*i[:-1]))))
    norm = _reduce("sum", rows, [keys], powers)
    totals = _reduce("sum", shape, [keys], term)
    return _compute(
        shape, lambda *i: (totals(*i) / norm(*i[:-1]) if divides_last else totals(*i)).astype(dtype)
    )


def _attend_in_a_graph(op: co.NetBuilder, scores: Any, values: Any, divides_last: bool) -> Any:
    powers = op.exp(op.subtract(scores, op.reduce_max(scores, [-1], True)))
    norm = op.reduce_sum(powers, [-1], True)
    if divides_last:
        return op.divide(op.matmul(powers, values), norm)
    return op.matmul(op.divide(powers, norm), values)


def _from(start: int, combine: Callable[[ir.Expr, ir.Expr], ir.Expr]) -> Any:
    return te.comm_reducer(combine, lambda dtype: _const(start, str(dtype)))


def _logic(on_bools: Any, on_numbers: Any) -> Callable[..., ir.Expr]:
    def function(a: ir.Expr, *rest: Any, **options: Any) -> ir.Expr:
        return (on_bools if dtype_of(a) == "bool" else on_numbers)(a, *rest, **options)

    return function


def _on_expressions(function: Callable[..., ir.Expr], *operands: Any) -> ir.Expr:
    expressions = list(map(_expression, operands))
    if set(map(dtype_of, expressions)) == {"int32", "int64"}:  # Indices come in both.
        expressions = [expression.astype("int64") for expression in expressions]
    return function(*expressions)


def _expression(value: Any) -> ir.Expr:
    """Node constructors take neither a subscripted tensor nor a Python number."""
    if isinstance(value, tvm_ffi.ObjectConvertible):
        return value.asobject()
    return tirx.const(value, "int64") if isinstance(value, int) else value


def _clamp(index: ir.Expr, extent: Any) -> ir.Expr:
    return te.max(te.min(index, extent - 1), 0)


_xor = _logic(tirx.NE, tirx.BitwiseXor)
_first_largest = te.comm_reducer(
    lambda best, new: tuple(tirx.Select(new[1] > best[1], new[n], best[n]) for n in (0, 1)),
    lambda _, dtype: (_const(-1, "int32"), _const(dtypes.extremes(str(dtype))[0], str(dtype))),
)
_affine = te.comm_reducer(
    lambda a, b: (a[0] * b[0], b[0] * a[1] + b[1]),
    lambda slope, bias: (_const(1, str(slope)), _const(0, str(bias))),
)
_REDUCERS = {
    "sum": te.sum,
    "max": _logic(_from(0, lambda total, term: tirx.Max(total, term)), te.max),
    "min": _logic(_from(1, lambda total, term: tirx.Min(total, term)), te.min),
    "prod": _from(1, lambda total, term: total * term),
    "xor": _from(0, lambda total, term: _xor(total, term)),
    "horner": _from(0, lambda total, term: total * _const(3, dtype_of(term)) + term),
}
_FUNCTIONS: dict[str, Any] = {
    **{name: getattr(tirx, name) for name in (*INEXACT, *ROUNDINGS)},
    # TVM's own functions for these two refuse bfloat16.
    "power": lambda a, b: tirx.call_intrin(dtype_of(a), "tirx.pow", a, b),
    "isnan": lambda a: tirx.call_intrin("bool", "tirx.isnan", a),
    **{name.lower(): getattr(tirx, name) for name in ("LT", "LE", "GT", "GE", "EQ", "NE")},
    **{name.lower(): getattr(tirx, name) for name in ("Add", "Sub", "Mul", "Div", "FloorDiv")},
    "floormod": tirx.FloorMod,
    "rem": lambda a, b: (tirx.fmod if dtype_of(a) in dtypes.FLOATS else tirx.Mod)(a, b),
    "minimum": tirx.Min,
    "maximum": tirx.Max,
    "absolute": te.abs,
    "both": _logic(tirx.And, tirx.BitwiseAnd),
    "either": _logic(tirx.Or, tirx.BitwiseOr),
    "invert": _logic(tirx.Not, tirx.BitwiseNot),
    "xor": _xor,
    "shl": tirx.LShift,
    "shr": tirx.RShift,
    "select": tirx.Select,
}
_PYTHON_OPERATORS = {
    **{name: getattr(python_operators, name) for name in (*COMPARISONS, "add", "sub", "mul")},
    "div": python_operators.truediv,
    "minimum": te.min,
    "maximum": te.max,
}
_ON_EXPRESSIONS: dict[str, Any] = {
    **{name: partial(_on_expressions, function) for name, function in _FUNCTIONS.items()},
    "branch": lambda condition, then, otherwise: te.if_then_else(condition, then(), otherwise()),
    "compute": _compute,
    "reduce": _reduce,
    "scatter": _scatter,
    "scan": _scan,
    "order": lambda x, axis, count, falls: co.sort_order(x, axis, count, descending=falls),
    "attend": _attend,
    "const": _const,
    "cast": lambda value, dtype: value.astype(dtype),
    "size": lambda tensor, axis: plain(tensor.shape[axis]),
    "let": lambda value, body: body(_expression(value)),
    "clamp": _clamp,
    "python": lambda name, *operands: _expression(_PYTHON_OPERATORS[name](*operands)),
    "ratio": lambda a, b: a / (tirx.const(b, "int64") if isinstance(b, int) else b),
    "root": te.sqrt,
    "all_of": te.all,
    "inf": math.inf,
    "nan": math.nan,
}
