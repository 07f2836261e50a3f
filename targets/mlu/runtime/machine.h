// What the files of the MLU's runtime have in common.
#pragma once

#include <algorithm>
#include <cstdarg>
#include <cstring>
#include <functional>
#include <numeric>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "bang.h"
#include "sim/core.h"

namespace bang {

using sim::Fault;

enum Pipe { kScalar, kIo, kMove, kCompute };  // As in chips.py.
constexpr int kMemoryCoreId = 0x80;

// The figures and options that are read at every call.
struct Machine {
  bool is_370 = sim::figure("bang_arch") == 372;
  bool auto_sync = sim::option("auto_sync"), lenient = sim::option("lenient");
  int cluster_cores = sim::figure("cluster_cores");
  size_t vector_bytes = sim::figure("vector_bytes"), granule = sim::figure("memory_granule");
  unsigned max_segments = sim::figure("max_segments");
  double start_cycles = sim::figure("start_cycles"), segment_cycles = sim::figure("segment_cycles");
};
const Machine& machine();

inline size_t ceil_div(size_t a, size_t b) { return (a + b - 1) / b; }
inline size_t steps_for(size_t bytes) { return ceil_div(bytes, machine().vector_bytes); }
// In a run that only estimates, integers are still worked out, since they may be addresses.
inline bool skips(Type type) { return !sim::computes() && sim::is_floating(type); }
inline bool bit_at(const void* bits, size_t i) {
  return static_cast<const uint8_t*>(bits)[i / 8] >> i % 8 & 1;
}

// ---- tasks.cpp

void refresh_built_in_variables();  // Other cores run during a barrier, and change them.
double cycles_so_far();             // When the last launch ended.

// ---- variables.cpp

void prepare_variables(const void* kernel_code);  // Before each launch.
void initialise_variables();                      // At the start of each task.
bool has_shared_variables();
void reserve_table(const char* call, size_t bytes, Site at);
const char* name_of(Memory memory);
size_t declared_bytes(const void* address);  // Of the on-chip variable there.
const sim::Buffer* buffer_of(const void* address);  // Also for an address that has strayed from it.

// ---- synchronisation.cpp

sim::AutoSync ordering(bool async);
// A delay that orders nothing: the checks must not rely on it.
void delay(int pipe, int until_done);

// ---- call.cpp

// When a result may share bytes with an operand. It may never overwrite what is still to be read.
enum class Overlap { Allowed, IfLenient, Never };

struct Range {
  const void* data;
  size_t count, width;
};

// One call by the kernel. Once a check has failed, or on a core that skips the call, it is false
// and its methods do nothing. It takes its place in its pipe when it goes out of scope.
class Call {
 public:
  enum Runner { kComputeCore, kMemoryCore };
  Call(const char* name, sim::Cost cost, Site at, bool async = false, Runner runner = kComputeCore);
  Call(const char* name, Type type, Site at) : Call(name, sim::cost_of(name, type, at), at) {}
  ~Call();
  explicit operator bool() const { return proceeds_; }

  // The message follows the call's name.
  void require(bool holds, const char* format, ...) __attribute__((format(printf, 3, 4)));
  void require(bool holds, Fault fault, const void* operand, const char* format, ...)
      __attribute__((format(printf, 5, 6)));
  void require_positive(unsigned value, const char* what);
  void require_in(Memory memory, const void* address, const char* role);
  void require_initialised(const void* address, size_t bytes, const char* what_depends);
  void require_bits_initialised(const void* address, size_t bits, const char* what_depends);
  void require_apart(Range result, Range operand, Overlap rule, const char* role);

  // A vector in NRAM.
  void read(const void* address, size_t bytes, const char* role = "the source");
  void write(void* address, size_t bytes);
  // Any memory; `origin` is the pointer that the kernel gave, which decides the bounds.
  enum Access { kRead, kWrite, kUpdate };
  void touch(Access access, const void* address, size_t bytes, const void* origin);

  void spend_steps(double steps) { busy_ += steps * cost_.step_cycles; }
  void spend_cycles(double cycles) { busy_ += cycles; }
  void blocks_until_done() { blocks_ = true; }
  sim::Instruction& instruction() { return *instruction_; }

 private:
  void reject(Fault fault, const void* operand, const char* format, va_list arguments);

  const char* name_;
  sim::Cost cost_;
  Site at_;
  std::optional<sim::Instruction> instruction_;
  double busy_;
  bool proceeds_, blocks_ = false;
};

// ---- lanes.cpp

// A vector's elements, widened for computing, and which of them are uninitialised. A call loads
// all its operands before it stores, so an overlap that passed the checks gives the right result.
template <class Lane>
struct Lanes {
  std::vector<Lane> values;
  std::vector<uint8_t> undefined;  // Empty if all are initialised.

  explicit Lanes(size_t count = 0) : values(count) {}
  Lanes(Type type, const void* address, size_t count);
  void store(Type type, void* address) const;
  void repeat_to(size_t count);
  void inherit_undefined(const Lanes& operand);
  void set_undefined(size_t index);
  bool is_undefined(size_t index) const { return !undefined.empty() && undefined[index]; }
};

// As a result of this floating-point type would be.
float rounded_to(Type type, float value);
const float* widened(Type type);  // A 16-bit float's value, by its bits.

// ---- conversions.cpp

void convert_vector(Conversion conversion, void* dst, const void* src, size_t count, double scale);

// ---- elementwise.cpp

struct Step {
  Op op;
  Operand operand;
};
void combine_floats(Op op, Lanes<float>& a, const Lanes<float>& b);
// Several operations in one pass.
void chain(const char* call, Type type, void* dst, const void* a, const std::vector<Step>& steps,
           unsigned count, Site at);

// ---- rearranging.cpp

// Finishes a filter: stores the chosen elements side by side, and returns their number.
unsigned pack(Call& call, Type type, void* dst, const void* src, const std::vector<bool>& chosen);

}  // namespace bang
