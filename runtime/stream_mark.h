#pragma once

#include "runtime/driver.h"

namespace fusewright {

// The work that a stream held when the mark was made. Any thread may use it.
class StreamMark {
 public:
  StreamMark(int ordinal, void* stream);
  StreamMark(const StreamMark&) = delete;
  StreamMark& operator=(const StreamMark&) = delete;
  ~StreamMark();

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
