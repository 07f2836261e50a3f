// BANG C's qualifiers, types and built-in variables.
#pragma once

#include <math.h>
#include <stdio.h>

#include "sim/types.h"

// libstdc++ has these only from version 14.
namespace std {
using ::ceilf, ::cosf, ::expf, ::fabsf, ::floorf, ::fmodf, ::logf, ::powf, ::sinf, ::sqrtf;
}

using half = sim::Half;
using bfloat16_t = sim::BFloat16;

#define __mlu_entry__
#define __mlu_global__
#define __mlu_host__
#define __mlu_func__  // Not `inline`, which a kernel may add itself.
#define __mlu_vector__
#define __mlu_builtin__
#define __bang_printf printf
#define __builtin_assume(condition) void(0)

// `thread_local` gives a variable static storage in any scope, with or without `static`, and makes
// each use ask __tls_get_addr for its address. The kernel's library gets its own __tls_get_addr,
// which answers with simulated memory. The tag names that memory in the variable's symbol.
#define __nram__ thread_local __attribute__((abi_tag("nram")))
#define __wram__ thread_local __attribute__((abi_tag("wram")))
#define __ldram__ thread_local __attribute__((abi_tag("ldram")))
#define __mlu_shared__ thread_local __attribute__((abi_tag("sram")))
#define __mlu_device__ __attribute__((abi_tag("gdram")))
#define __mlu_const__ const __mlu_device__

namespace bang {

using sim::Site;
using sim::Type;
using sim::type_of;

// For a scalar argument, which converts to the vectors' element type.
template <class T>
using Element = std::enable_if_t<true, T>;

enum class Memory { Gdram, Sram, Nram, Wram, Ldram, Other };
Memory memory_at(const void* address);

struct ThreadLocalIndex {
  size_t module, offset;
};
void* variable_address(size_t offset, const void* caller);

}  // namespace bang

#ifdef __BANG__
extern "C" __attribute__((visibility("hidden"), used)) SIM_API void* __tls_get_addr(
    bang::ThreadLocalIndex* index) {
  return bang::variable_address(index->offset, __builtin_return_address(0));
}
#endif

extern const int &taskId, &taskIdX, &taskIdY, &taskIdZ, &taskDim, &taskDimX, &taskDimY, &taskDimZ;
extern const int &coreId, &coreDim, &clusterId, &clusterDim;

bool __is_mpu();
SIM_API bool __is_ipu() { return !__is_mpu(); }
SIM_API bool __is_nram(const void* at) { return bang::memory_at(at) == bang::Memory::Nram; }
SIM_API bool __is_wram(const void* at) { return bang::memory_at(at) == bang::Memory::Wram; }
SIM_API bool __is_sram(const void* at) { return bang::memory_at(at) == bang::Memory::Sram; }
SIM_API bool __is_dram(const void* at) {
  return bang::memory_at(at) == bang::Memory::Gdram || bang::memory_at(at) == bang::Memory::Ldram;
}
