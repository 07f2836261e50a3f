"""The schedules for the Ascend's Cube. Importing this registers them."""

from compiler_ops.schedules.ascend import attention, products

__all__ = ["attention", "products"]
