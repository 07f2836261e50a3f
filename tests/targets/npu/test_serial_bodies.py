"""Serial bodies on the scalar units: with arrays on chip, through the cache, and around it."""

import numpy as np
import pytest

import compiler_ops as co
from compiler_ops import dtypes
from compiler_ops._tvm import T, te, tirx
from compiler_ops.targets.ascend.printer import AscendPrinter
from compiler_ops.targets.npu.printer import Printer

NPUS = ("ascend+sim", "mlu+sim")
WIDE = pytest.mark.wide


def zeros(shape, dtype):
    return te.compute(shape, lambda *i: tirx.const(0, dtype))


def walks_reference(x, starts):
    steps, last = np.zeros(starts.shape, np.int32), np.zeros((4, *starts.shape), np.int64)
    for i, number in enumerate(starts.tolist()):
        seen = []
        while number > 1:
            seen.append(number)
            number = 3 * number + 1 if number % 2 else number // 2
        steps[i], last[: len(seen), i] = len(seen), seen[::-1][:4]
    rooted = np.sqrt(np.cumsum(x.astype(np.float32), axis=1)).astype(x.dtype)
    return steps, last, rooted, rooted[::-1, -1].copy()


@co.operator(reference=walks_reference, integers=["starts"])
def walks(x, starts):
    """Rows and columns that belong to a call, and an array whose neighbours belong to others."""
    count = x.shape[0]

    def body(starts, steps, last, rooted, ends, i):
        ring, number = T.alloc_buffer((4,), "int64"), starts[i]
        while number > 1:
            ring[steps[i] % 4] = number
            steps[*i] += 1
            if number % 2 == 0:
                number //= 2
            else:
                number = 3 * number + 1
        for age in range(T.min(steps[i], 4)):
            last[age, i[0]] = ring[(steps[i] - age - 1) % 4]
        total = T.float32(0)
        for j in range(rooted.shape[1]):
            total += T.float32(rooted[i[0], j])
            rooted[i[0], j] = T.sqrt(total).astype(rooted.dtype)
        ends[count - 1 - i[0]] += rooted[i[0], rooted.shape[1] - 1]

    updates = [zeros([count], "int32"), zeros([4, count], "int64"), x, zeros([count], x.dtype)]
    return co.sequential(body, reads=[starts], updates=updates, over=[count])


def inputs_of_walks(rows, columns, dtype):
    random = np.random.default_rng(rows)
    x = random.integers(0, 9, (rows, columns)).astype(dtypes.NUMPY[dtype])
    return x, random.integers(0, 30, rows)


def assert_all_equal(found, expected):
    for result, wanted in zip(found, expected, strict=True):
        np.testing.assert_array_equal(result, wanted, strict=True)


@pytest.mark.parametrize(
    ("target", "dtype"),
    [
        ("ascend+sim", "float16"),
        ("mlu+sim", "float32"),
        pytest.param("ascend+sim", "bfloat16", marks=WIDE),
        pytest.param("mlu:590+sim", "bfloat16", marks=WIDE),
    ],
)
def test_calls_share_the_cores_and_the_cache_lines(target, dtype):
    given = inputs_of_walks(131, 5, dtype)
    executable = walks.compile(*given, target=target)
    assert_all_equal(executable(*given), walks_reference(*given))
    assert "runs on the scalar units of" in executable.explain()
    assert executable.explain().count("in global memory, one element at a time") == 1


@WIDE
def test_stores_through_the_cache_would_lose_each_other(monkeypatch):
    def cached(printer, put):
        printer.line(f"{put.target.name}.SetValue({printer.index(put.index)}, 1.0f);")

    assert AscendPrinter.put is not Printer.put
    monkeypatch.setattr(AscendPrinter, "put", cached)
    with pytest.raises(co.SimulationError, match="writes its whole line back"):
        walks(*inputs_of_walks(7, 3, "float32"), target="ascend+sim")


@co.operator(reference=np.copy, runtime_extents={"counts": ["bins"], "ids": ["n"]})
def tally(counts, ids):
    def body(ids, counts, _):
        for n in range(ids.shape[0]):
            counts[ids[n]] += counts[ids[n] + 1] + 1

    return co.sequential(body, reads=[ids], updates=[counts])[0]


@WIDE
@pytest.mark.parametrize("target", NPUS)
def test_open_arrays_are_on_chip_only_if_they_fit(target):
    executable = tally.compile(np.zeros(3, np.int32), np.zeros(3, np.int64), target=target)
    assert "the scalar unit of one core" in executable.explain()
    for bins, ids in ((9, [8, 7, 7, -1, 9, 2**62]), (9, []), (0, [0]), (400_000, [399_999, 5, 4])):
        counts, ids = np.arange(bins, dtype=np.int32), np.array(ids, np.int64)
        expected = np.append(counts, 0)
        for at in ids[(ids >= 0) & (ids < bins)]:
            expected[at] += expected[at + 1] + 1
        np.testing.assert_array_equal(executable(counts, ids)[0], expected[:-1])
