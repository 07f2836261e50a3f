"""CINN's Python API, as a thin layer over ours. Its modules have the names of CINN's."""

from compiler_ops.cinn import runtime
from compiler_ops.cinn.common import Target

__all__ = ["Target", "runtime"]
