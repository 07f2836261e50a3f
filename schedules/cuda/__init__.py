"""The schedules for CUDA. Importing this registers them."""

from compiler_ops.schedules.cuda import attention, defaults, matrices

__all__ = ["attention", "defaults", "matrices"]
