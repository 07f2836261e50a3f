"""Each check of the CUDA simulator catches a planted fault, and passes the kernel without it."""

from pathlib import Path

import numpy as np
import pytest

import compiler_ops as co
from compiler_ops.targets.cuda.simulator import Call, Library
from compiler_ops.targets.sim import KernelFault

SOURCE = (Path(__file__).parent / "kernels/faults.cu").read_text()
FAULTS = {
    "past_the_end": ("out-of-bounds", "x"),
    "before_the_start": ("out-of-bounds", "y"),
    "past_a_shared_array": ("out-of-bounds", "first"),
    "store_to_an_input": ("read-only", "x"),
    "misaligned_load": ("misaligned", "x"),
    "misaligned_store": ("misaligned", "y"),
    "load_before_the_barrier": ("shared-race", "tile"),
    "refill_too_early": ("shared-race", "tile"),
    "trusts_lockstep": ("shared-race", "tile"),
    "copy_not_awaited": ("shared-race", "tile"),
    "sum_without_atomics": ("global-race", "y"),
    "never_stored": ("uninitialised", "tile"),
    "barrier_in_a_branch": ("divergent-barrier", None),
    "two_barriers": ("divergent-barrier", None),
    "shuffle_with_absent_lanes": ("bad-mask", None),
    "too_much_shared_memory": ("launch-limit", "large"),
    "traps": ("crash", None),
}


@pytest.fixture(scope="module")
def run():
    entries = [*FAULTS, "blocks_share_an_element", "bounded", "spins"]
    module = Library(SOURCE, entries=entries, name="faults.cu")

    def launch(entry, fixed=False, y=None, grid=1, block=64, shared_bytes=0, **options):
        x, y = np.arange(64, dtype=np.float32), np.zeros(64, np.float32) if y is None else y
        x.flags.writeable = False
        launches = [Call(entry, [x, y, np.bool_(fixed)], grid, block, shared_bytes)]
        return module.run(launches, names={"x": x, "y": y}, **options)

    return launch


@pytest.mark.parametrize("name", FAULTS)
def test_a_planted_fault(name, run):
    assert not run(name, fixed=True).findings
    y = np.full(64, 7, np.float32)
    with pytest.raises(KernelFault) as caught:
        run(name, y=y)
    (finding,) = caught.value.findings
    assert (finding.kind, finding.buffer, finding.file) == (*FAULTS[name], "faults.cu")
    assert SOURCE.splitlines()[finding.line - 1].endswith(f"// {name}")
    assert finding.block == (0, 0, 0) and (y == 7).all()


def test_a_report_names_the_thread_and_the_byte(run):
    with pytest.raises(co.SimulationError, match=r"at byte 256 of x, which has 256 .*thread 63"):
        run("past_the_end")


def test_blocks_race_in_global_memory(run):
    assert not run("blocks_share_an_element", fixed=True, grid=3).findings
    with pytest.raises(KernelFault, match=r"global-race.*blocks run in any order"):
        run("blocks_share_an_element", grid=3)


@pytest.mark.parametrize(
    ("launch", "message"),
    [
        ({"block": 1025}, "block's x is 1025"),
        ({"block": (32, 33)}, "1056 threads"),
        ({"block": (1, 1, 65)}, "block's z is 65"),
        ({"block": 129}, "__launch_bounds__ allows 128"),
        ({"grid": (1, 65536)}, "grid's y is 65536"),
        ({"grid": 0}, "grid's x is 0"),
        ({"shared_bytes": 164 * 1024}, "dynamic shared memory"),
    ],
)
def test_launch_limits(launch, message, run):
    assert run("bounded", block=128, grid=(1, 3), shared_bytes=163 * 1024).threads == 384
    with pytest.raises(KernelFault, match=f"launch-limit.*{message}"):
        run("bounded", **launch)


def test_a_hang_ends(run):
    with pytest.raises(KernelFault, match="timeout"):
        run("spins", timeout=0.2)


def test_carrying_on_shows_the_numbers(run):
    y = np.zeros(64, np.float32)
    assert [f.kind for f in run("past_the_end", y=y, carry_on=True).findings] == ["out-of-bounds"]
    np.testing.assert_array_equal(y[:63], np.arange(1, 64))
