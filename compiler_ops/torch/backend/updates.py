"""Finds the changes of a graph's inputs that a segment can make in place, such as a write to a KV cache.

AOTAutograd computes a changed input's new values as a whole tensor, and ends the graph with a `copy_`.
"""

from collections.abc import Iterator

import torch
from torch import fx

from compiler_ops.importers.torch import tensors
from compiler_ops.torch.backend.partition import Partition, Side
from compiler_ops.torch.backend.segments import Segment


def copies_made_by(partition: Partition, segment: Segment) -> list[fx.Node]:
    """The `copy_` nodes whose source is scattered into their target, which nothing reads later."""
    pairs = {
        user: user.args[:2]
        for node in segment.nodes
        for user in node.users
        if user.target is torch.ops.aten.copy_.default and user.args[1] is node
    }
    return [
        copy
        for copy, (old, new) in pairs.items()
        if old.op == "placeholder"
        and old.meta["val"].is_contiguous()
        and all(
            partition.levels[reader] <= partition.levels[new]
            for reader in _readers(partition, old)
            if reader is not copy
        )
        and segment.can_update(old, new)
    ]


def can_read_in_place(partition: Partition, copy: fx.Node) -> bool:
    """Whether the target can stand for the source. What a graph returns needs memory of its own."""
    old, new = (node.meta["val"] for node in copy.args[:2])
    is_alike = tensors.fills_its_storage(old) and new.is_contiguous()
    return is_alike and all(reader.op != "output" for reader in _readers(partition, copy.args[1]))


def _readers(partition: Partition, node: fx.Node) -> Iterator[fx.Node]:
    """Those that read its elements, directly or through views."""
    for user in node.users:
        if partition.sides[user] is not Side.EITHER:
            yield user
        elif tensors.is_view(user):
            yield from _readers(partition, user)
