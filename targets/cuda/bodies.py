"""Prints the body of one block, which a single thread runs from start to end."""

import math
from dataclasses import replace

from compiler_ops import dtypes
from compiler_ops._tvm import dtype_of, identity, ir, tirx
from compiler_ops.errors import UnsupportedError
from compiler_ops.targets.cuda.annotations import BANK_LINE_BYTES, DYNAMIC_SHARED, UNROLL
from compiler_ops.targets.cuda.expressions import Frame, Storage, Vector, is_intrinsic
from compiler_ops.targets.cuda.values import ThreadValue
from compiler_ops.targets.cuda.writer import stored_type
from compiler_ops.targets.limits import limit_of
from compiler_ops.targets.linear import Linear, variable

_LONG_LOOP = 64


def print_body(statement: tirx.Stmt, frame: Frame) -> Frame:
    """Print a statement, and return the frame for those after it."""
    writer = frame.writer
    if isinstance(statement, tirx.SeqStmt):
        for part in statement.seq:
            frame = print_body(part, frame)
    elif isinstance(statement, tirx.Bind):
        return frame.with_binding(statement.var, statement.value)
    elif isinstance(statement, tirx.AllocBuffer) and statement.buffer.scope() == DYNAMIC_SHARED:
        return _with_shared(statement.buffer, frame)
    elif isinstance(statement, tirx.AllocBuffer):
        return frame.with_storages({identity(statement.buffer): _scratch(statement.buffer, frame)})
    elif isinstance(statement, tirx.BufferStore):
        storage = frame.storages[identity(statement.buffer)]
        frame.store(storage, statement.indices, _stored_value(statement, frame))
    elif isinstance(statement, tirx.IfThenElse):
        _branch(statement, frame)
    elif isinstance(statement, tirx.While):
        with writer.block("while (true)"):
            writer.line(f"if ({(~frame.value(statement.condition)).text}) break;")
            print_body(statement.body, frame)
    elif isinstance(statement, tirx.For):
        _loop(statement, frame)
    elif isinstance(statement, tirx.AttrStmt):
        print_body(statement.body, frame)
    elif not isinstance(statement, tirx.Evaluate):
        raise UnsupportedError(f"cuda: {type(statement).__name__} statements cannot be lowered")
    elif is_intrinsic(statement.value):
        writer.line(f"{frame.intrinsic(statement.value)};")
    return frame


def _branch(branch: tirx.IfThenElse, frame: Frame) -> None:
    """Both arms are printed before either is placed, since they may define names outside."""
    writer, arms = frame.writer, {}
    cases = {
        f"if ({frame.value(branch.condition).text})": branch.then_case,
        "else": branch.else_case,
    }
    for head, case in cases.items():
        if case is not None:
            with writer.aside() as arms[head]:
                print_body(case, frame)
    for head, lines in arms.items():
        writer.place(head, lines)


def _with_shared(buffer: ir.Var, frame: Frame) -> Frame:
    name, dtype = frame.writer.names.new(str(buffer.name)), str(buffer.ty.dtype)
    shape = [int(extent) for extent in buffer.ty.shape]
    lines = -(-math.prod(shape) * dtypes.itemsize(dtype) // BANK_LINE_BYTES)
    end = frame.shared_taken + lines * BANK_LINE_BYTES
    frame.writer.shared_array(name, dtype, frame.shared_taken, end)
    storage = Storage(name, dtype, "shared", tuple(map(Linear, shape)), is_aligned=True)
    return replace(frame, shared_taken=end).with_storages({identity(buffer): storage})


def _scratch(buffer: ir.Var, frame: Frame) -> Storage:
    name, dtype = frame.writer.names.new(str(buffer.name)), str(buffer.ty.dtype)
    shape = [int(extent) for extent in buffer.ty.shape]
    size = math.prod(shape)
    frame.writer.line(f"{stored_type(dtype)} {name}{f'[{size}]' if size > 1 else ''};")
    return Storage(name, dtype, "local", tuple(map(Linear, shape)), is_scalar=size == 1)


def _loop(loop: tirx.For, frame: Frame) -> None:
    writer, extent = frame.writer, frame.form(loop.extent)
    if extent is None:  # It comes from data, and is read once.
        count = writer.define("long long", "count", frame.value(loop.extent).text)
        extent = variable(count, -math.inf)
    at = writer.names.variable(str(loop.loop_var.name), extent.bounds[1])
    if loop.kind == tirx.ForKind.SERIAL and (limit := limit_of(loop)) is not None:
        steps = writer.define("long long", "limit", frame.value(limit).text)
        extent = extent.minimum(variable(steps, -math.inf))
    # In a serial body a lane may be guarded, or read what another step has stored.
    in_lanes = loop.kind == tirx.ForKind.VECTORIZED and writer.is_thread_program
    vector = Vector(at, extent.constant, len(writer.scopes)) if in_lanes else frame.vector
    with writer.loop(at, extent, _pragma(loop, extent, in_lanes)):
        inside = {**frame.indices, identity(loop.loop_var): at}
        print_body(loop.body, replace(frame, indices=inside, vector=vector))
    for line in vector.stored if vector and in_lanes else ():
        writer.line(line)


def _pragma(loop: tirx.For, extent: Linear, in_lanes: bool) -> str:
    if loop.kind == tirx.ForKind.UNROLLED or in_lanes:
        return "unroll"
    if UNROLL in loop.annotations:
        return f"unroll {int(loop.annotations[UNROLL])}"
    # Left alone, nvcc may unroll a long loop over a scratch array whole, and then spills.
    return "unroll 4" if (extent.value or 0) > _LONG_LOOP else ""


def _stored_value(store: tirx.BufferStore, frame: Frame) -> ThreadValue:
    """A sum of products is the one place where a multiply and an add are fused."""
    value, dtype = store.value, dtype_of(store.value)
    if (
        dtype in ("float32", "float64")
        and isinstance(value, tirx.Add)
        and isinstance(value.a, ir.TensorLoad)
        and value.a.source.same_as(store.buffer)
    ):
        term = value.b
        if isinstance(term, tirx.Cast) and dtypes.computed_in(dtype_of(term.value)) == dtype:
            term = term if identity(term) in frame.staged else term.value
        if isinstance(term, tirx.Mul) and identity(term) not in frame.staged:
            return frame.value(term.a).apply("fma", frame.value(term.b), frame.value(value.a))
    return frame.stored_form(value)
