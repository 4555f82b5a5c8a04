#include "runtime/simulator/simulator.h"

#include <algorithm>
#include <memory>
#include <mutex>
#include <unordered_map>

#include "ir/support/error.h"
#include "runtime/simulator/grid.h"
#include "runtime/simulator/host_compiler.h"
#include "runtime/support/fork_guard.h"

namespace fusewright {
namespace {

// Each takes several of the 65,530 mappings that Linux allows a process. The disk cache has the rest.
constexpr size_t kMaxLoadedModules = 2048;

struct CacheEntry {
  std::mutex loading;
  std::unique_ptr<const simulator::Module> module;
};

std::shared_ptr<CacheEntry> entry_for(const std::string& source) {
  const ForkGuard guard;
  static std::mutex mutex;
  static auto& entries =
      *new std::unordered_map<std::string, std::shared_ptr<CacheEntry>>;  // threads may outlive main
  const std::scoped_lock lock(mutex);
  if (const auto found = entries.find(source); found != entries.end()) return found->second;
  if (entries.size() >= kMaxLoadedModules) entries.clear();
  return entries[source] = std::make_shared<CacheEntry>();
}

// Returns whether it compiled.
bool load_into(CacheEntry& entry, const Kernel& kernel) {
  const ForkGuard guard;
  const std::scoped_lock lock(entry.loading);
  if (entry.module) return false;
  const simulator::SharedObject object = simulator::shared_object_for(kernel);
  entry.module = std::make_unique<simulator::Module>(object.bytes, simulator::grid_hooks());
  return object.compiled;
}

// Refuses what the driver would refuse, and what the simulator cannot number.
void check_launch(const Kernel& kernel, const simulator::Module& module, size_t parameters) {
  constexpr int kMaxThreads = 1024;
  constexpr int kMaxCluster = 16;
  constexpr size_t kMaxSharedBytes = size_t{48} << 10;
  const auto require = [&](bool holds, const auto&... pieces) {
    ensure(holds, "simulated kernel ", kernel.name, ": ", pieces...);
  };
  const auto& stated = module.declaration();
  require(parameters == static_cast<size_t>(stated.parameters), "takes ", stated.parameters,
          " parameters, but got ", parameters);
  require(kernel.threads > 0 && kernel.threads % 32 == 0 &&
              kernel.threads <= std::min(stated.threads, kMaxThreads),
          "expected whole warps and at most ", std::min(stated.threads, kMaxThreads), " threads, but got ",
          kernel.threads);
  require(kernel.cluster == stated.cluster, "states clusters of ", stated.cluster, ", but got ",
          kernel.cluster);
  require(kernel.cluster > 0 && kernel.cluster <= kMaxCluster && kernel.blocks > 0 &&
              kernel.blocks % kernel.cluster == 0,
          "cannot run ", kernel.blocks, " blocks in clusters of ", kernel.cluster);
  require(kernel.blocks <= UINT32_MAX / kernel.threads, "has more than 2^32 threads");
  size_t shared_bytes = 0;
  for (const simulator::Extent& array : module.shared_arrays()) shared_bytes += array.bytes;
  require(shared_bytes <= kMaxSharedBytes, "has ", shared_bytes,
          " bytes of shared memory, above the limit of ", kMaxSharedBytes);
}

}  // namespace

bool prepare_simulation(const Kernel& kernel) { return load_into(*entry_for(kernel.source), kernel); }

void simulate(const Kernel& kernel, std::span<const uint64_t> parameters, std::span<const Region> regions) {
  const std::shared_ptr<CacheEntry> entry = entry_for(kernel.source);
  load_into(*entry, kernel);
  check_launch(kernel, *entry->module, parameters.size());
  simulator::run_grid(kernel, *entry->module, parameters, regions);
}

// All ones is NaN in every floating type.
void poison(std::span<std::byte> memory) { std::ranges::fill(memory, std::byte{0xff}); }

}  // namespace fusewright
