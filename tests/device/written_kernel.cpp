#include "tests/device/written_kernel.h"

#include <algorithm>
#include <optional>

#include "ir/support/error.h"
#include "runtime/cuda/driver.h"
#include "runtime/cuda/nvrtc.h"
#include "runtime/support/shared_library.h"

namespace fusewright {
namespace {

// The first GPU, with the calls for copies that the product has no use for.
class Gpu {
 public:
  Gpu() {
    const SharedLibrary library("libcuda.so.1");
    upload_ = library.find<decltype(cuMemcpyHtoD_v2)>("cuMemcpyHtoD_v2");
    download_ = library.find<decltype(cuMemcpyDtoH_v2)>("cuMemcpyDtoH_v2");
    CUdevice device = 0;
    api_.check(api_.device(&device, 0), "find the GPU");
    for (const auto part :
         {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR}) {
      int digit = 0;
      api_.check(api_.device_attribute(&digit, part, device), "describe the GPU");
      architecture_ = 10 * architecture_ + digit;
    }
    api_.check(api_.push_context(primary_context(api_, 0)), "use the GPU's context");
  }

  bool can_run(const Kernel& kernel) const { return kernel.cluster == 1 || architecture_ >= 90; }

  void run(const Kernel& kernel, const Arguments& arguments) const {
    std::vector<uint64_t> words = arguments.words;
    std::vector<CUdeviceptr> copies;
    for (const Region& region : arguments.regions) {
      CUdeviceptr& copy = copies.emplace_back();
      api_.check(api_.allocate_memory(&copy, region.bytes), "allocate");
      api_.check(upload_(copy, region.begin, region.bytes), "upload");
      std::ranges::replace(words, reinterpret_cast<uint64_t>(region.begin), uint64_t{copy});
    }
    launch(kernel, words);
    for (size_t at = 0; at < copies.size(); ++at) {
      const Region& region = arguments.regions[at];
      if (region.writable) api_.check(download_(region.begin, copies[at], region.bytes), "download");
      api_.check(api_.free_memory(copies[at]), "free");
    }
  }

 private:
  void launch(const Kernel& kernel, std::vector<uint64_t>& words) const {
    CUmodule module = nullptr;
    CUfunction function = nullptr;
    api_.check(api_.load_module(&module, compile_cuda(kernel.source, architecture_)->cubin.data()), "load");
    api_.check(api_.module_function(&function, module, kernel.name.c_str()), "find the kernel");
    std::vector<void*> addresses;
    for (uint64_t& word : words) addresses.push_back(&word);
    const CUlaunchConfig config =
        linear_launch(static_cast<unsigned>(kernel.blocks), static_cast<unsigned>(kernel.threads));
    api_.check(api_.launch(&config, function, addresses.data(), nullptr), "launch");
  }

  const Driver& api_ = driver();
  int architecture_ = 0;
  decltype(&cuMemcpyHtoD_v2) upload_ = nullptr;
  decltype(&cuMemcpyDtoH_v2) download_ = nullptr;
};

bool has_gpu() {
  try {
    int count = 0;
    return driver().device_count(&count) == CUDA_SUCCESS && count > 0;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

void run_on_best_device(const Kernel& kernel, const Arguments& arguments) {
  static const std::optional<Gpu> gpu = has_gpu() ? std::make_optional<Gpu>() : std::nullopt;
  if (gpu && gpu->can_run(kernel)) {
    gpu->run(kernel, arguments);
  } else {
    simulate(kernel, arguments.words, arguments.regions);
  }
}

}  // namespace fusewright
