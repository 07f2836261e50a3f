// What every simulator has: reports, the figures of its chip, and options.
#pragma once

#include "sim/types.h"

namespace sim {

// ---- Reports

enum class Fault {
  Overflow,     // More on-chip memory than there is.
  OutOfBounds,  // Outside a buffer or a global array.
  ReadOnly,     // A write to a read-only array.
  Misaligned,
  BadArgument,  // An argument of a call is out of range.
  Overlap,      // Operands overlap in a way that the call does not allow.
  Unsupported,  // A call or dtype that this chip lacks.
  Uninitialised,
  MissingSync,
  QueueMisuse,
  Deadlock,  // A wait that can never end.
  CoreRace,  // Two cores touch the same bytes, and one writes.
  SharedRace,
  GlobalRace,
  DivergentBarrier,  // Not all threads of a block reach it.
  BadMask,           // A warp's call names lanes that do not make it.
  LaunchLimit,
  Crash,
  Timeout,
};

struct Space;

struct Buffer {  // A named part of an on-chip space, or a global array.
  const char* name;
  char* data;
  size_t bytes;
  Space* space;
  bool dumped_by_vendor = false;  // Set it to decide with tile_ready() what a tile is.
  bool is_open_ended = false;     // An access may run on past its end, as far as the next buffer.
};

// Ends the run, unless the user asked to carry on. `buffer` may be null.
void report(Fault fault, Site at, const Buffer* buffer, const char* format, ...)
    __attribute__((format(printf, 4, 5)));
// Ends the run in any case.
[[noreturn]] void fail(Fault fault, Site at, const Buffer* buffer, const char* format, ...)
    __attribute__((format(printf, 4, 5)));
// `note` gives words to add to the message of each later finding, or "".
void explain_with(const char* (*note)(Fault));
// The kernel's text from the start of that line to the end of the file, or "".
const char* source_from(Site at);

// ---- The chip and the options. Look-ups are by name, so keep the result in a static.

const char* chip_name();
double figure(const char* name);
double figure(const char* name, double otherwise);
bool option(const char* name);  // "auto_sync", "carry_on", and those in Vendor.options.
int64_t setting(const char* name, int64_t otherwise);  // From Kernel.run(options={...}).

}  // namespace sim
