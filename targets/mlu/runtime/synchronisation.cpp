// What is ordered without being asked for, and the calls that order the rest.
#include "machine.h"

namespace bang {
namespace {

constexpr uint8_t kPlain = 1, kAsync = 2;
constexpr unsigned kQueues = 1 << kIo | 1 << kMove | 1 << kCompute;

void require_kernel(const char* call, Site at) {
  if (!sim::in_kernel())
    sim::fail(Fault::BadArgument, at, nullptr, "%s was called outside a kernel", call);
}

// The guide's partial syncs name only the three queues. Vendor kernels count on them for scalar
// accesses to NRAM too, which is taken to be the compiler's doing.
void order_queues(const char* call, unsigned producers, unsigned consumers, Site at) {
  require_kernel(call, at);
  if (!producers || !consumers)
    return sim::report(Fault::BadArgument, at, nullptr,
                       "%s needs at least one producer and one consumer", call);
  if (machine().auto_sync) {
    producers |= 1 << kScalar;
    if (consumers == kQueues) consumers = 1 << kScalar;  // It issues the work of the others.
  }
  sim::Mark done[sim::kPipes];
  for (int pipe = 0; pipe < sim::kPipes; ++pipe) done[pipe] = sim::mark(pipe);
  for (int producer = 0; producer < sim::kPipes; ++producer)
    for (int consumer = 0; consumer < sim::kPipes; ++consumer)
      if (producers >> producer & consumers >> consumer & 1) sim::wait(consumer, done[producer]);
}

enum Members { kComputeCores = 1, kMemoryCores = 2, kAllCores = 3 };
enum Scope { kCluster, kJob };

// A core that is not among the members passes straight through.
void meet(const char* call, Members members, Scope scope, Site at) {
  require_kernel(call, at);
  if (!(members & (__is_mpu() ? kMemoryCores : kComputeCores))) return;
  if (clusterDim == 0) return sim::drain_all();
  uint64_t in_cluster = (members & kComputeCores ? (1 << coreDim) - 1 : 0) |
                        (members & kMemoryCores ? 1 << coreDim : 0);
  uint64_t expected = 0;  // A bit for each core of the job.
  for (int cluster = 0; cluster < clusterDim; ++cluster)
    if (scope == kJob || cluster == clusterId) expected |= in_cluster << cluster * (coreDim + 1);
  sim::barrier(call, expected * 2 + scope, __builtin_popcountll(expected), at, expected);
}

}  // namespace

sim::AutoSync ordering(bool async) {
  if (async) return {kAsync, 0};
  return {kPlain, machine().auto_sync ? kPlain : uint8_t(0)};
}

void delay(int pipe, int until_done) { sim::wait(pipe, {{}, sim::mark(until_done).time}); }

}  // namespace bang

void __sync(sim::Site at) {
  bang::require_kernel("__sync", at);
  sim::drain_all();
}

void __sync_io(sim::Site at) { bang::order_queues("__sync_io", 1 << bang::kIo, bang::kQueues, at); }
void __sync_move(sim::Site at) {
  bang::order_queues("__sync_move", 1 << bang::kMove, bang::kQueues, at);
}
void __sync_compute(sim::Site at) {
  bang::order_queues("__sync_compute", 1 << bang::kCompute, bang::kQueues, at);
}

void __sync_io_move_compute(bool io_produces, bool move_produces, bool compute_produces,
                            bool io_consumes, bool move_consumes, bool compute_consumes,
                            sim::Site at) {
  using namespace bang;
  order_queues("__sync_io_move_compute",
               io_produces << kIo | move_produces << kMove | compute_produces << kCompute,
               io_consumes << kIo | move_consumes << kMove | compute_consumes << kCompute, at);
}

void __sync_cluster(sim::Site at) {
  bang::meet("__sync_cluster", bang::kAllCores, bang::kCluster, at);
}
void __sync_all_ipu(sim::Site at) {
  bang::meet("__sync_all_ipu", bang::kComputeCores, bang::kJob, at);
}
void __sync_all_mpu(sim::Site at) {
  bang::meet("__sync_all_mpu", bang::kMemoryCores, bang::kJob, at);
}
void __sync_all(sim::Site at) { bang::meet("__sync_all", bang::kAllCores, bang::kJob, at); }

void __sync_all_ipu_within_cluster(sim::Site at) {
  bang::meet("__sync_all_ipu_within_cluster", bang::kComputeCores, bang::kCluster, at);
}
