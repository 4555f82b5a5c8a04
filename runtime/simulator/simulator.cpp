#include "runtime/simulator/simulator.h"

#include <algorithm>
#include <memory>
#include <mutex>
#include <optional>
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
  std::optional<simulator::Module> module;
};

std::mutex entries_mutex;
// By source. Never destroyed, since threads may outlive main.
auto* const entries = new std::unordered_map<std::string, std::shared_ptr<CacheEntry>>;

std::shared_ptr<CacheEntry> loaded_entry(const Kernel& kernel) {
  const ForkGuard guard;
  std::unique_lock lock(entries_mutex);
  if (entries->size() >= kMaxLoadedModules && !entries->contains(kernel.source)) entries->clear();
  const auto entry = entries->try_emplace(kernel.source, std::make_shared<CacheEntry>()).first->second;
  lock.unlock();
  const std::scoped_lock loading(entry->loading);
  if (!entry->module) entry->module.emplace(simulator::shared_object_for(kernel), simulator::grid_hooks());
  return entry;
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

void prepare_simulation(const Kernel& kernel) { loaded_entry(kernel); }

bool is_simulation_prepared(const Kernel& kernel) {
  const std::scoped_lock lock(entries_mutex);
  return entries->contains(kernel.source);
}

void simulate(const Kernel& kernel, std::span<const uint64_t> parameters, std::span<const Region> regions) {
  const std::shared_ptr<CacheEntry> entry = loaded_entry(kernel);
  check_launch(kernel, *entry->module, parameters.size());
  simulator::run_grid(kernel, *entry->module, parameters, regions);
}

// All ones is NaN in every floating type.
void poison(std::span<std::byte> memory) { std::ranges::fill(memory, std::byte{0xff}); }

}  // namespace fusewright
