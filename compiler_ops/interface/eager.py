"""Eager calls: each is a program of one node, compiled on first use and then found in a cache."""

import functools
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from compiler_ops import dtypes
from compiler_ops.compiler.executable import Executable
from compiler_ops.compiler.kernel import text_of
from compiler_ops.declaration.definition import RESERVED, Definition
from compiler_ops.declaration.keys import frozen, objects_in
from compiler_ops.declaration.python_state import Snapshot, keeping_snapshots, snapshot_of
from compiler_ops.declaration.spec import Spec
from compiler_ops.declaration.trace import Pack, Trace
from compiler_ops.errors import ArgumentError, out_of_memory
from compiler_ops.graph import Node
from compiler_ops.interface import learning, views
from compiler_ops.interface.calls import Call
from compiler_ops.interface.compiled import CompiledOperator
from compiler_ops.interface.program import Program
from compiler_ops.lru import Lru
from compiler_ops.runtime import arrays, shortcuts
from compiler_ops.runtime.plan import BoundPlan, destinations
from compiler_ops.runtime.runnable import AnyPlan, compiling
from compiler_ops.schedules.candidate import on_change, registered_for
from compiler_ops.schedules.pattern import BODIES

MAX_CALLS = 2048
MAX_PROGRAMS = 256


Plan = AnyPlan | views.OrderedPlan

# By exact shapes and arguments, and by what is left without the run-time extents and scalars.
_calls: Lru[tuple[Plan, Pack, Snapshot | None, Sequence[int]]] = Lru(MAX_CALLS)
_programs: Lru[tuple[Trace, Executable]] = Lru(MAX_PROGRAMS)
_executables: Lru[Executable] = Lru(MAX_PROGRAMS)
_shortcuts: Lru[tuple[shortcuts.Shortcut, Pack, Snapshot | None]] = Lru(MAX_CALLS)
on_change += [_calls.clear, _shortcuts.clear, _programs.clear, _executables.clear, learning.forget]


def call(definition: Definition, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Run an operator."""
    if not definition.mutates:
        return _call(definition, args, kwargs)
    named = dict(zip(definition.inputs, args, strict=False))
    named |= {name: kwargs.get(name) for name in definition.inputs[len(args) :]}
    given = definition.flattened({name: x for name, x in named.items() if x is not None})
    names, values = list(given), list(given.values())
    changed = [names.index(name) for name in definition.mutates if name in given]
    for position in changed:
        arrays.require_changeable(f"{definition.name}: {names[position]}", position, values)
    results = _call(definition, args, kwargs)
    arrays.written([values[position] for position in changed])
    return results


def _call(definition: Definition, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Up to the miss this is the hot path, and microseconds count."""
    out = kwargs.pop("out", None)
    if definition.arrange:
        args, kwargs = definition.arrange(args, kwargs)
    names = definition.inputs
    by_name = names[len(args) :]
    given = args + tuple(map(kwargs.get, by_name)) if by_name else args[: len(names)]
    key: list[Hashable] = [definition]
    labels = names
    if definition.lists:
        labels, given = _flattened(definition, given)
        key.append(labels)
    if len(args) > len(names):
        key += len(args), *map(frozen, args[len(names) :])
    for name in kwargs:
        if name not in by_name:
            key += name, frozen(kwargs[name])
    key.append(...)  # The inputs follow.

    is_new, bare = False, [out is None, *key]
    if addresses := shortcuts.addresses_of(given, out, bare):
        quick = _shortcuts.get(tuple(bare))
        if quick is None or (quick[2] is not None and not quick[2].holds()):
            is_new = True
        elif (made := quick[0].run(addresses)) is not None:
            return quick[1](made if out is None else arrays.written(out))

    inputs = []
    wants_torch, known = False, len(key)
    for value in given:
        if value is None:
            key.append(None)
        elif type(value) is np.ndarray and value.size and arrays.is_direct(value):
            inputs.append(value)
            key += value.shape, value.dtype
        elif (view := arrays.direct_view_of_torch(value)) is not None:
            inputs.append(view)
            key += view.shape, view.dtype
            wants_torch = True
        elif any(map(arrays.is_on_gpu, given)):
            from compiler_ops.interface.eager_on_device import call_on_gpu

            return call_on_gpu(definition, dict(zip(labels, given, strict=True)), args, kwargs, out)
        else:
            inputs = _converted(definition, labels, given)
            key[known:] = [
                labels,
                *(value is None for value in given),
                *((a.shape, a.dtype, a.strides) for a in inputs),
                _order_of(out),
            ]
            wants_torch = any(map(arrays.is_torch, given))
            break

    found = _calls.get(frozen_key := tuple(key))
    if found is None or (found[2] is not None and not found[2].holds()):
        if definition.any_dtype and inputs and inputs[0].dtype.name not in dtypes.NUMPY:
            result = _call_on_words(definition, inputs[0], args, kwargs, out)
            return arrays.to_torch(result) if wants_torch and out is None else result
        found = _calls.put(frozen_key, _prepared(definition, args, kwargs, inputs, out))
    plan, pack, state, copied = found
    try:
        for position in copied:
            inputs[position] = np.ascontiguousarray(inputs[position])
        if out is not None:
            plan.run_into(inputs, destinations(definition.name, out, plan.layouts))
        else:
            results = plan.run(inputs)
    except MemoryError as error:
        raise out_of_memory(definition.name, error) from None
    if is_new and wants_torch and isinstance(plan, BoundPlan):
        shortcut = shortcuts.Shortcut(plan, given, inputs, out is not None)
        _shortcuts.put(tuple(bare), (shortcut, pack, state))
    if out is not None:
        return pack(arrays.written(out))
    return pack(list(map(arrays.to_torch, results)) if wants_torch else results)


def plan_call(
    definition: Definition,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    inputs: Mapping[str, Any],
) -> tuple[Any, Pack]:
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


def compile_call(
    definition: Definition, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Executable:
    """The program behind a call, with that call's run-time scalars."""
    return CompiledOperator(Call.of(definition, args, kwargs))


def trace_call(definition: Definition, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Node:
    """The node for a call, with no extent open but those of its `Spec`s, and nothing compiled."""
    checked = Call.of(definition, args, kwargs)
    return checked.program({name: spec.shape for name, spec in checked.specs.items()}).nodes[0]


def _flattened(
    definition: Definition, given: Sequence[Any]
) -> tuple[tuple[str, ...], tuple[Any, ...]]:
    """The labels and the values, with each list's items in its place."""
    if len(given) == 1 and type(given[0]) is list and given[0]:
        return _labels(definition, len(given[0])), tuple(given[0])
    named = zip(definition.inputs, given, strict=True)
    flat = definition.flattened({name: value for name, value in named if value is not None})
    return tuple(flat), tuple(flat.values())


@functools.lru_cache(MAX_PROGRAMS)
def _labels(definition: Definition, count: int) -> tuple[str, ...]:
    return tuple(definition.flattened({definition.inputs[0]: [None] * count}))


def _converted(
    definition: Definition, labels: Sequence[str], given: Sequence[Any]
) -> list[np.ndarray]:
    present = definition.flattened(
        {name: value for name, value in zip(labels, given, strict=True) if value is not None}
    )
    with definition.blamed():
        for name, value in present.items():
            view = arrays.view_of(name, value)
            present[name] = value if view is None else view
        viewed = {name: x for name, x in present.items() if _is_strided(x)}
        others = {name: x for name, x in present.items() if name not in viewed}
        beside = [dtypes.name_of(x.dtype) for x in present.values() if isinstance(x, np.ndarray)]
        found = viewed | arrays.as_arrays(others, beside, definition.unrounded)
    return [found[name] for name in present]


def _is_strided(value: Any) -> bool:
    is_array = isinstance(value, np.ndarray) and not value.flags.c_contiguous
    return is_array and dtypes.name_of(value.dtype) in dtypes.NUMPY and views.can_be_read(value)


def _order_of(out: Any) -> views.Order | None:
    """The order that the results should have, for a caller's own array. It is `()` for row-major."""
    return None if out is None else views.shared_order([out] * (type(out) is np.ndarray)) or ()


def _prepared(
    definition: Definition,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    inputs: Sequence[np.ndarray | Spec],
    out: Any = None,
) -> tuple[Plan, Pack, Snapshot | None, Sequence[int]]:
    """A call's plan, the form of its results, the Python state behind those, and the inputs to copy."""
    with keeping_snapshots():
        checked = Call.of(definition, args, kwargs, inputs)
        given = [x for x in inputs if isinstance(x, np.ndarray)]
        strided = [n for n, x in enumerate(given) if not x.flags.c_contiguous]
        order = None
        if strided and _may_view(checked):
            large = [n for n in strided if given[n].nbytes >= views.SMALL_BYTES]
            strides = {[*checked.specs][n]: views.Strides.of(given[n]) for n in large}
            order = views.shared_order(given) if out is None else _order_of(out)
            order = None if _has_own_schedule(checked) else order or None
            checked = replace(checked, strides=strides, order=order if large else None)
            strided = [n for n in strided if n not in large]
        plan, pack = _plan(checked)
    ordered = (
        views.OrderedPlan(cast(BoundPlan, plan), order, bool(checked.order)) if order else plan
    )
    named = [value for name, value in kwargs.items() if name not in (*RESERVED, *definition.inputs)]
    attributes = objects_in([*args[len(definition.inputs) :], *named])
    return (
        ordered,
        pack,
        snapshot_of(definition.declaration, definition.check, *attributes),
        strided,
    )


def _may_view(call: Call) -> bool:
    """A serial body, and a schedule that the user chose, expect row-major arrays."""
    if not call.request.target.takes_views or learning.has_own_choice(call):
        return False
    return call.usual_pattern not in BODIES


def _has_own_schedule(call: Call) -> bool:
    return any(c.operator is call.definition for c in registered_for(call.request.target))


def _plan(call: Call) -> tuple[AnyPlan, Pack]:
    key = (
        *_how(call),
        *((name, shape, call.specs[name].dtype) for name, shape in call.shapes.items()),
        frozen([value for name, value in call.attributes.items() if name not in call.scalars]),
    )
    trace, executable = _programs.get(key) or (None, None)
    if trace is None or executable is None or not trace.is_current:
        if executable is None and (found := learning.learned(call, _built)):
            trace, executable = found[0].nodes[0].trace, found[1]
        else:
            program = call.program()
            trace, executable = program.nodes[0].trace, _built(call, program, key)
            _programs.put(key, (trace, executable))
    return executable.plan([spec.shape for spec in call.specs.values()], call.scalars), trace.pack


def _built(call: Call, program: Program, key: Hashable = None) -> Executable:
    """Python state that has changed, or cannot be watched, often leaves the stages as they were."""
    (node,) = program.nodes
    if key is None or node.trace.state is not None:
        key = *_how(call), *call.shapes.values(), text_of(node)
    with compiling:  # Threads that miss together compile once.
        executable = _executables.get(key) or Executable(program, program.outputs, call.request)
        return _executables.put(key, executable)


def _how(call: Call) -> tuple[Hashable, ...]:
    request, layout = call.request, (*call.strides.items(), call.order)
    return call.definition, request.target, frozen([request.schedule, request.knobs]), layout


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
    checked = Call.of(definition, args, kwargs, [Spec(array.shape, words.dtype.name)])
    options = {name: value for name, value in kwargs.items() if name in RESERVED}
    moved = call(definition, (words,), {**checked.attributes, **options})
    result = moved.reshape(-1).view(array.dtype).reshape(moved.shape[:-1])
    if out is None:
        return result
    np.copyto(destinations(definition.name, out, [(result.shape, result.dtype)])[0], result)
    return arrays.written(out)[0]
