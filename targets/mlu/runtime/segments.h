// The bytes that one side of a strided call covers.
#pragma once

#include "machine.h"

namespace bang {

struct Segments {
  char* start;
  size_t size;
  Strides strides;

  Segments(const void* start, size_t size, Strides strides = {})
      : start(static_cast<char*>(const_cast<void*>(start))), size(size), strides(strides) {}

  size_t count() const {
    return (strides.inner_segnum + size_t(1)) * (strides.outer_segnum + size_t(1));
  }

  ptrdiff_t offset(size_t index) const {
    if (!strides.outer_segnum) return index * strides.inner;
    size_t row = strides.inner_segnum + size_t(1);
    return index % row * strides.inner + index / row * strides.outer;
  }

  // The same segments in the same order, with those that follow on joined.
  Segments joined() const;
  // The same bytes in as few runs as can be, in any order.
  Segments covered() const;

  void touch(Call& call, Call::Access access) const;
  bool overlaps(const Segments& other) const;
};

// Moves bytes that have passed the checks, with their state.
class Mover {
 public:
  Mover(Call& call, void* dst, const void* src)
      : call_(call),
        dst_(static_cast<char*>(dst)),
        src_(static_cast<const char*>(src)),
        dst_bits_(sim::undefined_bits(dst)),
        src_bits_(sim::undefined_bits(src)) {}

  void move(ptrdiff_t to, ptrdiff_t from, size_t bytes) {
    if (dst_bits_ && src_bits_) memmove(dst_bits_ + to, src_bits_ + from, bytes);
    else if (dst_bits_) memset(dst_bits_ + to, 0, bytes);
    else call_.instruction().require_defined(src_ + from, bytes, dst_ + to);
    memmove(dst_ + to, src_ + from, bytes);
  }

 private:
  Call& call_;
  char* dst_;
  const char* src_;
  uint8_t *dst_bits_, *src_bits_;
};

void require_segnums(Call& call, Strides strides);
// In units of a vector step, which each pipe takes at its own rate.
double steps_to_move(const Segments& segments, Memory memory, Call::Access access);

}  // namespace bang
