"""Reads a product, a softmax and a product as one pass over the keys, for any target to schedule.

`formulas` writes a kernel's blocks as expressions, `reading` matches those, and `masks` finds the
keys that a query can see. The result is an `Attention`.
"""

from compiler_ops.schedules.attention.description import Attention
from compiler_ops.schedules.attention.reading import accepts_attention, read_attention

__all__ = ["Attention", "accepts_attention", "read_attention"]
