// Vector registers. Their lanes live in the kernel's own variables, so this only checks and times.
#include "segments.h"

namespace bang {
namespace {

size_t checked_bytes(Call& call, Type type, unsigned count) {
  size_t lanes = kRegisterBytes / sim::size_of(type);
  call.require(count >= 1 && count <= lanes, "has a count of %d; a register has %zu lanes",
               int(count), lanes);
  call.spend_steps(steps_for(kRegisterBytes));
  return count * sim::size_of(type);
}

Call on_registers(const char* name, Site at) {
  return Call(name, sim::cost_of("__vv", Type::U8, at), at);
}

}  // namespace

void spend_register_step(const char* name, Site at) {
  on_registers(name, at).spend_steps(steps_for(kRegisterBytes));
}

void load_register(Type type, void* lanes, const void* src, unsigned count, Site at) {
  Call call = on_registers("__vv_load", at);
  size_t bytes = checked_bytes(call, type, count);
  call.read(src, bytes);
  call.require_initialised(src, bytes, "a register's lanes");
  if (call) memcpy(lanes, src, bytes);
}

void store_register(Type type, void* dst, const void* lanes, unsigned count, Site at) {
  Call call = on_registers("__vv_store", at);
  size_t bytes = checked_bytes(call, type, count);
  call.write(dst, bytes);
  if (call) Mover(call, dst, lanes).move(0, 0, bytes);
}

}  // namespace bang
