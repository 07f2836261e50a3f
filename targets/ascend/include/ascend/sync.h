// Flags and barriers.
#pragma once

#include "sim/core.h"

// As in Chip.pipes.
enum pipe_t { PIPE_S, PIPE_V, PIPE_MTE2, PIPE_MTE3, PIPE_MTE1, PIPE_M, PIPE_FIX, PIPE_ALL };
enum event_t {
  EVENT_ID0,
  EVENT_ID1,
  EVENT_ID2,
  EVENT_ID3,
  EVENT_ID4,
  EVENT_ID5,
  EVENT_ID6,
  EVENT_ID7
};

namespace AscendC {
#define SIM_EVENT(source, waiter) source##_##waiter = PIPE_##source * int(PIPE_ALL) + PIPE_##waiter
enum class HardEvent : uint8_t {
  SIM_EVENT(S, V),
  SIM_EVENT(V, S),
  SIM_EVENT(S, MTE2),
  SIM_EVENT(MTE2, S),
  SIM_EVENT(S, MTE3),
  SIM_EVENT(MTE3, S),
  SIM_EVENT(V, V),
  SIM_EVENT(MTE2, V),
  SIM_EVENT(V, MTE2),
  SIM_EVENT(MTE3, V),
  SIM_EVENT(V, MTE3),
  SIM_EVENT(MTE2, MTE3),
  SIM_EVENT(MTE3, MTE2),
  SIM_EVENT(MTE2, MTE1),
  SIM_EVENT(MTE1, MTE2),
  SIM_EVENT(MTE1, M),
  SIM_EVENT(M, MTE1),
  SIM_EVENT(M, FIX),
  SIM_EVENT(FIX, M),
  SIM_EVENT(MTE2, M),
  SIM_EVENT(M, MTE2),
  SIM_EVENT(MTE3, MTE1),
  SIM_EVENT(MTE1, MTE3),
  SIM_EVENT(MTE2, FIX),
  SIM_EVENT(FIX, MTE2),
  SIM_EVENT(MTE1, FIX),
  SIM_EVENT(FIX, MTE1),
  SIM_EVENT(FIX, MTE3),
  SIM_EVENT(FIX, FIX),
  SIM_EVENT(FIX, S),
  SIM_EVENT(M, S),
  SIM_EVENT(M, V),
  SIM_EVENT(V, M),
  SIM_EVENT(MTE1, V),
  SIM_EVENT(V, MTE1)
};
#undef SIM_EVENT
enum class MemDsbT { ALL, DDR, UB, SEQ };
using TEventID = int8_t;
}  // namespace AscendC

namespace sim::ascend {
void set_flag(AscendC::HardEvent event, int32_t id, Site at);
void wait_flag(AscendC::HardEvent event, int32_t id, Site at);
void pipe_barrier(pipe_t pipe, Site at);
int8_t free_event_id(AscendC::HardEvent event, bool take, Site at);
void release_event_id(AscendC::HardEvent event, int32_t id, Site at);
}  // namespace sim::ascend

namespace AscendC {

template <HardEvent Event>
SIM_API void SetFlag(int32_t id, SIM_AT) {
  sim::ascend::set_flag(Event, id, at);
}

template <HardEvent Event>
SIM_API void WaitFlag(int32_t id, SIM_AT) {
  sim::ascend::wait_flag(Event, id, at);
}

template <pipe_t Pipe>
SIM_API void PipeBarrier(SIM_AT) {
  sim::ascend::pipe_barrier(Pipe, at);
}

template <pipe_t Source, pipe_t Waiter>
struct TQueSync {
  static constexpr auto kEvent = HardEvent(Source * int(PIPE_ALL) + Waiter);
  SIM_API void SetFlag(TEventID id, SIM_AT) { sim::ascend::set_flag(kEvent, id, at); }
  SIM_API void WaitFlag(TEventID id, SIM_AT) { sim::ascend::wait_flag(kEvent, id, at); }
};

// The scalar unit waits for the accesses that came before.
template <MemDsbT>
SIM_API void DataSyncBarrier() {
  sim::drain_all();
}

// Launches never overlap here.
template <pipe_t = PIPE_MTE3, pipe_t = PIPE_FIX>
SIM_API void SetNextTaskStart() {}
SIM_API void WaitPreTaskEnd() {}

}  // namespace AscendC

SIM_API void pipe_barrier(pipe_t pipe, SIM_AT) { sim::ascend::pipe_barrier(pipe, at); }

SIM_API void set_flag(pipe_t source, pipe_t waiter, int32_t id, SIM_AT) {
  sim::ascend::set_flag(AscendC::HardEvent(source * int(PIPE_ALL) + waiter), id, at);
}

SIM_API void wait_flag(pipe_t source, pipe_t waiter, int32_t id, SIM_AT) {
  sim::ascend::wait_flag(AscendC::HardEvent(source * int(PIPE_ALL) + waiter), id, at);
}
