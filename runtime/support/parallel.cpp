#include "runtime/support/parallel.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <future>
#include <system_error>
#include <thread>
#include <vector>

namespace fusewright {
namespace {

constexpr size_t kLargeStackBytes = size_t{256} << 20;  // only the pages that are touched take memory

}  // namespace

int usable_cores() {
  cpu_set_t cores;
  return ::sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : kMaxThreads;
}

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

void run_on_large_stack(const std::function<void()>& task) {
  using Job = std::packaged_task<void()>;
  Job job(task);
  const auto run = [](void* given) -> void* {
    (*static_cast<Job*>(given))();
    return nullptr;
  };
  pthread_attr_t attributes;
  ::pthread_attr_init(&attributes);
  ::pthread_attr_setstacksize(&attributes, kLargeStackBytes);
  pthread_t thread = {};
  const bool started = ::pthread_create(&thread, &attributes, run, &job) == 0;
  ::pthread_attr_destroy(&attributes);
  if (started) {
    ::pthread_join(thread, nullptr);
  } else {
    run(&job);  // no thread could start, and this stack is usually large enough
  }
  job.get_future().get();
}

}  // namespace fusewright
