"""Turns the body of a `co.sequential` into the few statements that a target must lower.

Those are `SeqStmt`, `Bind`, `BufferStore`, `IfThenElse`, `While`, `AllocBuffer` of a small array that
is filled at once, and `For` from 0 with an int64 variable, whose extent is read when it starts. A
prefetch may be ignored. In a vectorized loop, `total = total + term` adds the terms of all the steps.
Every access is inside its buffer: it is proven to be, or stands under a test.
"""

import functools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from compiler_ops import dtypes
from compiler_ops._tvm import (
    INDEX,
    conjuncts,
    dtype_of,
    find_all,
    identity,
    index,
    ir,
    literal,
    sequence,
    static,
    te,
    tirx,
    tvm_ffi,
)
from compiler_ops.declaration.bounds import COMPARISONS
from compiler_ops.declaration.buffers import is_empty
from compiler_ops.declaration.formulas import tensors_read
from compiler_ops.declaration.sequential import OUTER_AXES
from compiler_ops.declaration.spec import identifier
from compiler_ops.declaration.stage import SequentialStage, Stage, copy_of
from compiler_ops.declaration.translate import Environment, StageTranslator, Translated, key_of
from compiler_ops.errors import ArgumentError, UnsupportedError
from compiler_ops.targets import forms

MAX_SCRATCH_BYTES = 64 * 1024

_LONGEST_RECORD, _LONGEST_VECTOR = 7, 1024
_LOOP_KINDS = (tirx.ForKind.SERIAL, tirx.ForKind.UNROLLED, tirx.ForKind.VECTORIZED)

Names = list[tuple[ir.Var, ir.Expr]]


def translate_sequential(
    op: te.ExternOp, outputs: Sequence[ir.Var], environment: Environment
) -> list[Stage]:
    """A copy into each output of what it starts as, and then the body."""
    given = [environment.buffers[key_of(tensor)] for tensor in op.inputs]
    count = len(given) - len(outputs)
    copies = list(map(copy_of, given[count:], outputs))
    buffers = zip(
        (*op.input_placeholders[:count], *op.output_placeholders),
        (*given[:count], *outputs),
        strict=True,
    )
    translator = _BodyTranslator(environment, {identity(a): b for a, b in buffers}, outputs)
    return [*copies, translator.sequential_stage(op)]


class _BodyTranslator(StageTranslator):
    def __init__(
        self, environment: Environment, buffers: dict[int, ir.Var], outputs: Sequence[ir.Var]
    ) -> None:
        super().__init__(environment)
        self._buffers, self._outputs = buffers, tuple(outputs)
        self._scratch: set[int] = set()
        self._stores: Counter[int] = Counter()
        self._named: dict[int, ir.Var] = {}
        """For a local that is assigned only once, the variable that stands for it."""

    def sequential_stage(self, op: te.ExternOp) -> SequentialStage:
        body, axes = op.body, []
        for _ in range(int(op.attrs[OUTER_AXES])):
            domain = ir.Range.from_min_extent(body.min, body.extent)
            axes.append(self._axis(tirx.IterVar(domain, body.loop_var, tirx.IterVar.DataPar)))
            body = body.body
        self._stores.update(identity(store.buffer) for store in find_all(body, tirx.BufferStore))
        notes = {str(key): str(text) for key, text in op.attrs.items() if key != OUTER_AXES}
        name, body = identifier(op.name), self._block(body)
        return SequentialStage(name, self._outputs, tuple(axes), (), body=body, annotations=notes)

    def _block(self, block: tirx.Stmt) -> tirx.Stmt:
        pending = list(block.seq)[::-1] if isinstance(block, tirx.SeqStmt) else [block]
        done: list[tirx.Stmt] = []
        while pending:
            statement = pending.pop()
            if not isinstance(statement, tirx.AllocBuffer):
                done += self._statement(statement)
            elif pending and self._is_only_assignment(pending[-1], statement.buffer):
                var = tirx.Var(identifier(statement.buffer.name), str(statement.buffer.ty.dtype))
                done += self._bind(var, pending.pop().value)
                self._named[identity(statement.buffer)] = var
            else:
                done += self._allocate(statement.buffer)
        return sequence(done)

    def _is_only_assignment(self, statement: tirx.Stmt, local: ir.Var) -> bool:
        return (
            isinstance(statement, tirx.BufferStore)
            and statement.buffer.same_as(local)
            and self._stores[identity(local)] == 1
            and list(map(static, (*local.ty.shape, *statement.indices))) == [1, 0]
            and not any(load.source.same_as(local) for load in find_all(statement, ir.TensorLoad))
        )

    def _statement(self, statement: tirx.Stmt) -> list[tirx.Stmt]:
        if isinstance(statement, tirx.Bind):
            return self._bind(statement.var, statement.value)
        if isinstance(statement, tirx.BufferStore):
            return self._store(statement)
        if isinstance(statement, tirx.For):
            return self._loop(statement)
        if isinstance(statement, tirx.While):
            return [tirx.While(self._expression(statement.condition), self._block(statement.body))]
        if isinstance(statement, tirx.IfThenElse):
            with self._knowing(statement.condition):
                then = self._block(statement.then_case)
            otherwise = None if statement.else_case is None else self._block(statement.else_case)
            return [tirx.IfThenElse(self._expression(statement.condition), then, otherwise)]
        if isinstance(statement, tirx.Evaluate) and static(statement.value) is not None:
            return []
        if (element := forms.prefetched_by(statement)) is not None:
            self._shared, self._done = set(), {}
            buffer, indices = self._buffer(element.source), map(self._with_names, element.indices)
            names, positions, _ = self._access(buffer, list(indices))
            hint = forms.prefetch(tirx.BufferLoad(buffer, positions))
            return [] if is_empty(buffer) else [*(tirx.Bind(*pair) for pair in names), hint]
        what = statement.value if isinstance(statement, tirx.Evaluate) else type(statement).__name__
        raise UnsupportedError(
            f"a sequential body cannot hold {what}; expected assignments, if, for and while, "
            "with no break, continue or return"
        )

    def _bind(self, var: ir.Var, value: ir.Expr) -> list[tirx.Stmt]:
        if self._is_index(plain := self._with_names(value)):
            self._indices[identity(var)] = self._index(plain).expr
            return []
        self._variables[identity(var)] = var
        return [tirx.Bind(var, self._expression(value))]

    def _allocate(self, declared: ir.Var) -> list[tirx.Stmt]:
        dtype = dtypes.type_of(str(declared.ty.dtype))
        shape = [static(extent) or 0 for extent in declared.ty.shape]
        if (
            min(shape, default=1) < 1
            or math.prod(shape) * dtypes.itemsize(dtype) > MAX_SCRATCH_BYTES
        ):
            raise UnsupportedError(
                f"the scratch array {declared.name} has shape {list(declared.ty.shape)}; expected a "
                f"constant size of 1 to {MAX_SCRATCH_BYTES:,} bytes. Put a larger one among the updates"
            )
        scratch = tirx.decl_buffer(
            list(map(index, shape)), dtype, identifier(declared.name), scope="local", layout=None
        )
        self._buffers[identity(declared)] = scratch
        self._scratch.add(identity(scratch))
        places = [tirx.Var("k", INDEX) for _ in shape]
        fill = tirx.BufferStore(scratch, literal(0, dtype), places)
        for place, extent in reversed(list(zip(places, shape, strict=True))):
            # As vectors, so that a compiler sees the pieces that the body will use.
            in_vectors = len(shape) == 1 and _LONGEST_RECORD < extent <= _LONGEST_VECTOR
            kind = tirx.ForKind.VECTORIZED if in_vectors else tirx.ForKind.SERIAL
            fill = tirx.For(place, index(0), index(extent), kind, fill)
        return [tirx.AllocBuffer(scratch), fill]

    def _store(self, store: tirx.BufferStore) -> list[tirx.Stmt]:
        buffer = self._buffer(store.buffer)
        if identity(buffer) not in self._scratch and not any(map(buffer.same_as, self._outputs)):
            raise ArgumentError(f"the body stores into {buffer.name}; expected one of the updates")
        if is_empty(buffer):
            return []
        if identity(buffer) in self._scratch and (term := _added_by(store)) is not None:
            # In this form, a target can tell a total that the lanes of a vector share.
            named, total = tirx.Var("term", dtype_of(term)), tirx.BufferLoad(buffer, [index(0)])
            update = tirx.BufferStore(buffer, tirx.Add(total, named), [index(0)])
            return [tirx.Bind(named, self._expression(term)), update]
        value = self._expression(store.value)
        self._shared, self._done = set(), {}
        names, positions, inside = self._access(buffer, list(map(self._with_names, store.indices)))
        done = tirx.BufferStore(buffer, value, positions)
        guarded = done if inside is None else tirx.IfThenElse(inside, done, None)
        return [*(tirx.Bind(var, position) for var, position in names), guarded]

    def _loop(self, loop: tirx.For) -> list[tirx.Stmt]:
        step = 1 if loop.step is None else static(loop.step)
        if loop.kind not in _LOOP_KINDS or not step:
            raise UnsupportedError(
                f"the loop over {loop.loop_var.name} is parallel or has no constant step; expected "
                "range, T.grid, T.unroll or T.vectorized, with the parallel axes in over="
            )
        bounds = [self._with_names(bound) for bound in (loop.min, loop.extent)]
        self._shared, self._done = set(), {}
        start, span = (self._index(bound).expr for bound in bounds)
        count = ((span if step > 0 else 0 - span) + (abs(step) - 1)) // abs(step)
        var, before = tirx.Var(identifier(loop.loop_var.name), INDEX), []
        if all(map(self._is_index, bounds)):
            count = self._analyzer.simplify(count)
            if self._prover.proves(count <= 0):
                return []
            self._analyzer.bind(var, ir.Range.from_min_extent(index(0), count))
            self._reaches.bind(var, count)
            self._indices[identity(loop.loop_var)] = start + var * step
        else:
            if static(start) is None:
                before.append(tirx.Bind(first := tirx.Var("first", INDEX), start))
                start = first
            self._variables[identity(loop.loop_var)] = (start + var * step).astype(
                dtype_of(loop.loop_var)
            )
        body = self._block(loop.body)
        if loop.kind == tirx.ForKind.VECTORIZED:
            _require_independent(var, body)
        return [*before, tirx.For(var, index(0), count, loop.kind, body)]

    @contextmanager
    def _knowing(self, condition: ir.Expr) -> Iterator[None]:
        """Comparisons of indices help to prove bounds. Data does not: its arithmetic may wrap."""
        outer, self._prover.facts = self._prover.facts, list(self._prover.facts)
        for part in conjuncts(self._with_names(condition)):
            if isinstance(part, COMPARISONS) and self._is_index(part.a) and self._is_index(part.b):
                self._prover.facts.append(self._root(part))
        yield
        self._prover.facts = outer

    def _expression(self, expr: ir.Expr) -> ir.Expr:
        if unlisted := tensors_read(expr):
            raise ArgumentError(
                f"the body uses the tensor {unlisted[0].op.name}; list it in reads="
            )
        return self._root(self._with_names(expr))

    def _with_names(self, expr: ir.Expr) -> ir.Expr:
        def named(load: ir.TensorLoad) -> ir.Expr:
            var = self._named.get(identity(load.source))
            if var is None or static(load.indices[0]) == 0:
                return load if var is None else var
            return tirx.Select(load.indices[0] == 0, var, literal(0, dtype_of(var)))

        return tvm_ffi.structural_map(expr, (ir.TensorLoad, named))

    def _value(self, expr: ir.Expr) -> Translated:
        """A guarded read defines a variable, and TVM lets each be defined in one place only."""
        result = super()._value(expr)
        if not isinstance(result.expr, ir.Var | tirx.IntImm) and find_all(result.expr, tirx.Let):
            self._done.pop(identity(expr), None)
        return result

    def _translate(self, expr: ir.Expr) -> Translated:
        if not isinstance(expr, ir.TensorLoad):
            return super()._translate(expr)
        buffer, zero = self._buffer(expr.source), literal(0, dtype_of(expr))
        if is_empty(buffer):
            return Translated(zero)
        names, positions, inside = self._access(buffer, expr.indices)
        value = tirx.BufferLoad(buffer, positions)
        value = value if inside is None else tirx.if_then_else(inside, value, zero)
        for var, position in reversed(names):
            value = tirx.Let(var, position, value)
        return Translated(value)

    def _access(
        self, buffer: ir.Var, indices: Sequence[ir.Expr]
    ) -> tuple[Names, list[ir.Expr], ir.Expr | None]:
        """What to name first, the positions, and the test that they need, if any."""
        names: Names = []
        positions, tests = [], []
        for declared, extent in zip(indices, buffer.ty.shape, strict=True):
            position = self._index(declared).expr
            # Read once, so that the position that is tested is the one that is used.
            if find_all(position, ir.TensorLoad):
                names.append((tirx.Var("at", INDEX), position))
                position = names[-1][0]
            if not (self._is_index(declared) and self._is_inside(position, extent)):
                tests += [tirx.GE(position, index(0)), tirx.LT(position, extent)]
            positions.append(position)
        return names, positions, functools.reduce(tirx.And, tests) if tests else None

    def _buffer(self, declared: ir.Var) -> ir.Var:
        if identity(declared) not in self._buffers:
            raise ArgumentError(f"the body uses {declared.name}; expected a parameter or a local")
        return self._buffers[identity(declared)]


def _added_by(store: tirx.BufferStore) -> ir.Expr | None:
    """The term, if this is `total += term` on a local scalar."""
    value = store.value
    if not isinstance(value, tirx.Add) or list(map(static, store.buffer.ty.shape)) != [1]:
        return None
    own = [load for load in find_all(value, ir.TensorLoad) if load.source.same_as(store.buffer)]
    is_plain = len(own) == 1 and own[0].same_as(value.a)
    return (
        value.b if is_plain and static(store.indices[0]) == static(own[0].indices[0]) == 0 else None
    )


def _require_independent(var: ir.Var, body: tirx.Stmt) -> None:
    """Steps may share only a local total, which they add to and do not otherwise read."""
    if find_all(body, tirx.While):
        raise UnsupportedError(f"the vectorized loop over {var.name} holds a while; use range")
    own = {identity(allocation.buffer) for allocation in find_all(body, tirx.AllocBuffer)}
    varying = own | {identity(var)}
    for bind in find_all(body, tirx.Bind):
        if not varying.isdisjoint(_variables_in(bind.value)):
            varying.add(identity(bind.var))
    for store in find_all(body, tirx.BufferStore):
        uses = [x for x in find_all(body, ir.TensorLoad) if x.source.same_as(store.buffer)]
        if store.buffer.scope() == "local" and _added_by(store) is not None and len(uses) == 1:
            continue
        if identity(store.buffer) not in own and varying.isdisjoint(_variables_in(store.indices)):
            raise ArgumentError(
                f"every step of the vectorized loop over {var.name} stores into one element of "
                f"{store.buffer.name}; give each step an element of its own, or use range"
            )


def _variables_in(root: object) -> set[int]:
    sources = [load.source for load in find_all(root, ir.TensorLoad)]
    return set(map(identity, (*find_all(root, ir.Var), *sources)))
