// The Backend of a GPU: describes the device to the scheduler, compiles with NVRTC, and launches.
#include "runtime/backend.h"

#include <algorithm>
#include <array>
#include <map>
#include <mutex>
#include <vector>

#include "ir/support/error.h"
#include "runtime/cuda/context.h"
#include "runtime/support/arena.h"

namespace fusewright {
namespace {

// Earlier drivers cannot capture a programmatic dependent launch in a graph.
constexpr int kDriverForDependentLaunch = 12030;
// A large copy on an H100 moves 2,950 of the 3,350 GB/s that its clock and bus width give.
constexpr double kCopyShareOfPeak = 0.88;

// The rates of an architecture's typical device were measured, so they beat the nominal rates that the driver
// reports, unless those show that this is another model.
void adopt_if_far(double& typical, double nominal) {
  if (nominal > 0 && (nominal < 0.8 * typical || nominal > 1.25 * typical)) typical = nominal;
}

int attribute_of(const Driver& api, CUdevice handle, CUdevice_attribute which) {
  int value = 0;
  api.check(api.device_attribute(&value, which, handle), "describe the GPU");
  return value;
}

Device describe(const Driver& api, CUdevice handle, int architecture) {
  const auto attribute = [&](CUdevice_attribute which) { return attribute_of(api, handle, which); };
  Device device = device_for_architecture(architecture);
  std::array<char, 256> name = {};
  api.check(api.device_name(name.data(), static_cast<int>(name.size()) - 1, handle), "name the GPU");
  device.name = name.data();
  device.architecture = architecture;
  const int multiprocessors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  // A MIG slice may have no group of multiprocessors that holds a larger cluster.
  if (2 * multiprocessors < device.multiprocessors) {
    device.max_cluster = std::min(device.max_cluster, kPortableCluster);
  }
  if (attribute(CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH) == 0) device.max_cluster = 1;
  device.multiprocessors = multiprocessors;
  device.threads_per_multiprocessor = attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR);
  device.blocks_per_multiprocessor = attribute(CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR);
  device.max_threads_per_block = attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK);
  device.l2_bytes = attribute(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE);
  const double transfers_per_microsecond = 2 * attribute(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE) / 1e3;
  const double bus_bytes = attribute(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH) / 8.0;
  adopt_if_far(device.bytes_per_microsecond, kCopyShareOfPeak * transfers_per_microsecond * bus_bytes);
  adopt_if_far(device.cycles_per_microsecond, attribute(CU_DEVICE_ATTRIBUTE_CLOCK_RATE) / 1e3);
  return device;
}

class CudaKernel final : public LoadedKernel {
 public:
  // Loads it into the current context.
  CudaKernel(const Driver& api, const Kernel& kernel, std::shared_ptr<const Binary> binary)
      : api_(api),
        image_{kernel.name, std::move(binary), kernel.threads, kernel.cluster},
        blocks_(static_cast<unsigned>(kernel.blocks)),
        is_dependent_launch_(
            kernel.is_dependent_launch && api.version >= kDriverForDependentLaunch &&
            (kernel.crowding_registers == 0 || image_.binary->registers > kernel.crowding_registers)) {
    ensure(kernel.blocks >= 1 && kernel.blocks <= INT32_MAX, kernel.name, " has ", kernel.blocks, " blocks");
    home_ = &Context::current(api);
    module_ = home_->module(image_);
  }

  void launch(std::span<uint64_t> parameters, void* stream) const override {
    Context& context = Context::current(api_);
    // A reference, so that the usual launch touches no reference count.
    const std::shared_ptr<const Module> foreign = &context == home_ ? nullptr : context.module(image_);
    const std::shared_ptr<const Module>& module = foreign ? foreign : module_;
    hold_in_captured_graph(api_, static_cast<CUstream>(stream), module);
    Arena arena;
    std::pmr::vector<void*> addresses(parameters.size(), &arena);
    for (size_t k = 0; k < parameters.size(); ++k) addresses[k] = &parameters[k];
    CUlaunchConfig config = linear_launch(blocks_, static_cast<unsigned>(image_.threads));
    config.hStream = static_cast<CUstream>(stream);
    CUlaunchAttribute dependent = {};
    if (is_dependent_launch_) {
      dependent.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
      dependent.value.programmaticStreamSerializationAllowed = 1;
      config.attrs = &dependent;
      config.numAttrs = 1;
    }
    api_.check(api_.launch(&config, module->function, addresses.data(), nullptr), "launch ", image_.name);
  }

 private:
  const Driver& api_;
  Image image_;
  unsigned blocks_;
  bool is_dependent_launch_;
  Context* home_ = nullptr;               // where it was first loaded; a caller may launch it in another
  std::shared_ptr<const Module> module_;  // in that context
};

class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(int ordinal) : api_(driver()) {
    if (const int count = cuda_device_count(); ordinal < 0 || ordinal >= count) {
      fail(ErrorKind::Value, "device cuda:", ordinal, " does not exist: the number of GPUs is ", count);
    }
    api_.check(api_.device(&handle_, ordinal), "find the GPU");
    architecture_ = 10 * attribute_of(api_, handle_, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                    attribute_of(api_, handle_, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
    context_ = primary_context(api_, ordinal);
  }

  Device device() const override {
    const std::scoped_lock lock(mutex_);
    if (device_.name.empty()) device_ = describe(api_, handle_, architecture_);
    return device_;
  }

  int architecture(const Executable& /*executable*/) const override { return architecture_; }

  bool has_compiled(const Kernel& kernel) const override {
    return has_compiled_cuda(kernel.source, architecture_);
  }

  int compile(const Kernel& kernel) override {
    return compile_cuda(kernel.source, architecture_)->spilled_bytes;
  }

  std::unique_ptr<LoadedKernel> load(const Kernel& kernel, std::span<const BufferSpec> /*buffers*/) override {
    std::shared_ptr<const Binary> binary = compile_cuda(kernel.source, architecture_);
    const ContextScope scope(api_, context_);
    try {
      return std::make_unique<CudaKernel>(api_, kernel, std::move(binary));
    } catch (const ClusterTooLarge&) {
      const int largest = std::min(device().max_cluster, kernel.cluster / 2);
      const std::scoped_lock lock(mutex_);
      device_.max_cluster = std::min(device_.max_cluster, largest);
      throw;
    }
  }

  bool enter() override { return api_.enter(context_); }
  void leave() noexcept override { api_.leave(); }

 private:
  const Driver& api_;
  int architecture_ = 0;
  CUdevice handle_ = 0;
  CUcontext context_ = nullptr;  // the primary one
  mutable std::mutex mutex_;
  mutable Device device_;
};

}  // namespace

int cuda_device_count() {
  int count = 0;
  driver().check(driver().device_count(&count), "count the GPUs");
  return count;
}

Backend& cuda_backend(int ordinal) {
  static std::mutex mutex;
  static auto* const backends = new std::map<int, CudaBackend>;  // threads may outlive main
  const std::scoped_lock lock(mutex);
  return backends->try_emplace(ordinal, ordinal).first->second;
}

}  // namespace fusewright
