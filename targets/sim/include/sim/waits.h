// How cores wait for each other. For the vendors' runtimes; kernels do not include it.
#pragma once

#include <functional>
#include <map>
#include <string>

#include "sim/core.h"

namespace sim {

// What one core can tell another: the work that is known to be done on each core, and when.
struct Signal {
  std::map<int64_t, Mark> done;  // By core.
  double time = 0;
  void merge(const Signal& other);
};

// After everything issued to the pipe so far, and everything that this core has waited for.
Signal signal_after(int pipe);
// Everything that this core issues from now on comes after the signal.
void acquire(const Signal& signal);
// Lets other cores run until `ready` holds. If it never can, `why` finishes the sentence
// "<call> can never end: ".
void wait_until(const char* call, Site at, std::function<bool()> ready,
                std::function<std::string()> why);
std::string core_name(int64_t core);

}  // namespace sim
