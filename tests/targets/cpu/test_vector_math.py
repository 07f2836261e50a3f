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
from tvm import te

import compiler_ops as co
from compiler_ops.targets import get_target
from compiler_ops.targets.cpu.hardware import Processor
from compiler_ops.targets.cpu.target import CpuTarget
from compiler_ops.targets.middle.functions.polynomial_exponentials import (
    ERROR_BOUNDS,
    RELATIVE_ERROR_BOUNDS,
)

POLYNOMIALS = [name for name, function in FUNCTIONS.items() if function.has_cheaper_forms]


@co.operator(reference=np.power)
def power(x, y):
    return te.compute(x.shape, lambda i: te.power(x[i], y[i]))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_stated_bound_in_float32(name):
    assert_within_its_bound(name, inputs(np.float32))


@pytest.mark.parametrize("name", POLYNOMIALS)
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


def test_pow():
    random = np.random.default_rng(0)
    special = np.array([*SPECIAL, 2.0**24 + 2, -(2.0**23) - 1], np.float32)
    x, y = (
        np.concatenate(
            [
                grid.ravel(),
                random.uniform(-limit, limit, 100000),
                np.round(random.uniform(-9, 9, 1000)),
            ]
        ).astype(np.float32)
        for grid, limit in zip(np.meshgrid(special, special), (30, 25), strict=True)
    )
    with np.errstate(all="ignore"):
        found = errors(power(x, y), np.power(x.astype(np.float64), y), last_place)
    assert found.max() <= ERROR_BOUNDS["pow"]


def test_every_bound_is_tested():
    assert {name.split()[0] for name in FUNCTIONS} | {"pow"} == set(ERROR_BOUNDS)


def test_other_functions_call_the_library_and_say_so():
    x = np.linspace(-1, 1, 37)
    np.testing.assert_allclose(apply(x, function=te.asin), np.arcsin(x), rtol=1e-15)
    assert "asin on float64 calls the C library" in apply.compile(x, function=te.asin).explain()
