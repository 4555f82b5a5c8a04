// What Fusewright keeps in one context of the driver: its kernels, and their fault flag. Thread-safe.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "runtime/driver.h"
#include "runtime/nvrtc.h"

namespace fusewright {

// What loading needs of a kernel.
struct Image {
  std::string name;
  std::shared_ptr<const Binary> binary;
  int threads = 1;
  int cluster = 1;
};

inline constexpr int kPortableCluster = 8;

// It must be the calling thread's current context.
class Context {
 public:
  // Lasts as long as the process. A device that has been reset has a new one.
  static Context& current(const Driver& api);
  explicit Context(const Driver& api) : api_(api) {}

  // Loads it if need be. Modules are never unloaded: a captured graph may launch their kernels at any time.
  CUfunction function(const Image& image);
  // Where a kernel reports an index out of range.
  CUdeviceptr fault_flag();
  // Whether one has since the last look. Waits for nothing.
  bool take_fault();

 private:
  CUfunction load(const Image& image) const;
  void prepare_clusters(CUfunction function, const Image& image) const;

  const Driver& api_;
  std::mutex mutex_;
  std::map<std::shared_ptr<const Binary>, CUfunction> functions_;
  CUdeviceptr flag_on_device_ = 0;
  std::atomic<int32_t*> flag_ = nullptr;
};

}  // namespace fusewright
