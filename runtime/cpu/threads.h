// The threads of one call, and its checks for an interrupt.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include "runtime/host.h"

namespace fusewright::cpu {

class Team {
 public:
  // Takes whether it is on the calling thread. It must not throw, and returns once no part is left to take.
  using Work = std::function<void(bool)>;

  explicit Team(Host& host) : host_(host) {}
  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;
  ~Team() { dismiss(); }

  // Runs `work` on this thread, and offers it to others: as many as are allowed, as are worth starting for a
  // job of this length, and as it has parts. They then wait for the next job, since starting one is slow.
  void run(double microseconds, int64_t parts, const Work& work);
  // Ends those threads. None outlives a call, or lives through a library call, so a fork loses none.
  void dismiss();

  // Lets the host stop the call by throwing. It is cheap, since it only asks every few hundredths of a
  // second. Only the calling thread may do this.
  void check_for_interrupt();

 private:
  void help();
  template <class Condition>
  void wait_until(const Condition& holds);
  void announce();

  Host& host_;
  std::vector<std::thread> helpers_;
  std::atomic<const Work*> offered_ = nullptr;
  std::atomic<int64_t> jobs_ = 0;  // that have been offered
  std::atomic<int> working_ = 0;   // helpers that may hold `offered_`
  std::atomic<bool> is_dismissed_ = false;
  std::mutex sleeping_;
  std::condition_variable changed_;
  std::chrono::steady_clock::time_point last_check_ = std::chrono::steady_clock::now();
};

}  // namespace fusewright::cpu
