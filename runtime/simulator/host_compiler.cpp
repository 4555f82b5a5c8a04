#include "runtime/simulator/host_compiler.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/auxv.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <iterator>
#include <sstream>
#include <system_error>
#include <vector>

#include "ir/support/error.h"
#include "runtime/simulator/kernel_text.h"
#include "runtime/stats.h"
#include "runtime/support/disk_cache.h"
#include "runtime/support/files.h"

namespace fusewright::simulator {
namespace {

// -Og compiles about as fast as -O0, and its code runs about as fast as -O1's.
// Without builtins, a function of a constant has the bits that the same function of a variable has.
constexpr std::string_view kFlags =
    "-std=c++17 -Og -ffp-contract=off -fno-builtin -fwrapv -fno-strict-aliasing -fno-exceptions -fno-rtti "
    "-fno-asynchronous-unwind-tables -fno-stack-protector -fvisibility=hidden -fPIC -shared -nostdinc "
    "-nostdlib -fno-lto -pipe -w";
constexpr std::string_view kAdvice =
    "the simulator needs a C++17 compiler: install g++ or clang++, or set CXX";

std::string error_text(int code) { return std::generic_category().message(code); }

std::vector<std::string> split_at_spaces(std::string_view line) {
  std::istringstream words{std::string(line)};
  return {std::istream_iterator<std::string>(words), {}};
}

// A program with any options, or just a path, which may then have spaces.
std::vector<std::string> compiler() {
  const std::string named = environment("CXX");
  std::error_code ignored;
  if (std::filesystem::is_regular_file(named, ignored)) return {named};
  const std::vector<std::string> parts = split_at_spaces(named);
  return parts.empty() ? split_at_spaces("c++") : parts;
}

// Returns false if it failed. If this process ignores SIGCHLD, only a missing output shows that.
bool run_program(std::vector<std::string> command, const std::string& log) {
  std::vector<char*> arguments(command.size() + 1);
  std::ranges::transform(command, arguments.begin(), [](std::string& part) { return part.data(); });

  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  ::posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, log.c_str(), O_WRONLY | O_CREAT, 0600);
  ::posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
  pid_t child = 0;
  const int code = ::posix_spawnp(&child, arguments[0], &actions, nullptr, arguments.data(), environ);
  ::posix_spawn_file_actions_destroy(&actions);
  if (code != 0)
    fail(ErrorKind::Environment, "cannot run '", command[0], "' (", error_text(code), "); ", kAdvice);

  int status = 0;
  TEMP_FAILURE_RETRY(::waitpid(child, &status, 0));
  if (WIFSIGNALED(status))
    fail(ErrorKind::Environment, "'", command[0], "' ended on signal ", WTERMSIG(status));
  return WEXITSTATUS(status) == 0;
}

// The object, if it compiles, and the compiler's messages.
std::pair<std::optional<std::string>, std::string> compile(std::vector<std::string> command,
                                                           std::string_view source) {
  const WorkFolder folder;
  command.insert(command.end(), {folder.write("kernel.cpp", source), "-o", folder.path_of("kernel.so")});
  const bool succeeded = run_program(std::move(command), folder.path_of("log"));
  return {succeeded ? read_file(folder.path_of("kernel.so")) : std::nullopt,
          read_file(folder.path_of("log")).value_or("")};
}

}  // namespace

WorkFolder::WorkFolder() {
  const std::string named = environment("TMPDIR");
  const std::string parent = named.empty() ? "/tmp" : named;
  path_ = parent + "/fusewright-XXXXXX";
  if (::mkdtemp(path_.data()) == nullptr) {
    const std::string reason = error_text(errno);
    fail(ErrorKind::Environment, "the simulator cannot make a folder in ", parent, " (", reason,
         "); set TMPDIR");
  }
}

WorkFolder::~WorkFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::string WorkFolder::path_of(std::string_view name) const { return text(path_, "/", name); }

std::string WorkFolder::write(std::string_view name, std::string_view bytes) const {
  std::string path = path_of(name);
  if (!write_file_atomically(path, bytes)) fail(ErrorKind::Environment, "the simulator cannot write ", path);
  return path;
}

std::string shared_object_for(const Kernel& kernel) {
  std::vector<std::string> command = compiler();
  std::ranges::move(split_at_spaces(kFlags), std::back_inserter(command));
  const std::string source = text(kKernelSideText, "#line 1 \"", kernel.name, ".cu\"\n", kernel.source,
                                  "\nSIMULATE(", kernel.name, ")\n");
  const auto* const processor = reinterpret_cast<const char*>(::getauxval(AT_PLATFORM));
  const std::string key = text("simulator ", processor, " ", join(command, " "), "\n", source);
  const DiskCache cache;
  if (std::optional<std::string> cached = cache.read(key)) {
    ++stats().disk_hits;
    return *std::move(cached);
  }
  const auto [object, log] = compile(command, source);
  if (!object) {
    // The kernel is at fault only if the compiler can build the text that every kernel shares.
    ensure(!compile(command, kKernelSideText).first, "kernel ", kernel.name,
           " does not compile for the simulator:\n", log);
    fail(ErrorKind::Environment, "'", join(compiler(), " "), "' does not work; ", kAdvice, "\n", log);
  }
  cache.write(key, *object);
  ++stats().compiled;
  return *object;
}

}  // namespace fusewright::simulator
