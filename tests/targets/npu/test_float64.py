"""float64 inside a declaration, which an NPU computes exactly or refuses."""

import operator

import numpy as np
import pytest
from tvm import te, tirx

import compiler_ops as co
from compiler_ops import dtypes
from compiler_ops.targets.sim import Program

RANDOM = np.random.default_rng(0)
COMPARISONS = (operator.lt, operator.le, operator.gt, operator.ge, operator.eq)
NODES = (tirx.LT, tirx.LE, tirx.GT, tirx.GE, tirx.EQ)

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
targets = pytest.mark.parametrize(
    "target", ["ascend+sim", "mlu+sim", pytest.param("mlu:590+sim", marks=pytest.mark.slow)]
)


def wide(element):
    return element.astype("float64")


def elementwise(formulas):
    """An operator with a result for each expression of `formulas(a, b, alpha)`."""

    @co.operator(reference=lambda *args: None, runtime_scalars=("alpha",), widens=True)
    def each(a, b, alpha=1.0):
        count = len(formulas(a[0], b[0], alpha))
        return [
            te.compute(a.shape, lambda i: formulas(a[i], b[i], alpha)[n])  # noqa: B023
            for n in range(count)
        ]

    return each


def assert_same(results, expected):
    """Bit for bit, except among NaNs."""
    for number, (result, wanted) in enumerate(zip(results, expected, strict=True)):
        assert result.dtype == wanted.dtype, number
        np.testing.assert_array_equal(result, wanted, str(number))
        if wanted.dtype.kind == "f":
            signs = (np.signbit(x) & ~np.isnan(x) for x in (result, wanted))
            np.testing.assert_array_equal(*signs, str(number))


def pairs_of(dtype, count):
    """Every pair of edges, any bits, neighbours that cancel, and short numbers that tie."""
    info, bits = np.finfo(dtype), f"uint{8 * dtypes.itemsize(dtype)}"
    edges = [0, 0.5, 1, 1.5, 2.5, 3, 2.0**52 - 0.5, 2.0**63, 2.0**64, 1 + info.eps, np.inf, np.nan]
    edges += [info.max, info.tiny, info.smallest_subnormal, 3 * info.smallest_subnormal, 2.0**-150]
    edges = np.array([*edges, *np.negative(edges)], dtype)
    anything = RANDOM.integers(0, np.iinfo(bits).max, (2, count), bits, endpoint=True)
    tiny = anything >> RANDOM.integers(1, 40, (2, count), bits)
    near = anything[0] + np.array([0, 1], bits)[:, None] * (anything[1] >> info.nexp - 4)
    short = (1 + RANDOM.integers(0, 9, (2, count)) * float(info.eps)) * RANDOM.choice(
        [-1, 1], count
    )
    short *= 2.0 ** RANDOM.integers(-30, 66, (2, count))
    every = np.array(np.meshgrid(edges, edges)).reshape(2, -1)
    parts = [every, short.astype(dtype), *(x.view(dtype) for x in (anything, tiny, near))]
    return np.concatenate(parts, axis=1)


def saturated(x, dtype):
    low, high = dtypes.extremes(dtype)
    return np.array([min(max(int(v), low), high) for v in np.nan_to_num(x).tolist()], dtype)


@targets
@pytest.mark.parametrize("count", [300, pytest.param(20_000, marks=pytest.mark.slow)])
def test_arithmetic_is_that_of_ieee_754(target, count):
    whole = ("int8", "int32", "uint32", "int64", "uint64")

    def formulas(a, b, _):
        x, y = (tirx.reinterpret("float64", bits) for bits in (a, b))
        floats = [x + y, x - y, x * y, x / y, te.abs(x), wide(a), wide(a.astype("uint64"))]
        floats += [f(x) for f in (te.sqrt, te.floor, te.ceil, te.trunc, tirx.nearbyint)]
        return [
            *(tirx.reinterpret("int64", value) for value in floats),
            *(node(x, y) for node in NODES),
            *(x.astype(dtype) for dtype in ("float32", "float16", *whole)),
        ]

    x, y = pairs_of("float64", count)
    results = list(elementwise(formulas)(x.view("int64"), y.view("int64"), target=target))
    floats = [x + y, x - y, x * y, x / y, abs(x), *(np.float64(x.view(t)) for t in whole[-2:])]
    floats += [f(x) for f in (np.sqrt, np.floor, np.ceil, np.trunc, np.rint)]
    results[: len(floats)] = [bits.view("float64") for bits in results[: len(floats)]]
    narrowed = [np.float32(x), np.float16(x), *(saturated(x, dtype) for dtype in whole)]
    assert_same(results, [*floats, *(compare(x, y) for compare in COMPARISONS), *narrowed])


@pytest.mark.parametrize("target", ["ascend+sim", "mlu:590+sim"])
def test_what_float32_gives_too_stays_in_vectors(target):
    def formulas(a, b, alpha):
        x, y = wide(a), wide(b)
        floats = [
            x + y,
            x - y,
            x * y,
            x / y,
            te.sqrt(x),
            te.floor(-x),
            tirx.Select(x < y, x, alpha),
        ]
        return [*(value.astype("float32") for value in floats), *(n(x, alpha) for n in NODES)]

    a, b = pairs_of("float32", 100)
    a[-3:] = np.nextafter(np.float32(0.1), np.float32([0, 0.1, 1]))
    x, y, each = np.float64(a), np.float64(b), elementwise(formulas)
    assert "scalar unit" not in each.compile(a, b, target=target).explain()
    for alpha in (0.1, 0.5, 1 + 1e-9, 1e300, -1e-300):
        floats = [x + y, x - y, x * y, x / y, np.sqrt(x), np.floor(-x), np.where(x < y, x, alpha)]
        expected = [*np.float32(floats), *(compare(x, alpha) for compare in COMPARISONS)]
        assert_same(each(a, b, alpha, target=target), expected)


@targets
@pytest.mark.parametrize("dtype", ["int32", "uint32", "int64"])
def test_integers_are_compared_with_floats_as_in_numpy(target, dtype):
    near = [n + step for n in (0, 2**24, -(2**24), 2**31, -(2**31), 2**53) for step in range(-2, 3)]
    whole = np.array(near).astype(dtype)
    floats = np.float32([*near, 0.5, -0.0, np.inf, -np.inf, np.nan])
    a, b = (x.ravel() for x in np.meshgrid(whole, floats))
    each = elementwise(lambda a, b, _: [node(wide(a), wide(b)) for node in NODES])
    assert_same(each(a, b, target=target), [compare(a, b) for compare in COMPARISONS])
    if dtype == "int32":
        assert "scalar unit" not in co.equal.compile(a, b, target=target).explain()
        assert_same([co.equal(b, a, target=target)], [a == b])


@targets
def test_a_run_time_scalar_keeps_its_digits(target):
    a, b = np.float32([[0.7, 1e-30, -3, 0.70000005], [1e9, 1e-40, 3, 1]])
    each = elementwise(lambda a, b, alpha: [((a - alpha) * b).astype("float32")])
    assert_same(each(a, b, 0.7, target=target), [np.float32((np.float64(a) - 0.7) * b)])
    assert "float64 arithmetic, which casting" in each.compile(a, b, target=target).explain()


def test_the_host_has_every_function_and_exports_it(tmp_path):
    @co.operator(
        reference=lambda x, alpha: x * np.float32(np.exp(alpha) - np.sqrt(1 + 2 * alpha)),
        runtime_scalars=("alpha",),
    )
    def scaled(x, alpha=1.0):
        factor = (te.exp(alpha) - te.sqrt(1 + 2 * alpha)).astype("float32")
        return te.compute(x.shape, lambda i: (x[i] * factor + alpha - alpha).astype("float32"))

    x = np.float32([1, -2, 3])
    exe = scaled.compile(x, 1e-4, target="ascend+sim")
    np.testing.assert_allclose(exe(x)[0], x * 1e-8, rtol=1e-3)
    assert "double" not in exe.source()
    folder = exe.export(tmp_path / "project", [x], gradient=False)
    sources = {name: (folder / name).read_text() for name in ("launcher.asc", "self_check.cpp")}
    assert Program(sources, chip="ascend", include=[folder]).run(folder=folder).status == 0


@targets
@pytest.mark.parametrize("shape", [(3, 5000), (400, 7)])
def test_sums_and_the_stages_between_launches(target, shape):
    @co.operator(reference=lambda x: None, widens=True)
    def centred(x):
        k = te.reduce_axis((0, x.shape[1]))
        total = te.compute(x.shape[:1], lambda i: te.sum(wide(x[i, k]), axis=k))
        last = x.shape[0] - 1
        return te.compute(total.shape, lambda i: (total[i] - total[last - i]).astype("int32"))

    x = RANDOM.integers(2**31 - 999, 2**31, shape, np.int32)
    total = x.sum(1)
    assert_same([centred(x, target=target)], [np.int32(total - total[::-1])])


@targets
def test_built_in_operators_that_use_it_inside(target):
    for start, step, dtype in ((16777216.0, 1.0, "int32"), (-1 / 3, 1 / 7, "float32")):
        expected = (start + np.arange(40) * step).astype(dtype)
        assert_same([co.arange(start, start + 39.5 * step, step, dtype, target=target)], [expected])
    tenths = (np.arange(-3, 37) / 10).astype(np.float32)
    assert_same([co.arange(-0.3, 3.65, 0.1, target=target)], [tenths])
    assert "float64" not in co.arange.compile(0.0, 999.0, 3.0, target=target).explain()
    image = np.ones((9, 9), np.float32)
    exe = co.dual_max_pool_backward.compile(image, image[:2, :2], image[1:, 1:], target=target)
    assert "float64" not in exe.explain()
    row = np.int32([[[[2**30 + 1, 2**30 + 5]]]])
    assert (co.resize(row, [1, 4], target=target) - 2**30).ravel().tolist() == [1, 2, 4, 5]


@targets
def test_other_functions_of_the_data_are_refused(target):
    logits, labels = np.zeros((5, 3), np.float32), np.zeros(5, np.int32)
    for loss in (co.focal_loss_sigmoid, co.focal_loss_sigmoid_backward):
        with pytest.raises(co.UnsupportedError, match=r'no float64.*prefer="high_precision"'):
            loss(logits, labels, prefer="ultrahigh_precision", target=target)
    each = elementwise(lambda a, b, alpha: [te.tanh(a * alpha).astype("float32")])
    with pytest.raises(co.UnsupportedError, match=r'tanh in it.*alpha.astype\("float32"\)'):
        each(logits[0], logits[0], target=target)
