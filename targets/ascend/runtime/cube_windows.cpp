// The convolution's load: part of the matrix that has a row for each window of an image in L1.
//
// The image is [C1][H][W][C0], where C0 elements fill a block. The matrix's columns run over C1,
// the filter's rows, its columns and C0, in that order. Channels past the last whole block lie
// packed in a plane of their own.
#include "cube.h"

namespace sim::ascend {
namespace {

struct Windows {
  const AscendC::LoadData3DShape& p;
  const CubeRegisters& r;
  int64_t c0, filter_h = p.filterH + 256 * p.filterSizeH,
              filter_w = p.filterW + 256 * p.filterSizeW;
  int64_t span_h = (filter_h - 1) * p.dilationFilterH, span_w = (filter_w - 1) * p.dilationFilterW;
  int64_t out_h = count(r.height + r.pads[2] + r.pads[3] - span_h, p.strideH);
  int64_t out_w = count(r.width + r.pads[0] + r.pads[1] - span_w, p.strideW);
  int64_t taps = filter_h * filter_w, pixels = r.height * r.width, planes = p.channelSize / c0;
  // Repeats lie end to end in one of the two directions.
  int64_t row_repeats = r.repeat.repeatMode ? 1 : r.repeat.repeatTime;
  int64_t column_repeats = r.repeat.repeatMode ? r.repeat.repeatTime : 1;
  int64_t rows_each = round_up(p.mExtension, kRows), blocks_each = ceil_div(p.kExtension, c0);
  int64_t rows = rows_each * row_repeats, blocks = blocks_each * column_repeats;

  static int64_t count(int64_t room, int64_t stride) {
    return room > 0 ? (room - 1) / std::max<int64_t>(stride, 1) + 1 : 0;
  }
  int64_t window_of(int64_t row) const {  // -1 for filler.
    int64_t window = p.mStartPt + row / rows_each * r.repeat.repeatStride * kRows + row % rows_each;
    return row % rows_each < p.mExtension && window < out_h * out_w ? window : -1;
  }
  int64_t column_of(int64_t block) const {
    return p.kStartPt + (block / blocks_each * r.repeat.repeatStride + block % blocks_each) * c0;
  }
  int64_t top_of(int64_t window) const { return window / out_w * p.strideH - r.pads[2]; }
  int64_t left_of(int64_t window) const { return window % out_w * p.strideW - r.pads[0]; }
  int64_t plane_of(int64_t column) const { return std::min(column / (taps * c0), planes); }
  int64_t channels_in(int64_t plane) const { return plane < planes ? c0 : p.channelSize % c0; }
};

// The pixels from the first that the windows read to the last.
std::pair<int64_t, int64_t> pixels_read(const Windows& w) {
  int64_t first = w.window_of(0), last = first;
  for (int64_t row = w.rows; row-- && last == first;) last = std::max(last, w.window_of(row));
  if (first < 0) return {0, 0};
  int64_t top = std::max<int64_t>(w.top_of(first), 0), width = w.r.width;
  int64_t bottom = std::min<int64_t>(w.top_of(last) + w.span_h, w.r.height - 1);
  bool is_one_row = first / w.out_w == last / w.out_w;
  int64_t left = is_one_row || w.top_of(first) >= 0 ? std::max<int64_t>(w.left_of(first), 0) : 0;
  int64_t right = is_one_row || w.top_of(last) + w.span_h < w.r.height
                      ? std::min(w.left_of(last) + w.span_w, width - 1)
                      : width - 1;
  return {top * width + left, std::max(top * width + left, bottom * width + right + 1)};
}

// From the vendor's table, which goes by the stride and by the image rows that a fractal spans.
double cycles_of(const Windows& w, bool is_a) {
  double cycles = 0;
  int64_t stride = w.p.strideW, more = is_a ? 0 : 2;
  bool is_quick = stride <= 2 || stride == 4 || stride == 8;
  for (int64_t row = 0; row < w.rows; row += kRows) {
    int64_t window = std::max<int64_t>(w.window_of(row), 0);
    int64_t spanned = (window + kRows - 1) / w.out_w - window / w.out_w + 1;
    cycles += more + (is_quick ? std::min<int64_t>(2 * stride + (spanned > 1) * spanned, 16) : 16);
  }
  return cycles * w.blocks;
}

// The matrix, or its uninitialised bits, as [blocks][rows][C0].
void gather(const Windows& w, int bits, const View& src, bool is_state, std::vector<char>& matrix) {
  const char* l1 = data_of(src.buffer->space);
  auto byte_at = [&, state = is_state ? state_offset(src) : 0](int64_t element) {
    size_t offset = src.data - l1 + element * bits / 8;
    return l1 + (w.r.boundary ? offset % w.r.boundary : offset) + state;
  };
  char padding[kBlock] = {};
  for (int64_t i = 0; i < w.c0 && !is_state; ++i)
    copy_element(padding, i, reinterpret_cast<const char*>(&w.r.pad_value), 0, bits);
  matrix.assign(w.blocks * w.rows * kBlock, char(0xFF));
  for (int64_t row = 0; row < w.rows; ++row) {
    int64_t window = w.window_of(row), top = w.top_of(window), left = w.left_of(window);
    for (int64_t block = 0; block < w.blocks && window >= 0; ++block) {
      char* out = &matrix[(block * w.rows + row) * kBlock];
      int64_t column = w.column_of(block), plane = w.plane_of(column);
      int64_t channels = w.channels_in(plane), bytes = channels * bits / 8;
      int64_t tap = !channels ? w.taps : (column - plane * w.taps * w.c0) / channels;
      for (int64_t done = 0; done < kBlock; done += bytes, ++tap) {
        if (tap >= w.taps) {
          memset(out + done, 0, kBlock - done);
          break;
        }
        int64_t y = top + tap / w.filter_w * w.p.dilationFilterH;
        int64_t x = left + tap % w.filter_w * w.p.dilationFilterW;
        bool is_inside = y >= 0 && y < w.r.height && x >= 0 && x < w.r.width;
        const char* from =
            is_inside ? byte_at(plane * w.pixels * w.c0 + (y * w.r.width + x) * channels) : padding;
        if (bytes == kBlock) memcpy(out, from, kBlock);
        else memcpy(out + done, from, bytes);
      }
    }
  }
}

// L0A holds rows of fractals. L0B holds the same for the transpose, with the sum's axis outermost.
void lay_out(const Windows& w, int bits, const std::vector<char>& matrix, bool is_a, char* to) {
  if (is_a && !w.p.enTranspose) {
    for (int64_t row = 0; row < w.rows; row += kRows)
      for (int64_t block = 0; block < w.blocks; ++block, to += kFractal)
        memcpy(to, &matrix[(block * w.rows + row) * kBlock], kFractal);
    return;
  }
  int64_t across = ceil_div(w.blocks * w.c0, kRows), along = w.rows / w.c0;
  for (int64_t column = 0; column < w.blocks * w.c0; ++column) {
    const char* from = &matrix[column / w.c0 * w.rows * kBlock];
    for (int64_t step = 0;
         step < (is_a ? along : ceil_div(w.rows - w.rows_each + w.p.mExtension, w.c0)); ++step) {
      int64_t fractal = is_a ? column / kRows * along + step : step * across + column / kRows;
      char* out = to + fractal * kFractal + column % kRows * kBlock;
      for (int64_t i = 0; i < w.c0; ++i)
        copy_element(out, i, from, (step * w.c0 + i) * w.c0 + column % w.c0, bits);
    }
  }
}

bool check(const Windows& w, Type type, bool transposes, const View& dst, Site at) {
  const char* call = "LoadData";
  int bits = bits_of(type), rest = w.p.channelSize % w.c0;
  if (bits > 32 || (transposes && bits < 16)) {
    report(Fault::Unsupported, at, dst.buffer, "%s cannot %s windows of %s", call,
           transposes ? "transpose, as L0B needs, the" : "load", name_of(type));
    return false;
  }
  if (rest && (rest < (bits == 4 ? 8 : 4) || (rest & (rest - 1)))) {
    report(Fault::BadArgument, at, nullptr,
           "%s: channelSize is %d; expected a multiple of %ld, or that and a power of two from 4",
           call, w.p.channelSize, w.c0);
    return false;
  }
  if (w.p.kStartPt % w.c0)
    report(Fault::BadArgument, at, nullptr, "%s: kStartPt is %d; expected a multiple of %ld", call,
           w.p.kStartPt, w.c0);
  return check_range(call, "l1H", w.r.height, 0, INT16_MAX, at) &
         check_range(call, "l1W", w.r.width, 0, INT16_MAX, at) &
         check_range(call, "mStartPt", w.p.mStartPt, 0, INT16_MAX, at) &
         check_range(call, "strideW", w.p.strideW, 0, 63, at) &
         check_range(call, "strideH", w.p.strideH, 0, 63, at) &
         check_range(call, "the number of windows", w.out_h * w.out_w, 1, INT32_MAX, at);
}

}  // namespace

void load_windows(Type type, const View& dst, const View& src, const AscendC::LoadData3DShape& p,
                  Site at) {
  const char* call = "LoadData";
  if (!check_local(call, "dst", dst, at, kFractal, operand_memory(dst)) ||
      !check_local(call, "src", src, at, kBlock, Hardware::L1))
    return;
  int bits = bits_of(type);
  Windows w{p, device->cube->registers, 8 * kBlock / bits};
  bool is_a = memory_of(dst) == Hardware::L0A, transposes = !is_a || p.enTranspose;
  if (!w.pixels || !p.channelSize || !w.rows || !w.blocks || !w.taps) return;
  if (!check(w, type, transposes, dst, at)) return;

  Instruction load(call, PIPE_MTE1, at);
  Pieces reads(load, src, false);
  auto [first, end] = pixels_read(w);
  int64_t last_plane =
      std::min(w.plane_of(w.column_of(w.blocks - 1)), ceil_div(p.channelSize, w.c0) - 1);
  char* wraps = w.r.boundary ? data_of(src.buffer->space) + w.r.boundary : nullptr;
  bool ok = true;
  for (int64_t plane = w.plane_of(p.kStartPt); plane <= last_plane; ++plane) {
    int64_t pixel = w.channels_in(plane) * bits / 8, bytes = (end - first) * pixel;
    char* begin = src.data + plane * w.pixels * kBlock + first * pixel;
    int64_t before = wraps ? std::clamp<int64_t>(wraps - begin, 0, bytes) : bytes;
    reads.add(begin, before);
    if (before < bytes) {
      size_t offset = (begin + before - (wraps - w.r.boundary)) % w.r.boundary;
      ok &= load.read(wraps - w.r.boundary + offset,
                      std::min<size_t>(bytes - before, w.r.boundary - offset));
    }
  }
  int64_t rows = is_a ? w.rows : round_up(w.rows - w.rows_each + p.mExtension, w.c0);
  size_t bytes =
      rows * (transposes ? round_up(w.blocks * w.c0, kRows) : w.blocks * w.c0) * bits / 8;
  if ((ok & reads.finish() & load.write(dst.data, bytes, dst.buffer)) && computes()) {
    static std::vector<char> matrix;
    char* state = dst.data + state_offset(dst);
    gather(w, bits, src, false, matrix);
    lay_out(w, bits, matrix, is_a, dst.data);
    gather(w, bits, src, true, matrix);
    bool is_defined = all_zero(reinterpret_cast<uint8_t*>(matrix.data()), matrix.size());
    memset(state, is_defined && matrix.size() >= bytes ? 0 : 0xFF, bytes);
    if (!is_defined || matrix.size() < bytes) lay_out(w, bits, matrix, is_a, state);
  }
  load.finish(cycles_of(w, is_a), cube_chip.l0_latency);
}

}  // namespace sim::ascend
