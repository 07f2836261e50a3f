"""A libcuda for NVIDIA's real bindings to load, whose launches run on the simulator.

Work stays queued until its own stream is waited for, and new memory is poisoned, so a missing wait
or a wrong stream gives wrong values. Whatever a real driver forbids goes to `faults`.

The rules of capture are those of the CUDA Programming Guide, "Prohibited and Unhandled Operations"
and "CUDA User Objects", and of `cuThreadExchangeStreamCaptureMode` in cuda.h. A capture is in the
global mode and on a non-blocking stream, as PyTorch's is.
"""

import contextlib
import ctypes
import itertools
import re
import subprocess
import tempfile
import threading
from collections import Counter, defaultdict
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from dataclasses import dataclass, field

import numpy as np

from compiler_ops import dtypes
from compiler_ops.targets.cuda.writer import TYPES

CAPABILITIES = (86, 90)
SHARED_LIMITS = (99 * 1024, 227 * 1024)
LEGACY_STREAM = 1
RELAXED = 2
OUT_OF_MEMORY, NO_DEVICE, INVALID_CONTEXT, ILLEGAL_ADDRESS, UNKNOWN = 2, 100, 201, 700, 999

_LIBRARY = """
extern "C" {
void* (*look_up)(const char*);
int cuGetProcAddress_v2(const char* name, void** function, int, unsigned long, void*) {
  *function = look_up(name);
  return 0;
}
}"""
_DTYPES = {"void": "uint8", **{spelling: dtype for dtype, spelling in TYPES.items()}}
_LAYOUT_BYTES = 8 * (3 + 2 * 65)
Out = POINTER(c_uint64)


@dataclass
class Allocation:
    device: int
    memory: np.ndarray
    is_ours: bool  # From cuMemAlloc, and not from a library's own allocator.


@dataclass
class Graph:
    work: list = field(default_factory=list)
    destructors: list = field(default_factory=list)

    def replay(self):
        for work in self.work:
            work()

    def destroy(self):
        for destructor in self.destructors:
            destructor()


def entry(*types, unsafe=False):
    """An `unsafe` one may be called during any thread's capture only in the relaxed mode."""

    def mark(method):
        method.types, method.unsafe = types, unsafe
        return method

    return mark


class Driver:
    def __init__(self):
        self.allocations, self.sources, self.modules, self.functions = {}, {}, [], []
        self.queues = defaultdict(list)
        self.calls, self.launches, self.faults = Counter(), [], []
        self.failures, self.capturing = {}, {}
        self.events, self._user_objects, self._handles = {}, {}, itertools.count(1)
        self.modes = Counter()  # Of capture, by thread.
        self._thread, self._lock, self._callbacks = threading.local(), threading.RLock(), {}
        self._stacks, self._simulated, self._shared_allowed = defaultdict(list), {}, {}

    def install(self):
        """A library that is loaded already answers for its soname."""
        with tempfile.NamedTemporaryFile() as file:
            command = ["g++", "-xc++", "-", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1"]
            subprocess.run([*command, "-o", file.name], input=_LIBRARY.encode(), check=True)
            library = ctypes.CDLL(file.name)
        self._look_up = ctypes.CFUNCTYPE(c_void_p, c_char_p)(self._address_of)
        c_void_p.in_dll(library, "look_up").value = ctypes.cast(self._look_up, c_void_p).value

        from compiler_ops.targets.cuda import nvrtc

        def cubin_of(source, capability, compile_=nvrtc.cubin_of):
            self.sources[cubin := compile_(source, capability)] = source
            return cubin

        nvrtc.cubin_of = cubin_of

    def _address_of(self, name):
        method = getattr(self, name := name.decode(), None)
        if method is None:
            return None

        def call(*arguments):
            with self._lock:
                self.calls[name] += 1
                try:
                    is_relaxed = self.modes[threading.get_ident()] == RELAXED
                    assert is_relaxed or not (method.unsafe and self.capturing), "it ends a capture"
                    return self.failures.get(name) or method(*arguments) or 0
                except Exception as error:
                    self.faults.append(f"{name}: {error!r}")
                    return UNKNOWN

        # A name is looked up once for each of its versions, and every answer must stay alive.
        self._callbacks.setdefault(name, ctypes.CFUNCTYPE(c_int, *method.types)(call))
        return ctypes.cast(self._callbacks[name], c_void_p).value

    @property
    def contexts(self):
        """This thread's stack. A device's context is its number plus 100."""
        return self._stacks[threading.get_ident()]

    @property
    def device(self):
        assert self.contexts, "there is no current context"
        return self.contexts[-1] - 100

    def allocate(self, device, size, is_ours=False):
        spare = np.full(size + 256, 0xA5, np.uint8)
        memory = spare[-spare.ctypes.data % 256 :][:size]
        self.allocations[memory.ctypes.data] = Allocation(device, memory, is_ours)
        return memory

    def find(self, address):
        for start, allocation in list(self.allocations.items()):
            if start <= address < start + allocation.memory.size:
                return allocation, address - start
        raise AssertionError(f"{address:#x} is not device memory")

    def bytes_at(self, device, address, size):
        allocation, offset = self.find(address)
        assert allocation.device == device, "the memory is another device's"
        assert offset + size <= allocation.memory.size, "the copy overruns"
        return allocation.memory[offset : offset + size]

    def queue(self, device, stream, work):
        graph = self.capturing.get(stream)
        (graph.work if graph else self.queues[device, stream or LEGACY_STREAM]).append(work)

    @contextlib.contextmanager
    def capture(self, stream):
        self.capturing[stream] = Graph()
        try:
            yield self.capturing[stream]
        finally:
            del self.capturing[stream]

    def drain(self, device, stream=None):
        with self._lock:
            for (owner, name), queue in list(self.queues.items()):
                while queue and owner == device and stream in (None, name):
                    queue.pop(0)()

    @entry(c_uint)
    def cuInit(self, flags):
        assert flags == 0

    @entry(POINTER(c_int))
    def cuDriverGetVersion(self, version):
        version[0] = 13000

    @entry(c_int, POINTER(c_char_p))
    def cuGetErrorString(self, status, text):
        text[0] = b"the driver's own words"

    @entry(POINTER(c_int), c_int)
    def cuDeviceGet(self, device, ordinal):
        device[0] = range(len(CAPABILITIES))[ordinal]

    @entry(c_void_p, c_int, c_int)
    def cuDeviceGetName(self, name, size, device):
        ctypes.memmove(name, b"Stand-in\0", 9)

    @entry(POINTER(c_int), c_int, c_int)
    def cuDeviceGetAttribute(self, value, attribute, device):
        major, minor = divmod(CAPABILITIES[device], 10)
        value[0] = {75: major, 76: minor, 97: SHARED_LIMITS[device]}[attribute]

    @entry(Out, c_int)
    def cuDevicePrimaryCtxRetain(self, context, device):
        context[0] = 100 + device

    @entry(c_uint64)
    def cuCtxPushCurrent(self, context):
        self.contexts.append(context)

    @entry(Out)
    def cuCtxPopCurrent(self, context):
        context[0] = self.contexts.pop()

    @entry(Out)
    def cuCtxGetCurrent(self, context):
        context[0] = self.contexts[-1] if self.contexts else 0

    @entry(POINTER(c_int))
    def cuCtxGetDevice(self, device):
        device[0] = self.device

    @entry()
    def cuCtxSynchronize(self):
        assert not self.capturing, "it ends a capture, in any mode"
        self.drain(self.device)

    @entry(c_uint64, unsafe=True)
    def cuStreamSynchronize(self, stream):
        assert stream not in self.capturing, "a stream that is capturing was waited for"
        self.drain(self.device, stream or LEGACY_STREAM)

    @entry(c_uint64, POINTER(c_int))
    def cuStreamIsCapturing(self, stream, status):
        status[0] = stream in self.capturing

    @entry(c_uint64, POINTER(c_int), Out, Out)
    def cuStreamGetCaptureInfo(self, stream, status, number, graph):
        """CUDA 12 and 13 differ in the parameters that follow these."""
        status[0], number[0], graph[0] = stream in self.capturing, 1, stream

    @entry(POINTER(c_int))
    def cuThreadExchangeStreamCaptureMode(self, mode):
        thread = threading.get_ident()
        mode[0], self.modes[thread] = self.modes[thread], mode[0]

    @entry(Out, c_void_p, c_void_p, c_uint, c_uint)
    def cuUserObjectCreate(self, handle, argument, destructor, references, flags):
        assert (references, flags) == (1, 1)
        handle[0] = next(self._handles)
        self._user_objects[handle[0]] = lambda: ctypes.CFUNCTYPE(None, c_void_p)(destructor)(
            argument
        )

    @entry(c_uint64, c_uint64, c_uint, c_uint)
    def cuGraphRetainUserObject(self, graph, handle, count, flags):
        assert (count, flags) == (1, 1), "the caller's reference would never be released"
        self.capturing[graph].destructors.append(self._user_objects.pop(handle))

    @entry(Out, c_uint)
    def cuEventCreate(self, event, flags):
        event[0] = next(self._handles)
        self.events[event[0]] = None

    @entry(c_uint64, c_uint64)
    def cuEventRecord(self, event, stream):
        assert event in self.events and stream not in self.capturing
        self.events[event] = self.device, stream or LEGACY_STREAM

    @entry(c_uint64, unsafe=True)
    def cuEventSynchronize(self, event):
        self.drain(*self.events[event])

    @entry(c_uint64)
    def cuEventDestroy(self, event):
        del self.events[event]

    @entry(Out, c_size_t, unsafe=True)
    def cuMemAlloc(self, address, size):
        assert size, "no bytes were asked for"
        address[0] = self.allocate(self.device, size, is_ours=True).ctypes.data

    @entry(c_uint64, unsafe=True)
    def cuMemFree(self, address):
        self.drain(self.device)
        allocation = self.allocations.pop(address)
        assert allocation.is_ours and allocation.device == self.device

    @entry(c_uint64, c_void_p, c_size_t, c_uint64, unsafe=True)
    def cuMemcpyHtoDAsync(self, to, source, size, stream):
        device, staged = self.device, np.frombuffer(ctypes.string_at(source, size), np.uint8)
        self.queue(device, stream, lambda: np.copyto(self.bytes_at(device, to, size), staged))

    @entry(c_void_p, c_uint64, c_size_t, c_uint64, unsafe=True)
    def cuMemcpyDtoHAsync(self, to, source, size, stream):
        def copy(device=self.device):
            ctypes.memmove(to, self.bytes_at(device, source, size).ctypes.data, size)

        self.queue(self.device, stream, copy)

    @entry(c_uint64, c_uint64, c_size_t, c_uint64)
    def cuMemcpyDtoDAsync(self, to, source, size, stream):
        assert abs(to - source) >= size, "the copy overlaps itself"

        def copy(device=self.device):
            self.bytes_at(device, to, size)[:] = self.bytes_at(device, source, size)

        self.queue(self.device, stream, copy)

    @entry(Out, c_void_p, unsafe=True)
    def cuModuleLoadData(self, module, image):
        def is_loaded(cubin):  # The header first, which gives the size.
            return all(ctypes.string_at(image, n) == cubin[:n] for n in (64, len(cubin)))

        cubin = next(filter(is_loaded, self.sources))
        # In the flags of the ELF header, where CUDA 12's ABI version, 7, has it a byte earlier.
        built_for, own = cubin[48 if cubin[8] == 7 else 49], CAPABILITIES[self.device]
        assert cubin[:4] == b"\x7fELF" and own // 10 * 10 <= built_for <= own
        self.modules.append((self.device, built_for, cubin))
        module[0] = len(self.modules)

    @entry(Out, c_uint64, c_char_p)
    def cuModuleGetFunction(self, function, module, name):
        device, _, cubin = self.modules[module - 1]
        assert b"\0.text.%s\0" % name in cubin
        self.functions.append((device, self.sources[cubin], name.decode()))
        function[0] = len(self.functions)

    @entry(c_uint64, c_int, c_int)
    def cuFuncSetAttribute(self, function, attribute, value):
        assert attribute == 8 and value <= SHARED_LIMITS[self.functions[function - 1][0]]
        self._shared_allowed[function] = value

    @entry(c_uint64, *[c_uint] * 7, c_uint64, POINTER(c_void_p), c_void_p)
    def cuLaunchKernel(self, function, x, y, z, width, height, depth, shared, stream, words, extra):
        device, source, name = self.functions[function - 1]
        assert device == self.device and not extra
        assert shared <= self._shared_allowed.get(function, 48 * 1024), "it has not opted in"
        declared = re.search(rf"\b{name}\(([^)]*)\)", source)[1].split(",")
        values = [_parameter(text, words[number]) for number, text in enumerate(declared)]
        self.launches.append((name, stream, [v for v in values if type(v) is int]))
        shape = {"grid": (x, y, z), "block": (width, height, depth), "shared_bytes": shared}
        self.queue(
            device, stream, lambda: self._simulate(device, source, name, declared, values, shape)
        )

    def _simulate(self, device, source, name, declared, values, shape):
        """Each pointer gets a copy of its allocation, since the simulator refuses overlaps."""
        from compiler_ops.targets.cuda.simulator import Call, Library

        arguments, copies = [], []
        for declaration, value in zip(declared, values, strict=True):
            if type(value) is int and value:
                allocation, offset = self.find(value)
                assert allocation.device == device, "the memory is another device's"
                copies.append(
                    (allocation.memory, allocation.memory.copy(), allocation.memory.copy())
                )
                memory, dtype = copies[-1][-1][offset:], _dtype_in(declaration)
                value = memory[: memory.size - memory.size % dtype.itemsize].view(dtype)
            arguments.append(None if type(value) is int else value)
        if source not in self._simulated:
            self._simulated[source] = Library(source, chip="cuda:sm_90")
        self._simulated[source].run([Call(name, arguments, **shape)])
        for memory, before, after in copies:
            np.copyto(memory, after, where=after != before)


def _parameter(declaration, address):
    """A pointer as an int, a number as a NumPy scalar, and a struct as bytes."""
    if "*" in declaration:
        return c_uint64.from_address(address).value
    if "Layout" in declaration:
        return ctypes.string_at(address, _LAYOUT_BYTES)
    dtype = _dtype_in(declaration)
    return np.frombuffer(ctypes.string_at(address, dtype.itemsize), dtype)[0]


def _dtype_in(declaration):
    words = re.findall(r"\w+", declaration)[:-1]
    return dtypes.NUMPY[_DTYPES[" ".join(w for w in words if w not in ("const", "__restrict__"))]]


DRIVER = Driver()
