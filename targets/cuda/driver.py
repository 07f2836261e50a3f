"""NVIDIA's driver, through its Python bindings: devices, memory, copies and launches.

TVM's own CUDA runtime is not used: it loads only beside a toolkit's libcudart, which its wheel lacks.
"""

import contextlib
import os
import threading
import weakref
from array import array
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from compiler_ops import extras
from compiler_ops.errors import DeviceUnavailableError
from compiler_ops.targets.cuda import nvrtc, strided
from compiler_ops.targets.cuda.chips import Gpu
from compiler_ops.targets.cuda.graphs import Keeper
from compiler_ops.targets.device import Device, View
from compiler_ops.targets.launches import Module

_WAYS_OUT = (
    'use the target "cuda+sim" to simulate it, or exe.export(folder) to build it for a machine '
    "that has one"
)
_FORKED = (
    "CUDA cannot be used in a process that was forked after CUDA had started; start workers with "
    'multiprocessing\'s "spawn" or "forkserver" method'
)

_lock = threading.RLock()
_devices: dict[int, "CudaDevice"] = {}
_started_in: int | None = None  # The process that started the driver.
_api: Any = None
_keeper = Keeper()


class CudaDevice(Device):
    """A GPU's primary context, which PyTorch and CuPy also use."""

    kind = "cuda"
    dlpack_type = 2
    default_stream = 1  # The legacy one, to the driver and to DLPack alike.

    def __init__(self, ordinal: int) -> None:
        self.ordinal = ordinal
        handle = _call(_api.cuDeviceGet, ordinal)
        self.name = _call(_api.cuDeviceGetName, 256, handle).partition(b"\0")[0].decode()
        attributes = _api.CUdevice_attribute
        major, minor = (
            _call(_api.cuDeviceGetAttribute, attribute, handle)
            for attribute in (
                attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
            )
        )
        self.capability: int = 10 * major + minor
        self._context = _call(_api.cuDevicePrimaryCtxRetain, handle)
        # Never unloaded, since a CUDA graph that the caller has captured may still launch them.
        self._modules: dict[tuple[str, int], Any] = {}
        self._functions: dict[tuple[str, str | None, str], Any] = {}

    def __str__(self) -> str:
        return f"cuda:{self.ordinal} ({self.name}, sm_{self.capability})"

    def __enter__(self) -> "CudaDevice":
        _call(_api.cuCtxPushCurrent, self._context)
        return self

    def __exit__(self, *exception: object) -> None:
        _api.cuCtxPopCurrent()

    def allocate(self, size: int) -> "Memory":
        _keeper.drop_unused()
        return Memory(self, size)

    def function(self, module: Module, name: str, target: str) -> Any:
        shared_bytes = next(x.shared_bytes for x in module.launches if x.name == name)
        return self._function(module.source, target.partition(":")[2] or None, name, shared_bytes)

    def launch(
        self,
        function: Any,
        grid: Sequence[int],
        block: Sequence[int],
        stream: int,
        words: Sequence[int],
    ) -> None:
        values = array("Q", words)
        start = values.buffer_info()[0]
        pointers = array("Q", range(start, start + 8 * len(values), 8))
        handle, shared_bytes = function
        shape = *grid, *block, shared_bytes
        _call(_api.cuLaunchKernel, handle, *shape, stream, pointers.buffer_info()[0], 0)

    def upload(self, address: int, values: np.ndarray, stream: int) -> None:
        if values.nbytes:
            _call_relaxed(
                _api.cuMemcpyHtoDAsync, address, values.ctypes.data, values.nbytes, stream
            )

    def download(self, values: np.ndarray, address: int, stream: int) -> None:
        if values.nbytes:
            _call_relaxed(
                _api.cuMemcpyDtoHAsync, values.ctypes.data, address, values.nbytes, stream
            )

    def copy(self, view: View, dense: int, stream: int, scatters: bool = False) -> None:
        if view.nbytes and view.strides is None:
            to, source = (view.address, dense) if scatters else (dense, view.address)
            _call(_api.cuMemcpyDtoDAsync, to, source, view.nbytes, stream)
        elif view.nbytes:
            blocks, words = strided.blocks_and_arguments(view, dense, scatters)
            function = self._function(strided.source(), None, "copy_strided")
            self.launch(function, (blocks, 1, 1), (strided.THREADS, 1, 1), stream, words)

    def wait(self, stream: int) -> None:
        _call_relaxed(_api.cuStreamSynchronize, stream)

    def mark(self, stream: int) -> Callable[[], None]:
        event = _call(_api.cuEventCreate, _api.CUevent_flags.CU_EVENT_DISABLE_TIMING)

        def wait() -> None:
            _call_relaxed(_api.cuEventSynchronize, event)

        weakref.finalize(wait, _release, self, _api.cuEventDestroy, event).atexit = False
        _call(_api.cuEventRecord, event, stream)
        return wait

    def is_capturing(self, stream: int) -> bool:
        # The legacy stream cannot capture, and to ask it is an error while a blocking stream does.
        return stream != self.default_stream and bool(_call(_api.cuStreamIsCapturing, stream))

    def keep_for_capture(self, stream: int, owner: object) -> None:
        # The later results differ between CUDA 12 and 13.
        _, _, graph, *_ = _results(_api.cuStreamGetCaptureInfo, stream)
        unsynchronised = _api.CUuserObject_flags.CU_USER_OBJECT_NO_DESTRUCTOR_SYNC
        user_object = _call(_api.cuUserObjectCreate, *_keeper.keep(owner), 1, unsynchronised)
        move = _api.CUuserObjectRetain_flags.CU_GRAPH_USER_OBJECT_MOVE
        _call(_api.cuGraphRetainUserObject, graph, user_object, 1, move)

    def _function(self, source: str, arch: str | None, name: str, shared_bytes: int = 0) -> Any:
        """A kernel of `source`, compiled for `arch` or else for this device, and its shared memory."""
        key = source, arch, name
        if key not in self._functions:
            with _lock:
                module = self._module(source, self._capability_for(source, arch))
                handle = _call_relaxed(_api.cuModuleGetFunction, module, name.encode())
                if shared_bytes > Gpu.default_shared_bytes:
                    self._allow_shared(handle, name, shared_bytes)
                self._functions[key] = handle, shared_bytes
        return self._functions[key]

    def _allow_shared(self, handle: Any, name: str, size: int) -> None:
        limit = _api.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN
        most = _call(_api.cuDeviceGetAttribute, limit, _call(_api.cuDeviceGet, self.ordinal))
        if size > most:
            raise DeviceUnavailableError(
                f"{name} needs {size:,} bytes of shared memory, and {self} has {most:,}; "
                'compile it for the target "cuda", or for this architecture'
            )
        attribute = _api.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        _call(_api.cuFuncSetAttribute, handle, attribute, size)

    def _module(self, source: str, capability: int) -> Any:
        if (source, capability) not in self._modules:
            cubin = nvrtc.saved.get(source, {}).get(capability)
            if cubin is None:
                _require_a_driver_for(nvrtc.version()[0])
                cubin = nvrtc.cubin_of(source, capability)
            self._modules[source, capability] = _call_relaxed(_api.cuModuleLoadData, cubin)
        return self._modules[source, capability]

    def _capability_for(self, source: str, arch: str | None) -> int:
        """Machine code runs on its own generation only, from its own minor version up."""
        own = range(self.capability // 10 * 10, self.capability + 1)
        ready = [capability for capability in nvrtc.saved.get(source, ()) if capability in own]
        offered = [int(arch.removeprefix("sm_"))] if arch else ready or nvrtc.capabilities()
        usable = [capability for capability in offered if capability in own]
        if usable:
            return max(usable)
        if arch:
            raise DeviceUnavailableError(
                f'code for {arch} does not run on {self}; the target "cuda" compiles for the device'
            )
        raise DeviceUnavailableError(
            f"the installed NVRTC compiles for sm_{min(offered)} to sm_{max(offered)}, "
            f"and not for {self}"
        )


class Memory:
    def __init__(self, device: CudaDevice, size: int) -> None:
        self.address = int(_call_relaxed(_api.cuMemAlloc, max(size, 1)))
        # cuMemFree itself waits for any stream on which another library may be reading it.
        weakref.finalize(self, _release, device, _api.cuMemFree, self.address).atexit = False


def get_device(ordinal: int | None = None) -> CudaDevice:
    """By default the device of this thread's current context, or else the first."""
    if _started_in != os.getpid():
        _start()
    if ordinal is None:
        has_context = int(_call(_api.cuCtxGetCurrent))
        ordinal = int(_call(_api.cuCtxGetDevice)) if has_context else 0
    if ordinal not in _devices:
        with _lock:
            if ordinal not in _devices:
                _devices[ordinal] = CudaDevice(ordinal)
    return _devices[ordinal]


def _start() -> None:
    global _api, _started_in
    if _started_in not in (None, os.getpid()):
        raise DeviceUnavailableError(_FORKED)
    try:
        from cuda.bindings import driver
    except ImportError:
        raise DeviceUnavailableError(
            f"running on a GPU needs NVIDIA's cuda-bindings; {extras.how_to_install('cuda')}; "
            f"without a GPU, {_WAYS_OUT}"
        ) from None
    try:
        (status,) = driver.cuInit(0)
    except (RuntimeError, OSError):
        raise DeviceUnavailableError(
            f"there is no GPU, as NVIDIA's driver is not installed; {_WAYS_OUT}"
        ) from None
    if status == driver.CUresult.CUDA_ERROR_NOT_INITIALIZED:  # Another library started it.
        raise DeviceUnavailableError(f"{_FORKED} ({status.name})")
    if status:
        raise DeviceUnavailableError(f"there is no usable GPU ({status.name}); {_WAYS_OUT}")
    _api, _started_in = driver, os.getpid()


def _require_a_driver_for(needed: int) -> None:
    version = _call(_api.cuDriverGetVersion)
    if version // 1000 < needed:
        raise DeviceUnavailableError(
            f"NVIDIA's driver is for CUDA {version // 1000}, and the installed NVRTC needs one "
            f"for CUDA {needed}; update the driver, or use NVRTC 12 "
            f"({extras.how_to_install('cuda12')}), or {_WAYS_OUT}"
        )


def _release(device: CudaDevice, function: Any, handle: Any) -> None:
    """A finaliser, which may run on any thread and in the middle of anyone's capture."""
    if _started_in != os.getpid():  # It is the parent's.
        return
    # After a kernel's fault every call fails, and the call that met it has said so.
    with contextlib.suppress(DeviceUnavailableError), device:
        _call_relaxed(function, handle)


def _call_relaxed(function: Any, *arguments: Any) -> Any:
    """For what is no part of a graph. In the default mode it would end every capture in the process."""
    relaxed = _api.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
    mode = _call(_api.cuThreadExchangeStreamCaptureMode, relaxed)
    try:
        return _call(function, *arguments)
    finally:
        _api.cuThreadExchangeStreamCaptureMode(mode)


def _call(function: Any, *arguments: Any) -> Any:
    """The function's result, if it has one."""
    results = _results(function, *arguments)
    return results[0] if results else None


def _results(function: Any, *arguments: Any) -> list[Any]:
    status, *results = function(*arguments)
    if not status:
        return results
    if status == _api.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise MemoryError(f"the GPU has no memory left for {function.__name__}")
    explanation = _api.cuGetErrorString(status)[1] or b"unknown error"
    raise DeviceUnavailableError(
        f"{function.__name__} failed with {status.name}: {explanation.decode()}"
    )
