"""Plans an exported program's workspace, for any values of its run-time extents.

The arena places the arrays at one set of sizes. The launcher keeps that order: each array starts
where those end that lay below it and are live beside it. No two can then overlap, at any size.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from compiler_ops.targets import arena
from compiler_ops.targets.extents import TensorType
from compiler_ops.targets.launches import bytes_of


class Temporary(NamedTuple):
    """An array of the workspace, and the first and last calls that touch it."""

    tensor: TensorType
    first: int
    last: int


def stacked(
    temporaries: Sequence[Temporary], sizes: Mapping[str, int]
) -> tuple[dict[int, list[int]], list[int]]:
    """For each one's number, from the bottom up, those that it lies right on; and those on top."""
    lives = [arena.Lifetime(bytes_of(x.tensor, sizes), x.first, x.last) for x in temporaries]
    offsets = np.array(arena.place(lives)[0], np.int64)
    _, firsts, lasts = np.array(lives, np.int64).reshape(-1, 3).T
    below: dict[int, list[int]] = {}
    beneath: dict[int, int] = {}  # All that is under one, at any depth, as a set of bits.
    for number in np.argsort(offsets, kind="stable").tolist():
        is_beside = (firsts <= lasts[number]) & (lasts >= firsts[number])
        (lower,) = np.nonzero(is_beside & (offsets < offsets[number]))
        below[number], beneath[number] = [], 0
        for other in lower[np.argsort(-offsets[lower], kind="stable")].tolist():
            if not beneath[number] >> other & 1:
                below[number].append(other)
                beneath[number] |= beneath[other] | 1 << other
    covered = {other for others in below.values() for other in others}
    return below, [number for number in below if number not in covered]
