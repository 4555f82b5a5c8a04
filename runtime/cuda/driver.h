// The CUDA driver, opened at run time. Nothing links against it, so the package imports without one.
#pragma once

#include <cuda.h>

#include <optional>
#include <string>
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
  decltype(&cuCtxGetDevice) context_device = nullptr;
  decltype(&cuCtxGetId) context_id = nullptr;
  decltype(&cuCtxPushCurrent_v2) push_context = nullptr;
  decltype(&cuCtxPopCurrent_v2) pop_context = nullptr;
  decltype(&cuThreadExchangeStreamCaptureMode) exchange_capture_mode = nullptr;
  decltype(&cuModuleLoadData) load_module = nullptr;
  decltype(&cuModuleUnload) unload_module = nullptr;
  decltype(&cuModuleGetFunction) module_function = nullptr;
  decltype(&cuFuncSetAttribute) set_function_attribute = nullptr;
  decltype(&cuOccupancyMaxActiveClusters) resident_clusters = nullptr;
  decltype(&cuLaunchKernelEx) launch = nullptr;
  decltype(&cuStreamIsCapturing) capture_status = nullptr;
  // cuStreamGetCaptureInfo_v2. Drivers before 12.3 lack its third version, which the header declares.
  CUresult (*capture_info)(CUstream, CUstreamCaptureStatus*, cuuint64_t* id, CUgraph*,
                           const CUgraphNode** dependencies, size_t* dependency_count) = nullptr;
  decltype(&cuUserObjectCreate) create_user_object = nullptr;
  decltype(&cuGraphRetainUserObject) retain_user_object = nullptr;
  decltype(&cuStreamCreate) create_stream = nullptr;
  decltype(&cuStreamDestroy_v2) destroy_stream = nullptr;
  decltype(&cuStreamSynchronize) wait_for_stream = nullptr;
  decltype(&cuEventCreate) create_event = nullptr;
  decltype(&cuEventDestroy_v2) destroy_event = nullptr;
  decltype(&cuEventRecord) record_event = nullptr;
  decltype(&cuEventSynchronize) wait_for_event = nullptr;
  decltype(&cuStreamWaitEvent) make_stream_wait = nullptr;
  decltype(&cuEventElapsedTime) elapsed_time = nullptr;
  decltype(&cuMemAlloc_v2) allocate_memory = nullptr;
  decltype(&cuMemFree_v2) free_memory = nullptr;
  decltype(&cuMemsetD8Async) fill_memory = nullptr;

  // Throws an environment error unless the result is success.
  void check(CUresult result, std::string_view action, std::string_view subject = "") const {
    if (result != CUDA_SUCCESS) raise(result, action, subject);
  }
  [[noreturn]] void raise(CUresult result, std::string_view action, std::string_view subject) const;

  // Makes a GPU's primary context current, unless the thread has a context on that GPU already: its streams
  // belong to that one, the null stream too. Returns whether `leave` must undo it.
  bool enter(CUcontext primary) const;
  void leave() const noexcept;
};

// Lets the thread load and allocate even while a stream is being captured.
class RelaxedCapture {
 public:
  explicit RelaxedCapture(const Driver& api) : api_(api) { api.exchange_capture_mode(&mode_); }
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;
  ~RelaxedCapture() { api_.exchange_capture_mode(&mode_); }

 private:
  const Driver& api_;
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

// While it lives, a context of the GPU is current and the capture mode is relaxed.
class ContextScope {
 public:
  ContextScope(const Driver& api, CUcontext primary)
      : api_(api), must_leave_(api.enter(primary)), relaxed_(api) {}
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;
  ~ContextScope() {
    if (must_leave_) api_.leave();
  }

 private:
  const Driver& api_;
  bool must_leave_;
  RelaxedCapture relaxed_;
};

inline CUlaunchConfig linear_launch(unsigned blocks, unsigned threads) {
  return {
      .gridDimX = blocks, .gridDimY = 1, .gridDimZ = 1, .blockDimX = threads, .blockDimY = 1, .blockDimZ = 1};
}

// "12.4" for 12040.
std::string cuda_release(int version);

// Opens and starts the driver if need be. Without one, the error says what to install, and a later call
// looks again.
const Driver& driver();
// The context that every array library uses.
CUcontext primary_context(const Driver& api, int ordinal);
// Does not start the driver, so the process may still fork. Empty where there is none.
std::optional<int> installed_driver_version();

}  // namespace fusewright
