// The threads of one call, and its checks for an interrupt.
#pragma once

#include <chrono>
#include <functional>

#include "runtime/host.h"

namespace fusewright::cpu {

class Team {
 public:
  explicit Team(Host& host) : host_(host) {}

  // Runs `work` on this thread, and at the same time on as many others as are allowed, as are worth waking
  // for a job of this length, and as it has parts. `work` takes whether it is on the calling thread, and must
  // not throw.
  void run(double microseconds, int64_t parts, const std::function<void(bool)>& work) const;

  // Lets the host stop the call by throwing. It is cheap, since it only asks every few hundredths of a
  // second. Only the calling thread may do this.
  void check_for_interrupt();

 private:
  Host& host_;
  std::chrono::steady_clock::time_point last_check_ = std::chrono::steady_clock::now();
};

}  // namespace fusewright::cpu
