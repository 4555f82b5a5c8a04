// The CUDA driver, opened at run time. Its header serves for declarations only.
#pragma once

#include <cuda.h>

#include <optional>
#include <string_view>

namespace fusewright {

struct Driver {
  int version = 0;  // 13000 for CUDA 13.0
  decltype(&cuGetErrorName) error_name = nullptr;
  decltype(&cuGetErrorString) error_string = nullptr;
  decltype(&cuDeviceGetCount) device_count = nullptr;
  decltype(&cuDeviceGet) device = nullptr;
  decltype(&cuDeviceGetName) device_name = nullptr;
  decltype(&cuDeviceGetAttribute) device_attribute = nullptr;
  decltype(&cuDevicePrimaryCtxRetain) retain_primary_context = nullptr;
  decltype(&cuCtxGetCurrent) current_context = nullptr;
  decltype(&cuCtxPushCurrent_v2) push_context = nullptr;
  decltype(&cuCtxPopCurrent_v2) pop_context = nullptr;
  decltype(&cuThreadExchangeStreamCaptureMode) exchange_capture_mode = nullptr;
  decltype(&cuMemHostAlloc) allocate_pinned = nullptr;
  decltype(&cuMemHostGetDevicePointer_v2) pinned_device_pointer = nullptr;
  decltype(&cuModuleLoadData) load_module = nullptr;
  decltype(&cuModuleGetFunction) module_function = nullptr;
  decltype(&cuFuncSetAttribute) set_function_attribute = nullptr;
  decltype(&cuLaunchKernelEx) launch = nullptr;

  // Throws an environment error unless the result is success.
  void check(CUresult result, std::string_view action, std::string_view subject = "") const {
    if (result != CUDA_SUCCESS) raise(result, action, subject);
  }
  [[noreturn]] void raise(CUresult result, std::string_view action, std::string_view subject) const;
};

// Opens and starts the driver if need be. Without one, the error says what to install, and a later call
// looks again.
const Driver& driver();
// Does not start the driver, so the process may still fork. Empty where there is none.
std::optional<int> installed_driver_version();

}  // namespace fusewright
