"""The pytest plugin that puts a process on the fake driver, before anything can load a real one."""

import gc

import fake_torch
import pytest
from fake_driver import DRIVER

DRIVER.install()
import compiler_ops.operators  # noqa: E402, F401  TVM must not see a GPU build of PyTorch.

fake_torch.install()


def pytest_collection_finish():
    gc.freeze()  # Each test ends with a collection, which need not visit the imports.


@pytest.fixture(autouse=True)
def driver():
    """Fails a test that breaks one of the driver's rules, or leaks its memory or a context."""
    DRIVER.calls.clear()
    DRIVER.launches.clear()
    yield DRIVER
    DRIVER.failures.clear()
    DRIVER.capturing.clear()
    gc.collect()
    DRIVER.queues.clear()
    faults, DRIVER.faults = DRIVER.faults, []
    leaks = [a.memory.size for a in DRIVER.allocations.values() if a.is_ours]
    DRIVER.allocations.clear()
    assert not DRIVER.events and not any(DRIVER.modes.values())
    assert (faults, leaks, DRIVER.contexts) == ([], [], [])
