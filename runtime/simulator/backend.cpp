// The Backend of the simulator: tells it which memory each launch may touch.
#include "runtime/backend.h"

#include <algorithm>
#include <list>
#include <mutex>
#include <set>
#include <unordered_set>

#include "runtime/simulator/simulator.h"
#include "runtime/stats.h"
#include "runtime/support/byte_range.h"

namespace fusewright {
namespace {

constexpr size_t kSourcesRemembered = 4096;

ByteRange range_of(const Buffer& buffer) { return byte_range(buffer.dtype, buffer.sizes, buffer.strides); }

// Stands in for one region during one launch. Kernels need aligned elements, but a tensor on the host may
// start at any byte, as in a mapped checkpoint.
class AlignedCopy {
 public:
  // The copy of `first_element` lies at a multiple of kMaxAlignment.
  AlignedCopy(const Region& original, const std::byte* first_element)
      : original_(original), memory_(original.bytes + kMaxAlignment), copy_(original) {
    const auto unpadded = reinterpret_cast<uintptr_t>(memory_.data() + (first_element - original.begin));
    copy_.begin = memory_.data() + -unpadded % kMaxAlignment;
    std::copy_n(original.begin, original.bytes, copy_.begin);
    if (original.writable) before_.assign(original.begin, original.begin + original.bytes);
  }
  AlignedCopy(const AlignedCopy&) = delete;
  AlignedCopy& operator=(const AlignedCopy&) = delete;

  const Region& region() const { return copy_; }

  // Turns an address in the original into that in the copy.
  uint64_t moved(uint64_t address) const {
    return address - reinterpret_cast<uint64_t>(original_.begin) + reinterpret_cast<uint64_t>(copy_.begin);
  }

  // Only the bytes that changed, since another tensor may lie in the gaps of this one.
  void write_back() const {
    for (size_t k = 0; k < before_.size(); ++k) {
      if (copy_.begin[k] != before_[k]) original_.begin[k] = copy_.begin[k];
    }
  }

 private:
  Region original_;
  std::vector<std::byte> before_;  // empty if the region is read-only
  std::vector<std::byte> memory_;
  Region copy_;
};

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
    std::list<AlignedCopy> copies;
    std::vector<Region> regions;
    regions.reserve(used_buffers_.size());
    for (const UsedBuffer& used : used_buffers_) regions.push_back(aligned_region(used, parameters, copies));
    simulate(kernel_, parameters, regions);
    for (const AlignedCopy& copy : copies) copy.write_back();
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
                        std::list<AlignedCopy>& copies) const {
    const auto [buffer, byte_offset] = kernel_.arguments[used.argument].location;
    const uint64_t address = parameters[used.argument] - byte_offset;
    auto* const first_element = reinterpret_cast<std::byte*>(address);
    const Region region = {first_element + used.range.begin, used.range.size(), used.writable};
    if (address % used.element_bytes == 0) return region;
    const AlignedCopy& copy = copies.emplace_back(region, first_element);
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
