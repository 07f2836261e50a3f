// Ascend C for Atlas A2, on the checking simulator. This is not Huawei's header.
#pragma once

#include "ascend/copies.h"
#include "ascend/cores.h"
#include "ascend/cube.h"
#include "ascend/kernel.h"
#include "ascend/reductions.h"
#include "ascend/sync.h"
#include "ascend/tensors.h"
#include "ascend/tiling.h"
#include "ascend/vector.h"
