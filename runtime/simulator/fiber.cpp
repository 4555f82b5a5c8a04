#include "runtime/simulator/fiber.h"

#include <sys/mman.h>

#include "ir/support/error.h"

#ifdef FUSEWRIGHT_UCONTEXT
// Each is null unless its sanitizer is in the process.
extern "C" {
[[gnu::weak]] void __sanitizer_start_switch_fiber(void** frames, const void* bottom, size_t bytes);
[[gnu::weak]] void __sanitizer_finish_switch_fiber(void* frames, const void** old_bottom, size_t* old_bytes);
[[gnu::weak]] void* __tsan_get_current_fiber();
[[gnu::weak]] void* __tsan_create_fiber(unsigned flags);
[[gnu::weak]] void __tsan_destroy_fiber(void* fiber);
[[gnu::weak]] void __tsan_switch_to_fiber(void* fiber, unsigned flags);
}
#endif

namespace fusewright::simulator {
namespace {

constexpr size_t kGuardBytes = size_t{64} << 10;     // a whole number of pages on every machine
constexpr size_t kMappingBytes = size_t{576} << 10;  // only the pages that are touched take memory

std::byte* map_stack() {
  void* mapping = ::mmap(nullptr, kMappingBytes, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
  if (mapping == MAP_FAILED) fail(ErrorKind::Environment, "the simulator has no memory for a thread's stack");
  // Past the limit on a process's mappings this fails, and the stack goes unguarded.
  ::mprotect(mapping, kGuardBytes, PROT_NONE);
  return static_cast<std::byte*>(mapping);
}

// Stacks that all began at one offset in a page would compete for the same few cache lines.
size_t next_stagger() {
  thread_local size_t count = 0;
  return count++ * 320 % 4096;
}

}  // namespace

Fiber::Fiber() : mapping_(map_stack()), top_(mapping_ + kMappingBytes - next_stagger()) {}

#ifdef FUSEWRIGHT_UCONTEXT

Fiber::~Fiber() {
  if (own_thread_ != nullptr) __tsan_destroy_fiber(own_thread_);
  ::munmap(mapping_, kMappingBytes);
}

void Fiber::restart(void (*entry)()) {
  // Abandoned frames pile up in ThreadSanitizer's copy of the call stack, but a fresh copy is expensive.
  constexpr int kRestartsPerCopy = 1024;
  if (__tsan_create_fiber != nullptr && restarts_++ % kRestartsPerCopy == 0) {
    if (own_thread_ != nullptr) __tsan_destroy_fiber(own_thread_);
    own_thread_ = __tsan_create_fiber(0);
  }
  ::getcontext(&own_);
  own_.uc_stack.ss_sp = mapping_ + kGuardBytes;
  own_.uc_stack.ss_size = top_ - mapping_ - kGuardBytes;
  own_.uc_link = nullptr;
  ::makecontext(&own_, entry, 0);
}

// AddressSanitizer must know which stack is in use, or an exception leaves its marks on the fiber's.
void Fiber::resume() {
  const bool sanitized = __sanitizer_start_switch_fiber != nullptr;
  void* frames = nullptr;
  const void* bottom = nullptr;
  size_t bytes = 0;
  if (sanitized) {
    __sanitizer_start_switch_fiber(&frames, own_.uc_stack.ss_sp, own_.uc_stack.ss_size);
    __sanitizer_finish_switch_fiber(frames, &bottom, &bytes);
  }
  if (own_thread_ != nullptr) {
    calling_thread_ = __tsan_get_current_fiber();
    __tsan_switch_to_fiber(own_thread_, 0);
  }
  ::swapcontext(&caller_, &own_);
  if (sanitized) {
    __sanitizer_start_switch_fiber(&frames, bottom, bytes);
    __sanitizer_finish_switch_fiber(frames, nullptr, nullptr);
  }
}

void Fiber::pause() {
  if (own_thread_ != nullptr) __tsan_switch_to_fiber(calling_thread_, 0);
  ::swapcontext(&own_, &caller_);
}

#else

Fiber::~Fiber() { ::munmap(mapping_, kMappingBytes); }

// Pushes the registers that a callee must keep, saves the stack pointer, and pops them from the other stack.
extern "C" void fusewright_switch_stack(void** save, void* other);
asm(R"(
  .pushsection .text
  .globl fusewright_switch_stack
  .hidden fusewright_switch_stack
  .type fusewright_switch_stack, @function
fusewright_switch_stack:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
  .size fusewright_switch_stack, . - fusewright_switch_stack
  .popsection
)");

void Fiber::restart(void (*entry)()) {
  constexpr int kSavedRegisters = 6;
  auto* slots = reinterpret_cast<void (**)()>(top_);
  slots[-1] = nullptr;  // where entry's return address would be, which also aligns its frame
  slots[-2] = entry;
  own_ = static_cast<void*>(slots - 2 - kSavedRegisters);
}

void Fiber::resume() { fusewright_switch_stack(&caller_, own_); }

void Fiber::pause() { fusewright_switch_stack(&own_, caller_); }

#endif

}  // namespace fusewright::simulator
