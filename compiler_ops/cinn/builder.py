"""CINN's builder: ours, with CINN's reading of the methods on which the two differ."""

from collections.abc import Mapping, Sequence
from enum import Enum
from typing import Any

import ml_dtypes
import numpy as np

from compiler_ops import dtypes
from compiler_ops.declaration import arguments
from compiler_ops.declaration.definition import Definition
from compiler_ops.errors import ArgumentError
from compiler_ops.graph import Variable
from compiler_ops.importers import images
from compiler_ops.interface import builder
from compiler_ops.operators.convolutions import convolution
from compiler_ops.operators.creation import sources
from compiler_ops.operators.elementwise import binary, logic, pointwise, unary
from compiler_ops.operators.movement import axes
from compiler_ops.operators.pooling import pools, resizing

_CHANNELS_FIRST, _CHANNELS_LAST = (0, 3, 1, 2), (0, 2, 3, 1)


class ReduceKind(Enum):
    kSum = "reduce_sum"
    kProd = "reduce_prod"
    kMax = "reduce_max"
    kMin = "reduce_min"
    kAll = "reduce_all"
    kAny = "reduce_any"


class ComparisonKind(Enum):
    kEq = "equal"
    kNe = "not_equal"
    kGe = "greater_equal"
    kGt = "greater_than"
    kLe = "less_equal"
    kLt = "less_than"


class NetBuilder(builder.NetBuilder):
    """Each method takes the arguments of the operator of its name. `apply` keeps our meaning."""

    def conv2d(self, *args: Any, **kwargs: Any) -> Variable:
        """For "NHWC" the filters are `[O, kh, kw, I]`."""
        return self._convolution(convolution.conv2d, args, kwargs)

    def depthwise_conv2d(self, *args: Any, **kwargs: Any) -> Variable:
        """For "NHWC" the filters are `[O, kh, kw, 1]`."""
        return self._convolution(convolution.depthwise_conv2d, args, kwargs)

    def conv(self, *args: Any, **kwargs: Any) -> Variable:
        """For "NHWC" the filters, and their gradient, are `[O, kh, kw, I]`."""
        return self._convolution(convolution.conv, args, kwargs)

    def pool2d(self, *args: Any, **kwargs: Any) -> Variable:
        """Four paddings are `[top, left, bottom, right]`, and no window gives -inf or NaN for want of pixels.

        An average that is not `exclusive` divides by the whole kernel, also with `ceil_mode`.
        """
        inputs, pool = self._pool(pools.pool2d.definition, args, kwargs)
        x = inputs["x"]
        if pool["pooling_type"] == "max":
            lowest = float(ml_dtypes.finfo(dtypes.NUMPY[x.type()]).min)
            return self.clip(self.apply(pools.pool2d, x, **pool), lowest)
        if not pool["exclusive"]:
            return self.apply(pools.pool2d, x, **pool)
        return images.average_pool(
            self,
            x,
            pool,
            lambda w, starts, ends: np.maximum(np.minimum(ends, w.extent) - starts.clip(0), 1),
        )

    def pool2d_grad(self, *args: Any, **kwargs: Any) -> Variable:
        """The gradient of this builder's `pool2d`."""
        inputs, pool = self._pool(pools.pool2d_grad.definition, args, kwargs)
        return self.apply(pools.pool2d_grad, **inputs, **pool)

    def broadcast_to(self, *args: Any, **kwargs: Any) -> Variable:
        """By default a 1-d input goes to the first axis that has its extent."""
        inputs, given = self._bound(axes.broadcast_to.definition, args, kwargs)
        with axes.broadcast_to.definition.blamed():
            own, shape = inputs["x"].shape(), arguments.shape("out_shape", given["out_shape"])
        if given["broadcast_axes"] is None and len(own) == 1 and own[0] in shape:
            given["broadcast_axes"] = [shape.index(own[0])]
        return self.apply(axes.broadcast_to, **inputs, **given)

    def constant(self, value: Any, name: str = "", dtype: str = "") -> Variable:
        """A number has shape `[1]`."""
        is_number = isinstance(value, int | float | np.generic)
        return self.apply(sources.constant, [value] if is_number else value, name, dtype)

    def floor_divide(self, *args: Any, **kwargs: Any) -> Variable:
        """Floats are divided first and then rounded down, so 1 // 0.1 is 10."""
        inputs, given = self._bound(binary.floor_divide.definition, args, kwargs)
        if any(variable.type() in dtypes.FLOATS for variable in inputs.values()):
            return self.floor(self.divide(**inputs, **given))
        return self.apply(binary.floor_divide, **inputs, **given)

    def multiply(self, *args: Any, **kwargs: Any) -> Variable:
        """Of bools, it is their conjunction."""
        return self._arithmetic(binary.multiply, logic.logical_and, args, kwargs)

    def add(self, *args: Any, **kwargs: Any) -> Variable:
        """Of bools, it is their disjunction."""
        return self._arithmetic(binary.add, logic.logical_or, args, kwargs)

    elementwise_mul, elementwise_add = multiply, add

    def scale(self, *args: Any, **kwargs: Any) -> Variable:
        """For integers, the scale and the bias are truncated first."""
        inputs, given = self._bound(pointwise.scale.definition, args, kwargs)
        for name in ("scale", "bias") if inputs["x"].type() in dtypes.INTEGERS else ():
            given[name] = int(arguments.finite_number(f"scale: {name}", given[name]))
        return self.apply(pointwise.scale, **inputs, **given)

    def is_nan(self, x: Any) -> Variable:
        return self.apply(unary.is_nan, self._as_float(x))

    def is_inf(self, x: Any) -> Variable:
        return self.apply(unary.is_inf, self._as_float(x))

    def is_finite(self, x: Any) -> Variable:
        return self.apply(unary.is_finite, self._as_float(x))

    def resize(self, *args: Any, **kwargs: Any) -> Variable:
        """Integers are truncated."""
        inputs, given = self._bound(resizing.resize.definition, args, kwargs)
        x = inputs["x"]
        given = resizing.resize.definition.validate({"x": x.spec}, given)
        if given["mode"] != "nearest" and x.type() in dtypes.INTEGERS:
            blended = self.apply(resizing.resize, self.cast(x, "float64"), **given)
            # Away from zero, so that a rounding error does not cut 100 down to 99.
            return self.cast(self.scale(blended, 1 + 2**-44), x.type())
        return self.apply(resizing.resize, x, **given)

    def const_scalar(self, value: Any, name: str = "") -> Variable:
        """A constant of shape `[1]`. Python's numbers are bool, int32 or float32."""
        dtype = {int: "int32", float: "float32"}.get(type(value), "")
        return self.fill_constant([1], value, name, dtype)

    def reduce(
        self,
        a: Variable,
        kind: ReduceKind = ReduceKind.kSum,
        dim: Sequence[int] = (),
        keep_dim: bool = False,
    ) -> Variable:
        return getattr(self, _operator("reduce", kind, ReduceKind))(a, dim, keep_dim)

    def compare(
        self, lhs: Variable, rhs: Variable, kind: ComparisonKind = ComparisonKind.kEq
    ) -> Variable:
        return getattr(self, _operator("compare", kind, ComparisonKind))(lhs, rhs)

    def _bound(
        self, definition: Definition, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[dict[str, Variable], dict[str, Any]]:
        """A call's inputs and attributes, by name."""
        given, attributes = definition.bind(args, kwargs)
        with definition.blamed():
            return self._as_variables(given, definition), attributes

    def _arithmetic(
        self, operator: Any, on_bools: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Variable:
        inputs, given = self._bound(operator.definition, args, kwargs)
        are_bools = all(variable.type() == "bool" for variable in inputs.values())
        return self.apply(on_bools if are_bools else operator, **inputs, **given)

    def _as_float(self, x: Any) -> Variable:
        """Every integer is finite in float32."""
        x = self._bound(unary.is_nan.definition, [x], {})[0]["x"]
        return x if x.type() in dtypes.FLOATS else self.cast(x, "float32")

    def _convolution(
        self, operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Variable:
        inputs, given = self._bound(operator.definition, args, kwargs)
        if given["data_format"] != "NHWC" or any(v.spec.ndim != 4 for v in inputs.values()):
            return self.apply(operator, **inputs, **given)
        if given.get("conv_type") == "backward_filter":
            with operator.definition.blamed():
                shape = arguments.shape("output_shape", given["output_shape"])
            given["output_shape"] = (
                [shape[k] for k in _CHANNELS_FIRST] if len(shape) == 4 else shape
            )
            return self.transpose(self.apply(operator, **inputs, **given), _CHANNELS_LAST)
        filters = "x" if given.get("conv_type") == "backward_data" else "w"
        as_given = inputs[filters].spec
        inputs[filters] = self.transpose(inputs[filters], _CHANNELS_FIRST)
        try:
            return self.apply(operator, **inputs, **given)
        except ArgumentError as error:
            self._forget(inputs[filters])
            raise ArgumentError(
                f"{error}. CINN's NHWC filters are [O, kh, kw, I], and {filters} was given as {as_given}"
            ) from None

    def _forget(self, variable: Variable) -> None:
        """Take back the last node, whose result would otherwise be an output by default."""
        self._nodes.pop()
        del self._variables[variable.id()]

    def _pool(
        self, definition: Definition, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[dict[str, Variable], dict[str, Any]]:
        inputs, given = self._bound(definition, args, kwargs)
        if isinstance(given["pooling_type"], str):
            given["pooling_type"] = given["pooling_type"].lower()
        with definition.blamed():
            padding = arguments.whole_numbers("padding", given["padding"], "two or four numbers")
        if len(padding) == 4:
            given["padding"] = [padding[k] for k in (0, 2, 1, 3)]
        pool = images.checked_pool(inputs["x"], given)
        if pool["ceil_mode"] and not (pool["exclusive"] or pool["adaptive"]):
            pool["padding"] = [
                side
                for w in images.sliding_windows(inputs["x"], pool).values()
                for side in (w.padding[0], w.reach - w.extent - w.padding[0])
            ]
            pool["ceil_mode"] = False
        return inputs, pool


CinnBuilder = NetBuilder


def _operator(method: str, kind: Any, kinds: type[Enum]) -> str:
    if not isinstance(kind, kinds):
        raise arguments.refuse(f"{method}: kind", kind, f"a {kinds.__name__}")
    return kind.value
