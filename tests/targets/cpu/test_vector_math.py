"""The vector math against the C library in higher precision, on a sample of inputs."""

import numpy as np
import pytest
from math_functions import (
    FUNCTIONS,
    SPECIAL,
    apply,
    assert_within_its_bound,
    errors,
    inputs,
    last_place,
    size,
)
from tvm import te, tirx

import compiler_ops as co
from compiler_ops.targets import get_target
from compiler_ops.targets.cpu.hardware import Processor
from compiler_ops.targets.cpu.target import CpuTarget
from compiler_ops.targets.middle.functions.polynomial_exponentials import (
    ERROR_BOUNDS,
    RELATIVE_ERROR_BOUNDS,
)
from compiler_ops.targets.middle.functions.powers import SHORTCUT_ERROR_BOUND, SHORTCUTS

POLYNOMIALS = [name for name, function in FUNCTIONS.items() if function.has_cheaper_forms]


in_both_floats = pytest.mark.parametrize(
    "dtype", [np.float32, pytest.param(np.float64, marks=pytest.mark.wide)]
)


def pairs(dtype):
    """Every two special values, then numbers of every size, usual ones, whole ones and some near 1."""
    random = np.random.default_rng(0)
    special = np.array([*SPECIAL, 2.0**24 + 2, -(2.0**23) - 1, 2.0**53 + 2], dtype)
    x, y = (
        [
            grid.ravel(),
            random.integers(0, 256, 20011 * special.itemsize, np.uint8).view(dtype),
            random.uniform(-limit, limit, 100000),
            np.round(random.uniform(-9, 9, 1000)),
        ]
        for grid, limit in zip(np.meshgrid(special, special), (30, 25), strict=True)
    )
    x.append(random.uniform(0.7, 1.42, 20000))
    y.append(random.uniform(-1.1, 1.1, 20000) * np.log(np.finfo(dtype).max) / np.log(x[-1]))
    return (np.concatenate([part.astype(dtype) for part in parts]) for parts in (x, y))


def largest_error(result, function, x, y):
    with np.errstate(all="ignore"):
        wide = np.float64 if x.dtype == np.float32 else np.longdouble
        return errors(result, function(x.astype(wide), wide(y)), last_place).max()


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_stated_bound_in_float32(name):
    assert_within_its_bound(name, inputs(np.float32))


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=() if n in POLYNOMIALS else pytest.mark.wide) for n in FUNCTIONS]
)
def test_the_stated_bound_in_float64(name):
    assert_within_its_bound(name, inputs(np.float64))


@pytest.mark.parametrize("prefer", RELATIVE_ERROR_BOUNDS)
@pytest.mark.parametrize("name", POLYNOMIALS)
def test_the_stated_bound_of_each_preference(name, prefer):
    function, x = FUNCTIONS[name], inputs(np.float32)
    result = apply(x, function=function.declared, prefer=prefer)
    with np.errstate(all="ignore"):
        found = errors(result, function.exact(x.astype(np.float64)), size)
    assert found.max() <= RELATIVE_ERROR_BOUNDS[prefer]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_stated_bound_without_fused_multiply_adds(name):
    """On Arm, which always has them, it runs the code that such a processor gets."""

    class Unfused(Processor):
        has_fma = False

    host = get_target("cpu").processor
    host = host.limited_to("sse4") if host.triple.startswith("x86") else host
    target = CpuTarget(Unfused(host.triple, host.model, host.features))
    assert_within_its_bound(name, inputs(np.float32), target)


@in_both_floats
def test_pow(dtype):
    x, y = pairs(dtype)
    assert largest_error(co.pow(x, y), np.power, x, y) <= ERROR_BOUNDS["pow"]


@in_both_floats
def test_whole_powers_are_exact_where_they_fit(dtype):
    x, y = np.meshgrid(np.arange(-15, 16), np.arange(7))
    np.testing.assert_array_equal(co.pow(x.astype(dtype), y.astype(dtype)), x**y)


@in_both_floats
def test_pow_with_one_exponent(dtype):
    x = inputs(dtype, 4001)
    for y in (*SHORTCUTS, 4, -7, 1.5, np.inf, np.nan):
        bound = SHORTCUT_ERROR_BOUND if y in SHORTCUTS else ERROR_BOUNDS["pow"]
        # NumPy has shortcuts too, whose special values are not the C library's.
        assert largest_error(co.pow(x, y), np.power, x, np.full(x.shape, y)) <= bound, y


@in_both_floats
def test_atan2(dtype):
    x, y = pairs(dtype)
    assert largest_error(co.atan2(x, y), np.arctan2, x, y) <= ERROR_BOUNDS["atan2"]


@in_both_floats
def test_mod_is_exact(dtype):
    x, y = pairs(dtype)
    with np.errstate(all="ignore"):
        multiples = y * np.round(np.logspace(0, 17, len(y))).astype(dtype)
        x, y = np.concatenate([x, multiples, np.nextafter(multiples, 0)]), np.tile(y, 3)
        expected = np.mod(x, y)
    assert largest_error(co.mod(x, y), lambda *_: expected, x, y) == 0


@pytest.mark.parametrize(
    "dtype",
    [
        "int32",
        *(pytest.param(d, marks=pytest.mark.wide) for d in ("uint8", "int16", "uint32", "int64")),
    ],
)
def test_integers_are_divided_exactly(dtype):
    @co.operator(reference=lambda x, y: (x // y, x % y, np.fmod(x, y), x // y[0]))
    def divided(x, y):
        def results(i):
            both = (node(x[i], y[i]) for node in (tirx.FloorDiv, tirx.FloorMod, tirx.Mod))
            return *both, tirx.FloorDiv(x[i], y[0])

        return te.compute(x.shape, results)

    random, limits = np.random.default_rng(0), np.iinfo(dtype)
    x, y = random.integers(limits.min, limits.max, (2, 50021), dtype, endpoint=True)
    x >>= np.linspace(0, limits.bits - 1, len(x)).astype(dtype)
    y >>= random.integers(0, limits.bits, len(y), dtype)
    x[:99] = limits.min
    with np.errstate(all="ignore"):
        x[::2] = (x // y * y - random.integers(0, 2, len(x), dtype))[::2]
        for y[0] in np.array([7, 0, -1, limits.max]).astype(dtype):
            np.testing.assert_array_equal(divided(x, y), divided.definition.reference(x, y))


@pytest.mark.parametrize("dtype", ["int32", pytest.param("uint64", marks=pytest.mark.wide)])
def test_powers_of_integers_stop_with_the_longest_exponent(dtype):
    random, bits = np.random.default_rng(0), np.iinfo(dtype).bits
    x = random.integers(-9, 9, 1003).astype(dtype)
    y = random.integers(0, 2 ** (bits - 1), len(x), dtype) >> np.arange(len(x), dtype=dtype) // 16
    assert co.pow.compile(x, y).kernels[0].schedule == "short_powers"
    np.testing.assert_array_equal(co.pow(x, y), np.power(x, y))
    np.testing.assert_array_equal(co.pow(x, 11), np.power(x, 11))


def test_every_bound_is_tested():
    assert {name.split()[0] for name in FUNCTIONS} | {"pow", "atan2"} == set(ERROR_BOUNDS)


def test_other_functions_call_the_library_and_say_so():
    x = np.linspace(-1, 1, 37)
    np.testing.assert_allclose(apply(x, function=tirx.exp2), np.exp2(x), rtol=1e-15)
    assert "exp2 on float64 calls the C library" in apply.compile(x, function=tirx.exp2).explain()
