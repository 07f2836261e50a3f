"""Everything that is known about one operator."""

import inspect
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from compiler_ops._tvm import ir
from compiler_ops.declaration import arguments
from compiler_ops.declaration.keys import objects_in
from compiler_ops.declaration.open_extents import Assumption, assuming, is_open
from compiler_ops.declaration.outline import Arrange, Outline
from compiler_ops.declaration.python_state import keeping_snapshots, snapshot_of
from compiler_ops.declaration.samples import Invalids, Samples, Tolerance
from compiler_ops.declaration.spec import Spec
from compiler_ops.declaration.trace import Trace, trace
from compiler_ops.declaration.workloads import Workloads
from compiler_ops.dtypes import INTEGERS
from compiler_ops.errors import ArgumentError
from compiler_ops.schedules.pattern import Pattern
from compiler_ops.targets.base import PREFERENCES

RESERVED = ("target", "out", "schedule", "knobs")
"""The keywords of an eager call, which no declaration can take."""

_FUNCTIONS = {
    "check": "a function of each input's co.Spec and each attribute",
    "samples": "a function such as lambda make: [co.Sample(make((5, 13)))]",
    "invalid": 'a function such as lambda make: [co.Invalid(co.Sample(make((0,))), "is empty")]',
    "workloads": "a function such as lambda draw: co.Race(co.Sample(draw(draw.shape())), numpy=np.exp)",
    "tolerance": "a function such as lambda dtype, sample: co.Tolerance(1e-4, 1e-6)",
}
_LIST_OF_TENSORS = re.compile(r"(list|List|tuple|Tuple|Sequence)\[[\w.]*Tensor\b")


class Attributes(dict[str, Any]):
    """A call's attributes after its check, with what that assumed of open extents."""

    assumptions: Sequence[Assumption] = ()


@dataclass(frozen=True, eq=False)
class Definition(Outline):
    """A declaration and what `co.operator` was told about it; see there for the fields."""

    name: str
    declaration: Callable[..., Any]
    reference: Callable[..., Any]
    pattern: Pattern | None = None
    dtypes: tuple[str, ...] | None = None
    check: Callable[..., Mapping[str, Any] | None] | None = None
    samples: Samples | None = None
    invalid: Invalids | None = None
    tolerance: Callable[..., Tolerance | Sequence[Tolerance]] | None = None
    runtime_extents: Mapping[str, Sequence[str | None]] = field(default_factory=dict)
    runtime_scalars: Sequence[str] = ()
    aliases: Mapping[str, str] = field(default_factory=dict)
    widens: bool = False
    any_dtype: bool = False
    unrounded: Sequence[str] = ()
    integers: Sequence[str] = ()
    named_by: str | None = None
    mutates: Sequence[str] = ()
    seeds: Sequence[str] = ()
    fixed_shapes: Sequence[str] = ()
    arrange: Arrange | None = None
    """Puts a call's arguments in the signature's form, if they may have another. It is idempotent."""
    workloads: Workloads | None = None

    def __post_init__(self) -> None:
        with self.blamed():
            for name, parameter in self.signature.parameters.items():
                if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                    raise ArgumentError(
                        f"the parameter {parameter} must be one that can be passed by name"
                    )
                if name in RESERVED:
                    raise ArgumentError(
                        f"a parameter cannot be called {name}; every call takes {name}="
                    )
            if not callable(self.reference):
                raise arguments.refuse("reference", self.reference, "a function of NumPy arrays")
            for option, expected in _FUNCTIONS.items():
                if (given := getattr(self, option)) is not None and not callable(given):
                    raise arguments.refuse(option, given, expected)
            if not isinstance(self.runtime_extents, Mapping) or not all(
                map(_names_axes, self.runtime_extents.values())
            ):
                raise arguments.refuse(
                    "runtime_extents",
                    self.runtime_extents,
                    'a name or None for each leading axis of some inputs, such as {"x": ["n", None]}',
                )
            single = [name for name in self.inputs if name not in self.lists]
            for option, names, known in (
                ("runtime_extents", self.runtime_extents, single),
                ("unrounded", self.unrounded, single),
                ("fixed_shapes", self.fixed_shapes, single),
                ("mutates", self.mutates, single),
                ("integers", self.integers, single),
                ("named_by", [self.named_by] if self.named_by else [], self.attributes),
                ("runtime_scalars", self.runtime_scalars, self.attributes),
                ("seeds", self.seeds, self.runtime_scalars),
            ):
                if isinstance(names, str) or not set(names) <= set(known):
                    raise arguments.refuse(option, names, f"names among {list(known)}")

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.declaration)

    @cached_property
    def inputs(self) -> tuple[str, ...]:
        """The leading positional parameters that are tensors; a default of None makes one optional."""
        names = []
        for name, parameter in self.signature.parameters.items():
            is_tensor = parameter.annotation is parameter.empty or "Tensor" in str(
                parameter.annotation
            )
            may_be_input = parameter.default is parameter.empty or parameter.default is None
            if parameter.kind is parameter.KEYWORD_ONLY or not (is_tensor and may_be_input):
                break
            names.append(name)
        return tuple(names)

    @cached_property
    def lists(self) -> frozenset[str]:
        """The inputs that are annotated as sequences of tensors."""
        annotations = {name: self.signature.parameters[name].annotation for name in self.inputs}
        return frozenset(n for n, kind in annotations.items() if _LIST_OF_TENSORS.search(str(kind)))

    @cached_property
    def attributes(self) -> tuple[str, ...]:
        return tuple(self.signature.parameters)[len(self.inputs) :]

    def bind(
        self, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """Sort a call's arguments into its `flattened` inputs, and all the attributes."""
        if self.arrange:
            args, kwargs = self.arrange(args, kwargs)
        named = {self.aliases.get(name, name): value for name, value in kwargs.items()}
        try:
            if len(named) < len(kwargs):
                raise TypeError("an argument is given under both of its names")
            bound = self.signature.bind(*args, **named)
        except TypeError as error:
            raise ArgumentError(f"{self.name}: {error}; expected {self.usage}") from None
        bound.apply_defaults()
        inputs = {
            name: bound.arguments[name]
            for name in self.inputs
            if bound.arguments[name] is not None
            or self.signature.parameters[name].default is not None
        }
        return self.flattened(inputs), {name: bound.arguments[name] for name in self.attributes}

    def grouped(self, flat: Mapping[str, Any]) -> dict[str, Any]:
        """Undo `flattened`."""
        inputs: dict[str, Any] = {}
        for label, value in flat.items():
            name, in_list, _ = label.partition("[")
            if in_list:
                inputs.setdefault(name, []).append(value)
            else:
                inputs[name] = value
        return inputs

    @cached_property
    def usage(self) -> str:
        bare = [p.replace(annotation=p.empty) for p in self.signature.parameters.values()]
        return f"{self.name}{inspect.Signature(bare)}"

    def validate(
        self, specs: Mapping[str, Spec], attributes: Mapping[str, Any], names: Collection[str] = ()
    ) -> Attributes:
        """Check a call, and return its attributes in the form that the declaration takes.

        `names` are those of the graph's open extents.
        """
        if not (names or any(is_open(extent) for spec in specs.values() for extent in spec.shape)):
            return self._checked(specs, attributes)
        normal, made = assuming(lambda: self._checked(specs, attributes), names)
        normal.assumptions = [replace(assumption, operator=self.name) for assumption in made]
        return normal

    def _checked(self, specs: Mapping[str, Spec], attributes: Mapping[str, Any]) -> Attributes:
        normal = Attributes(attributes)
        with self.blamed("check", self.check):
            for name in filter(specs.__contains__, self.fixed_shapes):
                if any(map(is_open, specs[name].shape)):
                    raise ArgumentError(f"{name} is {specs[name]}; expected no open extent in it")
            if self.dtypes is not None and specs:
                first, spec = next(iter(specs.items()))
                arguments.dtype_among(first, spec.dtype, self.dtypes)
            if self.check is not None:
                inputs = dict.fromkeys(self.inputs) | self.grouped(specs)
                normal.update(self.check(**inputs, **attributes) or {})
            for name in filter(specs.__contains__, self.integers):
                arguments.dtype_among(name, specs[name].dtype, INTEGERS)
            if self.named_by and not isinstance(normal[self.named_by], str):
                raise arguments.refuse(self.named_by, normal[self.named_by], "a string")
            if "prefer" in normal:
                normal["prefer"] = arguments.one_of("prefer", normal["prefer"], PREFERENCES)
            for name in self.runtime_scalars:
                normal[name] = arguments.real_number(name, normal[name])
        return normal

    def trace(
        self,
        inputs: Mapping[str, ir.Var],
        attributes: Mapping[str, Any],
        declaration: Callable[..., Any] | None = None,
        extents: Sequence[tuple[ir.Var, int]] = (),
    ) -> Trace:
        """Trace the declaration, or an equivalent one. Each open extent comes with its least value."""
        declare = declaration or self.declaration
        with self.blamed("declaration", declare), keeping_snapshots():
            made = trace(
                lambda tensors: declare(**self.grouped(tensors), **attributes),
                inputs,
                [attributes[name] for name in self.runtime_scalars],
                extents,
                widens=self.widens,
                mutates=self.mutates,
                may_assume=not self.runtime_extents,
            )
        fixed = (x for x in objects_in(attributes.values()) if not isinstance(x, ir.Expr))
        return replace(made, state=snapshot_of(declare, *fixed))


class Declared:
    """What `@co.operator` returns, as the layers below the interface know it."""

    definition: Definition


def _names_axes(names: object) -> bool:
    return isinstance(names, list | tuple) and all(isinstance(name, str | None) for name in names)
