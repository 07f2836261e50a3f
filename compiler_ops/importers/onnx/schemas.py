"""What ONNX says of its operators: their inputs and attributes, and the bodies that some have."""

import functools
from collections.abc import Mapping, Sequence

import onnx

from compiler_ops.errors import ArgumentError, UnsupportedError, brief, cause_of
from compiler_ops.graph import Variable
from compiler_ops.importers.onnx.tensors import DTYPES

OLDEST, NEWEST = 7, 29
"""The converters follow each operator as these opsets, and those between, define it."""

Attributes = Mapping[str, onnx.AttributeProto]

_CODES = {name: code for code, name in DTYPES.items()}


@functools.lru_cache(1024)
def schema_of(domain: str, name: str, opset: int) -> onnx.defs.OpSchema | None:
    """None for an operator that the standard's own domain lacks."""
    installed = onnx.defs.onnx_opset_version()
    if domain or not onnx.defs.has(name, installed):
        return None
    if opset > installed:
        raise UnsupportedError(f"its opset is {opset}; this onnx package ends at {installed}")
    if opset < 1 or not onnx.defs.has(name, opset):
        raise ArgumentError(f"opset {opset} has no such operator")
    schema = onnx.defs.get_schema(name, opset)
    later = onnx.defs.get_schema(name, max(opset, OLDEST))
    if schema.since_version != later.since_version or schema.since_version > NEWEST:
        raise UnsupportedError(f"its opset is {opset}; expected one from {OLDEST} to {NEWEST}")
    return schema


def check_node(schema: onnx.defs.OpSchema, node: onnx.NodeProto, attributes: Attributes) -> None:
    for kind, names, least, most, formal in (
        ("inputs", node.input, schema.min_input, schema.max_input, schema.inputs),
        ("outputs", node.output, schema.min_output, schema.max_output, schema.outputs),
    ):
        if not least <= len(names) <= most:
            raise ArgumentError(f"it has {len(names)} {kind}; expected from {least} to {most}")
        for name, own in zip(names, formal, strict=False):
            if not name and own.option == onnx.defs.OpSchema.FormalParameterOption.Single:
                raise ArgumentError(f"it lacks {own.name}, one of its {kind}")
    stated = schema.attributes
    for name, attribute in attributes.items():
        if name not in stated:
            raise ArgumentError(f"it has the attribute {brief(name)}, which its opset does not")
        if attribute.type != stated[name].type.value:
            raise ArgumentError(f"its attribute {name} is not of the type {stated[name].type.name}")
    for name in stated.keys() - attributes.keys():
        if stated[name].required:
            raise ArgumentError(f"it lacks the attribute {name}")


def has_body(schema: onnx.defs.OpSchema | None) -> bool:
    return schema is not None and (schema.has_function or schema.has_context_dependent_function)


def body_of(
    schema: onnx.defs.OpSchema,
    opset: int,
    node: onnx.NodeProto,
    attributes: Attributes,
    operands: Sequence[Variable | None],
) -> onnx.FunctionProto:
    """The newest that `opset` can run, or else the first that was written for this operator."""
    dependent = schema.context_dependent_function_opset_versions
    versions = [*dependent, *schema.function_opset_versions]
    version = max((own for own in versions if own <= opset), default=min(versions))
    if version in dependent:
        call = onnx.NodeProto(op_type=node.op_type, input=node.input, output=node.output)
        for name, attribute in attributes.items():
            call.attribute.append(attribute)
            call.attribute[-1].name = name  # It may have come from a caller, under another.
        types = [_type_of(operand).SerializeToString() for operand in operands]
        try:
            written = schema.get_context_dependent_function_with_opset_version(
                version, call.SerializeToString(), types
            )
        except Exception as error:
            raise ArgumentError(f"ONNX refuses it with {cause_of(error)}") from None
    else:
        written = schema.get_function_with_opset_version(version)
    body = onnx.FunctionProto.FromString(written)
    if not body.node:
        raise UnsupportedError("ONNX gives it no function body for these inputs and attributes")
    defaults = (own.default_value for own in schema.attributes.values())
    body.attribute_proto.extend(default for default in defaults if default.type)
    if all(each.domain for each in body.opset_import):
        body.opset_import.add(domain="", version=version)
    return body


def _type_of(x: Variable | None) -> onnx.TypeProto:
    if x is None:
        return onnx.TypeProto()
    shape = [extent if isinstance(extent, int) else None for extent in x.shape()]
    return onnx.helper.make_tensor_type_proto(_CODES[x.type()], shape)
