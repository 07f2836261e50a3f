"""Reads the protobuf that Paddle 1 and 2 write. The field numbers are those of `ProgramDesc`."""

from collections.abc import Callable, Mapping
from typing import Any

from compiler_ops.errors import ArgumentError
from compiler_ops.importers.core.problems import check_count, reading, text
from compiler_ops.importers.core.wire import Message
from compiler_ops.importers.paddle.legacy_names import translate
from compiler_ops.importers.paddle.model import DTYPE_CODES, Model, TensorType, Value, in_columns

_DENSE_TENSOR = 7


def _scalar(scalar: Message) -> float:
    return (scalar.reals(4, "d") or scalar.integers(3) or [scalar.integer(2)])[-1]


_ATTRIBUTES: dict[int, Callable[[Message], Any]] = {
    0: lambda attribute: attribute.integer(3),
    1: lambda attribute: attribute.reals(4, "f")[-1],
    2: lambda attribute: attribute.string(5),
    3: lambda attribute: attribute.integers(6),
    4: lambda attribute: attribute.reals(7, "f"),
    6: lambda attribute: bool(attribute.integer(10)),
    7: lambda attribute: list(map(bool, attribute.integers(11))),
    9: lambda attribute: attribute.integer(13),
    11: lambda attribute: attribute.integers(15),
    12: lambda attribute: attribute.reals(16, "d"),
    13: lambda attribute: Value(attribute.string(17)),
    14: lambda attribute: list(map(Value, attribute.strings(18))),
    15: lambda attribute: attribute.reals(19, "d")[-1],
    16: lambda attribute: _scalar(attribute.message(20)),
    17: lambda attribute: list(map(_scalar, attribute.messages(21))),
}
"""By type code. No converter reads the others, which are lists of strings and blocks."""


def _attribute(attribute: Message) -> Any:
    code = attribute.integer(2)
    return _ATTRIBUTES[code](attribute) if code in _ATTRIBUTES else f"<of type {code}>"


def read(data: bytes) -> Model:
    model, values = Model(is_legacy=True), {}
    with reading("the program"):
        block = next(Message(data).messages(1), None)
        if block is None:
            raise ArgumentError("it has no block; expected a model that Paddle saved for inference")
        check_count(block.count(4))
        for variable in block.messages(3):
            name, kind = text(variable.string(1)), variable.message(2)
            if kind.integer(1) == _DENSE_TENSOR:
                values[name] = Value(name, tensor_type(kind.message(3).message(1)))
                if variable.integer(3):
                    model.parameters.append((name, values[name]))

    feeds, fetches = [], []
    ops = block.messages(4)
    for number in range(block.count(4)):
        with reading(f"operator {number}"):
            op = next(ops)
            name = text(op.string(3))
            inputs, outputs = _slots(op, 1, values), _slots(op, 2, values)
            attributes = {each.string(1): _attribute(each) for each in op.messages(4)}
            if name == "feed":
                feeds.append((int(attributes["col"]), outputs["Out"][0].name, outputs["Out"][0]))
            elif name == "fetch":
                fetches.append((int(attributes["col"]), inputs["X"][0].name, inputs["X"][0]))
            else:
                model.operations.append(translate(name, inputs, outputs, attributes))
    model.inputs, model.outputs = in_columns(feeds), in_columns(fetches)
    return model


def tensor_type(description: Message) -> TensorType:
    code = description.integer(1)
    return TensorType.of(description.integers(2), DTYPE_CODES.get(code, f"dtype{code}"))


def _slots(op: Message, number: int, values: Mapping[str, Value]) -> dict[str, list[Value]]:
    """The inputs or outputs that are present."""
    return {
        text(slot.string(1)): [values.get(name, Value(name)) for name in slot.strings(2)]
        for slot in op.messages(number)
        if slot.count(2)
    }
