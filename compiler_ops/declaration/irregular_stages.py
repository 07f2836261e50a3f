"""Turns a scatter, a scan or a sort into stages. A place is proved or tested as a read is."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from compiler_ops import dtypes
from compiler_ops._tvm import (
    INDEX,
    dtype_of,
    find_all,
    identity,
    index,
    ir,
    literal,
    static,
    te,
    tirx,
)
from compiler_ops.declaration.bounds import Hazard, Premise
from compiler_ops.declaration.buffers import declare_buffer, is_empty
from compiler_ops.declaration.extents import plain
from compiler_ops.declaration.formulas import tensors_read
from compiler_ops.declaration.index_checks import IndexCheck
from compiler_ops.declaration.irregular import Scan, Scatter, SortOrder
from compiler_ops.declaration.spec import identifier
from compiler_ops.declaration.stage import (
    Axis,
    Reducer,
    ScanStage,
    ScatterStage,
    SortStage,
    Stage,
    copy_of,
)
from compiler_ops.declaration.translate import Environment, StageTranslator, Translated, key_of
from compiler_ops.errors import ArgumentError, UnsupportedError

Stages = tuple[list[Stage], list[IndexCheck]]


def sources_of(work: Scatter | Scan | SortOrder) -> list[te.Tensor]:
    if isinstance(work, Scatter):
        formulas = work.value, work.where, *work.place
        return [work.start, *(tensor for formula in formulas for tensor in tensors_read(formula))]
    return tensors_read(work.reduction.body[0]) if isinstance(work, Scan) else [work.keys]


def translate_irregular(
    work: Scatter | Scan | SortOrder, outputs: Sequence[ir.Var], environment: Environment
) -> Stages:
    translator, name = _Translator(environment), identifier(outputs[0].name)
    if isinstance(work, Scatter):
        return translator.scatter(work, name, outputs[0])
    if isinstance(work, Scan):
        return translator.scan(work, name, outputs)
    return translator.sort(work, name, outputs[0])


class _Translator(StageTranslator):
    _widens = False
    """Whether 16-bit floats are read as float32, as they are in a scan's reducer."""

    def scatter(self, work: Scatter, name: str, output: ir.Var) -> Stages:
        """A copy of the start, and then the updates. 16-bit sums and products are made in float32."""
        start, dtype = self._around.buffers[key_of(work.start)], str(output.ty.dtype)
        axes = tuple(map(self._axis, work.axes))
        if any(static(axis.extent) == 0 for axis in axes):
            return [copy_of(start, output)], []
        wide = dtypes.computed_in(dtype) if work.reducer in ("add", "mul") else dtype
        target = output if wide == dtype else declare_buffer(output.ty.shape, wide, f"{name}_total")
        where = self._root(work.where)
        value = self._under(work.where, work.value, self._value)
        place = [
            self._under(work.where, coordinate, partial(self._place, start, axis))
            for axis, coordinate in enumerate(work.place)
        ]
        if dtype in dtypes.HALVES and not isinstance(value, ir.TensorLoad):
            value = tirx.Cast(dtype, value)
        values = value.astype(wide), where, *place
        stage = ScatterStage(name, (target,), axes, values, operation=work.reducer)
        updates = declare_buffer([axis.extent for axis in axes], dtype, f"{name}_updates")
        stages = [copy_of(start, target), stage]
        if target is not output:
            stages.append(replace(copy_of(target, output), name=f"{name}_narrow"))
        return stages, self.index_checks(replace(stage, outputs=(updates,)))

    def scan(self, work: Scan, name: str, outputs: Sequence[ir.Var]) -> Stages:
        total = self.stage(work.reduction, outputs)
        if total.reducer is None or len(total.values) != len(outputs) or len(total.reduced) != 1:
            raise UnsupportedError("co.scan: the reducer must reduce just its axis, with no where=")
        axes = (*total.spatial[: work.axis], *total.reduced, *total.spatial[work.axis :])
        values = tuple(x.astype(dtypes.computed_in(dtype_of(x))) for x in total.values)
        stage = ScanStage(
            name, tuple(outputs), axes, values, (), total.reducer, work.axis, work.reverse
        )
        return [stage], self.index_checks(stage)

    def sort(self, work: SortOrder, name: str, output: ir.Var) -> Stages:
        keys = self._around.buffers[key_of(work.keys)]
        length, count = keys.ty.shape[work.axis], output.ty.shape[work.axis]
        if (static(length) or 0) >= 2**31:
            raise ArgumentError(
                f"co.sort_order: a row has {plain(length)} keys; expected fewer than 2**31"
            )
        if not self._prover.proves(count <= length):
            if self._around.needs is None or static(length - count) is not None:
                raise ArgumentError(
                    f"co.sort_order: count is {plain(count)}; expected no more than the {plain(length)} keys"
                )
            self._around.needs.append(
                (length - count, f"{keys.name} to hold the keys that are taken")
            )
        axes = tuple(Axis(tirx.Var("i", INDEX), extent) for extent in keys.ty.shape)
        place = [axis.var for axis in axes]
        if not is_empty(output):  # A read at one of these positions needs no test.
            position = tirx.Cast(INDEX, tirx.BufferLoad(output, place))
            holds = tirx.And(tirx.GE(position, index(0)), tirx.LT(position, length))
            self._around.premises[identity(output)] = [Premise(place, holds)]
        key = tirx.BufferLoad(keys, place)
        return [SortStage(name, (output,), axes, (key,), (), None, work.axis, work.descending)], []

    def _under(
        self, guard: ir.Expr, expr: ir.Expr, translate: Callable[[ir.Expr], Translated]
    ) -> ir.Expr:
        """A whole expression that is computed only where `guard` holds."""
        if static(guard) == 1:
            return _without_idle_names(self._root(expr, translate=translate))

        def guarded(_: ir.Expr) -> Translated:
            inner = translate(expr)
            idle = Translated(literal(0, dtype_of(inner.expr)))
            return Translated(inner.expr, self._choice(self._value(guard), inner, idle).hazards)

        both = tirx.Select(guard, expr, literal(0, dtype_of(expr)))
        return _without_idle_names(self._root(both, translate=guarded))

    def _place(self, buffer: ir.Var, axis: int, coordinate: ir.Expr) -> Translated:
        found = self._index(coordinate)
        hazard = Hazard(buffer, axis, found.expr, is_clamped=True)
        if self._is_inside(found.expr, hazard.extent) or self._prover.is_safe(hazard):
            return found
        return Translated(found.expr, (*found.hazards, hazard))

    def _reducer(self, combiner: tirx.CommReducer) -> Reducer:
        narrow = super()._reducer(combiner)
        operands = (*narrow.left, *narrow.right)
        if all(dtype_of(var) not in dtypes.HALVES for var in operands):
            return narrow
        wide = [tirx.Var(var.name, dtypes.computed_in(dtype_of(var))) for var in operands]
        self._variables |= dict(zip(map(identity, operands), wide, strict=True))
        self._widens = True
        results = tuple(map(self._root, combiner.result))
        self._widens = False
        count, pairs = len(results), zip(narrow.identities, results, strict=True)
        units = tuple(unit.astype(dtype_of(result)) for unit, result in pairs)
        return Reducer(tuple(wide[:count]), tuple(wide[count:]), results, units)

    def _value(self, expr: ir.Expr) -> Translated:
        if not self._widens or dtype_of(expr) not in dtypes.HALVES:
            return super()._value(expr)
        if isinstance(expr, tirx.FloatImm | tirx.Cast):
            inner = expr if isinstance(expr, tirx.FloatImm) else self._value(expr.value).expr
            return Translated(inner.astype("float32"))
        found = self._translate(expr).expr
        if isinstance(found, ir.Call):
            found = ir.Call(found.op, found.args, ret_ty=ir.PrimType("float32"))
        return Translated(found)


def _without_idle_names(expr: ir.Expr) -> ir.Expr:
    """The guard's shared terms would make a coordinate seem to depend on all that the guard does."""
    if not isinstance(expr, tirx.Let):
        return expr
    body = _without_idle_names(expr.body)
    is_used = any(map(expr.var.same_as, find_all(body, ir.Var)))
    return tirx.Let(expr.var, expr.value, body) if is_used else body
