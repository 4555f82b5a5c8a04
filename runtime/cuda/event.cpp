#include "runtime/cuda/event.h"

namespace fusewright {

CudaEvent::CudaEvent(int ordinal, void* stream) : api_(driver()), context_(primary_context(api_, ordinal)) {
  const ContextScope scope(api_, context_);
  api_.check(api_.create_event(&event_, CU_EVENT_DISABLE_TIMING), "create an event");
  const CUresult result = api_.record_event(event_, static_cast<CUstream>(stream));
  if (result != CUDA_SUCCESS) api_.destroy_event(event_);
  api_.check(result, "record an event");
}

CudaEvent::~CudaEvent() { api_.destroy_event(event_); }

void CudaEvent::precede(void* stream) const {
  const ContextScope scope(api_, context_);
  api_.check(api_.make_stream_wait(static_cast<CUstream>(stream), event_, 0), "order two streams");
}

void CudaEvent::wait() const {
  const ContextScope scope(api_, context_);
  api_.check(api_.wait_for_event(event_), "finish a stream's work");
}

}  // namespace fusewright
