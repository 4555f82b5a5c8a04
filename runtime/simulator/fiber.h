// A coroutine with its own stack. Each simulated thread runs on one, so that it can pause at a barrier.
#pragma once

#include <csetjmp>
#include <cstddef>

namespace fusewright::simulator {

class Fiber {
 public:
  // The first resume calls `entry`, which must never return.
  explicit Fiber(void (*entry)());
  Fiber(const Fiber&) = delete;
  Fiber& operator=(const Fiber&) = delete;
  // Abandons whatever is on the stack.
  ~Fiber();

  // Runs the fiber until it pauses.
  void resume() { jump(caller_, own_); }
  // Called on the fiber: goes back to the caller of resume.
  void pause() { jump(own_, caller_); }

 private:
  // One side of a switch. Only sanitizers need more than its registers.
  struct Context {
    std::jmp_buf registers = {};
    const void* stack = nullptr;
    size_t stack_bytes = 0;
    void* thread = nullptr;
  };

  void jump(Context& from, Context& to);
  static void start();

  void (*entry_)();  // null once it has started
  void* mapping_;
  Context own_;
  Context caller_;
};

}  // namespace fusewright::simulator
