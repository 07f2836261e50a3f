"""What the Ascend adds to the tests of products and attention: its layouts, phases and flags."""

import re

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from matrix_units import check, compiled, dequantised_layer, layer_arguments, numbers
from tvm import te

import compiler_ops as co
from compiler_ops.targets.extents import evaluate
from compiler_ops.targets.sim import Kernel, KernelFault

WIDE = pytest.mark.wide
SYNCHRONISATION = re.compile(
    r"^ +(CrossCore|SetFlag|WaitFlag|SyncAll|PipeBarrier|order_pipes).*\d*\);", re.M
)


def module_of(executable):
    return executable.kernels[0].binary.module


def workspace_bytes(executable):
    return sum(
        np.prod(x.shape) * np.dtype(x.dtype).itemsize for x in module_of(executable).workspaces
    )


def heads(count, groups, length, keys, depth, width=None, dtype="float16"):
    shapes = (count, length, depth), (groups, keys, depth), (groups, keys, width or depth)
    return [np.random.default_rng(shape).standard_normal(shape).astype(dtype) for shape in shapes]


def check_attention(arrays, knobs=None, **options):
    forced = {"schedule": "running_tiles", "knobs": knobs or {}}
    executable = co.attention.compile(*arrays, **options, target="ascend+sim", **forced)
    assert "scalar unit" not in executable.explain()
    error = {"float32": 2e-5, "float16": 2e-3}[arrays[0].dtype.name]
    expected = co.attention.definition.reference(*arrays, **options)
    np.testing.assert_allclose(executable(*arrays)[0], expected, error, error)
    return executable


def check_all(operator, *arrays, error=0):
    executable = compiled("ascend", operator, *arrays)
    for result, wanted in zip(
        executable(*arrays), operator.definition.reference(*arrays), strict=True
    ):
        np.testing.assert_allclose(result, wanted, error, error)
    return executable


@pytest.mark.parametrize("dtype", ["int8", "float32", pytest.param("float16", marks=WIDE)])
@pytest.mark.parametrize("is_turned", [True, pytest.param(False, marks=WIDE)])
def test_either_operand_may_lie_either_way(dtype, is_turned):
    x, y = (numbers((150, 45), dtype), numbers((150, 75), dtype, 1))
    x, y = (x, y) if is_turned else (x.T.copy(), y.T.copy())
    options = {"transpose_x": is_turned, "transpose_y": not is_turned}
    check("ascend", co.matmul, x, y, **options, knobs={"rows": 64, "columns": 96, "terms": 64})


@WIDE
@pytest.mark.parametrize(("dtype", "transpose_y"), [("float16", False), ("int8", True)])
def test_a_large_unaligned_operand_is_stored_in_strips(dtype, transpose_y):
    x, y = (
        numbers((2049, 769), dtype),
        numbers((1031, 769) if transpose_y else (769, 1031), dtype, 1),
    )
    executable = compiled("ascend", co.matmul, x, y, transpose_y=transpose_y, knobs={"terms": 128})
    assert "_strips" in executable.source()
    expected = x.astype("f") @ (y.T if transpose_y else y).astype("f")
    np.testing.assert_array_equal(executable(x, y)[0], expected)


@WIDE
def test_rows_may_be_further_apart_than_a_copy_reaches():
    x, y = co.Spec((5, "k"), "float16"), co.Spec(("k", "n"), "float16")
    executable = compiled("ascend", co.matmul, x, y)
    for k, n in ((65536, 3), (65535, 2), (3, 65537)):
        x, y = numbers((5, k), "float16"), numbers((k, n), "float16", 1)
        np.testing.assert_array_equal(executable(x, y)[0], (x.astype("f") @ y).astype("e"))


def test_a_convolution_stores_its_image_and_never_its_windows():
    x, w = co.Spec((4, 64, 30, 30), "float16"), co.Spec((64, 64, 5, 5), "float16")
    executable = compiled("ascend", co.conv2d, x, w, paddings=2)
    assert workspace_bytes(executable) == 2 * (4 * 64 * 34 * 34 + 64 * 64 * 25)


def test_dequantised_weights_are_never_stored_whole():
    specs = [co.Spec(x.shape, x.dtype.name) for x in layer_arguments(4, 4096, 4096)]
    assert workspace_bytes(compiled("ascend", dequantised_layer, *specs)) < 4096 * 4096


def _correlated(signal, taps):
    windows = np.lib.stride_tricks.sliding_window_view(signal.astype("f"), 7, 0)[::3, :, ::-2]
    return np.einsum("tck,fck->tf", windows, taps.astype("f"))


@co.operator(reference=_correlated)
def correlated(signal, taps):
    c, k = te.reduce_axis((0, taps.shape[1])), te.reduce_axis((0, 4))
    return te.compute(
        ((signal.shape[0] - 7) // 3 + 1, taps.shape[0]),
        lambda t, f: te.sum(
            signal[3 * t + 6 - 2 * k, c].astype("float32") * taps[f, c, k].astype("float32"), [c, k]
        ),
    )


def test_a_users_windows_may_run_backward():
    check("ascend", correlated, numbers((100, 20), "float16"), numbers((9, 20, 4), "float16", 1))


def product(left, right, rows, columns, depth, dtype="float32", name="product"):
    k = te.reduce_axis((0, depth))
    return te.compute(
        (rows, columns),
        lambda m, n: te.sum(left(m, k).astype(dtype) * right(k, n).astype(dtype), k),
        name=name,
    )


@co.operator(reference=lambda x, w, scales: x.astype("f") @ (w * scales.repeat(7, 1)).T)
def in_sevens(x, w, scales):
    return product(x, lambda k, n: w[n, k].astype("float16") * scales[n, k // 7], 5, 50, 98)


def test_a_group_of_terms_may_be_small_and_odd():
    x, w = numbers((5, 98), "float16"), numbers((50, 98), "int8", 1)
    check("ascend", in_sevens, x, w, numbers((50, 14), "float16", 2))


@co.operator(reference=lambda x, y, a: (x + a[0] + a[1] + a[2] + a[3]).astype("f") @ y + 1)
def of_many_arrays(x, y, a):
    sums = product(lambda m, k: x[m, k] + sum(a[n, m, k] for n in range(4)), y, 20, 30, 40)
    return te.compute(sums.shape, lambda m, n: sums[m, n] + 1)


def test_a_prologue_may_read_more_arrays_than_there_are_queues():
    shapes = (20, 40), (40, 30), (4, 20, 40)
    check("ascend", of_many_arrays, *(numbers(x, "float16", len(x)) for x in shapes))


def test_an_open_image_with_no_padding_takes_the_cube():
    x, w = numbers((2, 5, 9, 19), "float16"), numbers((21, 19, 1, 3), "float16", 1)
    options = {"data_format": "NHWC", "paddings": (3, 0)}
    executable = compiled(
        "ascend", co.conv2d, co.Spec(("n", "h", "w", 19), "float16"), w, **options
    )
    expected = co.conv2d.definition.reference(x, w, **options)
    np.testing.assert_array_equal(executable(x, w)[0], expected)


@co.operator(reference=lambda x, y, table: table[x.astype("i") @ y + 200])
def looked_up(x, y, table):
    sums = product(x, y, 20, 30, 16, "int32")
    return te.compute(sums.shape, lambda m, n: table[sums[m, n] + 200])


def test_a_check_waits_for_the_product_that_it_reads():
    x, y, table = numbers((20, 16), "int8"), numbers((16, 30), "int8", 1), numbers(400, "f", 2)
    executable = check("ascend", looked_up, x, y, table)
    x[7], y[:, 3] = 100, 1
    with pytest.raises(co.ArgumentError, match=r"\[7, "):
        executable(x, y, table)


@co.operator(reference=lambda x, y: (x.astype("f") @ y, -x))
def named_alike(x, y):
    other = te.compute(x.shape, lambda m, k: -x[m, k], name="y_parts")
    return product(x, y, 5, 20, 4000, name="y"), other


def test_a_users_stage_may_have_the_name_of_a_new_one():
    x, y = numbers((5, 4000), "float16"), numbers((4000, 20), "float16", 1)
    assert "is split" in check_all(named_alike, x, y).explain()


@pytest.mark.parametrize(("prefer", "is_exact"), [("high_precision", True), ("fast", False)])
def test_float32_drops_bits_only_when_asked_to(prefer, is_exact):
    builder = co.NetBuilder("product")
    result = builder.matmul(*(builder.create_input("float32", (32, 32), name) for name in "xy"))
    executable = builder.build().compile("ascend+sim", result, prefer=prefer)
    x = np.full((32, 32), 1 + 2**-20, np.float32)
    assert (executable(x, np.eye(32, dtype="f"))[0] == (x if is_exact else 1)).all()


def test_attention_skips_hidden_tiles_and_keeps_only_tiles_of_scores():
    arrays, knobs = heads(1, 1, 512, 512, 16), {"rows": 64, "keys": 64}
    causal, whole = (check_attention(arrays, knobs, causal=x) for x in (True, False))
    assert causal.profile(*arrays).bytes_read < 0.6 * whole.profile(*arrays).bytes_read
    long, longer = (co.Spec((n, 64), "float16") for n in (2**14, 2**17))
    sizes = {
        workspace_bytes(co.attention.compile(x, x, x, target="ascend")) for x in (long, longer)
    }
    assert len(sizes) == 1


def test_a_long_cache_is_dealt_to_the_cores():
    assert "runs on only" not in check_attention(heads(6, 2, 1, 12003, 32)).explain()


def _with_logsumexp(q, k, v):
    powers = np.exp(q.astype(float) @ k.T)
    return powers @ v / powers.sum(1, keepdims=True), np.log(powers.sum(1))


@co.operator(reference=_with_logsumexp)
def with_logsumexp(q, k, v):
    (length, depth), keys = q.shape, k.shape[0]
    scores = product(q, lambda d, j: k[j, d], length, keys, depth, name="scores")
    a, b = te.reduce_axis((0, keys)), te.reduce_axis((0, keys))
    peak = te.compute((length,), lambda i: te.max(scores[i, a], a))
    powers = te.compute(scores.shape, lambda i, j: te.exp(scores[i, j] - peak[i]))
    norm = te.compute((length,), lambda i: te.sum(powers[i, b], b))
    totals = product(powers, v, length, depth, keys)
    return (
        te.compute(totals.shape, lambda i, e: totals[i, e] / norm[i]),
        te.compute((length,), lambda i: peak[i] + te.log(norm[i])),
    )


def test_the_parts_of_a_cache_are_joined_for_each_result():
    arrays = [x[0] for x in heads(1, 1, 3, 1500, 16)]
    assert "are split" in check_all(with_logsumexp, *arrays, error=3e-3).explain()


@co.operator(reference=lambda x, y: np.concatenate([-x[..., 8:], x[..., :8]], -1).astype("f") @ y)
def rotated(x, y):
    k = te.reduce_axis((0, 16))

    def term(h, i, n):
        turned = te.if_then_else(k < 8, -x[h, i, k + 8], x[h, i, k - 8])
        return turned.astype("float32") * y[k, n].astype("float32")

    return te.compute((*x.shape[:2], y.shape[1]), lambda *place: te.sum(term(*place), k))


def test_a_guarded_operand_of_open_extents_is_packed_by_copies():
    y = numbers((16, 600), "float16", 1)
    executable = compiled("ascend", rotated, co.Spec(("h", "l", 16), "float16"), y)
    for shape in ((3, 201, 16), (1, 1, 16)):
        x = numbers(shape, "float16")
        np.testing.assert_array_equal(executable(x, y)[0], rotated.definition.reference(x, y))


def test_queries_may_have_one_element():
    check_attention(heads(2, 2, 40, 50, 1, 7))


@WIDE
@settings(max_examples=8, phases=[Phase.generate])
@given(st.data(), st.sampled_from(["float16", "float32"]), st.booleans())
def test_random_attentions(data, dtype, causal):
    def one_of(*values):
        return data.draw(st.sampled_from(values))

    groups, lengths = one_of(1, 3), (one_of(1, 2, 65, 131), one_of(2, 33, 257, 1201))
    widths = one_of(2, 24, 80, 300), one_of(2, 7, 64, 290)
    arrays = heads(groups * one_of(1, 4), groups, *lengths, *widths, dtype=dtype)
    knobs = {"rows": one_of(0, 16, 128), "keys": one_of(0, 64), "splits": one_of(0, 4)}
    check_attention(arrays, knobs, causal=causal)


SMALL = {"rows": 16, "columns": 32, "terms": 64, "splits": 1}
KERNELS = {
    "product": lambda: (
        co.matmul,
        [numbers((330, 320), "e"), numbers((320, 130), "e")],
        {"knobs": SMALL},
    ),
    "layer": lambda: (
        dequantised_layer,
        layer_arguments(400, 192, 2048),
        {"knobs": SMALL | {"rows": 96, "columns": 128}},
    ),
    "convolution": lambda: (
        co.conv2d,
        [numbers((12, 64, 30, 30), "e"), numbers((96, 64, 3, 3), "e")],
        {"knobs": SMALL},
    ),
    "attention": lambda: (
        co.attention,
        heads(9, 9, 150, 200, 32),
        {"knobs": {"rows": 32, "keys": 64}},
    ),
}


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[WIDE] * (x != "product")) for x in KERNELS]
)
def test_deleting_any_synchronisation_is_caught(name):
    """One more parameter says which to leave out, so that one compile serves for all."""
    operator, arrays, options = KERNELS[name]()
    module = module_of(operator.compile(*arrays, **options, target="ascend"))
    (launch,), lines = module.launches, []

    def optional(found):
        lines.append(found[0].strip())
        return f"if (left_out != {len(lines)}) {found[0]}"

    head, body = module.source.split(f"void {launch.name}(")
    source = f"{head}void {launch.name}(int32_t left_out, {SYNCHRONISATION.sub(optional, body)}"
    kernel, tensors = (
        Kernel(source, entry=launch.name, chip="ascend"),
        [*module.parameters, *module.workspaces],
    )
    given = {tensor.name: np.zeros(tensor.shape, tensor.dtype) for tensor in tensors}
    given |= {tensor.name: array for tensor, array in zip(tensors, arrays, strict=False)}

    def is_caught(number):
        arguments = [np.int32(number), *(given[array] for array in launch.arrays)]
        try:
            kernel.run(arguments, evaluate(launch.grid[0], {}), auto_sync=False, estimate_only=True)
        except KernelFault:
            return True
        return False

    assert len(lines) > 20 and not is_caught(0)
    # The vector unit's barriers are placed for either arm of a test, so attention has some to spare.
    tried = [n for n, line in enumerate(lines, 1) if name != "attention" or "PIPE_V" not in line]
    assert [(n, lines[n - 1]) for n in tried if not is_caught(n)] == []


def test_a_mask_of_fewer_keys_than_a_tile_is_read_no_further():
    check_attention([*heads(1, 1, 17, 3, 16), np.array([True, False, True])], causal=True)
