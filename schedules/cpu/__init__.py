"""The CPU's schedules. Importing this registers them."""

from compiler_ops.schedules.cpu import defaults, rows
from compiler_ops.schedules.cpu.attention.schedule import running_tiles

__all__ = ["defaults", "rows", "running_tiles"]
