"""The loop structures that fusion and the default schedules know."""

from enum import StrEnum

from compiler_ops.errors import ArgumentError, brief


class Pattern(StrEnum):
    """The kinds, from the simplest to the least fusible."""

    ELEMENTWISE = "elementwise"
    BROADCAST = "broadcast"
    INJECTIVE = "injective"
    REDUCTION = "reduction"
    WINDOW = "window"
    CONTRACTION = "contraction"
    OPAQUE = "opaque"
    ATTENTION = "attention"
    SCATTER = "scatter"
    SCAN = "scan"
    SORT = "sort"
    SEQUENTIAL = "sequential"

    @property
    def rank(self) -> int:
        return list(Pattern).index(self)

    @property
    def served_as(self) -> tuple["Pattern", ...]:
        """The kinds whose schedules can take it.

        To those that do not know them, an attention is opaque, and irregular work is serial bodies.
        """
        if self in IRREGULAR:
            return self, Pattern.SEQUENTIAL
        return (self, Pattern.OPAQUE) if self is Pattern.ATTENTION else (self,)

    @staticmethod
    def named(name: object) -> "Pattern":
        if not isinstance(name, str) or name not in list(Pattern):
            raise ArgumentError(f"pattern is {brief(name)}; expected one of {', '.join(Pattern)}")
        return Pattern(name)


MAPS = (Pattern.ELEMENTWISE, Pattern.BROADCAST, Pattern.INJECTIVE)
"""The kinds with no reduction."""

IRREGULAR = (Pattern.SCATTER, Pattern.SCAN, Pattern.SORT)

BODIES = (*IRREGULAR, Pattern.SEQUENTIAL)
"""The kinds whose blocks are serial bodies. Those blocks are all marked sequential."""

NEVER_FUSED = (Pattern.OPAQUE, Pattern.ATTENTION, Pattern.SEQUENTIAL)

STAGE_PATTERN = "compiler_ops.pattern"
"""The annotation that holds the kind of each block of a kernel.

A map that feeds a sequential block is marked opaque, since it can be neither inlined nor moved.
"""

STORED = "compiler_ops.stored"
"""The annotation on a map that would cost more if it were inlined."""

TOTAL_DTYPE = "compiler_ops.total_dtype"
"""The annotation on a sum or a product whose total is still to be given this wider dtype."""
