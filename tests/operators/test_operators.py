"""The generic suite, on every built-in operator."""

from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

import pytest

import compiler_ops as co
from compiler_ops import testing
from compiler_ops.interface.catalog import built_in_operators
from compiler_ops.rewrites.cpu import winograd_operators
from compiler_ops.schedules.candidate import registered_for
from compiler_ops.targets import get_target
from compiler_ops.testing import support
from compiler_ops.testing.gradients import can_vary
from compiler_ops.testing.sampling import samples_of
from compiler_ops.testing.suite import declining

LINES = Path(__file__).with_name("refusals.txt").read_text().splitlines()
REFUSALS = {line for line in LINES if line and not line.startswith("#")}
NO_SCHEDULE = "* it has none for"


class Budget(NamedTuple):
    """What the quick run spends on some targets, however many operators there are."""

    targets: tuple[str, ...]
    cases: int
    """Each runs one sample."""


BUDGETS = {
    "cpu": Budget(("cpu",), cases=170),
    "cuda": Budget(("cuda+sim",), cases=30),
    "npu": Budget(("ascend:910b3+sim", "mlu:370+sim", "mlu:590+sim"), cases=30),
}
MISSING_DTYPES = {
    "ascend:910b3+sim": {"float64"},
    "mlu:370+sim": {"float64", "bfloat16"},
    "mlu:590+sim": {"float64"},
}
SLOW_TO_COMPILE = (
    *("focal_loss_softmax", "dual_max_pool_backward", "sort", "argsort"),
    *("roi_align", "nms", "padded_nms", "group_norm"),
)
"""Their kernels with open extents take long."""
OPERATORS = list(built_in_operators().values())
CASES = {name: testing.cases(*OPERATORS, targets=each.targets) for name, each in BUDGETS.items()}


def quick_runs():
    for name, budget in BUDGETS.items():
        for case in testing.seeded_share(CASES[name], budget.cases):
            is_long = case.operator.definition.name.startswith(SLOW_TO_COMPILE)
            yield pytest.param(case, id=f"{name}-{case}", marks=[pytest.mark.wide] * is_long)


def check(case, at_most=None, gradients=False):
    """A case that the support table has runs, and one that it lacks is refused."""
    is_supported = support.is_supported(case.operator, case.target)
    outcome = case.run(
        REFUSALS if is_supported else {NO_SCHEDULE}, at_most=at_most, gradients=gradients
    )
    assert (outcome.compared and is_supported) or outcome.refused
    assert outcome.missing_dtypes <= MISSING_DTYPES.get(case.target, set())
    assert outcome.no_gradient is None or case.operator is co.bitcast_convert
    return outcome


@pytest.mark.parametrize("case", list(quick_runs()))
def test_a_seeded_share(case):
    check(case, at_most=1)


def wide_runs():
    """Each operator once on each simulator. The two MLUs share one, and take turns."""
    for targets in (["cuda+sim"], ["ascend+sim"], ["mlu:370+sim", "mlu:590+sim"]):
        for case in testing.seeded_share(
            testing.cases(*OPERATORS, targets=targets), len(OPERATORS)
        ):
            yield pytest.param(case, id=str(case))


@pytest.mark.wide
@pytest.mark.parametrize("case", list(wide_runs()))
def test_every_operator_on_each_simulator(case):
    check(case, at_most=1)


def gradient_runs():
    """Each operator from floats to floats on the CPU, and a seeded share of them on the simulators."""
    for targets, count in ((["cpu"], len(OPERATORS)), (["cuda+sim", "ascend+sim", "mlu+sim"], 18)):
        found = testing.cases(*OPERATORS, targets=targets, dtypes=["float32"])
        for case in testing.seeded_share(found, count):
            yield pytest.param(case, id=str(case))


@pytest.mark.wide
@pytest.mark.parametrize("case", list(gradient_runs()))
def test_every_gradient(case):
    outcome, maker = testing.Outcome(), co.Maker(case.dtype)
    samples = [x for x in samples_of(case.operator, maker)[0] if can_vary(case.operator, x)]
    for sample in samples:
        if not outcome.differentiated:
            case.run_gradient(sample, outcome)
    assert outcome.differentiated or not samples or case.operator is co.bitcast_convert


TRIED_FIRST = {
    "substitution_panels": co.cholesky,
    "piece_by_piece": co.pad,
    "planes_in_lanes": co.resize,
    "rows_in_cache": co.softmax,
    "strip_by_strip": co.softmax,
    "few_rows": co.mul,
    "winograd_tiles": winograd_operators.evaluate,
    "gathered_rows": co.lookup_table,
    "running_tiles": co.attention,
}
"""Most operators' samples are declined by these, and trying them all takes minutes."""


@pytest.mark.wide
@pytest.mark.parametrize("target", ["cpu", "cuda", "ascend", "mlu"])
def test_every_schedule_accepts_a_sample(target):
    processor = getattr(get_target(target), "processor", None)
    for candidate in registered_for(get_target(target)):
        if candidate.name == "mask_compares" and "+avx512f" not in processor.features:
            assert "needs AVX-512" in declining(co.dual_max_pool, candidate.name, target)
            continue
        served = (
            operator
            for operator in (TRIED_FIRST.get(candidate.name, co.matmul), *OPERATORS)
            if candidate.operator is operator.definition
            or set(candidate.patterns) & set(support.patterns_of(operator))
        )
        assert any(declining(each, candidate.name, target) is None for each in served), (
            candidate.name
        )


def test_an_operator_that_cannot_be_traced_is_not_called_supported():
    broken = co.operator(reference=abs, name="broken")(lambda x: x.no_such_attribute)
    with pytest.raises(co.ArgumentError, match="no_such_attribute"):
        support.is_supported(broken, "cpu")
    assert "yes" not in support.table([broken])


@pytest.mark.slow
@pytest.mark.parametrize(
    "case", [pytest.param(case, id=f"{name}-{case}") for name in CASES for case in CASES[name]]
)
def test_every_sample(case):
    check(case, gradients=True)


@pytest.mark.parametrize(
    ("target", "dtype"),
    [(target, dtype) for target, missing in MISSING_DTYPES.items() for dtype in sorted(missing)],
)
def test_a_missing_dtype_is_moved_and_not_computed(target, dtype):
    assert not check(testing.Case(co.flip, dtype, target), at_most=1).refused
    assert check(testing.Case(co.relu, dtype, target), at_most=1).missing_dtypes == {dtype}


def test_every_listed_refusal_names_a_case():
    names = [str(case) for found in CASES.values() for case in found]
    for line in REFUSALS:
        assert any(fnmatchcase(name, line.split()[0]) for name in names), line


@pytest.mark.wide
def test_the_support_table_has_no_gap():
    for operator in OPERATORS:
        assert all(support.is_supported(operator, kind) for kind in support.KINDS), operator.name
