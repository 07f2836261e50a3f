"""Writes of one token into a small and a large cache, in place."""

from collections.abc import Iterator
from functools import partial

import numpy as np

import compiler_ops as co
from compiler_ops.benchmarks.report import Row, milliseconds
from compiler_ops.benchmarks.timing import race
from compiler_ops.testing import assert_matches

_TOKEN = (8, 1, 128)
"""The heads of a cache, one position, and their width."""


def speed(rounds: int) -> Iterator[Row]:
    token, position = np.random.default_rng(0).random(_TOKEN, np.float32), np.array([37])
    small, large = (np.zeros((_TOKEN[0], n, _TOKEN[2]), np.float32) for n in (64, 32768))

    builder = co.NetBuilder("write")
    cache = builder.create_input("float32", (_TOKEN[0], "length", _TOKEN[2]))
    given = (builder.create_input(x.dtype, x.shape) for x in (token, position))
    builder.scatter_assign(cache, *given, axis=1, out=cache)
    graph = builder.build().compile()

    for name, write in (
        ("scatter_assign", lambda x: co.scatter_assign(x, token, position, 1, out=x)),
        ("slice_assign", lambda x: co.slice_assign(x, token, [1], [37], [38], out=x)),
        ("a graph", lambda x: graph(x, token, position)),
    ):
        for x in (small, large):
            x[:, 37] = 0
            write(x)
            assert_matches(x[:, 36:39], np.pad(token, [(0, 0), (1, 1), (0, 0)]), co.Tolerance())
        slow, quick = race([partial(write, large), partial(write, small)], rounds)
        work = f"a token into a cache of 134 MB, over one of 262 kB, by {name}"
        yield Row(work, slow / quick, at_most=1.5, detail=milliseconds(large=slow, small=quick))
