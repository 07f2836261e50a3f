"""Builds a program from a model."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from compiler_ops import dtypes
from compiler_ops.declaration.outline import MAX_LIST_LENGTH
from compiler_ops.errors import ArgumentError, UnsupportedError, brief
from compiler_ops.graph import TrimmedVariable, Variable
from compiler_ops.importers.core import inputs
from compiler_ops.importers.core.problems import Blocked, Gaps, reading
from compiler_ops.importers.paddle.converters import CONVERTERS
from compiler_ops.importers.paddle.model import Model, Operation, Value
from compiler_ops.importers.paddle.net import Net
from compiler_ops.interface.builder import NetBuilder
from compiler_ops.interface.program import Program

_LOOK_UPS = ("gather", "gather_nd", "index_select")
_BY_ROWS = (*_LOOK_UPS, "cast", "scale", "assign", "squeeze", "unsqueeze")


class Imported(NamedTuple):
    """`variables` has the inputs, parameters and outputs, and a legacy model's other tensors."""

    program: Program
    variables: dict[str, Variable]
    output_names: list[str]


def check_supported(model: Model) -> None:
    """Before the weights are read. `convert` lists the uses that it refuses."""
    gaps = Gaps()
    for operation in model.operations:
        if converter_name(operation) is None:
            gaps.lack(operation.written)
    gaps.check()
    if not model.outputs:
        raise ArgumentError("it fetches nothing; expected a model that Paddle saved for inference")


def converter_name(operation: Operation) -> str | None:
    """In PIR, `name_` is `name` done in place."""
    names = (operation.name, operation.name.removesuffix("_")) if operation.name else ()
    return next((name for name in names if name in CONVERTERS), None)


def _layer_of(operation: Operation, number: int, parameters: Mapping[Value, str]) -> str:
    """Where the file names none, a parameter does: those of a layer are LAYER.w_0 and so on."""
    read = (parameters.get(value) for value in operation.operands if isinstance(value, Value))
    named = next(filter(None, read), "").rpartition(".")[0]
    return operation.layer or named or f"{operation.written}_{number}"


def input_shapes_of(model: Model, given: Any) -> dict[str, tuple[Any, ...]]:
    """The shape of each input, from the model and the caller's `input_shapes`."""
    stated = {}
    for name, value in model.inputs:
        declared = value.type
        if declared is None or declared.dtype not in dtypes.ALL:
            raise UnsupportedError(
                f"the input {brief(name)} is {declared or 'no dense tensor'}; "
                f"expected a tensor of {', '.join(dtypes.ALL)}"
            )
        stated[name] = [max(extent, -1) for extent in declared.shape]
    return inputs.input_shapes_of(stated, given)


def convert(
    model: Model,
    name: str,
    shapes: Mapping[str, tuple[Any, ...]],
    weights: Mapping[str, np.ndarray],
    builder: NetBuilder | None = None,
) -> Imported:
    net = Net(name, model.is_legacy, builder)
    scope = Scope(net, model)
    for id_, value in model.inputs:
        assert value.type is not None
        scope.made[value] = net.create_input(value.type.dtype, shapes[id_], id_)
    for id_, value in model.parameters:
        scope.made[value] = net.add_constant(weights[id_], id_)
    given = {id_: scope.made[value] for id_, value in (*model.inputs, *model.parameters)}
    parameters = {value: id_ for id_, value in model.parameters}
    for number, operation in enumerate(model.operations):
        layer = _layer_of(operation, number, parameters)
        with net.step(operation.written, f"operation {number}", layer):
            scope.run(operation)
    net.gaps.check()

    named = {value.name: x for value, x in scope.made.items()} if model.is_legacy else {}
    for id_, value in model.outputs:
        with reading(f"the tensor {brief(id_)}"):
            named[id_] = scope.tensor(value)
    outputs = [scope.tensor(value) for _, value in model.outputs]
    variables = {id_: x for id_, x in (named | given).items() if isinstance(x, Variable)}
    return Imported(
        net.finished(outputs),
        variables,
        [id_ for id_, _ in model.outputs],
    )


def _converted(
    net: Net, name: str | None, operands: list[Any], attributes: Mapping[str, Any]
) -> Any:
    """A result whose length depends on the data may pass through what treats each row alike."""
    place = int(name in _LOOK_UPS)
    rows = operands[place] if name in _BY_ROWS and place < len(operands) else None
    if not isinstance(rows, TrimmedVariable):
        return CONVERTERS[name](net, operands, attributes)
    padded, count = rows.untrimmed()
    result = CONVERTERS[name](net, [*operands[:place], padded, *operands[place + 1 :]], attributes)
    if name in _LOOK_UPS:
        axis = operands[2] if len(operands) > 2 else attributes.get("axis")
        keeps_rows = net.axis(axis or 0, operands[0].spec.ndim) == 0
    else:
        is_clear = padded.shape()[0] != 1 or result.spec.ndim == padded.spec.ndim
        keeps_rows = is_clear and result.shape()[:1] == padded.shape()[:1]
    if not keeps_rows:
        raise UnsupportedError(
            "it moves an axis whose length depends on the data; expected it first"
        )
    return net.trim(result, count)


class Scope:
    """What each of the model's values has become: a variable, or a list of them."""

    def __init__(self, net: Net, model: Model) -> None:
        self._net = net
        self.made: dict[Value, Any] = {}
        self._writes_left = Counter(
            value
            for operation in model.operations
            for result in operation.results
            for value in (result if isinstance(result, list) else [result])
        )
        self._fitted = {value for _, value in (*model.inputs, *model.parameters)}
        self._misstated: set[Value] = set()

    def run(self, operation: Operation) -> None:
        name = converter_name(operation)
        operands = list(map(self._resolved, operation.operands))
        for listed in (operands, *(operand for operand in operands if isinstance(operand, list))):
            if (count := sum(isinstance(item, Variable) for item in listed)) > MAX_LIST_LENGTH:
                raise UnsupportedError(f"it takes {count} tensors; the limit is {MAX_LIST_LENGTH}")
        attributes = {name: self._resolved(value) for name, value in operation.attributes.items()}
        answer = _converted(self._net, name, operands, attributes)
        if name != operation.name and isinstance(answer, Variable):
            self.made[operation.operands[0]] = answer
        is_misstated = self._is_misstated(operation, operands, answer)
        # The results past those returned are for training, such as a dropout's mask.
        answers = answer if isinstance(answer, tuple) else (answer,)
        for result, made in zip(operation.results, answers, strict=False):
            if made is None:
                continue
            pairs = zip(result, made, strict=True) if isinstance(result, list) else [(result, made)]
            for value, variable in pairs:
                if value is not None and is_misstated:
                    self._misstated.add(value)
                    self.made[value] = variable
                elif value is not None:
                    self.made[value] = self._as_declared(value, variable)

    def _is_misstated(self, operation: Operation, operands: list[Any], answer: Any) -> bool:
        """Paddle 2 states the wrong extent for a -1 in an `expand` that adds axes, and runs it rightly."""
        if self._net.is_legacy and operation.name == "expand":
            x, shape = operands
            if answer.spec.ndim > x.spec.ndim and isinstance(shape, list) and -1 in shape:
                return True
        read = (v for o in operation.operands for v in (o if isinstance(o, list) else [o]))
        return any(isinstance(value, Value) and value in self._misstated for value in read)

    def tensor(self, value: Value) -> Variable:
        variable = self._resolved(value)
        if not isinstance(variable, Variable):
            raise UnsupportedError("it is a list; expected a tensor")
        return variable

    def _resolved(self, operand: Any) -> Any:
        if isinstance(operand, list):
            return [self._resolved(item) if isinstance(item, Value) else item for item in operand]
        if not isinstance(operand, Value):
            return operand
        if operand not in self.made:
            if self._net.gaps:
                raise Blocked
            raise UnsupportedError(
                f"it reads {brief(operand.name)}, which nothing computes, or only training does"
            )
        return self.made[operand]

    def _as_declared(self, value: Value, made: Any) -> Any:
        declared = value.type
        if declared is None:
            return made
        shape = tuple(made.shape())
        if not self._net.is_legacy:
            fits = declared.dtype == made.type() and declared.admits(shape)
        elif {declared.shape, shape} == {(), (1,)}:  # Before 2.5, Paddle had [1] for 0-d.
            made, fits = self._net.shaped(made, declared.shape), True
        else:  # Its dtypes are often only those of an operator's input.
            fits = declared.admits(shape)
        # A legacy name that several results share states the shape of one of them.
        self._writes_left[value] -= 1
        if fits:
            self._fitted.add(value)
        elif not self._net.is_legacy or not (self._writes_left[value] or value in self._fitted):
            raise ArgumentError(f"the result is {made.spec}; the file expects {declared}")
        return made
