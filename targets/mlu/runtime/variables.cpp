// Gives the kernel's __nram__, __mlu_shared__ and other such variables their simulated memory.
// They are found in its symbol table, by the tags that bang/language.h gives them.
#include <cxxabi.h>
#include <dlfcn.h>
#include <link.h>

#include "machine.h"

namespace bang {
namespace {

struct MemoryKind {
  const char *name, *tag, *capacity;
};
const MemoryKind kMemories[] = {
    {"GDRAM", "B5gdram", nullptr},    {"SRAM", "B4sram", "sram_bytes"},
    {"NRAM", "B4nram", "nram_bytes"}, {"WRAM", "B4wram", "wram_bytes"},
    {"LDRAM", "B5ldram", nullptr},    {"the stack or host memory", nullptr, nullptr},
};
constexpr size_t kVariableAlignment = 64;

// Each has a space of its own, so that an access that strays from one cannot land in another.
struct Variable {
  std::string name;
  Memory memory;
  size_t offset, bytes;
  std::string initial;  // Empty without an initialiser.
  sim::Space* space = nullptr;  // Null if it is larger than its memory.
  std::string stand_in;  // For the memory core, which runs the same code and has no NRAM.
  bool counted = false;
  // g++ guards a variable that has a constructor, as a half has, with a flag of its own.
  bool is_guard = false, is_about_to_be_set = false;

  // Each core has these at its own address, so that taking turns copies nothing.
  bool is_private() const { return memory == Memory::Nram || memory == Memory::Wram; }
  char* data() const { return sim::data_of(space); }
  const sim::Buffer* buffer() const { return sim::buffer_at(data()); }
};
std::vector<Variable> variables;
// The code in which g++ constructs all such variables that are outside functions, used or not.
const char *constructors_begin, *constructors_end;

// What this launch has used. The vendor's compiler also counts only what a kernel can reach.
size_t bytes_used[std::size(kMemories)];
std::vector<const char*> tables_used;

size_t capacity_of(Memory memory) {
  const char* figure = kMemories[int(memory)].capacity;
  return figure ? sim::figure(figure) : SIZE_MAX;
}

// One in WRAM has a part of every bank; see banks.h.
size_t addresses_of(const Variable& variable) {
  return variable.memory == Memory::Wram ? capacity_of(Memory::Wram) : variable.bytes;
}

bool is_guard(const char* symbol) {
  return strncmp(symbol, "_ZGV", 4) == 0 || strcmp(symbol, "__tls_guard") == 0;
}

Memory memory_named_in(const char* symbol) {
  int memory = 0;
  while (kMemories[memory].tag && (is_guard(symbol) || !strstr(symbol, kMemories[memory].tag)))
    ++memory;
  return Memory(memory);
}

std::string source_name(const char* symbol) {
  char* demangled = abi::__cxa_demangle(symbol, nullptr, nullptr, nullptr);
  std::string name = demangled ? demangled : symbol;
  free(demangled);
  name = name.substr(0, name.rfind("[abi:"));
  return name.substr(name.rfind(':') + 1);
}

void add_variable(const char* symbol, size_t offset, size_t bytes, std::string initial) {
  Variable& variable = variables.emplace_back(
      Variable{source_name(symbol), memory_named_in(symbol), offset, bytes, std::move(initial)});
  variable.is_guard = is_guard(symbol);
  if (bytes > capacity_of(variable.memory)) return;
  if (variable.memory == Memory::Other) variable.initial.resize(bytes);
  const char* name = variable.name.c_str();
  if (variable.is_private()) {
    variable.space = sim::add_private_space(name, addresses_of(variable));
  } else {
    int sharers = variable.memory == Memory::Sram ? machine().cluster_cores + 1 : 1;
    variable.space = sim::add_space(name, nullptr, bytes, sharers);
    sim::add_buffer(variable.space, name, variable.data(), bytes);
  }
}

std::string contents_of(const char* path) {
  std::string contents;
  FILE* file = fopen(path, "rb");
  if (!file)
    sim::fail(Fault::Crash, Site(nullptr, 0), nullptr, "the compiled kernel cannot be read");
  char piece[1 << 14];
  while (size_t count = fread(piece, 1, sizeof piece, file)) contents.append(piece, count);
  fclose(file);
  return contents;
}

void find_variables(const void* kernel_code) {
  static bool found = false;
  Dl_info library;
  if (std::exchange(found, true) || !dladdr(kernel_code, &library)) return;
  const std::string file = contents_of(library.dli_fname);
  auto header = reinterpret_cast<const Elf64_Ehdr*>(file.data());
  auto sections = reinterpret_cast<const Elf64_Shdr*>(&file[header->e_shoff]);
  for (const Elf64_Shdr* table = sections; table < sections + header->e_shnum; ++table) {
    if (table->sh_type != SHT_SYMTAB) continue;
    auto symbols = reinterpret_cast<const Elf64_Sym*>(&file[table->sh_offset]);
    for (const Elf64_Sym* at = symbols; at < symbols + table->sh_size / sizeof *at; ++at) {
      const char* symbol = &file[sections[table->sh_link].sh_offset + at->st_name];
      int type = ELF64_ST_TYPE(at->st_info);
      if (type == STT_OBJECT && memory_named_in(symbol) == Memory::Gdram) {
        sim::register_global(source_name(symbol).c_str(),
                             static_cast<char*>(library.dli_fbase) + at->st_value, at->st_size,
                             sections[at->st_shndx].sh_flags & SHF_WRITE);
      } else if (strcmp(symbol, "__tls_init") == 0) {
        constructors_begin = static_cast<char*>(library.dli_fbase) + at->st_value;
        constructors_end = constructors_begin + at->st_size;
      } else if (type == STT_TLS && at->st_size) {
        // The initialised variables come first, so an offset is one into their section too.
        const Elf64_Shdr& section = sections[at->st_shndx];
        bool initialised = section.sh_type != SHT_NOBITS;
        add_variable(symbol, at->st_value, at->st_size,
                     initialised ? file.substr(section.sh_offset + at->st_value, at->st_size) : "");
      }
    }
  }
}

void count_use(Memory memory, const char* user, const sim::Buffer* buffer, size_t bytes, Site at) {
  size_t used = bytes_used[int(memory)] += ceil_div(bytes, kVariableAlignment) * kVariableAlignment;
  if (memory == Memory::Nram) sim::note_on_chip_use(used);
  if (used > capacity_of(memory))
    sim::report(Fault::Overflow, at, buffer,
                "%s takes %zu bytes, which brings %s to %zu; %s has %zu", user, bytes,
                name_of(memory), used, sim::chip_name(), capacity_of(memory));
}

const Variable* variable_at(const sim::Space* space) {
  for (const Variable& variable : variables)
    if (space && variable.space == space) return &variable;
  return nullptr;
}

}  // namespace

const char* name_of(Memory memory) { return kMemories[int(memory)].name; }

Memory memory_at(const void* address) {
  const sim::Space* space = sim::space_at(address);
  if (sim::is_global(space)) return Memory::Gdram;
  const Variable* variable = variable_at(space);
  return variable ? variable->memory : Memory::Other;
}

size_t declared_bytes(const void* address) { return variable_at(sim::space_at(address))->bytes; }

const sim::Buffer* buffer_of(const void* address) {
  const Variable* variable = variable_at(sim::space_at(address));
  return variable ? variable->buffer() : sim::buffer_at(address);
}

void* variable_address(size_t offset, const void* caller) {
  find_variables(caller);
  Site at(static_cast<const char*>(caller) - 1, 0);
  auto variable = std::find_if(variables.begin(), variables.end(), [&](const Variable& candidate) {
    return candidate.offset == offset;
  });
  if (variable == variables.end())
    sim::fail(Fault::BadArgument, at, nullptr,
              "an on-chip variable must be defined, with a size of 1 or more");
  const char* name = variable->name.c_str();
  Memory memory = variable->memory;
  if (!variable->space) {
    sim::Buffer named{name, nullptr, variable->bytes, nullptr};
    sim::fail(Fault::Overflow, at, &named, "%s takes %zu bytes of %s; %s has %zu", name,
              variable->bytes, name_of(memory), sim::chip_name(), capacity_of(memory));
  }
  if (variable->is_guard) {  // Each use tests it, and then sets it if it was clear.
    bool is_test = !variable->is_about_to_be_set;
    variable->is_about_to_be_set = is_test && !*variable->data();
    if (is_test) sim::waive_next_comparison();
    // A variable's constructor runs between the test and the setting of its flag.
    sim::waive_accesses(variable->is_about_to_be_set ? SIZE_MAX : 1);
  }
  bool is_use = caller < constructors_begin || caller >= constructors_end;
  if (is_use && sim::in_kernel() && !std::exchange(variable->counted, true)) {
    count_use(memory, name, variable->buffer(), variable->bytes, at);
    if (memory == Memory::Sram && clusterDim == 0)
      sim::report(Fault::Unsupported, at, variable->buffer(),
                  "%s is in SRAM, which a Block task lacks; launch a Union task", name);
  }
  if (!__is_mpu() || !variable->is_private()) return variable->data();
  variable->stand_in.resize(variable->bytes);
  return variable->stand_in.data();
}

void reserve_table(const char* call, size_t bytes, Site at) {
  for (const char* other : tables_used)
    if (strcmp(other, call) == 0) return;
  tables_used.push_back(call);
  count_use(Memory::Nram, ("the table of " + std::string(call)).c_str(), nullptr, bytes, at);
}

void prepare_variables(const void* kernel_code) {
  find_variables(kernel_code);
  for (Variable& variable : variables) variable.counted = false;
  std::fill(std::begin(bytes_used), std::end(bytes_used), 0);
  tables_used.clear();
}

bool has_shared_variables() {
  return std::any_of(variables.begin(), variables.end(),
                     [](const Variable& variable) { return variable.memory == Memory::Sram; });
}

void initialise_variables() {
  for (const Variable& variable : variables) {
    if (!variable.space) continue;
    if (variable.is_private())
      sim::add_buffer(variable.space, variable.name.c_str(), variable.data(),
                      addresses_of(variable));
    if (variable.initial.empty() || variable.memory == Memory::Sram) continue;
    memcpy(variable.data(), variable.initial.data(), variable.bytes);
    memset(sim::undefined_bits(variable.data()), 0, variable.bytes);
  }
}

}  // namespace bang
