"""Eager calls: each is a program of one node, compiled on first use and then found in a cache."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

import numpy as np

from compiler_ops import dtypes
from compiler_ops._tvm import INDEX, ir, tirx
from compiler_ops.compiler.executable import Executable
from compiler_ops.compiler.kernel import text_of
from compiler_ops.compiler.strategy import Request
from compiler_ops.declaration import arguments
from compiler_ops.declaration.definition import RESERVED, Definition
from compiler_ops.declaration.keys import frozen, objects_in
from compiler_ops.declaration.python_state import Snapshot, keeping_snapshots, snapshot_of
from compiler_ops.declaration.spec import Spec, identifier
from compiler_ops.declaration.trace import Pack, Trace
from compiler_ops.errors import ArgumentError, out_of_memory
from compiler_ops.graph import Node
from compiler_ops.interface.builder import NetBuilder
from compiler_ops.interface.program import Program
from compiler_ops.lru import Lru
from compiler_ops.runtime import arrays
from compiler_ops.runtime.device.calls import spec_of
from compiler_ops.runtime.plan import destinations
from compiler_ops.runtime.runnable import AnyPlan, compiling
from compiler_ops.schedules.candidate import on_change

MAX_CALLS = 2048
MAX_PROGRAMS = 256


@dataclass(frozen=True)
class _Arguments:
    """A call after its checks."""

    specs: Mapping[str, Spec]
    attributes: Mapping[str, Any]
    request: Request


# By exact shapes and arguments, and by what is left without the run-time extents and scalars.
_calls: Lru[tuple[AnyPlan, Pack, Snapshot | None]] = Lru(MAX_CALLS)
_programs: Lru[tuple[Trace, Executable]] = Lru(MAX_PROGRAMS)
_executables: Lru[Executable] = Lru(MAX_PROGRAMS)
on_change += [_calls.clear, _programs.clear, _executables.clear]


def call(definition: Definition, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Run an operator. Up to the miss this is the hot path, and microseconds count."""
    out = kwargs.pop("out", None)
    names = definition.inputs
    by_name = names[len(args) :]
    given = args + tuple(map(kwargs.get, by_name)) if by_name else args[: len(names)]
    key: list[Hashable] = [definition]
    labels = names
    for name in definition.mutates:
        arrays.require_changeable(f"{definition.name}: {name}", names.index(name), given)
    if definition.lists:
        flat = definition.flattened(
            {n: v for n, v in zip(names, given, strict=True) if v is not None}
        )
        labels, given = tuple(flat), tuple(flat.values())
        key.append(labels)
    inputs = []
    wants_torch = False
    for value in given:
        if value is None:
            key.append(None)
        elif type(value) is np.ndarray and value.size and arrays.is_direct(value):
            inputs.append(value)
            key += value.shape, value.dtype
        elif any(map(arrays.is_on_gpu, given)):
            from compiler_ops.interface.eager_on_device import call_on_gpu

            return call_on_gpu(definition, dict(zip(labels, given, strict=True)), args, kwargs, out)
        else:
            inputs = _converted(definition, labels, given)
            key = [
                definition,
                labels,
                *(value is None for value in given),
                *((a.shape, a.dtype) for a in inputs),
            ]
            wants_torch = any(map(arrays.is_torch, given))
            break
    if len(args) > len(names):
        key += len(args), *map(frozen, args[len(names) :])
    for name, value in kwargs.items():
        if name not in by_name:
            key += name, frozen(value)

    found = _calls.get(frozen_key := tuple(key))
    if found is None or (found[2] is not None and not found[2].holds()):
        if definition.any_dtype and inputs and inputs[0].dtype.name not in dtypes.NUMPY:
            result = _call_on_words(definition, inputs[0], args, kwargs, out)
            return arrays.to_torch(result) if wants_torch and out is None else result
        found = _calls.put(frozen_key, _prepared(definition, args, kwargs, inputs))
    plan, pack, _ = found
    try:
        if out is not None:
            plan.run_into(inputs, destinations(definition.name, out, plan.layouts))
            return pack(arrays.written(out))
        results = plan.run(inputs)
    except MemoryError as error:
        raise out_of_memory(definition.name, error) from None
    return pack(list(map(arrays.to_torch, results)) if wants_torch else results)


def plan_call(
    definition: Definition,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    inputs: Mapping[str, Any],
) -> tuple[AnyPlan, Pack]:
    """The plan for a call whose `inputs` have a shape and a dtype, and need not be NumPy's."""
    key = (
        definition,
        *((name, value.shape, value.dtype) for name, value in inputs.items()),
        frozen(args[len(definition.inputs) :]),
        *((n, frozen(v)) for n, v in kwargs.items() if n not in definition.inputs[len(args) :]),
    )
    if (found := _calls.get(key)) and (found[2] is None or found[2].holds()):
        return found[:2]
    with definition.blamed():
        specs = [arrays.spec_of(name, value) for name, value in inputs.items()]
    return _calls.put(key, _prepared(definition, args, kwargs, specs))[:2]


def checked_attributes(
    definition: Definition, args: Sequence[Any], kwargs: Mapping[str, Any], inputs: Sequence[Spec]
) -> Mapping[str, Any]:
    return _checked(definition, args, kwargs, inputs).attributes


def compile_call(
    definition: Definition, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Executable:
    """The program behind a call, with that call's run-time scalars."""
    return _compile(definition, _checked(definition, args, kwargs))


def program_of_call(
    definition: Definition, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Program:
    return _program(definition, _checked(definition, args, kwargs))


def trace_call(definition: Definition, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Node:
    """The node for a call, with every extent fixed and nothing compiled."""
    checked = _checked(definition, args, kwargs)
    builder = NetBuilder(definition.name)
    inputs = {
        name: builder.add_input(spec.dtype, spec.shape, name)
        for name, spec in checked.specs.items()
    }
    return builder.add_node(definition, inputs, checked.attributes)


def _converted(
    definition: Definition, labels: Sequence[str], given: Sequence[Any]
) -> list[np.ndarray]:
    present = definition.flattened(
        {name: value for name, value in zip(labels, given, strict=True) if value is not None}
    )
    with definition.blamed():
        return list(arrays.as_arrays(present, unrounded=definition.unrounded).values())


def _checked(
    definition: Definition,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    inputs: Sequence[np.ndarray | Spec] = (),
) -> _Arguments:
    """`inputs` are the inputs as arrays, if they have been converted already."""
    given, attributes = definition.bind(
        args, {name: v for name, v in kwargs.items() if name not in RESERVED}
    )
    with definition.blamed():
        request = Request.of(
            kwargs.get("target", "cpu"), kwargs.get("schedule"), kwargs.get("knobs")
        )
        if len(inputs) == len(given):
            given = dict(zip(given, inputs, strict=True))
        elif any(map(arrays.is_on_gpu, given.values())):
            given |= {name: spec_of(name, v) for name, v in given.items() if arrays.is_on_gpu(v)}
        specs = {name: _checked_spec(name, v) for name, v in given.items() if isinstance(v, Spec)}
        others = {name: value for name, value in given.items() if name not in specs}
        for name, array in arrays.as_arrays(
            others, [spec.dtype for spec in specs.values()], definition.unrounded
        ).items():
            specs[name] = arrays.spec_of(name, array)
    specs = {name: specs[name] for name in given}
    return _Arguments(specs, definition.validate(specs, attributes), request)


def _checked_spec(name: str, spec: Spec) -> Spec:
    """A caller may spell the shape and the dtype in any of NumPy's ways."""
    return Spec(arguments.shape(f"the shape of {name}", spec.shape), dtypes.type_of(spec.dtype))


def _prepared(
    definition: Definition,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    inputs: Sequence[np.ndarray | Spec],
) -> tuple[AnyPlan, Pack, Snapshot | None]:
    """A call's plan, the form of its results, and the Python state that those depend on."""
    with keeping_snapshots():
        plan, pack = _plan(definition, _checked(definition, args, kwargs, inputs))
    named = [value for name, value in kwargs.items() if name not in (*RESERVED, *definition.inputs)]
    attributes = objects_in([*args[len(definition.inputs) :], *named])
    return plan, pack, snapshot_of(definition.declaration, definition.check, *attributes)


def _plan(definition: Definition, checked: _Arguments) -> tuple[AnyPlan, Pack]:
    scalars = {name: checked.attributes[name] for name in definition.runtime_scalars}
    request = checked.request
    how = definition, request.target, frozen([request.schedule, request.knobs])
    key = (
        *how,
        *(
            (name, _open_shape(definition, name, spec), spec.dtype)
            for name, spec in checked.specs.items()
        ),
        frozen([value for name, value in checked.attributes.items() if name not in scalars]),
    )
    trace, executable = _programs.get(key) or (None, None)
    if trace is None or executable is None or not trace.is_current:
        program = _program(definition, checked)
        trace = program.nodes[0].trace
        # State that has changed, or cannot be watched, often leaves the stages as they were.
        text = key if trace.state is None else (*how, text_of(program.nodes[0]))
        with compiling:  # Threads that miss together compile once.
            executable = _executables.get(text) or Executable(program, program.outputs, request)
            _programs.put(key, (trace, _executables.put(text, executable)))
    return executable.plan([spec.shape for spec in checked.specs.values()], scalars), trace.pack


def _compile(definition: Definition, checked: _Arguments) -> Executable:
    program = _program(definition, checked)
    return Executable(program, program.outputs, checked.request)


def _program(definition: Definition, checked: _Arguments) -> Program:
    builder = NetBuilder(definition.name)
    extents: dict[str, ir.Var] = {}
    inputs = {}
    for name, spec in checked.specs.items():
        shape = [
            extents.setdefault(extent, tirx.Var(identifier(extent), INDEX))
            if isinstance(extent, str)
            else extent
            for extent in _open_shape(definition, name, spec)
        ]
        inputs[name] = builder.add_input(spec.dtype, shape, name)
    node = builder.add_node(definition, inputs, checked.attributes)
    return builder.build(outputs=node.outputs)


def _open_shape(definition: Definition, name: str, spec: Spec) -> tuple[int | str, ...]:
    """An input's shape, with the names of its run-time extents in place of their values."""
    names = definition.runtime_extents.get(name, ())
    if len(names) > spec.ndim:
        return spec.shape
    return tuple(name or extent for name, extent in zip_longest(names, spec.shape))


def _call_on_words(
    definition: Definition,
    array: np.ndarray,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    out: Any,
) -> Any:
    """Move elements of a dtype that kernels lack as rows of unsigned words."""
    if array.itemsize == 0:
        raise ArgumentError(
            f"{definition.name}: dtype {array.dtype} has no bytes; expected one that has"
        )
    word = next(size for size in (8, 4, 2, 1) if array.itemsize % size == 0)
    words = array.reshape(-1).view(f"uint{8 * word}").reshape(*array.shape, array.itemsize // word)
    checked = _checked(definition, args, kwargs, [np.empty_like(array, words.dtype)])
    options = {name: value for name, value in kwargs.items() if name in RESERVED}
    moved = call(definition, (words,), {**checked.attributes, **options})
    result = moved.reshape(-1).view(array.dtype).reshape(moved.shape[:-1])
    if out is None:
        return result
    np.copyto(destinations(definition.name, out, [(result.shape, result.dtype)])[0], result)
    return arrays.written(out)[0]
