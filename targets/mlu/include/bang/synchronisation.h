// Waits between a core's queues, and barriers between cores.
#pragma once

#include "bang/language.h"

void __sync(SIM_AT);
void __sync_io(SIM_AT);
void __sync_move(SIM_AT);
void __sync_compute(SIM_AT);
void __sync_io_move_compute(bool io_produces = true, bool move_produces = true,
                            bool compute_produces = true, bool io_consumes = true,
                            bool move_consumes = true, bool compute_consumes = true, SIM_AT);

void __sync_cluster(SIM_AT);
void __sync_all_ipu_within_cluster(SIM_AT);
void __sync_all_ipu(SIM_AT);
void __sync_all_mpu(SIM_AT);
void __sync_all(SIM_AT);
