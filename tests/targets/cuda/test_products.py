"""Products on the simulated tensor cores. Operands are small whole numbers, so every result is exact."""

import itertools
import re

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from tvm import te

import compiler_ops as co
from compiler_ops.benchmarks import cuda_matrices
from compiler_ops.targets import get_target
from compiler_ops.targets.cuda.machine_code import compiled_functions
from compiler_ops.targets.cuda.simulator import Call, Library
from compiler_ops.targets.sim import KernelFault

TARGET = "cuda+sim"
LARGE_TILES = {"blocks": 1}
RANDOM = np.random.default_rng(0)
wide = pytest.mark.wide


def whole(shape, dtype="float16"):
    return RANDOM.integers(0 if dtype == "uint8" else -3, 4, shape).astype(co.dtypes.NUMPY[dtype])


def exactly(exe, arrays, expected, schedule="tensor_core_tiles"):
    """The counters of a call that gives just that."""
    results = []
    counters = get_target(TARGET).profile(lambda: results.extend(exe(*arrays)))
    np.testing.assert_array_equal(results[0], expected.astype(results[0].dtype))
    assert [kernel.schedule for kernel in exe.kernels] == [schedule]
    return counters


def graph(write, *arrays, target=TARGET, **options):
    builder = co.NetBuilder("net")
    write(
        builder,
        *(builder.create_input(x.dtype.name, x.shape, f"x{n}") for n, x in enumerate(arrays)),
    )
    return builder.build().compile(target, **options)


def workspace_bytes(exe):
    module = exe.kernels[0].binary.module
    return sum(np.prod(x.shape_for({})) * co.dtypes.itemsize(x.dtype) for x in module.workspaces)


@pytest.mark.parametrize(
    ("dtype", "flips"),
    [
        ("float16", (False, False)),
        pytest.param("int8", (True, False), marks=wide),
        pytest.param("bfloat16", (True, True), marks=wide),
        pytest.param("int8", (False, True), marks=wide),
        pytest.param("float32", (False, True), marks=wide),
        pytest.param("float32", (True, False), marks=wide),
    ],
)
def test_each_layout_is_copied_in_words_and_meets_no_bank_conflict(dtype, flips):
    a, b = whole((144, 208), dtype), whole((208, 160), dtype)
    arrays = [
        np.ascontiguousarray(x.T) if flip else x for x, flip in zip((a, b), flips, strict=True)
    ]
    prefer = "fast" if dtype == "float32" else "high_precision"
    exe = graph(
        lambda net, x, y: net.matmul(x, y, *flips), *arrays, knobs=LARGE_TILES, prefer=prefer
    )
    counters = exactly(exe, arrays, a.astype(float) @ b.astype(float))
    assert counters.bank_conflicts == 0 and counters.shared_bytes > 48 * 1024
    assert sum(x.load_bytes for x in counters.arrays.values()) == 2 * (a.nbytes + b.nbytes)
    assert 256 * 256 * 208 <= counters.matrix_products <= 256**3
    assert (
        "cp.async" in exe.source() and "the matrix unit is used: the tensor cores" in exe.explain()
    )


@pytest.fixture(scope="module")
def any_size():
    return co.matmul.compile(
        co.Spec(("m", "k"), "float16"), co.Spec(("k", "n"), "float16"), target=TARGET
    )


SIZES = st.sampled_from([0, 1, 8, 13, 32, 33, 128, 129, 136])


@settings(max_examples=12, deadline=None, derandomize=True)
@given(m=SIZES, n=SIZES, k=SIZES)
def test_any_size(m, n, k, any_size):
    a, b = whole((m, k)), whole((k, n))
    exactly(any_size, [a, b], a.astype(float) @ b)


@pytest.mark.parametrize("k", [40, 41])
def test_a_nan_or_an_infinity_reaches_only_its_own_results(k, any_size):
    a, b = whole((19, k)), whole((k, 24))
    a[18, -1], a[3, 0], b[-1, 23] = np.nan, np.inf, -np.inf
    with np.errstate(invalid="ignore"):
        exactly(any_size, [a, b], (a.astype(float)[:, :, None] * b).sum(1))


def test_halves_add_up_in_float32(any_size):
    a = np.float16([[2048, *[1] * 1022, -2048]] * 2)
    exactly(any_size, [a, np.ones((1024, 8), np.float16)], np.full((2, 8), 1022))


def test_a_view_off_a_boundary(any_size):
    a, b = whole(1 + 17 * 72)[1:].reshape(17, 72), whole((72, 16))
    counters = exactly(any_size, [a, b], a.astype(float) @ b)
    assert next(iter(counters.arrays.values())).load_requests > 8 * 17 * 72 // (32 * 8)


def test_a_prologue_and_an_epilogue_are_fused():
    x, w, scale = whole((2, 24, 136)), whole((136, 72), "int8"), whole(72)

    def write(net, x, w, scale):
        net.relu(net.add(net.matmul(x, net.multiply(net.cast(w, "float16"), scale)), scale))

    exe = graph(write, x, w, scale)
    counters = exactly(
        exe, [x, w, scale], np.maximum(x.astype(float) @ (w * scale.astype(float)) + scale, 0)
    )
    assert (counters.launches, counters.bank_conflicts, workspace_bytes(exe)) == (1, 0, 0)


@wide
def test_a_users_own_product_of_packed_and_gathered_operands():
    @co.operator(reference=lambda *_: None)
    def lookup(table, rows, packed):
        k = te.reduce_axis((0, table.shape[1]), "k")

        def term(i, j):
            nibble = packed[k // 2, j] >> (k % 2 * 4).astype("uint8") & te.const(15, "uint8")
            return table[rows[i] % table.shape[0], k].astype("int32") * nibble.astype("int32")

        return te.compute((packed.shape[1], rows.shape[0]), lambda j, i: te.sum(term(i, j), axis=k))

    table, rows = whole((50, 96), "int8"), RANDOM.integers(0, 50, 37)
    packed = RANDOM.integers(0, 256, (48, 20), np.uint8)
    weights = np.stack([packed & 15, packed >> 4], 1).reshape(96, 20)
    exe = lookup.compile(table, rows, packed, target=TARGET)
    exactly(exe, [table, rows, packed], (table[rows].astype(int) @ weights).T)


@pytest.mark.parametrize(
    ("dtype", "layout", "channels", "groups", "stride"),
    [
        ("float16", "NCHW", 16, 1, 1),
        pytest.param("float16", "NHWC", 16, 1, 1, marks=wide),
        pytest.param("int8", "NHWC", 32, 2, 2, marks=wide),
        pytest.param("bfloat16", "NCHW", 3, 1, 2, marks=wide),
    ],
)
def test_a_convolution_stores_no_patches(dtype, layout, channels, groups, stride):
    x, w = whole((3, channels, 19, 20), dtype), whole((24, channels // groups, 3, 3), dtype)
    expected = torch.conv2d(
        *(torch.tensor(a.astype(float)) for a in (x, w)), None, stride, 1, 1, groups
    ).numpy()
    if layout == "NHWC":
        x, expected = (np.ascontiguousarray(a.transpose(0, 2, 3, 1)) for a in (x, expected))
    exe = co.conv2d.compile(
        x, w, (stride,) * 2, (1, 1), groups=groups, data_format=layout, target=TARGET
    )
    assert exactly(exe, [x, w], expected).bank_conflicts == 0 and workspace_bytes(exe) <= w.nbytes


@pytest.mark.parametrize(
    ("dtype", "rows", "flips", "schedule"),
    [
        ("float16", 1, False, "streamed_rows"),
        pytest.param("float32", 3, True, "streamed_rows", marks=wide),
        pytest.param("int8", 1, True, "streamed_rows", marks=wide),
        pytest.param("float16", 5, False, "tensor_core_tiles", marks=wide),
        pytest.param("float32", 20, False, "split_tiles", marks=wide),
        pytest.param("float64", 20, True, "split_tiles", marks=wide),
    ],
)
def test_few_results_of_a_long_sum_are_shared_among_blocks(dtype, rows, flips, schedule):
    a, b = whole((rows, 8208), dtype), whole((8208, 32), dtype)
    arrays = [a, np.ascontiguousarray(b.T) if flips else b]
    exe = co.matmul.compile(*arrays, False, flips, target=TARGET)
    counters = exactly(exe, arrays, a.astype(float) @ b.astype(float), schedule)
    weights = counters.arrays["y_0"]
    assert exe.kernels[0].binary.module.launches[0].grid[0] >= 4 and "atomic" not in exe.source()
    assert weights.load_bytes == b.nbytes and weights.load_sectors <= 1.1 * weights.sectors_held


@wide
def test_open_rows_get_tiles_of_their_size_at_each_call():
    w = whole((1024, 1024))
    exe = co.matmul.compile(co.Spec(("rows", 1024), "float16"), w, target=TARGET)
    module = exe.kernels[0].binary.module
    (name,) = module.extents_for([(1, 1024), w.shape, (1, 1024)])
    chosen = [
        [n for n, x in enumerate(module.launches) if module.grid_for(x, {name: rows})]
        for rows in (0, 16, 17, 256, 257)
    ]
    assert chosen == [[], [0, 1], [2, 3], [2, 3], [4]]
    for rows in (3, 17):
        exactly(exe, [x := whole((rows, 1024)), w], x.astype(float) @ w)


@wide
def test_tiles_are_taken_in_bands():
    a, b = whole((11 * 16 - 3, 16)), whole((16, 40))
    exe = co.matmul.compile(a, b, target=TARGET, knobs={"rows": 16, "columns": 16})
    assert exactly(exe, [a, b], a.astype(float) @ b).blocks == 11 * 3


@wide
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "int8", "float32"])
def test_source_for_any_gpu_is_right_on_sm_75(dtype, monkeypatch):
    a, b = whole((20, 80), dtype), whole((80, 48), dtype)
    exe = graph(lambda net, x, y: net.matmul(x, y), a, b, prefer="fast")
    built = Library.__init__
    monkeypatch.setattr(
        Library, "__init__", lambda *a, **k: built(*a, **{**k, "chip": "cuda:sm_75"})
    )
    exactly(exe, [a, b], a.astype(float) @ b.astype(float))


@pytest.mark.parametrize(
    ("dtype", "rows", "target", "reason"),
    [
        ("float32", 64, "cuda", 'TF32, which would round them, needs compile(prefer="fast")'),
        ("float64", 64, "cuda", "it adds in float64"),
        ("int32", 64, "cuda", "the tensor cores take 8-bit integers"),
        ("bfloat16", 64, "cuda:sm_75", "sm_75 has no tensor cores for bfloat16"),
        ("float16", 1, "cuda", "with one row, reading the matrix takes all the time"),
    ],
)
def test_explain_says_why_the_tensor_cores_are_not_used(dtype, rows, target, reason):
    exe = co.matmul.compile(co.Spec((rows, 64), dtype), co.Spec((64, 64), dtype), target=target)
    assert re.search(f"the matrix unit is not used: .*{re.escape(reason)}", exe.explain())
    assert "mma.sync" not in exe.source()


def test_a_sum_that_is_declared_in_float64_is_not_added_in_float32():
    @co.operator(reference=lambda *_: None)
    def careful(w, x):
        k = te.reduce_axis((0, 512), "k")
        return te.compute((32,), lambda i: te.sum((w[i, k] * x[k]).astype("float64"), k))

    exe = careful.compile(co.Spec((32, 512), "float32"), co.Spec((512,), "float32"), target="cuda")
    assert (
        "streamed_rows: declined: it asks for each product to be added in float64" in exe.explain()
    )


def test_float32_arithmetic_on_halves_is_not_rounded_for_the_tensor_cores():
    @co.operator(reference=lambda *_: None)
    def thirds(x, w):
        k = te.reduce_axis((0, 32), "k")
        return te.compute(
            (32, 32),
            lambda i, j: te.sum(x[i, k].astype("float32") / 3 * w[k, j].astype("float32"), k),
        )

    half = co.Spec((32, 32), "float16")
    assert "mma.sync" not in thirds.compile(half, half, target="cuda").source()


@wide
@pytest.mark.parametrize("work", ["product", "attention"])
def test_deleting_any_barrier_or_wait_is_caught(work, monkeypatch):
    if work == "product":
        arrays = [whole((32, 576)), whole((576, 128))]
        exe = co.matmul.compile(*arrays, target=TARGET, knobs=LARGE_TILES)
    else:
        arrays = [whole((32, 16), "float32"), *whole((2, 130, 16), "float32")]
        cache = co.Spec(("keys", 16), "float32")
        exe = co.attention.compile(arrays[0], cache, cache, target=TARGET, knobs=LARGE_TILES)
    shifted = [np.insert(x, 0, 0)[1:].reshape(x.shape) for x in arrays]
    recorded, run = [], Library.run
    monkeypatch.setattr(Library, "run", lambda *a, **k: recorded.append(a[1]) or run(*a, **k))
    exe(*arrays)
    exe(*shifted) if work == "product" else exe(arrays[0], arrays[1][:0], arrays[2][:0])
    monkeypatch.undo()
    source, wait = exe.source(), r"__syncthreads\(\);|__syncwarp\(\);|await_copies<\d>\(\);"
    count = len(re.findall(wait, source))
    numbers = iter(range(count))
    # One build serves every deletion: a first launch says which wait the second is to skip.
    source = re.sub(wait, lambda found: f"if (skipped != {next(numbers)}) {found[0]}", source)
    module = Library(
        f"__device__ int skipped;\n__global__ void skip(int n) {{ skipped = n; }}\n{source}"
    )
    caught = []
    for number, calls in itertools.product(range(count), recorded):
        try:
            module.run([Call("skip", [np.int32(number)]), *calls])
        except KernelFault as fault:
            assert fault.findings[0].kind in ("shared-race", "uninitialised")
            caught.append(number)
    assert count > 5 and set(caught) == set(range(count))


@pytest.mark.parametrize(
    ("name", "capability"),
    [
        pytest.param(
            name,
            capability,
            marks=[]
            if (name, capability) == ("float16 square", 90)
            else wide
            if capability == 90
            else pytest.mark.slow,
        )
        for name in cuda_matrices.WORKS
        for capability in (75, 80, 90)
    ],
)
def test_nvcc_uses_the_tensor_cores_and_spills_nothing(name, capability):
    source = cuda_matrices.compiled(name, cuda_matrices.FULL_SIZE, "cuda").source()
    functions = compiled_functions(source, capability).values()
    loop = max(functions, key=lambda function: function.registers).main_loop
    has_none = name.startswith("float32") or (
        capability == 75 and name.startswith(("bfloat16", "TF32"))
    )
    assert loop["FFMA" if has_none else "IMMA" if name.startswith("int8") else "HMMA"] >= 8
    if capability >= 80:
        assert not any(function.spilled_bytes for function in functions)
        assert loop["LDGSTS"] or "odd" in name
