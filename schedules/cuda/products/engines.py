"""The ways for a warp to multiply patches of 16 rows by 16 columns: tensor cores, or plain multiply-adds.

Either way a lane holds the totals of two rows and four columns of a patch. With `group = lane // 4`
and `member = lane % 4`, those are rows `group` and `8 + group`, and two pairs of columns from
`2 * member` and `8 + 2 * member`, unless a transposed tile is easier to read in another order.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

from compiler_ops import dtypes
from compiler_ops._tvm import ir, tirx
from compiler_ops.schedules.cuda.products.code import Code, call, digits
from compiler_ops.schedules.cuda.products.feeds import Tile
from compiler_ops.schedules.cuda.products.totals import PATCH, Order, Totals
from compiler_ops.schedules.writer import load
from compiler_ops.targets.cuda.annotations import VECTOR_BYTES

_PTX_TYPES = {"float16": "f16", "bfloat16": "bf16", "float32": "tf32", "int8": "s8", "uint8": "u8"}
_STEP_BYTES = 32
_EVEN_BYTES, _ODD_BYTES = 0x6420, 0x7531


@dataclass(frozen=True)
class Fragments:
    """A warp's registers for one step of some patches of the first operand, or of the second."""

    registers: ir.Var
    is_first: bool

    @property
    def patches(self) -> int:
        return int(self.registers.ty.shape[0])


@dataclass(frozen=True)
class Engine(ABC):
    dtypes: tuple[str, str]
    """Of the operands' tiles."""

    @property
    def total(self) -> str:
        first = self.dtypes[0]
        return dtypes.computed_in(first) if first in dtypes.FLOATS else "int32"

    @property
    def size(self) -> int:
        return dtypes.itemsize(self.dtypes[0])

    @property
    @abstractmethod
    def step(self) -> int:
        """The terms that it takes at once."""

    def term_of_line(self, line: Any) -> Any:
        """Which term a line of a transposed tile must hold."""
        return line

    def least_side(self, is_transposed: bool) -> int:
        """Of a tile that it reads with no bank conflict."""
        return 2 * PATCH if is_transposed and self.size == 4 else PATCH

    @abstractmethod
    def order(self, is_transposed: bool) -> Order:
        """Of the rows or the columns that come from such a tile."""

    @abstractmethod
    def fragments(self, code: Code, patches: int, is_first: bool) -> Fragments: ...

    @abstractmethod
    def load(self, code: Code, to: Fragments, tile: Tile, start: Any, step: Any) -> None:
        """`start` is the first patch's row or column in the tile."""

    @abstractmethod
    def multiply(self, code: Code, totals: Totals, first: Fragments, second: Fragments) -> None: ...


class TensorCores(Engine):
    """A patch has four registers for a step: for each half of its side, each half of the terms."""

    @property
    def step(self) -> int:
        return _STEP_BYTES // self.size

    def term_of_line(self, line: Any) -> Any:
        """So that `load` reads lines that are in different banks."""
        if self.size == 1:
            return line // 16 * 16 + line % 8 // 2 * 4 + line % 16 // 8 * 2 + line % 2
        return line // 8 * 8 + line % 8 // 2 + line % 2 * 4 if self.size == 4 else line

    def order(self, is_transposed: bool) -> Order:
        return Order.INTERLEAVED if is_transposed and self.size == 1 else Order.PLAIN

    def fragments(self, code: Code, patches: int, is_first: bool) -> Fragments:
        return Fragments(code.allocate("a" if is_first else "b", [patches, 4], "uint32"), is_first)

    def load(self, code: Code, to: Fragments, tile: Tile, start: Any, step: Any) -> None:
        def halves(register: Any) -> tuple[Any, Any]:
            """Of the side and of the terms, in the order that mma.sync wants its registers."""
            return (register % 2, register // 2) if to.is_first else (register // 2, register % 2)

        lane, first_term = code.lane, step * self.step
        side, terms = halves(lane // 8)
        with code.unrolled(patch=to.patches) as (patch,):
            first, registers = start + patch * PATCH, load(to.registers, [patch, 0])
            if not tile.is_transposed:
                row = tile.at(first + side * 8 + lane % 8, first_term + terms * tile.word)
                code.do("load_matrices", registers, row)
            elif self.size == 2:
                row = tile.at(first_term + terms * 8 + lane % 8, first + side * 8)
                code.do("load_transposed", registers, row)
            elif self.size == 1:  # Pairs of bytes are transposed as one, and then taken apart.
                pairs = code.allocate("pairs", [4], "uint32")
                code.do("load_transposed", load(pairs, [0]), tile.at(first_term + lane, first))
                for register in range(4):
                    is_odd, half = halves(register)
                    both = (load(pairs, [2 * half + n]) for n in range(2))
                    picked = call(
                        "uint32", "pick_bytes", *both, _ODD_BYTES if is_odd else _EVEN_BYTES
                    )
                    code.store(to.registers, [patch, register], picked)
            else:
                with code.unrolled(register=4) as (register,):
                    side, terms = halves(register)
                    element = tile.at(
                        first_term + lane % 4 * 2 + terms, first + side * 8 + lane // 4
                    )
                    code.store(to.registers, [patch, register], tirx.reinterpret("uint32", element))
            if self.size == 4:  # The tensor cores would only cut the low bits off.
                with code.unrolled(register=4) as (register,):
                    held = load(to.registers, [patch, register])
                    code.set(held, call("uint32", "to_tf32", held))

    def multiply(self, code: Code, totals: Totals, first: Fragments, second: Fragments) -> None:
        name = "_".join(["mma", *(_PTX_TYPES[dtype] for dtype in self.dtypes)])
        with code.unrolled(across=second.patches, half=2, down=first.patches) as (
            across,
            half,
            down,
        ):
            operands = load(first.registers, [down, 0]), load(second.registers, [across, half * 2])
            code.do(name, load(totals.registers, [down, across, half, 0, 0]), *operands)


class MultiplyAdds(Engine):
    """For operands of 32 or 64 bits. A lane reads a word of terms for each of its rows and columns."""

    @property
    def step(self) -> int:
        return VECTOR_BYTES // self.size

    def order(self, is_transposed: bool) -> Order:
        return Order.ADJACENT if is_transposed and self.size == 4 else Order.PLAIN

    def fragments(self, code: Code, patches: int, is_first: bool) -> Fragments:
        shape = [patches, 2 if is_first else 4, self.step]
        return Fragments(code.allocate("a" if is_first else "b", shape, self.total), is_first)

    def load(self, code: Code, to: Fragments, tile: Tile, start: Any, step: Any) -> None:
        order, count = self.order(tile.is_transposed), 2 if to.is_first else 4
        lanes = min(count, self.step) if tile.is_transposed else self.step
        words = code.unrolled(patch=to.patches, word=count * self.step // lanes)
        with words as (patch, word), code.lanes(lanes) as lane:
            if tile.is_transposed:
                term, own = digits(word * lanes + lane, count)
            else:
                own, term = word, lane
            group, member = digits(code.lane, 4)
            within = order.row(group, own) if to.is_first else order.column(member, own)
            place = start + patch * PATCH + within, step * self.step + term
            element = tile.at(*(place[::-1] if tile.is_transposed else place))
            code.store(to.registers, [patch, own, term], element)

    def multiply(self, code: Code, totals: Totals, first: Fragments, second: Fragments) -> None:
        with (
            code.unrolled(term=self.step, down=first.patches, row=2) as (term, down, row),
            code.unrolled(across=second.patches, column=4) as (across, column),
        ):
            a = load(first.registers, [down, row, term])
            b = load(second.registers, [across, column, term])
            total = totals.at(down, row, across, column)
            code.set(total, tirx.Add(total, tirx.Mul(a, b)))
