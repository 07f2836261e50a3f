// The pipe's allocator, its queues and buffers, and scalar access to tensors.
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

// The scalar unit reaches only global memory and the Unified Buffer.
bool is_skipped(const char* call, const View& view, Site at) {
  return view.buffer && !check_local(call, "the tensor", view, at, 1);
}

}  // namespace

void get_value(const View& view, uint64_t index, Type type, void* value, Site at) {
  if (is_skipped("GetValue", view, at)) return void(memset(value, 0, size_of(type)));
  scalar_load("GetValue", value, view.data + index * size_of(type), type, at, chip.scalar_sync,
              view.buffer);
}

void set_value(const View& view, uint64_t index, Type type, const void* value, Site at) {
  if (is_skipped("SetValue", view, at)) return;
  scalar_store("SetValue", view.data + index * size_of(type), value, type, at, chip.scalar_sync,
               view.buffer);
}

AscendC::TPipe* live_pipe() { return device->pipe; }

void open_pipe(AscendC::TPipe* pipe, Site at) {
  if (!in_kernel()) fail(Fault::QueueMisuse, at, nullptr, "a TPipe must be made inside the kernel");
  if (device->pipe)
    fail(Fault::QueueMisuse, at, nullptr, "a second TPipe is made while one is live");
  device->pipe = pipe;
  ++device->pipe_number;
}

void reset_pipe() {
  check_queues_are_empty();
  drain_all();
  ++device->pipe_number;
  for (Queue& queue : device->queues)  // Old tensors still point to these, and now own nothing.
    for (Slot& slot : queue.slots) const_cast<Buffer*>(slot.buffer)->bytes = 0;
  device->queues.clear();
  std::fill_n(device->next_address, kMemories, 0);
  std::fill_n(device->top, kMemories, 0);
  device->buffers = 0;
  device->queue_buffers.clear();
}

void close_pipe(AscendC::TPipe* pipe) {
  if (device->pipe != pipe) return;
  reset_pipe();
  device->pipe = nullptr;
}

void init_buffers(Handle& handle, int64_t count, int64_t bytes, Site at) {
  if (!check_range("InitBuffer", "the number of buffers", count, 1, 255, at)) count = 1;
  handle.pipe_number = device->pipe_number;
  handle.index = device->queues.size();
  Queue& queue = device->queues.emplace_back();
  bool is_queue = handle.depth >= 0;
  Hardware memory = GetPhyType(position_of(handle));
  size_t& address = device->next_address[int(memory)];
  for (int i = 0; i < count; ++i) {
    Buffer* buffer = place(name_at(at).c_str(), memory, address, round_up(bytes, kBlock), at);
    buffer->dumped_by_vendor = is_queue;
    address += buffer->bytes;
    queue.slots.push_back({buffer});
  }
  const Buffer* first = queue.slots[0].buffer;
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

void enqueue(const Handle& handle, const View& tensor, Site at) {
  Queue& queue = queue_of("EnQue", handle, at);
  Slot& slot = slot_of("EnQue", queue, tensor, at);
  if (int64_t(queue.enqueued.size()) >= handle.depth)
    report(Fault::QueueMisuse, at, slot.buffer, "EnQue: %s is full; its depth is %d",
           slot.buffer->name, handle.depth);
  spend_scalar_cycles(chip.flag);
  slot = {slot.buffer, Slot::Enqueued, mark(producer_of(handle)), at};
  queue.enqueued.push_back(&slot - queue.slots.data());
  if (slot.buffer->data) tile_ready(slot.buffer);
}

View dequeue(const Handle& handle, Site at) {
  Queue& queue = queue_of("DeQue", handle, at);
  if (queue.enqueued.empty())
    fail(Fault::QueueMisuse, at, queue.slots[0].buffer, "DeQue: %s is empty",
         queue.slots[0].buffer->name);
  Slot& slot = queue.slots[queue.enqueued.front()];
  queue.enqueued.pop_front();
  return hand_out(handle, slot, consumer_of(handle));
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

}  // namespace sim::ascend
