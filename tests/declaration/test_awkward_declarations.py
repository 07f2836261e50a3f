"""Declarations at the edges of what the translator, the schedules and the lowering handle."""

from dataclasses import dataclass
from decimal import Decimal

import numpy as np
import pytest
from tvm import te, tirx, topi

import compiler_ops as co


def declare(function, **options):
    return co.operator(reference=np.copy, **options)(function)


def counting(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


@pytest.mark.parametrize("rows", [5, 8, 300])
def test_a_reduction_padded_at_its_end_is_written_whole(rows):
    def padded_sums(x):
        k = te.reduce_axis((0, x.shape[1]))
        sums = te.compute(x.shape[:1], lambda i: te.sum(x[i, k], axis=k))
        return te.compute((rows + 3,), lambda i: te.if_then_else(i < rows, sums[i], 7.0))

    x, out = counting(rows, 40), np.full(rows + 3, np.nan, np.float32)
    declare(padded_sums)(x, out=out)
    np.testing.assert_array_equal(out, [*x.sum(1), 7, 7, 7])


def test_an_index_that_wraps_out_of_its_tensor_is_an_error():
    def next_one(x, ids):
        return te.compute(ids.shape, lambda i: x[tirx.min(tirx.max(ids[i], 0) + 1, 6)])

    operator = declare(next_one)
    assert operator(counting(7), np.int32([2, 2**31 - 2, 9])).tolist() == [3, 6, 6]
    with pytest.raises(co.ArgumentError, match="row 1 of ids is 2147483647"):
        operator(counting(7), np.int32([2, 2**31 - 1, 9]))


def test_a_result_extent_may_divide_a_run_time_extent():
    def pairs(x):
        return te.compute((x.shape[0] // 2,), lambda i: x[2 * i] + x[2 * i + 1])

    operator = declare(pairs, runtime_extents={"x": ["n"]})
    for size in (0, 1, 2, 7, 1001):
        x = counting(size)
        np.testing.assert_array_equal(operator(x), x[:-1:2] + x[1::2])


@pytest.mark.parametrize(
    ("combine", "start", "expected"),
    [
        (lambda total, v: total * 10 + v, 0, [1, 12, 123]),
        (lambda total, v: v, -1, [1, 2, 3]),
        (lambda total, v: total + v, 100, [101, 103, 106]),
    ],
)
def test_where_skips_the_steps_of_a_custom_reducer(combine, start, expected):
    def prefixes(x):
        reducer = te.comm_reducer(combine, lambda dtype: tirx.const(start, dtype))
        k = te.reduce_axis((0, x.shape[0]))
        return te.compute(x.shape, lambda i: reducer(x[k], axis=k, where=k <= i))

    assert declare(prefixes)(np.int32([1, 2, 3])).tolist() == expected


def test_clamped_and_end_reads_are_in_bounds_of_a_run_time_extent():
    def edges(x):
        last = x.shape[0] - 1
        return te.compute(
            x.shape, lambda i: x[tirx.max(i - 1, 0)] + x[tirx.min(i + 1, last)] + x[0] + x[last]
        )

    operator = declare(edges, runtime_extents={"x": ["n"]})
    assert operator(counting(0)).tolist() == []
    assert operator(counting(1) + 1).tolist() == [4]
    assert operator(counting(4)).tolist() == [4, 5, 7, 8]


@pytest.mark.parametrize("columns", [1, 2, 3, 4])
def test_a_guarded_read_may_miss_its_tensor_altogether(columns):
    def delayed(x):
        doubled = te.compute(x.shape, lambda i, j: x[i, j] * 2)
        return te.compute(x.shape, lambda i, j: te.if_then_else(j >= 3, doubled[i, j - 3], -1.0))

    x = counting(31, columns)
    expected = np.pad(2 * x, ((0, 0), (3, 0)), constant_values=-1)[:, :columns]
    np.testing.assert_array_equal(declare(delayed)(x), expected)


@pytest.mark.parametrize("size", [7, 50, 101])
def test_a_vector_under_several_tail_guards(register, size):
    operator = declare(
        lambda x: te.compute(x.shape, lambda i: x[i] + 1, "next"), runtime_extents={"x": ["n"]}
    )

    @register("cpu", operator=operator)
    def uneven_splits(sch):
        (loop,) = sch.get_loops(sch.get_sblock("next"))
        for factor in (23, 7, 4):
            _, loop = sch.split(loop, [None, factor])
        sch.vectorize(loop)

    np.testing.assert_array_equal(operator(counting(size)), counting(size) + 1)


def test_a_window_is_reshaped_over_a_run_time_extent():
    def pooled_columns(x):
        doubled = topi.concatenate([x, x + x], 1)
        k = te.reduce_axis((0, 3))
        sums = te.compute((8, doubled.shape[1]), lambda i, j: te.sum(doubled[2 * i + k, j], axis=k))
        return topi.reshape(sums, (doubled.shape[1], 8))

    operator = declare(pooled_columns, runtime_extents={"x": [None, "n"]})
    for columns in (0, 1, 4, 33):
        x = counting(17, columns)
        doubled = np.concatenate([x, x + x], 1)
        sums = doubled[:-2:2] + doubled[1:-1:2] + doubled[2::2]
        np.testing.assert_array_equal(operator(x), sums.reshape(2 * columns, 8))


def test_a_split_consumer_of_a_temporary_with_a_run_time_extent(register):
    def padded_rows(x):
        padded = topi.nn.pad(x, [1, 2], [1, 2], name="padded")
        return topi.reshape(padded, (4 * padded.shape[1],))

    operator = declare(padded_rows, runtime_extents={"x": [None, "n"]})

    @register("cpu", operator=operator)
    def in_fours(sch):
        sch.split(sch.get_loops(sch.get_sblock("T_reshape"))[0], [None, 4])

    x = counting(2, 17)
    np.testing.assert_array_equal(operator(x), np.pad(x, ((1, 1), (2, 2))).ravel())


def test_a_stage_with_negative_run_time_extents_is_refused():
    def interior_total(x):
        shape = (x.shape[0] - 2, x.shape[1] - 2, x.shape[2])
        interior = te.compute(shape, lambda i, j, k: x[i + 1, j + 1, k], "interior")
        return topi.sum(topi.max(interior, 2))

    operator = declare(interior_total, runtime_extents={"x": ["n", "m"]})
    assert operator(counting(3, 3, 2)) == 9
    assert operator(counting(2, 2, 2)) == 0
    with pytest.raises(co.ArgumentError, match=r"interior would have shape \[-1, -1, 2\]"):
        operator(counting(1, 1, 2))


def test_a_reduction_over_negative_run_time_extents_is_empty():
    def interior_total(x):
        i, j = (te.reduce_axis((1, extent - 1)) for extent in x.shape[:2])
        k = te.reduce_axis((0, x.shape[2]))
        return te.compute((), lambda: te.sum(x[i, j, k] + 1, axis=[i, j, k]))

    operator = declare(interior_total, runtime_extents={"x": ["n", "m"]})
    for shape in ((1, 1), (0, 0), (1, 4), (2, 2), (4, 5)):
        x = np.ones((*shape, 9000), np.float32)
        assert operator(x, knobs={"grain": 4096}) == 2 * x[1:-1, 1:-1].size


def test_a_float16_product_is_computed_in_float32():
    assert declare(lambda x: topi.prod(x))(np.float16([512, 512, 2**-9, 2**-8])) == 2


def test_an_attribute_whose_hash_fails():
    @dataclass(frozen=True)
    class Settings:
        factors: list

    def scaled(x, *, settings):
        return te.compute(x.shape, lambda i: x[i] * settings.factors[0])

    operator, settings = declare(scaled), Settings([2.0])
    assert operator(counting(2), settings=settings).tolist() == [0, 2]
    settings.factors[0] = 3.0
    assert operator(counting(2), settings=settings).tolist() == [0, 3]
    for axis in (Decimal("sNaN"), memoryview(bytearray(1))):
        with pytest.raises(co.ArgumentError, match="axis is"):
            co.flip(counting(2), axis)


def test_a_spec_is_checked_and_normalised():
    loss = co.focal_loss_sigmoid.infer(co.Spec([2, 3], np.float32), co.Spec([2], "int64"))
    assert loss == co.Spec((2, 3), "float32")
    for shape in ((2.5, 3), (-2, 3), None):
        with pytest.raises(co.ArgumentError, match="the shape of logits is"):
            co.focal_loss_sigmoid.compile(co.Spec(shape, "float32"), co.Spec((2,), "int64"))


@pytest.mark.parametrize("extents", [["x"], {"x": 3}, {"x": [0, 1]}, {"x": "rows"}])
def test_malformed_run_time_extents_are_refused_at_once(extents):
    with pytest.raises(co.ArgumentError, match="runtime_extents is"):
        declare(lambda x: x, runtime_extents=extents)


@pytest.mark.parametrize("function", [te.exp, te.log, te.sqrt, te.erf])
def test_a_float_function_of_an_integer_gets_a_clear_error(function):
    with pytest.raises(co.ArgumentError, match="applied to int32; cast it to a float"):
        declare(lambda x: te.compute(x.shape, lambda i: function(x[i])))(np.int32([1]))


def test_loop_partition_is_refused_where_tvm_would_go_wrong(register):
    def row_sums(x):
        doubled = te.compute(x.shape, lambda i, j: x[i, j] * 2, "doubled")
        k = te.reduce_axis((0, x.shape[1]))
        return te.compute(x.shape[:1], lambda i: te.sum(doubled[i, k], axis=k), "sums")

    operator, x = declare(row_sums), counting(5, 7)

    @register("cpu", operator=operator, knobs={"first": ("nothing", "decompose", "attach")})
    def partitioned(sch, first):
        sums = sch.get_sblock("sums")
        _, columns = sch.get_loops(sums)
        if first == "decompose":
            sch.decompose_reduction(sums, columns)
        if first == "attach":
            sch.compute_at(sch.get_sblock("doubled"), columns)
        sch.loop_partition(columns, [4, None])

    np.testing.assert_array_equal(operator(x, knobs={"first": "decompose"}), 2 * x.sum(1))
    for first, message in (("nothing", "decompose_reduction first"), ("attach", "one block")):
        with pytest.raises(co.ArgumentError, match=message):
            operator(x, knobs={"first": first})


@pytest.mark.parametrize("on_workers", [False, True])
def test_a_temporary_that_does_not_fit_raises_memory_error(register, on_workers):
    def mirrored_ends(x):
        size = 2**47
        ramp = te.compute((64, size), lambda i, j: x[i] + j.astype("float32"), "ramp")
        return te.compute((64, 2), lambda i, j: ramp[i, j] + ramp[i, size - 1 - j], "ends")

    operator = declare(mirrored_ends)

    @register("cpu", operator=operator)
    def whole_rows(sch):
        if on_workers:
            rows, _ = sch.get_loops(sch.get_sblock("ends"))
            sch.compute_at(sch.get_sblock("ramp"), rows)
            sch.parallel(rows)

    for _ in range(3):
        with pytest.raises(MemoryError, match="temporary buffer"):
            operator(counting(64))
    np.testing.assert_array_equal(co.flip(counting(10**6)), counting(10**6)[::-1])


def test_windows_far_apart_need_no_padded_tile():
    image, kernel = counting(2, 3) + 1, np.ones((2, 2), np.float32)
    sums = co.dual_max_pool(image, kernel, padding=2**22, stride=2**22).sum
    assert sums.tolist() == [[0, 0, 0], [0, 12, 0], [0, 0, 0]]


def test_a_map_between_two_windows_is_computed_once():
    def box(x):
        k = te.reduce_axis((0, 3))
        return te.compute((x.shape[0], x.shape[1] - 2), lambda i, j: te.sum(x[i, j + k], axis=k))

    def two_layers(x):
        return box(topi.nn.relu(box(x)))

    def box_reference(x):
        return x[:, :-2] + x[:, 1:-1] + x[:, 2:]

    x = counting(37, 1031) % 7 - 3
    expected = box_reference(np.maximum(box_reference(x), 0))
    np.testing.assert_array_equal(declare(two_layers)(x), expected)
