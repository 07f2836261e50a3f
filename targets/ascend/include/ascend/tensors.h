// Tensors, and the pipe, queues and buffers that hand them out.
#pragma once

#include "ascend/sync.h"

namespace AscendC {
enum class TPosition : uint8_t {
  GM,
  A1,
  A2,
  B1,
  B2,
  C1,
  C2,
  CO1,
  CO2,
  VECIN,
  VECOUT,
  VECCALC,
  LCM = VECCALC,
  SPM,
  TSCM,
  C2PIPE2GM
};
using QuePosition = TPosition;
enum class CacheMode { CACHE_MODE_DISABLE, CACHE_MODE_NORMAL };
enum class CacheLine { SINGLE_CACHE_LINE, ENTIRE_DATA_CACHE };
enum class DcciDst { CACHELINE_ALL, CACHELINE_UB, CACHELINE_OUT, CACHELINE_ATOMIC };
enum class Hardware : uint8_t { GM, UB, L1, L0A, L0B, L0C, BIAS, FIXBUF, MAX };
class TPipe;

SIM_API constexpr Hardware GetPhyType(TPosition position) {
  switch (position) {
    case TPosition::GM:
    case TPosition::CO2: return Hardware::GM;
    case TPosition::A1:
    case TPosition::B1:
    case TPosition::C1:
    case TPosition::TSCM: return Hardware::L1;
    case TPosition::A2: return Hardware::L0A;
    case TPosition::B2: return Hardware::L0B;
    case TPosition::CO1: return Hardware::L0C;
    case TPosition::C2: return Hardware::BIAS;
    case TPosition::C2PIPE2GM: return Hardware::FIXBUF;
    default: return Hardware::UB;
  }
}
}  // namespace AscendC

namespace sim::ascend {

// A tensor without its type. A global one finds its array by address, so it has no buffer.
struct View {
  char* data = nullptr;
  const Buffer* buffer = nullptr;
  uint64_t bytes = 0;
  AscendC::TPosition position = AscendC::TPosition::GM;
  SIM_API View after(uint64_t offset) const {
    return {data + offset, buffer, bytes - offset, position};
  }
};

template <class T>
SIM_API constexpr uint64_t bytes_of(uint64_t count) {
  return std::is_same_v<T, Int4> ? count / 2 : count * sizeof(T);
}

// A TQue or a TBuf. Its state is in the runtime, and lasts until the pipe ends.
struct Handle {
  AscendC::TPosition from, to;
  int32_t depth;
  uint32_t pipe_number = 0, index = 0;
};

void get_value(const View& view, uint64_t index, Type type, void* value, Site at);
void set_value(const View& view, uint64_t index, Type type, const void* value, Site at);
void open_pipe(AscendC::TPipe* pipe, Site at);
void reset_pipe();
void close_pipe(AscendC::TPipe* pipe);
AscendC::TPipe* live_pipe();
void init_buffers(Handle& handle, int64_t count, int64_t bytes, Site at);
View alloc_tensor(const Handle& queue, Site at);
void enqueue(const Handle& queue, const View& tensor, Site at);
View dequeue(const Handle& queue, Site at);
void free_tensor(const Handle& queue, const View& tensor, Site at);
View part_of(const Handle& buffer, int64_t bytes, uint32_t offset, Site at);  // -1 bytes is all.
View placed_at(AscendC::TPosition position, uint32_t address, uint64_t bytes, Site at);

}  // namespace sim::ascend

namespace AscendC {

template <class T>
struct LocalTensor {
  using PrimType = T;
  sim::ascend::View view;

  LocalTensor() = default;
  SIM_API explicit LocalTensor(const sim::ascend::View& view) : view(view) {}
  SIM_API LocalTensor(TPosition position, uint32_t address, uint32_t size, SIM_AT)
      : view(sim::ascend::placed_at(position, address, sim::ascend::bytes_of<T>(size), at)) {}

  SIM_API LocalTensor operator[](uint32_t offset) const {
    return LocalTensor(view.after(sim::ascend::bytes_of<T>(offset)));
  }
  SIM_API T GetValue(uint32_t index, SIM_AT) const {
    T value;
    sim::ascend::get_value(view, index, sim::type_of<T>, &value, at);
    return value;
  }
  SIM_API void SetValue(uint32_t index, T value, SIM_AT) const {
    sim::ascend::set_value(view, index, sim::type_of<T>, &value, at);
  }
  template <class U>
  SIM_API LocalTensor<U> ReinterpretCast() const {
    return LocalTensor<U>(view);
  }
  SIM_API int32_t GetPosition() const { return int32_t(view.position); }
  SIM_API uint32_t GetSize() const { return 2 * view.bytes / sim::ascend::bytes_of<T>(2); }
  SIM_API void SetSize(uint32_t size) { view.bytes = sim::ascend::bytes_of<T>(size); }
  SIM_API uint64_t GetPhyAddr(uint32_t offset = 0) const {
    return uint64_t(view.data) + offset * sizeof(T);
  }
};

// Hands out tensors one after another, with no TPipe and no synchronisation.
template <Hardware Memory = Hardware::UB>
class LocalMemAllocator {
  using At = TPosition;
  static constexpr At kPositions[] = {At::GM, At::VECCALC, At::A1, At::A2,
                                      At::B2, At::CO1,     At::C2, At::C2PIPE2GM};

 public:
  template <TPosition Position, class T>
  SIM_API LocalTensor<T> Alloc(uint32_t size, SIM_AT) {
    static_assert(GetPhyType(Position) == Memory, "the position lies in another memory");
    LocalTensor<T> tensor(Position, next_, size, at);
    next_ += (tensor.view.bytes + 31) / 32 * 32;
    return tensor;
  }
  template <TPosition Position, class T, uint32_t Size>
  SIM_API LocalTensor<T> Alloc(SIM_AT) {
    return Alloc<Position, T>(Size, at);
  }
  template <class T>
  SIM_API LocalTensor<T> Alloc(uint32_t size, SIM_AT) {
    return Alloc<kPositions[int(Memory)], T>(size, at);
  }
  template <class T, uint32_t Size>
  SIM_API LocalTensor<T> Alloc(SIM_AT) {
    return Alloc<T>(Size, at);
  }
  SIM_API uint32_t GetCurAddr() const { return next_; }

 private:
  uint32_t next_ = 0;
};

template <class T>
struct GlobalTensor {
  using PrimType = T;
  sim::ascend::View view;

  SIM_API void SetGlobalBuffer(T* address, uint64_t size = 0) {
    view = {(char*)address, nullptr, sim::ascend::bytes_of<T>(size)};
  }
  SIM_API GlobalTensor operator[](uint64_t offset) const {
    return {view.after(sim::ascend::bytes_of<T>(offset))};
  }
  SIM_API T GetValue(uint64_t index, SIM_AT) const {
    T value;
    sim::ascend::get_value(view, index, sim::type_of<T>, &value, at);
    return value;
  }
  SIM_API void SetValue(uint64_t index, T value, SIM_AT) {
    sim::ascend::set_value(view, index, sim::type_of<T>, &value, at);
  }
  SIM_API uint64_t GetSize() const { return view.bytes / sizeof(T); }
  SIM_API T* GetPhyAddr(uint64_t offset = 0) const { return (T*)view.data + offset; }
  SIM_API void SetL2CacheHint(CacheMode) {}  // It changes only timing, which is not modelled.
};

// Scalar stores take effect at once here. Cores that share a line are reported all the same.
template <class T, CacheLine, DcciDst = DcciDst::CACHELINE_OUT>
SIM_API void DataCacheCleanAndInvalid(const GlobalTensor<T>&) {}

template <TPosition From, TPosition To, int32_t Depth>
struct TQueBind {
  sim::ascend::Handle handle{From, To, Depth};

  template <class T>
  SIM_API LocalTensor<T> AllocTensor(SIM_AT) {
    return LocalTensor<T>(sim::ascend::alloc_tensor(handle, at));
  }
  template <class T>
  SIM_API bool EnQue(const LocalTensor<T>& tensor, SIM_AT) {
    sim::ascend::enqueue(handle, tensor.view, at);
    return true;
  }
  template <class T>
  SIM_API LocalTensor<T> DeQue(SIM_AT) {
    return LocalTensor<T>(sim::ascend::dequeue(handle, at));
  }
  template <class T>
  SIM_API void FreeTensor(LocalTensor<T>& tensor, SIM_AT) {
    sim::ascend::free_tensor(handle, tensor.view, at);
  }
};

// Where a queue at this position is filled from, and where its tensors go.
SIM_API constexpr TPosition source_of(TPosition position) {
  if (position == TPosition::VECIN || GetPhyType(position) == Hardware::L1) return TPosition::GM;
  bool is_computed = position == TPosition::CO1 || GetPhyType(position) == Hardware::UB;
  return is_computed ? position : TPosition::A1;
}
SIM_API constexpr TPosition destination_of(TPosition position) {
  return position == TPosition::VECOUT || position == TPosition::CO1 ? TPosition::GM : position;
}

template <TPosition Position, int32_t Depth>
struct TQue : TQueBind<source_of(Position), destination_of(Position), Depth> {};

template <TPosition Position = TPosition::VECCALC>
struct TBuf {
  sim::ascend::Handle handle{Position, Position, -1};

  template <class T>
  SIM_API LocalTensor<T> Get(SIM_AT) {
    return LocalTensor<T>(sim::ascend::part_of(handle, -1, 0, at));
  }
  template <class T>
  SIM_API LocalTensor<T> Get(uint32_t size, SIM_AT) {
    return GetWithOffset<T>(size, 0, at);
  }
  template <class T>
  SIM_API LocalTensor<T> GetWithOffset(uint32_t size, uint32_t offset, SIM_AT) {
    return LocalTensor<T>(sim::ascend::part_of(handle, size * sizeof(T), offset, at));
  }
};

class TPipe {
 public:
  SIM_API TPipe(SIM_AT) { sim::ascend::open_pipe(this, at); }
  SIM_API ~TPipe() { sim::ascend::close_pipe(this); }
  TPipe(const TPipe&) = delete;

  template <TPosition From, TPosition To, int32_t Depth>
  SIM_API bool InitBuffer(TQueBind<From, To, Depth>& queue, int64_t count, uint32_t bytes, SIM_AT) {
    sim::ascend::init_buffers(queue.handle, count, bytes, at);
    return true;
  }
  template <TPosition Position>
  SIM_API bool InitBuffer(TBuf<Position>& buffer, uint32_t bytes, SIM_AT) {
    sim::ascend::init_buffers(buffer.handle, 1, bytes, at);
    return true;
  }
  SIM_API void Reset() { sim::ascend::reset_pipe(); }
  SIM_API void Destroy() { sim::ascend::close_pipe(this); }

  SIM_API TEventID FetchEventID(HardEvent event, SIM_AT) {
    return sim::ascend::free_event_id(event, false, at);
  }
  template <HardEvent Event>
  SIM_API TEventID FetchEventID(SIM_AT) {
    return sim::ascend::free_event_id(Event, false, at);
  }
  template <HardEvent Event>
  SIM_API TEventID AllocEventID(SIM_AT) {
    return sim::ascend::free_event_id(Event, true, at);
  }
  template <HardEvent Event>
  SIM_API void ReleaseEventID(TEventID id, SIM_AT) {
    sim::ascend::release_event_id(Event, id, at);
  }
};

}  // namespace AscendC

SIM_API AscendC::TPipe* GetTPipePtr() { return sim::ascend::live_pipe(); }
