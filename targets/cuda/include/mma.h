// nvcuda::wmma. Which lane holds which element is unspecified; here it is as for mma.sync.
#pragma once

#include "cuda_runtime.h"

namespace nvcuda::wmma {

struct matrix_a;
struct matrix_b;
struct accumulator;
struct row_major;
struct col_major;
enum layout_t { mem_row_major, mem_col_major };

namespace precision {
struct tf32;
}

inline float __float_to_tf32(float x) { return gpu::to_tf32(x); }

template <class Use, int Rows, int Columns, int Terms, class T, class Layout = void>
class fragment {
  using Element = gpu::Element;
  template <class U>
  static constexpr bool is = std::is_same_v<T, U>;
  static constexpr bool kIsTotal = std::is_same_v<Use, accumulator>, kIsFirst = std::is_same_v<Use, matrix_a>;
  static constexpr bool kIsUsual = Terms == 16 && Rows * Columns == 256 && Rows >= 8 && Columns >= 8;
  static constexpr bool kIsForTf32 = Rows == 16 && Columns == 16 && Terms == 8;
  static constexpr int kRows = kIsTotal || kIsFirst ? Rows : Columns, kColumns = kIsTotal ? Columns : Terms;

  static_assert(is<double>  ? Rows == 8 && Columns == 8 && Terms == 4
                : kIsTotal ? (kIsUsual && (is<__half> || is<int> || is<float>)) || (kIsForTf32 && is<float>)
                : kIsUsual ? is<__half> || is<__nv_bfloat16> || is<signed char> || is<unsigned char>
                           : kIsForTf32 && is<precision::tf32>,
                "the simulator has no wmma::fragment of this shape and type");
  static_assert(kIsTotal ? std::is_void_v<Layout> : gpu::is_one_of<Layout, row_major, col_major>,
                "a factor's wmma::fragment takes row_major or col_major, and an accumulator's neither");

 public:
  using element_type = std::conditional_t<is<precision::tf32>, float, T>;
  using storage_element_type = element_type;
  // A factor of halves has 16 elements whatever its shape, so it holds some of them more than once.
  static constexpr int num_elements = is<__half> && !kIsTotal ? 16 : kRows * kColumns / 32;
  static constexpr int num_storage_elements = num_elements;

  element_type x[num_elements];

  fragment() { gpu::mark_unwritten(x, sizeof x); }

  gpu::Fragment described() const {
    constexpr Element element = is<__half>            ? Element::F16
                                : is<__nv_bfloat16>   ? Element::BF16
                                : is<precision::tf32> ? Element::TF32
                                : is<signed char>     ? Element::S8
                                : is<unsigned char>   ? Element::U8
                                : is<float>           ? Element::F32
                                : is<int>             ? Element::S32
                                                      : Element::F64;
    return {element, kIsTotal, kRows, kColumns, const_cast<element_type*>(x)};
  }
};

template <class Use, int m, int n, int k, class T, class Layout>
void fill_fragment(fragment<Use, m, n, k, T, Layout>& to,
                   const typename fragment<Use, m, n, k, T, Layout>::element_type& value) {
  for (auto& element : to.x) element = value;
}

template <class Use, int m, int n, int k, class T, class Layout, class = std::enable_if_t<!std::is_void_v<Layout>>>
void load_matrix_sync(fragment<Use, m, n, k, T, Layout>& to,
                      const typename fragment<Use, m, n, k, T, Layout>::element_type* from, unsigned ldm) {
  gpu::Fragment described = to.described();
  bool is_transposed = std::is_same_v<Use, matrix_a> != std::is_same_v<Layout, row_major>;
  gpu::move_fragment(described, (void*)from, ldm, is_transposed, false);
  for (int distinct = described.rows * k / 32, i = distinct; i < to.num_elements; ++i) to.x[i] = to.x[i - distinct];
}

template <int m, int n, int k, class T>
void load_matrix_sync(fragment<accumulator, m, n, k, T>& to, const gpu::Same<T>* from, unsigned ldm, layout_t layout) {
  gpu::move_fragment(to.described(), (void*)from, ldm, layout == mem_col_major, false);
}

template <int m, int n, int k, class T>
void store_matrix_sync(gpu::Same<T>* to, const fragment<accumulator, m, n, k, T>& from, unsigned ldm, layout_t layout) {
  gpu::move_fragment(from.described(), to, ldm, layout == mem_col_major, true);
}

template <int m, int n, int k, class D, class T, class LayoutA, class LayoutB, class C>
void mma_sync(fragment<accumulator, m, n, k, D>& d, const fragment<matrix_a, m, n, k, T, LayoutA>& a,
              const fragment<matrix_b, m, n, k, T, LayoutB>& b, const fragment<accumulator, m, n, k, C>& c,
              bool satf = false) {
  constexpr bool of_bytes = gpu::is_one_of<T, signed char, unsigned char>, of_halves = std::is_same_v<T, __half>;
  using Total = std::conditional_t<of_bytes, int, std::conditional_t<std::is_same_v<T, double>, double, float>>;
  using Narrow = std::conditional_t<of_halves, __half, Total>;
  static_assert(gpu::is_one_of<D, Total, Narrow> && gpu::is_one_of<C, Total, Narrow>,
                "wmma::mma_sync does not add such factors in such an accumulator");
  gpu::multiply_fragments("mma_sync", of_bytes || of_halves ? 75 : 80, d.described(), a.described(),
                          b.described(), c.described(), satf);
}

}  // namespace nvcuda::wmma
