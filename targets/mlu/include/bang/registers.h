// The vector registers of __mlu_vector__ functions. They are not in the guide: the calls mean what
// mlu-ops uses them for.
#pragma once

#include "bang/elementwise.h"

namespace bang {

constexpr unsigned kRegisterBytes = 256;

template <class T>
struct Register {
  static constexpr unsigned kLanes = kRegisterBytes / sizeof(T);
  alignas(T) char bytes[kRegisterBytes];
  SIM_API T& operator[](unsigned lane) { return reinterpret_cast<T*>(bytes)[lane]; }
};

void spend_register_step(const char* call, Site at);
void load_register(Type type, void* lanes, const void* src, unsigned count, Site at);
void store_register(Type type, void* dst, const void* lanes, unsigned count, Site at);

// A register's lane, or a scalar, in a type that holds any product of two.
template <class T>
using Wide = std::conditional_t<std::is_integral_v<T>, int64_t, float>;
template <class T, class Given>
SIM_API Wide<T> lane_of(const Given& scalar, unsigned) {
  return T(scalar);
}
template <class T>
SIM_API Wide<T> lane_of(const Register<T>& vector, unsigned lane) {
  return reinterpret_cast<const T*>(vector.bytes)[lane];
}

}  // namespace bang

using vv_float = bang::Register<float>;
using vv_half = bang::Register<half>;
using vv_int32 = bang::Register<int32_t>;
using vv_uint32 = bang::Register<uint32_t>;
using vv_int16 = bang::Register<int16_t>;
using vv_uint16 = bang::Register<uint16_t>;

SIM_API unsigned __vv_get_length() { return bang::kRegisterBytes; }

#define BANG_LANE(operand) bang::lane_of<T>(operand, i)
#define BANG_EACH_LANE(name, value)                                 \
  {                                                                 \
    bang::spend_register_step(#name, at);                           \
    for (unsigned i = 0; i < dst.kLanes; ++i) dst[i] = T(value);    \
  }
#define BANG_ON_REGISTERS(name, value)                                        \
  template <class T, class A, class B>                                        \
  SIM_API void name(bang::Register<T>& dst, const A& a, const B& b, SIM_AT)   \
      BANG_EACH_LANE(name, value)
BANG_ON_REGISTERS(__vv_index, BANG_LANE(a) + i * BANG_LANE(b))
BANG_ON_REGISTERS(__vv_add, BANG_LANE(a) + BANG_LANE(b))
BANG_ON_REGISTERS(__vv_sub, BANG_LANE(a) - BANG_LANE(b))
BANG_ON_REGISTERS(__vv_mul, BANG_LANE(a) * BANG_LANE(b))
BANG_ON_REGISTERS(__vv_mulh, BANG_LANE(a) * BANG_LANE(b) >> 8 * sizeof(T))
BANG_ON_REGISTERS(__vv_and, BANG_LANE(a) & BANG_LANE(b))
BANG_ON_REGISTERS(__vv_or, BANG_LANE(a) | BANG_LANE(b))
BANG_ON_REGISTERS(__vv_xor, BANG_LANE(a) ^ BANG_LANE(b))

template <class T, class A>
SIM_API void __vv_move(bang::Register<T>& dst, const A& a, SIM_AT)
    BANG_EACH_LANE(__vv_move, BANG_LANE(a))

template <class T, class A, class B, class C>
SIM_API void __vv_trixor(bang::Register<T>& dst, const A& a, const B& b, const C& c, SIM_AT)
    BANG_EACH_LANE(__vv_trixor, BANG_LANE(a) ^ BANG_LANE(b) ^ BANG_LANE(c))

template <class T>
SIM_API void __vv_load(bang::Register<T>& dst, const T* src,
                       unsigned count = bang::Register<T>::kLanes, SIM_AT) {
  bang::load_register(sim::type_of<T>, dst.bytes, src, count, at);
}

template <class T>
SIM_API void __vv_store(void* dst, const bang::Register<T>& src,
                        unsigned count = bang::Register<T>::kLanes, SIM_AT) {
  bang::store_register(sim::type_of<T>, dst, src.bytes, count, at);
}
