// The interface to the front end that calls an executor, such as Python or the C++ library. The runtime owns
// no tensors: it asks this host for memory, and for library calls such as a matmul.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "ir/graph.h"

namespace fusewright {

// A tensor or an object of the host. The host keeps it alive until it is released or the call ends.
struct Handle {
  size_t id = 0;         // the host's own number for it
  void* data = nullptr;  // element 0; for a by-value input, host memory that holds the value in its type
};

// One Host serves one call, on the caller's thread.
class Host {
 public:
  Host() = default;
  Host(const Host&) = delete;
  Host& operator=(const Host&) = delete;
  virtual ~Host() = default;

  // Aligned to kMaxAlignment, on the call's device.
  virtual Handle allocate(DType type, const Shape& sizes, const Shape& strides) = 0;
  // Shares the base's memory, and keeps it alive. The offset is in elements, from the base's element 0.
  virtual Handle view(const Handle& base, const Shape& sizes, const Shape& strides, int64_t offset) = 0;
  // Makes a library call. Gives every result, by position, aligned and with its declared strides.
  virtual std::vector<Handle> call(const Opaque& callee, std::span<const Handle> arguments) = 0;
  // The executor has no further use for it. Work already queued on the call's stream may still read it.
  virtual void release(const Handle& handle) = 0;
  // Whether a kernel may overwrite the handle's memory: it has exactly `bytes` bytes, releasing the handle
  // would free it, and no other stream uses it.
  virtual bool can_donate(const Handle& /*handle*/, int64_t /*bytes*/) { return false; }
  // Called now and then during long work on the CPU. It may throw, which ends the call.
  virtual void check_for_interrupt() {}
  // Whether the host's library calls run on OpenMP's threads, which kernels on the CPU should then use too.
  virtual bool uses_openmp() const { return false; }
};

}  // namespace fusewright
