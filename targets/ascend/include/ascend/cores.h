// How cores wait for each other.
#pragma once

#include "ascend/kernel.h"
#include "ascend/tensors.h"

namespace sim::ascend {
void set_core_flag(int mode, pipe_t pipe, int64_t id, Site at);
void wait_core_flag(int64_t id, Site at);
void sync_all(bool vectors_only, Site at);
// These stand for library calls that keep their flags in `workspace`.
void sync_some(const View& workspace, int64_t cores, Site at);
void post(const char* call, const char* flag, Site at);
void collect(const char* call, const char* flag, int64_t reader, int64_t posts, Site at);
void pass_turn(const View& workspace, Site at);
void await_turn(const View& workspace, Site at);
void load_uncached(void* value, const void* address, size_t bytes, Site at);
void store_uncached(void* address, const void* value, size_t bytes, Site at);
}  // namespace sim::ascend

namespace AscendC {

template <uint8_t Mode, pipe_t Pipe>
SIM_API void CrossCoreSetFlag(uint16_t id, SIM_AT) {
  sim::ascend::set_core_flag(Mode, Pipe, id, at);
}

// On this chip it holds back every pipe, whatever the template's arguments.
template <uint8_t = 0, pipe_t = PIPE_S>
SIM_API void CrossCoreWaitFlag(uint16_t id, SIM_AT) {
  sim::ascend::wait_core_flag(id, at);
}

template <bool VectorsOnly = true>
SIM_API void SyncAll(SIM_AT) {
  sim::ascend::sync_all(VectorsOnly, at);
}

#define SIM_WORKSPACES const GlobalTensor<int32_t>&workspace, const LocalTensor<int32_t>&

template <bool = true>
SIM_API void SyncAll(SIM_WORKSPACES, int32_t cores = 0, SIM_AT) {
  sim::ascend::sync_some(workspace.view, cores, at);
}

template <bool VectorsOnly>
SIM_API const char* flag_of_block(const GlobalTensor<int32_t>& workspace, int block, int event) {
  return workspace.view.data + 32 * (GetBlockNum() * (VectorsOnly ? 1 : 2) * event + block);
}

template <bool VectorsOnly = true>
SIM_API void IBSet(SIM_WORKSPACES, int32_t block, int32_t event, SIM_AT) {
  sim::ascend::post("IBSet", flag_of_block<VectorsOnly>(workspace, block, event), at);
}

template <bool VectorsOnly = true>
SIM_API void IBWait(SIM_WORKSPACES, int32_t block, int32_t event, SIM_AT) {
  sim::ascend::collect("IBWait", flag_of_block<VectorsOnly>(workspace, block, event), 0, 1, at);
}

SIM_API void InitDetermineComputeWorkspace(SIM_WORKSPACES) { sim::drain_all(); }
SIM_API void WaitPreBlock(SIM_WORKSPACES, SIM_AT) { sim::ascend::await_turn(workspace.view, at); }
SIM_API void NotifyNextBlock(SIM_WORKSPACES, SIM_AT) { sim::ascend::pass_turn(workspace.view, at); }

#undef SIM_WORKSPACES

enum class PipeMode : uint8_t { SCALAR_MODE, MTE3_MODE };

template <PipeMode>
class GroupBarrier {
 public:
  SIM_API GroupBarrier(GM_ADDR workspace, uint32_t arriving, uint32_t waiting)
      : flag_(reinterpret_cast<char*>(workspace)), arriving_(arriving), waiting_(waiting) {}
  SIM_API void Arrive(uint32_t, SIM_AT) { sim::ascend::post("Arrive", flag_, at); }
  SIM_API void Wait(uint32_t index, SIM_AT) {
    sim::ascend::collect("Wait", flag_, index, arriving_, at);
  }
  SIM_API uint64_t GetWorkspaceLen() const {
    return (arriving_ > waiting_ ? arriving_ : waiting_) * 512;
  }

 private:
  const char* flag_;
  uint32_t arriving_, waiting_;
};

template <class T>
SIM_API T ReadGmByPassDCache(T* address, SIM_AT) {
  std::remove_cv_t<T> value;
  sim::ascend::load_uncached(&value, address, sizeof(T), at);
  return value;
}

template <class T>
SIM_API void WriteGmByPassDCache(T* address, std::common_type_t<T> value, SIM_AT) {
  sim::ascend::store_uncached(address, &value, sizeof(T), at);
}

}  // namespace AscendC
