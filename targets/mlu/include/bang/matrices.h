// The matrix unit: convolutions and products of a tensor in NRAM with filters in WRAM.
#pragma once

#include "bang/language.h"

namespace bang {

// The source is [height, width, inputs], and the filters are [outputs, rows, columns, inputs].
struct Convolution {
  unsigned inputs, height, width, rows, columns, stride_width, stride_height, outputs;
};
struct Dilation {
  unsigned width = 1, height = 1, result_width = 1, result_height = 1;
};
struct Typed {
  const void* data;
  Type type;
  template <class T>
  SIM_API Typed(const T* data) : data(data), type(type_of<T>) {}
};
// What joins the sums: a vector for every pixel, or a tensor of the result's shape.
struct Extra {
  const void *bias = nullptr, *addend = nullptr, *factor = nullptr;
};

void convolve(const char* call, Typed dst, Typed src, Typed filters, Extra extra, Convolution shape,
              int position, Dilation dilation, Site at);
void reshape_filters(Type type, void* dst, const void* src, unsigned filters, size_t elements,
                     Site at);

// Integers have a position, the power of two that scales the sums. Floats have none.
template <class T>
using IfInteger = std::enable_if_t<std::is_integral_v<T>>;
template <class T>
using IfFloat = std::enable_if_t<!std::is_integral_v<T>>;

}  // namespace bang

#define BANG_SHAPE                                                                 \
  unsigned inputs, unsigned height, unsigned width, unsigned rows, unsigned columns, \
      unsigned stride_width, unsigned stride_height, unsigned outputs
#define BANG_DILATION                                            \
  unsigned dilation_width = 1, unsigned dilation_height = 1, \
           unsigned result_dilation_width = 1, unsigned result_dilation_height = 1
#define BANG_CONVOLVE(name, extra, position)                                                       \
  bang::convolve(#name, dst, src, filters, extra,                                                  \
                 {inputs, height, width, rows, columns, stride_width, stride_height, outputs},     \
                 position,                                                                         \
                 {dilation_width, dilation_height, result_dilation_width, result_dilation_height}, \
                 at)

template <class S, class F>
SIM_API bang::IfFloat<S> __bang_conv(float* dst, const S* src, const F* filters, BANG_SHAPE,
                                     BANG_DILATION, SIM_AT) {
  BANG_CONVOLVE(__bang_conv, {}, 0);
}
template <class D, class S, class F>
SIM_API bang::IfInteger<S> __bang_conv(D* dst, const S* src, const F* filters, BANG_SHAPE,
                                       int position, BANG_DILATION, SIM_AT) {
  BANG_CONVOLVE(__bang_conv, {}, position);
}
template <class D, class S, class F>
SIM_API bang::IfInteger<S> __bang_conv(D* dst, const S* src, const F* filters, const D* bias,
                                       BANG_SHAPE, int position, BANG_DILATION, SIM_AT) {
  BANG_CONVOLVE(__bang_conv, {bias}, position);
}
template <class S, class F>
SIM_API bang::IfFloat<S> __bang_conv_partial(float* dst, const S* src, const F* filters,
                                             const float* partial, BANG_SHAPE, BANG_DILATION,
                                             SIM_AT) {
  BANG_CONVOLVE(__bang_conv_partial, (bang::Extra{nullptr, partial}), 0);
}
template <class D, class S, class F>
SIM_API bang::IfInteger<S> __bang_conv_partial(D* dst, const S* src, const F* filters,
                                               const D* partial, BANG_SHAPE, int position,
                                               BANG_DILATION, SIM_AT) {
  BANG_CONVOLVE(__bang_conv_partial, (bang::Extra{nullptr, partial}), position);
}

// The second matrix is stored by columns, so each column is a filter.
#define BANG_MULTIPLY(name, extra, m, k, n, position) \
  bang::convolve(#name, dst, src, filters, extra, {k, m, 1, 1, 1, 1, 1, n}, position, {}, at)

template <class T>
SIM_API bang::IfFloat<T> __bang_matmul(float* dst, const T* src, const T* filters, unsigned m,
                                       unsigned k, unsigned n, SIM_AT) {
  BANG_MULTIPLY(__bang_matmul, {}, m, k, n, 0);
}
template <class D, class S, class F>
SIM_API bang::IfInteger<S> __bang_matmul(D* dst, const S* src, const F* filters, unsigned m,
                                         unsigned k, unsigned n, int position, SIM_AT) {
  BANG_MULTIPLY(__bang_matmul, {}, m, k, n, position);
}
template <class D, class S, class F>
SIM_API bang::IfInteger<S> __bang_matmul(D* dst, const S* src, const F* filters, const D* addend,
                                         unsigned m, unsigned k, unsigned n, int position, SIM_AT) {
  BANG_MULTIPLY(__bang_matmul, (bang::Extra{nullptr, addend}), m, k, n, position);
}

// Not in the guide. Filters of one input, which mlu-ops sets to 1, spread each element of `src`
// over a row, and that multiplies `factor`.
template <class = void>
SIM_API void __bang_expand_channel_mul(float* dst, const float* src, const float* filters,
                                       const float* factor, unsigned rows, unsigned channels,
                                       SIM_AT) {
  BANG_MULTIPLY(__bang_expand_channel_mul, (bang::Extra{nullptr, nullptr, factor}), rows, 1,
                channels, 0);
}
template <class = void>
SIM_API void __bang_expand_channel_mul_add(float* dst, const float* src, const float* filters,
                                           const float* factor, const float* addend, unsigned rows,
                                           unsigned channels, SIM_AT) {
  BANG_MULTIPLY(__bang_expand_channel_mul_add, (bang::Extra{nullptr, addend, factor}), rows, 1,
                channels, 0);
}

template <class T>
SIM_API void __bang_reshape_filter(T* dst, const T* src, unsigned n, unsigned h, unsigned w,
                                   unsigned c, SIM_AT) {
  bang::reshape_filters(sim::type_of<T>, dst, src, n, size_t(h) * w * c, at);
}
