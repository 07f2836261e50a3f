// DumpTensor and failed assertions.
#include <cstdarg>
#include <cstdio>

#include "device.h"

namespace sim::ascend {

void dump_tensor(Type type, const void* data, uint32_t label, size_t count,
                 const AscendC::ShapeInfo* shape, Site at) {
  require_kernel(at);
  if (!data && mix.cubes && mix.vectors) return;  // It is on the other kind of core.
  auto* elements = static_cast<const char*>(data);
  const Buffer* buffer = buffer_at(data);
  size_t size = size_of(type);
  if (!buffer || elements < buffer->data || elements + count * size > buffer->data + buffer->bytes)
    return report(Fault::OutOfBounds, at, buffer,
                  "DumpTensor reads %zu bytes, and the tensor has fewer", count * size);
  const char* const positions[] = {"GM", "UB", "L1", "L0A", "L0B", "L0C", "BIAS", "FIXBUF"};
  int memory = kMemories - 1;
  while (memory && memories[memory].space != buffer->space) --memory;
  printf("DumpTensor: desc=%u, addr=%tx, data_type=%s, position=%s, dump_size=%zu\n", label,
         elements - data_of(buffer->space), name_of(type), positions[memory], count);
  std::vector<size_t> spans{count};  // The elements inside each pair of brackets, innermost first.
  if (shape && shape->shapeDim) {
    spans = {shape->shape[shape->shapeDim - 1]};
    for (int axis = shape->shapeDim - 1; axis--;)
      spans.push_back(spans.back() * shape->shape[axis]);
  }
  for (size_t i = 0; i < spans.back(); ++i) {
    for (size_t span : spans) printf(i % span ? "" : "[");
    const char* element = elements + i * size;
    if (i >= count) printf("-");
    else if (any_undefined(element, size)) printf("?");
    else if (type == Type::I64 || type == Type::U64)
      printf(type == Type::I64 ? "%ld" : "%lu", *reinterpret_cast<const int64_t*>(element));
    else printf(is_floating(type) ? "%f" : "%.0f", number_at(type, element));
    for (size_t span : spans) printf((i + 1) % span ? "" : "]");
    printf(i + 1 == spans.back() ? "\n" : (i + 1) % spans[0] ? ", " : ",\n");
  }
}

void fail_assertion(Site at, const char* condition, const char* format, ...) {
  char text[512];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  text[strcspn(text, "\n")] = 0;
  fail(Fault::Crash, at, nullptr, "the assertion `%s` failed%s%s", condition, *text ? ": " : "",
       text);
}

}  // namespace sim::ascend
