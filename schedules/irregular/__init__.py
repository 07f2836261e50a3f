"""Scatters, scans and sorts, as every target's schedule sees them.

Each reaches a schedule as a sequential block, whose plain loops are right on any target that runs
serial bodies. `read_irregular` gives back the description that those loops were written from.
"""

from compiler_ops.schedules.irregular.reading import (
    Found,
    Irregular,
    has_irregular,
    read_irregular,
    read_irregulars,
)
from compiler_ops.schedules.irregular.scans import Scan
from compiler_ops.schedules.irregular.scatters import Scatter
from compiler_ops.schedules.irregular.sorts import Sort

__all__ = [
    "Found",
    "Irregular",
    "Scan",
    "Scatter",
    "Sort",
    "has_irregular",
    "read_irregular",
    "read_irregulars",
]
