"""Look-ups on both NPUs, in estimated cycles over those of a kernel that only moves their bytes.

That kernel is our own copy of half the bytes that the look-up must read and write. Both sides count
their launches, and ours its check of the indices. Every result is compared with NumPy's.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

import compiler_ops as co
from compiler_ops._tvm import te
from compiler_ops.benchmarks.inputs import below, floats
from compiler_ops.benchmarks.report import Row
from compiler_ops.targets import get_target

NPUS = ("ascend", "mlu")
PAGE, GROUP = 16, 128


class Work(NamedTuple):
    name: str
    operator: Any
    inputs: tuple[np.ndarray, ...]
    read: int
    """The bytes of the inputs that it needs."""
    attributes: dict[str, Any] = {}  # noqa: RUF012
    at_most: float | None = 2


@co.operator(reference=lambda table, ids: table[ids].sum(axis=1), integers=["ids"])
def bag_totals(table: te.Tensor, ids: te.Tensor) -> te.Tensor:
    k = te.reduce_axis((0, ids.shape[1]), "k")
    shape = ids.shape[0], table.shape[1]
    return te.compute(shape, lambda bag, j: te.sum(table[ids[bag, k], j], axis=k))


@co.operator(
    reference=lambda cache, pages: cache[pages].reshape(len(pages), -1, *cache.shape[2:]),
    integers=["pages"],
)
def read_pages(cache: te.Tensor, pages: te.Tensor) -> te.Tensor:
    shape = pages.shape[0], pages.shape[1] * PAGE, *cache.shape[2:]
    return te.compute(shape, lambda b, t, h, j: cache[pages[b, t // PAGE], t % PAGE, h, j])


def _unpacked(words: np.ndarray, scales: np.ndarray) -> np.ndarray:
    bytes_ = words.view(np.uint8)
    nibbles = np.stack([bytes_ & 15, bytes_ >> 4], axis=-1).reshape(len(words), -1)
    return (nibbles - np.float32(8)) * scales.repeat(GROUP, axis=1)


@co.operator(reference=_unpacked, integers=["words"])
def unpack(words: te.Tensor, scales: te.Tensor) -> te.Tensor:
    count = 2 * np.dtype(str(words.dtype)).itemsize

    def element(n: Any, k: Any) -> Any:
        nibble = (words[n, k // count] >> (k % count * 4)) & 15
        return (nibble.astype("float32") - 8) * scales[n, k // GROUP]

    return te.compute((words.shape[0], words.shape[1] * count), element)


def _rows() -> Iterator[Work]:
    for count, width in ((200, 64), (200, 1024), (32768, 64), (4096, 1024)):
        table, ids = floats(2**22 // width, width), below(2**22 // width, count)
        name = f"{count} rows of {4 * width} bytes"
        yield Work(name, co.gather, (table, ids), count * (4 * width + 8))
    table, ids = floats(30000, 256, dtype="float16"), below(30000, 8, 1024)
    name, read = "8192 float16 rows of 512 bytes, with padding_idx", ids.size * 520
    yield Work(name, co.lookup_table, (table, ids), read, {"padding_idx": int(ids[0, 0])})
    x, ids = floats(16, 2000, 128), below(2000, 500, dtype="int32")
    yield Work("rows of 512 bytes along axis 1", co.gather, (x, ids), 16 * 500 * 512, {"axis": 1})
    x, ids = floats(150, 150, 128), below(150, 8192, 2)
    yield Work("gather_nd of rows of 512 bytes", co.gather_nd, (x, ids), 8192 * 528)


def _fused() -> Iterator[Work]:
    table, ids = floats(30000, 128), below(30000, 512, 32)
    yield Work("sums of 32 rows of 512 bytes", bag_totals, (table, ids), ids.size * 520)
    cache, pages = floats(1024, PAGE, 2, 128, dtype="float16"), below(1024, 4, 128, dtype="int32")
    yield Work("a paged cache", read_pages, (cache, pages), pages.size * cache[0].nbytes)
    x, (cos, sin), at = floats(1, 8, 1024, 128), floats(2, 4096, 64), below(4096, 1024)
    read = x.nbytes + at.size * 520
    yield Work("rope at given positions", co.rope, (x, cos, sin, at), read)
    yield Work(
        "the same, interleaved", co.rope, (x, cos, sin, at), read, {"interleaved": True}, None
    )


def _elements() -> Iterator[Work]:
    x, ids = floats(1024, 1024), below(1024, 1024, 512, dtype="int32")
    yield Work("take_along_axis", co.gather, (x, ids), x.nbytes + ids.nbytes, {"axis": 1}, None)
    bytes_, scales = below(256, 512, 2048, dtype="uint8"), floats(512, 4096 // GROUP)
    for words in (bytes_, bytes_.view(np.int32)):
        read = words.nbytes + scales.nbytes
        yield Work(f"unpacking int4 from {words.dtype}", unpack, (words, scales), read, {}, None)
    for rows in (1, 64):
        x, read = floats(rows, 4096), bytes_.nbytes + scales.nbytes + rows * 4096 * 4
        name = f"quantized_matmul of {rows} x 4096 by 512 in int4"
        yield Work(name, co.quantized_matmul, (x, bytes_, scales), read, {"bits": 4}, None)


def _measured(work: Work, vendor: str) -> Row:
    target, results = get_target(f"{vendor}+sim"), list[np.ndarray]()
    executable = work.operator.compile(*work.inputs, **work.attributes, target=target)
    ours = target.profile(lambda: results.extend(executable(*work.inputs)))
    expected = work.operator.definition.reference(*work.inputs, **work.attributes)
    np.testing.assert_allclose(results[0], expected, atol=1e-5 * np.abs(expected).max(), rtol=0)
    words = np.zeros((work.read + results[0].nbytes) // 8, np.float32)
    copy = co.identity.compile(words, target=target).profile(words, estimate_only=True)
    detail = (
        f"{ours.cycles:,} and {copy.cycles:,} cycles; without launches, "
        f"{ours.kernel_cycles:,} and {copy.kernel_cycles:,}: {ours.kernel_cycles / copy.kernel_cycles:.2f}x"
    )
    return Row(
        f"{vendor}: {work.name}", ours.cycles / copy.cycles, None, work.at_most, detail=detail
    )


def _on_both(works: Callable[[], Iterator[Work]]) -> Iterator[Row]:
    return (_measured(work, vendor) for work in works() for vendor in NPUS)


def rows(rounds: int) -> Iterator[Row]:
    return _on_both(_rows)


def fused(rounds: int) -> Iterator[Row]:
    return _on_both(_fused)


def elements(rounds: int) -> Iterator[Row]:
    return _on_both(_elements)
