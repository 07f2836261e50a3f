// Qualifiers, element types, a core's identity, and the launch.
#pragma once

#include "sim/core.h"
#include "sim/entry.h"

// A harmless mark, by which kernels are found. qualifiers.py reads __vector__, __cube__ and
// __mix__.
#define __global__ __attribute__((cold))
#define __aicore__
#define __gm__
#define __ubuf__
#define __cbuf__
#define __ca__
#define __cb__
#define __cc__
#define __biasbuf__
#define __fbuf__
#define __kfc_workspace__
#define __schedmode__(mode)
#define GM_ADDR uint8_t*
#define KERNEL_TASK_TYPE_DEFAULT(type) ::sim::ascend::declare_default(type)
#define KERNEL_TASK_TYPE(key, type) ::sim::ascend::declare_for_key(key, type)
#define ASCEND_IS_AIC (::sim::ascend::is_cube())
#define ASCEND_IS_AIV (!::sim::ascend::is_cube())
#define ASCEND_IS_NOT_AIC ASCEND_IS_AIV
#define ASCEND_IS_NOT_AIV ASCEND_IS_AIC

enum KernelMetaType {
  KERNEL_TYPE_AIV_ONLY,
  KERNEL_TYPE_AIC_ONLY,
  KERNEL_TYPE_MIX_AIV_1_0,
  KERNEL_TYPE_MIX_AIC_1_0,
  KERNEL_TYPE_MIX_AIC_1_1,
  KERNEL_TYPE_MIX_AIC_1_2,
  KERNEL_TYPE_MAX
};
using half = sim::Half;
using bfloat16_t = sim::BFloat16;
extern "C" int printf(const char* format, ...);

namespace sim::ascend {

void launch(int64_t blocks, Site at, void (*body)(void*), void* context);
// The first of these that applies decides which cores a launch starts.
void declare_default(KernelMetaType type);
void declare_for_key(uint64_t key, KernelMetaType type);

bool is_cube();
int64_t block_index();  // Shared by the cores of a mixed kernel's block.
int64_t block_count();
int64_t sub_block_index();  // Among that block's cores of this kind.
int64_t sub_block_count();
int64_t core_type();
int64_t system_cycle();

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

inline constexpr sim::ascend::BuiltIn<sim::ascend::block_index> block_idx;
inline constexpr sim::ascend::BuiltIn<sim::ascend::block_count> block_num;
inline constexpr sim::ascend::BuiltIn<sim::ascend::core_type> g_coreType;
SIM_API int64_t get_block_idx() { return sim::ascend::block_index(); }
SIM_API int64_t get_block_num() { return sim::ascend::block_count(); }
SIM_API int64_t get_subblockid() { return sim::ascend::sub_block_index(); }
SIM_API int64_t get_subblockdim() { return sim::ascend::sub_block_count(); }

namespace AscendC {
using ::printf;
using int4b_t = sim::Int4;
inline constexpr uint16_t ONE_BLK_SIZE = 32;
inline constexpr int32_t MIX = 0, AIC = 1, AIV = 2;
SIM_API int64_t GetBlockIdx() { return get_block_idx() * get_subblockdim() + get_subblockid(); }
SIM_API int64_t GetBlockNum() { return get_block_num(); }
SIM_API int64_t GetSubBlockIdx() { return get_subblockid(); }
SIM_API int64_t GetSubBlockNum() { return get_subblockdim(); }
SIM_API int64_t GetTaskRatio() { return get_subblockdim(); }
SIM_API int64_t GetTaskRation() { return get_subblockdim(); }
SIM_API int64_t GetSystemCycle() { return sim::ascend::system_cycle(); }
SIM_API void InitSocState() {}  // A simulated core always starts in its default state.
SIM_API constexpr uint32_t DivCeil(uint32_t a, uint32_t b) { return (a + b - 1) / b; }
template <class T, class U>
using IsSameType = std::is_same<T, U>;
}  // namespace AscendC
