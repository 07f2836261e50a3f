"""Reads a model's graph, and leaves its weights in their files until they are needed."""

import mmap
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError

from compiler_ops.declaration import arguments
from compiler_ops.errors import ArgumentError, UnsupportedError, cause_of
from compiler_ops.importers.core.files import opened
from compiler_ops.importers.core.wire import Field, fields
from compiler_ops.importers.onnx.tensors import Span, Tensors

MAX_FILE_BYTES = 2**31
"""Protobuf's own limit. External data has none."""

_GRAPH = onnx.ModelProto.GRAPH_FIELD_NUMBER
_INITIALIZER = onnx.GraphProto.INITIALIZER_FIELD_NUMBER
_RAW_DATA = onnx.TensorProto.RAW_DATA_FIELD_NUMBER
_SIGNATURES = {
    b"PK\x03\x04": "a zip archive, such as a PyTorch checkpoint",
    b"\x80\x02": "a pickle",
    b"\x80\x03": "a pickle",
    b"\x80\x04": "a pickle",
    b"\x80\x05": "a pickle",
    b"\x1f\x8b": "a gzip archive",
    b"\x89HDF": "an HDF5 file",
    b"\x93NUMPY": "a NumPy array",
    b"GGUF": "a GGUF file",
    b"version https://git-lfs": "a Git LFS pointer, in place of the model",
    b"{": "JSON",
    b"<": "HTML or other text",
}


@dataclass(frozen=True)
class Model:
    proto: onnx.ModelProto
    tensors: Tensors


def described(function: str, source: Any) -> str:
    return (
        f"{function}: {os.fsdecode(source)}" if isinstance(source, str | os.PathLike) else function
    )


def read_model(source: Any) -> Model:
    if isinstance(source, onnx.ModelProto):
        model = Model(source, Tensors(None))
    elif isinstance(source, str | os.PathLike):
        model = _read_file(Path(os.fsdecode(source)))
    else:
        raise arguments.refuse("the model", source, "a path or an onnx.ModelProto")
    if not (model.proto.graph.output and model.proto.opset_import):
        lacking = "opset" if model.proto.graph.output else "graph with outputs"
        raise ArgumentError(f"it has no {lacking}, so it is truncated or not an ONNX model")
    return model


def _read_file(path: Path) -> Model:
    with opened(path) as file:
        size = os.fstat(file.fileno()).st_size
        if not size:
            raise ArgumentError("it is empty; expected an ONNX model")
        if size > MAX_FILE_BYTES:
            raise UnsupportedError(f"it has {size} bytes; the limit is 2 GiB, and external data")
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            for signature, kind in _SIGNATURES.items():
                if data[: len(signature)] == signature:
                    raise ArgumentError(f"it is {kind}; expected an ONNX model")
            try:
                return _without_weights(path, data)
            except DecodeError as error:
                raise ArgumentError(
                    f"it is damaged, nested too deeply or not an ONNX model ({cause_of(error)})"
                ) from None


def _without_weights(path: Path, data: mmap.mmap) -> Model:
    """Parsing the whole file would hold each weight in the message as well as in its array."""

    def merged(message: Any, start: int, end: int, number: int) -> list[Field]:
        """Parse all but one field, and return where that one lies."""
        kept, left_out = bytearray(), []
        for field in fields(data, start, end):
            if field.number == number and field.integer is None:
                left_out.append(field)
            else:
                kept += data[field.first : field.end]
        message.MergeFromString(bytes(kept))
        return left_out

    model = Model(onnx.ModelProto(), Tensors(path))
    for graph in merged(model.proto, 0, len(data), _GRAPH):
        for weight in merged(model.proto.graph, graph.start, graph.end, _INITIALIZER):
            tensor = model.proto.graph.initializer.add()
            for raw in merged(tensor, weight.start, weight.end, _RAW_DATA):
                model.tensors.leave_in_file(tensor, Span(path, raw.start, raw.end - raw.start))
    return model
