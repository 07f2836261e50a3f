"""From a scheduled kernel to LLVM IR."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from compiler_ops import dtypes
from compiler_ops._tvm import (
    INDEX,
    find_all,
    identity,
    ir,
    s_tir,
    sequence,
    tirx,
    tvm,
    tvm_ffi,
    with_distinct_names,
)
from compiler_ops.errors import UnsupportedError
from compiler_ops.targets.base import ALL_HOLD, FREE_STRIDE, ScheduledKernel
from compiler_ops.targets.cpu import memory
from compiler_ops.targets.cpu.entry import packed
from compiler_ops.targets.cpu.expressions import Frame
from compiler_ops.targets.cpu.hardware import Processor
from compiler_ops.targets.cpu.jit import ENTRY
from compiler_ops.targets.cpu.lanes import Lanes
from compiler_ops.targets.cpu.memory import Storage
from compiler_ops.targets.cpu.registers import Code, Register
from compiler_ops.targets.cpu.statements import StatementLowering
from compiler_ops.targets.cpu.temporaries import Sizes, temporaries_of
from compiler_ops.targets.linear import Linear

# It names no source that exists, and is half of what has to be assembled.
_DEBUG_INFORMATION = re.compile(
    r"^\t\.section\t\.debug_.*\n(?:(?!\t\.section).*\n)*|^\t(?:\.loc|\.file|#DEBUG_VALUE:)\s.*\n",
    re.MULTILINE,
)


@dataclass(frozen=True)
class Lowered:
    function: tirx.PrimFunc
    notes: tuple[str, ...]
    sizes: Sizes


def assemble(kernel: ScheduledKernel, processor: Processor) -> dict[str, Any]:
    """A kernel's entry in the cache."""
    lowered = lower(kernel, processor)
    module = generate_code(lowered.function, processor, not kernel.is_brief)
    return {
        "assembly": _DEBUG_INFORMATION.sub("", module.inspect_source("asm")),
        "notes": lowered.notes,
        "temporaries": temporaries_of(lowered.function, lowered.sizes),
    }


def lower(kernel: ScheduledKernel, processor: Processor) -> Lowered:
    """One function that runs the checks, then the kernel if they hold, and returns the status."""
    try:
        return _lower(kernel, processor, compact=True)
    except (UnsupportedError, tvm.error.InternalError):
        # Over run-time extents, TVM may fail to size a temporary, or give it an unusable size.
        lowered = _lower(kernel, processor, compact=False)
    return replace(lowered, notes=(*lowered.notes, "temporary buffers keep their full size"))


def _lower(kernel: ScheduledKernel, processor: Processor, compact: bool) -> Lowered:
    code = Code(processor.has_fma, processor.vector_bytes)
    main = _remove_blocks(kernel.main, compact)
    frame, parameters = _declare_parameters(code, main, kernel)
    status = memory.stack_vector(code, "status", INDEX, 1)
    memory.store_prefix(status, code.constant(ALL_HOLD, INDEX), 1)

    def while_all_hold(body: list[Any]) -> None:
        holds = memory.load_prefix(code, status, 1).equals(ALL_HOLD)
        code.emit(tirx.IfThenElse(holds.expr, sequence(body), None))

    for number, scheduled_check in enumerate(kernel.checks):
        check = _remove_blocks(scheduled_check, compact)
        with code.scope() as body:
            first_bad = replace(memory.stack_vector(code, "first_bad", INDEX, 1), shape=())
            result = check.params[kernel.input_count]
            StatementLowering(code).lower(check.body, frame.with_storage(result, first_bad))
            position = memory.load_prefix(code, first_bad, 1)
            word = position.equals(ALL_HOLD).where(position, position * len(kernel.checks) + number)
            memory.store_prefix(status, word, 1)
        while_all_hold(body)
    with code.scope() as body:
        StatementLowering(code).lower(main.body, frame)
    while_all_hold(body)
    code.emit(tirx.Return(memory.load_prefix(code, status, 1).expr))

    statements = sequence([*code.imports.values(), *code.statements])
    function = tirx.PrimFunc(parameters, statements, ir.PrimType(INDEX))
    function = function.with_attr({"global_symbol": ENTRY, "tirx.noalias": True})
    return Lowered(function, tuple(code.notes), code.sizes)


def generate_code(
    function: tirx.PrimFunc, processor: Processor, optimises: bool = True
) -> tvm.runtime.Module:
    """Hand a lowered function to LLVM. TVM's usual pipeline would simplify its floats."""
    target = processor.llvm_target(optimises=optimises)
    return tvm.get_global_func("target.build.llvm")(packed(function, target), target)


def _remove_blocks(function: tirx.PrimFunc, compact: bool) -> tirx.PrimFunc:
    module = tvm.IRModule({"main": with_distinct_names(function)})
    module = s_tir.transform.LowerInitBlock()(s_tir.transform.CanonicalizeLoop()(module))
    # Placing and compacting analyse every access, which takes seconds in a long body.
    if may_tile := _may_tile_temporaries(function):
        module = s_tir.transform.PlanAndUpdateBufferAllocationLocation()(module)
    for step in (
        s_tir.transform.ConvertBlocksToOpaque(),
        *([s_tir.transform.CompactBufferAllocation()] if compact and may_tile else []),
        s_tir.transform.LowerMatchBuffer(),
        s_tir.transform.LowerOpaqueBlock(),
    ):
        module = step(module)
    return module["main"]


def _may_tile_temporaries(function: tirx.PrimFunc) -> bool:
    """Whether one is both written and read within some loop, and used in no loop beside that."""
    nests = [find_all(nest, s_tir.SBlock) for nest in _outermost_loops(function.body)]
    reads = [{identity(r.source) for block in nest for r in block.reads} for nest in nests]
    writes = [{identity(r.source) for block in nest for r in block.writes} for nest in nests]
    owners = Counter(
        identity(buffer)
        for block in find_all(function.body, s_tir.SBlock)
        for buffer in block.alloc_buffers
    )
    pairs = list(zip(reads, writes, strict=True))
    users = Counter(buffer for read, written in pairs for buffer in read | written)
    # Versions of a kernel may allocate the same buffer, and then each counts for itself.
    return any(
        owners[buffer] > 1 or owners[buffer] == users[buffer] == 1
        for read, written in pairs
        for buffer in read & written
    )


def _outermost_loops(body: Any) -> list[tirx.For]:
    loops: list[tirx.For] = []

    def note(loop: tirx.For) -> object:
        loops.append(loop)
        return tvm_ffi.WalkResult.SKIP

    tvm_ffi.structural_walk(body, (tirx.For, note), order="pre")
    return loops


def _declare_parameters(
    code: Code, main: tirx.PrimFunc, kernel: ScheduledKernel
) -> tuple[Frame, list[ir.Var]]:
    """Parameters that assume no more than an element's alignment, and a flat view of each."""
    frame = Frame(lanes=Lanes(code), prefer=kernel.prefer)
    parameters = []
    stored = {identity(store.buffer) for store in find_all(main.body, tirx.BufferStore)}
    buffers = list(filter(tirx.is_buffer_var, main.params))
    for extent in find_all([buffer.ty.shape for buffer in buffers], ir.Var):
        frame = frame.with_index(extent, Linear.variable(extent))
        # LLVM then tests an index against both of its bounds with one comparison.
        code.emit(tirx.Evaluate(tirx.call_llvm_intrin("void", "llvm.assume", extent >= 0)))
    for stride in find_all([buffer.ty.strides for buffer in buffers], ir.Var):
        if identity(stride) not in frame.indices:
            frame = frame.with_index(stride, Linear.variable(stride, -math.inf))
    for number, parameter in enumerate(main.params):
        if not tirx.is_buffer_var(parameter):
            value = Register(code, parameter, str(parameter.ty.dtype))
            frame = replace(frame, values={**frame.values, identity(parameter): value})
            parameters.append(parameter)
            continue
        dtype = str(parameter.ty.dtype)
        shape = tuple(frame.extent(extent) for extent in parameter.ty.shape)
        strides = tuple(frame.extent(stride) for stride in parameter.ty.strides)
        lowest, size = _span(shape, strides)
        layout = {
            "dtype": memory.memory_dtype(dtype),
            "name": parameter.name,
            "data_alignment": dtypes.itemsize(dtype),
            "layout": None,
        }
        # TVM's check of the arguments cannot evaluate an extent such as `n // 2`.
        declared = [
            extent if isinstance(extent, tirx.IntImm | ir.Var) else tirx.Var("extent", INDEX)
            for extent in parameter.ty.shape
        ]
        steps = [
            stride
            if isinstance(stride, ir.Var) and stride.name == FREE_STRIDE
            else tirx.Var("step", INDEX)
            for stride in parameter.ty.strides
        ]
        outer = tirx.decl_buffer(declared, strides=steps or None, **layout)
        flat = tirx.decl_buffer((frame.lanes.value(size).expr,), **layout)
        code.emit(tirx.DeclBuffer(flat, data=outer.data))
        unchanging = number < kernel.input_count and identity(parameter) not in stored
        storage = Storage(flat, dtype, shape, size, unchanging, strides=strides, lowest=lowest)
        frame = frame.with_storage(parameter, storage)
        parameters.append(outer)
    return frame, parameters


def _span(shape: Sequence[Linear], strides: Sequence[Linear]) -> tuple[Linear, Linear]:
    """The lowest position of an element, and how many positions there are up to the highest."""
    if not strides:
        return Linear(), math.prod(shape, start=Linear(1))
    reaches = [(e - 1).maximum(0) * stride for e, stride in zip(shape, strides, strict=True)]
    lowest = sum((reach.minimum(0) for reach in reaches), Linear())
    return lowest, sum((reach.maximum(0) for reach in reaches), Linear(1)) - lowest
