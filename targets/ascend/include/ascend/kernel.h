// Qualifiers, element types, a core's identity, and the launch.
#pragma once

#include "sim/core.h"
#include "sim/entry.h"

#define __global__ __attribute__((cold))  // A harmless mark, by which conversions.py finds kernels.
#define __aicore__
#define __vector__
#define __gm__
#define __ubuf__
#define GM_ADDR uint8_t*
#define KERNEL_TASK_TYPE_DEFAULT(type) \
  static_assert(type == KERNEL_TYPE_AIV_ONLY, "only the vector cores are simulated")
#define ASCEND_IS_AIV constexpr(true)
#define ASCEND_IS_AIC constexpr(false)
#define GET_TILING_DATA_WITH_STRUCT(Struct, name, address) \
  Struct name = *reinterpret_cast<const Struct*>(address)

enum KernelMetaType { KERNEL_TYPE_AIV_ONLY, KERNEL_TYPE_AIC_ONLY };
using half = sim::Half;
using bfloat16_t = sim::BFloat16;
extern "C" int printf(const char* format, ...);

namespace AscendC {
using ::printf;
SIM_API int64_t GetBlockIdx() { return sim::core_index(); }
SIM_API int64_t GetBlockNum() { return sim::core_count(); }
SIM_API void InitSocState() {}  // A simulated core always starts in its default state.
SIM_API constexpr uint32_t DivCeil(uint32_t a, uint32_t b) { return (a + b - 1) / b; }
}  // namespace AscendC

namespace sim::ascend {

void launch(int64_t blocks, Site at, void (*body)(void*), void* context);

// What `kernel<<<blocks, 0, stream>>>(...)` becomes. The kernel has ended when the call returns.
struct Launcher {
  int64_t blocks;
  Site at;
  template <class Unused = int, class Stream = void*>
  SIM_API explicit Launcher(int64_t blocks, Unused = {}, Stream = {}, SIM_AT)
      : blocks(blocks), at(at) {}
  template <class Body>
  SIM_API void operator()(Body body) const {
    launch(blocks, at, call_lambda<Body>, &body);
  }
};

// The compiler's built-in variables.
template <int64_t (*Value)()>
struct BuiltIn {
  SIM_API operator int64_t() const { return Value(); }
};

}  // namespace sim::ascend

inline constexpr sim::ascend::BuiltIn<sim::core_index> block_idx;
inline constexpr sim::ascend::BuiltIn<sim::core_count> block_num;
