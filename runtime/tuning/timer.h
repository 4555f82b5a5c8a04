// Times kernels on a GPU, with a stream and memory of its own.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "runtime/cuda/driver.h"
#include "runtime/executable.h"

namespace fusewright {

bool is_being_captured(int ordinal, void* stream);

// A context of the GPU is current on the thread that makes one, for as long as it lasts.
class Timer {
 public:
  // Waits for the work on the caller's stream, which would slow what is timed.
  Timer(int ordinal, int64_t l2_bytes, void* callers_stream);

  // Frees the last scratch memory, and gives the address of the next. Empty if the GPU has too little.
  std::optional<uint64_t> zeroed_scratch(int64_t bytes);
  // The time of the work that `enqueue` puts on the stream, with no scratch memory in L2 at its start.
  float milliseconds(const std::function<void(void* stream)>& enqueue);

 private:
  template <class Resource>
  using Owned = std::unique_ptr<Resource, CUresult (*)(Resource*)>;

  Owned<CUstream_st> new_stream() const;
  Owned<CUevent_st> new_event() const;

  const Driver& api_;
  ContextScope scope_;
  Owned<CUstream_st> stream_;
  Owned<CUevent_st> start_;
  Owned<CUevent_st> stop_;
  std::unique_ptr<void, std::function<void(void*)>>
      memory_;  // the scratch memory, then what is written to flush L2
  size_t flushed_bytes_;
  CUdeviceptr flushed_ = 0;
};

// For reports: the microseconds of each kernel in turn, on zero-filled scratch memory that starts outside L2.
// A time is empty where the GPU has no memory to spare.
std::vector<std::optional<double>> time_kernels(const Executable& executable, int ordinal);

}  // namespace fusewright
