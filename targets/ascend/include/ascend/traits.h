// The library's small copy of the C++ standard library, its type traits, and layouts.
#pragma once

#include <tuple>

#include "ascend/kernel.h"

namespace AscendC {
namespace Std {

using std::bool_constant, std::false_type, std::integral_constant, std::true_type;
using std::declval, std::forward, std::index_sequence, std::make_index_sequence, std::move;
using std::forward_as_tuple, std::get, std::make_tuple, std::tie, std::tuple;
using std::is_same, std::is_same_v, std::is_void, std::is_void_v, std::is_integral,
    std::is_integral_v, std::is_floating_point, std::is_floating_point_v, std::is_array,
    std::is_array_v, std::is_pointer, std::is_pointer_v, std::is_reference, std::is_reference_v,
    std::is_const, std::is_const_v, std::is_base_of, std::is_base_of_v, std::is_convertible,
    std::is_convertible_v, std::is_function, std::is_function_v, std::is_signed, std::is_signed_v,
    std::is_unsigned, std::is_unsigned_v, std::tuple_size, std::tuple_size_v, std::enable_if,
    std::enable_if_t, std::conditional, std::conditional_t, std::decay, std::decay_t,
    std::remove_const, std::remove_const_t, std::remove_volatile, std::remove_volatile_t,
    std::remove_cv, std::remove_cv_t, std::remove_reference, std::remove_reference_t,
    std::remove_pointer, std::remove_pointer_t, std::add_const, std::add_const_t, std::add_volatile,
    std::add_volatile_t, std::add_cv, std::add_cv_t, std::add_pointer, std::add_pointer_t,
    std::add_lvalue_reference, std::add_lvalue_reference_t, std::add_rvalue_reference,
    std::add_rvalue_reference_t, std::tuple_element, std::tuple_element_t;

template <size_t Value>
using Int = integral_constant<size_t, Value>;
template <class T>
using remove_cvref_t = remove_cv_t<remove_reference_t<T>>;
template <class T, class... Options>
inline constexpr bool is_one_of_v = (is_same_v<T, Options> || ...);
template <class T>
inline constexpr bool is_tuple_v = false;
template <class... T>
inline constexpr bool is_tuple_v<tuple<T...>> = true;
template <class T>
using is_tuple = bool_constant<is_tuple_v<T>>;

template <class T, class U>
constexpr auto min(const T& a, const U& b) {
  return a < b ? a : b;
}
template <class T, class U>
constexpr auto max(const T& a, const U& b) {
  return a > b ? a : b;
}
template <class T>
T abs(T value) {
  return value < 0 ? T(-value) : value;
}
template <class T>
T sqrt(T value) {
  return __builtin_sqrt(value);
}

}  // namespace Std

template <bool Condition, class T, class U>
using Conditional = std::conditional<Condition, T, U>;
template <class T, class... Options>
SIM_API constexpr bool SupportType() {
  return Std::is_one_of_v<T, Options...>;
}
template <class T>
using SizeOfBits = std::integral_constant<uint32_t, std::is_same_v<T, int4b_t> ? 4 : 8 * sizeof(T)>;

// ---- Layouts. A shape is a tuple of extents, or of further shapes.

template <class... T>
using Shape = std::tuple<T...>;
template <class... T>
using Stride = std::tuple<T...>;
template <class... T>
using Coord = std::tuple<T...>;

#define SIM_MAKE(name)                            \
  template <class... T>                           \
  SIM_API constexpr auto name(const T&... part) { \
    return std::tuple<T...>(part...);             \
  }
SIM_MAKE(MakeShape)
SIM_MAKE(MakeStride)
SIM_MAKE(MakeCoord)
#undef SIM_MAKE

template <class T>
SIM_API constexpr size_t elements_in(const T& shape) {
  if constexpr (!Std::is_tuple_v<T>) return shape;
  else return std::apply([](auto... part) { return (elements_in(part) * ... * 1); }, shape);
}

// The first axis is the one that a single number counts through fastest.
template <size_t Axis = 0, class At, class ShapeType, class StrideType>
SIM_API constexpr size_t Crd2Idx(const At& at, const ShapeType& shape, const StrideType& stride) {
  if constexpr (!Std::is_tuple_v<ShapeType>) {
    return at * stride;
  } else if constexpr (Axis == std::tuple_size_v<ShapeType>) {
    return 0;
  } else if constexpr (Std::is_tuple_v<At>) {
    return Crd2Idx(std::get<Axis>(at), std::get<Axis>(shape), std::get<Axis>(stride)) +
           Crd2Idx<Axis + 1>(at, shape, stride);
  } else {
    size_t extent = elements_in(std::get<Axis>(shape));
    bool is_last = Axis + 1 == std::tuple_size_v<ShapeType>;
    return Crd2Idx(is_last ? at : at % extent, std::get<Axis>(shape), std::get<Axis>(stride)) +
           Crd2Idx<Axis + 1>(at / extent, shape, stride);
  }
}

template <class ShapeType, class StrideType>
struct Layout {
  ShapeType shape;
  StrideType stride;
  SIM_API constexpr Layout(const ShapeType& shape = {}, const StrideType& stride = {})
      : shape(shape), stride(stride) {}
  SIM_API constexpr const Layout& layout() const { return *this; }
  SIM_API constexpr const ShapeType& GetShape() const { return shape; }
  SIM_API constexpr const StrideType& GetStride() const { return stride; }
  SIM_API constexpr size_t GetSize() const { return elements_in(shape); }
  template <class At>
  SIM_API constexpr size_t operator()(const At& at) const {
    return Crd2Idx(at, shape, stride);
  }
};

template <class ShapeType, class StrideType>
SIM_API constexpr auto MakeLayout(const ShapeType& shape, const StrideType& stride) {
  return Layout<ShapeType, StrideType>(shape, stride);
}
template <class At, class ShapeType, class StrideType>
SIM_API constexpr size_t Crd2Idx(const At& at, const Layout<ShapeType, StrideType>& layout) {
  return layout(at);
}
template <class T>
inline constexpr bool is_layout_v = false;
template <class ShapeType, class StrideType>
inline constexpr bool is_layout_v<Layout<ShapeType, StrideType>> = true;
template <class T>
using is_layout = std::bool_constant<is_layout_v<std::remove_cv_t<T>>>;

// In place of a tensor's element type, it adds a position and a layout.
enum class TPosition : uint8_t;
template <class T, TPosition Position = TPosition(), class Form = Layout<Shape<>, Stride<>>>
struct TensorTrait {
  using LiteType = T;
  using LiteLayoutType = Form;
  static constexpr TPosition tPos = Position;
  Form layout;
  SIM_API constexpr TensorTrait(const Form& layout = {}) : layout(layout) {}
  SIM_API constexpr const Form& GetLayout() const { return layout; }
  SIM_API void SetLayout(const Form& other) { layout = other; }
};

template <class T, TPosition Position, class Form>
SIM_API constexpr auto MakeTensorTrait(const Form& layout) {
  return TensorTrait<T, Position, Form>(layout);
}
template <class T>
struct is_tensorTrait : std::false_type {
  using Element = T;
};
template <class T, TPosition Position, class Form>
struct is_tensorTrait<TensorTrait<T, Position, Form>> : std::true_type {
  using Element = T;
};
template <class T>
inline constexpr bool is_tensorTrait_v = is_tensorTrait<T>::value;
template <class T>
using PrimT = typename is_tensorTrait<T>::Element;

}  // namespace AscendC

template <class T, AscendC::TPosition Position, class Form>
inline constexpr sim::Type sim::type_of<AscendC::TensorTrait<T, Position, Form>> = sim::type_of<T>;
