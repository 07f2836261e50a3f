"""Runs a declaration on placeholders, and collects the stages that it makes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from operator import itemgetter
from typing import Any

from compiler_ops import dtypes
from compiler_ops._tvm import choice_of, identity, ir, substitute, te, tirx
from compiler_ops.declaration.bounds import Premise
from compiler_ops.declaration.buffers import declare_buffer
from compiler_ops.declaration.changes import following_changes, latest
from compiler_ops.declaration.conditions import Requirement, collecting_requirements
from compiler_ops.declaration.formulas import tensors_read
from compiler_ops.declaration.index_checks import IndexCheck
from compiler_ops.declaration.irregular import irregular_of
from compiler_ops.declaration.irregular_stages import sources_of, translate_irregular
from compiler_ops.declaration.open_extents import Assumption, OpenExtent
from compiler_ops.declaration.overloads import tracing
from compiler_ops.declaration.python_state import Snapshot
from compiler_ops.declaration.sequential import OUTER_AXES
from compiler_ops.declaration.stage import Stage, needed_for
from compiler_ops.declaration.statements import translate_sequential
from compiler_ops.declaration.translate import Environment, TensorKey, as_extent, key_of, translate
from compiler_ops.declaration.trimming import Trimmed, Trimming, with_counts_last
from compiler_ops.errors import ArgumentError, UnsupportedError, brief

Pack = Callable[[Sequence[Any]], Any]
Declare = Callable[[Mapping[str, te.Tensor]], Any]
"""A declaration with its attributes filled in."""


@dataclass(frozen=True)
class Condition:
    """A condition on the values of an input or a stage. The last stage gives the first bad position."""

    subject: str
    shape: Sequence[ir.Expr]
    is_input: bool
    expected: str
    stages: tuple[Stage, ...]
    extents: Sequence[ir.Expr] = ()
    """Those whose values fill the braces in `expected`."""


@dataclass(frozen=True)
class Trace:
    stages: tuple[Stage, ...]
    outputs: tuple[ir.Var, ...]
    conditions: tuple[Condition, ...]
    pack: Pack
    """Gives results the form that the declaration returned: one, a list, a tuple or a named tuple."""
    origin: object = field(default_factory=object)
    """Traces that share it differ only in their variables."""
    state: Snapshot | None = None
    """The Python state that the declaration may have read, if any of that can change."""

    needs: Sequence[tuple[ir.Expr, str]] = ()
    """What must not be negative for its reads to stay in bounds, and why."""

    assumptions: Sequence[Assumption] = ()
    """Those needs, and the check's, in the graph's own extents."""

    meanings: Sequence[tuple[ir.Var, OpenExtent]] = ()
    """What the variable of each open extent stands for."""

    equalities: Sequence[tuple[ir.Var, ir.Expr]] = ()
    """What some of those variables equal, in terms of the others."""

    mutated: Sequence[str] = ()
    """The inputs whose new values are the last of the `outputs`. `pack` takes only the others."""

    @property
    def trims(self) -> Sequence[int]:
        """The results whose rows depend on data. Their counts come after the other results."""
        return self.pack.trims if isinstance(self.pack, Trimming) else ()

    def form_of(self, results: Sequence[Any]) -> Any:
        """`pack` for what stands for arrays, and has no rows to cut. It leaves out the counts."""
        if isinstance(self.pack, Trimming):
            return self.pack.pack(results[: -len(self.trims)])
        return self.pack(results)

    @property
    def is_current(self) -> bool:
        """Whether tracing again is sure to give the same."""
        return self.state is None or self.state.holds()

    def reading(self, buffers: Mapping[int, ir.Var]) -> "Trace":
        """The same stages after some input buffers, given by `identity`, are replaced."""
        return self.changed(lambda stage: stage.reading(buffers))

    def changed(self, change: Callable[[Stage], Stage]) -> "Trace":
        shared = (*self.stages, *(stage for c in self.conditions for stage in c.stages))
        moved = {id(stage): change(stage) for stage in shared}

        def renewed(stages: Sequence[Stage]) -> tuple[Stage, ...]:
            return tuple(moved[id(stage)] for stage in stages)

        conditions = tuple(replace(c, stages=renewed(c.stages)) for c in self.conditions)
        return replace(self, stages=renewed(self.stages), conditions=conditions)


def trace(
    declare: Declare,
    inputs: Mapping[str, ir.Var],
    scalars: Sequence[ir.Var],
    extents: Sequence[tuple[ir.Var, int]],
    *,
    widens: bool,
    mutates: Sequence[str] = (),
    may_assume: bool = False,
) -> Trace:
    """Trace with the buffers `inputs`, and the variables of the run-time `scalars` and `extents`.

    If it `may_assume`, a read that stays in bounds only at some sizes is a need, and no error.
    """
    placeholders = _placeholders(inputs)
    floats = {str(buffer.ty.dtype) for buffer in inputs.values()}.intersection(dtypes.FLOATS)
    default_float = "float64" if floats == {"float64"} else "float32"
    mutated = [name for name in mutates if name in inputs]
    with collecting_requirements() as requirements, tracing(default_float):
        tensors, pack, new_values = _declared(declare, placeholders, mutated)
    if not widens and len(floats) == 1 and (half := floats.pop()) in dtypes.HALVES:
        tensors = _narrowed(tensors, half, declare, inputs, mutated)
    taken = set(map(key_of, (*placeholders.values(), *new_values.values())))
    for position, tensor in enumerate(tensors):
        if key_of(tensor) in taken:  # Every output needs memory of its own.
            tensors[position] = _converted(tensor, str(tensor.dtype))
        taken.add(key_of(tensor))
    tensors += new_values.values()

    buffers = {key_of(placeholders[name]): buffer for name, buffer in inputs.items()}
    environment = Environment(
        buffers,
        list(inputs.values()),
        scalars,
        extents,
        needs=[] if may_assume else None,
    )
    stages: list[Stage] = []
    checks: list[IndexCheck] = []
    conditions: list[Condition] = []

    def add_stages(roots: Sequence[te.Tensor]) -> None:
        checks.clear()
        stages.extend(_stages(roots, environment, buffers, checks))
        for check in checks:
            names = (name for name, buffer in inputs.items() if buffer.same_as(check.subject))
            add_condition(next(names, None), check.subject, check, check.stage)

    def add_condition(
        name: str | None, subject: ir.Var, of: IndexCheck | Requirement, last: Stage
    ) -> None:
        needed = (*needed_for(stages, [load.source for load in last.loads]), last)
        shape, shown = tuple(subject.ty.shape), [as_extent(e, environment) for e in of.extents]
        conditions.append(
            Condition(name or subject.name, shape, bool(name), of.expected, needed, shown)
        )

    for requirement in requirements:
        add_stages([requirement.first_bad])
        name = next(n for n, p in placeholders.items() if key_of(p) == key_of(requirement.subject))
        add_condition(name, inputs[name], requirement, stages[-1])
        environment.premises.setdefault(identity(inputs[name]), []).extend(_premises(stages[-1]))
    add_stages(tensors)
    outputs = tuple(buffers[key_of(tensor)] for tensor in tensors)
    live, needs = tuple(needed_for(stages, outputs)), environment.needs or ()
    return Trace(live, outputs, tuple(conditions), pack, needs=needs, mutated=tuple(new_values))


def _premises(first_bad: Stage) -> list[Premise]:
    """What holds of every element, once the stage that `co.require` made has found no bad one."""
    (value,) = first_bad.values
    shared: dict[int, ir.Expr] = {}
    while isinstance(value, tirx.Let):
        shared[identity(value.var)], value = substitute(value.value, shared), value.body
    test, *_ = choice_of(value) or [None]
    place = [axis.var for axis in first_bad.reduced]
    return [] if test is None else [Premise(place, substitute(test, shared))]


def _placeholders(
    inputs: Mapping[str, ir.Var], halves_as: str | None = None
) -> dict[str, te.Tensor]:
    def dtype(buffer: ir.Var) -> str:
        own = str(buffer.ty.dtype)
        return halves_as if halves_as and own in dtypes.HALVES else own

    return {name: te.placeholder(b.ty.shape, dtype(b), name) for name, b in inputs.items()}


def _declared(
    declare: Declare, placeholders: Mapping[str, te.Tensor], mutated: Sequence[str]
) -> tuple[list[te.Tensor], Pack, dict[str, te.Tensor]]:
    """The results, their form, and the new value of each input that was changed."""
    with following_changes(placeholders[name] for name in mutated):
        result = declare(placeholders)
        new_values = {name: latest(placeholders[name]) for name in mutated}
        new_values = {name: x for name, x in new_values.items() if x is not placeholders[name]}
        tensors, pack = ([], _nothing) if result is None and new_values else _unpack(result)
        returned = [latest(x) if isinstance(x.op, te.PlaceholderOp) else x for x in tensors]
    return returned, pack, new_values


def _nothing(results: Sequence[Any]) -> None:
    return None


def _unpack(result: Any) -> tuple[list[te.Tensor], Pack]:
    results, pack = _results_of(result)
    tensors, trims = with_counts_last(results)
    return tensors, Trimming(pack, trims) if trims else pack


def _results_of(result: Any) -> tuple[list[Any], Pack]:
    if isinstance(result, te.Tensor | Trimmed):
        return [result], itemgetter(0)
    if (
        not isinstance(result, tuple | list)
        or not result
        or not all(isinstance(t, te.Tensor | Trimmed) for t in result)
    ):
        raise ArgumentError(
            f"the declaration returned {brief(result)}; expected tensors from te.compute"
        )
    if isinstance(result, list):
        return list(result), list
    form: Any = type(result) if hasattr(result, "_fields") else tuple
    return list(result), partial(tuple.__new__, form)


def _narrowed(
    tensors: list[te.Tensor],
    half: str,
    declare: Declare,
    inputs: Mapping[str, ir.Var],
    mutated: Sequence[str],
) -> list[te.Tensor]:
    """Give 16-bit inputs 16-bit results, although a Python float beside one makes it float32.

    A float32 result is narrowed if it follows its inputs, that is, if float64 inputs would make it
    float64. One that the declaration casts to float32 stays as it is.
    """
    if all(tensor.dtype != "float32" for tensor in tensors):
        return tensors
    try:
        with collecting_requirements(), tracing("float32"):
            wide, _, _ = _declared(declare, _placeholders(inputs, "float64"), mutated)
    except Exception:  # It refuses float64, so it chooses its dtypes itself.
        return tensors
    return [
        _converted(tensor, half)
        if tensor.dtype == "float32" and twin.dtype == "float64"
        else tensor
        for tensor, twin in zip(tensors, wide, strict=True)
    ]


def _converted(tensor: te.Tensor, dtype: str) -> te.Tensor:
    return te.compute(tensor.shape, lambda *i: tensor(*i).astype(dtype), f"{tensor.op.name}_out")


def _stages(
    roots: Sequence[te.Tensor],
    environment: Environment,
    buffers: dict[TensorKey, ir.Var],
    checks: list[IndexCheck],
) -> list[Stage]:
    """Translate producers before consumers, adding to `buffers` and to `checks`."""
    stages = []
    pending = list(reversed(roots))
    while pending:
        op = pending[-1].op
        if key_of(pending[-1]) in buffers:
            pending.pop()
            continue
        if isinstance(op, te.PlaceholderOp):
            raise ArgumentError(f"the placeholder {op.name} is not one of the operator's inputs")
        if (work := irregular_of(op)) is not None:
            sources = sources_of(work)
        elif isinstance(op, te.ComputeOp):
            sources = [tensor for body in op.body for tensor in tensors_read(body)]
        elif isinstance(op, te.ExternOp) and OUTER_AXES in op.attrs:
            sources = list(op.inputs)
        else:
            raise UnsupportedError(
                f"{type(op).__name__} is not supported; declare it with te.compute or co.sequential"
            )
        if missing := [tensor for tensor in sources if key_of(tensor) not in buffers]:
            pending += missing
            continue
        results = [op.output(position) for position in range(op.num_outputs)]
        outputs = [_buffer_for(tensor, environment) for tensor in results]
        buffers.update(zip(map(key_of, results), outputs, strict=True))
        if work is not None:
            made, unproved = translate_irregular(work, outputs, environment)
            stages += made
            checks += unproved
        elif isinstance(op, te.ComputeOp):
            stage, unproved = translate(op, outputs, environment)
            stages += _one_output_each(stage)
            checks += unproved
        else:
            stages += translate_sequential(op, outputs, environment)
    return stages


def _buffer_for(tensor: te.Tensor, environment: Environment) -> ir.Var:
    shape = [as_extent(extent, environment) for extent in tensor.shape]
    return declare_buffer(shape, dtypes.type_of(str(tensor.dtype)), tensor.op.name)


def _one_output_each(stage: Stage) -> list[Stage]:
    """Only a reduction needs its outputs together."""
    if stage.reducer is not None or len(stage.outputs) == 1:
        return [stage]
    pairs = zip(stage.outputs, stage.values, strict=True)
    return [Stage(stage.name, (output,), stage.spatial, (value,)) for output, value in pairs]
