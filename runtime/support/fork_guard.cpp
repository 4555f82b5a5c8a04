#include "runtime/support/fork_guard.h"

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <mutex>
#include <thread>

namespace fusewright {
namespace {

// A thread may be stuck in the driver, or on a lock that the C library holds around a fork.
constexpr std::chrono::seconds kLongestWait{60};

std::mutex gate;  // held across a fork, so that no new guard starts
std::atomic<int> live_guards = 0;
thread_local int own_depth = 0;
thread_local bool keeps_gate = false;  // for good, since the process is exiting

// Work in progress may start more on its helper threads, so the gate closes only when there is none.
void close_gate() {
  if (keeps_gate) return;
  const auto deadline = std::chrono::steady_clock::now() + kLongestWait;
  gate.lock();
  // The driver forks a helper of its own, and other threads may be waiting for that very work.
  while (live_guards > 0 && own_depth == 0 && std::chrono::steady_clock::now() < deadline) {
    gate.unlock();
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
    gate.lock();
  }
}

void open_gate() {
  if (!keeps_gate) gate.unlock();
}

void open_gate_in_child() {
  live_guards = own_depth;
  open_gate();
}

[[maybe_unused]] const int kRegistered = ::pthread_atfork(close_gate, open_gate, open_gate_in_child);

}  // namespace

ForkGuard::ForkGuard() {
  std::unique_lock lock(gate, std::defer_lock);
  if (!keeps_gate) lock.lock();
  ++live_guards;
  ++own_depth;
}

ForkGuard::~ForkGuard() {
  --own_depth;
  --live_guards;
}

void stop_other_threads_work() {
  close_gate();
  keeps_gate = true;
}

}  // namespace fusewright
