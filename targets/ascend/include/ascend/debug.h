// Printing and assertions.
#pragma once

#include "ascend/tensors.h"

namespace sim::ascend {

// It takes no time, and waits for whatever writes the elements.
void dump_tensor(Type type, const void* data, uint32_t label, size_t count,
                 const AscendC::ShapeInfo* shape, Site at);
[[noreturn]] void fail_assertion(Site at, const char* condition, const char* format = "", ...);

template <class T>
inline constexpr bool is_16_bit_float = std::is_same_v<T, Half> || std::is_same_v<T, BFloat16>;
template <class T>
using Printed = std::conditional_t<is_16_bit_float<T>, float, T>;

template <class... T>
[[noreturn]] SIM_API void refute(Site at, const char* condition, T... message) {
  fail_assertion(at, condition, Printed<T>(message)...);
}

}  // namespace sim::ascend

// On the device, %f takes a half too.
template <class... T>
SIM_API std::enable_if_t<(sim::ascend::is_16_bit_float<T> || ...), int> printf(const char* format,
                                                                               T... values) {
  return printf(format, sim::ascend::Printed<T>(values)...);
}

#if defined(NDEBUG) || (defined(ASCENDC_DUMP) && !ASCENDC_DUMP)
#define ascendc_assert(...) void()
#else
#define ascendc_assert(condition, ...) \
  ((condition) ? void() : ::sim::ascend::refute(::sim::Site::here(), #condition, ##__VA_ARGS__))
#endif
#undef assert
#define assert ascendc_assert
// These two are checked only in the vendor's CPU mode.
#define ASSERT(...) void()
#define ASCENDC_ASSERT(...) void()

namespace AscendC {

using ::printf;
template <class... T>
SIM_API void PRINTF(const char* format, T... values) {
  printf(format, values...);
}

template <class T>
SIM_API void DumpTensor(const sim::ascend::Tensor<T>& tensor, uint32_t label, uint32_t count,
                        SIM_AT) {
  sim::ascend::dump_tensor(sim::type_of<T>, tensor.view.data, label, count, nullptr, at);
}

template <class T>
SIM_API void DumpTensor(const sim::ascend::Tensor<T>& tensor, uint32_t label, uint32_t count,
                        const ShapeInfo& shape, SIM_AT) {
  sim::ascend::dump_tensor(sim::type_of<T>, tensor.view.data, label, count, &shape, at);
}

template <class Tensor>
SIM_API void DumpAccChkPoint(const Tensor& tensor, uint32_t label, uint32_t first, uint32_t count,
                             SIM_AT) {
  DumpTensor(tensor[first], label, count, at);
}

SIM_API void Trap(SIM_AT) { sim::fail(sim::Fault::Crash, at, nullptr, "the kernel called Trap"); }
SIM_API void PrintTimeStamp(uint32_t label) {
  printf("descId is %u, timeStamp is %ld\n", label, GetSystemCycle());
}
// The profile always covers the whole kernel.
SIM_API void MetricsProfStart() {}
SIM_API void MetricsProfStop() {}

}  // namespace AscendC

#define SIM_DUMP(name)                                                          \
  template <class T>                                                            \
  SIM_API void name(T* data, uint32_t label, uint32_t count, SIM_AT) {          \
    sim::ascend::dump_tensor(sim::type_of<T>, data, label, count, nullptr, at); \
  }
SIM_DUMP(asc_dump)
SIM_DUMP(asc_dump_gm)
SIM_DUMP(asc_dump_ubuf)
SIM_DUMP(asc_dump_l1buf)
SIM_DUMP(asc_dump_cbuf)
#undef SIM_DUMP
