"""The schedules of all NPUs. Importing this registers them."""

from compiler_ops.schedules.npu import defaults

__all__ = ["defaults"]
