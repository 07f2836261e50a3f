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
  Site at;
  bool ok = true, moves_blocks = false;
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
        src_within(src.buffer ? src.buffer : buffer_at(src.data)),
        at(at) {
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

  void copy_row(char* to, const char* from, size_t length) {
    ++rows;
    bytes += length;
    bool is_inside = route == Route::Store && from >= device->bytes &&
                     from + length <= device->bytes + chip.unified_buffer;
    size_t filler = moves_blocks && is_inside ? filler_of(from, length) : 0, data = length - filler;
    if (!filler) return void(move_row(to, from, length));
    mark_state(from + data, filler, false);
    if (move_row(to, from, length)) follow_filler(to + data, filler, at);
    mark_state(from + data, filler, true);
  }

  bool move_row(char* to, const char* from, size_t length) {
    if (route != Route::Store || device->atomic == Atomic::None) {
      if (!instruction.copy(to, from, length, dst_within, src_within)) return false;
      if (route == Route::Store) forget_dropped(to, length);
      if (route == Route::Load) load_dropped(to, from, length);
      return true;
    }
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
  transfer.moves_blocks = true;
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
  if (bytes) mark_state(to, bytes, !element || undefined);
}

// Where each burst of a slice starts, in bytes. It is empty if the slice is malformed.
std::vector<size_t> bursts_of(const Slices& slices, size_t size, uint32_t rank, Site at) {
  std::vector<size_t> starts{0};
  size_t pitch = size;
  for (uint32_t axis = 0; axis < rank; ++axis) {
    const AscendC::SliceInfo& slice = slices.axes[axis];
    size_t extent = slice.shapeValue
                        ?: axis < slices.shape->shapeDim ? slices.shape->shape[axis]
                                                         : 0;
    size_t burst = axis ? 1 : size_t(slice.burstLen) * kBlock / size, step = burst + slice.stride;
    size_t span = size_t(slice.endIndex) - slice.startIndex + 1;
    if (!check_range("DataCopy", "a slice's burstLen", slice.burstLen, 1, axis ? 1 : UINT16_MAX,
                     at) ||
        !check_range("DataCopy", "a slice's endIndex", slice.endIndex, slice.startIndex, extent,
                     at))
      return {};
    if ((span + slice.stride) % step)
      return report(Fault::BadArgument, at, nullptr,
                    "DataCopy: a slice of %zu elements does not end with a whole burst of %zu",
                    span, burst),
             std::vector<size_t>();
    std::vector<size_t> inner = std::exchange(starts, {});
    for (size_t first = 0; first < span; first += step)
      for (size_t start : inner) starts.push_back(start + (slice.startIndex + first) * pitch);
    pitch *= extent;
  }
  return starts;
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
  size_t asked = count * size_of(type), moved = asked / kBlock * kBlock;
  copy_aligned(route, type, dst, src, 1, moved, 0, 0, at);
  if (moved < asked && memory_of(dst) <= Hardware::UB && memory_of(src) <= Hardware::UB)
    drop_elements(route, size_of(type), dst, src, moved, asked, at);
}

void copy_slices(Route route, Type type, Slices dst, Slices src, uint32_t rank, Site at) {
  Transfer transfer("DataCopy", route, dst.view, src.view, at);
  if (!transfer.ok || !check_range("DataCopy", "dimValue", rank, 1, AscendC::K_MAX_DIM, at)) return;
  std::vector<size_t> to = bursts_of(dst, size_of(type), rank, at),
                      from = bursts_of(src, size_of(type), rank, at);
  if (to.size() != from.size() || dst.axes->burstLen != src.axes->burstLen)
    return report(Fault::BadArgument, at, nullptr,
                  "DataCopy: the slices differ: dst has %zu bursts of %u blocks, and src %zu of %u",
                  to.size(), dst.axes->burstLen, from.size(), src.axes->burstLen);
  for (size_t i = 0; i < to.size(); ++i) {
    check_local("DataCopy", "a burst",
                route == Route::Load ? dst.view.after(to[i]) : src.view.after(from[i]), at);
    transfer.copy_row(dst.view.data + to[i], src.view.data + from[i], src.axes->burstLen * kBlock);
  }
}

// The source is strips of 16 columns, whatever the type.
void store_fractals(Type type, const View& dst, const View& src, const AscendC::Nz2NdParamsFull& p,
                    Site at) {
  const char* name = "DataCopy";
  size_t size = size_of(type), row = 16 * size;
  Transfer transfer(name, Route::Store, dst, src, at);
  if (!cost_of("DataCopy from NZ", type, at).supported) return;
  check_range(name, "ndNum", p.ndNum, 0, 4095, at);
  check_range(name, "nValue", p.nValue, 1, 8192, at);
  check_range(name, "dValue", p.dValue, 1, 8192, at);
  check_range(name, "srcNdMatrixStride", p.srcNdMatrixStride, p.ndNum > 1, 512, at);
  check_range(name, "srcNStride", p.srcNStride, 0, 4096, at);
  if (p.dValue % 16)
    report(Fault::BadArgument, at, nullptr, "DataCopy: dValue is %d; expected a multiple of 16",
           p.dValue);
  for (size_t matrix = 0; matrix < p.ndNum && transfer.ok; ++matrix)
    for (size_t strip = 0; strip < p.dValue / 16u; ++strip)
      for (size_t i = 0; i < p.nValue; ++i)
        transfer.copy_row(
            dst.data + (matrix * p.dstNdMatrixStride + i * p.dstDStride) * size + strip * row,
            src.data + (matrix * p.srcNdMatrixStride * 16 + strip * p.srcNStride + i) * row, row);
}

// The library fills spare memory, and stores it as often as it takes. It does not wait for the
// stores.
void fill_global(Type type, const View& dst, uint64_t count, const void* value, Site at) {
  View spare = spare_memory(AscendC::TPosition::VECCALC, at);
  if (device->cube) return;
  size_t size = size_of(type), piece = std::min<size_t>(spare.bytes, chip.max_repeats * kBlock);
  if (!piece)
    return report(Fault::Overflow, at, nullptr,
                  "InitOutput needs spare room in the Unified Buffer");
  // To write the same values under an earlier call's stores is harmless.
  if (!any_undefined(spare.data, size) && !memcmp(spare.data, value, size))
    order_pipes(PIPE_MTE3, PIPE_V);
  duplicate(type, spare, value, piece / size, at);
  order_pipes(PIPE_V, PIPE_MTE3);
  for (size_t done = 0; done < count * size; done += piece) {
    View part = dst.after(done);
    size_t bytes = std::min(piece, count * size - done);
    Transfer store("InitOutput", Route::Store, part, spare, at);
    const Buffer* array = store.dst_within;
    // Kernels often have every core fill the same array.
    if (array && part.data >= array->data && part.data + bytes <= array->data + array->bytes &&
        !memcmp(part.data, spare.data, bytes))
      store.instruction.changes_nothing();
    store.copy_row(part.data, spare.data, bytes);
  }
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
    mark_state(to + left, rows.length, false);
    load_dropped(to + left, from, rows.length);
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
  if (device->atomic == Atomic::None) {
    bool ok = store.write(to, bytes, within);
    forget_dropped(to, bytes);
    if (ok && computes()) memcpy(to, from, bytes);
    return ok;
  }
  return store.accumulate(to, bytes, within) &&
         with_type<int8_t, int16_t, int32_t, Half, BFloat16, float>(
             device->atomic_type, [&](auto zero) {
               using T = decltype(zero);
               if (is_floating(type_of<T>) && !computes()) return;
               for (size_t i = 0; i < bytes / sizeof(T); ++i) {
                 T &held = reinterpret_cast<T*>(to)[i], given = reinterpret_cast<const T*>(from)[i];
                 if (device->atomic == Atomic::Add) held += given;
                 else if (given != given ||
                          (device->atomic == Atomic::Max ? given > held : given < held))
                   held = given;
               }
             });
}

void set_pad_value(const void* value, size_t bytes) {
  device->has_pad_value = true;
  memcpy(&device->pad_value, value, std::min(bytes, sizeof device->pad_value));
}

void set_atomic_type(Type type, Site at) {
  if (cost_of("SetAtomicAdd", type, at).supported) device->atomic_type = type;
}

void set_atomic(Atomic op) { device->atomic = op; }
AscendC::AtomicDtype& scalar_atomic_type() { return device->scalar_atomic_type; }

}  // namespace sim::ascend
