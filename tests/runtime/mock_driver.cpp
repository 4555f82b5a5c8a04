#include "tests/runtime/mock_driver.h"

#include <array>
#include <cstdio>
#include <deque>
#include <mutex>
#include <string_view>
#include <utility>

struct CUctx_st {
  int device;
  unsigned long long id;
};

struct CUfunc_st {
  std::string name;
  unsigned long long context = 0;
  bool large_clusters = false;
  CUmodule module = nullptr;
};

struct CUmod_st {
  bool is_loaded = true;
};

struct CUstream_st {};

struct CUevent_st {
  double time = 0;
};

// The header stands for its second version.
#undef cuEventElapsedTime
extern "C" CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent stop);
// The header declares only its third version.
extern "C" CUresult cuStreamGetCaptureInfo_v2(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id,
                                              CUgraph* graph, const CUgraphNode** nodes, size_t* count);

struct CUuserObject_st {
  void* data;
  CUhostFn destroy;
};

namespace mock_driver {
namespace {

std::mutex mutex;
std::deque<CUctx_st> contexts = {{0, 0}, {1, 1}};
unsigned long long next_context_id = 2;
std::deque<CUfunc_st> functions;
std::deque<CUmod_st> modules;
std::vector<CUuserObject> held_by_graphs;
thread_local std::vector<CUcontext> stack;
thread_local CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

CUresult may_allocate() {
  if (stack.empty()) return CUDA_ERROR_INVALID_CONTEXT;
  const bool refused = state().capturing && !capture_mode_is_relaxed();
  return refused ? CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED : CUDA_SUCCESS;
}

template <class T, class Value>
CUresult answer(T* place, Value value) {
  *place = value;
  return CUDA_SUCCESS;
}

template <class Resource>
CUresult create(Resource** resource) {
  const std::scoped_lock lock(mutex);
  ++state().resources;
  *resource = new Resource;
  return may_allocate();
}

template <class Resource>
CUresult destroy(Resource* resource) {
  const std::scoped_lock lock(mutex);
  if (!stack.empty()) --state().resources;
  delete resource;
  return CUDA_SUCCESS;
}

}  // namespace

State& state() {
  static State recorded;
  return recorded;
}

int current_device() { return stack.empty() ? -1 : stack.back()->device; }
bool capture_mode_is_relaxed() { return capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED; }
CUcontext new_context(int device) { return &contexts.emplace_back(CUctx_st{device, next_context_id++}); }
void reset(int device) { contexts.at(device).id = next_context_id++; }

void destroy_graphs() {
  for (CUuserObject object : std::exchange(held_by_graphs, {})) {
    object->destroy(object->data);
    delete object;
  }
}

}  // namespace mock_driver

using namespace mock_driver;

// For tests in Python.
extern "C" void mock_set_module_result(CUresult result) { state().module_result = result; }

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the declarations are NVIDIA's
CUresult cuInit(unsigned /*flags*/) { return state().start_result; }

CUresult cuDriverGetVersion(int* version) {
  return state().start_result == CUDA_ERROR_STUB_LIBRARY ? state().start_result
                                                         : answer(version, state().version);
}

CUresult cuGetErrorName(CUresult /*error*/, const char** name) { return answer(name, "CUDA_ERROR_MOCK"); }
CUresult cuGetErrorString(CUresult /*error*/, const char** text) { return answer(text, "the mock refuses"); }
CUresult cuDeviceGetCount(int* count) { return answer(count, 2); }
CUresult cuDeviceGet(CUdevice* device, int ordinal) { return answer(device, ordinal); }

CUresult cuDeviceGetName(char* name, int size, CUdevice /*device*/) {
  std::snprintf(name, size, "Mock H100");
  return CUDA_SUCCESS;
}

// The second device is a seventh of a GPU.
CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return answer(value, state().architecture / 10);
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return answer(value, state().architecture % 10);
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return answer(value, device == 0 ? 132 : 16);
    case CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH: return answer(value, 1);
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR: return answer(value, 2048);
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR: return answer(value, 32);
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK: return answer(value, 1024);
    case CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE: return answer(value, device == 0 ? 50 << 20 : 6 << 20);
    case CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE: return answer(value, 2619000);
    case CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH: return answer(value, device == 0 ? 5120 : 640);
    case CU_DEVICE_ATTRIBUTE_CLOCK_RATE: return answer(value, 1980000);
    default: return CUDA_ERROR_INVALID_VALUE;
  }
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  return answer(context, &contexts.at(device));
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  return answer(context, stack.empty() ? nullptr : stack.back());
}

CUresult cuCtxGetDevice(CUdevice* device) {
  return stack.empty() ? CUDA_ERROR_INVALID_CONTEXT : answer(device, current_device());
}

CUresult cuCtxGetId(CUcontext context, unsigned long long* id) {
  if (context == nullptr && stack.empty()) return CUDA_ERROR_INVALID_CONTEXT;
  return answer(id, (context == nullptr ? stack.back() : context)->id);
}

CUresult cuCtxPushCurrent(CUcontext context) {
  stack.push_back(context);
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  if (stack.empty()) return CUDA_ERROR_INVALID_CONTEXT;
  *context = stack.back();
  stack.pop_back();
  return CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  return answer(mode, std::exchange(capture_mode, *mode));
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  if (std::string_view(static_cast<const char*>(image), 4) != "\177ELF") return CUDA_ERROR_INVALID_IMAGE;
  const std::scoped_lock lock(mutex);
  if (state().module_result != CUDA_SUCCESS) return state().module_result;
  ++state().modules;
  *module = &modules.emplace_back();
  return may_allocate();
}

CUresult cuModuleUnload(CUmodule module) {
  const std::scoped_lock lock(mutex);
  module->is_loaded = false;
  --state().modules;
  return may_allocate();
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  if (stack.empty()) return CUDA_ERROR_INVALID_CONTEXT;
  if (state().function_result != CUDA_SUCCESS) return state().function_result;
  const std::scoped_lock lock(mutex);
  *function = &functions.emplace_back(CUfunc_st{name, stack.back()->id, false, module});
  return may_allocate();
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
  if (attribute != CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED) return CUDA_ERROR_INVALID_VALUE;
  return answer(&function->large_clusters, value != 0);
}

CUresult cuOccupancyMaxActiveClusters(int* clusters, CUfunction function, const CUlaunchConfig* config) {
  const auto size = static_cast<int>(config->attrs->value.clusterDim.x);
  if (size > 8 && !function->large_clusters) return CUDA_ERROR_INVALID_CLUSTER_SIZE;
  return answer(clusters, state().largest_cluster / size);
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void** parameters,
                          void** /*extra*/) {
  if (stack.empty()) return CUDA_ERROR_INVALID_CONTEXT;
  if (function->context != stack.back()->id || !function->module->is_loaded) return CUDA_ERROR_INVALID_HANDLE;
  if (state().launches_fail) return CUDA_ERROR_LAUNCH_FAILED;
  if (!state().recording) return CUDA_SUCCESS;
  const std::scoped_lock lock(mutex);
  Launch& launch = state().launches.emplace_back(Launch{
      .name = function->name,
      .device = current_device(),
      .context = stack.back(),
      .blocks = config->gridDimX * config->gridDimY * config->gridDimZ,
      .threads = config->blockDimX * config->blockDimY * config->blockDimZ,
      .stream = config->hStream,
      .is_dependent =
          config->numAttrs == 1 && config->attrs->id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
      .large_clusters = function->large_clusters});
  for (int k = 0; k < state().parameters_recorded; ++k) {
    launch.parameters.push_back(*static_cast<const uint64_t*>(parameters[k]));
  }
  if (state().milliseconds) state().clock += state().milliseconds(launch);
  return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream /*stream*/, CUstreamCaptureStatus* status) {
  if (stack.empty()) return CUDA_ERROR_INVALID_CONTEXT;
  return answer(status, state().capturing ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE);
}

CUresult cuStreamGetCaptureInfo_v2(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* /*id*/,
                                   CUgraph* /*graph*/, const CUgraphNode** /*nodes*/, size_t* /*count*/) {
  return cuStreamIsCapturing(stream, status);
}

CUresult cuUserObjectCreate(CUuserObject* object, void* data, CUhostFn destroy, unsigned /*count*/,
                            unsigned /*flags*/) {
  return answer(object, new CUuserObject_st{data, destroy});
}

CUresult cuGraphRetainUserObject(CUgraph /*graph*/, CUuserObject object, unsigned /*count*/,
                                 unsigned /*flags*/) {
  const std::scoped_lock lock(mutex);
  held_by_graphs.push_back(object);
  return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream /*stream*/) {
  return state().capturing ? CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED : CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream* stream, unsigned /*flags*/) { return create(stream); }
CUresult cuStreamDestroy(CUstream stream) { return destroy(stream); }
CUresult cuEventCreate(CUevent* event, unsigned /*flags*/) { return create(event); }
CUresult cuEventDestroy(CUevent event) { return destroy(event); }
CUresult cuEventSynchronize(CUevent /*event*/) { return CUDA_SUCCESS; }
CUresult cuStreamWaitEvent(CUstream /*stream*/, CUevent /*event*/, unsigned /*flags*/) {
  return CUDA_SUCCESS;
}
CUresult cuEventRecord(CUevent event, CUstream /*stream*/) { return answer(&event->time, state().clock); }

CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent stop) {
  return answer(milliseconds, static_cast<float>(stop->time - start->time));
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  if (state().out_of_memory) return CUDA_ERROR_OUT_OF_MEMORY;
  ++state().resources;
  state().allocated_bytes = bytes;
  *address = kMemory;
  return may_allocate();
}

CUresult cuMemFree(CUdeviceptr address) {
  if (address == kMemory && !stack.empty()) --state().resources;
  return CUDA_SUCCESS;
}

CUresult cuMemsetD8Async(CUdeviceptr address, unsigned char /*value*/, size_t bytes, CUstream /*stream*/) {
  const bool inside = address >= kMemory && address + bytes <= kMemory + state().allocated_bytes;
  return inside ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
