"""Imports ONNX models. Its modules need the `onnx` package.

`files` reads a model, and `tensors` its weights. `conversion` then walks the graph, with a converter
for each operator, or else the function body that ONNX or the model gives it.
"""

import os
from typing import TYPE_CHECKING, Any

from compiler_ops import extras
from compiler_ops._ffi import folder_of
from compiler_ops.importers.core import recalled_models
from compiler_ops.importers.core.inputs import Shapes
from compiler_ops.importers.core.problems import loading
from compiler_ops.targets.versions import stamp_of

if TYPE_CHECKING:
    from compiler_ops.interface.program import Program


def load_onnx_model(path_or_proto: Any, input_shapes: Shapes | None = None) -> "Program":
    """Read an `.onnx` file with its external data, or an `onnx.ModelProto`.

    The dynamic dimensions stay open, unless `input_shapes` fixes or names them: a shape for some inputs
    by name, or for each in order.
    The program has the model's inputs that have no initializer, and its outputs in order.
    """
    require_onnx()
    shapes = recalled_models.snapshot(input_shapes)

    def read(source: Any) -> "Program":
        from compiler_ops.importers.onnx import conversion, files

        with loading(files.described("load_onnx_model", source)):
            return conversion.convert(files.read_model(source), shapes).program

    if not isinstance(path_or_proto, str | os.PathLike):
        return read(path_or_proto)
    # The package's schemas and function bodies decide what a model means.
    version = stamp_of(folder_of("onnx") / "__init__.py")
    return recalled_models.load(path_or_proto, read, "onnx", version, shapes)


def require_onnx() -> None:
    extras.require("an ONNX model", "onnx", "onnx")
