"""The schedules for CUDA. Importing this registers them."""

from compiler_ops.schedules.cuda import attention, defaults, irregular, matrices

__all__ = ["attention", "defaults", "irregular", "matrices"]
