// What host code may ask about the chip. This is not Huawei's header.
#pragma once

#include "sim/core.h"

namespace platform_ascendc {

enum class CoreMemType { L0_A, L0_B, L0_C, L1, L2, UB };

struct PlatformAscendC {
  uint32_t GetCoreNum() const { return GetCoreNumAiv(); }
  uint32_t GetCoreNumAiv() const { return int(sim::figure("cores")); }
  uint32_t GetCoreNumAic() const { return int(sim::figure("cube_cores")); }
  uint32_t GetLibApiWorkSpaceSize() const { return int(sim::figure("system_workspace_bytes")); }
  void GetCoreMemSize(CoreMemType memory, uint64_t& bytes) const {
    const char* const figures[] = {"l0a_bytes", "l0b_bytes",   "l0c_bytes",
                                   "l1_bytes",  "cache_bytes", "unified_buffer_bytes"};
    bytes = int64_t(sim::figure(figures[int(memory)]));
  }
};

struct PlatformAscendCManager {
  static PlatformAscendC* GetInstance(const char* = nullptr) {
    static PlatformAscendC platform;
    return &platform;
  }
};

}  // namespace platform_ascendc
