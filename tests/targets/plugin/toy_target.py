"""A target from another package: an interpreter of scheduled TIR, with NumPy's scalars as its values."""

import operator
from dataclasses import dataclass, replace

import numpy as np
from tvm import s_tir, tirx

import compiler_ops as co
from compiler_ops._tvm import identity
from compiler_ops.targets import Backend
from compiler_ops.targets.base import ALL_HOLD, Binary, Target
from compiler_ops.targets.linear import Linear
from compiler_ops.targets.middle.legaliser import Legaliser
from compiler_ops.targets.middle.values import Value

BACKEND = Backend("Toy", "toy_target:ToyTarget", ("toy_target",))

PLAIN = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "xor")},
    **{name: getattr(operator, name) for name in ("eq", "lt", "le", "gt", "ge")},
    **{"and": operator.and_, "or": operator.or_, "not": operator.invert, "mod": np.fmod},
    **{"shl": operator.lshift, "shr": operator.rshift, "select": lambda c, a, b: a if c else b},
    "div": lambda a, b: a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b,
}
# With only these, the shared library builds tanh, erf, sin and the rest.
INSTRUCTIONS = {n: getattr(np, n) for n in ("abs", "exp", "log", "sqrt", "floor", "round")}


@dataclass(frozen=True, eq=False)
class Number(Value):
    item: np.generic
    number = None

    @property
    def dtype(self):
        return self.item.dtype.name

    def has(self, op):
        return op in INSTRUCTIONS

    def apply(self, op, *others):
        operands = (self.like(other).item for other in others)
        return Number((PLAIN.get(op) or INSTRUCTIONS[op])(self.item, *operands))

    def constant(self, number, dtype):
        return Number(np.array(number).astype(dtype)[()])

    def convert(self, dtype):
        return Number(self.item.astype(dtype))

    def bits_as(self, dtype):
        return Number(self.item.view(dtype))


@dataclass(frozen=True, kw_only=True)
class Frame(Legaliser):
    machine = "toy"
    arrays: dict

    def constant(self, number, dtype):
        return Number(np.array(number).astype(dtype)[()])

    def index(self, form, dtype):
        return self.constant(form.constant, dtype)

    def load(self, load):
        return Number(self.arrays[identity(load.source)][self.place(load.indices)])

    def choose(self, condition, then, otherwise):
        return self.value(then if condition.item else otherwise)

    def place(self, indices):
        return tuple(int(self.value(index).item) for index in indices)

    def run(self, statement):
        match statement:
            case tirx.SeqStmt():
                for part in statement.seq:
                    self.run(part)
            case tirx.For():
                for step in range(*self.place([statement.extent])):
                    self.with_index(statement.loop_var, Linear(step)).run(statement.body)
            case s_tir.SBlockRealize():
                self.run_block(statement.block, self.place(statement.iter_values))
            case tirx.BufferStore():
                stored = self.stored_form(statement.value).item
                self.arrays[identity(statement.buffer)][self.place(statement.indices)] = stored

    def run_block(self, block, places):
        axes = list(zip(block.iter_vars, places, strict=True))
        frame = replace(self, indices=self.indices | {identity(a.var): Linear(n) for a, n in axes})
        for buffer in block.alloc_buffers:
            self.arrays[identity(buffer)] = np.empty(
                self.place(buffer.ty.shape), str(buffer.ty.dtype)
            )
        is_first = not any(n for axis, n in axes if axis.iter_type == tirx.IterVar.CommReduce)
        if block.init is not None and is_first:
            frame.run(block.init)
        frame.run(block.body)


class ToyTarget(Target):
    kind = name = "toy"
    languages = ("script",)
    dtypes = ("float32", "int32", "int64")
    hoists_starts = False

    def describe(self):
        return "an interpreter"

    def build(self, kernel):
        def run(*arrays):
            with np.errstate(all="ignore"):
                given = dict(zip(map(identity, kernel.main.params), arrays, strict=True))
                sizes = {
                    identity(extent): Linear(size)
                    for param, array in zip(kernel.main.params, arrays, strict=True)
                    for extent, size in zip(param.ty.shape, array.shape, strict=True)
                }
                Frame(arrays=given, indices=sizes).run(kernel.main.body)
            return ALL_HOLD

        return Binary(run, lambda language: kernel.main.script())


@co.schedule("toy", patterns=["elementwise", "broadcast", "injective", "reduction"], built_in=True)
def as_declared(sch):
    """An interpreter gains nothing from tiles."""
