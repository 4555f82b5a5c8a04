// A kernel's shared object, loaded into this process: the simulator's counterpart of a CUDA module.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "runtime/simulator/kernel/hooks.h"
#include "runtime/simulator/memory.h"

namespace fusewright::simulator {

// Holds no state of a launch, so any number of threads may run it at once.
class Module {
 public:
  Module(const std::string& shared_object, const Hooks& hooks);

  // What the kernel's text states.
  struct Declaration {
    int parameters;
    int threads;
    int cluster;
  };
  const Declaration& declaration() const { return *declaration_; }
  std::span<const Extent> shared_arrays() const { return shared_arrays_; }
  void run_thread(const uint64_t* parameters) const { entry_(parameters); }

 private:
  void* symbol(const char* name) const;

  std::unique_ptr<void, int (*)(void*)> library_;
  void (*entry_)(const uint64_t*);
  const Declaration* declaration_;
  std::vector<Extent> shared_arrays_;
};

}  // namespace fusewright::simulator
