// Shared addresses, and the instructions that a chip or the simulator lacks.
#include "gpu/ptx.h"

#include "device.h"

namespace gpu {

void check_capability(const char* what, int capability, const void* code) {
  static const int own = sim::figure("capability");
  if (own < capability)
    sim::fail(Fault::Unsupported, site_of(code), nullptr, "this form of %s needs sm_%d, and the chip is %s", what,
              capability, sim::chip_name());
}

namespace ptx {
namespace {

// Each array lies in the middle of a window of its own, so that an address which strays is still known.
constexpr uint32_t kWindowBytes = 1 << 22;
std::vector<const Array*> windows{nullptr};

}  // namespace

uint32_t address_of(const void* shared) {
  const Array* array = array_near(shared);
  if (!array || !array->is_shared)
    sim::fail(Fault::BadArgument, site_of(CALLER), array, "__cvta_generic_to_shared takes a pointer to shared memory");
  size_t number = std::find(windows.begin(), windows.end(), array) - windows.begin();
  if (number == windows.size()) windows.push_back(array);
  if (number > UINT32_MAX / kWindowBytes) sim::refuse("inline PTX may address at most 1,023 shared arrays");
  return number * kWindowBytes + kWindowBytes / 2 + (static_cast<const char*>(shared) - array->data);
}

void* pointer_to(uint32_t address) {
  size_t number = address / kWindowBytes;
  if (!number || number >= windows.size())
    sim::fail(Fault::OutOfBounds, site_of(CALLER), nullptr, "the shared address %#x is far from every shared array", address);
  return windows[number]->data + address % kWindowBytes - kWindowBytes / 2;
}

void require_capability(const char* instruction, int capability) { check_capability(instruction, capability, CALLER); }

void refuse(const char* instruction) {
  sim::fail(Fault::Unsupported, site_of(CALLER), nullptr, "the simulator does not have the PTX instruction %s", instruction);
}

}  // namespace ptx
}  // namespace gpu
