"""What work costs on a target, roughly. Fusion compares such estimates, and never reports them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Rates:
    """Each is for one element, in additions. The defaults were measured on a CPU with AVX2."""

    trip: float = 8
    """Writing it to memory, and reading it back in a later pass."""

    load: float = 1
    """A read in the order of the loops."""

    function: float = 24
    """Such as `exp`."""

    guard: float = 2
    """What a read costs more in an arm of `te.if_then_else`."""

    crossed: float = 10
    """A read across rows, as in a transpose."""

    gathered: float = 8
    """A read at an index from data, or near the last one but at no fixed step."""

    scattered: float = 12
    """A read far from the last one, and at no fixed step."""

    division: float = 8
    """Of integers, as in the index of such a read."""

    launch: float = 40_000
    """For a whole pass: starting it."""

    fewest: int = 8
    """A pass over fewer elements than this takes no less time."""


ON_A_GPU = Rates(80, 4, 12, 6, 30, 30, 60, 10, launch=9e7, fewest=2**15)
"""From an H100's data sheet, and not measured."""

ON_AN_NPU = Rates(36, 16, 28, 0, 20, 60, 1500, 8, launch=4e6, fewest=2**15)
"""From the cycles that the simulators estimate. Each read is a copy from memory of its own."""
