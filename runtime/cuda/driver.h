// The CUDA driver, opened at run time. Nothing links against it, so the package imports without one.
#pragma once

#include <cuda.h>

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "runtime/support/shared_library.h"

namespace fusewright {

// A stream or an event, which goes with its owner.
template <class Resource>
using Owned = std::unique_ptr<Resource, CUresult (*)(Resource*)>;

struct Driver {
  SharedLibrary library;
  int version = 0;  // 13000 for CUDA 13.0
  FUSEWRIGHT_IMPORT(error_name, cuGetErrorName);
  FUSEWRIGHT_IMPORT(error_string, cuGetErrorString);
  FUSEWRIGHT_IMPORT(device_count, cuDeviceGetCount);
  FUSEWRIGHT_IMPORT(device, cuDeviceGet);
  FUSEWRIGHT_IMPORT(device_name, cuDeviceGetName);
  FUSEWRIGHT_IMPORT(device_attribute, cuDeviceGetAttribute);
  FUSEWRIGHT_IMPORT(retain_primary_context, cuDevicePrimaryCtxRetain);
  FUSEWRIGHT_IMPORT(current_context, cuCtxGetCurrent);
  FUSEWRIGHT_IMPORT(context_device, cuCtxGetDevice);
  FUSEWRIGHT_IMPORT(context_id, cuCtxGetId);
  FUSEWRIGHT_IMPORT(push_context, cuCtxPushCurrent_v2);
  FUSEWRIGHT_IMPORT(pop_context, cuCtxPopCurrent_v2);
  FUSEWRIGHT_IMPORT(exchange_capture_mode, cuThreadExchangeStreamCaptureMode);
  FUSEWRIGHT_IMPORT(load_module, cuModuleLoadData);
  FUSEWRIGHT_IMPORT(unload_module, cuModuleUnload);
  FUSEWRIGHT_IMPORT(module_function, cuModuleGetFunction);
  FUSEWRIGHT_IMPORT(set_function_attribute, cuFuncSetAttribute);
  FUSEWRIGHT_IMPORT(resident_clusters, cuOccupancyMaxActiveClusters);
  FUSEWRIGHT_IMPORT(launch, cuLaunchKernelEx);
  FUSEWRIGHT_IMPORT(capture_status, cuStreamIsCapturing);
  // Drivers before 12.3 lack its third version, which the header declares.
  using CaptureInfo = CUresult(CUstream, CUstreamCaptureStatus*, cuuint64_t* id, CUgraph*,
                               const CUgraphNode** dependencies, size_t* dependency_count);
  CaptureInfo* const capture_info = library.find<CaptureInfo>("cuStreamGetCaptureInfo_v2");
  FUSEWRIGHT_IMPORT(create_user_object, cuUserObjectCreate);
  FUSEWRIGHT_IMPORT(retain_user_object, cuGraphRetainUserObject);
  FUSEWRIGHT_IMPORT(create_stream, cuStreamCreate);
  FUSEWRIGHT_IMPORT(destroy_stream, cuStreamDestroy_v2);
  FUSEWRIGHT_IMPORT(wait_for_stream, cuStreamSynchronize);
  FUSEWRIGHT_IMPORT(create_event, cuEventCreate);
  FUSEWRIGHT_IMPORT(destroy_event, cuEventDestroy_v2);
  FUSEWRIGHT_IMPORT(record_event, cuEventRecord);
  FUSEWRIGHT_IMPORT(wait_for_event, cuEventSynchronize);
  FUSEWRIGHT_IMPORT(make_stream_wait, cuStreamWaitEvent);
  FUSEWRIGHT_IMPORT(elapsed_time, cuEventElapsedTime);  // older drivers lack its _v2
  FUSEWRIGHT_IMPORT(allocate_memory, cuMemAlloc_v2);
  FUSEWRIGHT_IMPORT(free_memory, cuMemFree_v2);
  FUSEWRIGHT_IMPORT(fill_memory, cuMemsetD8Async);

  // Throws an environment error unless the result is success.
  void check(CUresult result, std::string_view action, std::string_view subject = "") const {
    if (result != CUDA_SUCCESS) raise(result, action, subject);
  }
  [[noreturn]] void raise(CUresult result, std::string_view action, std::string_view subject) const;

  // Makes a GPU's primary context current, unless the thread has a context on that GPU already: its streams
  // belong to that one, the null stream too. Returns whether `leave` must undo it.
  bool enter(CUcontext primary) const;
  void leave() const noexcept;

  Owned<CUstream_st> new_stream() const;
  Owned<CUevent_st> new_event(CUevent_flags flags) const;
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
