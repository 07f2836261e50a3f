// Maps a grid of tasks onto simulated cores. A job is one Block task, or the clusters of one Union
// task, where each cluster's memory core follows its compute cores.
#include <malloc.h>

#include "machine.h"

namespace bang {
namespace {

struct Task {
  int id, x, y, z, core, cluster;
} task;

struct Grid {
  int tasks, x, y, z, cluster_cores, clusters;  // No clusters: Block tasks.
  void (*body)(void*);
} grid;

double last_end = 0;

Task task_on(int64_t core) {
  Task found{int(core)};
  if (grid.clusters) {
    int cluster = core / (grid.cluster_cores + 1), place = core % (grid.cluster_cores + 1);
    found.id = cluster * grid.cluster_cores + place % grid.cluster_cores;
    found.core = place < grid.cluster_cores ? place : kMemoryCoreId;
    found.cluster = cluster % grid.clusters;
  }
  found.x = found.id % grid.x;
  found.y = found.id / grid.x % grid.y;
  found.z = found.id / grid.x / grid.y;
  return found;
}

// Its taskId. The memory cores are numbered after the tasks.
int64_t core_number(int64_t core) {
  Task found = task_on(core);
  return found.core == kMemoryCoreId ? grid.tasks + found.id / grid.cluster_cores : found.id;
}

const char* core_name(int64_t core) {
  static std::string name;
  Task found = task_on(core);
  name = found.core == kMemoryCoreId
             ? "the memory core of cluster " + std::to_string(found.id / grid.cluster_cores)
             : "core " + std::to_string(found.id);
  return name.c_str();
}

void run_task(void* context) {
  refresh_built_in_variables();
  initialise_variables();
  grid.body(context);
  sim::drain_all();
  last_end = std::max(last_end, sim::mark(kScalar).time);
}

void launch_grid(int64_t x, int64_t y, int64_t z, int64_t clusters, Site at, void (*body)(void*),
                 void* context) {
  int cores = sim::figure("cores"), cluster_cores = machine().cluster_cores;
  if (clusters < 0 || clusters > cores / cluster_cores || (clusters & (clusters - 1)))
    sim::fail(Fault::BadArgument, at, nullptr,
              "there is no Union%ld task; %s has %d clusters, and N is a power of two", clusters,
              sim::chip_name(), cores / cluster_cores);
  if (std::min({x, y, z}) < 1 || double(x) * y * z > INT32_MAX)
    sim::fail(Fault::BadArgument, at, nullptr,
              "the grid is {%ld, %ld, %ld}; it must hold 1 to %d tasks", x, y, z, INT32_MAX);
  int job_cores = clusters ? clusters * cluster_cores : 1;
  if (x % job_cores)
    sim::fail(Fault::BadArgument, at, nullptr,
              "the grid's x is %ld; a Union%ld task needs a multiple of %d", x, clusters,
              job_cores);

  grid = {int(x * y * z), int(x), int(y), int(z), cluster_cores, int(clusters), body};
  prepare_variables(reinterpret_cast<const void*>(body));
  // Every vector call allocates its lanes, which must not cost page faults each time.
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 256 << 20);

  sim::Launch launch;
  launch.at = at;
  launch.group = job_cores + clusters;
  launch.cores = int64_t(grid.tasks) / job_cores * launch.group;
  launch.groups_at_once = cores / job_cores;
  launch.memory_users = std::min(grid.tasks, launch.groups_at_once * job_cores);
  launch.memory_gbps =
      std::min(sim::figure("memory_gbps"),
               sim::figure("cluster_gbps") * ceil_div(launch.memory_users, cluster_cores));
  launch.in_order = 1 << kScalar | 1 << kIo | 1 << kMove | 1 << kCompute;
  // With equal shares of the bandwidth, what the memory cores take would be counted twice.
  launch.in_step = clusters && has_shared_variables();
  launch.raw_pointers = ordering(false);
  launch.core_name = core_name;
  launch.core_number = core_number;
  launch.resumed = refresh_built_in_variables;
  sim::launch(launch, run_task, context);
  task = {};
}

}  // namespace

double cycles_so_far() { return last_end; }
void refresh_built_in_variables() { task = task_on(sim::core_index()); }

Launcher::Launcher(cnrtDim3_t size, cnrtFunctionType_t type, cnrtQueue_t, Site at)
    : grid_(size), type_(type), at_(at) {}

void Launcher::run(void (*body)(void*), void* context) const {
  launch_grid(grid_.x, grid_.y, grid_.z, type_ / machine().cluster_cores, at_, body, context);
}

}  // namespace bang

const int &taskId = bang::task.id, &taskIdX = bang::task.x, &taskIdY = bang::task.y,
          &taskIdZ = bang::task.z;
const int &taskDim = bang::grid.tasks, &taskDimX = bang::grid.x, &taskDimY = bang::grid.y,
          &taskDimZ = bang::grid.z;
const int &coreId = bang::task.core, &coreDim = bang::grid.cluster_cores;
const int &clusterId = bang::task.cluster, &clusterDim = bang::grid.clusters;

bool __is_mpu() { return coreId == bang::kMemoryCoreId; }

void sim::launch_entry(const int64_t grid[3], Site at, void (*body)(void*), void* context) {
  bang::launch_grid(grid[0], grid[1], grid[2], setting("union", 0), at, body, context);
}
