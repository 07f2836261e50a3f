// BANG C for the host's compiler. Each call is a thin wrapper over the simulator's runtime, which
// computes it, checks it and times it. Which chip has which call is in chips.py.
#pragma once

#include "bang/assembly.h"
#include "bang/bits.h"
#include "bang/conversions.h"
#include "bang/copies.h"
#include "bang/elementwise.h"
#include "bang/language.h"
#include "bang/library.h"
#include "bang/matrices.h"
#include "bang/rearranging.h"
#include "bang/reductions.h"
#include "bang/registers.h"
#include "bang/scalars.h"
#include "bang/synchronisation.h"
#include "cnrt.h"
