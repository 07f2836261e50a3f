"""Estimates a compiled program's work, to show that fusion has not added to it.

It counts in the blocks as they stand once maps are inlined, and shares only the target's rates with
the code that decides. Each distinct term counts once for each index of the axes that it depends on.
"""

import math
from collections.abc import Iterator

from compiler_ops._tvm import find_all, identity, ir, s_tir, static, tirx, tvm_ffi
from compiler_ops.compiler.executable import Executable
from compiler_ops.compiler.fusion import Group, needed_nodes
from compiler_ops.graph import Variable
from compiler_ops.schedules.pattern import MAPS, STAGE_PATTERN, Pattern
from compiler_ops.schedules.stages import inline_maps
from compiler_ops.schedules.symbolic import scheduled
from compiler_ops.targets.rates import Rates

_TOLERANCE = 1.25
# A larger expression takes seconds to compile.
_MOST_TERMS = 1500
_FUNCTIONS = (".exp", ".log", ".tanh", ".sigmoid", ".erf", ".sin", ".cos", ".pow")
_TERMS = (tirx.Add, tirx.Sub, tirx.Mul, tirx.Div, tirx.Min, tirx.Max, tirx.Select, ir.Call)


def loss_by_fusion(executable: Executable) -> str:
    """What it has lost against storing every stage, if anything. Its extents must be fixed."""
    if not executable.kernels or any(node.trace.meanings for node in executable.program.nodes):
        return ""
    target, fused, apart = executable.kernels[0].target, list[s_tir.SBlock](), list[s_tir.SBlock]()
    for kernel in executable.kernels:
        group = Group([*kernel.nodes], {new: old for old, new in kernel.overwrites})
        function = group.function(group.computed_stages, [x.buffer for x in kernel.outputs], target)
        fused += _blocks(scheduled(function, _inline)) if [*_blocks(function)] else ()
    for node in needed_nodes(executable.program.nodes, executable.outputs):
        apart += _blocks(Group([node]).function(node.trace.stages, node.trace.outputs, target))
    largest, declared = (max(map(_size, blocks), default=0) for blocks in (fused, apart))
    if largest > max(_MOST_TERMS, 2 * declared):
        return f"a fused stage has {largest:,} terms, and the largest that was declared {declared}"
    ours, theirs = (sum(_work(x, target.rates) for x in blocks) for blocks in (fused, apart))
    # A result that is an input or a repeat is copied, whether or not anything is fused.
    theirs += sum(math.prod(x.shape()) * target.rates.trip for x in _copied(executable))
    theirs += target.rates.launch * len(executable.outputs)
    if ours > _TOLERANCE * theirs:
        return f"its estimated work is {ours:,.0f} fused, and {theirs:,.0f} with every stage stored"
    return ""


def _inline(sch: s_tir.Schedule) -> None:
    inline_maps(sch, keep_for_windows=True)


def _copied(executable: Executable) -> list[Variable]:
    made = {variable for node in executable.program.nodes for variable in node.outputs}
    outputs = executable.outputs
    return [x for number, x in enumerate(outputs) if x not in made or x in outputs[:number]]


def _blocks(function: tirx.PrimFunc) -> Iterator[s_tir.SBlock]:
    return (x for x in find_all(function.body, s_tir.SBlock) if STAGE_PATTERN in x.annotations)


def _terms(block: s_tir.SBlock) -> list[ir.Expr]:
    """Its loads and its operations, but not those that make up the loads' indices."""
    found: list[ir.Expr] = []

    def note_load(load: ir.TensorLoad) -> object:
        found.append(load)
        return tvm_ffi.WalkResult.SKIP

    values = [x.value for x in find_all(block.body, (tirx.BufferStore, tirx.Bind))]
    tvm_ffi.structural_walk(
        values, [(ir.TensorLoad, note_load), (_TERMS, found.append)], order="pre"
    )
    return found


def _size(block: s_tir.SBlock) -> int:
    return len(_terms(block))


def _work(block: s_tir.SBlock, rates: Rates) -> float:
    extents = {identity(axis.var): static(axis.dom.extent) or 0 for axis in block.iter_vars}
    axes = {key: {key} for key in extents}
    for let in reversed(find_all(block.body, tirx.Let)):
        axes[identity(let.var)] = _axes_of(let.value, axes)
    is_map = Pattern(str(block.annotations[STAGE_PATTERN])) in MAPS
    choices = (x for x in find_all(block.body, ir.Call) if x.op.name.endswith("if_then_else"))
    guarded = set(map(identity, find_all([[*x.args][1:] for x in choices], ir.TensorLoad)))
    results = (axis for axis in block.iter_vars if axis.iter_type == tirx.IterVar.DataPar)
    total = rates.launch + rates.trip * math.prod(extents[identity(x.var)] for x in results)
    for term in {tvm_ffi.structural_hash(term): term for term in _terms(block)}.values():
        count = math.prod(extents[axis] for axis in _axes_of(term, axes))
        is_function = isinstance(term, ir.Call) and term.op.name.endswith(_FUNCTIONS)
        cost = rates.function if is_function else 1
        total += count * (cost + rates.guard * (is_map and identity(term) in guarded))
    return total


def _axes_of(expr: ir.Expr, axes: dict[int, set[int]]) -> set[int]:
    return set[int]().union(*(axes.get(identity(var), ()) for var in find_all(expr, ir.Var)))
