// The pipe, and the pools, queues and buffers that hand tensors out.
#pragma once

#include "ascend/copies.h"

namespace AscendC {
class TPipe;
using TBufHandle = uint8_t*;

struct TQueConfig {  // These are hints to the vendor's compiler.
  bool nd2nz = false, nz2nd = false, scmBlockGroup = false;
  uint32_t bufferLen = 0, bufferNumber = 0, consumerSize = 0;
  TPosition consumer[8] = {};
  bool enableStaticEvtId = false, enableLoopQueue = false;
};
}  // namespace AscendC

namespace sim::ascend {

// A TQue or a TBuf. Its state is in the runtime, and lasts until the pipe ends.
struct Handle {
  AscendC::TPosition from, to;
  int32_t depth;  // -1 for a TBuf. With 0, the kernel names the tensor to dequeue.
  uint32_t pipe_number = 0, index = 0;
};

// A TBufPool: the bytes from `start` to `end` of one memory.
struct Pool {
  AscendC::TPosition position;
  uint32_t most_buffers, start = 0, next = 0, end = 0, buffers = 0;
};

struct QueueCounts {
  int32_t enqueued, free;
};

void open_pipe(AscendC::TPipe* pipe, Site at);
void reset_pipe(bool drains = true);
void close_pipe(AscendC::TPipe* pipe, bool drains = true);
AscendC::TPipe* live_pipe();
// Where they take a pool, null is the pipe itself.
void init_buffers(Handle& handle, Pool* pool, int64_t count, int64_t bytes, Site at);
void init_pool(Pool& pool, Pool* parent, uint32_t bytes, const Pool* shared, Site at);
void reset_pool(Pool& pool);
// For a kernel that chooses each buffer's address.
void start_queue(Handle& handle);
void add_to_queue(const Handle& handle, const Pool* pool, size_t address, size_t bytes, Site at);
View alloc_tensor(const Handle& queue, Site at);
// `route` is the queue, or gives other positions for this one tensor to pass between.
void enqueue(const Handle& queue, const Handle& route, const View& tensor, Site at);
View dequeue(const Handle& queue, const Handle& route, const View* tensor, Site at);
void free_tensor(const Handle& queue, const View& tensor, Site at);
void await_freed(const Handle& queue, Site at);
QueueCounts counts_of(const Handle& queue, Site at);
View part_of(const Handle& buffer, int64_t bytes, uint32_t offset, Site at);  // -1 bytes is all.
View spare_memory(AscendC::TPosition position, Site at);  // All that no buffer has.
void set_spill_memory(const View& workspace, int64_t bytes);
void spill(Route route, const View& tensor, const AscendC::DataCopyParams& rows, int64_t offset,
           Site at);

}  // namespace sim::ascend

namespace AscendC {

template <TPosition From, TPosition To, int32_t Depth, auto Config = 0>
struct TQueBind {
  sim::ascend::Handle handle{From, To, Depth};

  template <class T>
  SIM_API LocalTensor<T> AllocTensor(SIM_AT) {
    return LocalTensor<T>(alloc_tensor(handle, at));
  }
  template <class T>
  SIM_API void AllocTensor(LocalTensor<T>& tensor, SIM_AT) {
    static_assert(Depth == 0, "this form of AllocTensor needs a queue of depth 0");
    tensor.view = alloc_tensor(handle, at);
  }
  template <class T>
  SIM_API bool EnQue(const LocalTensor<T>& tensor, SIM_AT) {
    return enqueue(handle, handle, tensor.view, at), true;
  }
  template <TPosition Source, TPosition Target, class T>
  SIM_API bool EnQue(const LocalTensor<T>& tensor, SIM_AT) {
    return enqueue(handle, {Source, Target}, tensor.view, at), true;
  }
  template <class T>
  SIM_API LocalTensor<T> DeQue(SIM_AT) {
    static_assert(Depth != 0, "a queue of depth 0 needs DeQue(tensor)");
    return LocalTensor<T>(dequeue(handle, handle, nullptr, at));
  }
  template <class T>
  SIM_API void DeQue(LocalTensor<T>& tensor, SIM_AT) {
    static_assert(Depth == 0, "this form of DeQue needs a queue of depth 0");
    dequeue(handle, handle, &tensor.view, at);
  }
  template <TPosition Source, TPosition Target, class T>
  SIM_API LocalTensor<T> DeQue(SIM_AT) {
    return LocalTensor<T>(dequeue(handle, {Source, Target}, nullptr, at));
  }
  template <class T>
  SIM_API void FreeTensor(LocalTensor<T>& tensor, SIM_AT) {
    free_tensor(handle, tensor.view, at);
  }
  SIM_API void FreeAllEvent(SIM_AT) { await_freed(handle, at); }
  SIM_API int32_t GetTensorCountInQue(SIM_AT) { return counts_of(handle, at).enqueued; }
  SIM_API bool HasTensorInQue(SIM_AT) { return counts_of(handle, at).enqueued; }
  SIM_API bool VacantInQue(SIM_AT) { return counts_of(handle, at).enqueued < Depth; }
  SIM_API bool HasIdleBuffer(SIM_AT) { return counts_of(handle, at).free; }

  // For a pool of the kernel's own.
  SIM_API void InitStartBufHandle(TBufHandle, uint8_t, uint32_t) { start_queue(handle); }
  template <class Pool>
  SIM_API void InitBufHandle(Pool* owner, uint32_t, TBufHandle, uint32_t address, uint32_t bytes,
                             SIM_AT) {
    add_to_queue(handle, &owner->pool, address, bytes, at);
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

template <TPosition Position, int32_t Depth, auto Config = 0>
struct TQue : TQueBind<source_of(Position), destination_of(Position), Depth, Config> {};

template <TPosition From, int32_t Depth = 1, auto Config = 0>
using TSCM = TQueBind<From, TPosition::TSCM, Depth, Config>;

template <TPosition Position = TPosition::VECCALC>
struct TBuf : TQueBind<Position, Position, -1> {
  template <class T>
  SIM_API LocalTensor<T> Get(SIM_AT) {
    return LocalTensor<T>(part_of(this->handle, -1, 0, at));
  }
  template <class T>
  SIM_API LocalTensor<T> Get(uint32_t size, SIM_AT) {
    return GetWithOffset<T>(size, 0, at);
  }
  template <class T>
  SIM_API LocalTensor<T> GetWithOffset(uint32_t size, uint32_t offset, SIM_AT) {
    return LocalTensor<T>(part_of(this->handle, sim::ascend::bytes_of<T>(size), offset, at));
  }

  // It takes a queue's calls too, and orders nothing.
  template <class T>
  SIM_API LocalTensor<T> AllocTensor(SIM_AT) {
    return Get<T>(at);
  }
  template <class T>
  SIM_API LocalTensor<T> DeQue(SIM_AT) {
    return Get<T>(at);
  }
  template <class T>
  SIM_API void EnQue(const LocalTensor<T>&) {}
  template <class T>
  SIM_API void FreeTensor(LocalTensor<T>&) {}
};

// What the pipe and a pool have in common.
#define SIM_ALLOCATOR(self)                                                                        \
  template <TPosition From, TPosition To, int32_t Depth, auto Config>                              \
  SIM_API bool InitBuffer(TQueBind<From, To, Depth, Config>& queue, int64_t count, uint32_t bytes, \
                          SIM_AT) {                                                                \
    return init_buffers(queue.handle, self, count, bytes, at), true;                               \
  }                                                                                                \
  template <TPosition Where>                                                                       \
  SIM_API bool InitBuffer(TBuf<Where>& buffer, uint32_t bytes, SIM_AT) {                           \
    return init_buffers(buffer.handle, self, 1, bytes, at), true;                                  \
  }                                                                                                \
  template <class Part>                                                                            \
  SIM_API bool InitBufPool(Part& part, uint32_t bytes, SIM_AT) {                                   \
    return init_pool(part.pool, self, bytes, nullptr, at), true;                                   \
  }                                                                                                \
  template <class Part, class Shared, class = decltype(Shared::pool)>                              \
  SIM_API bool InitBufPool(Part& part, uint32_t bytes, Shared& shared, SIM_AT) {                   \
    return init_pool(part.pool, self, bytes, &shared.pool, at), true;                              \
  }

#define EXTERN_IMPL_BUFPOOL(Name, position, most_buffers)                 \
 public:                                                                  \
  static constexpr ::AscendC::TPosition poolPos = position;               \
  ::sim::ascend::Pool pool{position, most_buffers};                       \
  SIM_API void Init() { pool = {position, most_buffers}; }                \
  SIM_API void Reset() { reset_pool(pool); }                              \
  SIM_API ::AscendC::TBufHandle GetBufHandle(uint8_t) { return nullptr; } \
  SIM_API uint32_t GetCurAddr() { return pool.next; }                     \
  SIM_API void SetCurAddr(uint32_t address) { pool.next = address; }      \
  SIM_API uint8_t GetCurBufSize() { return pool.buffers; }                \
  SIM_API void SetCurBufSize(uint8_t buffers) { pool.buffers = buffers; }

template <TPosition Position, uint32_t MostBuffers = 4>
class TBufPool {
  EXTERN_IMPL_BUFPOOL(TBufPool, Position, MostBuffers)
  SIM_ALLOCATOR(&pool)
};

template <class T, TPosition Position>
SIM_API bool PopStackBuffer(LocalTensor<T>& tensor, SIM_AT) {
  tensor.view = sim::ascend::spare_memory(Position, at);
  return tensor.view.bytes;
}

class TPipe {
 public:
  SIM_API TPipe(SIM_AT) { sim::ascend::open_pipe(this, at); }
  SIM_API ~TPipe() { sim::ascend::close_pipe(this); }
  TPipe(const TPipe&) = delete;
  SIM_API void Init(SIM_AT) { Destroy(), sim::ascend::open_pipe(this, at); }
  SIM_API void Reset() { sim::ascend::reset_pipe(); }
  SIM_API void Destroy() { sim::ascend::close_pipe(this); }
  SIM_API void DestroyWithoutPipeAll() { sim::ascend::close_pipe(this, false); }

  SIM_ALLOCATOR(nullptr)
#undef SIM_ALLOCATOR
  // Each tuple is a buffer's address and bytes.
  template <class Queue, class... Address, class... Bytes>
  SIM_API bool InitBuffer(Queue& queue, const std::tuple<Address, Bytes>&... place) {
    sim::Site at(static_cast<char*>(__builtin_return_address(0)) - 1, 0);
    start_queue(queue.handle);
    return (add_to_queue(queue.handle, nullptr, std::get<0>(place), std::get<1>(place), at), ...,
            true);
  }
  template <TPosition Position, class T>
  SIM_API LocalTensor<T> GetAbsAddr(int32_t offset, int32_t size, SIM_AT) {
    return LocalTensor<T>(Position, offset, size, at);
  }

  template <class T>
  SIM_API void InitSpmBuffer(const GlobalTensor<T>& workspace, int32_t bytes) {
    set_spill_memory(workspace.view, bytes);
  }
#define SIM_SPILL(name, route)                                                                    \
  template <class T>                                                                              \
  SIM_API void name(const LocalTensor<T>& tensor, const DataCopyParams& rows, int32_t offset = 0, \
                    SIM_AT) {                                                                     \
    spill(sim::ascend::Route::route, tensor.view, rows, offset * sizeof(T), at);                  \
  }                                                                                               \
  template <class T>                                                                              \
  SIM_API void name(const LocalTensor<T>& tensor, int32_t size, int32_t offset = 0, SIM_AT) {     \
    name(tensor, DataCopyParams(1, size * sizeof(T) / ONE_BLK_SIZE, 0, 0), offset, at);           \
  }
  SIM_SPILL(WriteSpmBuffer, Store)
  SIM_SPILL(ReadSpmBuffer, Load)
#undef SIM_SPILL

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

namespace AscendC {
using ::GetTPipePtr;
}
