"""What an exported project needs of CANN: its runtime, its launch syntax and its build."""

from collections.abc import Sequence

from compiler_ops.targets.export.device_toolkit import symbol
from compiler_ops.targets.export.toolkit import BACKWARD, Project
from compiler_ops.targets.launches import Launch, Module
from compiler_ops.targets.npu.chip import Chip
from compiler_ops.targets.npu.toolkit import NpuToolkit

_DEVICE_HEADER = """\
// Device memory and streams, through AscendCL.
#pragma once

#include <stddef.h>

#include "acl/acl.h"

using Stream = aclrtStream;

inline bool device_open(Stream* stream) {
    return aclInit(nullptr) == ACL_SUCCESS && aclrtSetDevice(0) == ACL_SUCCESS &&
           aclrtCreateStream(stream) == ACL_SUCCESS;
}

inline void device_close(Stream stream) {
    aclrtDestroyStream(stream);
    aclrtResetDevice(0);
    aclFinalize();
}

inline bool device_allocate(void** address, size_t bytes) {
    if (aclrtMalloc(address, bytes, ACL_MEM_MALLOC_HUGE_FIRST) == ACL_SUCCESS) return true;
    return *address = nullptr, false;
}

inline void device_free(void* address) {
    if (address) aclrtFree(address);
}

inline bool copy_to_device(void* to, const void* from, size_t bytes) {
    return aclrtMemcpy(to, bytes, from, bytes, ACL_MEMCPY_HOST_TO_DEVICE) == ACL_SUCCESS;
}

inline bool copy_to_host(void* to, const void* from, size_t bytes) {
    return aclrtMemcpy(to, bytes, from, bytes, ACL_MEMCPY_DEVICE_TO_HOST) == ACL_SUCCESS;
}

inline bool device_wait(Stream stream) { return aclrtSynchronizeStream(stream) == ACL_SUCCESS; }
"""

_INSTRUCTIONS = """\
It is written for CANN 9.1. With CANN's `set_env.sh` sourced:

```sh
cmake -B build
cmake --build build
build/self_check
```

A run's `stream` is an `aclrtStream`.
"""


class AscendToolkit(NpuToolkit):
    device_header = _DEVICE_HEADER
    instructions = _INSTRUCTIONS
    alignment = 512
    torch_device, torch_package = "npu", "torch_npu"
    launch_headers = '#ifdef ASCENDC_CPU_DEBUG\n#include "cpu_debug_launch.h"\n#endif\n'

    def launch(
        self,
        prefix: str,
        module: Module,
        launch: Launch,
        grid: Sequence[str],
        arguments: Sequence[str],
    ) -> str:
        count = len(launch.arrays)
        pointers = [f"static_cast<uint8_t*>({address})" for address in arguments[:count]]
        listed = ",\n    ".join([*pointers, *arguments[count:]])
        return f"{symbol(prefix, module, launch.name)}<<<{grid[0]}, 0, stream>>>(\n    {listed});"

    def library_folders(self, folder: str) -> list[str]:
        return ["build", *[f"../build/{BACKWARD}"] * (folder == BACKWARD)]

    def build_files(self, project: Project) -> dict[str, str]:
        return _build_files(self.dialect.chip, project)


def _build_files(chip: Chip, project: Project) -> dict[str, str]:
    name, check = project.name, f"{project.name}_self_check"
    backward = f"\nadd_subdirectory({BACKWARD})\n" * project.has_backward
    text = f"""\
# For {chip.name}.
cmake_minimum_required(VERSION 3.16)
set(CMAKE_ASC_ARCHITECTURES dav-2201 CACHE STRING "The NPU architecture")
set(CMAKE_ASC_RUN_MODE npu CACHE STRING "npu, or cpu or sim to run without a device")
find_package(ASC REQUIRED)
project({name} LANGUAGES ASC CXX)
set(CMAKE_CXX_STANDARD 17)

add_library({name} SHARED launcher.asc)
target_include_directories({name} PUBLIC "${{CMAKE_CURRENT_SOURCE_DIR}}")

add_executable({check} self_check.cpp)
set_target_properties({check} PROPERTIES OUTPUT_NAME self_check)
target_include_directories({check} PRIVATE "$ENV{{ASCEND_HOME_PATH}}/include")
target_link_directories({check} PRIVATE "$ENV{{ASCEND_HOME_PATH}}/lib64")
target_link_libraries({check} PRIVATE {name} ascendcl)
{backward}"""
    return {"CMakeLists.txt": text}
