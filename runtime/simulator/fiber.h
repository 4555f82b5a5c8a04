// A coroutine with its own stack. Each simulated thread runs on one, so that it can pause at a barrier.
#pragma once

#include <cstddef>

// Sanitizers follow swapcontext, but not a switch of registers, which is much faster.
#if defined(__has_feature)
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
#define FUSEWRIGHT_UCONTEXT
#endif
#endif
#if !defined(__x86_64__) || defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define FUSEWRIGHT_UCONTEXT
#endif

#ifdef FUSEWRIGHT_UCONTEXT
#include <ucontext.h>
#endif

namespace fusewright::simulator {

class Fiber {
 public:
  Fiber();
  Fiber(const Fiber&) = delete;
  Fiber& operator=(const Fiber&) = delete;
  ~Fiber();

  // Abandons whatever is on the stack. The next resume calls `entry`, which must pause rather than return.
  void restart(void (*entry)());
  // Runs the fiber until it pauses.
  void resume();
  // Called on the fiber: goes back to the caller of resume.
  void pause();

 private:
  std::byte* mapping_;
  std::byte* top_;
#ifdef FUSEWRIGHT_UCONTEXT
  ucontext_t own_{};
  ucontext_t caller_{};
  void* own_thread_ = nullptr;  // as ThreadSanitizer knows them
  void* calling_thread_ = nullptr;
  int restarts_ = 0;
#else
  void* own_ = nullptr;  // stack pointers
  void* caller_ = nullptr;
#endif
};

}  // namespace fusewright::simulator
