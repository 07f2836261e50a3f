"""Scatters, scans and sorts on both NPUs, in estimated cycles over those of moving their bytes.

That is our own copy of half the bytes that the work must read and write. Scatters run in place, and
count their check of the indices. Launches are left out. Every result is compared with NumPy's.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

import compiler_ops as co
from compiler_ops._tvm import te, tirx
from compiler_ops.benchmarks.inputs import below, floats
from compiler_ops.benchmarks.report import Row
from compiler_ops.declaration.samples import as_tuple
from compiler_ops.targets import get_target

NPUS = ("ascend", "mlu")


def _measured(
    name: str,
    build: Callable[..., Any],
    inputs: Sequence[np.ndarray],
    expected: np.ndarray,
    moved: int,
    at_most: float | None,
    in_place: bool = False,
) -> Iterator[Row]:
    """`build` takes a builder and the inputs. In place, its result replaces the first of them."""
    builder = co.NetBuilder("work")
    variables = [builder.create_input(x.dtype.name, x.shape, f"x{n}") for n, x in enumerate(inputs)]
    result = as_tuple(build(builder, *variables))[-1]
    if in_place:
        builder.update(variables[0], result)
    program, words = builder.build(outputs=[] if in_place else [result]), floats(moved // 8)
    for vendor in NPUS:
        target, arrays = get_target(f"{vendor}+sim"), [inputs[0].copy(), *inputs[1:]]
        executable, results = program.compile(target), list[np.ndarray]()
        ours = target.profile(lambda: results.extend(executable(*arrays)))  # noqa: B023
        error = 10 * np.finfo(expected.dtype).eps if expected.dtype.kind == "f" else 0
        found = arrays[0] if in_place else results[0]
        np.testing.assert_allclose(found, expected, rtol=0, atol=error * np.abs(expected).max())
        copy = co.identity.compile(words, target=target).profile(words, estimate_only=True)
        detail = (
            f"{ours.kernel_cycles:,} and {copy.kernel_cycles:,} cycles; "
            f"with launches {ours.cycles / copy.cycles:.2f}x"
        )
        yield Row(
            f"{vendor}: {name}",
            ours.kernel_cycles / copy.kernel_cycles,
            None,
            at_most,
            detail=detail,
        )


def _rows(reducer: str, rows: int, count: int, width: int) -> Iterator[Row]:
    x, updates, at = floats(rows, width), floats(count, width), below(rows, count)
    expected, is_sum = x.copy(), reducer == "add"
    if is_sum:
        np.add.at(expected, at, updates)
    else:
        expected[at] = updates
    moved = updates.nbytes + at.nbytes + (1 + is_sum) * len(np.unique(at)) * x[0].nbytes
    name = f"{reducer} {count} rows of {4 * width} bytes into {rows}"

    def build(builder: Any, *operands: Any) -> Any:
        return getattr(builder, f"scatter_{reducer}")(*operands)

    return _measured(name, build, (x, updates, at), expected, moved, 2, in_place=True)


def rows(rounds: int) -> Iterator[Row]:
    for reducer in ("assign", "add"):
        yield from _rows(reducer, 65536, 16384, 64)
        yield from _rows(reducer, 32768, 8192, 128)
        yield from _rows(reducer, 4096, 2048, 1024)
    yield from _rows("add", 500, 8192, 256)


def caches(rounds: int) -> Iterator[Row]:
    for batch, heads, tokens in ((8, 32, 1), (8, 32, 5), (1, 8, 1024)):
        cache = np.zeros((batch, heads, 1100 if tokens > 5 else 64, 128), np.float16)
        new, at = floats(batch, heads, tokens, 128, dtype="float16"), np.arange(tokens) + 7
        expected = cache.copy()
        expected[:, :, at] = new
        name = f"{tokens} tokens of {batch} x {heads} heads into a cache"

        def write(builder: Any, *operands: Any) -> Any:
            return builder.scatter_assign(*operands, axis=2)

        yield from _measured(name, write, (cache, new, at), expected, 2 * new.nbytes, 2, True)
    cos, sin = floats(2, 1100, 64, dtype="float16")
    expected[:, :, at] = co.rope.definition.reference(new, cos, sin, at)

    def turn_and_write(builder: Any, cache: Any, new: Any, cos: Any, sin: Any, at: Any) -> Any:
        return write(builder, cache, builder.rope(new, cos, sin, at), at)

    inputs, moved = (cache, new, cos, sin, at), 2 * new.nbytes + 2 * cos[at].nbytes
    yield from _measured("the same, after rope", turn_and_write, inputs, expected, moved, 2, True)


def elements(rounds: int) -> Iterator[Row]:
    for slices, size, count in ((512, 784, 196), (1, 50000, 100000)):
        x, updates, at = floats(slices, size), floats(slices, count), below(size, slices, count)
        expected, moved = x.copy(), 2 * x.nbytes + updates.nbytes + at.nbytes
        np.add.at(expected, (np.arange(slices)[:, None], at), updates)
        name = f"add {count} elements into each of {slices} x {size}"

        def build(builder: Any, *operands: Any) -> Any:
            return builder.scatter_add(*operands, axis=1)

        yield from _measured(name, build, (x, updates, at), expected, moved, None, in_place=True)


def _recurrence(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    states = b.astype(np.float64)
    for step in range(1, b.shape[1]):
        states[:, step] += a[:, step] * states[:, step - 1]
    return states.astype(b.dtype)


@co.operator(reference=_recurrence)
def recurrence(a: te.Tensor, b: te.Tensor) -> te.Tensor:
    """`h = a * h + b` along axis 1."""
    chained = te.comm_reducer(
        lambda x, y: (x[0] * y[0], x[1] * y[0] + y[1]),
        lambda s, t: (tirx.const(1, str(s)), tirx.const(0, str(t))),
    )
    return co.scan(chained, [a, b], 1)[1]


def scans(rounds: int) -> Iterator[Row]:
    shapes = (
        *(((2**18, 8), 1), ((2**14, 100), 1), ((512, 4096), 1), ((4, 500000), 1), ((2**21,), 0)),
        *(((4096, 512), 0), ((64, 512, 64), 1), ((600000, 3), 0)),
    )
    cases: list[Any] = [
        *((shape, axis, "float32", False) for shape, axis in shapes),
        *((*shapes[n], "float16", False) for n in (2, 4)),
        *((*shapes[n], "float32", True) for n in (2, 4)),
    ]
    for shape, axis, dtype, reverse in cases:
        x = floats(*shape, dtype=dtype)
        name = f"cumsum of {dtype} {list(shape)} along axis {axis}{', reversed' * reverse}"
        expected = co.cumsum.definition.reference(x, axis, reverse)

        def build(builder: Any, x: Any, axis: int = axis, reverse: bool = reverse) -> Any:
            return builder.cumsum(x, axis, reverse)

        yield from _measured(name, build, [x], expected, 2 * x.nbytes, 4)
    for x in (below(2**20, 256, 4096).astype(np.int32), below(2, 2**20) > 0):
        name, expected = f"cumsum of {x.dtype} {list(x.shape)}, to int64", x.cumsum(-1)
        moved = x.nbytes + expected.nbytes
        yield from _measured(name, lambda builder, x: builder.cumsum(x), [x], expected, moved, 4)
    for shape in ((512, 4096), (8, 512, 512)):
        a, b = np.tanh(floats(*shape)), floats(*shape)[::-1].copy()
        name, expected = f"a linear recurrence of {list(shape)} along axis 1", _recurrence(a, b)
        yield from _measured(
            name,
            lambda builder, *x: builder.apply(recurrence, *x),
            (a, b),
            expected,
            3 * a.nbytes,
            4,
        )


def sorts(rounds: int) -> Iterator[Row]:
    for shape, count in (
        ((4096, 64), 64),
        ((64, 4096), 4096),
        ((1, 2**17), 2**17),
        ((4096, 64), 8),
        ((1, 2**17), 50),
    ):
        x = floats(*shape)
        expected = np.argsort(-x, axis=1, kind="stable")[:, :count].astype(np.int32)

        @co.operator(reference=lambda x, order=expected: order)
        def first(x: te.Tensor, count: int = count) -> te.Tensor:
            return co.sort_order(x, 1, count, descending=True)

        name, moved = f"the first {count} of {list(shape)}", x.nbytes + expected.nbytes
        yield from _measured(
            name,
            lambda builder, x, first=first: builder.apply(first, x),
            [x],
            expected,
            moved,
            None,
        )
