"""Measures memory, on Linux."""

import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np


def extra_megabytes(call: Callable[[], Any]) -> float:
    """How far the process's peak resident memory rises during a call."""

    def peak() -> int:
        return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])

    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = peak()
    call()
    return (peak() - before) / 1024


def largest_live_set(executable: Any) -> int:
    """The most bytes of tensors, other than weights, that must exist while one kernel runs."""
    first: dict[Any, int] = {}
    last: dict[Any, int] = {}
    for step, kernel in enumerate(executable.kernels):
        for variable in (*kernel.inputs, *kernel.outputs):
            if variable.constant is None:
                first.setdefault(variable, step)
                last[variable] = step
    sizes = {v: math.prod(v.shape()) * np.dtype(v.type()).itemsize for v in first}
    return max(
        sum(size for v, size in sizes.items() if first[v] <= step <= last[v])
        for step in range(len(executable.kernels))
    )
