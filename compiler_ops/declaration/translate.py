"""Turns a `te.compute` into a `Stage`, whose reads are proved or tested to be in bounds.

This replaces `te.create_prim_func`, which simplifies floats as if they were real numbers.
"""

import functools
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field

from compiler_ops import dtypes
from compiler_ops._tvm import (
    INDEX,
    choice_of,
    dtype_of,
    find_all,
    identity,
    index,
    ir,
    literal,
    static,
    te,
    tirx,
    tvm_ffi,
)
from compiler_ops.declaration import wrapping
from compiler_ops.declaration.bounds import (
    COMPARISONS,
    DIVISIONS,
    INDEX_ARITHMETIC,
    Hazard,
    Premise,
    Prover,
)
from compiler_ops.declaration.buffers import is_empty
from compiler_ops.declaration.formulas import BINARY, children, distinct_nodes, is_load
from compiler_ops.declaration.index_checks import IndexCheck, index_check
from compiler_ops.declaration.spec import identifier
from compiler_ops.declaration.stage import Axis, Reducer, Stage
from compiler_ops.errors import ArgumentError, UnsupportedError

TensorKey = tuple[int, int]

_SMALL_INTEGER_EXPRESSION = 8
MAX_UNPROVED_READS = 4096


def key_of(tensor: te.Tensor) -> TensorKey:
    return identity(tensor.op), tensor.value_index


@dataclass(frozen=True)
class Environment:
    """What a stage may refer to."""

    buffers: Mapping[TensorKey, ir.Var]
    inputs: Sequence[ir.Var]
    scalars: Sequence[ir.Var]
    extents: Sequence[tuple[ir.Var, int]]
    """The variable of each open extent, and its least value."""

    premises: dict[int, list[Premise]] = field(default_factory=dict)
    """What `co.require` says of the inputs, by `identity`."""

    needs: list[tuple[ir.Expr, str]] | None = None
    """Collects what must not be negative for the reads to stay in bounds, if that may be assumed."""


@dataclass(frozen=True)
class Translated:
    expr: ir.Expr
    hazards: tuple[Hazard, ...] = ()
    """The reads in `expr` that its own guards do not prove to be in bounds."""

    @property
    def is_harmless(self) -> bool:
        """Whether it may be computed even where it is not wanted."""
        return all(hazard.is_clamped and static(hazard.extent) for hazard in self.hazards)


def translate(
    op: te.ComputeOp, outputs: Sequence[ir.Var], environment: Environment
) -> tuple[Stage, list[IndexCheck]]:
    translator = StageTranslator(environment)
    stage = translator.stage(op, outputs)
    return stage, translator.index_checks(stage)


def as_extent(extent: ir.Expr, environment: Environment) -> ir.Expr:
    return StageTranslator(environment).extent(extent)


class StageTranslator:
    """Translates the expressions of one stage."""

    def __init__(self, environment: Environment) -> None:
        self._around = environment
        self._prover = Prover(environment.premises)
        self._analyzer = self._prover.analyzer
        self._reaches = wrapping.Reaches(environment.inputs, [v for v, _ in environment.extents])
        self._indices = {identity(var): var for var, _ in environment.extents}
        self._variables = {identity(var): var for var in environment.scalars}
        self._static_extents: dict[int, int | None] = {}
        self._shared: set[Hashable] = set()
        self._done: dict[Hashable, Translated] = {}
        self._bindings: list[tuple[ir.Var, ir.Expr]] = []
        self._unproved: list[tuple[Hazard, list[tuple[ir.Var, ir.Expr]]]] = []
        self._clamps_all = False
        for var, least in environment.extents:
            self._prover.bind_extent(var, least)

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
            zeros = [literal(0, dtype_of(source)) for source in sources]
            pairs = zip(sources, zeros, strict=True)
            sources = [*(tirx.Select(reduce.condition, *pair) for pair in pairs), reduce.condition]
            reducer = _skipping(reducer)
        elif static(reduce.condition) != 1:
            pairs = zip(sources, reducer.identities, strict=True)
            sources = [tirx.Select(reduce.condition, source, unit) for source, unit in pairs]
        empty = any(static(axis.extent) == 0 for axis in spatial + reduced)
        values = tuple(self._root(source, empty) for source in sources)
        return Stage(name, tuple(outputs), spatial, values, reduced, reducer)

    def index_checks(self, stage: Stage) -> list[IndexCheck]:
        """For the reads of the stage just translated that were left unproved."""
        checks: list[IndexCheck] = []
        for hazard, bindings in self._unproved:
            source, *others = self._prover.loads_in(hazard.position) or [None]
            is_sole = source is not None and any(map(source.source.same_as, self._around.inputs))
            is_sole &= all(tvm_ffi.structural_equal(source, other) for other in others)
            # Only under the read's own guards are the source's indices sure to be inside it.
            is_sole &= not find_all(hazard.position, ir.Call)
            check = index_check(hazard, stage, bindings, source if is_sole else None)
            if not any(_is_same_check(check, earlier) for earlier in checks):
                checks.append(check)
        return checks

    def extent(self, expr: ir.Expr) -> ir.Expr:
        if isinstance(expr, tirx.IntImm):
            return index(expr.value)
        known = {identity(var) for var, _ in self._around.extents}
        if any(
            is_load(n) or (isinstance(n, ir.Var) and identity(n) not in known)
            for n in distinct_nodes(expr)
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
            self._prover.bind_axis(var, extent)
        if static(extent) is None:
            self._prover.facts += [factor > 0 for factor in _factors(extent)]
        self._reaches.bind(var, extent)
        return Axis(var, extent)

    def _reduced_axis(self, declared: tirx.IterVar) -> Axis:
        """A range that ends before it starts is empty, at run time too."""
        may_be_negative = not self._prover.proves(self.extent(declared.dom.extent) >= 0)
        axis = self._axis(declared)
        if may_be_negative and static(axis.extent) is None:
            return Axis(axis.var, tirx.Max(axis.extent, index(0)))
        return axis

    def _reducer(self, combiner: tirx.CommReducer) -> Reducer:
        self._variables |= {identity(var): var for var in (*combiner.lhs, *combiner.rhs)}
        results = tuple(self._root(result) for result in combiner.result)
        if self._unproved:
            raise ArgumentError(f"in a reducer, {_may_be_outside(self._unproved[0][0])}")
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

    def _root(
        self,
        expr: ir.Expr,
        never_runs: bool = False,
        translate: Callable[[ir.Expr], Translated] | None = None,
    ) -> ir.Expr:
        """Translate a whole expression, naming its shared parts: TVM walks expressions as trees."""
        uses = Counter(_key(child) for node in distinct_nodes(expr) for child in children(node))
        self._shared = {key for key, count in uses.items() if count > 1}
        self._done, self._bindings = {}, []
        result = (translate or self._value)(expr)
        if not never_runs:
            result = Translated(
                result.expr, tuple(h for h in result.hazards if not self._assumes(h))
            )
        for hazard in () if never_runs else result.hazards:
            if not (hazard.guards or self._may_be_data(hazard.position)):
                raise ArgumentError(_may_be_outside(hazard))
        if not (never_runs or self._clamps_all or all(h.is_clamped for h in result.hazards)):
            # The test of one index may read through another, on a target that runs them all.
            self._clamps_all = True
            return self._root(expr, translate=translate)
        self._unproved += [] if never_runs else [(h, self._bindings) for h in result.hazards]
        body = result.expr
        for var, value in reversed(self._bindings):
            body = tirx.Let(var, value, body)
        return body

    def _assumes(self, hazard: Hazard) -> bool:
        """Make a condition on open extents of a read that depends on nothing else."""
        needs = self._around.needs
        if needs is None or hazard.guards or self._may_be_data(hazard.position):
            return False
        margins = self._prover.margins(hazard)
        why = f"axis {hazard.axis} of {hazard.buffer.name} to hold every index that is read"
        needs += [(margin, why) for margin in margins or ()]
        return margins is not None

    def _value(self, expr: ir.Expr) -> Translated:
        if (key := _key(expr)) not in self._done:
            result = self._translate(expr)
            # An unproven read must stay under its guard, and an index visible to TVM's analyses.
            if key in self._shared and not result.hazards and _is_worth_naming(expr):
                var = tirx.Var(f"shared{len(self._bindings)}", dtype_of(expr))
                self._bindings.append((var, result.expr))
                self._prover.define(var, result.expr)
                result = Translated(var)
            self._done[key] = result
        return self._done[key]

    def _translate(self, expr: ir.Expr) -> Translated:
        if isinstance(expr, tirx.IntImm | tirx.FloatImm):
            return Translated(expr)
        if isinstance(expr, ir.Var):
            return Translated(self._variable(expr))
        if is_load(expr):
            return self._load(expr.args[0], expr.args[1:])
        if choice := choice_of(expr):
            return self._choice(*map(self._value, choice))
        if isinstance(expr, tirx.And | tirx.Or) and self._value(expr.b).hazards:
            # As in Python, the first operand guards the second.
            arms = [self._value(expr.b), Translated(literal(isinstance(expr, tirx.Or), "bool"))]
            return self._choice(
                self._value(expr.a), *arms[:: 1 if isinstance(expr, tirx.And) else -1]
            )
        if (exact := self._in_64_bits(expr)) is not None:
            return exact
        if isinstance(expr, COMPARISONS) and self._is_index(expr.a) and self._is_index(expr.b):
            return _combine(type(expr), [self._index(expr.a), self._index(expr.b)])
        if isinstance(expr, tirx.Let):
            value = self._value(expr.value)
            self._variables[identity(expr.var)] = value.expr
            return _combine(lambda _, body: body, [value, self._value(expr.body)])
        parts = [self._value(child) for child in children(expr)]
        if isinstance(expr, tirx.Cast):
            return _combine(lambda value: tirx.Cast(dtype_of(expr), value), parts)
        if isinstance(expr, tirx.Mul) and dtype_of(expr) in dtypes.SIGNED:
            return _combine(_wrapping_product, parts)
        if isinstance(expr, ir.Call):
            return _combine(lambda *args: ir.Call(expr.op, args, ret_ty=expr.ty), parts)
        if isinstance(expr, (*BINARY, tirx.Not, tirx.BitwiseNot)):
            return _combine(type(expr), parts)
        if isinstance(expr, tirx.Reduce):
            raise ArgumentError("a reduction must be the whole body of its te.compute")
        raise UnsupportedError(f"a declaration cannot hold a {type(expr).__name__} expression")

    def _choice(self, condition: Translated, then: Translated, otherwise: Translated) -> Translated:
        guarded = [hazard.under(condition.expr) for hazard in then.hazards]
        guarded += [hazard.under(tirx.Not(condition.expr)) for hazard in otherwise.hazards]
        left = [hazard for hazard in guarded if not self._prover.is_safe(hazard)]
        choose = tirx.Select if then.is_harmless and otherwise.is_harmless else tirx.if_then_else
        hazards = _few((*condition.hazards, *left))
        return Translated(choose(condition.expr, then.expr, otherwise.expr), hazards)

    def _in_64_bits(self, expr: ir.Expr) -> Translated | None:
        """Large arithmetic on indices that gives a value: it wraps at 64 bits, and no sooner."""
        is_cast = isinstance(expr, tirx.Cast)
        inner = expr.value if is_cast else expr
        if not isinstance(inner, INDEX_ARITHMETIC) or dtype_of(inner) != (
            "int32" if is_cast else INDEX
        ):
            return None
        if not self._is_index(inner) or any(map(_narrows, distinct_nodes(inner))):
            return None
        exact = self._index(inner).expr
        if self._reaches.most_within(exact) < (2**31 if is_cast else 2**63):
            return None
        return Translated(exact.astype(dtype_of(expr)))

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
                isinstance(node, (tirx.IntImm, tirx.Cast, *INDEX_ARITHMETIC))
                and dtype_of(node) in ("int32", INDEX)
            )
            for node in distinct_nodes(expr)
        )

    def _index(self, expr: ir.Expr) -> Translated:
        """`expr` as an int64, with its index arithmetic done at that width."""
        if isinstance(expr, tirx.IntImm):
            return Translated(index(expr.value))
        if identity(expr) in self._indices:
            return Translated(self._indices[identity(expr)])
        if isinstance(expr, tirx.Cast) and self._is_index(expr):
            inner = self._index(expr.value).expr
            is_lossy = _narrows(expr) and self._reaches.of(inner) >= 2**31
            if is_lossy and not isinstance(inner, ir.Var):
                inner = tirx.Cast(INDEX, tirx.Cast("int32", inner))
            return Translated(inner)
        if isinstance(expr, INDEX_ARITHMETIC) and (self._is_index(expr) or dtype_of(expr) == INDEX):
            operate = functools.partial(self._reaches.operation, type(expr))
            return _combine(operate, [self._index(expr.a), self._index(expr.b)])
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
        positions: list[ir.Expr] = []
        hazards: list[Hazard] = []
        is_missed = is_empty(buffer)
        for axis, (declared, extent) in enumerate(zip(indices, buffer.ty.shape, strict=True)):
            translated = self._index(declared)
            position = translated.expr
            hazards += translated.hazards
            from_data = bool(self._prover.loads_in(position))
            hazard = Hazard(buffer, axis, position, is_clamped=from_data or self._clamps_all)
            if not self._is_inside(position, extent):
                # TVM refuses to schedule around a read that misses its tensor altogether.
                is_missed |= not from_data and (
                    self._prover.proves(position < 0) or self._prover.proves(position >= extent)
                )
                if hazard.is_clamped:
                    position = tirx.Max(tirx.Min(position, extent - 1), index(0))
                hazards += [] if from_data and self._prover.is_safe(hazard) else [hazard]
            positions.append(position)
        value = literal(0, str(tensor.dtype)) if is_missed else tirx.BufferLoad(buffer, positions)
        return Translated(value, _few(hazards))

    def _is_inside(self, position: ir.Expr, extent: ir.Expr) -> bool:
        """Whatever the inputs hold, and with no guard."""
        own = self._static_extents.get(identity(position))
        if own is not None and own == static(extent):  # Most reads, and the analyzer is slow.
            return True
        return self._prover.is_inside(position, extent)

    def _may_be_data(self, position: ir.Expr) -> bool:
        """Whether it has a part that only the call knows, beyond the loops' extents."""
        parts = find_all(position, (tirx.Cast, *DIVISIONS))
        is_plain = all(not isinstance(p, tirx.Cast) and static(p.b) is not None for p in parts)
        return not is_plain or bool(self._prover.loads_in(position))


def _may_be_outside(hazard: Hazard) -> str:
    name, size = hazard.buffer.name, static(hazard.extent)
    if size == 0:
        return f"{name} is read, and is empty"
    return (
        f"axis {hazard.axis} of {name} may be read outside its extent, {size or hazard.extent}; "
        "guard the read with te.if_then_else, or clamp the index"
    )


def _few(hazards: Sequence[Hazard]) -> tuple[Hazard, ...]:
    distinct = tuple(dict.fromkeys(hazards))
    if len(distinct) > MAX_UNPROVED_READS:
        raise UnsupportedError(
            f"a stage has over {MAX_UNPROVED_READS} reads that may be out of bounds; make some "
            "of them stages of their own"
        )
    return distinct


def _is_same_check(a: IndexCheck, b: IndexCheck) -> bool:
    return a.expected == b.expected and tvm_ffi.structural_equal(
        [a.stage.values[0], *a.extents], [b.stage.values[0], *b.extents]
    )


def _factors(extent: ir.Expr) -> list[ir.Expr]:
    """What is positive if an extent is."""
    variables = find_all(extent, ir.Var)
    is_product = not find_all(extent, tuple(set(INDEX_ARITHMETIC) - {tirx.Mul}))
    return [extent, *(variables if is_product and not isinstance(extent, ir.Var) else ())]


def _wrapping_product(a: ir.Expr, b: ir.Expr) -> ir.Expr:
    """TVM's analyzer may negate a factor, and fails on the one that has no opposite."""
    dtype = dtype_of(a)
    for value, factor in ((a, b), (b, a)):
        if static(factor) == dtypes.extremes(dtype)[0]:
            return tirx.LShift(value, literal(8 * dtypes.itemsize(dtype) - 1, dtype))
    return tirx.Mul(a, b)


def _narrows(expr: ir.Expr) -> bool:
    return isinstance(expr, tirx.Cast) and (dtype_of(expr.value), dtype_of(expr)) == (
        INDEX,
        "int32",
    )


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
    hazards = _few([hazard for part in parts for hazard in part.hazards])
    return Translated(make(*(part.expr for part in parts)), hazards)


def _key(expr: ir.Expr) -> Hashable:
    """Two reads of one element are one value, or inlining a chain would double it at each step."""
    if not is_load(expr):
        return identity(expr)
    tensor, *indices = expr.args
    return key_of(tensor), *(
        (static(i),) if static(i) is not None else identity(i) for i in indices
    )


def _is_worth_naming(expr: ir.Expr) -> bool:
    if dtype_of(expr) in dtypes.FLOATS:
        return bool(children(expr)) or is_load(expr)
    return len(distinct_nodes(expr)) > _SMALL_INTEGER_EXPRESSION
