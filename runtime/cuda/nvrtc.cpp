#include "runtime/cuda/nvrtc.h"

#include <array>
#include <charconv>
#include <clocale>
#include <csignal>
#include <future>
#include <mutex>
#include <optional>
#include <sstream>
#include <unordered_map>

#include "ir/support/error.h"
#include "runtime/cuda/nvrtc_library.h"
#include "runtime/stats.h"
#include "runtime/support/disk_cache.h"
#include "runtime/support/fork_guard.h"
#include "runtime/support/parallel.h"
#include "runtime/support/shared_cache.h"

namespace fusewright {
namespace {

// Restores the process state that a compile changes.
class UndoSideEffects {
 public:
  UndoSideEffects() {
    for (Handler& saved : handlers_) ::sigaction(saved.signal, nullptr, &saved.action);
  }
  UndoSideEffects(const UndoSideEffects&) = delete;
  UndoSideEffects& operator=(const UndoSideEffects&) = delete;
  ~UndoSideEffects() {
    ::uselocale(locale_);
    for (const Handler& saved : handlers_) restore(saved);
  }

 private:
  struct Handler {
    int signal = 0;
    struct sigaction action = {};
  };

  // Up to 13.0 at least, the first compile puts these handlers back with signal(), which replaces their
  // flags by SA_RESTART: Ctrl-C would then interrupt no read. Any other change is the program's own.
  static void restore(const Handler& saved) {
    struct sigaction now = {};
    ::sigaction(saved.signal, nullptr, &now);
    const bool set_by_signal = (now.sa_flags & (SA_RESTART | SA_SIGINFO | SA_ONSTACK)) == SA_RESTART;
    if (set_by_signal && now.sa_handler == saved.action.sa_handler && now.sa_flags != saved.action.sa_flags) {
      ::sigaction(saved.signal, &saved.action, nullptr);
    }
  }

  // NVRTC before 12.6.2 leaves the calling thread in the C locale, even when it fails.
  locale_t locale_ = ::uselocale(nullptr);
  std::array<Handler, 3> handlers_ = {{{SIGINT}, {SIGTERM}, {SIGXFSZ}}};
};

void check(const NvrtcLibrary& api, nvrtcResult result, std::string_view log = "") {
  if (result == NVRTC_SUCCESS) return;
  if (result == NVRTC_ERROR_COMPILATION) {
    fail(ErrorKind::Internal, "internal error: NVRTC rejected a kernel:\n", log);
  }
  if (result == NVRTC_ERROR_OUT_OF_MEMORY) throw std::bad_alloc();
  const bool lacks_builtins = result == NVRTC_ERROR_BUILTIN_OPERATION_FAILURE;
  fail(ErrorKind::Environment, api.info.path, " failed with ", api.error_string(result),
       lacks_builtins ? ": the libnvrtc-builtins of its release must lie beside it\n" : "\n", log);
}

std::string without_terminator(const std::string& bytes) { return bytes.substr(0, bytes.find('\0')); }

// A cubin also runs on the later minor revisions of its architecture.
int supported_architecture(const NvrtcLibrary& api, int architecture) {
  int best = 0;
  for (const int known : api.architectures) {
    if (known / 10 == architecture / 10 && known <= architecture) best = std::max(best, known);
  }
  if (best == 0) {
    fail(ErrorKind::Environment, "NVRTC ", api.info.major, '.', api.info.minor, " (", api.info.path,
         ") cannot compile for sm_", architecture, "; it knows sm_", join(api.architectures, ", sm_"),
         ". For a newer GPU, ", advice_on_newer_nvrtc());
  }
  return best;
}

std::vector<std::string> options_for(const NvrtcLibrary& api, int architecture) {
  std::vector<std::string> options = {
      text("--gpu-architecture=sm_", supported_architecture(api, architecture)), "--std=c++20",
      "--fmad=false", "--ptxas-options=-v"};
  // NVRTC would lift the stack limit of the whole process while it runs, which helps only the main thread.
  options.emplace_back("--modify-stack-limit=false");
  if (api.info.version() >= 12040)
    options.emplace_back("--minimal");  // skips declarations that no kernel uses
  // Its own cache would load the driver, and keeps no report from ptxas.
  if (api.info.version() >= 12090) options.emplace_back("--no-cache");
  return options;
}

// The largest number that stands before `unit` in ptxas's report, which has a part for each function.
int reported(std::string_view log, std::string_view unit) {
  int largest = 0;
  for (size_t end = log.find(unit); end != std::string_view::npos; end = log.find(unit, end + 1)) {
    const size_t begin = log.find_last_not_of("0123456789", end - 1) + 1;
    int number = 0;
    std::from_chars(log.data() + begin, log.data() + end, number);
    largest = std::max(largest, number);
  }
  return largest;
}

// An entry of the disk cache, whose key has the version of this format: a line of numbers, the cubin, the
// PTX.
std::string packed(const Binary& binary) {
  return text(binary.registers, ' ', binary.spilled_bytes, ' ', binary.cubin.size(), '\n', binary.cubin,
              binary.ptx);
}

Binary unpacked(const std::string& entry) {
  Binary binary;
  size_t cubin_size = 0;
  std::istringstream(entry) >> binary.registers >> binary.spilled_bytes >> cubin_size;
  const size_t start = entry.find('\n') + 1;
  binary.cubin = entry.substr(start, cubin_size);
  binary.ptx = entry.substr(start + cubin_size);
  return binary;
}

Binary compile(const NvrtcLibrary& api, const std::string& source, const std::vector<std::string>& options) {
  const UndoSideEffects undo;
  nvrtcProgram program = nullptr;
  check(api, api.create(&program, source.c_str(), "kernel.cu", 0, nullptr, nullptr));
  const std::unique_ptr<nvrtcProgram, decltype(&nvrtcDestroyProgram)> owner(&program, api.destroy);
  const auto fetch = [&](auto get_size, auto get) {
    size_t size = 0;
    check(api, get_size(program, &size));
    std::string bytes(size, '\0');
    check(api, get(program, bytes.data()));
    return bytes;
  };
  std::vector<const char*> pointers;
  for (const std::string& option : options) pointers.push_back(option.c_str());
  const nvrtcResult result = api.compile(program, static_cast<int>(pointers.size()), pointers.data());
  const std::string log = without_terminator(fetch(api.log_size, api.log));
  check(api, result, log);
  return {.cubin = fetch(api.cubin_size, api.cubin),
          .ptx = without_terminator(fetch(api.ptx_size, api.ptx)),
          .registers = reported(log, " registers"),
          .spilled_bytes = reported(log, " bytes spill stores")};
}

Binary read_or_compile(const std::string& source, int architecture) {
  const NvrtcLibrary& api = nvrtc_library();
  const std::vector<std::string> options = options_for(api, architecture);
  const std::string key = text("cubin 2\nnvrtc ", api.info.major, '.', api.info.minor, ' ', api.build, '\n',
                               join(options, " "), '\n', source);
  const DiskCache disk;
  if (const std::optional<std::string> entry = disk.read(key)) {
    ++stats().disk_hits;
    return unpacked(*entry);
  }
  Binary binary;
  run_on_large_stack([&] { binary = compile(api, source, options); });  // NVRTC recurses over the text
  ++stats().compiled;
  disk.write(key, packed(binary));
  return binary;
}

struct Binaries {
  std::mutex mutex;
  SharedCache<std::string, Binary> ready;
  std::unordered_map<std::string, std::shared_future<std::shared_ptr<const Binary>>> pending;
  std::unordered_map<std::string, std::shared_ptr<const Binary>> provided;
};

Binaries& binaries() {
  static auto* const all = new Binaries;  // never destroyed, since threads may outlive main
  return *all;
}

std::string memory_key(const std::string& source, int architecture) {
  return text(architecture, '\n', source);
}

}  // namespace

std::shared_ptr<const Binary> compile_cuda(const std::string& source, int architecture) {
  const ForkGuard guard;
  const std::string key = memory_key(source, architecture);
  Binaries& all = binaries();
  std::unique_lock lock(all.mutex);
  if (auto binary = all.ready.find(key)) return binary;
  if (const auto provided = all.provided.find(key); provided != all.provided.end()) {
    ++stats().disk_hits;
    all.ready.insert(key, provided->second);
    return provided->second;
  }
  // The first thread to wait for a deferred task runs it.
  const auto task = [=] { return std::make_shared<const Binary>(read_or_compile(source, architecture)); };
  const auto result = all.pending.try_emplace(key, std::async(std::launch::deferred, task)).first->second;
  lock.unlock();
  result.wait();
  lock.lock();
  all.pending.erase(key);
  all.ready.insert(key, result.get());
  return result.get();
}

bool has_compiled_cuda(const std::string& source, int architecture) {
  const std::string key = memory_key(source, architecture);
  const std::scoped_lock lock(binaries().mutex);
  return binaries().ready.contains(key) || binaries().pending.contains(key);
}

uint64_t binary_mark() {
  const std::scoped_lock lock(binaries().mutex);
  return binaries().ready.clock();
}

std::vector<PackedBinary> binaries_used_since(uint64_t mark) {
  const std::scoped_lock lock(binaries().mutex);
  std::vector<PackedBinary> used;
  for (const auto& [key, binary] : binaries().ready.used_since(mark)) used.emplace_back(key, packed(*binary));
  return used;
}

void provide_binary(PackedBinary binary) {
  auto read = std::make_shared<const Binary>(unpacked(binary.second));
  const std::scoped_lock lock(binaries().mutex);
  binaries().provided.try_emplace(std::move(binary.first), std::move(read));
}

void forget_unused_binaries() {
  const std::scoped_lock lock(binaries().mutex);
  binaries().ready.trim(kUnusedBinariesKept);
}

}  // namespace fusewright
