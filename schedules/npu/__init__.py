"""The schedules of all NPUs. Importing this registers them."""

from compiler_ops.schedules.npu import defaults, irregular

__all__ = ["defaults", "irregular"]
