// The pipe's allocator, and its pools, queues and buffers.
#include "device.h"

namespace sim::ascend {
namespace {

using AscendC::TPosition;

using AscendC::GetPhyType;

TPosition position_of(const Handle& handle) {
  return GetPhyType(handle.to) == Hardware::GM || handle.from == TPosition::VECIN ? handle.from
                                                                                  : handle.to;
}

int producer_of(const Handle& queue) {
  switch (GetPhyType(queue.from)) {
    case Hardware::GM: return PIPE_MTE2;
    case Hardware::L1: return GetPhyType(queue.to) == Hardware::FIXBUF ? PIPE_FIX : PIPE_MTE1;
    case Hardware::L0C: return GetPhyType(queue.to) == Hardware::L1 ? PIPE_FIX : PIPE_M;
    default:
      return queue.from == TPosition::VECIN && queue.to == TPosition::VECOUT ? PIPE_MTE2 : PIPE_V;
  }
}

int consumer_of(const Handle& queue) {
  switch (GetPhyType(queue.to)) {
    case Hardware::GM: return GetPhyType(queue.from) == Hardware::L0C ? PIPE_FIX : PIPE_MTE3;
    case Hardware::UB: return queue.to == TPosition::VECOUT ? PIPE_MTE3 : PIPE_V;
    case Hardware::L1: return PIPE_MTE1;
    case Hardware::FIXBUF: return PIPE_FIX;
    default: return PIPE_M;
  }
}

Buffer* place(const char* name, Hardware where, size_t address, size_t bytes, Site at) {
  if (!check_range(name, "the position's memory", int(where), 1, kMemories - 1, at))
    where = Hardware::UB;
  const Memory& memory = memories[int(where)];
  // Both kinds of core run a mixed kernel's set-up, and each has only its own memories.
  if (!core_has(where)) return &device->absent.emplace_back(Buffer{name, nullptr, bytes});
  Buffer* buffer = add_buffer(memory.space, name, data_of(memory.space) + address, bytes);
  if (address + bytes > memory.bytes)
    fail(Fault::Overflow, at, buffer, "%s needs %zu bytes from byte %zu on, and %s has %zu", name,
         bytes, address, memory.name, memory.bytes);
  // The Cube works in whole fractals, and kernels often declare its tensors with fewer bytes.
  buffer->is_open_ended = where != Hardware::UB;
  size_t& top = device->top[int(where)] = std::max(device->top[int(where)], address + bytes);
  if (where == Hardware::UB) note_on_chip_use(top);
  return buffer;
}

Queue& queue_of(const char* call, const Handle& handle, Site at) {
  if (handle.pipe_number != device->pipe_number)
    fail(Fault::QueueMisuse, at, nullptr,
         "%s: this queue or buffer has had no InitBuffer from the live TPipe", call);
  return device->queues[handle.index];
}

Slot& slot_of(const char* call, Queue& queue, const View& tensor, Site at) {
  for (Slot& slot : queue.slots) {
    if (slot.buffer != tensor.buffer) continue;
    if (slot.state != Slot::Held)
      report(Fault::QueueMisuse, at, slot.buffer, "%s: the tensor was already %s, at line %u", call,
             slot.state == Slot::Free ? "freed" : "enqueued", slot.at.line);
    return slot;
  }
  fail(Fault::QueueMisuse, at, queue.slots[0].buffer, "%s: the tensor does not belong to %s", call,
       queue.slots[0].buffer->name);
}

View hand_out(const Handle& queue, Slot& slot, int pipe) {
  spend_scalar_cycles(chip.flag);
  wait(pipe, slot.mark);
  slot.state = Slot::Held;
  return {slot.buffer->data, slot.buffer, slot.buffer->bytes, position_of(queue)};
}

void await_slots(const Queue& queue) {
  for (const Slot& slot : queue.slots)
    if (slot.state == Slot::Free) wait(queue.producer, slot.mark);
}

// Takes the next `bytes` of a pool, or of the pipe's memory.
size_t take_bytes(const char* call, Pool* pool, Hardware memory, size_t bytes, Site at) {
  if (!pool)
    return std::exchange(device->next_address[int(memory)],
                         device->next_address[int(memory)] + bytes);
  if (memory != GetPhyType(pool->position))
    fail(Fault::BadArgument, at, nullptr, "%s: the pool lies in another memory", call);
  if (pool->next + bytes > pool->end)
    fail(Fault::Overflow, at, nullptr, "%s needs %zu bytes, and its pool has %u left of %u", call,
         bytes, pool->end - pool->next, pool->end - pool->start);
  return std::exchange(pool->next, pool->next + bytes);
}

}  // namespace

AscendC::TPipe* live_pipe() { return device->pipe; }

void open_pipe(AscendC::TPipe* pipe, Site at) {
  if (!in_kernel()) fail(Fault::QueueMisuse, at, nullptr, "a TPipe must be made inside the kernel");
  if (device->pipe)
    fail(Fault::QueueMisuse, at, nullptr, "a second TPipe is made while one is live");
  device->pipe = pipe;
  ++device->pipe_number;
}

void reset_pipe(bool drains) {
  check_queues_are_empty();
  if (drains) drain_all();
  for (const Queue& queue : device->queues) await_slots(queue);
  ++device->pipe_number;
  for (Queue& queue : device->queues)  // Old tensors still point to these, and now own nothing.
    for (Slot& slot : queue.slots) const_cast<Buffer*>(slot.buffer)->bytes = 0;
  device->queues.clear();
  std::fill_n(device->next_address, kMemories, 0);
  std::fill_n(device->top, kMemories, 0);
  device->buffers = 0;
  device->queue_buffers.clear();
}

void close_pipe(AscendC::TPipe* pipe, bool drains) {
  if (device->pipe != pipe) return;
  reset_pipe(drains);
  device->pipe = nullptr;
}

void start_queue(Handle& handle) {
  require_kernel(Site(nullptr, 0));
  handle.pipe_number = device->pipe_number;
  handle.index = device->queues.size();
  device->queues.emplace_back().producer = producer_of(handle);
}

void add_to_queue(const Handle& handle, const Pool* pool, size_t address, size_t bytes, Site at) {
  Queue& queue = queue_of("InitBuffer", handle, at);
  Buffer* buffer = place(name_at(at).c_str(), GetPhyType(position_of(handle)), address,
                         round_up(bytes, kBlock), at);
  buffer->dumped_by_vendor = handle.depth >= 0;
  queue.slots.push_back({buffer});
  queue.pool = pool;
}

void init_pool(Pool& pool, Pool* parent, uint32_t bytes, const Pool* shared, Site at) {
  require_kernel(at);
  bytes = round_up(bytes, kBlock);
  if (shared) check_range("InitBufPool", "len", bytes, 0, shared->end - shared->start, at);
  Hardware memory = GetPhyType(pool.position);
  pool.next = pool.start =
      shared ? shared->start : take_bytes("InitBufPool", parent, memory, bytes, at);
  pool.end = pool.start + bytes;
  pool.buffers = 0;
  if (pool.end > memories[int(memory)].bytes)
    place(name_at(at).c_str(), memory, pool.start, bytes, at);  // It is reported.
}

// Its buffers remain. The pipes that fill them wait until they are free, and their events are
// released.
void reset_pool(Pool& pool) {
  for (Queue& queue : device->queues)
    if (queue.pool == &pool) await_slots(queue);
  pool.next = pool.start;
  pool.buffers = 0;
}

void init_buffers(Handle& handle, Pool* pool, int64_t count, int64_t bytes, Site at) {
  if (!check_range("InitBuffer", "the number of buffers", count, 1, 255, at)) count = 1;
  start_queue(handle);
  bool is_queue = handle.depth >= 0;
  bytes = round_up(bytes, kBlock);
  for (int i = 0; i < count; ++i)
    add_to_queue(handle, pool,
                 take_bytes("InitBuffer", pool, GetPhyType(position_of(handle)), bytes, at), bytes,
                 at);
  const Buffer* first = device->queues.back().slots[0].buffer;
  if (pool) {
    if ((pool->buffers += count) > pool->most_buffers)
      report(Fault::QueueMisuse, at, first,
             "this makes %u buffers, and the pool is declared for %u", pool->buffers,
             pool->most_buffers);
    return;
  }
  if ((device->buffers += count) > chip.max_buffers)
    report(Fault::QueueMisuse, at, first, "this makes %ld buffers, and a kernel may have %ld",
           device->buffers, chip.max_buffers);
  std::pair route(producer_of(handle), consumer_of(handle));
  if (is_queue && (device->queue_buffers[route] += count) > chip.max_queue_buffers)
    report(Fault::QueueMisuse, at, first,
           "this makes %ld queue buffers at one position, and there are events for %ld",
           device->queue_buffers[route], chip.max_queue_buffers);
}

View alloc_tensor(const Handle& handle, Site at) {
  Queue& queue = queue_of("AllocTensor", handle, at);
  for (size_t tried = 0; tried < queue.slots.size(); ++tried) {
    Slot& slot = queue.slots[queue.next++ % queue.slots.size()];
    if (slot.state != Slot::Free) continue;
    // What the last tile left is no more to be relied on than garbage.
    if (slot.buffer->data && computes())
      memset(undefined_bits(slot.buffer->data), 0xFF, slot.buffer->bytes);
    return hand_out(handle, slot, producer_of(handle));
  }
  const Buffer* buffer = queue.slots[0].buffer;
  fail(Fault::QueueMisuse, at, buffer, "AllocTensor: none of the %zu buffers of %s is free",
       queue.slots.size(), buffer->name);
}

void enqueue(const Handle& handle, const Handle& route, const View& tensor, Site at) {
  Queue& queue = queue_of("EnQue", handle, at);
  Slot& slot = slot_of("EnQue", queue, tensor, at);
  if (handle.depth && int64_t(queue.enqueued.size()) >= handle.depth)
    report(Fault::QueueMisuse, at, slot.buffer, "EnQue: %s is full; its depth is %d",
           slot.buffer->name, handle.depth);
  spend_scalar_cycles(chip.flag);
  slot = {slot.buffer, Slot::Enqueued, mark(producer_of(route)), at};
  queue.enqueued.push_back(&slot - queue.slots.data());
  if (slot.buffer->data) tile_ready(slot.buffer);
}

View dequeue(const Handle& handle, const Handle& route, const View* tensor, Site at) {
  Queue& queue = queue_of("DeQue", handle, at);
  if (queue.enqueued.empty())
    fail(Fault::QueueMisuse, at, queue.slots[0].buffer, "DeQue: %s is empty",
         queue.slots[0].buffer->name);
  auto next = queue.enqueued.begin();
  while (tensor && queue.slots[*next].buffer != tensor->buffer)
    if (++next == queue.enqueued.end())
      fail(Fault::QueueMisuse, at, tensor->buffer, "DeQue: the tensor is not in %s",
           queue.slots[0].buffer->name);
  Slot& slot = queue.slots[*next];
  queue.enqueued.erase(next);
  return hand_out(handle, slot, consumer_of(route));
}

void await_freed(const Handle& handle, Site at) {
  await_slots(queue_of("FreeAllEvent", handle, at));
}

QueueCounts counts_of(const Handle& handle, Site at) {
  const Queue& queue = queue_of("a question about a queue", handle, at);
  QueueCounts counts{int32_t(queue.enqueued.size()), 0};
  for (const Slot& slot : queue.slots) counts.free += slot.state == Slot::Free;
  return counts;
}

void free_tensor(const Handle& handle, const View& tensor, Site at) {
  Slot& slot = slot_of("FreeTensor", queue_of("FreeTensor", handle, at), tensor, at);
  spend_scalar_cycles(chip.flag);
  slot = {slot.buffer, Slot::Free, mark(consumer_of(handle)), at};
}

void check_queues_are_empty() {
  for (const Queue& queue : device->queues)
    for (size_t index : queue.enqueued)
      report(Fault::QueueMisuse, queue.slots[index].at, queue.slots[index].buffer,
             "this tensor is never dequeued, so its flag would leak into the next kernel");
}

View part_of(const Handle& handle, int64_t bytes, uint32_t offset, Site at) {
  const Buffer* buffer = queue_of("Get", handle, at).slots[0].buffer;
  if (bytes < 0) bytes = buffer->bytes;
  if (offset + size_t(bytes) > buffer->bytes)
    report(Fault::OutOfBounds, at, buffer, "Get takes %ld bytes from byte %u of %s, which has %zu",
           bytes, offset, buffer->name, buffer->bytes);
  View view{buffer->data + offset, buffer, uint64_t(bytes), handle.to};
  if (buffer->data) check_local("GetWithOffset", "the tensor", view, at, kBlock, memory_of(view));
  return view;
}

View placed_at(TPosition position, uint32_t address, uint64_t bytes, Site at) {
  require_kernel(at);
  Hardware memory = GetPhyType(position);
  const Buffer*& buffer = device->placed[{memory, address, round_up(bytes, kBlock)}];
  if (!buffer) buffer = place(name_at(at).c_str(), memory, address, round_up(bytes, kBlock), at);
  return {buffer->data, buffer, bytes, position};
}

// It does not count as used: the profile's figure is what the kernel's own buffers take.
View spare_memory(TPosition position, Site at) {
  require_kernel(at);
  Hardware memory = GetPhyType(position);
  if (!core_has(memory)) return placed_at(position, 0, 0, at);
  const Memory& whole = memories[int(memory)];
  size_t end = whole.bytes - (memory == Hardware::UB ? chip.scratch : 0);
  size_t start =
      std::min(end, std::max(device->next_address[int(memory)], device->top[int(memory)]));
  const Buffer*& buffer = device->placed[{memory, start, end - start}];
  if (!buffer)
    buffer = add_buffer(whole.space, "the spare memory", data_of(whole.space) + start, end - start);
  return {buffer->data, buffer, buffer->bytes, position};
}

void require_scratch(const char* call, Site at) {
  size_t top = device->top[int(Hardware::UB)];
  if (top > chip.unified_buffer - chip.scratch)
    report(Fault::Overflow, at, buffer_at(device->bytes + top - 1),
           "%s needs the top %zu bytes of the Unified Buffer, and buffers reach byte %zu of %zu",
           call, chip.scratch, top, chip.unified_buffer);
}

void set_spill_memory(const View& workspace, int64_t bytes) {
  (device->spill_memory = workspace).bytes = bytes;
}

// The library orders the copy against the other pipes on both sides.
void spill(Route route, const View& tensor, const AscendC::DataCopyParams& rows, int64_t offset,
           Site at) {
  bool stores = route == Route::Store;
  const View& memory = device->spill_memory;
  int64_t gap = stores ? rows.dstGap : rows.srcGap;
  int64_t end = offset + (rows.blockCount * (rows.blockLen + gap) - gap) * kBlock;
  if (offset < 0 || end > int64_t(memory.bytes))
    return report(Fault::OutOfBounds, at, tensor.buffer,
                  "this reaches byte %ld of the SPM buffer, and InitSpmBuffer gave it %lu", end,
                  memory.bytes);
  int pipe = stores ? PIPE_MTE3 : PIPE_MTE2, other = stores ? PIPE_MTE2 : PIPE_MTE3;
  order_pipes(PIPE_V, pipe), order_pipes(other, pipe);
  copy_blocks(route, Type::U8, stores ? memory.after(offset) : tensor,
              stores ? tensor : memory.after(offset), rows, at);
  order_pipes(pipe, PIPE_V), order_pipes(pipe, other);
}

}  // namespace sim::ascend
