#include "banks.h"

#include <dlfcn.h>

namespace bang {

const Banks& banks() {
  static const Banks found = [] {
    auto chosen = static_cast<const int*>(dlsym(RTLD_DEFAULT, "bang_wram_banks"));
    size_t count = chosen ? *chosen : 16;
    return Banks{count, size_t(sim::figure("wram_bytes")) / count};
  }();
  return found;
}

Segments in_every_bank(const void* address, size_t bytes) {
  return {address, bytes, {int64_t(banks().stride), unsigned(banks().count - 1), 0, 0}};
}

void require_within_banks(Call& call, const Segments& side) {
  if (!call) return;
  const sim::Buffer* variable = buffer_of(side.start);
  size_t share = ceil_div(declared_bytes(side.start), banks().count);
  if (share == banks().stride) return;  // It has all of WRAM, so the usual check is enough.
  for (size_t i = 0; call && i < side.count(); ++i) {
    size_t first = size_t(side.start + side.offset(i) - variable->data) % banks().stride;
    call.require(first + side.size <= share, Fault::OutOfBounds, side.start,
                 "takes bytes %zu to %zu of a WRAM bank, where %s has %zu in each of %zu banks",
                 first, first + side.size - 1, variable->name, share, banks().count);
  }
}

}  // namespace bang
