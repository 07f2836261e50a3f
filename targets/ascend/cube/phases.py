"""Joins a kernel's launches into one where the Cube has a part: a barrier costs far less."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

from compiler_ops.targets.ascend.calls import BARRIER, ON_CUBE, ON_VECTORS, VECTOR_CORES
from compiler_ops.targets.npu import tile_ir as tir
from compiler_ops.targets.npu.phases import merged
from compiler_ops.targets.rounding import ceil_divide


def joined(functions: Sequence[tir.Function]) -> list[tir.Function]:
    """A check stays apart, and in its place, since the host must see its status."""
    runs = itertools.groupby(functions, lambda function: function.status is not None)
    return [x for is_check, run in runs for x in (run if is_check else _as_one(list(run)))]


def _as_one(functions: list[tir.Function]) -> list[tir.Function]:
    """The body of such a launch is its phases, each a function for one kind of core, and barriers."""
    if not (main := next(filter(_cube_part, functions), None)):
        return functions
    body: list[tir.Statement] = []
    touched: set[tir.GlobalArray] = set()
    for function in functions:
        written = {tensor for tensor in function.tensors if tensor.role != "input"}
        if not touched.isdisjoint(written):
            body.append(tir.Native(BARRIER, (), (), "S"))
            touched.clear()
        touched |= written
        if part := _cube_part(function):
            cores = function.cores // VECTOR_CORES
            body.append(_phase(ON_CUBE, replace(function, cores=cores, body=part.arguments)))
            function = replace(function, body=tuple(x for x in function.body if x is not part))
        body += [_phase(ON_VECTORS, function)] * bool(function.body)
    cores = max(ceil_divide(function.cores, VECTOR_CORES) for function in functions)
    return [merged(functions, main, cores=cores, body=tuple(body), partners=VECTOR_CORES)]


def _phase(where: str, function: tir.Function) -> tir.Native:
    return tir.Native(where, (function,), (), "S")


def _cube_part(function: tir.Function) -> tir.Native | None:
    natives = (x for x in function.body if isinstance(x, tir.Native))
    return next((native for native in natives if native.name == ON_CUBE), None)
