"""Where the pool's workers run."""

import subprocess
import sys

_SCRIPT = """
import os
import numpy as np
import compiler_ops as co

x, cores, own = np.ones(2**22, np.float32), os.sched_getaffinity(0), os.getpid()
co.set_num_threads(1)
executable = co.relu.compile(x)
before = set(os.listdir("/proc/self/task"))
co.set_num_threads(2)
executable(x)
(worker,) = map(int, set(os.listdir("/proc/self/task")) - before)
assert os.sched_getaffinity(0) == cores
theirs = os.sched_getaffinity(worker)
assert theirs <= cores and len(theirs) == max(1, len(cores) - 1)

# As `taskset -a` does.
for core in sorted(cores)[:3] * 2:
    for thread in own, worker:
        os.sched_setaffinity(thread, {core})
    assert executable(x)[0].all()
    assert os.sched_getaffinity(worker) == {core}

# A caller that goes from core to core takes only one at a time.
for core in sorted(cores)[:3] * 2 if len(cores) > 2 else sorted(cores):
    if core == min(cores) or len(cores) == 2:
        os.sched_setaffinity(worker, cores)
    os.sched_setaffinity(own, {core})
    executable(x)
    assert os.sched_getaffinity(worker) == (cores - {core} or cores)
"""


def test_workers_keep_off_the_callers_core_and_within_a_mask_that_is_imposed():
    subprocess.run([sys.executable, "-c", _SCRIPT], check=True)
