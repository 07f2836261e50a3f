"""Runs an eager call whose plan is in memory. It imports no TVM; `eager.py` makes the plans."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from compiler_ops import dtypes
from compiler_ops.declaration.keys import frozen
from compiler_ops.declaration.outline import Outline
from compiler_ops.errors import out_of_memory
from compiler_ops.interface import orders, recalled_calls
from compiler_ops.lru import Lru
from compiler_ops.runtime import arrays, shortcuts
from compiler_ops.runtime.plan import BoundPlan, destinations

MAX_CALLS = 2048
_NUMBERS = (int, float)

Pack = Callable[[Sequence[Any]], Any]
Prepared = tuple[Any, Pack, Any, Sequence[int]]
"""A call's plan, the form of its results, any `Snapshot` of the state behind those, and the inputs to copy."""

calls: Lru[Prepared] = Lru(MAX_CALLS)
"""By exact shapes and arguments."""

_shortcuts: Lru[tuple[shortcuts.Shortcut, Pack, Any]] = Lru(MAX_CALLS)


def forget() -> None:
    calls.clear()
    _shortcuts.clear()


def call(definition: Outline, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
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


def _call(definition: Outline, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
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

    is_new, may_be_tensors = False, given and type(given[0]) is not np.ndarray
    if may_be_tensors and (
        addresses := shortcuts.addresses_of(given, out, bare := [out is None, *key])
    ):
        quick = _shortcuts.get(tuple(bare))
        if quick is None or (quick[2] is not None and not quick[2].holds()):
            is_new = True
        elif (made := quick[0].run(addresses)) is not None:
            return quick[1](made if out is None else arrays.written(out))

    inputs = []
    wants_torch, known = False, len(key)
    for position, value in enumerate(given):
        if value is None:
            key.append(None)
        elif type(value) is np.ndarray and value.size and arrays.is_direct(value):
            inputs.append(value)
            key += value.shape, value.dtype
        elif (
            type(value) in _NUMBERS
            and (number := _number(definition, labels[position], value, given)) is not None
        ):
            inputs.append(number)
            key += (), number.dtype
        elif (view := arrays.readable_view(value)) is not None and (
            (is_dense := view.flags.c_contiguous) or _is_strided(view)
        ):
            inputs.append(view)
            key += view.shape, view.dtype
            if not is_dense:
                key.append((view.strides, orders.order_asked_by(out)))
            wants_torch = wants_torch or view is not value
        elif any(map(arrays.is_on_gpu, given)):
            from compiler_ops.interface.eager_on_device import call_on_gpu

            named = dict(zip(labels, given, strict=True))
            return call_on_gpu(definition.whole(), named, args, kwargs, out)
        else:
            inputs = _converted(definition, labels, given)
            key[known:] = [
                labels,
                *(value is None for value in given),
                *((a.shape, a.dtype, a.strides) for a in inputs),
                orders.order_asked_by(out),
            ]
            wants_torch = any(map(arrays.is_torch, given))
            break

    found = calls.get(frozen_key := tuple(key))
    if found is None or (found[2] is not None and not found[2].holds()):
        if type(definition) is recalled_calls.StoredOutline:
            if (found := recalled_calls.recall(definition, args, kwargs, inputs)) is None:
                return _call(definition.whole(), args, {**kwargs, "out": out})
        else:
            from compiler_ops.interface import eager

            if definition.any_dtype and inputs and inputs[0].dtype.name not in dtypes.NUMPY:
                result = eager.call_on_words(definition.whole(), inputs[0], args, kwargs, out)
                return arrays.to_torch(result) if wants_torch and out is None else result
            found = eager.prepared(definition.whole(), args, kwargs, inputs, out)
        calls.put(frozen_key, found)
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


def _flattened(
    definition: Outline, given: Sequence[Any]
) -> tuple[tuple[str, ...], tuple[Any, ...]]:
    """The labels and the values, with each list's items in its place."""
    if len(given) == 1 and type(given[0]) is list and given[0]:
        return _labels(definition, len(given[0])), tuple(given[0])
    named = zip(definition.inputs, given, strict=True)
    flat = definition.flattened({name: value for name, value in named if value is not None})
    return tuple(flat), tuple(flat.values())


@functools.lru_cache(256)
def _labels(definition: Outline, count: int) -> tuple[str, ...]:
    return tuple(definition.flattened({definition.inputs[0]: [None] * count}))


def _number(
    definition: Outline, label: str, number: float, given: Sequence[Any]
) -> np.ndarray | None:
    """A Python number as an array, if the other inputs are numbers or NumPy's. It raises nothing."""
    beside = []
    for value in given:
        if type(value) is np.ndarray:
            beside.append(value.dtype)
        elif value is not None and type(value) not in _NUMBERS:
            return None
    if label in definition.integers:
        return None
    stored = arrays.stored_number(number, () if label in definition.unrounded else tuple(beside))
    return None if stored is None else stored[0]


def _converted(
    definition: Outline, labels: Sequence[str], given: Sequence[Any]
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
    return is_array and dtypes.name_of(value.dtype) in dtypes.NUMPY and orders.can_be_read(value)
