// A kernel that is loaded into this process.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "runtime/simulator/kernel/hooks.h"
#include "runtime/simulator/memory.h"

namespace fusewright::simulator {

// Holds no state of a launch, so any number of threads may run it at once.
class Program {
 public:
  Program(const std::string& shared_object, const Hooks& hooks);

  // What the kernel's text states.
  struct Signature {
    int parameters;
    int threads;
    int cluster;
  };
  const Signature& signature() const { return *signature_; }
  std::span<const Extent> shared_arrays() const { return shared_arrays_; }
  void run_thread(const uint64_t* parameters) const { entry_(parameters); }

 private:
  void* symbol(const char* name) const;

  std::unique_ptr<void, int (*)(void*)> library_;
  void (*entry_)(const uint64_t*);
  const Signature* signature_;
  std::vector<Extent> shared_arrays_;
};

}  // namespace fusewright::simulator
