// The simulator's process: `simulator JOB [ARGUMENT...]` loads the compiled kernel and runs it.
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "process.h"
#include "sim/entry.h"

namespace sim {
namespace {

// An "argument" row: a name, "array", "value" or "null", a dtype, the place in the data file,
// writable.
struct Argument {
  std::string name, dtype;
  bool is_array, is_null, writable;
  size_t offset, bytes;
  explicit Argument(const Row& row)
      : name(row[0]),
        dtype(row[2]),
        is_array(row[1] == "array"),
        is_null(row[1] == "null"),
        writable(row[5] == "1"),
        offset(atoll(row[3].c_str())),
        bytes(atoll(row[4].c_str())) {}
};

// A "launch" row: the entry's number, its first argument's, how many it has, then its extents.
std::vector<int64_t> launch;

bool pointer_accepts(Type pointee, const std::string& dtype) {
  if (size_of(pointee) == 1 || dtype == name_of(pointee)) return true;
  if (is_floating(pointee)) return false;
  // Data that is only moved often travels as integers of its width.
  for (int type = 0; type < int(Type::Other); ++type)
    if (dtype == name_of(Type(type))) return size_of(Type(type)) == size_of(pointee);
  return false;
}

void check(const Argument& argument, const Parameter& parameter) {
  std::string expected = name_of(parameter.type);
  bool is_struct = !argument.is_array && argument.dtype == "struct", fits;
  if (parameter.is_pointer) {
    fits = is_struct || argument.is_null ||
           (argument.is_array && pointer_accepts(parameter.type, argument.dtype));
    expected = size_of(parameter.type) == 1 ? "an array" : "an array of " + expected;
  } else {
    fits = !argument.is_array && argument.dtype == expected && argument.bytes == parameter.bytes;
    expected = parameter.type == Type::Other ? format("a struct of %zu bytes", parameter.bytes)
                                             : "a scalar of " + expected;
  }
  std::string found = is_struct
                          ? format("a struct of %zu bytes", argument.bytes)
                          : (argument.is_array ? "an array of " : "a scalar of ") + argument.dtype;
  if (argument.is_null) found = "None";
  if (!fits) refuse(argument.name + " is " + found + "; the kernel takes " + expected);
}

}  // namespace

void run_entry(const Parameter* parameters, size_t count, const void* kernel, void (*body)(void*)) {
  static const int file = open((rows("folder")[0][0] + "/data").c_str(), O_RDWR);
  static std::map<size_t, void*> mapped;  // An array that is passed twice is one array.
  if (size_t(launch[2]) != count)
    refuse(format("the kernel takes %zu arguments, and args has %ld", count, launch[2]));
  std::vector<void*> addresses(count), values(count);
  for (size_t i = 0; i < count; ++i) {
    Argument argument(rows("argument")[launch[1] + i]);
    check(argument, parameters[i]);
    if (argument.is_null) {
      values[i] = &addresses[i];
    } else if (parameters[i].is_pointer) {
      void*& address = mapped[argument.offset];
      if (!address)
        address = map_global(argument.name.c_str(), file, argument.offset, argument.bytes,
                             argument.writable);
      values[i] = &(addresses[i] = address);
    } else if (pread(file, values[i] = malloc(argument.bytes), argument.bytes, argument.offset) <
               0) {
      refuse("the arguments cannot be read");
    }
  }
  start_entry({launch.begin() + 3, launch.end()}, kernel, body, values.data());
}

}  // namespace sim

int main(int count, char** arguments) {
  using namespace sim;
  rlimit no_core_file{0, 0};
  setrlimit(RLIMIT_CORE, &no_core_file);
  load_settings(arguments[1]);
  catch_crashes();
  prepare_library(rows("library")[0][0]);
  // Lazily, so that a file's host code may name functions that only the vendor's runtime has.
  void* library = dlopen(rows("library")[0][0].c_str(), RTLD_LAZY | RTLD_GLOBAL);
  if (!library)
    fail(Fault::Crash, Site(nullptr, 0), nullptr, "the kernel does not load: %s", dlerror());
  if (void* entry = dlsym(library, "sim_run_entry")) {
    for (const Row& row : rows("launch")) {
      launch.clear();
      for (const std::string& field : row) launch.push_back(atoll(field.c_str()));
      reinterpret_cast<void (*)(int)>(entry)(launch[0]);
    }
  } else if (void* host = dlsym(library, "main")) {
    on_exit([](int code, void*) { emit_profile(), end_run(code); }, nullptr);
    exit(reinterpret_cast<int (*)(int, char**)>(host)(count - 1, arguments + 1));
  } else {
    refuse("the program has no main(); name a kernel function as the entry");
  }
  emit_profile();
  end_run(0);
}
