"""The algebra of open extents, against Python's own integers."""

import operator

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import compiler_ops as co
from compiler_ops.declaration.extents import larger, smaller
from compiler_ops.declaration.inequalities import is_proved
from compiler_ops.declaration.open_extents import OpenExtent, exact_quotient, form_of, value_at
from compiler_ops.declaration.polynomials import Polynomial

N, M = OpenExtent.named("n"), OpenExtent.named("m")
SIZES = [{"n": n, "m": m} for n in (0, 1, 2, 3, 7, 8, 31) for m in (0, 1, 2, 5, 12)]
ON_NUMBERS = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul")},
    **{"floordiv": lambda a, b: b and a // b, "mod": lambda a, b: b and a % b},
    **{"min": min, "max": max},
}
ON_EXTENTS = ON_NUMBERS | {"min": smaller, "max": larger}
TREES = st.recursive(
    st.sampled_from(["n", "m", "n", 1, 2, 3, 4, -1, -2]),
    lambda parts: st.tuples(st.sampled_from(sorted(ON_NUMBERS)), parts, parts),
    max_leaves=7,
)


def run(tree, names):
    if not isinstance(tree, tuple):
        return names.get(tree, tree)
    a, b = (run(part, names) for part in tree[1:])
    if isinstance(a, int) and isinstance(b, int):
        return ON_NUMBERS[tree[0]](a, b)
    return (getattr(operator, tree[0], None) or ON_EXTENTS[tree[0]])(a, b)


@settings(max_examples=300)
@given(TREES)
def test_the_normal_form_and_its_text_keep_the_value(tree):
    extent = run(tree, {"n": N, "m": M})
    for sizes in SIZES:
        assert value_at(extent, sizes) == run(tree, sizes)
    if "floordiv" not in str(tree) and "mod" not in str(tree):
        assert eval(str(extent), dict(SIZES[-1])) == run(tree, SIZES[-1])


@settings(max_examples=500)
@given(TREES, TREES)
def test_whatever_is_proved_is_true(claim, fact):
    forms = [form_of(run(tree, {"n": N, "m": M})) for tree in (claim, fact)]
    if is_proved(forms[0], forms[1:]):
        assert all(run(claim, sizes) >= 0 for sizes in SIZES if run(fact, sizes) >= 0)


def test_equal_extents_are_equal_objects():
    assert (N - 1) // 2 + 1 == (N + 1) // 2 and ((N + 1) // 2 + 1) // 2 == (N + 3) // 4
    assert exact_quotient((N - 2) * M * 12, 3 * (N - 2)) == 4 * M
    assert [str(x) for x in (N * 12, (N + 1) // 2, 3 - N // 2)] == [
        "n * 12",
        "(n + 1) // 2",
        "3 - n // 2",
    ]
    assert N == "n" and N != M and N // 2 <= N
    with pytest.raises(co.ArgumentError, match="whether n >= 3 is known only at the call"):
        assert N >= 3


def test_a_proof_ends_among_the_conditions_of_a_feature_pyramid():
    """Each level is twice the next. The facts that follow from those multiply with the levels."""
    side = Polynomial.of("side")
    levels = [(side + 2**k - 1) // 2**k for k in range(2, 9)]
    gaps = [
        fine - coarse * 2**k for n, fine in enumerate(levels) for k, coarse in enumerate(levels[n:])
    ]
    facts = [*gaps, *(-gap for gap in gaps)]
    assert is_proved(levels[0] - levels[2] * 4, facts)
    assert not is_proved(levels[0] - levels[2] * 4 - 1, facts)
