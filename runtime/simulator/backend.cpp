// The Backend of the simulator: tells it which memory each launch may touch.
#include "runtime/backend.h"

#include <set>

#include "runtime/simulator/simulator.h"
#include "runtime/support/byte_range.h"

namespace fusewright {
namespace {

ByteRange range_of(const Buffer& buffer) { return byte_range(buffer.dtype, buffer.sizes, buffer.strides); }

class SimulatedKernel final : public LoadedKernel {
 public:
  SimulatedKernel(Kernel kernel, std::span<const BufferSpec> buffers)
      : kernel_(std::move(kernel)), buffers_(buffers) {}

  void launch(std::span<uint64_t> parameters, void* /*stream*/) const override {
    std::vector<Region> regions;
    std::set<BufferId> seen;
    for (size_t k = 0; k < parameters.size(); ++k) {
      const auto [id, byte_offset] = kernel_.arguments[k].location;
      if (kernel_.arguments[k].kind != Argument::Kind::Pointer || !seen.insert(id).second) continue;
      const ByteRange range = range_of(buffers_[id]);
      if (range.size() == 0) continue;
      const uint64_t address = parameters[k] - byte_offset;
      regions.push_back({reinterpret_cast<std::byte*>(address) + range.begin, range.size(),
                         buffers_[id].writable,
                         address % size_of(buffers_[id].dtype) == 0 ? 0 : address % kMaxAlignment});
    }
    simulate(kernel_, parameters, regions);
  }

 private:
  Kernel kernel_;
  std::span<const BufferSpec> buffers_;
};

class SimulatorBackend final : public Backend {
 public:
  Device device() const override { return device_for_target("sm_90"); }

  bool has_compiled(const Kernel& kernel) const override { return is_simulation_prepared(kernel); }

  int compile(const Kernel& kernel) override {
    prepare_simulation(kernel);
    return 0;
  }

  std::unique_ptr<LoadedKernel> load(const Kernel& kernel, std::span<const BufferSpec> buffers) override {
    return std::make_unique<SimulatedKernel>(kernel, buffers);
  }

  void on_allocation(const Handle& handle, const Buffer& buffer) override {
    const ByteRange range = range_of(buffer);
    poison({static_cast<std::byte*>(handle.data) + range.begin, range.size()});
  }
};

}  // namespace

Backend& simulator_backend() {
  static auto* const backend = new SimulatorBackend;  // threads may outlive main
  return *backend;
}

}  // namespace fusewright
