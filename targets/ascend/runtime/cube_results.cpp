// Fixpipe: takes results out of L0C, narrowing them and changing their layout on the way.
#include "cube.h"

namespace sim::ascend {
namespace {

const char* const kModes[] = {"Fixpipe.NoQuant",      "Fixpipe.F322F16", "Fixpipe.F322BF16",
                              "Fixpipe.DEQF16",       "Fixpipe.VDEQF16", "Fixpipe.QF322B8_PRE",
                              "Fixpipe.VQF322B8_PRE", "Fixpipe.REQ8",    "Fixpipe.VREQ8"};

// `scale` holds a float with ten bits of fraction, a shift, an offset and whether bytes are signed.
void convert(char* out, Type to, const char* in, Type from, QuantMode_t mode, bool relu,
             uint64_t scale) {
  int32_t whole = *reinterpret_cast<const int32_t*>(in);
  if (to == Type::I32)
    return void(*reinterpret_cast<int32_t*>(out) = relu ? std::max(whole, 0) : whole);
  if (from == Type::I32 && scale >> 36 & 1)
    whole = std::clamp(whole >> ((scale >> 32 & 15) + 1), INT16_MIN, INT16_MAX);
  float value = from == Type::I32 ? whole : *reinterpret_cast<const float*>(in);
  if (relu) value = maximum(value, 0);
  if (mode >= DEQF16) value *= __builtin_bit_cast(float, uint32_t(scale) & ~0x1FFFu);
  if (to == Type::F32) return void(*reinterpret_cast<float*>(out) = value);
  if (to == Type::F16) return void(*reinterpret_cast<Half*>(out) = value);
  if (to == Type::BF16) return void(*reinterpret_cast<BFloat16*>(out) = value);
  int offset = int64_t(scale << 18) >> 55, low = scale >> 46 & 1 ? INT8_MIN : 0;
  int rounded = value != value ? 0 : std::rint(std::clamp(value, -256.f, 255.f));
  *out = std::clamp(rounded + offset, low, low + 255);
}

}  // namespace

void store_results(const char* call, Type to, Type from, const View& dst, const View& src,
                   const View* scales, bool as_rows, const AscendC::FixpipeParamsV220& p, Site at) {
  bool is_global = memory_of(dst) == Hardware::GM;
  as_rows &= is_global;
  if (!check_local(call, "src", src, at, 64, Hardware::L0C) ||
      (!is_global && !check_local(call, "dst", dst, at, kBlock, Hardware::L1)) ||
      !check_range(call, "quantPre", p.quantPre, !is_global, VREQ8, at) ||
      !cost_of(kModes[p.quantPre], from, to, at).supported)
    return;
  bool by_column = p.quantPre == VDEQF16 || p.quantPre == VQF322B8_PRE || p.quantPre == VREQ8;
  if (by_column && !scales)
    return report(Fault::BadArgument, at, nullptr, "%s: this quantPre needs a tensor of scales",
                  call);
  if (by_column && !check_local(call, "the scales", *scales, at, kBlock,
                                strcmp(call, "Fixpipe") ? Hardware::FIXBUF : Hardware::L1))
    return;
  int64_t size = size_of(to), matrices = as_rows ? p.ndNum : 1;
  int64_t width = as_rows                               ? p.nSize
                  : p.isChannelSplit && to == Type::F32 ? 8
                  : size == 1                           ? 32
                                                        : kRows;
  if (!p.nSize || !p.mSize || !matrices) return;
  check_range(call, "nSize", p.nSize, 0, 4095, at);
  check_range(call, "mSize", p.mSize, 0, as_rows ? 8192 : UINT16_MAX, at);
  check_range(call, "dstStride", p.dstStride, 1, UINT32_MAX, at);
  if (matrices > 1) check_range(call, "srcNdStride", p.srcNdStride, 0, 512, at);
  if (p.unitFlag) check_range(call, "a unitFlag other than 0", p.unitFlag, 2, 3, at);
  if (!as_rows && p.nSize % std::min<int64_t>(width, kRows))
    report(Fault::BadArgument, at, nullptr,
           "%s: nSize is %d; for fractals, expected a multiple of %ld", call, p.nSize,
           std::min<int64_t>(width, kRows));
  if (as_rows && p.mSize > 1 && p.dstStride < p.nSize)
    report(Fault::Overlap, at, buffer_at(dst.data), "%s: rows of %d results lie only %u apart",
           call, p.nSize, p.dstStride);
  if (!as_rows && p.nSize > width && int64_t(p.dstStride) * kBlock < p.mSize * width * size)
    report(Fault::Overlap, at, buffer_at(dst.data),
           "%s: strips of %ld blocks lie only %u apart; for fractals, dstStride counts blocks",
           call, p.mSize * width * size / kBlock, p.dstStride);

  auto result = [&](int64_t matrix, int64_t row, int64_t column) {
    return src.data + matrix * p.srcNdStride * 2 * kFractal +
           ((column / kRows * p.srcStride + row) * kRows + column % kRows) * 4;
  };
  auto each_strip = [&](auto visit) {
    for (int64_t matrix = 0; matrix < matrices; ++matrix)
      for (int64_t column = 0; column < p.nSize; column += kRows) visit(result(matrix, 0, column));
  };
  Instruction store(call, PIPE_FIX, at, chip.copy_sync);
  size_t strip_bytes = round_up(p.mSize, kRows) * kRows * 4;
  double least = 0;
  Pieces reads(store, src, false);
  if (p.unitFlag)
    each_strip([&](char* strip) {
      least = std::max(least,
                       await_unit_flags(call, PIPE_FIX, store, src, strip, strip_bytes, true, at));
    });
  each_strip([&](char* strip) { reads.add(strip, p.mSize * kRows * 4); });
  bool ok = reads.finish() && (!by_column || store.read(scales->data, p.nSize * 8, scales->buffer));
  if (ok && by_column && any_undefined(scales->data, p.nSize * 8))
    report(Fault::Uninitialised, at, scales->buffer, "%s takes uninitialised scales", call);

  // Rows that meet in the destination are stored as one.
  static std::vector<char> values;
  values.clear();
  const Buffer* within = dst.buffer ?: buffer_at(dst.data);
  char *begin = nullptr, *end = nullptr;
  std::vector<char*> undefined;
  auto flush = [&] {
    values.resize(end - begin);
    if (is_global) store_global(store, begin, values.data(), end - begin, within);
    else if (store.write(begin, end - begin, within) && begin != end) {
      memcpy(begin, values.data(), end - begin);
      memset(undefined_bits(begin), 0, end - begin);
      for (char* element : undefined) memset(undefined_bits(element), 0xFF, size);
    }
    values.clear(), undefined.clear();
  };
  ptrdiff_t state = state_offset(src);
  int64_t rows = 0;
  for (int64_t matrix = 0; matrix < matrices && ok; ++matrix)
    for (int64_t first = 0; first < p.nSize; first += width)
      for (int64_t row = 0; row < p.mSize; ++row) {
        int64_t count = std::min(width, p.nSize - first);
        char* out =
            dst.data + (as_rows ? (matrix * p.dstNdStride + row * p.dstStride) * size
                                : first / width * p.dstStride * kBlock + row * count * size);
        rows += as_rows || !row;
        if (out != end) flush(), begin = out;
        end = out + count * size;
        if (!computes()) continue;
        values.resize(end - begin);
        for (int64_t column = first; column < first + count; ++column, out += size) {
          const char* in = result(matrix, row, column);
          uint64_t scale =
              by_column ? reinterpret_cast<uint64_t*>(scales->data)[column] : p.deqScalar;
          convert(&values[out - begin], to, in, from, p.quantPre, p.reluEn, scale);
          if (!*reinterpret_cast<const uint32_t*>(in + state)) continue;
          if (is_global) store.require_defined(in, 4, out);
          else undefined.push_back(out);
        }
      }
  flush();

  double cycles =
      std::max(matrices * p.mSize * round_up(p.nSize, kRows) / cube_chip.results_a_cycle,
               chip.store_repeat * store.traffic() / kRepeat + is_global * rows * cube_chip.row);
  double begins = store.start();
  store.finish(chip.copy + cycles, (is_global ? chip.store_latency : cube_chip.l0_latency) +
                                       std::max(0.0, least - cycles));
  if (p.unitFlag)
    each_strip([&](char* strip) {
      leave_unit_flags(PIPE_FIX, begins, strip, strip_bytes, p.unitFlag != 3);
    });
}

void copy_results(Type to, Type from, const View& dst, const View& src,
                  const AscendC::DataCopyCO12DstParams& p, Site at) {
  const CubeRegisters& r = cube_registers();
  store_results(
      "DataCopy", to, from, dst, src, r.scales.buffer ? &r.scales : nullptr, p.nz2ndEn,
      {p.nSize, p.mSize, p.srcStride, p.dstStride, p.reluPre != 0, p.quantPre, int64_t(r.scale),
       r.matrices, r.src_matrix_stride, r.dst_matrix_stride, p.unitFlag, p.channelSplit},
      at);
}

}  // namespace sim::ascend
