// The device's math library.
#include "machine.h"

namespace bang {

#define DEFINE(name, value) \
  double library_##name(double x, double y) { return value; }
BANG_LIBRARY(DEFINE, DEFINE)
#undef DEFINE

void map_function(const char* name, Function function, Type type, void* dst, const void* a,
                  const void* b, int count, Site at) {
  Call call(name, sim::cost_of("__cn_vector", type, at), at);
  Range result{dst, unsigned(count), sim::size_of(type)};
  call.require_positive(count, "a count");
  for (const void* source : {a, b}) {
    if (!source) continue;
    call.read(source, result.count * result.width);
    call.require_apart(result, {source, result.count, result.width}, Overlap::Allowed, "a source");
  }
  call.write(dst, result.count * result.width);
  if (!call) return;
  call.spend_steps(steps_for(result.count * result.width));
  if (skips(type)) return;
  Lanes<float> x(type, a, count), y(type, b ? b : a, count);
  for (int i = 0; i < count; ++i) x.values[i] = function(x.values[i], y.values[i]);
  x.inherit_undefined(y);
  x.store(type, dst);
}

}  // namespace bang
