"""The CPU's schedules. Importing this registers them."""

from compiler_ops.schedules.cpu import defaults, irregular, pieces, planes, rows, strips
from compiler_ops.schedules.cpu.attention.schedule import running_tiles

__all__ = ["defaults", "irregular", "pieces", "planes", "rows", "running_tiles", "strips"]
