// The high-level library's calls on the rows of a matrix. Each computes in double and rounds once.
#include "device.h"

namespace sim::ascend {
namespace {

struct Number {
  double value = 0;
  bool undefined = false;
};

struct Numbers {
  std::vector<Number> elements;
  size_t columns;
  Number& operator()(size_t row, size_t column = 0) { return elements[row * columns + column]; }
};

// One call, timed by the elements of its largest operand.
class RowCall {
 public:
  RowCall(const char* name, Type type, Matrix shape, Site at)
      : call(name, cost_of(name, type, at), shape.rows * shape.pitch, size_of(type), at) {
    call.ok &= shape.rows && shape.columns &&
               check_range(name, "a row's length", shape.columns, 0, shape.pitch, at);
  }

  // Checks an operand, with the padding between its rows.
  bool touch(const char* role, const View& view, size_t size, Matrix shape, bool writes) {
    size_t bytes = ((shape.rows - 1) * shape.pitch + shape.columns) * size;
    return call.ok = call.ok && check_local(call.name, role, view, call.at) &&
                     (writes ? call.instruction.write(view.data, bytes, view.buffer)
                             : call.instruction.read(view.data, bytes, view.buffer));
  }

  // Empty when the call is not computed.
  Numbers read(const char* role, Type type, const View& view, Matrix shape) {
    size_t size = size_of(type);
    if (!touch(role, view, size, shape, false) || !computes()) return {};
    Numbers numbers{{}, shape.columns};
    for (size_t row = 0; row < shape.rows; ++row)
      for (size_t column = 0; column < shape.columns; ++column) {
        const char* element = view.data + (row * shape.pitch + column) * size;
        numbers.elements.push_back({number_at(type, element), !all_zero(state_of(element), size)});
      }
    return numbers;
  }

  void write(const char* role, Type type, const View& view, Matrix shape,
             const std::function<Number(size_t, size_t)>& number) {
    size_t size = size_of(type);
    if (!touch(role, view, size, shape, true) || !computes()) return;
    for (size_t row = 0; row < shape.rows; ++row)
      for (size_t column = 0; column < shape.columns; ++column) {
        char* element = view.data + (row * shape.pitch + column) * size;
        Number result = number(row, column);
        put_number(type, element, result.value), mark_state(element, size, result.undefined);
      }
  }

  // After the reads. True if there are numbers to compute.
  bool start(Work work, std::initializer_list<const View*> operands) {
    if (call.ok) call.use_work(work, operands);
    return call.ok && computes();
  }

  Call call;
};

Number folded(Fold fold, Number a, Number b) {
  double x = a.value, y = b.value;
  return {fold == Fold::Sum || fold == Fold::Mean  ? x + y
          : fold == Fold::Prod                     ? x * y
          : fold == Fold::Max || fold == Fold::Any ? maximum(x, y)
                                                   : minimum(x, y),
          a.undefined || b.undefined};
}

Number dot(const Number* a, const Number* b, size_t count) {
  Number sum;
  for (size_t i = 0; i < count; ++i) sum = folded(Fold::Sum, sum, folded(Fold::Prod, a[i], b[i]));
  return sum;
}

void require_whole_blocks(const char* call, Type type, size_t elements, Site at) {
  if (elements * size_of(type) % kBlock)
    report(Fault::Misaligned, at, nullptr,
           "%s: rows are %zu bytes apart; expected a multiple of 32", call,
           elements * size_of(type));
}

}  // namespace

void fold_axis(const char* name, Fold fold, bool last_axis, Type type, const View& dst,
               const View& src, Matrix shape, Work work, Site at) {
  RowCall rows(name, type, shape, at);
  require_whole_blocks(name, type, shape.pitch, at);
  Numbers x = rows.read("src", type, src, shape);
  size_t kept = last_axis ? shape.rows : shape.columns,
         length = last_axis ? shape.columns : shape.rows;
  rows.start(work, {&dst, &src});
  rows.write("dst", type, dst, {1, kept, kept}, [&](size_t, size_t i) {
    auto element = [&](size_t step) { return last_axis ? x(i, step) : x(step, i); };
    Number total = element(0);
    for (size_t step = 1; step < length; ++step) total = folded(fold, total, element(step));
    return Number{total.value / (fold == Fold::Mean ? length : 1), total.undefined};
  });
}

void add_up(Type type, bool last_axis, const View& dst, const View* last_row, const View& src,
            Matrix shape, Work work, Site at) {
  RowCall rows("CumSum", type, shape, at);
  require_whole_blocks("CumSum", type, shape.pitch, at);
  Numbers x = rows.read("src", type, src, shape);
  rows.start(work, {&dst, &src, last_row});
  rows.write("dst", type, dst, shape, [&](size_t row, size_t column) {
    if (last_axis ? column : row)
      x(row, column) = folded(Fold::Sum, x(row - !last_axis, column - last_axis), x(row, column));
    return x(row, column);
  });
  if (last_row)
    rows.write("lastRow", type, *last_row, {1, shape.columns, shape.pitch},
               [&](size_t, size_t column) { return x(shape.rows - 1, column); });
}

void broadcast(Type type, const View& dst, const View& src, int rank, int axis, const uint32_t* to,
               const uint32_t* from, Work work, Site at) {
  const char* name = "Broadcast";
  if (!check_range(name, "dim", rank, 1, 2, at) ||
      !check_range(name, "axis", axis, 0, rank - 1, at))
    return;
  auto matrix = [&](const uint32_t* extents) {
    return Matrix{rank == 2 ? extents[0] : 1, extents[rank - 1], extents[rank - 1]};
  };
  Matrix out = matrix(to), in = matrix(from);
  for (int other = 0; other < rank; ++other)
    if (from[other] != to[other] && (other != axis || from[other] != 1))
      return report(Fault::BadArgument, at, nullptr,
                    "Broadcast: axis %d has %u elements in src and %u in dst", other, from[other],
                    to[other]);
  if (in.rows < out.rows && in.columns > 1) require_whole_blocks(name, type, in.pitch, at);
  size_t size = size_of(type);
  RowCall rows(name, type, out, at);
  if (!rows.touch("src", src, size, in, false) || !rows.touch("dst", dst, size, out, true)) return;
  rows.call.check_disjoint(dst.data, out.rows * out.pitch * size, src, src.data,
                           in.rows * in.pitch * size);
  rows.start(work, {&dst, &src});
  for (size_t row = 0; row < out.rows; ++row)
    for (size_t column = 0; column < out.columns; column += in.columns)
      move_bytes(dst.data + (row * out.pitch + column) * size,
                 src.data + row % in.rows * in.pitch * size, in.columns * size);
}

void select_by_bytes(Type type, const View& dst, Second unset, Second set, const View& mask,
                     const AscendC::SelectWithBytesMaskShapeInfo& sizes, Work work, Site at) {
  Matrix shape{sizes.firstAxis, sizes.srcLastAxis, sizes.srcLastAxis};
  RowCall rows("SelectWithBytesMask", type, shape, at);
  require_whole_blocks(rows.call.name, type, shape.pitch, at);
  const View* tensor = unset.tensor ?: set.tensor;
  const void* scalar = unset.scalar ?: set.scalar;
  Numbers x = rows.read("src", type, *tensor, shape);
  Numbers choices =
      rows.read("mask", Type::U8, mask, {shape.rows, shape.columns, sizes.maskLastAxis});
  Number other{number_at(type, scalar), is_undefined_scalar(scalar, type)};
  rows.start(work, {&dst, tensor, &mask});
  rows.write("dst", type, dst, shape, [&](size_t row, size_t column) {
    Number choice = choices(row, column),
           chosen = !choice.value == !set.tensor ? x(row, column) : other;
    return Number{chosen.value, chosen.undefined || choice.undefined};
  });
}

Matrix softmax_shape(AscendC::SoftMaxShapeInfo given, const AscendC::ShapeInfo& source,
                     const SoftMaxTiling& tiling) {
  if (given.srcK) return {given.srcM, given.oriSrcK, given.srcK};
  if (!source.shapeDim) return {tiling.srcM, tiling.srcK, tiling.srcK};
  size_t pitch = source.shape[source.shapeDim - 1];
  return {pitch ? GetShapeSize(source) / pitch : 0,
          source.originalShapeDim ? source.originalShape[source.originalShapeDim - 1] : pitch,
          pitch};
}

void softmax(const Softmax& given, Matrix shape, Work work, Site at) {
  RowCall rows(given.call, given.type, shape, at);
  require_whole_blocks(given.call, given.type, shape.pitch, at);
  Matrix firsts{shape.rows, 1, given.copies}, copies{shape.rows, given.copies, given.copies};
  Numbers x = rows.read("src", given.type, *given.src, shape), sums{{}, 1}, maxima{{}, 1},
          rescales{{}, 1};
  if (given.old_max) {
    sums = rows.read("the old sum", given.statistic_type, *given.old_sum, firsts);
    maxima = rows.read("the old maximum", given.statistic_type, *given.old_max, firsts);
  }
  bool finds_statistics = !given.old_max || given.max;
  if (rows.start(work, {given.dst, given.src, given.sum, given.max}) && finds_statistics) {
    sums.elements.resize(shape.rows), maxima.elements.resize(shape.rows, {-INFINITY});
    for (size_t row = 0; row < shape.rows; ++row) {
      Number &top = maxima(row), &sum = sums(row);
      double before = top.value;
      for (size_t column = 0; column < shape.columns; ++column)
        top = folded(Fold::Max, top, x(row, column));
      rescales.elements.push_back({std::exp(before - top.value), top.undefined});
      sum = folded(Fold::Prod, sum, rescales(row));
      for (size_t column = 0; column < shape.columns; ++column)
        sum.value += std::exp(x(row, column).value - top.value);
    }
  }
  rows.write("dst", given.type, *given.dst, shape, [&](size_t row, size_t column) {
    Number element = x(row, column), divisor = given.divides ? sums(row) : Number{1};
    double value = std::exp(element.value - maxima(row).value) / divisor.value;
    return Number{given.takes_log10 ? std::log10(value) : value,
                  element.undefined || maxima(row).undefined || divisor.undefined};
  });
  if (given.max) {
    rows.write("the sum", given.statistic_type, *given.sum, copies,
               [&](size_t row, size_t) { return sums(row); });
    rows.write("the maximum", given.statistic_type, *given.max, copies,
               [&](size_t row, size_t) { return maxima(row); });
  }
  size_t width = given.copies == 1 ? 1 : kBlock / size_of(given.type);
  if (given.rescale)
    rows.write("expMax", given.type, *given.rescale, {shape.rows, width, width},
               [&](size_t row, size_t) { return rescales(row); });
}

bool replace_rows(Type type, const View& dst, Type max_type, const View& max, uint32_t from,
                  const void* to, Matrix shape, Site at) {
  bool found = false;
  {
    RowCall rows("AdjustSoftMaxRes", type, shape, at);
    Numbers maxima =
        rows.read("the maximum", max_type, max, {shape.rows, 1, kBlock / size_of(max_type)});
    Numbers x = rows.read("dst", type, dst, shape);
    rows.write("dst", type, dst, shape, [&](size_t row, size_t column) {
      bool matches = !memcmp(max.data + row * kBlock, &from, size_of(max_type));
      found |= matches;
      return Number{matches ? number_at(type, to) : x(row, column).value,
                    maxima(row).undefined || (!matches && x(row, column).undefined)};
    });
  }
  drain(PIPE_V);  // The scalar unit waits for the answer.
  return found;
}

void softmax_gradient(Type type, const View& dst, const View& gradient, const View& src,
                      bool sums_only, Matrix shape, Work work, Site at) {
  RowCall rows("SoftmaxGrad", type, shape, at);
  require_whole_blocks("SoftmaxGrad", type, shape.pitch, at);
  Numbers dy = rows.read("grad", type, gradient, shape), y = rows.read("src", type, src, shape);
  rows.start(work, {&dst, &gradient, &src});
  size_t block = kBlock / size_of(type);
  Number sum;
  rows.write("dst", type, dst, sums_only ? Matrix{shape.rows, block, block} : shape,
             [&](size_t row, size_t column) {
               if (!column) sum = dot(&dy(row), &y(row), shape.columns);
               if (sums_only) return sum;
               return Number{(dy(row, column).value - sum.value) * y(row, column).value,
                             sum.undefined};
             });
}

void normalise(Type type, const Normalisation& given, float epsilon, Matrix shape, Work work,
               Site at) {
  RowCall rows(given.beta ? "LayerNorm" : "RmsNorm", type, shape, at);
  require_whole_blocks(rows.call.name, type, shape.pitch, at);
  Matrix one_row{1, shape.columns, shape.pitch}, statistics{1, shape.rows, shape.rows};
  Numbers x = rows.read("src", type, given.src, shape),
          gamma = rows.read("gamma", type, given.gamma, one_row);
  Numbers beta = given.beta ? rows.read("beta", type, *given.beta, one_row)
                            : Numbers{std::vector<Number>(gamma.elements.size())};
  std::vector<Number> means, variances;
  if (rows.start(work,
                 {&given.dst, &given.src, &given.gamma, given.beta, given.mean, given.variance}))
    for (size_t row = 0; row < shape.rows; ++row) {
      std::vector<Number> shares(shape.columns, {given.beta ? 1.0 / shape.columns : 0});
      means.push_back(dot(&x(row), shares.data(), shape.columns));
      for (size_t column = 0; column < shape.columns && given.beta; ++column)
        x(row, column).value -= means[row].value;
      variances.push_back(dot(&x(row), &x(row), shape.columns));
      variances[row].value /= shape.columns;
    }
  rows.write("dst", type, given.dst, shape, [&](size_t row, size_t column) {
    Number scaled{x(row, column).value / std::sqrt(variances[row].value + epsilon),
                  variances[row].undefined};
    return folded(Fold::Sum, folded(Fold::Prod, scaled, gamma(0, column)), beta(0, column));
  });
  if (!given.beta) return;
  rows.write("the mean", type, *given.mean, statistics,
             [&](size_t, size_t row) { return means[row]; });
  rows.write("the variance", type, *given.variance, statistics,
             [&](size_t, size_t row) { return variances[row]; });
}

void top_k(Type type, const Ranking& given, int64_t k, Matrix shape, Work work, Site at) {
  const char* name = "TopK";
  RowCall rows(name, type, shape, at);
  if (shape.pitch % 32 || shape.pitch > (given.is_small ? 32 : 4096))
    report(Fault::BadArgument, at, nullptr, "TopK: inner is %zu; expected %s", shape.pitch,
           given.is_small ? "32 in the small mode" : "a multiple of 32, up to 4096");
  if (!check_range(name, "k", k, 1, shape.columns, at)) return;
  Numbers x = rows.read("src", type, given.src, shape), labels{}, finished{};
  if (given.src_indices)
    labels = rows.read("srcIndex", Type::I32, *given.src_indices,
                       {given.is_small ? shape.rows : 1, shape.columns, shape.pitch});
  if (given.finished)
    finished = rows.read("finish", Type::U8, *given.finished, {1, shape.rows, shape.rows});
  std::vector<std::vector<size_t>> orders;
  std::vector<bool> in_doubt;
  if (rows.start(work, {&given.values, &given.indices, &given.src}))
    for (size_t row = 0; row < shape.rows; ++row) {
      std::multimap<double, size_t> ranked;  // It keeps equal keys in their order. NaN is highest.
      for (size_t column = 0; column < shape.columns; ++column) {
        double value = x(row, column).value;
        ranked.emplace((given.is_largest ? -1 : 1) * (value == value ? value : INFINITY), column);
      }
      orders.emplace_back();
      for (auto [key, column] : ranked) orders[row].push_back(column);
      in_doubt.push_back(dot(&x(row), &x(row), shape.columns).undefined);
    }
  auto results = [&](Type of) {
    return Matrix{shape.rows, size_t(k), given.is_small ? k : round_up(k, kBlock / size_of(of))};
  };
  rows.write("dstValue", type, given.values, results(type), [&](size_t row, size_t rank) {
    return Number{x(row, orders[row][rank]).value, in_doubt[row]};
  });
  rows.write(
      "dstIndex", Type::I32, given.indices, results(Type::I32), [&](size_t row, size_t rank) {
        size_t column = orders[row][rank];
        Number index =
            given.src_indices ? labels(given.is_small * row, column) : Number{double(column)};
        if (given.finished && finished(0, row).value)
          return Number{double(shape.columns), finished(0, row).undefined};
        return Number{index.value, index.undefined || in_doubt[row]};
      });
}

}  // namespace sim::ascend
