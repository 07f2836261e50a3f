"""What is CUDA's own in fused attention: its engines, its traffic and its splits."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from tvm import te

import compiler_ops as co
from compiler_ops.targets import get_target
from compiler_ops.targets.launches import bytes_of

TARGET = "cuda+sim"
TOLERANCES = {"float16": 2e-3, "bfloat16": 2e-2, "float32": 3e-6, "float64": 1e-14}
RANDOM = np.random.default_rng(0)
wide = pytest.mark.wide


def normal(shape, dtype="float16"):
    return RANDOM.standard_normal(shape).astype(co.dtypes.NUMPY[dtype])


def by_torch(q, k, v, mask=None, causal=False):
    tensors = [
        x if x is None else torch.tensor(x if x.dtype == bool else x.astype(float))
        for x in (q, k, v, mask)
    ]
    return F.scaled_dot_product_attention(*tensors, is_causal=causal, enable_gqa=q.ndim > 2).numpy()


def agreeing(exe, arrays, expected, tolerance=None):
    """The counters of a fused call that gives that."""
    results = []
    counters = get_target(TARGET).profile(lambda: results.extend(exe(*arrays)))
    tolerance = tolerance or TOLERANCES[results[0].dtype.name]
    np.testing.assert_allclose(results[0].astype(float), expected, tolerance, tolerance)
    assert [kernel.schedule for kernel in exe.kernels] == ["running_tiles"]
    return counters


@pytest.mark.parametrize(
    ("dtype", "width"),
    [
        ("float16", 64),
        pytest.param("float32", 32, marks=wide),
        pytest.param("bfloat16", 128, marks=wide),
        pytest.param("float16", 80, marks=wide),
        pytest.param("float32", 128, marks=wide),
    ],
)
def test_causal_attention_is_one_launch_that_skips_hidden_tiles(dtype, width):
    q, k, v = normal((3, 384, width), dtype)
    exe = co.attention.compile(q, k, v, causal=True, target=TARGET, knobs={"blocks": 1})
    counters = agreeing(exe, [q, k, v], by_torch(q, k, v, causal=True))
    assert (counters.launches, counters.bank_conflicts, len(counters.arrays)) == (1, 0, 4)
    assert counters.arrays["k_0"].load_bytes == k.nbytes * (counters.blocks + 1) / 2
    assert (
        ("mma.sync" in exe.source())
        == ("matrix unit is used" in exe.explain())
        == (dtype != "float32")
    )


@pytest.fixture(scope="module")
def any_length():
    q, cache = co.Spec((4, "l", 32), "float16"), co.Spec((2, "s", 32), "float16")
    return co.attention.compile(q, cache, cache, co.Spec(("l", "s"), "bool"), target=TARGET)


@pytest.mark.parametrize(
    ("queries", "keys"), [(1, 1), (1, 1500), (8, 700), (9, 65), (70, 129), (3, 0), (0, 5)]
)
def test_any_lengths_with_hidden_tiles_and_rows(queries, keys, any_length):
    q, (k, v) = normal((4, queries, 32)), normal((2, 2, keys, 32))
    mask = RANDOM.random((queries, keys)) < 0.8
    mask[:, : keys * 2 // 3], mask[2:3] = False, False
    agreeing(any_length, [q, k, v, mask], by_torch(q, k, v, mask))


def test_one_query_is_split_along_a_long_cache_that_its_group_reads_once(any_length):
    q, (k, v) = normal((4, 1, 32)), normal((2, 2, 2048, 32))
    k[:, 700], k[:, 1500] = 500 * q[::2, 0], -500 * q[::2, 0]  # Scores of thousands.
    counters = agreeing(any_length, [q, k, v, np.ones((1, 2048), bool)], by_torch(q, k, v))
    assert counters.launches == 2 and counters.blocks > 2 * 8
    assert counters.arrays["k_0"].load_bytes == k.nbytes


def test_memory_grows_with_the_length_at_most(any_length):
    module = any_length.kernels[0].binary.module

    def workspace(length):
        rows, cache = (4, length, 32), (2, length, 32)
        extents = module.extents_for([rows, cache, cache, (length, length), rows])
        return sum(bytes_of(tensor, extents) for tensor in module.workspaces)

    assert workspace(2**16) <= 2**16 * 4 * 32


@co.operator(reference=lambda *_: None)
def windowed(q, k, v):
    """Transposed operands, a soft cap and a window. It also gives each row's logsumexp."""
    (depth, rows), keys = q.shape, k.shape[1]
    d, j, n, m = (te.reduce_axis((0, extent)) for extent in (depth, keys, keys, keys))
    wide = "int32" if q.dtype == "int8" else "float32"
    dots = te.compute(
        (rows, keys), lambda i, s: te.sum(q[d, i].astype(wide) * k[d, s].astype(wide), d)
    )

    def score(i, s):
        capped = te.tanh(dots[i, s].astype("float32") / 50) * 5
        return te.if_then_else(te.all(s <= i + 600, s > i + 20), capped, -np.inf)

    scores = te.compute((rows, keys), score)
    peak = te.compute((rows,), lambda i: te.max(scores[i, j], j))
    powers = te.compute((rows, keys), lambda i, s: te.exp(scores[i, s] - peak[i]))
    norm = te.compute((rows,), lambda i: te.sum(powers[i, n], n))
    logsumexp = te.compute((rows,), lambda i: peak[i] + te.log(norm[i]))
    totals = te.compute(
        (rows, v.shape[0]), lambda i, e: te.sum(powers[i, m] * v[e, m].astype("float32"), m)
    )
    return te.compute(totals.shape, lambda i, e: totals[i, e] / norm[i]), logsumexp


@wide
@pytest.mark.parametrize(
    ("dtype", "depth", "blocks"),
    [("float16", 48, 1), ("float32", 20, 108), ("int8", 32, 108), ("float16", 264, 1)],
)
def test_a_users_variant(dtype, depth, blocks):
    q, k = ((3 * normal((depth, n))).astype(dtype) for n in (80, 720))
    v = normal((24, 720), "float32" if dtype == "float32" else "float16")
    distance = np.arange(720) - np.arange(80)[:, None]
    scores = np.tanh(q.T.astype(float) @ k.astype(float) / 50) * 5
    powers = np.exp(np.where((distance <= 600) & (distance > 20), scores, -np.inf))
    exe = windowed.compile(q, k, v, target=TARGET, knobs={"blocks": blocks})
    agreeing(exe, [q, k, v], powers @ v.T / powers.sum(1, keepdims=True), TOLERANCES[v.dtype.name])
    np.testing.assert_allclose(exe(q, k, v)[1], np.log(powers.sum(1)), 1e-5)


@wide
def test_float32_uses_tf32_only_when_asked():
    q, k, v = normal((3, 2, 70, 32), "float32")
    builder = co.NetBuilder("net")
    builder.attention(*(builder.create_input("float32", q.shape, name) for name in "qkv"))
    exe = builder.build().compile(TARGET, prefer="fast")
    assert agreeing(exe, [q, k, v], by_torch(q, k, v), 3e-3).bank_conflicts == 0
    assert exe.source().count("mma_tf32_tf32(") == 3
    assert "tf32" not in builder.build().compile("cuda").source()


@wide
def test_float64():
    q, (k, v) = normal((3, 70), "float64"), normal((2, 600, 70), "float64")
    agreeing(co.attention.compile(q, k, v, target=TARGET), [q, k, v], by_torch(q, k, v))


@wide
def test_a_projection_in_the_same_declaration_gets_the_tensor_cores_too():
    @co.operator(reference=lambda *_: None)
    def projected(x, w, k, v):
        n = te.reduce_axis((0, w.shape[0]))
        q = te.compute((x.shape[0], w.shape[1]), lambda i, d: te.sum(x[i, n] * w[n, d], n))
        return co.attention.definition.declaration(q, k, v, scale=0.125)

    x, w, (k, v) = normal((40, 48)), normal((48, 64)) / np.float16(7), normal((2, 90, 64))
    exe = projected.compile(x, w, k, v, target=TARGET)
    counters = agreeing(exe, [x, w, k, v], by_torch(x.astype(float) @ w, k, v), 4e-3)
    assert counters.launches == exe.source().count("extern __shared__") == 2
