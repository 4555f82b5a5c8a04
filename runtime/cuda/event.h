// Orders the work of two streams, for array libraries that do not share theirs.
#pragma once

#include "runtime/cuda/driver.h"

namespace fusewright {

// Stands for the work that was queued on a stream when the event was made. Any thread may use it.
class CudaEvent {
 public:
  CudaEvent(int ordinal, void* stream);
  CudaEvent(const CudaEvent&) = delete;
  CudaEvent& operator=(const CudaEvent&) = delete;
  ~CudaEvent();

  // Whatever is queued on that stream from now on runs after the work.
  void precede(void* stream) const;
  // Returns when the work is done.
  void wait() const;

 private:
  const Driver& api_;
  CUcontext context_;
  CUevent event_ = nullptr;
};

}  // namespace fusewright
