"""Eager calls: each is a program of one node, compiled on first use and then found in a cache."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import TYPE_CHECKING, Any

import numpy as np

from compiler_ops import dtypes
from compiler_ops._tvm import INDEX, ir, tirx
from compiler_ops.declaration import arguments
from compiler_ops.declaration.keys import frozen, objects_in
from compiler_ops.declaration.python_state import Snapshot, keeping_snapshots, snapshot_of
from compiler_ops.declaration.record import RESERVED, Record
from compiler_ops.declaration.spec import Spec, identifier
from compiler_ops.declaration.trace import Pack, Trace
from compiler_ops.errors import ArgumentError, out_of_memory
from compiler_ops.graph.builder import NetBuilder
from compiler_ops.graph.kernel import text_of
from compiler_ops.graph.program import Node, Program
from compiler_ops.lru import Lru
from compiler_ops.runtime import arrays
from compiler_ops.runtime.executable import Executable
from compiler_ops.runtime.plan import Plan, destinations
from compiler_ops.runtime.runnable import compiling
from compiler_ops.schedules.candidate import on_change
from compiler_ops.strategy import Request

if TYPE_CHECKING:
    from compiler_ops.runtime.gpu.plan import GpuPlan

MAX_CALLS = 2048
MAX_PROGRAMS = 256


@dataclass(frozen=True)
class _Arguments:
    """A call after its checks."""

    specs: Mapping[str, Spec]
    attributes: Mapping[str, Any]
    request: Request


# By exact shapes and arguments, and by what is left without the run-time extents and scalars.
_calls: "Lru[tuple[Plan | GpuPlan, Pack, Snapshot | None]]" = Lru(MAX_CALLS)
_programs: Lru[tuple[Trace, Executable]] = Lru(MAX_PROGRAMS)
_executables: Lru[Executable] = Lru(MAX_PROGRAMS)
on_change += [_calls.clear, _programs.clear, _executables.clear]


def call(record: Record, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Run an operator. Up to the miss this is the hot path, and microseconds count."""
    out = kwargs.pop("out", None)
    names = record.inputs
    by_name = names[len(args) :]
    given = args + tuple(map(kwargs.get, by_name)) if by_name else args[: len(names)]
    key: list[Hashable] = [record]
    labels = names
    for name in record.mutates:
        arrays.require_changeable(f"{record.name}: {name}", names.index(name), given)
    if record.lists:
        flat = record.flattened({n: v for n, v in zip(names, given, strict=True) if v is not None})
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
            from compiler_ops.runtime.gpu.eager import call_on_gpu

            return call_on_gpu(record, dict(zip(labels, given, strict=True)), args, kwargs, out)
        else:
            inputs = _converted(record, labels, given)
            key = [
                record,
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
        if record.any_dtype and inputs and inputs[0].dtype.name not in dtypes.NUMPY:
            result = _call_on_words(record, inputs[0], args, kwargs, out)
            return arrays.to_torch(result) if wants_torch and out is None else result
        found = _calls.put(frozen_key, _prepared(record, args, kwargs, inputs))
    plan, pack, _ = found
    try:
        if out is not None:
            plan.run_into(inputs, destinations(record.name, out, plan.layouts))
            return pack(arrays.written(out))
        results = plan.run(inputs)
    except MemoryError as error:
        raise out_of_memory(record.name, error) from None
    return pack(list(map(arrays.to_torch, results)) if wants_torch else results)


def plan_call(
    record: Record, args: Sequence[Any], kwargs: Mapping[str, Any], inputs: Mapping[str, Any]
) -> "tuple[Plan | GpuPlan, Pack]":
    """The plan for a call whose `inputs` have a shape and a dtype, and need not be NumPy's."""
    key = (
        record,
        *((name, value.shape, value.dtype) for name, value in inputs.items()),
        frozen(args[len(record.inputs) :]),
        *((n, frozen(v)) for n, v in kwargs.items() if n not in record.inputs[len(args) :]),
    )
    if (found := _calls.get(key)) and (found[2] is None or found[2].holds()):
        return found[:2]
    with record.blamed():
        specs = [arrays.spec_of(name, value) for name, value in inputs.items()]
    return _calls.put(key, _prepared(record, args, kwargs, specs))[:2]


def checked_attributes(
    record: Record, args: Sequence[Any], kwargs: Mapping[str, Any], inputs: Sequence[Spec]
) -> Mapping[str, Any]:
    return _checked(record, args, kwargs, inputs).attributes


def compile_call(record: Record, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Executable:
    """The program behind a call, with that call's run-time scalars."""
    return _compile(record, _checked(record, args, kwargs))


def program_of_call(record: Record, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Program:
    return _program(record, _checked(record, args, kwargs))


def trace_call(record: Record, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Node:
    """The node for a call, with every extent fixed and nothing compiled."""
    checked = _checked(record, args, kwargs)
    builder = NetBuilder(record.name)
    inputs = {
        name: builder.add_input(spec.dtype, spec.shape, name)
        for name, spec in checked.specs.items()
    }
    return builder.add_node(record, inputs, checked.attributes)


def _converted(record: Record, labels: Sequence[str], given: Sequence[Any]) -> list[np.ndarray]:
    present = record.flattened(
        {name: value for name, value in zip(labels, given, strict=True) if value is not None}
    )
    with record.blamed():
        return list(arrays.as_arrays(present, unrounded=record.unrounded).values())


def _checked(
    record: Record,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    inputs: Sequence[np.ndarray | Spec] = (),
) -> _Arguments:
    """`inputs` are the inputs as arrays, if they have been converted already."""
    given, attributes = record.bind(
        args, {name: v for name, v in kwargs.items() if name not in RESERVED}
    )
    with record.blamed():
        request = Request.of(
            kwargs.get("target", "cpu"), kwargs.get("schedule"), kwargs.get("knobs")
        )
        if len(inputs) == len(given):
            given = dict(zip(given, inputs, strict=True))
        elif any(map(arrays.is_on_gpu, given.values())):
            from compiler_ops.runtime.gpu.calls import spec_of

            given |= {name: spec_of(name, v) for name, v in given.items() if arrays.is_on_gpu(v)}
        specs = {name: _checked_spec(name, v) for name, v in given.items() if isinstance(v, Spec)}
        others = {name: value for name, value in given.items() if name not in specs}
        for name, array in arrays.as_arrays(
            others, [spec.dtype for spec in specs.values()], record.unrounded
        ).items():
            specs[name] = arrays.spec_of(name, array)
    specs = {name: specs[name] for name in given}
    return _Arguments(specs, record.validate(specs, attributes), request)


def _checked_spec(name: str, spec: Spec) -> Spec:
    """A caller may spell the shape and the dtype in any of NumPy's ways."""
    return Spec(arguments.shape(f"the shape of {name}", spec.shape), dtypes.type_of(spec.dtype))


def _prepared(
    record: Record,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    inputs: Sequence[np.ndarray | Spec],
) -> "tuple[Plan | GpuPlan, Pack, Snapshot | None]":
    """A call's plan, the form of its results, and the Python state that those depend on."""
    with keeping_snapshots():
        plan, pack = _plan(record, _checked(record, args, kwargs, inputs))
    named = [value for name, value in kwargs.items() if name not in (*RESERVED, *record.inputs)]
    attributes = objects_in([*args[len(record.inputs) :], *named])
    return plan, pack, snapshot_of(record.declaration, record.check, *attributes)


def _plan(record: Record, checked: _Arguments) -> "tuple[Plan | GpuPlan, Pack]":
    scalars = {name: checked.attributes[name] for name in record.runtime_scalars}
    request = checked.request
    how = record, request.target, frozen([request.schedule, request.knobs])
    key = (
        *how,
        *(
            (name, _open_shape(record, name, spec), spec.dtype)
            for name, spec in checked.specs.items()
        ),
        frozen([value for name, value in checked.attributes.items() if name not in scalars]),
    )
    trace, executable = _programs.get(key) or (None, None)
    if trace is None or executable is None or not trace.is_current:
        program = _program(record, checked)
        trace = program.nodes[0].trace
        # State that has changed, or cannot be watched, often leaves the stages as they were.
        text = key if trace.state is None else (*how, text_of(program.nodes[0]))
        with compiling:  # Threads that miss together compile once.
            executable = _executables.get(text) or Executable(program, program.outputs, request)
            _programs.put(key, (trace, _executables.put(text, executable)))
    return executable.plan([spec.shape for spec in checked.specs.values()], scalars), trace.pack


def _compile(record: Record, checked: _Arguments) -> Executable:
    program = _program(record, checked)
    return Executable(program, program.outputs, checked.request)


def _program(record: Record, checked: _Arguments) -> Program:
    builder = NetBuilder(record.name)
    extents: dict[str, ir.Var] = {}
    inputs = {}
    for name, spec in checked.specs.items():
        shape = [
            extents.setdefault(extent, tirx.Var(identifier(extent), INDEX))
            if isinstance(extent, str)
            else extent
            for extent in _open_shape(record, name, spec)
        ]
        inputs[name] = builder.add_input(spec.dtype, shape, name)
    node = builder.add_node(record, inputs, checked.attributes)
    return builder.build(outputs=node.outputs)


def _open_shape(record: Record, name: str, spec: Spec) -> tuple[int | str, ...]:
    """An input's shape, with the names of its run-time extents in place of their values."""
    names = record.runtime_extents.get(name, ())
    if len(names) > spec.ndim:
        return spec.shape
    return tuple(name or extent for name, extent in zip_longest(names, spec.shape))


def _call_on_words(
    record: Record, array: np.ndarray, args: Sequence[Any], kwargs: Mapping[str, Any], out: Any
) -> Any:
    """Move elements of a dtype that kernels lack as rows of unsigned words."""
    if array.itemsize == 0:
        raise ArgumentError(
            f"{record.name}: dtype {array.dtype} has no bytes; expected one that has"
        )
    word = next(size for size in (8, 4, 2, 1) if array.itemsize % size == 0)
    words = array.reshape(-1).view(f"uint{8 * word}").reshape(*array.shape, array.itemsize // word)
    checked = _checked(record, args, kwargs, [np.empty_like(array, words.dtype)])
    options = {name: value for name, value in kwargs.items() if name in RESERVED}
    moved = call(record, (words,), {**checked.attributes, **options})
    result = moved.reshape(-1).view(array.dtype).reshape(moved.shape[:-1])
    if out is None:
        return result
    np.copyto(destinations(record.name, out, [(result.shape, result.dtype)])[0], result)
    return arrays.written(out)[0]
