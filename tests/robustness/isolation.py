"""Runs code in forked children, where a crash, a hang or a huge allocation can be seen."""

import faulthandler
import json
import multiprocessing
import os
import random
import re
import resource
import signal
import time
import traceback
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import compiler_ops as co

EXTRA_BYTES = 2**30
"""What a child may allocate beyond what it inherits."""
CPU_SECONDS = 20
"""For one input, with any compile. A busy machine does not use it up, as it would a wall time."""
PATIENCE_SECONDS = 300

FORK = multiprocessing.get_context("fork")


def status_bytes(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def cap_memory(extra=EXTRA_BYTES):
    limit = status_bytes("VmData") + extra
    resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


@contextmanager
def child(function, *args):
    """Gives the running process, and a function that waits for its result."""
    ours, theirs = FORK.Pipe()
    process = FORK.Process(target=lambda: theirs.send(function(*args)))
    process.start()
    theirs.close()

    def result():
        assert ours.poll(PATIENCE_SECONDS), "the child hangs"
        return ours.recv()  # After an EOFError, see the child's traceback in stderr.

    try:
        yield process, result
    finally:
        process.kill()
        process.join()


def in_child(function, *args):
    with child(function, *args) as (_, result):
        return result()


def refusal(function, *args):
    """The message of the `co.Error` that a call raises, within the caps on memory and time."""

    def attempt():
        cap_memory()
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
        try:
            function(*args)
        except co.Error as error:
            return str(error)
        return "it was accepted"

    return in_child(attempt)


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)
    return found


class Draw(random.Random):
    def __init__(self, seed):
        super().__init__(seed)
        self.number = seed


def fuzz(trial, count):
    """Call `trial(Draw(seed))` for each seed, and count the words that it returns.

    A `co.Error` counts as "refused". The second result says what else happened, by seed.
    """
    outcomes, faults = Counter(), {}
    seed = int(os.environ.get("FUZZ_FIRST_SEED", "0"))
    end = seed + count
    while seed < end:
        reading, writing = os.pipe()
        process = FORK.Process(target=_try_each, args=(trial, range(seed, end), writing))
        process.start()
        os.close(writing)
        with open(reading) as reports:
            for outcome, fault in map(json.loads, reports):
                outcomes[outcome] += 1
                faults |= {seed: fault} if fault else {}
                seed += 1
        process.join()
        if seed < end:
            is_hang = -process.exitcode in (signal.SIGPROF, signal.SIGALRM)
            faults[seed] = "it hangs" if is_hang else f"it ends the process with {process.exitcode}"
            seed += 1
    return outcomes, faults


def assert_survives(trial, count):
    outcomes, faults = fuzz(trial, count)
    print(dict(outcomes))
    assert not faults, "\n".join(f"seed {seed}: {fault}" for seed, fault in faults.items())
    assert outcomes["refused"] and outcomes["used"], "the mutations are too mild or too wild"


def _try_each(trial, seeds, descriptor):
    cap_memory()
    faulthandler.register(signal.SIGPROF, file=2, chain=True)
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    with open(descriptor, "w") as reports:
        for seed in seeds:
            signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
            signal.alarm(PATIENCE_SECONDS)
            try:
                report = trial(Draw(seed)), ""
            except Exception as error:
                report = "refused", ""
                if isinstance(error, MemoryError) or not isinstance(error, co.Error):
                    place = traceback.extract_tb(error.__traceback__)[-1]
                    report = "fault", f"{place.filename}:{place.lineno}: {repr(error)[:200]}"
            print(json.dumps(report), file=reports, flush=True)
