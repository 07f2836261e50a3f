"""Writes ONNX models layer by layer, in the operators that exporters use, with seeded weights."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper


class Tensor(NamedTuple):
    name: str
    channels: int


class ModelWriter:
    """The weights keep activations near 1, so that the outputs still depend on the input."""

    def __init__(self, name: str, shape: Sequence[int]) -> None:
        self._name, self._random = name, np.random.default_rng(0)
        self._names = map("t{}".format, itertools.count())
        self._nodes: list[onnx.NodeProto] = []
        self._weights: list[onnx.TensorProto] = []
        self.shape, self.input = list(shape), Tensor("x", shape[1])

    def model(self, output: Tensor) -> onnx.ModelProto:
        stated = [
            [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)]
            for name, shape in ((self.input.name, self.shape), (output.name, None))
        ]
        graph = helper.make_graph(self._nodes, self._name, stated[0], stated[1], self._weights)
        return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])

    def node(self, operator: str, *inputs: Tensor, channels: int = 0, **attributes: Any) -> Tensor:
        """Its result has the `channels` of its first input, unless they are given."""
        name, names = next(self._names), [x.name for x in inputs]
        self._nodes.append(helper.make_node(operator, names, [name], name, **attributes))
        return Tensor(name, channels or inputs[0].channels)

    def constant(self, values: Any, dtype: str = "float32") -> Tensor:
        self._weights.append(numpy_helper.from_array(np.asarray(values, dtype), next(self._names)))
        return Tensor(self._weights[-1].name, 0)

    def weight(self, shape: Sequence[int], mean: float = 0, spread: float = 0.1) -> Tensor:
        return self.constant(self._random.standard_normal(shape, np.float32) * spread + mean)

    def conv(
        self,
        x: Tensor,
        outputs: int,
        taps: int = 1,
        stride: int = 1,
        groups: int = 1,
        *,
        padding: int | None = None,
        gain: float = 1.3,
        bias: bool = True,
    ) -> Tensor:
        shape = [outputs, x.channels // groups, taps, taps]
        filters = self.weight(shape, 0, gain / math.sqrt(math.prod(shape[1:])))
        return self.node(
            "Conv",
            *[x, filters, *[self.weight([outputs]) for _ in range(bias)]],
            channels=outputs,
            kernel_shape=[taps] * 2,
            strides=[stride] * 2,
            pads=[taps // 2 if padding is None else padding] * 4,
            group=groups,
        )

    def normed_conv(self, x: Tensor, *geometry: int, gain: float = 1.3) -> Tensor:
        return self.batch_norm(self.conv(x, *geometry, gain=gain, bias=False))

    def batch_norm(self, x: Tensor) -> Tensor:
        statistics = (self.weight([x.channels], mean) for mean in (1, 0, 0, 1))
        return self.node("BatchNormalization", x, *statistics)

    def layer_norm(self, x: Tensor) -> Tensor:
        return self.node("LayerNormalization", x, *(self.weight([x.channels], m) for m in (1, 0)))

    def linear(self, x: Tensor, outputs: int, gain: float = 1) -> Tensor:
        matrix = self.weight([x.channels, outputs], 0, gain / math.sqrt(x.channels))
        product = self.node("MatMul", x, matrix, channels=outputs)
        return self.node("Add", product, self.weight([outputs]))

    def relu(self, x: Tensor) -> Tensor:
        return self.node("Relu", x)

    def gelu(self, x: Tensor) -> Tensor:
        curve = self.node("Erf", self.node("Div", x, self.constant(math.sqrt(2))))
        doubled = self.node("Mul", x, self.node("Add", curve, self.constant(1)))
        return self.node("Mul", doubled, self.constant(0.5))

    def pool(
        self, kind: str, x: Tensor, taps: int, stride: int, padding: int = 0, ceil_mode: int = 0
    ) -> Tensor:
        windows = {"kernel_shape": [taps] * 2, "strides": [stride] * 2, "pads": [padding] * 4}
        return self.node(f"{kind}Pool", x, ceil_mode=ceil_mode, **windows)  # type: ignore[arg-type]

    def concat(self, *parts: Tensor) -> Tensor:
        return self.node("Concat", *parts, channels=sum(x.channels for x in parts), axis=1)

    def reshape(self, x: Tensor, *shape: int) -> Tensor:
        return self.node("Reshape", x, self.constant(shape, "int64"))

    def transpose(self, x: Tensor, *order: int) -> Tensor:
        return self.node("Transpose", x, perm=order)

    def features(self, x: Tensor) -> Tensor:
        return self.node("Flatten", self.node("GlobalAveragePool", x))

    def classes(self, x: Tensor, count: int = 1000) -> Tensor:
        matrix = self.weight([count, x.channels], 0, x.channels**-0.5)
        return self.node("Gemm", x, matrix, self.weight([count]), channels=count, transB=1)
