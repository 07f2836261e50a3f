// The checks and the timing that all calls share.
#include "machine.h"

namespace bang {

const Machine& machine() {
  static const Machine figures;
  return figures;
}

Call::Call(const char* name, sim::Cost cost, Site at, bool async, Runner runner)
    : name_(name),
      cost_(cost),
      at_(at),
      busy_(machine().start_cycles),
      proceeds_(cost.supported && __is_mpu() == (runner == kMemoryCore)) {
  if (!proceeds_) return;
  instruction_.emplace(name, cost.pipe, at, ordering(async));
  blocks_ = !async && cost.pipe != kCompute && machine().auto_sync;
}

Call::~Call() {
  if (!instruction_) return;
  if (blocks_) delay(cost_.pipe, kCompute);
  instruction_->finish(busy_, cost_.latency);
  if (blocks_) delay(kScalar, cost_.pipe);
}

void Call::reject(Fault fault, const void* operand, const char* format, va_list arguments) {
  char message[512];
  vsnprintf(message, sizeof message, format, arguments);
  sim::report(fault, at_, operand ? buffer_of(operand) : nullptr, "%s %s", name_, message);
  proceeds_ = false;
}

void Call::require(bool holds, const char* format, ...) {
  if (holds || !proceeds_) return;
  va_list arguments;
  va_start(arguments, format);
  reject(Fault::BadArgument, nullptr, format, arguments);
  va_end(arguments);
}

void Call::require(bool holds, Fault fault, const void* operand, const char* format, ...) {
  if (holds || !proceeds_) return;
  va_list arguments;
  va_start(arguments, format);
  reject(fault, operand, format, arguments);
  va_end(arguments);
  // These leave the call safe to compute, so that carrying on shows the numbers.
  proceeds_ =
      fault == Fault::Overlap || fault == Fault::Uninitialised || fault == Fault::Misaligned;
}

void Call::require_positive(unsigned value, const char* what) {
  require(int(value) > 0, "has %s of %d; it must be at least 1", what, int(value));
}

void Call::require_in(Memory memory, const void* address, const char* role) {
  if (!proceeds_) return;
  Memory found = memory_at(address);
  require(found == memory, Fault::BadArgument, address, "needs %s in %s, and it is in %s", role,
          name_of(memory), name_of(found));
}

void Call::require_initialised(const void* address, size_t bytes, const char* what_depends) {
  require(!proceeds_ || !sim::any_undefined(address, bytes), Fault::Uninitialised, address,
          "takes %s from uninitialised data", what_depends);
}

void Call::require_bits_initialised(const void* address, size_t bits, const char* what_depends) {
  require_initialised(address, bits / 8, what_depends);
  if (!proceeds_ || bits % 8 == 0) return;
  require(!(sim::undefined_bits(address)[bits / 8] & ((1 << bits % 8) - 1)), Fault::Uninitialised,
          address, "takes %s from uninitialised data", what_depends);
}

void Call::require_apart(Range result, Range operand, Overlap rule, const char* role) {
  auto to = uintptr_t(result.data), from = uintptr_t(operand.data);
  if (to >= from + operand.count * operand.width || from >= to + result.count * result.width)
    return;
  bool permitted = rule == Overlap::Allowed || (rule == Overlap::IfLenient && machine().lenient);
  require(permitted, Fault::Overlap, result.data, "may not write its result over %s%s", role,
          rule == Overlap::IfLenient ? " (the option `lenient` accepts it)" : "");
  // Working upwards, the first k results must end before operand k begins.
  auto stays_behind = [&](size_t k) { return to + k * result.width <= from + k * operand.width; };
  // Vendor kernels count on the last step being read whole.
  size_t step = machine().lenient ? machine().vector_bytes / operand.width : 1;
  if (permitted && result.count > 1)
    require(stays_behind(1) && stays_behind((result.count - 1) / step * step), Fault::Overlap,
            result.data, "overwrites elements of %s before it has read them", role);
}

void Call::touch(Access access, const void* address, size_t bytes, const void* origin) {
  if (!proceeds_) return;
  const sim::Buffer* within = buffer_of(origin);
  void* target = const_cast<void*>(address);
  proceeds_ = access == kRead    ? instruction_->read(address, bytes, within)
              : access == kWrite ? instruction_->write(target, bytes, within)
                                 : instruction_->accumulate(target, bytes, within);
}

void Call::read(const void* address, size_t bytes, const char* role) {
  require_in(Memory::Nram, address, role);
  touch(kRead, address, bytes, address);
}

void Call::write(void* address, size_t bytes) {
  require_in(Memory::Nram, address, "the result");
  touch(kWrite, address, bytes, address);
}

}  // namespace bang
