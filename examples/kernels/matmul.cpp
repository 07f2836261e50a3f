// c = a x transpose(b) in float16, on the Cube. K is a multiple of both chunks.
#include "kernel_operator.h"

using namespace AscendC;

// Slots that one pipe fills and another reads, in turn.
template <HardEvent Filled, HardEvent Emptied, int Slots>
class Ring {
 public:
  __aicore__ Ring(TPosition position, uint32_t address, uint32_t elements, int firstId)
      : memory_(position, address, Slots * elements), elements_(elements), firstId_(firstId) {
    for (int slot = 0; slot < Slots; ++slot) SetFlag<Emptied>(firstId_ + slot);
  }
  __aicore__ ~Ring() {
    for (int slot = 0; slot < Slots; ++slot) WaitFlag<Emptied>(firstId_ + slot);
  }
  __aicore__ LocalTensor<half> Acquire() {
    slot_ = (slot_ + 1) % Slots;
    WaitFlag<Emptied>(firstId_ + slot_);
    return Current();
  }
  __aicore__ void Publish() {
    SetFlag<Filled>(firstId_ + slot_);
    WaitFlag<Filled>(firstId_ + slot_);
  }
  __aicore__ LocalTensor<half> Current() { return memory_[slot_ * elements_]; }
  __aicore__ void Release() { SetFlag<Emptied>(firstId_ + slot_); }

 private:
  LocalTensor<half> memory_;
  uint32_t elements_;
  int firstId_, slot_ = 0;
};

template <int Slots>
using L1Ring = Ring<HardEvent::MTE2_MTE1, HardEvent::MTE1_MTE2, Slots>;
using L0Ring = Ring<HardEvent::MTE1_M, HardEvent::M_MTE1, 2>;

struct Split {  // A core has `rows` x `columns` of c in each round, and `down` cores share a
                // column.
  uint32_t m, n, k, rows, columns, down;
};

template <int Slots>
__aicore__ inline void LoadChunk(L1Ring<Slots>& ring, const GlobalTensor<half>& from, uint16_t rows,
                                 uint16_t terms, uint16_t pitch, uint16_t tile) {
  DataCopy(ring.Acquire(), from, Nd2NzParams{1, rows, terms, 0, pitch, tile, 1, 0});
  ring.Publish();
}

// L1 holds `Slots` chunks of each operand, of ChunkA and ChunkB steps of 64 terms.
template <int TileM, int TileN, int ChunkA, int ChunkB, int Slots, bool UnitFlags>
__global__ __cube__ void matmul(__gm__ half* a, __gm__ half* b, __gm__ half* c, Split s) {
  constexpr int kStep = 64;
  GlobalTensor<half> aGm, bGm, cGm;
  aGm.SetGlobalBuffer(a), bGm.SetGlobalBuffer(b), cGm.SetGlobalBuffer(c);
  L1Ring<Slots> a1(TPosition::A1, 0, TileM * ChunkA * kStep, 0);
  L1Ring<Slots> b1(TPosition::B1, 256 * 1024, TileN * ChunkB * kStep, 2);
  L0Ring a2(TPosition::A2, 0, TileM * kStep, 0), b2(TPosition::B2, 0, TileN * kStep, 2);
  LocalTensor<float> totals(TPosition::CO1, 0, TileM * TileN);
  SetFlag<HardEvent::FIX_M>(0);

  auto multiply = [&](uint64_t row, uint16_t rows, uint64_t column, uint16_t columns) {
    const uint16_t height = (rows + 15) / 16 * 16, width = (columns + 15) / 16 * 16;
    if (!UnitFlags) WaitFlag<HardEvent::FIX_M>(0);
    for (uint32_t term = 0, step = 0; term < s.k; term += kStep, ++step) {
      if (step % ChunkB == 0)
        LoadChunk(b1, bGm[column * s.k + term], columns, ChunkB * kStep, s.k, width);
      if (step % ChunkA == 0)
        LoadChunk(a1, aGm[row * s.k + term], rows, ChunkA * kStep, s.k, height);

      LoadData3DParamsV2<half> windows;  // Of one pixel, which reorders the fractals in one call.
      windows.l1H = 1;
      windows.l1W = windows.mExtension = height;
      windows.channelSize = windows.kExtension = kStep;
      LoadData(a2.Acquire(), a1.Current()[step % ChunkA * kStep * height], windows);
      LoadData(b2.Acquire(), b1.Current()[step % ChunkB * kStep * width],
               LoadData2DParams{0, uint8_t(width / 16 * kStep / 16), 1, 0, 0, false, 0});
      a2.Publish(), b2.Publish();
      if ((step + 1) % ChunkA == 0) a1.Release();
      if ((step + 1) % ChunkB == 0) b1.Release();

      const uint8_t flag = !UnitFlags ? 0 : term + kStep < s.k ? 2 : 3;
      Mmad(totals, a2.Current(), b2.Current(),
           MmadParams{height, width, kStep, flag, false, !step});
      if (height / 16 * (width / 16) < 10) PipeBarrier<PIPE_M>();
      a2.Release(), b2.Release();
    }
    if (!UnitFlags) SetFlag<HardEvent::M_FIX>(0), WaitFlag<HardEvent::M_FIX>(0);
    FixpipeParamsV220 out{columns, rows, height, s.n, false, F322F16, 0, 1, 0, 0, 3 * UnitFlags};
    Fixpipe(cGm[row * s.n + column], totals, out);
    if (!UnitFlags) SetFlag<HardEvent::FIX_M>(0);
  };

  auto least = [](uint32_t x, uint32_t y) { return x < y ? x : y; };
  const uint32_t left = GetBlockIdx() / s.down * s.columns, right = least(left + s.columns, s.n);
  for (uint32_t top = GetBlockIdx() % s.down * s.rows; top < s.m; top += s.down * s.rows) {
    const uint32_t bottom = least(top + s.rows, s.m);
    for (uint32_t column = left; column < right; column += TileN)
      for (uint32_t row = top; row < bottom; row += TileM)
        multiply(row, least(TileM, bottom - row), column, least(TileN, right - column));
  }
  WaitFlag<HardEvent::FIX_M>(0);
}
