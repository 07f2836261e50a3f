"""Removes operators that change nothing, alone or together. It reads their stages, not their names."""

from collections.abc import Sequence

from compiler_ops._tvm import dtype_of, identity, index, ir, static, substitute, sym, tirx
from compiler_ops.compiler.passes import graph_pass
from compiler_ops.graph import Graph, Node, Variable
from compiler_ops.rewrites.rewriter import Rewriter, rewrite, without_dead_code
from compiler_ops.schedules.pattern import MAPS

# Each move multiplies the size of the composed index.
_MOST_MOVES = 3


graph_pass(0)(without_dead_code)


@graph_pass(10)
def remove_identities(program: Graph) -> Graph:
    """Such as a cast to the same dtype, a reshape and its reverse, or a flip done twice."""
    return rewrite(program, _unmoved_source)


def _unmoved_source(rewriter: Rewriter, node: Node) -> Variable | None:
    if _move(node) is None:
        return None
    axes = node.trace.stages[0].spatial
    place: Sequence[ir.Expr] = [axis.var for axis in axes]
    mover: Node | None = node
    for _ in range(_MOST_MOVES):
        if mover is None or (move := _move(mover)) is None:
            return None
        source, load = move
        own = (identity(axis.var) for axis in mover.trace.stages[0].spatial)
        at = dict(zip(own, place, strict=True))
        place = [substitute(position, at) for position in load.indices]
        if source.spec == node.outputs[0].spec:
            analyzer = sym.Analyzer()
            for axis in axes:
                analyzer.bind(axis.var, ir.Range.from_min_extent(index(0), axis.extent))
            pairs = zip(place, axes, strict=True)
            if all(static(analyzer.simplify(to - axis.var)) == 0 for to, axis in pairs):
                return source
        mover = rewriter.producer(source)
    return None


def _move(node: Node) -> tuple[Variable, ir.TensorLoad] | None:
    """The input that a node copies elements from, and its read, if it does nothing else."""
    if len(node.trace.stages) != 1 or len(node.outputs) != 1 or node.trace.conditions:
        return None
    (stage,) = node.trace.stages
    if stage.pattern not in MAPS or len(stage.values) != 1 or len(stage.loads) != 1:
        return None
    (value,) = stage.values
    while isinstance(value, tirx.Cast) and dtype_of(value) == dtype_of(value.value):
        value = value.value
    if not isinstance(value, ir.TensorLoad):
        return None
    return next((v, value) for v in node.inputs.values() if v.buffer.same_as(value.source))
