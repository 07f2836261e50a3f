"""The builder that converters add to."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from compiler_ops import dtypes
from compiler_ops.compiler.check_data import call_of
from compiler_ops.declaration import arguments
from compiler_ops.declaration.open_extents import Assumption, assuming, is_open, open_extents_in
from compiler_ops.errors import ArgumentError, UnsupportedError
from compiler_ops.graph import Node, Variable
from compiler_ops.importers.core import problems, shapes
from compiler_ops.interface.builder import NetBuilder
from compiler_ops.interface.program import Program
from compiler_ops.schedules.pattern import MAPS

SMALL = 128
"""The most elements in a tensor that may stand for a shape, axes or paddings."""


class Net(NetBuilder):
    """Also follows the values of small tensors that do not depend on the inputs' values.

    Models compute shapes and axes with ordinary operators, and ours take them as attributes. These
    values become attributes only: a tensor that is data is always computed by its kernel.
    """

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.gaps = problems.Gaps()
        self.assumptions: list[Assumption] = []
        """What converters need of open extents, beyond their operators' own conditions."""
        self._known: dict[Variable, np.ndarray] = {}
        self._steps = self._depth = 0
        self._operator = ""

    @contextmanager
    def step(self, operator: str, place: str, layer: str = "") -> Iterator[None]:
        """Around the conversion of one of the model's operators, with the reading of its operands.

        Errors name the `operator` and its `place`, and the new nodes keep the model's name for the
        `layer`. An `UnsupportedError` only joins the `gaps`, so that the walk goes on to find others.
        A step may hold those of a function or a branch.
        """
        self._steps += 1
        if self._steps > problems.MAX_OPERATORS:
            raise _TooLarge(f"it has over {problems.MAX_OPERATORS} operators, which is the limit")
        if self._depth > problems.MAX_NESTING:
            raise _TooLarge(
                f"its functions and branches nest over {problems.MAX_NESTING} deep, which is the limit"
            )
        outer = self._operator, self._depth
        self._operator, self._depth = operator, self._depth + 1
        try:
            with problems.reading(f"{operator} ({place})"), self.layer(layer or self._layer):
                try:
                    yield
                except problems.Blocked:
                    pass
                except UnsupportedError as error:
                    if isinstance(error, _TooLarge):
                        raise
                    self.gaps.refuse(operator, place, str(error))
        finally:
            self._operator, self._depth = outer

    def finished(self, outputs: Sequence[Variable]) -> Program:
        """Call `gaps.check()` before looking for the outputs."""
        return replace(self.build(outputs=list(outputs)), assumptions=tuple(self.assumptions))

    def assume(self, holds: Callable[[], Any], expected: str) -> None:
        """Refuse a model unless `holds()`. Its comparisons of open extents are tested at the call."""

        def check() -> None:
            if not holds():
                raise ArgumentError(f"its shapes do not fit; expected {expected}")

        made = assuming(check, self.open_names)[1]
        self.assumptions += [replace(each, operator=self._operator) for each in made]

    def _append(self, node: Node) -> None:
        if len(self._nodes) >= problems.MAX_NODES:
            raise _TooLarge(f"it needs over {problems.MAX_NODES} nodes, which is the limit")
        super()._append(node)
        self._follow(node)

    def _follow(self, node: Node) -> None:
        if not all(map(self.is_known, node.inputs.values())) or not _is_cheap(node):
            return
        for variable, value in zip(node.outputs, self._values_of(node), strict=False):
            array = np.reshape(np.asarray(value), variable.shape())
            is_open_ = array.dtype == object and open_extents_in(array.ravel().tolist())
            with np.errstate(all="ignore"):
                typed = array if is_open_ else array.astype(dtypes.NUMPY[variable.type()])
            self._known[variable] = typed

    def _values_of(self, node: Node) -> Sequence[Any]:
        inputs = {name: self._known[variable] for name, variable in node.inputs.items()}
        if node.definition is shapes.extents_as_data.definition:
            return [np.array(node.attributes["values"], object)]
        if node.trace.meanings or node.definition.seeds:
            return ()
        if any(array.dtype == object for array in inputs.values()):
            return shapes.followed(node, inputs) or ()
        call = call_of(node, self._known, {})
        with np.errstate(all="ignore"):
            results = node.definition.reference(*call.args, **call.kwargs)
        return results if isinstance(results, list | tuple) else [results]

    def add_constant(self, array: np.ndarray, id_: str = "") -> Variable:
        variable = super().add_constant(array, id_)
        if is_small(variable.shape()):
            self._known[variable] = array
        return variable

    def is_known(self, operand: Any) -> bool:
        return not isinstance(operand, Variable) or operand in self._known

    def numbers(self, name: str, operand: Any) -> list[Any]:
        """The numbers in an operand: a number, a tensor, or a list of either."""
        if isinstance(operand, list | tuple):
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
        """One axis, from 0. A 0-d tensor has the axes 0 and -1."""
        return arguments.axes("axis", self.integer("axis", operand), max(rank, 1))[0]

    def axes(self, operand: Any, rank: int) -> list[int]:
        """Distinct axes, from 0, in the order given."""
        return list(arguments.axes("axes", self.integers("axes", operand), max(rank, 1)))

    def literal(self, values: Any, dtype: str) -> Variable:
        """A constant. Floats are truncated for an integer dtype."""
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


class _TooLarge(UnsupportedError):
    """Ends the walk at once."""


def is_small(shape: Sequence[Any]) -> bool:
    return not open_extents_in(*shape) and math.prod(max(extent, 1) for extent in shape) <= SMALL


def _is_cheap(node: Node) -> bool:
    """No shape comes from an image, whose reference may pad it hugely on the way to a small result."""
    reads_images = any(len(variable.shape()) > 3 for variable in node.inputs.values())
    are_small = all(is_small(variable.shape()) for variable in node.outputs)
    return are_small and (node.pattern in MAPS or not reads_images)
