// The Backend of the simulator: tells it which memory each launch may touch.
#include "runtime/backend.h"

#include <list>
#include <mutex>
#include <set>
#include <unordered_set>

#include "runtime/simulator/aligned_copy.h"
#include "runtime/simulator/simulator.h"
#include "runtime/stats.h"
#include "runtime/support/byte_range.h"

namespace fusewright {
namespace {

constexpr size_t kSourcesRemembered = 4096;

ByteRange range_of(const Buffer& buffer) { return byte_range(buffer.dtype, buffer.sizes, buffer.strides); }

class SimulatedKernel final : public LoadedKernel {
 public:
  SimulatedKernel(const Kernel& kernel, std::span<const BufferSpec> buffers) : kernel_(kernel) {
    std::set<BufferId> seen;
    for (int k = 0; k < length(kernel.arguments); ++k) {
      const BufferId id = kernel.arguments[k].location.buffer;
      if (kernel.arguments[k].kind != Argument::Kind::Pointer || !seen.insert(id).second) continue;
      const BufferSpec& buffer = buffers[id];
      const ByteRange range = range_of(buffer);
      if (range.size() > 0) used_buffers_.push_back({k, range, size_of(buffer.dtype), buffer.writable});
    }
  }

  void launch(std::span<uint64_t> parameters, void* /*stream*/) const override {
    std::list<simulator::AlignedCopy> copies;
    std::vector<Region> regions;
    regions.reserve(used_buffers_.size());
    for (const UsedBuffer& used : used_buffers_) regions.push_back(aligned_region(used, parameters, copies));
    simulate(kernel_, parameters, regions);
    for (const simulator::AlignedCopy& copy : copies) copy.write_back();
  }

 private:
  // A buffer that pointer arguments point into.
  struct UsedBuffer {
    int argument = 0;  // the first of them
    ByteRange range;
    int element_bytes = 0;
    bool writable = false;
  };

  // If the buffer is off its type's alignment, adds a copy, and points the parameters into that.
  Region aligned_region(const UsedBuffer& used, std::span<uint64_t> parameters,
                        std::list<simulator::AlignedCopy>& copies) const {
    const auto [buffer, byte_offset] = kernel_.arguments[used.argument].location;
    const uint64_t address = parameters[used.argument] - byte_offset;
    auto* const first_element = reinterpret_cast<std::byte*>(address);
    const Region region = {first_element + used.range.begin, used.range.size(), used.writable};
    if (address % used.element_bytes == 0) return region;
    const simulator::AlignedCopy& copy = copies.emplace_back(region, first_element);
    for (size_t k = 0; k < parameters.size(); ++k) {
      const Argument& argument = kernel_.arguments[k];
      if (argument.kind == Argument::Kind::Pointer && argument.location.buffer == buffer)
        parameters[k] = copy.moved(parameters[k]);
    }
    return copy.region();
  }

  Kernel kernel_;
  std::vector<UsedBuffer> used_buffers_;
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
    if (sources_.size() >= kSourcesRemembered) sources_.clear();
    sources_.insert(kernel.source);
    return 0;
  }

  std::unique_ptr<LoadedKernel> load(const Kernel& kernel, std::span<const BufferSpec> buffers) override {
    return std::make_unique<SimulatedKernel>(kernel, buffers);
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
