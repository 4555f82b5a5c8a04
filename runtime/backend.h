// What compiles and launches generated kernels: a GPU, or the simulator. Backends are thread-safe, and
// last as long as the process.
#pragma once

#include <memory>
#include <span>

#include "codegen/kernel.h"
#include "runtime/host.h"

namespace fusewright {

class LoadedKernel {
 public:
  virtual ~LoadedKernel() = default;
  // `parameters` has a word for each argument.
  virtual void launch(std::span<uint64_t> parameters, void* stream) const = 0;
};

class Backend {
 public:
  virtual ~Backend() = default;

  // What to plan for, unless the caller names a target.
  virtual Device device() const = 0;
  // The architecture of the binaries of a plan for `planned`.
  virtual int architecture(const Device& planned) const { return planned.architecture; }
  virtual bool has_compiled(const Kernel& kernel) const = 0;
  // Returns the bytes that one thread spills.
  virtual int compile(const Kernel& kernel) = 0;
  // The kernel is a launch of that schedule of that plan.
  virtual std::unique_ptr<LoadedKernel> load(const Kernel& kernel, const Schedule& schedule,
                                             const Plan& plan) = 0;

  // Readies this thread for a call, and returns whether `leave` must undo that.
  virtual bool enter() { return false; }
  virtual void leave() noexcept {}
  virtual void on_allocation(const Handle& /*handle*/, const Buffer& /*buffer*/) {}
};

Backend& cuda_backend(int ordinal);
int cuda_device_count();
Backend& simulator_backend();

}  // namespace fusewright
