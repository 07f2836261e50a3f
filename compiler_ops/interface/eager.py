"""Eager calls: each is a program of one node, compiled on first use and then found in a cache."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from compiler_ops.compiler.executable import Executable
from compiler_ops.compiler.fusion import MOST_PIECES
from compiler_ops.compiler.kernel import text_of
from compiler_ops.declaration.definition import RESERVED, Definition
from compiler_ops.declaration.keys import frozen, objects_in
from compiler_ops.declaration.python_state import keeping_snapshots, snapshot_of
from compiler_ops.declaration.spec import Spec
from compiler_ops.declaration.trace import Pack, Trace
from compiler_ops.errors import ArgumentError
from compiler_ops.graph import Node
from compiler_ops.interface import dispatch, learning, orders, recalled_calls, views
from compiler_ops.interface.calls import Call
from compiler_ops.interface.compiled import CompiledOperator
from compiler_ops.interface.program import Program
from compiler_ops.lru import Lru
from compiler_ops.runtime import arrays
from compiler_ops.runtime.plan import BoundPlan, destinations
from compiler_ops.runtime.runnable import compiling
from compiler_ops.schedules.candidate import on_change, registered_for
from compiler_ops.schedules.pattern import BODIES, MAPS

MAX_PROGRAMS = 256

# By what is left of a call without its run-time extents and scalars.
_programs: Lru[tuple[Trace, Executable]] = Lru(MAX_PROGRAMS)
_executables: Lru[Executable] = Lru(MAX_PROGRAMS)
on_change += [dispatch.forget, _programs.clear, _executables.clear, learning.forget]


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
    if (found := dispatch.calls.get(key)) and (found[2] is None or found[2].holds()):
        return found[:2]
    with definition.blamed():
        specs = [arrays.spec_of(name, value) for name, value in inputs.items()]
    return dispatch.calls.put(key, prepared(definition, args, kwargs, specs))[:2]


def compile_call(
    definition: Definition, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Executable:
    """The program behind a call, with that call's run-time scalars."""
    return CompiledOperator(Call.of(definition, args, kwargs))


def trace_call(definition: Definition, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Node:
    """The node for a call, with no extent open but those of its `Spec`s, and nothing compiled."""
    checked = Call.of(definition, args, kwargs)
    return checked.program({name: spec.shape for name, spec in checked.specs.items()}).nodes[0]


def prepared(
    definition: Definition,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    inputs: Sequence[np.ndarray | Spec],
    out: Any = None,
) -> dispatch.Prepared:
    """Check, trace and compile a call, unless one like it has been."""
    with keeping_snapshots():
        # Eager calls learn from those before them.
        for earlier in recalled_calls.served(definition):
            _compiled(Call.of(definition, *earlier))
        checked = Call.of(definition, args, kwargs, inputs)
        given = [x for x in inputs if isinstance(x, np.ndarray)]
        strided = [n for n, x in enumerate(given) if not x.flags.c_contiguous]
        order = None
        if strided and _may_view(checked):
            large = [n for n in strided if given[n].nbytes >= views.SMALL_BYTES]
            strides = {[*checked.specs][n]: views.Strides.of(given[n]) for n in large}
            order = orders.shared_order(given) if out is None else orders.order_asked_by(out)
            order = None if _has_own_schedule(checked) else order or None
            checked = replace(checked, strides=strides, order=order if large else None)
            strided = [n for n in strided if n not in large]
        trace, executable = _compiled(checked)
        plan = executable.plan([spec.shape for spec in checked.specs.values()], checked.scalars)
    is_on_host = len(given) == len(inputs)
    if is_on_host and (key := recalled_calls.key_for(definition, args, kwargs, given)):
        form = trace.form_of(range(len(executable.outputs)))
        recalled_calls.keep(key, executable, form, checked.scalars)
    ordered = (
        views.OrderedPlan(cast(BoundPlan, plan), order, bool(checked.order)) if order else plan
    )
    named = [value for name, value in kwargs.items() if name not in (*RESERVED, *definition.inputs)]
    attributes = objects_in([*args[len(definition.inputs) :], *named])
    return (
        ordered,
        trace.pack,
        snapshot_of(definition.declaration, definition.check, *attributes),
        strided,
    )


def _may_view(call: Call) -> bool:
    """A serial body, and a schedule that the user chose, expect row-major arrays."""
    if not call.request.target.takes_views or learning.has_own_choice(call):
        return False
    return call.usual_pattern not in BODIES and len(call.specs) <= MOST_PIECES


def _has_own_schedule(call: Call) -> bool:
    """No built-in one is for a map."""
    own = (c.operator is call.definition for c in registered_for(call.request.target))
    return any(own) and call.usual_pattern not in MAPS


def _compiled(call: Call) -> tuple[Trace, Executable]:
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
    return trace, executable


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


def call_on_words(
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
    moved = dispatch.call(definition, (words,), {**checked.attributes, **options})
    result = moved.reshape(-1).view(array.dtype).reshape(moved.shape[:-1])
    if out is None:
        return result
    np.copyto(destinations(definition.name, out, [(result.shape, result.dtype)])[0], result)
    return arrays.written(out)[0]
