// Spaces, buffers, and which of their bits are initialised.
#include <sys/mman.h>

#include "state.h"

namespace sim {

std::vector<Space*> spaces;

namespace {

Buffer* append(std::deque<NamedBuffer>& list, Space* space, const char* name, void* data,
               size_t bytes) {
  NamedBuffer& buffer = list.emplace_back();
  buffer.text = name;
  static_cast<Buffer&>(buffer) = {buffer.text.c_str(), static_cast<char*>(data), bytes, space};
  return &buffer;
}

Space* new_space(const char* name, void* data, size_t bytes, size_t margin) {
  Space* space = spaces.emplace_back(new Space);
  space->name = name;
  space->data = data ? static_cast<char*>(data) : reserve(bytes, margin);
  space->bytes = bytes;
  space->mapped = !data;
  space->margin = data ? 0 : margin;
  return space;
}

Space* new_global(const char* name, void* data, size_t bytes, bool writable) {
  Space* space = new_space(name, data, bytes, kGlobalMargin);
  space->global = true;
  space->writable = writable;
  space->view = &space->views.emplace_back();
  append(space->lasting, space, name, space->data, bytes);
  return space;
}

std::string hex(const void* data, size_t bytes) {
  std::string text;
  for (size_t i = 0; i < bytes; ++i) {
    uint8_t byte = static_cast<const uint8_t*>(data)[i];
    text += {"0123456789abcdef"[byte >> 4], "0123456789abcdef"[byte & 15]};
  }
  return text;
}

void dump_if_asked(const Buffer& buffer, int64_t tile) {
  const std::vector<Row>& requests = rows("dump");
  for (size_t i = 0; i < requests.size(); ++i) {
    const Row& request = requests[i];
    if (request[0] != buffer.name || atoll(request[1].c_str()) != core_number(running->index) ||
        atoll(request[2].c_str()) != tile)
      continue;
    size_t bytes =
        std::min<size_t>(buffer.bytes, buffer.space->data + buffer.space->bytes - buffer.data);
    emit(format("{\"dump\": %zu, \"data\": \"", i) + hex(buffer.data, bytes) +
         "\", \"undefined\": \"" + hex(undefined_bits(buffer.data), bytes) + "\"}");
  }
}

bool wants_dumps() {
  static const bool wanted = !rows("dump").empty();
  return wanted;
}

}  // namespace

Space* add_space(const char* name, void* data, size_t bytes, int sharers) {
  Space* space = new_space(name, data, bytes, kOnChipMargin);
  space->sharers = sharers;
  return space;
}

Space* add_private_space(const char* name, size_t bytes) {
  Space* space = add_space(name, nullptr, bytes);
  space->is_private = true;
  return space;
}

void give_space(Space* space, uint64_t members) { space->members = members; }
char* data_of(const Space* space) { return space->data; }
bool is_global(const Space* space) { return space && space->global; }
void drop_buffers(Space* space) { space->view->buffers.clear(); }
void note_on_chip_use(size_t bytes) { totals.on_chip = std::max<uint64_t>(totals.on_chip, bytes); }

Buffer* add_buffer(Space* space, const char* name, void* data, size_t bytes) {
  static std::map<std::string, bool> announced;
  if (wants_dumps() && !std::exchange(announced[name], true))
    emit("{\"buffer_name\": " + quoted(name) + "}");
  return append(running ? space->view->buffers : space->lasting, space, name, data, bytes);
}

void* allocate_global(const char* name, size_t bytes) {
  return memset(new_global(name, nullptr, bytes, true)->data, kGarbage, bytes);
}

void register_global(const char* name, void* data, size_t bytes, bool writable) {
  new_global(name, data, bytes, writable);
}

void* map_global(const char* name, int file, size_t offset, size_t bytes, bool writable) {
  Space* space = new_global(name, map_array(file, offset, bytes), bytes, writable);
  space->mapped = true;
  space->margin = kGlobalMargin;
  return space->data;
}

bool release_global(void* data) {
  Space* space = space_at(data);
  if (!is_global(space) || space->data != data) return false;
  if (space->mapped) munmap(space->data - space->margin, space->bytes + 2 * space->margin);
  spaces.erase(std::find(spaces.begin(), spaces.end(), space));
  delete space;
  return true;
}

Space* space_at(const void* address) {
  for (Space* space : spaces)
    if (uintptr_t(address) - uintptr_t(space->data) + space->margin <
        space->bytes + 2 * space->margin)
      return space;
  return nullptr;
}

const Buffer* buffer_at(const void* address) {
  Space* space = space_at(address);
  if (!space) return nullptr;
  const auto& all = space->is_private && space->view ? space->view->buffers : space->lasting;
  if (all.size() == 1 && all[0].bytes == space->bytes) return &all[0];
  auto holds = [&](const Buffer& buffer) {
    return uintptr_t(address) - uintptr_t(buffer.data) < buffer.bytes;
  };
  for (const Buffer& buffer : space->lasting)
    if (holds(buffer)) return &buffer;
  if (space->view)
    for (const Buffer& buffer : space->view->buffers)
      if (holds(buffer)) return &buffer;
  return nullptr;
}

uint8_t* undefined_bits(const void* address) {
  Space* space = space_at(address);
  if (!space || space->global || !space->view) return nullptr;
  size_t offset = static_cast<const char*>(address) - space->data;
  return offset < space->bytes ? &space->view->undefined[offset] : nullptr;
}

bool any_undefined(const void* address, size_t bytes) {
  const uint8_t* bits = computes() ? undefined_bits(address) : nullptr;
  return bits && bytes && (bits[0] || memcmp(bits, bits + 1, bytes - 1));
}

void reset_global_history() {
  for (Space* space : spaces) {
    if (!space->global) continue;
    space->view->history.clear();
    space->scalar_lines.clear();
  }
}

static size_t views_in_a_seat(const Space& space) {
  return (active.group + space.sharers - 1) / space.sharers;
}

void reset_on_chip_memory(int seat) {
  for (Space* space : spaces) {
    if (space->global) continue;
    size_t count = views_in_a_seat(*space), end = (seat + 1) * count;
    if (space->views.size() < end) space->views.resize(end);
    for (size_t index = end - count; index < end; ++index) space->views[index].fresh = true;
  }
}

void show_memory_of(int seat, int member) {
  for (Space* space : spaces) {
    if (space->global || (member < 64 && !(space->members >> member & 1))) continue;
    size_t index = seat * views_in_a_seat(*space) + member / space->sharers;
    if (space->views.size() <= index) space->views.resize(index + 1);
    Contents &view = space->views[index], *before = std::exchange(space->view, &view);
    if (space->is_private) {
      space->data = view.own ? view.own : view.own = reserve(space->bytes, space->margin);
    } else if (before != &view) {
      if (before && !before->fresh) before->parked.assign(space->data, space->data + space->bytes);
      if (!view.fresh) memcpy(space->data, view.parked.data(), space->bytes);
    }
    if (!std::exchange(view.fresh, false)) continue;
    memset(space->data, computes() ? kGarbage : 0, space->bytes);
    view.undefined.assign(space->bytes, computes() ? 0xFF : 0);
    view.history.clear();
    view.buffers.clear();
  }
}

void tile_ready(const Buffer* buffer) {
  if (wants_dumps()) dump_if_asked(*buffer, running->tiles[buffer->name]++);
}

// For a buffer with no queue, a tile ends with each store to the array that the core stored to
// first.
void note_store(const Buffer* array) {
  if (!wants_dumps()) return;
  if (!running->first_output) running->first_output = array;
  if (running->first_output != array) return;
  int64_t tile = running->tiles[""]++;
  for (Space* space : spaces)
    if (!space->global && space->view)
      for (auto* list : {&space->lasting, &space->view->buffers})
        for (const Buffer& buffer : *list)
          if (!buffer.dumped_by_vendor) dump_if_asked(buffer, tile);
}

}  // namespace sim
