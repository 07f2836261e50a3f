"""Scatters, scans and sorts in vectors, against NumPy. Small tiles give small arrays many of them."""

import ml_dtypes
import numpy as np
import pytest
from tvm import te, tirx

import compiler_ops as co

NPUS = pytest.mark.parametrize("target", ["ascend+sim", "mlu+sim"])
WIDE = pytest.mark.wide
UFUNCS = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


def numbers(*shape, dtype="float32", low=-3, high=4):
    """Small whole numbers, whose sums are exact in any order."""
    return np.random.default_rng(shape).integers(low, high, shape).astype(dtype)


def floats(*shape, dtype="float32"):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def below(extent, *shape, dtype="int64"):
    return numbers(*shape, dtype=dtype, low=0, high=extent)


def compiled(target, operator, *inputs, tile=8192, **attributes):
    options = {"schedule": "irregular_tiles", "knobs": {"tile": tile}, "target": target}
    executable = operator.compile(*inputs, **attributes, **options)
    assert "serial body" not in executable.explain()
    return executable


def check(target, operator, *inputs, tile=8192, specs=None, **attributes):
    executable = compiled(target, operator, *(specs or inputs), tile=tile, **attributes)
    agree(executable, operator, *inputs, **attributes)
    return executable


def agree(executable, operator, *inputs, **attributes):
    expected = operator.definition.reference(*inputs, **attributes)
    expected = expected if isinstance(expected, list | tuple) else [expected]
    for found, wanted in zip(executable(*inputs), expected, strict=True):
        assert found.dtype == wanted.dtype
        wide = [x.astype("float32") if x.dtype == "bfloat16" else x for x in (found, wanted)]
        np.testing.assert_array_equal(*wide)


def opened(array, *names):
    shape = [name or extent for name, extent in zip(names, array.shape, strict=True)]
    return co.Spec(tuple(shape), array.dtype.name)


# Scans


def _composed(scale, shift, axis=0, reverse=False):
    order = slice(None, None, -1 if reverse else 1)
    scales, shifts = (np.moveaxis(x, axis, 0)[order].copy() for x in (scale, shift))
    for step in range(1, len(scales)):
        shifts[step : step + 1] += shifts[step - 1 : step] * scales[step : step + 1]
        scales[step : step + 1] *= scales[step - 1 : step]
    return [np.moveaxis(x[order], 0, axis) for x in (scales, shifts)]


@co.operator(reference=_composed, dtypes=["int32"])
def composed(scale, shift, axis=0, reverse=False):
    """Affine maps do not commute, and odd scales keep every earlier term in a wrapped total."""
    chained = te.comm_reducer(
        lambda a, b: (a[0] * b[0], a[1] * b[0] + b[1]),
        lambda *_: (tirx.const(1, "int32"), tirx.const(0, "int32")),
    )
    return co.scan(chained, [scale, shift], axis, reverse=reverse)


def maps(*shape):
    return numbers(*shape, dtype="int32") * 2 + 1, numbers(*shape, dtype="int32", high=100)


@NPUS
@pytest.mark.parametrize(
    ("shape", "axis", "reverse"),
    [
        ((20011,), 0, True),
        pytest.param((3, 9000), 1, False, marks=pytest.mark.slow),
        pytest.param((3001, 7), 1, True, marks=WIDE),
        pytest.param((5003, 3), 0, True, marks=pytest.mark.slow),
        pytest.param((2, 301, 150), 1, True, marks=WIDE),
        pytest.param((701, 5, 3), 1, False, marks=pytest.mark.slow),
        pytest.param((333, 277), 1, False, marks=pytest.mark.slow),
        pytest.param((45, 200, 2), 1, True, marks=pytest.mark.slow),
        pytest.param((2001, 70), 0, False, marks=pytest.mark.slow),
    ],
)
def test_a_scan_keeps_the_order_of_its_terms(target, shape, axis, reverse):
    check(target, composed, *maps(*shape), tile=2048, axis=axis, reverse=reverse)


@NPUS
@pytest.mark.parametrize(
    "axis", [pytest.param(1, marks=WIDE), pytest.param(0, marks=pytest.mark.slow)]
)
def test_a_scan_has_open_extents(target, axis):
    specs = [co.Spec(("rows", "columns"), "int32")] * 2
    executable = compiled(target, composed, *specs, axis=axis, reverse=True)
    for shape in ((1, 1), (0, 5), (5, 0), (2, 9001), (131, 70), (3001, 2)):
        agree(executable, composed, *maps(*shape), axis=axis, reverse=True)


@NPUS
@WIDE
def test_halves_add_up_in_float32(target):
    (totals,) = compiled(target, co.cumsum, co.Spec((4096,), "float16"))(np.ones(4096, np.float16))
    np.testing.assert_array_equal(totals, np.arange(1, 4097).astype(np.float16))


@NPUS
@pytest.mark.slow
def test_a_product_of_floats_is_not_regrouped(target):
    x = np.full((3, 700), 1e30, np.float32)
    x[:, 0] = 0
    np.testing.assert_array_equal(compiled(target, co.cumprod, x)(x)[0], np.zeros_like(x))


@NPUS
@pytest.mark.slow
@pytest.mark.parametrize(("shape", "axis"), [((7001,), 0), ((300, 9), 1), ((900, 3), 0)])
def test_a_running_maximum_keeps_positions_and_nan(target, shape, axis):
    x = numbers(*shape, high=1000)
    x.flat[x.size * 3 // 4] = np.nan
    check(target, co.cummax, x, axis=axis, tile=2048)


@NPUS
@pytest.mark.parametrize(
    ("shape", "axis", "dtype"),
    [
        pytest.param((7001,), 0, "int64", marks=WIDE),
        pytest.param((70, 45), 0, "uint64", marks=pytest.mark.slow),
        pytest.param((3, 900), 1, "int32", marks=pytest.mark.slow),
        pytest.param((3, 700), 1, "uint8", marks=pytest.mark.slow),
    ],
)
def test_a_sum_of_integers_carries_into_its_high_word(target, shape, axis, dtype):
    executable = check(target, co.cumsum, awkward(*shape, dtype=dtype), axis=axis, tile=2048)
    assert "scalar unit" not in executable.explain()


def test_what_vectors_cannot_hold_is_declined_with_a_reason():
    text = co.cumprod.compile(co.Spec((3, 50), "int64"), target="mlu").explain()
    assert "no vectors of int64" in text
    assert "serial body" in text


# Sorts


def _first(keys, axis=-1, count=None, descending=False):
    keys = keys if keys.dtype.kind in "iub" else keys.astype(np.float64)
    ranks = np.unique(keys, return_inverse=True)[1].reshape(keys.shape)
    order = np.argsort(-ranks if descending else ranks, axis, kind="stable").astype(np.int32)
    return order if count is None else order.take(range(count), axis)


@co.operator(reference=_first, dtypes=co.dtypes.ALL)
def first(keys, axis=-1, count=None, descending=False):
    return co.sort_order(keys, axis, count, descending=descending)


def awkward(*shape, dtype="float32"):
    """Many ties, and every kind of number."""
    random, kind = np.random.default_rng(shape), co.dtypes.NUMPY[dtype]
    if dtype in co.dtypes.FLOATS:
        info = ml_dtypes.finfo(kind)
        sizes = [0, np.inf, np.nan, info.max, info.smallest_subnormal, *random.random(200)]
        pool = np.array([*sizes, *(-x for x in sizes), -0.0]).astype(kind)
    else:
        info = np.iinfo(kind)
        pool = random.integers(info.min, info.max, 200, kind, endpoint=True)
        pool = np.concatenate([pool, pool ^ 1, np.array([info.min, info.max, 0], kind)])
    return random.choice(pool, shape)


@NPUS
@pytest.mark.parametrize(
    ("shape", "dtype", "axis", "count", "descending"),
    [
        ((2, 1500), "float32", 1, None, False),
        pytest.param((83, 150), "float32", 1, 7, True, marks=WIDE),
        pytest.param((2, 3300), "int32", 1, 9, False, marks=WIDE),
        pytest.param((70, 45), "int64", 0, 3, True, marks=pytest.mark.slow),
        pytest.param((5003,), "int32", 0, 1100, True, marks=pytest.mark.slow),
        pytest.param((2, 9, 45), "float16", 1, None, False, marks=pytest.mark.slow),
        pytest.param((41, 2100), "float32", 1, 30, True, marks=pytest.mark.slow),
        pytest.param((1300, 2), "int64", 0, None, False, marks=pytest.mark.slow),
        pytest.param((3, 300), "uint64", 1, None, True, marks=pytest.mark.slow),
        pytest.param((300, 5), "uint32", 1, None, False, marks=pytest.mark.slow),
        pytest.param((3, 700), "int8", 1, None, False, marks=pytest.mark.slow),
    ],
)
def test_a_sort_is_stable_and_puts_nan_last(target, shape, dtype, axis, count, descending):
    keys = awkward(*shape, dtype=dtype)
    check(target, first, keys, tile=1024, axis=axis, count=count, descending=descending)


@NPUS
@WIDE
def test_a_sort_has_open_extents(target):
    executable = compiled(target, first, co.Spec(("rows", "columns"), "float32"))
    for shape in ((1, 1), (0, 5), (5, 0), (1, 4200), (43, 30), (2, 1024)):
        agree(executable, first, awkward(*shape))


def test_the_ascend_sorts_with_its_own_instructions():
    source = compiled("ascend", first, co.Spec((8, 500), "float32")).source()
    assert "Sort32(" in source
    assert "MrgSort(" in source


# Scatters


def _scattered(x, updates, index, axis=0, reducer="add"):
    result = x.astype(co.dtypes.computed_in(x.dtype.name))
    for at in np.ndindex(index.shape):
        if index[at] >= 0:
            place = (
                (*at[:axis], index[at]) if index.ndim > 1 else (*[slice(None)] * axis, index[at])
            )
            new = updates[at if index.ndim > 1 else (*[slice(None)] * axis, *at)]
            result[place] = new if reducer == "assign" else UFUNCS[reducer](result[place], new)
    return result.astype(x.dtype)


@co.operator(reference=_scattered, integers=["index"], dtypes=co.dtypes.ALL)
def scattered(x, updates, index, axis=0, reducer="add"):
    """An index of one axis places slices. Any other follows the leading axes. -1 skips an update."""

    def update(*i):
        at = index(*i[: index.ndim]) if index.ndim > 1 else index(i[axis])
        rest = i[index.ndim :] if index.ndim > 1 else i[axis + 1 :]
        return (*i[:axis], at, *rest), updates(*i), at >= 0

    return co.scatter(x, updates.shape, update, reducer)


def some_skipped(extent, *shape):
    return below(extent + 1, *shape) - 1


@NPUS
@pytest.mark.parametrize(
    ("rows", "count", "width", "dtype", "reducer"),
    [
        (90, 1500, 70, "float32", "add"),
        pytest.param(90, 1500, 33, "float16", "assign", marks=pytest.mark.slow),
        pytest.param(3, 400, 700, "float32", "add", marks=pytest.mark.slow),
        pytest.param(50, 300, 37, "float16", "max", marks=pytest.mark.slow),
        pytest.param(50, 300, 37, "int8", "mul", marks=pytest.mark.slow),
        pytest.param(50, 300, 5, "int64", "add", marks=pytest.mark.slow),
        pytest.param(50, 300, 64, "float32", "min", marks=pytest.mark.slow),
    ],
)
def test_updates_of_a_row_take_effect_in_order(target, rows, count, width, dtype, reducer):
    """A sum of these floats in any other order would round otherwise."""
    make = floats if dtype.startswith("float") else numbers
    x, updates = make(rows, width, dtype=dtype), make(count, width, dtype=dtype)
    check(target, scattered, x, updates, some_skipped(rows, count), tile=2048, reducer=reducer)


@NPUS
@pytest.mark.parametrize(
    ("shape", "over", "reducer"),
    [
        pytest.param((300, 20), (300, 9), "add", marks=pytest.mark.slow),
        pytest.param((2, 3000), (2, 700, 4), "add", marks=WIDE),
        pytest.param((3, 7, 50), (3, 7, 2100), "assign", marks=pytest.mark.slow),
        pytest.param((1, 900000), (1, 300), "max", marks=pytest.mark.slow),
    ],
)
def test_updates_of_an_element_take_effect_in_order(target, shape, over, reducer):
    inputs = floats(*shape), floats(*over), some_skipped(shape[-1], *over)
    check(target, scattered, *inputs, tile=2048, axis=len(shape) - 1, reducer=reducer)


@NPUS
@WIDE
def test_a_scatter_has_open_extents(target):
    shapes = ("rows", "width"), ("count", "width"), ("count",)
    specs = map(co.Spec, shapes, ("float32", "float32", "int64"))
    executable = compiled(target, scattered, *specs)
    for rows, count, width in ((1, 1, 1), (5, 0, 3), (5, 3, 0), (9, 30, 1500), (700, 5000, 3)):
        inputs = floats(rows, width), floats(count, width), some_skipped(rows, count)
        agree(executable, scattered, *inputs)


@NPUS
@pytest.mark.parametrize(
    ("name", "tokens"),
    [
        pytest.param("scatter_assign", 3, marks=WIDE),
        pytest.param("scatter_add", 90, marks=pytest.mark.slow),
    ],
)
def test_a_cache_is_written_in_place_in_a_time_that_ignores_its_size(target, name, tokens):
    operator, new, at = getattr(co, name), floats(2, 50, tokens, 40), below(tokens - 1, tokens)
    builder = co.NetBuilder("write")
    cache = builder.create_input("float32", (2, 50, "length", 40), "cache")
    given = (builder.create_input(x.dtype.name, x.shape, f"x{x.ndim}") for x in (new, at))
    builder.update(cache, builder.apply(operator, cache, *given, axis=2))
    executable, cycles = builder.build(outputs=[]).compile(target), []
    assert "serial body" not in executable.explain()
    for length in (100, 400):
        array = floats(2, 50, length, 40)
        expected = _scattered(array, new, at, 2, name.removeprefix("scatter_"))
        cycles.append(co.targets.get_target(target).profile(lambda x=array: executable(x, new, at)))
        np.testing.assert_array_equal(array, expected)
    assert cycles[1].kernel_cycles < 1.1 * cycles[0].kernel_cycles


@NPUS
@WIDE
def test_tokens_are_turned_on_their_way_into_a_cache(target):
    """Consecutive positions take a path of their own, so those are tried, and near misses."""
    builder = co.NetBuilder("write")
    shapes = (1, 3, 1300, 64), (1, 3, "tokens", 64), (1300, 32), (1300, 32)
    cache, *given = (builder.create_input("float32", x, f"x{n}") for n, x in enumerate(shapes))
    at = builder.create_input("int64", ("tokens",), "at")
    builder.update(cache, builder.scatter_assign(cache, builder.rope(*given, at), at, axis=2))
    executable, cycles = builder.build(outputs=[]).compile(target), []
    assert "serial body" not in executable.explain()
    cos, sin, rising = *numbers(2, 1300, 32), np.arange(1100) + 9
    for positions in (
        rising,
        np.minimum(rising, 1107),
        rising[::-1].copy(),
        rising[:1],
        rising[:0],
    ):
        array, new = numbers(1, 3, 1300, 64), numbers(1, 3, len(positions), 64)
        turned = co.rope.definition.reference(new, cos, sin, positions)
        expected, inputs = (
            _scattered(array, turned, positions, 2, "assign"),
            (array, new, cos, sin, positions),
        )
        cycles.append(co.targets.get_target(target).profile(lambda x=inputs: executable(*x)))
        np.testing.assert_array_equal(array, expected)
    assert cycles[0].kernel_cycles < cycles[1].kernel_cycles


def _bag_gradient(table, upstream, ids, weights):
    result = table.copy()
    for bag, k in np.ndindex(ids.shape):
        result[ids[bag, k]] += upstream[bag].astype(np.float32) * weights[bag, k]
    return result


@co.operator(reference=_bag_gradient, integers=["ids"])
def bag_gradient(table, upstream, ids, weights):
    def update(bag, k, j):
        return (ids[bag, k], j), upstream[bag, j].astype("float32") * weights[bag, k]

    return co.scatter(table, (*ids.shape, table.shape[1]), update, "add")


@NPUS
@WIDE
def test_the_value_of_an_update_may_be_a_formula(target):
    inputs = (
        numbers(200, 96),
        numbers(130, 96, dtype="float16"),
        below(200, 130, 7),
        numbers(130, 7),
    )
    executable = check(target, bag_gradient, *inputs, tile=2048)
    assert (
        executable.profile(*inputs, estimate_only=True).cycles == executable.profile(*inputs).cycles
    )
