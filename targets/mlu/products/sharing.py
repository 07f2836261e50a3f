"""Lets the cores of a cluster share a pipeline's loads: the memory core fetches each tile once.

It runs one step ahead, into the other of two slots in SRAM, and all five cores meet once a step.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

from compiler_ops.targets.linear import Linear
from compiler_ops.targets.mlu.calls import Statements
from compiler_ops.targets.mlu.transfers import legal_copy, memcpy
from compiler_ops.targets.npu import tile_ir as tir

BARRIER = tir.Native("__sync_cluster", (), (), "scalar")


def through_sram(loads: Sequence[tir.Statement]) -> tuple[Statements, Statements]:
    """The memory core's copies from global memory, and the other cores' from SRAM."""
    views = {view.buffer: view for view in tir.find(loads, tir.View)}
    twins = {own: replace(own, name=f"{own.name}_shared", space="sram") for own in views}

    def redirected(body: tir.Body) -> tir.Body:
        statements: Statements = []
        for statement in body:
            if isinstance(statement, tir.Load):
                statements += redirected(tuple(legal_copy(statement)))
            elif isinstance(statement, tir.Native):
                result, source, size, _, *strides = statement.arguments
                twin = replace(result, buffer=twins[result.buffer])
                statements.append(memcpy(twin, source, size, *strides))
            else:
                statements.append(tir.map_bodies(statement, redirected))
        return tuple(statements)

    taken: Statements = [
        memcpy(tir.View(own, view.dtype), tir.View(twins[own], view.dtype), Linear(own.size))
        for own, view in views.items()
    ]
    return list(redirected(tuple(loads))), taken


def behind_the_loads(arranging: Statements) -> tuple[Statements, Statements]:
    """The first statements, which only pad a loaded tile, as copies that nobody waits for; the rest.

    A plain copy would hold the product up until the next tile had come from SRAM, in the same queue.
    """

    def pads(statement: tir.Statement) -> bool:
        found = tir.find(statement, tir.Instruction)
        return all(
            isinstance(x, tir.Native) and x.name == "__memcpy" and x.writes[0].buffer.role == "in"
            for x in found
        )

    def unawaited(body: tir.Body) -> tir.Body:
        return tuple(
            replace(x, name="__memcpy_async", pipe="io")
            if isinstance(x, tir.Native)
            else tir.map_bodies(x, unawaited)
            for x in body
        )

    first = tuple(takewhile(pads, arranging))
    return list(unawaited(first)), arranging[len(first) :]


def fetching(step: Linear, count: Linear, copies: tir.Body) -> Statements:
    """The memory core's part of a pipeline of at least one step."""
    return [tir.For(step, count, (*copies, BARRIER)), BARRIER]


def meeting(pipeline: tir.Pipeline) -> Statements:
    """The other cores' part. They meet before it, and after each round in which they load."""
    step, count = pipeline.step, pipeline.count
    load = (*pipeline.load, *tir.when([Linear(1) - step], [BARRIER]))
    compute = (*pipeline.compute, *tir.when([count - step - 1], [BARRIER]))
    return [BARRIER, replace(pipeline, load=load, compute=compute)]
