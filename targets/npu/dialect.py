"""What a vendor adds to the shared lowering.

| Step | Whose |
|---|---|
| Scheduled TIR to the tile IR, using only what the dialect `supports` | shared |
| `legalise`: each instruction to what the chip has, with temporaries | dialect |
| Temporaries merged by liveness, and the on-chip budget | shared |
| `Sync`s from the dependences, by `pipe` and `is_ordered` | shared |
| Launches joined as the phases of one, up to `meeting_cores` | shared |
| Source, through a subclass of `printer.Printer` | dialect |
| Running the launches on the simulator | shared |
| The exported project, from the vendor's `NpuToolkit` | shared |

`passes.finish` takes a function through the three steps in the middle.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Protocol

from compiler_ops import dtypes
from compiler_ops.targets.npu.chip import Chip
from compiler_ops.targets.npu.nests import Nest
from compiler_ops.targets.npu.tile_ir import Body, Function, Instruction, Statement, View


class Scratch(Protocol):
    """Where `legalise` gets on-chip memory."""

    def temporary(self, dtype: str, elements: int) -> View:
        """Memory that lasts from its first mention to its last."""

    def constant(
        self, key: Hashable, dtype: str, elements: int, fill: Callable[[View], Sequence[Statement]]
    ) -> View:
        """A table that is made once for each `key`, at the start of the launch.

        What `fill` returns is legalised too, and may use no variable but its own.
        """


class Dialect(ABC):
    language: str
    """What `exe.source` calls it, such as "ascendc"."""

    suffix: str
    """Of a kernel's file, with the dot."""

    vector_pipe: str

    has_queues: bool
    """Whether it prints a `Pipeline` itself. If not, it gets a loop of rounds with `Sync`s, in
    which each stage starts with a `Let` of the pipeline's step, a variable named `step`."""

    scalar_dtypes: frozenset[str]
    """What the scalar unit computes in. Arithmetic that needs any other dtype is refused."""

    divides_exactly = True
    """If not, its float "div" is used only beside exp or log, which are no more exact."""

    longest_quick_table: float = math.inf
    """A `Lookup` in one of more elements is slow enough that copying rows or runs beats it."""

    folds_floats_sooner = False
    """Whether the least of a row takes far fewer calls in float32 than in int32."""

    stores_keep_order = False
    """Whether the later of two stores to one place wins, with no `Sync` between them."""

    meeting_cores = 1
    """The most cores that can meet at a `Barrier`."""

    meeting_group = 1
    """The `Function.group` of a launch in which several do."""

    phases_reuse_memory = False
    """Whether on-chip memory is free again at the end of a `Phase`."""

    def __init__(self, chip: Chip) -> None:
        self.chip = chip

    @abstractmethod
    def supports(self, op: str, dtype: str) -> bool:
        """Whether `legalise` can do this in vectors; the instructions of `tile_ir` say what is asked.

        int32 comparisons other than "eq" are optional: they are then made from "eq" and "min".
        """

    def buffer_bytes(self, dtype: str, elements: int) -> int:
        """The room for `elements`, a multiple of 64. Masks are as wide as float32 by default."""
        return elements * dtypes.itemsize(dtype if dtype in dtypes.ALL else "float32")

    @abstractmethod
    def legalise(self, instruction: Instruction, scratch: Scratch) -> Sequence[Statement]:
        """The statements that do `instruction`, `Native` or not. They are not legalised again."""

    def own_launches(self, nest: Nest, lowering: Any) -> Sequence[Function]:
        """For a nest that the vendor lowers itself, such as a product on its matrix unit."""
        return ()

    def joined(self, functions: Sequence[Function]) -> Sequence[Function]:
        """A kernel's finished launches, as fewer in some way that `phases.joined` does not know."""
        return functions

    def combine(self, body: Body) -> Body:
        """Merge legal instructions into fewer, before temporaries share buffers."""
        return body

    @abstractmethod
    def pipe(self, instruction: Instruction) -> str:
        """The pipe of a legal instruction. `Write`, `Read` and `Native` are not asked about."""

    @abstractmethod
    def is_ordered(self, source: str, target: str) -> bool:
        """Whether work on `target` sees earlier work on `source`, perhaps itself, with no `Sync`."""

    def also_orders(self, source: str, target: str) -> Sequence[tuple[str, str]]:
        """The other pairs that the `Sync` of this pair orders, as this dialect spells it."""
        return ()

    @abstractmethod
    def source(self, functions: Sequence[Function]) -> str:
        """One file with each function, under its name."""
