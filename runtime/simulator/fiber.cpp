// makecontext starts a fiber, and _longjmp switches between them: swapcontext would make a system call.
#undef _FORTIFY_SOURCE  // its _longjmp refuses to change stacks
#include "runtime/simulator/fiber.h"

#include <sys/mman.h>
#include <ucontext.h>

#include <utility>

#include "ir/support/error.h"

// Sanitizers must be told which stack is in use. Each of these is null unless its sanitizer is in the
// process.
extern "C" {
[[gnu::weak]] void __sanitizer_start_switch_fiber(void** frames, const void* stack, size_t bytes);
[[gnu::weak]] void __sanitizer_finish_switch_fiber(void* frames, const void** old_stack, size_t* old_bytes);
[[gnu::weak]] void* __tsan_get_current_fiber();
[[gnu::weak]] void* __tsan_create_fiber(unsigned flags);
[[gnu::weak]] void __tsan_destroy_fiber(void* fiber);
[[gnu::weak]] void __tsan_switch_to_fiber(void* fiber, unsigned flags);
}

namespace fusewright::simulator {
namespace {

constexpr size_t kGuardBytes = size_t{64} << 10;     // a whole number of pages on every machine
constexpr size_t kMappingBytes = size_t{576} << 10;  // only the pages that are touched take memory

thread_local Fiber* starting = nullptr;
thread_local size_t fibers_made = 0;

}  // namespace

Fiber::Fiber(void (*entry)())
    : entry_(entry),
      mapping_(::mmap(nullptr, kMappingBytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0)) {
  if (mapping_ == MAP_FAILED)
    fail(ErrorKind::Environment, "the simulator has no memory for a thread's stack");
  // Past the limit on a process's mappings this fails, and the stack goes unguarded.
  ::mprotect(mapping_, kGuardBytes, PROT_NONE);
  own_.stack = mapping_;
  // Stacks that all began at one offset in a page would compete for the same few cache lines.
  own_.stack_bytes = kMappingBytes - fibers_made++ * 320 % 4096;
  if (__tsan_create_fiber != nullptr) own_.thread = __tsan_create_fiber(0);
}

Fiber::~Fiber() {
  if (own_.thread != nullptr) __tsan_destroy_fiber(own_.thread);
  ::munmap(mapping_, kMappingBytes);
}

void Fiber::jump(Context& from, Context& to) {
  void* frames = nullptr;
  if (_setjmp(from.registers) != 0) {
    if (__sanitizer_finish_switch_fiber != nullptr)
      __sanitizer_finish_switch_fiber(frames, &to.stack, &to.stack_bytes);
    return;
  }
  if (__sanitizer_start_switch_fiber != nullptr)
    __sanitizer_start_switch_fiber(&frames, to.stack, to.stack_bytes);
  if (to.thread != nullptr) {
    from.thread = __tsan_get_current_fiber();
    __tsan_switch_to_fiber(to.thread, 0);
  }
  if (entry_ == nullptr) _longjmp(to.registers, 1);
  thread_local ucontext_t first;
  ::getcontext(&first);
  first.uc_stack = {.ss_sp = mapping_, .ss_size = own_.stack_bytes};
  ::makecontext(&first, start, 0);
  starting = this;
  ::setcontext(&first);
}

void Fiber::start() {
  if (__sanitizer_finish_switch_fiber != nullptr)
    __sanitizer_finish_switch_fiber(nullptr, &starting->caller_.stack, &starting->caller_.stack_bytes);
  std::exchange(starting->entry_, nullptr)();
}

}  // namespace fusewright::simulator
