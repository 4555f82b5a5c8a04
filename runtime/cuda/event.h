// Orders the work of two streams, for array libraries that do not share theirs.
#pragma once

#include "runtime/cuda/driver.h"

namespace fusewright {

// Stands for the work that was queued on a stream when the event was made. Any thread may use it.
class CudaEvent {
 public:
  CudaEvent(int ordinal, void* stream) : context_(primary_context(api_, ordinal)) {
    const ContextScope scope(api_, context_);
    event_ = api_.new_event(CU_EVENT_DISABLE_TIMING);
    api_.check(api_.record_event(event_.get(), static_cast<CUstream>(stream)), "record an event");
  }

  // Whatever is queued on that stream from now on runs after the work.
  void precede(void* stream) const {
    const ContextScope scope(api_, context_);
    api_.check(api_.make_stream_wait(static_cast<CUstream>(stream), event_.get(), 0), "order two streams");
  }

  // Returns when the work is done.
  void wait() const {
    const ContextScope scope(api_, context_);
    api_.check(api_.wait_for_event(event_.get()), "finish a stream's work");
  }

 private:
  const Driver& api_ = driver();
  CUcontext context_;
  Owned<CUevent_st> event_{nullptr, nullptr};
};

}  // namespace fusewright
