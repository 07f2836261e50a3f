"""The programs that campaigns have found faults with, as they were shrunk."""

import numpy as np
import pytest
from tvm import te

import compiler_ops as co
from compiler_ops.testing.differential import RandomProgram, assert_right

NPUS = ["ascend+sim", "mlu+sim"]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_exp_overflows_before_it_is_added_to(dtype):
    @co.operator(reference=lambda x, y: y - np.exp(x))
    def less_exp(x, y):
        return te.compute(x.shape, lambda i: y[i] - te.exp(x[i]))

    x, y = np.array([[np.inf, 1000, 1000], [np.inf, np.inf, np.finfo(dtype).max]], dtype)
    np.testing.assert_array_equal(less_exp(x, y), [np.nan, np.nan, -np.inf])


@pytest.mark.parametrize("target", NPUS)
@pytest.mark.parametrize(
    "inside",
    [
        "cast(rem(cast(x0[i - 2], 'int8'), x1[0]), 'float32')",
        "div(x0[i - 2], x0[i - 2])",
        "cast(cast(x0[i - 2], 'int64'), 'float32')",
    ],
)
def test_the_scalar_unit_reads_no_lane_outside_a_padded_tensor(inside, target):
    program = RandomProgram(
        f"""
        x0 = given('float32', [5], 'normal', 96)
        x1 = given('int8', [1], 'normal', 80)
        x2 = compute([9], lambda i: branch(
            all_of(i >= 2, i < 7), lambda: {inside}, lambda: const(-5, 'float32')))
        results = [x2]
        """
    )
    assert_right(program, target)


@pytest.mark.parametrize("target", NPUS)
@pytest.mark.parametrize("kind", ["xor", "max", "min"])
def test_bools_are_reduced(kind, target):
    program = RandomProgram(
        f"""
        x0 = given('bool', [37, 3], 'small', 48)
        x1 = reduce({kind!r}, [37], [3], lambda i, k: x0[i, k])
        results = [x1]
        """
    )
    assert_right(program, target)


@pytest.mark.parametrize("dtype", ["float16", "int8", "bool"])
@pytest.mark.parametrize("columns", [66, 67])
def test_a_narrow_row_of_odd_length_is_repeated_on_ascend(dtype, columns):
    program = RandomProgram(
        f"""
        x0 = given({dtype!r}, [{columns}], 'small', 0)
        x1 = compute([2, {columns}], lambda i, j: x0[j])
        results = [x1]
        """
    )
    assert_right(program, "ascend+sim")


def test_a_stage_with_a_shared_term_is_inlined_twice(capfd):
    def term(value):
        return ((value * 3 + 1) * 5 + 2) * 7 + 4

    @co.operator(reference=np.copy)
    def mirrored_sum(x):
        squares = te.compute(x.shape, lambda i: (shared := term(x[i])) * shared)
        return te.compute(x.shape, lambda i: squares[i] + squares[x.shape[0] - 1 - i])

    x = np.arange(7, dtype=np.int64)
    executable = mirrored_sum.compile(x)
    np.testing.assert_array_equal(executable(x)[0], term(x) ** 2 + term(x[::-1]) ** 2)
    assert "keep their full size" not in executable.explain() and not capfd.readouterr().err


WITH_RUN_TIME_EXTENTS = {
    "a padded axis that is not the first": """
        n = 5
        x0 = given('int64', [2, n, 2], 'small', 98)
        x1 = compute([2, n + 3, 2], lambda i, j, k: branch(
            all_of(j >= 2, j < n + 2), lambda: x0[i, j - 2, k], lambda: const(1, 'int64')))
        """,
    "long rows of a padded axis": """
        n = 6
        x0 = given('float32', [n, 3, 20011], 'small', 36)
        x1 = compute([3, n + 18, 20011], lambda i, j, k: branch(
            all_of(j >= 16, j < n + 16), lambda: x0[j - 16, i, k], lambda: const(2, 'float32')))
        """,
    "an axis cut in eights and then padded": """
        n = 48
        x0 = given('float32', [5, n], 'small', 17)
        x2 = compute([5, n], lambda i, j: add(x0[i, j], x0[i, j]))
        x3 = compute([5, n // 8, 8], lambda i, j, m: x2[i, j * 8 + m])
        x4 = reduce('sum', [n // 8, 8], [5], lambda j, m, k: x3[k, j, m])
        x5 = compute([5, n // 8, 8], lambda i, j, m: add(x3[i, j, m], x4[j, m]))
        x1 = compute([5, n // 8 + 17, 8], lambda i, j, m: branch(
            all_of(j >= 16, j < n // 8 + 16), lambda: x5[i, j - 16, m], lambda: const(-2, 'float32')))
        """,
    "rows that are normalised": """
        n = 37
        x0 = given('float32', [64, n], 'small', 1)
        x2 = reduce('sum', [64], [n], lambda i, k: x0[i, k])
        x1 = compute([64, n], lambda i, j: sub(x0[i, j], x2[i]))
        """,
    "short columns": """
        n = 80
        x0 = given('int32', [7], 'small', 38)
        x2 = given('int32', [n], 'small', 1)
        x1 = reduce('sum', [n], [7], lambda i, k: mul(x2[i], x0[k]))
        """,
    "any of many bools": """
        n = 300
        x0 = given('float32', [n], 'normal', 3)
        x1 = reduce('max', [], [n], lambda k: gt(x0[k], const(4, 'float32')))
        """,
}


@pytest.mark.parametrize("target", ["cpu", "cuda+sim", *NPUS])
@pytest.mark.parametrize("name", WITH_RUN_TIME_EXTENTS)
def test_a_run_time_extent_is_scheduled(name, target):
    assert_right(RandomProgram(f"{WITH_RUN_TIME_EXTENTS[name]}results = [x1]"), target)


ON_THE_CPU = {
    "a product's epilogue that a window reads": """
        x0 = given('int8', [2, 2], 'small', 30)
        x2 = given('int8', [2, 32], 'small', 35)
        x3 = reduce('sum', [32, 2], [2], lambda j, i, k: mul(x0[k, i], x2[k, j]))
        x4 = compute([32, 2], lambda i, j: x3[i, j])
        x1 = reduce('sum', [26, 2], [5, 1], lambda i, j, k, m: branch(
            all_of(i + 2 * k >= 1, i + 2 * k < 33),
            lambda: x4[i + 2 * k - 1, j + m],
            lambda: const(100, 'int8')))
        """,
    "pieces that only an empty stage reads": """
        x0 = given('float64', [1, 1], 'small', 80)
        x2 = compute([1, 2], lambda i, j: branch(j < 1, lambda: x0[i, j], lambda: x0[i, j - 1]))
        x1 = reduce('max', [0, 2], [2], lambda i, j, k: x2[i * 3 + k, j])
        """,
    "an epilogue with two reads along an axis of one": """
        x0 = given('int32', [63, 9, 6], 'small', 85)
        x2 = given('int32', [5], 'small', 11)
        x3 = reduce('min', [63, 9, 1], [5], lambda i, j, m, k: mul(x0[i, j, m * 2 + k], x2[k]))
        x4 = compute([63, 9, 1], lambda i, j, m: mul(x3[i, j, m], x3[i, j, 0 - m]))
        x1 = compute([63, 9, 1], lambda i, j, m: x4[i, j, m])
        """,
    "repeated bytes, on which LLVM hung with AVX-512": """
        x0 = given('int8', [3, 15, 5], 'wide', 54)
        x2 = given('int8', [3, 3], 'normal', 40)
        x1 = reduce('sum', [15, 5, 3], [3], lambda i, j, m, k: add(
            const(2, 'int8'), mul(add(x0[k, i, j], x0[0, i, j]), x2[m, k])))
        """,
    "the size of a bfloat16 sum, which is rounded only at the end": """
        x0 = given('bfloat16', [1, 8, 7], 'special', 0)
        x1 = reduce('sum', [], [7], lambda k: absolute(add(const(-0.75, 'bfloat16'), x0[0, 0, k])))
        """,
    "the size of a multiple of the lowest integer": """
        n = 6
        x0 = given('int32', [n], 'small', 19)
        x2 = reduce('sum', [], [n], lambda k: x0[k])
        x1 = compute([], lambda: absolute(mul(x2[()], const(-2147483648, 'int32'))))
        """,
}


@pytest.mark.parametrize("name", ON_THE_CPU)
def test_it_compiles_for_the_cpu(name):
    assert_right(RandomProgram(f"{ON_THE_CPU[name]}results = [x1]"))


@pytest.mark.parametrize("target", NPUS)
def test_the_scalar_unit_folds_no_filler_of_a_short_row(target):
    x = np.random.default_rng(0).integers(0, 2**62, (3, 11, 37)).astype(np.uint64)
    found = co.argmax(x, 1, target=target, schedule="stage_by_stage", knobs={"tile": 256})
    np.testing.assert_array_equal(found, x.argmax(1))


@pytest.mark.parametrize("dtype", ["int32", "float16"])
@pytest.mark.parametrize("target", ["cpu", "cuda+sim", "ascend+sim", "mlu+sim"])
def test_a_guarded_read_of_a_tensor_that_turns_out_empty(target, dtype):
    text = f"""
    n = 0
    x0 = given('{dtype}', [n, 1], 'small', 65)
    x1 = given('{dtype}', [1, 1], 'small', 33)
    x2 = compute([n + 1, 1], lambda i, j: branch(i < n, lambda: x0[i, j], lambda: x1[i - n, j]))
    results = [x2]
    """
    assert_right(RandomProgram(text), target)


def test_a_shared_division_in_a_loop_whose_first_step_is_padding():
    @co.operator(reference=abs)
    def repeat_and_blur(x):
        rows, columns = x.shape
        y = te.compute((rows * 3, columns), lambda i, j: x[i % rows, j])
        k = te.reduce_axis((-1, 2))

        def padded(i, j):
            return te.if_then_else(te.all(j >= 0, j < columns), y[i, j], 0.0)

        return te.compute(y.shape, lambda i, j: te.sum(padded(i, j + k), k))

    executable = repeat_and_blur.compile(co.Spec((None, None), "float32"))
    for columns in (3, 50):
        x = np.arange(2 * columns, dtype=np.float32).reshape(2, columns)
        expected = [np.convolve(row, np.ones(3), "same") for row in np.tile(x, (3, 1))]
        np.testing.assert_array_equal(executable(x)[0], expected)


def test_the_remainder_of_zero_by_an_open_extent():
    text = """
    n = 3
    x0 = given('float32', [n], 'small', 45)
    results = [compute([1], lambda i: x0[i * 16 % n])]
    """
    assert_right(RandomProgram(text, options={"open": ["n"]}))


def test_maps_before_a_16_bit_scatter_in_place():
    text = """
    x0 = given('float32', [2], 'small', 0)
    x1 = compute([2], lambda i: cast(x0[i], 'bfloat16'))
    x2 = compute([8], lambda i: x1[i // 4])
    x3 = given('int64', [8], 'small', 48)
    x4 = given('bfloat16', [3], 'small', 25)
    results = [scatter('add', x4, [8], lambda i: [clamp(x3[i], 3)], lambda i: x2[i])]
    """
    assert_right(RandomProgram(text))
