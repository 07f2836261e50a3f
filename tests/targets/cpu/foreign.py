"""Targets for processors other than this one: `Unloaded` only compiles, and `Neon` also runs."""

import itertools
import platform
import shutil
import struct
import subprocess
from importlib import resources
from pathlib import Path

import numpy as np

from compiler_ops.targets.base import Binary
from compiler_ops.targets.cpu import memory
from compiler_ops.targets.cpu.hardware import Processor
from compiler_ops.targets.cpu.jit import load_ir, source_of
from compiler_ops.targets.cpu.lower import _DEBUG_INFORMATION, generate_code, lower
from compiler_ops.targets.cpu.target import CpuTarget

AVX2 = Processor("x86_64-linux-gnu", "haswell", ("+avx", "+avx2", "+fma"))
AVX512 = Processor("x86_64-linux-gnu", "skylake-avx512", ("+avx512f", "+fma"))
NEON = Processor("aarch64-linux-gnu", "cortex-a72", ("+neon",))

GCC = "aarch64-linux-gnu-gcc"  # Debian's own gcc has this name too on Arm.
IS_ARM = platform.machine() == "aarch64"
_FLOAT, _TENSOR = 3, 7


class Unloaded(CpuTarget):
    """Its kernels have assembly, and are never loaded into this process."""

    def _load(self, kernel, key):
        lowered = lower(kernel, self.processor)
        text = generate_code(lowered.function, self.processor).inspect_source("asm")
        assembly = _DEBUG_INFORMATION.sub("", text)
        return Binary(self._caller(assembly, key), lambda language: assembly, lowered.notes)

    def _caller(self, assembly, key):
        return None


class Neon(Unloaded):
    """Runs kernels in `runner.c`: under QEMU, unless this machine is an Arm one."""

    def __init__(self, folder, processor=NEON):
        super().__init__(processor)
        model = NEON.model if processor is NEON else "max"
        qemu = ["qemu-aarch64", "-cpu", model, "-L", "/usr/aarch64-linux-gnu"]
        self._emulator = [] if IS_ARM else qemu
        for program in (GCC, *self._emulator[:1]):
            assert shutil.which(program), f"{program} is missing; `make arm` installs it"
        self.parallel_loops = 0
        self._folder, self._process = folder, None
        pool = resources.files("compiler_ops.targets.cpu").joinpath("pool.ll").read_text()
        self._runner = self._link(
            "runner",
            source_of(load_ir(pool, NEON), "asm"),
            *(Path(__file__).with_name("runner.c"), "-O1", "-rdynamic", "-pthread", "-ldl"),
        )

    def __str__(self):
        return "neon"

    def close(self):
        """Returns what the runner printed."""
        process, self._process = self._process, None
        return process.communicate()[1].decode() if process else ""

    def _caller(self, assembly, key):
        library = self._link(f"{key}.so", assembly, "-shared", "-lm", "-march=armv8.6-a")
        ends = itertools.cycle((True, False))
        return lambda *arguments: self._call(library, next(ends), arguments)

    def _link(self, name, assembly, *options):
        path = self._folder / name
        command = [GCC, "-x", "assembler", "-", "-x", "none", *options, "-o", path]
        subprocess.run(command, input=assembly.encode(), check=True)
        return path

    def _call(self, library, guards_the_end, arguments):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        self._process = self._process or subprocess.Popen(
            [*self._emulator, self._runner], cwd=self._folder, **pipes
        )
        path = bytes(library) + b"\0"
        request = [_words(len(path)), path, _words(guards_the_end, len(arguments))]
        self._process.stdin.write(b"".join([*request, *map(_encoded, arguments)]))
        self._process.stdin.flush()
        status, launches = struct.unpack("<2q", self._receive(16))
        self.parallel_loops += launches
        for array in arguments:
            if isinstance(array, np.ndarray):
                after = self._receive(array.nbytes)
                if after != array.tobytes():
                    array[...] = np.frombuffer(after, array.dtype).reshape(array.shape)
        return status

    def _receive(self, count):
        data = self._process.stdout.read(count)
        assert len(data) == count, f"the runner ended: {self.close()}"
        return data


def _words(*numbers):
    return struct.pack(f"<{len(numbers)}q", *numbers)


def _encoded(argument):
    if not isinstance(argument, np.ndarray):
        return struct.pack("<qd", _FLOAT, argument)
    stored = np.dtype(memory.memory_dtype(argument.dtype.name))
    element = "iuf".index(stored.kind), 8 * stored.itemsize
    header = _words(_TENSOR, *element, argument.ndim, *argument.shape, argument.nbytes)
    return header + argument.tobytes()
