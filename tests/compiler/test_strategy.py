import numpy as np
import pytest
from tvm import te

import compiler_ops as co
from compiler_ops.schedules.candidate import Decline
from compiler_ops.schedules.notes import note
from compiler_ops.testing import check_operator

X = np.arange(37 * 29, dtype=np.float32).reshape(37, 29)


@co.operator(reference=lambda x: x * x + 1, samples=lambda make: [co.Sample(make((37, 29)))])
def square_plus_one(x):
    squared = te.compute(x.shape, lambda i, j: x[i, j] * x[i, j], "squared")
    return te.compute(x.shape, lambda i, j: squared[i, j] + 1.0, "result")


def by_rows(sch, lanes=8):
    sch.compute_inline(sch.get_sblock("squared"))
    rows, columns = sch.get_loops(sch.get_sblock("result"))
    sch.parallel(rows)
    sch.vectorize(sch.split(columns, [None, lanes])[1])


def test_a_users_schedule_wins_and_explain_says_why(register):
    square_plus_one(X)  # A choice that is already cached must be made again.
    used = []

    @register("cpu", operator=square_plus_one, knobs={"lanes": (8, 16)})
    def mine(sch, lanes):
        used.append(lanes)
        by_rows(sch, lanes)

    @register(
        "cpu", patterns="elementwise", priority=99, when=lambda workload: "the rows are too short"
    )
    def picky(sch):
        raise AssertionError

    @register("cpu", operator=square_plus_one, priority=50)
    def hesitant(sch):
        raise co.Decline("it changed its mind")

    np.testing.assert_array_equal(square_plus_one(X), X * X + 1)
    assert used == [8]
    assert square_plus_one.compile(X, knobs={"lanes": 16}).explain().splitlines()[2:] == [
        "  schedule mine(lanes=16): the highest priority that accepts, 20",
        "    picky: declined: the rows are too short",
        "    hesitant: declined: it changed its mind",
        "    vector_map: lost: its priority, 10, is lower",
        "    serial: lost: its priority, 0, is lower",
    ]
    with pytest.raises(AssertionError, match="hesitant accepts no sample"):
        check_operator(square_plus_one)
    hesitant.unregister()
    assert check_operator(square_plus_one)[0].schedules == {"mine", "vector_map", "serial"}
    with pytest.raises(co.UnsupportedError, match="picky declined: the rows are too short"):
        square_plus_one(X, schedule="picky")


def test_a_schedule_can_be_forced():
    executable = square_plus_one.compile(X, schedule="serial")
    assert executable.kernels[0].schedule == "serial"
    assert "vector_map: lost: serial was forced" in executable.explain()
    assert "T.vectorized" not in executable.source("tir")
    assert "T.vectorized" in square_plus_one.compile(X).source("tir")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"schedule": "fastest"}, "expected one of serial, vector_map"),
        ({"schedule": "window_tiles"}, "expected one of serial, vector_map"),
        ({"schedule": 3}, "the name of a schedule"),
        ({"knobs": {"lanes": 8}}, "expected one of grain, vectors"),
        ({"knobs": {"vectors": 7}}, "is 7; expected one of 1, 2"),
        ({"knobs": {"vectors": True}}, "is True"),
        ({"knobs": [1]}, "expected a dict"),
    ],
)
def test_a_bad_request_is_refused(options, message):
    with pytest.raises(co.ArgumentError, match=message):
        square_plus_one(X, **options)


def test_a_broken_schedule_is_an_error_not_a_fallback(register):
    register("cpu", operator=square_plus_one, name="broken")(lambda sch: sch.get_sblock("absent"))
    with pytest.raises(
        co.ArgumentError, match=r"the schedule broken failed with ScheduleError: .*absent"
    ):
        square_plus_one(X)


def test_an_operators_schedule_declines_a_fused_kernel(register):
    register("cpu", operator=square_plus_one)(by_rows)
    builder = co.NetBuilder()
    builder.relu(builder.apply(square_plus_one, builder.create_input("float32", X.shape)))
    assert (
        "by_rows: declined: it is written for square_plus_one alone"
        in builder.build().compile().explain()
    )


def test_an_equivalent_declaration_is_checked_against_the_one_reference(register):
    def other_way(x, constant):
        return te.compute(x.shape, lambda i, j: (x[i, j] + 1.0) * (x[i, j] - 1.0) + constant)

    register(
        "cpu", operator=square_plus_one, name="other", declaration=lambda x: other_way(x, 2.0)
    )(lambda sch: None)
    assert "other" in check_operator(square_plus_one)[0].schedules
    register(
        "cpu",
        operator=square_plus_one,
        name="other",
        priority=1,
        declaration=lambda x: other_way(x, 3.0),
    )(lambda sch: None)
    with pytest.raises(AssertionError, match="with other: the result is wrong at 1073 of 1073"):
        check_operator(square_plus_one)


def test_a_temporary_inside_one_vectorized_loop_is_still_right(register):
    @register("cpu", operator=square_plus_one)
    def inside(sch):
        _, lanes = sch.split(sch.get_loops(sch.get_sblock("result"))[1], [None, 8])
        sch.compute_at(sch.get_sblock("squared"), lanes)
        sch.vectorize(lanes)

    np.testing.assert_array_equal(square_plus_one(X), X * X + 1)
    assert "is not vectorized: it allocates a buffer" in square_plus_one.compile(X).explain()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "either operator="),
        ({"operator": np.flip}, "either operator="),
        ({"patterns": ["fancy"]}, "pattern is 'fancy'"),
        ({"patterns": "window", "knobs": {"a": (1, "2")}}, "of one type"),
        ({"patterns": "window", "knobs": {"a": ()}}, "its choices"),
    ],
)
def test_a_bad_registration_is_refused(options, message):
    with pytest.raises(co.ArgumentError, match=message):
        co.schedule("cpu", **options)


def test_explain_says_whether_the_matrix_unit_is_used(register):
    @register("cpu", patterns="contraction", priority=99, matrix_unit="the abacus")
    def beads(sch, workload):
        note("a row of beads is idle")
        if workload.function.params[0].ty.shape[0] > 8:
            raise Decline("it has too few beads")

    used, unused = (co.matmul.compile(x, X.T).explain() for x in (X[:8], X))
    assert "note: the matrix unit is used: the abacus\n  note: a row of beads is idle" in used
    assert "the matrix unit is not used: beads declined: it has too few beads" in unused
    assert "idle" not in unused and "matrix unit" not in square_plus_one.compile(X).explain()


@pytest.mark.parametrize("target", ["cuda", "ascend"])
def test_explain_says_when_a_kernel_runs_on_few_cores(target):
    small, large = (
        square_plus_one.compile(co.Spec((rows, 32), "float32"), target=target).explain()
        for rows in (1, 2**16)
    )
    assert "note: it runs on only 1 of the " in small and "runs on only" not in large
