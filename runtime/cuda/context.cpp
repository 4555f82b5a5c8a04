#include "runtime/cuda/context.h"

#include <map>

#include "runtime/backend.h"

namespace fusewright {
namespace {

bool is_unreadable_image(CUresult result) {
  return result == CUDA_ERROR_INVALID_IMAGE || result == CUDA_ERROR_NO_BINARY_FOR_GPU ||
         result == CUDA_ERROR_INVALID_SOURCE || result == CUDA_ERROR_INVALID_PTX ||
         result == CUDA_ERROR_UNSUPPORTED_PTX_VERSION || result == CUDA_ERROR_CALL_REQUIRES_NEWER_DRIVER ||
         result == CUDA_ERROR_NOT_SUPPORTED;
}

void check_loading(const Driver& api, CUresult result, std::string_view name) {
  if (is_unreadable_image(result)) {
    const NvrtcInfo nvrtc = nvrtc_info();
    if (nvrtc.version() > api.version) {
      fail(ErrorKind::Environment, "the driver, which is for CUDA ", cuda_release(api.version),
           ", cannot load what NVRTC ", nvrtc.major, '.', nvrtc.minor, " (", nvrtc.path, ") compiles. ",
           advice_on_nvrtc_for_driver(api.version));
    }
  }
  api.check(result, "load ", name);
}

}  // namespace

Context& Context::current(const Driver& api) {
  unsigned long long id = 0;
  api.check(api.context_id(nullptr, &id), "identify the thread's context");
  thread_local std::pair<unsigned long long, Context*> last = {0, nullptr};
  if (last.second == nullptr || last.first != id) {
    static std::mutex mutex;
    static auto* const all = new std::map<unsigned long long, Context>;  // threads may outlive main
    const std::scoped_lock lock(mutex);
    last = {id, &all->try_emplace(id, api).first->second};
  }
  return *last.second;
}

std::shared_ptr<const Module> Context::module(const Image& image) {
  const std::scoped_lock lock(mutex_);
  if (auto found = modules_.find(image.binary)) return found;
  const RelaxedCapture relaxed(api_);
  // The driver lets the kernels that are still queued finish first.
  for (const auto& unused : modules_.trim(kUnusedModulesKept)) api_.unload_module(unused->handle);
  auto loaded = std::make_shared<const Module>(load(image));
  modules_.insert(image.binary, loaded);
  return loaded;
}

Module Context::load(const Image& image) const {
  CUmodule module = nullptr;
  check_loading(api_, api_.load_module(&module, image.binary->cubin.data()), image.name);
  try {
    CUfunction function = nullptr;
    // With lazy loading, this is the call that takes the memory.
    check_loading(api_, api_.module_function(&function, module, image.name.c_str()), image.name);
    if (image.cluster > 1) prepare_clusters(function, image);
    return {module, function};
  } catch (const Error&) {
    api_.unload_module(module);
    throw;
  }
}

// No attribute of a device states its largest cluster: that depends on how its multiprocessors are grouped.
void Context::prepare_clusters(CUfunction function, const Image& image) const {
  if (image.cluster > kPortableCluster) {
    api_.check(api_.set_function_attribute(function, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1),
               "allow the large cluster of ", image.name);
  }
  const auto blocks = static_cast<unsigned>(image.cluster);
  CUlaunchAttribute size = {};
  size.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
  size.value.clusterDim = {blocks, 1, 1};
  CUlaunchConfig config = linear_launch(blocks, static_cast<unsigned>(image.threads));
  config.attrs = &size;
  config.numAttrs = 1;
  int clusters = 0;
  const CUresult result = api_.resident_clusters(&clusters, function, &config);
  // After any other error, the launch will tell.
  if (result == CUDA_ERROR_INVALID_CLUSTER_SIZE || (result == CUDA_SUCCESS && clusters == 0)) {
    throw ClusterTooLarge(text("this GPU cannot hold the cluster of ", image.name, ", which has ", blocks,
                               " blocks of ", image.threads, " threads"));
  }
}

void hold_in_captured_graph(const Driver& api, CUstream stream, const std::shared_ptr<const Module>& module) {
  if (stream == nullptr) return;  // the default stream cannot be captured
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  CUgraph graph = nullptr;
  api.check(api.capture_info(stream, &status, nullptr, &graph, nullptr, nullptr), "look for a capture");
  if (status != CU_STREAM_CAPTURE_STATUS_ACTIVE) return;
  using Holder = std::shared_ptr<const Module>;
  // A thread of the driver runs this, and may not call the driver. The context unloads the module later.
  const CUhostFn release = [](void* holder) { delete static_cast<Holder*>(holder); };
  CUuserObject object = nullptr;
  auto* const holder = new Holder(module);
  const CUresult result =
      api.create_user_object(&object, holder, release, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
  if (result != CUDA_SUCCESS) release(holder);
  api.check(result, "tie a kernel to a graph");
  api.check(api.retain_user_object(graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE), "tie a kernel to a graph");
}

}  // namespace fusewright
