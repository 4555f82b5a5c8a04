// Generates the kernels of one plan. Launches that differ only in their buffers, such as those of a model's
// repeated layers, are lowered once. Thread-safe.
#pragma once

#include <list>
#include <map>
#include <mutex>
#include <vector>

#include "codegen/kernel.h"

namespace fusewright {

class KernelCache {
 public:
  explicit KernelCache(const Device& device) : device_(device) {}

  // The launch's domains must outlive the cache.
  Kernel generate(const Launch& launch, ShapeForm form);

 private:
  struct Entry {
    std::vector<Tile> tiles;
    std::mutex generating;
    Kernel kernel;  // in place of a buffer, each location has the tensor's number within the launch
  };

  Entry& entry_for(const Launch& launch, ShapeForm form);

  const Device& device_;
  std::mutex mutex_;
  std::map<std::pair<ShapeForm, std::vector<const Domain*>>, std::list<Entry>> entries_;
};

}  // namespace fusewright
