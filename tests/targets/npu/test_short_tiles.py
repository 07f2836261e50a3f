"""A tile that its array cuts short is never loaded whole."""

from compiler_ops.testing.differential import RandomProgram, assert_right


def test_a_small_constant_beside_open_extents_is_not_read_past_its_end():
    program = RandomProgram(
        """
        d0 = 2
        d1 = 1
        x0 = given('int32', [d0, d1], 'small', 90)
        x1 = constant('int32', [d0, 1], 'small', 83)
        x2 = op.add(x1, x0)
        x6 = compute([d0 - d0 // 4, d1], lambda i0, i1: x2[i0 + d0 // 4, d1 - 1 - i1])
        results = [x6]
        """,
        as_graph=True,
        options={"open": ["d0", "d1"]},
    )
    assert_right(program, "ascend+sim")
