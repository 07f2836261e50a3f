// __memcpy, __bang_move, and the copies that follow offsets or counts.
#include "banks.h"

namespace bang {
namespace {

constexpr size_t kWramAlignment = 8;
constexpr unsigned kMaxGathered = 65535;

bool is_dram(Memory memory) { return memory == Memory::Gdram || memory == Memory::Ldram; }

struct Route {
  Memory from, to;
  explicit Route(mluMemcpyDirection_t direction)
      : from(Memory(std::min(direction / 8u, 5u))), to(Memory(std::min(direction % 8u, 5u))) {}

  bool leaves_chip() const { return is_dram(from) || is_dram(to); }
  bool uses(Memory memory) const { return from == memory || to == memory; }
  bool is_memory_cores() const { return uses(Memory::Sram) && (from == to || leaves_chip()); }

  sim::Cost cost(const char* call, bool strided, Site at) const {
    static const double move_step = sim::figure("move_step_cycles"),
                        vector_step = sim::figure("vector_step_cycles"),
                        latency = sim::figure("on_chip_latency_cycles"),
                        cluster_step = machine().vector_bytes * sim::figure("clock_mhz") / 1000 /
                                       sim::figure("cluster_gbps");
    sim::Cost cost = sim::cost_of(call, Type::U8, at);
    if (leaves_chip() && is_memory_cores()) cost.step_cycles = cluster_step;
    if (leaves_chip()) return cost;
    if (from == Memory::Nram && to == Memory::Nram && !strided)
      return {cost.supported, kCompute, vector_step, latency};
    return {cost.supported, kMove, move_step, latency};
  }

  void check(Call& call, const void* dst, const void* src) const {
    call.require(from != Memory::Other && to != Memory::Other, "has no such direction");
    call.require(from != Memory::Wram || to != Memory::Wram, Fault::Unsupported, dst,
                 "cannot copy from WRAM to WRAM");
    call.require_in(from, src, "the source");
    call.require_in(to, dst, "the destination");
  }

  void charge(Call& call, const Segments& dst, const Segments& src) const {
    double reading = steps_to_move(src, from, Call::kRead),
           writing = steps_to_move(dst, to, Call::kWrite);
    call.spend_steps(leaves_chip() ? reading * is_dram(from) + writing * is_dram(to)
                                   : std::max(reading, writing));
    call.spend_cycles((dst.count() - 1) * machine().segment_cycles);
  }
};

void require_wram_alignment(Call& call, Memory memory, const Segments& side) {
  if (memory != Memory::Wram) return;
  call.require(
      (uintptr_t(side.start) | side.strides.inner | side.strides.outer) % kWramAlignment == 0,
      Fault::Misaligned, side.start, "needs WRAM addresses and strides that are multiples of %zu",
      kWramAlignment);
}

void require_strides(Call& call, int levels, const Segments& dst, const Segments& src) {
  const Strides &to = dst.strides, &from = src.strides;
  require_segnums(call, to);
  require_segnums(call, from);
  if (levels == 1)
    call.require(to.inner >= int64_t(dst.size),
                 "has a dst_stride of %ld, which is less than its size of %zu", to.inner, dst.size);
  if (levels < 2) return;
  call.require(dst.count() == src.count(), "writes %zu segments and reads %zu", dst.count(),
               src.count());
  for (auto [stride, segnum] :
       {std::pair(to.inner, to.inner_segnum), std::pair(to.outer, to.outer_segnum)})
    call.require(std::abs(stride) >= int64_t(dst.size) || (stride == 0 && segnum == 0),
                 "has a dst_stride of %ld, which is shorter than its size of %zu", stride,
                 dst.size);
  call.require(machine().lenient || std::min(to.outer, from.outer) >= 0,
               "has a stride1 of %ld; only stride0 is promised to go backwards (the option "
               "`lenient` accepts it)",
               std::min(to.outer, from.outer));
}

void copy(const char* name, bool async, mluMemcpyDirection_t direction, int levels, Segments dst,
          Segments src, Site at) {
  Route route(direction);
  Call call(name, route.cost(name, levels, at), at, async,
            route.is_memory_cores() ? Call::kMemoryCore : Call::kComputeCore);
  call.require_positive(dst.size, "a size");
  require_strides(call, levels, dst, src);
  route.check(call, dst.start, src.start);
  require_wram_alignment(call, route.to, dst);
  require_wram_alignment(call, route.from, src);
  Segments written = dst, read = src;
  if (!levels && route.uses(Memory::Wram)) {  // Each bank takes an equal part.
    call.require(dst.size % banks().count == 0, "has a size of %zu; WRAM takes multiples of %zu",
                 dst.size, banks().count);
    dst = in_every_bank(dst.start, dst.size / banks().count);
    src = in_every_bank(src.start, dst.size);
    (route.to == Memory::Wram ? src : dst).strides.inner = dst.size;
  }
  if (route.uses(Memory::Wram)) require_within_banks(call, route.to == Memory::Wram ? dst : src);
  src.touch(call, Call::kRead);
  dst.touch(call, Call::kWrite);
  if (!call) return;
  call.require(machine().lenient || !dst.overlaps(src), Fault::Overlap, dst.start,
               "copies between bytes that overlap; use __bang_move (or the option `lenient`)");
  if (route.is_memory_cores()) call.instruction().use_bandwidth_of(machine().cluster_cores);
  route.charge(call, written, read);
  Mover mover(call, dst.start, src.start);
  for (size_t i = 0; i < dst.count(); ++i) mover.move(dst.offset(i), src.offset(i), dst.size);
}

// The segments of one side lie at a stride, and those of the other at offsets.
void follow_offsets(const char* name, bool async, bool gathers, void* dst, const void* src,
                    Type offset_type, const void* offsets, const void* mask, unsigned size,
                    mluMemcpyDirection_t direction, unsigned stride, unsigned count, Site at) {
  Route route(direction);
  Call call(name, route.cost(name, true, at), at, async);
  call.require_positive(size, "a size");
  call.require(count >= 1 && count <= kMaxGathered, "has a count of %d; it must be 1 to %u",
               int(count), kMaxGathered);
  call.require(!gathers || int(stride) >= int(size),
               "has a stride of %d, which is less than its size of %u", int(stride), size);
  call.require(!route.is_memory_cores(), Fault::Unsupported, dst, "cannot go from %s to %s",
               name_of(route.from), name_of(route.to));
  route.check(call, dst, src);
  call.read(offsets, count * sim::size_of(offset_type), "the offsets");
  if (mask) call.read(mask, ceil_div(count, 8), "the mask");
  if (mask) call.require_bits_initialised(mask, count, "its mask");
  if (!call) return;
  Lanes<int64_t> places(offset_type, offsets, count);
  Segments strided(gathers ? dst : src, size, {stride, count - 1, 0, 0}),
      scattered(gathers ? src : dst, size, {0, count - 1, 0, 0});
  route.charge(call, gathers ? strided : scattered, gathers ? scattered : strided);
  for (size_t i = 0; i < count; ++i) {
    if (mask && !bit_at(mask, i)) continue;
    call.require(!places.is_undefined(i), Fault::Uninitialised, offsets,
                 "takes an address from uninitialised data");
    if (places.is_undefined(i)) continue;
    char *regular = strided.start + strided.offset(i), *piece = scattered.start + places.values[i];
    char *to = gathers ? regular : piece, *from = gathers ? piece : regular;
    call.touch(Call::kRead, from, size, src);
    call.touch(Call::kWrite, to, size, dst);
    call.require(
        piece + size <= strided.start || piece >= strided.start + strided.offset(count - 1) + size,
        Fault::Overlap, dst, "may not write its result over the source");
    if (!call) return;
    Mover(call, to, from).move(0, 0, size);
  }
}

}  // namespace

void gather(const char* name, bool async, void* dst, const void* src, Type offset_type,
            const void* offsets, const void* mask, unsigned size, mluMemcpyDirection_t direction,
            unsigned stride, unsigned count, Site at) {
  follow_offsets(name, async, true, dst, src, offset_type, offsets, mask, size, direction, stride,
                 count, at);
}

void scatter(const char* name, bool async, void* dst, const void* src, Type offset_type,
             const void* offsets, const void* mask, unsigned size, mluMemcpyDirection_t direction,
             unsigned stride, unsigned count, Site at) {
  follow_offsets(name, async, false, dst, src, offset_type, offsets, mask, size, direction, stride,
                 count, at);
}

void extend(const char* name, bool async, void* dst, const void* src, const uint8_t* repeats,
            unsigned size, mluMemcpyDirection_t direction, unsigned count, Site at) {
  constexpr size_t kAlignment = 64;
  Route route(direction);
  Call call(name, route.cost(name, true, at), at, async);
  call.require(size == 1 || size == 2 || size == 4, "has a size of %d; it must be 1, 2 or 4",
               int(size));
  call.require_positive(count, "a count");
  call.require(!route.is_memory_cores() && !route.uses(Memory::Wram), Fault::Unsupported, dst,
               "cannot go from %s to %s", name_of(route.from), name_of(route.to));
  route.check(call, dst, src);
  call.read(repeats, count, "the repeats");
  call.require_initialised(repeats, count, "its size");
  if (!call) return;
  for (const void* address : {static_cast<const void*>(dst), src, (const void*)repeats})
    call.require((static_cast<const char*>(address) - buffer_of(address)->data) % kAlignment == 0,
                 Fault::Misaligned, address, "needs addresses that are multiples of %zu",
                 kAlignment);
  size_t total = std::accumulate(repeats, repeats + count, size_t(0));
  call.touch(Call::kRead, src, count * size, src);
  call.touch(Call::kWrite, dst, total * size, dst);
  call.require_apart({dst, total, size}, {src, count, size}, Overlap::Never, "the source");
  if (!call) return;
  route.charge(call, {dst, total * size}, {src, count * size});
  Mover mover(call, dst, src);
  for (size_t i = 0, done = 0; i < count; ++i)
    for (size_t end = done + repeats[i]; done < end; ++done) mover.move(done * size, i * size, size);
}

}  // namespace bang

#define BANG_DEFINE_COPY(name, async)                                                     \
  void name(void* dst, const void* src, unsigned size, mluMemcpyDirection_t direction,    \
            sim::Site at) {                                                               \
    bang::copy(#name, async, direction, 0, {dst, size}, {src, size}, at);                 \
  }                                                                                       \
  void name(void* dst, const void* src, unsigned size, mluMemcpyDirection_t direction,    \
            unsigned dst_stride, int src_stride, unsigned segnum, sim::Site at) {         \
    bang::copy(#name, async, direction, 1, {dst, size, {int(dst_stride), segnum, 0, 0}},  \
               {src, size, {src_stride, segnum, 0, 0}}, at);                              \
  }                                                                                       \
  void name(void* dst, const void* src, unsigned size, mluMemcpyDirection_t direction,    \
            int dst_stride0, unsigned dst_segnum1, int dst_stride1, unsigned dst_segnum2, \
            int src_stride0, unsigned src_segnum1, int src_stride1, unsigned src_segnum2, \
            sim::Site at) {                                                               \
    bang::copy(#name, async, direction, 2,                                                \
               {dst, size, {dst_stride0, dst_segnum1, dst_stride1, dst_segnum2}},         \
               {src, size, {src_stride0, src_segnum1, src_stride1, src_segnum2}}, at);    \
  }
BANG_DEFINE_COPY(__memcpy, false)
BANG_DEFINE_COPY(__memcpy_async, true)

void __bang_move(void* dst, const void* src, unsigned size, sim::Site at) {
  bang::Call call("__bang_move", sim::Type::U8, at);
  call.require_positive(size, "a size");
  call.read(src, size);
  call.write(dst, size);
  if (!call) return;
  call.spend_steps(bang::steps_for(size));
  bang::Mover(call, dst, src).move(0, 0, size);
}

void __bang_move(void* dst, const void* src, unsigned size, unsigned dst_stride,
                 unsigned src_stride, unsigned segnum, sim::Site at) {
  using namespace bang;
  Call call("__bang_move", Type::U8, at);
  Segments to(dst, size, {dst_stride, segnum, 0, 0}), from(src, size, {src_stride, segnum, 0, 0});
  call.require_positive(size, "a size");
  call.require(!machine().is_370 || size % 128 == 0,
               "has a size of %u; with strides it must be a multiple of 128", size);
  require_strides(call, 1, to, from);
  Route(NRAM2NRAM).check(call, dst, src);
  from.touch(call, Call::kRead);
  to.touch(call, Call::kWrite);
  if (!call) return;
  call.spend_steps(to.count() * steps_for(size));
  Mover mover(call, dst, src);
  for (size_t i = 0; i < to.count(); ++i) mover.move(to.offset(i), from.offset(i), size);
}
