"""ONNX's backend interface: `compiler_ops.onnx.prepare(model).run(inputs)`.

A model is compiled at its first run, with its dynamic dimensions open. It is compiled again for each
value of an input that gives a shape or an axis, and for each shape if it cannot be left open.
"""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from compiler_ops.cinn.common import is_compiled_with_cuda
from compiler_ops.compiler.executable import Executable
from compiler_ops.declaration import arguments
from compiler_ops.errors import ArgumentError, Error, UnsupportedError, brief
from compiler_ops.importers.core.problems import loading
from compiler_ops.importers.onnx import require_onnx
from compiler_ops.lru import Lru
from compiler_ops.runtime.arrays import as_array

require_onnx()

import onnx  # noqa: E402
from onnx.backend import base  # noqa: E402

from compiler_ops.importers.onnx import conversion, files  # noqa: E402

_KEPT_PROGRAMS = 32


class PreparedModel(base.BackendRep):
    def __init__(self, model: Any, target: str, **options: Any) -> None:
        self._who = files.described("onnx", model)
        with loading(self._who):
            self._model = files.read_model(model)
            conversion.check_operators(self._model)
            inputs = conversion.inputs_of(self._model.proto.graph)
        self._names = [x.name for x in inputs]
        self._results = base.namedtupledict(
            "Outputs", [y.name for y in self._model.proto.graph.output]
        )
        self._options = {"target": target, **options}
        self._pinned: list[str] = []
        self._opens = not all(map(conversion.has_fixed_shape, inputs))
        self._executables: Lru[Executable] = Lru(_KEPT_PROGRAMS)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """`inputs` are arrays, in order or by name. The results can be taken by name too."""
        with loading(self._who):
            values = self._by_name(inputs)
            shapes = {name: value.shape for name, value in values.items()}
            executable = self._executables.get(self._key(values, shapes))
            if executable is None and self._opens:
                try:
                    return self._results(*self._compiled(values, None).run([*values.values()]))
                except Error:  # These sizes may serve where open ones do not, as 1 broadcasts.
                    pass
            executable = executable or self._compiled(values, shapes)
            return self._results(*executable.run([*values.values()]))

    def _compiled(self, values: Mapping[str, np.ndarray], shapes: Any) -> Executable:
        if found := self._executables.get(self._key(values, shapes)):
            return found
        try:
            program, pinned = conversion.convert(self._model, shapes, values)
            executable = program.compile(**self._options)
        except Error:
            self._opens &= shapes is not None
            raise
        self._pinned = sorted(pinned.union(self._pinned))
        return self._executables.put(self._key(values, shapes), executable)

    def _key(self, values: Mapping[str, np.ndarray], shapes: Any) -> Hashable:
        pinned = ((name, values[name].tobytes()) for name in self._pinned)
        return (None if shapes is None else tuple(shapes.values()), *pinned)

    def _by_name(self, inputs: Any) -> dict[str, np.ndarray]:
        given = [inputs] if isinstance(inputs, np.ndarray) else inputs
        if isinstance(given, list | tuple) and len(given) == len(self._names):
            given = dict(zip(self._names, given, strict=True))
        if not isinstance(given, Mapping) or given.keys() != set(self._names):
            expected = f"arrays for {brief(self._names, 400)}, by name or in order"
            raise arguments.refuse("inputs", inputs, expected)
        return {name: as_array(name, given[name]) for name in self._names}


class Backend(base.Backend):
    """`target=` and the other options of `Program.compile` may follow any method's own."""

    @classmethod
    def prepare(cls, model: Any, device: str = "CPU", **kwargs: Any) -> PreparedModel:
        """`model` is an `onnx.ModelProto` or a path."""
        if "target" not in kwargs and device not in ("CPU", "CUDA"):
            raise arguments.refuse("device", device, "'CPU' or 'CUDA', or else a target=")
        options = {name: x for name, x in kwargs.items() if name not in ("rtol", "atol")}
        return PreparedModel(model, **{"target": device.lower(), **options})

    @classmethod
    def is_compatible(cls, model: Any, device: str = "CPU", **kwargs: Any) -> bool:
        """Whether every operator of the main graph is supported, in some use."""
        try:
            cls.prepare(model, device, **kwargs)
        except UnsupportedError:
            return False
        return True

    @classmethod
    def run_model(cls, model: Any, inputs: Any, device: str = "CPU", **kwargs: Any) -> Any:
        return cls.prepare(model, device, **kwargs).run(inputs)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Sequence[Any],
        device: str = "CPU",
        outputs_info: Any = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """`opset_version` is the newest by default."""
        names = [name for name in node.input if name]
        if len(names) != len(inputs):
            raise ArgumentError(f"run_node: there are {len(inputs)} inputs; expected {len(names)}")
        values = {name: as_array(name, x) for name, x in zip(names, inputs, strict=True)}
        helper = onnx.helper
        stated = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in values.items()
        ]
        results = [onnx.ValueInfoProto(name=name) for name in node.output if name]
        opset = helper.make_opsetid("", kwargs.pop("opset_version", onnx.defs.onnx_opset_version()))
        graph = helper.make_graph([node], node.op_type, stated, results)
        return cls.run_model(
            helper.make_model(graph, opset_imports=[opset]), values, device, **kwargs
        )

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device == "CPU" or (device == "CUDA" and is_compiled_with_cuda())


prepare = Backend.prepare
is_compatible = Backend.is_compatible
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
