#pragma once

#include <latch>
#include <thread>
#include <vector>

namespace fusewright {

// Runs task(0) to task(count - 1), each on a new thread, however few cores there are. They start together.
template <class Task>
void at_once(int count, const Task& task) {
  std::latch ready(count);
  std::vector<std::jthread> threads;
  for (int index = 0; index < count; ++index) {
    threads.emplace_back([&, index] {
      ready.arrive_and_wait();
      task(index);
    });
  }
}

}  // namespace fusewright
