"""Joins a kernel's launches into one where the Cube has a part: a barrier costs far less."""

from collections.abc import Sequence
from dataclasses import replace

from compiler_ops.targets.ascend.calls import BARRIER, ON_CUBE, ON_VECTORS, VECTOR_CORES, pieces
from compiler_ops.targets.npu import tile_ir as tir


def joined(functions: Sequence[tir.Function]) -> list[tir.Function]:
    """The body of such a launch is its phases, each a function for one kind of core, and barriers.

    A check stays apart, since the host must see its status.
    """
    checks = [function for function in functions if function.status]
    rest = [function for function in functions if not function.status]
    if not (main := next(filter(_cube_part, rest), None)):
        return list(functions)
    body: list[tir.Statement] = []
    touched: set[tir.GlobalArray] = set()
    for function in rest:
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
    whole = tir.Function(
        main.name,
        max(pieces(function.cores, VECTOR_CORES) for function in rest),
        main.core,
        tuple(dict.fromkeys(tensor for function in rest for tensor in function.tensors)),
        tuple(dict.fromkeys(extent for function in rest for extent in function.extents)),
        tuple(dict.fromkeys(scalar for function in rest for scalar in function.scalars)),
        tuple(body),
        partners=VECTOR_CORES,
    )
    return [*checks, whole]


def _phase(where: str, function: tir.Function) -> tir.Native:
    return tir.Native(where, (function,), (), "S")


def _cube_part(function: tir.Function) -> tir.Native | None:
    natives = (x for x in function.body if isinstance(x, tir.Native))
    return next((native for native in natives if native.name == ON_CUBE), None)
