// Runs work on short-lived threads. There is no pool, since a fork would lose its threads.
#pragma once

#include <functional>

namespace fusewright {

// Bounds memory: each compile holds a hundred megabytes or more.
inline constexpr int kMaxThreads = 32;

// By the calling thread's affinity.
int usable_cores();

// Runs task(0) to task(count - 1) on this thread and on others, which end before it returns.
// After a failure no further task starts, and the error is thrown here.
void run_in_parallel(int count, const std::function<void(int)>& task);

// Runs the task on a thread of its own with a far larger stack than usual, and waits. Its error is thrown
// here.
void run_on_large_stack(const std::function<void()>& task);

}  // namespace fusewright
