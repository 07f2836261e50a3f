"""The builder that converters add to."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from compiler_ops import dtypes
from compiler_ops.declaration import arguments
from compiler_ops.declaration.open_extents import Assumption, is_open, open_extents_in
from compiler_ops.errors import UnsupportedError
from compiler_ops.graph import Node, Variable
from compiler_ops.importers import shapes
from compiler_ops.importers.paddle.model import DTYPE_CODES
from compiler_ops.interface.builder import NetBuilder
from compiler_ops.schedules.pattern import MAPS

SMALL = 128
"""The most elements in a tensor that may stand for a shape, axes or paddings."""


class Net(NetBuilder):
    """Also follows the values of small tensors that do not depend on the inputs' values.

    Paddle computes shapes and axes with ordinary operators, and ours take them as attributes. These
    values become attributes only: a tensor that is data is always computed by its kernel.
    """

    def __init__(self, name: str, is_legacy: bool) -> None:
        super().__init__(name)
        self.is_legacy = is_legacy
        self._known: dict[Variable, np.ndarray] = {}
        self.assumptions: list[Assumption] = []
        """What converters need of open extents, beyond their operators' own conditions."""

    def apply(self, operator: Any, /, *args: Any, **kwargs: Any) -> Any:
        result = super().apply(operator, *args, **kwargs)
        node = self._nodes[-1]
        if not (all(map(self.is_known, node.inputs.values())) and _is_cheap(node)):
            return result
        inputs = {name: self._known[variable] for name, variable in node.inputs.items()}
        if operator is shapes.extents_as_data:
            values: Any = np.array(node.attributes["values"], object)
        elif node.trace.meanings:
            return result
        elif any(array.dtype == object for array in inputs.values()):
            values = shapes.followed(node, inputs) or ()
        else:
            with np.errstate(all="ignore"):
                values = operator.definition.reference(*map(self._substituted, args), **kwargs)
        listed = values if isinstance(values, list | tuple) else [values]
        for variable, value in zip(node.outputs, listed, strict=False):
            array = np.reshape(np.asarray(value), variable.shape())
            is_fixed = array.dtype == object and not open_extents_in(array.ravel().tolist())
            self._known[variable] = array.astype(variable.type()) if is_fixed else array
        return result

    def add_constant(self, array: np.ndarray, id_: str = "") -> Variable:
        variable = super().add_constant(array, id_)
        if _is_small(variable.shape()):
            self._known[variable] = array
        return variable

    def is_known(self, operand: Any) -> bool:
        return not isinstance(operand, Variable) or operand in self._known

    def numbers(self, name: str, operand: Any) -> list[Any]:
        """The numbers in an operand: a number, a tensor, or a list of either."""
        if isinstance(operand, list):
            return [number for item in operand for number in self._flat(name, item)]
        return self._flat(name, operand)

    def number(self, name: str, operand: Any) -> Any:
        numbers = self.numbers(name, operand)
        if len(numbers) != 1:
            raise arguments.refuse(name, numbers, "one number")
        return numbers[0]

    def integers(self, name: str, operand: Any) -> list[Any]:
        """Some may be open extents."""
        numbers = self.numbers(name, operand)
        if len(numbers) > SMALL or not all(is_open(n) or float(n).is_integer() for n in numbers):
            raise arguments.refuse(name, numbers, f"at most {SMALL} whole numbers")
        return [number if is_open(number) else int(number) for number in numbers]

    def integer(self, name: str, operand: Any) -> int:
        return self.integers(name, self.number(name, operand))[0]

    def axis(self, operand: Any, rank: int) -> int:
        """One axis, from 0. As in Paddle, a 0-d tensor has the axes 0 and -1."""
        return arguments.axes("axis", self.integer("axis", operand), max(rank, 1))[0]

    def literal(self, values: Any, dtype: str) -> Variable:
        """A constant. Floats are truncated for an integer dtype, as Paddle does."""
        if open_extents_in(values):
            listed = values if isinstance(values, list) else [values]
            made = self.apply(shapes.extents_as_data, values=listed, dtype=dtype)
            return made if listed is values else self.shaped(made, [])
        with np.errstate(all="ignore"):
            return self.add_constant(np.array(values).astype(dtypes.NUMPY[dtype]))

    def shaped(self, x: Variable, shape: Sequence[Any]) -> Variable:
        """`reshape` to extents that are all spelled out. A constant is only viewed."""
        if list(shape) == x.shape():
            return x
        if x.constant is not None and not open_extents_in(*shape):
            return self.add_constant(x.constant.reshape(shape))
        return self.reshape(x, shape)

    def typed(self, x: Variable, dtype: str) -> Variable:
        return x if x.type() == dtype else self.cast(x, dtype)

    def _flat(self, name: str, operand: Any) -> list[Any]:
        if isinstance(operand, int | float) or is_open(operand):
            return [operand]
        if not isinstance(operand, Variable):
            raise arguments.refuse(name, operand, "numbers")
        if operand not in self._known:
            raise UnsupportedError(
                f"{name} depends on the values of the inputs, or has over {SMALL} elements; "
                "expected one that follows from constants and shapes"
            )
        return self._known[operand].ravel().tolist()

    def _substituted(self, argument: Any) -> Any:
        if isinstance(argument, list):
            return list(map(self._substituted, argument))
        return self._known[argument] if isinstance(argument, Variable) else argument


def dtype_of(written: Any, default: str | None = None) -> str:
    """A dtype from PIR's word or the legacy code. `default` stands for one that is left open."""
    if default and (written in (None, -1) or str(written).startswith("Undefined")):
        return default
    return dtypes.type_of(DTYPE_CODES.get(written, written))


def _is_small(shape: Sequence[Any]) -> bool:
    return not open_extents_in(*shape) and math.prod(max(extent, 1) for extent in shape) <= SMALL


def _is_cheap(node: Node) -> bool:
    """No shape comes from an image, whose reference may pad it hugely on the way to a small result."""
    reads_images = any(len(variable.shape()) > 3 for variable in node.inputs.values())
    is_small = all(_is_small(variable.shape()) for variable in node.outputs)
    return is_small and (node.pattern in MAPS or not reads_images)
