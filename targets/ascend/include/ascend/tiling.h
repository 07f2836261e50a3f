// What an operator project hands its kernel: the tiling, its key and the workspaces.
#pragma once

#include "ascend/kernel.h"

namespace sim::ascend {
uint64_t tiling_key();
uint8_t*& system_workspace();
uint8_t* user_workspace(uint8_t* workspace);
}  // namespace sim::ascend

// A project that defines its tiling on the host names the struct with -D TILING_STRUCT=Name.
#define REGISTER_TILING_DEFAULT(Struct) using TILING_STRUCT [[maybe_unused]] = Struct
#define REGISTER_TILING_FOR_TILINGKEY(condition, Struct) static_assert(sizeof(Struct))
#define REGISTER_NONE_TILING
#define __tiling_data_ptr__
#define GET_TILING_DATA_WITH_STRUCT(Struct, name, address) \
  Struct name = *reinterpret_cast<const Struct*>(address)
#define GET_TILING_DATA(name, address) GET_TILING_DATA_WITH_STRUCT(TILING_STRUCT, name, address)
#define GET_TILING_DATA_MEMBER(Struct, member, name, address) \
  auto name = reinterpret_cast<const Struct*>(address)->member
#define GET_TILING_DATA_PTR_WITH_STRUCT(Struct, name, address) \
  Struct* name = reinterpret_cast<Struct*>(address)
#define COPY_TILING_WITH_STRUCT(Struct, from, name) \
  const Struct name##_copy = *(from), *name = &name##_copy
#define COPY_TILING_WITH_ARRAY(Element, count, from, name) \
  Element name##_copy[count];                              \
  __builtin_memcpy(name##_copy, from, sizeof name##_copy); \
  const Element(*name)[count] = &name##_copy
#define TILING_KEY_VAR ::sim::ascend::tiling_key()
#define TILING_KEY_IS(key) (TILING_KEY_VAR == (key))
#define TILING_KEY_LIST(first, second) (TILING_KEY_IS(first) || TILING_KEY_IS(second))

SIM_API uint8_t* GetSysWorkSpacePtr() { return sim::ascend::system_workspace(); }

namespace AscendC {
using ::GetSysWorkSpacePtr;
SIM_API void SetSysWorkspace(GM_ADDR workspace) { sim::ascend::system_workspace() = workspace; }
SIM_API void SetSysWorkspaceForce(GM_ADDR workspace) { SetSysWorkspace(workspace); }
SIM_API GM_ADDR GetUserWorkspace(GM_ADDR workspace) {
  return sim::ascend::user_workspace(workspace);
}
}  // namespace AscendC
