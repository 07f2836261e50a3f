// Scalar access to tensors, their shapes and tags, and tensors made from pointers.
#include "device.h"

AscendC::ShapeInfo::ShapeInfo(uint8_t rank, const uint32_t* extents, uint8_t originalRank,
                              const uint32_t* original, DataFormat format, sim::Site at)
    : dataFormat(format) {
  if (!sim::ascend::check_range("ShapeInfo", "the rank", std::max(rank, originalRank), 0, K_MAX_DIM,
                                at))
    return;
  std::copy_n(extents, shapeDim = rank, shape);
  std::copy_n(original, originalShapeDim = originalRank, originalShape);
}

uint64_t AscendC::GetShapeSize(const ShapeInfo& shape) {
  uint64_t size = 1;
  for (int axis = 0; axis < shape.shapeDim; ++axis) size *= shape.shape[axis];
  return size;
}

namespace sim::ascend {
namespace {

// The scalar unit reaches only global memory and the Unified Buffer.
bool is_skipped(const char* call, const View& view, Site at) {
  return view.buffer && !check_local(call, "the tensor", view, at, 1);
}

}  // namespace

void get_value(const View& view, uint64_t index, Type type, void* value, Site at) {
  if (is_skipped("GetValue", view, at)) return void(memset(value, 0, size_of(type)));
  const char* address = view.data + index * size_of(type);
  scalar_load("GetValue", value, address, type, at, chip.scalar_sync, view.buffer);
  report_dropped("GetValue reads", address, size_of(type));
}

void set_value(const View& view, uint64_t index, Type type, const void* value, Site at) {
  if (is_skipped("SetValue", view, at)) return;
  char* address = view.data + index * size_of(type);
  scalar_store("SetValue", address, value, type, at, chip.scalar_sync, view.buffer);
  forget_dropped(address, size_of(type));
}

void* refer_to(const View& view, uint64_t index, Type type, Site at) {
  static uint64_t nowhere;
  require_kernel(at);
  if (is_skipped("operator()", view, at)) return &(nowhere = 0);
  char* address = view.data + index * size_of(type);
  if (view.buffer && size_t(address - view.buffer->data) >= view.buffer->bytes) {
    report(Fault::OutOfBounds, at, view.buffer, "operator() names byte %td of %s, which has %zu",
           address - view.buffer->data, view.buffer->name, view.buffer->bytes);
    return &(nowhere = 0);
  }
  order_accesses_at(address, chip.scalar_sync);
  return address;
}

int32_t& user_tag(const View& view) { return device->tags[view.buffer]; }

View view_at(const void* address, Site at) {
  using AscendC::TPosition;
  require_kernel(at);
  auto* data = static_cast<char*>(const_cast<void*>(address));
  if (uintptr_t(data) < chip.unified_buffer) {  // An address as the device has them, from 0.
    if (device->cube) return placed_at(TPosition::VECCALC, 0, 0, at);
    const Buffer*& whole = device->placed[{Hardware::UB, 0, chip.unified_buffer}];
    if (!whole)
      whole = add_buffer(memories[int(Hardware::UB)].space, "the Unified Buffer",
                         const_cast<char*>(device->bytes), chip.unified_buffer);
    return View{whole->data, whole, whole->bytes, TPosition::VECCALC}.after(uintptr_t(data));
  }
  const Buffer* buffer = buffer_at(data);
  if (!buffer) fail(Fault::OutOfBounds, at, nullptr, "this address is in no array or buffer");
  uint64_t bytes = buffer->data + buffer->bytes - data;
  if (is_global(buffer->space)) return {data, nullptr, bytes};
  return {data, buffer, bytes,
          buffer->space == memories[int(Hardware::UB)].space ? TPosition::VECCALC : TPosition::A1};
}

}  // namespace sim::ascend
