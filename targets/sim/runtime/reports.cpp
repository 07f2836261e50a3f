// Findings, written as a JSON object on each line of the results file.
#include <dlfcn.h>
#include <execinfo.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdarg.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include <set>

#include "process.h"

namespace sim {
namespace {

constexpr size_t kMaxFindings = 100;
const char* const kFaultNames[] = {
    "overflow",     "out-of-bounds", "read-only",   "misaligned",   "bad-argument",
    "overlap",      "unsupported",   "uninitialised", "missing-sync", "queue-misuse",
    "deadlock",     "core-race",     "shared-race", "global-race",  "divergent-barrier",
    "bad-mask",     "launch-limit",  "crash",       "timeout"};

std::string format_list(const char* pattern, va_list arguments) {
  char text[2048];
  vsnprintf(text, sizeof text, pattern, arguments);
  return text;
}

// The offset of a code address in the kernel's library, or 0 if it lies elsewhere.
uintptr_t offset_in_kernel(const void* code) {
  Dl_info info;
  if (!dladdr(code, &info) || rows("library")[0][0] != info.dli_fname) return 0;
  return static_cast<const char*>(code) - static_cast<const char*>(info.dli_fbase);
}

bool is_library_header(const std::string& file) {
  for (const Row& folder : rows("headers"))
    if (file.rfind(folder[0], 0) == 0) return true;
  return file.find("/include/c++/") != file.npos;
}

// "file:line". Of any inlined calls, the innermost that the user wrote.
std::string look_up_line(uintptr_t offset) {
  std::string address = format("%#zx", offset);
  std::string output = rows("folder")[0][0] + "/line";
  const char* command[] = {"addr2line",     "-i",   "-e", rows("library")[0][0].c_str(),
                           address.c_str(), nullptr};
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, 1, output.c_str(), O_WRONLY | O_CREAT | O_TRUNC, 0600);
  pid_t child;
  bool started =
      !posix_spawnp(&child, command[0], &actions, nullptr, const_cast<char**>(command), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (!started) return "";
  waitpid(child, nullptr, 0);
  std::string text = read_file(output);
  if (!text.empty()) text.pop_back();
  for (size_t end; (end = text.find('\n')) != text.npos; text.erase(0, end + 1))
    if (!is_library_header(text.substr(0, end))) return text.substr(0, end);
  return text;
}

std::pair<std::string, unsigned> resolve(Site at) {
  if (at.line) return {at.file, at.line};
  uintptr_t offset = at.file ? offset_in_kernel(at.file) : 0;
  std::string text = offset ? look_up_line(offset) : "";
  size_t colon = text.rfind(':');
  unsigned line = colon == text.npos ? 0 : atoi(&text[colon + 1]);
  if (!line) return {rows("source")[0][0], 0};
  std::string file = text.substr(0, colon);
  for (const Row& source : rows("source"))  // Debug information puts a folder before the name.
    if (file == "/kernel/" + source[0]) file = source[0];
  return {file, line};
}

const char* (*note_for)(Fault) = [](Fault) { return ""; };

void record(Fault fault, Site at, const Buffer* buffer, const std::string& message) {
  emit(format("{\"finding\": \"%s\", ", kFaultNames[int(fault)]) + whereabouts() +
       position_fields(at) + ", \"buffer\": " + (buffer ? quoted(buffer->name) : "null") +
       ", \"message\": " + quoted(message + note_for(fault)) + "}");
}

[[noreturn]] void stop() {
  emit("{\"stopped\": true}");
  end_run(1);
}

void on_signal(int number) {
  alarm(5);  // The heap may be broken, or locked by the code that was interrupted.
  Site at = last_site();
  void* frames[32];
  int count = backtrace(frames, 32);
  for (int i = 0; i < count; ++i) {
    if (!offset_in_kernel(frames[i])) continue;
    // Frame 2 is the interrupted instruction; later ones are return addresses.
    auto [file, line] = resolve(Site(static_cast<char*>(frames[i]) - (i > 2), 0));
    if (is_library_header(file) || !line) continue;
    at = Site(strdup(file.c_str()), line);
    break;
  }
  if (number == SIGPROF)
    record(
        Fault::Timeout, at, nullptr,
        format("still running after %s s; is this loop endless?", rows("timeout")[0][0].c_str()));
  else record(Fault::Crash, at, nullptr, format("the kernel crashed: %s", strsignal(number)));
  stop();
}

}  // namespace

void explain_with(const char* (*note)(Fault)) { note_for = note; }

std::string format(const char* pattern, ...) {
  va_list arguments;
  va_start(arguments, pattern);
  std::string text = format_list(pattern, arguments);
  va_end(arguments);
  return text;
}

std::string quoted(const std::string& text) {
  std::string json = "\"";
  for (unsigned char c : text) {
    if (c < 32 || c == '"' || c == '\\') json += format("\\u%04x", c);
    else json += c;
  }
  return json + '"';
}

std::string describe(Site at) {
  auto [file, line] = resolve(at);
  return file + ":" + std::to_string(line);
}

std::string position_fields(Site at) {
  auto [file, line] = resolve(at);
  return "\"file\": " + quoted(file) + ", \"line\": " + std::to_string(line);
}

void emit(const std::string& json) {
  static FILE* results = fopen((rows("folder")[0][0] + "/results").c_str(), "w");
  fprintf(results, "%s\n", json.c_str());
}

void end_run(int status) {
  fflush(nullptr);
  _exit(status);
}

void refuse(const std::string& message) {
  emit("{\"refusal\": " + quoted(message) + "}");
  end_run(1);
}

bool is_news(Fault fault, Site at) {
  static std::set<std::tuple<Fault, const char*, unsigned>> seen;
  return seen.size() < kMaxFindings && seen.insert({fault, at.file, at.line}).second;
}

bool is_reported(Fault fault, Site at) {
  static std::set<std::tuple<Fault, const char*, unsigned>> asked;
  return !asked.insert({fault, at.file, at.line}).second;
}

void report(Fault fault, Site at, const Buffer* buffer, const char* pattern, ...) {
  if (!is_news(fault, at)) return;
  va_list arguments;
  va_start(arguments, pattern);
  record(fault, at, buffer, format_list(pattern, arguments));
  va_end(arguments);
  if (!option("carry_on")) stop();
}

void fail(Fault fault, Site at, const Buffer* buffer, const char* pattern, ...) {
  va_list arguments;
  va_start(arguments, pattern);
  record(fault, at, buffer, format_list(pattern, arguments));
  va_end(arguments);
  stop();
}

void catch_crashes() {
  static char stack[1 << 18];  // The kernel's own may be what overflowed.
  stack_t alternative{stack, 0, sizeof stack};
  sigaltstack(&alternative, nullptr);
  struct sigaction action{};
  action.sa_handler = on_signal;
  action.sa_flags = SA_ONSTACK | SA_RESETHAND;
  for (int number : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGTRAP, SIGPROF})
    sigaction(number, &action, nullptr);
  // Processor time, so that a busy machine does not make a kernel look endless.
  double seconds = atof(rows("timeout")[0][0].c_str());
  itimerval timer{{0, 0}, {time_t(seconds), suseconds_t(std::fmod(seconds, 1) * 1e6) | 1}};
  setitimer(ITIMER_PROF, &timer, nullptr);
}

}  // namespace sim
