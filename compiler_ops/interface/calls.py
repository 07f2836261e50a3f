"""One call of an operator after its checks, and the program of one node that it stands for."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from typing import Any

import numpy as np

from compiler_ops import dtypes
from compiler_ops.compiler.strategy import Request
from compiler_ops.declaration import arguments
from compiler_ops.declaration.definition import RESERVED, Definition
from compiler_ops.declaration.keys import frozen
from compiler_ops.declaration.open_extents import OpenExtent, Size, bare_names_in, is_open
from compiler_ops.declaration.spec import Spec
from compiler_ops.interface.builder import NetBuilder
from compiler_ops.interface.orders import Order
from compiler_ops.interface.program import Program
from compiler_ops.interface.views import Strides, stored_in_order
from compiler_ops.lru import Lru
from compiler_ops.runtime import arrays
from compiler_ops.runtime.device.calls import spec_of
from compiler_ops.schedules.pattern import Pattern

Shapes = Mapping[str, tuple[Size, ...]]

_patterns: Lru[Pattern] = Lru(256)


@dataclass(frozen=True)
class Call:
    definition: Definition
    specs: Mapping[str, Spec]
    given: Mapping[str, Any]
    """The attributes before the check."""

    attributes: Mapping[str, Any]
    request: Request
    strides: Mapping[str, Strides] = field(default_factory=dict)
    """Of the inputs that are not row-major."""

    order: Order | None = None
    """That of the results, if they are not row-major."""

    @staticmethod
    def of(
        definition: Definition,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        inputs: Sequence[np.ndarray | Spec] = (),
    ) -> "Call":
        """`inputs` are the inputs as arrays, if they have been converted already."""
        given, attributes = definition.bind(
            args, {name: v for name, v in kwargs.items() if name not in RESERVED}
        )
        with definition.blamed():
            request = Request.of(
                kwargs.get("target", "cpu"), kwargs.get("schedule"), kwargs.get("knobs")
            )
            if len(inputs) == len(given):
                given = {
                    name: x if isinstance(x, Spec) else arrays.spec_of(name, x)
                    for name, x in zip(given, inputs, strict=True)
                }
            else:
                given = specs_of(definition, given)
        return Call(
            definition, given, attributes, _validated(definition, given, attributes), request
        )

    @property
    def scalars(self) -> dict[str, float]:
        return {name: self.attributes[name] for name in self.definition.runtime_scalars}

    @property
    def fixed_attributes(self) -> Hashable:
        """A key for those that were given, but for the run-time scalars."""
        return frozen(
            [x for n, x in self.given.items() if n not in self.definition.runtime_scalars]
        )

    @property
    def shapes(self) -> Shapes:
        """With the extents open that the operator declares as run-time ones."""
        return {name: self._declared_shape(name, spec) for name, spec in self.specs.items()}

    @property
    def usual_pattern(self) -> Pattern:
        """That of the first call like this one, since tracing takes milliseconds."""
        types = [(spec.ndim, spec.dtype) for spec in self.specs.values()]
        key = self.definition, *types, self.fixed_attributes
        return _patterns.get(key) or _patterns.put(key, self.program().nodes[0].pattern)

    def opened(self, shapes: Shapes) -> "Call":
        """The same call, checked again with these shapes."""
        specs = {name: Spec(shapes[name], spec.dtype) for name, spec in self.specs.items()}
        return replace(self, specs=specs, attributes=_validated(self.definition, specs, self.given))

    def program(self, shapes: Shapes | None = None) -> Program:
        builder, shapes = NetBuilder(self.definition.name), shapes or self.shapes
        builder.open_names |= bare_names_in(*shapes.values())
        inputs = {
            name: builder.add_input(spec.dtype, shapes[name], name, self.strides.get(name))
            for name, spec in self.specs.items()
        }
        node = builder.add_node(self.definition, inputs, self.attributes)
        node = stored_in_order(node, self.order) if self.order else node
        program = replace(builder.build(), nodes=(node,), outputs=node.results)
        return replace(program, updates=node.updates, trims=node.trace.trims)

    def _declared_shape(self, name: str, spec: Spec) -> tuple[Size, ...]:
        names = self.definition.runtime_extents.get(name, ())
        has_own = (is_open(extent) for own in self.specs.values() for extent in own.shape)
        if not names or len(names) > spec.ndim or any(has_own):
            return spec.shape
        return tuple(OpenExtent.named(n) if n else e for n, e in zip_longest(names, spec.shape))


def specs_of(definition: Definition, given: Mapping[str, Any]) -> dict[str, Spec]:
    """A caller may spell a `Spec`'s shape and dtype in any of NumPy's ways."""
    specs = {}
    for name, value in given.items():
        if isinstance(value, Spec):
            shape = arguments.input_shape(f"the shape of {name}", value.shape, name)
            specs[name] = Spec(shape, dtypes.type_of(value.dtype))
        elif arrays.is_on_gpu(value):
            specs[name] = spec_of(name, value)
    others = {name: value for name, value in given.items() if name not in specs}
    beside = [spec.dtype for spec in specs.values()]
    for name, array in arrays.as_arrays(others, beside, definition.unrounded).items():
        specs[name] = arrays.spec_of(name, array)
    return {name: specs[name] for name in given}


def _validated(
    definition: Definition, specs: Mapping[str, Spec], attributes: Mapping[str, Any]
) -> Mapping[str, Any]:
    names = bare_names_in(*(spec.shape for spec in specs.values()))
    return definition.validate(specs, attributes, names)
