"""Reads a scheduled function's loop nests: the cores, the steps of each, and the tile."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from compiler_ops._tvm import conjuncts, find_all, identity, ir, s_tir, static, tirx, tvm_ffi
from compiler_ops.errors import UnsupportedError
from compiler_ops.targets.linear import Linear, linear_form
from compiler_ops.targets.npu import annotations
from compiler_ops.targets.npu.tile_ir import symbol_of, variable

_COMBINES = {tirx.Add: "add", tirx.Mul: "mul", tirx.Min: "min", tirx.Max: "max"}
_ON_BOOLS = _COMBINES | {tirx.Add: "max", tirx.Mul: "min"}


@dataclass(frozen=True)
class Axis:
    variable: Linear
    extent: Linear
    reduces: bool

    @property
    def size(self) -> int:
        """The extent of the cores or of a tile's axis, which is a constant."""
        return self.extent.constant

    def stride(self, index: Linear) -> int | None:
        return index.stride(symbol_of(self.variable))

    def moves(self, index: Linear) -> bool:
        return symbol_of(self.variable) in index.symbols


@dataclass
class Nest:
    """One block in its loops. The last of `tile` runs along the rows in memory."""

    block: s_tir.SBlock
    bindings: dict[int, Linear]
    cores: Axis
    steps: list[Axis] = field(default_factory=list)
    tile: list[Axis] = field(default_factory=list)
    guards: list[Linear] = field(default_factory=list)
    """The block runs where all of these are positive."""
    pipelined: bool = False
    followers: list[s_tir.SBlock] = field(default_factory=list)

    @property
    def name(self) -> str:
        return str(self.block.name_hint)

    @property
    def is_resident(self) -> bool:
        """Whether its followers run along its reduced axis too."""
        return any(annotations.FOLLOWS_AXES in block.annotations for block in self.followers)

    def bindings_of(self, follower: s_tir.SBlock) -> dict[int, Linear]:
        if annotations.FOLLOWS_AXES not in follower.annotations:
            pairs = zip(spatial_variables(follower), spatial_variables(self.block), strict=True)
            return self.bindings | {identity(own): self.bindings[identity(at)] for own, at in pairs}
        places = [*(self.bindings[identity(axis.var)] for axis in self.block.iter_vars), Linear()]
        axes = zip(follower.iter_vars, follower.annotations[annotations.FOLLOWS_AXES], strict=True)
        return self.bindings | {identity(own.var): places[int(number)] for own, number in axes}


def spatial_variables(block: s_tir.SBlock) -> list[ir.Var]:
    return [axis.var for axis in block.iter_vars if axis.iter_type == tirx.IterVar.DataPar]


def is_map_like(block: s_tir.SBlock, other: s_tir.SBlock) -> bool:
    """Whether `block` reduces nothing, and has the shape of the other's result."""
    shapes = (each.writes[0].source.ty.shape for each in (block, other))
    is_map = len(spatial_variables(block)) == len(block.iter_vars)
    return is_map and tvm_ffi.structural_equal(*shapes)


def runs_along(block: s_tir.SBlock, leader: s_tir.SBlock, numbers: Sequence[int]) -> bool:
    """Whether `numbers` pairs the axes of two blocks as `FOLLOWS_AXES` asks."""
    if len(numbers) != len(block.iter_vars) or combine_of(leader) is None:
        return False
    pairs = [(axis, n) for axis, n in zip(block.iter_vars, numbers, strict=True) if n != -1]
    taken = sorted(number for _, number in pairs)
    spatial, reduced = long_axes(leader)
    if taken not in (spatial, spatial + reduced) or len(pairs) != sum(map(len, long_axes(block))):
        return False
    if block.init is not None and (combine_of(block) is None or taken == spatial):
        return False
    return all(
        tvm_ffi.structural_equal(axis.dom, leader.iter_vars[number].dom)
        and (block.init is None or axis.iter_type == leader.iter_vars[number].iter_type)
        for axis, number in pairs
    )


def long_axes(block: s_tir.SBlock) -> tuple[list[int], list[int]]:
    """The numbers of its spatial axes and of its reduced ones, without those of extent 1."""
    axes: tuple[list[int], list[int]] = [], []
    for number, axis in enumerate(block.iter_vars):
        if static(axis.dom.extent) != 1:
            axes[axis.iter_type == tirx.IterVar.CommReduce].append(number)
    return axes


def combine_of(block: s_tir.SBlock) -> str | None:
    """The operation of a reduction whose terms may be taken in any order."""
    store = block.body
    if block.init is None or not isinstance(store, tirx.BufferStore):
        return None
    total = getattr(store.value, "a", None)
    is_plain = isinstance(total, ir.TensorLoad) and total.source.same_as(store.buffer)
    combines = _ON_BOOLS if store.buffer.ty.dtype == "bool" else _COMBINES
    return combines.get(type(store.value)) if is_plain else None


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
                f"blocks with the annotation {annotations.FOLLOWS}"
            )
        if leader := statement.block.annotations.get(annotations.FOLLOWS):
            if (
                not nests
                or str(leader) != [*nests][-1]
                or not _may_follow(statement.block, nests[str(leader)].block)
            ):
                raise UnsupportedError(
                    f"{statement.block.name_hint} follows {leader}; expected a map that follows "
                    f"the block before it, and has its shape or a fitting {annotations.FOLLOWS_AXES}"
                )
            nests[str(leader)].followers.append(statement.block)
        else:
            nest = _read_nest(loops, statement, dict(extents))
            nests[nest.name] = nest
    return list(nests.values())


def _may_follow(block: s_tir.SBlock, leader: s_tir.SBlock) -> bool:
    if (numbers := block.annotations.get(annotations.FOLLOWS_AXES)) is None:
        return is_map_like(block, leader)
    return runs_along(block, leader, list(map(int, numbers)))


def _read_nest(loops: list[tirx.For], realize: Any, known: dict[int, Linear]) -> Nest:
    def linear(expr: ir.Expr) -> Linear:
        if (form := linear_form(expr, known)) is None:
            raise UnsupportedError(f"the loop bound or binding {expr} is not an index")
        return form

    bound = list(zip(realize.block.iter_vars, realize.iter_values, strict=True))
    reducing = [value for axis, value in bound if axis.iter_type == tirx.IterVar.CommReduce]
    reduced = set(map(identity, find_all(reducing, ir.Var)))
    nest = Nest(realize.block, known, Axis(variable("core", 0, 0), Linear(1), False))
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
            axis = nest.cores = Axis(variable("core", 0, extent.constant - 1), extent, reduces)
        elif _is_tile_axis(loop):
            name = "c" if loop.same_as(tiled[-1]) else "r"
            axis = Axis(variable(name, 0, extent.constant - 1), extent, reduces)
            nest.tile.append(axis)
        else:
            name = f"{'part' if reduces else 'tile'}{len(nest.steps)}"
            axis = Axis(variable(name, 0, extent.bounds[1] - 1), extent, reduces)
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
