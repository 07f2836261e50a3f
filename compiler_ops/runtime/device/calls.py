"""A call that was given tensors in GPU memory."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from compiler_ops.declaration.spec import Spec
from compiler_ops.errors import ArgumentError, DeviceUnavailableError, brief, cause_of
from compiler_ops.runtime import arrays
from compiler_ops.runtime.device import dlpack
from compiler_ops.runtime.device.libraries import Library, library_of
from compiler_ops.runtime.device.plan import DevicePlan
from compiler_ops.runtime.plan import items_of, require_layout
from compiler_ops.targets.base import Layout, Target
from compiler_ops.targets.device import View

Prepare = Callable[[dict[str, Any]], tuple[DevicePlan, Sequence[Any], Sequence[Layout]]]
"""Takes the inputs, with a `View` for each that is on the GPU. It checks them, and gives the plan,
the inputs as views and NumPy arrays, and the layouts that the caller sees in the results."""


def run(
    name: str, target: Target, given: Mapping[str, Any], out: Any, prepare: Prepare
) -> Sequence[Any]:
    """The results, from the library of the tensors, or the items of `out`."""
    tensors = {label: value for label, value in given.items() if arrays.is_on_gpu(value)}
    first = next(iter(tensors))
    ordinal = _ordinal(tensors[first])
    if not target.on_device:
        raise ArgumentError(
            f"{name}: {first} is on cuda:{ordinal}, and the target is {target.name}; "
            f'pass target="cuda", or copy {first} to the host'
        )
    outs = out if isinstance(out, tuple | list) else () if out is None else (out,)
    labelled = [*given.items(), *(("out", item) for item in outs)]
    for label, value in labelled:
        if (place := _place(value, label == "out")) not in (None, f"cuda:{ordinal}"):
            raise ArgumentError(
                f"{name}: {label} is on {place} and {first} is on cuda:{ordinal}; "
                "expected them on one device"
            )
    try:
        with target.device(ordinal) as device:
            library = library_of(tensors.values(), device)
            waits = not all(map(library.owns, (*tensors.values(), *outs)))
            views = {label: _borrow(library, f"{name}: {label}", v) for label, v in tensors.items()}
            plan, inputs, layouts = prepare({**given, **views})
            if waits:
                plan.refuse_capture(library)
            # A copy from pinned memory would read the caller's number after the call had returned.
            inputs = [value if type(value) is View else value.copy() for value in inputs]
            if out is None:
                results = [library.empty(*layout) for layout in layouts]
                plan.queue(library, inputs, results, may_defer=not waits)
            else:
                results = _destinations(library, name, out, layouts)
                plan.queue_into(library, inputs, results, may_defer=not waits)
            if waits:
                device.wait(library.stream)
    except DeviceUnavailableError as error:
        raise DeviceUnavailableError(f"{name}: {error}") from None
    return list(map(library.result, results)) if out is None else arrays.written(out)


def spec_of(name: str, tensor: Any) -> Spec:
    """For compiling, which needs no driver."""
    if arrays.is_torch(tensor):
        return Spec(tuple(tensor.shape), str(tensor.dtype).removeprefix("torch."))
    try:
        view = dlpack.borrow(tensor, -1)
    except _UNREADABLE as error:
        raise _unreadable(name, error) from None
    return Spec(view.shape, view.dtype.name)


_UNREADABLE = (AttributeError, BufferError, RuntimeError, TypeError, ValueError)


def _unreadable(label: str, error: Exception) -> ArgumentError:
    if isinstance(error, ArgumentError):
        return error
    return ArgumentError(f"{label} cannot be read as a dense array on the GPU: {cause_of(error)}")


def _borrow(library: Library, label: str, tensor: Any) -> View:
    try:
        return library.borrow(label, tensor)
    except _UNREADABLE as error:
        raise _unreadable(label, error) from None


def _ordinal(tensor: Any) -> int:
    return int(tensor.device.index if arrays.is_torch(tensor) else tensor.__dlpack_device__()[1])


def _place(value: Any, is_written: bool) -> str | None:
    """None for what may stand beside tensors of any device: a number, a list or a 0-d input."""
    if arrays.is_on_gpu(value):
        return f"cuda:{_ordinal(value)}"
    is_array = isinstance(value, np.ndarray) or hasattr(value, "__dlpack__")
    has_axes = getattr(value, "ndim", 1) > 0
    return "the host" if is_array and (is_written or has_axes) else None


def _destinations(library: Library, name: str, out: Any, layouts: Sequence[Layout]) -> list[View]:
    views: list[View] = []
    items = items_of(name, out, len(layouts))
    for number, (item, layout) in enumerate(zip(items, layouts, strict=True)):
        label = f"{name}: out" + f"[{number}]" * (len(items) > 1)
        if not arrays.is_on_gpu(item):
            raise ArgumentError(f"{label} is {brief(item)}; expected an array")
        view = _borrow(library, label, item)
        require_layout(label, (view.shape, view.dtype), layout)
        if not view.is_writable or view.repeats_elements:
            raise ArgumentError(f"{label} is read-only or broadcast; expected a writable array")
        if any(map(view.overlaps, views)):
            raise ArgumentError(f"{label} shares memory with another; expected separate arrays")
        views.append(view)
    return views
