# mypy: allow-untyped-defs, allow-incomplete-defs
"""Each example's best labels, from all their scores or by a search of the Huffman tree.

Example i has `counts[i]` results, the best first, from `i * k` on in `labels` and `values`. One with
no rows, as `ends` tells, has none.
"""

from typing import Any

from compiler_ops._tvm import T, te
from compiler_ops.declaration.sequential import sequential
from compiler_ops.fasttext.operators.bags import dot_row
from compiler_ops.fasttext.operators.declaring import Row, declared, zeros

SMOOTHING = 1e-5
"""The original adds it to each probability."""


def _is_worse(value: Any, label: Any, other_value: Any, other_label: Any) -> Any:
    return T.Or(value < other_value, T.And(value == other_value, label > other_label))


@T.inline
def _sink(labels, values, base, size, label, value):
    """Put an item in the place of the root of a heap whose root is its worst."""
    at = T.int64(0)
    child = T.int64(1)
    while child < size:
        left = base + child
        if child + 1 < size and _is_worse(
            values[left + 1], labels[left + 1], values[left], labels[left]
        ):
            child += 1
        if _is_worse(values[base + child], labels[base + child], value, label):
            labels[base + at] = labels[base + child]
            values[base + at] = values[base + child]
            at = child
            child = 2 * child + 1
        else:
            child = size
    labels[base + at] = label
    values[base + at] = value


@T.inline
def _offer(labels, values, base, size, k, label, value):
    if size[0] < k:
        at = size[0]
        parent = base + (at - 1) // 2
        while at > 0 and _is_worse(value, label, values[parent], labels[parent]):
            labels[base + at] = labels[parent]
            values[base + at] = values[parent]
            at = parent - base
            parent = base + (at - 1) // 2
        labels[base + at] = label
        values[base + at] = value
        size[0] += 1
    elif _is_worse(values[base], labels[base], value, label):
        _sink(labels, values, base, k, label, value)


@T.inline
def _sort(labels, values, base, size):
    for done in range(1, size[0]):
        last = size[0] - done
        label = labels[base + last]
        value = values[base + last]
        labels[base + last] = labels[base]
        values[base + last] = values[base]
        _sink(labels, values, base, last, label, value)


@declared(mutates=("labels", "values"), runtime_scalars=("k", "threshold", "offset"))
def best_scores(
    scores: te.Tensor,
    ends: te.Tensor,
    labels: te.Tensor,
    values: te.Tensor,
    *,
    k: Any,
    threshold: Any,
    offset: Any,
) -> te.Tensor:
    """The `k` largest of each row of `scores` that reach the threshold, plus `offset`."""

    def body(scores, ends, counts, labels, values, i):
        size = T.alloc_buffer((1,), "int64")
        base = i[0] * T.int64(k)
        floor = T.float32(threshold) + T.float32(offset)
        if ends[i] > ends[i[0] - 1]:
            for label in range(scores.shape[1]):
                value = scores[i[0], label] + T.float32(offset)
                if value >= floor:
                    _offer(labels, values, base, size, T.int64(k), T.int32(label), value)
                    if size[0] == T.int64(k):
                        floor = values[base]
        _sort(labels, values, base, size)
        counts[i] = size[0]

    start, state = zeros(ends.shape, "int64"), [labels, values]
    return sequential(body, reads=[scores, ends], updates=[start], mutates=state, over=ends.shape)[
        0
    ]


@declared(mutates=("nodes", "chances", "labels", "values"), runtime_scalars=("k", "threshold"))
def search_tree(
    hidden: te.Tensor,
    matrix: te.Tensor,
    children: te.Tensor,
    ends: te.Tensor,
    nodes: te.Tensor,
    chances: te.Tensor,
    labels: te.Tensor,
    values: te.Tensor,
    *,
    k: Any,
    threshold: Any,
) -> te.Tensor:
    """Depth first, the likelier branch first. `nodes` and `chances` are the stack, of a row a label."""

    def body(hidden, matrix, children, ends, counts, nodes, chances, labels, values, _):
        leaves = matrix.shape[0]
        for i in range(ends.shape[0]):
            size = T.alloc_buffer((1,), "int64")
            base = i * T.int64(k)
            floor = T.float32(threshold) + T.float32(SMOOTHING)
            nodes[0] = T.int32(2 * leaves - 2)
            chances[0] = T.float32(1)
            depth = T.int64(ends[i] > ends[i - 1])
            while depth > 0:
                depth -= 1
                node = T.int64(nodes[depth])
                chance = chances[depth]
                if chance >= floor and node < leaves:
                    _offer(labels, values, base, size, T.int64(k), T.int32(node), chance)
                    if size[0] == T.int64(k):
                        floor = values[base]
                elif chance >= floor:
                    dot = T.alloc_buffer((1,), "float32")
                    dot_row(dot, matrix, node - leaves, Row(hidden, i))
                    right = T.sigmoid(dot[0])
                    on_top = T.int64(dot[0] > 0)
                    nodes[depth + 1 - on_top] = children[node - leaves, 0]
                    chances[depth + 1 - on_top] = chance * (1 - right + T.float32(SMOOTHING))
                    nodes[depth + on_top] = children[node - leaves, 1]
                    chances[depth + on_top] = chance * (right + T.float32(SMOOTHING))
                    depth += 2
            _sort(labels, values, base, size)
            counts[i] = size[0]

    reads, state = [hidden, matrix, children, ends], [nodes, chances, labels, values]
    return sequential(body, reads=reads, updates=[zeros(ends.shape, "int64")], mutates=state)[0]
