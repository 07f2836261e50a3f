"""Deletes each synchronisation of a generated kernel in turn, and sees the simulator catch it."""

import re

import numpy as np
import pytest

import compiler_ops as co
from compiler_ops.targets import get_target
from compiler_ops.targets.sim import Kernel, KernelFault

SYNCHRONISATION = re.compile(
    r"PipeBarrier<|order_pipes<|SetFlag<|WaitFlag<|\.EnQue\(|\.FreeTensor\(|__sync\("
)
make = co.Maker("float32")

# With tiles of 256 elements, the first core takes three or more of each.
CALLS = {
    "add": (co.add, (make((600, 64)), make((64,))), {}),
    "sigmoid": (co.sigmoid, (make((41, 700)),), {}),
    "flip": (co.flip, (make((300, 127)),), {}),
    "row_sums": (co.reduce_sum, (make((130, 700)),), {"axis": [1]}),
    "whole_sum": (co.reduce_sum, (make((40_000,)),), {"axis": [0]}),
    "pool": (co.dual_max_pool, (make((130, 200)), make((2, 3))), {}),
    "focal": (co.focal_loss_sigmoid, (make((500, 80)), make((500,), 0, 80, "int64")), {}),
}
QUICK = {("add", True), ("add", False), ("sigmoid", True)}
# Ascend's barriers are placed for any step of any loop. So one may be spare in a reduction's first
# step, or where the round trip of a single buffer's queue already orders the steps.
WITH_SPARE_BARRIERS = {
    *((name, double) for name in ("row_sums", "whole_sum") for double in (True, False)),
    *((name, False) for name in ("sigmoid", "pool", "focal")),
}


def recorded_launches(exe, arrays, monkeypatch):
    """The arguments that each launch gets in a call."""
    seen, run = [], Kernel.run

    def record(kernel, args, blocks, **options):
        seen.append([np.copy(a) if isinstance(a, np.ndarray) else a for a in args])
        return run(kernel, args, blocks, **options)

    with monkeypatch.context() as patch:
        patch.setattr(Kernel, "run", record)
        exe(*arrays)
    return zip(exe.kernels[0].binary.lowered.functions, seen, strict=True)


def synchronisations(lines, launch):
    """The numbers of such lines in a launch's function, and in the helper that it calls."""
    start = next(n for n, line in enumerate(lines) if f"void {launch.name}(" in line)
    own = range(start, lines.index("}", start))
    helper = [n for n, line in enumerate(lines) if re.search(r"(Set|Wait)Flag<", line)]
    calls_helper = any("order_pipes<" in lines[n] for n in own)
    return [n for n in own if SYNCHRONISATION.search(lines[n])] + helper * calls_helper


@pytest.mark.parametrize("target", ["ascend+sim", "mlu+sim"])
@pytest.mark.parametrize(
    ("name", "double_buffer"),
    [
        pytest.param(name, double, marks=() if (name, double) in QUICK else pytest.mark.slow)
        for name in CALLS
        for double in (True, False)
    ],
)
def test_deleting_any_synchronisation_is_caught(name, double_buffer, target, monkeypatch):
    operator, arrays, options = CALLS[name]
    knobs = {"tile": 256, "double_buffer": double_buffer}
    exe = operator.compile(*arrays, **options, target=target, knobs=knobs)
    lines, chip = exe.source().splitlines(), get_target(target).chip

    def faults(lines, launch, arguments):
        kernel = Kernel("\n".join(lines), entry=launch.name, chip=chip)
        try:  # BANG C promises the order of a plain __memcpy, and generated code relies on it.
            kernel.run(arguments, launch.cores, auto_sync=chip.vendor == "mlu")
        except KernelFault as fault:
            return str(fault)
        return ""

    needless = []
    for launch, arguments in recorded_launches(exe, arrays, monkeypatch):
        assert not faults(lines, launch, arguments)
        if launch.status:  # A check takes no knobs, so each core here has one tile at most.
            continue
        if chip.vendor == "ascend" and (name, double_buffer) in WITH_SPARE_BARRIERS:
            continue
        places = synchronisations(lines, launch)
        assert places
        for n in places:
            found = faults(lines[:n] + lines[n + 1 :], launch, arguments)
            if not re.search("missing-sync|queue-misuse|deadlock", found):
                needless.append(f"{launch.name}, line {n + 1}: {lines[n].strip()} {found}")
    assert not needless, "\n".join(needless)
