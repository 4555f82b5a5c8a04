// Times kernels on a GPU, with a stream and memory of its own.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "runtime/backend.h"
#include "runtime/cuda/driver.h"

namespace fusewright {

bool is_being_captured(int ordinal, void* stream);

// A context of the GPU is current on the thread that makes one, for as long as it lasts.
class Timer {
 public:
  // Waits for the work on the caller's stream, which would slow what is timed.
  Timer(int ordinal, void* callers_stream);

  // The median microseconds of each candidate, whose kernels a layout of `layout_bytes` has translated. They
  // run on zero-filled memory that starts outside L2. Empty if the GPU has too little memory.
  std::vector<double> time(const std::vector<std::span<const Kernel>>& candidates, int64_t layout_bytes,
                           int warm_ups, int samples);

 private:
  Backend& backend_;
  const Driver& api_;
  ContextScope scope_;
  Owned<CUstream_st> stream_;
  Owned<CUevent_st> start_;
  Owned<CUevent_st> stop_;
};

// For reports: the microseconds of each kernel in turn, on zero-filled scratch memory that starts outside L2.
// A time is empty where the GPU has no memory to spare.
std::vector<std::optional<double>> time_kernels(const Executable& executable, int ordinal);

}  // namespace fusewright
