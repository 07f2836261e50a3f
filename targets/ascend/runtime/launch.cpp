// Starts and ends each core.
#include "cube.h"

namespace sim::ascend {

Figures chip;
Memory memories[kMemories];
Mix mix;
Device* device = nullptr;

namespace {

enum Kind : uint8_t { kVector = 1, kCopy = 2, kScalar = 4 };

void set_up_chip() {
  chip.unified_buffer = figure("unified_buffer_bytes");
  chip.scratch = figure("scratch_bytes");
  chip.max_repeats = figure("max_repeats");
  chip.max_copy_rows = figure("max_copy_rows");
  chip.max_buffers = figure("max_buffers");
  chip.max_queue_buffers = figure("max_queue_buffers");
  chip.load_repeat = figure("load.repeat");
  chip.store_repeat = figure("store.repeat");
  chip.move_repeat = figure("move.repeat");
  chip.load_latency = figure("load_latency");
  chip.store_latency = figure("store_latency");
  chip.copy = figure("copy_cycles");
  chip.row = figure("row_cycles");
  chip.vector_call = figure("vector_call_cycles");
  chip.vector_latency = figure("vector_latency");
  chip.count_mode_latency = figure("count_mode_latency");
  chip.flag = figure("flag_cycles");
  chip.core_flag_latency = figure("core_flag_latency");
  chip.scalar_local = figure("scalar_local_cycles");
  // The compiler orders vector calls among themselves, and GetValue and SetValue against all else.
  if (option("auto_sync")) {
    chip.vector_sync = {kVector, kVector | kScalar};
    chip.copy_sync = {kCopy, kScalar};
    chip.scalar_sync = {kScalar, kVector | kCopy};
  }
  const char* const described[][2] = {{"the Unified Buffer", "unified_buffer_bytes"},
                                      {"L1", "l1_bytes"},
                                      {"L0A", "l0a_bytes"},
                                      {"L0B", "l0b_bytes"},
                                      {"L0C", "l0c_bytes"},
                                      {"the bias table", "bias_bytes"},
                                      {"the Fixpipe buffer", "fixpipe_bytes"}};
  memories[int(Hardware::GM)].name = "global memory";
  Memory* memory = &memories[int(Hardware::UB)];
  for (auto [name, size] : described)
    *memory++ = {name, size_t(figure(size)), add_private_space(name, figure(size))};
  set_up_cube();
}

struct Body {
  void (*function)(void*);
  void* context;
};

int64_t blocks_launched = 1;
enum { kUnknown, kChanged, kKnown } kernel_type;
uint8_t* system_workspace_address = nullptr;

void run_core(void* body) {
  Device own;
  Cube cube;
  core_state() = device = &own;
  if (is_cube()) {
    own.cube = &cube;
  } else {
    own.bytes = data_of(memories[int(Hardware::UB)].space);
    own.undefined = undefined_bits(own.bytes);
  }
  static_cast<Body*>(body)->function(static_cast<Body*>(body)->context);
  check_queues_are_empty();
  check_flags_are_clear();
}

// As GetBlockIdx() counts.
int64_t number_of(int64_t core) {
  int group = mix.cubes + mix.vectors, member = core % group;
  return member < mix.cubes ? core / group : core / group * mix.vectors + member - mix.cubes;
}

const char* name_of_core(int64_t core) {
  static std::string name;
  name = !mix.cubes ? "" : core % (mix.cubes + mix.vectors) ? "vector " : "Cube ";
  return (name += "core " + std::to_string(number_of(core))).c_str();
}

void launch_mix(Site at, Body body) {
  for (int memory = int(Hardware::UB); memory < kMemories; ++memory)
    give_space(memories[memory].space, memory == int(Hardware::UB) ? ~mix.cubes : mix.cubes);
  Launch launch;
  launch.at = at;
  launch.group = mix.cubes + mix.vectors;
  launch.cores = blocks_launched * launch.group;
  launch.cores_on_chip = launch.groups_at_once = figure(mix.cubes ? "cube_cores" : "cores");
  launch.memory_users = std::min<int64_t>(blocks_launched, launch.groups_at_once);
  launch.in_step = mix.cubes;
  launch.in_order |= 1 << PIPE_MTE1;
  // The vendor gives the cost for all cores, and says that fewer cost less.
  launch.overhead_share = double(launch.memory_users) / launch.groups_at_once;
  launch.core_name = name_of_core;
  launch.core_number = number_of;
  launch.resumed = [] { device = static_cast<Device*>(core_state()); };
  sim::launch(launch, run_core, &body);
}

}  // namespace

// It begins as a launch of vector cores, and begins again if the kernel declares others.
void launch(int64_t blocks, Site at, void (*function)(void*), void* context) {
  if (in_kernel()) fail(Fault::BadArgument, at, nullptr, "a kernel cannot launch a kernel");
  if (!memories[int(Hardware::UB)].space) set_up_chip();
  if (!check_range("the launch", "the number of blocks", blocks, 1, 65535, at)) return;
  blocks_launched = blocks;
  mix = {0, 1};
  kernel_type = kUnknown;
  launch_mix(at, {function, context});
  if (std::exchange(kernel_type, kKnown) == kChanged) launch_mix(at, {function, context});
  check_core_flags_are_clear();
  device = nullptr;
}

void declare_default(KernelMetaType type) {
  static const Mix mixes[] = {{0, 1}, {1, 0}, {0, 1}, {1, 0}, {1, 1}, {1, 2}};
  require_kernel(Site(nullptr, 0));
  if (kernel_type != kUnknown) return;
  if (type >= KERNEL_TYPE_MAX)
    fail(Fault::Unsupported, Site(nullptr, 0), nullptr,
         "%s has __mix__(1, 2), (1, 1), (1, 0) and (0, 1)", chip_name());
  mix = mixes[type];
  kernel_type = mix.cubes ? kChanged : kKnown;
  if (mix.cubes) abandon_launch();
}

void declare_for_key(uint64_t key, KernelMetaType type) {
  if (key == tiling_key()) declare_default(type);
}

bool is_cube() { return in_kernel() && core_index() % (mix.cubes + mix.vectors) < mix.cubes; }
int64_t core_type() { return is_cube() ? AscendC::AIC : AscendC::AIV; }
int64_t block_index() { return in_kernel() ? core_index() / (mix.cubes + mix.vectors) : 0; }
int64_t block_count() { return blocks_launched; }
int64_t sub_block_count() { return is_cube() || !in_kernel() ? 1 : mix.vectors; }
int64_t sub_block_index() { return in_kernel() ? number_of(core_index()) % sub_block_count() : 0; }

int64_t system_cycle() {  // This counter runs at 50 MHz.
  require_kernel(Site(nullptr, 0));
  spend_scalar_cycles(chip.flag);
  return mark(PIPE_S).time * 50 / figure("clock_mhz");
}

uint64_t tiling_key() {
  static const uint64_t key = setting("tiling_key", 0);
  return key;
}

uint8_t*& system_workspace() { return system_workspace_address; }

uint8_t* user_workspace(uint8_t* workspace) {
  return (system_workspace() ? system_workspace() : workspace) +
         size_t(figure("system_workspace_bytes"));
}

void require_kernel(Site at) {
  if (!in_kernel())
    fail(Fault::BadArgument, at, nullptr, "a device function was called outside a kernel launch");
}

bool check_range(const char* call, const char* what, int64_t value, int64_t low, int64_t high,
                 Site at) {
  if (value >= low && value <= high) return true;
  report(Fault::BadArgument, at, nullptr, "%s: %s is %ld; expected %ld to %ld", call, what, value,
         low, high);
  return false;
}

bool check_local(const char* call, const char* role, const View& view, Site at, size_t alignment,
                 Hardware memory) {
  if (!view.buffer) {
    report(Fault::BadArgument, at, nullptr, "%s: %s is a tensor that was never given memory", call,
           role);
    return false;
  }
  if (memory_of(view) != memory) {
    report(Fault::BadArgument, at, view.buffer, "%s: %s is in %s; expected it in %s", call, role,
           memories[int(memory_of(view))].name, memories[int(memory)].name);
    return false;
  }
  if (!core_has(memory)) {
    if (!mix.cubes || !mix.vectors)
      report(Fault::Unsupported, at, view.buffer,
             "%s needs a %s core, and this kernel starts none; declare it with %s or __mix__(1, 2)",
             call, mix.cubes ? "vector" : "Cube", mix.cubes ? "__vector__" : "__cube__");
    return false;
  }
  bool is_placed_badly = uintptr_t(view.buffer->data) % alignment;
  const char* start = is_placed_badly ? data_of(view.buffer->space) : view.buffer->data;
  const char* name = is_placed_badly ? memories[int(memory)].name : view.buffer->name;
  if (uintptr_t(view.data) % alignment)
    report(Fault::Misaligned, at, view.buffer,
           "%s: %s starts at byte %td of %s; expected a multiple of %zu", call, role,
           view.data - start, name, alignment);
  return true;
}

}  // namespace sim::ascend

void sim::launch_entry(const int64_t grid[3], Site at, void (*body)(void*), void* context) {
  if (grid[1] != 1 || grid[2] != 1)
    fail(Fault::BadArgument, at, nullptr, "Ascend's blocks have one dimension");
  ascend::has_host_code = false;
  ascend::launch(grid[0], at, body, context);
  ascend::report_dropped("the caller gets", nullptr, SIZE_MAX);
}
