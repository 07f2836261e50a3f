// DataCopy rounds its count down to 32 bytes. That is a fault only if the elements that it drops
// are then used, so they are followed: on the chip as uninitialised data, and in global memory
// here. So is the filler that a whole program stores when it rounds the count up itself.
#include "device.h"

namespace sim::ascend {
namespace {

struct Dropped {  // One global element that a store left out.
  size_t size;
  uint64_t stale;  // What it held then. A change shows a write that was not followed.
  bool adds;
  Site at;
  size_t asked, moved;  // Elements; 0 for filler.
};
std::map<const char*, Dropped> dropped;

std::string describe_drop(const Dropped& drop) {
  if (!drop.asked)
    return "DataCopy at line " + std::to_string(drop.at.line) +
           " fills its last block with garbage";
  return "DataCopy at line " + std::to_string(drop.at.line) + " moves " +
         std::to_string(drop.moved) + " of its " + std::to_string(drop.asked) +
         " elements, since it rounds down to 32 bytes";
}

void blame(const Dropped& drop) {
  device->last_drop = "; a likely cause: " + describe_drop(drop);
  explain_with([](Fault fault) {
    return fault == Fault::Uninitialised && in_kernel() ? device->last_drop.c_str() : "";
  });
}

size_t bytes_left(const View& view) {
  const Buffer* buffer = view.buffer ?: buffer_at(view.data);
  bool is_inside = buffer && view.data >= buffer->data && view.data < buffer->data + buffer->bytes;
  return is_inside ? buffer->data + buffer->bytes - view.data : 0;
}

// Calls visit(address, drop) on those among these bytes that are still as the store left them.
void each_dropped(const void* global, size_t bytes,
                  const std::function<void(const char*, const Dropped&)>& visit) {
  auto* begin = static_cast<const char*>(global);
  for (auto at = dropped.lower_bound(begin);
       at != dropped.end() && size_t(at->first - begin) < bytes; ++at)
    if (at->second.adds || !memcmp(at->first, &at->second.stale, at->second.size))
      visit(at->first, at->second);
}

}  // namespace

void drop_elements(Route route, size_t size, const View& dst, const View& src, size_t moved,
                   size_t asked, Site at) {
  if (!computes() || device->cube) return;
  Dropped drop{
      size,         0,           route == Route::Store && device->atomic != Atomic::None, at,
      asked / size, moved / size};
  size_t end = std::min({asked, bytes_left(dst), bytes_left(src)});
  for (size_t offset = moved; offset + size <= end; offset += size) {
    char *to = dst.data + offset, *from = src.data + offset;
    // Nothing is lost if there is nothing to move, or if it is there already.
    bool is_there = drop.adds ? all_zero(reinterpret_cast<uint8_t*>(from), size)
                              : !any_undefined(to, size) && !memcmp(to, from, size);
    if (any_undefined(from, size) || is_there) continue;
    if (route == Route::Store) memcpy(&drop.stale, to, size), dropped.insert_or_assign(to, drop);
    else mark_state(to, size, true), blame(drop);
  }
}

size_t filler_of(const char* row, size_t bytes) {
  size_t filler = 0;
  while (has_host_code && filler < kBlock && state_of(row)[bytes - 1 - filler]) ++filler;
  return filler % kBlock;
}

void follow_filler(const char* global, size_t bytes, Site at) {
  for (const char* end = global + bytes; global < end; ++global)
    dropped.insert_or_assign(global, Dropped{1, uint8_t(*global), false, at});
}

void forget_dropped(const void* global, size_t bytes) {
  if (dropped.empty()) return;
  auto* begin = static_cast<const char*>(global);
  dropped.erase(dropped.lower_bound(begin), dropped.lower_bound(begin + bytes));
}

void load_dropped(const char* to, const char* global, size_t bytes) {
  if (dropped.empty()) return;
  each_dropped(global, bytes, [&](const char* address, const Dropped& drop) {
    size_t offset = address - global;
    mark_state(to + offset, std::min(drop.size, bytes - offset), true);
    blame(drop);
  });
}

void report_dropped(const char* use, const void* global, size_t bytes) {
  if (dropped.empty()) return;
  each_dropped(global, bytes, [&](const char* address, const Dropped& drop) {
    const Buffer* array = buffer_at(address);
    if (drop.asked || in_kernel())  // Host code that fetches filler may well ignore it.
      report(Fault::Uninitialised, drop.at, array, "%s byte %td of %s, which was never stored: %s",
             use, address - array->data, array->name, describe_drop(drop).c_str());
  });
}

}  // namespace sim::ascend
