#include "runtime/cpu/threads.h"

#include <dlfcn.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <cstdlib>
#include <thread>

#include "runtime/support/files.h"
#include "runtime/support/parallel.h"

namespace fusewright::cpu {
namespace {

constexpr std::chrono::milliseconds kTimeBetweenChecks{50};
// Waking a thread can take a millisecond, so one that waits stays ready for a while.
constexpr std::chrono::microseconds kTimeBeforeSleeping{500};
// The work that pays for starting one thread, and for waking OpenMP's.
constexpr double kMicrosecondsPerNewThread = 100;
constexpr double kMicrosecondsForOpenMp = 20;

// A child has none of its parent's OpenMP threads, and would wait for them forever.
std::atomic<bool> is_forked = false;
[[maybe_unused]] const int kRegistered = ::pthread_atfork(nullptr, nullptr, [] { is_forked = true; });

// The OpenMP runtime that an array library has loaded. Its threads spin for a while after each of that
// library's operations, so other threads would have to compete with them for the cores.
struct OpenMp {
  using Body = void (*)(void*);
  void (*parallel)(Body, void* data, unsigned threads,
                   unsigned flags) = reinterpret_cast<decltype(parallel)>(::dlsym(RTLD_DEFAULT,
                                                                                  "GOMP_parallel"));
  int (*max_threads)() = reinterpret_cast<int (*)()>(::dlsym(RTLD_DEFAULT, "omp_get_max_threads"));
};

const OpenMp* loaded_openmp() {
  static const OpenMp kOpenMp;
  return kOpenMp.parallel != nullptr && kOpenMp.max_threads != nullptr ? &kOpenMp : nullptr;
}

// As in OpenMP, the variable may be a list, and is ignored unless it starts with a positive number.
int64_t threads_asked_for() {
  const int64_t count = std::strtoll(environment("OMP_NUM_THREADS").c_str(), nullptr, 10);
  return count > 0 ? count : INT64_MAX;
}

}  // namespace

template <class Condition>
void Team::wait_until(const Condition& holds) {
  const auto deadline = std::chrono::steady_clock::now() + kTimeBeforeSleeping;
  while (!holds() && std::chrono::steady_clock::now() < deadline) std::this_thread::yield();
  if (holds()) return;
  std::unique_lock lock(sleeping_);
  changed_.wait(lock, holds);
}

void Team::announce() {
  const std::scoped_lock lock(sleeping_);
  changed_.notify_all();
}

void Team::help() {
  while (!is_dismissed_) {
    const int64_t seen = jobs_;
    ++working_;
    if (const Work* const work = offered_) (*work)(false);
    if (--working_ == 0) announce();
    wait_until([&] { return jobs_ != seen || is_dismissed_; });
  }
}

void Team::dismiss() {
  if (helpers_.empty()) return;
  is_dismissed_ = true;
  announce();
  for (std::thread& helper : helpers_) helper.join();
  helpers_.clear();
  is_dismissed_ = false;
}

void Team::run(double microseconds, int64_t parts, const Work& work) {
  const OpenMp* const openmp = host_.uses_openmp() ? loaded_openmp() : nullptr;
  const int64_t allowed = openmp != nullptr ? openmp->max_threads() : threads_asked_for();
  if (openmp != nullptr && !is_forked && allowed > 1 && microseconds >= kMicrosecondsForOpenMp) {
    // New threads inherit the modes of floating point, such as flushing subnormals, but these do not.
    const std::thread::id caller = std::this_thread::get_id();
    std::fenv_t modes;
    std::fegetenv(&modes);
    auto body = [&] {
      std::fenv_t own;
      std::fegetenv(&own);
      std::fesetenv(&modes);
      work(std::this_thread::get_id() == caller);
      std::fesetenv(&own);
    };
    // With the whole team, since OpenMP ends the threads that a smaller one leaves out.
    openmp->parallel([](void* given) { (*static_cast<decltype(body)*>(given))(); }, &body, 0, 0);
    return;
  }
  const auto worthwhile =
      static_cast<int64_t>(std::clamp<double>(microseconds / kMicrosecondsPerNewThread, 1, kMaxThreads));
  const int64_t wanted = std::min({allowed, worthwhile, parts});
  offered_ = &work;
  ++jobs_;
  announce();
  try {
    while (length(helpers_) + 1 < wanted && length(helpers_) + 1 < usable_cores())
      helpers_.emplace_back(&Team::help, this);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): those that did start do all the work
  }
  work(true);
  offered_ = nullptr;
  wait_until([&] { return working_ == 0; });
}

void Team::check_for_interrupt() {
  if (std::chrono::steady_clock::now() - last_check_ < kTimeBetweenChecks) return;
  host_.check_for_interrupt();
  last_check_ = std::chrono::steady_clock::now();
}

}  // namespace fusewright::cpu
