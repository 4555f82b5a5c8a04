// What compiles and launches generated kernels: a GPU, or the simulator. Backends are thread-safe, and
// last as long as the process.
#pragma once

#include <memory>
#include <span>

#include "ir/support/error.h"
#include "runtime/executable.h"
#include "runtime/host.h"

namespace fusewright {

// The driver has no memory to load or launch a kernel. Tensors are the Host's, and fail in its own way.
struct OutOfDeviceMemory : Error {
  explicit OutOfDeviceMemory(const std::string& message) : Error(ErrorKind::Environment, message) {}
};

// The GPU cannot hold a kernel's cluster. The backend has lowered its limit, so planning again helps.
struct ClusterTooLarge : Error {
  explicit ClusterTooLarge(const std::string& message) : Error(ErrorKind::Environment, message) {}
};

class LoadedKernel {
 public:
  virtual ~LoadedKernel() = default;
  // `parameters` has an 8-byte slot for each argument.
  virtual void launch(std::span<uint64_t> parameters, void* stream) const = 0;
};

using LoadedKernels = std::vector<std::unique_ptr<LoadedKernel>>;

class Backend {
 public:
  virtual ~Backend() = default;

  // What to plan for, unless the caller names a target.
  virtual Device device() const = 0;
  // The architecture for which it compiles the kernels of this executable.
  virtual int architecture(const Executable& executable) const { return executable.architecture; }
  virtual bool has_compiled(const Kernel& kernel) const = 0;
  // Returns the bytes that one thread spills.
  virtual int compile(const Kernel& kernel) = 0;
  // The kernel's arguments name `buffers`, which must outlive it. The simulator checks accesses by them.
  virtual std::unique_ptr<LoadedKernel> load(const Kernel& kernel, std::span<const BufferSpec> buffers) = 0;
  LoadedKernels load_all(std::span<const Kernel> kernels, std::span<const BufferSpec> buffers) {
    LoadedKernels loaded;
    for (const Kernel& kernel : kernels) loaded.push_back(load(kernel, buffers));
    return loaded;
  }

  // Makes the device current on this thread for a run, and returns whether `leave` must undo that.
  virtual bool enter() { return false; }
  virtual void leave() noexcept {}
  // The simulator poisons fresh memory here.
  virtual void on_allocation(const Handle& /*handle*/, const Buffer& /*buffer*/) {}
};

Backend& cuda_backend(int ordinal);
int cuda_device_count();
Backend& simulator_backend();

}  // namespace fusewright
