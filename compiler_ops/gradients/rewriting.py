"""Rewrites the formulas of `te.compute`, which are graphs with shared parts."""

import functools
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

from compiler_ops import dtypes
from compiler_ops._tvm import INDEX, choice_of, dtype_of, identity, index, ir, static, sym, te, tirx
from compiler_ops.declaration.backward import Hints, OwnDerivative
from compiler_ops.declaration.bounds import COMPARISONS, INDEX_ARITHMETIC
from compiler_ops.declaration.formulas import children, distinct_nodes, is_load, tensors_read
from compiler_ops.declaration.stage import Axis
from compiler_ops.declaration.translate import key_of

Values = Mapping[int, ir.Expr]
"""What stands for each variable, by `identity`."""


class Rewriter:
    """Equal parts of all that it writes are one object, so they are computed and differentiated once."""

    def __init__(self, hints: Hints) -> None:
        self.hints = hints
        self._made: dict[Hashable, ir.Expr] = {}
        self._analyzer = sym.Analyzer()

    def substitute(self, expr: ir.Expr, values: Values) -> ir.Expr:
        """The result has no `Let`, and its positions are int64."""
        done: dict[int, ir.Expr] = {}
        named = dict(values)

        def visit(node: ir.Expr) -> ir.Expr:
            if (key := identity(node)) not in done:
                done[key] = rebuilt(node)
            return done[key]

        def rebuilt(node: ir.Expr) -> ir.Expr:
            if isinstance(node, ir.Var):
                return converted(named.get(identity(node), node), dtype_of(node))
            if isinstance(node, tirx.Let):
                named[identity(node.var)] = visit(node.value)
                return visit(node.body)
            parts = list(map(visit, children(node)))
            if is_load(node) or (isinstance(node, COMPARISONS) and all(map(is_index, parts))):
                parts = list(map(self._position, parts))
            if (own := self.hints.derivatives.get(identity(node))) is None:
                return self._shared(node, parts)
            argument, slope = visit(own.argument), visit(own.slope)
            new = self._shared(node, parts, (identity(argument), identity(slope)))
            self.hints.derivatives[identity(new)] = OwnDerivative(new, argument, slope)
            return new

        return visit(expr)

    def compute(self, axes: Sequence[Axis], value: ir.Expr, name: str) -> te.Tensor:
        return tensor_of(extents(axes), lambda *i: self.substitute(value, at(axes, i)), name)

    def reduce(
        self,
        reducer: Callable[..., ir.Expr],
        kept: Sequence[Axis],
        swept: Sequence[Axis],
        term: ir.Expr,
        conditions: Sequence[ir.Expr],
        name: str,
    ) -> te.Tensor:
        """Over at least one `swept` axis, of the terms for which the conditions hold."""
        axes = [te.reduce_axis((index(0), axis.extent), axis.var.name) for axis in swept]

        def total(*i: ir.Var) -> ir.Expr:
            values = at([*kept, *swept], [*i, *(axis.var for axis in axes)])
            where = self.substitute(all_of(conditions), values) if conditions else None
            return reducer(self.substitute(term, values), axis=axes, where=where)

        return tensor_of(extents(kept), total, name)

    def without_padding(self, value: ir.Expr) -> ir.Expr:
        """For a read of a tensor that is just another with a border, its formula. Else `value`."""
        op = value.args[0].op if is_load(value) else None
        if not isinstance(op, te.ComputeOp) or len(op.body) != 1:
            return value
        choice = choice_of(op.body[0])
        if choice is None or tensors_read(choice[0]) or not isinstance(choice[2], tirx.FloatImm):
            return value
        load = choice[1].value if isinstance(choice[1], tirx.Cast) else choice[1]
        if not is_load(load) or not all(map(_is_shift, [*load.args][1:])):
            return value
        pairs = zip(op.axis, [*value.args][1:], strict=True)
        return self.substitute(op.body[0], {identity(axis.var): at for axis, at in pairs})

    def _position(self, expr: ir.Expr) -> ir.Expr:
        if not is_index(expr):
            return expr
        plain = expr if isinstance(expr, ir.Var) else self._analyzer.simplify(as_index(expr))
        return self._as_made(plain)

    def _as_made(self, expr: ir.Expr) -> ir.Expr:
        if isinstance(expr, ir.Var):
            return expr
        return self._shared(expr, list(map(self._as_made, children(expr))))

    def _shared(self, like: ir.Expr, parts: Sequence[ir.Expr], mark: Hashable = None) -> ir.Expr:
        kind: Any = type(like)
        if isinstance(like, tirx.IntImm | tirx.FloatImm):
            kind = repr(like.value)
        elif isinstance(like, ir.Call):
            kind = key_of(like.args[0]) if is_load(like) else like.op.name
        key = kind, dtype_of(like), mark, *map(identity, parts)
        if key not in self._made:
            self._made[key] = _with_parts(like, parts)
        return self._made[key]


def _with_parts(node: ir.Expr, parts: Sequence[ir.Expr]) -> ir.Expr:
    if isinstance(node, ir.Call):
        return ir.Call(node.op, [*[*node.args][: is_load(node)], *parts], ret_ty=node.ty)
    if isinstance(node, tirx.Cast):
        return tirx.Cast(dtype_of(node), *parts)
    return type(node)(*parts) if parts else node


def _is_shift(position: ir.Expr) -> bool:
    is_sum = isinstance(position, tirx.Add | tirx.Sub) and isinstance(position.a, ir.Var)
    return is_index(position) and (is_sum or isinstance(position, ir.Var))


def is_index(expr: ir.Expr) -> bool:
    """Whether it is arithmetic on axes and extents alone."""
    return all(
        isinstance(node, (ir.Var, tirx.IntImm, tirx.Cast, *INDEX_ARITHMETIC))
        and dtype_of(node) in ("int32", INDEX)
        for node in distinct_nodes(expr)
    )


def as_index(expr: ir.Expr | int) -> ir.Expr:
    """An index or an extent, computed in int64."""
    if isinstance(expr, int | tirx.IntImm):
        return index(expr)
    if isinstance(expr, tirx.Cast):
        return as_index(expr.value)
    if isinstance(expr, INDEX_ARITHMETIC):
        return type(expr)(as_index(expr.a), as_index(expr.b))
    return converted(expr, INDEX)


def converted(expr: ir.Expr, dtype: str) -> ir.Expr:
    return expr if dtype_of(expr) == dtype else tirx.Cast(dtype, expr)


def wide(expr: ir.Expr) -> ir.Expr:
    return converted(expr, dtypes.computed_in(dtype_of(expr)))


def is_float(value: ir.Expr | te.Tensor) -> bool:
    return (str(value.dtype) if isinstance(value, te.Tensor) else dtype_of(value)) in dtypes.FLOATS


def constant(value: float, like: ir.Expr) -> ir.Expr:
    return tirx.FloatImm(dtype_of(like), value)


def all_of(conditions: Iterable[ir.Expr]) -> ir.Expr:
    """Each guards those after it."""
    first, *rest = [*conditions] or [tirx.const(True, "bool")]
    return functools.reduce(tirx.And, rest, first)


def where(conditions: Sequence[ir.Expr], value: ir.Expr) -> ir.Expr:
    """Zero unless they hold, whatever `value` is there. Each guards those after it."""
    return tirx.Select(all_of(conditions), value, constant(0, value)) if conditions else value


def axes_over(shape: Sequence[Any], name: str = "i") -> list[Axis]:
    return [Axis(tirx.Var(f"{name}{n}", INDEX), as_index(e)) for n, e in enumerate(shape)]


def variables(axes: Sequence[Axis]) -> list[ir.Var]:
    return [axis.var for axis in axes]


def extents(axes: Sequence[Axis]) -> list[ir.Expr]:
    return [axis.extent for axis in axes]


def at(axes: Sequence[Axis], place: Sequence[ir.Expr]) -> Values:
    return {identity(axis.var): own for axis, own in zip(axes, place, strict=True)}


def uses(expr: ir.Expr, axes: Sequence[Axis]) -> bool:
    wanted = {identity(axis.var) for axis in axes}
    return any(identity(node) in wanted for node in distinct_nodes(expr))


def flat_position(axes: Sequence[Axis]) -> ir.Expr:
    """In row-major order."""
    return functools.reduce(lambda far, axis: far * axis.extent + axis.var, axes, index(0))


def position_dtype(axes: Sequence[Axis]) -> str:
    """The narrower one is twice as fast, and the NPUs have it in vectors."""
    size = static(functools.reduce(lambda a, b: a * b, extents(axes), index(1)))
    return "int32" if size is not None and size < 2**31 else INDEX


def tensor_of(shape: Sequence[Any], element: Callable[..., ir.Expr], name: str) -> te.Tensor:
    return te.compute(list(map(as_index, shape)), lambda *i: element(*i), name)
