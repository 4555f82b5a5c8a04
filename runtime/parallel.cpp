#include "runtime/parallel.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <system_error>
#include <thread>
#include <vector>

namespace fusewright {
namespace {

// Each compile holds a hundred megabytes or more.
constexpr int kMaxThreads = 32;

int usable_cores() {
  cpu_set_t cores;
  return ::sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : kMaxThreads;
}

}  // namespace

void run_in_parallel(int count, const std::function<void(int)>& task) {
  std::atomic<int> next = 0;
  std::vector<std::exception_ptr> errors(count);
  const auto work = [&] {
    for (int index = next++; index < count; index = next++) {
      try {
        task(index);
      } catch (...) {
        errors[index] = std::current_exception();
        next = count;
      }
    }
  };
  std::vector<std::jthread> threads;
  for (int started = 1; started < std::min({count, usable_cores(), kMaxThreads}); ++started) {
    try {
      threads.emplace_back(work);
    } catch (const std::system_error&) {
      break;  // those that did start do all the work
    }
  }
  work();
  threads.clear();
  for (const std::exception_ptr& error : errors) {
    if (error) std::rethrow_exception(error);
  }
}

}  // namespace fusewright
