"""Builds a program from a model."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, cast

import numpy as np
import onnx

from compiler_ops.declaration.arguments import MAX_NAME_LENGTH
from compiler_ops.dtypes import HALVES
from compiler_ops.errors import ArgumentError, UnsupportedError, brief
from compiler_ops.graph import Variable
from compiler_ops.importers.core.inputs import input_shapes_of
from compiler_ops.importers.core.problems import Blocked, Gaps, Scope, reading, text
from compiler_ops.importers.onnx import schemas
from compiler_ops.importers.onnx.converters import CONVERTERS
from compiler_ops.importers.onnx.files import Model
from compiler_ops.importers.onnx.net import Net
from compiler_ops.importers.onnx.tensors import NARROW, dtype_of
from compiler_ops.interface.program import Program
from compiler_ops.rewrites.passes.idioms import join_idioms

_TAKE_NARROW = ("QuantizeLinear", "DequantizeLinear")
# What some exporters call every dynamic dimension, equal or not.
_ANONYMOUS = ("", "?", "None", "unk")


class Imported(NamedTuple):
    program: Program
    pinned: frozenset[str]
    """The inputs that it is specialised on."""


def convert(
    model: Model, input_shapes: Any = None, values: Mapping[str, np.ndarray] | None = None
) -> Imported:
    """With the inputs' `values`, those that give shapes or axes are taken as they are."""
    graph = model.proto.graph
    net = Net(_printable(graph.name) or "model", values or {})
    inputs = inputs_of(graph)
    shapes = input_shapes_of({x.name: _shape_of(x) for x in inputs}, input_shapes)
    walk = _Walk(model, net)
    frame = _Frame(Scope(net.gaps), _opsets(model.proto.opset_import), {})
    for x in inputs:
        with net.step("the input", brief(x.name)):
            frame.scope[x.name] = net.create_input(_dtype_of(x), shapes[x.name], x.name)
    walk.run_graph(graph, frame)
    outputs = []
    for y in graph.output:
        with net.step("the output", brief(y.name)):
            outputs.append(made := walk.read(frame, y.name))
            is_typed = y.type.WhichOneof("value") not in (None, "tensor_type")
            if (is_typed or y.type.tensor_type.elem_type) and _dtype_of(y) != made.type():
                raise ArgumentError(f"it is {made.spec}; the file expects {_dtype_of(y)}")
            _refuse_narrow(net, [made])
    net.gaps.check()
    program = net.finished(outputs)
    if any(node.outputs[0].type() in HALVES for node in program.nodes):
        # Whole, they round once and cannot overflow. A pass must keep each rounding, and ONNX need not.
        program = cast(Program, join_idioms(program, HALVES).with_updates_of(program))
    return Imported(program, frozenset(net.pinned))


def inputs_of(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    constants = {tensor.name for tensor in graph.initializer}
    inputs = [x for x in graph.input if x.name not in constants]
    if len({text(x.name) for x in inputs} - {""}) != len(inputs):
        raise ArgumentError("an input has no name, or the name of another")
    return inputs


def has_fixed_shape(value: onnx.ValueInfoProto) -> bool:
    shape = _shape_of(value)
    return shape is not None and all(isinstance(extent, int) and extent >= 0 for extent in shape)


def check_operators(model: Model) -> None:
    """Refuse those that are missing whatever the inputs are."""
    gaps, opsets = Gaps(), _opsets(model.proto.opset_import)
    functions = _functions_of(model)
    for node in model.proto.graph.node:
        with reading(name := _name_of(node)):
            is_known = name in CONVERTERS or _key_of(node) in functions
            if not (is_known or schemas.has_body(_schema_of(node, opsets))):
                gaps.lack(name)
    gaps.check()


@dataclass(frozen=True)
class _Frame:
    """A graph or a call of a function, while it is walked."""

    scope: Scope
    opsets: Mapping[str, int]
    attributes: schemas.Attributes
    """The call's, to which the nodes of a function refer."""

    is_standard: bool = False
    """The nodes of ONNX's own bodies keep the name of the layer that they stand for."""


class _Walk:
    def __init__(self, model: Model, net: Net) -> None:
        self._net, self._tensors, self._functions = net, model.tensors, _functions_of(model)

    def run_graph(self, graph: onnx.GraphProto, frame: _Frame) -> None:
        if graph.sparse_initializer:
            raise UnsupportedError("sparse initializers are not supported")
        frame.scope.update({tensor.name: [tensor] for tensor in graph.initializer})
        self._run_nodes(graph.node, frame)

    def read(self, frame: _Frame, name: str) -> Variable:
        """An initializer waits in a list, and becomes a constant when it is first read."""
        found = frame.scope[name]
        if not isinstance(found, list):
            return found
        if not isinstance(found[0], Variable):
            with reading(f"the initializer {brief(name)}"):
                found[0] = self._constant(found[0])
        return found[0]

    def _constant(self, tensor: onnx.TensorProto) -> Variable:
        made = self._net.add_constant(self._tensors.array(tensor), _printable(tensor.name))
        if tensor.data_type in NARROW:
            self._net.narrow[made] = NARROW[tensor.data_type]
        return made

    def _run_nodes(self, nodes: Iterable[onnx.NodeProto], frame: _Frame) -> None:
        for number, node in enumerate(nodes):
            own = _printable(node.name)
            layer = "" if frame.is_standard else own or _printable(next(iter(node.output), ""))
            with self._net.step(_name_of(node), f"node {brief(own or number)}", layer):
                results = self._results_of(node, frame)
                for place, name in enumerate(node.output):
                    if name and (place >= len(results) or results[place] is None):
                        raise UnsupportedError(f"its output {place} is not supported")
                    if name:
                        frame.scope[name] = results[place]

    def _results_of(self, node: onnx.NodeProto, frame: _Frame) -> Sequence[Variable | None]:
        name, function = _name_of(node), self._functions.get(_key_of(node))
        schema = None if function else _schema_of(node, frame.opsets)
        if not (function or name in CONVERTERS or schemas.has_body(schema)):
            self._net.gaps.lack(name)
            raise Blocked
        attributes = _attributes_of(node, frame)
        if schema is not None:
            schemas.check_node(schema, node, attributes)
        operands = [self.read(frame, x) if x else None for x in node.input]
        if function:
            return self._call(function, operands, attributes, node, frame.is_standard)
        if node.op_type not in _TAKE_NARROW:
            _refuse_narrow(self._net, operands)
        if name != "Identity" and any(x and x.is_trimmed for x in operands):
            raise UnsupportedError("it reads a tensor whose length depends on data")
        opset = frame.opsets.get(_domain_of(node), 0)
        if name in CONVERTERS:
            values = {key: self._value_of(own, frame) for key, own in attributes.items()}
            given = operands[: max((k + 1 for k, x in enumerate(operands) if x), default=0)]
            self._net.opset, self._net.wanted = opset, list(map(bool, node.output))
            answer = CONVERTERS[name](self._net, given, values)
            if answer is not NotImplemented:
                return answer if isinstance(answer, list | tuple) else [answer]
        body = schemas.body_of(schema, opset, node, attributes, operands)
        return self._call(body, operands, attributes, node, is_standard=True)

    def _call(
        self,
        function: onnx.FunctionProto,
        operands: Sequence[Variable | None],
        attributes: schemas.Attributes,
        node: onnx.NodeProto,
        is_standard: bool,
    ) -> list[Variable | None]:
        if len(operands) > len(function.input):
            raise ArgumentError(f"it has {len(operands)} inputs; expected {len(function.input)}")
        given = {default.name: default for default in function.attribute_proto} | dict(attributes)
        frame = _Frame(Scope(self._net.gaps), _opsets(function.opset_import), given, is_standard)
        frame.scope.update(dict.fromkeys(function.input))
        frame.scope.update(zip(function.input, operands, strict=False))
        self._run_nodes(function.node, frame)
        pairs = zip(function.output, node.output, strict=False)
        return [self.read(frame, inner) if outer else None for inner, outer in pairs]

    def _value_of(self, attribute: onnx.AttributeProto, frame: _Frame) -> Any:
        """A tensor becomes a constant, and a graph a function from its inputs to its outputs."""
        value = onnx.helper.get_attribute_value(attribute)

        def run(*operands: Variable) -> list[Variable]:
            if len(operands) != len(value.input):
                raise ArgumentError(
                    f"its body has {len(value.input)} inputs; expected {len(operands)}"
                )
            inner = replace(frame, scope=Scope(self._net.gaps, frame.scope))
            inner.scope.update(zip((x.name for x in value.input), operands, strict=True))
            self.run_graph(value, inner)
            return [self.read(inner, y.name) for y in value.output]

        if attribute.type == attribute.STRINGS:
            return [item.decode(errors="replace") for item in value]
        if attribute.type == attribute.STRING:
            return value.decode(errors="replace")
        if attribute.type == attribute.TENSOR:
            return self._constant(value)
        return run if attribute.type == attribute.GRAPH else value


def _attributes_of(node: onnx.NodeProto, frame: _Frame) -> dict[str, onnx.AttributeProto]:
    found = {}
    for attribute in node.attribute:
        if not attribute.ref_attr_name:
            found[attribute.name] = attribute
        elif attribute.ref_attr_name in frame.attributes:
            found[attribute.name] = frame.attributes[attribute.ref_attr_name]
    return found


def _refuse_narrow(net: Net, variables: Iterable[Variable | None]) -> None:
    if any(x in net.narrow for x in variables):
        raise UnsupportedError(f"only {' and '.join(_TAKE_NARROW)} take integers of 2 or 4 bits")


def _functions_of(model: Model) -> dict[tuple[str, ...], onnx.FunctionProto]:
    return {(_domain_of(each), each.name, each.overload): each for each in model.proto.functions}


def _key_of(node: onnx.NodeProto) -> tuple[str, ...]:
    return _domain_of(node), node.op_type, node.overload


def _schema_of(node: onnx.NodeProto, opsets: Mapping[str, int]) -> onnx.defs.OpSchema | None:
    return schemas.schema_of(_domain_of(node), _printable(node.op_type), opsets.get("", 0))


def _opsets(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {_domain_of(each): each.version for each in imports}


def _domain_of(message: Any) -> str:
    return "" if message.domain == "ai.onnx" else _printable(message.domain)


def _name_of(node: onnx.NodeProto) -> str:
    name = _printable(node.op_type) or "''"
    return f"{_domain_of(node)}.{name}" if _domain_of(node) else name


def _printable(name: str | bytes) -> str:
    """Protobuf gives bytes for a name that is not UTF-8."""
    is_plain = isinstance(name, str) and len(name) <= MAX_NAME_LENGTH and name.isprintable()
    return str(name) if is_plain else brief(name, MAX_NAME_LENGTH)


def _dtype_of(value: onnx.ValueInfoProto) -> str:
    kind = value.type.WhichOneof("value")
    if kind != "tensor_type":
        raise UnsupportedError(f"the type {str(kind).removesuffix('_type')} is not supported")
    return dtype_of(value.type.tensor_type.elem_type)


def _shape_of(value: onnx.ValueInfoProto) -> list[Any] | None:
    def extent(dimension: Any) -> Any:
        if dimension.HasField("dim_value"):
            return max(dimension.dim_value, -1)
        name = _printable(dimension.dim_param)
        return -1 if name in _ANONYMOUS or name.lstrip("-").isdigit() else name

    tensor = value.type.tensor_type
    if value.type.HasField("tensor_type") and not tensor.HasField("shape"):
        return None
    return list(map(extent, tensor.shape.dim))
