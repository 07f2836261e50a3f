"""Reads the JSON that Paddle 3 writes."""

from typing import Any

from compiler_ops.documents import parse_json
from compiler_ops.errors import ArgumentError, brief
from compiler_ops.importers.core.problems import check_count, reading, text
from compiler_ops.importers.paddle.model import Model, Operation, TensorType, Value, in_columns

_DTYPES = {
    "0.t_bool": "bool",
    "0.t_i8": "int8",
    "0.t_i16": "int16",
    "0.t_i32": "int32",
    "0.t_i64": "int64",
    "0.t_ui8": "uint8",
    "0.t_f16": "float16",
    "0.t_bf16": "bfloat16",
    "0.t_f32": "float32",
    "0.t_f64": "float64",
}
_DIALECTS = {"0": "builtin.", "1": ""}
_OMITTED = 0
_UNSAVED = "__non_persistable"  # Ends the name of a parameter that only training uses.


def read(data: bytes) -> Model:
    with reading("the program"):
        ops = _parse(data)["program"]["regions"][0]["blocks"][0]["ops"]
        check_count(len(ops))
    model, fetches = Model(is_legacy=False), []
    for number, op in enumerate(ops):
        with reading(f"operator {number}"):
            if op["#"] == "p" and text(op["A"][-1]).endswith(_UNSAVED):
                model.operations.append(Operation("p", "unsaved", results=(_result(op["O"]),)))
                continue
            if op["#"] == "p":
                model.parameters.append((text(op["A"][-1]), _result(op["O"])))
                continue
            operation = _operation(op)
            if operation.name in ("data", "feed"):
                model.inputs.append((text(operation.attributes["name"]), _result(op["O"][0])))
            elif operation.name == "fetch":
                column, name = int(operation.attributes["col"]), text(operation.attributes["name"])
                fetches.append((column, name, _result(op["I"][0])))
            else:
                model.operations.append(operation)
    model.outputs = in_columns(fetches)
    return model


def _parse(data: bytes) -> dict[str, Any]:
    document = parse_json(data)
    header = document.get("base_code") if isinstance(document, dict) else None
    if not isinstance(header, dict) or header.get("magic") != "pir":
        raise ArgumentError(
            f'base_code is {brief(header)}; expected Paddle\'s, with "magic": "pir"'
        )
    return document


def _operation(op: dict[str, Any]) -> Operation:
    dialect, _, short = text(op["#"]).partition(".")
    name = _DIALECTS.get(dialect, f"{dialect}.") + short
    attributes = {entry["N"]: _attribute(entry["AT"]) for entry in op.get("A", ())}
    return Operation(
        name,
        name,
        tuple(None if use["%"] == _OMITTED else _result(use) for use in op.get("I", ())),
        attributes,
        tuple(map(_result, op.get("O", ()))),
        str(attributes.get("struct_name", "")).strip("/"),
    )


def _result(entry: dict[str, Any]) -> Value:
    name, declared = f"%{entry['%']:d}", entry.get("TT", {})
    if declared.get("#") != "0.t_dtensor":
        return Value(name)
    element, shape = declared["D"][:2]
    return Value(name, TensorType.of(shape, _DTYPES.get(element["#"]) or text(element["#"])))


def _attribute(tagged: dict[str, Any]) -> Any:
    return list(map(_scalar, tagged["D"])) if tagged["#"] == "0.a_array" else _scalar(tagged)


def _scalar(tagged: dict[str, Any]) -> Any:
    if "VD" in tagged:  # JSON has no infinity or NaN.
        return float(tagged["VD"])
    return tagged["D"][-1] if tagged["#"] == "1.a_scalar" else tagged.get("D")
