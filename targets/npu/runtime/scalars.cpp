// The scalar unit: its loads, stores and comparisons.
//
// Kernels are compiled with -fsanitize=thread and -fsanitize-coverage=trace-cmp, but not linked
// with the sanitizer's library. The calls that the compiler plants arrive here instead.
#include "state.h"

namespace sim {
namespace {

// A quiet NaN whose payload lies in the bits that every floating-point type keeps.
constexpr uint32_t kMarkedNan = 0x7FEB0000;
constexpr size_t kMostAxes = 16;

struct RawStore {
  void* address = nullptr;
  size_t bytes = 0;
  Site at{nullptr, 0};
} pending;

bool is_marked(float value) {
  return (__builtin_bit_cast(uint32_t, value) & 0x7FFFFFFF) == kMarkedNan;
}

double access_cycles(const void* address) {
  return is_global(space_at(address)) ? rates.scalar_global : rates.scalar_local;
}

void check_alignment(const char* call, const void* address, size_t bytes, Site at) {
  if (uintptr_t(address) % bytes && (!rates.unaligned_on_chip || is_global(space_at(address))))
    report(Fault::Misaligned, at, buffer_at(address),
           "%s takes %zu bytes at an address that is no multiple of %zu", call, bytes, bytes);
}

void report_undefined(const char* what, Site at) {
  if (!is_reported(Fault::Uninitialised, at))
    report(Fault::Uninitialised, at, running->undefined_from, "%s uninitialised data, loaded at %s",
           what, describe(running->undefined_at).c_str());
}

void report_undefined_load(const char* call, const void* address, Site at) {
  const Buffer* buffer = buffer_at(address);
  if (buffer)
    report(Fault::Uninitialised, at, buffer,
           "%s takes uninitialised data from byte %td of %s into the scalar unit", call,
           static_cast<const char*>(address) - buffer->data, buffer->name);
}

void set_state(void* address, size_t bytes, bool undefined, Site at) {
  if (uint8_t* bits = undefined_bits(address)) memset(bits, undefined ? 0xFF : 0, bytes);
  else if (undefined) report_undefined("global memory receives", at);
}

// Called before the access itself.
void raw_access(void* address, size_t bytes, bool writes, void* caller) {
  if (!running || !space_at(address)) return;
  Site at = site_of(caller);
  if (running->waived_accesses) {
    --running->waived_accesses;
    if (writes) set_state(address, bytes, false, at);
    return;
  }
  const char* call = writes ? "a store through a pointer" : "a load through a pointer";
  auto reference = running->references.find(address);
  Instruction access(call, kScalarPipe, at,
                     reference == running->references.end() ? active.raw_pointers
                                                            : reference->second);
  if (!writes) {
    if (access.read(address, bytes) && any_undefined(address, bytes))
      report_undefined_load(call, address, at);
  } else if (access.write(address, bytes)) {
    set_state(address, bytes, false, at);
    if (running->holds_undefined) pending = {address, bytes, at};
  }
  access.finish(access_cycles(address) * ((bytes + 7) / 8));
}

void raw_element(void* address, size_t bytes, bool writes, void* caller) {
  if (uintptr_t(address) % bytes && bytes <= 8 && running && space_at(address))
    check_alignment("an access through a pointer", address, bytes, site_of(caller));
  raw_access(address, bytes, writes, caller);
}

// Inlined into each hook, whose caller is the kernel.
__attribute__((always_inline)) inline void branch() {
  if (!running) return;
  running->polls.frame = static_cast<char*>(__builtin_dwarf_cfa());
  if (!std::exchange(running->waives_comparison, false)) spend_scalar_cycles(rates.branch);
}

// Unoptimised, g++ "constructs" an array of halves with a loop for each of its axes, which counts
// down to -1 and does nothing. No device runs such a loop, so its time is given back when it ends.
__attribute__((always_inline)) inline void compare_with_zero(int64_t value, void* caller) {
  if (!running) return;
  Pipe& scalar = running->pipes[kScalarPipe];
  std::vector<Countdown>& loops = running->countdowns;
  if (scalar.busy != running->busy_at_countdown || loops.size() > kMostAxes) loops.clear();
  if (loops.empty() || loops.back().caller != caller || loops.back().value - 1 != value) {
    loops.push_back({caller, value, scalar.free_at, scalar.busy});
  } else if (--loops.back().value == -1) {
    scalar.free_at = loops.back().free_at;
    scalar.busy = running->busy_at_countdown = loops.back().busy;
    return loops.pop_back();
  }
  branch();
  running->busy_at_countdown = scalar.busy;
}

__attribute__((always_inline)) inline void compare_floats(float a, float b, void* caller) {
  branch();
  if (running && running->holds_undefined && (is_marked(a) || is_marked(b)))
    report_undefined("a comparison depends on", site_of(caller));
}

}  // namespace

bool is_undefined_scalar(const void* value, Type type) {
  if (!running || !running->holds_undefined) return false;
  switch (type) {
    case Type::F16: return is_marked(*static_cast<const Half*>(value));
    case Type::BF16: return is_marked(*static_cast<const BFloat16*>(value));
    case Type::F32: return is_marked(*static_cast<const float*>(value));
    case Type::F64: return is_marked(*static_cast<const double*>(value));
    default: return false;
  }
}

void order_accesses_at(const void* address, AutoSync sync) { running->references[address] = sync; }

void waive_next_comparison() {
  if (running) running->waives_comparison = true;
}

void waive_accesses(size_t count) {
  if (running) running->waived_accesses = count;
}

// What a raw store wrote can only be seen afterwards.
void settle_raw_store() {
  RawStore store = std::exchange(pending, {});
  for (Type type : {Type::F16, Type::BF16, Type::F32, Type::F64})
    if (size_of(type) == store.bytes && is_undefined_scalar(store.address, type))
      set_state(store.address, store.bytes, true, store.at);
}

void scalar_load(const char* call, void* value, const void* address, Type type, Site at,
                 AutoSync sync, const Buffer* within) {
  size_t bytes = size_of(type);
  Instruction load(call, kScalarPipe, at, sync);
  check_alignment(call, address, bytes, at);
  bool readable = load.read(address, bytes, within);
  load.finish(access_cycles(address));
  if (!readable) return void(memset(value, 0, bytes));
  memcpy(value, address, bytes);
  if (!any_undefined(address, bytes)) return;
  if (!is_floating(type)) return report_undefined_load(call, address, at);
  running->holds_undefined = true;
  running->undefined_at = at;
  running->undefined_from = buffer_at(address);
  float marked = __builtin_bit_cast(float, kMarkedNan);
  if (type == Type::F16) *static_cast<Half*>(value) = marked;
  else if (type == Type::BF16) *static_cast<BFloat16*>(value) = marked;
  else if (type == Type::F32) *static_cast<float*>(value) = marked;
  else *static_cast<double*>(value) = marked;
}

void scalar_store(const char* call, void* address, const void* value, Type type, Site at,
                  AutoSync sync, const Buffer* within) {
  size_t bytes = size_of(type);
  Instruction store(call, kScalarPipe, at, sync);
  check_alignment(call, address, bytes, at);
  if (store.write(address, bytes, within)) {
    memcpy(address, value, bytes);
    set_state(address, bytes, is_undefined_scalar(value, type), at);
  }
  store.finish(access_cycles(address));
}

#define CALLER __builtin_return_address(0)
#define ACCESS_HOOKS(n)                                                          \
  void __tsan_read##n(void* address) { raw_element(address, n, false, CALLER); } \
  void __tsan_write##n(void* address) { raw_element(address, n, true, CALLER); }
#define COMPARISON_HOOKS(n)                         \
  void __sanitizer_cov_trace_cmp##n() { branch(); } \
  void __sanitizer_cov_trace_const_cmp##n() { branch(); }

extern "C" {
ACCESS_HOOKS(1)
ACCESS_HOOKS(2)
ACCESS_HOOKS(4)
ACCESS_HOOKS(8)
ACCESS_HOOKS(16)
COMPARISON_HOOKS(1)
COMPARISON_HOOKS(2)
COMPARISON_HOOKS(4)
void __sanitizer_cov_trace_cmp8() { branch(); }
void __sanitizer_cov_trace_const_cmp8(int64_t constant, int64_t value) {
  constant ? branch() : compare_with_zero(value, CALLER);
}
void __tsan_init() {}
void __tsan_vptr_update() {}
void __tsan_read_range(void* address, size_t bytes) { raw_access(address, bytes, false, CALLER); }
void __tsan_write_range(void* address, size_t bytes) { raw_access(address, bytes, true, CALLER); }
void __sanitizer_cov_trace_switch() { branch(); }
void __sanitizer_cov_trace_cmpf(float a, float b) { compare_floats(a, b, CALLER); }
void __sanitizer_cov_trace_cmpd(double a, double b) { compare_floats(a, b, CALLER); }

// For static variables and the standard library, in host code. Only one thread ever runs.
#define ATOMIC_HOOKS(n)                                                      \
  int##n##_t __tsan_atomic##n##_load(int##n##_t* at) { return *at; }         \
  void __tsan_atomic##n##_store(int##n##_t* at, int##n##_t to) { *at = to; } \
  int##n##_t __tsan_atomic##n##_fetch_add(int##n##_t* at, int##n##_t step) { \
    return std::exchange(*at, *at + step);                                   \
  }
ATOMIC_HOOKS(8)
ATOMIC_HOOKS(32)
ATOMIC_HOOKS(64)

void* __wrap_memmove(void* to, const void* from, size_t bytes) {
  raw_access(const_cast<void*>(from), bytes, false, CALLER);
  raw_access(to, bytes, true, CALLER);
  return memmove(to, from, bytes);
}
void* __wrap_memcpy(void*, const void*, size_t) noexcept __attribute__((alias("__wrap_memmove")));

void* __wrap_memset(void* to, int value, size_t bytes) {
  raw_access(to, bytes, true, CALLER);
  return memset(to, value, bytes);
}
}

}  // namespace sim
