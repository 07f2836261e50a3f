"""Loads LLVM IR and assembly into this process, with no compiler or linker installed."""

import functools
import json
import os
import re
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from compiler_ops import _ffi
from compiler_ops.targets.cpu.hardware import Processor

ENTRY = "kernel"
CHECKER = "__compiler_ops_check_arguments"
"""The variable in a kernel's code that holds the address of `arguments.ll`'s function."""

_EXPORTS = re.compile(
    r"^\t\.(globl|weak|weak_definition|weak_def_can_be_hidden)\s.*\n", re.MULTILINE
)

_AROUND_ASSEMBLY = """
module asm "{assembly}"
{declarations}
declare i32 @assembled_entry(ptr, ptr, i32, ptr)

define i32 @__tvm_ffi_link(ptr %handle, ptr %arguments, i32 %count, ptr %result) {{
{stores}
  store i64 1, ptr %result
  %payload = getelementptr i8, ptr %result, i64 8
  store ptr @assembled_entry, ptr %payload
  ret i32 0
}}
"""


class Entry:
    """A packed function and its address. The code stays loaded for as long as `function` lives."""

    def __init__(self, module: _ffi.Object) -> None:
        self.address = call_in(module, "link")
        self.function = _ffi.PackedFunction(self.address)
        vars(self.function)["module"] = module


def load_assembly(assembly: str, processor: Processor, pointers: Mapping[str, int]) -> Entry:
    """The packed function `ENTRY`. `pointers` are addresses for the code's variables of those names.

    TVM loads object code only through a linker. Assembly inside an IR module needs none, and
    loads ten times as fast as the IR that it was generated from.
    """
    # The JIT accepts no exported symbol that the IR does not define.
    private = _EXPORTS.sub("", assembly).replace(f"__tvm_ffi_{ENTRY}", "assembled_entry")
    used = {name: address for name, address in pointers.items() if name in assembly}
    text = _AROUND_ASSEMBLY.format(
        assembly=private.replace("\\", "\\5C").replace('"', "\\22"),
        declarations="\n".join(f"@{name} = external global ptr" for name in used),
        stores="\n".join(
            f"  store ptr inttoptr (i64 {address} to ptr), ptr @{name}"
            for name, address in used.items()
        ),
    )
    return Entry(load_ir(text, processor))


def load_ir(definitions: str, processor: Processor | None = None) -> _ffi.Object:
    """Load IR that has no header, compiled for `processor` or else for this one's baseline."""
    with _readable_at_a_path((_header(processor) + definitions).encode()) as path:
        return _ffi.call("ffi.Module.load_from_file.ll", path, "ll")


def call_in(module: _ffi.Object, name: str) -> int:
    """Call a module's packed function that takes nothing."""
    return _ffi.call("ffi.ModuleGetFunction", module, name, False)()


@functools.cache
def routine(file: str) -> int:
    """The address of the function in one of this package's files of IR, which stays loaded."""
    text = Path(__file__).with_name(file).read_text()
    return call_in(_ffi.keep_forever(load_ir(text)), "locate")


def source_of(module: _ffi.Object, language: str) -> str:
    return _ffi.call("ffi.ModuleInspectSource", module, language)


@functools.cache
def _header(processor: Processor | None) -> str:
    target = json.dumps(processor.llvm_config()) if processor else "llvm"
    return source_of(_ffi.call("codegen.LLVMModuleCreate", target, "loaded"), "ll")


@contextmanager
def _readable_at_a_path(data: bytes) -> Iterator[str]:
    """TVM reads IR only from a file. One in memory still works when the disk is full."""
    if hasattr(os, "memfd_create") and os.path.isdir("/proc/self/fd"):
        with open(os.memfd_create("kernel.ll"), "wb") as in_memory:
            in_memory.write(data)
            in_memory.flush()
            yield f"/proc/self/fd/{in_memory.fileno()}"
    else:
        with tempfile.NamedTemporaryFile(suffix=".ll") as on_disk:
            on_disk.write(data)
            on_disk.flush()
            yield on_disk.name
