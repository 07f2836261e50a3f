// DataCopy and DataCopyPad.
#include "device.h"

namespace sim::ascend {
namespace {

constexpr int64_t kMaxRowBytes = (1 << 21) - 1;

// One copy, from its checks to its time on the pipe.
struct Transfer {
  Route route;
  const View &dst, &src;
  Instruction instruction;
  const Buffer *dst_within, *src_within;
  bool ok = true;
  size_t rows = 0, bytes = 0;

  Transfer(const char* call, Route route, const View& dst, const View& src, Site at)
      : route(route),
        dst(dst),
        src(src),
        instruction(call,
                    route == Route::Load    ? PIPE_MTE2
                    : route == Route::Store ? PIPE_MTE3
                                            : PIPE_V,
                    at, route == Route::Move ? chip.vector_sync : chip.copy_sync),
        dst_within(dst.buffer ? dst.buffer : buffer_at(dst.data)),
        src_within(src.buffer ? src.buffer : buffer_at(src.data)) {
    if (route != Route::Store) ok &= check_local(call, "dst", dst, at);
    if (route != Route::Load) ok &= check_local(call, "src", src, at);
  }

  ~Transfer() {
    if (route == Route::Move) {
      instruction.finish(chip.vector_call + rows + chip.move_repeat * bytes / kRepeat,
                         chip.vector_latency);
      return;
    }
    bool loads = route == Route::Load;
    double streaming =
        (loads ? chip.load_repeat : chip.store_repeat) * instruction.traffic() / kRepeat;
    instruction.finish(chip.copy + std::max(streaming, chip.row * rows),
                       loads ? chip.load_latency : chip.store_latency);
  }

  bool copy_row(char* to, const char* from, size_t length) {
    ++rows;
    bytes += length;
    if (route != Route::Store || device->atomic_type == Type::Other)
      return instruction.copy(to, from, length, dst_within, src_within);
    if (!instruction.read(from, length, src_within)) return false;
    instruction.require_defined(from, length, to);
    return store_global(instruction, to, from, length, dst_within);
  }

  void copy_rows(size_t count, size_t length, size_t dst_pitch, size_t src_pitch) {
    if (!ok || !length) return;
    if (count && dst_pitch == length && src_pitch == length) length *= count, count = 1;
    for (size_t row = 0; row < count; ++row)
      copy_row(dst.data + row * dst_pitch, src.data + row * src_pitch, length);
  }
};

void copy_aligned(Route route, Type type, const View& dst, const View& src, size_t count,
                  size_t length, size_t dst_gap, size_t src_gap, Site at) {
  if (memory_of(dst) > Hardware::UB || memory_of(src) > Hardware::UB)
    return copy_on_cube(type, type, dst, src, count, length / kBlock, dst_gap / kBlock,
                        src_gap / kBlock, at);
  Transfer transfer("DataCopy", route, dst, src, at);
  const View& global = route == Route::Load ? src : dst;
  if (route != Route::Move && uintptr_t(global.data) % size_of(type))
    report(Fault::Misaligned, at, buffer_at(global.data),
           "DataCopy: the global address is no multiple of %zu", size_of(type));
  transfer.copy_rows(count, length, length + dst_gap, length + src_gap);
}

void check_rows(Type type, const Rows& rows, Site at) {
  check_range("DataCopyPad", "blockCount", rows.count, 0, chip.max_copy_rows, at);
  check_range("DataCopyPad", "blockLen", rows.length, 0, kMaxRowBytes, at);
  if (rows.length % size_of(type))
    report(Fault::BadArgument, at, nullptr,
           "DataCopyPad: blockLen is %u; it counts bytes, so expected a multiple of %zu",
           rows.length, size_of(type));
}

// `element` is null for garbage.
void fill(char* to, size_t bytes, const void* element, size_t size, bool undefined) {
  for (size_t i = 0; i < bytes; ++i)
    to[i] = element ? static_cast<const char*>(element)[i & (size - 1)] : -1;
  if (bytes) memset(state_of(to), !element || undefined ? 0xFF : 0, bytes);
}

}  // namespace

void copy_elements(Route route, Type type, const View& dst, const View& src, uint32_t count,
                   Site at) {
  size_t unit = memory_of(dst) == Hardware::BIAS     ? 64
                : memory_of(dst) == Hardware::FIXBUF ? 128
                                                     : 0;
  if (unit)  // Copies to these count larger blocks.
    return copy_on_cube(type, type, dst, src, 1, count * size_of(type) / unit, 0, 0, at);
  if (type == Type::I4) count /= 2;
  copy_aligned(route, type, dst, src, 1, count * size_of(type) / kBlock * kBlock, 0, 0, at);
}

void copy_blocks(Route route, Type type, const View& dst, const View& src,
                 const AscendC::DataCopyParams& rows, Site at) {
  check_range("DataCopy", "blockCount", rows.blockCount, 0, chip.max_copy_rows, at);
  copy_aligned(route, type, dst, src, rows.blockCount, rows.blockLen * kBlock, rows.dstGap * kBlock,
               rows.srcGap * kBlock, at);
}

void load_padded(Type type, const View& dst, const View& src, Rows rows, Padding padding, Site at) {
  Transfer transfer("DataCopyPad", Route::Load, dst, src, at);
  size_t size = size_of(type), left = padding.left * size, right = padding.right * size;
  check_rows(type, rows, at);
  check_range("DataCopyPad", "leftPadding", padding.left, 0, kBlock / size, at);
  check_range("DataCopyPad", "rightPadding", padding.right, 0, kBlock / size, at);
  if (size == 8 && padding.has_value && !all_zero(static_cast<const uint8_t*>(padding.value), size))
    report(Fault::BadArgument, at, dst.buffer,
           "DataCopyPad: a 64-bit type can be padded only with 0");
  if (!transfer.ok || !rows.length) return;
  if (!padding.has_value) padding.value = device->has_pad_value ? &device->pad_value : nullptr;

  size_t width = round_up(left + rows.length + right, kBlock);
  size_t dst_pitch = width + size_t(rows.dst_gap) * kBlock,
         src_pitch = size_t(rows.length) + rows.src_gap;
  if (width == rows.length) return transfer.copy_rows(rows.count, width, dst_pitch, src_pitch);
  Instruction& load = transfer.instruction;
  bool dense = dst_pitch == width,
       undefined = padding.value && is_undefined_scalar(padding.value, type);
  if (dense && !load.write(dst.data, width * rows.count, dst.buffer)) return;
  for (transfer.rows = 0; transfer.rows < rows.count; ++transfer.rows) {
    char* to = dst.data + transfer.rows * dst_pitch;
    const char* from = src.data + transfer.rows * src_pitch;
    if (!load.read(from, rows.length, transfer.src_within) ||
        !(dense || load.write(to, width, dst.buffer)))
      continue;
    memmove(to + left, from, rows.length);
    memset(state_of(to + left), 0, rows.length);
    // With no padding asked for, the hardware repeats the row's first element.
    const void* filler = !left && !right ? from : padding.value;
    fill(to, left, filler, size, undefined);
    fill(to + left + rows.length, width - left - rows.length, filler, size,
         undefined && filler != from);
  }
}

void store_exactly(Type type, const View& dst, const View& src, Rows rows, Site at) {
  Transfer transfer("DataCopyPad", Route::Store, dst, src, at);
  check_rows(type, rows, at);
  transfer.copy_rows(rows.count, rows.length, size_t(rows.length) + rows.dst_gap,
                     round_up(rows.length, kBlock) + size_t(rows.src_gap) * kBlock);
}

bool store_global(Instruction& store, char* to, const char* from, size_t bytes,
                  const Buffer* within) {
  if (device->atomic_type == Type::Other) {
    bool ok = store.write(to, bytes, within);
    if (ok && computes()) memcpy(to, from, bytes);
    return ok;
  }
  return store.accumulate(to, bytes, within) &&
         with_type<int8_t, int16_t, int32_t, Half, BFloat16, float>(
             device->atomic_type, [&](auto zero) {
               using T = decltype(zero);
               for (size_t i = 0; i < bytes / sizeof(T); ++i)
                 reinterpret_cast<T*>(to)[i] += reinterpret_cast<const T*>(from)[i];
             });
}

void set_pad_value(const void* value, size_t bytes) {
  device->has_pad_value = true;
  memcpy(&device->pad_value, value, std::min(bytes, sizeof device->pad_value));
}

void set_atomic_add(Type type, Site at) {
  if (cost_of("SetAtomicAdd", type, at).supported) device->atomic_type = type;
}

void set_atomic_none() { device->atomic_type = Type::Other; }

}  // namespace sim::ascend
