// Failures of a GPU that a caller can do something about.
#pragma once

#include "ir/support/error.h"

namespace fusewright {

// The driver has no memory to load or launch a kernel. Tensors are the Host's, and fail in its own way.
struct OutOfDeviceMemory : Error {
  explicit OutOfDeviceMemory(const std::string& message) : Error(ErrorKind::Environment, message) {}
};

// The GPU cannot hold a kernel's cluster. The backend has lowered its limit, so planning again helps.
struct ClusterTooLarge : Error {
  explicit ClusterTooLarge(const std::string& message) : Error(ErrorKind::Environment, message) {}
};

}  // namespace fusewright
