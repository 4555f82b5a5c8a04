// Generates the kernels of one plan, each structure once however many layers have it. Thread-safe.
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

  // The launch's domains must outlive the memo.
  Kernel generate(const Launch& launch, Form form);

 private:
  struct Entry {
    std::vector<Tile> tiles;
    std::mutex generating;
    Kernel kernel;  // a location's buffer counts through the tensors of all bodies
  };

  Entry& entry_for(const Launch& launch, Form form);

  const Device& device_;
  std::mutex mutex_;
  std::map<std::pair<Form, std::vector<const Domain*>>, std::list<Entry>> entries_;
};

}  // namespace fusewright
