"""Takes a launch from the tile IR to what a dialect prints."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace

from compiler_ops.targets.npu import tile_ir as tir
from compiler_ops.targets.npu.dialect import Dialect
from compiler_ops.targets.npu.memory import allocate, merge_temporaries
from compiler_ops.targets.npu.sync import synchronise


def finish(function: tir.Function, dialect: Dialect) -> tir.Function:
    return synchronised(planned(function, dialect), dialect)


def planned(function: tir.Function, dialect: Dialect) -> tir.Function:
    """Legal instructions on their final buffers, from which the on-chip use can be read."""
    legaliser = _Legaliser(dialect)
    body = dialect.combine(legaliser.legal(function.body))
    body = (*legaliser.prologue, *body)
    plain = replace(function, body=merge_temporaries(body))
    # Borrowing makes a kernel harder to read, so it waits until memory limits the tile.
    if plain.on_chip_bytes <= dialect.chip.on_chip_bytes:
        return plain
    return replace(function, body=merge_temporaries(body, borrows=True))


def synchronised(function: tir.Function, dialect: Dialect) -> tir.Function:
    check = function.check and synchronised(function.check, dialect)
    return replace(function, body=synchronise(function.body, dialect), check=check)


class _Legaliser:
    def __init__(self, dialect: Dialect) -> None:
        self.prologue: list[tir.Statement] = []
        self._dialect = dialect
        self._constants: dict[Hashable, tir.View] = {}

    def legal(self, body: tir.Body) -> tir.Body:
        statements: list[tir.Statement] = []
        for statement in body:
            if isinstance(statement, tir.Instruction) and not isinstance(statement, tir.Native):
                statements += self._dialect.legalise(statement, self)
            else:
                statements.append(tir.map_bodies(statement, self.legal))
        return tuple(statements)

    def temporary(self, dtype: str, elements: int) -> tir.View:
        return allocate(self._dialect, "scratch", dtype, elements, "temporary")

    def constant(
        self,
        key: Hashable,
        dtype: str,
        elements: int,
        fill: Callable[[tir.View], Sequence[tir.Statement]],
    ) -> tir.View:
        if key not in self._constants:
            name = f"table{len(self._constants)}"
            self._constants[key] = allocate(self._dialect, name, dtype, elements, "kept")
            statements = self.legal(tuple(fill(self._constants[key])))
            self.prologue += statements
        return self._constants[key]
