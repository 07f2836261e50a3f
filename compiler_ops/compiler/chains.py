"""Finds the nodes of a graph that may make up an attention, by counting their reductions."""

import heapq
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from compiler_ops._tvm import find_all, ir, tirx
from compiler_ops.declaration.stage import Stage
from compiler_ops.graph import Node, Variable
from compiler_ops.schedules.pattern import BODIES

Chain = tuple[Node, ...]
"""Nodes in their order, of which only the last has results that anything else reads."""

_REDUCTIONS = 4
"""Two products, a maximum and a sum."""

_LONGEST = 48


def may_be_attention(stages: Sequence[Stage]) -> bool:
    """A quick test: a product, then a maximum, then a product, and an `exp` somewhere."""
    if any(stage.pattern in BODIES for stage in stages):
        return False
    kinds = (
        "p" if _is_product(stage) else "m" if stage.reducer.builtin is tirx.Max else ""
        for stage in stages
        if stage.reducer
    )
    if not re.search("pm+p", "".join(kinds)):
        return False
    calls = (call for stage in stages for call in find_all(list(stage.values), ir.Call))
    return any(call.op.name.endswith(".exp") for call in calls)


def chains_in(nodes: Sequence[Node], outputs: Sequence[Variable]) -> Iterator[Chain]:
    """No two share a node."""
    readers: defaultdict[Variable, list[int]] = defaultdict(list)
    for position, node in enumerate(nodes):
        for variable in node.inputs.values():
            readers[variable].append(position)
    for variable in outputs:
        readers[variable].append(len(nodes))
    taken: set[Node] = set()
    for position, node in enumerate(nodes):
        if node not in taken and any(map(_is_product, node.trace.stages)):
            chain = _chain_from(position, nodes, readers)
            if chain and taken.isdisjoint(chain):
                taken.update(chain)
                yield chain


def _chain_from(start: int, nodes: Sequence[Node], readers: Mapping[Variable, list[int]]) -> Chain:
    """All that follows from a node, up to the first one that it all flows through again."""
    waiting, chain, stages = [start], list[Node](), list[Stage]()
    while waiting and len(chain) < _LONGEST:
        position = heapq.heappop(waiting)
        if position == len(nodes):  # A result of the program.
            break
        chain.append(node := nodes[position])
        stages += node.trace.stages
        if not waiting and may_be_attention(stages):
            return tuple(chain) if len(chain) == 1 or _count(stages) <= _REDUCTIONS else ()
        if _count(stages) > _REDUCTIONS:
            break
        for reader in {n for variable in node.outputs for n in readers[variable]} - {*waiting}:
            heapq.heappush(waiting, reader)
    return ()


def _count(stages: Sequence[Stage]) -> int:
    return sum(stage.reducer is not None for stage in stages)


def _is_product(stage: Stage) -> bool:
    is_sum = stage.reducer is not None and stage.reducer.builtin is tirx.Add
    return is_sum and len(stage.loads) > 1 and bool(find_all(list(stage.values), tirx.Mul))
