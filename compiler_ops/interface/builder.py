"""Builds programs, one operator at a time."""

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from compiler_ops import dtypes
from compiler_ops.declaration import arguments
from compiler_ops.declaration.buffers import declare_buffer
from compiler_ops.declaration.definition import Definition
from compiler_ops.declaration.open_extents import Size, bare_names_in, open_extents_in
from compiler_ops.declaration.tracer import Tracer
from compiler_ops.errors import ArgumentError, UnsupportedError, brief
from compiler_ops.graph import Node, Variable, with_trims
from compiler_ops.interface.catalog import known_operators
from compiler_ops.interface.program import Program
from compiler_ops.interface.views import Strides
from compiler_ops.runtime.arrays import as_arrays, spec_of
from compiler_ops.runtime.plan import items_of


class NetBuilder:
    """Builds a `Program`. Each operator is a method, and `apply` takes any operator."""

    def __init__(self, name: str = "") -> None:
        self._name, self._layer = str(name), ""
        self._variables: dict[str, Variable] = {}
        self._inputs: list[Variable] = []
        self._nodes: list[Node] = []
        self._updates: dict[Variable, Variable] = {}
        self._numbers = itertools.count()
        self._tracer = Tracer()
        self.open_names: set[str] = set()

    def name(self) -> str:
        return self._name

    @contextmanager
    def layer(self, name: str) -> Iterator[None]:
        """A profile and `explain()` show the operators that are added meanwhile under this name."""
        outer, self._layer = self._layer, str(name)
        try:
            yield
        finally:
            self._layer = outer

    def create_input(self, type: Any, shape: Sequence[Any], id_hint: str = "") -> Variable:
        """Add an input. `id_hint` is the name by which a call may pass it.

        A name, -1 or None in `shape` is an extent that each call may set. Equal names must agree.
        """
        try:
            if not isinstance(id_hint, str) or id_hint in self._variables:
                raise arguments.refuse(
                    "id_hint", id_hint, "a string that no other variable has as its id"
                )
            id_ = id_hint or self._fresh_id("input")
            extents = arguments.input_shape("shape", shape, id_)
            return self.add_input(dtypes.type_of(type), extents, id_)
        except ArgumentError as error:
            raise ArgumentError(f"create_input: {error}") from None

    def apply(self, operator: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Add an operator, with the arguments of its eager call. Arrays and numbers are constants.

        `out=` names variables to `update` with the results.
        """
        definition = getattr(operator, "definition", None)
        if not isinstance(definition, Definition):
            raise ArgumentError(
                f"apply: operator is {brief(operator)}; expected one made by @co.operator"
            )
        out = kwargs.pop("out", None)
        given, attributes = definition.bind(args, kwargs)
        with definition.blamed():
            for name in filter(given.__contains__, definition.mutates):
                self._require_changeable(name, given[name])
            inputs = self._as_variables(given, definition)
        node = self.add_node(definition, inputs, self.validated(definition, inputs, attributes))
        changes = [
            (given[name], new)
            for name, (_, new) in zip(node.trace.mutated, node.updates, strict=True)
        ]
        results = node.results
        if out is not None:
            results = tuple(items_of(definition.name, out, len(results)))
            with definition.blamed():
                for old, new in zip(results, node.results, strict=True):
                    self._require_changeable("out", old, new)
                    changes.append((old, new))
        self._updates.update(changes)
        return node.trace.form_of(with_trims(results, node.trace.trims))

    def update(self, variable: Variable, value: Variable) -> None:
        """Give a variable new values, which the operators that are added later read.

        If it is an input, each run leaves those values in the caller's array. That happens in place
        where they come from scatters into the input, such as writing a token to a cache.
        """
        try:
            self._require_own("value", value)
            self._require_changeable("variable", variable, value)
        except ArgumentError as error:
            raise ArgumentError(f"update: {error}") from None
        self._updates[variable] = self._updates.get(value, value)

    def build(
        self,
        in_reverse: bool = False,
        *,
        outputs: Sequence[Variable | str] | Variable | None = None,
    ) -> Program:
        """`outputs` are what the program computes by default, else the results that nothing reads.

        CINN's `in_reverse` has no effect.
        """
        constants = (v for v in self._variables.values() if v.constant is not None)
        program = Program(self._name, tuple(self._inputs), tuple(constants), tuple(self._nodes))
        program = replace(program, updates=tuple(self._updates.items()))
        return program if outputs is None else program.returning(outputs)

    def validated(
        self, definition: Definition, inputs: Mapping[str, Variable], attributes: Mapping[str, Any]
    ) -> dict[str, Any]:
        specs = {name: variable.spec for name, variable in inputs.items()}
        return definition.validate(specs, attributes, self.open_names)

    def add_input(
        self, dtype: str, shape: Sequence[Size], id_: str, strides: Strides | None = None
    ) -> Variable:
        """`create_input`, for arguments that are in their normal form."""
        self.open_names |= bare_names_in(*shape)
        self._require_known(*shape)
        table = self._tracer.table
        extents = list(map(table.variable, shape))
        buffer = declare_buffer(
            extents, dtype, id_, strides.expressions(extents) if strides else ()
        )
        self._inputs.append(self._add(Variable(id_, buffer, table=table)))
        return self._inputs[-1]

    def add_constant(self, array: np.ndarray, id_: str = "") -> Variable:
        """Add a contiguous array, which must never change, without copying it."""
        id_ = id_ if id_ and id_ not in self._variables else self._fresh_id("constant")
        # One name for all their buffers, so that layers of one shape share a kernel.
        buffer = declare_buffer(array.shape, spec_of(id_, array).dtype, "constant")
        return self._add(Variable(id_, buffer, array))

    def add_node(
        self, definition: Definition, inputs: Mapping[str, Variable], attributes: Mapping[str, Any]
    ) -> Node:
        """`apply`, for arguments that the definition has already validated."""
        with definition.blamed():
            self._require_known(*attributes.values())
        name = attributes[definition.named_by] if definition.named_by else ""
        unused = [name] if name and name not in self._variables else []
        node = Node.of(
            definition,
            inputs,
            attributes,
            lambda: unused.pop() if unused else self._fresh_id(name or "var"),
            self._tracer,
        )
        node = replace(node, layer=self._layer) if self._layer else node
        self._append(node)
        return node

    def __getattr__(self, name: str) -> Callable[..., Any]:
        operator = known_operators().get(name)
        if operator is None:
            raise AttributeError(f"NetBuilder has no method or operator {name!r}")
        return functools.update_wrapper(
            functools.partial(self.apply, operator), operator, updated=()
        )

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *known_operators()]

    def _as_variables(
        self, given: Mapping[str, Any], definition: Definition
    ) -> dict[str, Variable]:
        variables = {name: value for name, value in given.items() if isinstance(value, Variable)}
        for name, variable in variables.items():
            if variable.is_trimmed:
                raise UnsupportedError(
                    f"{name} is {variable!r}, whose length depends on data, so it can only be an "
                    "output; its untrimmed() gives a padded tensor and a count that operators can read"
                )
            self._require_own(name, variable)
            variables[name] = self._updates.get(variable, variable)
        others = {name: value for name, value in given.items() if name not in variables}
        beside = [variable.type() for variable in variables.values()]
        for name, array in as_arrays(others, beside, definition.unrounded).items():
            spec_of(name, array)  # Refuses a dtype under the input's name.
            variables[name] = self.add_constant(array.copy())
        return {name: variables[name] for name in given}

    def _require_own(self, name: str, variable: Any) -> None:
        if not isinstance(variable, Variable):
            raise arguments.refuse(name, variable, "a variable of this builder")
        if self._variables.get(variable.id()) is not variable:
            raise ArgumentError(
                f"{name} is {variable!r} of another builder; expected one of this builder"
            )

    def _require_changeable(self, name: str, variable: Any, value: Variable | None = None) -> None:
        self._require_own(name, variable)
        if variable.constant is not None:
            raise ArgumentError(f"{name} is a constant; expected an input or a result to update")
        if value is not None and value.spec != variable.spec:
            raise ArgumentError(
                f"{name} is {variable.spec}; expected {value.spec}, as its new value is"
            )

    def _require_known(self, *values: Any) -> None:
        for name in (name for extent in open_extents_in(*values) for name in extent.form.leaves()):
            if name not in self.open_names:
                raise ArgumentError(f"no input of this builder has the open extent {name}")

    def _append(self, node: Node) -> None:
        for variable in node.outputs:
            self._add(variable)
        self._nodes.append(node)

    def _add(self, variable: Variable) -> Variable:
        self._variables[variable.id()] = variable
        return variable

    def _fresh_id(self, prefix: str) -> str:
        return next(id_ for n in self._numbers if (id_ := f"{prefix}_{n}") not in self._variables)
