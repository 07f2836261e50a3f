"""The normal form of indices against plain integer arithmetic."""

import operator

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from tvm import tirx

from compiler_ops._tvm import identity
from compiler_ops.targets.linear import Linear

EXTENTS = (7, 16, 3)
VARS = [tirx.Var(name, "int64") for name in "abc"]
FORMS = [Linear.variable(var, 0, extent - 1) for var, extent in zip(VARS, EXTENTS, strict=True)]
GRID = np.indices(EXTENTS)


def lifted(symbolic, numeric):
    return lambda a, b: (symbolic(a[0], b[0]), numeric(a[1], b[1]))


def constants(numbers):
    return numbers.map(lambda n: (Linear(n), np.full(EXTENTS, n)))


def extended(terms):
    divisors = constants(st.sampled_from([1, 2, 3, 4, 16, 48, 80, -3]))
    return st.one_of(
        *(
            st.builds(lifted(op, op), terms, terms)
            for op in (operator.add, operator.sub, operator.mul)
        ),
        *(
            st.builds(lifted(op, op), terms, divisors)
            for op in (operator.mul, operator.floordiv, operator.mod)
        ),
        st.builds(lifted(Linear.minimum, np.minimum), terms, terms),
        st.builds(lifted(Linear.maximum, np.maximum), terms, terms),
    )


leaves = st.sampled_from(list(zip(FORMS, GRID, strict=True))) | constants(st.integers(-20, 20))


@settings(max_examples=500)
@given(st.recursive(leaves, extended, max_leaves=7))
def test_the_value_and_its_bounds(term):
    form, expected = term
    assert (form.evaluate(dict(zip(map(identity, VARS), GRID, strict=True))) == expected).all()
    assert form.bounds[0] <= expected.min() <= expected.max() <= form.bounds[1]


def test_a_fused_and_split_loop_flattens_again():
    fused = FORMS[0] * 16 + FORMS[1]
    assert fused // 5 * 5 + fused % 5 == fused
    assert fused // 48 == FORMS[0] // 3
    assert fused // 5 % 3 * 5 + fused % 5 == fused % 15
    assert fused % 15 // 5 * 5 + fused // 15 * 15 + fused % 15 % 5 == fused


@settings(max_examples=300)
@given(st.permutations([2, 3, 4, 7, 2]), st.integers(1, 4), st.booleans())
def test_the_digits_of_an_index_add_up_to_it(radices, count, from_the_top):
    flat = FORMS[0] * 48 + FORMS[1] * 3 + FORMS[2]
    total, scale = Linear(), 1
    for radix in radices[:count]:
        digit = flat % (scale * radix) // scale if from_the_top else flat // scale % radix
        total, scale = total + digit * scale, scale * radix
    assert total + flat // scale * scale == flat


@given(st.lists(st.sampled_from([2, 3, 5, 6, 100]), min_size=8, max_size=8))
def test_no_part_of_a_chain_of_transposes_outgrows_the_array(rows):
    size, places = 6_220_800, np.arange(0, 6_220_800, 9973)
    form, expected = Linear.variable(VARS[0], 0, size - 1), places
    for count in rows:
        form, expected = (at % count * (size // count) + at // count for at in (form, expected))
    assert form.fits_int64 and form.reach < 2 * size
    assert (form.evaluate({identity(VARS[0]): places}) == expected).all()
