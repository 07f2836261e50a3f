"""Schedules some of a kernel's stages as a kernel of their own."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from compiler_ops._tvm import ir, s_tir, sequence, tirx
from compiler_ops.schedules.candidate import Candidate, Decline, Workload
from compiler_ops.schedules.cpu import defaults, rows
from compiler_ops.schedules.stages import hoist_starts
from compiler_ops.schedules.symbolic import scheduled


def scheduled_apart(
    nests: Sequence[tirx.Stmt],
    shared: Sequence[ir.Var],
    own: Sequence[ir.Var],
    workload: Workload,
    *special: Candidate,
) -> s_tir.SBlock:
    """By the first schedule that accepts. They use the `shared` variables, and allocate their `own`."""
    root = s_tir.SBlock([], [], [], "root", sequence([*nests]), alloc_buffers=[*own])
    whole = workload.function
    function = tirx.PrimFunc(
        [*whole.params, *shared], s_tir.SBlockRealize([], True, root), attrs=whole.attrs
    )
    part = replace(workload, function=function)
    for candidate in (*special, defaults.register_tiles, rows.rows_in_cache):
        with suppress(Decline):
            return _applied(candidate, part)
    return _applied(defaults.stage_by_stage, part)


def _applied(candidate: Candidate, workload: Workload) -> s_tir.SBlock:
    def steps(sch: s_tir.Schedule) -> None:
        knobs = {name: knob.default for name, knob in candidate.knobs.items()}
        candidate.function(sch, workload, **knobs)
        hoist_starts(sch)

    return scheduled(workload.function, steps).body.block
