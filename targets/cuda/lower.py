"""From a scheduled kernel to CUDA source and its launches."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence, Set
from dataclasses import replace

from compiler_ops import dtypes
from compiler_ops._tvm import INDEX, find_all, identity, ir, s_tir, tirx
from compiler_ops.errors import ArgumentError, UnsupportedError
from compiler_ops.targets.base import ALL_HOLD, ScheduledKernel
from compiler_ops.targets.cuda.annotations import MAX_SHARED_BYTES, THREAD_PROGRAM
from compiler_ops.targets.cuda.expressions import Frame, Storage
from compiler_ops.targets.cuda.nests import BLOCK_AXES, MAX_GRID, Leaf, leaves, read_nests
from compiler_ops.targets.cuda.statements import LaunchPrinter
from compiler_ops.targets.cuda.values import ThreadValue
from compiler_ops.targets.cuda.writer import Names, Writer, stored_type
from compiler_ops.targets.launches import Launch, Module
from compiler_ops.targets.linear import (
    Linear,
    as_extent,
    flat_offset,
    linear_form,
    name_of,
    symbols_of,
    variable,
)
from compiler_ops.targets.middle.c_printer import CPrinter
from compiler_ops.targets.middle.operands import GlobalArray, Named
from compiler_ops.targets.stages import IN_TILES_OF

_HEADERS = {"half": "cuda_fp16.h", "bfloat16": "cuda_bf16.h"}
_MAX_LOCAL_BYTES = 16 * 1024


def lower(kernel: ScheduledKernel) -> tuple[Module, tuple[str, ...]]:
    """A launch for each loop nest, those of the checks first, and the notes for `explain()`.

    The checks write the status. Every later launch reads it, and does nothing unless all hold, so
    the host need not wait between them. A pointer needs only its element's alignment.
    """
    lowering = _Lowering(kernel)
    return lowering.module(), tuple(dict.fromkeys(lowering.notes))


class _Lowering:
    def __init__(self, kernel: ScheduledKernel) -> None:
        self._kernel, self._names = kernel, Names()
        buffers = [p for p in kernel.main.params if tirx.is_buffer_var(p)]
        extents = {identity(v): v for v in find_all([b.ty.shape for b in buffers], ir.Var)}
        self._extents = {key: variable(self._names.new(v.name)) for key, v in extents.items()}
        self._scalars = {
            identity(p): Named(self._names.new(p.name), str(p.ty.dtype))
            for p in kernel.main.params
            if not tirx.is_buffer_var(p)
        }
        self._given = {
            identity(b): self._tensor(b, "input" if n < kernel.input_count else "output")
            for n, b in enumerate(buffers)
        }
        checks = (Linear(len(kernel.checks)), Linear(1))
        self._status = GlobalArray(self._names.new("status"), INDEX, checks, "status")
        self._workspaces: list[GlobalArray] = []
        self._launches: list[Launch] = []
        self._functions: list[str] = []
        self._helpers: dict[str, str] = {}
        self.notes: list[str] = []

    def module(self) -> Module:
        kernel = self._kernel
        for number, check in enumerate(kernel.checks):
            word = Storage(self._status.name, INDEX, "global", (), place=Linear(number))
            self._function(check, {identity(check.params[kernel.input_count]): word})
        self._function(kernel.main, {})
        if kernel.checks:
            self._workspaces.append(self._status)
            self._launches[-1] = replace(self._launches[-1], status=self._status.name)
        helpers = CPrinter(self._helpers).helpers("__device__ __forceinline__")
        code = "\n\n".join([*helpers, *self._functions])
        includes = "".join(
            f"#include <{header}>\n"
            for name, header in _HEADERS.items()
            if re.search(rf"\b__(nv_|floats?2|double2)?{name}", code)
        )
        return Module(
            kernel.name,
            f"{includes}\n{code}\n".lstrip(),
            tuple(tensor.type for tensor in self._given.values()),
            kernel.input_count,
            tuple(scalar.name for scalar in self._scalars.values()),
            tuple(tensor.type for tensor in self._workspaces),
            tuple(self._launches),
            max_grid=MAX_GRID,
        )

    def _tensor(self, buffer: ir.Var, role: str) -> GlobalArray:
        shape = tuple(linear_form(extent, self._extents) for extent in buffer.ty.shape)
        if None in shape:
            raise UnsupportedError(f"cuda: the shape of {buffer.name} depends on the data")
        return GlobalArray(self._names.new(buffer.name), str(buffer.ty.dtype), shape, role)  # type: ignore[arg-type]

    def _function(self, function: tirx.PrimFunc, results: Mapping[int, Storage]) -> None:
        root = function.body.block
        nests = list(root.body.seq) if isinstance(root.body, tirx.SeqStmt) else [root.body]
        launches: list[list[tirx.Stmt]] = []
        epilogues: dict[str, list[s_tir.SBlock]] = defaultdict(list)
        read: set[int] = set()
        for nest in nests:
            blocks = [realize.block for realize in find_all(nest, s_tir.SBlockRealize)]
            if not blocks:
                continue
            anchor = blocks[0].annotations.get(IN_TILES_OF)
            if isinstance(anchor, str):
                epilogues[str(anchor)].append(blocks[0])
            elif anchor is not None and launches:
                launches[-1].append(nest)
            else:
                launches.append([nest])
        # What only a reduction and its own epilogue read never leaves their registers.
        groups = {
            str(x.block.name_hint): [x.block, *epilogues.get(str(x.block.name_hint), ())]
            for x in find_all(launches, s_tir.SBlockRealize)
        }
        held: set[int] = set()
        for blocks in groups.values():
            bodies = [block.body for block in blocks]
            written = {identity(store.buffer) for store in find_all(bodies, tirx.BufferStore)}
            read |= {identity(load.source) for load in find_all(bodies, ir.TensorLoad)} - written
            held |= written if len(blocks) > 1 else set()
        temporaries = {identity(buffer): buffer for buffer in root.alloc_buffers}
        unstored = held.intersection(temporaries) - read
        tensors, on_chip = dict(self._given), {}
        for key, buffer in temporaries.items():
            if buffer.scope() != "global":
                on_chip[key] = buffer
            elif key not in unstored:
                tensors[key] = self._tensor(buffer, "workspace")
                self._workspaces.append(tensors[key])
        storages = {key: Storage(t.name, t.dtype, "global", t.shape) for key, t in tensors.items()}
        for view in (x for x in function.params if tirx.is_buffer_var(x) and x.ty.strides):
            strides = (linear_form(stride, self._extents) or Linear() for stride in view.ty.strides)
            storages[identity(view)] = replace(storages[identity(view)], strides=tuple(strides))
        storages |= {key: Storage("", "", "global", ()) for key in unstored} | dict(results)
        for group in launches:
            self._launch(group, storages, on_chip, epilogues, unstored, is_check=bool(results))

    def _launch(
        self,
        nests: Sequence[tirx.Stmt],
        storages: Mapping[int, Storage],
        on_chip: Mapping[int, ir.Var],
        epilogues: Mapping[str, Sequence[s_tir.SBlock]],
        unstored: set[int],
        is_check: bool,
    ) -> None:
        writer = Writer(Names(self._names), self._helpers, self._kernel.prefer == "fast")
        nodes, geometry = read_nests(nests, self._extents, writer.names)
        writer.is_thread_program = all(THREAD_PROGRAM in x.block.annotations for x in leaves(nodes))
        for number in range(0 if is_check else len(self._kernel.checks)):
            writer.line(f"if ({self._status.name}[{number}] != {ALL_HOLD:#x}ll) return;")
        for axis, at in geometry.at.items():
            if at.symbols:
                writer.line(f"const int {name_of(at)} = {axis};")
        printer = LaunchPrinter(writer, geometry, epilogues, unstored)
        storages = dict(storages)
        for key, buffer in on_chip.items():
            if users := [leaf for leaf in leaves(nodes) if key in leaf.read | leaf.written]:
                storages[key] = self._on_chip(buffer, users, printer)
        values = {key: ThreadValue(scalar, writer) for key, scalar in self._scalars.items()}
        prefer = self._kernel.prefer
        printer.print(nodes, Frame(writer=writer, prefer=prefer, storages=storages, values=values))
        if printer.shared_bytes > MAX_SHARED_BYTES:
            raise ArgumentError(
                f"the schedule needs {printer.shared_bytes:,} bytes of shared memory; "
                f"expected at most {MAX_SHARED_BYTES:,}"
            )
        self.notes += printer.notes

        body = "".join(f"    {line}\n" for line in writer.scopes[0].lines)
        used = set(re.findall(r"\w+", body))
        every = (*self._given.values(), *self._workspaces, self._status)
        arrays = [tensor for tensor in every if tensor.name in used]
        launch = Launch(
            f"{self._kernel.name}_{'check' if is_check else 'kernel'}{len(self._launches)}",
            tuple(map(as_extent, geometry.grid)),
            geometry.block,
            tuple(tensor.name for tensor in arrays),
            tuple(name for name in map(name_of, self._extents.values()) if name in used),
            tuple(scalar.name for scalar in self._scalars.values() if scalar.name in used),
            shared_bytes=writer.dynamic_bytes,
        )
        blocks = [leaf.block for leaf in leaves(nodes)]
        blocks += [block for main in blocks for block in epilogues.get(str(main.name_hint), ())]
        stores = find_all([block.body for block in blocks], tirx.BufferStore)
        written = {storages[key].name for x in stores if (key := identity(x.buffer)) in storages}
        self._launches.append(launch)
        self._functions.append(f"{_signature(launch, arrays, written)} {{\n{body}}}")

    def _on_chip(self, buffer: ir.Var, users: Sequence[Leaf], printer: LaunchPrinter) -> Storage:
        """Declare the part of a shared or local buffer that one block or thread uses at a time."""
        scope = "shared" if buffer.scope().startswith("shared") else "local"
        if not any(identity(buffer) in leaf.written for leaf in users):
            raise ArgumentError(
                f"{buffer.name} is in {scope} memory, and an earlier launch writes it; "
                "use compute_at to put its writer and its readers under one loop"
            )
        common = [
            loops[0]
            for loops in zip(*(leaf.around for leaf in users), strict=False)
            if all(loop.at is loops[0].at for loop in loops)
        ]
        loops = [loop for leaf in users for loop in leaf.around]
        fixed = {x.symbol for x in common if not x.axis}
        fixed |= {x.symbol for x in loops if x.axis in BLOCK_AXES or (x.axis and scope == "local")}
        moving = {loop.symbol for loop in loops} - fixed
        accesses = [
            [linear_form(index, leaf.indices) for index in node.indices]
            for leaf in users
            for node in (*leaf.loads, *leaf.stores)
            if buffer.same_as(node.source if isinstance(node, ir.TensorLoad) else node.buffer)
        ]
        origins, shape = [], []
        for axis, extent in enumerate(buffer.ty.shape):
            forms = [access[axis] for access in accesses]
            whole = linear_form(extent, self._extents) or Linear()
            origin, size = _span(forms, moving) or (Linear(), whole.bounds[1])
            origins.append(origin if size <= whole.bounds[1] else Linear())
            shape.append(min(size, whole.bounds[1]))
        dtype, size = str(buffer.ty.dtype), math.prod(shape)
        most = MAX_SHARED_BYTES if scope == "shared" else _MAX_LOCAL_BYTES
        if size * dtypes.itemsize(dtype) > most:
            raise ArgumentError(
                f"the schedule keeps {size:,} elements of {buffer.name} in {scope} memory; "
                f"expected at most {most:,} bytes"
            )
        extents = tuple(Linear(int(extent)) for extent in shape)
        name = printer.declare(str(buffer.name), dtype, int(size), scope)
        return Storage(name, dtype, scope, extents, flat_offset(extents, origins))


def _span(forms: Sequence[Linear | None], moving: Set[object]) -> tuple[Linear, float] | None:
    """The first index that `forms` reach as the `moving` loops run, and how many follow."""
    known = [form for form in forms if form is not None]
    if len(known) < len(forms):
        return None
    fixed = Linear(0, [t for t in known[0].terms.items() if moving.isdisjoint(symbols_of(t[0]))])
    rests = [form - fixed for form in known]
    low, high = min(rest.bounds[0] for rest in rests), max(rest.bounds[1] for rest in rests)
    return (fixed + int(low), high - low + 1) if math.isfinite(high - low) else None


def _signature(launch: Launch, arrays: Sequence[GlobalArray], written: set[str]) -> str:
    parameters = [
        *(
            f"{'const ' * (t.name not in written)}{stored_type(t.dtype)}* __restrict__ {t.name}"
            for t in arrays
        ),
        *(f"long long {name}" for name in launch.extents),
        *(f"double {name}" for name in launch.scalars),
    ]
    # Unless one block a multiprocessor will do, ptxas spills to make room for one more.
    bounds = f"__launch_bounds__({math.prod(launch.block)}, 1)"
    return f'extern "C" __global__ void {bounds}\n{launch.name}({", ".join(parameters)})'
