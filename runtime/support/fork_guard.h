// Delays fork() while other threads compile or hold our locks. A child has only the thread that forked, so it
// would wait forever for a lock that another thread held, or for a compile that it had begun.
#pragma once

namespace fusewright {

// While one lives, a fork on another thread waits. They nest. The work must not need a lock that the
// forking thread may hold, such as Python's.
class ForkGuard {
 public:
  ForkGuard();
  ForkGuard(const ForkGuard&) = delete;
  ForkGuard& operator=(const ForkGuard&) = delete;
  ~ForkGuard();
};

// For a process that is about to exit, since a compile crashes once NVRTC's statics are destroyed. Waits for
// the work of other threads, and stops them for good when they begin more.
void stop_other_threads_work();

}  // namespace fusewright
