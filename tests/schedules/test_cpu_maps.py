"""The CPU's maps: streaming stores, rows in pieces, look-ups and gathers."""

import numpy as np
import pytest
from tvm import te

import compiler_ops as co
from compiler_ops._tvm import index, sequence, tirx
from compiler_ops.schedules.cpu.writer import VectorWriter, opaque_block
from compiler_ops.schedules.writer import load
from compiler_ops.targets import get_target
from compiler_ops.targets.base import ScheduledKernel
from compiler_ops.targets.cpu import hardware

RANDOM = np.random.default_rng(0)


def numbers(*shape, dtype="float32"):
    return RANDOM.integers(0, 100, shape).astype(dtype)


@pytest.mark.parametrize("dtype", ["float32", pytest.param("uint8", marks=pytest.mark.wide)])
def test_a_streamed_result_is_right_at_any_alignment(dtype, monkeypatch):
    monkeypatch.setattr(hardware, "last_level_cache_bytes", lambda: 2**14)
    executable = co.flip.compile(co.Spec(("m", "n"), dtype), 1, knobs={"grain": 4096})
    assert ("movnt" in executable.source("asm")) != hardware.host_processor().is_arm
    for shape in (3, 5), (130, 256), (130, 257), (9, 4099):
        x = numbers(*shape, dtype=dtype)
        for start in 0, 1, 16 // x.itemsize:
            memory = np.full(x.size + 99, 101, dtype)
            executable.run([x], out=[memory[start:][: x.size].reshape(shape)])
            expected = np.pad(x[:, ::-1].ravel(), (start, 99 - start), constant_values=101)
            np.testing.assert_array_equal(memory, expected)


@pytest.mark.parametrize(
    ("target", "elements", "streams"),
    [("cpu:avx512", 2**26, True), ("cpu:avx512", 2**17, False), ("cpu:aarch64", 2**26, False)],
)
def test_only_large_results_are_streamed(target, elements, streams):
    assembly = co.relu.compile(co.Spec((elements,), "float32"), target=target).source("asm")
    assert ("movnt" in assembly, "sfence" in assembly) == (streams, streams)


@pytest.mark.parametrize(
    "mode",
    ["edge", *(pytest.param(m, marks=pytest.mark.wide) for m in ("constant", "reflect", "wrap"))],
)
def test_padding_in_pieces_at_any_size(mode):
    paddings = [(0, 1), (2, 1), (3, 2)]
    executable = co.pad.compile(co.Spec((2, "h", "w"), "float32"), paddings, mode)
    assert executable.kernels[0].schedule == "piece_by_piece"
    for sides in (1, 1), (2, 7), (5, 16), (3, 77), (170, 131):
        x = numbers(2, *sides)
        np.testing.assert_array_equal(executable(x)[0], np.pad(x, paddings, mode))


def test_boxes_of_long_rows():
    x, paddings = numbers(3, 20011), [(1, 1), (9, 2)]
    executable = co.pad.compile(x, paddings, "reflect")
    assert executable.kernels[0].schedule == "piece_by_piece"
    np.testing.assert_array_equal(executable(x)[0], np.pad(x, paddings, "reflect"))


def _steps(x):
    j = np.arange(len(x))
    return np.select([j <= 4, (j > 20000) & (j < 20011), j >= 39990], [x + 1, x + 2, x + 3], x)


@co.operator(reference=_steps)
def steps(x):
    def element(j):
        late = te.if_then_else(
            40000 - j <= 10, x[j] + 3, te.if_then_else(j < 50000, x[j], x[j // 2])
        )
        middle = te.if_then_else(te.all(j > 20000, 20010 - j >= 0), x[j] + 2, late)
        return te.if_then_else(j <= 4, x[j] + 1, middle)

    return te.compute(x.shape, element)


def test_a_long_row_is_cut_at_every_kind_of_test():
    executable = steps.compile(x := numbers(40003))
    assert executable.kernels[0].schedule == "piece_by_piece"
    np.testing.assert_array_equal(executable(x)[0], _steps(x))


def test_looked_up_rows_are_prefetched():
    table, ids = numbers(30000, 13), RANDOM.integers(0, 30000, 1001)
    executable = co.lookup_table.compile(table, ids)
    assert "cpu.prefetch" in executable.source("tir")
    np.testing.assert_array_equal(executable(table, ids)[0], table[ids])


@co.operator(
    reference=lambda x, near, far: x[near.clip(0, len(x) - 1)] - x[far.clip(0, len(x) - 1)]
)
def clamped_reads(x, near, far):
    def read(at):
        return x[te.max(te.min(at.astype("int64"), x.shape[0] - 1), 0)]

    return te.compute(near.shape, lambda i: read(near[i]) - read(far[i]))


def test_a_clamped_index_of_any_size():
    x, near = numbers(50), RANDOM.integers(-9, 60, 203, np.int32)
    far = near + RANDOM.integers(-1, 2, 203) * 2**32
    near[:2] = -(2**31), 2**31 - 1
    executable = clamped_reads.compile(co.Spec(("n",), "float32"), near, far)
    expected = clamped_reads.definition.reference(x, near, far)
    np.testing.assert_array_equal(executable(x, near, far)[0], expected)


def _blends(x):
    parts = x.reshape(4, 6).T
    weights = np.arange(1, 9)[:, None]
    return (parts[FIRSTS] * weights + parts[FIRSTS + 1] * (weights + 9)).T


FIRSTS = np.array([0, 0, 1, 1, 2, 3, 3, 4])


def test_neighbouring_parts_of_a_long_vector_are_joined_rightly():
    """LLVM 22 would round the start of two that it joins down to a whole register."""
    x, y = (tirx.decl_buffer([index(n) for n in s], "float32", layout=None) for s in ([24], [4, 8]))
    code = VectorWriter()
    parts, blends = (code.allocate("parts", [n, 4], "float32") for n in (6, 8))
    with code.lanes(4) as i, code.lanes(6) as j:
        code.store(parts, [j, i], load(x, [i * 6 + j]))
    for n, first in enumerate(FIRSTS.tolist()):
        with code.lanes(4) as i:
            left, right = (load(parts, [first + k, i]) * (n + 1.0 + 9 * k) for k in range(2))
            code.store(blends, [n, i], left + right)
    with code.lanes(4) as i, code.lanes(8) as j:
        code.store(y, [i, j], load(blends, [j, i]))
    function = tirx.PrimFunc([x, y], opaque_block("root", sequence(code.statements), [], []))
    binary = get_target("cpu").build(ScheduledKernel("blends", function, (), 1, "fast"))
    binary.run(given := numbers(24), result := numbers(4, 8))
    np.testing.assert_array_equal(result, _blends(given))


@pytest.mark.parametrize("width", [5, 64, 301])
def test_a_condition_that_all_lanes_share_chooses_between_bools(width):
    @co.operator(reference=NotImplementedError)
    def chosen(x):
        def test(i, j):
            return te.if_then_else(i > 0, x[i - 1, j] < 50, x[i, j] % 2 == 0)

        return te.compute(x.shape, test), te.compute(
            x.shape, lambda *i: te.if_then_else(test(*i), 1, 2)
        )

    x = numbers(7, width, dtype="int32")
    expected = np.concatenate([x[:1] % 2 == 0, x[:-1] < 50])
    found, picked = chosen(x)
    np.testing.assert_array_equal(found, expected)
    np.testing.assert_array_equal(picked, 2 - expected)


@pytest.mark.parametrize(("wide", "narrow"), [("int32", "uint8"), ("int64", "int16")])
@pytest.mark.parametrize("step", [1, -1])
def test_parts_are_shifted_out_of_words_in_any_order(wide, narrow, step):
    bits, count = 8 * np.dtype(narrow).itemsize, 4

    @co.operator(reference=NotImplementedError)
    def parts(x):
        def part(i, k):
            place = k if step == 1 else count - 1 - k
            return (x[i] >> (place * bits).astype(wide)).astype(narrow)

        return te.compute((*x.shape, count), part)

    x = RANDOM.integers(0, 256, 37 * count * bits // 8, np.uint8).view(wide)
    np.testing.assert_array_equal(parts(x), x.view(narrow).reshape(-1, count)[:, ::step])
