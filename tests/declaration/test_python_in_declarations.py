"""Python's own constructs inside a declaration mean what they mean in NumPy, or are refused."""

import functools
import math
import os
import types
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from tvm import te, tirx, topi

import compiler_ops as co

SPECIAL = np.array([np.nan, np.inf, -np.inf, -0.0, 0.0, -3.0, 0.7], np.float32)


def declared(function, **options):
    return co.operator(reference=NotImplementedError, name="user", **options)(function)


def stage(shape, function, *tensors):
    return te.compute(shape, lambda i: function(*tensors, i))


def mapped(*elements, **options):
    """An operator with a result for each function of `(x, i)`."""
    return declared(lambda x: [stage(x.shape, f, x) for f in elements], **options)


def assert_same(result, expected):
    assert result.dtype == expected.dtype
    np.testing.assert_array_equal(result, expected)
    numbers = expected == expected
    np.testing.assert_array_equal(np.signbit(result[numbers]), np.signbit(expected[numbers]))


# Branches


@pytest.mark.parametrize(
    "element",
    [
        lambda x, i: x[i] if i == 0 else -x[i],
        lambda x, i: x[i] if x[i] != 3 else -x[i],
        lambda x, i: te.if_then_else(i == 0 or i == 1, x[i], -x[i]),
        lambda x, i: te.if_then_else(i != 0 and x[i] > 1, x[i], -x[i]),
        lambda x, i: te.if_then_else(not i == 0, x[i], -x[i]),  # noqa: SIM201
        lambda x, i: x[i] if i in (0, 2) else -x[i],
        lambda x, i: x[i] if i not in range(2) else -x[i],
        lambda x, i: x[i] if i in {0, 2} else -x[i],
        lambda x, i: x[i] if x[i] == x[i] else -x[i],
        lambda x, i: x[i] if x.shape[0] == 7 else -x[i],
        lambda x, i: x[i] if x.shape == (7,) else -x[i],
        lambda x, i: x[i] if x.shape != [7] else -x[i],
        lambda x, i: x[i] if 7 in x.shape else -x[i],
        lambda x, i: x[i] if x == 0 else -x[i],
    ],
)
def test_a_branch_on_what_only_the_kernel_knows_is_refused(element):
    line = element.__code__.co_firstlineno
    with pytest.raises(co.ArgumentError, match=rf"line {line}: .*te\.if_then_else"):
        mapped(element, runtime_extents={"x": ["n"]})(SPECIAL)


def test_a_branch_on_a_run_time_scalar_is_refused():
    def declaration(x, *, gain=0.0):
        return x if gain == 0 else x * 2

    with pytest.raises(co.ArgumentError, match=r"gain == 0.*te\.if_then_else"):
        declared(declaration, runtime_scalars=["gain"])(SPECIAL)


def test_in_is_refused_in_a_serial_body():
    def body(y, i):
        if y[i] in (1, 2):
            y[i] = 0

    with pytest.raises(co.ArgumentError, match="cannot branch"):
        declared(lambda x: co.sequential(body, updates=[x], over=x.shape))(np.arange(3))


def test_constants_and_equal_extents_are_decided():
    def declaration(x, y):
        assert x.shape == (x.shape[0], 2) == y.shape and x.shape != (1, 2, 3) and 2 in x.shape[1:]
        assert x.shape[0] + 1 == y.shape[0] + 1 and x.shape[0] not in (None, "same")
        assert tirx.const(0.5) == 0.5 and 1.0 / x.shape[1] != 0.25
        return x + y

    x = np.ones((3, 2), np.float32)
    assert declared(declaration, runtime_extents={"x": ["n"], "y": ["n"]})(x, x).sum() == 12


def test_tvm_is_as_it_was_outside_a_declaration():
    mapped(lambda x, i: x[i] * 0.0).infer(SPECIAL)
    a, b = tirx.Var("a", "float32"), tirx.Var("b", "float32")
    assert a in [b, a] and a not in {b} and isinstance(a * 0.0, tirx.FloatImm)


@pytest.mark.parametrize("target", ["cpu", "cuda+sim", "ascend+sim", "mlu+sim"])
def test_a_sum_of_bools_counts(target):
    def declaration(x):
        k = te.reduce_axis((0, x.shape[1]))
        return te.compute(x.shape[:1], lambda i: te.sum(x[i, k] > 0, axis=k))

    x = co.Maker("float32")((3, 300))
    assert_same(declared(declaration)(x, target=target), (x > 0).sum(1))


def test_topis_sum_of_bools_counts():
    assert declared(lambda x: topi.sum(x))(np.ones(3, bool)) == 3


# Constants

ARITHMETIC = [
    lambda v: v * 0.0,
    lambda v: 0 * v,
    lambda v: v + 0,
    lambda v: 0.0 - v,
    lambda v: v - 0.0,
    lambda v: 0.0 / v,
    lambda v: v / 0.0,
    lambda v: v * 1e300,
    lambda v: v * -0.0,
]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("target", ["cpu", "cuda+sim"])
def test_no_constant_is_folded_away(dtype, target):
    x = SPECIAL.astype(dtype)
    on_elements = mapped(*(lambda x, i, f=f: f(x[i]) for f in ARITHMETIC))
    on_tensors = declared(lambda x: [f(x) for f in ARITHMETIC])
    for operator in (on_elements, on_tensors):
        for result, formula in zip(operator(x, target=target), ARITHMETIC, strict=True):
            with np.errstate(all="ignore"):
                assert_same(result, formula(x))


WEAK = [
    (lambda x, i: x[i] * (1.0 / x.shape[0]), lambda x, i: x / 7),
    (lambda x, i: x[i] * te.sqrt(2.0), lambda x, i: x * math.sqrt(2)),
    (lambda x, i: x[i] + te.exp(-0.1 * i), lambda x, i: x + np.exp(-0.1 * i)),
    (
        lambda x, i: x[i] * te.if_then_else(i > 2, 0.1, 0.3),
        lambda x, i: x * np.where(i > 2, 0.1, 0.3),
    ),
    (lambda x, i: x[i] * tirx.Select(i > 2, 0.1, 0.3), lambda x, i: x * np.where(i > 2, 0.1, 0.3)),
    (lambda x, i: tirx.atan2(0.1, x[i]), lambda x, i: np.arctan2(0.1, x)),
    (lambda x, i: te.fmod(x[i], 0.3), lambda x, i: np.fmod(x, 0.3)),
    (lambda x, i: x[i] * te.power(1.1, i), lambda x, i: x * 1.1**i),
    (lambda x, i: (i * 0.1).astype("float64"), lambda x, i: i * 0.1),
    (lambda x, i: te.logaddexp(x[i] * 500, 0.1), lambda x, i: np.logaddexp(x * 500, 0.1)),
]


@pytest.mark.parametrize("extent", [None, "n"])
def test_python_floats_have_the_digits_of_the_float_that_they_meet(extent):
    x, others = co.Maker("float64")((7,)), np.ones(1, np.float32)
    alone = [
        (lambda x, i: 0.1, lambda x, i: x * 0 + 0.1),
        (lambda x, i: i / 3.0, lambda x, i: i / 3),
    ]

    def declaration(x, y=None):
        cases = WEAK + alone * (y is None)
        return [stage(x.shape, f, x) for f, _ in cases]

    operator = declared(declaration, runtime_extents={"x": [extent]})
    for results in (operator(x), operator(x, others)):
        for result, (_, formula) in zip(results, WEAK + alone, strict=False):
            assert result.dtype == np.float64
            np.testing.assert_allclose(result, formula(x, np.arange(7)), rtol=1e-14)


def test_python_floats_widen_nothing_and_a_cast_still_rounds():
    results = mapped(
        lambda x, i: x[i].astype("float32") * (1.0 / x.shape[0]),
        lambda x, i: x[i] * tirx.const(0.1, "float32"),
        lambda x, i: x[i] * (i * 0.1).astype("float32"),
    )(np.ones(3))
    tenth = np.float32(0.1)
    assert_same(results[0], np.full(3, 1 / 3, np.float32))
    assert_same(results[1], np.full(3, tenth, np.float64))
    assert_same(results[2], (np.arange(3, dtype=np.float32) * tenth).astype(np.float64))


def test_a_local_of_a_serial_body_has_the_digits_of_a_float64_declaration():
    def body(x, y, i):
        total = 0.1
        for k in range(x.shape[0]):
            total += x[k]
        y[0] = total

    x = np.full(3, 1 / 3)
    (y,) = declared(lambda x: co.sequential(body, reads=[x], updates=[x]))(x)
    assert y[0] == 0.1 + x[0] + x[1] + x[2]


@pytest.mark.parametrize("extent", [None, "n"])
def test_an_extent_beside_a_16_bit_float_is_not_rounded_to_one(extent):
    x = np.full(70_001, 60_000, np.float16)
    (y,) = mapped(lambda x, i: x[i] / x.shape[0], runtime_extents={"x": [extent]})(x)
    assert_same(y, (x.astype(np.float64) / 70_001).astype(np.float16))


@pytest.mark.parametrize(
    ("left", "right"), [("int32", "uint32"), ("int8", "uint8"), ("int64", "uint64")]
)
def test_integers_compare_by_value(left, right):
    a, b = np.array([-1, 5, 100], left), np.array([np.iinfo(right).max, 5, 7], right)
    tests = [
        lambda a, b: a < b,
        lambda a, b: b == a,
        lambda a, b: b >= a,
        lambda a, b: b > -1,
        lambda a, b: a <= 4.5,
        lambda a, b: a != 5.5,
        lambda a, b: b < math.inf,
    ]
    operator = declared(lambda a, b: [stage((3,), lambda f, i: f(a[i], b[i]), f) for f in tests])
    for result, test in zip(operator(a, b), tests, strict=True):
        assert result.tolist() == list(map(test, a.tolist(), b.tolist()))


@pytest.mark.parametrize("target", ["cpu", "ascend+sim"])
def test_a_loaded_integer_is_not_rounded_to_meet_a_loaded_float(target):
    def both(n, x):
        return [
            te.compute(n.shape, lambda i: n[i] == x[i]),
            te.compute(n.shape, lambda i: x[i] < n[i]),
        ]

    n, x = np.int32([2**24 + 1, 2**24, 2**31 - 1]), np.float32([2**24, 2**24, 2**31])
    np.testing.assert_array_equal(declared(both)(n, x, target=target), [n == x, x < n])


def test_a_large_integer_is_not_rounded_to_meet_a_python_float():
    (y,) = mapped(lambda x, i: x[i] > 16777216.0)(np.array([16777216, 16777217], np.int32))
    assert y.tolist() == [False, True]


# State

GAIN = 2


def helper(value):
    return value * 2


@dataclass
class Settings:
    gain: float = 2

    def __call__(self, value):
        return value * self.gain

    @property
    def twice(self):
        return 2 * GAIN


class Slotted:
    __slots__ = ("gain",)
    shared = 2


def changes(monkeypatch):
    """Functions of an element that multiply it by 2, and for each what makes that 3."""
    module, settings, slotted = types.ModuleType("config"), Settings(), Slotted()
    module.gain = slotted.gain = closed = 2
    table, array, tensor = {"gains": [2]}, np.array([2.0]), torch.tensor(2.0)
    space, name = types.SimpleNamespace(gain=2), "gain"
    bound = functools.partial(lambda gains, v: v * gains[0], table["gains"])
    monkeypatch.setenv("TEST_GAIN", "2")

    def rebind():
        nonlocal closed
        closed = 3

    def set_global(name, value):
        return lambda: monkeypatch.setitem(globals(), name, value)

    return {
        "a global": (lambda v: v * GAIN, set_global("GAIN", 3)),
        "a closure": (lambda v: v * closed, rebind),
        "a helper": (lambda v: helper(v), set_global("helper", lambda v: v * 3)),
        "a field": (lambda v: v * settings.gain, lambda: setattr(settings, "gain", 3)),
        "a callable": (settings, lambda: setattr(settings, "gain", 3)),
        "a method": (settings.__call__, lambda: setattr(settings, "gain", 3)),
        "a property": (lambda v: v * settings.twice / 2, set_global("GAIN", 3)),
        "a slot": (lambda v: v * slotted.gain, lambda: setattr(slotted, "gain", 3)),
        "a class": (
            lambda v: v * slotted.shared,
            lambda: monkeypatch.setattr(Slotted, "shared", 3),
        ),
        "a module": (lambda v: v * module.gain, lambda: setattr(module, "gain", 3)),
        "getattr": (lambda v: v * getattr(space, name), lambda: setattr(space, "gain", 3)),
        "a list": (lambda v: v * table["gains"][0], lambda: table["gains"].insert(0, 3)),
        "a partial": (bound, lambda: table["gains"].insert(0, 3)),
        "an array": (lambda v: v * float(array[0]), lambda: array.fill(3)),
        "a tensor": (lambda v: v * tensor.item(), lambda: tensor.fill_(3)),
        "getenv": (
            lambda v: v * int(os.getenv("TEST_GAIN")),
            lambda: monkeypatch.setenv("TEST_GAIN", "3"),
        ),
    }


with pytest.MonkeyPatch.context() as _patch:
    KINDS = list(changes(_patch))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("as_attribute", [False, True])
def test_a_declaration_is_traced_again_when_what_it_read_has_changed(
    kind, as_attribute, monkeypatch, builds
):
    function, change = changes(monkeypatch)[kind]
    if as_attribute:
        operator = declared(lambda x, *, f: te.compute(x.shape, lambda i: f(x[i])))
    else:
        operator = declared(lambda x: te.compute(x.shape, lambda i: function(x[i])))
    options, x = {"f": function} if as_attribute else {}, np.ones(3, np.float32)
    builder = co.NetBuilder()
    given = builder.create_input("float32", [3])

    before = builder.apply(operator, given, **options)
    assert operator(x, **options)[0] == operator(x, **options)[0] == 2
    change()
    after = builder.apply(operator, given, **options)
    assert operator(x, **options)[0] == operator(x, **options)[0] == 3
    assert builds == ["user", "user"]
    assert builder.build(outputs=builder.concat([before, after])).compile()(x)[0].sum() == 15


def test_what_a_declaration_changes_itself_traces_nothing_again():
    shapes = []

    def declaration(x):
        shapes.append(int(x.shape[0]))
        return x * GAIN

    operator = declared(declaration)
    for size in (2, 3, 2, 3, 2):
        operator(np.ones(size, np.float32))
    assert shapes == [2, 3]


def test_a_check_is_run_again_when_what_it_read_has_changed():
    limits = {"most": 5}

    def check(x):
        if x.shape[0] > limits["most"]:
            raise co.ArgumentError("too long")

    operator = declared(lambda x: x, check=check)
    operator(np.ones(3))
    limits["most"] = 2
    with pytest.raises(co.ArgumentError, match="too long"):
        operator(np.ones(3))
