"""Makes a kernel's launches the phases of one, where its cores can meet at a barrier between them.

A check is a phase too. After the barrier every core reads all of its status, so either all go on or
none does, and no result is written after a bad value.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from compiler_ops.targets.linear import Linear
from compiler_ops.targets.npu import passes
from compiler_ops.targets.npu import tile_ir as tir
from compiler_ops.targets.npu.dialect import Dialect
from compiler_ops.targets.npu.memory import allocate


def joined(functions: Sequence[tir.Function], dialect: Dialect) -> list[tir.Function]:
    """A launch has one status, so of several checks only the last joins the work."""
    runs: list[list[tir.Function]] = []
    for number, function in enumerate(functions):
        is_closed = runs and _status(runs[-1]) and _status(functions[number:])
        if runs and not is_closed and can_join([*runs[-1], function], dialect):
            runs[-1].append(function)
        else:
            runs.append([function])
    return [_as_one(run, dialect) if run[1:] else run[0] for run in runs]


def can_join(functions: Sequence[tir.Function], dialect: Dialect) -> bool:
    if any(
        x.check or x.partners or x.group > 1 or x.cores > dialect.meeting_cores for x in functions
    ):
        return False
    chip, whole = dialect.chip, _as_one(functions, dialect)
    return all(whole.bytes_in(space) <= chip[figure] for space, figure in chip.spaces.items())


def merged(
    functions: Sequence[tir.Function], main: tir.Function, **changes: object
) -> tir.Function:
    """`main`, with the parameters of them all."""
    return replace(
        main,
        tensors=tuple(dict.fromkeys(tensor for x in functions for tensor in x.tensors)),
        extents=tuple(dict.fromkeys(extent for x in functions for extent in x.extents)),
        scalars=tuple(dict.fromkeys(scalar for x in functions for scalar in x.scalars)),
        **changes,  # type: ignore[arg-type]
    )


def _as_one(functions: Sequence[tir.Function], dialect: Dialect) -> tir.Function:
    cores = max(function.cores for function in functions)
    group = dialect.meeting_group if cores > 1 else 1
    cores, main = max(cores, group), functions[-1]
    return merged(
        functions,
        main,
        cores=cores,
        group=group,
        body=tuple(_phases(functions, replace(main, cores=cores), dialect)),
        status=_status(functions),
        needs_its_numbers=any(x.needs_its_numbers or x.status for x in functions),
        reuses_memory=dialect.phases_reuse_memory,
    )


def _phases(
    functions: Sequence[tir.Function], whole: tir.Function, dialect: Dialect
) -> Iterator[tir.Statement]:
    for number, function in enumerate(functions):
        yield tir.Phase(function)
        if rest := functions[number + 1 :]:
            yield tir.Barrier()
        if rest and function.status:
            holds = tir.variable("check_holds", 0, 1)
            yield from (
                tir.Declare(tir.PASSED),
                tir.Phase(_verdict(function.status, whole, dialect)),
            )
            yield tir.Let(holds, tir.PASSED)
            yield tir.If((holds,), tuple(_phases(rest, whole, dialect)))
            return


def _verdict(status: tir.GlobalArray, whole: tir.Function, dialect: Dialect) -> tir.Function:
    """Sets `PASSED` if no core has found a bad value."""
    count, at = status.shape[1], tir.variable("status_place")
    room = int(count.bounds[1])
    words = allocate(dialect, "status_words", "int32", room, "kept")
    none = tir.Constant(tir.NO_BAD_POSITION, "int32")
    holds = tir.Operation("eq", (tir.Read(words, tir.Position(at, "int32")), none), "bool")
    body = (
        tir.Load(words, status, Linear(), Linear(1), count, count, words.buffer.size // 4),
        tir.Assign(tir.PASSED, tir.Constant(True, "bool")),
        tir.For(
            at, count, (tir.Assign(tir.PASSED, tir.Operation("and", (tir.PASSED, holds), "bool")),)
        ),
    )
    return passes.finish(
        tir.Function("verdict", whole.cores, whole.core, (), (), (), body), dialect
    )


def _status(functions: Sequence[tir.Function]) -> tir.GlobalArray | None:
    return next((function.status for function in functions if function.status), None)
