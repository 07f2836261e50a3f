// WRAM is 16 or 64 banks, a sixteenth or a sixty-fourth of its addresses each. A variable takes
// the same part of every bank, and a pointer to it points into the first.
#pragma once

#include "segments.h"

namespace bang {

constexpr unsigned kFiltersAtOnce = 64;  // The matrix unit's lanes, which the banks share equally.

struct Banks {
  size_t count, stride;
  size_t lanes() const { return kFiltersAtOnce / count; }  // Of one bank.
};
const Banks& banks();  // 16, unless `#pragma bang walign(64)` says otherwise.

// `bytes` in each bank.
Segments in_every_bank(const void* address, size_t bytes);
void require_within_banks(Call& call, const Segments& side);

}  // namespace bang
