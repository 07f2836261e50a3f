"""The suite must be able to fail."""

import numpy as np
import pytest
from tvm import te, tirx

import compiler_ops as co
from compiler_ops import testing
from compiler_ops.errors import MissingDtypeError
from compiler_ops.targets.cpu.target import CpuTarget


def doubled(x):
    return te.compute(x.shape, lambda *i: x[i] + x[i])


def only_case(function=doubled, reference=lambda x: 2 * x, **options):
    options.setdefault("samples", lambda make: [co.Sample(make((67,)))])
    (case,) = testing.cases(
        co.operator(reference=reference, name="op", **options)(function), targets="cpu"
    )
    return case


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"reference": lambda x: 2 * x + (np.arange(67) == 66)},
            r"wrong at 1 of 67 elements; at \[66\]",
        ),
        ({"reference": lambda x: 2.001 * x}, "wrong at"),
        ({"reference": lambda x: 2 * x[:, None]}, r"the reference gives float32\[67, 1\]"),
        ({"reference": lambda x: (2 * x).astype(np.float16)}, "the reference gives float16"),
        ({"reference": lambda x: (x, x)}, "the reference gives 2"),
        ({"reference": lambda x: x.no_such_thing}, "the reference failed"),
        ({"samples": lambda make: []}, "no sample"),
        ({"function": lambda x, *, needed: x, "samples": None}, "give it samples="),
        ({"invalid": lambda make: [co.Invalid(co.Sample(make((67,))), "")]}, "is accepted"),
        (
            {"invalid": lambda make: [co.Invalid(co.Sample(None), "another text")]},
            "is not in the error",
        ),
    ],
)
def test_a_planted_fault_is_found(options, message):
    with pytest.raises(AssertionError, match=message):
        only_case(**options).run()


def test_a_refusal_passes_only_when_listed():
    refused = only_case(
        lambda x: te.compute(x.shape, lambda i: tirx.call_pure_extern("float32", "f", x[i]))
    )
    with pytest.raises(AssertionError, match="not on the list"):
        refused.run()
    assert refused.run({"op-float32-cpu"}).refusal
    with pytest.raises(AssertionError, match="and it runs"):
        only_case().run({"op-float32-cpu"})
    assert refused.run({"op-*  StringImm"}).refused == 1
    assert only_case().run({"op-*"}).compared
    for other in ("op-*-mlu*", "op-*  another reason"):
        with pytest.raises(AssertionError, match="not on the list"):
            refused.run({other})


def test_only_the_samples_with_a_missing_dtype_are_excused(monkeypatch):
    def to_floats(sample):
        return sample.args[1:] in (("float64",), ("float32",))

    outcome = testing.Case(co.cast, "int32", "ascend+sim").run(only=to_floats)
    assert outcome.compared
    assert (outcome.refused, outcome.missing_dtypes) == (1, {"float64"})

    def refuse(self, kernel):
        raise MissingDtypeError("cpu has no float64")

    monkeypatch.setattr(CpuTarget, "build", refuse)
    with pytest.raises(AssertionError, match="not on the list"):
        only_case().run()


def test_a_seeded_share_reaches_every_operator_first():
    found = testing.cases(co.add, co.exp, co.flip, targets=("cpu", "mlu"))
    firsts, more = (testing.seeded_share(found, count) for count in (3, 7))
    assert [(case.operator, case.dtype) for case in firsts] == [
        (operator, "float32") for operator in (co.add, co.exp, co.flip)
    ]
    assert len(more) == 7
    assert set(firsts) < set(more)


@pytest.mark.parametrize(
    ("actual", "expected"),
    [(np.nan, 1), (1, np.nan), (np.inf, -np.inf), (3e38, np.inf), (np.inf, 1)],
)
def test_no_tolerance_forgives_a_misplaced_special_value(actual, expected):
    with pytest.raises(AssertionError):
        testing.assert_matches(np.float32([actual]), np.float32([expected]), co.Tolerance(10, 1e30))


def test_large_integers_are_compared_exactly():
    with pytest.raises(AssertionError):
        testing.assert_matches(np.int64([2**62]), np.int64([2**62 + 1]), co.Tolerance(1, 1))


def test_the_measures():
    found = testing.measures(np.float32([3.5, -4, 0.25, np.inf]), np.float64([3, -4, 0, np.inf]))
    assert found.diff1 == pytest.approx(0.75 / 7)
    assert found.diff2 == pytest.approx((0.3125 / 25) ** 0.5)
    assert found.diff3 == pytest.approx((0.5 / 3, 0.25))
    assert found.diff4 == (1, 0, 2)


def test_a_schedule_that_accepts_no_sample_fails(register):
    doubled = co.operator(reference=lambda x: 2 * x, name="doubled")(lambda x: 2 * x)
    register("cpu", operator=doubled, name="picky", when=lambda _: "it is too small")(lambda sch: 0)
    with pytest.raises(AssertionError, match=r"picky accepts no sample.*too small"):
        co.testing.check_operator(doubled)
