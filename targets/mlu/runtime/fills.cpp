// Calls that write one value many times, and the atomic updates of global memory.
#include "segments.h"

namespace bang {
namespace {

template <class Lane>
void update_atomically(Update update, Type type, void* old, void* global, const void* operand,
                       bool is_vector, size_t count) {
  Lanes<Lane> current(type, global, count), given(type, operand, is_vector ? count : 1);
  given.repeat_to(count);
  if (old) current.store(type, old);
  for (size_t i = 0; i < count; ++i) {
    Lane &a = current.values[i], b = given.values[i];
    a = update == Update::Add ? a + b : (update == Update::Max ? a > b : a < b) ? a : b;
  }
  current.store(type, global);
}

}  // namespace

void fill(const char* name, Memory memory, bool async, Type type, void* dst, unsigned count,
          const void* value, int levels, Strides strides, Site at) {
  Call call(name, sim::cost_of(name, type, at), at, async,
            memory == Memory::Sram ? Call::kMemoryCore : Call::kComputeCore);
  size_t width = sim::size_of(type);
  Segments filled(dst, count * width, strides);
  call.require_positive(count, "a count");
  require_segnums(call, strides);
  call.require(levels < 1 || strides.inner >= int64_t(filled.size),
               "has a stride of %ld, which is less than the %zu bytes of a segment", strides.inner,
               filled.size);
  int64_t block = strides.inner * (strides.inner_segnum + 1);
  call.require(levels < 2 || strides.outer >= block,
               "has a stride1 of %ld, which is less than the %ld bytes of a block", strides.outer,
               block);
  call.require_in(memory, dst, "the destination");
  filled.touch(call, Call::kWrite);
  bool undefined = sim::is_undefined_scalar(value, type);
  call.require(!undefined || memory != Memory::Gdram, Fault::Uninitialised, dst,
               "stores an uninitialised value");
  if (!call) return;
  call.spend_steps(steps_to_move(filled, memory, Call::kWrite));
  Lanes<uint8_t> segment(Type::U8, value, width);
  if (undefined) segment.undefined.assign(width, 1);
  segment.repeat_to(filled.size);
  for (size_t i = 0; i < filled.count(); ++i)
    segment.store(Type::U8, filled.start + filled.offset(i));
}

void atomic(const char* name, Update update, Type type, void* old, void* global,
            const void* operand, bool is_vector, unsigned count, Site at) {
  Call call(name, type, at);
  size_t width = sim::size_of(type), bytes = count * width;
  call.require_positive(count, "a count");
  call.require_in(Memory::Gdram, global, "what it updates");
  call.require(uintptr_t(global) % width == 0, Fault::Misaligned, global,
               "needs an address in GDRAM that is a multiple of %zu", width);
  if (is_vector) call.read(operand, bytes);
  if (old) call.write(old, bytes);
  call.touch(Call::kUpdate, global, bytes, global);
  if (!call) return;
  if (is_vector) call.instruction().require_defined(operand, bytes, global);
  else
    call.require(!sim::is_undefined_scalar(operand, type), Fault::Uninitialised, global,
                 "stores an uninitialised value");
  call.spend_steps(2 * steps_to_move({global, bytes}, Memory::Gdram, Call::kRead));
  if (sim::is_floating(type))
    update_atomically<float>(update, type, old, global, operand, is_vector, count);
  else update_atomically<int64_t>(update, type, old, global, operand, is_vector, count);
}

void atomic_rows(const char* name, Update update, Type type, void* global, const void* src,
                 unsigned count, Strides to, Strides from, Site at) {
  size_t bytes = count * sim::size_of(type);
  {
    Call call(name, type, at);
    call.require(!machine().is_370, Fault::Unsupported, nullptr, "has strides only on the MLU590");
    require_segnums(call, to);
    for (Strides side : {to, from})
      call.require(machine().lenient || (side.inner >= int64_t(bytes) &&
                                         side.outer >= side.inner * (side.inner_segnum + 1)),
                   "has strides of %ld and %ld bytes, so its segments are out of order (the option "
                   "`lenient` accepts it)",
                   side.inner, side.outer);
    if (!call) return;
  }
  Segments results(global, bytes, to), sources(src, bytes, from);
  for (size_t i = 0; i < results.count(); ++i)
    atomic(name, update, type, nullptr, results.start + results.offset(i),
           sources.start + sources.offset(i), true, count, at);
}

}  // namespace bang
