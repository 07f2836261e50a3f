"""A planted fault for each check of the BANG C simulator, and near misses that must pass."""

import functools
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from compiler_ops.targets.sim import Kernel, KernelFault

KERNELS = Path(__file__).with_name("kernels")
CASE = re.compile(r"^// ([\w-]+)((?: \w+=\w+)*): (.*)\n(CASE \{(?:.*|(?:\n  .*)+\n)\})$", re.M)


class Case(NamedTuple):
    file: str
    first_line: int
    last_line: int
    kind: str
    settings: dict[str, str]
    text: str


def cases_in(file):
    source = (KERNELS / file).read_text()
    cases = []
    for match in CASE.finditer(source):
        kind, settings, text, code = match.groups()
        first = source.count("\n", 0, match.start(4)) + 1
        last = first + max(code.count("\n") - 1, 0)
        cases.append(
            Case(file, first, last, kind, dict(re.findall(r"(\w+)=(\w+)", settings)), text)
        )
    assert len(cases) == source.count("\nCASE {")
    return cases


@functools.cache
def compiled(file, chip):
    source = (KERNELS / file).read_text()
    return Kernel(source, entry="cases", chip=f"mlu:{chip}", name=file, include=[KERNELS])


def run(case, carry_on=False, **changes):
    defaults = {"chip": 590, "blocks": 1, "auto_sync": 1, "union": 0, "lenient": 0}
    settings = {name: int((case.settings | changes).get(name, x)) for name, x in defaults.items()}
    out, given = np.full(1024, -1, np.float32), np.arange(1024, dtype=np.float32)
    given.flags.writeable = False
    profile = compiled(case.file, settings.pop("chip")).run(
        [out, given, np.int32(case.first_line)],
        settings.pop("blocks"),
        auto_sync=bool(settings.pop("auto_sync")),
        carry_on=carry_on,
        options=settings,
    )
    return out, profile


FAULTS, NEAR_MISSES = cases_in("bang_faults.mlu"), cases_in("bang_near_misses.mlu")


def fault_saying(text):
    return next(case for case in FAULTS if text in case.text)


@pytest.mark.parametrize("case", FAULTS, ids=lambda case: f"{case.kind}: {case.text}")
def test_a_fault_is_reported_with_its_line_and_buffer(case):
    with pytest.raises(KernelFault) as caught:
        run(case)
    (finding,) = caught.value.findings
    assert (finding.kind, finding.file, finding.line) == (case.kind, case.file, case.last_line)
    assert case.text in finding.message
    assert finding.buffer == case.settings.get("buffer")


@pytest.mark.parametrize("kind", sorted({case.kind for case in FAULTS} - {"deadlock", "overflow"}))
def test_the_simulator_survives_carrying_on_past_every_fault(kind):
    for case in (case for case in FAULTS if case.kind == kind):
        assert run(case, carry_on=True)[1].findings[0].kind == kind, case.text


@pytest.mark.parametrize("case", NEAR_MISSES, ids=lambda case: case.text.partition(" ->")[0])
def test_a_near_miss_passes(case):
    expected = [float(word) for word in case.text.partition("->")[2].split()]
    assert expected and run(case)[0][: len(expected)].tolist() == expected


@pytest.mark.parametrize(
    "case", [case for case in NEAR_MISSES if "lenient" in case.settings], ids=lambda case: case.text
)
def test_what_the_guide_does_not_promise_needs_the_lenient_option(case):
    with pytest.raises(KernelFault, match="the option `lenient` accepts it"):
        run(case, lenient=0)


def test_automatic_sync_orders_plain_copies_and_scalar_accesses():
    strict = [case for case in FAULTS if "auto_sync" in case.settings]
    assert [run(case, auto_sync=1)[1].findings for case in strict] == [(), ()]


def test_carrying_on_shows_the_wrong_numbers():
    out, profile = run(fault_saying("from byte 28 of a"), carry_on=True)
    assert [finding.kind for finding in profile.findings] == ["uninitialised"]
    np.testing.assert_array_equal(out[:9], [*np.arange(7) ** 2, np.nan, -1])


def test_a_finding_names_the_task_although_memory_cores_run_between_them():
    (finding,) = run(fault_saying("which core 0 writes with __gdramset"), carry_on=True)[1].findings
    assert (finding.core, finding.core_name) == (5, "core 5")


@pytest.mark.parametrize(
    ("union", "blocks", "says"),
    [(1, 6, "needs a multiple of 4"), (3, 12, "no Union3 task"), (16, 64, "has 8 clusters")],
)
def test_a_grid_that_the_chip_cannot_run_is_refused(union, blocks, says):
    with pytest.raises(KernelFault, match=says):
        run(NEAR_MISSES[0], union=union, blocks=blocks)
