// Moves vectors between memory and the lanes that calls compute in.
#include "machine.h"

namespace bang {
namespace {

// Operands may lie at any address.
template <class Stored>
struct __attribute__((packed)) Unaligned {
  Stored value;
};

template <class Visitor>
void visit_integer(Type type, Visitor visit) {
  switch (type) {
    case Type::I8: return visit(int8_t());
    case Type::I16: return visit(int16_t());
    case Type::U16: return visit(uint16_t());
    case Type::I32: return visit(int32_t());
    case Type::U32: return visit(uint32_t());
    default: return visit(uint8_t());
  }
}

template <class Stored, class Lane, class Widen>
void widen(std::vector<Lane>& lanes, const void* address, Widen convert) {
  auto stored = static_cast<const Unaligned<Stored>*>(address);
  for (Lane& lane : lanes) lane = convert(stored++->value);
}

template <class Stored, class Lane, class Narrow>
void narrow(const std::vector<Lane>& lanes, void* address, Narrow convert) {
  auto stored = static_cast<Unaligned<Stored>*>(address);
  for (Lane lane : lanes) stored++->value = convert(lane);
}

void load_values(std::vector<uint8_t>& lanes, Type, const void* address) {
  memcpy(lanes.data(), address, lanes.size());
}

void store_values(const std::vector<uint8_t>& lanes, Type, void* address) {
  memcpy(address, lanes.data(), lanes.size());
}

void load_values(std::vector<float>& lanes, Type type, const void* address) {
  if (type == Type::F32) memcpy(lanes.data(), address, lanes.size() * sizeof(float));
  else widen<uint16_t>(lanes, address, [table = widened(type)](auto bits) { return table[bits]; });
}

void store_values(const std::vector<float>& lanes, Type type, void* address) {
  if (type == Type::F32) memcpy(address, lanes.data(), lanes.size() * sizeof(float));
  else if (type == Type::F16)
    narrow<uint16_t>(lanes, address, [](float x) { return sim::to_half_bits(x); });
  else narrow<uint16_t>(lanes, address, [](float x) { return sim::to_bfloat16_bits(x); });
}

void load_values(std::vector<int64_t>& lanes, Type type, const void* address) {
  visit_integer(
      type, [&](auto zero) { widen<decltype(zero)>(lanes, address, [](auto x) { return x; }); });
}

void store_values(const std::vector<int64_t>& lanes, Type type, void* address) {
  visit_integer(
      type, [&](auto zero) { narrow<decltype(zero)>(lanes, address, [](auto x) { return x; }); });
}

template <class T>
void repeat(std::vector<T>& items, size_t count) {
  size_t done = items.size();
  if (done == 0) return;
  items.resize(count);
  for (; done < count; done *= 2)
    std::copy_n(items.begin(), std::min(done, count - done), items.begin() + done);
}

}  // namespace

template <class Lane>
Lanes<Lane>::Lanes(Type type, const void* address, size_t count) : values(count) {
  load_values(values, type, address);
  size_t width = sim::size_of(type);
  if (!sim::any_undefined(address, count * width)) return;
  const uint8_t* bits = sim::undefined_bits(address);
  undefined.resize(count);
  for (uint8_t& lane : undefined)
    for (size_t byte = 0; byte < width; ++byte) lane |= *bits++;
}

template <class Lane>
void Lanes<Lane>::store(Type type, void* address) const {
  store_values(values, type, address);
  uint8_t* bits = sim::undefined_bits(address);
  if (!bits) return;
  size_t width = sim::size_of(type);
  memset(bits, 0, values.size() * width);
  for (size_t i = 0; i < undefined.size(); ++i)
    if (undefined[i]) memset(bits + i * width, 0xFF, width);
}

template <class Lane>
void Lanes<Lane>::repeat_to(size_t count) {
  repeat(values, count);
  repeat(undefined, count);
}

template <class Lane>
void Lanes<Lane>::inherit_undefined(const Lanes& operand) {
  if (operand.undefined.empty()) return;
  undefined.resize(values.size());
  for (size_t i = 0; i < undefined.size(); ++i) undefined[i] |= operand.undefined[i];
}

template <class Lane>
void Lanes<Lane>::set_undefined(size_t index) {
  undefined.resize(values.size());
  undefined[index] = 1;
}

template struct Lanes<uint8_t>;
template struct Lanes<float>;
template struct Lanes<int64_t>;

const float* widened(Type type) {
  static std::vector<float> tables[2];
  std::vector<float>& table = tables[type == Type::F16];
  for (size_t bits = table.size(); bits <= UINT16_MAX; ++bits)
    table.push_back(type == Type::F16 ? sim::from_half_bits(bits) : sim::from_bfloat16_bits(bits));
  return table.data();
}

float rounded_to(Type type, float value) {
  return type == Type::F32   ? value
         : type == Type::F16 ? float(half(value))
                             : float(bfloat16_t(value));
}

}  // namespace bang
