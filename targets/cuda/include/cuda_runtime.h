// CUDA C++ for the simulator. It is precompiled and comes before every kernel, and its size is most
// of a small kernel's compile time, so it leaves out <cmath> and the other large headers.
#ifndef SIM_CUDA_RUNTIME_H
#define SIM_CUDA_RUNTIME_H

// Programs test these, to learn that the runtime API is declared.
#define __CUDA_RUNTIME_H__
#define __DRIVER_TYPES_H__

#include "gpu/atomics.h"
#include "gpu/float16.h"
#include "gpu/host.h"
#include "gpu/intrinsics.h"
#include "gpu/language.h"
#include "gpu/math.h"
#include "gpu/ptx.h"
#include "gpu/synchronisation.h"
#include "gpu/vectors.h"

#endif
