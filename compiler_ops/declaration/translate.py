"""Turns a `te.compute` into a `Stage`, and proves that its reads stay inside their tensors.

This replaces `te.create_prim_func`, which simplifies floats as if they were real numbers.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from compiler_ops import dtypes
from compiler_ops._tvm import INDEX, dtype_of, identity, index, ir, static, sym, te, tirx, tvm_ffi
from compiler_ops.declaration.buffers import is_empty
from compiler_ops.declaration.spec import identifier
from compiler_ops.declaration.stage import Axis, Reducer, Stage
from compiler_ops.errors import ArgumentError, UnsupportedError

TensorKey = tuple[int, int]

_INDEX_ARITHMETIC = (
    *(tirx.Add, tirx.Sub, tirx.Mul, tirx.Div, tirx.Mod),
    *(tirx.FloorDiv, tirx.FloorMod, tirx.Min, tirx.Max),
)
COMPARISONS = (tirx.EQ, tirx.NE, tirx.LT, tirx.LE, tirx.GT, tirx.GE)
_BINARY = (
    *(*_INDEX_ARITHMETIC, *COMPARISONS, tirx.And, tirx.Or),
    *(tirx.BitwiseAnd, tirx.BitwiseOr, tirx.BitwiseXor, tirx.LShift, tirx.RShift),
)
_OPERANDS = {
    tirx.Cast: ("value",),
    tirx.Not: ("a",),
    tirx.BitwiseNot: ("a",),
    tirx.Select: ("condition", "true_value", "false_value"),
    tirx.Let: ("value", "body"),
}
_SMALL_INTEGER_EXPRESSION = 8


def key_of(tensor: te.Tensor) -> TensorKey:
    return identity(tensor.op), tensor.value_index


@dataclass(frozen=True)
class Surroundings:
    """What a stage may refer to."""

    buffers: Mapping[TensorKey, ir.Var]
    scalars: Sequence[ir.Var]
    extents: Sequence[ir.Var]
    checked: set[TensorKey]
    """The tensors whose values are under a condition, or come only from such tensors."""
    mutable: frozenset[int] = frozenset()
    """The inputs that a serial body may change, by `identity`."""


@dataclass(frozen=True)
class Translated:
    expr: ir.Expr
    unproven: str | None = None
    """A read in `expr` that may be out of bounds, and that no condition in `expr` guards."""


def translate(op: te.ComputeOp, outputs: Sequence[ir.Var], around: Surroundings) -> Stage:
    return StageTranslator(around).stage(op, outputs)


def as_extent(extent: ir.Expr, around: Surroundings) -> ir.Expr:
    return StageTranslator(around).extent(extent)


def tensors_read(expr: ir.Expr) -> list[te.Tensor]:
    return [node.args[0] for node in _distinct_nodes(expr) if _is_load(node)]


class StageTranslator:
    """Translates the expressions of one stage."""

    def __init__(self, around: Surroundings) -> None:
        self._around = around
        self._analyzer = sym.Analyzer()
        self._indices = {identity(var): var for var in around.extents}
        self._variables = {identity(var): var for var in around.scalars}
        self._static_extents: dict[int, int | None] = {}
        self._running: list[ir.Expr] = []
        """What holds wherever the stage's body runs at all."""
        self._shared: set[Hashable] = set()
        self._done: dict[Hashable, Translated] = {}
        self._bindings: list[tuple[ir.Var, ir.Expr]] = []
        for var in around.extents:
            self._analyzer.update(var, sym.ConstIntBound(0, 2**56))

    def stage(self, op: te.ComputeOp, outputs: Sequence[ir.Var]) -> Stage:
        spatial = tuple(map(self._axis, op.axis))
        name, reduce = identifier(op.name), op.body[0]
        if not isinstance(reduce, tirx.Reduce):
            empty = is_empty(outputs[0])
            return Stage(
                name, tuple(outputs), spatial, tuple(self._root(e, empty) for e in op.body)
            )
        if reduce.init:
            raise UnsupportedError("a reduction has `init`; combine that value in a later stage")
        reduced = tuple(map(self._reduced_axis, reduce.axis))
        reducer = self._reducer(reduce.combiner)
        sources = list(reduce.source)
        if static(reduce.condition) != 1 and not _starts_neutral(reducer):
            sources, reducer = [*sources, reduce.condition], _skipping(reducer)
        elif static(reduce.condition) != 1:
            pairs = zip(sources, reducer.identities, strict=True)
            sources = [tirx.Select(reduce.condition, source, unit) for source, unit in pairs]
        empty = any(static(axis.extent) == 0 for axis in spatial + reduced)
        values = tuple(self._root(source, empty) for source in sources)
        return Stage(name, tuple(outputs), spatial, values, reduced, reducer)

    def extent(self, expr: ir.Expr) -> ir.Expr:
        if isinstance(expr, tirx.IntImm):
            return index(expr.value)
        known = {identity(var) for var in self._around.extents}
        if any(
            _is_load(n) or (isinstance(n, ir.Var) and identity(n) not in known)
            for n in _distinct_nodes(expr)
        ):
            raise UnsupportedError(
                "an extent depends on an index or on data; reduce over the largest extent with `where=`"
            )
        return self._analyzer.simplify(self._index(expr).expr)

    def _axis(self, declared: tirx.IterVar) -> Axis:
        var = tirx.Var(identifier(declared.var.name), INDEX)
        start, extent = self.extent(declared.dom.min), self.extent(declared.dom.extent)
        extent = index(0) if (static(extent) or 0) < 0 else extent
        self._indices[identity(declared.var)] = var if static(start) == 0 else var + start
        self._static_extents[identity(var)] = static(extent)
        if static(extent) != 0:
            self._analyzer.bind(var, ir.Range.from_min_extent(index(0), extent))
        if static(extent) is None:
            self._running.append(extent > 0)
        return Axis(var, extent)

    def _reduced_axis(self, declared: tirx.IterVar) -> Axis:
        """A range that ends before it starts is empty, at run time too."""
        may_be_negative = not self._proves(self.extent(declared.dom.extent) >= 0)
        axis = self._axis(declared)
        if may_be_negative and static(axis.extent) is None:
            return Axis(axis.var, tirx.Max(axis.extent, index(0)))
        return axis

    def _reducer(self, combiner: tirx.CommReducer) -> Reducer:
        self._variables |= {identity(var): var for var in (*combiner.lhs, *combiner.rhs)}
        results = tuple(self._root(result) for result in combiner.result)
        units = tuple(self._root(unit) for unit in combiner.identity_element)
        reducer = Reducer(tuple(combiner.lhs), tuple(combiner.rhs), results, units)
        dtype = dtype_of(units[0])
        if reducer.builtin not in (tirx.Min, tirx.Max) or dtype not in dtypes.FLOATS:
            return reducer
        # te.max starts from the lowest finite value, which a row of -inf would return.
        is_max = reducer.builtin is tirx.Max
        if not tvm_ffi.structural_equal(
            units[0], (te.min_value if is_max else te.max_value)(dtype)
        ):
            return reducer
        infinity = tirx.FloatImm(dtype, dtypes.extremes(dtype)[0 if is_max else 1])
        return Reducer(reducer.left, reducer.right, results, (infinity,))

    def _root(self, expr: ir.Expr, never_runs: bool = False) -> ir.Expr:
        """Translate a whole expression, naming its shared parts: TVM walks expressions as trees."""
        uses = Counter(_key(child) for node in _distinct_nodes(expr) for child in _children(node))
        self._shared = {key for key, count in uses.items() if count > 1}
        self._done, self._bindings = {}, []
        result = self._value(expr)
        if result.unproven and not never_runs:
            raise ArgumentError(
                f"{result.unproven}; guard the read with te.if_then_else, clamp the index, "
                "or state a condition on the input with co.require"
            )
        body = result.expr
        for var, value in reversed(self._bindings):
            body = tirx.Let(var, value, body)
        return body

    def _value(self, expr: ir.Expr) -> Translated:
        if (key := _key(expr)) not in self._done:
            result = self._translate(expr)
            # An unproven read must stay under its guard, and an index visible to TVM's analyses.
            if key in self._shared and not result.unproven and _is_worth_naming(expr):
                var = tirx.Var(f"shared{len(self._bindings)}", dtype_of(expr))
                self._bindings.append((var, result.expr))
                result = Translated(var)
            self._done[key] = result
        return self._done[key]

    def _translate(self, expr: ir.Expr) -> Translated:
        if isinstance(expr, tirx.IntImm | tirx.FloatImm):
            return Translated(expr)
        if isinstance(expr, ir.Var):
            return Translated(self._variable(expr))
        if _is_load(expr):
            return self._load(expr.args[0], expr.args[1:])
        if isinstance(expr, tirx.Select) or _is_call(expr, "if_then_else"):
            condition, then, otherwise = map(self._value, _children(expr))
            arms = condition.expr, then.expr, otherwise.expr
            if then.unproven or otherwise.unproven:
                return Translated(tirx.if_then_else(*arms), condition.unproven)
            return Translated(tirx.Select(*arms), condition.unproven)
        if isinstance(expr, COMPARISONS) and self._is_index(expr.a) and self._is_index(expr.b):
            return _combine(type(expr), [self._index(expr.a), self._index(expr.b)])
        if isinstance(expr, tirx.Let):
            value = self._value(expr.value)
            self._variables[identity(expr.var)] = value.expr
            return _combine(lambda _, body: body, [value, self._value(expr.body)])
        parts = [self._value(child) for child in _children(expr)]
        if isinstance(expr, tirx.Cast):
            return _combine(lambda value: tirx.Cast(dtype_of(expr), value), parts)
        if isinstance(expr, ir.Call):
            return _combine(lambda *args: ir.Call(expr.op, args, ret_ty=expr.ty), parts)
        if isinstance(expr, (*_BINARY, tirx.Not, tirx.BitwiseNot)):
            return _combine(type(expr), parts)
        if isinstance(expr, tirx.Reduce):
            raise ArgumentError("a reduction must be the whole body of its te.compute")
        raise UnsupportedError(f"a declaration cannot hold a {type(expr).__name__} expression")

    def _variable(self, var: ir.Var) -> ir.Expr:
        if identity(var) in self._indices:
            position = self._indices[identity(var)]
            return position if dtype_of(var) == INDEX else tirx.Cast(dtype_of(var), position)
        if identity(var) not in self._variables:
            raise ArgumentError(
                f"the variable {var.name} is used outside its te.compute or reduction"
            )
        return self._variables[identity(var)]

    def _is_index(self, expr: ir.Expr) -> bool:
        return dtype_of(expr) in ("int32", INDEX) and all(
            identity(node) in self._indices
            or (
                isinstance(node, (tirx.IntImm, tirx.Cast, *_INDEX_ARITHMETIC))
                and dtype_of(node) in ("int32", INDEX)
            )
            for node in _distinct_nodes(expr)
        )

    def _index(self, expr: ir.Expr) -> Translated:
        """`expr` as an int64, with its index arithmetic done at that width."""
        if isinstance(expr, tirx.IntImm):
            return Translated(index(expr.value))
        if identity(expr) in self._indices:
            return Translated(self._indices[identity(expr)])
        if isinstance(expr, tirx.Cast) and self._is_index(expr):
            return self._index(expr.value)
        if isinstance(expr, _INDEX_ARITHMETIC) and (
            self._is_index(expr) or dtype_of(expr) == INDEX
        ):
            return _combine(type(expr), [self._index(expr.a), self._index(expr.b)])
        if dtype_of(expr) not in dtypes.INTEGERS:
            raise ArgumentError(
                f"an index or extent has dtype {dtype_of(expr)}; expected an integer"
            )
        # Translated afresh, not named, so that a clamp in it can be seen.
        value = self._translate(expr)
        return (
            value if dtype_of(expr) == INDEX else _combine(lambda v: tirx.Cast(INDEX, v), [value])
        )

    def _load(self, tensor: te.Tensor, indices: Sequence[ir.Expr]) -> Translated:
        buffer = self._around.buffers[key_of(tensor)]
        if is_empty(buffer):
            return Translated(
                tirx.const(0, str(tensor.dtype)), f"{buffer.name} is read, and is empty"
            )
        positions, unproven = [], None
        for axis, (declared, extent) in enumerate(zip(indices, buffer.ty.shape, strict=True)):
            translated = self._index(declared)
            position, unproven = translated.expr, unproven or translated.unproven
            if not self._is_inside(position, extent):
                sources = tensors_read(declared)
                if sources and all(key_of(source) in self._around.checked for source in sources):
                    position = tirx.Max(tirx.Min(position, extent - 1), index(0))
                else:
                    size = static(extent) or extent
                    unproven = (
                        f"axis {axis} of {buffer.name} may be read outside its extent, {size}"
                    )
                    # TVM refuses to schedule around a read that misses its tensor altogether.
                    if self._proves(position < 0) or self._proves(position >= extent):
                        return Translated(tirx.const(0, str(tensor.dtype)), unproven)
            positions.append(position)
        return Translated(tirx.BufferLoad(buffer, positions), unproven)

    def _is_inside(self, position: ir.Expr, extent: ir.Expr) -> bool:
        own = self._static_extents.get(identity(position))
        if own is not None and own == static(extent):  # Most reads, and the analyzer is slow.
            return True
        return self._proves(position >= 0) and self._proves(position < extent)

    def _proves(self, claim: ir.Expr) -> bool:
        with ExitStack() as facts:
            for fact in self._running:
                facts.enter_context(self._analyzer.constraint_scope(fact))
            return self._analyzer.can_prove(claim, sym.ProofStrength.SYMBOLIC_BOUND)


def _starts_neutral(reducer: Reducer) -> bool:
    """Whether combining a total with the reducer's identity is sure to leave it unchanged."""
    unit = reducer.identities[0]
    if reducer.builtin in (tirx.Min, tirx.Max):
        return True
    neutral = {tirx.Add: 0, tirx.Mul: 1}.get(reducer.builtin)
    return isinstance(unit, tirx.IntImm | tirx.FloatImm) and unit.value == neutral


def _skipping(reducer: Reducer) -> Reducer:
    """Take one more value, and keep the totals where it is false: an identity might change them."""
    counts = tirx.Var("counts", "bool")
    pairs = zip(reducer.results, reducer.left, strict=True)
    results = tuple(tirx.Select(counts, result, total) for result, total in pairs)
    return Reducer(reducer.left, (*reducer.right, counts), results, reducer.identities)


def _combine(make: Callable[..., ir.Expr], parts: Sequence[Translated]) -> Translated:
    unproven = next((part.unproven for part in parts if part.unproven), None)
    return Translated(make(*(part.expr for part in parts)), unproven)


def _key(expr: ir.Expr) -> Hashable:
    """Two reads of one element are one value, or inlining a chain would double it at each step."""
    if not _is_load(expr):
        return identity(expr)
    tensor, *indices = expr.args
    return key_of(tensor), *(
        (static(i),) if static(i) is not None else identity(i) for i in indices
    )


def _is_worth_naming(expr: ir.Expr) -> bool:
    if dtype_of(expr) in dtypes.FLOATS:
        return bool(_children(expr)) or _is_load(expr)
    return len(_distinct_nodes(expr)) > _SMALL_INTEGER_EXPRESSION


def _is_call(expr: ir.Expr, name: str) -> bool:
    return isinstance(expr, ir.Call) and expr.op.name.endswith("." + name)


def _is_load(expr: ir.Expr) -> bool:
    return _is_call(expr, "tensor_load")


def _children(expr: ir.Expr) -> Sequence[ir.Expr]:
    if isinstance(expr, _BINARY):
        return expr.a, expr.b
    if isinstance(expr, ir.Call):
        return list(expr.args)[1:] if _is_load(expr) else list(expr.args)
    if isinstance(expr, tirx.Reduce):
        return *expr.source, expr.condition
    return [getattr(expr, name) for name in _OPERANDS.get(type(expr), ())]


def _distinct_nodes(root: ir.Expr) -> list[ir.Expr]:
    """Each node once, however often it is shared."""
    found, pending = {}, [root]
    while pending:
        node = pending.pop()
        if identity(node) not in found:
            found[identity(node)] = node
            pending += _children(node)
    return list(found.values())
