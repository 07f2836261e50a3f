// Sums, extremes, counts and pooling.
#pragma once

#include "bang/language.h"

namespace bang {

enum class Reduce { Sum, Max, Min };
enum class Find { Count, First, Last };

// The input is [height, width, channels].
struct Pooling {
  unsigned channels, height, width, window_height, window_width, stride_width, stride_height;
};

void sum(Type type, void* result, const void* src, unsigned count, Site at);
void sum_blocks(Type type, void* dst, const void* src, unsigned count, Site at);
void find_extreme(const char* call, Reduce reduce, bool nan_wins, Type type, void* dst,
                  const void* src, unsigned count, Site at);
unsigned find_non_zero(const char* call, Find what, Type type, const void* src, unsigned count,
                       Site at);
// `values` or `indices` may be null. An index is an unsigned integer as wide as an element.
void pool(const char* call, Reduce reduce, Type type, void* values, void* indices, const void* src,
          Pooling shape, Site at);

}  // namespace bang

template <class T>
SIM_API T __bang_sum(const T* src, unsigned count, SIM_AT) {
  T result{};
  bang::sum(sim::type_of<T>, &result, src, count, at);
  return result;
}

template <class T>
SIM_API void __bang_reduce_sum(T* dst, const T* src, unsigned count, SIM_AT) {
  bang::sum_blocks(sim::type_of<T>, dst, src, count, at);
}

#define BANG_EXTREME(name, reduce, nan_wins)                                                    \
  template <class T>                                                                            \
  SIM_API void name(T* dst, const T* src, unsigned count, SIM_AT) {                             \
    bang::find_extreme(#name, bang::Reduce::reduce, nan_wins, sim::type_of<T>, dst, src, count, \
                       at);                                                                     \
  }
BANG_EXTREME(__bang_argmax, Max, false)
BANG_EXTREME(__bang_argmin, Min, false)
BANG_EXTREME(__bang_nan_argmax, Max, true)
BANG_EXTREME(__bang_nan_argmin, Min, true)

#define BANG_FIND(name, what)                                                             \
  template <class T>                                                                      \
  SIM_API unsigned name(const T* src, unsigned count, SIM_AT) {                           \
    return bang::find_non_zero(#name, bang::Find::what, sim::type_of<T>, src, count, at); \
  }
BANG_FIND(__bang_count, Count)
BANG_FIND(__bang_findfirst1, First)
BANG_FIND(__bang_findlast1, Last)

#define BANG_WINDOW \
  unsigned channels, unsigned height, unsigned width, unsigned window_height, unsigned window_width
#define BANG_STRIDES unsigned stride_width, unsigned stride_height
#define BANG_RUN_POOL(name, reduce, values, indices)                     \
  bang::pool(#name, bang::Reduce::reduce, sim::type_of<T>, values, indices, src, \
             {channels, height, width, window_height, window_width, stride_width, stride_height}, at)
#define BANG_POOL(name, reduce)                                              \
  template <class T>                                                         \
  SIM_API void name(T* dst, const T* src, BANG_WINDOW, BANG_STRIDES, SIM_AT) { \
    BANG_RUN_POOL(name, reduce, dst, nullptr);                               \
  }
#define BANG_POOL_WITH_INDEX(name, reduce)                                                         \
  BANG_POOL(name, reduce)                                                                          \
  template <class T>                                                                               \
  SIM_API void name##_index(std::conditional_t<sizeof(T) == 2, uint16_t, uint32_t>* dst,           \
                            const T* src, BANG_WINDOW, BANG_STRIDES, SIM_AT) {                     \
    BANG_RUN_POOL(name##_index, reduce, nullptr, dst);                                             \
  }                                                                                                \
  template <class T>                                                                               \
  SIM_API void name##_value_index(T* dst, const T* src, BANG_WINDOW, BANG_STRIDES,                 \
                                  unsigned bytes_to_indices, SIM_AT) {                             \
    BANG_RUN_POOL(name##_value_index, reduce, dst, reinterpret_cast<char*>(dst) + bytes_to_indices); \
  }
BANG_POOL(__bang_sumpool, Sum)
BANG_POOL_WITH_INDEX(__bang_maxpool, Max)
BANG_POOL_WITH_INDEX(__bang_minpool, Min)
