"""Reads a scheduled function's loop nests: the cores, the steps of each, and the tile."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from compiler_ops._tvm import conjuncts, find_all, identity, ir, s_tir, static, tirx
from compiler_ops.errors import UnsupportedError
from compiler_ops.targets.base import SEQUENTIAL_BODY
from compiler_ops.targets.linear import Linear, linear_form
from compiler_ops.targets.npu import annotations
from compiler_ops.targets.npu.attachments import attachment, is_map_like
from compiler_ops.targets.npu.tile_ir import symbol_of, variable
from compiler_ops.targets.stages import IN_TILES_OF, Pairing, combiner_of

_COMBINES = {tirx.Add: "add", tirx.Mul: "mul", tirx.Min: "min", tirx.Max: "max"}
_ON_BOOLS = _COMBINES | {tirx.Add: "max", tirx.Mul: "min"}


@dataclass(frozen=True)
class NestAxis:
    variable: Linear
    extent: Linear
    reduces: bool

    @property
    def size(self) -> int:
        """The extent of the cores or of a tile's axis, which is a constant."""
        return self.extent.constant

    def stride(self, index: Linear) -> int | None:
        return index.stride(symbol_of(self.variable))

    def slope(self, index: Linear) -> Linear | None:
        return index.slope(symbol_of(self.variable))

    def at(self, index: Linear, place: Linear) -> Linear:
        return index.substitute({symbol_of(self.variable): place})

    def moves(self, index: Linear) -> bool:
        return symbol_of(self.variable) in index.symbols


@dataclass
class Nest:
    """One block in its loops. The last of `tile` runs along the rows in memory."""

    block: s_tir.SBlock
    bindings: dict[int, Linear]
    cores: NestAxis
    steps: list[NestAxis] = field(default_factory=list)
    tile: list[NestAxis] = field(default_factory=list)
    guards: list[Linear] = field(default_factory=list)
    """The block runs where all of these are positive."""
    pipelined: bool = False
    attached: list[tuple[s_tir.SBlock, Pairing]] = field(default_factory=list)
    """The blocks that are computed in its tiles, each with its `attachment`."""

    @property
    def name(self) -> str:
        return str(self.block.name_hint)

    @property
    def blocks(self) -> list[s_tir.SBlock]:
        return [self.block, *(block for block, _ in self.attached)]

    @property
    def is_resident(self) -> bool:
        """Whether some attached block needs all the terms of a result in one tile."""
        return not all(is_map_like(block, self.block) for block, _ in self.attached)

    def bindings_of(self, block: s_tir.SBlock) -> dict[int, Linear]:
        pairing = next((pairing for other, pairing in self.attached if other.same_as(block)), None)
        if pairing is None:
            return self.bindings
        anchors = {
            n: self.bindings[identity(self.block.iter_vars[n].var)] for n in pairing.values()
        }
        own = enumerate(block.iter_vars)
        return self.bindings | {
            identity(axis.var): anchors[pairing[n]] if n in pairing else Linear() for n, axis in own
        }


def is_serial(block: s_tir.SBlock) -> bool:
    return isinstance(block.body, tirx.AttrStmt) and block.body.attr_key == SEQUENTIAL_BODY


def needs_tiles(block: s_tir.SBlock) -> bool:
    """Whether the lowering leaves it to a schedule to cut the block and deal it to the cores."""
    return annotations.FINISHED not in block.annotations and not is_serial(block)


def spatial_variables(block: s_tir.SBlock) -> list[ir.Var]:
    return [axis.var for axis in block.iter_vars if axis.iter_type == tirx.IterVar.DataPar]


def combine_of(block: s_tir.SBlock) -> str | None:
    """The operation of a reduction whose terms may be taken in any order."""
    if (node := combiner_of(block, from_any_start=True)) is None:
        return None
    return (_ON_BOOLS if block.body.buffer.ty.dtype == "bool" else _COMBINES)[node]


def read_nests(function: tirx.PrimFunc, extents: Mapping[int, Linear]) -> list[Nest]:
    body = function.body.block.body
    nests: dict[str, Nest] = {}
    for statement in body.seq if isinstance(body, tirx.SeqStmt) else [body]:
        if isinstance(statement, tirx.Evaluate):
            continue
        loops = []
        while isinstance(statement, tirx.For):
            loops.append(statement)
            statement = statement.body
        if not isinstance(statement, s_tir.SBlockRealize):
            raise UnsupportedError(
                "a loop holds several blocks; an NPU schedule stages no copies itself, and joins "
                f"blocks with the annotation {IN_TILES_OF}"
            )
        if name := statement.block.annotations.get(IN_TILES_OF):
            anchor = nests.get(str(name)) if [str(name)] == [*nests][-1:] else None
            pairing = attachment(statement.block, anchor.block, anchor.attached) if anchor else None
            if anchor is None or pairing is None:
                raise UnsupportedError(
                    f"{statement.block.name_hint} cannot be computed in the tiles of {name}; expected "
                    "that to be the block before it, and each tile to hold all that it reads of that"
                )
            anchor.attached.append((statement.block, pairing))
        else:
            nest = _read_nest(loops, statement, dict(extents))
            nests[nest.name] = nest
    return list(nests.values())


def _read_nest(loops: list[tirx.For], realize: Any, known: dict[int, Linear]) -> Nest:
    def linear(expr: ir.Expr) -> Linear:
        if (form := linear_form(expr, known)) is None:
            raise UnsupportedError(f"the loop bound or binding {expr} is not an index")
        return form

    bound = list(zip(realize.block.iter_vars, realize.iter_values, strict=True))
    reducing = [value for axis, value in bound if axis.iter_type == tirx.IterVar.CommReduce]
    reduced = set(map(identity, find_all(reducing, ir.Var)))
    nest = Nest(realize.block, known, NestAxis(variable("core", 0, 0), Linear(1), False))
    spatial = [value for axis, value in bound if axis.iter_type != tirx.IterVar.CommReduce]
    if reduced.intersection(map(identity, find_all(spatial, ir.Var))):
        raise UnsupportedError(f"a loop of {nest.name} is both spatial and reduced")
    if reducing and realize.block.init is None:
        raise UnsupportedError(f"{nest.name} is parted from its start; an NPU keeps both on chip")
    if any(static(loop.min) != 0 for loop in loops):
        raise UnsupportedError(f"a loop of {nest.name} does not start at 0")
    tiled = [loop for loop in loops if _is_tile_axis(loop) and static(loop.extent) != 1]
    if len(tiled) > 2:
        raise UnsupportedError(f"{nest.name} has {len(tiled)} vectorized loops; a tile has two")
    for loop in loops:
        nest.pipelined |= annotations.PIPELINE in loop.annotations
        extent, reduces = linear(loop.extent), identity(loop.loop_var) in reduced
        on_cores = loop.kind == tirx.ForKind.THREAD_BINDING or (
            annotations.PARTIALS in loop.annotations
        )
        if extent.value == 1:
            known[identity(loop.loop_var)] = Linear()
            continue
        if (on_cores or _is_tile_axis(loop)) and extent.value is None:
            raise UnsupportedError(f"{nest.name}: the cores and the tile need constant extents")
        if on_cores and nest.cores.size == 1:
            axis = nest.cores = NestAxis(variable("core", 0, extent.constant - 1), extent, reduces)
        elif _is_tile_axis(loop):
            name = "c" if loop.same_as(tiled[-1]) else "r"
            axis = NestAxis(variable(name, 0, extent.constant - 1), extent, reduces)
            nest.tile.append(axis)
        else:
            name = f"{'part' if reduces else 'tile'}{len(nest.steps)}"
            step = variable(name, 0, extent.bounds[1] - 1, is_open=extent.value is None)
            axis = NestAxis(step, extent, reduces)
            nest.steps.append(axis)
        known[identity(loop.loop_var)] = axis.variable
    nest.steps.sort(key=lambda axis: axis.reduces)
    for axis, value in bound:
        known[identity(axis.var)] = linear(value)
    for test in conjuncts(realize.predicate):
        if isinstance(test, tirx.LT):
            slack = linear(test.b) - linear(test.a)
            nest.guards += [slack] * (slack.bounds[0] <= 0)
        elif static(test) != 1:
            raise UnsupportedError(f"{nest.name} is guarded by {test}, which no split leaves")
    return nest


def _is_tile_axis(loop: tirx.For) -> bool:
    return loop.kind == tirx.ForKind.VECTORIZED or annotations.REDUCE_IN_TILE in loop.annotations
