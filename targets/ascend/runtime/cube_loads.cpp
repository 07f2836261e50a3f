// Copies into the Cube's memories, other than a convolution's.
#include <numeric>

#include "cube.h"

namespace sim::ascend {

CubeFigures cube_chip;

namespace {

double streaming_cycles(const Instruction& load) {
  return chip.copy + chip.load_repeat * load.traffic() / kRepeat;
}

void finish_l0_load(Instruction& load, const View& dst, size_t bytes) {
  bool is_a = memory_of(dst) == Hardware::L0A;
  load.finish(bytes / (is_a ? cube_chip.l0a_bytes_a_cycle : cube_chip.l0b_bytes_a_cycle),
              cube_chip.l0_latency);
}

// A square of `side` elements is one to four fractals. They lie one above the other, except that
// those of 32 bits lie side by side.
void transpose_square(char* to, size_t to_pitch, const char* from, int bits) {
  int width = 8 * kBlock / bits, side = std::max(width, kRows);
  auto fractal = [&](int row, int column) { return bits == 32 ? column / width : row / kRows; };
  auto index = [&](int row, int column) { return row % kRows * width + column % width; };
  if (bits == 16) {  // The usual case, so it has a loop that the compiler can unroll.
    for (int i = 0; i < kRows * kRows; ++i)
      copy_element(to, i, from, i % kRows * kRows + i / kRows, 16);
    return;
  }
  for (int row = 0; row < side; ++row)
    for (int column = 0; column < side; ++column)
      copy_element(to + fractal(row, column) * to_pitch, index(row, column),
                   from + fractal(column, row) * kFractal, index(column, row), bits);
}

struct Fractals {
  int64_t repeats, each;       // `each` fractals are read together.
  int64_t start, stride;       // Of the source, in such groups.
  int64_t pitch, inner_pitch;  // Of the destination, in fractals.
  bool transposes;
};

void move_fractals(Instruction& load, Type type, const View& dst, const View& src, Fractals how) {
  auto from = [&](int64_t i) {
    return src.data + (how.start + i * how.stride) * how.each * kFractal;
  };
  auto to = [&](int64_t i) { return dst.data + i * how.pitch * kFractal; };
  Pieces reads(load, src, false), writes(load, dst, true);
  for (int64_t i = 0; i < how.repeats; ++i) {
    reads.add(from(i), how.each * kFractal);
    for (int64_t part = 0; part < how.each; ++part)
      writes.add(to(i) + part * how.inner_pitch * kFractal, kFractal);
  }
  if (!(reads.finish() & writes.finish()) || !computes()) return;
  static const char defined[kFractal] = {};
  ptrdiff_t to_state = state_offset(dst), from_state = src.buffer ? state_offset(src) : 0;
  for (int64_t i = 0; i < how.repeats; ++i) {
    const char* state = src.buffer ? from(i) + from_state : defined;
    if (!how.transposes) {
      memcpy(to(i), from(i), kFractal);
      memcpy(to(i) + to_state, state, kFractal);
      continue;
    }
    transpose_square(to(i), how.inner_pitch * kFractal, from(i), bits_of(type));
    if (how.each == 1 && !memcmp(state, defined, kFractal)) memset(to(i) + to_state, 0, kFractal);
    else transpose_square(to(i) + to_state, how.inner_pitch * kFractal, state, bits_of(type));
  }
}

bool check_l0_load(const char* call, const View& dst, const View& src, Site at) {
  return check_local(call, "dst", dst, at, kFractal, operand_memory(dst)) &&
         check_local(call, "src", src, at, kBlock, Hardware::L1);
}

}  // namespace

void set_up_cube() {
  cube_chip = {
      figure("cube_row_cycles"),         figure("cube_load_latency"), figure("l0_latency"),
      figure("l0a_bytes_a_cycle"),       figure("l0b_bytes_a_cycle"), figure("table_bytes_a_cycle"),
      figure("fixpipe_results_a_cycle"), figure("cube_cores")};
}

CubeRegisters& cube_registers() {
  static CubeRegisters ignored;
  require_kernel(Site(nullptr, 0));
  return device->cube ? device->cube->registers : ignored;
}

void load_as_fractals(Type type, const View& dst, const View& src, const AscendC::Nd2NzParams& p,
                      Site at) {
  const char* call = "DataCopy";
  Hardware memory = memory_of(dst) == Hardware::UB ? Hardware::UB : Hardware::L1;
  if (!check_local(call, "dst", dst, at, kBlock, memory) || !p.ndNum || !p.nValue || !p.dValue)
    return;
  check_range(call, "ndNum", p.ndNum, 0, 4095, at);
  check_range(call, "nValue", p.nValue, 0, 16384, at);
  check_range(call, "srcDValue", p.srcDValue, 1, UINT16_MAX, at);
  check_range(call, "dstNzC0Stride", p.dstNzC0Stride, 1, 16384, at);
  check_range(call, "dstNzNStride", p.dstNzNStride, 1, 16384, at);
  size_t size = size_of(type), length = p.dValue * size, blocks = ceil_div(length, kBlock);
  size_t common = std::max(1, std::gcd<int, int>(p.dstNzC0Stride, p.dstNzNStride));
  if (p.dstNzNStride / common < blocks && p.dstNzC0Stride / common < p.nValue)
    report(Fault::Overlap, at, dst.buffer, "%s: with dstNzC0Stride %d, its %d rows overlap", call,
           p.dstNzC0Stride, p.nValue);
  auto from = [&](size_t matrix, size_t row) {
    return src.data + (matrix * p.srcNdMatrixStride + row * p.srcDValue) * size;
  };
  auto to = [&](size_t matrix, size_t row, size_t block) {
    return dst.data + matrix * p.dstNzMatrixStride * size +
           (block * p.dstNzC0Stride + row * p.dstNzNStride) * kBlock;
  };
  Instruction load(call, PIPE_MTE2, at, chip.copy_sync);
  Pieces reads(load, src, false), writes(load, dst, true);
  size_t run = p.dstNzNStride == 1 ? p.nValue : 1;
  for (size_t matrix = 0; matrix < p.ndNum; ++matrix) {
    for (size_t row = 0; row < p.nValue; ++row) reads.add(from(matrix, row), length);
    for (size_t block = 0; block < blocks; ++block)
      for (size_t row = 0; row < p.nValue; row += run)
        writes.add(to(matrix, row, block), run * kBlock);
  }
  if ((reads.finish() & writes.finish()) && computes()) {
    ptrdiff_t state = state_offset(dst);
    for (size_t matrix = 0; matrix < p.ndNum; ++matrix)
      for (size_t row = 0; row < p.nValue; ++row)
        for (size_t block = 0; block < blocks; ++block) {
          char* out = to(matrix, row, block);
          const char* in = from(matrix, row) + block * kBlock;
          if ((block + 1) * kBlock <= length) memcpy(out, in, kBlock);
          else memcpy(memset(out, 0, kBlock), in, length % kBlock);
          memset(out + state, 0, kBlock);
        }
  }
  load.finish(streaming_cycles(load) + cube_chip.row * p.ndNum * p.nValue, cube_chip.load_latency);
}

void load_fractals(Type type, const View& dst, const View& src, const AscendC::LoadData2DParams& p,
                   Site at) {
  const char* call = "LoadData";
  bool is_global = memory_of(src) == Hardware::GM,
       to_l1 = is_global && memory_of(dst) == Hardware::L1;
  if (is_global ? !check_local(call, "dst", dst, at, to_l1 ? kBlock : kFractal,
                               to_l1 ? Hardware::L1 : operand_memory(dst))
                : !check_l0_load(call, dst, src, at))
    return;
  if (p.ifTranspose && (is_global || bits_of(type) != 16))
    return report(Fault::Unsupported, at, dst.buffer,
                  "LoadData transposes only 16-bit elements that come from L1; for others there "
                  "is LoadDataWithTranspose");
  Instruction load(call, is_global ? PIPE_MTE2 : PIPE_MTE1, at);
  move_fractals(load, type, dst, src,
                {p.repeatTimes, 1, p.startIndex, p.addrMode ? -p.srcStride : p.srcStride,
                 1 + p.dstGap, 1, p.ifTranspose});
  if (is_global) load.finish(streaming_cycles(load), cube_chip.load_latency);
  else finish_l0_load(load, dst, p.repeatTimes * kFractal);
}

void load_transposed(Type type, const View& dst, const View& src,
                     const AscendC::LoadData2dTransposeParams& p, Site at) {
  const char* call = "LoadDataWithTranspose";
  if (!check_l0_load(call, dst, src, at)) return;
  int bits = bits_of(type), each = bits == 16 ? 1 : bits == 4 ? 4 : 2;
  if (bits > 32 || (bits == 4 && memory_of(dst) == Hardware::L0A))
    return report(Fault::Unsupported, at, dst.buffer, "%s cannot take %s to %s", call,
                  name_of(type), memories[int(memory_of(dst))].name);
  Instruction load(call, PIPE_MTE1, at);
  move_fractals(load, type, dst, src,
                {p.repeatTimes, each, p.startIndex, p.addrMode ? -p.srcStride : p.srcStride,
                 1 + p.dstGap, 1 + p.dstFracGap, true});
  finish_l0_load(load, dst, p.repeatTimes * each * kFractal);
}

// The indices go to a memory of their own, a quarter of the size of L0B.
void load_sparse(const View& dst, const View& src, const View& indices,
                 const AscendC::LoadData2DParams& p, Site at) {
  const char* call = "LoadDataWithSparse";
  if (!check_local(call, "dst", dst, at, kFractal, Hardware::L0B) ||
      !check_l0_load(call, dst, src, at) ||
      !check_local(call, "idx", indices, at, kBlock, Hardware::L1))
    return;
  Instruction load(call, PIPE_MTE1, at);
  move_fractals(load, Type::I8, dst, src, {p.repeatTimes, 1, p.startIndex, 1, 1, 1, false});
  const Memory& l0b = memories[int(Hardware::L0B)];
  std::vector<uint8_t>& table = device->cube->sparse_indices;
  table.resize(l0b.bytes / 4);
  const char* from = indices.data + p.startIndex * kFractal / 4;
  size_t bytes = p.repeatTimes * kFractal / 4, offset = (dst.data - data_of(l0b.space)) / 4;
  if (load.read(from, bytes, indices.buffer) && offset + bytes <= table.size()) {
    if (any_undefined(from, bytes))
      report(Fault::Uninitialised, at, indices.buffer, "%s takes uninitialised indices", call);
    memcpy(&table[offset], from, bytes);
  }
  finish_l0_load(load, dst, p.repeatTimes * kFractal);
}

void fill_blocks(Type type, const View& dst, int64_t repeats, int64_t blocks, int64_t gap,
                 const void* value, Site at) {
  const char* call = "Fill";
  bool is_l1 = memory_of(dst) != Hardware::L0A && memory_of(dst) != Hardware::L0B;
  size_t unit = is_l1 ? kBlock : kFractal, size = size_of(type);
  if (!check_local(call, "dst", dst, at, unit, is_l1 ? Hardware::L1 : memory_of(dst)) ||
      !cost_of(call, type, at).supported)
    return;
  for (int64_t count : {repeats, blocks, gap})
    check_range(call, "a count", count, 0, INT16_MAX, at);
  Instruction fill(call, is_l1 ? PIPE_MTE2 : PIPE_MTE1, at);
  for (int64_t repeat = 0; repeat < repeats; ++repeat) {
    char* to = dst.data + repeat * (blocks + gap) * unit;
    if (!fill.write(to, blocks * unit, dst.buffer) || !computes()) continue;
    for (size_t offset = 0; offset < blocks * unit; offset += size)
      memcpy(to + offset, value, size);
    memset(to + state_offset(dst), 0, blocks * unit);
  }
  size_t bytes = repeats * blocks * unit;
  if (is_l1) fill.finish(chip.copy + bytes / cube_chip.l0a_bytes_a_cycle, cube_chip.l0_latency);
  else finish_l0_load(fill, dst, bytes);
}

void copy_on_cube(Type to, Type from, const View& dst, const View& src, size_t count, size_t blocks,
                  size_t dst_gap, size_t src_gap, Site at) {
  const char* call = "DataCopy";
  Hardware source = memory_of(src), target = memory_of(dst);
  bool loads = source == Hardware::GM && target == Hardware::L1;
  bool is_table = target == Hardware::BIAS || target == Hardware::FIXBUF;
  if (!loads && (source != Hardware::L1 || !(is_table || target == Hardware::GM)))
    return report(Fault::Unsupported, at, dst.buffer,
                  "DataCopy has no way from %s to %s; data passes between the two kinds of core "
                  "through global memory, and into L0 with LoadData",
                  memories[int(source)].name, memories[int(target)].name);
  size_t unit = target == Hardware::BIAS ? 64 : target == Hardware::FIXBUF ? 128 : kBlock;
  if ((target != Hardware::GM && !check_local(call, "dst", dst, at, unit, target)) ||
      (!loads && !check_local(call, "src", src, at, kBlock, source)))
    return;
  int pipe = loads ? PIPE_MTE2 : !is_table ? PIPE_MTE3 : unit == 64 ? PIPE_MTE1 : PIPE_FIX;
  Instruction copy(call, pipe, at, chip.copy_sync);
  size_t length = blocks * unit, widens = size_of(to) / size_of(from);
  for (size_t row = 0; row < count && length; ++row) {
    char* out = dst.data + row * (length * widens + dst_gap * unit);
    const char* in = src.data + row * (length + src_gap * kBlock);
    if (target == Hardware::GM) {
      if (!copy.read(in, length, src.buffer)) continue;
      copy.require_defined(in, length, out);
      store_global(copy, out, in, length, buffer_at(dst.data));
    } else if (widens == 1) {
      copy.copy(out, in, length, dst.buffer, src.buffer ?: buffer_at(src.data));
    } else if (copy.read(in, length, src.buffer) & copy.write(out, 2 * length, dst.buffer)) {
      for (size_t i = 0; i < length / 2; ++i) {
        reinterpret_cast<float*>(out)[i] = reinterpret_cast<const Half*>(in)[i];
        memset(undefined_bits(out + 4 * i), any_undefined(in + 2 * i, 2) ? 0xFF : 0, 4);
      }
    }
  }
  if (is_table) {
    copy.finish(count * length / cube_chip.table_bytes_a_cycle, cube_chip.l0_latency);
    return keep_order(pipe);  // The vendor's samples use the scales at once.
  }
  double streaming = (loads ? chip.load_repeat : chip.store_repeat) * copy.traffic() / kRepeat;
  copy.finish(chip.copy + streaming + cube_chip.row * count,
              loads ? cube_chip.load_latency : chip.store_latency);
}

}  // namespace sim::ascend
