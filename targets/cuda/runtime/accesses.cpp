// The kernel's loads and stores. It is compiled with -fsanitize=thread, but not linked with the
// sanitizer's library: the call that the compiler plants before each access arrives here instead.
#include "device.h"

extern "C" const char __executable_start[], _end[];

namespace gpu {

std::vector<Instruction*> instructions;
Range parameters;

namespace {

const char* const kAccessNames[] = {"a load", "a store", "an atomic"};

Instruction*& instructions_at(const void* code) {
  static auto table = reinterpret_cast<Instruction**>(sim::reserve(library.bytes * sizeof(void*), 0));
  return table[uintptr_t(code) - library.begin];
}

void check_host_access(const void* address, Access access, const void* code) {
  const Array* array = array_near(address);
  if (array && (!array->host_may_touch || array->freed))
    sim::fail(Fault::OutOfBounds, site_of(code), array, "%s by the host of %s, which %s",
              kAccessNames[int(access)], array->name, array->freed ? "has been freed" : "is on the device");
}

// The headers read the simulator's own variables: blockDim, say, or what a warp's lanes offered.
bool is_built_in(const void* address) { return address >= __executable_start && address < _end; }

// Null if the access is not to be counted.
[[gnu::noinline]] Instruction* look_up(char* address, uint32_t bytes, Access access, const void* code) {
  if (library.holds(address) || parameters.holds(address) || is_built_in(address)) return nullptr;
  const char* what = kAccessNames[int(access)];
  Instruction*& first = instructions_at(code);
  Array* array = array_near(address);
  if (!array)
    sim::fail(Fault::OutOfBounds, site_of(code), first ? first->array : nullptr,
              "%s at %#zx, which is far from every array on the device", what, uintptr_t(address));
  if (!check_bounds(what, *array, address, bytes, site_of(code))) return nullptr;
  if (access != Access::Load && !array->writable)
    sim::report(Fault::ReadOnly, site_of(code), array, "%s to %s, which is read-only", what, array->name);
  Instruction** link = &first;
  while (*link && ((*link)->array != array || (*link)->bytes != bytes || (*link)->access != access))
    link = &(*link)->next;
  Instruction* found = *link;
  if (found) *link = found->next;
  else found = instructions.emplace_back(new Instruction{code, array, access, bytes, uint32_t(instructions.size())});
  found->next = first;
  return first = found;
}

[[noreturn]] void report_misaligned(const Instruction& instruction, const char* address) {
  const Array& array = *instruction.array;
  sim::fail(Fault::Misaligned, site_of(instruction.code), &array,
            "%s of %u bytes at byte %td of %s is %zu bytes past a multiple of %u",
            kAccessNames[int(instruction.access)], instruction.bytes, address - array.data, array.name,
            uintptr_t(address) % instruction.bytes, instruction.bytes);
}

void observe(char* address, uint32_t bytes, Access access, const void* code) {
  Instruction* instruction = instructions_at(code);
  if (!instruction || instruction->bytes != bytes || instruction->access != access ||
      address < instruction->array->data || instruction->array->freed ||
      size_t(address - instruction->array->data) + bytes > instruction->array->bytes)
    if (!(instruction = look_up(address, bytes, access, code))) return;
  if (uintptr_t(address) & (bytes - 1)) report_misaligned(*instruction, address);

  int lane = running->number & (kLanes - 1);
  if (!instruction->lanes) uncounted.push_back(instruction);
  instruction->lanes |= 1u << lane;
  uint32_t execution = instruction->executions[lane]++;
  if (execution == instruction->requests.size()) instruction->requests.emplace_back();
  instruction->requests[execution].addresses[lane] = uintptr_t(address);

  if (instruction->array->writable) check_order(*instruction, address);
}

// Whether it is a thread's access to memory other than its own.
inline bool begin_access(const void* address, Access access, const void* code) {
  if (!running) return check_host_access(address, access, code), false;
  if (stacks.holds(address)) return false;
  if (access != Access::Load) settle_stores();
  // A struct's store is announced before the load that feeds it, and must not be settled early.
  if (--running->accesses_left < 0 && access != Access::Store) give_way();
  return true;
}

inline void observe_whole(const void* address, uint32_t bytes, Access access, const void* code) {
  if (begin_access(address, access, code)) observe((char*)address, bytes, access, code);
}

// For a struct with less alignment than size, or of more than 16 bytes, which moves in pieces.
void observe_pieces(const void* address, size_t bytes, Access access, const void* code) {
  if (!bytes || !begin_access(address, access, code)) return;
  size_t both = uintptr_t(address) | bytes;
  size_t piece = bytes > 16 && both % 16 == 0 ? 16 : std::min<size_t>(4, both & -both);
  for (size_t done = 0; done < bytes; done += piece) observe((char*)address + done, piece, access, code);
}

}  // namespace

// The lane keeps its turn, since what its warp offered lasts only until the next meeting.
void observe_for(const void* address, uint32_t bytes, Access access, const void* code) {
  if (access != Access::Load) settle_stores();
  observe((char*)address, bytes, access, code);
}

uint64_t atomic_load(const void* address, size_t bytes) {
  if (running && stacks.holds(address))
    sim::fail(Fault::BadArgument, site_of(CALLER), nullptr, "an atomic needs global or shared memory, not a local variable");
  observe_whole(address, bytes, Access::Atomic, CALLER);
  note_atomic();
  uint64_t value = 0;
  memcpy(&value, address, bytes);
  return value;
}

void atomic_store(void* address, size_t bytes, uint64_t value) { memcpy(address, &value, bytes); }

void copy_async(void* to, const void* from, size_t bytes, size_t zeros) {
  Site at = site_of(CALLER);
  const Array *target = array_near(to), *source = array_near(from);
  if ((bytes != 4 && bytes != 8 && bytes != 16) || zeros > bytes)
    sim::fail(Fault::BadArgument, at, target,
              "an asynchronous copy of %zu bytes, %zu of them zeros; expected 4, 8 or 16", bytes, zeros);
  if (!running || !target || !target->is_shared || (source && source->is_shared))
    sim::fail(Fault::BadArgument, at, target, "an asynchronous copy goes from global to shared memory");
  if (zeros < bytes && uintptr_t(from) % bytes)
    sim::fail(Fault::Misaligned, at, source, "an asynchronous copy of %zu bytes starts %zu bytes past a multiple of %zu",
              bytes, uintptr_t(from) % bytes, bytes);
  if (zeros) observe_pieces(from, bytes - zeros, Access::Load, CALLER);
  else observe_whole(from, bytes, Access::Load, CALLER);
  observe_whole(to, bytes, Access::Store, CALLER);
  memcpy(to, from, bytes - zeros);
  memset(static_cast<char*>(to) + bytes - zeros, 0, zeros);
  if (check_bounds("a store", *target, to, bytes, at))
    mark_copy(running->copies.emplace_back(Copy{to, bytes, running->batches}), true);
}

void commit_copies() {
  if (running) ++running->batches;
}

void await_copies(size_t batches_left) {
  if (!running) return;
  auto& copies = running->copies;
  auto copy = copies.begin();
  for (; copy != copies.end() && running->batches - copy->batch > batches_left; ++copy) mark_copy(*copy, false);
  copies.erase(copies.begin(), copy);
}

#define ACCESS_HOOKS(n)                                                                     \
  void __tsan_read##n(void* address) { observe_whole(address, n, Access::Load, CALLER); }   \
  void __tsan_write##n(void* address) { observe_whole(address, n, Access::Store, CALLER); }

extern "C" {
ACCESS_HOOKS(1)
ACCESS_HOOKS(2)
ACCESS_HOOKS(4)
ACCESS_HOOKS(8)
ACCESS_HOOKS(16)
void __tsan_init() {}
void __tsan_vptr_update() {}
void __tsan_read_range(void* address, size_t bytes) { observe_pieces(address, bytes, Access::Load, CALLER); }
void __tsan_write_range(void* address, size_t bytes) { observe_pieces(address, bytes, Access::Store, CALLER); }

// For host code: the guard of a static variable, and a shared pointer's count.
char __tsan_atomic8_load(const volatile char* address) { return *address; }
int64_t __tsan_atomic64_load(const volatile int64_t* address) { return *address; }
int __tsan_atomic32_fetch_add(int* address, int step) { return std::exchange(*address, *address + step); }

void* __wrap_memmove(void* to, const void* from, size_t bytes) {
  observe_pieces(from, bytes, Access::Load, CALLER);
  observe_pieces(to, bytes, Access::Store, CALLER);
  return memmove(to, from, bytes);
}
void* __wrap_memcpy(void*, const void*, size_t) __attribute__((alias("__wrap_memmove")));

void* __wrap_memset(void* to, int value, size_t bytes) {
  observe_pieces(to, bytes, Access::Store, CALLER);
  return memset(to, value, bytes);
}
}

}  // namespace gpu
