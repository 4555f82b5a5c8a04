// Loads kernels into a CUDA context, and unloads those that nothing can launch any more. Thread-safe.
#pragma once

#include <memory>
#include <mutex>
#include <string>

#include "runtime/cuda/driver.h"
#include "runtime/cuda/nvrtc.h"
#include "runtime/support/shared_cache.h"

namespace fusewright {

// What loading needs of a kernel.
struct Image {
  std::string name;
  std::shared_ptr<const Binary> binary;
  int threads = 1;
  int cluster = 1;
};

// A kernel in a context. It stays loaded while anyone holds a pointer to this.
struct Module {
  CUmodule handle = nullptr;
  CUfunction function = nullptr;
};

inline constexpr int kPortableCluster = 8;
// A context keeps up to this many modules that nobody holds, since an equal fusion may soon be made again.
inline constexpr size_t kUnusedModulesKept = 128;

// The modules of one CUDA context, which must be current on the calling thread.
class Context {
 public:
  // Lasts as long as the process. A device that has been reset has a new one.
  static Context& current(const Driver& api);
  explicit Context(const Driver& api) : api_(api) {}

  // Loads it if need be, and may then unload modules that nobody holds.
  std::shared_ptr<const Module> module(const Image& image);

 private:
  Module load(const Image& image) const;
  void prepare_clusters(CUfunction function, const Image& image) const;

  const Driver& api_;
  std::mutex mutex_;
  SharedCache<std::shared_ptr<const Binary>, Module> modules_;
};

// If the stream is being captured, makes its CUDA graph hold the module, and every graph made from that one.
void hold_in_captured_graph(const Driver& api, CUstream stream, const std::shared_ptr<const Module>& module);

}  // namespace fusewright
