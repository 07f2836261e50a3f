// The simulator declares everything in one precompiled header.
#include "cuda_runtime.h"
