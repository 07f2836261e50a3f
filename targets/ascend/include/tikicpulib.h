// The older way to run a kernel in the vendor's CPU mode. This is not Huawei's header.
#pragma once

#include "kernel_operator.h"

enum class KernelMode { MIX_MODE, AIC_MODE, AIV_MODE };

namespace AscendC {

using ::KernelMode;
inline KernelMode kernel_mode = KernelMode::MIX_MODE;
SIM_API void SetKernelMode(KernelMode mode) { kernel_mode = mode; }
SIM_API void* GmAlloc(size_t bytes) { return sim::allocate_global("an array from GmAlloc", bytes); }
SIM_API void GmFree(void* address) { sim::release_global(address); }

// A kernel that names no type runs on vector cores, unless the mode asks for the Cube alone.
SIM_API void start_in_kernel_mode() {
  if (kernel_mode == KernelMode::AIC_MODE) KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_AIC_ONLY);
}

}  // namespace AscendC

#define ICPU_RUN_KF(kernel, blocks, ...)    \
  ::sim::ascend::Launcher{int64_t(blocks)}( \
      [&] { ::AscendC::start_in_kernel_mode(), kernel(__VA_ARGS__); })
