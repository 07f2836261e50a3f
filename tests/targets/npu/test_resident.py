"""Several reductions of one tile, and the maps between them, in one launch."""

import numpy as np
import pytest
from tvm import te

import compiler_ops as co
from compiler_ops import testing
from compiler_ops.schedules.npu.defaults import tile_stages
from compiler_ops.schedules.stages import blocks_of

VENDORS = ("ascend+sim", "mlu+sim")
make = co.Maker("float32")


def standardised_reference(x, gain, *, axis):
    wide = np.moveaxis(x, axis, -1).astype(np.float64)
    mean = wide.mean(-1, keepdims=True)
    result = (wide - mean) / np.sqrt(wide.var(-1, keepdims=True) + 1e-5) * gain
    return np.moveaxis(result, -1, axis).astype(x.dtype), mean[..., 0].astype(x.dtype)


def samples(make):
    shapes = [((7,), 0), ((1, 127), 1), ((301, 126), 1), ((3, 41, 67), 1), ((5, 1, 9, 33), 3)]
    for shape, axis in [*shapes, ((9, 9), 0), ((2, 3000), 1), ((2, 70_000), 1), ((4, 1), 1)]:
        yield co.Sample(make(shape), make((shape[axis],), 0.5, 1), axis=axis)


@co.operator(reference=standardised_reference, samples=samples, dtypes=("float32", "float16"))
def standardised(x, gain, *, axis):
    count, rest = int(x.shape[axis]), [*x.shape[:axis], *x.shape[axis + 1 :]]

    def mean(term):
        k = te.reduce_axis((0, count), "k")
        return te.compute(
            rest,
            lambda *i: te.sum(term(x(*i[:axis], k, *i[axis:]).astype("float32"), i) / count, k),
        )

    centre = mean(lambda value, i: value)
    variance = mean(lambda value, i: (value - centre(*i)) * (value - centre(*i)))

    def element(*i):
        row = (*i[:axis], *i[axis + 1 :])
        spread = te.sqrt(variance(*row) + 1e-5)
        return ((x(*i) - centre(*row)) / spread * gain(i[axis])).astype(x.dtype)

    return te.compute(x.shape, element), te.compute(rest, lambda *i: centre(*i).astype(x.dtype))


def passes(exe):
    """Its launches, or the phases of those that have several."""
    return sum(len(x.phases) or 1 for x in exe.kernels[0].binary.lowered.functions)


@pytest.mark.slow
@pytest.mark.parametrize("case", testing.cases(standardised, targets=VENDORS), ids=str)
def test_the_generic_suite(case):
    assert case.run().compared


@pytest.mark.parametrize("target", VENDORS)
@pytest.mark.parametrize(("shape", "axis"), [((301, 126), 1), ((3, 41, 67), 1)])
def test_rows_that_fit_are_read_once(shape, axis, target):
    x, gain = make(shape), make((shape[axis],))
    exe = standardised.compile(x, gain, axis=axis, target=target)
    for found, wanted in zip(exe(x, gain), standardised_reference(x, gain, axis=axis), strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-5, rtol=1e-5)
    profile = exe.profile(x, gain)
    assert passes(exe) == 1
    assert profile.bytes_read <= x.nbytes + profile.cores * gain.nbytes


def test_rows_that_do_not_fit_take_a_pass_for_each_stage():
    exe = standardised.compile(make((2, 70_000)), make((70_000,)), axis=1, target="ascend")
    assert passes(exe) >= 3


@co.operator(reference=lambda x: x - x.max(axis=1)[:, None] + x.max(axis=1)[None, :])
def crossed(x):
    k = te.reduce_axis((0, x.shape[1]), "k")
    top = te.compute(x.shape[:1], lambda i: te.max(x[i, k], axis=k), "top")
    return te.compute(x.shape, lambda i, j: x[i, j] - top[i] + top[j])


def test_a_block_that_reads_other_rows_waits_for_them():
    x = make((70, 70))
    exe = crossed.compile(x, target="mlu+sim")
    assert passes(exe) == 2
    np.testing.assert_array_equal(exe(x)[0], crossed.definition.reference(x))


def test_a_wrong_annotation_is_refused(register):
    @register("mlu", operator=crossed)
    def wrong(sch, workload):
        tile_stages(sch, workload, tile=8192, double_buffer=True)
        first, last = blocks_of(sch)
        sch.annotate(last, "npu.follows", str(sch.get(first).name_hint))

    with pytest.raises(co.UnsupportedError, match="cannot be computed in the tiles of top"):
        crossed.compile(make((70, 70)), target="mlu")


def test_im2col_is_one_launch_with_a_copy_for_each_window():
    image, kernel = make((40, 45)), make((3, 7))
    exe = co.dual_max_pool.compile(image, kernel, target="ascend+sim", schedule="im2col")
    expected = co.dual_max_pool.definition.reference(image, kernel)
    for found, wanted in zip(exe(image, kernel), expected, strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-4)
    assert passes(exe) == 1
    assert "for each element" not in exe.explain()
    calls = exe.profile(image, kernel).calls
    assert max(call.executed for call in calls if call.name == "DataCopyPad") == 38 * 39
