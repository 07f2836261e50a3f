// Copies, fills, gathers and atomics. Sizes and strides are bytes; a segnum is a count less one.
#pragma once

#include "bang/language.h"

#define BANG_DIRECTION(from, to, From, To) \
  from##2##to = int(bang::Memory::From) * 8 + int(bang::Memory::To)
#define BANG_DIRECTIONS_FROM(from, From)                                              \
  BANG_DIRECTION(from, GDRAM, From, Gdram), BANG_DIRECTION(from, SRAM, From, Sram),   \
      BANG_DIRECTION(from, NRAM, From, Nram), BANG_DIRECTION(from, WRAM, From, Wram), \
      BANG_DIRECTION(from, LDRAM, From, Ldram)
enum mluMemcpyDirection_t {
  BANG_DIRECTIONS_FROM(GDRAM, Gdram),
  BANG_DIRECTIONS_FROM(SRAM, Sram),
  BANG_DIRECTIONS_FROM(NRAM, Nram),
  BANG_DIRECTIONS_FROM(WRAM, Wram),
  BANG_DIRECTIONS_FROM(LDRAM, Ldram),
};

#define BANG_COPY(name)                                                                         \
  void name(void* dst, const void* src, unsigned size, mluMemcpyDirection_t direction, SIM_AT); \
  void name(void* dst, const void* src, unsigned size, mluMemcpyDirection_t direction,          \
            unsigned dst_stride, int src_stride, unsigned segnum, SIM_AT);                      \
  void name(void* dst, const void* src, unsigned size, mluMemcpyDirection_t direction,          \
            int dst_stride0, unsigned dst_segnum1, int dst_stride1, unsigned dst_segnum2,       \
            int src_stride0, unsigned src_segnum1, int src_stride1, unsigned src_segnum2, SIM_AT);
BANG_COPY(__memcpy)
BANG_COPY(__memcpy_async)
void __bang_move(void* dst, const void* src, unsigned size, SIM_AT);
void __bang_move(void* dst, const void* src, unsigned size, unsigned dst_stride,
                 unsigned src_stride, unsigned segnum, SIM_AT);

namespace bang {

// One side of a strided call: an outer level of blocks, each an inner level of segments.
struct Strides {
  int64_t inner;
  unsigned inner_segnum;
  int64_t outer;
  unsigned outer_segnum;
};

// `levels` is how many of the strides the kernel gave.
void fill(const char* call, Memory memory, bool async, Type type, void* dst, unsigned count,
          const void* value, int levels, Strides strides, Site at);
void gather(const char* call, bool async, void* dst, const void* src, Type offset_type,
            const void* offsets, const void* mask, unsigned size, mluMemcpyDirection_t direction,
            unsigned stride, unsigned count, Site at);
void scatter(const char* call, bool async, void* dst, const void* src, Type offset_type,
             const void* offsets, const void* mask, unsigned size, mluMemcpyDirection_t direction,
             unsigned stride, unsigned count, Site at);
void extend(const char* call, bool async, void* dst, const void* src, const uint8_t* repeats,
            unsigned size, mluMemcpyDirection_t direction, unsigned count, Site at);

enum class Update { Add, Max, Min };
// `old` may be null. `operand` is a vector in NRAM, or else the address of a scalar.
void atomic(const char* call, Update update, Type type, void* old, void* global,
            const void* operand, bool is_vector, unsigned count, Site at);
void atomic_rows(const char* call, Update update, Type type, void* global, const void* src,
                 unsigned count, Strides to, Strides from, Site at);

}  // namespace bang

#define BANG_FILL_1D(name, memory, async)                                                      \
  template <class T>                                                                           \
  SIM_API void name(void* dst, unsigned count, T value, SIM_AT) {                              \
    bang::fill(#name, bang::Memory::memory, async, sim::type_of<T>, dst, count, &value, 0, {}, \
               at);                                                                            \
  }
#define BANG_FILL_2D(name, memory, async)                                                  \
  template <class T>                                                                       \
  SIM_API void name(void* dst, unsigned count, T value, unsigned stride, unsigned segnum,  \
                    SIM_AT) {                                                              \
    bang::fill(#name, bang::Memory::memory, async, sim::type_of<T>, dst, count, &value, 1, \
               {stride, segnum, 0, 0}, at);                                                \
  }
#define BANG_FILL_3D(name, memory, async)                                                   \
  template <class T>                                                                        \
  SIM_API void name(void* dst, unsigned count, T value, unsigned stride0, unsigned segnum1, \
                    unsigned stride1, unsigned segnum2, SIM_AT) {                           \
    bang::fill(#name, bang::Memory::memory, async, sim::type_of<T>, dst, count, &value, 2,  \
               {stride0, segnum1, stride1, segnum2}, at);                                   \
  }
#define BANG_STRIDED_FILL(name, memory, async) \
  BANG_FILL_2D(name, memory, async) BANG_FILL_3D(name, memory, async)

BANG_FILL_1D(__bang_write_value, Nram, false)
BANG_FILL_3D(__bang_write_value, Nram, false)
BANG_FILL_1D(__memset_nram, Nram, false)
BANG_FILL_1D(__memset_nram_async, Nram, true)
BANG_STRIDED_FILL(__nramset, Nram, false)
BANG_STRIDED_FILL(__nramset_async, Nram, true)
BANG_FILL_1D(__gdramset, Gdram, false)
BANG_STRIDED_FILL(__gdramset, Gdram, false)
BANG_FILL_1D(__sramset, Sram, false)
BANG_STRIDED_FILL(__sramset, Sram, false)
BANG_FILL_1D(__sramset_async, Sram, true)
BANG_STRIDED_FILL(__sramset_async, Sram, true)

template <class T>
SIM_API void __bang_write_zero(T* dst, unsigned count, SIM_AT) {
  uint64_t zero = 0;
  bang::fill("__bang_write_zero", bang::Memory::Nram, false, sim::type_of<T>, dst, count, &zero, 0,
             {}, at);
}

#define BANG_BY_OFFSETS(name, how, async)                                                         \
  template <class Offset>                                                                      \
  SIM_API void name(void* dst, const void* src, const Offset* offsets, const void* mask,       \
                    unsigned size, mluMemcpyDirection_t direction, unsigned stride,            \
                    unsigned count, SIM_AT) {                                                  \
    static_assert(std::is_unsigned_v<Offset> && sizeof(Offset) <= 4,                           \
                  "offsets are unsigned, of 8, 16 or 32 bits");                                \
    bang::how(#name, async, dst, src, sim::type_of<Offset>, offsets, mask, size, direction,    \
              stride, count, at);                                                              \
  }                                                                                            \
  template <class Offset>                                                                      \
  SIM_API void name(void* dst, const void* src, const Offset* offsets, unsigned size,          \
                    mluMemcpyDirection_t direction, unsigned stride, unsigned count, SIM_AT) { \
    name(dst, src, offsets, nullptr, size, direction, stride, count, at);                      \
  }
BANG_BY_OFFSETS(__gather, gather, false)
BANG_BY_OFFSETS(__gather_async, gather, true)
BANG_BY_OFFSETS(__scatter, scatter, false)
BANG_BY_OFFSETS(__scatter_async, scatter, true)

// Not in the guide. mlu-ops has it in place of a masked __gather_async from GDRAM.
template <class = void>
SIM_API void __bang_gather_async(void* dst, const void* src, const unsigned* offsets,
                                 const void* mask, unsigned size, unsigned stride, unsigned count,
                                 SIM_AT) {
  bang::gather("__bang_gather_async", true, dst, src, sim::Type::U32, offsets, mask, size,
               GDRAM2NRAM, stride, count, at);
}

#define BANG_EXTENSION(name, async)                                                         \
  template <class = void>                                                                   \
  SIM_API void name(void* dst, const void* src, const uint8_t* repeats, unsigned size,      \
                    mluMemcpyDirection_t direction, unsigned count, SIM_AT) {               \
    bang::extend(#name, async, dst, src, repeats, size, direction, count, at);              \
  }
BANG_EXTENSION(__extension, false)
BANG_EXTENSION(__extension_async, true)

template <class T>
SIM_API void __bang_atomic_add(T* old, T* global, const T* src, unsigned count, SIM_AT) {
  bang::atomic("__bang_atomic_add", bang::Update::Add, sim::type_of<T>, old, global, src, true,
               count, at);
}
template <class T>
SIM_API void __bang_atomic_add(T* old, T* global, bang::Element<T> value, unsigned count = 1,
                               SIM_AT) {
  bang::atomic("__bang_atomic_add", bang::Update::Add, sim::type_of<T>, old, global, &value, false,
               count, at);
}

#define BANG_ATOMIC_REDUCE(name, update)                                                          \
  template <class T>                                                                              \
  SIM_API void name(T* global, const T* src, unsigned count, SIM_AT) {                            \
    bang::atomic(#name, bang::Update::update, sim::type_of<T>, nullptr, global, src, true, count, \
                 at);                                                                             \
  }                                                                                               \
  template <class T>                                                                              \
  SIM_API void name(T* global, bang::Element<T> value, unsigned count = 1, SIM_AT) {              \
    bang::atomic(#name, bang::Update::update, sim::type_of<T>, nullptr, global, &value, false,    \
                 count, at);                                                                      \
  }                                                                                               \
  template <class T>                                                                              \
  SIM_API void name(T* global, const T* src, unsigned count, unsigned segnum1, unsigned segnum2,  \
                    int dst_stride0, int dst_stride1, int src_stride0, int src_stride1, SIM_AT) { \
    bang::atomic_rows(#name, bang::Update::update, sim::type_of<T>, global, src, count,           \
                      {dst_stride0, segnum1, dst_stride1, segnum2},                               \
                      {src_stride0, segnum1, src_stride1, segnum2}, at);                          \
  }
BANG_ATOMIC_REDUCE(__bang_atomic_reduce_add, Add)
BANG_ATOMIC_REDUCE(__bang_atomic_reduce_max, Max)
BANG_ATOMIC_REDUCE(__bang_atomic_reduce_min, Min)
