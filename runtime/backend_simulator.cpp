#include <mutex>
#include <set>
#include <unordered_set>

#include "ir/error.h"
#include "runtime/backend.h"
#include "runtime/byte_range.h"
#include "runtime/simulator.h"
#include "runtime/stats.h"

namespace fusewright {
namespace {

ByteRange range_of(const Buffer& buffer) { return byte_range(buffer.dtype, buffer.sizes, buffer.strides); }

bool is_writable(const Graph& graph, BufferId buffer) {
  if (buffer == kWorkspace || buffer >= length(graph.inputs)) return true;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (overwritten_input(graph, id) == buffer) return true;
  }
  return false;
}

class SimulatedKernel final : public LoadedKernel {
 public:
  SimulatedKernel(const Kernel& kernel, const Schedule& schedule, const Plan& plan) : kernel_(kernel) {
    std::set<BufferId> seen;
    for (int k = 0; k < length(kernel.arguments); ++k) {
      const auto [buffer, byte_offset] = kernel.arguments[k].location;
      if (kernel.arguments[k].kind != Argument::Kind::Pointer || !seen.insert(buffer).second) continue;
      const ByteRange range =
          buffer == kWorkspace ? ByteRange{.end = schedule.workspace_bytes} : range_of(plan.buffers[buffer]);
      if (range.size() == 0) continue;
      reaches_.push_back({k, range.begin - byte_offset, range.size(), is_writable(plan.graph, buffer)});
    }
  }

  void launch(std::span<uint64_t> parameters, void* /*stream*/) const override {
    std::vector<Region> regions;
    regions.reserve(reaches_.size() + 1);
    for (const Reach& reach : reaches_) {
      auto* const pointer = reinterpret_cast<std::byte*>(parameters[reach.argument]);
      regions.push_back({pointer + reach.begin, reach.bytes, reach.writable});
    }
    int32_t fault = 0;
    regions.push_back({reinterpret_cast<std::byte*>(&fault), sizeof fault, true});
    for (size_t k = 0; k < parameters.size(); ++k) {
      if (kernel_.arguments[k].kind != Argument::Kind::FaultFlag) continue;
      parameters[k] = reinterpret_cast<uint64_t>(&fault);
    }
    simulate(kernel_, parameters, regions);
    if (fault != 0) fail(ErrorKind::Index, "an index is out of range in kernel ", kernel_.name);
  }

 private:
  // The buffer that a pointer argument points into.
  struct Reach {
    int argument = 0;
    int64_t begin = 0;  // from the pointer
    size_t bytes = 0;
    bool writable = false;
  };

  Kernel kernel_;
  std::vector<Reach> reaches_;
};

class SimulatorBackend final : public Backend {
 public:
  Device device() const override { return device_for_target("sm_90"); }

  bool has_compiled(const Kernel& kernel) const override {
    const std::scoped_lock lock(mutex_);
    return sources_.contains(kernel.source);
  }

  int compile(const Kernel& kernel) override {
    if (prepare_simulation(kernel)) ++stats().compiled;
    const std::scoped_lock lock(mutex_);
    sources_.insert(kernel.source);
    return 0;
  }

  std::unique_ptr<LoadedKernel> load(const Kernel& kernel, const Schedule& schedule,
                                     const Plan& plan) override {
    return std::make_unique<SimulatedKernel>(kernel, schedule, plan);
  }

  void on_allocation(const Handle& handle, const Buffer& buffer) override {
    const ByteRange range = range_of(buffer);
    poison({static_cast<std::byte*>(handle.data) + range.begin, range.size()});
  }

 private:
  mutable std::mutex mutex_;
  std::unordered_set<std::string> sources_;
};

}  // namespace

Backend& simulator_backend() {
  static auto* const backend = new SimulatorBackend;  // threads may outlive main
  return *backend;
}

}  // namespace fusewright
