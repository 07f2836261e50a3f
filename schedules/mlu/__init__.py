"""The schedules that only the MLU has. Importing this registers them."""

from compiler_ops.schedules.mlu import attention, products

__all__ = ["attention", "products"]
