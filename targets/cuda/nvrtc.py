"""Compiles CUDA source to machine code with NVIDIA's run-time compiler, through the disk cache."""

import base64
import functools
from pathlib import Path
from typing import Any

from compiler_ops import extras
from compiler_ops.errors import DeviceUnavailableError, UnsupportedError, cause_of
from compiler_ops.targets import disk_cache, versions

_INSTALL = extras.how_to_install("cuda")
_MAX_LOG_LINES = 20

saved: dict[str, dict[int, bytes]] = {}
"""The machine code that saved programs have brought, by source and capability. It needs no NVRTC."""


def version() -> tuple[int, int]:
    _, major, minor = _api().nvrtcVersion()
    return major, minor


def capabilities() -> list[int]:
    """Those that it compiles for, such as 90 for sm_90."""
    return list(_api().nvrtcGetSupportedArchs()[1])


def cubin_of(source: str, capability: int) -> bytes:
    options = ["--std=c++17", f"--gpu-architecture=sm_{capability}"]
    tools = [_library_stamp()]
    if "#include" in source:
        options.append(f"--include-path={_headers()}")
        tools.append(versions.stamp_of(*Path(_headers()).glob("cuda*.h*")))
    key = disk_cache.key_of("cubin", *tools, *options, source)
    if entry := disk_cache.read(key):
        return base64.b64decode(entry["data"])
    cubin = _compile(source, options)
    disk_cache.write(key, {"data": base64.b64encode(cubin).decode()})
    return cubin


def _compile(source: str, options: list[str]) -> bytes:
    api = _api()
    program = _checked(*api.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], []))
    try:
        (status,) = api.nvrtcCompileProgram(program, len(options), [o.encode() for o in options])
        if status:
            log = bytearray(_checked(*api.nvrtcGetProgramLogSize(program)))
            api.nvrtcGetProgramLog(program, log)
            lines = log.rstrip(b"\0").decode(errors="replace").splitlines()[:_MAX_LOG_LINES]
            raise UnsupportedError("\n".join([f"NVRTC failed with {status.name}:", *lines]))
        cubin = bytearray(_checked(*api.nvrtcGetCUBINSize(program)))
        _checked(*api.nvrtcGetCUBIN(program, cubin))
        return bytes(cubin)
    finally:
        api.nvrtcDestroyProgram(program)


def _checked(status: Any, result: Any = None) -> Any:
    if status:
        raise UnsupportedError(f"NVRTC failed with {status.name}")
    return result


@functools.cache
def _api() -> Any:
    try:
        from cuda.bindings import nvrtc

        nvrtc.nvrtcVersion()  # The library loads at the first call.
    except (ImportError, RuntimeError, OSError) as error:
        raise DeviceUnavailableError(
            f"NVRTC does not load ({cause_of(error)}); {_INSTALL}"
        ) from None
    return nvrtc


@functools.cache
def _library_stamp() -> str:
    """`version` leaves out the patch level."""
    from cuda.pathfinder import load_nvidia_dynamic_lib

    release, path = version(), load_nvidia_dynamic_lib("nvrtc").abs_path
    return f"{release} {versions.stamp_of(path) if path else ''}"


@functools.cache
def _headers() -> str:
    """The folder of cuda_fp16.h and cuda_bf16.h."""
    from cuda.pathfinder import find_nvidia_header_directory

    if (folder := find_nvidia_header_directory("cudart")) is None:
        raise DeviceUnavailableError(f"16-bit floats need the CUDA runtime's headers; {_INSTALL}")
    return str(folder)
