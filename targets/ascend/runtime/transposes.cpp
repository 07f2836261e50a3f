// Transpose and TransDataTo5HD.
#include "device.h"

namespace sim::ascend {
namespace {

using AscendC::TransDataTo5HDParams;
constexpr int kListed = 16;  // Blocks on either side of one repeat.

// Reads sixteen rows, and writes their columns end to end. All is read before anything is written.
void transpose_rows(const char* name, Type type, const View* dst, const View* src,
                    const TransDataTo5HDParams& params, Site at) {
  size_t size = size_of(type), width = size == 1 ? kBlock / 2 : kBlock;  // Bytes of each block.
  Call call(name, cost_of(name, type, at), whole_repeats(4, 0), 4, at);
  call.repeats = 2 * params.repeatTimes;
  for (int i = 0; i < kListed; ++i)
    if (!call.ok || !check_local(name, "dst", dst[i], at) || !check_local(name, "src", src[i], at))
      return;
  for (int64_t repeat = 0; repeat < params.repeatTimes; ++repeat) {
    int64_t steps = params.repeatTimes == 1 ? 1 : repeat;  // A lone repeat is moved by its strides.
    size_t to = steps * params.dstRepStride * kBlock + (size == 1 && params.dstHighHalf) * width;
    size_t from = steps * params.srcRepStride * kBlock + (size == 1 && params.srcHighHalf) * width;
    char values[kListed * kBlock], states[kListed * kBlock];
    for (int row = 0; row < kListed; ++row) {
      const char* in = src[row].data + from;
      if (!call.instruction.read(in, width, src[row].buffer)) return;
      for (size_t byte = 0; byte < width; ++byte) {
        size_t place = (byte & -size) * kListed + row * size + (byte & (size - 1));
        values[place] = in[byte], states[place] = state_of(in)[byte];
      }
    }
    for (int block = 0; block < kListed; ++block) {
      char* out = dst[block].data + to;
      if (!call.instruction.write(out, width, dst[block].buffer)) return;
      memcpy(out, values + block * width, width),
          memcpy(state_of(out), states + block * width, width);
    }
  }
}

}  // namespace

void transpose_blocks(Type type, const View* dst, const View* src,
                      const TransDataTo5HDParams& repeats, Site at) {
  transpose_rows("TransDataTo5HD", type, dst, src, repeats, at);
}

void transpose_blocks(Type type, const uint64_t* dst, const uint64_t* src,
                      const TransDataTo5HDParams& repeats, Site at) {
  View to[kListed], from[kListed];
  for (int i = 0; i < kListed; ++i)
    to[i] = view_at(reinterpret_cast<char*>(dst[i]), at),
    from[i] = view_at(reinterpret_cast<char*>(src[i]), at);
  transpose_blocks(type, to, from, repeats, at);
}

void transpose_listed_blocks(Type type, const View& dst, const View& src,
                             const TransDataTo5HDParams& repeats, Site at) {
  const char* name = "TransDataTo5HD";
  Instruction load(name, PIPE_V, at, chip.vector_sync);
  bool ok = true;
  for (const View* list : {&dst, &src}) {
    ok = ok && check_local(name, "a list of addresses", *list, at) &&
         load.read(list->data, kListed * 8, list->buffer);
    if (ok && any_undefined(list->data, kListed * 8))
      ok = false, report(Fault::Uninitialised, at, list->buffer,
                         "%s takes an address from uninitialised data", name);
  }
  load.finish(chip.vector_call);
  if (ok)
    transpose_blocks(type, reinterpret_cast<uint64_t*>(dst.data),
                     reinterpret_cast<uint64_t*>(src.data), repeats, at);
}

void transpose_square(Type type, const View& dst, const View& src, Site at) {
  View to[kListed], from[kListed];
  for (int i = 0; i < kListed; ++i) to[i] = dst.after(i * kBlock), from[i] = src.after(i * kBlock);
  if (dst.data != src.data && std::abs(dst.data - src.data) < kListed * kBlock)
    report(Fault::Overlap, at, dst.buffer,
           "Transpose: dst and src overlap without being identical");
  transpose_rows("Transpose", type, to, from, {}, at);
}

void transpose_images(Type type, const View& dst, const View& src, const View& work,
                      const AscendC::TransposeParamsExt& sizes, Site at) {
  using AscendC::TransposeType;
  const char* name = "Transpose";
  if (sizes.transposeType == TransposeType::TRANSPOSE_TYPE_NONE) return;
  if (sizes.transposeType == TransposeType::TRANSPOSE_ND2ND_B16) {
    check_range(name, "hSize", sizes.hSize, 16, 16, at),
        check_range(name, "wSize", sizes.wSize, 16, 16, at);
    return transpose_square(type, dst, src, at);
  }
  bool channels_first = sizes.transposeType == TransposeType::TRANSPOSE_NCHW2NHWC;
  size_t size = size_of(type), pixels = size_t(sizes.hSize) * sizes.wSize, channels = sizes.cSize;
  size_t image = pixels * channels, bytes = sizes.nSize * image * size;
  check_range(name, "cSize", channels, 0, 4095, at),
      check_range(name, "hSize * wSize", pixels, 0, 4095, at);
  if (pixels * size % kBlock)
    report(Fault::BadArgument, at, src.buffer,
           "Transpose: a channel has %zu bytes; expected a multiple of 32", pixels * size);
  Call call(name, cost_of("Transpose of images", type, at), sizes.nSize * image, size, at);
  call.bind(0, &dst, size);
  size_t squares = channels_first ? channels + 2 : 2 * channels + 1;
  if (!check_local(name, "src", src, at) || !call.check() ||
      !call.instruction.read(src.data, bytes, src.buffer) ||
      !call.use_work(work, squares * (size == 1 ? 32 : 16) * kBlock))
    return;
  call.check_disjoint(dst.data, bytes, src, src.data, bytes);
  size_t rows = channels_first ? channels : pixels, columns = image / rows;
  for (size_t first = 0; first < sizes.nSize * image; first += image)
    for (size_t i = 0; i < image; ++i)
      move_bytes(dst.data + (first + i % columns * rows + i / columns) * size,
                 src.data + (first + i) * size, size);
}

}  // namespace sim::ascend
