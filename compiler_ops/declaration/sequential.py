"""`co.sequential`: a stage that is a serial program, for what `te.compute` cannot say."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from compiler_ops._tvm import INDEX, T, index, ir, static, te, tirx, tvm
from compiler_ops.declaration import arguments
from compiler_ops.declaration.changes import changed, is_mutable, latest
from compiler_ops.declaration.spec import identifier
from compiler_ops.errors import ArgumentError
from compiler_ops.targets import forms

OUTER_AXES = "compiler_ops.outer_axes"
"""Marks a `te.extern` as ours, and says how many of its outermost loops are independent."""

# Parsed from text because calling `T.prim_func` inspects the whole stack, which is slow.
_EXPANSION = """
@T.prim_func
def program():
    expand(*parameters)
"""


def sequential(
    body: Callable[..., None],
    *,
    reads: Sequence[te.Tensor] = (),
    updates: Sequence[te.Tensor] = (),
    mutates: Sequence[te.Tensor] = (),
    over: Sequence[Any] = (),
) -> list[te.Tensor]:
    """In a declaration, run the TVMScript function `body(*reads, *updates, *mutates, i)` for each `i`.

    It returns the `updates` as the body leaves them; the body works on copies. `i` is a tuple with
    an index for each extent of `over`. Each call is serial, and the calls run in parallel, so one
    must not use an element that another stores. The `mutates` are inputs that the body changes in
    place, which the operator must declare too.

    A read outside a tensor gives 0, and a store outside it is dropped.
    """
    for name, tensors in (("reads", reads), ("updates", updates), ("mutates", mutates)):
        if not isinstance(tensors, list | tuple) or not all(
            isinstance(tensor, te.Tensor) for tensor in tensors
        ):
            raise arguments.refuse(f"co.sequential: {name}", tensors, "a list of tensors")
    if not inspect.isfunction(body):
        raise arguments.refuse("co.sequential: body", body, "a function, with no decorator")
    if not (updates or mutates):
        raise ArgumentError("co.sequential: updates is empty; expected at least one tensor")
    if not all(map(is_mutable, mutates)):
        raise ArgumentError(
            "co.sequential: mutates has a tensor that is not in the operator's mutates="
        )
    if isinstance(over, int | ir.Expr):
        raise arguments.refuse("co.sequential: over", over, "a sequence of extents")
    return annotated_sequential(body, reads, updates, mutates, over, {})


def annotated_sequential(
    body: Callable[..., None],
    reads: Sequence[te.Tensor],
    updates: Sequence[te.Tensor],
    mutates: Sequence[te.Tensor],
    over: Sequence[Any],
    annotations: Mapping[str, str],
) -> list[te.Tensor]:
    """The annotations tell a schedule what the body does, so that it may write other loops for it."""
    written = [*updates, *mutates]
    sources, starts, results = (
        [tirx.decl_buffer(t.shape, t.dtype, identifier(t.op.name), layout=None) for t in tensors]
        for tensors in (reads, written, written)
    )
    axes = tuple(tirx.Var(f"i{number}", INDEX) for number in range(len(over)))
    nest = _parsed(body, *sources, *results, axes)
    for axis, extent in reversed(list(zip(axes, over, strict=True))):
        known = static(extent)
        extent = extent.astype(INDEX) if known is None else index(known)
        nest = tirx.For(axis, index(0), extent, tirx.ForKind.SERIAL, nest)
    made = te.extern(
        [list(tensor.shape) for tensor in written],
        [latest(tensor) for tensor in (*reads, *written)],
        lambda *_: nest,
        name=body.__name__,
        in_buffers=[*sources, *starts],
        out_buffers=results,
        attrs={OUTER_AXES: len(axes), **annotations},
    )
    made = made if isinstance(made, list) else [made]
    for old, new in zip(mutates, made[len(updates) :], strict=True):
        changed(old, new)
    return made[: len(updates)]


def prefetch(element: ir.TensorLoad) -> ir.Expr:
    """In a body, a statement that asks for an element's cache line. It may be out of bounds."""
    return forms.prefetch(element).value


def _parsed(body: Callable[..., None], *parameters: Any) -> tirx.Stmt:
    try:
        names = {"T": T, "expand": T.inline(body), "parameters": parameters}
        program = tvm.script.from_source(_EXPANSION, names, check_well_formed=False)
    except (OSError, ValueError) as error:
        raise ArgumentError(
            f"co.sequential: cannot read the body's source ({error}); expected a def in a file"
        ) from None
    except tvm.error.DiagnosticError as error:
        message, *context = str(error).removeprefix("error: ").splitlines()
        place = next((line.removeprefix(" --> ") for line in context if "-->" in line), "the body")
        if "BufferStore" in message and "ffi.Array]" in message:
            message = "TVMScript takes no tuple as the index of `x[i] += y`; write `x[*i] += y`"
        raise ArgumentError(f"co.sequential: {place}: {message}") from None
    return program.body
