#include <algorithm>
#include <array>
#include <atomic>
#include <map>
#include <mutex>
#include <vector>

#include "ir/error.h"
#include "runtime/arena.h"
#include "runtime/backend.h"
#include "runtime/driver.h"
#include "runtime/nvrtc.h"

namespace fusewright {
namespace {

constexpr int kPortableCluster = 8;
// Earlier drivers cannot capture a programmatic dependent launch in a graph.
constexpr int kDriverForEarlyLaunch = 12030;
// A large copy on an H100 moves 2,950 of the 3,350 GB/s that its clock and bus width give.
constexpr double kCopyShareOfPeak = 0.88;

// A typical device's rates were measured, so they are kept unless this device is clearly another.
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
  // A slice of a GPU may have no group of multiprocessors that holds a larger cluster.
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
  CudaKernel(const Driver& api, const Kernel& kernel, CUfunction function, CUdeviceptr fault_flag)
      : api_(api),
        name_(kernel.name),
        function_(function),
        blocks_(static_cast<unsigned>(kernel.blocks)),
        threads_(static_cast<unsigned>(kernel.threads)),
        launches_early_(kernel.launches_early && api.version >= kDriverForEarlyLaunch),
        fault_flag_(fault_flag) {
    ensure(kernel.blocks >= 1 && kernel.blocks <= INT32_MAX, name_, " has ", kernel.blocks, " blocks");
    for (int k = 0; k < length(kernel.arguments); ++k) {
      if (kernel.arguments[k].kind == Argument::Kind::FaultFlag) fault_positions_.push_back(k);
    }
  }

  void launch(std::span<uint64_t> parameters, void* stream) const override {
    for (const int position : fault_positions_) parameters[position] = fault_flag_;
    Arena arena;
    std::pmr::vector<void*> addresses(parameters.size(), &arena);
    for (size_t k = 0; k < parameters.size(); ++k) addresses[k] = &parameters[k];
    CUlaunchAttribute early = {};
    early.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
    early.value.programmaticStreamSerializationAllowed = 1;
    const CUlaunchConfig config = {.gridDimX = blocks_,
                                   .gridDimY = 1,
                                   .gridDimZ = 1,
                                   .blockDimX = threads_,
                                   .blockDimY = 1,
                                   .blockDimZ = 1,
                                   .sharedMemBytes = 0,
                                   .hStream = static_cast<CUstream>(stream),
                                   .attrs = launches_early_ ? &early : nullptr,
                                   .numAttrs = launches_early_ ? 1U : 0U};
    api_.check(api_.launch(&config, function_, addresses.data(), nullptr), "launch ", name_);
  }

 private:
  const Driver& api_;
  std::string name_;
  CUfunction function_;
  unsigned blocks_;
  unsigned threads_;
  bool launches_early_;
  CUdeviceptr fault_flag_;
  std::vector<int> fault_positions_;
};

class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(int ordinal) : api_(driver()), ordinal_(ordinal) {
    if (const int count = cuda_device_count(); ordinal < 0 || ordinal >= count) {
      fail(ErrorKind::Value, "device cuda:", ordinal, " does not exist: the number of GPUs is ", count);
    }
    api_.check(api_.device(&handle_, ordinal), "find the GPU");
    architecture_ = 10 * attribute_of(api_, handle_, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                    attribute_of(api_, handle_, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
    api_.check(api_.retain_primary_context(&context_, handle_), "open the GPU's context");
  }

  Device device() const override {
    const std::scoped_lock lock(mutex_);
    if (device_.name.empty()) device_ = describe(api_, handle_, architecture_);
    return device_;
  }

  int architecture(const Device& /*planned*/) const override { return architecture_; }

  bool has_compiled(const Kernel& kernel) const override {
    return has_compiled_cuda(kernel.source, architecture_);
  }

  int compile(const Kernel& kernel) override {
    return compile_cuda(kernel.source, architecture_)->spilled_bytes;
  }

  std::unique_ptr<LoadedKernel> load(const Kernel& kernel, const Schedule& /*schedule*/,
                                     const Plan& /*plan*/) override {
    const std::shared_ptr<const Binary> binary = compile_cuda(kernel.source, architecture_);
    const std::scoped_lock lock(mutex_);
    const ContextScope scope(api_, context_);
    CUfunction& function = functions_[binary];
    if (function == nullptr) function = load_function(kernel, *binary);
    const bool can_fault =
        std::ranges::count(kernel.arguments, Argument::Kind::FaultFlag, &Argument::kind) > 0;
    if (can_fault && fault_flag_on_device_ == 0) allocate_fault_flag();
    return std::make_unique<CudaKernel>(api_, kernel, function, fault_flag_on_device_);
  }

  bool enter() override {
    raise_earlier_fault();
    CUcontext current = nullptr;
    api_.check(api_.current_context(&current), "find the thread's context");
    if (current == context_) return false;
    api_.check(api_.push_context(context_), "use the GPU's context");
    return true;
  }

  void leave() noexcept override {
    CUcontext popped = nullptr;
    api_.pop_context(&popped);
  }

 private:
  // Modules are never unloaded: a captured graph may launch their kernels at any time.
  CUfunction load_function(const Kernel& kernel, const Binary& binary) const {
    CUmodule module = nullptr;
    const CUresult result = api_.load_module(&module, binary.cubin.data());
    if (const int major = api_.version / 1000; result != CUDA_SUCCESS && nvrtc_info().major > major) {
      fail(ErrorKind::Environment, "the driver, which is for CUDA ", major, ", cannot run what NVRTC ",
           nvrtc_info().major, " compiles. Run `pip install 'fusewright[cu", major,
           "]'`, or update the driver.");
    }
    api_.check(result, "load ", kernel.name);
    CUfunction function = nullptr;
    api_.check(api_.module_function(&function, module, kernel.name.c_str()), "find ", kernel.name);
    if (kernel.cluster > kPortableCluster) {
      api_.check(
          api_.set_function_attribute(function, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1),
          "allow the large cluster of ", kernel.name);
    }
    return function;
  }

  // The flag lies in the host's memory, so that reading it waits for nothing.
  void allocate_fault_flag() {
    void* memory = nullptr;
    api_.check(api_.allocate_pinned(&memory, sizeof(int32_t), CU_MEMHOSTALLOC_DEVICEMAP), "pin memory");
    *static_cast<int32_t*>(memory) = 0;
    api_.check(api_.pinned_device_pointer(&fault_flag_on_device_, memory, 0), "map pinned memory");
    fault_flag_ = static_cast<int32_t*>(memory);
  }

  void raise_earlier_fault() {
    int32_t* const memory = fault_flag_;
    if (memory == nullptr) return;
    const std::atomic_ref flag(*memory);
    if (flag.load() == 0 || flag.exchange(0) == 0) return;
    fail(ErrorKind::Index, "an index was out of range in an earlier call on cuda:", ordinal_,
         ", whose results are therefore wrong. This call did not run. To find the index, run the earlier "
         "call on CPU tensors.");
  }

  const Driver& api_;
  int ordinal_;
  int architecture_ = 0;
  CUdevice handle_ = 0;
  CUcontext context_ = nullptr;
  mutable std::mutex mutex_;
  mutable Device device_;
  std::map<std::shared_ptr<const Binary>, CUfunction> functions_;
  CUdeviceptr fault_flag_on_device_ = 0;
  std::atomic<int32_t*> fault_flag_ = nullptr;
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
